// CUPTI's callbacks. They run on the thread that calls CUDA, so a probe here sees its stack.

#include <errno.h>
#include <string.h>

#include "shim.h"

// What a callback means: nothing, one of these, or a launch by the call with that number.
enum { ROLE_START = MAX_CALLS, ROLE_STOP };
static uint16_t roles[DOMAIN_RUNTIME + 1][CALLBACK_LIMIT];

atomic_uint_fast64_t launch_count;
atomic_bool is_recording;

static void *subscriber;
static atomic_uint session;
static atomic_bool is_ready, has_asked, samples_pcs, has_unloaded;

// Work is recorded while unspool wants it and the program has not called cudaProfilerStop.
static pthread_mutex_t switch_lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static bool is_wanted, is_paused, is_timing;

// `correlation` is that of the call which pauses or resumes, if there is one.
static void set(bool *condition, bool value, uint32_t correlation) {
    if (!lock_soon(&switch_lock))
        return;
    *condition = value;
    bool records = is_wanted && !is_paused && !is_cupti_gone;
    // CUPTI's timing runs on through a pause. Switched off, it would misdate the work under way.
    bool times = records || (is_wanted && is_timing);
    if (records != is_recording && times && is_timing)
        activity_mark(correlation);
    // That makes CUPTI give up the samples that it holds. They begin again at the next launch.
    if (is_recording && !records)
        pcs_end(NULL);
    // In this order, nothing is timed whose launch goes unseen.
    if (records)
        is_recording = true;
    if (times != is_timing)
        activity_switch(is_timing = times);
    is_recording = records;
    pthread_mutex_unlock(&switch_lock);
}

// By its first launch a program has loaded its libraries, whose rule tables unspool now loads.
static void wait_until_ready(void) {
    if (atomic_exchange(&has_asked, true) || link_send(PACKET_PREPARE, 0, NULL, 0, -1))
        wait_for(&is_ready);
    is_ready = true;
}

static void on_launch(uint64_t call, const struct api_call *data) {
    if (samples_pcs && data->context)
        pcs_watch(data->context);
    // The runtime calls the driver under the same correlation ID.
    static _Thread_local uint64_t last = UINT64_MAX;
    if (data->correlation == last)
        return;
    last = data->correlation;
    if (!is_ready)
        wait_until_ready();
    uint64_t range = range_announce(session);
    if (SEMAPHORE(launch))
        PROBE_LAUNCH(data->correlation | call << TAG_CALL_SHIFT | range << TAG_RANGE_SHIFT);
    atomic_fetch_add_explicit(&launch_count, 1, memory_order_relaxed);
}

static void on_resource(uint32_t id, const struct resource *resource) {
    if (id == RESOURCE_CONTEXT_ENDING) {
        pcs_end(resource->context);
    } else if (id == RESOURCE_MODULE_ENDING) {
        has_unloaded = true;
    } else if (id == RESOURCE_MODULE_LOADED) {
        // CUPTI asks for this, since the new module may lie where the old one did.
        if (atomic_exchange(&has_unloaded, false))
            pcs_collect();
        cubin_send(resource->module);
    }
}

static void on_callback(void *user, int domain, uint32_t id, const void *data) {
    (void)user;
    const struct api_call *call = data;
    int error = errno;
    if (domain == DOMAIN_STATE) {
        trouble_notice(id, data);
    } else if (domain == DOMAIN_RESOURCE) {
        on_resource(id, data);
    } else if (domain <= DOMAIN_RUNTIME && id < CALLBACK_LIMIT && call->site == SITE_ENTER) {
        uint16_t role = roles[domain][id];
        if (role >= ROLE_START)
            set(&is_paused, role == ROLE_STOP, call->correlation);
        else if (role && is_recording)
            on_launch(role, call);
    }
    errno = error;
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

// `LaunchKernel` for `cuLaunchKernel`, `cudaLaunchKernel` and `__cudaLaunchKernel`.
static const char *verb_of(const char *name) {
    name += strspn(name, "_");
    return starts_with(name, "cuda") ? name + 4 : starts_with(name, "cu") ? name + 2 : "";
}

static bool gives_work(const char *verb) {
    return (starts_with(verb, "Launch") && !starts_with(verb, "LaunchHostFunc")) ||
           starts_with(verb, "GraphLaunch") || starts_with(verb, "Memcpy") ||
           starts_with(verb, "Memset");
}

// Calls are chosen by name, which covers those that each release adds.
static void choose_calls(void) {
    static char names[32 << 10];
    size_t used = 0;
    uint16_t count = 0;
    for (int domain = DOMAIN_DRIVER; domain <= DOMAIN_RUNTIME; domain++) {
        for (uint32_t id = 1; id < CALLBACK_LIMIT; id++) {
            const char *name = NULL;
            if (cupti.GetCallbackName(domain, id, &name) != RESULT_SUCCESS || !name)
                continue;
            const char *verb = verb_of(name);
            size_t size = strlen(name) + 1;
            if (starts_with(verb, "ProfilerStart")) {
                roles[domain][id] = ROLE_START;
            } else if (starts_with(verb, "ProfilerStop")) {
                roles[domain][id] = ROLE_STOP;
            } else if (gives_work(verb) && count + 1 < MAX_CALLS && used + size <= sizeof names) {
                roles[domain][id] = ++count;
                memcpy(names + used, name, size);
                used += size;
            } else {
                continue;
            }
            succeeds(cupti.EnableCallback(true, subscriber, domain, id), "report every launch");
        }
    }
    link_send(PACKET_CALLS, 0, names, used, -1);
}

bool calls_subscribe(int orders) {
    int result = cupti.Subscribe(&subscriber, on_callback, NULL);
    if (result == RESULT_MULTIPLE_SUBSCRIBERS)
        complain("CUPTI already has a subscriber, and allows only one; run without the other "
                 "profiler or debugger");
    else if (result != RESULT_SUCCESS)
        complain("CUPTI does not start (%s); it needs an NVIDIA driver at least as new as itself",
                 library_explain(result));
    if (result != RESULT_SUCCESS)
        return false;
    // Releases that lack one of these refuse it, which is no trouble.
    for (uint32_t id = STATE_FATAL_ERROR; id <= STATE_WARNING; id++)
        cupti.EnableCallback(true, subscriber, DOMAIN_STATE, id);
    if (!activity_register(orders & ORDER_SAMPLE_PCS)) {
        calls_unsubscribe();
        return false;
    }
    session++;
    launch_count = 0;
    is_ready = has_asked = false;
    samples_pcs = orders & ORDER_SAMPLE_PCS;
    set(&is_paused, orders & ORDER_START_PAUSED, 0);
    choose_calls();
    static const uint32_t RESOURCES[] = {RESOURCE_CONTEXT_ENDING, RESOURCE_MODULE_LOADED,
                                         RESOURCE_MODULE_ENDING};
    for (size_t i = 0; samples_pcs && i < COUNT(RESOURCES); i++)
        succeeds(cupti.EnableCallback(true, subscriber, DOMAIN_RESOURCE, RESOURCES[i]),
                 "report modules and contexts");
    return true;
}

void calls_obey(int orders) {
    if (orders & ORDER_READY)
        is_ready = true;
    set(&is_wanted, orders & ORDER_TRACE, 0);
}

void calls_stop(void) {
    samples_pcs = false;
    pcs_end(NULL);
    calls_obey(ORDER_READY);
}

void calls_unsubscribe(void) {
    if (!is_cupti_gone)
        succeeds(cupti.Unsubscribe(subscriber), "let go of the program");
}
