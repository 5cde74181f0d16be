// SPDX-License-Identifier: MIT OR Apache-2.0
// What a runtime's `walk.h` is written against. machine.h has the steps.
//
// A runtime NAME defines `INLINE int NAME_step(struct walker *w, int step)`, which is a `switch`
// that calls one OUTLINED function for each step, and returns the next. Each OUTLINED function
// starts with `if (CANNOT_RUN(w)) return 0;`. A step has no LOOP: it returns itself to go round
// again. Below a step, calls may nest three deep.
#pragma once
#include "host.h"

// Like `host_read_block`, for what a runtime keeps about its code and seldom changes. A resumed
// walk can read that too, but as it is later, so a stamp has to show that it was the same.
INLINE int host_read_metadata(struct walker *w, u64 address, void *buffer, u32 size);
// Adds a script frame. Returns zero if there is no room.
INLINE int host_emit_script(struct walker *w, const struct script_frame *frame);
// A word that outlasts the walk, unless another key takes it. What it holds must be checked.
INLINE u64 *host_hint(struct walker *w, u64 key);

// Linux 6.1 verifies every OUTLINED function, even one that is never called. With this at its top,
// it has only a few instructions to check for a runtime that was left out. The generated list of
// runtimes defines THIS_RUNTIME.
#define CANNOT_RUN(w) (!host_has_runtime(THIS_RUNTIME) || !(w))

// For an argument of an OUTLINED function that one architecture does not use. Callers would leave
// its register unset, which the verifier refuses.
#define KEEP_ARGUMENT(name) __asm__ volatile("" : : "r"(name))

// A runtime's own view of its words, during its turn.
#define DESCRIPTOR(w, type) ((const type *)(w)->machine.descriptor.words)
#define STATE(w, type) ((type *)(w)->machine.state.words)
#define FITS_SLOT(descriptor, state)                                                               \
    _Static_assert(sizeof(descriptor) <= 8 * DESCRIPTOR_WORDS && sizeof(state) <= 8 * STATE_WORDS, \
                   "a slot is too small for them")

// Whether the native walk has met code that this runtime claims.
INLINE int was_met(struct walker *w) {
    return w->reading.met >> w->machine.slot % 8 & 1;
}

// Says that script frames are missing, and returns STEP_PASS. The native walk goes on.
INLINE int abandon_scripts(struct walker *w, enum end why) {
    w->reading.end = why;
    return STEP_PASS;
}

INLINE int read_script_word(struct walker *w, u64 address, u64 *word) {
    return host_read(w, address, word) || abandon_scripts(w, END_BAD_SCRIPT_FRAME);
}

INLINE int read_script_u32(struct walker *w, u64 address, u32 *value) {
    return host_read_block(w, address, value, sizeof *value) ||
           abandon_scripts(w, END_BAD_SCRIPT_FRAME);
}

INLINE int emit_script(struct walker *w, struct script_frame *frame) {
    frame->slot = w->machine.slot;
    if (!host_emit_script(w, frame))
        return abandon_scripts(w, END_TOO_DEEP);
    w->reading.count++;
    return 1;
}

// Moves the cursor to the caller at `return_address`, whose registers the runtime has set. The
// runtime vouches for this step, so nothing checks it.
INLINE int step_to_caller(struct walker *w, u64 return_address) {
    w->cursor.pc = return_address;
    w->cursor.pc_is_return = 1;
    w->cursor.origin = FROM_RUNTIME;
    return STEP_FRAME;
}

// In the kernel, takes back the frame at the cursor and leaves it to user space, and returns
// nonzero. The runtime must have changed no register, and emitted nothing for that frame.
INLINE int defer_frame(struct walker *w, enum miss cause) {
    if (!host_defer(w, cause))
        return 0;
    w->cursor.depth--;
    w->cursor.landmark_sp = 0;
    return 1;
}

// Adds a word to a stamp. `mix` in ../src/reading.rs does the same.
INLINE u64 mix(u64 stamp, u64 word) {
    stamp = (stamp ^ word) * 0x9e3779b97f4a7c15ULL;
    return stamp ^ stamp >> 32;
}
