#include <pthread.h>

#include "_cgo_export.h"

__attribute__((noipa)) static void c_after(void) {}

void c_outer(int depth) {
    for (int round = 0; round < 3; round++) {
        goInner(depth);
        c_after();
    }
}

static void *c_thread(void *unused) {
    c_outer(2000);
    return NULL;
}

void c_threaded(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, c_thread, NULL);
    pthread_join(thread, NULL);
}
