// SPDX-License-Identifier: MIT OR Apache-2.0
// What the walker knows of a process's runtimes, and what they read of a thread. A process has a
// few slots, and each can hold any runtime. Rust's types are generated from this file.
#pragma once
#include "types.h"

enum { SLOTS = 3, DESCRIPTOR_WORDS = 48, STATE_WORDS = 32 };

enum descriptor_flag {
    // Besides its range of code, it claims all code whose rule is the frame pointer.
    CLAIMS_GENERATED = 1,
    // It gets STEP_AT_FRAME at each frame that it claims.
    VISITS_FRAMES = 2,
    // It gets STEP_AT_END.
    VISITS_END = 4,
    // It needs only the stack and its own metadata, so user space can do its work after a miss.
    CAN_RESUME = 8,
    // It is starting up, and has no words yet. With CAN_RESUME, the kernel leaves its frames to
    // user space, which asks for its descriptor again before each sample.
    IS_STARTING = 16,
} BYTES;

// One runtime in one process. An empty slot is all zeros.
struct descriptor {
    // The native code whose frames it claims.
    u64 code_start;
    u64 code_size;
    // Its number among all runtimes.
    u8 runtime;
    u8 flags;
    u8 padding[6];
    // The runtime gives these their meaning.
    u64 words[DESCRIPTOR_WORDS];
};

struct descriptors {
    // Changes whenever a slot passes to another runtime, or the process ID to another program.
    u64 serial;
    // A bit for each slot that is in use.
    u64 present;
    struct descriptor slots[SLOTS];
};

// A runtime's own variables during one walk. They start as zeros.
struct state {
    u64 words[STATE_WORDS];
};

// A call of a function that is not native, before it has a name.
struct script_frame {
    // The function's identity, and a digest that changes when its memory is reused.
    u64 function;
    u64 stamp;
    // An address on the stack, within the native frame that runs this call.
    u64 sp;
    // Where the call stands in its function.
    u32 position;
    // Like `position`, these two are for the runtime to define. A sample wakes user space if it has
    // a function, a stamp and a `detail` that have not been seen together.
    u16 detail;
    u8 flags;
    u8 slot;
};

// How the reading of one thread's script frames stands. The frames follow it, leaf first.
struct reading_head {
    // That of the descriptors in use.
    u64 serial;
    u32 count;
    // A bit for each slot that is being read, and for each whose code the walk has met.
    u8 present;
    u8 met;
    // Why frames are missing, or END_NOT_YET.
    u8 end;
    // Set once user space has taken over a sample. The thread has run on by then.
    u8 resumed;
    struct state states[SLOTS];
};
