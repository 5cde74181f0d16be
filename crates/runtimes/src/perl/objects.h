// SPDX-License-Identifier: MIT OR Apache-2.0
// Perl's ops, subs, globs and packages. These offsets are the same from 5.36 to 5.44.
#pragma once
#include "runtime.h"
#include "types.h"

#define PERL DESCRIPTOR(w, struct perl_layout)
#define PERL_STATE STATE(w, struct perl_state)

// An op has its type and its flags in this word, and a statement has its line in the upper half.
enum { PERL_OP_BITS = 32, PERL_OP_TYPE = 0x1ff, PERL_OP_IN_SLAB = 1 << 10, PERL_OP_MORE = 1 << 14 };
enum { PERL_GLOB = 9, PERL_CODE = 13 };
enum { PERL_HAS_NAME = 1 << 25, PERL_CODE_NAMED = 1 << 15, PERL_CODE_LEXICAL = 1 << 16 };

// The words of a sub's body that `perl_read_sub` leaves in the scratch words.
enum { PERL_SUB_PACKAGE, PERL_SUB_START, PERL_SUB_ROOT, PERL_SUB_GLOB, PERL_SUB_FLAGS = 7 };

INLINE int perl_fail(struct walker *w) {
    PERL_STATE->failure = END_BAD_SCRIPT_FRAME;
    return STEP_PASS;
}

// The word at `address`, or zero.
INLINE u64 perl_word(struct walker *w, u64 address) {
    u64 word;
    host_read(w, address, &word);
    return word;
}

// Reads a value's head: its body, its flags in the upper half of a word, and a word of its own.
// Returns whether its type is `type` or the next, which has the same fields.
INLINE int perl_read_head(struct walker *w, u64 value, u64 type, u64 head[3]) {
    host_read_block(w, value, head, 24);
    return (u8)(head[1] >> 32) - type < 2;
}

INLINE int perl_read_sub(struct walker *w, u64 sub) {
    u64 head[3];
    return perl_read_head(w, sub, PERL_CODE, head) &&
           host_read_block(w, head[0] + 32, w->machine.scratch, 64);
}

// The ops of one sub, file or string lie in a chain of slabs. Returns a number for that chain.
OUTLINED int perl_owner(struct walker *w, u64 op) {
    if (CANNOT_RUN(w) || !(perl_word(w, op + PERL_OP_BITS) & PERL_OP_IN_SLAB))
        return 0;
    // An op follows its distance in words from the slab's header, which points to the first slab.
    u64 slot = op - 8, slab = slot - 8 * (u64)(u16)(perl_word(w, slot) >> 16) - 40;
    return perl_word(w, slab + 8) >> 4;
}

// The line of the first statement that runs from `op` on, or zero.
OUTLINED int perl_first_line(struct walker *w, u64 op) {
    if (CANNOT_RUN(w))
        return 0;
    for (int tries = 0; tries < 3; tries++, op = perl_word(w, op)) {
        u64 bits = perl_word(w, op + PERL_OP_BITS), type = bits & PERL_OP_TYPE;
        if (type == PERL->nextstate || type == PERL->dbstate)
            return bits >> 32;
    }
    return 0;
}

// The key that holds a package's name, or zero.
INLINE u64 perl_package_name(struct walker *w, u64 package) {
    u64 head[2], names[4];
    if (!host_read_block(w, package, head, sizeof head) || !(head[1] >> 32 & PERL_HAS_NAME))
        return 0;
    host_read_block(w, head[0] + 32, names, sizeof names);
    // One that has had several names has an array of them, and their count.
    return names[3] >> 32 ? perl_word(w, names[0]) : names[0];
}

// Emits the name of the sub that has just been read, as `caller` finds it.
//
// A closure often lives for only microseconds, and its address goes to the next one. Its name
// lives on, as a shared key that starts with its own hash. So the keys stand for the sub.
OUTLINED int perl_emit_name(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    const u64 *sub = w->machine.scratch;
    u64 flags = sub[PERL_SUB_FLAGS] >> 32, package = sub[PERL_SUB_PACKAGE], head[3];
    struct script_frame out = {.function = sub[PERL_SUB_GLOB], .flags = PERL_NAME};
    if (out.function && !(flags & PERL_CODE_NAMED)) {
        if (!perl_read_head(w, out.function, PERL_GLOB, head))
            return perl_fail(w);
        // An alias has the name of the glob that it was made from.
        u64 original = perl_word(w, head[2] + 56);
        if (original && original != out.function)
            head[0] = perl_word(w, original);
        out.function = perl_word(w, head[0] + 32);
        package = perl_word(w, head[0] + PERL->glob_package);
    }
    out.flags |= flags / PERL_CODE_LEXICAL % 2 * PERL_LEXICAL;
    out.sp = perl_package_name(w, package);
    out.stamp = mix(mix(out.flags, perl_word(w, out.function)), perl_word(w, out.sp));
    out.position = perl_first_line(w, sub[PERL_SUB_START]);
    return emit_script(w, &out);
}
