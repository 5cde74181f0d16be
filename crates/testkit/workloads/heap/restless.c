// A healthy process that never rests.
// `restless churn THREADS` allocates and frees blocks of all kinds. `restless exec` replaces itself
// again and again, and `restless fakes` holds data that looks like the headers of mmapped chunks.
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SLOTS = 2000, PAGES = 256 };
static void *volatile kept[3];

static void *churn(void *first) {
  unsigned seed = (uintptr_t)first;
  void **slots = calloc(SLOTS, sizeof *slots);
  for (;;) {
    unsigned kind = rand_r(&seed) % 1000, index = rand_r(&seed) % SLOTS;
    size_t size = kind == 0 ? 200000 : 16 + rand_r(&seed) % (kind < 300 ? 200 : 5000);
    free(slots[index]);
    slots[index] = malloc(size);
  }
}

// Real chunks lie between two mappings in which every page starts like a chunk.
static void imitate_chunks(void) {
  for (int i = 0; i < 3; i++) {
    kept[i] = malloc(1 << 20);
    uint64_t *fake =
        mmap(NULL, PAGES * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int page = 0; page < PAGES; page++) fake[page * 512 + 1] = (page % 7 + 1) * 4096 | 2;
  }
  FILE *live = fopen("live", "w");
  for (int i = 0; i < 3; i++) fprintf(live, "%p %zu\n", kept[i], malloc_usable_size(kept[i]));
  fclose(live);
}

int main(int argc, char **argv) {
  kept[0] = malloc(100);
  if (!strcmp(argv[1], "fakes")) imitate_chunks();
  if (strcmp(argv[1], "again") && write(1, "ready\n", 6) != 6) return 1;
  if (!strcmp(argv[1], "fakes")) pause();
  if (strcmp(argv[1], "churn")) {
    usleep(20000);
    execl(argv[0], argv[0], "again", NULL);
  }
  mallopt(M_MMAP_THRESHOLD, 128 << 10);
  pthread_t thread;
  for (intptr_t i = 1; i < atoi(argv[2]); i++) pthread_create(&thread, NULL, churn, (void *)i);
  churn(NULL);
}
