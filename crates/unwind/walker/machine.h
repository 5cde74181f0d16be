// SPDX-License-Identifier: MIT OR Apache-2.0
// The steps of a walk, and where one stands.
//
// A walk is one flat loop. Each round runs one step, which does a bounded piece of work and returns
// the next. So calls nest no deeper for a runtime's frames than for native ones.
//
//            ┌──────────────────── a runtime has moved the cursor ───────────┐
//            ▼                                                               │
//     ┌─► FRAME ── claimed ──► PASS ──► AT_FRAME ──► the runtime's own steps ┤
//     │      │                  │ ▲                                          │
//     │      ▼                  │ └─────────────── it has finished ──────────┘
//     └── BY_RULE ◄─────────────┘ no runtime is left
//            │
//            └─ no caller ──► PASS ──► AT_END, and own steps, for each runtime ──► DONE
#pragma once
#include "arch.h"
#include "slots.h"

enum step {
    // Gives the next runtime its turn. It is zero, which is what a function that fails returns.
    STEP_PASS,
    // Finds the rule of the frame at the cursor, checks the frame, and emits it.
    STEP_FRAME,
    // Moves the cursor to the caller by that rule.
    STEP_BY_RULE,
    STEP_DONE,
    // The rest go to a runtime. It claims the frame at the cursor, which has just been emitted.
    STEP_AT_FRAME,
    // The native walk has ended, in whatever way. After END_MISS, this is the last chance to read
    // the heap as it is at the moment of the sample. A resumed walk does not come here again.
    STEP_AT_END,
    // The frame's rule has BASE_FROM_RUNTIME. The runtime sets `base`, and returns STEP_BY_RULE.
    // It has no slot for this.
    STEP_FIND_BASE,
    // A runtime numbers its own steps from here.
    STEP_OWN,
};

enum { SCRATCH_WORDS = 16 };

struct machine {
    u8 step;
    // A bit for each slot that has yet to have its turn, at this frame or at the end.
    u8 waiting;
    u8 is_at_end;
    // Whose turn it is. `slot` is SLOTS before the first.
    u8 runtime;
    u8 slot;
    u8 has_asked_for_base;
    u64 base;
    // Any step can use these, until it returns.
    u64 scratch[SCRATCH_WORDS];
    // Those of `slot`. They are copied here so that a runtime finds them at a fixed place.
    struct descriptor descriptor;
    struct state state;
};
