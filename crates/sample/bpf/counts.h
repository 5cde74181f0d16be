// SPDX-License-Identifier: MIT OR Apache-2.0
// Stacks of counted events: perf's counters, tracepoints, and probes in a program's code.
//
// Without a period, each CPU takes every event at first, and then one in 2, 4, 8 and so on, so that
// it takes from about 600 to 2,500 stacks a second. An event is chosen by chance, and its weight is
// the inverse of that chance. So a rare event is counted exactly, and a frequent one without bias.
#pragma once
#include "probes.h"

enum { WINDOW_NANOSECONDS = 100000000, FEW_STACKS = 64, MANY_STACKS = 256, MAX_HALVINGS = 30 };

struct pace {
    u64 window_start;
    // The stacks in this window or, with a period, the events since the last stack.
    u64 count;
    u64 halvings;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, MAX_EVENTS);
    __type(key, u32);
    __type(value, struct pace);
} paces SEC(".maps");

// How many events this one stands for, which is zero if it is passed over.
__noinline u64 weigh_event(u32 event, u32 period) {
    struct pace *pace = bpf_map_lookup_elem(&paces, &event);
    if (!pace || !is_recorded())
        return 0;
    if (period == 1)
        return 1;
    if (period) {
        pace->count = (pace->count + 1) % period;
        return pace->count ? 0 : period;
    }
    u64 now = bpf_ktime_get_ns(), windows = (now - pace->window_start) / WINDOW_NANOSECONDS;
    if (windows) {
        u64 quiet = windows - (pace->count >= FEW_STACKS);
        *pace = (struct pace){now, 0, pace->halvings > quiet ? pace->halvings - quiet : 0};
    }
    u64 weight = 1ULL << pace->halvings;
    if (bpf_get_prandom_u32() & (weight - 1))
        return 0;
    if (++pace->count >= MANY_STACKS && pace->halvings < MAX_HALVINGS)
        *pace = (struct pace){now, 0, pace->halvings + 1};
    return weight;
}

// Starts the sample of an event that itself stands for `events`, unless it is passed over.
INLINE struct walker *begin_event(void *context, u64 events) {
    struct cookie cookie = cookie_of(bpf_get_attach_cookie(context));
    u64 weight = weigh_event(cookie.event, cookie.period);
    return weight ? claim_walker(cookie.event, weight * events, 0) : 0;
}

INLINE struct walker *with_kernel_frames(struct walker *w, void *context) {
    if (w)
        count_kernel_frames(w, bpf_get_stack(context, w->words, MAX_KERNEL_FRAMES * 8, 0));
    return w;
}

WALKING_PROGRAM("perf_event", counts_counter, struct overflow *, overflow) {
    take_stack(with_kernel_frames(begin_event(overflow, overflow->period), overflow));
    return 0;
}

WALKING_PROGRAM("tracepoint", counts_tracepoint, void *, context) {
    take_stack(with_kernel_frames(begin_event(context, 1), context));
    // Zero would hide the event from everyone else who traces it.
    return 1;
}

WALKING_PROGRAM("uprobe", counts_code, void *, registers) {
    take_stack(begin_event(registers, 1));
    return 0;
}
