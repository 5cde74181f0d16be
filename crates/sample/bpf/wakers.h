// SPDX-License-Identifier: MIT OR Apache-2.0
// The stack that ends each wait.
#pragma once
#include "waits.h"

// PF_KTHREAD in the kernel's linux/sched.h.
enum { KERNEL_THREAD = 0x200000 };

// Unlike `sched_wakeup`, this runs on the CPU that does the waking. That can be in an interrupt,
// which user space sees from the kernel's frames.
WALKING_PROGRAM("tp_btf/sched_waking", wakers_waking, u64 *, arguments) {
    struct task_struct *woken = (void *)arguments[0], *waker = bpf_get_current_task_btf();
    struct timesheet *sheet = timesheet_of(woken);
    if (!sheet || !sheet->off_since || bpf_ktime_get_ns() - sheet->off_since < config.min_wait)
        return 0;
    // Of a thread that is not recorded, only kernel frames are taken, in the name of the one it
    // wakes.
    int is_recorded = is_followed(waker) && visible_id(waker);
    struct walker *w = new_sample(is_recorded ? waker : woken, CONTEXT_WAKING);
    if (!w)
        return 0;
    u64 origin = is_recorded                    ? WAKER_RECORDED
                 : waker->flags & KERNEL_THREAD ? WAKER_KERNEL_THREAD
                                                : WAKER_OTHER_PROCESS;
    w->sample.event = config.waker_event;
    w->sample.key = origin << 32 | sheet->tid;
    count_kernel_frames(w, bpf_get_stack(arguments, w->words, MAX_KERNEL_FRAMES * 8, 0));
    if (is_recorded) {
        walk_user_stack(w);
        send_sample(w, complete_sample(w));
    } else {
        w->cursor.depth = 0;
        w->cursor.end = END_ROOT;
        send_sample(w, 0);
    }
    return 0;
}
