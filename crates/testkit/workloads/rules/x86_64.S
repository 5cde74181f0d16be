// Unwind information of every kind, with the rules that it has to give. Nothing here is run.
#include "expect.inc"
#define RETURN r16=[cfa-8]
#define TEXT(...) #__VA_ARGS__
#define STRING(...) TEXT(__VA_ARGS__)
#define EXPECT(...) expect STRING(__VA_ARGS__)

function _start
  EXPECT(Complete)
  call *%rax
end

// The same instructions at other distances, of each length of encoding.
.macro pushes name, gap
function \name
  EXPECT(r7+8 RETURN)
  push %rbx
  .cfi_def_cfa_offset 16
  .cfi_offset %rbx, -16
  .fill \gap, 1, 0x90
  EXPECT(r7+16 r3=[cfa-16] RETURN)
  sub $72032, %rsp
  .cfi_def_cfa_offset 72048
  .cfi_escape 0x2e, 0x90, 0x01  // DW_CFA_GNU_args_size
  EXPECT(r7+72048 r3=[cfa-16] RETURN)
  add $72032, %rsp
  .cfi_def_cfa %rsp, 16
  pop %rbx
  .cfi_def_cfa_offset 8
  // Compilers do not say that rbx has left its slot.
  EXPECT(r7+8 RETURN)
  ret
end
  EXPECT(none)
  int3
.endm
pushes near, 0
pushes further, 100
pushes far, 300
pushes in_two_chunks, 70000

function remembers
  push %rbp
  .cfi_def_cfa_offset 16
  .cfi_offset %rbp, -16
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  .rept 6
  .cfi_remember_state
  .endr
  EXPECT(r6+16 r6=[cfa-16] RETURN)
  leave
  .cfi_def_cfa %rsp, 8
  EXPECT(r7+8 RETURN)
  nop
  .cfi_restore %rbp
  ret
  .cfi_restore_state
  EXPECT(r6+16 r6=[cfa-16] RETURN)
  ud2
end

// A leaf can save a register below SP, where it has never been.
function uses_red_zone
  mov %rbx, -8(%rsp)
  .cfi_offset %rbx, -16
  EXPECT(r7+8 r3=[cfa-16] RETURN)
  ret
end

function every_location
  nop
  .cfi_register %rbx, %r8
  .cfi_escape 0x14, 6, 2              // DW_CFA_val_offset
  .cfi_undefined %r12
  .cfi_same_value %r13
  .cfi_escape 0x10, 14, 2, 0x76, 24   // DW_CFA_expression: rbp + 24
  .cfi_escape 0x16, 15, 2, 0x23, 32   // DW_CFA_val_expression: the CFA + 32
  // No caller needs a scratch register or a vector.
  .cfi_offset %rcx, -24
  .cfi_offset 32, -32
  .cfi_offset 35, -32
  EXPECT(r7+8 r3=r8+0 r6=cfa-16 r12=lost r14=[r6+24] r15=cfa+32 RETURN)
  // Its rows are read again for the next chunk.
  .fill 70000, 1, 0x90
  .cfi_escape 0x16, 14, 3, 0x73, 8, 6         // DW_CFA_val_expression: [rbx + 8]
  .cfi_escape 0x16, 15, 5, 0x73, 8, 6, 0x23, 1  // and one more than that
  .cfi_escape 0x16, 7, 2, 0x76, 0
  .cfi_register %rip, %rdi
  EXPECT(r7+8 r3=r8+0 r6=cfa-16 r7=r6+0 r12=lost r14=[r3+8] r15=lost r16=r5+0)
  nop
  .cfi_escape 0x0f, 4, 0x77, 0, 6, 6  // DW_CFA_def_cfa_expression: two loads
  EXPECT(UnsupportedRule)
  nop
  .cfi_undefined %rip
  EXPECT(Complete)
  nop
end

// As gcc realigns a frame. It never says that rbp has been restored.
function realigns
  push %rbp
  .cfi_def_cfa %r10, 0
  .cfi_escape 0x10, 6, 2, 0x76, 0
  .cfi_escape 0x10, 3, 2, 0x73, 0
  EXPECT(r10+0 r3=[r3+0] r6=[r6+0] RETURN)
  pop %rbp
  EXPECT(r10+0 r3=[r3+0] RETURN)
  lea -8(%r10), %rsp
  .cfi_def_cfa %rsp, 8
  EXPECT(r7+8 r3=[r3+0] RETURN)
  nop
  .cfi_escape 0x10, 6, 2, 0x76, 8
  EXPECT(r7+8 r3=[r3+0] r6=[r6+8] RETURN)
  ret
end

// A PLT's one row: SP + 8, and 8 more from the eleventh byte of each entry.
function stubs
  .cfi_escape 0x0f, 11, 0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22
  .rept 3
  EXPECT(r7+8 RETURN)
  .fill 10, 1, 0x90
  EXPECT(r7+8 RETURN)
  nop
  EXPECT(r7+16 RETURN)
  .fill 4, 1, 0x90
  EXPECT(r7+16 RETURN)
  nop
  .endr
  .fill 3, 1, 0x90
end
  EXPECT(none)
  int3

function returns_from_signal
  .cfi_signal_frame
  EXPECT(Signal)
  mov $15, %rax
  syscall
end

function resumes
  .cfi_signal_frame
  EXPECT(r7+8 RETURN interrupted)
  ret
end

// It saves the registers that carry an exception, or only one of them, and then jumps to a handler.
.macro compares name, first, second, rule
function \name
  nop
  .cfi_offset \first, -16
  .cfi_offset \second, -24
  EXPECT(r7+8 RETURN)
  nop
  expect "\rule"
  cmp $7, %eax
  ret
end
.endm
compares raises, %rax, %rdx, STRING(UnsupportedRule)
compares saves_rax, %rax, %rcx, STRING(r7+8 RETURN)
compares saves_rdx, %rcx, %rdx, STRING(r7+8 RETURN)

// The rest are callers and callees for made-up stacks.
function root
  .cfi_undefined %rip
  call *%rax
in_root:
end

function caller
  .cfi_def_cfa_offset 16
  call *%rax
after_indirect_call:
  call caller
after_direct_call:
  .fill 8, 1, 0x90
after_no_call:
  .cfi_def_cfa %rbx, 8
  call *%rax
needs_rbx:
  .cfi_def_cfa %rcx, 8
  call *%rax
needs_rcx:
  .cfi_def_cfa %r12, 8
  call *%rax
needs_r12:
  nop
end

function callee
  nop
  .cfi_register %rbx, %r12
  .cfi_register %r12, %rbx
swaps:
  nop
  .cfi_restore %rbx
  .cfi_escape 0x0f, 10, 0x77, 8, 0x73, 0, 0x38, 0x1e, 0x22, 6, 0x23, 8  // [SP + 8 + rbx * 8] + 8
indexed:
  nop
  .cfi_def_cfa %rsp, 8
  .cfi_offset %rsp, 0
changes_stack:
  nop
end

undescribed:
  ret
