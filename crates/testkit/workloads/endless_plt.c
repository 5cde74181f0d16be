// Spends 200 ms in a PLT entry, where a real processor's timer may otherwise never fire.
// Build it with `-fno-pic -no-pie`, so that a function's address is that of its entry.
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "frames.h"

void endless(void) __attribute__((ifunc("choose")));
static void (*choose(void))(void) { return endless; }

static void leave(int number) { (void)number, _exit(0); }

int main(void) {
  signal(SIGVTALRM, leave);
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 200000}, NULL);
  CALL(endless());
}
