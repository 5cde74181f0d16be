// SPDX-License-Identifier: MIT OR Apache-2.0
// Finds the caller of code that may not have its usual frame, by running ahead of it.
//
// HotSpot describes a frame only as it is during a call of a Java method. At other moments the code
// can be in a prologue, an epilogue, an adapter or a stub, or can have pushed something. Searching
// the stack for a return address would find stale ones. So the next instructions are run on the
// cursor's registers, for their effect on SP alone, until one shows where the return address is.
// Every path must lead back to the caller, so a conditional branch is simply not taken.
#pragma once
#include "judge.h"

enum { HOTSPOT_MAX_STEPS = 320 };

INLINE int hotspot_start_running(struct walker *w, u64 address) {
    struct hotspot_state *s = HS_STATE;
    s->at = address;
    s->highest_sp = s->sp;
    s->stored_at = s->exit = s->quiet_steps = s->has_other_stack = 0;
    s->has_called = w->cursor.pc_is_return;
    return HOTSPOT_RUN_AHEAD;
}

// Has the next instruction act on the cursor's registers.
OUTLINED int hotspot_apply(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    struct hotspot_instruction *i = &s->next;
    u64 sp = stack_pointer(w), slot = sp + i->amount, value = hotspot_register(w, i->from);
    u8 sp_number = host_arch(w)->sp;
    switch (i->effect) {
    case HS_ADD:
    case HS_ALIGN_SP:
    case HS_LOSE_SP:
        if (i->effect != HS_ADD)
            i->to = sp_number;
        s->has_other_stack |= i->effect == HS_ADD && i->to == sp_number && i->from != sp_number;
        set_register(w, i->to, value && i->effect != HS_LOSE_SP ? EQUALS : LOST,
                     i->effect == HS_ADD ? value + i->amount : value & -16ULL);
        return 0;
    case HS_LEAVE:
        sp = hotspot_frame_pointer(w) + i->amount;
        if (i->moves_sp)
            set_register(w, host_arch(w)->fp, SAVED_AT, sp);
        break;
    case HS_STORE:
        if (i->from != HS_NO_REGISTER || slot == s->stored_at) {
            s->stored_at = slot;
            s->stored = value;
        }
        break;
    case HS_LOAD:
        // What lies below the highest SP was pushed on the way, so its register still has it.
        if (i->to != HS_NO_REGISTER && slot == s->stored_at)
            set_register(w, i->to, EQUALS, s->stored);
        else if (i->to != HS_NO_REGISTER && slot >= s->highest_sp)
            set_register(w, i->to, SAVED_AT, slot);
        break;
    default:
        return 0;
    }
    if (sp)
        set_register(w, sp_number, EQUALS, sp + i->moves_sp);
    return 0;
}

INLINE int hotspot_has_exit(struct walker *w) {
    return HS_STATE->exit > HS_STATE->at && HS_STATE->exit_sp == stack_pointer(w);
}

// Moves on to the instruction after the next one.
OUTLINED int hotspot_advance(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    struct hotspot_instruction *i = &s->next;
    u64 target = s->at + i->amount, sp = stack_pointer(w);
    if (sp > s->highest_sp)
        s->highest_sp = sp;
    s->has_called |= i->effect == HS_CALL;
    // Code that saves registers around a call uses the stack all the way.
    s->quiet_steps += i->effect != HS_PADDING && i->effect != HS_LOAD && i->effect != HS_STORE;
    if (i->effect == HS_BRANCH && i->amount > 0 && target - s->blob < s->blob_size) {
        s->exit = target;
        s->exit_sp = sp;
    }
    if (i->effect != HS_JUMP)
        s->at += i->length;
    else
        s->at = i->amount < 0 && hotspot_has_exit(w) ? s->exit : target;
    return HOTSPOT_RUN_AHEAD;
}

// Whether the next instruction is a jump to follow. Code can also jump away with its frame in
// place, as to report an exception. So the other side of the last branch is tried first.
OUTLINED int hotspot_stays_in_blob(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    struct hotspot_instruction *i = &s->next;
    if (i->effect == HS_JUMP && s->at + i->amount - s->blob < s->blob_size)
        return 1;
    if ((i->effect != HS_JUMP && i->effect != HS_JUMP_REGISTER) || !hotspot_has_exit(w))
        return 0;
    i->effect = HS_JUMP;
    i->amount = s->exit - s->at;
    return 1;
}

OUTLINED int hotspot_run_ahead(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    struct hotspot_instruction *i = &s->next;
    if (!host_read_metadata(w, s->at - HOTSPOT_LOOK_BACK, s->code, HOTSPOT_LOOK_BACK + 16))
        return finish(w, END_BAD_SCRIPT_FRAME);
    *i = (struct hotspot_instruction){};
    i->effect = hotspot_is_arm64(w) ? hotspot_arm64_decode(w) : hotspot_x86_decode(w);
    if (++s->steps > HOTSPOT_MAX_STEPS || s->at - s->blob >= s->blob_size)
        i->effect = HS_DEAD_END;
    if (hotspot_stays_in_blob(w))
        return hotspot_advance(w);
    int step = s->kind == HOTSPOT_COMPILED ? hotspot_judge_compiled(w)
               : s->kind == HOTSPOT_STUB   ? hotspot_judge_stub(w)
                                           : hotspot_judge_interpreter(w);
    if (step != HOTSPOT_RUN_AHEAD)
        return step;
    hotspot_apply(w);
    return hotspot_advance(w);
}
