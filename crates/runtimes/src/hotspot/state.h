// SPDX-License-Identifier: MIT OR Apache-2.0
// The variables of a walk through HotSpot's code, and what all its steps use.
#pragma once
#include "runtime.h"
#include "types.h"

enum {
    HOTSPOT_FIND_BLOB = STEP_OWN,
    HOTSPOT_RUN_AHEAD,
    HOTSPOT_OWN_FRAME,
    HOTSPOT_LEAVE_LONG_STUB,
    HOTSPOT_FIND_CARRIER,
};

// What an instruction means for the stack, on either architecture.
enum hotspot_effect {
    HS_NOTHING,
    HS_PADDING,
    // A trap, or an instruction that is not known.
    HS_DEAD_END,
    HS_CALL,
    HS_RETURN,
    // To `amount` bytes from the instruction's start. A branch has a condition.
    HS_JUMP,
    HS_BRANCH,
    // To the address in `from`, to one in memory, or from an adapter into the interpreter.
    HS_JUMP_REGISTER,
    HS_JUMP_MEMORY,
    HS_JUMP_INTERPRETER,
    // `to` becomes `from` plus `amount`.
    HS_ADD,
    // SP becomes `from` rounded down to 16 bytes, or something unknown.
    HS_ALIGN_SP,
    HS_LOSE_SP,
    // Stores `from` at, or loads `to` from, SP plus `amount`. Then SP moves by `moves_sp`.
    HS_STORE,
    HS_LOAD,
    // Reaches memory through FP.
    HS_USES_FP,
    // SP becomes FP plus `amount`. If SP then moves by `moves_sp`, that pops FP.
    HS_LEAVE,
    // These concern the frame record, the caller's FP and the return address, at SP plus `amount`.
    HS_SAVES_RECORD,
    HS_POINTS_FP_AT_RECORD,
    HS_RESTORES_RECORD,
    // Completes the frame of an interpreted call on arm64.
    HS_SAVES_SENDER_SP,
};

enum { HS_NO_REGISTER = 255 };

struct hotspot_instruction {
    s32 amount, moves_sp;
    u8 effect, length, to, from;
    // Whether the instruction before it made a frame record on top of the stack.
    u8 follows_record;
    // The parts of an x86-64 instruction. `base` is that of its operand in memory.
    u8 map, opcode, rex, is_16_bit, modrm, base, is_indexed;
};

// How many bytes before an instruction are read with it.
enum { HOTSPOT_LOOK_BACK = 8, HOTSPOT_CODE_BYTES = 32 };

struct hotspot_state {
    // The current frame: its code, and its registers as they were when it was emitted.
    u64 blob, blob_size, frame_bytes;
    u64 sp, bytecode, method, sender_sp;
    // Running ahead: the next instruction, and the highest SP so far. Memory below that is dead.
    u64 at, highest_sp;
    // The last register that was stored on the way, which memory does not show.
    u64 stored_at, stored;
    // A way out of a loop: where the last forward branch leads, and SP there.
    u64 exit, exit_sp;
    u32 steps, quiet_steps;
    u8 has_called, has_other_stack;
    // Each is an `enum hotspot_frame`: the code that is being run ahead, and the last frame.
    u8 kind, emitted;
    u8 calls_java;
    struct hotspot_instruction next;
    u8 code[HOTSPOT_CODE_BYTES];
};
FITS_SLOT(struct hotspot_layout, struct hotspot_state);

#define HS DESCRIPTOR(w, struct hotspot_layout)
#define HS_STATE STATE(w, struct hotspot_state)

// No frame is larger: a method has at most 65,535 locals, and as many operands.
enum { HOTSPOT_MAX_FRAME = 2 << 20 };

// A register's value, or zero. Unlike `get_register`, it never ends the walk.
OUTLINED int hotspot_load_register(struct walker *w, u64 reg) {
    if (CANNOT_RUN(w))
        return 0;
    struct cursor *c = &w->cursor;
    u64 *value = &w->machine.scratch[0];
    *value = reg < REGISTERS && c->valid & bit(reg) ? c->reg[reg % REGISTERS] : 0;
    if (*value && c->spilled & bit(reg) && !host_read(w, *value, value))
        *value = 0;
    return 0;
}

INLINE u64 hotspot_register(struct walker *w, u64 reg) {
    hotspot_load_register(w, reg);
    return w->machine.scratch[0];
}

INLINE int hotspot_is_arm64(struct walker *w) {
    return host_arch(w)->has_link_register;
}

INLINE int hotspot_in_code_cache(struct walker *w, u64 address) {
    return address - w->machine.descriptor.code_start < w->machine.descriptor.code_size;
}

INLINE int hotspot_metadata(struct walker *w, u64 address, u64 *word) {
    return host_read_metadata(w, address, word, sizeof *word);
}

// Gives up on a frame whose metadata is unreadable. The kernel reads only resident pages, so it
// leaves the frame to user space, unless the registers have been changed by running ahead.
INLINE int hotspot_unreadable(struct walker *w) {
    if (!HS_STATE->steps && defer_frame(w, MISS_NOT_RESIDENT))
        return 0;
    return finish(w, END_BAD_SCRIPT_FRAME);
}

OUTLINED int hotspot_emit(struct walker *w, u64 kind, u64 function, u64 stamp, u64 position) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    struct script_frame frame = {
        .function = function,
        .stamp = stamp,
        .sp = s->sp,
        .position = position,
        .detail = kind,
        .flags = s->calls_java,
    };
    s->emitted = kind;
    return emit_script(w, &frame) || finish(w, END_TOO_DEEP);
}
