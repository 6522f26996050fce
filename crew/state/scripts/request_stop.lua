-- Asks a live run to stop with the ending ARGV[1]. The first request wins.
local phase = redis.call('HGET', run, 'phase')
if phase == 'stopping' and cjson.decode(ARGV[1]).kind == 'cancelled' then redis.call('HSET', run, 'cancelled_while_stopping', 1) end
if phase ~= 'live' then return 0 end
redis.call('HSET', run, 'phase', 'stopping', 'ending', ARGV[1])
publish_event('')
return 1
