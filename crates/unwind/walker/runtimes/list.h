// SPDX-License-Identifier: MIT OR Apache-2.0
// The runtimes, and the calls of their hooks. A runtime NAME defines three:
//
//   NAME_start(w)        before the native walk, with the cursor on the thread's registers.
//   NAME_frame(w, rule)  when a native frame has been emitted, with the cursor still on it.
//                        Returns an `enum stepped`. It also runs when user space resumes a walk.
//   NAME_end(w)          once, at the moment of the sample, however the native walk ended. After
//                        END_MISS this is the last chance to read anything but the stack.
#pragma once
#include "host.h"
#include "luajit.h"
#include "python.h"

// Each runtime's number and name. ../../src/runtimes/mod.rs has the same list.
#define EACH_RUNTIME(X) X(PYTHON, python) X(LUAJIT, luajit)

#define IS_PRESENT(number) (w->reading.present >> (number)&1)

// Starts a reading with `w->descriptors`.
INLINE void start_runtimes(struct walker *w) {
    w->reading =
        (struct reading){.serial = w->descriptors.serial, .present = w->descriptors.present};
#define X(number, name)                                                                            \
    if (IS_PRESENT(number))                                                                        \
        name##_start(w);
    EACH_RUNTIME(X)
#undef X
}

INLINE enum stepped step_runtimes(struct walker *w, const struct rule *rule) {
    enum stepped stepped = STEP_BY_RULE;
#define X(number, name)                                                                            \
    if (IS_PRESENT(number) && stepped == STEP_BY_RULE)                                             \
        stepped = name##_frame(w, rule);
    EACH_RUNTIME(X)
#undef X
    return stepped;
}

INLINE void end_runtimes(struct walker *w) {
#define X(number, name)                                                                            \
    if (IS_PRESENT(number))                                                                        \
        name##_end(w);
    EACH_RUNTIME(X)
#undef X
}
