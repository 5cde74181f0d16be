// Exceptions that cross recursive calls and run destructors on their way.
#include <stdexcept>

#define KEEP __attribute__((noipa))

KEEP void tidy() {}
KEEP void caught() {}
KEEP void after() {}

struct Guard {
    ~Guard() {
        tidy();
    }
};

KEEP void descend(int depth) {
    Guard guard;
    if (depth == 0)
        throw std::runtime_error("bottom");
    descend(depth - 1);
}

KEEP void attempt() {
    try {
        descend(4);
    } catch (const std::exception &) {
        caught();
    }
}

int main() {
    for (int round = 0; round < 3; round++)
        attempt();
    after();
}
