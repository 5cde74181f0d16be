// SPDX-License-Identifier: MIT OR Apache-2.0
// Remembers what was found for a return address.
//
// Finding a function takes several reads from all over the process, and most samples have the same
// callers. Unless its code can be freed, the answer never changes. A memo is three hints:
//
//     the frame's `function`
//     its `position`, the distance from SP or FP to the caller's SP, and its flags
//     its `stamp`, and how far below the caller's SP the return address and FP are
//
// Each has another part of the key as its tag, so the three together are checked by 48 bits.
#pragma once
#include "state.h"

// A hint has 48 bits of its own, below some that tell its key from others.
INLINE u64 dotnet_take_hint(struct walker *w, u64 key) {
    u64 hint = *host_hint(w, key) ^ key >> 48 << 48;
    return hint >> 48 ? 0 : hint;
}

INLINE void dotnet_leave_hint(struct walker *w, u64 key, u64 hint) {
    *host_hint(w, key) = hint ^ key >> 48 << 48;
}

INLINE u64 dotnet_memo_key(struct walker *w, u64 part) {
    u64 key = mix(mix(w->reading.serial, w->cursor.pc), 0);
    return key << 16 * part >> 48 << 48 | (key & 0xfffc) | part;
}

enum { DOTNET_MEMO_FLAGS = DOTNET_READY_TO_RUN | DOTNET_IS_HANDLER, DOTNET_MEMO_FROM_FP = 8 };

// Call it once the state describes the caller of a frame that is in a call.
OUTLINED int dotnet_remember(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct dotnet_state *s = DN_STATE;
    u64 size = (s->sp - s->base) / 8, return_slot = (s->sp - s->return_slot) / 8;
    u64 fp_slot = s->fp_slot ? (s->sp - s->fp_slot) / 8 : 0;
    u64 flags = (s->out.flags & DOTNET_MEMO_FLAGS) | s->is_base_fp * DOTNET_MEMO_FROM_FP;
    if (s->out.flags & DOTNET_IS_COLLECTIBLE || s->out.function >> 48 || s->out.position >> 28 ||
        size >> 16 || s->out.stamp >> 24 || (return_slot | fp_slot) >> 12)
        return 0;
    dotnet_leave_hint(w, dotnet_memo_key(w, 0), s->out.function);
    dotnet_leave_hint(w, dotnet_memo_key(w, 1), (u64)s->out.position << 20 | size << 4 | flags);
    dotnet_leave_hint(w, dotnet_memo_key(w, 2), s->out.stamp << 24 | return_slot << 12 | fp_slot);
    return 0;
}

// If the frame has a memo, describes its caller and returns nonzero. `fp` is zero if it is unknown.
OUTLINED int dotnet_recall(struct walker *w, u64 fp) {
    if (CANNOT_RUN(w))
        return 0;
    struct dotnet_state *s = DN_STATE;
    u64 function = dotnet_take_hint(w, dotnet_memo_key(w, 0));
    u64 frame = dotnet_take_hint(w, dotnet_memo_key(w, 1));
    u64 slots = dotnet_take_hint(w, dotnet_memo_key(w, 2));
    u64 base = frame & DOTNET_MEMO_FROM_FP ? fp : s->sp;
    if (!function || !frame || !slots || !base)
        return 0;
    s->out.function = function;
    s->out.position = frame >> 20;
    s->out.flags |= frame & DOTNET_MEMO_FLAGS;
    s->out.stamp = slots >> 24;
    s->sp = base + 8 * (frame >> 4 & 0xffff);
    s->return_slot = s->sp - 8 * (slots >> 12 & 0xfff);
    s->fp_slot = slots & 0xfff ? s->sp - 8 * (slots & 0xfff) : 0;
    return 1;
}
