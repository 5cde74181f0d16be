// Stands in for CUPTI. It is built against NVIDIA's headers, and knows nothing of the shim's.

#include "driver.h"

#include <cupti_pcsampling.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CONTEXT ((CUcontext)&cuda_tool)

static CUpti_CallbackFunc _Atomic subscriber;
static _Atomic bool callbacks[CUPTI_CB_DOMAIN_SIZE][2048], kinds[CUPTI_ACTIVITY_KIND_COUNT];
static CUpti_BuffersCallbackRequestFunc borrow;
static CUpti_BuffersCallbackCompleteFunc give_back;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer {
    uint8_t *bytes;
    size_t size, used;
} buffers[8192];
static size_t buffer_count, dropped;

// After a fatal error, the real one would start again inside a program that it has just failed in.
static _Atomic bool is_finalized;
#define REQUIRE_LIFE (is_finalized ? abort() : (void)0)

static void notify(CUpti_CallbackIdState kind, const char *message) {
    CUpti_StateData data = {.notification = {CUPTI_ERROR_UNKNOWN, message}};
    if (callbacks[CUPTI_CB_DOMAIN_STATE][kind])
        subscriber(NULL, CUPTI_CB_DOMAIN_STATE, kind, &data);
    if (kind == CUPTI_CBID_STATE_FATAL_ERROR) {
        subscriber = NULL;
        is_finalized = true;
    }
}

CUptiResult cuptiGetVersion(uint32_t *version) {
    const char *other = getenv("STAND_IN_VERSION");
    *version = other ? atoi(other) : CUPTI_API_VERSION;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
    *text = "a stand-in's error";
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t *time) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *time = now.tv_sec * 1000000000ULL + now.tv_nsec;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc function,
                           void *user) {
    if (subscriber || getenv("STAND_IN_SUBSCRIBED"))
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    subscriber = function;
    *handle = (CUpti_SubscriberHandle)&subscriber;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
    REQUIRE_LIFE;
    memset(callbacks, 0, sizeof callbacks);
    subscriber = NULL;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
#define NAME(kind, call)                                                                           \
    if (domain == CUPTI_CB_DOMAIN_##kind##_API && id == CUPTI_##kind##_TRACE_CBID_##call)          \
        return *name = #call, CUPTI_SUCCESS;
    NAME(RUNTIME, cudaLaunchKernel_v7000)
    NAME(RUNTIME, cudaGraphLaunch_v10000)
    NAME(RUNTIME, cudaMemcpyAsync_ptsz_v7000)
    NAME(RUNTIME, cudaMemcpyPeer_v4000)
    NAME(RUNTIME, cudaMalloc_v3020)
    NAME(RUNTIME, cudaProfilerStart_v4000)
    NAME(RUNTIME, cudaProfilerStop_v4000)
    NAME(DRIVER, cuLaunchKernel)
    NAME(DRIVER, cuLaunchKernelEx)
    NAME(DRIVER, cuGraphLaunch)
    NAME(DRIVER, cuMemsetD8_v2)
    NAME(DRIVER, cuProfilerStart)
    NAME(DRIVER, cuProfilerStop)
    return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    callbacks[domain][id] = enable;
    return CUPTI_SUCCESS;
}

static void call(CUpti_CallbackDomain domain, uint32_t id, CUpti_ApiCallbackSite site,
                 uint32_t correlation) {
    CUpti_CallbackFunc function = subscriber;
    if (!function || !callbacks[domain][id])
        return;
    CUpti_CallbackData data = {
        .callbackSite = site, .context = CONTEXT, .correlationId = correlation};
    function(NULL, domain, id, &data);
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
    borrow = request;
    give_back = complete;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    kinds[kind] = true;
    cuda_tool.is_timing = kinds[CUPTI_ACTIVITY_KIND_MEMSET];
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    REQUIRE_LIFE;
    kinds[kind] = false;
    cuda_tool.is_timing = kinds[CUPTI_ACTIVITY_KIND_MEMSET];
    return CUPTI_SUCCESS;
}

// Buffers come back newest first, since CUPTI promises no order.
CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    if (cuda_tool.fails_to_flush) {
        cuda_tool.flushes++;
        return CUPTI_ERROR_UNKNOWN;
    }
    if (cuda_tool.holds_buffers && !(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED))
        return CUPTI_SUCCESS;
    static struct buffer full[COUNT(buffers)];
    pthread_mutex_lock(&lock);
    size_t count = buffer_count;
    memcpy(full, buffers, count * sizeof *full);
    buffer_count = 0;
    pthread_mutex_unlock(&lock);
    while (count-- > 0)
        give_back(NULL, 0, full[count].bytes, full[count].size, full[count].used);
    cuda_tool.flushes++;
    return CUPTI_SUCCESS;
}

union record {
    CUpti_Activity any;
    CUpti_ActivityKernel13 kernel;
    CUpti_ActivityMemcpy7 copy;
    CUpti_ActivityMemcpyPtoP5 peer;
    CUpti_ActivityMemset5 fill;
};

static size_t size_of(CUpti_ActivityKind kind) {
    return kind == CUPTI_ACTIVITY_KIND_MEMCPY    ? sizeof(CUpti_ActivityMemcpy7)
           : kind == CUPTI_ACTIVITY_KIND_MEMCPY2 ? sizeof(CUpti_ActivityMemcpyPtoP5)
           : kind == CUPTI_ACTIVITY_KIND_MEMSET  ? sizeof(CUpti_ActivityMemset5)
                                                 : sizeof(CUpti_ActivityKernel13);
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + size_of((*record)->kind) : buffer;
    if (next >= buffer + used)
        return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    *count = __atomic_exchange_n(&dropped, 0, __ATOMIC_SEQ_CST);
    return CUPTI_SUCCESS;
}

static union record *reserve(size_t size) {
    struct buffer *last = buffers + buffer_count - 1;
    if (buffer_count == 0 || last->used + size > last->size) {
        size_t limit;
        *++last = (struct buffer){0};
        borrow(&last->bytes, &last->size, &limit);
        if (!last->bytes)
            return NULL;
        buffer_count++;
    }
    last->used += size;
    return (union record *)(last->bytes + last->used - size);
}

static void write_record(union record *record, const struct work *work) {
    // Whatever the shim should not read is noise.
    memset(record, 0x5a, size_of(work->kind));
    record->any.kind = work->kind;
#define FILL(part)                                                                                 \
    (part.correlationId = work->correlation, part.deviceId = work->device,                         \
     part.streamId = work->stream, part.start = cuda_tool.loses_times ? 0 : work->start,           \
     part.end = cuda_tool.loses_times ? 0 : work->end)
    if (work->kind == CUPTI_ACTIVITY_KIND_MEMCPY)
        FILL(record->copy), record->copy.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
    else if (work->kind == CUPTI_ACTIVITY_KIND_MEMCPY2)
        FILL(record->peer);
    else if (work->kind == CUPTI_ACTIVITY_KIND_MEMSET)
        FILL(record->fill);
    else
        FILL(record->kernel), record->kernel.name = work->name;
}

static void ran(const struct work *given) {
    struct work copy = *given, *work = &copy;
    if (work->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && kinds[CUPTI_ACTIVITY_KIND_KERNEL])
        work->kind = CUPTI_ACTIVITY_KIND_KERNEL;
    if (!kinds[work->kind])
        return;
    pthread_mutex_lock(&lock);
    union record *record = cuda_tool.drops_records ? NULL : reserve(size_of(work->kind));
    if (record)
        write_record(record, work);
    else
        __atomic_add_fetch(&dropped, 1, __ATOMIC_SEQ_CST);
    pthread_mutex_unlock(&lock);
}

#include "pc_sampling.h"

__attribute__((constructor)) static void attach(void) {
    cuda_tool.call = call;
    cuda_tool.ran = ran;
    cuda_tool.notify = notify;
    cuda_tool.loaded = loaded;
    cuda_tool.sampled = sampled;
}
