// SPDX-License-Identifier: MIT OR Apache-2.0
// Takes the current task's stacks, and sends them.
#pragma once
#include "cgroups.h"
#include "copies.h"
#include "labels.h"
#include "user_stack.h"

// Too large for a per-CPU map. User space gives it `config.contexts` slots for each CPU.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __type(key, u32);
    __type(value, struct walker);
} walkers SEC(".maps");

INLINE u32 slot_of(u32 context) {
    return bpf_get_smp_processor_id() * config.contexts + context;
}

INLINE struct walker *walker_of(u32 context) {
    u32 slot = slot_of(context);
    return bpf_map_lookup_elem(&walkers, &slot);
}

INLINE struct walker *start_sample(struct walker *w, struct task_struct *task, u32 context) {
    w->sample = (struct sample_record){
        .type = RECORD_SAMPLE, .slot = slot_of(context), .time = bpf_ktime_get_ns()};
    w->descriptors.present = w->reading.present = 0;
    w->sample.pid = visible_id(task->group_leader);
    w->sample.tid = visible_id(task);
    return w;
}

// Starts a sample of `task`, with no frames.
INLINE struct walker *new_sample(struct task_struct *task, enum context context) {
    struct walker *w = walker_of(context);
    return w ? start_sample(w, task, context) : 0;
}

INLINE void count_kernel_frames(struct walker *w, long bytes) {
    w->sample.kernel_frames = bytes > 0 ? (u64)bytes / 8 : 0;
}

// Starts a sample of the current task, with its kernel frames.
INLINE struct walker *begin_sample(void *registers, enum context context) {
    struct walker *w = new_sample(bpf_get_current_task_btf(), context);
    // A task outside unspool's PID namespace has no ID, and nothing of it can be read.
    if (!w || !w->sample.pid)
        return 0;
    count_kernel_frames(w, bpf_get_stack(registers, w->words, MAX_KERNEL_FRAMES * 8, 0));
    if (config.names_cgroups)
        w->sample.cgroup = announce_cgroup();
    return w;
}

// How much may gather in the ring before user space is woken for a missing rule.
enum { WAITING_BYTES = 256 << 10 };

// Adds what follows the walk. Returns whether user space should come at once.
INLINE int complete_sample(struct walker *w) {
    int has_new_function = append_scripts(w, words_used(w));
    append_labels(w);
    if (w->cursor.end != END_MISS)
        return has_new_function;
    hand_over(w);
    // A wake-up costs more than a few more misses do. A native walk that lacks only a rule comes
    // with all that it needs, so it can wait.
    return w->cursor.miss != MISS_NO_RULE || w->descriptors.present || ring_used() > WAITING_BYTES;
}

INLINE u64 sample_bytes(struct walker *w) {
    return sizeof w->sample + sizeof w->cursor + (words_used(w) + w->sample.runtime_words) * 8 +
           (u32)w->sample.labels * sizeof(struct label);
}

// Returns whether it was sent. If not, it is counted as lost.
INLINE int send_sample(struct walker *w, int is_urgent) {
    u64 bytes = sample_bytes(w);
    barrier_var(bytes);
    if (bytes <= sizeof w->sample + sizeof w->cursor + sizeof w->words &&
        send(&w->sample, bytes, is_urgent))
        return 1;
    count_losses(w->sample.event, 1, w->sample.weight);
    return 0;
}
