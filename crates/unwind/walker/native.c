// SPDX-License-Identifier: MIT OR Apache-2.0
// The walker's loop, compiled natively.
#include "native.h"

#include "walk.h"

// Enough for a million frames of any runtime.
enum { MAX_STEPS = 1 << 28 };

// Walks on from `start` and `reading`. `descriptors` may be null.
u8 unspool_walk(int is_arm64, const struct cursor *start, const struct descriptors *descriptors,
                struct reading_head *reading, const struct callbacks *callbacks, void *context) {
    const struct arch *arch = is_arm64 ? &ARM64 : &X86_64;
    struct walker w = {.cursor = *start, .arch = arch, .callbacks = callbacks, .context = context};
    w.cursor.end = END_NOT_YET;
    if (descriptors)
        w.descriptors = *descriptors;
    w.reading = *reading;
    start_machine(&w);
    for (u32 steps = 0; steps < MAX_STEPS && take_step(&w); steps++)
        continue;
    stop_machine(&w);
    *reading = w.reading;
    return w.cursor.end;
}
