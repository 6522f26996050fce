-- Takes the lease on a stage and returns the job. A late, duplicate or misrouted message gets nil.
local key, stage, queue, token, build = unpack(ARGV)
local job = get_job_hash(key)
local phase, run_build, execution_id = unpack(redis.call('HMGET', run, 'phase', 'build', 'execution_id'))
if phase ~= 'live' or run_build ~= build or not redis.call('ZSCORE', active, key) then return nil end
local job_stage, job_queue, holder = unpack(redis.call('HMGET', job, 'stage', 'queue', 'token'))
if job_stage ~= stage or job_queue ~= queue or (holder ~= '' and holder ~= token) then return nil end
redis.call('HSET', job, 'token', token, 'execution_id', execution_id)
redis.call('HINCRBY', job, 'revision', 1)
redis.call('HSET', queues, key, queue) -- the dispatcher may have treated this message as lost
redis.call('ZADD', active, get_time() + LEASE_SECONDS, key)
return redis.call('HGETALL', job)
