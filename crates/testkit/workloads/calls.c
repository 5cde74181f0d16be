// System calls that a stop would cut short. Usage: calls MODE.
//
// Each mode prints "ready". If a call returns what it should not, the program prints its name and
// exits. After SIGTERM it prints "intact", once it has shown that it still gets on.
#define _GNU_SOURCE
#include <alloca.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <unistd.h>

#include "frames.h"

enum { BYTES = 1 << 20, WORDS = BYTES / 4 };

static const char *mode;
static unsigned sent[WORDS], received[WORDS];
static int ends[2];
static struct timespec timeout;
atomic_long rounds;

static int is(const char *name) { return strcmp(mode, name) == 0; }

static void expect(int is_right, const char *call) {
    if (!is_right) {
        dprintf(1, "%s: %m\n", call);
        _exit(1);
    }
}

static void start(void *(*function)(void *), void *argument) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, argument);
}

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

// Calls that wait for `timeout`. Each says whether it has timed out.

FRAME int in_epoll_wait(void) {
    static __thread int queue;
    struct epoll_event event;
    queue = queue ?: epoll_create1(0);
    return epoll_wait(queue, &event, 1, timeout.tv_sec * 1000 + timeout.tv_nsec / 1000000) == 0;
}

FRAME int in_timed_recv(void) {
    static int pair[2];
    struct timeval limit = {timeout.tv_sec, timeout.tv_nsec / 1000};
    if (!pair[0])
        socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    return recv(pair[0], &limit, 1, 0) < 0 && errno == EAGAIN;
}

FRAME int in_sigtimedwait(void) {
    sigset_t none;
    sigemptyset(&none);
    return sigtimedwait(&none, NULL, &timeout) < 0 && errno == EAGAIN;
}

FRAME int in_io_getevents(void) {
    static aio_context_t context;
    struct io_event event;
    expect(context || syscall(SYS_io_setup, 1, &context) == 0, "io_setup");
    return syscall(SYS_io_getevents, context, 1, 1, &event, &timeout) == 0;
}

FRAME int in_io_uring_enter(void) {
    static int ring;
    struct io_uring_params parameters = {0};
    struct io_uring_getevents_arg wait = {.ts = (unsigned long)&timeout};
    ring = ring ?: syscall(SYS_io_uring_setup, 1, &parameters);
    expect(ring > 0, "io_uring_setup");
    int flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
    return syscall(SYS_io_uring_enter, ring, 0, 1, flags, &wait, sizeof wait) < 0 && errno == ETIME;
}

// Its frame has no fixed size, so only the frame pointer itself leads to its caller.
FRAME int in_odd_frame(void) {
    struct epoll_event *event = alloca(rounds + sizeof *event);
    return epoll_wait(epoll_create1(0), event, 1, 600000) == 0;
}

// Calls that have done part of their work, and wait for ever to do the rest.

FRAME int in_long_write(void) {
    int own[2];
    return pipe(own) == 0 && write(own[1], sent, BYTES) == BYTES;
}

FRAME int in_long_send(void) {
    int own[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, own);
    return send(own[0], sent, BYTES, 0) == BYTES;
}

FRAME int in_long_recv(void) {
    int own[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, own);
    send(own[1], sent, 10, 0);
    return recv(own[0], received, 100, MSG_WAITALL) == 100;
}

static const struct wait {
    const char *name;
    int (*call)(void);
} WAITS[] = {
    {"epoll_wait", in_epoll_wait},         {"timed recv", in_timed_recv},
    {"sigtimedwait", in_sigtimedwait},     {"io_getevents", in_io_getevents},
    {"io_uring_enter", in_io_uring_enter}, {"write", in_long_write},
    {"send", in_long_send},                {"recv", in_long_recv},
    {"odd frame", in_odd_frame},
};
enum { TIMED_WAITS = 5 };

FRAME void *sleeper(void *wait) {
    // It leaves a block in its own cache.
    void *block = malloc(100);
    KEEP(block);
    free(block);
    expect(((const struct wait *)wait)->call(), ((const struct wait *)wait)->name);
    return NULL;
}

// Works for a moment before each call, so that stops often meet it on its way in.
FRAME void *napper(void *wait) {
    for (unsigned seed = 1;; rounds++) {
        long start = now() + rand_r(&seed) % 300000;
        while (now() < start)
            ;
        int has_timed_out = ((const struct wait *)wait)->call();
        expect(has_timed_out && now() - start > 900000, ((const struct wait *)wait)->name);
    }
    return NULL;
}

static void on_signal(int number) { KEEP(number); }

// A signal that only the call's own mask lets through must end it.
FRAME void *signalled_waiter(void *unused) {
    struct epoll_event event;
    sigset_t term;
    // SIGTERM is for the main thread. Here it would end the program.
    sigemptyset(&term), sigaddset(&term, SIGTERM);
    signal(SIGUSR1, on_signal);
    for (int queue = epoll_create1(0);; rounds++) {
        raise(SIGUSR1);
        expect(epoll_pwait(queue, &event, 1, -1, &term) < 0 && errno == EINTR, "epoll_pwait");
    }
    return unused;
}

static long send_some(char *bytes, long size) {
    struct iovec parts[] = {{bytes, size / 3}, {bytes, 0}, {bytes + size / 3, size - size / 3}};
    if (is("writev"))
        return writev(ends[1], parts, 3);
    if (is("sendmsg"))
        return sendmsg(ends[1], &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, 0);
    return is("send") ? send(ends[1], bytes, size, 0) : write(ends[1], bytes, size);
}

FRAME void *writer(void *unused) {
    sigset_t alarm;
    sigemptyset(&alarm), sigaddset(&alarm, SIGALRM), pthread_sigmask(SIG_UNBLOCK, &alarm, NULL);
    for (;;)
        for (long done = 0, count; done < BYTES; done += count) {
            count = send_some((char *)sent + done, BYTES - done);
            // Only the program's own signals may cut it short.
            expect(count == BYTES || (count > 0 && is("handled-signals")), mode);
        }
    return unused;
}

static long receive_some(char *bytes, long size) {
    struct iovec parts[] = {{bytes, size / 2}, {bytes + size / 2, size - size / 2}};
    if (is("sendmsg"))
        return recvmsg(ends[0], &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_WAITALL);
    if (is("send"))
        return recv(ends[0], bytes, size, MSG_WAITALL);
    if (is("slow-write"))
        usleep(2000);
    return read(ends[0], bytes, is("slow-write") && size > 4096 ? 4096 : size);
}

FRAME void *reader(void *unused) {
    for (;; rounds++) {
        for (long done = 0, count; done < BYTES; done += count) {
            count = receive_some((char *)received + done, BYTES - done);
            expect(count == BYTES || (count > 0 && strncmp(mode, "send", 4) != 0), "receiving");
        }
        expect(memcmp(sent, received, BYTES) == 0, "the bytes differ");
    }
    return unused;
}

FRAME void *device_reader(void *unused) {
    for (int zero = open("/dev/zero", O_RDONLY);; rounds++) {
        expect(read(zero, received, BYTES) == BYTES, "read");
        expect(getrandom(received, BYTES / 16, 0) == BYTES / 16, "getrandom");
    }
    return unused;
}

static void start_transfer(void) {
    if (strncmp(mode, "send", 4) == 0)
        socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    else
        expect(pipe(ends) == 0, "pipe");
    if (is("handled-signals")) {
        signal(SIGALRM, on_signal);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    }
    // The reader is another process, so it goes on while the writer is held.
    if (is("slow-write") && fork() == 0)
        close(ends[1]), reader(NULL);
    start(writer, NULL);
    if (!is("slow-write"))
        start(reader, NULL);
}

int main(int argc, char **argv) {
    mode = argc > 1 ? argv[1] : "";
    // Under Yama, this lets a process that is no ancestor trace it.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    sigset_t blocked;
    sigemptyset(&blocked), sigaddset(&blocked, SIGTERM);
    sigset_t term = blocked;
    sigaddset(&blocked, SIGUSR1), sigaddset(&blocked, SIGALRM);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    for (unsigned i = 0; i < WORDS; i++)
        sent[i] = i;

    int is_asleep = is("asleep");
    timeout = is_asleep ? (struct timespec){600, 0} : (struct timespec){0, 1000000};
    if (is_asleep)
        for (unsigned i = 0; i < sizeof WAITS / sizeof *WAITS; i++)
            start(sleeper, (void *)&WAITS[i]);
    else if (is("naps"))
        for (int i = 0; i < TIMED_WAITS; i++)
            start(napper, (void *)&WAITS[i]);
    else if (is("epoll_pwait"))
        start(signalled_waiter, NULL);
    else if (is("devices"))
        start(device_reader, NULL);
    else
        start_transfer();
    dprintf(1, "ready\n");

    expect(syscall(SYS_rt_sigtimedwait, &term, NULL, NULL, 8) == SIGTERM, "waiting for SIGTERM");
    for (long goal = rounds + 3; !is_asleep && !is("slow-write") && rounds < goal;)
        usleep(1000);
    dprintf(1, "intact\n");
}
