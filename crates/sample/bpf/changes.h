// SPDX-License-Identifier: MIT OR Apache-2.0
// Where and when each process's code may have been replaced. A table from before then is stale
// there. watch.h takes these notes.
//
// They only turn a stack that would be cut short into a miss. User space checks every frame against
// perf's records, so a change that goes unnoticed here never gives a wrong frame.
#pragma once
#include "kernel.h"

enum { CHANGE_SLOTS = 1 << 12, RECENT_MAPPINGS = 8 };

// The time of a change that may still be under way.
#define UNSETTLED (~0ULL)

struct mapping {
    u64 start;
    u64 end;
    // A table knows of this mapping if it was made after this time. It is zero if the addresses
    // were not in use before, since then no table can be wrong about them.
    u64 settled;
};

struct changes {
    u64 exec_time;
    // Counts the mappings. The latest ones are kept.
    u64 count;
    struct mapping recent[RECENT_MAPPINGS];
};

// Processes that share a slot cause each other a miss, so nothing needs to be allocated or freed.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, CHANGE_SLOTS);
    __type(key, u32);
    __type(value, struct changes);
} changes SEC(".maps");

INLINE struct changes *own_changes(void) {
    u32 slot = (bpf_get_current_pid_tgid() >> 32) % CHANGE_SLOTS;
    return bpf_map_lookup_elem(&changes, &slot);
}

// When the current process began to run its program.
INLINE u64 last_exec(void) {
    struct changes *own = own_changes();
    return own ? own->exec_time : UNSETTLED;
}

// Whether the code from `start` to `end`, in which a walk has arrived, may be newer than `as_of`.
__noinline int has_changed(u64 start, u64 end, u64 as_of) {
    struct changes *own = own_changes();
    for (u64 i = 0; own && i < RECENT_MAPPINGS; i++) {
        struct mapping *mapping = &own->recent[i];
        if (mapping->settled < as_of || mapping->end <= start || end <= mapping->start)
            continue;
        // A loader reserves addresses first, and maps code into them later. Now that the code
        // runs, perf has recorded it.
        if (mapping->settled == UNSETTLED)
            mapping->settled = bpf_ktime_get_ns();
        return 1;
    }
    return 0;
}
