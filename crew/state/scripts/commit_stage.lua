-- Publishes a stage's events and stores its transition, if the lease is still held.
-- An empty stage ends the job. After the events come the names and values of the changed fields.
local key, token, stage, queue, engine, delay, held, event_count = unpack(ARGV, 1, 8)
local job, first_field = get_job_hash(key), 9 + event_count
if redis.call('HGET', job, 'token') ~= token then return 0 end
for index = 9, first_field - 1 do publish_event(ARGV[index]) end
if stage == '' then
  redis.call('DEL', job)
  redis.call('SREM', jobs, key)
  redis.call('ZREM', active, key)
  redis.call('HDEL', queues, key)
else
  set_stage(key, stage, queue, engine, delay, held, 'lost_lease_count', 0, unpack(ARGV, first_field))
end
return 1
