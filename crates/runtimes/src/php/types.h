// SPDX-License-Identifier: MIT OR Apache-2.0
// What PHP's C and Rust share.
#pragma once
#include "slots.h"

struct php_range {
    u64 start, size;
};

// A variable or a constant. If `slot` is not zero, the loader has put `value` at that address.
struct php_loaded {
    u64 value, slot;
};

struct php_layout {
    // The address of `executor_globals`. In a thread-safe build it is that of their offset from the
    // thread's storage, a pointer to which lies `storage` bytes from the thread pointer.
    struct php_loaded globals, storage;
    u64 is_thread_safe;
    // The offset of `current_execute_data`.
    u64 globals_frame;
    // Where a function has `opcodes`, and by how many bits `last` is shifted in the word before.
    u64 function_opcodes, function_count_shift;
    // Where the VM keeps its frame and its opline. Zero if it has no registers of its own.
    u64 frame_register, opline_register;
    // The parts of `execute_ex`, the JIT's buffer, and `pcre2_jit_match`.
    struct php_range vm, vm_cold, jit, regex_caller;
    // On x86-64, how far above its SP the last of those has the arguments of a regular expression.
    u64 regex_arguments;
    // Whether the JIT's code runs in the frame of `execute_ex`, and is not called by it.
    u64 is_hybrid;
    // A return address at which `execute_ex` has its whole frame.
    u64 stand_in;
    // How far above SP that frame ends on x86-64, or has its frame record on arm64. And whether its
    // rule starts from the frame pointer.
    u64 vm_height, vm_has_frame_pointer;
};

struct php_state {
    // Whether the frames were looked for, and whether the outermost was reached.
    u64 was_read, is_whole;
    // `EG(bailout)`, which points into the C stack that the frames belong to.
    u64 bailout;
    // The VM's two registers in its innermost native frame. Zero if they are not known.
    u64 has_met_vm, vm_frame, vm_opline;
    // The two innermost frames that run a script, and the opline that the first one's line is from.
    u64 first_frame, second_frame, first_opline;

    // The next frame, and an earlier one. Meeting that again proves a loop.
    u64 next, landmark, frames;
    // The next generator of a chain of `yield from`.
    u64 generator;
    // The frame in hand.
    u64 frame, opline, flags;
    // Its function. `type` is zero if that could not be read.
    u64 function, type, name, class_name, file, first_line, opcodes, opcodes_size, stamp;
    // The stamp of the function that the last PHP_SOURCE is for.
    u64 source_stamp;
    // A search for a return address: the next slot of the stack, and how many are left.
    u64 slot, tries;
};

// The low bits of a script frame's flags say what it is, and what its fields hold:
//
//                  function        sp               position     detail
//     CODE         zero            zero             the line     a special opline
//     FUNCTION     its name        its class's      the line     a special opline
//     INTERNAL     its name        its class's
//     SOURCE                       a file's name    first line
//     UNREAD       the function    the opline
//
// Names are the addresses of strings. A SOURCE holds for each CODE and FUNCTION after it. A special
// opline has its opcode in the high byte, and its `extended_value` in the low one.
enum php_flag {
    PHP_CODE,
    PHP_FUNCTION,
    PHP_INTERNAL,
    PHP_SOURCE,
    // Part of the function is on a page that the process has not touched.
    PHP_UNREAD,
    // The bottom of a fiber. The frames that follow have resumed it.
    PHP_FIBER,
    PHP_KIND = 7,
    // It was called from C, and not by the VM.
    PHP_FROM_C = 8,
    PHP_HAS_THIS = 16,
    PHP_GENERATOR = 32,
    // A generator that waits in `yield from`. A run of these comes outermost first.
    PHP_DELEGATES = 64,
} BYTES;

// The offset of `bailout` in the globals.
enum { PHP_GLOBALS_BAILOUT = 416 };

// From Zend/zend_compile.h and Zend/zend_vm_opcodes.h.
enum zend_function_type {
    ZEND_INTERNAL_FUNCTION = 1,
    ZEND_USER_FUNCTION,
    ZEND_EVAL_CODE = 4
} BYTES;
enum zend_opcode {
    ZEND_INCLUDE_OR_EVAL = 73,
    ZEND_FRAMELESS_ICALL_0 = 204,
    ZEND_FRAMELESS_ICALL_3 = 207,
} BYTES;
