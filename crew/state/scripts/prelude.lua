-- Prepended to every script. KEYS[1] is the run's hash, and the prefix of the run's other keys.
local run = KEYS[1]
local active = run .. ':active' -- job keys, scored by the time at which the dispatcher collects them
local queues = run .. ':queues' -- job key -> the queue that its stage was sent to
local jobs = run .. ':jobs'     -- the keys of the active and the suspended jobs
local stream = run .. ':events'
local LEASE_SECONDS, CLAIM_TIMEOUT_SECONDS = 5, 2.5

local function get_job_hash(key) return run .. ':job:' .. key end

local function get_time()
  local time = redis.call('TIME')
  return time[1] + time[2] / 1e6
end

-- An empty event only wakes the scheduler.
local function publish_event(event) redis.call('XADD', stream, '*', 'event', event) end

-- Stores the next stage, and any further field names and values, and ends the lease.
-- With an empty queue, the stage waits for the dispatcher.
local function set_stage(key, stage, queue, engine, delay, held, ...)
  local job = get_job_hash(key)
  redis.call('HSET', job, 'stage', stage, 'queue', queue, 'engine', engine, 'held', held, 'token', '', ...)
  redis.call('HINCRBY', job, 'revision', 1)
  if queue == '' then
    redis.call('HDEL', queues, key)
    redis.call('ZADD', active, get_time() + delay, key)
    publish_event('')
  else
    redis.call('HSET', queues, key, queue)
    redis.call('ZADD', active, get_time() + CLAIM_TIMEOUT_SECONDS, key)
  end
end

