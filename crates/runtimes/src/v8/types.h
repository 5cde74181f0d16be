// SPDX-License-Identifier: MIT OR Apache-2.0
// What V8's C and Rust share.
#pragma once
#include <types.h>

// The offsets of fields from the start of their objects, and V8's numbers for types.
struct v8_layout {
    // If it is zero, so is all the rest, and frames are stepped through without being read.
    u64 is_known;
    u64 function_shared;
    u64 shared_script, shared_literal;
    // Where Sparkplug's code has its bytecode.
    u64 code_bytecode;
    u64 type_shared, type_script, type_debug_info, type_bytecode;
    u64 frame_internal, frame_regexp, frame_wasm;
    // How far above its frame pointer a regular expression's code has its last argument. If
    // `regexp_data` is not zero, that is a `RegExp` object, which has its data there.
    u64 regexp_argument, regexp_data;
    // The interpreter's registers, by their DWARF numbers.
    u64 bytecode_register, offset_register;
};

// Offsets that are the same in every known version.
enum v8_offset {
    V8_MAP_TYPE = 12,
    V8_SHARED_DATA = 8,
    V8_SCRIPT_ID = 64,
    V8_DEBUG_INFO_SCRIPT = 24,
    V8_VECTOR_SHARED = 24,
};

enum { V8_KEPT_REGISTERS = 16, V8_KEPT_WORDS = 8 };

struct v8_state {
    // Interrupted code may have no frame, and then its return address is in one of these registers,
    // or among these words from the top of the stack. On arm64 they are the upper 16 registers.
    u64 registers[V8_KEPT_REGISTERS];
    u64 words[V8_KEPT_WORDS];
    // The interpreter's offset register at that moment, if it belongs to the innermost frame.
    u64 live_offset;
    // The last map that was seen of each of these types.
    u64 shared_map, script_map, bytecode_map;
    // The last script, and its ID.
    u64 script, script_id;
};

// Each native frame that V8 claims gives one script frame, which describes the frame that FP points
// at. Its `sp` is the index of the native frame, and its `detail` is a digest of the code there.
// These are its `flags`.
enum v8_frame {
    // FP points at nothing of V8's, so the frame was left to the general rules.
    V8_FOREIGN,
    // It has a type and no function, or its slots have yet to be written.
    V8_STUB,
    // A call of a built-in function, such as `forEach`.
    V8_BUILTIN,
    // A call of JavaScript. `function` is its `SharedFunctionInfo`, and `stamp` has the script's ID
    // above the function's number in that script. If it is interpreted, `position` is not zero.
    V8_CALL,
    // A call whose function may have moved since the sample. If it is interpreted, `position` is
    // not zero, and `function` is its bytecode. `stamp` is that of whatever lies in its place now.
    V8_UNREAD_CALL,
    // `function` is the regular expression's data.
    V8_REGEXP,
    // `function` is the module's instance.
    V8_WASM,
} BYTES;
