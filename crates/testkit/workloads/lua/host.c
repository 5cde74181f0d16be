// Runs a script in LuaJIT's shared library, which it loads late. Usage: host SCRIPT
#include <dlfcn.h>

#define CALL(result, name) ((result(*)())dlsym(library, #name))

int main(int count, char **arguments) {
    void *library = dlopen("libluajit-5.1.so.2", RTLD_NOW);
    if (!library || count != 2) return 1;
    void *lua = ((void *(*)(void))dlsym(library, "luaL_newstate"))();
    CALL(void, luaL_openlibs)(lua);
    CALL(int, luaL_loadstring)(lua, "arg = {}");
    CALL(void, lua_call)(lua, 0, 0);
    return CALL(int, luaL_loadfile)(lua, arguments[1]) || CALL(int, lua_pcall)(lua, 0, 0, 0);
}
