// SPDX-License-Identifier: MIT OR Apache-2.0
// The walker's loop, which machine.h draws. Compiled for BPF and natively.
#pragma once
#include "rules.h"

// SP cannot be required to rise, since stacks get switched. This is Brent's cycle detection.
INLINE int is_looping(struct cursor *c, u64 sp) {
    if (sp && c->pc == c->landmark_pc && sp == c->landmark_sp)
        return 1;
    if ((c->depth & (c->depth - 1)) == 0) {
        c->landmark_pc = c->pc;
        c->landmark_sp = sp;
    }
    return 0;
}

// Lines up the runtimes that claim the frame at the cursor. No other is asked about it.
OUTLINED int find_claimants(struct walker *w, u64 is_generated) {
    if (!w)
        return 0;
    u64 pc = w->cursor.pc - w->cursor.pc_is_return;
    for (u32 slot = 0; slot < SLOTS; slot++) {
        const struct descriptor *d = &w->descriptors.slots[slot];
        if (pc - d->code_start >= d->code_size && !(is_generated && d->flags & CLAIMS_GENERATED))
            continue;
        if (w->reading.present >> slot & 1 && !(d->flags & IS_STARTING)) {
            w->reading.met |= 1 << slot;
            w->machine.waiting |= (d->flags / VISITS_FRAMES & 1) << slot;
        } else if (d->flags & CAN_RESUME && host_defer(w, MISS_NO_RUNTIME)) {
            return 0;
        }
    }
    return 1;
}

OUTLINED int open_frame(struct walker *w) {
    if (!w)
        return STEP_DONE;
    struct cursor *c = &w->cursor;
    w->machine.waiting = w->machine.has_asked_for_base = 0;
    // A call can be its function's last instruction, so a return address is looked up inside it.
    const struct rule *rule = host_find_rule(w, c->pc - c->pc_is_return);
    if (!rule || is_deferred(w, rule))
        return STEP_PASS;
    if (rule->flags & BASE_FROM_RUNTIME && !host_has_runtime(rule->end) &&
        host_defer(w, MISS_NO_RUNTIME))
        return STEP_PASS;
    if (w->descriptors.present && !find_claimants(w, rule->kind == RULE_FRAME_POINTER))
        return STEP_PASS;
    if (c->origin >= FROM_INFERRED_RULE && !is_plausible_caller(w, rule))
        return finish(w, c->end ?: END_NO_UNWIND_INFO);
    if (host_arch(w)->has_link_register && c->origin != FROM_RULE)
        arm64_recover_sp(w, rule);

    u64 sp = stack_pointer(w);
    if (is_looping(c, sp))
        return finish(w, END_LOOP);
    // A handler returns to the first byte of the signal trampoline, which no call precedes.
    u64 is_return = c->pc_is_return && rule->kind != RULE_SIGNAL;
    u64 is_vouched = c->origin == FROM_RUNTIME;
    if (!host_emit(w, c->pc | is_return << FRAME_RETURN_BIT | is_vouched << FRAME_VOUCHED_BIT, sp))
        return finish(w, END_TOO_DEEP);
    c->depth++;
    return w->machine.waiting ? STEP_PASS : STEP_BY_RULE;
}

// Puts the variables of the runtime that last had a turn back in its slot.
INLINE void leave_slot(struct walker *w) {
    for (u32 slot = 0; slot < SLOTS; slot++)
        if (slot == w->machine.slot)
            w->reading.states[slot] = w->machine.state;
}

OUTLINED int enter_slot(struct walker *w, u64 next) {
    if (!w)
        return 0;
    leave_slot(w);
    w->machine.slot = next;
    for (u32 slot = 0; slot < SLOTS; slot++) {
        if (slot == w->machine.slot) {
            w->machine.descriptor = w->descriptors.slots[slot];
            w->machine.state = w->reading.states[slot];
        }
    }
    return 0;
}

OUTLINED int pass_turn(struct walker *w) {
    if (!w)
        return STEP_DONE;
    struct machine *m = &w->machine;
    if (w->cursor.end && !m->is_at_end) {
        host_check_walk(w);
        m->is_at_end = 1;
        m->waiting = 0;
        for (u32 slot = 0; slot < SLOTS; slot++)
            m->waiting |= (w->descriptors.slots[slot].flags / VISITS_END & 1) << slot;
        m->waiting &= w->reading.resumed ? 0 : w->reading.present;
    }
    if (!m->waiting)
        return m->is_at_end ? STEP_DONE : STEP_BY_RULE;
    u64 slot = 0;
    while (slot < SLOTS - 1 && !(m->waiting >> slot & 1))
        slot++;
    m->waiting &= m->waiting - 1;
    if (slot != m->slot)
        enter_slot(w, slot);
    m->runtime = m->descriptor.runtime;
    return m->is_at_end ? STEP_AT_END : STEP_AT_FRAME;
}

// Call it once the cursor, the descriptors and the reading are in place.
INLINE void start_machine(struct walker *w) {
    w->machine.step = w->cursor.end ? STEP_PASS : STEP_FRAME;
    w->machine.is_at_end = 0;
    w->machine.slot = SLOTS;
}

// One round of the host's loop. Returns zero once the walk is done.
INLINE int take_step(struct walker *w) {
    int step = w->machine.step;
    if (step == STEP_FRAME)
        step = open_frame(w);
    if (step == STEP_BY_RULE)
        step = step_by_rule(w);
    else if (step > STEP_DONE)
        step = host_step_runtime(w, step);
    if (step == STEP_PASS)
        step = pass_turn(w);
    w->machine.step = step;
    return step != STEP_DONE;
}

// Call it after the loop, which a damaged process can keep going until the host's limit.
OUTLINED int stop_machine(struct walker *w) {
    if (!w)
        return 0;
    if (w->machine.step != STEP_DONE) {
        if (!w->machine.is_at_end)
            host_check_walk(w);
        w->reading.end = END_TOO_DEEP;
        w->cursor.end = w->cursor.end ?: END_TOO_DEEP;
    }
    leave_slot(w);
    return 0;
}
