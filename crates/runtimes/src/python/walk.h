// SPDX-License-Identifier: MIT OR Apache-2.0
// CPython: finds the thread's state in the interpreter's own list, and follows its frames.
//
// The list is the same in every version and under every C library, unlike thread-local storage.
#pragma once
#include "runtime.h"
#include "types.h"

FITS_SLOT(struct python_layout, struct python_state);
_Static_assert(PYTHON_FRAME_BYTES <= 8 * SCRATCH_WORDS, "a frame is read into the scratch words");

#define PY DESCRIPTOR(w, struct python_layout)
#define PY_STATE STATE(w, struct python_state)

enum { PYTHON_NEXT_THREAD = STEP_OWN, PYTHON_NEXT_FRAME };
enum { PYTHON_MAX_LINKS = 1 << 14 };

// A field of the frame that has just been read, in the low bytes of the result.
INLINE u64 python_field(struct walker *w, u64 offset) {
    return w->machine.scratch[offset / 8 % SCRATCH_WORDS] >> offset % 8 * 8;
}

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
// stamp takes in their contents. `stamp` in code.rs does the same.
OUTLINED int python_stamp(struct walker *w, u64 code) {
    if (CANNOT_RUN(w))
        return 0;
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
INLINE int python_position(struct walker *w, u64 code, u32 *position) {
    u64 instruction = python_field(w, PY->frame_instruction), start = code + PY->code_instructions;
    if (PY->minor_version <= 10) {
        *position = instruction << (PY->minor_version == 10);
        return 1;
    }
    u64 copy = (u32)python_field(w, PY->frame_copy);
    if (PY->code_copies && !(read_script_word(w, code + PY->code_copies, &start) &&
                             read_script_word(w, start + 8 + 8 * copy, &start)))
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

// Emits a frame, and moves to its caller. Returns whether there is one.
OUTLINED int python_read_frame(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct python_state *s = PY_STATE;
    u64 frame = s->frame;
    struct script_frame out = {};
    if (frame == s->landmark || frame % 8)
        return abandon_scripts(w, END_BAD_SCRIPT_FRAME);
    if ((w->reading.count & (w->reading.count - 1)) == 0)
        s->landmark = frame;
    if (frame == s->outer_frame && !python_enter_cframe(w, s->outer_cframe))
        return 0;
    u32 size = (PY->frame_bytes - 1) % PYTHON_FRAME_BYTES + 1;
    if (!host_read_block(w, frame, w->machine.scratch, size))
        return abandon_scripts(w, END_BAD_SCRIPT_FRAME);
    s->frame = python_field(w, PY->frame_previous);

    if (PY->minor_version >= 12 && (u8)python_field(w, PY->frame_owner) >= PYTHON_OWNED_BY_C) {
        out.flags = PYTHON_ENTRY;
        out.sp = frame;
    } else {
        // From 3.14, the low bits say how the reference is counted.
        out.function = python_field(w, PY->frame_code) & ~7ULL;
        if (out.function != s->code && !python_stamp(w, out.function))
            return 0;
        if (!python_position(w, out.function, &out.position))
            return 0;
        out.stamp = s->stamp;
        out.sp = s->cframe;
    }
    return emit_script(w, &out) && s->frame && s->frame != s->sentinel;
}

// Moves to the first frame of `thread`, if it is the state of the current thread and has one. A
// state that waits for its new thread still has the ID of the one that made it.
OUTLINED int python_enter_thread(struct walker *w, u64 thread) {
    u64 id, cframe;
    if (CANNOT_RUN(w) || !host_read(w, thread + PY->thread_id, &id) ||
        w->cursor.thread_pointer - id > PY->pthread_distance)
        return 0;
    struct python_state *s = PY_STATE;
    if (!host_read(w, thread + PY->thread_frame, &s->frame))
        return 0;
    cframe = s->frame;
    if (PY->cframe_previous && !host_read(w, cframe + PY->cframe_frame, &s->frame))
        return 0;
    if (PY->thread_sentinel && !host_read(w, thread + PY->thread_sentinel, &s->sentinel))
        return 0;
    return s->frame && s->frame != s->sentinel &&
           (PY->minor_version != 11 || python_enter_cframe(w, cframe));
}

// Where the thread's state was last time. It is only a hint.
INLINE u64 *python_hint(struct walker *w) {
    return host_hint(w, mix(w->reading.serial, w->cursor.thread_pointer));
}

OUTLINED int python_next_frame(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    if (python_read_frame(w))
        return PYTHON_NEXT_FRAME;
    *python_hint(w) = w->reading.end ? 0 : PY_STATE->thread;
    PY_STATE->found = PY_STATE->thread;
    PY_STATE->thread = 0;
    return PYTHON_NEXT_THREAD;
}

// A thread has a state in each interpreter that it has entered, and the newest comes first.
OUTLINED int python_next_thread(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct python_state *s = PY_STATE;
    if (++s->links > PYTHON_MAX_LINKS)
        return STEP_PASS;
    if (s->thread && python_enter_thread(w, s->thread))
        return PYTHON_NEXT_FRAME;
    if (s->thread) {
        if (!read_script_word(w, s->thread + PY->thread_next, &s->thread))
            return STEP_PASS;
    } else if (!s->interpreter ||
               !read_script_word(w, s->interpreter + PY->interpreter_threads, &s->thread) ||
               !read_script_word(w, s->interpreter + PY->interpreter_next, &s->interpreter)) {
        return STEP_PASS;
    }
    return PYTHON_NEXT_THREAD;
}

OUTLINED int python_at_end(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct python_state *s = PY_STATE;
    u64 other;
    if (!was_met(w) && w->cursor.end == END_ROOT)
        return STEP_PASS;
    if (!w->cursor.thread_pointer)
        return was_met(w) ? abandon_scripts(w, END_UNKNOWN_REGISTER) : STEP_PASS;
    // Before the runtime has started, there is nothing to read, and maybe no page to read it from.
    if (!host_read(w, PY->interpreters, &s->interpreter) || !s->interpreter ||
        !read_script_word(w, s->interpreter + PY->interpreter_next, &other))
        return STEP_PASS;
    u64 hint = *python_hint(w);
    if (other || !hint || !python_enter_thread(w, hint))
        return PYTHON_NEXT_THREAD;
    s->thread = hint;
    s->interpreter = 0;
    return PYTHON_NEXT_FRAME;
}

INLINE int python_step(struct walker *w, int step) {
    switch (step) {
    case STEP_AT_END:
        return python_at_end(w);
    case PYTHON_NEXT_THREAD:
        return python_next_thread(w);
    case PYTHON_NEXT_FRAME:
        return python_next_frame(w);
    default:
        return STEP_PASS;
    }
}

#undef PY
#undef PY_STATE
