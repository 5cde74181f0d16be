// SPDX-License-Identifier: MIT OR Apache-2.0
// .NET: finds the function that each frame runs, and steps by its unwind information.
#pragma once
#include "arm64.h"
#include "code.h"
#include "memos.h"
#include "stamp.h"
#include "state.h"
#include "x86.h"

// A stub makes no call and has no frame. On x86-64, some push a few arguments for the runtime, so
// the return address is the first word that looks like one.
OUTLINED int dotnet_leave_stub(struct walker *w) {
    if (CANNOT_RUN(w) || w->cursor.pc_is_return)
        return 0;
    enum { MAX_PUSHES = 3 };
    struct dotnet_state *s = DN_STATE;
    s->out = (struct script_frame){.sp = s->out.sp, .flags = DOTNET_STUB};
    if (host_arch(w)->has_link_register)
        return DOTNET_LEAVE;
    for (int i = 0; i <= MAX_PUSHES; i++) {
        u64 word;
        s->return_slot = s->sp;
        s->sp += 8;
        // A stub that pushes was called with an aligned stack.
        if ((!i || s->sp % 16 == 0) && host_read(w, s->return_slot, &word) &&
            dotnet_follows_call(w, word) == 1)
            return DOTNET_LEAVE;
    }
    return dotnet_give_up(w, END_NO_UNWIND_INFO);
}

// The write barrier and some stubs are in no section. Nor is the code of any other compiler in the
// process, which is left to the general rules. frames.rs checks a frame that is taken for a stub.
OUTLINED int dotnet_try_stub(struct walker *w) {
    if (CANNOT_RUN(w) || w->cursor.pc_is_return)
        return 0;
    const struct arch *arch = host_arch(w);
    struct dotnet_state *s = DN_STATE;
    u64 caller = w->cursor.reg[arch->return_address % REGISTERS];
    if (!arch->has_link_register) {
        s->return_slot = s->sp;
        s->sp += 8;
        host_read(w, s->return_slot, &caller);
    } else if (w->cursor.spilled & bit(arch->return_address)) {
        host_read(w, caller, &caller);
    }
    caller &= ~w->cursor.pointer_auth_mask;
    if (!(dotnet_is_runtime(w, caller) || dotnet_look_up(w, caller)) ||
        dotnet_follows_call(w, caller) != 1)
        return 0;
    s->out.flags = DOTNET_LIKELY_STUB;
    s->out.function = w->cursor.pc;
    return DOTNET_LEAVE;
}

OUTLINED int dotnet_at_frame(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct dotnet_state *s = DN_STATE;
    struct cursor *c = &w->cursor;
    u8 fp_number = host_arch(w)->fp % REGISTERS;
    u64 fp = c->valid & bit(fp_number) ? c->reg[fp_number] : 0;
    if (fp && c->spilled & bit(fp_number))
        host_read(w, fp, &fp);
    // To turn a fault into an exception, the runtime makes the instruction look like a caller.
    if (c->pc_is_return && c->origin == FROM_RULE && !dotnet_follows_call(w, c->pc))
        c->pc_is_return = 0;
    s->out = (struct script_frame){.sp = fp << 32 | (c->depth - 1),
                                   .flags = c->pc_is_return * DOTNET_IS_IN_CALL};
    s->base = s->sp = stack_pointer(w);
    s->fp_slot = s->return_slot = s->steps = s->is_base_fp = 0;
    if (c->pc_is_return && dotnet_recall(w, fp))
        return dotnet_leave(w);
    if (dotnet_address(w) - s->section.start >= s->section.size && !dotnet_open_section(w))
        return c->end ? STEP_PASS : dotnet_try_stub(w);
    if (s->section.flags & DOTNET_HOLDS_STUBS)
        return DOTNET_LEAVE_STUB;
    if (s->section.flags & DOTNET_IS_HEAP) {
        s->at = dotnet_address(w) - s->section.owner;
        return DOTNET_FIND_METHOD;
    }
    s->out.flags |= DOTNET_READY_TO_RUN;
    s->out.function = s->section.owner;
    s->out.position = c->pc - s->section.start;
    return dotnet_search(w, s->section.table, s->section.count, s->section.count / 2);
}

INLINE int dotnet_step(struct walker *w, int step) {
    switch (step) {
    case STEP_AT_FRAME:
        return dotnet_at_frame(w);
    case DOTNET_FIND_METHOD:
        return dotnet_find_method(w);
    case DOTNET_STAMP_METHOD:
        return dotnet_stamp_method(w);
    case DOTNET_STAMP_MODULE:
        return dotnet_stamp_module(w);
    case DOTNET_FIND_FUNCTION:
        return dotnet_find_function(w);
    case DOTNET_X86_EPILOGUE:
        return dotnet_x86_epilogue(w);
    case DOTNET_X86_BODY:
        return dotnet_x86_body(w);
    case DOTNET_ARM64_OPEN:
        return dotnet_arm64_open(w);
    case DOTNET_ARM64_FIND_EPILOGUE:
        return dotnet_arm64_find_epilogue(w);
    case DOTNET_ARM64_COUNT_EPILOGUE:
    case DOTNET_ARM64_COUNT_PROLOGUE:
        return dotnet_arm64_count(w, step);
    case DOTNET_ARM64_UNDO:
        return dotnet_arm64_undo(w);
    case DOTNET_LEAVE_STUB:
        return dotnet_leave_stub(w);
    case DOTNET_LEAVE:
        if (w->cursor.pc_is_return)
            dotnet_remember(w);
        return dotnet_leave(w);
    default:
        return STEP_PASS;
    }
}

#undef DN
#undef DN_STATE
