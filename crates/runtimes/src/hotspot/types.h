// SPDX-License-Identifier: MIT OR Apache-2.0
// What HotSpot's C and Rust share.
#pragma once
#include <types.h>

// The code cache is one heap, or three. A heap is cut into segments, and its map has a byte for
// each: zero where a block starts, and otherwise how many segments to step back.
struct hotspot_heap {
    u64 start, size, map;
};

enum {
    HOTSPOT_HEAPS = 3,
    // The fields of a `CodeBlob` lie in this many bytes.
    HOTSPOT_BLOB_BYTES = 96,
};

// Addresses in one process, and the offsets of fields.
struct hotspot_layout {
    struct hotspot_heap heaps[HOTSPOT_HEAPS];
    u64 segment_shift, block_header_bytes;
    u64 interpreter_start, interpreter_size;
    // Where Java code returns to when native code has called it.
    u64 call_stub_return;
    u64 blob_size, blob_header_size, blob_frame_size;
    // A compiled method is the blob whose header has `nmethod_bytes`.
    u64 nmethod_bytes, nmethod_compile_id, nmethod_original_pc, nmethod_stubs;
    // Two fields that give the handlers to which a deoptimized frame returns. They are addresses,
    // or 32-bit offsets from the blob.
    u64 nmethod_deopt_handlers, has_deopt_addresses;
    u64 method_const, const_pool, const_code_size, const_bytes, pool_holder, class_name;
    // The bits of a symbol's first word that never change: its length and a random hash.
    u64 symbol_mask;
    // How many words below its frame pointer an interpreted call keeps its bytecode pointer.
    u64 bytecode_slot;
    // The interpreter's registers. A method is entered with the last two.
    u64 bytecode_register, method_register, sender_sp_register;
    // The size of a `ContinuationEntry`, or zero if there are no virtual threads.
    u64 continuation_entry_bytes;
};

// What a script frame is, in its `detail`. Each native frame in the code cache gets exactly one.
enum hotspot_frame {
    // `function` is an `nmethod`, `stamp` its compile ID, and `position` an offset from it.
    HOTSPOT_COMPILED,
    // `function` is a `Method`, and `position` an index into its bytecode, or beyond that.
    HOTSPOT_INTERPRETED,
    // `function` is any other `CodeBlob`, and `stamp` its size.
    HOTSPOT_STUB,
    // Code that passes from one frame to the next, and belongs to neither.
    HOTSPOT_BETWEEN,
    // It stands for those frames of a virtual thread that are on the heap.
    HOTSPOT_FROZEN,
};

// A script frame's flag: its callee is a Java method, so it stands at a call.
enum hotspot_flag { HOTSPOT_CALLS_JAVA = 1 };
