// Stack shapes beyond those of shapes.c. Usage: oddities MODE MILLISECONDS.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "by_hand.h"
#include "frames.h"

typedef void (*bridge)(void (*)(void));
static long budget_ms;

static inline __attribute__((always_inline)) long nanoseconds(clockid_t clock) {
  struct timespec t;
  clock_gettime(clock, &t);
  return t.tv_sec * 1000000000 + t.tv_nsec;
}
#define FOR_THE_BUDGET \
  for (long end = nanoseconds(CLOCK_THREAD_CPUTIME_ID) + budget_ms * 1000000; nanoseconds(CLOCK_THREAD_CPUTIME_ID) < end;)

FRAME void spin(void) { FOR_THE_BUDGET for (int i = 0; i < 200000; i++) KEEP(i); }

FRAME void early(void) { CALL(spin()); }
FRAME void late(void) { CALL(spin()); }
FRAME void both(void) { CALL(cfa_in_slot(spin)); }
FRAME void recurse(int left) { if (left) CALL(recurse(left - 1)); else CALL(spin()); }

// The linker can be told to put this in a segment of its own.
FRAME __attribute__((section(".far"))) void far_away(void) { CALL(spin()); }

FRAME void forker(void) {
  FOR_THE_BUDGET {
    if (vfork() == 0) _exit(0);
    wait(NULL);
  }
}

FRAME void *worker(void *unused) { CALL(spin()); return unused; }

FRAME void start_workers(void) {
  pthread_t threads[3];
  for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, worker, NULL);
  for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

// Prints "ready" once the main thread has exited, and starts more threads for ever.
FRAME void *survivor(void *main_thread) {
  pthread_join((pthread_t)main_thread, NULL);
  if (write(1, "ready\n", 6) != 6) exit(1);
  for (;;) CALL(start_workers());
}

FRAME void fiber(void) { CALL(spin()); }

FRAME void run_fiber(void) {
  static ucontext_t home, away;
  getcontext(&away);
  away.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
  away.uc_link = &home;
  makecontext(&away, fiber, 0);
  swapcontext(&home, &away);
}

// Makes its own frame its caller's, which no walk must follow for ever.
FRAME __attribute__((optimize("O0"))) void ties_knot(void) {
  KEEP(__builtin_alloca(16));
  void **record = __builtin_frame_address(0), *saved[] = {record[0], record[1]};
  record[0] = record;
  record[1] = (char *)&&inside + 4;
inside:
  spin();
  record[0] = saved[0];
  record[1] = saved[1];
}

#if defined(__x86_64__)
static const unsigned char framed[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
static const unsigned char frameless[] = {0x50, 0xff, 0xd7, 0x58, 0xc3};
#else
static const unsigned framed[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
static const unsigned frameless[] = {0xf81f0ffe, 0xd63f0000, 0xf84107fe, 0xd65f03c0};
#endif

static bridge generate(char *at, const void *code, size_t size) {
  at = mmap(at, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
  memcpy(at, code, size);
  __builtin___clear_cache(at, at + size);
  mprotect(at, 4096, PROT_READ | PROT_EXEC);
  return (bridge)at;
}

// The frame pointer that the generated code leaves alone is this function's.
FRAME void calls_frameless(void) {
  KEEP(__builtin_frame_address(0));
  CALL(generate(NULL, frameless, sizeof frameless)(spin));
}

// Puts two functions at one address in turn, and logs them as perf's jitdump specification says.
FRAME void logs_code(void) {
  char path[64];
  snprintf(path, sizeof path, "jit-%d.dump", getpid());
  int log = open(path, O_CREAT | O_RDWR | O_TRUNC, 0600);
  uint32_t header[10] = {0x4a695444, 1, sizeof header, 0, 0, getpid()};
  if (write(log, header, sizeof header) < 0) exit(1);
  mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, log, 0);
  bridge code = NULL;
  for (int i = 0; i < 2; i++) {
    code = generate((char *)code, framed, sizeof framed);
    struct { uint32_t id, size; uint64_t time; uint32_t pid, tid; uint64_t vma, address, bytes, index; char name[8], code[32]; }
        load = {0, sizeof load, nanoseconds(CLOCK_MONOTONIC), getpid(), getpid(), (uint64_t)code, (uint64_t)code, 32, i, "tier_10", ""};
    load.name[6] += i;
    if (write(log, &load, sizeof load) < 0) exit(1);
    CALL(code(i ? late : early));
  }
}

// The same with a perf map, whose lines have no times.
FRAME void maps_code(void) {
  char path[64];
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  int map = open(path, O_CREAT | O_WRONLY | O_TRUNC, 0600);
  bridge code = generate(NULL, framed, sizeof framed);
  for (int i = 0; i < 2; i++) {
    dprintf(map, "%lx 20 tier_1%d\n", (unsigned long)code, i);
    CALL(code(i ? late : early));
  }
  unlink(path);
}

FRAME void through_library(const char *then) {
  bridge code = (bridge)dlsym(dlopen("./plugin.so", RTLD_NOW), "plugin");
  CALL(code(early));
  if (then && system(then) != 0) exit(1);
  CALL(late());
}

int main(int argc, char **argv) {
  if (argc < 3) return 2;
  budget_ms = atol(argv[2]);
#define MODE(name) else if (strcmp(argv[1], name) == 0)
  if (budget_ms < 0) return 2;
  MODE("assembly") cfa_in_register(both);
  MODE("far") far_away();
  MODE("vfork") forker();
  MODE("threads") start_workers();
  MODE("survivor") {
    pthread_t thread;
    pthread_create(&thread, NULL, survivor, (void *)pthread_self());
    pthread_exit(NULL);
  }
  MODE("fiber") run_fiber();
  MODE("knot") ties_knot();
  MODE("frameless") calls_frameless();
  MODE("jitdump") logs_code();
  MODE("perf-map") maps_code();
  MODE("library") through_library(argv[3]);
  MODE("abyss") recurse(5000);
  MODE("deep") recurse(3000);
  else return 2;
  return 0;
}
