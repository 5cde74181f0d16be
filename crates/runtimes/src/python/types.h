// SPDX-License-Identifier: MIT OR Apache-2.0
// What Python's C and Rust share.
#pragma once
#include "slots.h"

// Addresses, and the offsets of fields, which are the same on every 64-bit architecture.
struct python_layout {
    // `_PyRuntime.interpreters.head`. It is an offset until the layout is that of a process.
    u64 interpreters;
    // How far below the thread pointer a thread's `pthread_t` can lie.
    u64 pthread_distance;
    u64 minor_version;
    u64 interpreter_next, interpreter_threads;
    u64 thread_next, thread_id, thread_frame;
    // From 3.15, where a thread points at the sentinel that its frames end with. That looks like
    // an entry from C, but it lies in the thread's state and not on the C stack.
    u64 thread_sentinel;
    // In 3.11 and 3.12, `thread_frame` leads to a `_PyCFrame` with these fields.
    u64 cframe_frame, cframe_previous;
    u64 frame_previous, frame_code, frame_instruction, frame_owner;
    // How much of a frame has to be read for all of its fields here.
    u64 frame_bytes;
    u64 code_name, code_file, code_lines, code_first_line, code_instructions;
    // Where each thread has its own copy of the bytecode: the array of them, and the index into it.
    u64 code_copies, frame_copy;
    // Where a string or a `bytes` has its length, and where a string has its characters.
    u64 object_header, string_data;
};

struct python_state {
    u64 interpreter, thread, frame, sentinel;
    // The last thread state whose frames were read.
    u64 found;
    // In 3.11, the `_PyCFrame` that runs `frame`, the one before it, and the frame running there.
    u64 cframe, outer_cframe, outer_frame;
    // The last code object, and its stamp.
    u64 code, stamp;
    // An earlier frame. Meeting it again proves a loop.
    u64 landmark;
    // How many links of the lists of interpreters and threads have been followed.
    u64 links;
};

// The most that `frame_bytes` can be.
enum { PYTHON_FRAME_BYTES = 128 };

// From 3.12, a frame with this `owner` or a later one runs no code. It lies on the C stack.
enum python_owner { PYTHON_OWNED_BY_C = 3 } BYTES;

// A script frame's flag for such a frame. It gives the stack address for the frames before it.
enum python_flag { PYTHON_ENTRY = 1 } BYTES;
