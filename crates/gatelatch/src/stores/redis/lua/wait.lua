-- A short cut like relay.lua, for a batch of one exclusive join that must wait behind an exclusive
-- holder. The whole reply is the milliseconds until a claim of the line may end.

if #KEYS == 2 and ARGV[2] == '0' and ARGV[3] == '0' and ARGV[4] == '0' then
  local id, note = match(ARGV[6], '^gl1 (%S+) (.*)')
  local fields = pcall('HMGET', KEYS[2], 'gl1', id)
  local lease = fields[1] and not fields[2] and match(ARGV[7], '^(%d+) 1 1 1$')
  if lease then
    local size, used, capacity, _, front, back, soonest, ends, holder = struct.unpack(HEADER_SHAPE, fields[1])
    local number, deadline = back + 1, now + lease + 1
    if used == 1 and capacity == 1 and now < soonest and soonest <= deadline and deadline <= ends then
      call('HSET', KEYS[2], format('%d', number), id,
        id, struct.pack(CLAIM_SHAPE, number, 1, 1, now, deadline, 0, 0, 0, #note, note),
        'gl1', struct.pack(HEADER_SHAPE, size + 1, 1, 1, 1, front, number, soonest, ends, #holder, holder))
      return soonest - now
    end
  end
end
