// SPDX-License-Identifier: MIT OR Apache-2.0
// The frames on one Lua thread's stack, as lj_frame.h lays them out.
#pragma once
#include "objects.h"

// The low bits of a link. With zero in the lowest two it is the caller's PC, else a distance.
enum { LUA_LINK_C = 1, LUA_LINK_CONTINUATION = 2, LUA_LINK_VARARG = 3 };
enum { LUA_FFI_CALLBACK = 1, LUA_FIRST_CALL = 65, LUA_LAST_CALL = 70 };
// Protected calls of C code nest no deeper than this without a Lua frame between them.
enum { LUA_MAX_PASSED = 8 };
// How many constants a stamp covers, and how many bytes of lines and variables' names.
enum { LUA_STAMPED_CONSTANTS = 128, LUA_STAMPED_NAMES = 256 };

INLINE u64 lua_link(struct walker *w, u64 base) {
    LUA_LOCALS(w);
    return lua_word(w, base - 8) >> (64 - 8 * d->reference_size) % 64;
}

// How far below its callee's base lies that of a function which has just run the call before `pc`.
// Zero if that is no call.
INLINE u64 lua_call_distance(struct walker *w, u64 pc) {
    LUA_LOCALS(w);
    u32 code = lua_word(w, pc - 4);
    u8 operation = code - LUA_FIRST_CALL;
    return operation <= LUA_LAST_CALL - LUA_FIRST_CALL ? d->header_size + (code >> 8 & 0xff) * 8
                                                       : 0;
}

// Looks at the function of the frame at `base`. Returns whether there is one.
OUTLINED int lua_load_function(struct walker *w, u64 base) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    if (base % 8 || base <= s->stack + d->header_size || base > s->limit)
        return 0;
    u64 function = lua_reference(w, base - d->header_size) & ((1ULL << 47) - 1);
    if (function && function == s->function)
        return 1;
    u16 header = lua_header(w, function);
    // An error can leave the thread itself in place of a function.
    if ((u8)header != LUA_TYPE_FUNCTION && function != s->thread)
        return 0;
    s->function = function;
    s->proto = s->code_end = 0;
    if (header == LUA_TYPE_FUNCTION) {
        u64 code = lua_reference(w, function + d->function_pc);
        s->proto = code - d->proto.size;
        s->code_end = code + 4 * (u64)(u32)lua_word(w, s->proto + d->proto.code_size);
    }
    return 1;
}

INLINE int lua_holds_pc(struct walker *w, u64 pc) {
    LUA_LOCALS(w);
    return pc % 4 == 0 && pc >= s->proto + d->proto.size && pc <= s->code_end;
}

// Whether the link under `base` leads to a caller.
OUTLINED int lua_has_caller(struct walker *w, u64 base) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    if (base % 8 || base <= s->stack + d->header_size || base > s->limit)
        return 0;
    u64 link = lua_link(w, base);
    if (link & 3) {
        base -= link & ~7ULL;
        return link > 7 && (base == s->stack + d->header_size || lua_load_function(w, base));
    }
    u64 distance = lua_call_distance(w, link);
    return distance && lua_load_function(w, base - distance) && lua_holds_pc(w, link);
}

// With `lua_continue_stamp`, the same as `stamp` in proto.rs. A stamp covers the prototype's shape,
// its chunk's name, and the names that it gives to its callees. The compiler patches the bytecode.
OUTLINED int lua_start_stamp(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    s->stamped_proto = s->proto;
    s->names_end = lua_word(w, s->proto + d->proto.total_size);
    s->stamp = mix(s->names_end, lua_word(w, s->proto + d->proto.lines));
    u64 word = lua_reference(w, s->proto + d->proto.chunk_name);
    s->stamp = mix(s->stamp, lua_word(w, word + d->reference_size + 4));
    s->constant = lua_reference(w, s->proto + d->proto.constants);
    word = (u32)lua_word(w, s->proto + d->proto.constant_count);
    s->constants_left = word < LUA_STAMPED_CONSTANTS ? word : LUA_STAMPED_CONSTANTS;
    word = lua_reference(w, s->proto + d->proto.lines + 8);
    word = word ? s->proto + s->names_end - word : 0;
    s->names_left = word < LUA_STAMPED_NAMES ? word : LUA_STAMPED_NAMES;
    return 1;
}

// Adds one constant or one word to the stamp.
OUTLINED int lua_continue_stamp(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    u64 word;
    if (s->constants_left) {
        s->constants_left--;
        s->constant -= d->reference_size;
        // From its type on, a string has nothing that changes, and has its ID or its hash.
        word = lua_word(w, lua_reference(w, s->constant) + d->reference_size + 1);
        if ((u8)word != LUA_TYPE_STRING)
            word = (u8)word;
    } else {
        s->names_end -= 8;
        word = lua_word(w, s->proto + s->names_end);
        u64 length = s->names_left < 8 ? s->names_left : 8;
        word >>= (64 - 8 * length) % 64;
        s->names_left -= length;
    }
    s->stamp = mix(s->stamp, word);
    return 1;
}

INLINE int lua_emit(struct walker *w, u64 kind, u64 function, u64 stamp, u64 position) {
    LUA_LOCALS(w);
    struct script_frame frame = {
        .function = function, .stamp = stamp, .sp = s->cframe, .position = position, .flags = kind};
    return emit_script(w, &frame);
}

OUTLINED int lua_emit_function(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    if (!s->proto)
        return lua_emit(w, s->function == s->thread ? LUA_NO_FUNCTION : LUA_C_FUNCTION, 0, 0, 0);
    u64 next = (s->pc - s->proto - d->proto.size) / 4;
    u64 position = lua_holds_pc(w, s->pc) ? next - (next > 0) : LUA_NO_POSITION;
    return lua_emit(w, LUA_FUNCTION, s->proto, s->stamp, position);
}

INLINE u64 lua_previous_cframe(struct walker *w, u64 cframe) {
    LUA_LOCALS(w);
    return lua_word(w, cframe + d->cframe.previous) & ~3ULL;
}

// Negative for a protected call of C code: minus the height of the Lua stack at that moment.
INLINE s32 lua_results(struct walker *w, u64 cframe) {
    LUA_LOCALS(w);
    return lua_word(w, cframe + d->cframe.results);
}

// Passes a C frame that runs none of the frames from `base` down. Returns whether it did.
INLINE int lua_pass_cframe(struct walker *w) {
    LUA_LOCALS(w);
    s64 results = lua_results(w, s->cframe);
    if (results >= 0 || s->base - 8 >= s->stack - results)
        return 0;
    s->cframe = lua_previous_cframe(w, s->cframe);
    return 1;
}

// Finds the C frame that runs the frame at `base`, and the PC that was saved there.
INLINE int lua_enter_cframe(struct walker *w) {
    LUA_LOCALS(w);
    for (u64 passed = 0; passed < LUA_MAX_PASSED && lua_pass_cframe(w); passed++)
        continue;
    s->pc = lua_reference(w, s->cframe + d->cframe.pc);
    return 0;
}

// Moves to the caller, or under a function's variable arguments.
OUTLINED int lua_follow_link(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    u64 base = s->base, link = lua_link(w, base);
    if (!(link & 3)) {
        s->base -= lua_call_distance(w, link);
        s->pc = link;
        return 0;
    }
    s->base -= link & ~7ULL;
    int leaves_vm = (link & 3) == LUA_LINK_C;
    if ((link & 7) == LUA_LINK_CONTINUATION) {
        s->pc = lua_link(w, base - d->header_size);
        leaves_vm = lua_reference(w, base - 2 * d->header_size) == LUA_FFI_CALLBACK;
    }
    if (leaves_vm) {
        s->cframe = lua_previous_cframe(w, s->cframe);
        lua_enter_cframe(w);
    }
    return 0;
}

// Emits the frame at `base` and moves to its caller. Returns zero once the thread has been read.
// A function that is new first takes some rounds to make its stamp.
OUTLINED int lua_read_frame(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    if (s->constants_left || s->names_left)
        return lua_continue_stamp(w);
    u64 base = s->base;
    if (base == s->stack + d->header_size || !s->cframe)
        return 0;
    if (!lua_load_function(w, base))
        return abandon_scripts(w, END_BAD_SCRIPT_FRAME);
    if (s->proto && s->proto != s->stamped_proto)
        return lua_start_stamp(w);
    u64 link = lua_link(w, base);
    if ((link & 7) != LUA_LINK_VARARG && !lua_emit_function(w))
        return 0;
    lua_follow_link(w);
    // Variable arguments emit nothing, so a forged run of them would keep a CPU in its interrupt.
    if ((link & 7) == LUA_LINK_VARARG && (lua_link(w, s->base) & 7) == LUA_LINK_VARARG)
        return abandon_scripts(w, END_BAD_SCRIPT_FRAME);
    if (s->base >= base ||
        (!(link & 3) && !(lua_load_function(w, s->base) && lua_holds_pc(w, link))))
        return abandon_scripts(w, END_BAD_SCRIPT_FRAME);
    return 1;
}
