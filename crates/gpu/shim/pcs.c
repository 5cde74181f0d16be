// PC sampling, in CUPTI's continuous mode.
//
// The period and the size of the hardware's buffer are left to CUPTI. The authors of parcagpu found
// that on Blackwell, setting either one stops all samples.

#include <stdlib.h>
#include <string.h>

#include "shim.h"

enum { MAX_CONTEXTS = 64, MAX_STALLS = 128, BUFFER_PCS = 4096, MAX_DRAINS = 64 };
// A busy program overflows the default of 1 MB within minutes.
enum { SCRATCH_BYTES = 16 << 20 };
enum { MAX_FAILURES = 8 };

static struct sampled {
    void *_Atomic context;
    bool is_on;
    // CUPTI would not let go of it, so its place stays taken.
    bool is_stuck;
    // Whether to enable it at its next launch.
    atomic_bool is_due;
    // How often CUPTI has failed to deliver since it last delivered a sample.
    int failures;
    size_t stall_count;
    uint32_t reasons[MAX_STALLS];
    char (*names)[STALL_NAME_BYTES];
    // CUPTI fills the first by itself, and moves its records to the second when asked.
    struct pc_buffer held, taken;
} contexts[MAX_CONTEXTS];

// Turning sampling on can call back into the shim, which this kind of mutex then turns away.
static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

#define REQUEST(whole, sampled)                                                                    \
    { .size = sizeof whole, .context = (sampled)->context }

static struct pc *pc_at(const struct pc_buffer *buffer, size_t index) {
    return (struct pc *)((char *)buffer->pcs + index * PC_BYTES(cupti.version));
}

static bool allocate(struct pc_buffer *buffer, size_t stalls) {
    *buffer = (struct pc_buffer){.size = sizeof *buffer, .capacity = BUFFER_PCS};
    buffer->pcs = calloc(BUFFER_PCS, PC_BYTES(cupti.version) + stalls * sizeof(struct pc_stall));
    for (size_t i = 0; buffer->pcs && i < BUFFER_PCS; i++) {
        pc_at(buffer, i)->size = PC_BYTES(cupti.version);
        pc_at(buffer, i)->stalls = (struct pc_stall *)pc_at(buffer, BUFFER_PCS) + i * stalls;
    }
    return buffer->pcs != NULL;
}

// Other counters repeat these samples: their sum, and for each reason the part `_not_issued`.
static const char *stall_name(const struct sampled *sampled, uint32_t reason) {
    static const char PREFIX[] = "smsp__pcsamp_warps_issue_stalled_";
    for (size_t i = 0; i < sampled->stall_count; i++) {
        const char *name = sampled->names[i];
        if (sampled->reasons[i] == reason && strncmp(name, PREFIX, sizeof PREFIX - 1) == 0)
            return strstr(name, "_not_issued") ? NULL : name + sizeof PREFIX - 1;
    }
    return NULL;
}

// Function names stay allocated, since CUPTI shares each among any number of later records.
static void report(const struct sampled *sampled, const struct pc_buffer *buffer) {
    if (!is_recording || !batch_hold())
        return;
    totals.pc_dropped += buffer->dropped;
    for (size_t i = 0; i < buffer->count && i < BUFFER_PCS; i++) {
        const struct pc *pc = pc_at(buffer, i);
        for (size_t j = 0; pc->function && j < pc->stall_count && j < sampled->stall_count; j++) {
            struct pc_item item = {
                .crc = pc->crc, .offset = pc->offset, .samples = pc->stalls[j].samples};
            const char *stall = stall_name(sampled, pc->stalls[j].reason);
            if (stall && item.samples)
                batch_add_pc(item, pc->function, stall);
        }
    }
    batch_send_and_release();
}

static bool drain(struct sampled *sampled) {
    struct pc_buffer *taken = &sampled->taken;
    for (int round = 0; round < MAX_DRAINS && !is_cupti_gone; round++) {
        taken->count = taken->remaining = taken->dropped = taken->hardware_full = 0;
        struct pc_get_data get = {REQUEST(get, sampled), taken};
        int result = cupti.PCSamplingGetData(&get);
        if (taken->hardware_full)
            complain("the GPU's buffer for PC samples overflowed, so some are missing");
        if (!succeeds(result, "deliver PC samples, so some are missing"))
            return false;
        report(sampled, taken);
        if (taken->count > 0)
            sampled->failures = 0;
        if (taken->count == 0 || (taken->remaining == 0 && sampled->held.count == 0))
            break;
    }
    return true;
}

static int configure(struct sampled *sampled) {
    struct pc_count_stalls count = {REQUEST(count, sampled), &sampled->stall_count};
    int result = cupti.PCSamplingGetNumStallReasons(&count);
    size_t stalls = sampled->stall_count;
    if (result != RESULT_SUCCESS)
        return result;
    if (stalls > MAX_STALLS || !(sampled->names = calloc(MAX_STALLS, STALL_NAME_BYTES)) ||
        !allocate(&sampled->held, stalls) || !allocate(&sampled->taken, stalls))
        return RESULT_OUT_OF_MEMORY;
    char *names[MAX_STALLS];
    for (size_t i = 0; i < stalls; i++)
        names[i] = sampled->names[i];
    struct pc_get_stalls get = {REQUEST(get, sampled), stalls, sampled->reasons, names};
    if ((result = cupti.PCSamplingGetStallReasons(&get)) != RESULT_SUCCESS)
        return result;
    struct pc_setting settings[] = {
        {.type = SETTING_SCRATCH_BYTES, .value = {SCRATCH_BYTES}},
        {.type = SETTING_MODE, .value = {MODE_CONTINUOUS}},
        {.type = SETTING_BUFFER, .value = {(uintptr_t)&sampled->held}},
    };
    struct pc_configure set = {REQUEST(set, sampled), COUNT(settings), settings};
    result = cupti.PCSamplingSetConfigurationAttribute(&set);
    for (size_t i = 0; i < COUNT(settings) && result == RESULT_SUCCESS; i++)
        result = settings[i].status;
    return result;
}

// Turns sampling off and frees its buffers, unless CUPTI may still write to them.
static void disable(struct sampled *sampled) {
    struct pc_request request = REQUEST(request, sampled);
    sampled->is_on = false;
    if (!is_cupti_gone) {
        sampled->is_stuck = !succeeds(cupti.PCSamplingDisable(&request), "stop sampling PCs");
        if (sampled->is_stuck)
            return;
        report(sampled, &sampled->held);
    }
    free(sampled->names);
    free(sampled->held.pcs);
    free(sampled->taken.pcs);
}

static void enable(struct sampled *sampled) {
    sampled->names = NULL;
    sampled->held = sampled->taken = (struct pc_buffer){0};
    struct pc_request request = REQUEST(request, sampled);
    int result = cupti.PCSamplingEnable(&request);
    sampled->is_on = result == RESULT_SUCCESS;
    if (sampled->is_on && (result = configure(sampled)) != RESULT_SUCCESS)
        disable(sampled);
    if (result == RESULT_INSUFFICIENT_PRIVILEGES)
        complain("the driver keeps PC sampling for administrators; run the program as root, or "
                 "load the driver with NVreg_RestrictProfilingToAdminUsers=0");
    else
        succeeds(result, "sample PCs");
}

// After an error, a context gives no more samples until it is disabled and enabled again.
static void collect(struct sampled *sampled) {
    if (!sampled->is_on || drain(sampled))
        return;
    disable(sampled);
    if (!sampled->is_stuck && ++sampled->failures < MAX_FAILURES)
        sampled->is_due = true;
    else
        complain("PC sampling keeps failing, so it has ended for one context");
}

static void stop(struct sampled *sampled) {
    if (sampled->is_on) {
        drain(sampled);
        disable(sampled);
    }
    sampled->is_due = false;
    if (!sampled->is_stuck)
        sampled->context = NULL;
}

static struct sampled *find(void *context) {
    for (size_t i = 0; i < MAX_CONTEXTS; i++)
        if (contexts[i].context == context)
            return &contexts[i];
    return NULL;
}

// Sampling begins at a context's first launch, which also covers those older than the session.
void pcs_watch(void *context) {
    struct sampled *sampled = find(context);
    if ((sampled && !sampled->is_due) || !lock_soon(&lock))
        return;
    if (!(sampled = find(context)) && (sampled = find(NULL))) {
        sampled->failures = 0;
        sampled->is_due = true;
        sampled->context = context;
    }
    if (!sampled)
        succeeds(RESULT_OUT_OF_MEMORY, "sample PCs in more than 64 contexts");
    else if (atomic_exchange(&sampled->is_due, false))
        enable(sampled);
    pthread_mutex_unlock(&lock);
}

// Does `work` for one context, or for all if it is NULL.
static void for_each(void *context, void (*work)(struct sampled *)) {
    if (!lock_soon(&lock))
        return;
    for (size_t i = 0; i < MAX_CONTEXTS; i++)
        if (contexts[i].context && (!context || contexts[i].context == context))
            work(&contexts[i]);
    pthread_mutex_unlock(&lock);
}

void pcs_collect(void) {
    for_each(NULL, collect);
}

void pcs_end(void *context) {
    for_each(context, stop);
}
