// SPDX-License-Identifier: MIT OR Apache-2.0
// USDT probes: a program asks for its own stack, or hands over a message.
#pragma once
#include "follow.h"
#include "take.h"

// libbpf needs it only on kernels without cookies, which cannot run the walker.
#undef PT_REGS_IP
#define PT_REGS_IP(registers) 0
#include <stdbool.h>
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wsign-compare"
#include <bpf/usdt.bpf.h>
#pragma clang diagnostic pop

static __noinline u64 argument(void *registers, u64 number) {
    long value;
    bpf_usdt_arg(registers, number, &value);
    return value;
}

INLINE struct cookie cookie_of(u64 word) {
    union {
        u64 word;
        struct cookie cookie;
    } both = {word};
    return both.cookie;
}

// Whether the current thread is followed, and the recording has begun.
INLINE int is_recorded(void) {
    struct arena_header *header = arena_at(0, sizeof *header);
    return header && header->is_timing && is_followed(bpf_get_current_task_btf());
}

// A probe's program can be preempted by another thread's, so it claims its scratch memory.
static __noinline struct walker *claim_walker(u64 event, u64 weight, u64 key) {
    if (!is_followed(bpf_get_current_task_btf()))
        return 0;
    for (u64 context = CONTEXT_PROBE; context < CONTEXTS; context++) {
        struct walker *w = walker_of(context);
        if (w && __sync_val_compare_and_swap(&w->is_claimed, 0, 1) == 0) {
            start_sample(w, bpf_get_current_task_btf(), context);
            w->sample.event = event;
            w->sample.weight = weight;
            w->sample.key = key;
            if (config.names_cgroups)
                w->sample.cgroup = announce_cgroup();
            return w;
        }
    }
    count_losses(event, 1, weight);
    return 0;
}

// Walks, sends and gives back a walker, if one was claimed.
INLINE void take_stack(struct walker *w) {
    if (w) {
        walk_user_stack(w);
        send_sample(w, complete_sample(w));
        w->is_claimed = 0;
    }
}

// Its argument is the key, which comes back with the stack.
WALKING_PROGRAM("usdt", probes_stack, void *, registers) {
    take_stack(
        claim_walker(cookie_of(bpf_usdt_cookie(registers)).event, 0, argument(registers, 0)));
    return 0;
}

// Its arguments are the address and the length of the message.
SEC("usdt")
int probes_message(void *registers) {
    struct walker *w = claim_walker(cookie_of(bpf_usdt_cookie(registers)).event, 0, 0);
    if (!w)
        return 0;
    u64 address = argument(registers, 0), length = argument(registers, 1);
    barrier_var(length);
    w->sample.type = RECORD_MESSAGE;
    u8 *message = (u8 *)w + __builtin_offsetof(struct walker, cursor);
    if (length > MAX_MESSAGE_BYTES || bpf_probe_read_user(message, length, (void *)address) ||
        !send(&w->sample, sizeof w->sample + length, 0))
        count_losses(w->sample.event, 1, 0);
    w->is_claimed = 0;
    return 0;
}
