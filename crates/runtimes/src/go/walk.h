// SPDX-License-Identifier: MIT OR Apache-2.0
// The steps from Go's system stack back to a goroutine. assembly.rs makes their rules.
#pragma once
#include "runtime.h"
#include "types.h"

// The goroutine that `g`'s thread is running. `g` can also be the thread's system or signal stack.
INLINE int go_current_goroutine(struct walker *w, u64 g, u64 curg_offset, u64 *current) {
    u64 m, its_m;
    if (!read_word(w, g + G_M, &m) || !read_word(w, m + curg_offset, current) ||
        !read_word(w, *current + G_M, &its_m))
        return 0;
    // Assembly is free to keep something else in g's register.
    return its_m == m || finish(w, END_UNKNOWN_REGISTER);
}

// `GoBase` in assembly.rs says what the rule's two arguments are.
OUTLINED int go_find_base(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    const struct rule *rule = host_rule(w);
    u64 from, g, depth, *base = &w->machine.base;
    if (!rule || !get_register(w, rule->cfa_base, &from))
        return STEP_PASS;
    u64 offset = rule->cfa_index * 8;
    if (!rule->cfa_scale)
        return go_current_goroutine(w, from, offset, base) ? STEP_BY_RULE : STEP_PASS;
    // A callback can move the goroutine's stack, so `asmcgocall` keeps a depth and not an address.
    if (!read_word(w, from + offset, &g) ||
        !read_word(w, from + (rule->cfa_scale - 1) * 8, &depth) ||
        !read_word(w, g + G_STACK_HIGH, base))
        return STEP_PASS;
    *base -= depth;
    return STEP_BY_RULE;
}

INLINE int go_step(struct walker *w, int step) {
    return step == STEP_FIND_BASE ? go_find_base(w) : STEP_PASS;
}
