-- Leaves fibers in each state, and blocks the thread in another. Each notes its stack under its ID.
local ffi, fiber, oracle = require("ffi"), require("fiber"), dofile("oracle.lua")
ffi.cdef("int pause(void);")

local function sleeps(depth)
  if depth > 0 then sleeps(depth - 1) end
  oracle.note("fiber-" .. fiber.id(), "sleep"); fiber.sleep(1e6)
end

local function waits()
  local channel = fiber.channel()
  oracle.note("fiber-" .. fiber.id(), "get"); channel:get()
end

local names = { "sleeper", "a name that is too long to be kept inside the fiber itself" }
for depth, name in ipairs(names) do
  fiber.create(function() fiber.name(name); sleeps(depth) end)
end
fiber.create(function() fiber.name("reader"); waits() end)

oracle.run(function()
  fiber.new(waits):name("unstarted")
  fiber.name("running")
  local ids = assert(io.open("ids", "w"))
  for id, info in pairs(fiber.info({ backtrace = false })) do ids:write(id, " ", info.name, "\n") end
  ids:close()
  oracle.ready()
  while true do ffi.C.pause() end
end)
