-- The start of every script: the clock, the format check, the tokens and the hints.
--
-- KEYS[1]  the meta key, "gatelatch <format> <highest token> <the clock when that was saved>"
--
-- A script that fails keeps its earlier writes, so it checks first and writes last. There is no
-- "#!lua" header, because with one a full server would refuse renewals and releases too.

local call, pcall, format, sub, match = redis.call, redis.pcall, string.format, string.sub, string.match

local FORMAT = 1
local MARK = 'gl1 '
local TOKEN_RANGE = 1024

-- How a line's header and claims are packed, which `struct` does in half the time of `cmsgpack`.
-- line.lua names the fields. The last is a text, after its length.
local HEADER_SHAPE, CLAIM_SHAPE = '<I4I4dI4ddddI4c0', '<dI4I4dddI4BI4c0'

-- The first element of an item's answer. The client has the same list.
local GRANTED, WAITING, REVOKED, BUSY, RECOVERING, GONE, FOREIGN = 1, 2, 3, 4, 5, 6, 7

-- The answers that an earlier part of the script has found, if any.
local answered

local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

local saved_token, stepped_back = 0, false
local meta = pcall('GET', KEYS[1])
if meta then
  local version, token, clock = match(type(meta) == 'string' and meta or '', '^gatelatch (%d+) ?(%d*) ?(%d*)')
  if not version then
    local denied = type(meta) == 'table' and sub(meta.err, 1, 9) ~= 'WRONGTYPE'
    return denied and meta or redis.error_reply('FOREIGNMETA ' .. KEYS[1])
  elseif tonumber(version) > FORMAT then
    return redis.error_reply('NEWERFORMAT ' .. version)
  end
  saved_token, stepped_back = tonumber(token) or 0, micros < (tonumber(clock) or 0)
end
-- A holder that crashed may have used its spare tokens, which only the clock had put behind us.
local last_token = stepped_back and saved_token + TOKEN_RANGE or saved_token

local function skip_past(token)
  if token > last_token then last_token = token end
end

-- The clock keeps tokens rising when the data is lost, and the meta key when the clock steps back.
-- Returns the token and how many spare ones follow it, which never reach far past the clock.
local function next_token()
  last_token = math.max(last_token + 1, micros)
  return last_token, math.max(0, micros + TOKEN_RANGE - last_token)
end

local function save_tokens()
  if last_token > saved_token then
    call('SET', KEYS[1], format('gatelatch %d %d %d', FORMAT, last_token, micros))
  end
end

-- Tells the client of a claim to look at it, or of its `grant`. ARGV[1] starts the channel's name.
local function hint(id, grant)
  local client, serial = match(id, '^(%x+)-(%d+)$')
  -- Without the right to publish, the waiter still learns of it at its next renewal.
  if client then pcall('PUBLISH', ARGV[1] .. client, serial .. (grant or '')) end
end
