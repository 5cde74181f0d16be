// Faults on a second thread, while the first waits for it.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static int *volatile nowhere;

// The first thread is in its futex wait once its state is S.
static int main_sleeps(void) {
    char state = 0;
    FILE *stat = fopen("/proc/self/stat", "r");
    int fields = fscanf(stat, "%*d %*s %c", &state);
    fclose(stat);
    return fields == 1 && state == 'S';
}

static void *work(void *unused) {
    while (!main_sleeps())
        usleep(1000);
    *nowhere = 1;
    return unused;
}

int main(void) {
    pthread_t worker;
    pthread_create(&worker, NULL, work, NULL);
    return pthread_join(worker, NULL) + 1;
}
