// What `cargo xtask demo` profiles: three threads of ordinary work, for about a second each.
#include <algorithm>
#include <cstdio>
#include <ctime>
#include <map>
#include <random>
#include <string>
#include <thread>
#include <vector>

#define FRAME __attribute__((noinline))

FRAME size_t count_words(std::mt19937 &random) {
    std::map<std::string, int> counts;
    for (int i = 0; i < 50000; i++)
        counts["a word that is too long to be stored inline " + std::to_string(random() % 5000)]++;
    return counts.size();
}

FRAME size_t find_median(std::mt19937 &random) {
    std::vector<size_t> numbers(200000);
    std::generate(numbers.begin(), numbers.end(), std::ref(random));
    std::sort(numbers.begin(), numbers.end());
    return numbers[numbers.size() / 2];
}

FRAME size_t place_queens(unsigned board, unsigned columns, unsigned left, unsigned right) {
    size_t solutions = columns == board;
    for (unsigned open = board & ~(columns | left | right); open; open &= open - 1) {
        unsigned square = open & -open;
        solutions +=
            place_queens(board, columns | square, (left | square) << 1, (right | square) >> 1);
    }
    return solutions;
}

FRAME size_t solve_puzzle(std::mt19937 &random) {
    return place_queens((1u << (10 + random() % 2)) - 1, 0, 0, 0);
}

FRAME void repeat(const char *name, size_t (*work)(std::mt19937 &)) {
    std::mt19937 random;
    size_t result = 0;
    for (timespec spent = {}; spent.tv_sec < 1; clock_gettime(CLOCK_THREAD_CPUTIME_ID, &spent))
        result = work(random);
    std::printf("%s: %zu\n", name, result);
}

int main() {
    std::thread words(repeat, "words", count_words), median(repeat, "median", find_median);
    repeat("queens", solve_puzzle);
    words.join();
    median.join();
}
