-- Stores a job's pending samples and publishes events during a stage, if the lease is still held.
local key, token, pending_samples = unpack(ARGV, 1, 3)
local job = get_job_hash(key)
if redis.call('HGET', job, 'token') ~= token then return 0 end
for index = 4, #ARGV do publish_event(ARGV[index]) end
redis.call('HSET', job, 'pending_samples', pending_samples)
return 1
