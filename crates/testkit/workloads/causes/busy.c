// Healthy threads that keep handing one mutex to each other. It is `plain` or `inheriting`.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t lock;

static void *work(void *unused) {
    for (;;) {
        pthread_mutex_lock(&lock);
        usleep(200);
        pthread_mutex_unlock(&lock);
        usleep(50);
    }
    return unused;
}

int main(int count, char **arguments) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    if (count > 1 && arguments[1][0] == 'i')
        pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&lock, &attributes);
    for (int i = 0; i < 4; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, work, NULL);
    }
    puts("ready");
    fflush(stdout);
    pause();
}
