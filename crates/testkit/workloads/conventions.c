// Frames that architectures and compilers lay out differently, one after another.
// Usage: conventions MILLISECONDS, for each.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "by_hand.h"
#include "frames.h"
#include "generated.h"

static long budget_ms;

static inline __attribute__((always_inline)) long cpu_ms(void) {
  struct timespec t;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
  return t.tv_sec * 1000 + t.tv_nsec / 1000000;
}
#define FOR_THE_BUDGET(rounds) \
  for (long end = cpu_ms() + budget_ms; cpu_ms() < end;) for (long i = 0; i < rounds; i++)

FRAME void spin(void) { FOR_THE_BUDGET(200000) KEEP(i); }

FRAME void large(void) { char pad[72032]; KEEP(pad); CALL(spin()); }

// These are nearly all prologue and epilogue.
FRAME void leaf(void) { char pad[48]; KEEP(pad); }
FRAME void brief(void) { char pad[80]; KEEP(pad); CALL(leaf()); }
FRAME void edges(void) { FOR_THE_BUDGET(5000) brief(); }

FRAME void through_plt(void) {
  static const char *volatile text = "";
  FOR_THE_BUDGET(5000) KEEP(strlen(text));
}

FRAME void through_vdso(void) {
  FOR_THE_BUDGET(2000) clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0});
}

static volatile sig_atomic_t is_handled;
FRAME void handler(int number) { KEEP((long)number); spin(); is_handled = 1; }
// It makes no call, so on arm64 only the signal frame has its return address.
FRAME void interrupted_leaf(void) { while (!is_handled) continue; }
FRAME void signalled(void) {
  signal(SIGALRM, handler);
  ualarm(20000, 0);
  CALL(interrupted_leaf());
}

FRAME void on_new_stack(void) { CALL(spin()); }
FRAME void changes_stack(void) { CALL(on_segment(on_new_stack, (char *)malloc(1 << 16) + (1 << 16))); }

static generated_code code[TEMPLATES];
FRAME void in_generated(void) { CALL(spin()); }
FRAME void calls_generated(int index) { CALL(code[index](in_generated)); }

FRAME void compile(void) {
  char path[64];
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(path, "w");
  for (int i = 0; i < TEMPLATES; i++) {
    code[i] = generate(i);
    fprintf(map, "%lx %x jit_%d\n", (unsigned long)code[i], TEMPLATE_BYTES, i);
  }
  fclose(map);
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  budget_ms = atol(argv[1]);
  compile();
  for (int i = 0; i < TEMPLATES; i++) calls_generated(i);
  large();
  edges();
  through_plt();
  through_vdso();
  signalled();
  changes_stack();
  return 0;
}
