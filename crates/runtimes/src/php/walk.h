// SPDX-License-Identifier: MIT OR Apache-2.0
// PHP. On the way up the native stack, it notes the VM's registers and steps out of generated code.
// At the end it reads the chain of frames, which is on the heap.
#pragma once
#include "frames.h"
#include "generated.h"

// No stack grows deeper before it enters the VM, and no other thread's is as near.
enum { PHP_SHALLOW_STACK = 32 << 10 };

// The VM stores its opline only before what may need it. The register is always right.
INLINE void php_note_registers(struct walker *w) {
    if (PHP->frame_register) {
        PHP_STATE->vm_frame = php_value_of(w, PHP->frame_register);
        PHP_STATE->vm_opline = php_value_of(w, PHP->opline_register);
    }
}

OUTLINED int php_at_frame(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    u64 pc = w->cursor.pc - w->cursor.pc_is_return;
    if (php_holds(&PHP->jit, pc))
        return host_arch(w)->has_link_register ? php_arm64_leave_jit(w) : php_x86_leave_jit(w);
    const struct rule *rule = host_rule(w);
    if (rule && rule->kind == RULE_FRAME_POINTER)
        return php_leave_regex(w);
    if (!PHP_STATE->has_met_vm && (php_holds(&PHP->vm, pc) || php_holds(&PHP->vm_cold, pc))) {
        PHP_STATE->has_met_vm = 1;
        php_note_registers(w);
    }
    return STEP_PASS;
}

OUTLINED int php_at_end(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct php_state *s = PHP_STATE;
    if ((!was_met(w) && w->cursor.end == END_ROOT) || !php_find_globals(w))
        return STEP_PASS;
    u64 globals = w->machine.scratch[0];
    if (!host_read(w, globals + PHP->globals_frame, &s->next) ||
        !host_read(w, globals + PHP_GLOBALS_BAILOUT, &s->bailout))
        return STEP_PASS;
    // Without thread safety, every thread sees the frames of the one that runs PHP.
    if (!s->has_met_vm && w->cursor.end == END_ROOT &&
        stack_pointer(w) - s->bailout > PHP_SHALLOW_STACK)
        return STEP_PASS;
    s->was_read = 1;
    // After a miss, the registers may still be the VM's. User space goes on to see whether they
    // were.
    if (!s->has_met_vm)
        php_note_registers(w);
    return PHP_NEXT_FRAME;
}

INLINE int php_step(struct walker *w, int step) {
    switch (step) {
    case STEP_AT_FRAME:
        return php_at_frame(w);
    case PHP_FIND_VM:
        return php_find_vm(w);
    case PHP_FIND_REGEX_CALLER:
        return php_find_regex_caller(w);
    case STEP_AT_END:
        return php_at_end(w);
    case PHP_NEXT_FRAME:
        return php_next_frame(w);
    case PHP_READ_FUNCTION:
        return php_read_function(w);
    case PHP_EMIT_CALL:
        return php_emit_call(w);
    default:
        return STEP_PASS;
    }
}

#undef PHP
#undef PHP_STATE
