// SPDX-License-Identifier: MIT OR Apache-2.0
// The walker's native host. It passes each operation to ../src/native.rs.
#include "runtimes/types.h"
#include "types.h"

struct callbacks {
    int (*read)(void *context, u64 address, u64 *word);
    // Returns END_NOT_YET if it found a rule.
    u8 (*find_rule)(void *context, const struct cursor *cursor, struct rule *rule);
    int (*emit)(void *context, u64 address, u64 sp);
    int (*emit_script)(void *context, const struct script_frame *frame);
};

struct walker {
    struct cursor cursor;
    u64 staged[MAX_SAVES];
    struct rule rule;
    struct descriptors descriptors;
    struct reading reading;
    u64 hint;
    const struct arch *arch;
    const struct callbacks *callbacks;
    void *context;
};

#define OUTLINED static
#define LOOP(name, step)                                                                           \
    INLINE void name(struct walker *w, u32 limit) {                                                \
        while (limit-- && step(w))                                                                 \
            continue;                                                                              \
    }

#include "walk.h"

INLINE const struct arch *host_arch(struct walker *w) {
    return w->arch;
}

INLINE int host_read(struct walker *w, u64 address, u64 *word) {
    return w->callbacks->read(w->context, address, word);
}

INLINE int host_defer(struct walker *w) {
    (void)w;
    return 0;
}

INLINE const struct rule *host_find_rule(struct walker *w, u64 address) {
    (void)address;
    w->cursor.end = w->callbacks->find_rule(w->context, &w->cursor, &w->rule);
    return w->cursor.end == END_NOT_YET ? &w->rule : 0;
}

INLINE int host_emit(struct walker *w, u64 address, u64 sp) {
    return w->callbacks->emit(w->context, address, sp);
}

INLINE int host_emit_script(struct walker *w, const struct script_frame *frame) {
    return w->callbacks->emit_script(w->context, frame);
}

INLINE u64 *host_hint(struct walker *w, u64 key) {
    (void)key;
    return &w->hint;
}

// `descriptors` may be null. `reading` is carried on if it is marked as resumed, else started.
u8 unspool_walk(const struct arch *arch, const struct cursor *start,
                const struct descriptors *descriptors, struct reading *reading,
                const struct callbacks *callbacks, void *context) {
    struct walker w = {.cursor = *start, .arch = arch, .callbacks = callbacks, .context = context};
    if (descriptors)
        w.descriptors = *descriptors;
    if (!reading->resumed)
        start_runtimes(&w);
    else if (reading->serial == w.descriptors.serial)
        w.reading = *reading;
    while (walk_one_frame(&w))
        continue;
    if (!reading->resumed)
        end_runtimes(&w);
    *reading = w.reading;
    return w.cursor.end;
}
