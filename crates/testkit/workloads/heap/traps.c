// Heaps that mislead a simple walk or a simple search for leaks, in the way that the argument names.
// `live`, `freed` and `lost` get the addresses of such blocks, and `pid` the process to look at.
#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { MANY = 20, STACK = 64 << 10 };
static void *kept[4096];
static _Atomic int kept_count;
static pthread_barrier_t prepared;

static void record(const char *name, void *block) {
  char line[32];
  int file = open(name, O_WRONLY | O_APPEND | O_CREAT, 0600);
  if (write(file, line, sprintf(line, "%p\n", block)) < 0) exit(1);
  close(file);
}

static void *keep(void *block) { return kept[kept_count++] = block; }

static void scrub_stack(void) {
  char dead[16384];
  memset(dead, 0, sizeof dead);
}

static void rest(void) {
  scrub_stack();
  for (;;) pause();
}

static void announce(void) {
  char line[32];
  if (write(creat("pid", 0600), line, sprintf(line, "%d", getpid())) < 0) exit(1);
  scrub_stack();
  if (write(1, "ready\n", 6) != 6) exit(1);
}

// Each lost block lies before one that was in a list of free chunks, and is in use again.
static void reuse(size_t freed_size, size_t new_size) {
  void *between[MANY];
  for (int i = 0; i < MANY; i++) {
    record("lost", calloc(1, 4008));
    between[i] = calloc(1, freed_size);
  }
  keep(calloc(1, 4008));
  for (int i = 0; i < MANY; i++) free(between[i]);
  for (int i = 0; i < MANY; i++) keep(malloc(new_size));
}

// In a heap at a low address, a mangled link points into some other block.
static void reuse_from_tcache(void) {
  static uintptr_t hidden[400];
  uintptr_t *small[7];
  for (int i = 0; i < 400; i++) {
    hidden[i] = ~(uintptr_t)calloc(1, 4008);
    record("lost", (void *)~hidden[i]);
    if (i % 20 == 0 && i >= 140 && i < 280) small[i / 20 - 7] = malloc(1000);
  }
  for (int i = 0; i < 7; i++) free(small[i]);
  for (int i = 0; i < 7; i++) {
    uintptr_t *again = keep(malloc(1000));
    for (int j = 0; j < 400; j++)
      if (*again == ~hidden[j]) *again = 0;
  }
}

static void stale_links(void) {
  // These point to the last word of a block too: a list's own links, and a second base class.
  void **link = NULL;
  for (int i = 0; i < MANY; i++) {
    void **node = calloc(1, 24);
    node[2] = link;
    link = node + 2;
  }
  keep(link);
  const char **object = calloc(1, 24);
  object[2] = "a vtable";
  *(void **)keep(calloc(1, 24)) = object + 2;

  reuse_from_tcache();
  reuse(2008, 2008);
  // Sorted into a bin for large chunks, they get two more links.
  reuse(3016, 3000);
}

static void fill_tcache(void) {
  void *blocks[7];
  for (int i = 0; i < 7; i++) blocks[i] = malloc(72);
  for (int i = 0; i < 7; i++) record("freed", blocks[i]), free(blocks[i]);
}

static void wait_for_main(void) {
  pthread_barrier_wait(&prepared);
  rest();
}

static void *fill_and_rest(void *unused) { return fill_tcache(), wait_for_main(), NULL; }

static void *only_rest(void *unused) { return wait_for_main(), NULL; }

static void *outlive(void *main_thread) {
  pthread_join((pthread_t)main_thread, NULL);
  return announce(), rest(), NULL;
}

static void start(void *(*function)(void *)) {
  pthread_t thread;
  pthread_create(&thread, NULL, function, NULL);
  pthread_barrier_wait(&prepared);
}

static void enter(ucontext_t *fiber) {
  static _Thread_local ucontext_t suspended;
  void *volatile far_below[512] = {malloc(88)};
  if (fiber)
    swapcontext(&suspended, fiber);
  else
    raise(SIGUSR1);
}

static void run_on_local_array(void (*function)(void)) {
  char stack[STACK];
  ucontext_t fiber;
  getcontext(&fiber);
  fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  makecontext(&fiber, function, 0);
  enter(&fiber);
}

static void *in_fiber(void *unused) { return run_on_local_array(wait_for_main), NULL; }

static void on_signal(int signal) { wait_for_main(); }

static void *in_handler(void *unused) {
  char stack[STACK];
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
  return enter(NULL), NULL;
}

static void announce_and_rest(void) { announce(), rest(); }

// One hole is exactly a block, and the other has headers in it.
static void *leave_holes(void *is_main) {
  size_t page = getpagesize();
  void *secret = keep(memalign(page, page));
  record("live", secret);
  madvise(secret, page, MADV_DONTDUMP);
  char *first = keep(calloc(1, page / 2));
  for (int i = 0; i < 200; i++) {
    char *block = keep(calloc(1, page / 2));
    if (i > 20) record("live", block);
    if (i == 8) first = block;
  }
  madvise((void *)((uintptr_t)first & -page), 2 * page, MADV_DONTDUMP);
  if (!is_main) wait_for_main();
  return NULL;
}

// The main arena gets one free chunk of that size, sorted into its bin, and a second arena exists.
static void fill_bin(size_t size) {
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  start(fill_and_rest);
  void *block = malloc(size);
  record("live", keep(malloc(4008)));
  free(block);
  record("live", keep(malloc(size + 4096)));
}

static void *fork_and_rest(void *unused) {
  if (fork() != 0) rest();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  return announce_and_rest(), NULL;
}

int main(int argc, char **argv) {
  const char *how = argv[1];
  pthread_barrier_init(&prepared, NULL, 2);
  if (!strcmp(how, "links")) stale_links();
  if (!strcmp(how, "holes")) leave_holes(&how), start(leave_holes);
  if (!strcmp(how, "fibers")) start(in_fiber), start(in_handler), run_on_local_array(announce_and_rest);
  if (!strcmp(how, "fork")) {
    start(fill_and_rest);
    if (fork() != 0) rest();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // This thread takes over the other's stack, so nothing points to that one's tcache any more.
    start(only_rest);
  }
  if (!strcmp(how, "bin")) fill_bin(atol(argv[2]));
  if (!strcmp(how, "orphans")) {
    // The child has neither the first thread nor the second, but still has their variables.
    pthread_t thread;
    start(fill_and_rest);
    fill_tcache();
    pthread_create(&thread, NULL, fork_and_rest, NULL);
    rest();
  }
  if (!strcmp(how, "exit")) {
    pthread_t thread;
    pthread_create(&thread, NULL, outlive, (void *)pthread_self());
    fill_tcache();
    // pthread_exit would load a library, whose allocations could empty the tcache.
    syscall(SYS_exit, 0);
  }
  announce_and_rest();
}
