// SPDX-License-Identifier: MIT OR Apache-2.0
// Sampled memory, from its allocation to its release.
//
// Each sampled block is in `alloc_blocks` for as long as it lives. So only the frees of those are
// sent, and if one cannot be sent, user space still finds out that the block has gone.
#pragma once
#include "probes.h"

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 1);
    __type(key, u64);
    __type(value, u8);
} alloc_blocks SEC(".maps");

// Set in the key of a block. A mapping's key is its address.
#define BLOCK_BIT (1ULL << 63)

// A key that is the same for no other block of any program, but for a chance of one in 2^63.
INLINE u64 block_key(u64 address) {
    struct task_struct *leader = bpf_get_current_task_btf()->group_leader;
    u64 program = (leader->start_time << 8) + leader->self_exec_id + ((u64)leader->tgid << 40);
    return (address + program * 0x9e3779b97f4a7c15) | BLOCK_BIT;
}

// Starts the sample of a block or a mapping, unless the ring has no room for it.
static __noinline struct walker *begin_allocation(u64 word, u64 key, u64 size) {
    struct cookie cookie = cookie_of(word);
    if (!is_recorded())
        return 0;
    // A small block's sample stands for about one period of bytes.
    u64 weight = size > cookie.period || !(key & BLOCK_BIT) ? size : cookie.period;
    u8 live = 1;
    // The last eighth of the ring is kept for releases.
    if (ring_used() > config.ring_bytes / 8 * 7 ||
        (key & BLOCK_BIT && bpf_map_update_elem(&alloc_blocks, &key, &live, BPF_ANY))) {
        count_losses(cookie.event, 1, weight);
        return 0;
    }
    return claim_walker(cookie.event, size, key);
}

// Sends a release. A lost one has the weight 1 if it is a range's, which nothing else remembers.
// With a new length, a block's release is taken back. Returns whether it was a sampled block.
__noinline int release(u32 event, u64 key, u64 length, u64 new_start, u64 new_length) {
    struct task_struct *task = bpf_get_current_task_btf();
    if (!is_recorded())
        return 0;
    // The map is a set, so any value will do.
    if (!length && (new_length ? bpf_map_update_elem(&alloc_blocks, &key, &key, BPF_ANY)
                               : bpf_map_delete_elem(&alloc_blocks, &key)))
        return 0;
    struct release_record record = {
        .type = RECORD_RELEASE,
        .event = event,
        .time = bpf_ktime_get_ns(),
        .pid = visible_id(task->group_leader),
        .tid = visible_id(task),
        .key = key,
        .length = length,
        .new_start = new_start,
        .new_length = new_length,
    };
    if (!send(&record, sizeof record, 0))
        count_losses(event, 1, length != 0);
    return !length;
}
