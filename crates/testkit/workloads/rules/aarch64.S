// What arm64's unwind information leaves out or gets wrong, with the rules that it has to give.
// Nothing here is run.
#include "expect.inc"

// As in glibc's loader.
function _start
  expect "Complete"
  hint #34
  .cfi_undefined x30
  bl _start
end

.macro record name, height, size, rule, instruction:vararg
function \name
  expect "r31+0 r30=r30+0"
  sub sp, sp, #\size
  .cfi_def_cfa_offset \size
  stp x29, x30, [sp, #\height]
  .cfi_offset x29, \height - \size
  .cfi_offset x30, \height - \size + 8
  nop
  \instruction
  expect "\rule"
  blr x0
\name\()_returns:
  ldp x29, x30, [sp, #\height]
  .cfi_restore x29
  .cfi_restore x30
  add sp, sp, #\size
  .cfi_def_cfa_offset 0
  expect "r31+0 r30=r30+0"
  ret
end
.endm
record at_bottom, 0, 32, "r31+32 r29=[cfa-32] r30=[cfa-24] record+0", mov x29, sp
.globl at_top
record at_top, 80, 96, "r31+96 r29=[cfa-16] r30=[cfa-8] record+80", add x29, sp, #80
record elsewhere, 80, 96, "r31+96 r29=[cfa-16] r30=[cfa-8]", add x29, sp, #64
record not_pointed_to, 0, 32, "r31+32 r29=[cfa-32] r30=[cfa-24]", mov x28, sp

// Only an entry is a root from its start.
function becomes_root
  expect "r31+0 r30=r30+0"
  nop
  .cfi_undefined x30
  expect "Complete"
  nop
end

// Unlike x86-64's compilers, these say when a register has left its slot.
function signs_and_shrinks
  .cfi_negate_ra_state
  .cfi_def_cfa_offset 32
  .cfi_offset x19, -32
  nop
  .cfi_def_cfa_offset 16
  expect "r31+16 r19=[cfa-32] r30=r30+0"
  nop
end

function saves_them_apart
  .cfi_def_cfa_offset 32
  .cfi_offset x29, -32
  .cfi_offset x30, -16
  mov x29, sp
  expect "r31+32 r29=[cfa-32] r30=[cfa-16]"
  nop
end

// Described only for its calls, as by LLVM 14.
function only_for_calls
  expect "r31+0 r30=r30+0"
  sub sp, sp, #32
  expect "r31+32 r30=r30+0 inferred"
  str x30, [sp, #16]
  .cfi_def_cfa_offset 32
  .cfi_offset x30, -16
  expect "r31+32 r30=[cfa-16]"
  blr x0
  ldr x30, [sp, #16]
  add sp, sp, #32
  expect "r31+0 r30=r30+0 inferred"
  ret
end

// Unwind information that describes an epilogue is believed, whatever the code seems to do.
function described_throughout
  nop
  .cfi_def_cfa_offset 48
  expect "r31+48 r30=r30+0"
  nop
  .cfi_def_cfa_offset 0
  ret
end

// glibc's resolver does not count the pair that the PLT has pushed.
function resolves
  .cfi_offset x30, 8
  expect "r31+16 r30=[cfa-8]"
  sub sp, sp, #64
  .cfi_def_cfa_offset 64
  expect "r31+80 r30=[cfa-8]"
  add sp, sp, #80
  .cfi_def_cfa_offset -16
  expect "r31+0"
  br x16
  .cfi_def_cfa x29, 0
  expect "UnsupportedRule"
  nop
end

function jumps_to_buffer
  expect "r31+0 r30=r30+0"
  nop
  .cfi_def_cfa x0, 0
  .cfi_offset x30, 88
  expect "UnsupportedRule"
  br x30
end

function calls_through_ffi
  .cfi_def_cfa x29, 40
  .cfi_offset x29, -40
  .cfi_offset x30, -32
  blr x9
  .cfi_def_cfa sp, 40
  expect "r29+40 r29=[cfa-40] r30=[cfa-32]"
  mov x2, x29
  expect "r29+40 r29=[cfa-40] r30=[cfa-32]"
  ldp x29, x30, [x29]
  expect "r31+0"
  ret
end

.macro clones name, frame, padding, rule
function \name
  .cfi_def_cfa_offset \frame
  mov x8, #220
  svc #0
  expect "\rule"
  cmp x0, #0
  .fill \padding, 4, 0xd503201f
  ret
end
.endm
clones like_glibc, 0, 0, "r31+0 unless-new-thread"
clones with_a_frame, 16, 0, "r31+16 r30=r30+0"
clones at_length, 0, 40, "r31+0 r30=r30+0"

// It is not a common shape, and lies in two chunks.
function is_long
  .cfi_register x19, x0
  stp x29, x30, [sp, #-16]!
  .cfi_def_cfa_offset 16
  .cfi_offset x29, -16
  .cfi_offset x30, -8
  mov x29, sp
  .fill 17000, 4, 0xd503201f
  expect "r31+16 r19=r0+0 r29=[cfa-16] r30=[cfa-8] record+0"
  ldp x29, x30, [sp], #16
  .cfi_def_cfa_offset 0
  ret
end

// The rest are callers and callees for made-up stacks.
function root
  .cfi_undefined x30
  blr x0
in_root:
end

  nop
function ends_context
  nop
  mov x0, x19
  cbnz x0, leaf
  b root
end

function uses_x19
  .cfi_def_cfa x19, 16
  .cfi_offset x30, -16
  blr x0
needs_x19:
  nop
end

function leaf
  blr x0
in_leaf:
  ret
end
