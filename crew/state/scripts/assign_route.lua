-- Stores the dispatcher's route for a stage, unless the job has changed since it was collected.
local key, revision = unpack(ARGV, 1, 2)
if redis.call('HGET', get_job_hash(key), 'revision') ~= revision or not redis.call('ZSCORE', active, key) then return 0 end
set_stage(key, unpack(ARGV, 3))
return 1
