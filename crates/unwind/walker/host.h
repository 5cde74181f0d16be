// SPDX-License-Identifier: MIT OR Apache-2.0
// What the walker needs from its host, and its access to registers.
//
// The host, BPF or native, defines `struct walker`, with these members:
//
//     struct cursor cursor;
//     struct descriptors descriptors;
//     struct reading_head reading;
//     struct machine machine;
//
// All state lives there and not on the stack, where the BPF verifier would track each value along
// each path. The host also defines two macros:
//
//   OUTLINED           starts a function that the verifier checks once, however often it is
//                      called. It returns an int, and must check its pointers for null.
//   LOOP(name, step)   defines `name(w, limit)`, which calls the OUTLINED `step(w)` until that
//                      returns zero, at most `limit` times. It costs two calls of depth.
#pragma once
#include "machine.h"

INLINE const struct arch *host_arch(struct walker *w);
// Reads the process's memory as it was at the moment of the sample. If it cannot, it fills
// the buffer with zeros, and returns zero.
INLINE int host_read_block(struct walker *w, u64 address, void *buffer, u32 size);
// Reads a word that is likely to lie a little above the last one that it read.
INLINE int host_read_upwards(struct walker *w, u64 address, u64 *word);
// Says that the kernel cannot go on, but user space could. In the kernel it ends the walk with a
// miss and returns nonzero. In user space it does nothing.
INLINE int host_defer(struct walker *w, enum miss cause);
// Finds the mapping and the rule for `address`. Without one, ends the walk and returns null.
INLINE const struct rule *host_find_rule(struct walker *w, u64 address);
// The rule that was last found, or null.
INLINE const struct rule *host_rule(struct walker *w);
// Adds a frame. Returns zero if there is no room.
INLINE int host_emit(struct walker *w, u64 address, u64 sp);
// Called once, when the native frames have ended. The host may put the cursor back.
INLINE void host_check_walk(struct walker *w);
// Whether this copy of the walker has the runtime with this number. It is a constant.
INLINE int host_has_runtime(u32 runtime);
// Has the runtime `w->machine.runtime` take `step`, and returns the next one.
INLINE int host_step_runtime(struct walker *w, int step);

INLINE int host_read(struct walker *w, u64 address, u64 *word) {
    return host_read_block(w, address, word, sizeof *word);
}

// Ends the walk. Like every function here that fails, it returns zero.
INLINE int finish(struct walker *w, enum end end) {
    w->cursor.end = end;
    return 0;
}

INLINE int read_word(struct walker *w, u64 address, u64 *word) {
    return host_read(w, address, word) || finish(w, END_UNREADABLE_MEMORY);
}

INLINE u32 bit(u8 reg) {
    return 1U << (reg % REGISTERS);
}

INLINE int get_register(struct walker *w, u8 reg, u64 *value) {
    struct cursor *c = &w->cursor;
    if (!(c->valid & bit(reg)))
        return finish(w, END_UNKNOWN_REGISTER);
    *value = c->reg[reg % REGISTERS];
    return !(c->spilled & bit(reg)) || read_word(w, *value, value);
}

// Free of branches, which would multiply the paths that the verifier follows.
INLINE void set_register(struct walker *w, u8 reg, enum how how, u64 value) {
    struct cursor *c = &w->cursor;
    reg %= REGISTERS;
    c->reg[reg] = value;
    c->valid = (c->valid | bit(reg)) ^ (how >> 1 & 1U) << reg;
    c->spilled = (c->spilled | bit(reg)) ^ (how & 1U) << reg;
}
_Static_assert(SAVED_AT == 0 && EQUALS == 1 && LOST == 2, "set_register uses these as bits");

// The current frame's stack pointer, or zero.
INLINE u64 stack_pointer(struct walker *w) {
    u8 sp = host_arch(w)->sp % REGISTERS;
    return w->cursor.reg[sp] & -(u64)(w->cursor.valid >> sp & 1);
}
