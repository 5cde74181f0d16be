// Asks SwiftRemoteMirror about this very process, and writes its answers to the file `mirror`.
// The toolchain ships the library without its headers.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <glob.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

typedef uint64_t address;
struct allocation {
  int tag;
  address at;
  unsigned size;
};
struct node {
  address left, right;
};
struct task {
  const char *error;
  unsigned kind, enqueue_priority;
  bool is_child, is_future, is_group_child, is_async_let;
  unsigned max_priority;
  bool is_cancelled, is_locked, is_escalated, has_is_running, is_running, is_enqueued, has_port;
  uint32_t port;
  uint64_t id;
  address run_job, slab;
  unsigned child_count;
  address *children;
  unsigned frame_count;
  address *frames;
};

void *swift_reflection_createReflectionContext(void *, uint8_t, void *, void *, void *, void *);
const char *swift_reflection_iterateConformanceCache(void *, void *, void *);
const char *swift_reflection_iterateMetadataAllocations(void *, void *, void *);
const char *swift_reflection_iterateMetadataAllocationBacktraces(void *, void *, void *);
const char *swift_reflection_metadataAllocationTagName(void *, int);
address swift_reflection_allocationMetadataPointer(void *, struct allocation);
int swift_reflection_metadataAllocationCacheNode(void *, struct allocation, struct node *);
uint64_t swift_reflection_typeRefForMetadata(void *, address);
char *swift_reflection_copyDemangledNameForTypeRef(void *, uint64_t);
char *swift_reflection_copyDemangledNameForProtocolDescriptor(void *, address);
struct task swift_reflection_asyncTaskInfo(void *, address);

static void *mirror;
static FILE *out;

static void release(void *reader, void *bytes, void *context) { free(bytes); }

static void *read_bytes(void *reader, address at, uint64_t size, void **context) {
  struct iovec local = {malloc(size), size}, remote = {(void *)at, size};
  if (process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == (ssize_t)size) return local.iov_base;
  free(local.iov_base);
  return NULL;
}

static uint64_t string_length(void *reader, address at) { return strlen((char *)at); }

static address find_symbol(void *reader, const char *name, uint64_t length) {
  return (address)dlsym(RTLD_DEFAULT, name);
}

static const char *type_name(address metadata) {
  uint64_t type = swift_reflection_typeRefForMetadata(mirror, metadata);
  const char *name = type ? swift_reflection_copyDemangledNameForTypeRef(mirror, type) : NULL;
  return name ? name : "?";
}

static void on_conformance(address type, address protocol, void *context) {
  fprintf(out, "conformance\t%#lx\t%s\t%s\n", type, type_name(type),
          swift_reflection_copyDemangledNameForProtocolDescriptor(mirror, protocol));
}

static void on_allocation(struct allocation one, void *context) {
  const char *tag = swift_reflection_metadataAllocationTagName(mirror, one.tag);
  fprintf(out, "allocation\t%#lx\t%u\t%d\t%s\n", one.at, one.size, one.tag, tag);
  address metadata = swift_reflection_allocationMetadataPointer(mirror, one);
  if (metadata) fprintf(out, "generic\t%#lx\t%s\n", metadata, type_name(metadata));
  struct node node;
  if (swift_reflection_metadataAllocationCacheNode(mirror, one, &node))
    fprintf(out, "node\t%#lx\t0x%lx\t0x%lx\n", one.at, node.left, node.right);
}

static void print_addresses(const address *all, size_t count) {
  fputc('\t', out);
  for (size_t i = 0; i < count; i++) fprintf(out, i ? " %#lx" : "%#lx", all[i]);
}

static void on_backtrace(address allocation, size_t count, const address *frames, void *context) {
  fprintf(out, "backtrace\t%#lx", allocation);
  print_addresses(frames, count);
  fputc('\n', out);
}

static address tasks[64];
static _Atomic size_t task_count;

void note_task(void *task) { tasks[task_count++] = (address)task; }

size_t noted_tasks(void) { return task_count; }

void report_and_wait(void) {
  mirror = swift_reflection_createReflectionContext(NULL, 8, release, read_bytes, string_length,
                                                    find_symbol);
  out = fopen("mirror", "w");
  swift_reflection_iterateConformanceCache(mirror, on_conformance, NULL);
  swift_reflection_iterateMetadataAllocations(mirror, on_allocation, NULL);
  swift_reflection_iterateMetadataAllocationBacktraces(mirror, on_backtrace, NULL);
  for (size_t i = 0; i < task_count; i++) {
    struct task task = swift_reflection_asyncTaskInfo(mirror, tasks[i]);
    fprintf(out, "task\t%#lx\t%lu\t%#lx", tasks[i], task.id, task.run_job);
    print_addresses(task.children, task.child_count);
    print_addresses(task.frames, task.frame_count);
    fputc('\n', out);
  }
  fclose(out);
  if (write(1, "ready\n", 6) != 6) exit(1);
  for (;;) pause();
}

static int running_threads(void) {
  glob_t threads;
  int running = 0;
  glob("/proc/self/task/*/stat", 0, NULL, &threads);
  for (size_t i = 0; i < threads.gl_pathc; i++) {
    char state = 0;
    FILE *stat = fopen(threads.gl_pathv[i], "r");
    if (!stat) continue;
    running += fscanf(stat, "%*d (%*[^)]) %c", &state) == 1 && state == 'R';
    fclose(stat);
  }
  globfree(&threads);
  return running;
}

// Returns once no other thread has been seen running for a while.
void settle(void) {
  for (int quiet = 0; quiet < 5; usleep(10000)) quiet = running_threads() > 1 ? 0 : quiet + 1;
}

void block_thread(void) {
  for (;;) pause();
}
