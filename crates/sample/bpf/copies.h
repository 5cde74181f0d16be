// SPDX-License-Identifier: MIT OR Apache-2.0
// What is sent after a miss, so that user space can finish the walk.
#pragma once
#include "ring.h"
#include "walker.h"

enum { OTHER_STACK_BYTES = OTHER_STACK_PIECES * COPY_BYTES };

// For a runtime's `copy.h`: sends the memory from `start` to `end`, if there is room.
OUTLINED int host_copy(struct walker *w, u64 start, u64 end) {
    if (!w)
        return 0;
    u64 time = w->sample.time;
    struct copy copy = {w->sample.slot, time, piece_of(start), COPY_BYTES, time + OWN_STACK_PIECES};
    if (start < end && ring_used() <= config.ring_bytes / 4 * 3)
        bpf_loop((u32)((end - 1 - copy.next) / COPY_BYTES + 1) % (OWN_STACK_SPAN / COPY_BYTES),
                 copy_piece, &copy, 0);
    return 0;
}

#include "runtime_copies.h"

// Spilled registers lie below the part of the stack that is copied.
static long load_spilled(u32 reg, struct walker **w) {
    struct cursor *c = &(*w)->cursor;
    u64 value;
    if (c->valid & c->spilled & bit(reg) && host_read(*w, c->reg[reg % REGISTERS], &value))
        set_register(*w, reg, EQUALS, value);
    return 0;
}

OUTLINED int hand_over(struct walker *w) {
    if (!w)
        return 0;
    struct walker *argument = w;
    bpf_loop(REGISTERS, load_spilled, &argument, 0);
    host_read(w, w->cursor.pc, &w->sample.code);
    u64 sp = stack_pointer(w);
    if (!sp)
        sp = w->cursor.reg[host_arch(w)->fp % REGISTERS];
    struct copy copy = {.slot = w->sample.slot, .time = w->sample.time};
    if (!copy_for_runtimes(w, sp))
        copy_stack(&copy, bpf_get_current_task_btf(), sp, w->cursor.thread_pointer);
    return 0;
}
