// Choosing samples, as a Poisson process over the bytes that a thread allocates.
//
// The gaps between samples are exponential, so a block's chance depends on nothing but its size,
// and unspool can weigh it by the inverse of that.
#include <time.h>

#include "probe.h"
#include "shim.h"

// The mean gap, where 1 means every allocation. unspool writes it into each copy of the file.
__attribute__((section(".unspool_interval"))) static const volatile uint64_t interval = 1;

DEFINE_SEMAPHORE(news);

_Thread_local struct thread thread;

// SplitMix64.
static uint64_t next_random(void) {
    uint64_t z = thread.random += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

// The natural logarithm of n / 2^64, to about seven digits. A program need not have libm, and
// its floating-point flags must stay as they are, so this is in 32-bit fractions.
static uint64_t minus_logarithm(uint64_t n) {
    const uint64_t LN_2 = 0xb17217f8;
    int zeros = __builtin_clzll(n);
    // Each squaring of a number from 1 to 2 gives one more bit of its binary logarithm.
    uint64_t mantissa = n << zeros >> 32, bits = 0;
    for (int i = 0; i < 24; i++) {
        mantissa = mantissa * mantissa >> 31;
        bits = bits << 1 | mantissa >> 32;
        mantissa >>= mantissa >> 32;
    }
    return (((uint64_t)(zeros + 1) << 24) - bits) * LN_2 >> 24;
}

static size_t next_gap(void) {
    return (minus_logarithm(next_random() | 1) * interval >> 32) + 1;
}

void reseed(void) {
    thread.left = thread.random = 0;
}

bool is_sampled(size_t size, const void *caller) {
    if (interval > 1) {
        if (!thread.random) {
            struct timespec now;
            clock_gettime(CLOCK_MONOTONIC, &now);
            thread.random = ((uintptr_t)&thread << 16) ^ (now.tv_sec * 1000000000 + now.tv_nsec);
            thread.left = next_gap();
            if (passes(size))
                return false;
        }
        thread.left = next_gap();
    }
    return is_heard(caller);
}

bool is_heard(const void *caller) {
    return SEMAPHORE(news) && !is_bypassed && !is_nested(caller);
}

__attribute__((noinline)) void tell(enum news news, word address, size_t size, word new_address,
                                    size_t new_size) {
    PROBE(news, "8@%0 8@%1 8@%2 8@%3 8@%4", "r"((word)news), "r"(address), "r"(size),
          "r"(new_address), "r"(new_size));
}

word note_block(word block, size_t size) {
    if (!block)
        return 0;
    // Where every block is sampled, every free is told, and no set is needed.
    if (interval == 1)
        atomic_store_explicit(&occupancy[bucket_of(block)], UINT8_MAX, memory_order_relaxed);
    if (interval == 1 || remember(block))
        tell(NEWS_BLOCK, block, size, 0, 0);
    return block;
}

bool note_free(word block) {
    bool was_sampled = block && may_be_sampled(block) && (interval == 1 || forget(block));
    if (was_sampled)
        tell(NEWS_FREE, block, 0, 0, 0);
    return was_sampled;
}

void take_back_free(word block) {
    if (interval == 1 || remember(block))
        tell(NEWS_FREE, block, 0, block, 1);
}
