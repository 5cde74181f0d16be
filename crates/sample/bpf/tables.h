// SPDX-License-Identifier: MIT OR Apache-2.0
// Finding a mapping and a rule in the tables that ../src/bpf/tables.rs writes.
#pragma once
#include "changes.h"
#include "kernel.h"
#include "shared.h"

struct arena_page {
    u8 bytes[ARENA_PAGE_BYTES];
};

// ../src/bpf/large_maps.rs replaces it with a larger one.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, struct arena_page);
} arena SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 16384);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, u32);
    __type(value, struct space);
} spaces SEC(".maps");

// The object at `offset`. Its size is a power of two, and it is aligned to that.
INLINE void *arena_at(u32 offset, u32 size) {
    u32 index = offset / ARENA_PAGE_BYTES;
    struct arena_page *page = bpf_map_lookup_elem(&arena, &index);
    if (!page)
        return 0;
    u64 within = offset;
    barrier_var(within);
    return page->bytes + (within & (ARENA_PAGE_BYTES - size));
}

// `n` if a <= b, else zero, for values below 2^63. A branch here would double the verifier's
// work at each level of a search.
INLINE u32 if_not_above(u64 a, u64 b, u32 n) {
    s64 difference = b - a;
    barrier_var(difference);
    return n & ~(difference >> 63);
}

// The searches are global functions, which the verifier checks once and not for each caller.
// They count in 64 bits: Linux 6.1 forgets a narrower number once it is put on the stack.

// The offset of the last region that starts at or before `address`, or else of the first.
__noinline u32 search_regions(u32 first, u32 count, u64 address) {
    for (u64 level = 0; level < 16 && count > 1; level++) {
        u32 half = count / 2;
        struct region *middle = arena_at(first + half * sizeof *middle, sizeof *middle);
        if (!middle)
            break;
        first += if_not_above(middle->start, address, half * sizeof *middle);
        count -= half;
    }
    return first;
}

// The number of the rule at `offset` in the chunk whose rows are at `first`, or zero.
__noinline u32 search_rows(u32 first, u32 offset) {
    u32 *length = arena_at(first, 4);
    if (!length)
        return 0;
    u32 count = *length, key = offset << 16 | 0xffff;
    first += 4;
    for (u64 level = 0; level < CHUNK_BITS && count > 1; level++) {
        u32 half = count / 2;
        u32 *middle = arena_at(first + half * 4, 4);
        if (!middle)
            return 0;
        first += if_not_above(*middle, key, half * 4);
        count -= half;
    }
    u32 *row = arena_at(first, 4);
    return row ? *row & 0xffff : 0;
}

// The result of a search. Rows that are written never change, so it holds until the arena is
// emptied.
struct answer {
    u32 rows;
    u16 offset;
    u16 rule;
};

enum { ANSWERS = 1024 };

// One walk's view of the tables, with its last answers. The next frame is mostly in the same
// region, and in a recursion at the same address.
struct lookup {
    struct space space;
    struct region region;
    u64 address;
    u32 rule;
    // These outlast the walk, since the next one has mostly the same callers. By then the program
    // has pushed the rows out of the CPU's caches, and each step of a search has to wait for
    // memory.
    struct answer answers[ANSWERS];
};

INLINE void start_lookup(struct lookup *l, const struct space *space) {
    u64 epoch = l->space.epoch;
    l->space = *space;
    l->region.end = 0;
    l->address = l->rule = 0;
    // A read that fails leaves zeros, and BPF has no other `memset` for this much.
    if (l->space.epoch != epoch)
        bpf_probe_read_kernel(l->answers, sizeof l->answers, 0);
}

// The number of the rule at `distance` bytes from the first chunk of the current region, or zero.
INLINE u32 find_in_chunks(struct lookup *l, u64 distance) {
    u32 *word = arena_at(l->region.chunks + (distance >> CHUNK_BITS) * 4, 4);
    u32 rows = word ? *word : 0;
    if (!rows)
        return 0;
    u16 offset = distance;
    struct answer *answer = &l->answers[(rows / 4 + offset) % ANSWERS];
    if (answer->rows != rows || answer->offset != offset)
        *answer = (struct answer){rows, offset, search_rows(rows, offset)};
    return answer->rule;
}

INLINE int holds(const struct region *region, u64 address) {
    return region->start <= address && address < region->end;
}

enum lookup_result { IN_REGION, IN_NO_REGION, IN_CHANGED_REGION };

INLINE enum lookup_result look_up(struct lookup *l, u64 address) {
    if (address == l->address)
        return IN_REGION;
    if (!holds(&l->region, address)) {
        u32 offset = search_regions(l->space.regions, l->space.region_count, address);
        struct region *region = arena_at(offset, sizeof *region);
        if (!region || !holds(region, address))
            return IN_NO_REGION;
        if (has_changed(region->start, region->end, l->space.as_of))
            return IN_CHANGED_REGION;
        l->region = *region;
    }
    l->address = address;
    l->rule = l->region.chunks ? find_in_chunks(l, address - l->region.base) : l->region.rule;
    return IN_REGION;
}

// The rule at the address that was last looked up, or null if that is not loaded.
INLINE const struct rule *last_rule(const struct lookup *l) {
    return l->rule ? arena_at(l->rule * sizeof(struct rule), sizeof(struct rule)) : 0;
}
