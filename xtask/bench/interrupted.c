// Spins under 32 frames of half a kilobyte for some milliseconds, and prints the nanoseconds for
// which it was interrupted. That is far steadier than the difference between two runs' CPU times.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// Reading the clock takes far less than the first. Beyond the second, another thread has had a
// turn.
enum { SHORTEST = 1000, LONGEST = 200000 };

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

__attribute__((noinline)) static long spin(int frames, long until) {
    volatile long sum[62] = {0};
    if (frames > 1)
        return spin(frames - 1, until) + sum[0];
    for (long last = now(), next; last < until; last = next) {
        next = now();
        if (next - last > SHORTEST && next - last < LONGEST)
            sum[0] += next - last;
    }
    return sum[0];
}

int main(int count, char **arguments) {
    return count != 2 || printf("%ld\n", spin(32, now() + atol(arguments[1]) * 1000000)) < 0;
}
