-- Spends CPU time in each part of the VM. Usage: busy.lua jit|interpreter MILLISECONDS [generated]
local ffi, oracle = require("ffi"), dofile("oracle.lua")
ffi.cdef("void *memset(void *, int, size_t);")
if arg[1] == "interpreter" then jit.off() end
local seconds = tonumber(arg[2]) / 1000

local function fib(n)
  if n < 2 then return n end
  return fib(n - 1) + fib(n - 2)
end

local function recursion()
  fib(20)
end

local function counts(...)
  return select("#", ...) + 1
end

local function protected()
  for i = 1, 5000 do pcall(counts, i, i) end
end

local function switches()
  local step = coroutine.wrap(function() while true do coroutine.yield() end end)
  for _ = 1, 5000 do step() end
end

local function callbacks()
  local list = {}
  for i = 1, 500 do list[i] = i * 7919 % 503 end
  table.sort(list, function(a, b) return a < b end)
end

local function helpers()
  local list, sum = {}, 0
  for i = 1, 2000 do
    sum = sum + math.sin(i) % 0.3
    list[i % 64 + 1] = { "text" .. i }
  end
  return sum, list
end

local buffer = ffi.new("char[64]")

local function inlined(i)
  if 1 / (i + 1 / (i + 1 / (i + 1 / (i + 1 / i)))) < 0 then error("no fraction") end
  if ffi.C.memset(buffer, i, 64) == nil then error("no buffer") end
end

local function foreign()
  for i = 1, 12000 do inlined(i) end
end

local function everything()
  recursion()
  protected()
  switches()
  callbacks()
  helpers()
  foreign()
end

-- Functions of one shape and one chunk name, each in the memory of the last.
local function generate(name)
  collectgarbage()
  local body = "local stop = os.clock() + 0.02; while os.clock() < stop do end"
  assert(loadstring(("local function %s() %s end %s()"):format(name, body, name), "=made"))()
end

local function ones() generate("one") end
local function twos() generate("two") end

oracle.run(function()
  local stop = os.clock() + seconds
  while os.clock() < stop do
    if arg[3] then ones(); twos() else everything() end
  end
end)
