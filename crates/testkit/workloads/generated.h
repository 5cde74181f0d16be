// What a JIT makes: functions without unwind information, in frames of several sizes and layouts.
// Each calls its argument.
#pragma once
#include <string.h>
#include <sys/mman.h>

enum { TEMPLATES = 5, TEMPLATE_BYTES = 128 };
extern const char templates[TEMPLATES][TEMPLATE_BYTES];

#define TEMPLATE(body) ".p2align 7\n" body "\n"

__asm__(".pushsection .rodata; .p2align 7; templates:\n"
#if defined(__x86_64__)
        TEMPLATE("push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret")
        TEMPLATE("push %rbp; mov %rsp, %rbp; push $0; push $0; call *%rdi; leave; ret")
        TEMPLATE("endbr64; push %rbp; mov %rsp, %rbp; push %rbx; push $0; xor %ebx, %ebx\n"
                 "call *%rdi; mov -8(%rbp), %rbx; leave; ret")
        TEMPLATE("push %rbp; mov %rsp, %rbp; sub $72032, %rsp; call *%rdi; leave; ret")
        // CPython's trampoline for perf, which keeps no frame pointer.
        TEMPLATE("sub $8, %rsp; call *%rdi; add $8, %rsp; ret")
#else
        TEMPLATE("stp x29, x30, [sp, #-16]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #16; ret")
        // The frame record is at the bottom, as gcc has it, and signed.
        TEMPLATE("hint #25; stp x29, x30, [sp, #-208]!; mov x29, sp; blr x0\n"
                 "ldp x29, x30, [sp], #208; hint #29; ret")
        // It is at the top, as clang has it.
        TEMPLATE("sub sp, sp, #96; stp x29, x30, [sp, #80]; add x29, sp, #80; blr x0\n"
                 "ldp x29, x30, [sp, #80]; add sp, sp, #96; ret")
        // It lies above 72,032 bytes, and below others.
        TEMPLATE("stp x29, x30, [sp, #-48]!; mov x29, sp; sub sp, sp, #17, lsl #12\n"
                 "sub sp, sp, #2400; blr x0; mov sp, x29; ldp x29, x30, [sp], #48; ret")
        // It lies below them, and below registers that were pushed first.
        TEMPLATE("str x19, [sp, #-16]!; stp d8, d9, [sp, #-32]!; sub sp, sp, #17, lsl #12\n"
                 "sub sp, sp, #2400; stp x29, x30, [sp, #16]; add x29, sp, #16; mov x19, #0\n"
                 "blr x0; ldp x29, x30, [sp, #16]; add sp, sp, #17, lsl #12; add sp, sp, #2400\n"
                 "ldp d8, d9, [sp], #32; ldr x19, [sp], #16; ret")
#endif
        ".p2align 7; .popsection");

typedef void (*generated_code)(void (*)(void));

// Copies a template to a page of its own.
static generated_code generate(int index) {
  int rights = PROT_READ | PROT_WRITE | PROT_EXEC;
  char *page = mmap(NULL, TEMPLATE_BYTES, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, templates[index], TEMPLATE_BYTES);
  __builtin___clear_cache(page, page + TEMPLATE_BYTES);
  return (generated_code)page;
}
