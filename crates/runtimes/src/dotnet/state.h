// SPDX-License-Identifier: MIT OR Apache-2.0
// What .NET's steps keep between them, and how they end a frame.
//
// No register changes and nothing is emitted before `dotnet_leave`. So any step before that can
// leave the frame to user space.
#pragma once
#include "frame_pointer.h"
#include "runtime.h"
#include "types.h"

enum dotnet_step {
    DOTNET_FIND_METHOD = STEP_OWN,
    DOTNET_STAMP_METHOD,
    DOTNET_STAMP_MODULE,
    DOTNET_FIND_FUNCTION,
    DOTNET_X86_EPILOGUE,
    DOTNET_X86_BODY,
    DOTNET_ARM64_OPEN,
    DOTNET_ARM64_FIND_EPILOGUE,
    DOTNET_ARM64_COUNT_EPILOGUE,
    DOTNET_ARM64_COUNT_PROLOGUE,
    DOTNET_ARM64_UNDO,
    DOTNET_LEAVE_STUB,
    DOTNET_LEAVE,
};

// A section that has neither of the last two flags is a ReadyToRun image.
enum { DOTNET_CAN_BE_FREED = 1, DOTNET_IS_HEAP = 2, DOTNET_HOLDS_STUBS = 4 };

struct dotnet_section {
    u64 start, size, flags;
    // In a heap, the address that its map starts at, and that map. In an image, its
    // `ReadyToRunInfo`, and its table of `count` functions.
    u64 owner, table, count;
};

struct dotnet_state {
    // The last frame's, which often holds the next one too.
    struct dotnet_section section;
    struct script_frame out;
    // What a step is going through, and how many times it has run.
    u64 at, steps;
    // A table of functions, and the part of it that is still to be searched.
    u64 functions, count, low, high;
    // What is being stamped: a method, then its module, then that one's metadata.
    u64 object;
    // The frame's function.
    u64 start, size, unwind_info;
    // arm64's unwind codes, where those of the nearest epilogue start, and its offset.
    u64 codes, epilogue_codes, epilogue;
    // The caller's SP, and where its FP and its address are saved. Zero means in their registers.
    u64 sp, fp_slot, return_slot;
    // The register that those were all worked out from, or zero.
    u64 base, is_base_fp;
};

FITS_SLOT(struct dotnet_layout, struct dotnet_state);

#define DN DESCRIPTOR(w, struct dotnet_layout)
#define DN_STATE STATE(w, struct dotnet_state)

INLINE int dotnet_word(struct walker *w, u64 address, u64 *word) {
    return host_read_metadata(w, address, word, sizeof *word);
}

// A process need not have touched the tables in its files. Once user space has read them, they
// are in its page tables.
INLINE int dotnet_unreadable(struct walker *w) {
    if (defer_frame(w, MISS_NOT_RESIDENT))
        return 0;
    return finish(w, w->reading.resumed ? END_SCRIPT_GONE : END_UNREADABLE_MEMORY);
}

// An address inside the instruction that the frame is running.
INLINE u64 dotnet_address(struct walker *w) {
    return w->cursor.pc - w->cursor.pc_is_return;
}

// Undoes the instruction that set FP to SP plus `offset`. Returns zero if FP is unknown.
INLINE int dotnet_take_sp_from_fp(struct walker *w, u64 offset) {
    struct dotnet_state *s = DN_STATE;
    u64 fp;
    if (!get_register(w, host_arch(w)->fp, &fp))
        return 0;
    s->sp = fp - offset;
    s->base = s->fp_slot | s->return_slot ? 0 : fp;
    s->is_base_fp = 1;
    return 1;
}

// Ends the walk at a frame whose method is known.
OUTLINED int dotnet_give_up(struct walker *w, u64 why) {
    if (CANNOT_RUN(w))
        return 0;
    emit_script(w, &DN_STATE->out);
    return finish(w, why);
}

// Returns 1 if a call ends at `address`, 0 if none does, and 2 if that cannot be read.
OUTLINED int dotnet_follows_call(struct walker *w, u64 address) {
    u64 code;
    if (CANNOT_RUN(w) || address < PAGE_BYTES || address >> 56)
        return 0;
    return dotnet_word(w, address - 8, &code) ? call_before(host_arch(w), code) != NO_CALL : 2;
}

INLINE int dotnet_is_runtime(struct walker *w, u64 address) {
    return address - DN->runtime_start < DN->runtime_size;
}

// Moves to the caller that the state describes.
OUTLINED int dotnet_leave(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    const struct arch *arch = host_arch(w);
    struct dotnet_state *s = DN_STATE;
    u64 *record = w->machine.scratch;
    int has_record = s->fp_slot + 8 == s->return_slot;
    if (has_record       ? !host_read_block(w, s->fp_slot, record, 16)
        : s->return_slot ? !host_read(w, s->return_slot, &record[1])
                         : !get_register(w, arch->return_address, &record[1]))
        return dotnet_give_up(w, w->cursor.end ?: END_UNREADABLE_MEMORY);
    u64 caller = record[1] & ~w->cursor.pointer_auth_mask;
    // To stop a thread for a collection, the runtime can replace a return address with the start
    // of one of its own functions.
    if (!w->cursor.pc_is_return || dotnet_is_runtime(w, caller)) {
        int verdict = dotnet_follows_call(w, caller);
        if (verdict == 2 && defer_frame(w, MISS_NOT_RESIDENT))
            return 0;
        if (verdict != 1)
            return dotnet_give_up(w, END_BAD_RETURN_ADDRESS);
    }
    if (!emit_script(w, &s->out))
        return finish(w, END_TOO_DEEP);
    w->cursor.valid &= bit(arch->fp);
    if (has_record)
        set_register(w, arch->fp, EQUALS, record[0]);
    else if (s->fp_slot)
        set_register(w, arch->fp, SAVED_AT, s->fp_slot);
    set_register(w, arch->sp, EQUALS, s->sp);
    return step_to_caller(w, caller);
}
