-- Stores and activates a job, replacing a suspended one. After the event come its field names and values.
local key, stage, queue, engine, delay, held, event = unpack(ARGV, 1, 7)
if redis.call('HGET', run, 'phase') ~= 'live' or redis.call('ZSCORE', active, key) then return 0 end
if event ~= '' then publish_event(event) end
redis.call('DEL', get_job_hash(key))
redis.call('SADD', jobs, key)
set_stage(key, stage, queue, engine, delay, held, unpack(ARGV, 8))
return 1
