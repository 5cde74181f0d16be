// One function, however many files it is inlined into.
static inline __attribute__((always_inline)) void shared(long rounds) {
    for (volatile long round = 0; round < rounds; round++) {
    }
}
