// Spends 4 ms in each of 256 functions that lie 64 KiB apart, under a stack of the given KiB. With a
// second argument, four processes sleep in the first 64 of them instead.
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int sleeps;

static long cpu_milliseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

#define FOUR(X, n) X(n##0) X(n##1) X(n##2) X(n##3)
#define SIXTEEN(X, n) FOUR(X, n##0) FOUR(X, n##1) FOUR(X, n##2) FOUR(X, n##3)
#define SIXTY_FOUR(X, n) SIXTEEN(X, n##0) SIXTEEN(X, n##1) SIXTEEN(X, n##2) SIXTEEN(X, n##3)
#define ALL(X) SIXTY_FOUR(X, f0) SIXTY_FOUR(X, f1) SIXTY_FOUR(X, f2) SIXTY_FOUR(X, f3)

#define DEFINE(name)                                                                               \
    __attribute__((noipa, aligned(1 << 16))) static void name(void) {                              \
        if (sleeps)                                                                                \
            usleep(10000);                                                                         \
        for (long until = cpu_milliseconds() + 4; !sleeps && cpu_milliseconds() < until;)          \
            for (volatile int i = 0; i < 20000; i++)                                               \
                continue;                                                                          \
    }
ALL(DEFINE)

int main(int count, char **arguments) {
    char pad[1024 * atoi(arguments[1])];
    memset(pad, 1, sizeof pad);
    __asm__ volatile("" : : "r"(pad) : "memory");
#define CALL(name) name();
    sleeps = count > 2;
    if (!sleeps) {
        ALL(CALL)
        return 0;
    }
    fork();
    fork();
    SIXTY_FOUR(CALL, f0)
    while (wait(0) > 0)
        continue;
}
