-- One name's line of claims, in one key that has one of two forms.
--
-- A lone exclusive holder is a string, which takes one command to make:
--   "gl1 <id> <note>\n<token> <spare> <since>", with the lease as the key's expiry.
-- Anything more is a hash, in which no change needs a walk along the line:
--   "gl1"     the header
--   <id>      a claim; one of weight 0 is the tombstone of a claim that left
--   <number>  the id of the waiter that drew this number
--
-- ARGV[1]  the prefix of clients' channels
-- ARGV[2]  milliseconds for which nothing may be granted

local HEADER = 'gl1'
local NEVER = 2 ^ 52
-- As in the contract.
local TOMBSTONE_LIFE = 120000
-- The key outlasts its claims by this much, so that most joins need not move its expiry.
local EXPIRY_SLACK = 250

local grace = tonumber(ARGV[2])

-- wait.lua and relay.lua pack claims and headers too.
local function pack_claim(c)
  return struct.pack(CLAIM_SHAPE,
    c.number, c.weight, c.capacity, c.since, c.deadline, c.token, c.spare, c.revoked and 1 or 0, #c.note, c.note)
end

local function unpack_claim(id, packed)
  local number, weight, capacity, since, deadline, token, spare, revoked, note = struct.unpack(CLAIM_SHAPE, packed)
  return {
    id = id, number = number, weight = weight, capacity = capacity, since = since,
    deadline = deadline, token = token, spare = spare, revoked = revoked == 1, note = note,
  }
end

-- The line's header:
--   size          claims and tombstones
--   used          the granted weight
--   capacity      the smallest capacity among holders, and `tightest`, how many have it
--   front, back   the lowest number that may still wait, and the highest drawn
--   soonest       no claim ends before this
--   ends          the key's expiry
--   holder        the id that was granted last
local function new_line(key)
  return {
    key = key, size = 0, used = 0, capacity = NEVER, tightest = 0, front = 1, back = 0,
    soonest = NEVER, ends = 0, holder = '',
  }
end

local function unpack_line(key, packed)
  local size, used, capacity, tightest, front, back, soonest, ends, holder = struct.unpack(HEADER_SHAPE, packed)
  return {
    key = key, size = size, used = used, capacity = capacity, tightest = tightest, front = front,
    back = back, soonest = soonest, ends = ends, holder = holder, expiry = ends,
  }
end

-- Before Redis 7.2 the clock runs on during a script, and PTTL counts from later than `now`. Reading
-- the clock after it gives a time that is never too early.
local function expiry_of(key)
  local left, clock = call('PTTL', key), call('TIME')
  return clock[1] * 1000 + math.floor(clock[2] / 1000) + left
end

local function lone_claim(key, value)
  local id, note, token, spare, since = match(value, '^gl1 (%S+) ([^\n]*)\n(%d+) (%d+) (%d+)$')
  return id and {
    id = id, number = 0, weight = 1, capacity = 1, since = tonumber(since),
    deadline = expiry_of(key), token = tonumber(token), spare = tonumber(spare),
    revoked = false, note = note,
  }
end

local function all_claims(key)
  local fields, claims = call('HGETALL', key), {}
  for i = 1, #fields, 2 do
    if string.find(fields[i], '-', 1, true) then
      claims[#claims + 1] = unpack_claim(fields[i], fields[i + 1])
    end
  end
  return claims
end

local function find(line, id)
  local packed = call('HGET', line.key, id)
  return packed and unpack_claim(id, packed)
end

local function entry(c)
  return { c.id, c.note, c.weight, c.capacity, c.token, c.revoked and 1 or 0, now - c.since, c.deadline - now }
end

local function count_holder(line, c)
  line.used, line.holder = line.used + c.weight, c.id
  if c.capacity < line.capacity then line.capacity, line.tightest = c.capacity, 0 end
  if c.capacity == line.capacity then line.tightest = line.tightest + 1 end
end

local function count_deadline(line, c)
  if c.deadline < line.soonest then line.soonest = c.deadline end
  if c.deadline > line.ends then line.ends = c.deadline + EXPIRY_SLACK end
end

-- Writes are gathered in `line.writes` until something needs to read the hash.
local function put(line, field, value)
  local writes = line.writes or {}
  writes[#writes + 1] = field
  writes[#writes + 1] = value
  line.writes = writes
end

local function flush(line)
  if line.writes then call('HSET', line.key, unpack(line.writes)) end
  line.writes = nil
end

local function save(line, c)
  count_deadline(line, c)
  put(line, c.id, pack_claim(c))
end

local function erase(line, c)
  flush(line)
  if c.token > 0 then call('HDEL', line.key, c.id) else call('HDEL', line.key, c.id, c.number) end
end

-- Drops the claims that have ended, and works the header out afresh.
local function recount(line)
  flush(line)
  line.size, line.used, line.capacity, line.tightest, line.soonest = 0, 0, NEVER, 0, NEVER
  line.changed = true
  for _, c in ipairs(all_claims(line.key)) do
    if c.deadline <= now then
      skip_past(c.token + c.spare)
      erase(line, c)
    else
      line.size = line.size + 1
      count_deadline(line, c)
      if c.token > 0 then count_holder(line, c) end
    end
  end
end

local function remove(line, c)
  erase(line, c)
  line.size, line.changed = line.size - 1, true
  if c.token > 0 then
    line.used = line.used - c.weight
    if c.capacity == line.capacity then line.tightest = line.tightest - 1 end
    if line.used == 0 then line.capacity = NEVER elseif line.tightest == 0 then recount(line) end
  end
end

local function fits(line, c)
  return grace == 0 and line.used + c.weight <= math.min(line.capacity, c.capacity)
end

local function grant(line, c)
  c.token, c.spare = next_token()
  c.since = now
  count_holder(line, c)
  save(line, c)
end

-- Grants every waiter that fits, and says whether there was one.
local function admit(line)
  local any = false
  while line.front <= line.back and line.used < line.capacity and grace == 0 do
    flush(line)
    local id = call('HGET', line.key, line.front)
    local c = id and find(line, id)
    if c then
      if not fits(line, c) then break end
      call('HDEL', line.key, line.front)
      grant(line, c)
      hint(id, format(' %d %d', c.token, c.spare))
      any = true
    end
    line.front, line.changed = line.front + 1, true
  end
  return any
end

-- Returns the header, or the lone holder, or neither if the key is not a lock; and claim `id`.
local function read(key, id)
  local fields = pcall('HMGET', key, HEADER, id)
  if fields.err then
    if sub(fields.err, 1, 9) ~= 'WRONGTYPE' then error(fields) end
    local value = pcall('GET', key)
    return nil, type(value) == 'string' and lone_claim(key, value)
  elseif fields[1] then
    return unpack_line(key, fields[1]), nil, fields[2] and unpack_claim(id, fields[2])
  elseif call('EXISTS', key) == 0 then
    return new_line(key)
  end
end

local function widen(key, lone)
  -- Fail before the delete if this user could not write the hash after it.
  call('PEXPIREAT', key, lone.deadline + 1)
  local probe = pcall('HSET', key, HEADER, '')
  -- It succeeds if that time has passed meanwhile, which deleted the key.
  if type(probe) == 'table' and sub(probe.err, 1, 9) ~= 'WRONGTYPE' then error(probe) end
  call('DEL', key)
  local line = new_line(key)
  line.size = 1
  count_holder(line, lone)
  save(line, lone)
  return line
end

local function close(line)
  if line.size == 0 then
    if line.changed then call('DEL', line.key) end
  elseif line.changed or line.writes then
    put(line, HEADER, struct.pack(HEADER_SHAPE,
      line.size, line.used, line.capacity, line.tightest, line.front, line.back, line.soonest, line.ends,
      #line.holder, line.holder))
    flush(line)
    if line.ends ~= line.expiry then call('PEXPIREAT', line.key, line.ends) end
  end
end

-- Runs `edit(line, claim, ...)` on a line in which every claim is alive, and all that fit are
-- granted. `claim` is the one with `id`, if it is there. `spare_lone(holder, ...)` may answer for
-- a line of the short form, which then stays as it is.
local function with_line(key, id, spare_lone, edit, ...)
  local line, lone, claim = read(key, id)
  if lone then
    local answer = spare_lone(lone, id, ...)
    if answer then return answer end
    line, claim = widen(key, lone), lone.id == id and lone
  end
  if not line then return { FOREIGN } end
  local stale = line.soonest <= now
  if stale then recount(line) end
  if admit(line) or stale then
    flush(line)
    claim = find(line, id)
  end
  local answer = edit(line, claim, id, ...)
  close(line)
  return answer
end

local function unless_ours(lone, id)
  return lone.id ~= id and { GONE }
end

local function standing(line, c)
  if not c or c.weight == 0 then return { GONE } end
  if c.revoked then return { REVOKED } end
  if c.token > 0 then return { GRANTED, c.token, c.spare } end
  return { WAITING, grace > 0 and math.min(grace, line.soonest - now) or line.soonest - now }
end

local function extend(line, c, lease, note)
  if c and c.weight > 0 and not c.revoked then
    -- A full server allows this write, which changes nothing, and after it any other.
    call('HDEL', line.key, '')
    c.deadline, c.note = math.max(c.deadline, now + lease + 1), note or c.note
    save(line, c)
  end
  return standing(line, c)
end
