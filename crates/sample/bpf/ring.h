// SPDX-License-Identifier: MIT OR Apache-2.0
// The way to user space, and the copies of stacks that take it after a miss.
#pragma once
#include "task.h"

// ../src/bpf/large_maps.rs replaces it with a larger one.
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1);
} ring SEC(".maps");

INLINE u64 ring_used(void) {
    return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
}

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, struct losses);
} losses SEC(".maps");

INLINE void count_losses(u64 event, u64 records, u64 weight) {
    u32 only = 0;
    struct losses *all = bpf_map_lookup_elem(&losses, &only);
    if (!all)
        return;
    barrier_var(event);
    struct loss *loss = &all->by_event[event % MAX_EVENTS];
    __sync_fetch_and_add(&loss->records, records);
    __sync_fetch_and_add(&loss->weight, weight);
}

// Returns whether the record fitted.
INLINE int send(void *record, u64 bytes, int is_urgent) {
    // A wake-up costs more than a walk, so user space is left to come round on its own timer.
    int wakes = is_urgent || ring_used() > config.ring_bytes / 8;
    return !bpf_ringbuf_output(&ring, record, bytes,
                               wakes ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

enum {
    // On a thread's own stack the end is known. Large frames have holes, which are passed over,
    // unless the compiler probes each page: rustc's own stack holds a frame of nearly 1 MiB.
    OWN_STACK_SPAN = 8 << 20,
    OWN_STACK_PIECES = 512,
    // An alternate stack, a fiber's or a goroutine's can lie in the middle of a heap.
    OTHER_STACK_PIECES = 32,
    // Below SP, where x86-64 leaf functions and epilogues still keep registers.
    RED_ZONE = 128,
    // Above the main thread's first SP: the pointers to arguments, by which a root can be known.
    ARGUMENT_POINTERS = 1024,
};

struct copy {
    u32 slot;
    u64 time;
    u64 next;
    // COPY_BYTES or its negative.
    s64 stride;
    // Counts down to `time`. From a constant, the verifier would follow each round of the loop.
    u64 budget;
};

static long copy_piece(u32 index, struct copy *copy) {
    (void)index;
    u64 address = copy->next, probe;
    copy->next += copy->stride;
    // A discarded record still takes up room, so holes are found first. Going down, the first
    // hole is the end.
    if (bpf_probe_read_user(&probe, sizeof probe, (void *)address))
        return copy->stride < 0;
    struct page_record *page = bpf_ringbuf_reserve(&ring, sizeof *page, 0);
    if (!page)
        return 1;
    page->type = RECORD_PAGE;
    page->slot = copy->slot;
    page->time = copy->time;
    page->address = address;
    if (bpf_probe_read_user(page->bytes, sizeof page->bytes, (void *)address))
        bpf_ringbuf_discard(page, BPF_RB_NO_WAKEUP);
    else
        bpf_ringbuf_submit(page, BPF_RB_NO_WAKEUP);
    // The last quarter of the ring is kept for samples.
    return --copy->budget == copy->time || ring_used() > config.ring_bytes / 4 * 3;
}

INLINE u64 piece_of(u64 address) {
    return address & -(u64)COPY_BYTES;
}

// Sends what the rest of a walk from `sp` can need.
INLINE void copy_stack(struct copy *copy, struct task_struct *task, u64 sp, u64 thread_pointer) {
    if (ring_used() > config.ring_bytes / 4 * 3)
        return;
    // C libraries put a thread's storage at the top of its stack.
    u64 top = task->pid == task->tgid ? task->mm->start_stack + ARGUMENT_POINTERS : thread_pointer;
    int on_alternate = sp - task->sas_ss_sp < task->sas_ss_size;
    int on_own = !on_alternate && top - sp < OWN_STACK_SPAN;

    copy->next = piece_of(sp - RED_ZONE);
    copy->stride = COPY_BYTES;
    copy->budget = copy->time + (on_own ? OWN_STACK_PIECES : OTHER_STACK_PIECES);
    u64 end = on_own         ? top
              : on_alternate ? task->sas_ss_sp + task->sas_ss_size
                             : sp + OTHER_STACK_PIECES * COPY_BYTES;
    u64 pieces = (end - copy->next) / COPY_BYTES + 1;
    bpf_loop(pieces < OWN_STACK_SPAN / COPY_BYTES ? pieces : OWN_STACK_SPAN / COPY_BYTES,
             copy_piece, copy, 0);
    if (on_own)
        return;

    // The walk may well come back to the thread's own stack.
    copy->next = piece_of(top);
    copy->stride = -COPY_BYTES;
    copy->budget = copy->time + OTHER_STACK_PIECES;
    bpf_loop(OTHER_STACK_PIECES, copy_piece, copy, 0);
}
