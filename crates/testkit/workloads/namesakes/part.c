// Compiled once for each ENTRY, from copies under different names. So each copy has static functions
// of the same names as the others, one of them inlined.

#include "shared.h"

static inline __attribute__((always_inline)) void inlined(long rounds) {
    for (volatile long round = 0; round < rounds; round++) {
    }
}

static __attribute__((noinline)) void helper(long rounds) {
    for (volatile long round = 0; round < rounds; round++) {
    }
}

void ENTRY(long rounds) {
    helper(rounds);
    inlined(rounds);
    shared(rounds);
}
