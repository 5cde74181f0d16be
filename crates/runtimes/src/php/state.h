// SPDX-License-Identifier: MIT OR Apache-2.0
// What all of PHP's steps use.
#pragma once
#include "runtime.h"
#include "types.h"

FITS_SLOT(struct php_layout, struct php_state);

#define PHP DESCRIPTOR(w, struct php_layout)
#define PHP_STATE STATE(w, struct php_state)

enum {
    PHP_NEXT_FRAME = STEP_OWN,
    PHP_READ_FUNCTION,
    PHP_EMIT_CALL,
    PHP_FIND_VM,
    PHP_FIND_REGEX_CALLER,
};

INLINE int php_holds(const struct php_range *range, u64 address) {
    return address - range->start < range->size;
}

// A register of the frame at the cursor, or zero. Unlike `get_register`, it never ends the walk.
OUTLINED int php_register(struct walker *w, u64 number) {
    if (CANNOT_RUN(w))
        return 0;
    struct cursor *c = &w->cursor;
    u64 *value = w->machine.scratch;
    *value = c->valid & bit(number) ? c->reg[number % REGISTERS] : 0;
    if (c->spilled & bit(number))
        host_read(w, *value, value);
    return 0;
}

INLINE u64 php_value_of(struct walker *w, u64 number) {
    php_register(w, number);
    return w->machine.scratch[0];
}
