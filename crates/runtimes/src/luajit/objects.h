// SPDX-License-Identifier: MIT OR Apache-2.0
// Reading LuaJIT's objects, and the registers that point to them.
#pragma once
#include "runtime.h"
#include "types.h"

FITS_SLOT(struct lua_layout, struct lua_state);

#define LUA_LOCALS(w)                                                                              \
    __attribute__((unused)) const struct lua_layout *d = DESCRIPTOR(w, struct lua_layout);         \
    __attribute__((unused)) struct lua_state *s = STATE(w, struct lua_state)

// The word at `address`, or zero. No check that follows passes on zeros, so reads need no branch.
INLINE u64 lua_word(struct walker *w, u64 address) {
    u64 word = 0;
    host_read(w, address, &word);
    return word;
}

INLINE u64 lua_reference(struct walker *w, u64 address) {
    LUA_LOCALS(w);
    return lua_word(w, address) & d->reference_mask;
}

// An object's type in the low byte. A function's builtin number follows it.
INLINE u16 lua_header(struct walker *w, u64 object) {
    LUA_LOCALS(w);
    return lua_word(w, object + d->reference_size) >> 8;
}

// A register of the current frame, or zero.
INLINE u64 lua_register(struct walker *w, u8 reg) {
    const struct cursor *c = &w->cursor;
    u64 value = c->reg[reg % REGISTERS];
    if (c->spilled & bit(reg))
        value = lua_word(w, value);
    return value & -(u64)(c->valid >> reg % REGISTERS & 1);
}
