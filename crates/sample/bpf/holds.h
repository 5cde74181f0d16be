// SPDX-License-Identifier: MIT OR Apache-2.0
// Holding a wait's sample back until it is known whether the wait is long enough to be sent.
//
// Nothing can be allocated under the scheduler's locks. So each thread has room for a small sample,
// and larger ones share three pools. A place there is needed only until its wait reaches
// `config.min_wait`: after that, whoever wants the place sends its sample.
#pragma once
#include "take.h"

enum {
    OWN_HOLD_BYTES = 2 << 10,
    SMALL_HOLD_BYTES = 8 << 10,
    MEDIUM_HOLD_BYTES = 32 << 10,
    LARGE_HOLD_BYTES = sizeof(struct walker) - __builtin_offsetof(struct walker, sample),
    // How many places of a pool are tried.
    HOLD_TRIES = 16,
};

// What `since` is when a place is empty, and while it is being read or written.
enum { PLACE_FREE, PLACE_BUSY };

// One thread's held sample.
struct hold {
    // Its size, which also tells where it is, or zero if there is none.
    u64 bytes;
    u32 place;
    u8 own[OWN_HOLD_BYTES];
};

// Defines a pool, `put_in_NAME` and `take_from_NAME`. A place is claimed by swapping its `since`,
// which otherwise is the time of the sample in it.
#define POOL(name, capacity, places)                                                               \
    struct name##_place {                                                                          \
        u64 since;                                                                                 \
        u64 bytes;                                                                                 \
        u8 sample[capacity];                                                                       \
    };                                                                                             \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_ARRAY);                                                          \
        __uint(max_entries, places);                                                               \
        __type(key, u32);                                                                          \
        __type(value, struct name##_place);                                                        \
    } waits_##name SEC(".maps");                                                                   \
                                                                                                   \
    INLINE void send_##name(struct name##_place *place) {                                          \
        u64 bytes = place->bytes;                                                                  \
        barrier_var(bytes);                                                                        \
        if (bytes > capacity || !send(place->sample, bytes, 0))                                    \
            count_losses(config.wait_event, 1, 0);                                                 \
    }                                                                                              \
                                                                                                   \
    /* Returns the number of the place that it took, or -1. */                                     \
    __noinline int put_in_##name(struct walker *w, u64 bytes) {                                    \
        for (u64 try = 0; w && try < HOLD_TRIES && bytes <= capacity; try++) {                     \
            u32 number = (w->sample.tid + try) % places, key = number;                             \
            struct name##_place *place = bpf_map_lookup_elem(&waits_##name, &key);                 \
            u64 since = place ? place->since : PLACE_BUSY;                                         \
            if (!is_available(since, w->sample.time) || !place ||                                  \
                __sync_val_compare_and_swap(&place->since, since, PLACE_BUSY) != since)            \
                continue;                                                                          \
            if (since != PLACE_FREE)                                                               \
                send_##name(place);                                                                \
            place->bytes = bytes;                                                                  \
            copy_sample(place->sample, capacity, w);                                               \
            (void)__sync_lock_test_and_set(&place->since, w->sample.time);                         \
            return number;                                                                         \
        }                                                                                          \
        return -1;                                                                                 \
    }                                                                                              \
                                                                                                   \
    /* Frees a place, and sends its sample if `is_wanted`, unless another thread has done that. */ \
    __noinline int take_from_##name(u32 number, u64 since, int is_wanted) {                        \
        struct name##_place *place = bpf_map_lookup_elem(&waits_##name, &number);                  \
        if (!place || __sync_val_compare_and_swap(&place->since, since, PLACE_BUSY) != since)      \
            return 0;                                                                              \
        if (is_wanted)                                                                             \
            send_##name(place);                                                                    \
        (void)__sync_lock_test_and_set(&place->since, PLACE_FREE);                                 \
        return 0;                                                                                  \
    }

// The size is checked next to its use: Linux 6.1 forgets its bounds once it is put on the stack.
INLINE void copy_sample(u8 *place, u64 capacity, struct walker *w) {
    u64 bytes = sample_bytes(w);
    barrier_var(bytes);
    if (bytes <= capacity)
        bpf_probe_read_kernel(place, bytes, &w->sample);
}

INLINE int is_available(u64 since, u64 now) {
    return since == PLACE_FREE || (since != PLACE_BUSY && since + config.min_wait <= now);
}

POOL(small, SMALL_HOLD_BYTES, 512)
POOL(medium, MEDIUM_HOLD_BYTES, 64)
POOL(large, LARGE_HOLD_BYTES, 16)

// Returns whether there was room for the sample.
INLINE int hold_sample(struct hold *hold, struct walker *w) {
    u64 bytes = sample_bytes(w);
    barrier_var(bytes);
    int place = 0;
    if (bytes <= OWN_HOLD_BYTES)
        bpf_probe_read_kernel(hold->own, bytes, &w->sample);
    else if (bytes <= SMALL_HOLD_BYTES)
        place = put_in_small(w, bytes);
    else if (bytes <= MEDIUM_HOLD_BYTES)
        place = put_in_medium(w, bytes);
    else
        place = put_in_large(w, bytes);
    hold->place = place;
    hold->bytes = place < 0 ? 0 : bytes;
    return place >= 0;
}

// Lets go of the sample that was taken at `since`, and sends it if it `is_wanted`.
INLINE void release_sample(struct hold *hold, u64 since, int is_wanted) {
    u64 bytes = hold->bytes;
    hold->bytes = 0;
    barrier_var(bytes);
    if (bytes > MEDIUM_HOLD_BYTES) {
        take_from_large(hold->place, since, is_wanted);
    } else if (bytes > SMALL_HOLD_BYTES) {
        take_from_medium(hold->place, since, is_wanted);
    } else if (bytes > OWN_HOLD_BYTES) {
        take_from_small(hold->place, since, is_wanted);
    } else if (bytes && is_wanted) {
        // Merged, the checks are made on a copy, and Linux 6.1 learns nothing of `bytes`.
        barrier_var(bytes);
        if (bytes > OWN_HOLD_BYTES || !send(hold->own, bytes, 0))
            count_losses(config.wait_event, 1, 0);
    }
}
