// SPDX-License-Identifier: MIT OR Apache-2.0
// The walker's native host. It passes each operation to ../src/native.rs.
#pragma once
#include "machine.h"

struct walker;

struct callbacks {
    int (*read)(void *context, u64 address, void *buffer, u32 size);
    int (*read_metadata)(void *context, u64 address, void *buffer, u32 size);
    // Returns END_NOT_YET if it found a rule.
    u8 (*find_rule)(void *context, const struct cursor *cursor, struct rule *rule);
    int (*emit)(void *context, u64 address, u64 sp);
    int (*emit_script)(void *context, const struct script_frame *frame);
    // The runtimes are compiled apart, in a crate that depends on this one. It can be null.
    int (*step_runtime)(struct walker *w, int step);
};

struct walker {
    struct cursor cursor;
    struct descriptors descriptors;
    struct reading_head reading;
    struct machine machine;
    struct rule rule;
    u64 hint;
    const struct arch *arch;
    const struct callbacks *callbacks;
    void *context;
};

#define OUTLINED static __attribute__((unused))
#define LOOP(name, step)                                                                           \
    INLINE void name(struct walker *w, u32 limit) {                                                \
        while (limit-- && step(w))                                                                 \
            continue;                                                                              \
    }

#include "runtime.h"

INLINE const struct arch *host_arch(struct walker *w) {
    return w->arch;
}

INLINE int host_read_block(struct walker *w, u64 address, void *buffer, u32 size) {
    return w->callbacks->read(w->context, address, buffer, size);
}

INLINE int host_read_upwards(struct walker *w, u64 address, u64 *word) {
    return host_read(w, address, word);
}

INLINE int host_read_metadata(struct walker *w, u64 address, void *buffer, u32 size) {
    return w->callbacks->read_metadata(w->context, address, buffer, size);
}

INLINE int host_defer(struct walker *w, enum miss cause) {
    (void)w, (void)cause;
    return 0;
}

INLINE const struct rule *host_find_rule(struct walker *w, u64 address) {
    (void)address;
    w->cursor.end = w->callbacks->find_rule(w->context, &w->cursor, &w->rule);
    return w->cursor.end == END_NOT_YET ? &w->rule : 0;
}

INLINE const struct rule *host_rule(struct walker *w) {
    return &w->rule;
}

INLINE int host_emit(struct walker *w, u64 address, u64 sp) {
    return w->callbacks->emit(w->context, address, sp);
}

INLINE void host_check_walk(struct walker *w) {
    (void)w;
}

INLINE int host_has_runtime(u32 runtime) {
    (void)runtime;
    return 1;
}

INLINE int host_step_runtime(struct walker *w, int step) {
    return w->callbacks->step_runtime ? w->callbacks->step_runtime(w, step) : STEP_PASS;
}

INLINE int host_emit_script(struct walker *w, const struct script_frame *frame) {
    return w->callbacks->emit_script(w->context, frame);
}

INLINE u64 *host_hint(struct walker *w, u64 key) {
    (void)key;
    return &w->hint;
}
