// Asks for more than Valgrind's core can give, in the way that the argument names.
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef HUGE
// Valgrind itself is loaded where this would lie.
char huge[1900 << 20];
#endif

static int nothing(void *unused) { return 0; }

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "mappings")) {
        size_t page = getpagesize(), count = 16000;
        char *all = mmap(NULL, 2 * count * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (size_t i = 0; i < count; i++)
            if (mprotect(all + 2 * i * page, page, PROT_READ) != 0)
                return 1;
    }
    if (!strcmp(argv[1], "clone")) {
        static char stack[1 << 16];
        clone(nothing, stack + sizeof stack, CLONE_VM | SIGCHLD, NULL);
    }
    return 0;
}
