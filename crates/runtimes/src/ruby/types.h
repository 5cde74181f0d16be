// SPDX-License-Identifier: MIT OR Apache-2.0
// What Ruby's C and Rust share.
#pragma once
#include "slots.h"

// Addresses, and the offsets that differ between versions. All are the same on both architectures.
struct ruby_layout {
    // `ruby_current_vm_ptr`.
    u64 vm;
    // All the file's code.
    u64 text, text_size;
    // How far below the thread pointer a thread's `pthread_t` can lie.
    u64 pthread_distance;
    // Such as 304 for Ruby 3.4.
    u64 version;
    // The size of `rb_control_frame_t`.
    u64 frame_bytes;
    // From 3.2 a thread points at a native thread, and `thread_id` is an offset in that.
    u64 thread_native, thread_id, thread_context;
    // The flag of a singleton class and, from 3.3, where such a class has its one object.
    u64 singleton_flag, class_attached;
    // From 3.4, where the body of an iseq has the iseq that it is written in. Zero before that.
    u64 body_parent;
};

struct ruby_state {
    // The running fiber's `rb_execution_context_t`, and its thread. They are zero if there is none.
    u64 context, thread;
    // The bounds of its VM stack, its innermost control frame, and the one that is read next.
    u64 stack, stack_end, top, frame;
    // Its innermost `rb_vm_tag`, which lies on the machine stack.
    u64 tag;
    // While the thread is looked for: the head of the list of Ractors, the current one's link, how
    // far from that it has the head of its own list, and the current link in that list.
    u64 ractors, ractor, to_threads, link;
    // How many links of those lists, or of a chain of environments, have been followed.
    u64 links;
    // The frame that is being read.
    u64 pc, iseq, environment, frame_flags;
    // The last class and the last path, with their stamps.
    u64 owner, owner_stamp, path, path_stamp;
    // The code with which the interpreter would run the instruction at the innermost frame's PC.
    u64 next_handler;
    // Not zero if a frame has `jit_return`, which only YJIT sets.
    u64 jit_return;
    u8 has_searched, has_left_top, is_whole, padding[5];
};

// Offsets that no version has changed.
enum ruby_offset {
    RUBY_VM_RACTORS = 8,
    RUBY_VM_MAIN_THREAD = 40,
    // From 3.3, in a control frame.
    RUBY_FRAME_JIT_RETURN = 48,
    // In `rb_iseq_constant_body`. A stamp takes in all of the location.
    RUBY_BODY_PATH = 64,
    RUBY_BODY_LABEL = 80,
    RUBY_BODY_FIRST_LINE = 88,
    RUBY_BODY_STAMPED = 120,
    // From 3.3, a class's name. In 3.2 its instance variables, and in 3.1 its serial number.
    RUBY_CLASS_PATH = 152,
    RUBY_CLASS_VARIABLES = 32,
    // How much of the end of a string goes into a stamp.
    RUBY_STAMPED_BYTES = 64,
};

// In the first word of an object. The VM's internal objects have a second type in higher bits.
enum ruby_type {
    RUBY_TYPE_MASK = 0x1f,
    RUBY_CLASS = 2,
    RUBY_MODULE = 3,
    RUBY_STRING = 5,
    RUBY_ARRAY = 7,
    RUBY_INTERNAL_MASK = 0xf01f,
    RUBY_CREF = 0x101a,
    RUBY_SVAR = 0x201a,
    RUBY_METHOD_ENTRY = 0x601a,
    RUBY_ISEQ = 0x701a,
    // An array with this flag holds its items itself. A string with it does not hold its bytes.
    RUBY_EMBEDDING = 0x2000,
};

// In the first word of an iseq's body.
enum ruby_iseq_type { RUBY_ISEQ_RESCUE = 4, RUBY_ISEQ_ENSURE, RUBY_ISEQ_EVAL };

// In the word that a control frame's `ep` points at.
enum ruby_environment {
    RUBY_ENVIRONMENT_LOCAL = 2,
    RUBY_FRAME_FINISH = 0x20,
    RUBY_MAGIC_MASK = 0x7fff0001,
    RUBY_MAGIC_TOP = 0x44440001,
    RUBY_MAGIC_CFUNC = 0x55550001,
    RUBY_MAGIC_IFUNC = 0x66660001,
    RUBY_MAGIC_DUMMY = 0x79990001,
};

// How deeply blocks can be nested, and the most links of the lists of threads that are followed.
enum ruby_limit { RUBY_MAX_ENVIRONMENTS = 1024, RUBY_MAX_LINKS = 1 << 15 };

// A script frame's `function` is an iseq, its `position` counts words of bytecode, and its `sp` is
// the class that owns its method, or zero. These are its flags.
enum ruby_flag {
    // `function` is the ID of a method that is written in C, and `position` is its offset in
    // `text`.
    RUBY_IN_C = 1,
    // A call of `vm_exec` began with it.
    RUBY_ENTRY = 2,
    // It is the innermost control frame.
    RUBY_TOP = 4,
} BYTES;
