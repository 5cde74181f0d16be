// SPDX-License-Identifier: MIT OR Apache-2.0
// The walker's BPF host: its memory, and how it reads, finds rules and emits frames.
#pragma once
#include "machine.h"
#include "tables.h"
#include "task.h"

enum { MAX_LABEL_WORDS = MAX_LABELS * sizeof(struct label) / 8 };

// A block of this size takes little longer to read than one word. An aligned one lies in one page.
enum { WINDOW_BYTES = 4096, NO_WINDOW = 1 };

struct walker {
    u64 is_claimed;
    // The block of the stack that this walk last read, and its address.
    u64 window_start;
    u64 window[WINDOW_BYTES / 8];
    struct machine machine;
    struct lookup lookup;
    struct descriptors descriptors;
    u64 has_new_function;
    struct reading_head reading;
    struct script_frame scripts[MAX_SCRIPT_FRAMES];
    // The rest is sent as it lies.
    struct sample_record sample;
    struct cursor cursor;
    u64 words[MAX_KERNEL_FRAMES + 2 * MAX_USER_FRAMES + MAX_RUNTIME_WORDS + MAX_LABEL_WORDS];
};

#define OUTLINED __noinline
#define LOOP(name, step)                                                                           \
    static long name##_once(u32 index, struct walker **w) {                                        \
        (void)index;                                                                               \
        return !step(*w);                                                                          \
    }                                                                                              \
    INLINE void name(struct walker *w, u32 limit) {                                                \
        bpf_loop(limit, name##_once, &w, 0);                                                       \
    }

#include "walk.h"

// The generated list of runtimes.
#include "runtimes.h"

INLINE const struct arch *host_arch(struct walker *w) {
    (void)w;
#if defined(__TARGET_ARCH_x86)
    return &X86_64;
#else
    return &ARM64;
#endif
}

INLINE int host_read_block(struct walker *w, u64 address, void *buffer, u32 size) {
    (void)w;
    return bpf_probe_read_user(buffer, size, (void *)address) == 0;
}

INLINE int host_read_upwards(struct walker *w, u64 address, u64 *word) {
    if (address % 8)
        return host_read(w, address, word);
    u64 start = address & -(u64)WINDOW_BYTES;
    if (start != w->window_start) {
        w->window_start = NO_WINDOW;
        if (!host_read_block(w, start, w->window, WINDOW_BYTES))
            return 0;
        w->window_start = start;
    }
    *word = w->window[address % WINDOW_BYTES / 8];
    return 1;
}

INLINE int host_read_metadata(struct walker *w, u64 address, void *buffer, u32 size) {
    return host_read_block(w, address, buffer, size);
}

INLINE int host_defer(struct walker *w, enum miss cause) {
    w->cursor.miss = cause;
    return !finish(w, END_MISS);
}

INLINE const struct rule *host_rule(struct walker *w) {
    return last_rule(&w->lookup);
}

INLINE const struct rule *host_find_rule(struct walker *w, u64 address) {
    enum lookup_result result = look_up(&w->lookup, address);
    if (result != IN_REGION) {
        host_defer(w, result == IN_NO_REGION ? MISS_NO_REGION : MISS_CHANGED_MAPPINGS);
        return 0;
    }
    const struct rule *rule = host_rule(w);
    if (!rule)
        host_defer(w, MISS_NO_RULE);
    return rule;
}

INLINE u64 words_used(struct walker *w) {
    u64 used = w->sample.kernel_frames + 2 * (u64)w->cursor.depth;
    barrier_var(used);
    return used;
}

INLINE int host_emit(struct walker *w, u64 address, u64 sp) {
    u64 at = words_used(w);
    if (w->cursor.depth >= MAX_USER_FRAMES || at > sizeof w->words / 8 - 2)
        return 0;
    w->words[at] = address;
    w->words[at + 1] = sp;
    return 1;
}

INLINE int host_has_runtime(u32 runtime) {
    return config.runtimes >> runtime % 64 & 1;
}

INLINE int host_step_runtime(struct walker *w, int step) {
    return step_runtime(w, step);
}
