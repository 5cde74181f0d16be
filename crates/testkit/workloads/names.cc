// Templates, overloads, lambdas and inlined calls, for comparing names and lines with other tools.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace shop {

template <typename T> struct Basket {
    T items[64];

    T total() const {
        T sum = 0;
        for (const T &item : items)
            sum += item * item;
        return sum;
    }

    __attribute__((noinline)) void fill(const char *text) {
        for (T &item : items)
            item = static_cast<T>(std::strlen(text) + std::rand());
    }
};

inline void announce(double amount) { std::printf("%f\n", amount); }

__attribute__((noinline)) void checkout(Basket<int> &basket) {
    std::make_heap(basket.items, basket.items + 64, [](int a, int b) { return a % 7 < b % 7; });
    announce(basket.total());
}

__attribute__((noinline)) void checkout(Basket<double> &basket) { announce(basket.total()); }

} // namespace shop

int main(int, char **argv) {
    shop::Basket<int> whole;
    shop::Basket<double> fractional;
    whole.fill(argv[0]);
    fractional.fill(argv[0]);
    shop::checkout(whole);
    shop::checkout(fractional);
}
