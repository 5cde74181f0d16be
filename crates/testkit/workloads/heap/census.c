// Fills the heap from four threads, frees a third of it, and records the truth.
// Usage: census BLOCKS [sbrk|nobrk]. With `sbrk` it moves the break itself now and then, and with
// `nobrk` it keeps the break from growing.
// `live` and `freed` get a line for each block, and `totals` gets glibc's own figures.
// `allocated` gets the bytes that jemalloc or tcmalloc counts as allocated.
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined __GLIBC__ && __GLIBC_MINOR__ < 33
#define mallinfo2 mallinfo
#endif

enum { THREADS = 4, MAPPED = 12, BULKY = 800 };
static struct block {
  void *at;
  int is_freed;
} *blocks;
static size_t per_thread;
static const char *mode = "";
static pthread_barrier_t step;
// Old versions of glibc count their mappings without atomic operations.
static pthread_mutex_t mapping = PTHREAD_MUTEX_INITIALIZER;

static void *allocate(size_t id, size_t i, unsigned *seed) {
  if (i < MAPPED) {
    size_t size = (size_t)(256 << 10) << (i % 3);
    void *at = i % 2 ? memalign((size_t)32 << (i / 2 * 3), size) : malloc(size);
    return i % 4 == 3 ? realloc(at, 3 * size) : at;
  }
  // One arena outgrows its first heap.
  if (id == 1 && i < BULKY) return malloc(100000);
  if (i % 997 == 0) return malloc(1024 + rand_r(seed) % 60000);
  size_t size = 8 + rand_r(seed) % 240;
  return i % 499 == 1 ? memalign(4096, size) : malloc(size);
}

static void disturb_break(void) {
  if (!strcmp(mode, "sbrk")) memset(sbrk(5000), 1, 5000);
  if (!strcmp(mode, "nobrk"))
    mmap(sbrk(0), 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  if (!strcmp(mode, "nobrk")) mode = "";
}

static void fill(size_t id) {
  // A thread's cache must exist before any block is freed, or it could take that one's place.
  void *volatile first = malloc(1);
  free(first);
  unsigned seed = id + 1;
  for (size_t i = 0; i < per_thread; i++) {
    if (id == 0 && i % 1000 == 500) disturb_break();
    if (i < MAPPED) pthread_mutex_lock(&mapping);
    blocks[id * per_thread + i].at = memset(allocate(id, i, &seed), 0x5a, 8);
    if (i < MAPPED) pthread_mutex_unlock(&mapping);
  }
  pthread_barrier_wait(&step);
  // Freeing a neighbour's blocks puts foreign chunks into this thread's cache.
  struct block *theirs = blocks + (id + 1) % THREADS * per_thread;
  for (size_t i = 0; i < per_thread; i += 3) {
    if (i < MAPPED) pthread_mutex_lock(&mapping);
    free(theirs[i].at);
    if (i < MAPPED) pthread_mutex_unlock(&mapping);
    theirs[i].is_freed = 1;
  }
  pthread_barrier_wait(&step);
}

static void *thread_main(void *id) {
  fill((uintptr_t)id);
  for (;;) pause();
}

__attribute__((weak)) int mallctl(const char *, void *, size_t *, void *, size_t);
__attribute__((weak)) int MallocExtension_GetNumericProperty(const char *, size_t *);

static size_t allocated(void) {
  size_t bytes = 0, size = sizeof bytes;
  uint64_t epoch = 1;
  if (mallctl) mallctl("epoch", NULL, NULL, &epoch, sizeof epoch);
  if (mallctl) mallctl("stats.allocated", &bytes, &size, NULL, 0);
  if (MallocExtension_GetNumericProperty)
    MallocExtension_GetNumericProperty("generic.current_allocated_bytes", &bytes);
  return bytes;
}

static FILE *create(const char *name, char buffer[BUFSIZ]) {
  FILE *file = fopen(name, "w");
  setvbuf(file, buffer, _IOFBF, BUFSIZ);
  return file;
}

int main(int argc, char **argv) {
  per_thread = strtoul(argv[1], NULL, 10) / THREADS;
  if (argc > 2) mode = argv[2];
  blocks = mmap(NULL, THREADS * per_thread * sizeof *blocks, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  static char buffers[4][BUFSIZ];
  FILE *live = create("live", buffers[0]), *freed = create("freed", buffers[1]);
  FILE *totals = create("totals", buffers[2]), *statistics = create("allocated", buffers[3]);
  pthread_barrier_init(&step, NULL, THREADS);
  pthread_t thread;
  for (uintptr_t id = 1; id < THREADS; id++) pthread_create(&thread, NULL, thread_main, (void *)id);
  fill(0);
  for (struct block *block = blocks; block < blocks + THREADS * per_thread; block++) {
    if (block->is_freed)
      fprintf(freed, "%p\n", block->at);
    else
      fprintf(live, "%p %zu\n", block->at, malloc_usable_size(block->at));
  }
#ifdef __GLIBC__
  struct mallinfo2 own = mallinfo2();
  fprintf(totals, "%zu %zu %zu %zu %zu %zu %zu\n", (size_t)own.arena, (size_t)own.ordblks,
          (size_t)own.smblks, (size_t)own.fsmblks, (size_t)own.fordblks, (size_t)own.hblks,
          (size_t)own.hblkhd);
#endif
  fprintf(statistics, "%zu\n", allocated());
  fflush(NULL);
  if (write(1, "ready\n", 6) != 6) return 1;
  for (;;) pause();
}
