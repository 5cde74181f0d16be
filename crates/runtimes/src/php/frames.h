// SPDX-License-Identifier: MIT OR Apache-2.0
// Follows PHP's chain of frames.
//
//     AT_END ─► NEXT_FRAME ─► READ_FUNCTION ─► EMIT_CALL ─┐
//                   ▲                                     │
//                   └─────────────────────────────────────┘
//
// A closure or an included file is freed as soon as it has run, but the strings that name it last
// until the end of the request. So a call is emitted with those, and not with its function.
#pragma once
#include "state.h"

// The words of a `zend_execute_data`.
enum { PHP_OPLINE, PHP_FUNC = 3, PHP_THIS, PHP_CALL_INFO, PHP_PREVIOUS, PHP_FRAME_WORDS };
// The words of a function from the one before `opcodes`.
enum { PHP_COUNT, PHP_OPCODES, PHP_FILE = 9, PHP_FIRST_LINE, PHP_SOURCE_WORDS };
enum {
    PHP_CLASS_NAME = 8,
    PHP_STRING_HASH = 8,
    PHP_STRING_DATA = 24,
    PHP_OPLINE_BYTES = 32,
    // `extended_value`, `lineno` and `opcode` follow each other.
    PHP_OPLINE_EXTENDED = 20,
    PHP_GENERATOR_FRAME = 56,
    PHP_GENERATOR_PARENT = 152,
};
enum {
    ZEND_IS_OBJECT = 8,
    ZEND_CALL_TOP = 1 << 17,
    ZEND_CALL_GENERATOR = 1 << 24,
    ZEND_ACC_CALL_VIA_TRAMPOLINE = 1 << 18,
};

// Adds a string to the stamp. `Text::stamp` in strings.rs does the same.
OUTLINED int php_stamp(struct walker *w, u64 string) {
    if (CANNOT_RUN(w))
        return 0;
    u64 *words = w->machine.scratch;
    if (!string)
        return 1;
    if (!host_read_block(w, string + PHP_STRING_HASH, words, 16))
        return 0;
    u64 length = words[1];
    PHP_STATE->stamp = mix(mix(PHP_STATE->stamp, words[0]), length);
    if (words[0])
        return 1;
    // PHP has not hashed the name that it makes up for `eval`, whose last 16 bytes never differ.
    u64 end = string + PHP_STRING_DATA + length - (length >= 32 ? 16 : 0);
    if (!host_read_block(w, end - 16, words, 16))
        return 0;
    PHP_STATE->stamp = mix(mix(mix(PHP_STATE->stamp, string), words[0]), words[1]);
    return 1;
}

// A frame without a function stands for the generators between a running one and its consumer. This
// moves on to the next of them, and puts the frame of the last in the first scratch word.
OUTLINED int php_next_delegator(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct php_state *s = PHP_STATE;
    u64 generator = s->generator;
    return read_script_word(w, generator + PHP_GENERATOR_PARENT, &s->generator) &&
           read_script_word(w, generator + PHP_GENERATOR_FRAME, w->machine.scratch);
}

OUTLINED int php_next_frame(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct php_state *s = PHP_STATE;
    u64 *words = w->machine.scratch, frame = s->next;
    if (s->generator && !php_next_delegator(w))
        return STEP_PASS;
    // The last generator of the chain is the one that runs, and has been emitted.
    u64 delegates = s->generator ? PHP_DELEGATES : 0;
    if (delegates)
        frame = words[0];
    s->is_whole = !frame && !delegates;
    if (s->is_whole)
        return STEP_PASS;
    if (frame == s->landmark || !host_read_block(w, frame, words, 8 * PHP_FRAME_WORDS))
        return abandon_scripts(w, END_BAD_SCRIPT_FRAME);
    if ((s->frames & (s->frames - 1)) == 0)
        s->landmark = frame;
    s->frames++;
    if (!delegates)
        s->next = words[PHP_PREVIOUS];
    if (!words[PHP_FUNC]) {
        s->generator = words[PHP_THIS];
        return PHP_NEXT_FRAME;
    }

    u64 info = words[PHP_CALL_INFO];
    s->flags = delegates | (info & ZEND_CALL_TOP ? PHP_FROM_C : 0) |
               (info & ZEND_CALL_GENERATOR ? PHP_GENERATOR : 0) |
               ((u8)info == ZEND_IS_OBJECT ? PHP_HAS_THIS : 0);
    s->opline = s->frames == 1 && frame == s->vm_frame ? s->vm_opline : words[PHP_OPLINE];
    s->frame = frame;
    if (words[PHP_FUNC] == s->function)
        return PHP_EMIT_CALL;
    s->function = words[PHP_FUNC];
    return PHP_READ_FUNCTION;
}

// `Function::lasting` in functions.rs reads the same.
OUTLINED int php_read_function(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct php_state *s = PHP_STATE;
    u64 *words = w->machine.scratch;
    s->type = s->file = s->stamp = s->opcodes_size = 0;
    if (!host_read_block(w, s->function, words, 24))
        return PHP_EMIT_CALL;
    u8 type = words[0];
    s->name = words[1];
    s->class_name = s->name ? words[2] : 0;
    if (type != ZEND_INTERNAL_FUNCTION) {
        if (type != ZEND_USER_FUNCTION && type != ZEND_EVAL_CODE)
            return abandon_scripts(w, END_BAD_SCRIPT_FRAME);
        // It stands for `__call` before that starts, or for an attribute. Backtraces leave it out.
        if (words[0] >> 32 & ZEND_ACC_CALL_VIA_TRAMPOLINE) {
            s->function = 0;
            return PHP_NEXT_FRAME;
        }
        if (!host_read_block(w, s->function + PHP->function_opcodes - 8, words,
                             8 * PHP_SOURCE_WORDS))
            return PHP_EMIT_CALL;
        s->opcodes = words[PHP_OPCODES];
        s->opcodes_size =
            (u64)(u32)(words[PHP_COUNT] >> PHP->function_count_shift % 64) * PHP_OPLINE_BYTES;
        s->file = words[PHP_FILE];
        s->first_line = (u32)words[PHP_FIRST_LINE];
        s->stamp = mix(0, s->first_line);
    }
    if ((!s->class_name || host_read(w, s->class_name + PHP_CLASS_NAME, &s->class_name)) &&
        php_stamp(w, s->name) && php_stamp(w, s->class_name) && php_stamp(w, s->file))
        s->type = type;
    return PHP_EMIT_CALL;
}

// Gives `call` its line, if its opline is one of its function's. Fails if that cannot be read.
INLINE int php_find_line(struct walker *w, struct script_frame *call) {
    struct php_state *s = PHP_STATE;
    u32 *fields = (u32 *)w->machine.scratch;
    // While an exception is handled, the opline is `EG(exception_op)`. The word before that is
    // `EG(opline_before_exception)`.
    if (s->opline - s->opcodes >= s->opcodes_size)
        host_read(w, s->opline - 8, &s->opline);
    if (s->opline - s->opcodes >= s->opcodes_size || (s->opline - s->opcodes) % PHP_OPLINE_BYTES)
        return 1;
    if (!host_read_block(w, s->opline + PHP_OPLINE_EXTENDED, fields, 12))
        return 0;
    u8 opcode = fields[2];
    call->position = fields[1];
    if ((opcode == ZEND_INCLUDE_OR_EVAL || opcode >= ZEND_FRAMELESS_ICALL_0) && fields[0] < 256)
        call->detail = opcode << 8 | fields[0];
    return 1;
}

// Says where the function is written, unless the last one was written there too.
OUTLINED int php_emit_source(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct php_state *s = PHP_STATE;
    struct script_frame source = {.sp = s->file, .position = s->first_line, .flags = PHP_SOURCE};
    if (s->source_stamp == s->stamp)
        return 1;
    s->source_stamp = s->stamp;
    return emit_script(w, &source);
}

OUTLINED int php_emit_call(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct php_state *s = PHP_STATE;
    struct script_frame call = {.function = s->name, .stamp = s->stamp, .sp = s->class_name};
    if (s->type == ZEND_INTERNAL_FUNCTION) {
        call.flags = s->flags | (s->name ? PHP_INTERNAL : PHP_FIBER);
        return emit_script(w, &call) ? PHP_NEXT_FRAME : STEP_PASS;
    }
    if (!s->first_frame) {
        s->first_frame = s->frame;
        s->first_opline = s->opline;
    } else if (!s->second_frame && !(s->flags & PHP_DELEGATES)) {
        s->second_frame = s->frame;
    }
    if (s->type && php_find_line(w, &call)) {
        call.flags = s->name ? PHP_FUNCTION : PHP_CODE;
        if (!php_emit_source(w))
            return STEP_PASS;
    } else {
        call = (struct script_frame){.function = s->function, .sp = s->opline, .flags = PHP_UNREAD};
    }
    call.flags |= s->flags;
    return emit_script(w, &call) ? PHP_NEXT_FRAME : STEP_PASS;
}

INLINE int php_load(struct walker *w, const struct php_loaded *loaded, u64 *value) {
    *value = loaded->value;
    return !loaded->slot || host_read(w, loaded->slot, value);
}

// Puts the address of the current thread's globals in the first scratch word, if it has any.
OUTLINED int php_find_globals(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    u64 *globals = &w->machine.scratch[0], *storage = &w->machine.scratch[1];
    if (!php_load(w, &PHP->globals, globals))
        return 0;
    if (!PHP->is_thread_safe)
        return 1;
    if (!w->cursor.thread_pointer || !host_read(w, *globals, globals) || !*globals ||
        !php_load(w, &PHP->storage, storage) ||
        !host_read(w, w->cursor.thread_pointer + *storage, storage))
        return 0;
    *globals += *storage;
    return *storage != 0;
}
