// Allocations with known totals. Usage: sites MODE. With a second argument, it says "ready" and waits
// for the file `go` first, and afterwards makes the file `done` and waits for the file `end`.
#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../frames.h"

enum { KIB = 1 << 10, MIB = 1 << 20, UNIT = 64 * KIB };

static void *kept(void *block) { if (!block || block == MAP_FAILED) abort(); KEEP(block); return block; }
static void await(const char *file) { while (access(file, F_OK)) usleep(2000); }

// Each makes 10 blocks, and frees 7 of them.
#define TEN(name, allocation)                                                                      \
  FRAME void name(void) {                                                                          \
    for (int i = 0; i < 10; i++) { void *block = kept(allocation); if (i < 7) free(block); }       \
    NO_TAIL();                                                                                     \
  }
TEN(by_malloc, malloc(100))
TEN(by_calloc, calloc(10, 20))
TEN(by_memalign, memalign(64, 300))
TEN(by_aligned_alloc, aligned_alloc(64, 448))
TEN(by_posix_memalign, ({ void *out = NULL; posix_memalign(&out, 64, 500) ? NULL : out; }))
TEN(by_large_malloc, malloc(40 * MIB))

FRAME void *first_size(void) { void *block = kept(malloc(1000)); NO_TAIL(); return block; }
FRAME void by_realloc(void) { kept(realloc(first_size(), 5000)); NO_TAIL(); }
FRAME void failing(void) { volatile size_t huge = 1UL << 62; if (malloc(huge)) abort(); NO_TAIL(); }

static char *map(void *at, size_t units, int protection, int flags) {
  return kept(mmap(at, units * UNIT, protection, flags | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}
FRAME void trimmed(void) {
  char *start = map(NULL, 10, PROT_READ | PROT_WRITE, 0);
  munmap(start, UNIT);
  munmap(start + 4 * UNIT, 2 * UNIT);
  map(start + 9 * UNIT, 1, PROT_NONE, MAP_FIXED);
  NO_TAIL();
}
FRAME void moved(void) { kept(mremap(map(NULL, 2, PROT_READ | PROT_WRITE, 0), 2 * UNIT, 50 * UNIT, MREMAP_MAYMOVE)); NO_TAIL(); }
FRAME void reserved(void) { map(NULL, 1000, PROT_NONE, 0); NO_TAIL(); }

FRAME void exact(void) {
  by_malloc(), by_calloc(), by_memalign(), by_aligned_alloc(), by_posix_memalign(), by_large_malloc();
  by_realloc(), failing(), trimmed(), moved(), reserved();
  NO_TAIL();
}

// Allocates `total` bytes in blocks of `size`, and keeps every second block.
static void halves(size_t size, size_t total) {
  for (size_t i = 0; i < total / size; i++) { void *block = kept(malloc(size)); if (i % 2) free(block); }
}
FRAME void small(void) { halves(200, 8 * MIB); NO_TAIL(); }
FRAME void medium(void) { halves(4 * KIB, 8 * MIB); NO_TAIL(); }
FRAME void large(void) { halves(64 * KIB, 8 * MIB); NO_TAIL(); }

FRAME void *early(void) { void *block = kept(malloc(3 * MIB)); NO_TAIL(); return block; }
FRAME void spike(void) { void *block = kept(malloc(50 * MIB)); usleep(50000); free(block); NO_TAIL(); }
FRAME void late(void) { usleep(50000); kept(malloc(7 * MIB)); NO_TAIL(); }

// Blocks are freed by whichever thread finds them, while a handler maps memory and children come and go.
static void *_Atomic shelf[512];
FRAME void in_handler(int signal) { munmap(map(NULL, 1, PROT_WRITE, 0), UNIT); KEEP(signal); }
FRAME void *trade(void *unused) {
  for (unsigned i = 0; i < 100000; i++) free(__atomic_exchange_n(&shelf[i * 7 % 512], kept(malloc(1000)), __ATOMIC_SEQ_CST));
  return unused;
}
FRAME void in_child(void) { kept(malloc(5 * MIB)); NO_TAIL(); }
FRAME void crowd(char *program) {
  pthread_t threads[4];
  signal(SIGALRM, in_handler);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
  for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, trade, NULL);
  void *parents = early();
  for (int i = 0, status; i < 4; i++) {
    if (!fork()) { free(parents); in_child(); execl(program, program, "late", NULL); abort(); }
    if (wait(&status) < 0 || status) abort();
  }
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
  for (int i = 0; i < 512; i++) free(shelf[i]);
}

// Frees its blocks while its parent, which is unspool, is stopped and has no room for the news.
FRAME void victims(void **blocks) { for (int i = 0; i < 1000; i++) blocks[i] = kept(malloc(100)); NO_TAIL(); }
FRAME void flood(void) {
  static void *blocks[1000];
  late();
  usleep(300000);
  victims(blocks);
  char *range = map(NULL, 1, PROT_NONE, 0);
  map(NULL, 1, PROT_WRITE, 0);
  kill(getppid(), SIGSTOP);
  for (int i = 0; i < 1200000; i++) munmap(range, UNIT);
  for (int i = 0; i < 900; i++) free(blocks[i]);
  kill(getppid(), SIGCONT);
}

int main(int count, char **arguments) {
  if (count > 2) { puts("ready"); fflush(stdout); await("go"); }
#define MODE(name) else if (strcmp(arguments[1], name) == 0)
  if (count < 2) return 2;
  MODE("exact") exact();
  MODE("sizes") { small(); medium(); large(); }
  MODE("peak") { early(); spike(); late(); }
  MODE("late") late();
  MODE("crowd") crowd(arguments[0]);
  MODE("flood") flood();
  else return 2;
  if (count > 2) { close(creat("done", 0600)); await("end"); }
  return 0;
}
