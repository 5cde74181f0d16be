// A service that does a round of work for each line of its input. See xtask/src/lab/services.rs.
#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static long long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static long long burn(void) {
    long long start = now(CLOCK_THREAD_CPUTIME_ID), spent;
    while ((spent = now(CLOCK_THREAD_CPUTIME_ID) - start) < 250000000) {
        for (volatile int step = 0; step < 100000; step++) {
        }
    }
    return spent;
}

static long long nap(void) {
    long long start = now(CLOCK_MONOTONIC);
    usleep(1200000);
    return now(CLOCK_MONOTONIC) - start;
}

static int save(int file) {
    int count = 0;
    for (; count < 10; count++) {
        fsync(file);
    }
    return count;
}

static void serve(int file) {
    long long burned = burn(), slept = nap();
    printf("%lld %lld %d\n", burned, slept, save(file));
}

int main(void) {
    int file = open("native.data", O_WRONLY | O_CREAT, 0600);
    setlinebuf(stdout);
    puts("ready");
    while (getchar() != EOF) {
        serve(file);
    }
}
