// SPDX-License-Identifier: MIT OR Apache-2.0
// What LuaJIT's C and Rust share. Unless a comment says otherwise, a member of a layout is an
// offset, from lj_obj.h, lj_frame.h or lj_jit.h.
#pragma once
#include "slots.h"

// In `lua_State`.
struct lua_thread_layout {
    u32 global, base, stack, limit, cframe;
};

// In the interpreter's frame on the C stack. arm64's frame pointer points at `record`.
struct lua_cframe_layout {
    u32 thread, pc, previous, results, record;
};

// In `GCproto`. `lines` has the first line and their number. Pointers to lines and names follow.
struct lua_proto_layout {
    u32 size, code_size, constants, constant_count, total_size, chunk_name, lines;
};

struct lua_layout {
    // The interpreter's code. From `exits` it leaves traces, and from `helpers` to `helpers_end`
    // lie ordinary functions.
    u64 start, exits, helpers, helpers_end, end;
    // All ones with GC64, where references are 8 bytes and a frame's header is two slots.
    u64 reference_mask;
    u32 reference_size, header_size;
    struct lua_thread_layout thread;
    struct lua_cframe_layout cframe;
    struct lua_proto_layout proto;
    // `traces` is zero without a compiler.
    u32 vm_state, jit_base, traces, trace_code, function_pc;
    // DWARF numbers: the frame's base, where it is kept across some calls, and the bytecode's PC.
    u8 base_register, kept_base_register, pc_register, padding[5];
};

struct lua_state {
    // The `global_State` of the trace that is running, if one is.
    u64 trace_owner;
    // After a miss: where the search of the stack stopped short, and whether it has found a thread.
    u64 searched_to;
    u8 has_searched;
    // That thread's saved base is taken on trust, until user space has found its registers.
    u8 was_mistaken;
    // The `enum lua_place` of the native frame in hand.
    u8 place, padding;
    u32 trusted_size;
    u64 trusted_stack, trusted_base;
    // The C frame of the native frame in hand, or zero.
    u64 entry;
    // The C frame that should come next, and the last one whose thread was read.
    u64 next_cframe, read_cframe;

    // The thread being read, and the frame that comes next. A PC points past its instruction.
    u64 thread, stack, limit;
    u64 cframe, base, pc;
    // The last function that was looked at. `proto` is zero for a C function.
    u64 function, proto, code_end;
    u64 stamped_proto, stamp;
    // What the stamp has yet to take in, downwards from an address and from an offset.
    u64 constant;
    u32 names_end;
    u16 constants_left, names_left;

    // Where a search of the stack ends.
    u64 search_end;
    // A search of the traces: the next number, how many are left to try, and the one found.
    u64 table, table_size, trace_number, traces_left, trace;
};

// A script frame's flags. Each thread's frames end with LUA_BOTTOM.
enum lua_kind { LUA_FUNCTION, LUA_C_FUNCTION, LUA_TRACE, LUA_NO_FUNCTION, LUA_BOTTOM } BYTES;
enum { LUA_NO_POSITION = 0x7fffffff };

enum lua_type {
    LUA_TYPE_STRING = 4,
    LUA_TYPE_THREAD = 6,
    LUA_TYPE_PROTO = 7,
    LUA_TYPE_FUNCTION = 8,
} BYTES;
