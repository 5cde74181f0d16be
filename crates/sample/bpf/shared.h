// SPDX-License-Identifier: MIT OR Apache-2.0
// What the BPF programs share with user space. Rust's types are generated from this file.
#pragma once
#include "slots.h"
#include "types.h"

enum {
    MAX_USER_FRAMES = 4096,
    MAX_KERNEL_FRAMES = 127,
    MAX_SCRIPT_FRAMES = 2048,
    MAX_RUNTIME_WORDS =
        (sizeof(struct reading_head) + MAX_SCRIPT_FRAMES * sizeof(struct script_frame)) / 8,
    // The unit in which stacks are copied. Every page size is a multiple of it.
    COPY_BYTES = 4096,
    ARENA_PAGE_BYTES = 4096,
    MAX_MESSAGE_BYTES = 16 << 10,
    CGROUP_SLOTS = 4096,
    CGROUP_LEVELS = 24,
    CGROUP_NAME_BYTES = 160,
    KERNEL_NAME_BYTES = 384,
    MAX_CHOSEN = 1024,
    MAX_EVENTS = 32,
    MAX_LABELS = 16,
};

// One program can interrupt another on its CPU, so each kind has its own scratch memory.
enum context {
    CONTEXT_TIMER,
    CONTEXT_SWITCH,
    CONTEXT_FORK,
    CONTEXT_SURVEY,
    CONTEXT_WAKING,
    CONTEXT_PROBE,
    CONTEXTS = CONTEXT_PROBE + 8,
};

// Set before loading.
struct config {
    // The inode of unspool's PID namespace, or zero in the first one.
    u64 pid_namespace;
    // unspool's own ID there.
    u64 own_pid;
    // Whether the processes that a followed thread starts are followed too.
    u64 follows_children;
    // The numbers of the events of the timer, of waits and of wakers. A probe has its own in its
    // cookie.
    u32 timer_event;
    u32 wait_event;
    u64 waker_event;
    // The nanoseconds that a sample stands for, and those between a timer's ticks, which are no
    // more.
    u64 period;
    u64 tick;
    u64 pointer_auth_mask;
    u64 ring_bytes;
    // Shorter waits, in nanoseconds, are only added up.
    u64 min_wait;
    // Whether each sample says how long its thread has run since the last one.
    u64 times_running;
    // Whether each sample says which cgroup its thread is in.
    u64 names_cgroups;
    // How many of `enum context` are in use.
    u64 contexts;
    // A bit for each runtime that the walker has, and whether it is a later copy with more of them.
    u64 runtimes;
    u64 is_wider;
    // "%ps". A format has to lie in read-only data, and this is all that there is.
    u8 symbol_format[8];
};

// What one event could not deliver.
struct loss {
    u64 records;
    u64 weight;
};

struct losses {
    struct loss by_event[MAX_EVENTS];
};

// The arena holds the tables. User space maps it, and fills it from the bottom up. Rule n lies at
// n * sizeof(struct rule), and this header takes the place of rule zero, which stands for none.
struct arena_header {
    // Raised before a full arena is emptied, which spoils the walks that are under way.
    u64 epoch;
    // The sum of the waits below `min_wait`.
    u64 short_waits;
    // Whether waits are being timed.
    u64 is_timing;
    // Whether every process but unspool is followed, and not only the marked threads.
    u64 follows_all;
    // If not zero, "every process" means those under the cgroup with this ID.
    u64 followed_cgroup;
    u64 padding[3];
};

// A process's executable mappings.
struct space {
    // Every change before this time is included.
    u64 as_of;
    u64 epoch;
    // The arena offset of an array of `struct region`, sorted.
    u32 regions;
    u32 region_count;
};

struct region {
    u64 start;
    u64 end;
    // The process address at which the file's first chunk starts.
    u64 base;
    // The arena offset of one word for each chunk: zero, or the offset of its rows. Those are a
    // count, and then words with an offset into the chunk above and a rule's number below.
    u32 chunks;
    // Without chunks, the rule for the whole region.
    u32 rule;
};

// Where a process keeps the labels of the goroutine that a thread runs.
struct label_source {
    // The offsets of `curg` in `m`, and of `labels` in `g`.
    u32 current;
    u32 labels;
    // Whether they are a slice, as from Go 1.24, and not a map.
    u32 is_list;
};

// The lengths are those of the whole texts, which can be longer than their room.
struct label {
    u32 key_length;
    u32 value_length;
    u8 key[64];
    u8 value[128];
};

// What a probe is told when it is attached.
struct cookie {
    u8 event;
    // For an allocator's probe, the event of its releases.
    u8 release_event;
    // For an allocator's function, one of `enum call_shape`.
    u16 shape;
    // The events, or the mean bytes, between two samples. Zero lets the program choose.
    u32 period;
};

// What an allocator's function does, and where its arguments are.
enum call_shape {
    CALL_MALLOC,
    CALL_CALLOC,
    CALL_REALLOC,
    CALL_MEMALIGN,
    CALL_POSIX_MEMALIGN,
    CALL_FREE,
    CALL_MMAP,
    CALL_MUNMAP,
    CALL_MREMAP,
};

enum record_type {
    RECORD_SAMPLE,
    RECORD_PAGE,
    RECORD_WAIT,
    RECORD_MESSAGE,
    RECORD_CGROUP,
    RECORD_RELEASE,
};

// A sampled block has been freed, or a range of addresses has been unmapped or moved.
struct release_record {
    u32 type;
    u32 event;
    u64 time;
    u32 pid;
    u32 tid;
    // The block's key, or the range's start.
    u64 key;
    // Zero for a block.
    u64 length;
    // Where the range has moved to, if its new length is not zero. A block with a new length is
    // still there, since the `realloc` that was to free it has failed.
    u64 new_start;
    u64 new_length;
};

// Who has ended a wait. A waker's sample has this in the upper half of its key.
enum waker { WAKER_RECORDED, WAKER_KERNEL_THREAD, WAKER_OTHER_PROCESS };

// The end of a wait, whose stack is in the sample with the time `since`.
struct wait_record {
    u32 type;
    u32 event;
    u64 time;
    u32 pid;
    u32 tid;
    u64 since;
    u64 woken;
    u64 ran;
};

// The names in a cgroup's path, innermost first, up to the first that is empty.
struct cgroup_record {
    u64 type;
    u64 id;
    u8 names[CGROUP_LEVELS][CGROUP_NAME_BYTES];
};

// A piece of stack. The pieces of a sample come before it.
struct page_record {
    u32 type;
    u32 slot;
    u64 time;
    u64 address;
    u8 bytes[COPY_BYTES];
};

// Followed by the walk's cursor, the kernel's frames, and then the cursor's `depth` user frames.
// A probe's message follows one too.
struct sample_record {
    u32 type;
    // Which scratch memory was used. No two samples use one at the same time.
    u32 slot;
    u64 time;
    u32 pid;
    u32 tid;
    // The number of its event, which gives the weight and the key their meanings.
    u32 event;
    // Whether only registers were taken, of a thread that user space is to walk where it sleeps.
    u32 is_asleep;
    u64 weight;
    u64 key;
    // With `names_cgroups`, the ID of the thread's cgroup.
    u64 cgroup;
    // The `as_of` of the mappings that the walk used.
    u64 mappings_as_of;
    // After a miss, the code at the cursor, which a stack copy lacks.
    u64 code;
    u32 kernel_frames;
    // The words after the user frames: none, or a `reading_head` and its script frames.
    u32 runtime_words;
    // How many of `struct label` come last.
    u64 labels;
};

// A question from user space, and room for the answer.
struct kernel_name {
    u64 address;
    u64 name[KERNEL_NAME_BYTES / 8];
};
