-- Returns the run's ending, if it is stopping, and the stages to dispatch with the job fields in ARGV[4..]:
-- those with no route, a lost message or a lost lease. Each is returned once, unless `include_collected`.
local include_collected, reclaim, request_id = ARGV[1] == '1', ARGV[2] == '1', ARGV[3]
local phase, ending, seen_arrivals, last_request_id =
  unpack(redis.call('HMGET', run, 'phase', 'ending', 'arrivals', 'request_id'))
if not phase then return nil end

local function revoke_lease(key, stage)
  redis.call('HINCRBY', get_job_hash(key), 'lost_lease_count', 1)
  set_stage(key, stage, '', '', 0, 0)
end

-- A new worker on a queue proves its predecessor dead, so the predecessor's leases need not expire.
local arrivals = redis.call('GET', 'crew:arrivals')
if arrivals and arrivals ~= seen_arrivals then
  redis.call('HSET', run, 'arrivals', arrivals)
  for _, key in ipairs(redis.call('HKEYS', queues)) do
    local stage, queue, token = unpack(redis.call('HMGET', get_job_hash(key), 'stage', 'queue', 'token'))
    local worker = redis.call('GET', 'crew:worker:' .. queue)
    if token == '' then
      redis.call('ZADD', active, 0, key) -- the predecessor may have consumed the message
    elseif worker and string.match(token, '^%x*') ~= cjson.decode(worker).instance_id then
      revoke_lease(key, stage)
    end
  end
end

local keys = redis.call('ZRANGE', active, '-inf', get_time(), 'BYSCORE')
if include_collected or request_id == last_request_id then -- a repeated request: its reply was lost
  for _, key in ipairs(redis.call('ZRANGE', active, '+inf', '+inf', 'BYSCORE')) do table.insert(keys, key) end
end
local pending = {}
for _, key in ipairs(keys) do
  local job = get_job_hash(key)
  local stage, queue, token = unpack(redis.call('HMGET', job, 'stage', 'queue', 'token'))
  if queue ~= '' and token == '' and redis.call('ZSCORE', active, key) ~= '0'
      and redis.call('LLEN', queue) > 0 and redis.call('EXISTS', 'crew:worker:' .. queue) == 1 then
    redis.call('ZADD', active, get_time() + CLAIM_TIMEOUT_SECONDS, key) -- the worker has a backlog
  elseif token == '' or reclaim then
    if token ~= '' then revoke_lease(key, stage) end
    redis.call('HDEL', queues, key)
    redis.call('ZADD', active, '+inf', key)
    table.insert(pending, redis.call('HMGET', job, 'stage', 'revision', 'held', unpack(ARGV, 4)))
  end
end
if #pending > 0 then redis.call('HSET', run, 'request_id', request_id) end
return { ending, pending }
