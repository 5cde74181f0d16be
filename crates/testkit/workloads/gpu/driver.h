// What the stand-ins for CUDA's driver and for CUPTI say to each other and to the producer.
#pragma once

#include <cupti.h>
#include <stdbool.h>

// One thing that the pretended GPU has run.
struct work {
    CUpti_ActivityKind kind;
    const char *name;
    uint32_t correlation, device, stream;
    uint64_t start, end;
};

// CUPTI fills in the functions, and tests steer it through the rest.
extern struct tool {
    void (*call)(CUpti_CallbackDomain domain, uint32_t id, CUpti_ApiCallbackSite site,
                 uint32_t correlation);
    void (*ran)(const struct work *work);
    void (*loaded)(const char *cubin, size_t size);
    void (*sampled)(const char *function, uint64_t offset, const char *stall, uint32_t count);
    void (*notify)(CUpti_CallbackIdState kind, const char *message);
    _Atomic bool is_timing, is_sampling, is_wedged, fails_to_flush, holds_buffers, drops_records, loses_times;
    _Atomic uint32_t correlation, flushes;
} cuda_tool;

extern _Thread_local uint32_t cuda_device, cuda_stream;

void stand_in_init(void);
void stand_in_launch(const char *call, const char *kernel, int count, uint64_t nanoseconds);
