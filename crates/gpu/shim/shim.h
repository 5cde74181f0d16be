// What the shim's files share.
//
// It runs inside someone else's program, so no wait is without a limit, no failure is fatal, and
// it uses only what glibc 2.17 exports.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "cupti.h"
#include "probe.h"
#include "protocol.h"

extern volatile unsigned short SEMAPHORE(launch), SEMAPHORE(message);

#define PROBE_LAUNCH(tag) PROBE(launch, "8@%0", "r"((uint64_t)(tag)))
#define PROBE_MESSAGE(bytes, length)                                                               \
    PROBE(message, "8@%0 8@%1", "r"(bytes), "r"((uint64_t)(length)))

#define EXPORTED __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))

// The longest that a thread of the program waits for unspool: at cuInit, its first launch and exit.
enum { PATIENCE_MS = 5000 };

// session.c
bool wait_for(atomic_bool *flag);
bool lock_soon(pthread_mutex_t *lock);

// link.c: the socket.
bool link_open(void);
void link_close(void);
void link_hang_up(void);
bool link_send(uint64_t kind, uint64_t number, const void *body, size_t size, int descriptor);
enum { LINK_QUIET = -1, LINK_CLOSED = -2 };
int link_receive(int milliseconds);
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);

// library.c: finding CUPTI.
#define MEMBER(name, ...) int (*name)(__VA_ARGS__);
extern struct library {
    uint32_t version;
    CUPTI_FUNCTIONS(MEMBER)
} cupti;
#undef MEMBER
bool library_load(void);
const char *library_explain(int result);

// trouble.c: CUPTI's errors.
// Says that CUPTI cannot do `what`, unless `result` is success or that was said in this session.
bool succeeds(int result, const char *what);
void trouble_notice(uint32_t id, const struct notice *notice);
void trouble_reset(void);
// CUPTI has finalized itself after a fatal error. Any call to it would start it again.
extern atomic_bool is_cupti_gone;

// calls.c: CUPTI's callbacks.
bool calls_subscribe(int orders);
void calls_obey(int orders);
void calls_stop(void);
void calls_unsubscribe(void);
extern atomic_bool is_recording;
extern atomic_uint_fast64_t launch_count;

// activity.c: what the GPU has run.
bool activity_register(bool samples_pcs);
void activity_switch(bool on);
void activity_mark(uint32_t correlation); // Pauses and resumes in turn, while it is on.
void activity_flush(uint32_t flags);
void activity_free_spares(void);

// batch.c: messages. Hold the batch for all the rest.
extern struct totals totals;
void batch_reset(bool open);
bool batch_hold(void);
void batch_add_execution(struct execution_item item, const char *name);
void batch_add_pc(struct pc_item item, const char *function, const char *stall);
void batch_send_and_release(void);
void batch_send_totals(void);

// ranges.c: NVTX.
uint32_t range_announce(uint32_t session);

// pcs.c and cubin.c: PC sampling.
void pcs_watch(void *context);
void pcs_collect(void);
void pcs_end(void *context); // NULL ends all.
void cubin_send(const struct module *module);
