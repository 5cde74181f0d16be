// SPDX-License-Identifier: MIT OR Apache-2.0
// What user space needs, after a miss, to follow a Go thread from one of its stacks to another.
//
// A miss can come before anything is known of the process, so Go is recognized by its pointers.
#pragma once
#include "ring.h"
#include "runtimes/go.h"

#if defined(__TARGET_ARCH_x86)
enum { G_REGISTER = 14, G_IN_THREAD_STORAGE = -8 };
#else
enum { G_REGISTER = 28, G_IN_THREAD_STORAGE = 16 };
#endif

// Where releases have `curg` in `m`. A wrong guess costs a copy, and never a wrong frame.
enum { M_CURG_FIRST = 176, M_CURG_LAST = 208 };

INLINE u64 user_word(u64 address) {
    u64 word;
    bpf_probe_read_user(&word, sizeof word, (void *)address);
    return word;
}

// The `m` of `g`, if that is a goroutine: `m` starts with its `g0`, which points back to it.
INLINE u64 go_thread_of(u64 g) {
    u64 m = user_word(g + G_M);
    return m && user_word(user_word(m) + G_M) == m ? m : 0;
}

// Global, so that the verifier goes through it once.
__noinline int copy_range(u32 slot, u64 time, u64 start, u64 end) {
    struct copy copy = {slot, time, piece_of(start), COPY_BYTES, time + OWN_STACK_PIECES};
    if (start < end && ring_used() <= config.ring_bytes / 4 * 3)
        bpf_loop((u32)((end - 1 - copy.next) / COPY_BYTES + 1) % (OWN_STACK_SPAN / COPY_BYTES),
                 copy_piece, &copy, 0);
    return 0;
}

// Sends the part of `g`'s stack that is in use, as far as that is known. Returns whether `sp` is
// on that stack.
__noinline int copy_goroutine(u32 slot, u64 time, u64 g, u64 sp) {
    u64 low = user_word(g + G_STACK_LOW), high = user_word(g + G_STACK_HIGH);
    int is_current = sp - low < high - low;
    u64 start = is_current ? sp : user_word(g + G_SAVED_SP);
    // Code that a signal has interrupted has saved nothing.
    if (start - low >= high - low)
        start = high - low > OTHER_STACK_PIECES * COPY_BYTES
                    ? high - OTHER_STACK_PIECES * COPY_BYTES
                    : low;
    copy_range(slot, time, g, g + 128);
    copy_range(slot, time, start - RED_ZONE, high);
    return is_current;
}

// Returns whether the stack at `sp` was among those sent.
INLINE int copy_go_stacks(const struct copy *copy, const struct cursor *c, u64 sp) {
    u64 g = c->reg[G_REGISTER], m = go_thread_of(g);
    // C code has its own use for the register.
    if (!m)
        m = go_thread_of(g = user_word(c->thread_pointer + G_IN_THREAD_STORAGE));
    if (!m)
        return 0;
    copy_range(copy->slot, copy->time, m, m + M_CURG_LAST + 8);
    int is_sent = 0;
    u64 system = user_word(m), current = 0;
    for (int offset = M_CURG_FIRST; offset <= M_CURG_LAST && !current; offset += 8) {
        u64 candidate = user_word(m + offset);
        if (user_word(candidate + G_M) == m)
            current = candidate;
    }
    if (g != system && g != current)
        is_sent |= copy_goroutine(copy->slot, copy->time, g, sp);
    if (current)
        is_sent |= copy_goroutine(copy->slot, copy->time, current, sp);
    // On a thread that C started, the system stack reaches further than Go knows.
    copy_goroutine(copy->slot, copy->time, system, sp);
    return is_sent;
}
