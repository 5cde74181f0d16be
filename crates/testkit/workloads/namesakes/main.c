// Runs two copies of part.c in turn, until it has used a fifth of a second.

#include <time.h>

void first(long rounds);
void second(long rounds);

int main(void) {
    while (clock() < CLOCKS_PER_SEC / 5) {
        first(100000);
        second(100000);
    }
}
