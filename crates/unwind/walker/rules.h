// SPDX-License-Identifier: MIT OR Apache-2.0
// The step from a native frame to its caller, by the frame's rule.
#pragma once
#include "frame_pointer.h"
#include "host.h"

// Three quarters of _STK_LIM: see bprm_stack_limits in the kernel's fs/exec.c.
enum { MAX_ARGUMENT_BYTES = 6 << 20 };

INLINE int find_cfa(struct walker *w, const struct rule *rule, u64 *cfa) {
    u64 index = 0;
    if (rule->flags & AFTER_CLONE && !(get_register(w, 0, cfa) && (*cfa || finish(w, END_ROOT))))
        return 0;
    if (rule->flags & BASE_FROM_RUNTIME)
        *cfa = w->machine.base;
    else if (!get_register(w, rule->cfa_base, cfa) ||
             (rule->cfa_scale && !get_register(w, rule->cfa_index, &index)))
        return 0;
    *cfa += index * rule->cfa_scale + rule->cfa_offset;
    if ((rule->flags & CFA_IN_MEMORY) && !read_word(w, *cfa, cfa))
        return 0;
    *cfa += rule->cfa_addend;
    return 1;
}

INLINE int step_cfa(struct walker *w, const struct rule *rule) {
    const struct arch *arch = host_arch(w);
    u64 cfa;
    if (!find_cfa(w, rule, &cfa))
        return 0;

    // Every base is read before any register changes.
    for (int i = 0; i < MAX_SAVES && i < rule->save_count; i++) {
        const struct save *save = &rule->saves[i];
        u64 base = cfa;
        if (save->base != BASE_CFA && !get_register(w, save->base, &base))
            return 0;
        w->machine.scratch[i] = base + save->offset;
    }
    w->cursor.valid &= arch->callee_saved | bit(arch->return_address);
    set_register(w, arch->sp, EQUALS, cfa);
    for (int i = 0; i < MAX_SAVES && i < rule->save_count; i++)
        set_register(w, rule->saves[i].reg, rule->saves[i].how, w->machine.scratch[i]);
    return 1;
}

// Moves to the interrupted code, all of whose registers the kernel saved on the stack.
INLINE int step_signal(struct walker *w) {
    const struct arch *arch = host_arch(w);
    u64 sp, pc;
    if (!get_register(w, arch->sp, &sp) || !read_word(w, sp + arch->signal_pc, &pc))
        return 0;
#pragma GCC unroll 32
    for (int reg = 0; reg < REGISTERS; reg++) {
        u16 offset = arch->signal_registers[reg];
        set_register(w, reg, offset ? SAVED_AT : LOST, sp + offset);
    }
    w->cursor.pc = pc;
    w->cursor.pc_is_return = 0;
    return 1;
}

// Whether SP points at what the kernel lays out for a new program: a count, that many pointers to
// strings further up, and a null.
INLINE int is_at_arguments(struct walker *w) {
    u64 sp = stack_pointer(w), count, word;
    return host_read(w, sp, &count) && count - 1 < MAX_ARGUMENT_BYTES / 8 &&
           host_read(w, sp + 8, &word) && word - sp < MAX_ARGUMENT_BYTES &&
           host_read(w, sp + 8 + 8 * count, &word) && !word;
}

// Moves to the return address that a step has just recovered.
INLINE int take_return_address(struct walker *w, const struct rule *rule) {
    struct cursor *c = &w->cursor;
    u8 column = rule->return_column ?: host_arch(w)->return_address;
    if (!(c->valid & bit(column)))
        return finish(w, END_UNKNOWN_REGISTER);
    u64 address = c->reg[column % REGISTERS];
    if (c->spilled & bit(column) && !host_read_upwards(w, address, &address))
        return finish(w, END_UNREADABLE_MEMORY);
    c->valid &= ~bit(column);
    c->pc = address & ~c->pointer_auth_mask;
    c->pc_is_return = !(rule->flags & CALLER_INTERRUPTED);
    if (c->pc)
        return 1;
    // With a link register, a program's entry can leave by a tail call, as musl's does.
    if (host_arch(w)->has_link_register && is_at_arguments(w))
        return finish(w, END_ROOT);
    return finish(w, c->origin == FROM_RULE ? END_ZERO_RETURN_ADDRESS : END_NO_UNWIND_INFO);
}

// Whether the step to the current frame left its SP to be worked out.
INLINE int is_sp_in_doubt(struct walker *w) {
    return host_arch(w)->has_link_register && w->cursor.origin == FROM_FRAME_POINTER;
}

INLINE int apply_rule(struct walker *w, const struct rule *rule) {
    struct cursor *c = &w->cursor;
    switch (rule->kind) {
    case RULE_CFA:
        c->origin = rule->flags & INFERRED || is_sp_in_doubt(w) ? FROM_INFERRED_RULE : FROM_RULE;
        return step_cfa(w, rule) && take_return_address(w, rule);
    case RULE_FRAME_POINTER:
        return step_frame_pointer(w) && take_return_address(w, rule);
    case RULE_SIGNAL:
        c->origin = FROM_RULE;
        return step_signal(w);
    default:
        return finish(w, rule->end);
    }
}

OUTLINED int step_by_rule(struct walker *w) {
    if (!w)
        return STEP_DONE;
    const struct rule *rule = host_rule(w);
    struct machine *m = &w->machine;
    if (!rule)
        return finish(w, END_UNSUPPORTED_RULE);
    if (rule->flags & BASE_FROM_RUNTIME) {
        if (!m->has_asked_for_base) {
            m->has_asked_for_base = 1;
            m->runtime = rule->end;
            m->base = 0;
            return STEP_FIND_BASE;
        }
        if (!m->base)
            return finish(w, END_UNSUPPORTED_RULE);
    }
    if (!apply_rule(w, rule))
        return STEP_PASS;
    u8 sp_number = host_arch(w)->sp;
    u64 sp;
    if (w->cursor.valid & w->cursor.spilled & bit(sp_number)) {
        if (!get_register(w, sp_number, &sp))
            return STEP_PASS;
        set_register(w, sp_number, EQUALS, sp);
    }
    return STEP_FRAME;
}
