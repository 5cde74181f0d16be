// SPDX-License-Identifier: MIT OR Apache-2.0
// The step out of YJIT's code.
//
// Compiled methods jump to each other, so each entry from C has one native frame for all of them.
// It saves three registers, which then hold the control frame, the context and the top of the VM
// stack. Those three show that the code is YJIT's, and not that of another compiler.
#pragma once
#include "frame_pointer.h"
#include "objects.h"

// By their DWARF numbers.
enum { RUBY_RBX = 3, RUBY_RSI = 4, RUBY_RDI = 5, RUBY_RBP = 6, RUBY_R12 = 12, RUBY_R13 = 13 };
enum { RUBY_X0 = 0, RUBY_X1 = 1, RUBY_X19 = 19, RUBY_X20 = 20, RUBY_X21 = 21 };

// The most that YJIT has on the stack on x86-64, in pairs of words, and the most in an entry or
// an exit.
enum { RUBY_MAX_PAIRS = 6, RUBY_EDGE_PAIRS = 3 };

// A register of the frame at the cursor, or zero.
OUTLINED int ruby_read_register(struct walker *w, u64 reg, u64 index) {
    if (CANNOT_RUN(w))
        return 0;
    u64 value = w->cursor.valid & bit(reg) ? w->cursor.reg[reg % REGISTERS] : 0;
    w->machine.scratch[index % SCRATCH_WORDS] =
        w->cursor.spilled & bit(reg) ? ruby_word(w, value) : value;
    return 0;
}

// Whether the registers are those of YJIT's code, once it has set them and until it restores them.
OUTLINED int ruby_has_yjits_registers(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    RUBY_LOCALS(w);
    u64 is_arm64 = host_arch(w)->has_link_register;
    ruby_read_register(w, is_arm64 ? RUBY_X20 : RUBY_R12, 0);
    ruby_read_register(w, is_arm64 ? RUBY_X19 : RUBY_R13, 1);
    ruby_read_register(w, is_arm64 ? RUBY_X21 : RUBY_RBX, 2);
    u64 size = s->stack_end - s->stack;
    if (words[0] != s->context || words[1] - s->stack >= size || words[2] - s->stack >= size)
        return 0;
    // From 4.0, ZJIT has the same registers. It leaves slots unwritten, and keeps frame pointers.
    u64 jit_return = words[1] + RUBY_FRAME_JIT_RETURN;
    if (d->version >= 400 &&
        !(s->jit_return | ruby_word(w, jit_return) | ruby_word(w, jit_return - d->frame_bytes)))
        return 0;
    // During a call or a return, the register is right sooner than the context is.
    if (w->cursor.depth == 1)
        s->frame = words[1];
    return 1;
}

// Whether `address` follows a call from Ruby's own code through a pointer.
OUTLINED int ruby_is_entry_call(struct walker *w, u64 address) {
    if (CANNOT_RUN(w))
        return 0;
    RUBY_LOCALS(w);
    if (address - d->text >= d->text_size)
        return 0;
    u64 code;
    // A forked child may not have touched that page yet.
    if (!host_read(w, address - 8, &code)) {
        defer_frame(w, MISS_NOT_RESIDENT);
        return 0;
    }
    return call_before(host_arch(w), code) == INDIRECT_CALL;
}

// If `code` is the rest of an exit, how many pairs of words can be left on the stack. Else zero.
INLINE u64 ruby_x86_pairs_left(u64 code) {
    if ((code & 0xfeff) == 0x5c41 || (u16)code == 0x5d5d)
        return RUBY_EDGE_PAIRS; // pop r12 or r13, or pop rbp twice
    // pop rbp, or ret, or mov eax, Qundef; ret
    return (u8)code == 0x5d || (u8)code == 0xc3 || (code & 0xff00000000ff) == 0xc300000000b8;
}

// On x86-64 there is usually no frame pointer:
//
//     the return address       at 8 more than a multiple of 16
//     rbp, and a pointer to it only with --yjit-perf, and then rbp points here too
//     r13
//     r12
//     rbx
//     up to six more words     around some calls
//
// All of that is pushed, so none of it is left over from earlier calls, and a search is safe.
OUTLINED int ruby_leave_x86(struct walker *w, u64 pairs) {
    if (CANNOT_RUN(w))
        return 0;
    u64 sp = stack_pointer(w), slot = sp | 8, address = 0;
    for (u64 pair = 0;; pair++, slot += 16) {
        if (pair == RUBY_MAX_PAIRS || pair >= pairs || w->cursor.end ||
            !host_read(w, slot, &address))
            return STEP_PASS;
        if (ruby_is_entry_call(w, address))
            break;
    }
    u64 saved = slot - 8;
    ruby_read_register(w, RUBY_RBP, 0);
    if (w->machine.scratch[0] == saved) {
        set_register(w, RUBY_RBP, SAVED_AT, saved);
        saved -= 16;
    }
    // In an entry or an exit, what is not on the stack is in its register.
    if (saved >= sp)
        set_register(w, RUBY_R13, SAVED_AT, saved);
    if (saved - 8 >= sp)
        set_register(w, RUBY_R12, SAVED_AT, saved - 8);
    if (saved - 16 >= sp)
        set_register(w, RUBY_RBX, SAVED_AT, saved - 16);
    w->cursor.valid &= host_arch(w)->callee_saved;
    set_register(w, host_arch(w)->sp, EQUALS, slot + 8);
    return step_to_caller(w, address);
}

// On arm64 there is a frame record at the top of the frame, and each push below it takes 16 bytes.
// `record` is its address, or zero before it is made and after it is taken down.
OUTLINED int ruby_leave_arm64(struct walker *w, u64 record) {
    if (CANNOT_RUN(w))
        return 0;
    const struct arch *arch = host_arch(w);
    u64 sp = stack_pointer(w);
    ruby_read_register(w, arch->return_address, 0);
    u64 address = record ? ruby_word(w, record + 8) : w->machine.scratch[0];
    address &= ~w->cursor.pointer_auth_mask;
    if (!sp || !ruby_is_entry_call(w, address))
        return STEP_PASS;
    if (record) {
        for (u64 i = 0; i < 3; i++)
            if (record - 16 * (i + 1) >= sp)
                set_register(w, RUBY_X19 + i, SAVED_AT, record - 16 * (i + 1));
        set_register(w, arch->fp, SAVED_AT, record);
        set_register(w, arch->sp, EQUALS, record + 16);
    }
    w->cursor.valid &= (arch->callee_saved | bit(arch->sp)) & ~bit(arch->return_address);
    return step_to_caller(w, address);
}

// Whether `code` starts with an instruction that runs while there is no frame record.
INLINE int ruby_arm64_is_frameless(u64 code) {
    u32 first = code, second = code >> 32;
    return first == 0xa9bf7bfd ||                // stp x29, x30, [sp, #-16]!
           (first & 0xffffff7f) == 0xd503233f || // paciasp, or autiasp
           first == 0xd65f03c0 ||                // ret
           (second == 0xd65f03c0 && first != 0xa8c17bfd);
}

// Whether `code` starts with the rest of an exit, after the first pop and up to the last.
INLINE int ruby_arm64_is_leaving(u32 code) {
    return code - 0xf84107f3 <= 1 || // ldr x19 or x20, [sp], #16
           code == 0x910003bf ||     // mov sp, x29
           code == 0xa8c17bfd;       // ldp x29, x30, [sp], #16
}

// Whether the registers are the arguments of an entry: the context, and its innermost frame.
OUTLINED int ruby_is_entering(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    RUBY_LOCALS(w);
    u64 is_arm64 = host_arch(w)->has_link_register;
    ruby_read_register(w, is_arm64 ? RUBY_X0 : RUBY_RDI, 0);
    ruby_read_register(w, is_arm64 ? RUBY_X1 : RUBY_RSI, 1);
    return words[0] == s->context && words[1] == s->top;
}

// Steps out of the generated code at the cursor, if it is YJIT's.
OUTLINED int ruby_leave_yjit(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    RUBY_LOCALS(w);
    if (!s->context)
        return STEP_PASS;
    u64 code = w->cursor.pc_is_return ? 0 : ruby_word(w, w->cursor.pc);
    if (!host_arch(w)->has_link_register) {
        u64 pairs = ruby_x86_pairs_left(code);
        if (!pairs)
            pairs = ruby_has_yjits_registers(w) ? RUBY_MAX_PAIRS
                    : ruby_is_entering(w)       ? RUBY_EDGE_PAIRS
                                                : 0;
        return ruby_leave_x86(w, pairs);
    }
    if (ruby_arm64_is_frameless(code))
        return ruby_leave_arm64(w, 0);
    if ((u32)code == 0x910003fd) // mov x29, sp
        return ruby_leave_arm64(w, stack_pointer(w));
    if (!ruby_arm64_is_leaving(code) && !ruby_has_yjits_registers(w) && !ruby_is_entering(w))
        return STEP_PASS;
    ruby_read_register(w, host_arch(w)->fp, 0);
    return words[0] ? ruby_leave_arm64(w, words[0]) : STEP_PASS;
}
