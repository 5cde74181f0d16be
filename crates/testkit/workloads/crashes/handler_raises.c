// Faults, and raises the signal again in a handler that takes no siginfo_t.
#include <signal.h>
#include <stddef.h>
#include <unistd.h>

static int *volatile wild = (int *)0x4560;

static void report(int number) {
    raise(number);
    _exit(1);
}

__attribute__((noipa)) int load(void) { return *wild; }

int main(void) {
    struct sigaction action = {.sa_handler = report, .sa_flags = SA_RESETHAND | SA_NODEFER};
    sigaction(SIGSEGV, &action, NULL);
    return load() + 1;
}
