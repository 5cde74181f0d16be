// The C side of stacks.py.
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

static atomic_int at_rest;

int resting(void) {
    return at_rest;
}

static long thread_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// Uses this much CPU time. Given none, it sleeps for good.
void rest(int milliseconds) {
    at_rest++;
    while (!milliseconds)
        pause();
    for (long end = thread_milliseconds() + milliseconds; thread_milliseconds() < end;)
        for (volatile int i = 0; i < 10000; i++)
            continue;
}

int bridge(void (*callback)(void)) {
    callback();
    return 0;
}
