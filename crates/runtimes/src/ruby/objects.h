// SPDX-License-Identifier: MIT OR Apache-2.0
// Stamps of Ruby's objects. objects.rs does the same.
//
// The collector hands a freed object's slot to the next object, and a program that keeps making
// classes or code gets the same addresses again and again. So a stamp takes in the text of names.
#pragma once
#include "runtime.h"
#include "types.h"

FITS_SLOT(struct ruby_layout, struct ruby_state);

#define RUBY_LOCALS(w)                                                                             \
    __attribute__((unused)) const struct ruby_layout *d = DESCRIPTOR(w, struct ruby_layout);       \
    __attribute__((unused)) struct ruby_state *s = STATE(w, struct ruby_state);                    \
    __attribute__((unused)) u64 *words = (w)->machine.scratch

// The word at `address`, or zero.
INLINE u64 ruby_word(struct walker *w, u64 address) {
    u64 word;
    host_read(w, address, &word);
    return word;
}

// Leaves a digest of the string in the first scratch word. It is zero for any other object.
OUTLINED int ruby_stamp_string(struct walker *w, u64 string) {
    if (CANNOT_RUN(w))
        return 0;
    RUBY_LOCALS(w);
    host_read_block(w, string, words, 32);
    u64 flags = words[0], length = words[2], bytes = words[3];
    words[0] = 0;
    if ((flags & RUBY_TYPE_MASK) != RUBY_STRING)
        return 0;
    if (!(flags & RUBY_EMBEDDING)) {
        bytes = string + (d->version == 301 ? 16 : 24);
        length = d->version == 301 ? flags >> 14 & 31 : length;
    }
    u64 size = length < RUBY_STAMPED_BYTES ? length : RUBY_STAMPED_BYTES;
    __builtin_memset(words, 0, RUBY_STAMPED_BYTES);
    // The mask tells the verifier the bound.
    __asm__ volatile("" : "+r"(size));
    host_read_block(w, bytes + length - size, words, size & (2 * RUBY_STAMPED_BYTES - 1));
    u64 stamp = length + 1;
    for (int i = 0; i < RUBY_STAMPED_BYTES / 8; i++)
        stamp = mix(stamp, words[i]);
    words[0] = stamp;
    return 1;
}

// From 3.3 a field of a class. In 3.2 its first instance variable, which usually holds the same.
INLINE u64 ruby_class_field(struct walker *w, u64 klass, u64 offset) {
    RUBY_LOCALS(w);
    return ruby_word(w, d->version == 302 ? ruby_word(w, klass + RUBY_CLASS_VARIABLES)
                                          : klass + offset);
}

// Sets `owner` and `owner_stamp`.
OUTLINED int ruby_stamp_class(struct walker *w, u64 klass) {
    if (CANNOT_RUN(w))
        return 0;
    RUBY_LOCALS(w);
    s->owner = s->owner_stamp = klass;
    if (!klass)
        return 0;
    if (d->version == 301) {
        s->owner_stamp = mix(klass, ruby_word(w, klass + RUBY_CLASS_VARIABLES));
        return 0;
    }
    // In a module, that flag has another meaning.
    u64 flags = ruby_word(w, klass) & (d->singleton_flag | RUBY_TYPE_MASK);
    if (flags == (d->singleton_flag | RUBY_CLASS)) {
        klass = ruby_class_field(w, klass, d->class_attached);
        if ((ruby_word(w, klass) & RUBY_TYPE_MASK & ~1) != RUBY_CLASS)
            return 0;
    }
    ruby_stamp_string(w, ruby_class_field(w, klass, RUBY_CLASS_PATH));
    s->owner_stamp = mix(mix(s->owner, klass), words[0]);
    return 0;
}

// Sets `path` and `path_stamp`. A path is a string, or a short array that starts with one.
INLINE int ruby_stamp_path(struct walker *w, u64 path) {
    RUBY_LOCALS(w);
    host_read_block(w, path, words, 24);
    if (!ruby_stamp_string(w, (words[0] & RUBY_TYPE_MASK) == RUBY_ARRAY ? words[2] : path))
        return 0;
    s->path = path;
    s->path_stamp = words[0];
    return 1;
}
