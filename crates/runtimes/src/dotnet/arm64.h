// SPDX-License-Identifier: MIT OR Apache-2.0
// Unwinds a function on arm64, by Windows' `.xdata`.
//
//     a header        the function's length, and how many words each of the next two parts has
//     epilogues       for each, in order, its offset and where its codes start
//     codes           one for each instruction, up to an end: first the prologue's, backwards
//
// So code that was interrupted in a prologue or an epilogue skips the codes of the instructions
// that have yet to run, or that have run.
#pragma once
#include "code.h"
#include "state.h"

enum dotnet_arm64_code {
    DOTNET_ALLOC_L = 0xe0,
    DOTNET_MOV_FP = 0xe1,
    DOTNET_ADD_FP = 0xe2,
    DOTNET_NOP = 0xe3,
    DOTNET_END = 0xe4,
    // What follows is the prologue of an earlier part of the function.
    DOTNET_END_OF_PART = 0xe5,
    DOTNET_SAVE_NEXT = 0xe6,
    DOTNET_SIGN = 0xfc,
};

enum { DOTNET_MAX_CODES = 1024 };

// Reads the code at `at`, with its first byte on top, and moves past it.
INLINE int dotnet_arm64_next(struct walker *w, u32 *code) {
    if (!host_read_metadata(w, DN_STATE->at, code, sizeof *code))
        return 0;
    *code = __builtin_bswap32(*code);
    u8 first = *code >> 24;
    DN_STATE->at += first == DOTNET_ALLOC_L ? 4 : first >> 5 == 6 || first == DOTNET_ADD_FP ? 2 : 1;
    return 1;
}

INLINE int dotnet_arm64_start(struct walker *w, u64 codes, int step) {
    DN_STATE->at = codes;
    DN_STATE->steps = 0;
    return step;
}

OUTLINED int dotnet_arm64_open(struct walker *w) {
    if (CANNOT_RUN(w) || !host_arch(w)->has_link_register)
        return 0;
    struct dotnet_state *s = DN_STATE;
    u32 header[2];
    if (!host_read_metadata(w, s->unwind_info, header, sizeof header))
        return dotnet_unreadable(w);
    s->size = 4 * (header[0] & 0x3ffff);
    if (dotnet_address(w) - s->start >= s->size)
        return dotnet_outside_functions(w);
    // With this bit, its only epilogue ends the function, and the count is where its codes start.
    int is_long = !(header[0] >> 22), has_last_epilogue = header[0] >> 21 & 1;
    u64 count = is_long ? (u16)header[1] : header[0] >> 22 & 31;
    s->at = s->unwind_info + (is_long ? 8 : 4);
    s->codes = s->at + (has_last_epilogue ? 0 : 4 * count);
    s->epilogue_codes = s->low = 0;
    if (w->cursor.pc_is_return)
        return dotnet_arm64_start(w, s->codes, DOTNET_ARM64_UNDO);
    if (!has_last_epilogue)
        return DOTNET_ARM64_FIND_EPILOGUE;
    s->epilogue = s->size;
    s->epilogue_codes = s->codes + count;
    return dotnet_arm64_start(w, s->epilogue_codes, DOTNET_ARM64_COUNT_EPILOGUE);
}

// Looks for the last epilogue that starts no later than the frame's instruction.
OUTLINED int dotnet_arm64_find_epilogue(struct walker *w) {
    if (CANNOT_RUN(w) || !host_arch(w)->has_link_register)
        return 0;
    struct dotnet_state *s = DN_STATE;
    u32 epilogue;
    if (!host_read_metadata(w, s->at, &epilogue, sizeof epilogue))
        return dotnet_unreadable(w);
    if (s->at < s->codes && 4 * (epilogue & 0x3ffff) <= w->cursor.pc - s->start) {
        s->epilogue = 4 * (epilogue & 0x3ffff);
        s->epilogue_codes = s->codes + (epilogue >> 22);
        s->at += 4;
        return DOTNET_ARM64_FIND_EPILOGUE;
    }
    if (s->epilogue_codes)
        return dotnet_arm64_start(w, s->epilogue_codes, DOTNET_ARM64_COUNT_EPILOGUE);
    return dotnet_arm64_start(w, s->codes, DOTNET_ARM64_COUNT_PROLOGUE);
}

// Counts the codes up to an end, and then leaves in `low` how many are to be skipped.
OUTLINED int dotnet_arm64_count(struct walker *w, u64 step) {
    KEEP_ARGUMENT(step);
    if (CANNOT_RUN(w) || !host_arch(w)->has_link_register)
        return 0;
    struct dotnet_state *s = DN_STATE;
    u64 offset = w->cursor.pc - s->start;
    u32 code;
    if (!dotnet_arm64_next(w, &code))
        return dotnet_unreadable(w);
    if (code >> 24 != DOTNET_END && code >> 24 != DOTNET_END_OF_PART)
        return ++s->steps < DOTNET_MAX_CODES ? (int)step : dotnet_give_up(w, END_UNSUPPORTED_RULE);
    if (step == DOTNET_ARM64_COUNT_PROLOGUE) {
        s->low = offset / 4 < s->steps ? s->steps - offset / 4 : 0;
        return dotnet_arm64_start(w, s->codes, DOTNET_ARM64_UNDO);
    }
    // An epilogue's end stands for its `ret`.
    s->low = (offset - (s->epilogue == s->size ? s->size - 4 * s->steps - 4 : s->epilogue)) / 4;
    if (s->low <= s->steps)
        return dotnet_arm64_start(w, s->epilogue_codes, DOTNET_ARM64_UNDO);
    return dotnet_arm64_start(w, s->codes, DOTNET_ARM64_COUNT_PROLOGUE);
}

// Undoes a store of the register `first`, and of `second` above it, at `offset` from SP. Before
// that, it had lowered SP by `pushed`.
INLINE void dotnet_arm64_restore(struct walker *w, u64 first, u64 second, u64 offset, u64 pushed) {
    enum { FP = 29, LR = 30 };
    struct dotnet_state *s = DN_STATE;
    if (first == FP)
        s->fp_slot = s->sp + offset;
    if (first == LR || second == LR)
        s->return_slot = s->sp + offset + (first == LR ? 0 : 8);
    s->sp += pushed;
}

// Undoes the instruction of one code. Returns zero if it cannot.
OUTLINED int dotnet_arm64_apply(struct walker *w, u64 code) {
    if (CANNOT_RUN(w) || !host_arch(w)->has_link_register)
        return 0;
    struct dotnet_state *s = DN_STATE;
    u64 first = code >> 24, pair = code >> 16;
    u64 reg = 19 + (pair >> 6 & 15), six = 8 * (pair & 63), five = 8 * (pair & 31);
    if (first < 0x20) // alloc_s
        s->sp += 16 * first;
    else if (first < 0x40) // save_r19r20_x
        s->sp += 8 * (first & 31);
    else if (first < 0x80) // save_fplr
        dotnet_arm64_restore(w, 29, 30, 8 * (first & 63), 0);
    else if (first < 0xc0) // save_fplr_x
        dotnet_arm64_restore(w, 29, 30, 0, 8 * (first & 63) + 8);
    else if (first < 0xc8) // alloc_m
        s->sp += 16 * (pair & 0x7ff);
    else if (first < 0xcc) // save_regp
        dotnet_arm64_restore(w, reg, reg + 1, six, 0);
    else if (first < 0xd0) // save_regp_x
        dotnet_arm64_restore(w, reg, reg + 1, 0, six + 8);
    else if (first < 0xd4) // save_reg
        dotnet_arm64_restore(w, reg, 0, six, 0);
    else if (first < 0xd6) // save_reg_x
        dotnet_arm64_restore(w, 19 + (pair >> 5 & 15), 0, 0, five + 8);
    else if (first < 0xd8) // save_lrpair
        dotnet_arm64_restore(w, 19 + 2 * (pair >> 6 & 7), 30, six, 0);
    else if (first < 0xdf) // save_fregp and save_freg, each followed by its _x
        s->sp += first == 0xde ? five + 8 : first & 2 ? six + 8 : 0;
    else if (first == DOTNET_ALLOC_L)
        s->sp += 16 * (code & 0xffffff);
    else if (first != DOTNET_MOV_FP && first != DOTNET_ADD_FP)
        return first == DOTNET_NOP || first == DOTNET_END_OF_PART || first == DOTNET_SAVE_NEXT ||
               first == DOTNET_SIGN;
    else
        return dotnet_take_sp_from_fp(w, first == DOTNET_ADD_FP ? 8 * (pair & 255) : 0);
    return 1;
}

OUTLINED int dotnet_arm64_undo(struct walker *w) {
    if (CANNOT_RUN(w) || !host_arch(w)->has_link_register)
        return 0;
    struct dotnet_state *s = DN_STATE;
    u32 code;
    if (!dotnet_arm64_next(w, &code))
        return dotnet_unreadable(w);
    if (code >> 24 == DOTNET_END)
        return DOTNET_LEAVE;
    if (++s->steps > DOTNET_MAX_CODES || (s->steps > s->low && !dotnet_arm64_apply(w, code)))
        return dotnet_give_up(w, w->cursor.end ?: END_UNSUPPORTED_RULE);
    return DOTNET_ARM64_UNDO;
}
