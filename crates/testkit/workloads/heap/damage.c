// Damages the main arena in the way that its argument names, beside a sound thread arena.
// `addresses` gets the damaged block, and a block of the sound arena.
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *allocate(void *size) { return malloc((size_t)size); }

static void link_to(uintptr_t *block, void *next) {
  *block = (uintptr_t)next ^ (uintptr_t)block >> 12;
}

// malloc_stats prints while it holds an arena's lock, so a full pipe keeps it there.
static void block_standard_error(void) {
  int ends[2];
  if (pipe(ends) != 0) exit(1);
  fcntl(ends[1], F_SETFL, O_NONBLOCK);
  while (write(ends[1], "x", 1) == 1) continue;
  fcntl(ends[1], F_SETFL, 0);
  dup2(ends[1], 2);
}

int main(int argc, char **argv) {
  const char *how = argv[1];
  pthread_t thread;
  void *sound;
  pthread_create(&thread, NULL, allocate, (void *)1000);
  pthread_join(thread, &sound);
  uintptr_t *small[20], *large[4], *mapped = malloc(1 << 20), *damaged = NULL;
  for (int i = 0; i < 20; i++) small[i] = malloc(40);
  uintptr_t *round = malloc(248), *pair[2] = {malloc(24), malloc(24)};
  uintptr_t *before_free = malloc(40), *binned[8] = {malloc(152)}, *after_free = malloc(24);
  for (int i = 1; i < 8; i++) binned[i] = malloc(152);
  for (int i = 0; i < 4; i++) large[i] = malloc(2008);
  for (int i = 0; i < 16; i++) free(small[i]);
  free(pair[1]);
  free(large[0]);
  // The last of these does not fit into the tcache.
  if (!strcmp(how, "byte-free"))
    for (int i = 7; i >= 0; i--) free(binned[i]);
  free(large[2]);

  if (!strcmp(how, "overflow")) memset(small[17], 'A', 48), damaged = small[18];
  if (!strcmp(how, "zeros")) memset(small[17], 0, 48), damaged = small[18];
  if (!strcmp(how, "top")) large[3][251] = -1, damaged = large[3] + 252;
  // One byte too many: a terminating zero, a size that swallows the next chunk, or a lost flag.
  if (!strcmp(how, "byte-zero")) ((char *)(damaged = round))[-8] = 0;
  if (!strcmp(how, "byte-cached")) ((char *)(damaged = pair[0]))[-8] = 0x41;
  if (!strcmp(how, "byte-free")) ((char *)before_free)[-8] = 0xf1;
  if (!strcmp(how, "byte-top")) ((char *)(damaged = large[3] + 252))[-8] ^= 0x40;
  if (!strcmp(how, "byte-thread")) ((char *)(damaged = sound))[-8] &= ~4;
  if (!strcmp(how, "tcache-loop")) link_to(damaged = small[3], small[3]);
  if (!strcmp(how, "tcache-link")) *(damaged = small[3]) = 0x4141414141414141;
  if (!strcmp(how, "fastbin-loop")) link_to(damaged = small[10], small[10] - 2);
  if (!strcmp(how, "bin-loop")) *(damaged = large[0]) = (uintptr_t)(large[2] - 2);
  if (!strcmp(how, "mmapped")) mapped[-1] = 0;
  if (!strcmp(how, "ring")) {
    // The first free chunk links to the main arena's `top`, and `next` lies this far beyond.
    damaged = (uintptr_t *)large[0][0] - 12;
    damaged[270] = 0x4141414141414140;
  }
  char line[64];
  int length = snprintf(line, sizeof line, "%p %p\n", (void *)damaged, sound);
  if (write(creat("addresses", 0600), line, length) != length) return 1;
  if (!strcmp(how, "locked")) block_standard_error();
  if (write(1, "ready\n", 6) != 6) return 1;
  if (!strcmp(how, "locked")) malloc_stats();
  if (!strcmp(argv[argc - 1], "busy"))
    for (;;) free(malloc(40));
  for (;;) pause();
}
