// SPDX-License-Identifier: MIT OR Apache-2.0
// LuaJIT. Each entry into its VM has a C frame, which names a Lua thread, and a thread points back
// at its innermost C frame. That pair proves itself, so it finds the VM from any stack pointer.
// All of a thread's frames are read there, each with the address of the C frame that runs it.
//
//     AT_FRAME ─► FIND_CFRAME ─► VISIT ──┬─────────────────────────────────────┬─► LEAVE
//                                        ├─► FIND_TRACE ─► AFTER_TRACES ─┐     │
//     AT_END, after a miss ─► SEARCH ────┤                               ▼     │
//                               ▲        └──────────────────────► READ_THREAD  │
//                               │                                        ▼     │
//                               └─────────── AFTER_THREAD ◄────── READ_FRAME   │
//                                                 └────────────────────────────┘
#pragma once
#include "top.h"
#include "traces.h"

enum {
    LUA_FIND_CFRAME = STEP_OWN,
    LUA_VISIT,
    LUA_FIND_TRACE,
    LUA_AFTER_TRACES,
    LUA_READ_THREAD,
    LUA_READ_FRAME,
    LUA_AFTER_THREAD,
    LUA_LEAVE,
    LUA_SEARCH,
};

enum {
    // How far a C frame lies above SP: in the interpreter, and in a trace or on the way out of one.
    LUA_INTERPRETER_REACH = 16,
    LUA_TRACE_REACH = 2048,
    // How much of the stack is searched after a miss.
    LUA_MISS_REACH = 32 << 10,
};

// What the frame at the cursor is to a C frame.
enum lua_place { LUA_ELSEWHERE, LUA_INTERPRETER, LUA_EXIT, LUA_GENERATED };

INLINE enum lua_place lua_place(struct walker *w) {
    LUA_LOCALS(w);
    u64 pc = w->cursor.pc - w->cursor.pc_is_return;
    if (pc < d->start || pc >= d->end || (pc >= d->helpers && pc < d->helpers_end))
        return LUA_ELSEWHERE;
    return pc >= d->exits && pc < d->helpers ? LUA_EXIT : LUA_INTERPRETER;
}

// Whether `cframe` is the innermost C frame of a thread, which becomes the one to be read.
OUTLINED int lua_open_thread(struct walker *w, u64 cframe) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    u64 thread = lua_reference(w, cframe + d->cframe.thread);
    if (thread < 4096 || thread % 8 || (lua_word(w, thread + d->thread.cframe) & ~3ULL) != cframe ||
        (u8)lua_header(w, thread) != LUA_TYPE_THREAD)
        return 0;
    s->thread = thread;
    s->stack = lua_reference(w, thread + d->thread.stack);
    // A frame may begin in the few spare slots past the limit.
    s->limit = lua_reference(w, thread + d->thread.limit) + 8 * 8;
    s->cframe = cframe;
    return 1;
}

OUTLINED int lua_at_frame(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    const struct rule *rule = host_rule(w);
    s->place = rule && rule->kind == RULE_FRAME_POINTER ? LUA_GENERATED : lua_place(w);
    if (s->place == LUA_ELSEWHERE)
        return STEP_PASS;
    u64 sp = stack_pointer(w);
    u64 reach = s->place != LUA_INTERPRETER ? LUA_TRACE_REACH
                : w->cursor.pc_is_return    ? 0
                                            : LUA_INTERPRETER_REACH;
    s->entry = (sp + 15) & ~15ULL;
    s->search_end = sp + reach;
    return sp ? LUA_FIND_CFRAME : LUA_VISIT;
}

// Moves `entry` up to the first C frame within reach.
OUTLINED int lua_find_cframe(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    if (s->entry > s->search_end)
        s->entry = 0;
    if (!s->entry || s->entry == s->next_cframe || lua_open_thread(w, s->entry))
        return LUA_VISIT;
    s->entry += 16;
    return LUA_FIND_CFRAME;
}

// A helper that saves no base gives that away by keeping it in a register.
INLINE void lua_check_trusted_base(struct walker *w) {
    LUA_LOCALS(w);
    u64 base = lua_register(w, d->kept_base_register) & d->reference_mask;
    // `coroutine.resume` moves it up by a slot.
    if (s->trusted_base && base - s->trusted_base > 8 && base - s->trusted_stack < s->trusted_size)
        s->was_mistaken = 1;
}

OUTLINED int lua_visit(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    if (!s->entry && s->place == LUA_EXIT)
        return finish(w, END_BAD_SCRIPT_FRAME);
    if (!s->entry && s->place == LUA_GENERATED)
        return STEP_PASS;
    if (w->reading.resumed) {
        if (s->place == LUA_GENERATED && !s->trace_owner)
            return STEP_PASS;
        if (s->place == LUA_INTERPRETER && lua_results(w, s->entry ?: stack_pointer(w)) >= 0)
            lua_check_trusted_base(w);
        s->trusted_base = 0;
        return LUA_LEAVE;
    }
    int is_open = s->entry && lua_open_thread(w, s->entry);
    if (s->place != LUA_GENERATED)
        return is_open && s->entry != s->read_cframe ? LUA_READ_THREAD : LUA_LEAVE;
    if (!is_open)
        return STEP_PASS;
    lua_start_trace_search(w);
    return LUA_FIND_TRACE;
}

OUTLINED int lua_after_traces(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    int is_in_trace = s->trace || (lua_trace_base(w) && lua_is_exit_stub(w));
    if (w->machine.is_at_end) {
        // The walk has missed in some helper that a trace called.
        if (!is_in_trace)
            s->trace = lua_open_traces(w);
        return LUA_READ_THREAD;
    }
    // The code can be another compiler's.
    if (!is_in_trace)
        return STEP_PASS;
    return s->entry != s->read_cframe ? LUA_READ_THREAD : LUA_LEAVE;
}

// Finds the top frame of the thread that is open. `trace` is its trace, if that is known.
OUTLINED int lua_read_thread(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    s->read_cframe = s->cframe;
    u64 trace_base = lua_trace_base(w);
    if (s->place == LUA_INTERPRETER && lua_results(w, s->cframe) >= 0) {
        if (w->cursor.pc_is_return)
            lua_find_calling_top(w);
        else
            lua_find_interrupted_top(w);
    } else if (s->place != LUA_EXIT || w->cursor.pc_is_return ||
               !lua_find_resuming_top(w, trace_base)) {
        lua_take_saved_top(w);
        // Under a trace or its exit, which pushes a C frame of its own, the saved PC is old.
        if (s->place == LUA_EXIT || s->place == LUA_GENERATED || trace_base)
            s->pc = 0;
        if (trace_base) {
            s->base = trace_base;
            s->trace_owner = lua_global(w);
            if (s->place != LUA_EXIT && s->place != LUA_INTERPRETER && s->trace)
                lua_emit_trace(w, s->trace);
        }
    }
    return LUA_READ_FRAME;
}

OUTLINED int lua_after_thread(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    int has_room = lua_emit(w, LUA_BOTTOM, 0, 0, 0);
    return !w->machine.is_at_end ? LUA_LEAVE : has_room ? LUA_SEARCH : STEP_PASS;
}

// Unless the cursor is on the C frame already, puts it on a frame that stands for the interpreter
// there. That frame's rule does the rest.
OUTLINED int lua_leave(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    const struct arch *arch = host_arch(w);
    u64 sp = stack_pointer(w), cframe = s->entry ?: sp;
    if (cframe == sp && s->place != LUA_GENERATED) {
        // A frame that is still being built holds no link yet.
        if (s->entry || w->cursor.pc_is_return)
            s->next_cframe = lua_previous_cframe(w, cframe);
        return STEP_PASS;
    }
    s->next_cframe = cframe;
    set_register(w, arch->sp, EQUALS, cframe);
    if (arch->has_link_register) {
        set_register(w, arch->fp, EQUALS, cframe + d->cframe.record);
    } else if (s->place != LUA_INTERPRETER) {
        // Only traces use r12 and r13, so these are saved on the way into one.
        set_register(w, 12, SAVED_AT, cframe);
        set_register(w, 13, SAVED_AT, d->reference_size == 8 ? cframe - 8 : cframe + 8);
    }
    return step_to_caller(w, d->start + 1);
}

// Prepares the first thread that a walk has not reached. No other can be in the middle of anything.
INLINE int lua_place_first_unreached(struct walker *w) {
    LUA_LOCALS(w);
    u64 distance = s->cframe - stack_pointer(w);
    s->place = lua_place(w);
    if (distance > (s->place == LUA_INTERPRETER ? LUA_INTERPRETER_REACH : LUA_TRACE_REACH))
        s->place = LUA_ELSEWHERE;
    if (!s->next_cframe || s->cframe < s->next_cframe)
        s->next_cframe = s->cframe;
    if (s->place != LUA_ELSEWHERE)
        return LUA_READ_THREAD;
    if (lua_trace_base(w)) {
        lua_start_trace_search(w);
        return LUA_FIND_TRACE;
    }
    s->trusted_base = lua_reference(w, s->thread + d->thread.base);
    s->trusted_stack = s->stack;
    s->trusted_size = s->limit - s->stack;
    return LUA_READ_THREAD;
}

OUTLINED int lua_search_stack(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    LUA_LOCALS(w);
    u64 cframe = s->searched_to, word;
    if (cframe >= s->search_end)
        return STEP_PASS;
    // Past the end of the stack there is nothing left to find.
    if (cframe % 256 == 0 && !host_read(w, cframe, &word)) {
        s->searched_to = 0;
        return STEP_PASS;
    }
    s->searched_to += 16;
    if (cframe == s->read_cframe || !lua_open_thread(w, cframe))
        return LUA_SEARCH;
    s->trace = 0;
    s->place = LUA_ELSEWHERE;
    if (s->has_searched)
        return LUA_READ_THREAD;
    s->has_searched = 1;
    return lua_place_first_unreached(w);
}

OUTLINED int lua_at_end(struct walker *w) {
    if (CANNOT_RUN(w) || w->cursor.end != END_MISS)
        return STEP_PASS;
    LUA_LOCALS(w);
    s->searched_to = (stack_pointer(w) + 15) & ~15ULL;
    s->search_end = s->searched_to + LUA_MISS_REACH;
    return LUA_SEARCH;
}

INLINE int luajit_step(struct walker *w, int step) {
    switch (step) {
    case STEP_AT_FRAME:
        return lua_at_frame(w);
    case LUA_FIND_CFRAME:
        return lua_find_cframe(w);
    case LUA_VISIT:
        return lua_visit(w);
    case LUA_FIND_TRACE:
        return lua_try_next_trace(w) ? LUA_FIND_TRACE : LUA_AFTER_TRACES;
    case LUA_AFTER_TRACES:
        return lua_after_traces(w);
    case LUA_READ_THREAD:
        return lua_read_thread(w);
    case LUA_READ_FRAME:
        return lua_read_frame(w) ? LUA_READ_FRAME : LUA_AFTER_THREAD;
    case LUA_AFTER_THREAD:
        return lua_after_thread(w);
    case LUA_LEAVE:
        return lua_leave(w);
    case STEP_AT_END:
        return lua_at_end(w);
    case LUA_SEARCH:
        return lua_search_stack(w);
    default:
        return STEP_PASS;
    }
}
