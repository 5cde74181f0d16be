// SPDX-License-Identifier: MIT OR Apache-2.0
// The BPF host's part in reading interpreters' frames.
#pragma once
#include "walker.h"

// Unlike a process's mappings, these stay in use when it maps more code: a miss must not cost the
// script frames. User space tells by their serial whether they were the right ones.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 16384);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, u32);
    __type(value, struct descriptors);
} interpreters SEC(".maps");

enum { SEEN_FUNCTIONS = 1 << 15, HINTS = 1 << 15 };

// Digests of the functions that user space has been woken for. A collision costs one more wake-up.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, SEEN_FUNCTIONS);
    __type(key, u32);
    __type(value, u64);
} seen SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, HINTS);
    __type(key, u32);
    __type(value, u64);
} hints SEC(".maps");

INLINE u64 *host_hint(struct walker *w, u64 key) {
    u32 slot = key % HINTS;
    u64 *hint = bpf_map_lookup_elem(&hints, &slot);
    // The verifier does not know that the slot exists.
    return hint ? hint : w->machine.scratch;
}

INLINE int host_emit_script(struct walker *w, const struct script_frame *frame) {
    u64 at = w->reading.count;
    barrier_var(at);
    if (at >= MAX_SCRIPT_FRAMES)
        return 0;
    w->scripts[at] = *frame;
    u64 digest = mix(mix(mix(w->reading.serial, frame->detail), frame->function), frame->stamp);
    u32 slot = digest % SEEN_FUNCTIONS;
    u64 *known = bpf_map_lookup_elem(&seen, &slot);
    if (known && *known != digest) {
        *known = digest;
        w->has_new_function = 1;
    }
    return 1;
}

// Call it whenever the cursor has been put on the task's registers.
__noinline int begin_scripts(struct walker *w) {
    if (!w)
        return 0;
    u32 pid = w->sample.pid;
    const struct descriptors *descriptors = bpf_map_lookup_elem(&interpreters, &pid);
    if (!descriptors)
        return 0;
    bpf_probe_read_kernel(&w->descriptors, sizeof w->descriptors, descriptors);
    w->has_new_function = 0;
    w->reading = (struct reading_head){.serial = w->descriptors.serial};
    for (u32 slot = 0; slot < SLOTS; slot++)
        w->reading.present |= host_has_runtime(w->descriptors.slots[slot].runtime) << slot;
    w->reading.present &= w->descriptors.present;
    return 0;
}

// Appends the script frames to a sample of `at` words. Returns whether user space should come at
// once: a name can be read only while its function, and its process, live.
__noinline int append_scripts(struct walker *w, u64 at) {
    if (!w || !w->reading.present)
        return 0;
    u64 count = w->reading.count;
    barrier_var(count);
    if (count > MAX_SCRIPT_FRAMES || at > sizeof w->words / 8 - MAX_RUNTIME_WORDS)
        return 0;
    // Only the states up to the last slot in use are sent.
    u64 slots = w->reading.present >> 2 ? 3 : w->reading.present >> 1 ? 2 : 1;
    u64 head = sizeof w->reading - (SLOTS - slots) * sizeof(struct state);
    bpf_probe_read_kernel(&w->words[at], head, &w->reading);
    bpf_probe_read_kernel(&w->words[at + head / 8], count * sizeof *w->scripts, w->scripts);
    w->sample.runtime_words = (head + count * sizeof *w->scripts) / 8;
    return w->has_new_function;
}
