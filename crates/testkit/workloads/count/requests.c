// Callgrind's client requests, as a benchmark harness makes them. Only `counted` should count.
#include <valgrind/callgrind.h>

__attribute__((noipa)) void counted(void) {}
__attribute__((noipa)) void ignored(void) {}

int main(void) {
    ignored();
    CALLGRIND_START_INSTRUMENTATION;
    ignored();
    CALLGRIND_ZERO_STATS;
    counted();
    CALLGRIND_DUMP_STATS_AT("first");

    counted();
    CALLGRIND_TOGGLE_COLLECT;
    ignored();
    CALLGRIND_TOGGLE_COLLECT;
    counted();
    CALLGRIND_STOP_INSTRUMENTATION;
    ignored();
    CALLGRIND_DUMP_STATS;
    ignored();
    return !RUNNING_ON_VALGRIND;
}
