// One thread waits for a long holder of a lock, for a short one, for a timer, and for standard input.
// It prints how many microseconds each took.
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t together;
static volatile int sink;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

FRAME void hold(int microseconds) {
    pthread_mutex_lock(&lock);
    pthread_barrier_wait(&together);
    long start = now();
    usleep(microseconds);
    printf("%s %ld\n", microseconds > 200000 ? "slow_holder" : "quick_holder", now() - start);
    sink = pthread_mutex_unlock(&lock);
}

FRAME void slow_holder(void) {
    hold(600000);
    sink = pthread_barrier_wait(&together);
}

FRAME void quick_holder(void) {
    hold(200000);
    sink = pthread_barrier_wait(&together);
}

FRAME void take(void) {
    pthread_mutex_lock(&lock);
    sink = pthread_mutex_unlock(&lock);
}

FRAME void *waiter(void *unused) {
    for (int i = 0; i < 2; i++) {
        pthread_barrier_wait(&together);
        take();
        pthread_barrier_wait(&together);
    }
    return unused;
}

FRAME void listen(void) {
    char byte;
    fclose(fopen("listening", "w"));
    sink = read(0, &byte, 1);
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&together, NULL, 2);
    pthread_create(&thread, NULL, waiter, NULL);
    slow_holder();
    quick_holder();
    listen();
    return pthread_join(thread, NULL);
}
