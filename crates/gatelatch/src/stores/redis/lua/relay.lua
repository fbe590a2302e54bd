-- A short cut for change.lua's batch of one leave, in which an exclusive holder leaves to an
-- exclusive waiter. Redis makes a script's functions anew on each run, and those of line.lua cost as
-- much as this step. Anything else falls through, with nothing written.
--
-- A client that expects this case adds the claim's id as ARGV[7]. The whole reply is 0.

if #KEYS == 2 and ARGV[2] == '0' and ARGV[3] == '1' and ARGV[7] then
  local key, id = KEYS[2], ARGV[7]
  local fields = pcall('HMGET', key, 'gl1', id)
  if fields[1] and fields[2] then
    local size, used, capacity, _, front, back, soonest, ends, holder = struct.unpack(HEADER_SHAPE, fields[1])
    local place = format('%d', front)
    local heir = used == 1 and capacity == 1 and now < soonest and holder == id and call('HGET', key, place)
    local claim = heir and call('HGET', key, heir)
    if claim then
      local number, _, heir_capacity, _, deadline, _, _, revoked, note = struct.unpack(CLAIM_SHAPE, claim)
      if heir_capacity == 1 then
        skip_past(tonumber(ARGV[5]))
        local token, spare = next_token()
        call('HDEL', key, id, place)
        call('HSET', key,
          heir, struct.pack(CLAIM_SHAPE, number, 1, 1, now, deadline, token, spare, revoked, #note, note),
          'gl1', struct.pack(HEADER_SHAPE, size - 1, 1, 1, 1, front + 1, back, soonest, ends, #heir, heir))
        hint(heir, format(' %d %d', token, spare))
        save_tokens()
        return 0
      end
    end
  end
end
