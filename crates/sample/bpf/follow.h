// SPDX-License-Identifier: MIT OR Apache-2.0
// Which threads are recorded. Timers and probes fire for any thread, so each asks here before it
// reads a register or a byte of memory.
//
// A chosen thread carries a mark, which it passes on to whatever it starts. A cgroup or the whole
// machine needs no marks.
#pragma once
#include "cgroups.h"
#include "tables.h"

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, u64);
} marks SEC(".maps");

// The IDs of the threads and processes that `mark_chosen` is to mark.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, MAX_CHOSEN);
    __type(key, u32);
    __type(value, u8);
} chosen SEC(".maps");

INLINE void mark(struct task_struct *task) {
    bpf_task_storage_get(&marks, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

INLINE int is_marked(struct task_struct *task) {
    return bpf_task_storage_get(&marks, task, 0, 0) != 0;
}

INLINE int is_followed(struct task_struct *task) {
    struct arena_header *header = arena_at(0, sizeof *header);
    if (!header || !header->follows_all)
        return is_marked(task);
    // The idle task has no ID, and neither has a task outside unspool's PID namespace.
    u32 pid = visible_id(task->group_leader);
    return pid && pid != config.own_pid &&
           (!header->followed_cgroup || is_under_cgroup(task, header->followed_cgroup));
}

// Whether `child` is followed if `parent` is. The command is a child of unspool's own.
INLINE int inherits(struct task_struct *parent, struct task_struct *child) {
    return config.follows_children || child->tgid == parent->tgid ||
           visible_id(parent->group_leader) == config.own_pid;
}

// Runs before the child does.
SEC("tp_btf/sched_process_fork")
int mark_child(u64 *arguments) {
    struct task_struct *parent = (void *)arguments[0], *child = (void *)arguments[1];
    if (is_marked(parent) && inherits(parent, child))
        mark(child);
    return 0;
}

// Run by user space over all tasks.
SEC("iter/task")
int mark_chosen(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    if (!task)
        return 0;
    u32 tid = visible_id(task), pid = visible_id(task->group_leader);
    if (bpf_map_lookup_elem(&chosen, &tid) || bpf_map_lookup_elem(&chosen, &pid))
        mark(task);
    return 0;
}
