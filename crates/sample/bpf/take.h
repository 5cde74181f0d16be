// SPDX-License-Identifier: MIT OR Apache-2.0
// The walker's BPF host: takes the current task's stacks, and sends them.
#pragma once
#include "cgroups.h"
#include "changes.h"
#include "ring.h"
#include "tables.h"
#include "task.h"

// One program can interrupt another on its CPU, so each kind has its own scratch memory.
enum context {
    CONTEXT_TIMER,
    CONTEXT_SWITCH,
    CONTEXT_FORK,
    CONTEXT_SURVEY,
    CONTEXT_PROBE,
    CONTEXTS = CONTEXT_PROBE + 8,
};

struct walker {
    u64 is_claimed;
    u64 staged[MAX_SAVES];
    struct lookup lookup;
    struct descriptors descriptors;
    u64 has_new_function;
    struct reading reading;
    struct script_frame scripts[MAX_SCRIPT_FRAMES];
    // The rest is sent as it lies.
    struct sample_record sample;
    struct cursor cursor;
    u64 words[MAX_KERNEL_FRAMES + 2 * MAX_USER_FRAMES + MAX_RUNTIME_WORDS];
};

// Too large for a per-CPU map. User space gives it `config.contexts` slots for each CPU.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __type(key, u32);
    __type(value, struct walker);
} walkers SEC(".maps");

#define OUTLINED __noinline
#define LOOP(name, step)                                                                           \
    static long name##_once(u32 index, struct walker **w) {                                        \
        (void)index;                                                                               \
        return !step(*w);                                                                          \
    }                                                                                              \
    INLINE void name(struct walker *w, u32 limit) {                                                \
        bpf_loop(limit, name##_once, &w, 0);                                                       \
    }

#include "go.h"
#include "walk.h"

#include "scripts.h"

INLINE const struct arch *host_arch(struct walker *w) {
    (void)w;
    // The compiler must not assume the zeros that it sees. The verifier knows the real values.
    const struct arch *arch = (const struct arch *)&config.arch;
    barrier_var(arch);
    return arch;
}

INLINE int host_read(struct walker *w, u64 address, u64 *word) {
    (void)w;
    return bpf_probe_read_user(word, sizeof *word, (void *)address) == 0;
}

INLINE int host_defer(struct walker *w) {
    return !finish(w, END_MISS);
}

INLINE const struct rule *host_find_rule(struct walker *w, u64 address) {
    const struct rule *rule = look_up(&w->lookup, address);
    if (!rule)
        finish(w, END_MISS);
    return rule;
}

INLINE u64 words_used(struct walker *w) {
    u64 used = w->sample.kernel_frames + 2 * (u64)w->cursor.depth;
    barrier_var(used);
    return used;
}

INLINE int host_emit(struct walker *w, u64 address, u64 sp) {
    u64 at = words_used(w);
    if (w->cursor.depth >= MAX_USER_FRAMES || at > sizeof w->words / 8 - 2)
        return 0;
    w->words[at] = address;
    w->words[at + 1] = sp;
    return 1;
}

// Global, so that the verifier goes through the walker once.
__noinline int walk_frame(struct walker *w) {
    return w && walk_one_frame(w);
}

static long walk_next(u32 index, struct walker **w) {
    (void)index;
    return !walk_frame(*w);
}

// The current process's mappings, unless they have changed since user space wrote them.
INLINE const struct space *current_space(struct task_struct *task, u32 pid, u64 epoch) {
    const struct space *space = bpf_map_lookup_elem(&spaces, &pid);
    if (!space || space->epoch != epoch || space->as_of <= last_exec())
        return 0;
    // The ID may have been another process's.
    return task->group_leader->start_time < space->as_of ? space : 0;
}

// Spilled registers lie below the part of the stack that is copied.
static long load_spilled(u32 reg, struct walker **w) {
    struct cursor *c = &(*w)->cursor;
    u64 value;
    if (c->valid & c->spilled & bit(reg) && host_read(*w, c->reg[reg % REGISTERS], &value))
        set_register(*w, reg, EQUALS, value);
    return 0;
}

// Gives user space what it needs to finish the walk.
__noinline int hand_over(struct walker *w) {
    if (!w)
        return 0;
    struct walker *argument = w;
    bpf_loop(REGISTERS, load_spilled, &argument, 0);
    host_read(w, w->cursor.pc, &w->sample.code);
    u64 sp = stack_pointer(w);
    if (!sp)
        sp = w->cursor.reg[host_arch(w)->fp % REGISTERS];
    struct copy copy = {.slot = w->sample.slot, .time = w->sample.time};
    if (!copy_go_stacks(&copy, &w->cursor, sp))
        copy_stack(&copy, bpf_get_current_task_btf(), sp, w->cursor.thread_pointer);
    return 0;
}

// Walks the current task's user stack as far as the tables reach.
__noinline int walk_user_stack(struct walker *w) {
    struct task_struct *task = bpf_get_current_task_btf();
    volatile struct arena_header *header = arena_at(0, sizeof *header);
    if (!w || !header)
        return 0;
    start_cursor(&w->cursor, task);
    if (!has_user_stack(task))
        return finish(w, END_ROOT);
    begin_scripts(w);

    u64 epoch = header->epoch;
    const struct space *space = current_space(task, w->sample.pid, epoch);
    if (!space)
        return finish(w, END_MISS);
    start_lookup(&w->lookup, space);
    w->sample.mappings_as_of = w->lookup.space.as_of;
    struct walker *argument = w;
    bpf_loop(MAX_USER_FRAMES + 1, walk_next, &argument, 0);
    if (header->epoch == epoch)
        return 0;
    start_cursor(&w->cursor, task);
    begin_scripts(w);
    return finish(w, END_MISS);
}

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
    w->reading.present = 0;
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

// Adds what follows the walk. Returns whether user space should come at once.
INLINE int complete_sample(struct walker *w) {
    int has_new_function = append_scripts(w, words_used(w));
    if (w->cursor.end != END_MISS)
        return has_new_function;
    hand_over(w);
    return 1;
}

INLINE u64 sample_bytes(struct walker *w) {
    return sizeof w->sample + sizeof w->cursor + (words_used(w) + w->sample.runtime_words) * 8;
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
