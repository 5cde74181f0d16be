// Objects of known classes, planted leaks, and blocks that only one kind of root keeps.
// With an argument it exits instead of waiting. Sizes leave no slack, so they are also usable sizes.
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

namespace zoo {
struct Animal {
  virtual ~Animal() {}
  Animal *mate = nullptr;
  long legs = 4;
};
struct Fed {
  virtual ~Fed() {}
};
struct Lion : Animal, Fed {
  long mane = 1;
};
template <class T>
struct Cage : Animal {
  T inside[4] = {};
};
}  // namespace zoo

void *kept[300], *interior, **in_mapping;
thread_local void *in_tls;
static pthread_barrier_t planted;

static void **block(size_t size) { return static_cast<void **>(calloc(1, size)); }

static void plant() {
  for (int i = 0; i < 3; i++) block(104);
  void **chain = block(120);
  *chain = block(136);
  *static_cast<void **>(*chain) = block(152);
  void **itself = block(168);
  *itself = itself;
  for (int i = 0; i < 2; i++) {
    zoo::Animal *one = new zoo::Animal;
    one->mate = new zoo::Animal;
    one->mate->mate = one;
  }
  *block(1 << 20) = block(184);
  // A freed block's contents keep nothing.
  void **freed = block(200);
  freed[5] = block(216);
  free(freed);
}

static void scrub_stack() {
  char dead[16384];
  memset(dead, 0, sizeof dead);
}

static void *hold(void *) {
  in_tls = block(232);
  void *volatile on_stack = block(248);
  pthread_barrier_wait(&planted);
  while (on_stack) pause();
  return nullptr;
}

int main(int argc, char **) {
  pthread_t thread;
  pthread_barrier_init(&planted, nullptr, 2);
  pthread_create(&thread, nullptr, hold, nullptr);
  pthread_barrier_wait(&planted);
  plant();
  for (int i = 0; i < 100; i++) kept[i] = new zoo::Lion;
  for (int i = 100; i < 300; i++) kept[i] = new zoo::Cage<long>;
  in_tls = block(264);
  interior = block(280) + 7;
  in_mapping = static_cast<void **>(
      mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  in_mapping[9] = block(296);
  scrub_stack();
  if (argc > 1) _exit(0);
  if (write(1, "ready\n", 6) != 6) return 1;
  for (;;) pause();
}
