// SPDX-License-Identifier: MIT OR Apache-2.0
// HotSpot: finds what each frame in the code cache runs, and steps to its caller.
//
// A frame that is calling a Java method has its usual shape, which callers.h draws. Any other, such
// as the one that was interrupted, is left to ahead.h.
#pragma once
#include "ahead.h"
#include "callers.h"
#include "state.h"

// A field of the blob whose header has just been read. It has at most 32 bits.
INLINE u32 hotspot_blob_field(struct walker *w, u64 offset) {
    return w->machine.scratch[offset / 8 % SCRATCH_WORDS] >> offset % 8 * 8;
}

// A deoptimized frame returns to a handler, and keeps the address that it had in one of its slots.
OUTLINED int hotspot_open_compiled(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    u64 pc = w->cursor.pc, id, *handlers = w->machine.scratch, slot;
    if (!hotspot_metadata(w, s->blob + HS->nmethod_compile_id, &id) ||
        !host_read_metadata(w, s->blob + HS->nmethod_deopt_handlers, handlers, 16))
        return hotspot_unreadable(w);
    if (!HS->has_deopt_addresses) {
        handlers[1] = s->blob + (s32)(handlers[0] >> 32);
        handlers[0] = s->blob + (s32)handlers[0];
    }
    if (pc == handlers[0] || pc == handlers[1]) {
        if (!hotspot_metadata(w, s->blob + HS->nmethod_original_pc, &slot))
            return hotspot_unreadable(w);
        if (!read_word(w, s->sp + (s32)slot, &pc))
            return 0;
    }
    if (pc - s->blob >= s->blob_size)
        return finish(w, END_BAD_SCRIPT_FRAME);
    // The method's own stubs follow its code. They pass its calls on, so it is their caller.
    u64 stubs = ~0U;
    if (!w->cursor.pc_is_return && !hotspot_metadata(w, s->blob + HS->nmethod_stubs, &stubs))
        return hotspot_unreadable(w);
    u64 kind = pc - s->blob < (u32)stubs ? HOTSPOT_COMPILED : HOTSPOT_BETWEEN;
    if (!hotspot_emit(w, kind, s->blob, (u32)id, pc - s->blob))
        return 0;
    s->kind = HOTSPOT_COMPILED;
    return s->calls_java ? hotspot_return_by_size(w, s->sp) : hotspot_start_running(w, pc);
}

OUTLINED int hotspot_open_stub(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    s->kind = HOTSPOT_STUB;
    if (w->cursor.origin == FROM_RUNTIME && hotspot_is_return_barrier(w)) {
        s->at = (s->sp + 15) & -16ULL;
        return hotspot_emit(w, HOTSPOT_FROZEN, 0, 0, 0) ? HOTSPOT_FIND_CARRIER : 0;
    }
    if (!hotspot_emit(w, HOTSPOT_STUB, s->blob, s->blob_size, 0))
        return 0;
    return s->calls_java ? hotspot_return_by_size(w, s->sp)
                         : hotspot_start_running(w, w->cursor.pc);
}

// Steps back through a heap's map. Until the blob is found, `blob` is an address inside it.
OUTLINED int hotspot_find_blob(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    enum { FREE = 255, MAX_HOPS = 1 << 12 };
    u64 shift = HS->segment_shift % 64, entry = 0;
    for (int i = 0; i < HOTSPOT_HEAPS; i++)
        if (s->blob - HS->heaps[i].start < HS->heaps[i].size)
            entry = HS->heaps[i].map + ((s->blob - HS->heaps[i].start) >> shift);
    u8 back;
    if (!entry || !host_read_metadata(w, entry, &back, 1))
        return hotspot_unreadable(w);
    if (back == FREE || ++s->quiet_steps > MAX_HOPS)
        return finish(w, END_BAD_SCRIPT_FRAME);
    s->blob = ((s->blob >> shift) - back) << shift;
    if (back)
        return HOTSPOT_FIND_BLOB;

    s->blob += HS->block_header_bytes;
    if (!host_read_metadata(w, s->blob, w->machine.scratch, HOTSPOT_BLOB_BYTES))
        return hotspot_unreadable(w);
    s32 frame_words = hotspot_blob_field(w, HS->blob_frame_size);
    s->frame_bytes = frame_words > 0 ? 8ULL * frame_words : 0;
    s->blob_size = hotspot_blob_field(w, HS->blob_size);
    if (w->cursor.pc - s->blob > s->blob_size)
        return finish(w, END_BAD_SCRIPT_FRAME);
    int is_method = (u16)hotspot_blob_field(w, HS->blob_header_size) == HS->nmethod_bytes;
    return is_method ? hotspot_open_compiled(w) : hotspot_open_stub(w);
}

OUTLINED int hotspot_at_frame(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    u64 pc = w->cursor.pc;
    s->calls_java = w->cursor.origin == FROM_RUNTIME && s->emitted <= HOTSPOT_INTERPRETED;
    s->steps = s->quiet_steps = s->bytecode = s->frame_bytes = 0;
    s->sp = stack_pointer(w);
    if (!s->sp)
        return finish(w, END_UNKNOWN_REGISTER);
    if (pc == HS->call_stub_return)
        return hotspot_leave_call_stub(w);
    if (pc - HS->interpreter_start >= HS->interpreter_size) {
        s->blob = pc - w->cursor.pc_is_return;
        return HOTSPOT_FIND_BLOB;
    }
    if (s->calls_java)
        return hotspot_own_frame(w);
    s->kind = HOTSPOT_INTERPRETED;
    s->blob = HS->interpreter_start;
    s->blob_size = HS->interpreter_size;
    s->bytecode = hotspot_register(w, HS->bytecode_register);
    s->method = hotspot_register(w, HS->method_register);
    s->sender_sp = hotspot_register(w, HS->sender_sp_register);
    return hotspot_start_running(w, pc);
}

INLINE int hotspot_step(struct walker *w, int step) {
    switch (step) {
    case STEP_AT_FRAME:
        return hotspot_at_frame(w);
    case HOTSPOT_FIND_BLOB:
        return hotspot_find_blob(w);
    case HOTSPOT_RUN_AHEAD:
        return hotspot_run_ahead(w);
    case HOTSPOT_OWN_FRAME:
        return hotspot_own_frame(w);
    case HOTSPOT_LEAVE_LONG_STUB:
        return hotspot_leave_long_stub(w);
    case HOTSPOT_FIND_CARRIER:
        return hotspot_find_carrier(w);
    default:
        return STEP_PASS;
    }
}

#undef HS
#undef HS_STATE
