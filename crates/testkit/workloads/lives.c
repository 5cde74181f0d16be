// Work that a timer easily misses. Each mode prints the microseconds of CPU time that it has used,
// with its children's, as the kernel counts them.
//
//   processes N US, threads N US   N workers in turn, each of which runs for US microseconds
//   beats N US                     runs for US microseconds at the start of each of N periods of 10 ms
//   deep N US                      runs for US microseconds under N calls
//   family                         a child and a grandchild work without end; prints "ready"
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "frames.h"

static long budget = 600000000;

static long thread_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

FRAME void *work(void *unused) {
    for (long end = thread_time() + budget; thread_time() < end;)
        for (volatile int i = 0; i < 10000; i++) {
        }
    return unused;
}

FRAME void descend(int calls) {
    calls ? descend(calls - 1) : (void)work(NULL);
    NO_TAIL();
}

static int is_child(void) {
    return fork() == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

FRAME void grandchild(void) {
    work(NULL);
    NO_TAIL();
}

FRAME void child(void) {
    is_child() ? grandchild() : (void)work(NULL);
    NO_TAIL();
}

static void beat(int count) {
    struct timespec next;
    clock_gettime(CLOCK_MONOTONIC, &next);
    while (count--) {
        next.tv_sec += (next.tv_nsec + 10000000) / 1000000000;
        next.tv_nsec = (next.tv_nsec + 10000000) % 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
        work(NULL);
    }
}

static long used(int who) {
    struct rusage usage;
    getrusage(who, &usage);
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 + usage.ru_utime.tv_usec +
           usage.ru_stime.tv_usec;
}

int main(int argc, char **argv) {
    if (argc < 4) {
        if (is_child())
            child();
        dprintf(1, "ready\n");
        return pause();
    }
    int count = atoi(argv[2]);
    budget = atol(argv[3]);
    if (!strcmp(argv[1], "beats")) {
        beat(count);
    } else if (!strcmp(argv[1], "deep")) {
        descend(count);
    } else {
        for (pthread_t thread; count--; wait(NULL)) {
            if (!strcmp(argv[1], "threads"))
                pthread_create(&thread, NULL, work, NULL), pthread_join(thread, NULL);
            else if (is_child())
                work(NULL), _exit(0);
        }
    }
    printf("%ld\n", used(RUSAGE_SELF) + used(RUSAGE_CHILDREN));
}
