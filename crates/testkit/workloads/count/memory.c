// Each way of touching memory. The caches are empty when it starts, and all its data is static, so
// every tool that simulates them must find the same misses.
#include <stdint.h>
#include <string.h>
#include <valgrind/callgrind.h>

#define KEEP __attribute__((noipa))
#define LINE 64
#define LINES 4096

static _Alignas(4096) volatile char bytes[LINES * LINE];
static _Alignas(4096) char copy[LINES * LINE];

// This is larger than the first-level cache, so each of its reads misses that every time.
KEEP int reads(void) {
    int sum = 0;
    for (int line = 0; line < LINES; line++)
        sum += bytes[line * LINE];
    return sum;
}

KEEP void reads_twice(void) {
    reads();
    reads();
    __asm__ volatile("");
}

// Twelve lines compete for each set that they touch, in an order that changes.
KEEP void conflicts(void) {
    for (unsigned step = 0, random = 1; step < 20000; step++) {
        random = random * 1103515245 + 12345;
        bytes[(random >> 16) % 12 * 4096 + step % 3 * LINE] = 0;
    }
}

KEEP void straddles(void) {
    for (int line = 1; line < LINES; line += 3)
        *(volatile uint64_t *)(copy + line * LINE - 4) = line;
}

KEEP void modifies(void) {
    for (int line = 0; line < LINES; line++) {
        ((int *)copy)[line * LINE / 4] += 3;
        __atomic_fetch_add((int *)copy + line, 1, __ATOMIC_SEQ_CST);
    }
}

// Whether these touch memory depends on their operands.
KEEP void sometimes(void) {
#ifdef __x86_64__
    for (size_t size = 0; size < 300; size++) {
        void *to = copy + size * LINE, *from = copy + (LINES - size - 8) * LINE;
        size_t left = size;
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(left) : : "memory");
    }
#endif
    memset(copy, 1, LINES * LINE / 2 + bytes[0]);
}

// 300 writes, of 800 lanes.
KEEP void masked(void) {
#ifdef __x86_64__
    static const int mask[8] = {-1, 0, -1, 0, 0, 0, 0, -1};
    for (int line = 0; line < 100; line++)
        __asm__ volatile("vmovups %1, %%ymm0; vmaskmovps (%0), %%ymm0, %%ymm1;"
                         "vmaskmovps %%ymm1, %%ymm0, 4096(%0); vzeroupper"
                         :
                         : "r"(copy + line * 5 * LINE), "m"(mask)
                         : "xmm0", "xmm1", "memory");
#endif
}

// More code than the first-level cache holds.
KEEP void long_code(void) {
    for (int round = 0; round < 3; round++)
#ifdef __x86_64__
        __asm__ volatile(".rept 4000; movabs $1, %%rax; .endr" : : : "rax");
#else
        __asm__ volatile(".rept 10000; nop; .endr");
#endif
}

KEEP void all(void) {
    reads_twice();
    conflicts();
    straddles();
    modifies();
    sometimes();
    long_code();
    masked();
    __asm__ volatile("");
}

int main(void) {
    for (int round = 0; round < 2; round++) {
        CALLGRIND_START_INSTRUMENTATION;
        all();
        CALLGRIND_STOP_INSTRUMENTATION;
        reads();
    }
}
