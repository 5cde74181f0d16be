// SPDX-License-Identifier: MIT OR Apache-2.0
// What interpreters share with Rust. ../../src/runtimes/layout.rs has the twins.
#pragma once
#include "../types.h"

enum { RUNTIMES = 2, DESCRIPTOR_WORDS = 32, STATE_WORDS = 24 };

// The interpreters of one process. A runtime gives its own words their meaning.
struct descriptors {
    // Tells apart the programs that a process ID has stood for. Never zero.
    u64 serial;
    // A bit for each runtime that has a descriptor.
    u64 present;
    u64 words[RUNTIMES][DESCRIPTOR_WORDS];
};

// A call of an interpreted function.
struct script_frame {
    // The function's identity, and a digest that changes when its memory is reused.
    u64 function;
    u64 stamp;
    // An address on the stack, within the native frame that runs this call.
    u64 sp;
    // Where the call stands in its function.
    u32 position;
    u8 runtime;
    // Like `position`, for the runtime to define.
    u8 flags;
    u16 padding;
};

// How the reading of one thread's script frames stands. The frames follow it, leaf first.
struct reading {
    // Those of the descriptors in use.
    u64 serial;
    u64 present;
    u32 count;
    // Why frames are missing, or END_NOT_YET.
    u8 end;
    // Set once user space has taken over a sample. Only a copy of the stack can be read then.
    u8 resumed;
    u16 padding;
    // Each runtime's own variables, which start as zeros.
    u64 state[RUNTIMES][STATE_WORDS];
};
