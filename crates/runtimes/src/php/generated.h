// SPDX-License-Identifier: MIT OR Apache-2.0
// Steps out of the code that PHP generates. It has no unwind information and no frame pointer.
#pragma once
#include "state.h"

enum { PHP_RBX = 3, PHP_RBP = 6, PHP_R13 = 13, PHP_R14, PHP_R15 };
enum {
    // What x86-64 code pushes on its way out of a trace, before PHP 8.4.
    PHP_EXIT_BYTES = 256,
    // No frame of the JIT's is larger, with those pushes.
    PHP_JIT_REACH = 384,
    // No regular expression has a larger frame, and this much of it is registers.
    PHP_REGEX_FRAME = 128 << 10,
    PHP_REGEX_PUSHES = 40,
};

// A call leaves its return address eight bytes off the stack's alignment, so every other slot is
// passed over.
INLINE void php_start_search(struct walker *w, u64 from, u64 bytes) {
    PHP_STATE->slot = from | 8;
    PHP_STATE->tries = bytes / 16;
}

// Reads the next slot of a search, and returns its address. Zero if there is none.
INLINE u64 php_next_slot(struct walker *w, u64 *word) {
    struct php_state *s = PHP_STATE;
    u64 slot = s->slot;
    s->slot += 16;
    return s->tries-- && host_read(w, slot, word) ? slot : 0;
}

// Whether a frame of `execute_ex` at `sp` would return to some other part of PHP.
OUTLINED int php_x86_is_vm_frame(struct walker *w, u64 sp) {
    if (CANNOT_RUN(w))
        return 0;
    const struct descriptor *own = &w->machine.descriptor;
    u64 *word = w->machine.scratch;
    return host_read(w, sp + PHP->vm_height - 8, word) &&
           *word - own->code_start < own->code_size && !php_holds(&PHP->vm, *word);
}

// Without a hybrid VM, the JIT's code is called like any handler. Its frame can be half built.
OUTLINED int php_find_vm(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    u64 address = 0, slot = php_next_slot(w, &address);
    if (!slot)
        return finish(w, END_NO_UNWIND_INFO);
    if (!php_holds(&PHP->vm, address) || !php_x86_is_vm_frame(w, slot + 8))
        return PHP_FIND_VM;
    w->cursor.valid = 0;
    set_register(w, host_arch(w)->sp, EQUALS, slot + 8);
    if (PHP->vm_has_frame_pointer)
        set_register(w, PHP_RBP, EQUALS, slot + PHP->vm_height - 8);
    return step_to_caller(w, address);
}

// The hybrid VM jumps to the JIT's code, so `execute_ex` is not on the stack as its caller. The
// cursor moves to a frame that stands for it, whose rule does the rest.
OUTLINED int php_x86_leave_jit(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    u64 sp = stack_pointer(w);
    if (!PHP->is_hybrid) {
        php_start_search(w, sp, PHP_JIT_REACH);
        return PHP_FIND_VM;
    }
    if (PHP->vm_has_frame_pointer) {
        sp = php_value_of(w, PHP_RBP) + 16 - PHP->vm_height;
    } else {
        // On its way out of a trace, the code pushes a number and then every register.
        sp = (sp + 15) & ~15ULL;
        sp += php_x86_is_vm_frame(w, sp) ? 0 : PHP_EXIT_BYTES;
        if (!php_x86_is_vm_frame(w, sp))
            return finish(w, END_NO_UNWIND_INFO);
    }
    set_register(w, host_arch(w)->sp, EQUALS, sp);
    return step_to_caller(w, PHP->stand_in);
}

// On arm64, generated code either makes a frame record or leaves the frame pointer alone. Steps
// over the record, if it leads into `caller`.
INLINE int php_arm64_pop_record(struct walker *w, const struct php_range *caller) {
    u64 fp = php_value_of(w, host_arch(w)->fp), address;
    host_read(w, fp + 8, &address);
    address &= ~w->cursor.pointer_auth_mask;
    if (!php_holds(caller, address))
        return 0;
    w->cursor.valid = 0;
    w->cursor.callee_record = fp;
    set_register(w, host_arch(w)->fp, SAVED_AT, fp);
    return step_to_caller(w, address);
}

OUTLINED int php_arm64_leave_jit(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    if (php_arm64_pop_record(w, &PHP->vm))
        return STEP_FRAME;
    const struct arch *arch = host_arch(w);
    if (!PHP->is_hybrid)
        w->cursor.valid &= bit(arch->fp);
    u64 sp = php_value_of(w, arch->fp) - PHP->vm_height;
    set_register(w, arch->sp, PHP->vm_has_frame_pointer ? LOST : EQUALS, sp);
    return step_to_caller(w, PHP->stand_in);
}

// Leaves generated code to others. It can be the JIT's, whose buffer user space has yet to find.
INLINE int php_pass_over(struct walker *w) {
    if (!PHP->jit.size)
        defer_frame(w, MISS_NO_RUNTIME);
    return STEP_PASS;
}

// PCRE2 compiles a regular expression to a function with this frame on x86-64:
//
//     ...             its caller's frame, with the arguments
//     return address
//     rbx, r15, r14, r13, rbp
//     ...             its own data, of any size
//     SP
//
// Returns where the return address is if the register `number` points at the arguments, or zero.
INLINE u64 php_regex_slot(struct walker *w, u64 number) {
    u64 slot = php_value_of(w, number) - PHP->regex_arguments - 8, *word = w->machine.scratch;
    host_read(w, slot, word);
    return slot - stack_pointer(w) < PHP_REGEX_FRAME && php_holds(&PHP->regex_caller, *word) ? slot
                                                                                             : 0;
}

OUTLINED int php_find_regex_caller(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    u64 address = 0, slot = php_next_slot(w, &address), sp = stack_pointer(w);
    if (!slot)
        return php_pass_over(w);
    if (!php_holds(&PHP->regex_caller, address))
        return PHP_FIND_REGEX_CALLER;
    const u8 pushed[] = {PHP_RBX, PHP_R15, PHP_R14, PHP_R13, PHP_RBP};
    w->cursor.valid &= host_arch(w)->callee_saved;
#pragma GCC unroll 5
    for (u64 i = 0; i < sizeof pushed; i++)
        if (slot - 8 * i > sp)
            set_register(w, pushed[i], SAVED_AT, slot - 8 - 8 * i);
    set_register(w, host_arch(w)->sp, EQUALS, slot + 8);
    return step_to_caller(w, address);
}

// Whether the function is among its first pushes or its last pops, and so has no data.
INLINE int php_regex_is_at_edge(struct walker *w) {
    u64 *word = w->machine.scratch, sp = stack_pointer(w);
    if (w->cursor.pc_is_return)
        return 0;
    if (sp % 16 && host_read(w, sp, word) && php_holds(&PHP->regex_caller, *word))
        return 1;
    host_read(w, w->cursor.pc, word);
    // push or pop of rbx, rbp, or r13 to r15, and then `mov rbx, rdi`.
    u8 low = *word & ~8;
    u16 high = *word & ~0x800;
    return (low == 0x53) | (low == 0x55) | (high == 0x5541) | (high == 0x5641) | (high == 0x5741) |
           ((*word & 0xffffff) == 0xfb8948);
}

OUTLINED int php_leave_regex(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    if (host_arch(w)->has_link_register)
        return php_arm64_pop_record(w, &PHP->regex_caller) ?: php_pass_over(w);
    // Anywhere else, a search could meet an old return address in the function's data.
    if (php_regex_is_at_edge(w)) {
        php_start_search(w, stack_pointer(w), PHP_REGEX_PUSHES + 8);
    } else {
        // rbx points at them at first, and then rbp. If both seem to, one has met an old address.
        u64 first = php_regex_slot(w, PHP_RBX), then = php_regex_slot(w, PHP_RBP);
        u64 slot = first | then;
        php_start_search(w, slot, slot && (!first || !then || first == then) ? 16 : 0);
    }
    return PHP_FIND_REGEX_CALLER;
}
