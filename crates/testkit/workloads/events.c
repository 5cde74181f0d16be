// Events with known counts. Usage: events MODE [WAIT]. With WAIT, it says "ready" and waits for the
// file `go` first, and afterwards makes the file `done` and waits for the file `end`.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../../record/shim/probe.h"
#include "frames.h"

DEFINE_SEMAPHORE(step);
static int sink;

FRAME void target(void) { NO_TAIL(); }

FRAME void act(int writes, int calls) {
  while (writes--) if (write(sink, "", 1) != 1) abort();
  while (calls--) { target(); if (SEMAPHORE(step)) PROBE(step, "8@%0", "r"(0L)); }
}
FRAME void often(void) { CALL(act(300, 500)); }
FRAME void seldom(void) { CALL(act(100, 100)); }
FRAME void *in_thread(void *unused) { act(20, 30); return unused; }
FRAME void in_child(void) { CALL(act(10, 40)); }
FRAME void flood(void) { CALL(act(300000, 0)); }

FRAME void toucher(void) {
  long page = sysconf(_SC_PAGESIZE);
  char *pages = mmap(0, 1000 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(pages, 1000 * page, MADV_NOHUGEPAGE);
  for (int i = 0; i < 1000; i++) ((volatile char *)pages)[i * page] = 1;
}

FRAME void spin(void) {
  for (struct timespec t = {0}; t.tv_nsec < 300000000; clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t))
    for (int i = 0; i < 100000; i++) KEEP(i);
}

FRAME void naps(void) { for (int i = 0; i < 20; i++) usleep(5000); NO_TAIL(); }

static void await(const char *file) { while (access(file, F_OK)) usleep(2000); }

int main(int count, char **arguments) {
  pthread_t thread;
  sink = open("/dev/null", O_WRONLY);
  if (count > 2) { puts("ready"); fflush(stdout); await("go"); }
#define MODE(name) else if (strcmp(arguments[1], name) == 0)
  if (count < 2) return 2;
  MODE("family") {
    often(), seldom(), toucher();
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    if (!fork()) { in_child(); _exit(0); }
    wait(NULL);
  }
  MODE("flood") flood();
  MODE("spin") { spin(); naps(); toucher(); }
  else return 2;
  if (count > 2) { close(creat("done", 0600)); await("end"); }
  return 0;
}
