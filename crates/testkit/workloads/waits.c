// Waits of known lengths. Usage: waits MODE MILLISECONDS. Prints "NAME MICROSECONDS" for each
// stretch that it has timed by the wall clock.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "frames.h"

static long ms;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int there[2], back[2];

static long micros(clockid_t clock) {
  struct timespec t;
  clock_gettime(clock, &t);
  return t.tv_sec * 1000000 + t.tv_nsec / 1000;
}

#define TIMED(name, work)                                                                          \
  ({                                                                                               \
    long start = micros(CLOCK_MONOTONIC);                                                          \
    work;                                                                                          \
    printf(name " %ld\n", micros(CLOCK_MONOTONIC) - start);                                        \
  })

FRAME void spin(void) {
  for (long end = micros(CLOCK_THREAD_CPUTIME_ID) + ms * 1000; micros(CLOCK_THREAD_CPUTIME_ID) < end;)
    for (int i = 0; i < 100000; i++) KEEP(i);
}

FRAME void nap(long length) { KEEP(usleep(length)); }
FRAME void take_lock(void) { KEEP(pthread_mutex_lock(&mutex)); }
FRAME int read_pipe(int from) { char byte; return read(from, &byte, 1) == 1; }
FRAME void short_naps(void) { for (int i = 0; i < 50; i++) nap(ms * 20); }
FRAME void long_nap(void) { nap(ms * 1000); KEEP(0); }

FRAME void *waiter(void *unused) {
  TIMED("take_lock", take_lock());
  TIMED("read_pipe", read_pipe(there[0]));
  return unused;
}

FRAME void *rival(void *unused) { spin(); return unused; }

FRAME void *echo(void *unused) {
  while (read_pipe(there[0]) && write(back[1], "", 1) == 1) continue;
  return unused;
}

FRAME void chatter(void) {
  for (long end = micros(CLOCK_MONOTONIC) + ms * 1000; micros(CLOCK_MONOTONIC) < end;)
    if (write(there[1], "", 1) != 1 || !read_pipe(back[0])) exit(1);
}

// At this depth, switches 3,000 times and then sleeps once.
FRAME void descend(int depth) {
  if (depth) { descend(depth - 1); KEEP(0); return; }
  for (int i = 0; i < 3000; i++) nap(i < 10 ? 20000 : 1);
  TIMED("long_nap", long_nap());
}

FRAME void life(void) { spin(); short_naps(); long_nap(); KEEP(0); }

int main(int argc, char **argv) {
  if (argc != 3 || pipe(there) || pipe(back)) return 2;
  ms = atol(argv[2]);
  pthread_t thread;
#define MODE(name) else if (strcmp(argv[1], name) == 0)
  if (ms < 0) return 2;
  MODE("naps") { TIMED("short_naps", short_naps()); TIMED("long_nap", long_nap()); }
  MODE("life") TIMED("life", life());
  MODE("deep") descend(atoi(getenv("DEPTH")));
  MODE("blocked") {
    pthread_mutex_lock(&mutex);
    pthread_create(&thread, NULL, waiter, NULL);
    nap(ms * 1000);
    pthread_mutex_unlock(&mutex);
    nap(ms * 2000);
    close(there[1]);
    pthread_join(thread, NULL);
  }
  MODE("rivals") {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pthread_create(&thread, NULL, rival, NULL);
    spin();
    pthread_join(thread, NULL);
  }
  MODE("chatter") { pthread_create(&thread, NULL, echo, NULL); TIMED("chatter", chatter()); }
  MODE("parked") { puts("ready"); fflush(stdout); read_pipe(there[0]); }
  else return 2;
  return 0;
}
