// SPDX-License-Identifier: MIT OR Apache-2.0
// CPython: finds the thread's state in the interpreter's own list, and follows its frames.
//
// The list is the same in every version and under every C library, unlike thread-local storage.
#pragma once
#include "host.h"

enum { PYTHON = 0 };

// Addresses, and the offsets of fields. The twin of `Layout` in ../../src/runtimes/python.
struct python {
    // The code of the file that holds the interpreter.
    u64 text_start, text_size;
    // `_PyRuntime.interpreters.head`.
    u64 interpreters;
    // How far below the thread pointer a thread's `pthread_t` can lie.
    u64 pthread_distance;
    u64 minor_version;
    u64 interpreter_next, interpreter_threads;
    u64 thread_next, thread_id, thread_frame;
    // In 3.11 and 3.12, `thread_frame` leads to a `_PyCFrame` with these fields.
    u64 cframe_frame, cframe_previous;
    u64 frame_previous, frame_code, frame_instruction, frame_owner;
    u64 code_name, code_file, code_lines, code_first_line, code_instructions;
    // Where each thread has its own copy of the bytecode: the array of them, and the index into it.
    u64 code_copies, frame_copy;
    // Where a string or a `bytes` has its length, and where a string has its characters.
    u64 object_header, string_data;
};
_Static_assert(sizeof(struct python) <= 8 * DESCRIPTOR_WORDS, "it is a descriptor");

struct python_state {
    // Whether the native walk has met the interpreter's file.
    u64 is_on_stack;
    u64 interpreter, thread, frame;
    // In 3.11, the `_PyCFrame` that runs `frame`, the one before it, and the frame running there.
    u64 cframe, outer_cframe, outer_frame;
    // The last code object, and its stamp.
    u64 code, stamp;
    // An earlier frame. Meeting it again proves a loop.
    u64 landmark;
};
_Static_assert(sizeof(struct python_state) <= 8 * STATE_WORDS, "it is a state");

#define PY DESCRIPTOR(w, PYTHON, struct python)
#define PY_STATE STATE(w, PYTHON, struct python_state)

enum {
    // From 3.12, a frame with this `owner` or a later one lies on the C stack, and runs no code.
    PYTHON_OWNED_BY_C = 3,
    // The flag of such a frame. It gives the stack address for the frames before it.
    PYTHON_ENTRY = 1,
    PYTHON_MAX_THREADS = 1 << 14,
};

// Adds the last eight bytes of a string or a `bytes` to the stamp.
INLINE int python_stamp_tail(struct walker *w, u64 field, u64 data) {
    u64 object, length, tail;
    if (!read_script_word(w, field, &object) ||
        !read_script_word(w, object + PY->object_header, &length) ||
        !read_script_word(w, object + data + length - 8, &tail))
        return 0;
    PY_STATE->stamp = mix(mix(mix(PY_STATE->stamp, object), length), tail);
    return 1;
}

// The allocator hands a freed code object's addresses, its strings' too, to the next one. So the
// stamp takes in their contents. The twin of `stamp` in code.rs.
INLINE int python_stamp(struct walker *w, u64 code) {
    u64 name, hash;
    u32 first_line;
    if (!read_script_word(w, code + PY->code_name, &name) ||
        !read_script_word(w, name + PY->object_header + 8, &hash) ||
        !read_script_u32(w, code + PY->code_first_line, &first_line))
        return 0;
    PY_STATE->code = code;
    PY_STATE->stamp = mix(mix(name, hash), first_line);
    // From 3.11 the qualified name follows the plain one.
    if (PY->minor_version >= 11 && !python_stamp_tail(w, code + PY->code_name + 8, PY->string_data))
        return 0;
    return python_stamp_tail(w, code + PY->code_file, PY->string_data) &&
           python_stamp_tail(w, code + PY->code_lines, PY->object_header + 16);
}

// The frame's place, in bytes from the start of its bytecode. Negative before it has started.
INLINE int python_position(struct walker *w, u64 frame, u64 code, u32 *position) {
    u64 instruction, start = code + PY->code_instructions;
    if (PY->minor_version <= 10) {
        if (!read_script_u32(w, frame + PY->frame_instruction, position))
            return 0;
        *position <<= PY->minor_version == 10;
        return 1;
    }
    if (PY->code_copies && !(read_script_u32(w, frame + PY->frame_copy, position) &&
                             read_script_word(w, code + PY->code_copies, &start) &&
                             read_script_word(w, start + 8 + 8ULL * *position, &start)))
        return 0;
    if (!read_script_word(w, frame + PY->frame_instruction, &instruction))
        return 0;
    *position = instruction - start;
    return (s32)*position == (s64)(instruction - start) || abandon_scripts(w, END_BAD_SCRIPT_FRAME);
}

// Moves to `cframe`, whose frames end where those of the one before it begin.
INLINE int python_enter_cframe(struct walker *w, u64 cframe) {
    struct python_state *s = PY_STATE;
    s->cframe = cframe;
    return read_script_word(w, cframe + PY->cframe_previous, &s->outer_cframe) &&
           read_script_word(w, s->outer_cframe + PY->cframe_frame, &s->outer_frame);
}

OUTLINED int python_next_frame(struct walker *w) {
    if (!w)
        return 0;
    struct python_state *s = PY_STATE;
    u64 frame = s->frame, word;
    struct script_frame out = {.runtime = PYTHON};
    if (frame == s->landmark || frame % 8)
        return abandon_scripts(w, END_BAD_SCRIPT_FRAME);
    if ((w->reading.count & (w->reading.count - 1)) == 0)
        s->landmark = frame;
    if (frame == s->outer_frame && !python_enter_cframe(w, s->outer_cframe))
        return 0;

    word = 0;
    if (PY->minor_version >= 12 && !read_script_word(w, frame + PY->frame_owner - 7, &word))
        return 0;
    if (word >> 56 >= PYTHON_OWNED_BY_C) {
        out.flags = PYTHON_ENTRY;
        out.sp = frame;
    } else {
        if (!read_script_word(w, frame + PY->frame_code, &word))
            return 0;
        // From 3.14, the low bits say how the reference is counted.
        out.function = word & ~7ULL;
        if (out.function != s->code && !python_stamp(w, out.function))
            return 0;
        if (!python_position(w, frame, out.function, &out.position))
            return 0;
        out.stamp = s->stamp;
        out.sp = s->cframe;
    }
    return emit_script(w, &out) && read_script_word(w, frame + PY->frame_previous, &s->frame) &&
           s->frame;
}
LOOP(python_frames, python_next_frame)

// Reads the frames of `thread`, if it is the state of the current thread. Returns whether it is,
// and has any: a state that waits for its new thread still has the ID of the one that made it.
OUTLINED int python_read_thread(struct walker *w, u64 thread) {
    u64 id, cframe;
    if (!w || !host_read(w, thread + PY->thread_id, &id) ||
        w->cursor.thread_pointer - id > PY->pthread_distance)
        return 0;
    struct python_state *s = PY_STATE;
    if (!host_read(w, thread + PY->thread_frame, &s->frame))
        return 0;
    cframe = s->frame;
    if (PY->cframe_previous && !host_read(w, cframe + PY->cframe_frame, &s->frame))
        return 0;
    if (!s->frame)
        return 0;
    if (PY->minor_version != 11 || python_enter_cframe(w, cframe))
        python_frames(w, SCRIPT_STEPS);
    return 1;
}

// Where the thread's state was last time. It is only a hint.
INLINE u64 *python_hint(struct walker *w) {
    return host_hint(w, mix(w->reading.serial, w->cursor.thread_pointer));
}

// A thread has a state in each interpreter that it has entered, and the newest comes first.
OUTLINED int python_next_thread(struct walker *w) {
    if (!w)
        return 0;
    struct python_state *s = PY_STATE;
    if (!s->thread) {
        return s->interpreter &&
               read_script_word(w, s->interpreter + PY->interpreter_threads, &s->thread) &&
               read_script_word(w, s->interpreter + PY->interpreter_next, &s->interpreter);
    }
    if (!python_read_thread(w, s->thread))
        return read_script_word(w, s->thread + PY->thread_next, &s->thread);
    *python_hint(w) = w->reading.end ? 0 : s->thread;
    s->thread = 0;
    return 1;
}
LOOP(python_threads, python_next_thread)

INLINE void python_start(struct walker *w) {
    (void)w;
}

INLINE enum stepped python_frame(struct walker *w, const struct rule *rule) {
    (void)rule;
    PY_STATE->is_on_stack |= w->cursor.pc - PY->text_start < PY->text_size;
    return STEP_BY_RULE;
}

INLINE void python_end(struct walker *w) {
    struct python_state *s = PY_STATE;
    u64 other;
    if (!s->is_on_stack && w->cursor.end == END_ROOT)
        return;
    if (!w->cursor.thread_pointer) {
        if (s->is_on_stack)
            abandon_scripts(w, END_UNKNOWN_REGISTER);
        return;
    }
    // Before the runtime has started, there is nothing to read, and maybe no page to read it from.
    if (!host_read(w, PY->interpreters, &s->interpreter) || !s->interpreter ||
        !read_script_word(w, s->interpreter + PY->interpreter_next, &other))
        return;
    u64 *hint = python_hint(w);
    if (other || !*hint || !python_read_thread(w, *hint))
        python_threads(w, PYTHON_MAX_THREADS);
    else if (w->reading.end)
        *hint = 0;
}

#undef PY
#undef PY_STATE
