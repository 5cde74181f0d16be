// A CUDA program for the stand-in driver. Each argument is a step: a verb, and words after commas.

#include "driver.h"

#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SEPARATE __attribute__((noipa))

struct batch {
    const char *call, *kernel;
    int launches, each;
    uint64_t nanoseconds;
};

static _Atomic uint32_t last_stream;

// Calls stand_in_launch with nothing of use in the frame pointer's register.
__typeof__(stand_in_launch) caller;
// clang-format off
__asm__(".pushsection .text; .p2align 4; .globl caller; .type caller, %function\n"
        "caller: .cfi_startproc\n"
#ifdef __x86_64__
        "push %rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16\n"
        "mov $1, %ebp; call stand_in_launch@PLT\n"
        "pop %rbp; .cfi_def_cfa_offset 8; .cfi_restore rbp\n"
#else
        "stp x30, x29, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset 30, -16; .cfi_offset 29, -8\n"
        "mov x29, 1; bl stand_in_launch\n"
        "ldp x30, x29, [sp], 16; .cfi_def_cfa_offset 0; .cfi_restore 30; .cfi_restore 29\n"
#endif
        "ret; .cfi_endproc; .size caller, . - caller; .popsection");
// clang-format on

// Only its two ends are ever touched.
SEPARATE void large_frame(const struct batch *batch) {
    char frame[72032];
    for (int i = 0; i < batch->launches; i++) {
        caller(batch->call, batch->kernel, batch->each, batch->nanoseconds);
        __asm__ volatile("" : : "r"(frame));
    }
}

SEPARATE void *worker(void *batch) {
    cuda_stream = ++last_stream;
    large_frame(batch);
    return NULL;
}

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

SEPARATE void spin(int milliseconds) {
    double end = now(CLOCK_THREAD_CPUTIME_ID) + milliseconds * 1e6;
    while (now(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int i = 0; i < 100000; i++)
            continue;
}

// Prints the CPU time of all threads for each launch. Its pauses keep the rate one that CUDA has.
static void measure(int bursts) {
    struct batch batch = {"kernel", "_Z5scalePff", 2000, 1, 1000};
    large_frame(&batch);
    usleep(300000);
    double start = now(CLOCK_PROCESS_CPUTIME_ID);
    for (int i = 0; i < bursts; i++) {
        large_frame(&batch);
        usleep(10000);
    }
    usleep(300000);
    printf("%.0f\n", (now(CLOCK_PROCESS_CPUTIME_ID) - start) / bursts / batch.launches);
}

static void load(const char *path) {
    static char cubin[1 << 20];
    FILE *file = fopen(path, "r");
    cuda_tool.loaded(cubin, fread(cubin, 1, sizeof cubin, file));
    fclose(file);
}

#define UNTIL(condition)                                                                           \
    for (int tries = 0; !(condition); tries++)                                                     \
    tries < 60000 ? (void)usleep(2000) : abort()

SEPARATE void step(char *text) {
    static const char *kernel = "_Z5scalePff";
    const char *words[5];
    for (int i = 0; i < 5; i++)
        words[i] = text ? strsep(&text, ",") : "1";
    const char *word = words[1];
    long number = atol(word);
    // LAUNCHES,NANOSECONDS[,EXECUTIONS OF EACH]
    struct batch batch = {words[0], kernel, number, atoi(words[3]), atol(words[2])};
#define IS(verb) (strcmp(words[0], verb) == 0)
    if (IS("init")) {
        stand_in_init();
    } else if (IS("name")) {
        kernel = word;
    } else if (IS("device")) {
        cuda_device = number;
    } else if (IS("stream")) {
        cuda_stream = number;
    } else if (IS("id")) {
        cuda_tool.correlation = number;
    } else if (IS("start") || IS("stop")) {
        stand_in_launch(words[0], NULL, 0, 0);
    } else if (IS("push")) {
        nvtxRangePushA(word);
    } else if (IS("pop")) {
        nvtxRangePop();
    } else if (IS("push-in") || IS("pop-in")) {
        nvtxDomainHandle_t domain = nvtxDomainCreateA(word);
        nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
        event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
        event.message.registered = nvtxDomainRegisterStringA(domain, words[2]);
        IS("push-in") ? nvtxDomainRangePushEx(domain, &event) : nvtxDomainRangePop(domain);
    } else if (IS("threads")) {
        pthread_t threads[4];
        batch.call = "kernel";
        for (int i = 0; i < 4; i++)
            pthread_create(&threads[i], NULL, worker, &batch);
        for (int i = 0; i < 4; i++)
            pthread_join(threads[i], NULL);
    } else if (IS("hold")) {
        cuda_tool.holds_buffers = number;
    } else if (IS("drop")) {
        cuda_tool.drops_records = number;
    } else if (IS("untimed")) {
        cuda_tool.loses_times = number;
    } else if (IS("load")) {
        load(word);
    } else if (IS("pc")) {
        cuda_tool.sampled(word, strtol(words[2], NULL, 0), words[3], atoi(words[4]));
    } else if (IS("wedge")) {
        cuda_tool.is_wedged = true;
    } else if (IS("sampling")) {
        UNTIL(cuda_tool.is_sampling == number);
    } else if (IS("no-flush")) {
        cuda_tool.fails_to_flush = number;
    } else if (IS("notify")) {
        cuda_tool.notify(number, words[2]);
    } else if (IS("timed")) {
        UNTIL(cuda_tool.is_timing == number);
    } else if (IS("flushed")) {
        uint32_t before = cuda_tool.flushes;
        UNTIL(cuda_tool.flushes >= before + 2);
    } else if (IS("await")) {
        UNTIL(access(word, F_OK) == 0);
    } else if (IS("touch")) {
        fclose(fopen(word, "w"));
    } else if (IS("say")) {
        puts(word);
        fflush(stdout);
    } else if (IS("spin")) {
        spin(number);
    } else if (IS("sleep")) {
        usleep(number * 1000);
    } else if (IS("fork")) {
        if (fork() == 0)
            exit(0);
        wait(NULL);
    } else if (IS("close")) {
        closefrom(3);
    } else if (IS("die")) {
        raise(SIGKILL);
    } else if (IS("measure")) {
        measure(number);
    } else {
        large_frame(&batch);
    }
}

int main(int count, char **arguments) {
    for (int i = 1; i < count; i++)
        step(arguments[i]);
    return 0;
}
