-- Reserves tokens for a step's paid call. Returns -1 if it did, -2 if calls in flight must end first,
-- and otherwise the remaining tokens, which are too few.
local step, needed, limit = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local reservations = run .. ':reservations' -- step key -> "tokens lease"
local reserved = 0
local entries = redis.call('HGETALL', reservations)
for index = 1, #entries, 2 do
  local other_step = entries[index]
  local tokens, lease = string.match(entries[index + 1], '(%d+) (.*)')
  if other_step ~= step and lease ~= '' and lease == redis.call('HGET', get_job_hash(other_step), 'token') then
    reserved = reserved + tonumber(tokens)
  else -- its worker died during the call, which may have been billed in full
    redis.call('HINCRBY', run, 'paid_tokens', tokens)
    redis.call('HDEL', reservations, other_step)
  end
end
local remaining = limit - tonumber(redis.call('HGET', run, 'paid_tokens') or 0)
if needed + reserved > remaining then return reserved > 0 and -2 or math.max(remaining, 0) end
redis.call('HSET', reservations, step, ARGV[2] .. ' ' .. (redis.call('HGET', get_job_hash(step), 'token') or ''))
return -1
