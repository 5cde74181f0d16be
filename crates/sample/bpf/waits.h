// SPDX-License-Identifier: MIT OR Apache-2.0
// Waiting time. A thread's stack is taken when it leaves a CPU, and its wait is sent when it is
// back.
#pragma once
#include "follow.h"
#include "holds.h"
#include "take.h"

// Each followed thread has one of these while waits are timed.
// Times are zero where they do not apply.
struct timesheet {
    u64 off_since;
    // When it became runnable, if it is off its CPU.
    u64 woken;
    u64 on_since;
    // Running time before `on_since` that no sample accounts for yet.
    u64 ran;
    u32 pid;
    u32 tid;
    // A sample that is sent only if its wait turns out long enough.
    struct hold hold;
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct timesheet);
} timesheets SEC(".maps");

// From the kernel's linux/sched.h.
enum { TASK_RUNNING = 0, TASK_DEAD = 0x80 };

INLINE struct timesheet *timesheet_of(struct task_struct *task) {
    return bpf_task_storage_get(&timesheets, task, 0, 0);
}

// Allocates, so it must not be called under the scheduler's locks.
INLINE struct timesheet *new_timesheet(struct task_struct *task) {
    return bpf_task_storage_get(&timesheets, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

// A thread that has been reaped has no IDs left, so the last ones are kept.
INLINE void note_ids(struct timesheet *sheet, struct task_struct *task) {
    u32 pid = visible_id(task->group_leader), tid = visible_id(task);
    if (pid && tid) {
        sheet->pid = pid;
        sheet->tid = tid;
    }
}

INLINE void stop_running(struct timesheet *sheet, u64 now) {
    if (sheet->on_since)
        sheet->ran += now - sheet->on_since;
    sheet->on_since = 0;
}

// The running time that a sample of the current thread stands for: all since its last one.
INLINE u64 take_running_time(u64 now) {
    struct timesheet *sheet = timesheet_of(bpf_get_current_task_btf());
    if (!sheet)
        return 0;
    stop_running(sheet, now);
    u64 ran = sheet->ran;
    sheet->ran = 0;
    sheet->on_since = now;
    return ran;
}

// Sends the wait that ends now, if there is one. A thread's last record has its running time too.
// A function of its own, so that its record is off the stack during a walk.
static __noinline void settle(struct timesheet *sheet, struct arena_header *header, u64 now,
                              int is_last) {
    struct wait_record wait = {.type = RECORD_WAIT, .event = config.wait_event, .time = now};
    wait.pid = sheet->pid;
    wait.tid = sheet->tid;
    wait.since = sheet->off_since ? sheet->off_since : now;
    wait.woken = sheet->woken ? sheet->woken : now;
    wait.ran = is_last && config.times_running ? sheet->ran : 0;
    // User space has the wait's sample, and must hear that the wait is over, however short it was.
    int is_known = sheet->off_since && !sheet->hold.bytes;
    sheet->off_since = sheet->woken = 0;

    int is_long = now - wait.since >= config.min_wait;
    if (config.min_wait)
        release_sample(&sheet->hold, wait.since, is_long);
    if (!is_long) {
        __sync_fetch_and_add(&header->short_waits, now - wait.since);
        wait.since = wait.woken = now;
    }
    if ((wait.since != now || wait.ran || is_known) && !send(&wait, sizeof wait, 0))
        count_losses(config.wait_event, 1, 0);
}

// Sends the sample of a wait that has just begun, or holds it back. After a miss, its copy of the
// stack has been sent, and the next copy would take that one's place.
static __noinline void offer(struct timesheet *sheet, struct walker *w, int is_urgent) {
    if (!config.min_wait || is_urgent || w->cursor.end == END_MISS || !hold_sample(&sheet->hold, w))
        send_sample(w, is_urgent);
}

INLINE void leave_cpu(void *context, struct timesheet *sheet, int is_runnable) {
    struct walker *w = begin_sample(context, CONTEXT_SWITCH);
    if (!w)
        return;
    w->sample.event = config.wait_event;
    stop_running(sheet, w->sample.time);
    sheet->off_since = w->sample.time;
    sheet->woken = is_runnable ? w->sample.time : 0;
    walk_user_stack(w);
    offer(sheet, w, complete_sample(w));
}

INLINE int take_switch(u64 *arguments) {
    int is_preempted = arguments[0] & 1;
    struct task_struct *previous = (void *)arguments[1], *next = (void *)arguments[2];
    struct timesheet *leaving = timesheet_of(previous), *arriving = timesheet_of(next);
    struct arena_header *header = arena_at(0, sizeof *header);
    if (!header || !header->is_timing)
        return 0;
    if (arriving) {
        u64 now = bpf_ktime_get_ns();
        // The kernel did not report when it left, so its wait cannot be timed.
        if (arriving->on_since && !arriving->off_since)
            count_losses(config.wait_event, 1, 0);
        settle(arriving, header, now, 0);
        arriving->on_since = now;
    }
    if (!leaving)
        return 0;
    note_ids(leaving, previous);
    // The kernel did not report when it came back. Its wake-up is the last that is known of it.
    if (leaving->off_since) {
        leaving->on_since = leaving->woken ? leaving->woken : bpf_ktime_get_ns();
        settle(leaving, header, leaving->on_since, 0);
    }
    if (previous->__state & TASK_DEAD) {
        u64 now = bpf_ktime_get_ns();
        stop_running(leaving, now);
        settle(leaving, header, now, 1);
    } else {
        leave_cpu(arguments, leaving, is_preempted || previous->__state == TASK_RUNNING);
    }
    return 0;
}

SEC("tp_btf/sched_wakeup")
int waits_wakeup(u64 *arguments) {
    struct timesheet *sheet = timesheet_of((void *)arguments[0]);
    if (sheet && sheet->off_since && !sheet->woken)
        sheet->woken = bpf_ktime_get_ns();
    return 0;
}

SEC("tp_btf/sched_process_fork")
int waits_fork(u64 *arguments) {
    struct task_struct *parent = (void *)arguments[0], *child = (void *)arguments[1];
    struct arena_header *header = arena_at(0, sizeof *header);
    if (!header || !header->is_timing || !is_followed(parent) || !inherits(parent, child))
        return 0;
    struct timesheet *sheet = new_timesheet(child);
    if (sheet) {
        note_ids(sheet, child);
        sheet->off_since = sheet->woken = bpf_ktime_get_ns();
        // It has no stack yet, which this sample says.
        struct walker *w = new_sample(child, CONTEXT_FORK);
        if (w) {
            w->sample.time = sheet->off_since;
            w->sample.event = config.wait_event;
            w->cursor.depth = 0;
            w->cursor.end = END_ROOT;
            send_sample(w, 0);
        }
    }
    return 0;
}

// A container's processes are moved into its cgroup before they run their program.
SEC("tp_btf/sched_process_exec")
int waits_exec(void) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct arena_header *header = arena_at(0, sizeof *header);
    if (header && header->follows_all && is_followed(task))
        new_timesheet(task);
    return 0;
}

// Starts the clock of a thread that has not switched since timing began.
INLINE void open_timesheet(struct timesheet *sheet, struct task_struct *task) {
    struct walker *w = new_sample(task, CONTEXT_SURVEY);
    if (!w || sheet->on_since || sheet->off_since)
        return;
    // The field's width differs between kernels, and one for a single CPU has none.
    if (bpf_core_field_exists(task->on_cpu) && BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu)) {
        sheet->on_since = w->sample.time;
        return;
    }
    sheet->woken = task->__state == TASK_RUNNING ? w->sample.time : 0;
    sheet->off_since = w->sample.time;
    // Another task's memory cannot be read from here, so user space walks it where it sleeps.
    w->sample.event = config.wait_event;
    w->sample.is_asleep = 1;
    count_kernel_frames(w, bpf_get_task_stack(task, w->words, MAX_KERNEL_FRAMES * 8, 0));
    start_cursor(&w->cursor, task);
    send_sample(w, 0);
}

// Run by user space over all tasks, when timing begins and ends, and to catch up with those
// that have moved into or out of a cgroup.
SEC("iter/task")
int waits_survey(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    struct arena_header *header = arena_at(0, sizeof *header);
    if (!task || !header || !task->mm)
        return 0;
    int is_timed = header->is_timing && is_followed(task);
    struct timesheet *sheet = is_timed ? new_timesheet(task) : timesheet_of(task);
    if (!sheet)
        return 0;
    note_ids(sheet, task);
    if (is_timed) {
        open_timesheet(sheet, task);
    } else {
        u64 now = bpf_ktime_get_ns();
        stop_running(sheet, now);
        settle(sheet, header, now, 1);
        bpf_task_storage_delete(&timesheets, task);
    }
    return 0;
}
