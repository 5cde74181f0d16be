// SPDX-License-Identifier: MIT OR Apache-2.0
// The kernel's types, cut down to the fields in use. CO-RE finds their offsets at load time.
#pragma once
#include "types.h"

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
    unsigned int inum;
};

struct pid_namespace {
    struct ns_common ns;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

struct mm_struct {
    unsigned long end_code;
    unsigned long start_stack;
};

struct vm_unmapped_area_info {
    unsigned long length;
};

#if defined(__TARGET_ARCH_x86)
struct thread_struct {
    unsigned long fsbase;
};
#else
struct thread_struct {
    struct {
        unsigned long tp_value;
    } uw;
};
#endif

struct kernfs_node {
    const char *name;
    u64 id;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
};

struct css_set {
    struct cgroup *dfl_cgrp;
};

struct task_struct {
    unsigned int __state;
    unsigned int flags;
    struct css_set *cgroups;
    int on_cpu;
    struct mm_struct *mm;
    int pid;
    int tgid;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    u64 start_time;
    u64 self_exec_id;
    unsigned long sas_ss_sp;
    unsigned long sas_ss_size;
    struct thread_struct thread;
};

#pragma clang attribute pop

// The arguments of an iterator over tasks. libbpf searches all of the kernel's types for each of
// the structures above, so one whose layout is fixed is better here.
struct bpf_iter__task {
    void *meta;
    struct task_struct *task;
};

// The registers that a probe is given. Their layout is that of ptrace, and so is fixed.
#if defined(__TARGET_ARCH_x86)
struct pt_regs {
    u64 unused[10];
    u64 result;
    u64 fourth, third, second, first;
    u64 others[4];
    u64 sp;
    u64 ss;
};
#else
struct pt_regs {
    union {
        u64 first, result;
    };
    u64 second, third, fourth;
    u64 others[27];
    u64 sp;
    u64 pc, pstate;
};
#endif

// `struct bpf_perf_event_data`, whose header needs those of the architecture.
struct overflow {
    struct pt_regs registers;
    u64 period;
};
