// Runs Python from its shared library. Usage: embed LIBRARY ARGUMENTS...
//
// It also maps the library's code a second time, below the copy that runs, as tools do that read it.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int count, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        return fprintf(stderr, "%s\n", dlerror());
    int file = open(arguments[1], O_RDONLY);
    off_t size = lseek(file, 0, SEEK_END);
    if (mmap((void *)0x10000000, size, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) == MAP_FAILED)
        return 1;
    int (*python)(int, char **) = dlsym(library, "Py_BytesMain");
    return python(count - 1, arguments + 1);
}
