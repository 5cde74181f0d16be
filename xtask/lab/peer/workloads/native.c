// For each line `NAME MILLISECONDS`, spins for that long in a thread of that name, and then
// answers. The argument is `plain`, `signal`, or a depth of recursion.
#define main shapes_main
#include "shapes.c"
#undef main

#include <sys/prctl.h>

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    for (char name[16]; scanf("%15s %ld", name, &budget_ms) == 2;) {
        prctl(PR_SET_NAME, name);
        if (strcmp(argv[1], "plain") == 0)
            outer();
        else if (strcmp(argv[1], "signal") == 0)
            interrupted();
        else
            recurse(atoi(argv[1]));
        prctl(PR_SET_NAME, "waiting");
        puts("done");
        fflush(stdout);
    }
}
