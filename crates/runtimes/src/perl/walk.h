// SPDX-License-Identifier: MIT OR Apache-2.0
// Perl: takes the interpreter from the register in which its loop keeps it, and reads its contexts.
//
// Perl's thread-local pointer would not do. `threads` and `threads::shared` point it at other
// interpreters while they work on those.
//
// A context is pushed for each call, eval, loop and block. C code that calls back often starts a
// new stack of them. A call's context has its sub, and the place of its caller:
//
//     stack ──► outer stack ──► main stack
//       │
//       ├─ sub g      old statement ─► where f stands       `PL_curcop` ─► where g stands
//       ├─ loop
//       └─ sub f      old statement ─► where f's caller stands
#pragma once
#include "objects.h"

FITS_SLOT(struct perl_layout, struct perl_state);

enum {
    PERL_NEXT_STACK = STEP_OWN,
    PERL_NEXT_CONTEXT,
    PERL_CHECK_SUB,
    PERL_CHECK_EVAL,
    PERL_READ_PLACE,
    PERL_DIGEST_FILE,
    PERL_LEAVE_CONTEXT,
};
enum { PERL_MAX_IDLE = 1 << 12, PERL_CONTEXT_BYTES = 104 };

// A context's first byte has its type, and four flags whose meaning depends on that.
enum { PERL_IN_SORT, PERL_IN_SUB = 9, PERL_IN_FORMAT, PERL_IN_EVAL, PERL_IN_DEFER = 13 };
enum { PERL_TYPE_MASK = 15, PERL_REPEATED = 0x10, PERL_OF_PATTERN = 0x40, PERL_OF_BLOCK = 0x40 };
// The context of `try`, or of code in a pattern that belongs to the running sub. `caller` skips it.
enum { PERL_UNSEEN = 0x80 };

INLINE int perl_has_type(u64 context, u64 type) {
    return (context & PERL_TYPE_MASK) == type;
}

// Whether it is the context of a block that has a loop of its own, and no op to end it.
INLINE int perl_is_bare_block(u64 context) {
    return perl_has_type(context, PERL_IN_SORT) || perl_has_type(context, PERL_IN_DEFER) ||
           (perl_has_type(context, PERL_IN_SUB) && context & PERL_OF_PATTERN);
}

// The value of `reg` in the frame at the cursor, or zero. Unlike `get_register`, it ends no walk.
INLINE u64 perl_register(struct walker *w, u8 reg) {
    u64 value = w->cursor.valid & bit(reg) ? w->cursor.reg[reg % REGISTERS] : 0;
    return w->cursor.spilled & bit(reg) ? perl_word(w, value) : value;
}

// An interpreter has its stack of values just before its stack of contexts, which points to the
// same.
INLINE int perl_is_interpreter(struct walker *w, u64 address) {
    u64 values = perl_word(w, address + PERL->stack - 8);
    return values && values == perl_word(w, perl_word(w, address + PERL->stack));
}

OUTLINED int perl_at_frame(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct perl_state *s = PERL_STATE;
    u64 pc = w->cursor.pc - w->cursor.pc_is_return;
    const struct perl_loop *loop = &PERL->loops[pc - PERL->loops[0].start >= PERL->loops[0].size];
    if (pc - loop->start >= loop->size)
        return STEP_PASS;
    u64 found = PERL->only_interpreter ?: perl_register(w, loop->reg);
    // In the loop's first and last instructions, the register is its caller's.
    if (!PERL->only_interpreter && !w->cursor.pc_is_return && found != s->read &&
        !perl_is_interpreter(w, found))
        return STEP_PASS;
    s->running = s->running ?: found;
    if (found && found != s->running && !s->foreign_sp)
        s->foreign_sp = stack_pointer(w);
    return STEP_PASS;
}

OUTLINED int perl_at_end(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct perl_state *s = PERL_STATE;
    u64 *hint = host_hint(w, mix(~w->reading.serial, w->cursor.thread_pointer));
    // A miss can come before any loop. Then this is a guess, which the rest of the walk checks.
    if (s->running)
        s->read = *hint = s->running;
    else if (w->cursor.end == END_MISS)
        s->read = PERL->only_interpreter ?: *hint ?: perl_word(w, PERL->first_interpreter);
    if (!s->read)
        return STEP_PASS;
    s->statement = perl_word(w, s->read + PERL->statement);
    s->op = perl_word(w, s->read + PERL->op);
    s->is_at_op = PERL_AT_OP;
    u64 type = perl_word(w, s->op + PERL_OP_BITS) & PERL_OP_TYPE;
    for (int index = 0; index < 4; index++)
        s->is_leaving |= type == PERL->leaving[index];
    s->outer_stack = perl_word(w, s->read + PERL->stack);
    return s->outer_stack ? PERL_NEXT_STACK : perl_fail(w);
}

OUTLINED int perl_next_stack(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct perl_state *s = PERL_STATE;
    if (!s->outer_stack) {
        s->contexts = 0;
        return PERL_READ_PLACE;
    }
    struct {
        u64 values, contexts, outer, inner;
        u32 top, most, top_call, type;
    } stack;
    if (!host_read_block(w, s->outer_stack, &stack, sizeof stack) || !stack.contexts ||
        (s->stack && stack.inner != s->stack) || stack.top + 1 > stack.most + 1)
        return perl_fail(w);
    s->stack = s->outer_stack;
    s->outer_stack = stack.outer;
    s->contexts = stack.contexts;
    s->remaining = stack.top + 1;
    s->whole = stack.top_call + 1;
    return PERL_NEXT_CONTEXT;
}

// Makes the place of the context's caller that of the next frame.
INLINE int perl_go_to_caller(struct perl_state *s) {
    s->statement = s->old_statement;
    s->op = s->return_op;
    s->is_at_op = 0;
    return PERL_NEXT_CONTEXT;
}

OUTLINED int perl_next_context(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct perl_state *s = PERL_STATE;
    u64 *words = w->machine.scratch;
    if (++s->idle > PERL_MAX_IDLE)
        return perl_fail(w);
    if (!s->remaining)
        return PERL_NEXT_STACK;
    if (!host_read_block(w, s->contexts + --s->remaining * PERL_CONTEXT_BYTES, words, 80))
        return perl_fail(w);
    s->type = (u8)words[0];
    s->save_index = words[0] >> 32;
    s->old_statement = words[2];
    s->return_op = words[6];
    s->sub = words[9];
    u64 type = s->type & PERL_TYPE_MASK;
    if (type == PERL_IN_SORT || type == PERL_IN_DEFER)
        return PERL_LEAVE_CONTEXT;
    if (type < PERL_IN_SUB || type > PERL_IN_EVAL)
        return PERL_NEXT_CONTEXT;
    if (s->type & PERL_UNSEEN)
        return type == PERL_IN_SUB ? PERL_LEAVE_CONTEXT : PERL_NEXT_CONTEXT;
    // Past the last whole call, a context that is being pushed still has parts of an older one.
    if (s->remaining >= s->whole)
        return s->is_leaving ? perl_go_to_caller(s) : PERL_NEXT_CONTEXT;
    return type == PERL_IN_EVAL ? PERL_CHECK_EVAL : PERL_CHECK_SUB;
}

// Whether the context is the innermost call, and has not reached a statement of its own.
INLINE int perl_is_at_callers_place(struct perl_state *s) {
    return s->is_at_op && s->statement == s->old_statement;
}

OUTLINED int perl_check_sub(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct perl_state *s = PERL_STATE;
    int is_sub = perl_read_sub(w, s->sub);
    // While an exception pops contexts, the current statement stays that of the sub that threw it.
    int is_own =
        is_sub && perl_owner(w, s->statement) == perl_owner(w, w->machine.scratch[PERL_SUB_ROOT]);
    if (!is_own && perl_is_at_callers_place(s))
        return PERL_NEXT_CONTEXT;
    if (!is_sub)
        return s->sub ? perl_fail(w) : perl_go_to_caller(s);
    if (!is_own)
        s->statement = 0;
    if (s->sub != s->named && !perl_emit_name(w))
        return STEP_PASS;
    s->named = s->sub;
    return PERL_READ_PLACE;
}

OUTLINED int perl_check_eval(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct perl_state *s = PERL_STATE;
    if (perl_is_at_callers_place(s))
        return PERL_NEXT_CONTEXT;
    if (s->type & PERL_OF_BLOCK && perl_owner(w, s->statement) != perl_owner(w, s->old_statement))
        s->statement = 0;
    return PERL_READ_PLACE;
}

// Emits the frame of the context at hand or, after the last, that of the main program.
OUTLINED int perl_emit_frame(struct walker *w, u64 function, u64 flags) {
    if (CANNOT_RUN(w))
        return 0;
    struct perl_state *s = PERL_STATE;
    struct script_frame out = {function, s->stamp, s->op, s->line, 0, flags | s->is_at_op, 0};
    if (!s->contexts)
        out.flags |= PERL_MAIN;
    else if (!perl_has_type(s->type, PERL_IN_EVAL))
        out.flags |= PERL_SUB;
    else if (s->type & PERL_OF_BLOCK)
        out.flags |= s->return_op ? PERL_EVAL_BLOCK : PERL_EVAL_AROUND_CALL;
    else
        out.flags |= PERL_EVAL_CODE;
    s->idle = 0;
    perl_go_to_caller(s);
    return emit_script(w, &out) && s->contexts ? PERL_LEAVE_CONTEXT : STEP_PASS;
}

OUTLINED int perl_read_place(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct perl_state *s = PERL_STATE;
    // Its type and line, its package, its file, and a number that counts what has been compiled.
    u64 words[4];
    host_read_block(w, s->statement + PERL_OP_BITS, words, sizeof words);
    s->line = words[0] >> 32;
    s->file = words[2];
    s->file_bytes = s->stamp = 0;
    if (!s->file)
        return perl_emit_frame(w, 0, 0);
    // The compiler's own statements have no ops after them, and soon change or go.
    if (!(words[0] & PERL_OP_MORE)) {
        if (PERL->has_file_globs)
            s->file = perl_word(w, perl_word(w, s->file) + 32) + 8;
        return PERL_DIGEST_FILE;
    }
    s->stamp = mix(mix(mix(mix(0, words[0]), words[1]), words[2]), words[3]);
    return perl_emit_frame(w, s->statement, 0);
}

// The next file's name often gets the same address, so the stamp takes in every character.
OUTLINED int perl_digest_file(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct perl_state *s = PERL_STATE;
    u64 word = perl_word(w, s->file + s->file_bytes), ones = ~0ULL / 0xff;
    // Its lowest bit is the top bit of the first byte that is zero.
    u64 ends = (word - ones) & ~word & ones << 7;
    s->stamp = mix(s->stamp, word & (ends ^ (ends - 1)));
    s->file_bytes += 8;
    if (ends || s->file_bytes >= PERL_MAX_FILE_BYTES)
        return perl_emit_frame(w, s->file, PERL_BY_FILE);
    return PERL_DIGEST_FILE;
}

// Says so if C has pushed the context at hand, and has started a loop for it.
OUTLINED int perl_leave_context(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct perl_state *s = PERL_STATE;
    struct script_frame out = {.flags = PERL_ENTERED_BLOCK};
    u64 is_eval = perl_has_type(s->type, PERL_IN_EVAL), saved = s->save_index;
    if (!perl_is_bare_block(s->type) && !(s->type & PERL_REPEATED)) {
        if (s->return_op || (is_eval && s->type & PERL_OF_BLOCK))
            return PERL_NEXT_CONTEXT;
        // The last call in a bare block has no op to return to either.
        u64 below = s->contexts + (s->remaining - 1) * PERL_CONTEXT_BYTES;
        if (s->remaining && perl_is_bare_block(perl_word(w, below)))
            return PERL_NEXT_CONTEXT;
        out.flags = PERL_ENTERED_SUB + is_eval;
        // C saves the running op just before it calls, but just after it pushes a repeated sub.
        saved -= 2;
    }
    if (!perl_is_bare_block(s->type))
        out.sp = perl_word(w, perl_word(w, s->read + PERL->saves) + 8 * saved);
    return emit_script(w, &out) ? PERL_NEXT_CONTEXT : STEP_PASS;
}

INLINE int perl_step(struct walker *w, int step) {
    switch (step) {
    case STEP_AT_FRAME:
        return perl_at_frame(w);
    case STEP_AT_END:
        return perl_at_end(w);
    case PERL_NEXT_STACK:
        return perl_next_stack(w);
    case PERL_NEXT_CONTEXT:
        return perl_next_context(w);
    case PERL_CHECK_SUB:
        return perl_check_sub(w);
    case PERL_CHECK_EVAL:
        return perl_check_eval(w);
    case PERL_READ_PLACE:
        return perl_read_place(w);
    case PERL_DIGEST_FILE:
        return perl_digest_file(w);
    case PERL_LEAVE_CONTEXT:
        return perl_leave_context(w);
    default:
        return STEP_PASS;
    }
}

#undef PERL
#undef PERL_STATE
