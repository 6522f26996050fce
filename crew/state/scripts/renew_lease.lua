-- Extends a lease. Returns 0 when the holder must abort the stage.
local key, token = unpack(ARGV)
if redis.call('HGET', get_job_hash(key), 'token') ~= token then return 0 end
redis.call('ZADD', active, 'XX', get_time() + LEASE_SECONDS, key)
return redis.call('HGET', run, 'phase') == 'live' and 1 or 0
