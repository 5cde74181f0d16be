// What the GPU has run. CUPTI writes records into buffers that it borrows, and hands them back.

#include <sys/mman.h>

#include "shim.h"

// CUPTI keeps a buffer while any record in it is unfinished, so a busy GPU's come only when full.
enum { BUFFER_RECORDS = 256, BUFFER_BYTES = 128 << 10, MAX_BUFFERS = 4096, MAX_SPARES = 64 };
// Before CUDA 12.9, CUPTI crashes if it is refused a buffer.
enum { FIRST_TO_TAKE_REFUSAL = 27 };
enum { MAX_MARKS = 4096 };

// The correlation IDs of the latest calls that paused and resumed the recording, in turn.
static _Atomic uint32_t marks[MAX_MARKS];
static atomic_size_t mark_count;

static int kernel_kind;

static atomic_int lent;
// Faulting fresh pages in would cost a launch more than all the rest of the shim does.
static uint8_t *_Atomic spares[MAX_SPARES];

static uint8_t *take_buffer(void) {
    for (size_t i = 0; i < MAX_SPARES; i++) {
        uint8_t *spare = atomic_exchange(&spares[i], NULL);
        if (spare)
            return spare;
    }
    void *fresh =
        mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return fresh == MAP_FAILED ? NULL : fresh;
}

static void put_buffer(uint8_t *buffer) {
    for (size_t i = 0; buffer && i < MAX_SPARES; i++)
        buffer = atomic_exchange(&spares[i], buffer);
    if (buffer)
        munmap(buffer, BUFFER_BYTES);
}

void activity_free_spares(void) {
    for (size_t i = 0; i < MAX_SPARES; i++) {
        uint8_t *spare = atomic_exchange(&spares[i], NULL);
        if (spare)
            munmap(spare, BUFFER_BYTES);
    }
}

static void lend(uint8_t **buffer, size_t *size, size_t *max_records) {
    *buffer = lent < MAX_BUFFERS || cupti.version < FIRST_TO_TAKE_REFUSAL ? take_buffer() : NULL;
    *size = *buffer ? BUFFER_BYTES : 0;
    *max_records = BUFFER_RECORDS;
    lent += *buffer != NULL;
}

static const char *name_of_copy(uint8_t kind) {
    switch (kind) {
    case COPY_HOST_TO_DEVICE:
    case COPY_HOST_TO_ARRAY:
        return "[copy host to device]";
    case COPY_DEVICE_TO_HOST:
    case COPY_ARRAY_TO_HOST:
        return "[copy device to host]";
    case COPY_ARRAY_TO_ARRAY:
    case COPY_ARRAY_TO_DEVICE:
    case COPY_DEVICE_TO_ARRAY:
    case COPY_DEVICE_TO_DEVICE:
        return "[copy within device]";
    case COPY_HOST_TO_HOST:
        return "[copy within host]";
    case COPY_PEER_TO_PEER:
        return "[copy between devices]";
    default:
        return "[copy]";
    }
}

void activity_mark(uint32_t correlation) {
    marks[mark_count % MAX_MARKS] = correlation;
    mark_count++;
}

static void add_unless_paused(struct execution_item item, const char *name) {
    size_t count = mark_count, oldest = count > MAX_MARKS ? count - MAX_MARKS : 0;
    while (count > oldest && (int32_t)(item.correlation - marks[(count - 1) % MAX_MARKS]) < 0)
        count--;
    if (count % 2 == 0)
        batch_add_execution(item, name);
}

#define EXECUTION(record, part)                                                                    \
    (struct execution_item) {                                                                      \
        .correlation = record->part.correlation, .device = record->part.device,                    \
        .stream = record->part.stream, .start = record->start, .end = record->end                  \
    }

static void add(const struct activity *record) {
    switch (record->kind) {
    case KIND_SERIAL_KERNEL:
    case KIND_KERNEL:
        add_unless_paused(EXECUTION(record, kernel),
                          record->kernel.name ? record->kernel.name : "[kernel]");
        break;
    case KIND_COPY:
        add_unless_paused(EXECUTION(record, copy), name_of_copy(record->copy_kind));
        break;
    case KIND_PEER_COPY:
        add_unless_paused(EXECUTION(record, peer_copy), name_of_copy(COPY_PEER_TO_PEER));
        break;
    case KIND_FILL:
        add_unless_paused(EXECUTION(record, copy), "[memset]");
        break;
    }
}

static void take_back(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    (void)size;
    size_t dropped = 0;
    succeeds(cupti.ActivityGetNumDroppedRecords(context, stream, &dropped),
             "count the records that it has dropped");
    if (batch_hold()) {
        totals.dropped += dropped;
        struct activity *record = NULL;
        int result = RESULT_NO_MORE;
        while (used && !(result = cupti.ActivityGetNextRecord(buffer, used, &record)))
            add(record);
        // A forced flush gives unfinished records too, and CUPTI may not read past one.
        totals.untimed += result != RESULT_NO_MORE;
        batch_send_and_release();
    }
    lent -= buffer != NULL;
    put_buffer(buffer);
}

bool activity_register(bool samples_pcs) {
    // Triton's profiler notes that continuous PC sampling does not work with the timing of
    // concurrent kernels. The other kind of timing runs kernels one at a time.
    kernel_kind = samples_pcs ? KIND_SERIAL_KERNEL : KIND_KERNEL;
    return succeeds(cupti.ActivityRegisterCallbacks(lend, take_back), "take buffers");
}

void activity_switch(bool on) {
    const struct {
        int kind;
        const char *what;
    } kinds[] = {{kernel_kind, "time kernels"},
                 {KIND_COPY, "time copies"},
                 {KIND_PEER_COPY, "time copies between devices"},
                 {KIND_FILL, "time memsets"}};
    if (on)
        mark_count = 0;
    for (size_t i = 0; i < COUNT(kinds) && !is_cupti_gone; i++) {
        if (on)
            succeeds(cupti.ActivityEnable(kinds[i].kind), kinds[i].what);
        else
            succeeds(cupti.ActivityDisable(kinds[i].kind), "stop timing");
    }
}

void activity_flush(uint32_t flags) {
    if (!is_cupti_gone)
        succeeds(cupti.ActivityFlushAll(flags), "hand over the GPU's finished work");
}
