// Times one kind of call, 32 frames deep. Usage: calls malloc|write COUNT. Prints the nanoseconds
// of this thread's CPU time that each takes.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void allocate(long count) {
    static void *volatile blocks[256];
    for (long i = 0; i < count / 2; i++) {
        free(blocks[i % 256]);
        blocks[i % 256] = malloc(16);
    }
}

// The pauses let a recorder keep up, so that what it loses does not look like speed.
static void send(long count) {
    int sink = open("/dev/null", O_WRONLY);
    for (long i = 0; i < count; i++)
        if (write(sink, "", 1) != 1 || (i % 200 == 0 && usleep(5000)))
            abort();
}

__attribute__((noinline)) static void descend(int depth, void (*work)(long), long count) {
    depth ? descend(depth - 1, work, count) : work(count);
    __asm__ volatile("");
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    long count = atol(argv[2]);
    double start = now();
    descend(25, strcmp(argv[1], "malloc") ? send : allocate, count);
    printf("%f\n", (now() - start) / count);
    return 0;
}
