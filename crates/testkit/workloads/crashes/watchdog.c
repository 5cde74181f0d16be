// Recovers from a fault, and later aborts in the handler of a signal that is none.
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>

static int *volatile wild = (int *)0x7890;
static sigjmp_buf recovery;

static void recover(int number) { siglongjmp(recovery, number); }

static void give_up(int number) {
    (void)number;
    abort();
}

int main(void) {
    signal(SIGSEGV, recover);
    signal(SIGALRM, give_up);
    if (sigsetjmp(recovery, 1) == 0)
        return *wild;
    return raise(SIGALRM) + 1;
}
