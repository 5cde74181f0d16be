// SPDX-License-Identifier: MIT OR Apache-2.0
// Unwinds a function on x86-64, by Windows' `UNWIND_INFO`. Small methods keep no frame pointer.
//
// That lists the prologue's instructions, the last one first. Each has the offset at which it
// ends, an operation and four bits of argument, and some have more slots of 16 bits. It says
// nothing of epilogues, which have a fixed form instead:
//
//     add rsp, n      until this has run, the frame is whole
//     pop ...
//     ret             or a jump, for a tail call
#pragma once
#include "state.h"

// Whether the instruction in `code`, which follows the prefix `rex`, returns or makes a tail call.
INLINE int dotnet_x86_leaves(struct walker *w, u8 rex, u64 code) {
    struct dotnet_state *s = DN_STATE;
    u8 opcode = code, form = code >> 8;
    if (opcode == 0xe9) // jmp, which stays in the function unless it is a call
        return s->at + 5 + (s32)(code >> 8) - (s->start + 1) >= s->size - 1;
    // A switch jumps to a register too, so a tail call has REX.W.
    if (opcode == 0xff && (form >> 3 & 7) == 4)
        return form >> 6 != 3 || rex & 8;
    return opcode == 0xc3;
}

// Follows the instruction at `at`, if it is the rest of an epilogue.
OUTLINED int dotnet_x86_epilogue(struct walker *w) {
    if (CANNOT_RUN(w) || host_arch(w)->has_link_register)
        return 0;
    enum { POP = 0x58, POP_RBP = 0x5d, MAX_POPS = 16 };
    struct dotnet_state *s = DN_STATE;
    u64 code;
    if (!dotnet_word(w, s->at, &code))
        return dotnet_unreadable(w);
    u8 rex = (code & 0xf0) == 0x40 ? code : 0;
    code >>= rex ? 8 : 0;
    if ((code & 0xf8) == POP && ++s->steps <= MAX_POPS) {
        if ((u8)code == POP_RBP && !(rex & 1))
            s->fp_slot = s->sp;
        s->sp += 8;
        s->at += rex ? 2 : 1;
        return DOTNET_X86_EPILOGUE;
    }
    if (!dotnet_x86_leaves(w, rex, code))
        return s->steps ? dotnet_give_up(w, END_NO_UNWIND_INFO) : DOTNET_X86_BODY;
    s->return_slot = s->sp;
    s->sp += 8;
    return DOTNET_LEAVE;
}

enum dotnet_x86_operation {
    DOTNET_PUSH = 0,
    DOTNET_ALLOCATE_LARGE = 1,
    DOTNET_ALLOCATE_SMALL = 2,
    DOTNET_SET_FP = 3,
    DOTNET_SAVE = 4,
    DOTNET_SAVE_FAR = 5,
    DOTNET_SET_FP_LARGE = 11,
};

// Undoes the instruction in the slot `at`, if it has run. The scratch words hold the whole
// `UNWIND_INFO`. Returns zero if it cannot.
OUTLINED int dotnet_x86_undo(struct walker *w) {
    if (CANNOT_RUN(w) || host_arch(w)->has_link_register)
        return 0;
    enum { RBP = 5, SLOTS_IN_SCRATCH = 4 * SCRATCH_WORDS };
    struct dotnet_state *s = DN_STATE;
    u16 *slots = (u16 *)w->machine.scratch;
    u64 slot = slots[s->at % SLOTS_IN_SCRATCH], near = slots[(s->at + 1) % SLOTS_IN_SCRATCH];
    u64 far = near | (u64)slots[(s->at + 2) % SLOTS_IN_SCRATCH] << 16;
    u64 operation = slot >> 8 & 15, argument = slot >> 12;
    // For each operation, a nibble with its number of slots, or zero if the JIT does not use it.
    u64 length = 0x300000321121 >> 4 * operation & 15;
    s->at += length + (operation == DOTNET_ALLOCATE_LARGE && argument);
    if (!length || (u8)slot > w->cursor.pc - s->start)
        return length;
    if (operation == DOTNET_SET_FP || operation == DOTNET_SET_FP_LARGE)
        return dotnet_take_sp_from_fp(w, 16 * (operation == DOTNET_SET_FP ? slots[1] >> 12 : far));
    if (operation == DOTNET_ALLOCATE_SMALL) {
        s->sp += 8 * argument + 8;
    } else if (operation == DOTNET_ALLOCATE_LARGE) {
        s->sp += argument ? far : 8 * near;
    } else if (operation == DOTNET_PUSH) {
        s->fp_slot = argument == RBP ? s->sp : s->fp_slot;
        s->sp += 8;
    } else if (argument == RBP) {
        s->fp_slot = s->sp + (operation == DOTNET_SAVE ? 8 * near : far);
    }
    return 1;
}

// Undoes as much of the prologue as has run.
OUTLINED int dotnet_x86_body(struct walker *w) {
    if (CANNOT_RUN(w) || host_arch(w)->has_link_register)
        return 0;
    enum { HEADER_SLOTS = 2, USUAL_BYTES = 32, MAX_SLOTS = 48, IS_CHAINED = 4 << 3 };
    struct dotnet_state *s = DN_STATE;
    u8 *info = (u8 *)w->machine.scratch;
    // One read mostly does, unless the next page is not there.
    int has_usual = host_read_metadata(w, s->unwind_info, info, USUAL_BYTES);
    if (!has_usual && !host_read_metadata(w, s->unwind_info, info, 2 * HEADER_SLOTS))
        return dotnet_unreadable(w);
    s->count = HEADER_SLOTS + info[2];
    if (s->count > MAX_SLOTS || (info[0] & (IS_CHAINED | 7)) != 1)
        return dotnet_give_up(w, END_UNSUPPORTED_RULE);
    if ((!has_usual || 2 * s->count > USUAL_BYTES) &&
        !host_read_metadata(w, s->unwind_info, info, 2 * ((HEADER_SLOTS + info[2]) % 64)))
        return dotnet_unreadable(w);
    s->at = HEADER_SLOTS;
    for (int i = 0; i < MAX_SLOTS && s->at < s->count; i++)
        if (!dotnet_x86_undo(w))
            return dotnet_give_up(w, w->cursor.end ?: END_UNSUPPORTED_RULE);
    s->return_slot = s->sp;
    s->sp += 8;
    return DOTNET_LEAVE;
}
