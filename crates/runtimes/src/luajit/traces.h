// SPDX-License-Identifier: MIT OR Apache-2.0
// Finding the compiled trace that is running. User space reads the calls inlined in it.
#pragma once
#include "frames.h"

// From a trace's pointer to its code, and from the pointer to the table of traces.
enum { LUA_CODE_SIZE = -4, LUA_TABLE_SIZE = 12, LUA_MAX_TRACES = 1 << 16 };

INLINE u64 lua_global(struct walker *w) {
    LUA_LOCALS(w);
    return lua_reference(w, s->thread + d->thread.global);
}

// The base of the trace that this thread is running, or zero.
INLINE u64 lua_trace_base(struct walker *w) {
    LUA_LOCALS(w);
    u64 base = d->traces ? lua_reference(w, lua_global(w) + d->jit_base) : 0;
    return base > s->stack && base <= s->limit ? base : 0;
}

INLINE u64 lua_trace_at(struct walker *w, u64 number) {
    LUA_LOCALS(w);
    return number < s->table_size ? lua_reference(w, s->table + number * d->reference_size) : 0;
}

// Returns the trace that last said that it was running. The collector overwrites that.
INLINE u64 lua_open_traces(struct walker *w) {
    LUA_LOCALS(w);
    u64 global = lua_global(w);
    s->table = lua_word(w, global + d->traces);
    s->table_size = (u32)lua_word(w, global + d->traces + LUA_TABLE_SIZE) % (2 * LUA_MAX_TRACES);
    s->trace_number = (u32)lua_word(w, global + d->vm_state);
    return lua_trace_at(w, s->trace_number);
}

// Starts to look for the trace at the cursor. A trace stores its number only after its first
// instructions, so the search goes on from the last one that did.
INLINE void lua_start_trace_search(struct walker *w) {
    LUA_LOCALS(w);
    s->trace = s->traces_left = 0;
    if (!d->traces)
        return;
    lua_open_traces(w);
    s->traces_left = s->table_size;
}

// Returns whether the search goes on. If it has found the trace, it sets `trace`.
OUTLINED int lua_try_next_trace(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    if (!s->traces_left--)
        return 0;
    if (s->trace_number >= s->table_size)
        s->trace_number = 0;
    u64 trace = lua_trace_at(w, s->trace_number++);
    if (!trace)
        return 1;
    u64 offset = w->cursor.pc - w->cursor.pc_is_return - lua_word(w, trace + d->trace_code);
    if (offset >= (u32)lua_word(w, trace + d->trace_code + LUA_CODE_SIZE))
        return 1;
    s->trace = trace;
    return 0;
}

// Whether the cursor is on the few instructions between a trace and the exit handler.
INLINE int lua_is_exit_stub(struct walker *w) {
    u32 code = lua_word(w, w->cursor.pc);
    if (w->cursor.pc_is_return)
        return 0;
    if (host_arch(w)->has_link_register)
        return (code >> 26 & 0x1f) == 5 || code == 0xf90003fe; // b, bl; str x30, [sp]
    u8 first = code;
    // push n; jmp; mov dword [rsp + 16], n
    return first == 0x6a || first == 0xeb || first == 0xe9 || code == 0x102444c7;
}

// `stamp` in trace.rs makes the same stamp.
INLINE int lua_emit_trace(struct walker *w, u64 trace) {
    LUA_LOCALS(w);
    u64 code = trace + d->trace_code;
    // The words before the pointer hold the code's size, and the bytecode where it starts.
    u64 stamp = mix(mix(lua_word(w, code), lua_word(w, code - 8)), lua_word(w, code - 16));
    return lua_emit(w, LUA_TRACE, trace, stamp, 0);
}
