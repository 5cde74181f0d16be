// Stacks that tempt a walker to guess. Usage: bad_stacks MODE MILLISECONDS.
// With 0 milliseconds, it prints "ready" and sleeps.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "frames.h"
#include "generated.h"

static long budget_ms;
static generated_code framed, frameless;

FRAME void spin(void) {
  if (!budget_ms && write(1, "ready\n", 6) == 6) pause();
  for (clock_t end = clock() + budget_ms * 1000; clock() < end;)
    for (int i = 0; i < 200000; i++) KEEP(i);
}

// A fault maps its neighbouring pages too, so these two lie far from all other code.
enum { DISTANCE = 1 << 16 };
#define REMOTE FRAME __attribute__((aligned(DISTANCE), section(".text.remote")))
REMOTE void decoy(void) { __asm__ volatile(".rept 32; nop; .endr"); }
REMOTE void remote_caller(void (*callee)(void)) { CALL(framed(callee)); }
REMOTE void end_of_remote(void) {}

static void evict(void) {
  if (madvise((void *)decoy, DISTANCE, MADV_DONTNEED) || madvise((void *)remote_caller, DISTANCE, MADV_DONTNEED)) exit(1);
}

FRAME void evicts(void) { evict(); CALL(spin()); }

static void *forged;
// Replaces the return address of the generated code that has called it.
FRAME void forges(void) {
  void *volatile *record = *(void **)__builtin_frame_address(0);
  void *real = record[1];
  record[1] = forged;
  evict();
  CALL(spin());
  record[1] = real;
}

// The frame pointer is left as `framed` has set it, and leads past both.
FRAME void between(void) { CALL(frameless(spin)); }

#if defined(__x86_64__)
static const unsigned char no_record[] = {0x50, 0xff, 0xd7, 0x58, 0xc3};
#else
static const unsigned no_record[] = {0xf81f0ffe, 0xd63f0000, 0xf84107fe, 0xd65f03c0};
#endif

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  budget_ms = atol(argv[2]);
  framed = generate(0);
  frameless = generate(0);
  memcpy((void *)frameless, no_record, sizeof no_record);
  __builtin___clear_cache((char *)frameless, (char *)frameless + sizeof no_record);
#define MODE(name) else if (strcmp(argv[1], name) == 0)
  if (budget_ms < 0) return 2;
  MODE("evicted") remote_caller(evicts);
  MODE("decoy") { forged = (char *)decoy + 16; framed(forges); }
  MODE("data") { forged = &forged; framed(forges); }
  MODE("frameless") framed(between);
  else return 2;
  return 0;
}
