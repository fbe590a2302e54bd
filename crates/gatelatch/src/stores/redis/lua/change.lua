-- Applies a batch of leaves, then downgrades, then joins.
--
-- KEYS[2..]  one line for each item
-- ARGV[3]    the number of leaves
-- ARGV[4]    the number of downgrades
-- ARGV[5]    the highest token that any of them used
-- ARGV[6..]  a leave: "gl1 <id> ", with "?" after it if its join is in doubt
--            a downgrade: "<id>"
--            a join: "gl1 <id> <note>", then "<lease> <weight> <capacity> <1 to wait>"
--
-- Returns the top of the token range, then an answer for each item. To keep the common cases
-- small, a bare 0 says that the claim left, and any other bare number is the token of a new grant.
-- wait.lua and relay.lua may answer a batch of one in a form of their own.

local function leave(line, c, id, in_doubt)
  local present = c and c.weight > 0
  if present then remove(line, c) end
  if in_doubt and (present or not c) then
    line.size = line.size + 1
    save(line, {
      id = id, number = 0, weight = 0, capacity = 0, since = now, deadline = now + TOMBSTONE_LIFE,
      token = 0, spare = 0, revoked = false, note = '',
    })
  end
  admit(line)
  return present and 0 or { GONE }
end

local function leave_lone(lone, id, in_doubt)
  return not in_doubt and unless_ours(lone, id)
end

local function downgrade(line, c)
  if c and c.token > 0 then
    c.capacity = 2 ^ 32 - 1
    save(line, c)
    recount(line)
    admit(line)
  end
  return standing(line, c)
end

local function busy(line)
  if line.used == 0 then return grace > 0 and { RECOVERING, grace } or { BUSY } end
  flush(line)
  local holder = find(line, line.holder)
  if not (holder and holder.token > 0) then
    recount(line)
    holder = find(line, line.holder)
  end
  return { BUSY, holder and entry(holder) or nil }
end

local function join(line, c, id, note, terms)
  if c then return extend(line, c, terms.lease) end
  c = {
    id = id, number = line.back + 1, weight = terms.weight, capacity = terms.capacity, since = now,
    deadline = now + terms.lease + 1, token = 0, spare = 0, revoked = false, note = note,
  }
  if line.front > line.back and fits(line, c) then
    line.front = c.number + 1
    grant(line, c)
  elseif terms.wait then
    put(line, c.number, id)
    save(line, c)
  else
    return busy(line)
  end
  line.size, line.back = line.size + 1, c.number
  return standing(line, c)
end

local function join_lone(lone, id, _, terms)
  return lone.id ~= id and not terms.wait and { BUSY, entry(lone) }
end

local leaves, downgrades = tonumber(ARGV[3]), tonumber(ARGV[4])
local answers = answered or { micros + TOKEN_RANGE }
skip_past(tonumber(ARGV[5]))

for i = 1, leaves do
  if not answers[i + 1] then
    local id, doubt = match(ARGV[5 + i], '^gl1 (%S+) (.?)')
    answers[i + 1] = with_line(KEYS[i + 1], id, leave_lone, leave, doubt == '?')
  end
end

for i = leaves + 1, leaves + downgrades do
  answers[i + 1] = with_line(KEYS[i + 1], ARGV[5 + i], unless_ours, downgrade)
end

local terms
local arg = 6 + leaves + downgrades
for i = leaves + downgrades + 2, #KEYS do
  if not answers[i] then
    if not terms or terms.text ~= ARGV[arg + 1] then
      local lease, weight, capacity, wait = match(ARGV[arg + 1], '^(%d+) (%d+) (%d+) (%d)$')
      terms = {
        text = ARGV[arg + 1], lease = tonumber(lease), weight = tonumber(weight),
        capacity = tonumber(capacity), wait = wait == '1',
      }
    end
    local id, note = match(ARGV[arg], '^gl1 (%S+) (.*)$')
    answers[i] = with_line(KEYS[i], id, join_lone, join, note, terms)
  end
  arg = arg + 2
end

save_tokens()
return answers
