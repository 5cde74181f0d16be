// SPDX-License-Identifier: MIT OR Apache-2.0
// A task's place in the version 2 hierarchy of cgroups. From here its whole path shows, even after
// the task has exited, and whichever cgroup namespace unspool is in.
//
// ../build.rs sets KNOWS_CGROUPS. Without it, nothing is left that names the kernel's types.
#pragma once
#include "ring.h"

// The ID that each slot last announced. User space keeps the paths in the same slots.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, CGROUP_SLOTS);
    __type(key, u32);
    __type(value, u64);
} announced SEC(".maps");

INLINE struct cgroup *cgroup_of(struct task_struct *task) {
    return BPF_CORE_READ(task, cgroups, dfl_cgrp);
}

INLINE struct cgroup *parent_of(struct cgroup *cgroup) {
    return BPF_CORE_READ(cgroup, self.parent, cgroup);
}

INLINE int is_under_cgroup(struct task_struct *task, u64 id) {
    if (!KNOWS_CGROUPS)
        return 0;
    struct cgroup *cgroup = cgroup_of(task);
    for (u64 level = 0; level < CGROUP_LEVELS && cgroup; level++) {
        if (BPF_CORE_READ(cgroup, kn, id) == id)
            return 1;
        cgroup = parent_of(cgroup);
    }
    return 0;
}

// The ID of the current task's cgroup. Its path is sent first, unless it has been.
__noinline u64 announce_cgroup(void) {
    if (!KNOWS_CGROUPS)
        return 0;
    u64 id = bpf_get_current_cgroup_id();
    u32 slot = id % CGROUP_SLOTS;
    u64 *known = bpf_map_lookup_elem(&announced, &slot);
    if (!known || *known == id)
        return id;
    struct cgroup_record *record = bpf_ringbuf_reserve(&ring, sizeof *record, 0);
    if (!record)
        return id;
    record->type = RECORD_CGROUP;
    record->id = id;
    struct cgroup *cgroup = cgroup_of(bpf_get_current_task_btf());
    for (u64 level = 0; level < CGROUP_LEVELS; level++) {
        // Above the root, this fails and leaves an empty name.
        const char *name = BPF_CORE_READ(cgroup, kn, name);
        bpf_probe_read_kernel_str(record->names[level], CGROUP_NAME_BYTES, name);
        cgroup = parent_of(cgroup);
    }
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
    *known = id;
    return id;
}
