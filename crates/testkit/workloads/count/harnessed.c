// What programs do under a benchmark harness. The first argument chooses.
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#define KEEP __attribute__((noipa))

KEEP void work(long rounds) {
    for (volatile long round = 0; round < rounds; round++) {
    }
}

// Two threads take turns in the same code, and the second does three times the work.
static sem_t turns[2];

KEEP void *take_turns(void *which) {
    for (int turn = 0; turn < 50; turn++) {
        sem_wait(&turns[!!which]);
        work(which ? 3000 : 1000);
        if (which && turn == 9)
            CALLGRIND_DUMP_STATS_AT("ten turns");
        sem_post(&turns[!which]);
    }
    return NULL;
}

KEEP void threads(void) {
    pthread_t other;
    sem_init(&turns[0], 0, 1);
    sem_init(&turns[1], 0, 0);
    pthread_create(&other, NULL, take_turns, &other);
    take_turns(NULL);
    pthread_join(other, NULL);
}

KEEP void sleeps(void) {
    for (int call = 0; call < 4; call++)
        usleep(5000);
}

// Runs the words as a program, with NAME=child, and fails if it then has any other child.
KEEP int runs(char **words) {
    if (fork() == 0) {
        execve(words[0], words, (char *[]){"NAME=child", NULL});
        _exit(127);
    }
    work(1000);
    return wait(NULL) < 0 || wait(NULL) >= 0;
}

int main(int count, char **words) {
    const char *mode = words[1];
    if (!strcmp(mode, "work")) {
        work(atol(words[2]));
    } else if (!strcmp(mode, "threads")) {
        threads();
    } else if (!strcmp(mode, "sleeps")) {
        sleeps();
    } else if (!strcmp(mode, "runs")) {
        return runs(words + 2);
    } else if (!strcmp(mode, "becomes")) {
        work(1000);
        execv(words[2], words + 2);
    } else if (!strcmp(mode, "dumps")) {
        work(1000);
        CALLGRIND_DUMP_STATS_AT("first");
        VALGRIND_PRINTF("from %d\n", getpid());
        sleeps();
    } else if (!strcmp(mode, "leaves")) {
        // The child does its work once standard input ends.
        if (fork() == 0 && getchar() == EOF)
            work(7000);
    } else if (!strcmp(mode, "waits")) {
        work(1000);
        puts("ready");
        fflush(stdout);
        pause();
    } else if (!strcmp(mode, "pidfd")) {
        return syscall(SYS_pidfd_open, getpid(), 0) < 0;
    } else {
        work(1000);
        if (atoi(mode) < 0)
            raise(-atoi(mode));
        return atoi(mode);
    }
}
