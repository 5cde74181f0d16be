// SPDX-License-Identifier: MIT OR Apache-2.0
// Finds the running fiber, in the VM's own lists of Ractors and threads.
//
// Those are the same under every C library and in a stripped file, unlike thread-local storage.
// Where a Ractor has its two links depends on the size of a mutex. But the main thread comes first
// in the list of the first Ractor, and that shows how far apart they are.
#pragma once
#include "objects.h"

OUTLINED int ruby_open_context(struct walker *w, u64 context) {
    if (CANNOT_RUN(w))
        return 0;
    RUBY_LOCALS(w);
    // A thread that is starting or ending has no stack.
    if (!host_read_block(w, context, words, 56) || !words[0])
        return 0;
    s->context = context;
    s->stack = words[0];
    s->stack_end = words[0] + 8 * words[1];
    s->top = s->frame = words[2];
    s->tag = words[3];
    s->thread = words[6];
    return 1;
}

// Opens the fiber that `thread` runs, if that is the current thread.
OUTLINED int ruby_open_thread(struct walker *w, u64 thread) {
    if (CANNOT_RUN(w))
        return 0;
    RUBY_LOCALS(w);
    u64 native = d->thread_native ? ruby_word(w, thread + d->thread_native) : thread;
    if (w->cursor.thread_pointer - ruby_word(w, native + d->thread_id) > d->pthread_distance)
        return 0;
    // One that has ended keeps its ID, which a later thread can get. But it has left the list.
    return ruby_word(w, ruby_word(w, thread) + 8) == thread &&
           ruby_open_context(w, ruby_word(w, thread + d->thread_context));
}

// Where the thread was last time. It is only a hint.
INLINE u64 *ruby_hint(struct walker *w) {
    return host_hint(w, mix(mix(w->reading.serial, THIS_RUNTIME), w->cursor.thread_pointer));
}

// Returns whether the lists have to be searched.
OUTLINED int ruby_start_search(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    RUBY_LOCALS(w);
    s->has_searched = 1;
    // For a thread that sleeps, user space gives its context plus one.
    if (w->cursor.thread_pointer & 1) {
        ruby_open_context(w, w->cursor.thread_pointer - 1);
        return 0;
    }
    if (!w->cursor.thread_pointer || ruby_open_thread(w, *ruby_hint(w)))
        return 0;
    u64 vm = ruby_word(w, d->vm);
    s->ractors = vm + RUBY_VM_RACTORS;
    s->ractor = ruby_word(w, s->ractors);
    s->link = ruby_word(w, ruby_word(w, vm + RUBY_VM_MAIN_THREAD) + 8);
    s->to_threads = s->link - s->ractor;
    return 1;
}

// Follows one link. Returns whether the search goes on.
OUTLINED int ruby_try_next_thread(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    RUBY_LOCALS(w);
    if (++s->links > RUBY_MAX_LINKS || !host_read(w, s->link, &s->link))
        return 0;
    if (s->link == s->ractor + s->to_threads) {
        s->ractor = ruby_word(w, s->ractor);
        s->link = s->ractor + s->to_threads;
        return s->ractor != s->ractors;
    }
    if (!ruby_open_thread(w, s->link))
        return 1;
    *ruby_hint(w) = s->link;
    return 0;
}
