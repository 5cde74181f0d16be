// Threads that are stuck on each kind of lock. Each writes down its ID under its function's name.
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER, journal, orphan, quiet, *on_heap;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER, shared = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t together;
static pthread_t first;
static sem_t empty;

// Each thread takes `before`, and once all have done so, waits in `after`.
#define THREADS(X)                                                                                 \
    X(transfer, pthread_mutex_lock(&accounts), pthread_mutex_lock(&journal))                       \
    X(audit, pthread_mutex_lock(&journal), pthread_mutex_lock(&accounts))                          \
    X(bystander, 0, pthread_mutex_lock(&accounts))                                                 \
    X(other_bystander, 0, pthread_mutex_lock(&accounts))                                           \
    X(joiner, 0, pthread_join(first, NULL))                                                        \
    X(writer, pthread_rwlock_wrlock(&table), pause())                                              \
    X(second_writer, 0, pthread_rwlock_wrlock(&table))                                             \
    X(late_reader, 0, pthread_rwlock_rdlock(&table))                                               \
    X(reader, pthread_rwlock_rdlock(&shared), pause())                                             \
    X(behind_reader, 0, pthread_rwlock_wrlock(&shared))                                            \
    X(quitter, pthread_mutex_lock(&orphan), 0)                                                     \
    X(heir, 0, pthread_mutex_lock(&orphan))                                                        \
    X(patient, pthread_mutex_lock(on_heap), pthread_mutex_timedlock(on_heap, &later))              \
    X(listener, pthread_mutex_lock(&quiet), pthread_cond_wait(&never, &quiet))                     \
    X(counter, 0, sem_wait(&empty))

#define DEFINE(name, before, after)                                                                \
    static void *name(void *unused) {                                                              \
        struct timespec later = {time(NULL) + 3600, 0};                                            \
        fprintf(stderr, "%s %ld\n", #name, (long)syscall(SYS_gettid));                             \
        (void)(before), (void)later;                                                               \
        pthread_barrier_wait(&together);                                                           \
        (void)(after);                                                                             \
        return unused;                                                                             \
    }
THREADS(DEFINE)

#define LIST(name, before, after) name,
static void *(*const bodies[])(void *) = {THREADS(LIST)};

int main(void) {
    const int count = sizeof bodies / sizeof *bodies;
    pthread_mutexattr_t inheriting;
    pthread_mutexattr_init(&inheriting);
    pthread_mutexattr_setprotocol(&inheriting, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&journal, &inheriting);
    on_heap = calloc(1, sizeof *on_heap);
    sem_init(&empty, 0, 0);
    pthread_barrier_init(&together, NULL, count + 1);
    for (int i = 0; i < count; i++) {
        pthread_t thread;
        pthread_create(i ? &thread : &first, NULL, bodies[i], NULL);
    }
    pthread_barrier_wait(&together);
    puts("ready");
    fflush(stdout);
    pause();
}
