// SPDX-License-Identifier: MIT OR Apache-2.0
// What Go's C and Rust share.
#pragma once

// Fields of `g` in Go's runtime/runtime2.go that no release has moved.
enum { G_STACK_LOW = 0, G_STACK_HIGH = 8, G_M = 48, G_SAVED_SP = 56, G_SAVED_PC = 64, G_SELF = 72 };
