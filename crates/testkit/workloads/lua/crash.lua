-- Reads address zero at the bottom of a recursion. Usage: crash.lua jit|interpreter
local ffi, oracle = require("ffi"), dofile("oracle.lua")
ffi.cdef("void *signal(int, void *);")
if arg[1] == "interpreter" then jit.off() end

local is_first = ffi.new("int[1]", 1)
local probe = ffi.new("int *[1]", is_first)

local function fib(n)
  if n < 2 then
    if probe[0][0] ~= 0 then is_first[0] = 0; oracle.note("expected") end
    return n
  end
  return fib(n - 1) + fib(n - 2)
end

local function churn()
  local result = fib(22)
  return result + 1
end

local function hot_loop()
  for round = 1, 4 do
    if round == 4 then probe[0] = nil end
    churn()
  end
end

oracle.run(function()
  -- Tarantool has a handler for SIGSEGV.
  ffi.C.signal(11, nil)
  hot_loop()
end)
