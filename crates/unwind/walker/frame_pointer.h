// SPDX-License-Identifier: MIT OR Apache-2.0
// Steps through code that has no rules, such as a JIT's, and checks on such steps.
//
// A function that keeps a frame pointer has it point at a frame record:
//
//     FP + 8   the return address
//     FP       the caller's FP
//     ...      the function's own data
//     SP
//
// In a function that keeps none, FP still points at the record of some caller. The checks here
// catch only some of that. ../src/generated checks each step out of generated code afterwards.
#pragma once
#include "arm64_frames.h"
#include "host.h"

// A frame pointer further than this above SP is some other value.
enum { MAX_CHAINED_FRAME = 16 << 20 };

// If `code` starts with `add rsp, n; ret`, that many bytes. Negative otherwise.
INLINE int x86_last_bytes(u64 code) {
    return (code & 0xff80ffffff) == 0xc300c48348 ? (int)(code >> 24 & 0x7f) : -1;
}

// Where the frame pointer is still, or again, the caller's: how many bytes lie on the stack below
// the return address. Negative everywhere else.
INLINE int x86_frame_edge(u64 code) {
    u8 first = code;
    if (first == 0x55 || first == 0xc3 || first == 0xc2 || (u32)code == 0xfa1e0ff3)
        return 0; // push rbp; ret; ret n; endbr64
    if ((code & 0xffffff) == 0xe58948 || (code & 0xffffff) == 0xec8b48)
        return 8; // mov rbp, rsp
    // A trampoline, such as CPython's for perf: sub rsp, 8; call reg; add rsp, 8; ret.
    if ((code & 0xfffff8ffffffffff) == 0x8348d0ff08ec8348)
        return 0;
    return x86_last_bytes((code & 0xf8ff) == 0xd0ff ? code >> 16 : code);
}

// Steps out of code whose next instructions show where its return address is.
INLINE int x86_step_at_edge(struct walker *w) {
    const struct arch *arch = host_arch(w);
    u64 sp = stack_pointer(w), code;
    if (!host_read(w, w->cursor.pc, &code))
        return !w->cursor.pc_is_return && finish(w, END_UNREADABLE_MEMORY);
    int below = w->cursor.pc_is_return ? x86_last_bytes(code) : x86_frame_edge(code);
    if (below < 0)
        return 0;
    w->cursor.valid &= arch->callee_saved;
    set_register(w, arch->return_address, SAVED_AT, sp + below);
    set_register(w, arch->sp, EQUALS, sp + below + 8);
    return 1;
}

// Ends the walk if it cannot tell whether interrupted code is at an edge.
INLINE int step_at_edge(struct walker *w) {
    if (!host_arch(w)->has_link_register)
        return x86_step_at_edge(w);
    return !w->cursor.pc_is_return && arm64_step_at_edge(w);
}

INLINE int follow_frame_pointer(struct walker *w) {
    const struct arch *arch = host_arch(w);
    struct cursor *c = &w->cursor;
    u64 sp = stack_pointer(w), fp;
    if (!get_register(w, arch->fp, &fp) || !fp || fp % 8 || (sp && fp - sp > MAX_CHAINED_FRAME))
        return finish(w, END_NO_UNWIND_INFO);
    // Nothing says where the other registers went. On arm64 the frame record can lie anywhere in
    // its frame, so SP is lost too, until a caller needs it.
    c->valid = 0;
    c->callee_pc = c->pc;
    c->callee_record = fp;
    set_register(w, arch->fp, SAVED_AT, fp);
    set_register(w, arch->return_address, SAVED_AT, fp + 8);
    if (!arch->has_link_register)
        set_register(w, arch->sp, EQUALS, fp + 16);
    return 1;
}

enum call { NO_CALL, DIRECT_CALL, INDIRECT_CALL };

// `call r/m64` is the byte 0xff, a ModRM byte whose middle three bits are 2, and what that asks
// for:
//
//     mode   r/m = 4             r/m = 5              any other r/m
//     0      SIB (or SIB, 32)    32 bits from RIP     nothing
//     1      SIB, 8 bits         8 bits               8 bits
//     2      SIB, 32 bits        32 bits              32 bits
//     3      nothing             nothing              nothing
//
// These sets of ModRM bytes have a bit at eight times the mode plus r/m.
#define MODRM(mode, fields) ((u64)(fields) << 8 * (mode))
enum { RM_SIB = 1 << 4, RM_RIP = 1 << 5, RM_ANY = 0xff };
#define CALLS_OF_2 (MODRM(0, RM_ANY - RM_SIB - RM_RIP) | MODRM(3, RM_ANY))
#define CALLS_OF_3 (MODRM(0, RM_SIB) | MODRM(1, RM_ANY - RM_SIB))
#define CALLS_OF_4 MODRM(1, RM_SIB)
#define CALLS_OF_6 (MODRM(0, RM_RIP) | MODRM(2, RM_ANY - RM_SIB))
#define CALLS_OF_7 (MODRM(0, RM_SIB) | MODRM(2, RM_SIB))

// Whether such a call, of this length and one of these `forms`, ends the eight bytes in `code`.
INLINE u64 x86_indirect_call(u64 code, int length, u64 forms) {
    code >>= 64 - 8 * length;
    // Only zero becomes negative, so this needs no branch.
    u64 is_call = (((code & 0x38ff) ^ 0x10ff) - 1) >> 63;
    return is_call & forms >> ((code >> 11 & 0x18) | (code >> 8 & 7));
}

// The instruction that ends the eight bytes in `code`.
INLINE enum call call_before(const struct arch *arch, u64 code) {
    if (arch->has_link_register) {
        u32 last = code >> 32;
        if ((last & 0xfefff000) == 0xd63f0000) // blr, with or without authentication
            return INDIRECT_CALL;
        return last >> 26 == 0x25 ? DIRECT_CALL : NO_CALL; // bl
    }
    if (x86_indirect_call(code, 2, CALLS_OF_2) | x86_indirect_call(code, 3, CALLS_OF_3) |
        x86_indirect_call(code, 4, CALLS_OF_4) | x86_indirect_call(code, 6, CALLS_OF_6) |
        x86_indirect_call(code, 7, CALLS_OF_7))
        return INDIRECT_CALL;
    return (code >> 24 & 0xff) == 0xe8 ? DIRECT_CALL : NO_CALL;
}

// Whether the callee's next instruction takes a frame record off the stack, so that it had one.
INLINE int callee_pops_record(struct walker *w) {
    u64 code;
    if (!host_read(w, w->cursor.callee_pc, &code))
        return 0;
    if (host_arch(w)->has_link_register)
        return (code & 0xfe407fff) == 0xa8407bfd;   // ldp x29, x30, [sp ...
    return (u16)code == 0xc35d || (u8)code == 0xc9; // pop rbp; ret, or leave
}

// The smallest page of any kernel.
enum { PAGE_BYTES = 4096 };

// Reads the eight bytes before the current frame's address. Near the start of a mapping there are
// fewer, so zeros stand for whatever lies in the page before, if that cannot be read.
INLINE int read_code_before(struct walker *w, u64 *code) {
    if (host_read(w, w->cursor.pc - 8, code))
        return 1;
    if ((w->cursor.pc - 1) % PAGE_BYTES >= 7 || !host_read(w, w->cursor.pc & -8ULL, code))
        return 0;
    *code <<= 64 - w->cursor.pc % 8 * 8;
    // The call may begin in that page, and then only its host can tell.
    return call_before(host_arch(w), *code) != NO_CALL;
}

// Checks a return address that no unwind information vouches for. `rule` is the one found there.
// An address whose code cannot be read is never accepted.
INLINE int is_plausible_caller(struct walker *w, const struct rule *rule) {
    u64 code;
    if (rule->kind == RULE_SIGNAL || (rule->kind == RULE_END && rule->end == END_ROOT))
        return 1;
    if (!read_code_before(w, &code)) {
        host_defer(w, MISS_NOT_RESIDENT);
        return 0;
    }
    enum call call = call_before(host_arch(w), code);
    // A compiler cannot call generated code directly. A frame pointer that leads to such a call
    // belongs to a function in between, which would go missing, unless that made a tail call.
    int compiled = rule->kind == RULE_CFA && !(rule->flags & INFERRED);
    if (call == DIRECT_CALL && compiled && w->cursor.origin == FROM_FRAME_POINTER)
        return callee_pops_record(w);
    return call != NO_CALL;
}

// A step by the frame pointer looks at the frame's next instructions, after the frame is emitted.
// A miss has to come before that.
INLINE int is_deferred(struct walker *w, const struct rule *rule) {
    return rule->kind == RULE_FRAME_POINTER && !host_read(w, w->cursor.pc, w->machine.scratch) &&
           host_defer(w, MISS_NOT_RESIDENT);
}

enum { NEARBY_CODE = 1 << 20 };

// Generated code that has just been called, and keeps no frame, has its return address on top of
// the stack or in the link register. The frame pointer is then some caller's, and following it
// would skip frames.
INLINE int is_frameless_leaf(struct walker *w) {
    const struct arch *arch = host_arch(w);
    struct cursor *c = &w->cursor;
    u64 top, word;
    if (!arch->has_link_register) {
        u64 sp = stack_pointer(w);
        // A call leaves SP off its alignment. At an aligned SP, a return address is a stale one.
        if (sp % 16 != 8 || sp == c->reg[arch->fp % REGISTERS] || !host_read(w, sp, &top))
            return 0;
    } else {
        // Until its first call, a function with a frame has the same address in its record.
        if (!get_register(w, arch->return_address, &top) || !get_register(w, arch->fp, &word) ||
            !host_read(w, word + 8, &word) || word == top)
            return 0;
        top &= ~c->pointer_auth_mask;
    }
    // A JIT's frames keep stale addresses of its own calls, which lie close by.
    return top - c->pc + NEARBY_CODE > 2 * NEARBY_CODE && host_read(w, top - 8, &word) &&
           call_before(arch, word) == INDIRECT_CALL;
}

INLINE int step_frame_pointer(struct walker *w) {
    struct cursor *c = &w->cursor;
    c->origin = FROM_INFERRED_RULE;
    if (step_at_edge(w))
        return 1;
    c->origin = FROM_FRAME_POINTER;
    if (!c->pc_is_return && !c->end && is_frameless_leaf(w))
        finish(w, END_NO_UNWIND_INFO);
    return !c->end && follow_frame_pointer(w);
}
