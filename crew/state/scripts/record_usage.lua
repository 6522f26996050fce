-- Replaces a step's reservation with the tokens that its call used. Repeating it changes nothing.
if redis.call('HDEL', run .. ':reservations', ARGV[1]) == 1 then
  redis.call('HINCRBY', run, 'paid_tokens', ARGV[2])
end
