// A fault whose handler aborts. Usage: faults ill|bus|segv|fpe [with-siginfo]
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static void handler(int number) { (void)number, abort(); }

int main(int argc, char **argv) {
  static const int numbers[] = {SIGILL, SIGBUS, SIGSEGV, SIGFPE};
  for (int i = 0; i < 4; i++)
    sigaction(numbers[i], &(struct sigaction){.sa_handler = handler, .sa_flags = SA_SIGINFO * (argc > 2)}, NULL);
  volatile char *past_end = mmap(NULL, 4096, PROT_READ, MAP_SHARED, fileno(tmpfile()), 0);
  volatile int zero = 0;
  if (!strcmp(argv[1], "bus")) return *past_end;
  if (!strcmp(argv[1], "segv")) *past_end = 1;
  if (!strcmp(argv[1], "fpe")) return argc / zero;
#ifdef __x86_64__
  __asm__ volatile("ud2");
#else
  __asm__ volatile("udf #0");
#endif
}
