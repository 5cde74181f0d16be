// Spends three parts of its time on the line marked HOT, in an inlined call, and one on WARM.
extern "C" long clock(); // With <ctime>, Clang 14 writes no checksums.

static inline __attribute__((always_inline)) unsigned stir(unsigned seed, int rounds) {
  for (int i = 0; i < rounds; i++) asm volatile("" : "+r"(seed *= 33)); // INNER
  return seed;
}

__attribute__((noinline)) unsigned work(unsigned seed) {
  seed = stir(seed, 300000); // HOT
  for (int i = 0; i < 100000; i++) asm volatile("" : "+r"(seed *= 33)); // WARM
  return seed; // COLD
}

int main() {
  for (unsigned seed = 1; clock() < 300000;) seed = work(seed); // CALL
}
