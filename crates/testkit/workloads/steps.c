// Every kind of frame once, in few instructions, for a tracer that checks each one.
// With an argument, it raises SIGUSR2 when its own code starts, so that the rest can be skipped.
#define _GNU_SOURCE
#include <alloca.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "by_hand.h"
#include "frames.h"
#include "generated.h"

static volatile int input = 3;

FRAME void leaf(void) { input = 3; }

FRAME int recurse(int n) { return n < 2 ? n : recurse(n - 1) * input + recurse(n - 2); }

FRAME void tail_calls(void) {
  input = 4;
  leaf();
}

// The early return needs no frame, so the prologue moves into a branch.
FRAME long shrink_wrapped(long a, long b, long c) {
  if (a == 0) return b;
  leaf();
  return a * b + recurse(c) * c;
}

// Only the first branch has a frame, so the jump table is entered without one.
FRAME long frameless_switch(int k, long x) {
  if (__builtin_expect(x > 100, 1)) return recurse(recurse(input) + 1) + 1;
  switch (k) {
  case 0: return x / 7;
  case 1: return x * 3;
  case 2: return x ^ 77;
  case 3: return x * x;
  case 4: return x % 13;
  case 5: return 9 - x;
  default: return 0;
  }
}

// A path with a call and one without meet in the epilogue.
FRAME long may_call(long x) {
  volatile char pad[1000];
  pad[x] = 1;
  if (x) leaf();
  return pad[3];
}

FRAME void large(void) { char pad[72032]; KEEP(pad); leaf(); KEEP(pad); }

FRAME void realigned(int bytes) {
  _Alignas(64) char pad[64];
  KEEP(pad);
  KEEP(alloca(bytes));
  leaf();
  KEEP(pad);
}

FRAME long sum(int count, ...) {
  va_list list;
  va_start(list, count);
  long total = 0;
  while (count--) total += va_arg(list, int);
  va_end(list);
  return total;
}

FRAME int switches(int n) {
  switch (n) {
  case 0: return recurse(2) + 1;
  case 1: return sum(1, 2) * 3;
  case 2: return sum(9, 1, 2, 3, 4, 5, 6, 7, 8, 9) + 5;
  case 3: leaf(); return 7;
  case 4: return input;
  default: return 0;
  }
}

FRAME int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

FRAME void handler(int number) { KEEP(number); leaf(); KEEP(number); }

FRAME void signals(void) {
  static char stack[1 << 17];
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
  kill(getpid(), SIGUSR1);
  KEEP(stack);
}

FRAME void forks(void) {
  if (vfork() == 0) _exit(0);
  wait(NULL);
}

FRAME void generated(void) {
  for (int i = 0; i < TEMPLATES; i++) generate(i)(leaf);
  KEEP(0);
}

#ifdef WITH_FFI
#include <ffi.h>
FRAME void foreign(void) {
  ffi_cif interface;
  ffi_prep_cif(&interface, FFI_DEFAULT_ABI, 0, &ffi_type_void, NULL);
  CALL(ffi_call(&interface, leaf, NULL, NULL));
}
#else
#define foreign()
#endif

FRAME __attribute__((noreturn)) void never_returns(void) { exit(0); }
FRAME void ends_in_call(void) { never_returns(); }

int main(int argc, char **argv) {
  KEEP(argv);
  if (argc > 1) kill(getpid(), SIGUSR2);
  KEEP(recurse(input));
  tail_calls();
  KEEP(shrink_wrapped(0, input, 2) + shrink_wrapped(input, 2, input));
  KEEP(frameless_switch(input, input) + may_call(input));
  large();
  realigned(input * 100);
  for (int i = 0; i < 6; i++) KEEP(switches(i + input - 3));
  int numbers[] = {3, 1, 2};
  qsort(numbers, input, sizeof *numbers, compare);
  clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0});
  cfa_in_register(leaf);
  cfa_in_slot(leaf);
  static _Alignas(16) char segment[4096];
  on_segment(leaf, segment + sizeof segment);
  signals();
  forks();
  generated();
  foreign();
  ends_in_call();
}
