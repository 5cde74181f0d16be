// SPDX-License-Identifier: MIT OR Apache-2.0
// The hooks that fill in changes.h. They run when a process is given addresses, and at `exec`.
//
// Unmapping needs no watching, since no code runs at an address until it is mapped again. Neither
// does a change of permissions, which leaves the same code in its place.
#pragma once
#include "changes.h"
#include "follow.h"

// Whether the current process's table has code between `start` and `end`.
INLINE int is_in_table(u64 start, u64 end) {
    u32 pid = visible_id(bpf_get_current_task_btf()->group_leader);
    const struct space *space = bpf_map_lookup_elem(&spaces, &pid);
    if (!space)
        return 0;
    u32 last = search_regions(space->regions, space->region_count, end - 1);
    const struct region *region = arena_at(last, sizeof *region);
    return region && region->start < end && start < region->end;
}

// The kernel has found free addresses for a mapping. Its arguments are their start and the request.
SEC("tp_btf/vm_unmapped_area")
int on_mapping(u64 *arguments) {
    struct changes *own = own_changes();
    if (!own || !is_followed(bpf_get_current_task_btf()))
        return 0;
    u64 start = arguments[0], end = start + ((struct vm_unmapped_area_info *)arguments[1])->length;
    // A recent mapping can be code that is on its way into the table.
    u64 settled = is_in_table(start, end) ? UNSETTLED : 0;
    for (u64 i = 0; i < RECENT_MAPPINGS; i++) {
        struct mapping *earlier = &own->recent[i];
        if (earlier->end <= start || end <= earlier->start)
            continue;
        settled = UNSETTLED;
        // A buffer that is mapped again and again must not push the others out.
        if (earlier->start == start && earlier->end == end) {
            earlier->settled = settled;
            return 0;
        }
    }
    own->recent[own->count++ % RECENT_MAPPINGS] = (struct mapping){start, end, settled};
    return 0;
}

// Runs after perf has recorded the program's mappings, so whoever reads its records later has them.
SEC("tp_btf/sched_process_exec")
int on_exec(void) {
    struct changes *own = own_changes();
    if (own)
        own->exec_time = bpf_ktime_get_ns();
    return 0;
}
