-- Starts an execution of a run. Returns 0 if its workspace is busy.
local id, node, workspace, build, execution_id, spec, plan, started = unpack(ARGV)
if redis.call('HSETNX', 'crew:live:' .. node, workspace, id) == 0 then
  return redis.call('HGET', run, 'execution_id') == execution_id and 1 or 0
end
redis.call('DEL', run, active, queues, stream)
redis.call('HSET', run, 'phase', 'live', 'node', node, 'workspace', workspace, 'build', build,
  'execution_id', execution_id, 'spec', spec, 'plan', plan)
redis.call('PERSIST', jobs)
for _, key in ipairs(redis.call('SMEMBERS', jobs)) do redis.call('PERSIST', get_job_hash(key)) end
publish_event(started)
redis.call('LPUSH', 'crew:wake:' .. node, '')
redis.call('LTRIM', 'crew:wake:' .. node, 0, 0)
return 1
