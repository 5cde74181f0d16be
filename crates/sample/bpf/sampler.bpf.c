// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only
// The sampler's programs.
#include "take.h"

// The kernel gives the helpers that read memory only to programs with a GPL-compatible licence.
char LICENSE[] SEC("license") = "Dual MIT/GPL";

SEC("perf_event")
int on_timer(void *registers) {
    struct walker *w = begin_sample(registers, CONTEXT_TIMER);
    if (w) {
        walk_user_stack(w);
        send_sample(w);
    }
    // Zero keeps perf from writing a sample of its own.
    return 0;
}
