// SPDX-License-Identifier: MIT OR Apache-2.0
// From the ticks of each CPU's timer to samples. See ../src/bpf/ticks.rs for the timers.
#pragma once
#include "follow.h"

struct ticker {
    // When the next tick should come, or zero before the first.
    u64 due;
    // The time that followed threads have had on this CPU, and that no sample stands for yet.
    u64 owed;
    u64 was_followed;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, struct ticker);
} tickers SEC(".maps");

// Returns how many ticks the kernel has left out before the one at `now`. It does so in silence
// when a walk lasts longer than a tick, when it throttles a timer, and when interrupts stay off.
INLINE u64 count_skipped(struct ticker *ticker, u64 now) {
    // A tick can be late but never early, so the earliest one shows the timer's phase.
    u64 due = ticker->due && ticker->due < now ? ticker->due : now;
    u64 skipped = (now - due) / config.tick;
    ticker->due = due + (skipped + 1) * config.tick;
    return skipped;
}

// Whether this tick takes a sample. A function of its own, so that its locals are off the stack
// during the walk.
__noinline int tick_is_sampled(void) {
    u32 only = 0;
    struct ticker *ticker = bpf_map_lookup_elem(&tickers, &only);
    if (!ticker)
        return 0;
    u64 skipped = count_skipped(ticker, bpf_ktime_get_ns());
    // A gap counts only between two ticks in followed threads. An idle CPU is often slow to wake.
    u64 ticks = ticker->was_followed ? 1 + skipped : 1;
    ticker->was_followed = is_followed(bpf_get_current_task_btf());
    if (!ticker->was_followed)
        return 0;
    ticker->owed += ticks * config.tick;
    u64 samples = ticker->owed / config.period;
    ticker->owed %= config.period;
    if (samples > 1)
        count_losses(config.timer_event, samples - 1, (samples - 1) * config.period);
    return samples > 0;
}
