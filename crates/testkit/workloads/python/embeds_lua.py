"""Python calls Lua, which calls Python, which calls Lua again. It then spins, or waits."""

import ctypes
import sys

SCRIPT = b"""
local ffi = require("ffi")
ffi.cdef("int pause(void);")
local function innermost(spins)
    local start = os.clock()
    while spins and os.clock() - start < 0.5 do
        for _ = 1, 1000 do start = start + 0 end
    end
    if not spins then print("ready") io.stdout:flush() ffi.C.pause() end
end
function inner() innermost(SPINS) return end
function outer() python() return end
"""
GLOBALS = -10002

lua = ctypes.CDLL("libluajit-5.1.so.2")
lua.luaL_newstate.restype = ctypes.c_void_p
state = ctypes.c_void_p(lua.luaL_newstate())


def run(code):
    assert lua.luaL_loadbuffer(state, code, len(code), b"@script.lua") == 0
    assert lua.lua_pcall(state, 0, 0, 0) == 0


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
def called_back(_):
    run(b"inner() return")
    return 0


lua.luaL_openlibs(state)
lua.lua_pushcclosure(state, called_back, 0)
lua.lua_setfield(state, GLOBALS, b"python")
run(b"SPINS = true" if sys.argv[1] == "spin" else b"SPINS = false")
run(SCRIPT)
run(b"outer() return")
