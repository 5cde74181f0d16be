// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only
// The sampler's programs.
#include "allocations.h"
#include "counts.h"
#include "probes.h"
#include "take.h"
#include "ticks.h"
#include "waits.h"
#include "wakers.h"
#include "watch.h"

// The kernel gives the helpers that read memory only to programs with a GPL-compatible licence.
char LICENSE[] SEC("license") = "Dual MIT/GPL";

WALKING_PROGRAM("perf_event", on_timer, void *, registers) {
    struct walker *w = tick_is_sampled() ? begin_sample(registers, CONTEXT_TIMER) : 0;
    if (w) {
        w->sample.event = config.timer_event;
        w->sample.weight = config.times_running ? take_running_time(w->sample.time) : config.period;
        walk_user_stack(w);
        send_sample(w, complete_sample(w));
    }
    // Zero keeps perf from writing a sample of its own.
    return 0;
}

WALKING_PROGRAM("tp_btf/sched_switch", waits_switch, u64 *, arguments) {
    return take_switch(arguments);
}

// Run by user space. The kernel finds one name far faster than it lists them all.
SEC("syscall")
int name_address(struct kernel_name *query) {
    u64 name[KERNEL_NAME_BYTES / 8] = {}, address = query->address;
    bpf_snprintf((char *)name, sizeof name, (char *)config.symbol_format, &address, sizeof address);
    __builtin_memcpy(query->name, name, sizeof name);
    return 0;
}
