// The parts of CUPTI's interface that the shim uses. ../tests/layouts.c holds each of these to
// NVIDIA's headers.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define IS_KNOWN_VERSION(version)                                                                  \
    (((version) >= 18 && (version) <= 28) || ((version) >= 130000 && (version) < 130600))
#define KNOWN_VERSIONS "CUDA 12.0 to 13.5"

enum {
    RESULT_SUCCESS = 0,
    RESULT_OUT_OF_MEMORY = 8,
    RESULT_NO_MORE = 12,
    RESULT_INSUFFICIENT_PRIVILEGES = 35,
    RESULT_MULTIPLE_SUBSCRIBERS = 39,
};
enum { DOMAIN_DRIVER = 1, DOMAIN_RUNTIME = 2, DOMAIN_RESOURCE = 3, DOMAIN_STATE = 6 };
enum { STATE_FATAL_ERROR = 1, STATE_ERROR = 2, STATE_WARNING = 3 };
enum { SITE_ENTER = 0 };
enum { RESOURCE_CONTEXT_ENDING = 2, RESOURCE_MODULE_LOADED = 6, RESOURCE_MODULE_ENDING = 7 };
enum {
    KIND_COPY = 1,
    KIND_FILL = 2,
    KIND_SERIAL_KERNEL = 3,
    KIND_KERNEL = 10,
    KIND_PEER_COPY = 22
};
enum {
    COPY_HOST_TO_DEVICE = 1,
    COPY_DEVICE_TO_HOST = 2,
    COPY_HOST_TO_ARRAY = 3,
    COPY_ARRAY_TO_HOST = 4,
    COPY_ARRAY_TO_ARRAY = 5,
    COPY_ARRAY_TO_DEVICE = 6,
    COPY_DEVICE_TO_ARRAY = 7,
    COPY_DEVICE_TO_DEVICE = 8,
    COPY_HOST_TO_HOST = 9,
    COPY_PEER_TO_PEER = 10,
};
enum { FLUSH_FORCED = 1 };
// No domain has this many callbacks.
enum { CALLBACK_LIMIT = 2048 };

struct api_call {
    int site;
    const void *unused[4];
    void *context;
    uint32_t context_id;
    uint64_t *scratch;
    uint32_t correlation;
};

struct resource {
    void *context;
    void *stream;
    const struct module *module;
};

struct notice {
    int result;
    const char *message;
};

struct module {
    uint32_t id;
    size_t size;
    const char *cubin;
};

// Records grow from release to release, at their ends. These are the beginnings that they share.
struct activity {
    uint32_t kind;
    uint8_t copy_kind;
    uint8_t unused[11];
    uint64_t start, end;
    union {
        struct {
            uint32_t device, context, stream, correlation;
        } copy; // And a fill.
        struct {
            uint32_t device, context, stream, ends[4], correlation;
        } peer_copy;
        struct {
            uint64_t completed;
            uint32_t device, context, stream, shape[10], correlation;
            int64_t grid;
            const char *name;
        } kernel;
    };
};

enum { STALL_NAME_BYTES = 128 };
enum { SETTING_SCRATCH_BYTES = 3, SETTING_MODE = 5, SETTING_BUFFER = 8 };
enum { MODE_CONTINUOUS = 1 };

struct pc_stall {
    uint32_t reason, samples;
};

struct pc {
    size_t size;
    uint64_t crc, offset;
    uint32_t function_index, padding;
    const char *function;
    size_t stall_count;
    struct pc_stall *stalls;
};

// These lie in an array, and CUDA 12.4 added a correlation ID to each.
#define PC_BYTES(version) (sizeof(struct pc) + ((version) >= 22 ? 8 : 0))

struct pc_buffer {
    size_t size, capacity;
    uint64_t samples, dropped;
    size_t count, remaining;
    uint64_t range;
    void *pcs;
    uint64_t foreign_samples;
    uint8_t hardware_full;
};

struct pc_setting {
    int type, status;
    uint64_t value[3];
};

// Each function for PC sampling takes a structure that starts like this.
struct pc_request {
    size_t size;
    void *reserved;
    void *context;
};

struct pc_get_data {
    struct pc_request request;
    struct pc_buffer *buffer;
};

struct pc_count_stalls {
    struct pc_request request;
    size_t *count;
};

struct pc_get_stalls {
    struct pc_request request;
    size_t count;
    uint32_t *reasons;
    char **names;
};

struct pc_configure {
    struct pc_request request;
    size_t count;
    struct pc_setting *settings;
};

struct cubin_crc {
    size_t size, cubin_size;
    const void *cubin;
    uint64_t crc;
};

typedef void callback_fn(void *user, int domain, uint32_t id, const void *data);
typedef void lend_fn(uint8_t **buffer, size_t *size, size_t *max_records);
typedef void take_back_fn(void *context, uint32_t stream, uint8_t *buffer, size_t size,
                          size_t used);

// Each function's name after `cupti`, and its parameters. All return a result.
#define CUPTI_FUNCTIONS(X)                                                                         \
    X(GetVersion, uint32_t *)                                                                      \
    X(GetResultString, int, const char **)                                                         \
    X(GetTimestamp, uint64_t *)                                                                    \
    X(Subscribe, void **, callback_fn *, void *)                                                   \
    X(Unsubscribe, void *)                                                                         \
    X(GetCallbackName, int, uint32_t, const char **)                                               \
    X(EnableCallback, uint32_t, void *, int, uint32_t)                                             \
    X(ActivityRegisterCallbacks, lend_fn *, take_back_fn *)                                        \
    X(ActivityEnable, int)                                                                         \
    X(ActivityDisable, int)                                                                        \
    X(ActivityFlushAll, uint32_t)                                                                  \
    X(ActivityGetNextRecord, uint8_t *, size_t, struct activity **)                                \
    X(ActivityGetNumDroppedRecords, void *, uint32_t, size_t *)                                    \
    X(GetCubinCrc, struct cubin_crc *)                                                             \
    X(PCSamplingEnable, struct pc_request *)                                                       \
    X(PCSamplingDisable, struct pc_request *)                                                      \
    X(PCSamplingGetNumStallReasons, struct pc_count_stalls *)                                      \
    X(PCSamplingGetStallReasons, struct pc_get_stalls *)                                           \
    X(PCSamplingSetConfigurationAttribute, struct pc_configure *)                                  \
    X(PCSamplingGetData, struct pc_get_data *)
