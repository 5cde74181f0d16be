// SPDX-License-Identifier: MIT OR Apache-2.0
// Steps through code that has no rules, such as a JIT's, and checks on such steps.
#pragma once
#include "host.h"

// A frame pointer further than this above SP is some other value.
enum { MAX_CHAINED_FRAME = 16 << 20 };

// Where the frame pointer is still, or again, the caller's: how many bytes lie on the stack below
// the return address. Negative everywhere else.
INLINE int x86_frame_edge(u32 code) {
    u8 first = code;
    if (first == 0x55 || first == 0xc3 || first == 0xc2 || code == 0xfa1e0ff3)
        return 0; // push rbp; ret; ret n; endbr64
    code &= 0xffffff;
    return code == 0xe58948 || code == 0xec8b48 ? 8 : -1; // mov rbp, rsp
}

// Whether the return address is still, or again, in the link register, with nothing on the stack.
INLINE int arm64_frame_edge(u32 code) {
    return (code & 0xffc07fff) == 0xa9807bfd || // stp x29, x30, [sp, #n]!
           (code & 0xffffff3f) == 0xd503233f || // paciasp, autiasp and their B-key twins
           code == 0xd65f03c0;                  // ret
}

INLINE int step_frame_pointer(struct walker *w) {
    const struct arch *arch = host_arch(w);
    struct cursor *c = &w->cursor;
    u64 sp = stack_pointer(w), fp, code;

    if (!c->pc_is_return) {
        if (!read_word(w, c->pc, &code))
            return 0;
        if (arch->has_link_register && arm64_frame_edge(code))
            return 1;
        int below = arch->has_link_register ? -1 : x86_frame_edge(code);
        if (below >= 0) {
            c->valid &= arch->callee_saved;
            set_register(w, arch->return_address, SAVED_AT, sp + below);
            set_register(w, arch->sp, EQUALS, sp + below + 8);
            return 1;
        }
    }

    if (!get_register(w, arch->fp, &fp) || !fp || fp % 8 || (sp && fp - sp > MAX_CHAINED_FRAME))
        return finish(w, END_NO_UNWIND_INFO);
    // Nothing says where the other registers went. On arm64 the frame record can lie anywhere in
    // its frame, so SP is lost too.
    c->valid = 0;
    set_register(w, arch->fp, SAVED_AT, fp);
    set_register(w, arch->return_address, SAVED_AT, fp + 8);
    if (!arch->has_link_register)
        set_register(w, arch->sp, EQUALS, fp + 16);
    return 1;
}

enum call { NO_CALL, DIRECT_CALL, INDIRECT_CALL };

// Whether `call r/m64`, of this length, ends the eight bytes in `code`.
INLINE int x86_indirect_call(u64 code, int length) {
    return (code >> (64 - 8 * length) & 0x38ff) == 0x10ff;
}

// The instruction that ends the eight bytes in `code`.
INLINE enum call call_before(const struct arch *arch, u64 code) {
    if (arch->has_link_register) {
        u32 last = code >> 32;
        if ((last & 0xfefff000) == 0xd63f0000) // blr, with or without authentication
            return INDIRECT_CALL;
        return last >> 26 == 0x25 ? DIRECT_CALL : NO_CALL; // bl
    }
    if (x86_indirect_call(code, 2) || x86_indirect_call(code, 3) || x86_indirect_call(code, 4) ||
        x86_indirect_call(code, 6) || x86_indirect_call(code, 7))
        return INDIRECT_CALL;
    return (code >> 24 & 0xff) == 0xe8 ? DIRECT_CALL : NO_CALL;
}

// Checks a return address that no unwind information vouches for. `rule` is the one found there.
INLINE int is_plausible_caller(struct walker *w, const struct rule *rule) {
    u64 code;
    if (rule->kind == RULE_SIGNAL || rule->end == END_ROOT ||
        !host_read(w, w->cursor.pc - 8, &code))
        return 1;
    enum call call = call_before(host_arch(w), code);
    // A compiler cannot call generated code directly. A frame pointer that leads to such a call
    // belongs to a function in between, which would go missing.
    int compiled = rule->kind == RULE_CFA && !(rule->flags & INFERRED);
    if (call == DIRECT_CALL && compiled && w->cursor.origin == FROM_FRAME_POINTER)
        return 0;
    return call != NO_CALL;
}
