// SPDX-License-Identifier: MIT OR Apache-2.0
// What the walker shares with Rust, whose types and constants are generated from this file.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int s32;
typedef long long s64;

#define INLINE static inline __attribute__((always_inline))
// Ends an enumeration whose values are stored as bytes, so that Rust's constants are bytes too.
#define BYTES __attribute__((packed))

// How a walk ended. ../src/end.rs explains the values from END_NO_UNWIND_INFO on.
enum end {
    END_NOT_YET,
    END_ROOT,
    // The kernel's tables lack a mapping or a rule, so user space takes over.
    END_MISS,
    END_NO_UNWIND_INFO,
    END_UNSUPPORTED_RULE,
    END_MISSING_FILE,
    END_UNREADABLE_MEMORY,
    END_UNKNOWN_REGISTER,
    END_ZERO_RETURN_ADDRESS,
    END_BAD_RETURN_ADDRESS,
    END_LOOP,
    END_TOO_DEEP,
    END_SHORT_COPY,
    END_UNKNOWN_MAPPING,
    END_STACK_LOST,
    END_NOT_SAMPLED,
    END_SCRIPT_NOT_READ,
    END_BAD_SCRIPT_FRAME,
    END_SCRIPT_GONE,
    END_UNSUPPORTED_RUNTIME,
    END_FROZEN_FRAMES,
} BYTES;

// The cause of END_MISS. ../src/miss.rs explains each.
enum miss {
    MISS_NO_MAPPINGS,
    MISS_CHANGED_MAPPINGS,
    MISS_NO_REGION,
    MISS_NO_RULE,
    MISS_TABLES_EMPTIED,
    MISS_NOT_RESIDENT,
    MISS_NO_RUNTIME,
} BYTES;

// Registers go by their DWARF numbers.
enum { REGISTERS = 32, BASE_CFA = REGISTERS, MAX_SAVES = 14 };

enum how { SAVED_AT, EQUALS, LOST } BYTES;

// Where the caller's `reg` is: at, or equal to, `base` plus `offset`.
struct save {
    u8 reg;
    u8 how;
    u8 base;
    u8 padding;
    s32 offset;
};

enum rule_kind { RULE_END, RULE_CFA, RULE_SIGNAL, RULE_FRAME_POINTER } BYTES;

enum rule_flag {
    CFA_IN_MEMORY = 1,
    // The caller was interrupted, so its address is not a return address.
    CALLER_INTERRUPTED = 2,
    // The rule comes from reading the code, so its result is checked.
    INFERRED = 4,
    // During a call, the frame pointer is `cfa_index` words above SP.
    HAS_FRAME_RECORD = 8,
    // If the first register is zero, the frame is a new thread's root.
    AFTER_CLONE = 16,
    // A runtime finds what the CFA is measured from. `end` is that runtime's number, and
    // `cfa_index` and `cfa_scale` are its to define.
    BASE_FROM_RUNTIME = 32,
} BYTES;

// How to get from a frame to its caller. The CFA is base + index * scale + offset or, with
// CFA_IN_MEMORY, the word there plus the addend.
struct rule {
    u8 kind;
    u8 end;
    u8 flags;
    u8 save_count;
    u8 cfa_base;
    u8 cfa_index;
    u8 cfa_scale;
    // If not zero, the register that gets the caller's address, so that the link register can keep
    // a value of its own.
    u8 return_column;
    s32 cfa_offset;
    s32 cfa_addend;
    struct save saves[MAX_SAVES];
};
_Static_assert(sizeof(struct rule) == 128, "the kernel's tables align a rule to its size");

// A file's rules come in chunks, each of which covers this many bits of addresses.
enum { CHUNK_BITS = 16 };

// How the current frame was reached, which says how far to trust it. The last two are guesses.
enum origin { FROM_RULE, FROM_RUNTIME, FROM_INFERRED_RULE, FROM_FRAME_POINTER } BYTES;

// A walk in progress. It stands on a frame that has not been emitted yet.
struct cursor {
    u64 pc;
    // A register whose `spilled` bit is set holds the address of its value. Most are never read.
    u64 reg[REGISTERS];
    u64 thread_pointer;
    u64 pointer_auth_mask;
    // An earlier frame. Meeting it again proves a loop.
    u64 landmark_pc;
    u64 landmark_sp;
    // After a step by the frame pointer: where the callee stood, and its frame record.
    u64 callee_pc;
    u64 callee_record;
    u32 valid;
    u32 spilled;
    u32 depth;
    u8 pc_is_return;
    u8 origin;
    u8 end;
    u8 miss;
};

// Bits that no user-space address has. In a frame's address, they say that it is a return address,
// and that a runtime has stepped to it.
enum { FRAME_RETURN_BIT = 63, FRAME_VOUCHED_BIT = 62 };

struct frame {
    u64 address;
    // Zero where unknown.
    u64 sp;
};
