// The way in, and the shim's own thread. A session lasts as long as one connection to unspool.
// Between sessions the shim is not subscribed, so it costs a launch nothing.

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "shim.h"

DEFINE_SEMAPHORE(launch);
DEFINE_SEMAPHORE(message);

// By this, unspool and other copies of the shim know the file.
EXPORTED __attribute__((section(".unspool_gpu"))) const uint32_t unspool_gpu_protocol = PROTOCOL;

// What `atexit` and `pthread_atfork` call. Those two are not in the shared C library.
int __cxa_atexit(void (*run)(void *), void *argument, void *library);
int __register_atfork(void (*before)(void), void (*parent)(void), void (*child)(void), void *);

enum { ROUND_MS = 100 };

static atomic_bool is_idle = true, is_exiting;
static bool has_orders, is_subscribed;
// CUDA_VISIBLE_DEVICES as the driver has read it.
static const char *devices;

bool wait_for(atomic_bool *flag) {
    struct timespec start, now, pause = {.tv_nsec = 200000};
    clock_gettime(CLOCK_MONOTONIC, &start);
    while (!*flag) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        long waited = (now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000;
        if (waited > PATIENCE_MS)
            return false;
        nanosleep(&pause, NULL);
    }
    return true;
}

// CUPTI calls back with locks of its own, in an order that it does not document.
bool lock_soon(pthread_mutex_t *lock) {
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec += PATIENCE_MS / 1000;
    int error = pthread_mutex_timedlock(lock, &limit);
    if (error == ETIMEDOUT)
        complain("the shim gave up waiting for CUPTI, so some work may be missing");
    return error == 0;
}

static void end(void) {
    if (is_subscribed) {
        calls_stop();
        activity_flush(FLUSH_FORCED);
        calls_unsubscribe();
        activity_free_spares();
    }
    batch_send_totals();
    batch_reset(false);
    link_close();
    has_orders = is_subscribed = false;
    is_idle = true;
}

static void at_exit(void *unused) {
    (void)unused;
    is_exiting = true;
    if (is_idle)
        return;
    // The shim's thread does the flush: this one may be inside CUPTI, in a signal handler.
    link_hang_up();
    wait_for(&is_idle);
}

// CUDA does not work in the child of a process that has used it, and the thread is not there.
static void in_child(void) {
    link_close();
    is_recording = false;
    is_idle = true;
}

static bool subscribe(int orders) {
    static bool is_loaded;
    if (!is_loaded && !(is_loaded = library_load()))
        return false;
    trouble_reset();
    batch_reset(true);
    if (!calls_subscribe(orders))
        return false;
    // Handlers run last first, so this one comes before any that CUPTI has by now.
    __cxa_atexit(at_exit, NULL, NULL);
    return true;
}

// Waits for orders and follows them. A session in which CUPTI fails stays open, so that the shim
// does not call again and again.
static void serve(int milliseconds) {
    int orders = link_receive(milliseconds);
    if (orders == LINK_CLOSED || is_exiting) {
        end();
    } else if (orders != LINK_QUIET) {
        if (!has_orders)
            is_subscribed = subscribe(orders);
        has_orders = true;
        if (is_subscribed)
            calls_obey(orders);
    }
}

static void begin(void) {
    if (!link_open())
        return;
    is_idle = false;
    link_send(PACKET_HELLO, PROTOCOL, devices, devices ? strlen(devices) : 0, -1);
    serve(PATIENCE_MS);
}

static void *run(void *unused) {
    pthread_setname_np(pthread_self(), "unspool-gpu");
    while (!is_idle || !is_exiting) {
        if (is_idle) {
            usleep(ROUND_MS * 1000);
            // unspool attaches its probes to a running process, and then waits to be called.
            if (SEMAPHORE(message) && !is_exiting)
                begin();
            continue;
        }
        serve(ROUND_MS);
        if (is_subscribed) {
            activity_flush(0);
            pcs_collect();
        }
    }
    return unused;
}

// Runs the library that the user had put in CUDA_INJECTION64_PATH.
static void inject_next(void) {
    const char *path = secure_getenv("UNSPOOL_NEXT_INJECTION");
    void *library = path && *path ? dlopen(path, RTLD_NOW) : NULL;
    if (!library || dlsym(library, "unspool_gpu_protocol"))
        return;
    int (*initialize)(void) = dlsym(library, "InitializeInjection");
    if (initialize)
        initialize();
}

// The driver calls this inside cuInit. CUPTI is set up on this thread, as NVIDIA's own examples do
// it: another thread could need a lock that cuInit holds.
EXPORTED int InitializeInjection(void) {
    static atomic_flag has_run = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&has_run))
        return 1;
    int error = errno;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    devices = visible ? strdup(visible) : NULL;
    inject_next();
    __register_atfork(NULL, NULL, in_child, NULL);
    begin();

    // The program's signals are for its own threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, NULL) == 0) {
        pthread_detach(thread);
    } else if (!is_idle) {
        complain("the shim cannot start its thread");
        end();
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = error;
    return 1;
}
