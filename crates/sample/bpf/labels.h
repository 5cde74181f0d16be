// SPDX-License-Identifier: MIT OR Apache-2.0
// The labels that a Go program has given the running goroutine, with `pprof.Do`.
//
// They are copied at the moment of the sample. A service makes them anew for each request, so a
// moment later their memory can hold another request's.
#pragma once
#include "copies.h"

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 16384);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, u32);
    __type(value, struct label_source);
} labelled SEC(".maps");

// The start of `hmap` in Go's runtime/map.go, up to Go 1.23.
struct go_map {
    u64 count;
    u8 flags;
    u8 bucket_bits;
    u8 others[6];
    u64 buckets;
    u64 old_buckets;
};

// A bucket has eight tags, eight keys, eight values and a link. A lower tag marks an empty slot.
enum { GO_STRING = 16, BUCKET_SLOTS = 8, BUCKET_BYTES = 8 + 2 * 8 * GO_STRING + 8, FIRST_TAG = 5 };

// Copies the string whose header is at `address`. Returns its length, or -1.
INLINE s64 copy_string(u8 *to, u64 room, u64 address) {
    u64 header[2];
    if (bpf_probe_read_user(header, sizeof header, (void *)address) || header[1] >> 31)
        return -1;
    u64 length = header[1];
    barrier_var(length);
    if (length > room)
        length = room;
    return length && bpf_probe_read_user(to, length, (void *)header[0]) ? -1 : (s64)header[1];
}

// Appends the label whose key and value are the strings at these addresses.
OUTLINED int append_label(struct walker *w, u64 key, u64 value) {
    if (!w || w->sample.labels >= MAX_LABELS)
        return 0;
    u64 at = words_used(w) + w->sample.runtime_words + w->sample.labels * sizeof(struct label) / 8;
    barrier_var(at);
    if (at > (sizeof w->words - sizeof(struct label)) / 8)
        return 0;
    struct label *label = (struct label *)&w->words[at];
    s64 key_length = copy_string(label->key, sizeof label->key, key);
    s64 value_length = copy_string(label->value, sizeof label->value, value);
    label->key_length = key_length;
    label->value_length = value_length;
    w->sample.labels += key_length > 0 && value_length >= 0;
    return 0;
}

// An array of labels or of buckets.
struct go_array {
    struct walker *w;
    u64 start;
};

static long append_listed(u32 index, struct go_array *list) {
    u64 key = list->start + 2 * index * GO_STRING;
    append_label(list->w, key, key + GO_STRING);
    return 0;
}

// Each bucket counts for its own slots, and then for those of the bucket that it links to.
static long append_mapped(u32 index, struct go_array *buckets) {
    u64 bucket = buckets->start + index / (2 * BUCKET_SLOTS) * BUCKET_BYTES;
    if (index & BUCKET_SLOTS)
        bucket = go_word(buckets->w, bucket + BUCKET_BYTES - 8);
    u64 slot = index % BUCKET_SLOTS, key = bucket + 8 + slot * GO_STRING;
    if ((u8)go_word(buckets->w, bucket + slot) >= FIRST_TAG)
        append_label(buckets->w, key, key + BUCKET_SLOTS * GO_STRING);
    return 0;
}

// What the current thread's goroutine has as its labels, or zero.
INLINE u64 find_labels(struct walker *w, const struct label_source *source) {
    // Go keeps `g` in r14 or x28 and, for the time that C code runs, in thread-local storage.
    int is_arm64 = host_arch(w)->has_link_register;
    u64 g = 0, *registers = (u64 *)bpf_task_pt_regs(bpf_get_current_task_btf());
    bpf_probe_read_kernel(&g, sizeof g, &registers[is_arm64 ? 28 : 1]);
    u64 m = go_thread_of(w, g);
    if (!m)
        m = go_thread_of(w, go_word(w, w->cursor.thread_pointer + (is_arm64 ? 16 : -8)));
    u64 current = m ? go_word(w, m + source->current) : 0;
    return current && go_word(w, current + G_M) == m ? go_word(w, current + source->labels) : 0;
}

// Call it last, when the frames are in place.
OUTLINED int append_labels(struct walker *w) {
    u32 pid = w ? w->sample.pid : 0;
    const struct label_source *source = bpf_map_lookup_elem(&labelled, &pid);
    u64 labels = w && source ? find_labels(w, source) : 0;
    if (!labels || !source)
        return 0;
    struct go_array array = {w, go_word(w, labels)};
    struct go_map map;
    if (source->is_list) {
        u64 count = go_word(w, labels + 8);
        bpf_loop(count < MAX_LABELS ? count : MAX_LABELS, append_listed, &array, 0);
    } else if (!bpf_probe_read_user(&map, sizeof map, (void *)array.start) && map.bucket_bits < 4) {
        u32 slots = 2 * BUCKET_SLOTS << map.bucket_bits;
        array.start = map.buckets;
        bpf_loop(slots, append_mapped, &array, 0);
        // A map that is growing has some entries in its old buckets, and marks those that have
        // moved.
        array.start = map.old_buckets;
        bpf_loop(map.old_buckets ? slots / 2 : 0, append_mapped, &array, 0);
    }
    return 0;
}
