// SPDX-License-Identifier: MIT OR Apache-2.0
// Decodes an arm64 instruction as far as ahead.h needs: its effect on the stack.
#pragma once
#include "state.h"

enum { HS_X1 = 1, HS_X3 = 3, HS_X8 = 8, HS_X9 = 9, HS_FP = 29, HS_LR = 30, HS_SP = 31 };

// The instruction `back` places before the next one.
INLINE u32 hotspot_arm64_word(struct hotspot_state *s, int back) {
    u32 word;
    __builtin_memcpy(&word, &s->code[HOTSPOT_LOOK_BACK - 4 * back], sizeof word);
    return word;
}

// The signed field of `bits` bits that starts at bit `first`.
INLINE s32 hotspot_arm64_signed(u32 word, int first, int bits) {
    return (s32)(word << (32 - first - bits)) >> (32 - bits);
}

INLINE int hotspot_arm64_saves_record(u32 word) {
    return (word & 0xfe407fff) == 0xa8007bfd; // stp x29, x30, [sp ...
}

OUTLINED int hotspot_arm64_flow(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    u32 word = hotspot_arm64_word(s, 0);
    s->next.from = word >> 5 & 31;
    switch (word & 0xfffffc1f) {
    case 0xd65f0000:
        return HS_RETURN;
    case 0xd63f0000:
        return HS_CALL;
    case 0xd61f0000:
        // An adapter ends with `mov x20, sp`, which is the interpreter's own stack pointer.
        if (hotspot_arm64_word(s, 2) == 0x910003f4)
            return HS_JUMP_INTERPRETER;
        // ldr reg, [table, index]
        return (hotspot_arm64_word(s, 1) & 0xffe00c00) == 0xf8600800 ? HS_JUMP_MEMORY
                                                                     : HS_JUMP_REGISTER;
    }
    if ((word & 0x7c000000) == 0x14000000) { // b, bl
        s->next.amount = 4 * hotspot_arm64_signed(word, 0, 26);
        return word >> 31 ? HS_CALL : HS_JUMP;
    }
    if (word >> 24 == 0x54 || (word & 0x7c000000) == 0x34000000) { // b.cond; cbz, tbz
        s->next.amount = 4 * hotspot_arm64_signed(word, 5, word >> 25 & 1 ? 14 : 19);
        return HS_BRANCH;
    }
    return word >> 24 == 0xd4 ? HS_DEAD_END : word == 0xd503201f ? HS_PADDING : HS_NOTHING;
}

OUTLINED int hotspot_arm64_arithmetic(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_instruction *i = &HS_STATE->next;
    u32 word = hotspot_arm64_word(HS_STATE, 0), before = hotspot_arm64_word(HS_STATE, 1);
    i->to = word & 31;
    i->from = word >> 5 & 31;
    if ((word & 0xbf800000) == 0x91000000) { // add or sub, with a constant
        s32 amount = (word >> 10 & 0xfff) << (word >> 22 & 1) * 12;
        i->amount = word >> 30 & 1 ? -amount : amount;
        i->follows_record = before == 0xa9bf7bfd || before == 0x910003fd;
        if (i->to == HS_FP)
            return hotspot_arm64_saves_record(before) && i->from == HS_SP ? HS_POINTS_FP_AT_RECORD
                                                                          : HS_NOTHING;
        if (i->to == HS_SP && i->from == HS_FP)
            return HS_LEAVE;
        return i->to == HS_SP || i->from == HS_SP ? HS_ADD : HS_NOTHING;
    }
    if ((word & 0xffe0ffe0) == 0xaa0003e0) { // mov
        i->from = word >> 16 & 31;
        int is_followed = HS_STATE->kind != HOTSPOT_COMPILED && i->to != HS_FP;
        return is_followed && i->to != HS_SP && i->from != HS_SP ? HS_ADD : HS_NOTHING;
    }
    if ((word & 0xfffffc1f) == 0x927cec1f) // and sp, reg, -16
        return HS_ALIGN_SP;
    return (word & 0xbfe0001f) == 0x8b20001f ? HS_LOSE_SP : HS_NOTHING; // add or sub sp, with a reg
}

// A load or a store whose base is SP. Of the registers that it moves, only the link matters.
OUTLINED int hotspot_arm64_stack_access(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    enum { AFTER = 1, BEFORE = 3 };
    struct hotspot_instruction *i = &HS_STATE->next;
    u32 word = hotspot_arm64_word(HS_STATE, 0), first = word & 31, second = HS_NO_REGISTER;
    u32 is_vector = word >> 26 & 1, is_load = word >> 22 & 1, index = 0;
    i->to = i->from = HS_NO_REGISTER;
    if ((word & 0xbfa00000) == 0x0c800000) { // ld1 or st1 of one to four vectors, which moves SP
        u32 count = 0x0000020013000400 >> (word >> 12 & 15) * 4 & 15;
        i->moves_sp = count * 8 << (word >> 30);
        return (word >> 16 & 31) == 31 && count ? HS_LOAD : HS_LOSE_SP;
    }
    if ((word & 0x3a000000) == 0x28000000) { // ldp, stp
        second = word >> 10 & 31;
        index = word >> 23 & 3;
        i->amount = hotspot_arm64_signed(word, 15, 7) * (4 << (word >> (31 - is_vector)));
    } else if ((word & 0x3b200000) == 0x38000000) { // ldr or str, with a signed offset
        index = word >> 10 & 3;
        i->amount = hotspot_arm64_signed(word, 12, 9);
    } else {
        i->amount = (word >> 10 & 0xfff) * 8;
    }
    i->moves_sp = index & 1 ? i->amount : 0;
    i->amount = index == AFTER ? 0 : i->amount;
    if (is_vector || !(word >> 31))
        return HS_LOAD;
    // The stub that finds an exception's handler takes its return address into x3.
    int takes_exception = is_load && second == HS_X3 && HS_STATE->kind == HOTSPOT_STUB;
    if (first == HS_FP && (second == HS_LR || takes_exception))
        return is_load ? HS_RESTORES_RECORD : HS_SAVES_RECORD;
    if (!is_load && first == 31 && second == HS->sender_sp_register && i->amount == 64)
        return HS_SAVES_SENDER_SP;
    if (first == HS_LR || second == HS_LR) {
        i->to = i->from = HS_LR;
        i->amount += second == HS_LR ? 8 : 0;
    }
    return is_load ? HS_LOAD : HS_STORE;
}

OUTLINED int hotspot_arm64_decode(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    u32 word = hotspot_arm64_word(HS_STATE, 0), base = word >> 5 & 31;
    HS_STATE->next.length = 4;
    if (!(word >> 16))
        return HS_DEAD_END;
    if ((word & 0x1c000000) == 0x14000000)
        return hotspot_arm64_flow(w);
    if ((word & 0x0a000000) != 0x08000000)
        return hotspot_arm64_arithmetic(w);
    if ((word & 0x3b000000) == 0x18000000) // ldr of a literal, which has no base
        return HS_NOTHING;
    return base == HS_SP ? hotspot_arm64_stack_access(w) : base == HS_FP ? HS_USES_FP : HS_NOTHING;
}
