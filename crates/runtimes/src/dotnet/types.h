// SPDX-License-Identifier: MIT OR Apache-2.0
// What .NET's C and Rust share.
#pragma once
#include <types.h>

enum { DOTNET_IMAGE_LINKS = 4 };

// Addresses in one process, and the offsets that differ between releases.
struct dotnet_layout {
    // The top level of the tree that takes an address to its `RangeSection`.
    u64 code_map;
    // The runtime's own native code.
    u64 runtime_start, runtime_size;
    // A `Module` points to its `ReadyToRunInfo` from this offset, or from up to
    // `ready_to_run_slack` words further on.
    u64 module_ready_to_run, ready_to_run_slack;
    // The pointers that lead from a `Module` to its PE file. The list ends at a zero.
    u64 module_image[DOTNET_IMAGE_LINKS];
    // A module that the program has emitted has no file, and from .NET 9 has its metadata here.
    u64 module_metadata;
    u64 dynamic_name;
};

// Offsets that are the same in every known release. layout.rs compares them with the contract.
enum dotnet_offset {
    DOTNET_FRAGMENT_NEXT = 0,
    DOTNET_FRAGMENT_START = 8,
    DOTNET_FRAGMENT_END = 16,
    DOTNET_FRAGMENT_SECTION = 24,
    DOTNET_SECTION_START = 0,
    DOTNET_SECTION_END = 8,
    DOTNET_SECTION_FLAGS = 16,
    DOTNET_SECTION_MODULE = 32,
    DOTNET_SECTION_HEAP = 40,
    DOTNET_HEAP_BASE = 32,
    DOTNET_HEAP_MAP = 40,
    DOTNET_HEADER_METHOD = 24,
    DOTNET_HEADER_COUNT = 32,
    DOTNET_HEADER_FUNCTIONS = 36,
    DOTNET_INFO_HEADER = 16,
    DOTNET_INFO_COMPOSITE = 40,
    DOTNET_INFO_FUNCTIONS = 80,
    DOTNET_INFO_COUNT = 88,
    DOTNET_METHOD_TOKEN = 0,
    DOTNET_METHOD_CHUNK = 2,
    DOTNET_METHOD_FLAGS = 6,
    DOTNET_CHUNK_TYPE = 0,
    DOTNET_CHUNK_TOKENS = 18,
    DOTNET_CHUNK_BYTES = 24,
    DOTNET_TYPE_MODULE = 24,
    DOTNET_METADATA_BYTES = 4,
};

enum {
    // A method has this many bits of its row number, and its chunk has the rest.
    DOTNET_TOKEN_BITS = 12,
    // In a method's flags, all of these mean that it has a name and no row.
    DOTNET_IS_DYNAMIC = 7,
    // So much of such a name is used.
    DOTNET_NAME_BYTES = 256,
};

// Each native frame that is .NET's gives one script frame. The lower half of its `sp` is the index
// of the native frame, and the upper half is the lower half of its frame pointer. Its `flags` have
// one of the first four values, and any of the others.
enum dotnet_frame {
    // `function` is the code's `RealCodeHeader`, and `position` an offset into the code.
    DOTNET_JIT,
    // `function` is the image's `ReadyToRunInfo`, `stamp` an index into its table of functions, and
    // `position` an offset into the image.
    DOTNET_READY_TO_RUN,
    // Code that passes a call on.
    DOTNET_STUB,
    // The same, unless it is another compiler's code. The runtime does not list it.
    DOTNET_LIKELY_STUB,
    DOTNET_KIND = 3,
    // It is one of the exception handlers of a JIT's method, each of which is a function.
    DOTNET_IS_HANDLER = 4,
    // Its memory can be reused, so it has a `stamp`.
    DOTNET_IS_COLLECTIBLE = 8,
    // It was read some time after the sample.
    DOTNET_IS_LATE = 16,
    // Its position is a return address.
    DOTNET_IS_IN_CALL = 32,
} BYTES;
