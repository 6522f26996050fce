-- Acquires or renews a service's exclusive registration, which is KEYS[1] here. A worker replaces
-- its own supervisor's previous worker without waiting for that registration to expire.
local registration, is_renewal, ttl_seconds = ARGV[1], ARGV[2] == '1', ARGV[3]
local worker, stored = cjson.decode(registration), redis.call('GET', KEYS[1])
local holder = stored and cjson.decode(stored)
if not holder or holder.instance_id ~= worker.instance_id then
  if holder and (is_renewal or holder.supervisor_id ~= worker.supervisor_id) then return 0 end
  redis.call('INCR', 'crew:arrivals')
end
redis.call('SET', KEYS[1], registration, 'EX', ttl_seconds)
return 1
