// SPDX-License-Identifier: MIT OR Apache-2.0
// CRuby. A fiber's control frames lie in an array at the end of its VM stack. They are read when
// the native walk has ended. frames.rs does the same for a fiber that is not running.
//
//     AT_FRAME, in generated code ─┐                        ┌─► LEAVE_YJIT
//                                  ├─► NEXT_THREAD, once ───┤
//     AT_END ──────────────────────┘                        └─► NEXT_FRAME ◄──► NEXT_ENVIRONMENT
#pragma once
#include "threads.h"
#include "yjit.h"

enum { RUBY_NEXT_THREAD = STEP_OWN, RUBY_LEAVE_YJIT, RUBY_NEXT_FRAME, RUBY_NEXT_ENVIRONMENT };

INLINE int ruby_is_damaged(struct walker *w) {
    return abandon_scripts(w, END_BAD_SCRIPT_FRAME);
}

INLINE u32 ruby_narrow(u64 number) {
    return number >> 32 ? ~0U : number;
}

INLINE int ruby_describe_iseq(struct walker *w, struct script_frame *out) {
    RUBY_LOCALS(w);
    // The collector leaves another type behind when it moves an object.
    host_read_block(w, s->iseq, words, 24);
    u64 body = words[2];
    if ((words[0] & RUBY_INTERNAL_MASK) != RUBY_ISEQ ||
        !host_read_block(w, body, words, RUBY_BODY_STAMPED))
        return 0;
    out->function = s->iseq;
    out->position = ruby_narrow((s->pc - words[1]) / 8);
    u64 stamp = mix(words[0], words[1]);
    for (int i = RUBY_BODY_FIRST_LINE / 8; i < RUBY_BODY_STAMPED / 8; i++)
        stamp = mix(stamp, words[i]);
    u64 path = words[RUBY_BODY_PATH / 8], label = words[RUBY_BODY_LABEL / 8], parent;
    // From 3.4, code from `eval` goes by the label of the code around it.
    if ((u32)words[0] == RUBY_ISEQ_EVAL && d->body_parent &&
        (parent = ruby_word(w, body + d->body_parent))) {
        stamp = mix(stamp, parent);
        label = ruby_word(w, ruby_word(w, parent + 16) + RUBY_BODY_LABEL);
    }
    if (!ruby_stamp_string(w, label))
        return 0;
    stamp = mix(stamp, words[0]);
    if (path != s->path && !ruby_stamp_path(w, path))
        return 0;
    out->stamp = mix(mix(stamp, s->path_stamp), s->owner_stamp);
    return 1;
}

// Emits the frame that is being read. Its method has this definition, if it has one.
OUTLINED int ruby_emit(struct walker *w, u64 definition) {
    if (CANNOT_RUN(w))
        return 0;
    RUBY_LOCALS(w);
    struct script_frame out = {.sp = s->owner, .flags = s->frame_flags};
    if (s->frame_flags & RUBY_IN_C) {
        if (!host_read_block(w, definition, words, 40))
            return ruby_is_damaged(w);
        out.function = words[4];
        out.position = ruby_narrow(words[1] - d->text);
        out.stamp = s->owner_stamp;
    } else if (!ruby_describe_iseq(w, &out)) {
        return ruby_is_damaged(w);
    }
    return emit_script(w, &out) ? RUBY_NEXT_FRAME : STEP_PASS;
}

// A frame's method is the first that its chain of environments names:
//
//     ep       flags
//     ep - 1   the enclosing environment, unless this one is local
//     ep - 2   a method entry, a lexical scope, or special variables that hold one of those
OUTLINED int ruby_next_environment(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    RUBY_LOCALS(w);
    host_read_block(w, s->environment - 16, words, 24);
    u64 entry = words[0], flags = words[2];
    s->environment = words[1] & ~3ULL;
    if (!(flags & 1) || ++s->links > RUBY_MAX_ENVIRONMENTS)
        return ruby_is_damaged(w);
    if (entry && host_read_block(w, entry, words, 40) &&
        (words[0] & RUBY_INTERNAL_MASK) == RUBY_SVAR && (entry = words[1]))
        host_read_block(w, entry, words, 40);
    u64 type = entry ? words[0] & RUBY_INTERNAL_MASK : RUBY_CREF, definition = 0, owner = 0;
    if (type == RUBY_METHOD_ENTRY) {
        definition = words[2];
        owner = words[4];
    } else if (type != RUBY_CREF) {
        return ruby_is_damaged(w);
    } else if (!(flags & RUBY_ENVIRONMENT_LOCAL)) {
        return RUBY_NEXT_ENVIRONMENT;
    }
    if (owner != s->owner)
        ruby_stamp_class(w, owner);
    return ruby_emit(w, definition);
}

OUTLINED int ruby_next_frame(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    RUBY_LOCALS(w);
    s->is_whole = s->frame == s->stack_end;
    if (s->is_whole || !s->context)
        return STEP_PASS;
    if (s->frame - s->stack >= s->stack_end - s->stack || !host_read_block(w, s->frame, words, 56))
        return ruby_is_damaged(w);
    s->frame += d->frame_bytes;
    s->pc = words[0];
    s->iseq = words[2];
    s->environment = words[4];
    s->jit_return |= words[RUBY_FRAME_JIT_RETURN / 8];
    s->links = s->frame_flags = 0;
    if (!s->has_left_top) {
        s->has_left_top = 1;
        s->frame_flags = RUBY_TOP;
        s->next_handler = ruby_word(w, s->pc);
    }
    // Backtraces leave out blocks that are written in C, and frames that only hold a place.
    u64 flags = ruby_word(w, s->environment), magic = flags & RUBY_MAGIC_MASK;
    if (magic == RUBY_MAGIC_IFUNC || magic == RUBY_MAGIC_DUMMY ||
        (magic == RUBY_MAGIC_TOP && !s->pc))
        return RUBY_NEXT_FRAME;
    s->frame_flags |= magic == RUBY_MAGIC_CFUNC   ? RUBY_IN_C
                      : flags & RUBY_FRAME_FINISH ? RUBY_ENTRY
                                                  : 0;
    return RUBY_NEXT_ENVIRONMENT;
}

INLINE int ruby_after_search(struct walker *w) {
    return w->machine.is_at_end ? RUBY_NEXT_FRAME : RUBY_LEAVE_YJIT;
}

OUTLINED int ruby_take_turn(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    RUBY_LOCALS(w);
    const struct rule *rule = host_rule(w);
    if (w->machine.is_at_end ? !was_met(w) && w->cursor.end == END_ROOT
                             : !rule || rule->kind != RULE_FRAME_POINTER)
        return STEP_PASS;
    if (!s->has_searched && !w->reading.resumed && ruby_start_search(w))
        return RUBY_NEXT_THREAD;
    return ruby_after_search(w);
}

INLINE int ruby_step(struct walker *w, int step) {
    switch (step) {
    case STEP_AT_FRAME:
    case STEP_AT_END:
        return ruby_take_turn(w);
    case RUBY_NEXT_THREAD:
        return ruby_try_next_thread(w) ? RUBY_NEXT_THREAD : ruby_after_search(w);
    case RUBY_LEAVE_YJIT:
        return ruby_leave_yjit(w);
    case RUBY_NEXT_FRAME:
        return ruby_next_frame(w);
    case RUBY_NEXT_ENVIRONMENT:
        return ruby_next_environment(w);
    default:
        return STEP_PASS;
    }
}
