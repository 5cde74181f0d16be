// SPDX-License-Identifier: MIT OR Apache-2.0
// What the walker needs from its host, and its access to registers.
//
// The host, BPF or native, defines `struct walker` before it includes walk.h. That has the members
// `struct cursor cursor` and `u64 staged[MAX_SAVES]`. All state lives there and not on the stack,
// where the BPF verifier would track each value along each path. The host also defines two macros:
//
//   OUTLINED           starts a function that the verifier checks once, however often it is
//                      called. It returns an int, and must check its pointers for null.
//   LOOP(name, step)   defines `name(w, limit)`, which calls the OUTLINED `step(w)` until that
//                      returns zero, at most `limit` times.
#pragma once
#include "types.h"

INLINE const struct arch *host_arch(struct walker *w);
// Reads a word of the process's memory. Returns zero if it cannot.
INLINE int host_read(struct walker *w, u64 address, u64 *word);
// Says that code which the current frame needs could not be read. The kernel reads only resident
// pages, so there it ends the walk with a miss and returns nonzero, and user space reads the code.
INLINE int host_defer(struct walker *w);
// Finds the mapping and the rule for `address`. Without one, ends the walk and returns null.
INLINE const struct rule *host_find_rule(struct walker *w, u64 address);
// Adds a frame. Returns zero if there is no room.
INLINE int host_emit(struct walker *w, u64 address, u64 sp);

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
