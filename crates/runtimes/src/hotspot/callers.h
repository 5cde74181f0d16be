// SPDX-License-Identifier: MIT OR Apache-2.0
// The steps from a frame of HotSpot's code to its caller.
//
//     a compiled call                       an interpreted call
//
//     caller's SP ─►                        sender SP ─►   (arguments, then locals)
//                    return address            FP + 8      return address
//                    caller's FP               FP          caller's FP
//                    ...                       FP - 8      sender SP
//     SP ─────────►  (`frame_bytes` in all)    FP - 24     Method
//                                              FP - 64     bytecode pointer (56 to 72, by release)
//
// Compiled code uses FP as it likes, and an interpreted caller needs it back. An adapter moves SP
// on the way into the interpreter, and a compiled caller needs the sender SP back.
#pragma once
#include "frame_pointer.h"
#include "state.h"

// Moves to the caller, whose FP is in place. A Java method keeps no other register for its caller.
OUTLINED int hotspot_return(struct walker *w, u64 address, u64 sp) {
    if (CANNOT_RUN(w))
        return 0;
    const struct arch *arch = host_arch(w);
    u64 code;
    address &= ~w->cursor.pointer_auth_mask;
    // Native code calls only stubs.
    if (!hotspot_in_code_cache(w, address) &&
        (HS_STATE->emitted != HOTSPOT_STUB || !hotspot_metadata(w, address - 8, &code) ||
         call_before(arch, code) == NO_CALL))
        return finish(w, END_BAD_SCRIPT_FRAME);
    if (!sp)
        return finish(w, END_UNKNOWN_REGISTER);
    // The interpreter counts on its registers after a stub. A stub may have only saved them, so
    // native code, whose next step can depend on them, does not get them.
    int keeps_registers = HS_STATE->emitted == HOTSPOT_STUB && hotspot_in_code_cache(w, address);
    w->cursor.valid &= keeps_registers ? arch->callee_saved : bit(arch->fp);
    set_register(w, arch->sp, EQUALS, sp);
    return step_to_caller(w, address);
}

// Moves to the caller through the frame record at `record`.
OUTLINED int hotspot_return_by_record(struct walker *w, u64 record, u64 sp) {
    u64 address;
    if (CANNOT_RUN(w) || !read_word(w, record + 8, &address))
        return 0;
    set_register(w, host_arch(w)->fp, SAVED_AT, record);
    return hotspot_return(w, address, sp);
}

// Leaves a frame of known size that starts at `sp`.
INLINE int hotspot_return_by_size(struct walker *w, u64 sp) {
    if (HS_STATE->frame_bytes - 16 > HOTSPOT_MAX_FRAME)
        return finish(w, END_BAD_SCRIPT_FRAME);
    sp += HS_STATE->frame_bytes;
    return hotspot_return_by_record(w, sp - 16, sp);
}

// FP, if it can belong to the current frame. Zero otherwise.
INLINE u64 hotspot_frame_pointer(struct walker *w) {
    u64 fp = hotspot_register(w, host_arch(w)->fp);
    return fp - HS_STATE->sp < HOTSPOT_MAX_FRAME ? fp : 0;
}

// Leaves the stub through which native code calls Java. It saves that code's registers below FP.
OUTLINED int hotspot_leave_call_stub(struct walker *w) {
    u64 fp;
    if (CANNOT_RUN(w) || !get_register(w, host_arch(w)->fp, &fp) ||
        !hotspot_emit(w, HOTSPOT_STUB, 0, 0, 0) || !hotspot_return_by_record(w, fp, fp + 16))
        return 0;
    if (hotspot_is_arm64(w)) {
        for (int reg = 19; reg <= 28; reg++)
            set_register(w, reg, SAVED_AT, fp - 8 * (reg - 10));
    } else {
        set_register(w, 3, SAVED_AT, fp - 56);
        for (int reg = 12; reg <= 15; reg++)
            set_register(w, reg, SAVED_AT, fp - 8 * (reg - 4));
    }
    return STEP_FRAME;
}

// Emits an interpreted call of `method`, at the first of two bytecode pointers that lies in it.
//
// A class that is unloaded leaves its addresses to the next one. So the stamp takes in the hash of
// the class's name. `MethodLayout::parts` in method.rs does the same.
OUTLINED int hotspot_emit_method(struct walker *w, u64 method, u64 newer, u64 older) {
    if (CANNOT_RUN(w))
        return 0;
    u64 *word = w->machine.scratch;
    enum { CONSTANT, INDICES, NAME, HASH };
    if (!hotspot_metadata(w, method + HS->method_const, &word[CONSTANT]) ||
        !hotspot_metadata(w, word[CONSTANT] + HS->const_code_size, &word[INDICES]) ||
        !hotspot_metadata(w, word[CONSTANT] + HS->const_pool, &word[NAME]) ||
        !hotspot_metadata(w, word[NAME] + HS->pool_holder, &word[NAME]) ||
        !hotspot_metadata(w, word[NAME] + HS->class_name, &word[NAME]))
        return hotspot_unreadable(w);
    // A name in the JDK's archive of classes may never have been paged in, and is never freed.
    if (!hotspot_metadata(w, word[NAME], &word[HASH]))
        word[HASH] = 0;
    u64 stamp = mix(mix(word[CONSTANT], word[INDICES] << 16), word[NAME]);
    u64 code = word[CONSTANT] + HS->const_bytes, size = (u16)word[INDICES];
    u64 position = newer - code < size ? newer - code : older ? older - code : 0;
    return hotspot_emit(w, HOTSPOT_INTERPRETED, method, mix(stamp, word[HASH] & HS->symbol_mask),
                        position < size ? position : size);
}

// Emits the method that the interpreter is entering, whose frame is not complete.
INLINE int hotspot_emit_entered(struct walker *w) {
    return hotspot_emit_method(w, HS_STATE->method, 0, 0);
}

// Emits the interpreted call whose frame is at FP, and leaves it.
OUTLINED int hotspot_own_frame(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    enum { BELOW = 9 };
    u64 *slot = w->machine.scratch, fp;
    if (!get_register(w, host_arch(w)->fp, &fp))
        return 0;
    if (fp - s->sp >= HOTSPOT_MAX_FRAME)
        return finish(w, END_BAD_SCRIPT_FRAME);
    // On x86-64 the frame is pushed word by word.
    if (!hotspot_is_arm64(w) && fp - s->sp < 8 * HS->bytecode_slot) {
        if ((fp != s->sp && !read_word(w, fp - 8, &s->sender_sp)) || !hotspot_emit_entered(w))
            return 0;
        return hotspot_return_by_record(w, fp, s->sender_sp);
    }
    if (!host_read_block(w, fp - 8 * BELOW, slot, 8 * BELOW))
        return finish(w, END_UNREADABLE_MEMORY);
    s->sender_sp = slot[BELOW - 1];
    u64 saved_bytecode = slot[(BELOW - HS->bytecode_slot) % SCRATCH_WORDS];
    if (!hotspot_emit_method(w, slot[BELOW - 3], s->bytecode, saved_bytecode))
        return 0;
    return hotspot_return_by_record(w, fp, s->sender_sp);
}

// Whether the current frame's address is the barrier to which a virtual thread returns for more of
// its frames. It starts by taking SP from the thread's structure.
INLINE int hotspot_is_return_barrier(struct walker *w) {
    u64 code;
    if (!HS->continuation_entry_bytes || !hotspot_metadata(w, w->cursor.pc, &code))
        return 0;
    if (hotspot_is_arm64(w))
        return (code & 0xffffffffffc003ff) == 0x9100011ff9400388; // ldr x8, [x28, n]; mov sp, x8
    return (code & 0xffffff) == 0xa78b49;                         // mov rsp, [r15 + n]
}

// Goes on from that barrier to the carrier thread's frames. They start with a `ContinuationEntry`
// and a frame record, which lie above any arguments of the virtual thread's oldest frame.
OUTLINED int hotspot_find_carrier(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    enum { PARENT = 1, FLAGS_AND_ARGUMENTS = 4, MAX_ARGUMENTS = 256 };
    u64 entry = HS_STATE->at, record = entry + HS->continuation_entry_bytes;
    u64 *word = w->machine.scratch, address;
    if (entry - HS_STATE->sp > 8 * MAX_ARGUMENTS)
        return finish(w, END_BAD_SCRIPT_FRAME);
    if (!read_word(w, record + 8, &address) || !host_read_block(w, entry, word, 40))
        return finish(w, END_UNREADABLE_MEMORY);
    if (hotspot_in_code_cache(w, address & ~w->cursor.pointer_auth_mask) &&
        word[PARENT] - 1 >= entry && (u32)word[FLAGS_AND_ARGUMENTS] <= 1 &&
        word[FLAGS_AND_ARGUMENTS] >> 32 <= MAX_ARGUMENTS)
        return hotspot_return_by_record(w, record, record + 16);
    HS_STATE->at += 16;
    return HOTSPOT_FIND_CARRIER;
}
