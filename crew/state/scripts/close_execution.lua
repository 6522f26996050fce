-- Ends an execution and releases its workspace. Its unfinished jobs are suspended, for a resume.
local ending, job_ttl, run_ttl = unpack(ARGV)
local node, workspace = unpack(redis.call('HMGET', run, 'node', 'workspace'))
if node then redis.call('HDEL', 'crew:live:' .. node, workspace) end
redis.call('HSET', run, 'phase', 'ended', 'ending', ending)
redis.call('HDEL', run, 'spec', 'plan')
redis.call('DEL', active, queues, stream, run .. ':cache', run .. ':reservations')
redis.call('EXPIRE', run, run_ttl)
for _, key in ipairs(redis.call('SMEMBERS', jobs)) do
  if redis.call('EXPIRE', get_job_hash(key), job_ttl) == 1 then redis.call('HSET', get_job_hash(key), 'token', '') end
end
redis.call('EXPIRE', jobs, job_ttl)
