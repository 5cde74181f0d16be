// SPDX-License-Identifier: MIT OR Apache-2.0
// Finding a Lua thread's top frame. The interpreter keeps it in registers, which are out of step
// in the middle of a call or a return, so each reading of them is checked against the stack.
#pragma once
#include "frames.h"

// Takes `base` as the top frame, if its function is at `pc` and has a caller.
OUTLINED int lua_try_top(struct walker *w, u64 base, u64 pc) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    if (!lua_load_function(w, base) || (s->proto && !lua_holds_pc(w, pc)))
        return 0;
    s->base = base;
    s->pc = pc;
    return lua_has_caller(w, base);
}

// Takes the caller of the frame at `base`, which is being entered or left.
OUTLINED int lua_try_caller(struct walker *w, u64 base) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    if (!lua_has_caller(w, base))
        return 0;
    s->base = base;
    lua_follow_link(w);
    return 1;
}

// Takes the base and the PC that the interpreter saves before it calls most other code.
OUTLINED int lua_take_saved_top(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    s->base = lua_reference(w, s->thread + d->thread.base);
    lua_enter_cframe(w);
    return 1;
}

// Whether the native instruction at the cursor is about to fetch a bytecode, or to move past one
// that it has fetched. The PC then points at that bytecode, and not past it.
INLINE int lua_is_fetching(struct walker *w) {
    u32 code = lua_word(w, w->cursor.pc);
    if (host_arch(w)->has_link_register)
        return code == 0xb84046b0; // ldr w16, [x21], #4
    // mov eax, [rbx]; movzx ecx, ah; movzx ebp, al; add rbx, 4
    return code == 0xb60f038b || code == 0x0fccb60f || (code & 0xffffff) == 0xe8b60f ||
           code == 0x04c38348 || (code & 0xffffff) == 0x04c383;
}

// The cursor is on an interrupted instruction of the interpreter.
INLINE int lua_find_interrupted_top(struct walker *w) {
    LUA_LOCALS(w);
    u64 base = lua_register(w, d->base_register) & d->reference_mask;
    u64 pc = lua_register(w, d->pc_register) & d->reference_mask;
    if (lua_try_top(w, base, pc)) {
        if (lua_is_fetching(w) && pc < s->code_end)
            s->pc += 4;
        return 1;
    }
    if (pc == lua_link(w, base) && lua_try_caller(w, base))
        return 1;
    // A call moves the base, on arm64 in two steps, before it stores the link.
    u64 distance = lua_call_distance(w, pc);
    if (distance && (lua_try_top(w, base - distance, pc) ||
                     lua_try_top(w, base - distance + d->header_size, pc)))
        return 1;
    if (lua_try_top(w, lua_register(w, d->kept_base_register) & d->reference_mask, pc) ||
        lua_try_top(w, lua_reference(w, s->thread + d->thread.base), pc))
        return 1;
    return lua_try_caller(w, base) || lua_take_saved_top(w);
}

// The cursor is on the way out of a trace. Most traces end by setting the interpreter's registers.
INLINE int lua_find_resuming_top(struct walker *w, u64 trace_base) {
    LUA_LOCALS(w);
    u64 pc = lua_register(w, d->pc_register) & d->reference_mask;
    // The next bytecode is fetched soon after the trace's base is cleared.
    if (trace_base || lua_is_fetching(w))
        pc += 4;
    return lua_try_top(w, lua_register(w, d->base_register) & d->reference_mask, pc);
}

// The cursor is on a return address in the interpreter.
INLINE int lua_find_calling_top(struct walker *w) {
    LUA_LOCALS(w);
    u64 pc = lua_register(w, d->pc_register) & d->reference_mask;
    return lua_try_top(w, lua_register(w, d->kept_base_register) & d->reference_mask, pc) ||
           lua_try_top(w, lua_reference(w, s->thread + d->thread.base), pc) ||
           lua_take_saved_top(w);
}
