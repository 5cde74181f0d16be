// SPDX-License-Identifier: MIT OR Apache-2.0
// What an instruction that ahead.h has come to shows about the caller, in each kind of code.
#pragma once
#include "arm64.h"
#include "callers.h"
#include "x86.h"

// A method that leaves SP alone for this many instructions has its usual frame.
enum { HOTSPOT_QUIET_STEPS = 16 };

// Moves to the caller of code that has no frame. With a link register, that has the address.
// Otherwise it lies just below `above`.
OUTLINED int hotspot_return_frameless(struct walker *w, u64 above, u64 sp) {
    if (CANNOT_RUN(w))
        return 0;
    KEEP_ARGUMENT(above);
    u64 address = HS_STATE->stored;
    if (hotspot_is_arm64(w) && !get_register(w, HS_LR, &address))
        return 0;
    // SP may have come from a register that only the real run would have set.
    if (!hotspot_is_arm64(w) && above - 8 != HS_STATE->stored_at &&
        !host_read(w, above - 8, &address))
        return finish(w, HS_STATE->has_other_stack ? END_BAD_SCRIPT_FRAME : END_UNREADABLE_MEMORY);
    return hotspot_return(w, address, sp);
}

// What the caller's SP is if the code has no frame at this point.
INLINE u64 hotspot_sp_above(struct walker *w) {
    return stack_pointer(w) + (hotspot_is_arm64(w) ? 0 : 8);
}

// On x86-64, an exception goes to its handler with the return address in RDX. That is by `jmp rbx`
// or, from C2's stubs, by any register, and SP is then aligned because that address is off it.
INLINE int hotspot_passes_exception(struct walker *w) {
    struct hotspot_state *s = HS_STATE;
    return !hotspot_is_arm64(w) && s->next.effect == HS_JUMP_REGISTER &&
           (s->next.from == X86_RBX || (s->frame_bytes && stack_pointer(w) % 16 == 0));
}

// Whether the link register is left over from a call that this code has made. Code that jumps away
// then has its frame in place, as C1's slow paths do.
INLINE int hotspot_has_own_link(struct walker *w) {
    return hotspot_is_arm64(w) && hotspot_register(w, HS_LR) - HS_STATE->blob < HS_STATE->blob_size;
}

// Each `hotspot_judge_` function returns HOTSPOT_RUN_AHEAD if the next instruction shows nothing.
// An HS_JUMP here is one that leaves the blob.

OUTLINED int hotspot_judge_compiled(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    u64 sp = stack_pointer(w), above = hotspot_sp_above(w), record = sp + s->next.amount;
    switch (s->next.effect) {
    case HS_SAVES_RECORD:
        // A call may never return, and then a prologue can follow it.
        if (s->has_called)
            break;
        return hotspot_return_frameless(w, record + 16, record + 16);
    case HS_POINTS_FP_AT_RECORD:
    case HS_RESTORES_RECORD:
        return hotspot_return_by_record(w, record, record + 16);
    case HS_ADD:
        if (s->next.follows_record && record + s->frame_bytes == sp + 16 && !s->has_called)
            return hotspot_return_by_record(w, sp, sp + 16);
        return HOTSPOT_RUN_AHEAD;
    case HS_RETURN:
        return hotspot_return_frameless(w, above, above);
    case HS_JUMP:
    case HS_JUMP_REGISTER:
    case HS_JUMP_MEMORY:
    case HS_JUMP_INTERPRETER:
        // On x86-64 a frame leaves SP aligned, and a return address alone does not.
        if (hotspot_is_arm64(w) ? s->has_called || s->next.effect == HS_JUMP_MEMORY : sp % 16 == 0)
            break;
        if (s->emitted == HOTSPOT_COMPILED && hotspot_has_own_link(w))
            break;
        return hotspot_return_frameless(w, above, above);
    case HS_DEAD_END:
    case HS_LEAVE:
    case HS_ALIGN_SP:
    case HS_LOSE_SP:
        break;
    default:
        if (s->quiet_steps < HOTSPOT_QUIET_STEPS || s->highest_sp % 16)
            return HOTSPOT_RUN_AHEAD;
    }
    if (s->highest_sp % 16)
        return finish(w, END_BAD_SCRIPT_FRAME);
    return hotspot_return_by_size(w, s->highest_sp);
}

OUTLINED int hotspot_judge_interpreter(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    u64 above = hotspot_sp_above(w), record = stack_pointer(w) + s->next.amount;
    u8 effect = s->next.effect, from = s->next.from;
    // These two registers dispatch bytecodes, and make far jumps.
    if (hotspot_is_arm64(w) && effect == HS_JUMP_REGISTER && (from == HS_X8 || from == HS_X9))
        effect = from == HS_X8 ? HS_JUMP : HS_JUMP_MEMORY;
    switch (effect) {
    case HS_JUMP:
        // A method that is being entered gives the stack back before it reports an overflow.
        if (!s->has_other_stack)
            return HOTSPOT_OWN_FRAME;
        return hotspot_emit_entered(w) ? hotspot_return_frameless(w, above, above) : 0;
    case HS_SAVES_RECORD:
        if (s->has_called)
            return HOTSPOT_OWN_FRAME;
        return hotspot_emit_entered(w) ? hotspot_return_frameless(w, above, s->sender_sp) : 0;
    case HS_SAVES_SENDER_SP:
        record = hotspot_frame_pointer(w);
        __attribute__((fallthrough));
    case HS_POINTS_FP_AT_RECORD:
        return hotspot_emit_entered(w) ? hotspot_return_by_record(w, record, s->sender_sp) : 0;
    case HS_JUMP_REGISTER:
    case HS_JUMP_INTERPRETER:
    case HS_RETURN:
        if (!hotspot_emit(w, HOTSPOT_BETWEEN, 0, 0, 0))
            return 0;
        if (effect == HS_RETURN || (hotspot_is_arm64(w) && from == HS_X1))
            return hotspot_return_frameless(w, above, above);
        from = hotspot_passes_exception(w) ? X86_RDX : from;
        return hotspot_return(w, hotspot_register(w, from), stack_pointer(w));
    case HS_USES_FP:
    case HS_LEAVE:
    case HS_RESTORES_RECORD:
    case HS_JUMP_MEMORY:
    case HS_DEAD_END:
        return HOTSPOT_OWN_FRAME;
    default:
        return s->quiet_steps < 3 * HOTSPOT_QUIET_STEPS ? HOTSPOT_RUN_AHEAD : HOTSPOT_OWN_FRAME;
    }
}

// Leaves a stub whose end is out of reach. During a call it has its frame, if it has a size.
// Otherwise FP serves, if it leads to a call of this very blob.
OUTLINED int hotspot_leave_long_stub(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    if (w->cursor.pc_is_return && s->frame_bytes)
        return hotspot_return_by_size(w, s->sp);
    u64 fp = hotspot_frame_pointer(w), address, code, target = 0;
    if (!fp || !host_read(w, fp + 8, &address) ||
        !hotspot_metadata(w, (address &= ~w->cursor.pointer_auth_mask) - 8, &code))
        return finish(w, END_BAD_SCRIPT_FRAME);
    if (hotspot_is_arm64(w))
        target = code >> 58 == 0x25 ? address - 4 + 4 * hotspot_arm64_signed(code >> 32, 0, 26) : 0;
    else if (code >> 40 == 0xd2ff41) // mov r10, target; call r10
        hotspot_metadata(w, address - 11, &target);
    else if ((u8)(code >> 24) == 0xe8)
        target = address + (s32)(code >> 32);
    if (target - s->blob >= s->blob_size)
        return finish(w, END_BAD_SCRIPT_FRAME);
    return hotspot_return_by_record(w, fp, fp + 16);
}

OUTLINED int hotspot_judge_stub(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    u64 sp = stack_pointer(w), above = hotspot_sp_above(w), record = sp + s->next.amount;
    switch (s->next.effect) {
    case HS_SAVES_RECORD:
        if (!sp || s->has_called)
            break;
        // On the way here, a stub may have pushed something that it pops again.
        if (hotspot_is_arm64(w) && record + 16 < s->highest_sp)
            record = s->highest_sp - 16;
        return hotspot_return_frameless(w, record + 16, record + 16);
    case HS_LEAVE:
        // A stub can have pushed something before its frame record, so the rest is run too.
        if (hotspot_frame_pointer(w))
            return HOTSPOT_RUN_AHEAD;
        break;
    case HS_USES_FP:
        record = sp = hotspot_frame_pointer(w);
        __attribute__((fallthrough));
    case HS_POINTS_FP_AT_RECORD:
    case HS_RESTORES_RECORD:
        if (!sp)
            break;
        return hotspot_return_by_record(w, record, record + 16);
    case HS_JUMP_INTERPRETER:
        if (!sp)
            break;
        return hotspot_return_frameless(w, above, hotspot_register(w, HS->sender_sp_register));
    case HS_RETURN:
    case HS_JUMP:
    case HS_JUMP_REGISTER:
    case HS_JUMP_MEMORY:
        if (sp && hotspot_passes_exception(w))
            return hotspot_return(w, hotspot_register(w, X86_RDX), sp);
        // On x86-64, a jump through a table, or one with SP aligned, has the frame in place.
        if (!sp || (!hotspot_is_arm64(w) && s->next.effect == HS_JUMP_MEMORY && s->next.is_indexed))
            break;
        if (!hotspot_is_arm64(w) && s->frame_bytes && sp % 16 == 0)
            break;
        if (s->frame_bytes && hotspot_has_own_link(w))
            break;
        return hotspot_return_frameless(w, above, above);
    case HS_DEAD_END:
        break;
    default:
        return HOTSPOT_RUN_AHEAD;
    }
    return HOTSPOT_LEAVE_LONG_STUB;
}
