// Faults, and aborts in a handler that runs on a stack of its own.
#include <signal.h>
#include <stdlib.h>

static int *volatile wild = (int *)0x1230;

static void report(int number, siginfo_t *info, void *context) {
    (void)number, (void)info, (void)context;
    abort();
}

__attribute__((noipa)) int load(void) { return *wild; }

int main(void) {
    static char stack[1 << 18];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    struct sigaction action = {.sa_sigaction = report, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &action, NULL);
    return load() + 1;
}
