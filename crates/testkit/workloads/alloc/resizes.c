// Leaves 320 MiB in use, after an `mremap` that grows a page and two calls of `realloc` that fail.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/mman.h>

#define FRAME __attribute__((noipa))

static void *volatile kept;
static volatile size_t huge = 1UL << 60;

FRAME void grown(void) {
  void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  kept = mremap(page, 4096, 256 << 20, MREMAP_MAYMOVE);
}

FRAME void still_there(void) {
  kept = malloc(64 << 20);
  if (realloc(kept, huge)) abort();
}

FRAME void freed_later(void) {
  kept = malloc(64 << 20);
  if (realloc(kept, huge)) abort();
  free(kept);
}

int main(void) { grown(), still_there(), freed_later(); }
