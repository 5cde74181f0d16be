// Calls a function in one library, and from the same place one in another at the same address.
#include <dlfcn.h>

__attribute__((noipa)) int use(int (*function)(void)) {
    return function() + 1;
}

static void *load_and_use(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW), *function = dlsym(library, name);
    use(function);
    dlclose(library);
    return function;
}

int main(void) {
    void *first = load_and_use("./first.so", "first");
    return load_and_use("./second.so", "second") != first;
}
