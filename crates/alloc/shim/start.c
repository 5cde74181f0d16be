// Finding the allocator. The first call of any function does that, or else the constructor.
#include <errno.h>

#include "shim.h"

struct next next;
bool is_bypassed;

struct span allocator;
static struct span shim;

bool is_nested(const void *caller) {
    return thread.is_inside || is_within(shim, caller) || is_in_allocator(caller);
}

// A second thread cannot be started without an allocation, so this never races.
bool start(void) {
    static enum { NEW, STARTING, READY } stage;
    if (stage != NEW)
        return stage == READY;
    stage = STARTING;
    int saved = errno;
    struct next found;
#define FIND(name) found.name = find_next(#name);
    BASIC_FUNCTIONS(FIND)
    OPTIONAL_FUNCTIONS(FIND)
#define WITHDRAW_IF_ABSENT(name)                                                                   \
    if (!found.name)                                                                               \
        withdraw(#name);
    OPTIONAL_FUNCTIONS(WITHDRAW_IF_ABSENT)

    shim = file_at(&next);
    is_bypassed = !is_within(shim, find_first("malloc"));
    // The C library allocates for the program too, as in `strdup`. Its `malloc` calls none of
    // these.
    struct span home = file_at(found.malloc);
    if (!is_within(home, find_next("__libc_start_main")))
        allocator = home;
    next = found;
    errno = saved;
    stage = READY;
    return true;
}

__attribute__((constructor)) static void at_load(void) {
    start();
    // glibc's `pthread_atfork` is not in the shared library, and musl has only that.
    function6 at_fork = find_next("__register_atfork") ?: find_next("pthread_atfork");
    if (at_fork)
        at_fork(0, 0, (word)reseed, 0, 0, 0);
    if (!is_bypassed)
        hook_python();
}
