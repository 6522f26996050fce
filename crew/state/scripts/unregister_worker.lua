-- Deletes a service's registration, which is KEYS[1] here, if the supervisor ARGV[1] started its worker.
local holder = redis.call('GET', KEYS[1])
if holder and cjson.decode(holder).supervisor_id == ARGV[1] then redis.call('DEL', KEYS[1]) end
