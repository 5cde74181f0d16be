// Processes that are hard to stop, or that would notice. Usage: states MODE [COUNT [MEGABYTES]].
// Each mode prints "ready" when it is about to be in its state.
#define _GNU_SOURCE
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "frames.h"

static int count;
static pthread_barrier_t arrived;
static atomic_long signals_seen;

static void say(const char *line) { dprintf(1, "%s\n", line); }

static void start(void *(*function)(void *)) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    pthread_attr_setdetachstate(&small, PTHREAD_CREATE_DETACHED);
    pthread_create(&thread, &small, function, NULL);
}

FRAME void *busy(void *unused) {
    for (;;)
        KEEP(unused);
    return NULL;
}

FRAME void descend(int left) {
    if (left > 1)
        descend(left - 1);
    else if (pthread_barrier_wait(&arrived) <= 0)
        pause();
    KEEP(left);
}

static void *member(void *unused) {
    descend(27);
    return unused;
}

// COUNT threads of about 30 frames each, and a heap that makes the core large.
static void crowd(size_t megabytes) {
    KEEP(memset(malloc(megabytes << 20), 1, megabytes << 20));
    pthread_barrier_init(&arrived, NULL, count + 1);
    for (int i = 0; i < count; i++)
        start(member);
    pthread_barrier_wait(&arrived);
}

// Waits COUNT milliseconds, and reports anything that ends the wait.
static inline __attribute__((always_inline)) void wait_for_events(void) {
    struct epoll_event event;
    int queue = epoll_create1(0);
    say("ready");
    epoll_wait(queue, &event, 1, count);
    say("woken");
}

// Its frame is found through the frame pointer, which only a stop reveals.
FRAME void wait_in_odd_frame(void) {
    KEEP(alloca(signals_seen + 16));
    wait_for_events();
    KEEP(0);
}

// The parent of a vfork child is in uninterruptible sleep until the child ends.
FRAME void await_child(void) {
    KEEP(alloca(signals_seen + 16));
    if (vfork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (write(1, "ready\n", 6) == 6)
            syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0);
        _exit(0);
    }
    say("woken");
}

static void note_signal(int number) { signals_seen += number == SIGRTMIN; }

// Signals itself without pause until SIGTERM, and says whether each one arrived.
static void *signal_self(void *unused) {
    sigset_t pending;
    long sent = 0;
    for (; sigpending(&pending) == 0 && !sigismember(&pending, SIGTERM); sent++)
        raise(SIGRTMIN);
    say(sent == signals_seen ? "all delivered" : "some lost");
    return unused;
}

static void *brief(void *unused) { return unused; }

static void *spawn(void *unused) {
    for (;; usleep(50))
        start(brief);
    return unused;
}

static void *exec_again(void *unused) {
    usleep(2000);
    execl("/proc/self/exe", "states", "exec", "1", NULL);
    return unused;
}

FRAME int pong(int depth);
FRAME int ping(int depth) { return depth < 0 ? 0 : pong(depth + 1) ^ depth; }
FRAME int pong(int depth) { return ping(depth + 1) ^ depth; }

// Too many to list in a core: the kernel leaves out a list of over 4 MB.
static void map_files(void) {
    char name[251] = {0};
    int file = open(memset(name, 'f', 250), O_RDONLY | O_CREAT, 0600);
    for (int i = 0; i < count; i++)
        if (mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, file, 4096) == MAP_FAILED)
            exit(1);
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    count = argc > 2 ? atoi(argv[2]) : 0;
    // Under Yama, this lets a process that is no ancestor trace it.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (strcmp(mode, "epoll-odd-frame") == 0)
        wait_in_odd_frame();
    else if (strcmp(mode, "vfork") == 0)
        await_child();
    else if (strcmp(mode, "overflow") == 0)
        return ping(0);
    else if (strcmp(mode, "crowd") == 0)
        crowd(argc > 3 ? atoi(argv[3]) : 0);
    else if (strcmp(mode, "mappings") == 0)
        map_files();
    else if (strcmp(mode, "churn") == 0)
        start(spawn);
    else if (strcmp(mode, "busy") == 0) {
        prctl(PR_SET_NAME, "a\033[2J\n\377");
        start(busy);
    } else if (strcmp(mode, "exec") == 0) {
        start(busy), start(busy), start(exec_again);
    } else if (strcmp(mode, "signals") == 0) {
        sigset_t term;
        sigemptyset(&term), sigaddset(&term, SIGTERM), sigprocmask(SIG_BLOCK, &term, NULL);
        signal(SIGRTMIN, note_signal);
        start(signal_self);
    } else
        return 2;
    if (strcmp(mode, "exec") != 0 || count == 0)
        say("ready");
    for (;;)
        pause();
}
