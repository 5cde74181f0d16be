-- Parks coroutines, writes down their tracebacks, and waits.
local ffi = require("ffi")
ffi.cdef("int pause(void);")

local function fetch(...)
    coroutine.yield(...)
    return 1
end

local lazy = setmetatable({}, {__index = function() return fetch() + 1 end})
local bodies = {
    function() return fetch(1, 2) + 1 end,
    function() return pcall(fetch) and 1 end,
    function() return lazy.field + 1 end,
    function() end,
}
local file, kept = io.open("expected.txt", "w"), {coroutine.create(fetch)} -- luacheck: ignore 241
for _, body in ipairs(bodies) do
    local thread = coroutine.create(body)
    kept[#kept + 1] = thread
    coroutine.resume(thread)
    if coroutine.status(thread) == "suspended" then
        for line in debug.traceback(thread):gmatch("%.lua:(%d+):") do
            file:write(line, " ")
        end
        file:write("\n")
    end
end
file:close()
print("ready")
io.stdout:flush()
ffi.C.pause()
