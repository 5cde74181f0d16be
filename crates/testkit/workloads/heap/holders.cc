// Each kind of root holds some blocks. `truth` gets a line for each path of the flame graph that it
// expects: its frames, and the usable size of its blocks. `deep` gets the last block of a chain.
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

static FILE *truth;

static void *counted(void *block, const char *path) {
  fprintf(truth, "%s %zu\n", path, malloc_usable_size(block));
  return block;
}

static void *bytes(size_t size, const char *path) { return counted(calloc(1, size), path); }

struct Buffer {
  virtual ~Buffer() {}
  void *data = nullptr;
};
struct Node {
  virtual ~Node() {}
  Node *next = nullptr, *previous = nullptr;
  void *payload = nullptr;
};
struct Session {
  virtual ~Session() {}
  std::vector<char> log;
};

Node *ring, *chain;
void *left, *right, **mapping;
Session *even[50], *odd[50];
std::shared_ptr<Buffer> counted_buffer;
thread_local void *in_tls;
extern "C" void keep_in_library(void *);
static pthread_barrier_t planted;

static Buffer *buffer(size_t size, const char *path) {
  auto *own = static_cast<Buffer *>(counted(new Buffer, path));
  own->data = bytes(size, path);
  return own;
}

static Node *list(int length, const char *path) {
  Node *first = nullptr;
  for (int i = 0; i < length; i++) {
    auto *node = static_cast<Node *>(counted(new Node, path));
    node->next = first;
    first = node;
  }
  return first;
}

static void plant() {
  // Rings and chains of one type are one frame, and so are types that take turns.
  ring = list(1000, "ring Node");
  Node *last = ring;
  for (; last->next; last = last->next) last->next->previous = last;
  last->next = ring;
  Buffer *inner = buffer(5000, "ring Node Buffer");
  ring->payload = inner;
  *static_cast<Node **>(inner->data) = list(10, "ring Node");

  chain = list(3, "chain Node");
  chain->next->next->payload = bytes(7000, "chain Node");
  FILE *deep = fopen("deep", "w");
  fprintf(deep, "%p\n", chain->next->next->payload);
  fclose(deep);

  left = right = buffer(9000, "[shared] [nearest* Buffer");
  // Each buffer ends where that of the other root starts, in an allocator without headers.
  for (int i = 0; i < 100; i++) {
    const char *path = i % 2 ? "odd Session" : "even Session";
    Session *own = (i % 2 ? odd : even)[i / 2] = static_cast<Session *>(counted(new Session, path));
    own->log.resize(1024);
    counted(own->log.data(), path);
  }
  counted_buffer = std::make_shared<Buffer>();
  mapping = static_cast<void **>(
      mmap(nullptr, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mapping[4000] = buffer(11000, "[other* Buffer");
  keep_in_library(buffer(12000, "thread* in_library Buffer"));
  buffer(13000, "[leaked] Buffer");
}

static void scrub_stack() {
  char dead[16384];
  memset(dead, 0, sizeof dead);
}

extern "C" void wait_with(void *volatile passed) {
  pthread_barrier_wait(&planted);
  while (passed) pause();
}

extern "C" void *serve(void *) {
  in_tls = buffer(14000, "thread* in_tls Buffer");
  void *volatile local = buffer(15000, "thread* serve Buffer");
  scrub_stack();
  wait_with(local);
  return nullptr;
}

int main() {
  truth = fopen("truth", "w");
  pthread_t thread;
  pthread_barrier_init(&planted, nullptr, 2);
  pthread_create(&thread, nullptr, serve, nullptr);
  pthread_barrier_wait(&planted);
  plant();
  // A copy on the stack does not take a block from its global.
  Node *volatile cursor = ring->next;
  fflush(truth);
  scrub_stack();
  if (write(1, "ready\n", 6) != 6) return 1;
  while (cursor) pause();
}
