-- Waits at the end of one call of each kind. Usage: calls.lua [damaged]
local ffi, oracle = require("ffi"), dofile("oracle.lua")
local note = oracle.note
ffi.cdef([[
  int pause(void);
  void qsort(void *, size_t, size_t, int (*)(const void *, const void *));
]])

-- Overwrites the link of this coroutine's first frame. The offset is that of GC64.
local function damage()
  local thread = ffi.cast("uint64_t **", tonumber(tostring(coroutine.running()):match("0x%x+")))
  thread[7][3] = 0x1230
end

local function innermost()
  if arg[1] == "damaged" then damage() end
  local _ = arg[1] or note("expected", "pause"); oracle.ready(); while true do ffi.C.pause() end
end

local object = {}

function object:method(...)
  ffi.C.qsort(ffi.new("int[2]"), 2, 4, function() innermost() end)
  return self, ...
end

local proxy = setmetatable({}, { __index = function() return (object:method(1, 2, 3)) end })

local function iterator()
  return (proxy.missing)
end

local function in_coroutine()
  for _ in iterator do oracle.ready() end
end

local function compare()
  local resumed = coroutine.wrap(in_coroutine)
  note("expected", "resumed"); resumed()
end

local function handler()
  table.sort({ 1, 2 }, compare)
end

local function fails()
  local _ = nil .. "an error"
end

local function tail()
  xpcall(fails, handler)
end

local function leaves_by_a_tail_call()
  return tail()
end

rawset(_G, "global", assert(loadstring("local call = ...\ncall()\n")))

oracle.run(function()
  pcall(function() global(leaves_by_a_tail_call) end) -- luacheck: read globals global
end)
