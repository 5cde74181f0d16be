// SPDX-License-Identifier: MIT OR Apache-2.0
// The walk of the current task's user stack, as far as the tables reach.
#pragma once
#include "changes.h"
#include "scripts.h"

// A walk that takes more steps than this ends as too deep. No sound process comes near it.
enum { MAX_STEPS = 1 << 20 };

// Puts the cursor on the task's registers.
OUTLINED int rewind_walk(struct walker *w) {
    if (!w)
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    start_cursor(&w->cursor, task);
    w->machine.slot = SLOTS;
    w->window_start = NO_WINDOW;
    if (!has_user_stack(task))
        return finish(w, END_ROOT);
    begin_scripts(w);
    return 1;
}

// Takes the current process's mappings, unless they have changed since user space wrote them.
OUTLINED int open_tables(struct walker *w) {
    volatile struct arena_header *header = arena_at(0, sizeof *header);
    if (!w || !header)
        return 0;
    u32 pid = w->sample.pid;
    const struct space *space = bpf_map_lookup_elem(&spaces, &pid);
    // The ID may have been another process's.
    if (!space || bpf_get_current_task_btf()->group_leader->start_time >= space->as_of)
        return host_defer(w, MISS_NO_MAPPINGS);
    if (space->as_of <= last_exec())
        return host_defer(w, MISS_CHANGED_MAPPINGS);
    if (space->epoch != header->epoch)
        return host_defer(w, MISS_TABLES_EMPTIED);
    start_lookup(&w->lookup, space);
    w->sample.mappings_as_of = w->lookup.space.as_of;
    return 0;
}

// If the tables were emptied during the walk, any of its frames can be wrong.
INLINE void host_check_walk(struct walker *w) {
    volatile struct arena_header *header = arena_at(0, sizeof *header);
    if (header && w->sample.mappings_as_of && header->epoch != w->lookup.space.epoch &&
        rewind_walk(w))
        host_defer(w, MISS_TABLES_EMPTIED);
}

#ifdef SPARE_ROOM
// Debug builds use up two calls of depth and 128 bytes of stack here. So any kernel that loads them
// shows that the walker has that much room to grow.
#define PADDED(name, inner)                                                                        \
    static __noinline int name(struct walker *w) {                                                 \
        u64 room[8];                                                                               \
        room[0] = 0;                                                                               \
        asm volatile("" : : "r"(room) : "memory");                                                 \
        return inner(w) + room[0];                                                                 \
    }
PADDED(take_step_padded, take_step)
PADDED(take_next_step, take_step_padded)
#else
#define take_next_step take_step
#endif
LOOP(take_steps, take_next_step)

// It is inlined to save a call of depth: Linux 6.1 allows eight, and 512 bytes of stack for all.
INLINE void walk_user_stack(struct walker *w) {
    if (rewind_walk(w))
        open_tables(w);
    start_machine(w);
    take_steps(w, MAX_STEPS);
    stop_machine(w);
}

// Starts the definition of a program that walks stacks.
//
// The verifier's time goes only on the runtimes in `config.runtimes`. When a process has another,
// ../src/bpf/wider.rs loads each such program again, and the one that is attached passes on to it.
#define WALKING_PROGRAM(section, name, pointer, context)                                           \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_PROG_ARRAY);                                                     \
        __uint(max_entries, 1);                                                                    \
        __uint(key_size, 4);                                                                       \
        __uint(value_size, 4);                                                                     \
    } wider_##name SEC(".maps");                                                                   \
    INLINE int name##_body(pointer context);                                                       \
    SEC(section) int name(pointer context) {                                                       \
        if (!config.is_wider)                                                                      \
            bpf_tail_call(context, &wider_##name, 0);                                              \
        return name##_body(context);                                                               \
    }                                                                                              \
    INLINE int name##_body(pointer context)
