// SPDX-License-Identifier: MIT OR Apache-2.0
// V8: follows its frame pointers, and reads what each frame runs.
//
//              a call of JavaScript            any other frame
//     FP + 8   the return address              the return address
//     FP       the caller's FP                 the caller's FP
//     FP - 8   the context                     twice the frame's type
//     FP - 16  the function                    in WebAssembly, the instance
//     FP - 24  the number of arguments
//     FP - 32  unless optimized, the bytecode
//     FP - 40  if interpreted, its offset
//     FP - 48  the feedback vector, from V8 12
//
// A pointer to an object is its address plus one. The object's first word points to its map, which
// has its type. While the collector moves an object, that word is its new address instead.
//
// Interrupted code may have no frame, and then FP is its caller's. That is not decided here: the
// frame is read all the same, and interrupted.rs works out whose it is.
#pragma once
#include "runtime.h"
#include "types.h"

FITS_SLOT(struct v8_layout, struct v8_state);

#define V8 DESCRIPTOR(w, struct v8_layout)
#define V8_STATE STATE(w, struct v8_state)

struct v8_slots {
    u64 vector, offset, bytecode, arguments, function, context, caller_fp, caller_pc;
};

// What a step has in the scratch words.
struct v8_work {
    struct v8_slots slots;
    struct script_frame out;
};
_Static_assert(sizeof(struct v8_work) <= 8 * SCRATCH_WORDS, "it has to fit");
#define V8_SLOTS (&((struct v8_work *)w->machine.scratch)->slots)
#define V8_OUT (&((struct v8_work *)w->machine.scratch)->out)

enum { V8_SLOTS_BELOW_FP = 6, V8_LAST_FRAME_TYPE = 40, V8_SHARED_WORDS = 8 };
enum { V8_NEARBY_CODE = 64 << 10 };
enum { V8_ENTRY_FRAME = 1, V8_CONSTRUCT_ENTRY_FRAME = 2 };

INLINE int v8_is_pointer(u64 word) {
    return (word & 7) == 1;
}

INLINE int v8_field(struct walker *w, u64 object, u64 offset, u64 *word) {
    return host_read_metadata(w, object - 1 + offset, word, sizeof *word);
}

// Whether an object with this first word can have `type`. One that is being moved keeps its fields.
// If the map cannot be read, the stamp is left to decide.
INLINE int v8_has_type(struct walker *w, u64 map, u64 type, u64 *known_map) {
    u16 found;
    if (map == *known_map || !(map & 1) ||
        !host_read_metadata(w, map - 1 + V8_MAP_TYPE, &found, sizeof found))
        return 1;
    if (found == type)
        *known_map = map;
    return found == type;
}

// Reads the frame at `fp`. What lies below SP has yet to be written, and reads as zero.
OUTLINED int v8_read_slots(struct walker *w, u64 fp) {
    if (CANNOT_RUN(w))
        return 0;
    u64 sp = stack_pointer(w), lowest = fp - 8 * V8_SLOTS_BELOW_FP, *words = w->machine.scratch;
    if (sp <= lowest)
        return host_read_block(w, lowest, V8_SLOTS, sizeof *V8_SLOTS);
    for (int i = 0; i < V8_SLOTS_BELOW_FP; i++)
        if (lowest + 8 * i < sp || !host_read(w, lowest + 8 * i, &words[i]))
            words[i] = 0;
    return host_read_block(w, fp, &V8_SLOTS->caller_fp, 16);
}

// Returns the kind of a call whose function has `script`, and leaves the script's ID in the state.
OUTLINED int v8_read_script(struct walker *w, u64 script) {
    if (CANNOT_RUN(w))
        return 0;
    struct v8_state *s = V8_STATE;
    u64 holder = script, map, id, other_map = 0;
    if (script == s->script)
        return V8_CALL;
    if (!v8_field(w, script, 0, &map))
        return V8_UNREAD_CALL;
    // In V8 11, the debugger puts an object of its own in the script's place.
    if (!v8_has_type(w, map, V8->type_script, &s->script_map) &&
        !(V8->type_debug_info && v8_has_type(w, map, V8->type_debug_info, &other_map) &&
          v8_field(w, holder, V8_DEBUG_INFO_SCRIPT, &script) && v8_field(w, script, 0, &map) &&
          v8_has_type(w, map, V8->type_script, &s->script_map)))
        return V8_BUILTIN;
    if (!v8_field(w, script, V8_SCRIPT_ID, &id))
        return V8_UNREAD_CALL;
    s->script = holder;
    s->script_id = id;
    return V8_CALL;
}

// Returns the kind of a call whose function's `SharedFunctionInfo` is in the word at `field`.
OUTLINED int v8_identify(struct walker *w, u64 field) {
    if (CANNOT_RUN(w))
        return 0;
    u64 words[V8_SHARED_WORDS] = {}, shared, inner;
    u32 size = (V8->shared_literal + 3) % sizeof words + 1;
    if (!v8_field(w, field, 0, &shared) || !v8_is_pointer(shared) ||
        !host_read_metadata(w, shared - 1, words, size) ||
        !v8_has_type(w, words[0], V8->type_shared, &V8_STATE->shared_map))
        return V8_UNREAD_CALL;
    int kind = v8_read_script(w, words[V8->shared_script / 8 % V8_SHARED_WORDS]);
    if (kind != V8_CALL)
        return w->reading.resumed ? V8_UNREAD_CALL : kind;
    // The function's number follows 32 bits of flags, and a small integer has zeros there.
    V8_OUT->stamp = V8_STATE->script_id | words[V8->shared_literal / 8 % V8_SHARED_WORDS] >> 32;
    // By now the frame's pointer may lead to another function. Only its bytecode proves otherwise.
    u64 data = words[V8_SHARED_DATA / 8], bytecode = V8_SLOTS->bytecode;
    if (w->reading.resumed && data != bytecode &&
        !(v8_field(w, data, V8->code_bytecode, &inner) && inner == bytecode))
        return V8_UNREAD_CALL;
    V8_OUT->function = shared;
    return V8_CALL;
}

// Returns the kind of a frame that has a context and a function.
OUTLINED int v8_read_call(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct v8_slots *slots = V8_SLOTS;
    int kind = v8_identify(w, slots->function + V8->function_shared);
    if (kind == V8_BUILTIN || !v8_is_pointer(slots->bytecode))
        return kind;
    // A built-in or optimized code can have any values in the slots that follow.
    u64 map;
    int has_offset = slots->offset && !(u32)slots->offset;
    if ((has_offset || kind != V8_CALL) && v8_field(w, slots->bytecode, 0, &map) &&
        !v8_has_type(w, map, V8->type_bytecode, &V8_STATE->bytecode_map))
        return kind;
    V8_OUT->position = has_offset ? slots->offset >> 32 : 0;
    if (kind == V8_CALL)
        return kind;
    // Closures are young objects, which move all the time. Feedback vectors seldom do. In V8 11,
    // only Sparkplug's frames have one, in the place of the offset.
    V8_OUT->function = slots->bytecode;
    u64 vector = V8->type_debug_info ? slots->offset : slots->vector;
    return w->reading.resumed && v8_is_pointer(vector) ? v8_identify(w, vector + V8_VECTOR_SHARED)
                                                       : kind;
}

INLINE int v8_read_frame(struct walker *w, u64 fp) {
    u64 marker = V8_SLOTS->context, sp = stack_pointer(w);
    if (v8_is_pointer(marker) && v8_is_pointer(V8_SLOTS->function))
        return V8->is_known ? v8_read_call(w) : V8_UNREAD_CALL;
    if (marker & 1 || marker - 1 >= 2 * V8_LAST_FRAME_TYPE)
        return sp + 8 >= fp && (!marker || v8_is_pointer(marker)) ? V8_STUB : V8_FOREIGN;
    if (marker / 2 == V8->frame_wasm) {
        V8_OUT->function = V8_SLOTS->function;
        return V8_WASM;
    }
    if (marker / 2 != V8->frame_regexp)
        return V8_STUB;
    if (host_read(w, fp + V8->regexp_argument, &V8_OUT->function) && V8->regexp_data)
        v8_field(w, V8_OUT->function, V8->regexp_data, &V8_OUT->function);
    return V8_REGEXP;
}

// A register of the frame at the cursor, or zero.
INLINE u64 v8_register(struct walker *w, u8 reg) {
    u64 value = w->cursor.reg[reg % REGISTERS];
    if (!(w->cursor.valid & bit(reg)) ||
        (w->cursor.spilled & bit(reg) && !host_read(w, value, &value)))
        return 0;
    return value;
}

OUTLINED int v8_keep_register(struct walker *w, u64 index) {
    if (CANNOT_RUN(w))
        return 0;
    u64 first = host_arch(w)->has_link_register ? V8_KEPT_REGISTERS : 0;
    V8_STATE->registers[index % V8_KEPT_REGISTERS] = v8_register(w, first + index);
    return 0;
}

// Keeps all that can hold the return address of interrupted code.
OUTLINED int v8_keep_top(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct v8_state *s = V8_STATE;
    for (u64 index = 0; index < V8_KEPT_REGISTERS; index++)
        v8_keep_register(w, index);
    host_read_block(w, stack_pointer(w), s->words, sizeof s->words);
    if (v8_register(w, V8->bytecode_register) == V8_SLOTS->bytecode)
        s->live_offset = v8_register(w, V8->offset_register);
    return 0;
}

// The deoptimizer takes a frame off the stack, and leaves FP behind. Then it calls C++ with its own
// object pushed, in which the old frame's top is followed by its caller's FP and return address.
OUTLINED int v8_read_dropped_frame(struct walker *w) {
    if (CANNOT_RUN(w) || !V8->is_known)
        return 0;
    int is_arm64 = host_arch(w)->has_link_register;
    u64 pushed = stack_pointer(w), deoptimizer, function, *words = w->machine.scratch;
    // On x86-64, SP was aligned for the call, and its old value lies there.
    if ((!is_arm64 && !host_read(w, pushed, &pushed)) || !host_read(w, pushed, &deoptimizer) ||
        !host_read(w, deoptimizer + 8, &function) ||
        !host_read_block(w, deoptimizer + 16, words, 8 * SCRATCH_WORDS))
        return 0;
    u64 top = pushed + (is_arm64 ? 16 : 8);
    for (int i = 0; i < SCRATCH_WORDS - 2; i++) {
        if (words[i] == top && words[i + 1] >= top && words[i + 2]) {
            *V8_SLOTS = (struct v8_slots){.function = function,
                                          .context = 1,
                                          .caller_fp = words[i + 1],
                                          .caller_pc = words[i + 2]};
            return 1;
        }
    }
    return 0;
}

// A digest of the call before a return address, or of the start of the next instruction. The
// collector can change a pointer in the bytes after those. `fits` in code.rs does the same.
INLINE u16 v8_code_digest(struct walker *w) {
    u32 code = 0;
    host_read_metadata(w, w->cursor.pc - 4 * w->cursor.pc_is_return, &code, sizeof code);
    return mix(w->cursor.pc, w->cursor.pc_is_return ? code : (u16)code);
}

INLINE int v8_is_nearby(struct walker *w, u64 address) {
    return address - w->cursor.pc + V8_NEARBY_CODE < 2 * V8_NEARBY_CODE;
}

// On x86-64, the built-in that moves a call from the interpreter to Sparkplug's code pushes the
// accumulator between the interpreter's return address and its own frame record.
INLINE void v8_skip_accumulator(struct walker *w, u64 fp) {
    u64 above;
    if (V8->is_known && V8_SLOTS->context == 2 * V8->frame_internal &&
        !v8_is_nearby(w, V8_SLOTS->caller_pc) && host_read(w, fp + 16, &above) &&
        v8_is_nearby(w, above) && !host_arch(w)->has_link_register)
        V8_SLOTS->caller_pc = above;
}

INLINE int v8_leave_frame(struct walker *w, u64 fp, int kind) {
    const struct arch *arch = host_arch(w);
    u64 type = V8_SLOTS->context / 2, caller = V8_SLOTS->caller_pc & ~w->cursor.pointer_auth_mask;
    if (!caller)
        return finish(w, END_ZERO_RETURN_ADDRESS);
    w->cursor.valid = 0;
    w->cursor.callee_pc = w->cursor.pc;
    w->cursor.callee_record = fp;
    set_register(w, arch->fp, EQUALS, V8_SLOTS->caller_fp);
    // On arm64, code that C++ can call saves registers above its record, so SP is left to the
    // caller.
    int is_entry = kind == V8_REGEXP || type == V8_ENTRY_FRAME || type == V8_CONSTRUCT_ENTRY_FRAME;
    if (!arch->has_link_register || !is_entry)
        set_register(w, arch->sp, EQUALS, fp + 16);
    return step_to_caller(w, caller);
}

OUTLINED int v8_at_frame(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct cursor *c = &w->cursor;
    u64 sp = stack_pointer(w), fp = v8_register(w, host_arch(w)->fp);
    int is_dropped = fp < sp + 8 * (c->pc_is_return && !host_arch(w)->has_link_register);
    int has_slots =
        fp && fp % 8 == 0 && (is_dropped ? v8_read_dropped_frame(w) : v8_read_slots(w, fp));
    *V8_OUT = (struct script_frame){.sp = c->depth - 1, .detail = v8_code_digest(w)};
    int kind = has_slots ? v8_read_frame(w, fp) : V8_FOREIGN;
    V8_OUT->flags = kind;
    if (kind != V8_FOREIGN && !c->pc_is_return)
        v8_keep_top(w);
    if (!emit_script(w, V8_OUT) || kind == V8_FOREIGN)
        return STEP_PASS;
    v8_skip_accumulator(w, fp);
    return v8_leave_frame(w, fp, kind);
}

INLINE int v8_step(struct walker *w, int step) {
    return step == STEP_AT_FRAME ? v8_at_frame(w) : STEP_PASS;
}

#undef V8
#undef V8_STATE
#undef V8_SLOTS
#undef V8_OUT
