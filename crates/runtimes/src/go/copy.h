// SPDX-License-Identifier: MIT OR Apache-2.0
// What user space needs, after a miss, to follow a Go thread from one of its stacks to another.
//
// A miss can come before anything is known of the process, so Go is recognized by its pointers.
#pragma once
#include "runtime.h"
#include "types.h"

// Where releases have `curg` in `m`. A wrong guess costs a copy, and never a wrong frame.
enum { M_CURG_FIRST = 176, M_CURG_LAST = 208 };

INLINE u64 go_word(struct walker *w, u64 address) {
    u64 word = 0;
    host_read(w, address, &word);
    return word;
}

// The `m` of `g`, if that is a goroutine: `m` starts with its `g0`, which points back to it.
INLINE u64 go_thread_of(struct walker *w, u64 g) {
    u64 m = go_word(w, g + G_M);
    return m && go_word(w, go_word(w, m) + G_M) == m ? m : 0;
}

// Sends the part of `g`'s stack that is in use, as far as that is known. Returns whether `sp` is
// on that stack.
OUTLINED int go_copy_goroutine(struct walker *w, u64 g, u64 sp) {
    if (CANNOT_RUN(w))
        return 0;
    u64 low = go_word(w, g + G_STACK_LOW), high = go_word(w, g + G_STACK_HIGH);
    int is_current = sp - low < high - low;
    u64 start = is_current ? sp : go_word(w, g + G_SAVED_SP);
    // Code that a signal has interrupted has saved nothing.
    if (start - low >= high - low)
        start = high - low > OTHER_STACK_BYTES ? high - OTHER_STACK_BYTES : low;
    host_copy(w, g, g + 128);
    host_copy(w, start - RED_ZONE, high);
    return is_current;
}

OUTLINED int go_copy(struct walker *w, u64 sp) {
    if (CANNOT_RUN(w))
        return 0;
    int is_arm64 = host_arch(w)->has_link_register;
    u64 g = is_arm64 ? w->cursor.reg[28] : w->cursor.reg[14], m = go_thread_of(w, g);
    // C code has its own use for the register, so Go keeps `g` in thread-local storage too.
    if (!m)
        m = go_thread_of(w, g = go_word(w, w->cursor.thread_pointer + (is_arm64 ? 16 : -8)));
    if (!m)
        return 0;
    host_copy(w, m, m + M_CURG_LAST + 8);
    int is_sent = 0;
    u64 system = go_word(w, m), current = 0;
    for (int offset = M_CURG_FIRST; offset <= M_CURG_LAST && !current; offset += 8) {
        u64 candidate = go_word(w, m + offset);
        if (go_word(w, candidate + G_M) == m)
            current = candidate;
    }
    if (g != system && g != current)
        is_sent |= go_copy_goroutine(w, g, sp);
    if (current)
        is_sent |= go_copy_goroutine(w, current, sp);
    // On a thread that C started, the system stack reaches further than Go knows.
    go_copy_goroutine(w, system, sp);
    return is_sent;
}
