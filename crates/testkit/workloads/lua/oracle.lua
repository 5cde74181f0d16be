-- What debug.traceback says of the running stack, spelled as unspool spells frames.
local oracle = {}

local function spell(line)
  local place, what = line:match("^\t(.-): [ia][nt] (.*)")
  local name = what:match("^function '(.*)'$")
  if not place:find(":%d+$") then return name and name .. " ([C])" end
  name = name or what == "main chunk" and "<main chunk>" or "<function:" .. what:match("(%d+)>$") .. ">"
  return name .. " (" .. place .. ")"
end

-- Appends its caller's frames to `file`, root first, and then the C function `callee`, if any.
function oracle.note(file, callee)
  local frames = { callee and callee .. " ([C])" }
  for level = 2, math.huge do
    local line = debug.traceback("", level):match("\n(\t[^\n]*)")
    if not line then break end
    -- A long traceback leaves out its middle. These are the fields from which it is made.
    if line == "\t..." then
      local info = debug.getinfo(level, "Sln")
      line = ("\t%s:%d: in function '%s'"):format(info.short_src, info.currentline, info.name)
    end
    local frame = spell(line)
    if frame then table.insert(frames, 1, frame) end
  end
  local output = assert(io.open(file, "a"))
  output:write(table.concat(frames, "\n"), "\n")
  output:close()
end

function oracle.ready()
  io.stdout:write("ready\n")
  io.stdout:flush()
end

-- Runs `work` as its host would: under Tarantool, in a fiber.
function oracle.run(work)
  if not rawget(_G, "_TARANTOOL") then return work() end
  local worker = require("fiber").new(function() work(); os.exit(0) end)
  worker:set_joinable(true)
  error(select(2, worker:join()))
end

return oracle
