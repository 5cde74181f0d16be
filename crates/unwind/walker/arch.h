// SPDX-License-Identifier: MIT OR Apache-2.0
// An architecture, as the data that the walker needs. The native walker is given either one. For
// BPF the choice is a constant, so the other one's code is left out.
#pragma once
#include "types.h"

struct arch {
    u8 sp;
    u8 fp;
    u8 return_address;
    u8 has_link_register;
    u32 callee_saved;
    // Where a signal frame keeps each register, from the trampoline's SP. Zero for none. The frame
    // is `struct rt_sigframe`, with the kernel's uapi/asm/sigcontext.h inside.
    u16 signal_registers[REGISTERS];
    u32 signal_pc;
};

static const struct arch X86_64 = {
    .sp = 7,
    .fp = 6,
    .return_address = 16,
    // rbx, rbp and r12 to r15.
    .callee_saved = 1 << 3 | 1 << 6 | 0xf << 12,
    .signal_registers = {144, 136, 152, 128, 112, 104, 120, 160, 40, 48, 56, 64, 72, 80, 88, 96},
    .signal_pc = 168,
};

static const struct arch ARM64 = {
    .sp = 31,
    .fp = 29,
    .return_address = 30,
    .has_link_register = 1,
    // x19 to x29, and x13 to x15. glibc's `vfork` and `rawmemchr` keep their return addresses in
    // those, across calls that they know to spare them. Only a rule that says so ever reads one in
    // a caller's frame.
    .callee_saved = 0x7ff << 19 | 7 << 13,
    .signal_registers = {312, 320, 328, 336, 344, 352, 360, 368, 376, 384, 392,
                         400, 408, 416, 424, 432, 440, 448, 456, 464, 472, 480,
                         488, 496, 504, 512, 520, 528, 536, 544, 552, 560},
    .signal_pc = 568,
};
