// SPDX-License-Identifier: MIT OR Apache-2.0
// The size of a frame of generated arm64 code, from its prologue or its epilogue.
//
// A frame record can lie anywhere in its frame, so the frame pointer alone does not give the
// caller's SP. The encodings are those of the Arm Architecture Reference Manual, chapter C4.
#pragma once
#include "host.h"

// Limits, in instructions.
enum { LONGEST_EDGE = 32, LONGEST_FUNCTION = 1024 };

enum place { IN_BODY, IN_PROLOGUE, IN_EPILOGUE };

struct scan {
    u64 next;
    // How far the caller's SP lies above the address that the scan started from.
    s64 depth;
    u64 place;
};

// No rule is being applied during a scan.
#define SCAN ((struct scan *)w->machine.scratch)

// Reads the next instruction, without touching the page after it.
INLINE int scan_instruction(struct walker *w, s64 stride, u32 *code) {
    u64 address = SCAN->next, word;
    SCAN->next += stride;
    if (!host_read(w, address & ~7ULL, &word))
        return 0;
    *code = word >> (address & 4) * 8;
    return 1;
}

INLINE s64 signed_field(u32 code, int low, int width) {
    return (s64)((u64)code << (64 - low - width)) >> (64 - width);
}

INLINE s64 arm64_added_to_sp(u32 code) {
    if ((code & 0xbf8003ff) == 0x910003ff) { // add and sub
        s64 amount = (code >> 10 & 0xfff) << (code >> 22 & 1) * 12;
        return code >> 30 & 1 ? -amount : amount;
    }
    if ((code & 0x3a8003e0) == 0x288003e0) // ldp and stp, with write-back
        return signed_field(code, 15, 7) * (4 << (code >> 26 & 1 ? code >> 30 : code >> 31));
    return (code & 0x3b2007e0) == 0x380007e0 ? signed_field(code, 12, 9) : 0; // ldr and str
}

// add x29, sp, #n
INLINE int arm64_sets_frame_pointer(u32 code) {
    return (code & 0xffc003ff) == 0x910003fd;
}

// Whether it is an `ldr` or an `ldp` of x29 or x30.
INLINE int arm64_loads_record(u32 code) {
    u32 first = code & 31, second = code >> 10 & 31;
    if ((code & 0xfe400000) == 0xa8400000)
        return first - 29 < 2 || second - 29 < 2;
    return (code & 0xfec00000) == 0xf8400000 && first - 29 < 2;
}

// Follows the straight path. A frame that is made or left on it shows that there is none now.
OUTLINED int pass_instruction(struct walker *w) {
    u32 code;
    if (!w)
        return 0;
    if (!scan_instruction(w, 4, &code))
        return finish(w, END_UNREADABLE_MEMORY);
    if (arm64_sets_frame_pointer(code))
        SCAN->place = IN_PROLOGUE;
    if (code == 0xd65f03c0 || (code & 0xfffffbff) == 0xd65f0bff) // ret, retaa and retab
        SCAN->place = IN_EPILOGUE;
    SCAN->depth += arm64_added_to_sp(code);
    // b and bl; branches to a register; brk and its kin; udf.
    int leaves = (code & 0x7c000000) == 0x14000000 || code >> 25 == 0x6b || code >> 24 == 0xd4 ||
                 code >> 16 == 0;
    return SCAN->place == IN_BODY && !leaves && !arm64_loads_record(code);
}
LOOP(look_ahead, pass_instruction)

// Goes back to the function's start, which follows a branch, a hint or padding.
OUTLINED int undo_push(struct walker *w) {
    u32 code;
    if (!w || !scan_instruction(w, -4, &code))
        return 0;
    SCAN->depth -= arm64_added_to_sp(code);
    return (code & 0x1c000000) != 0x14000000 && code >> 16 != 0;
}
LOOP(undo_pushes, undo_push)

OUTLINED int pass_back(struct walker *w) {
    u32 code;
    if (!w || !scan_instruction(w, -4, &code))
        return 0;
    if (!arm64_sets_frame_pointer(code))
        return 1;
    SCAN->place = IN_PROLOGUE;
    SCAN->depth = -(s64)(code >> 10 & 0xfff);
    return 0;
}
LOOP(seek_prologue, pass_back)

// Steps out of interrupted code whose return address is still, or again, in the link register.
// Returns zero anywhere else.
OUTLINED int arm64_step_at_edge(struct walker *w) {
    if (!w)
        return 0;
    *SCAN = (struct scan){.next = w->cursor.pc};
    look_ahead(w, LONGEST_EDGE);
    if (SCAN->place == IN_BODY)
        return 0;
    if (SCAN->place == IN_PROLOGUE) {
        *SCAN = (struct scan){.next = w->cursor.pc - 4};
        undo_pushes(w, LONGEST_EDGE);
    }
    const struct arch *arch = host_arch(w);
    set_register(w, arch->sp, EQUALS, stack_pointer(w) + SCAN->depth);
    // An epilogue may have more registers to restore.
    w->cursor.valid &= bit(arch->sp) | bit(arch->fp) | bit(arch->return_address);
    return 1;
}

// Finds the SP that a step by the frame pointer has lost, from the callee's prologue.
OUTLINED int arm64_sp_from_prologue(struct walker *w) {
    if (!w)
        return 0;
    *SCAN = (struct scan){.next = w->cursor.callee_pc - 4};
    seek_prologue(w, LONGEST_FUNCTION);
    if (SCAN->place != IN_PROLOGUE)
        return 0;
    undo_pushes(w, LONGEST_EDGE);
    u64 sp = w->cursor.callee_record + SCAN->depth;
    if (SCAN->depth >= 16 && sp % 16 == 0)
        set_register(w, host_arch(w)->sp, EQUALS, sp);
    return 0;
}

// Gives the current frame its SP, if that was lost and `rule` needs it.
INLINE void arm64_recover_sp(struct walker *w, const struct rule *rule) {
    const struct arch *arch = host_arch(w);
    u64 fp;
    if (w->cursor.valid & bit(arch->sp))
        return;
    if (rule->flags & HAS_FRAME_RECORD) {
        if (get_register(w, arch->fp, &fp))
            set_register(w, arch->sp, EQUALS, fp - rule->cfa_index * 8);
    } else if (rule->kind == RULE_SIGNAL || rule->cfa_base == arch->sp) {
        arm64_sp_from_prologue(w);
    }
}

#undef SCAN
