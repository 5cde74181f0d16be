// Crashes under frames whose variables are of every simple kind.
#include <cstdint>
#include <string>

enum Colour { RED, GREEN = 5, BLUE = -2 };
enum class Mode : uint8_t { Slow, Fast };
struct Node {
    Node *next;
};
volatile long sink;

static inline __attribute__((always_inline)) void follow(Node *node, int steps) {
    sink = (long)node->next + steps;
}

__attribute__((noipa)) void walk(Node *node, int steps, const char *reason, Colour colour) {
    follow(node, steps + 1);
    sink = reason[0] + colour + steps;
}

__attribute__((noipa)) void load(const std::string &key, unsigned long count, Mode mode, int unused) {
    short small = -7 * count;
    bool is_first = count == 3;
    double ratio = count / 2.0;
    char name[16] = "esc\033[2J";
    static int calls = 41;
    (void)unused;
    {
        long hidden = count + 1;
        sink = hidden;
    }
    asm volatile("" : : "r"(name), "r"(&ratio), "r"(&calls) : "memory");
    walk(nullptr, 42, "checking the list", BLUE);
    sink = small + is_first + count + (int)mode + key.size() + ratio + ++calls;
}

int main() {
    std::string key(1000, 'k');
    load(key, 3, Mode::Fast, 9);
    sink = 0;
}
