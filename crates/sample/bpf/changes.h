// SPDX-License-Identifier: MIT OR Apache-2.0
// When each process last mapped code. Tables from before then are stale.
//
// Unmapping needs no watching: no code runs at an address until something is mapped there again.
#pragma once
#include "kernel.h"

enum { CHANGE_SLOTS = 1 << 14, PROT_EXEC = 4 };

// Processes that share a slot cause each other a miss, so nothing needs to be allocated or freed.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, CHANGE_SLOTS);
    __type(key, u32);
    __type(value, u64);
} changes SEC(".maps");

INLINE u64 *last_change(void) {
    u32 slot = (bpf_get_current_pid_tgid() >> 32) % CHANGE_SLOTS;
    return bpf_map_lookup_elem(&changes, &slot);
}

INLINE int note_change(void) {
    u64 *time = last_change();
    if (time)
        *time = bpf_ktime_get_ns();
    return 0;
}

// Runs after perf has recorded the mapping, so whoever reads perf's records later has it.
SEC("tp_btf/sys_exit")
int on_system_call(u64 *arguments) {
    struct pt_regs *regs = (struct pt_regs *)arguments[0];
    // mmap, mprotect and pkey_mprotect all take the protection third.
#if defined(__TARGET_ARCH_x86)
    u64 call = regs->orig_ax;
    int maps_code = (call == 9 || call == 10 || call == 329) && regs->dx & PROT_EXEC;
#else
    s32 call = regs->syscallno;
    int maps_code = (call == 222 || call == 226 || call == 288) && regs->regs[2] & PROT_EXEC;
#endif
    return maps_code ? note_change() : 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(void) {
    return note_change();
}
