// Each form of `new` makes 10 objects, of which 7 are deleted. One more fails, and throws.
#include <cstdio>
#include <new>

#include "../frames.h"

struct Plain { char bytes[100]; };
struct alignas(128) Aligned { char bytes[256]; };

#define TEN(name, make, unmake)                                                                    \
  extern "C" FRAME void name() {                                                                   \
    for (int i = 0; i < 10; i++) { auto *object = make; KEEP(object); if (i < 7) unmake object; }  \
    NO_TAIL();                                                                                     \
  }
TEN(plain, new Plain, delete)
TEN(array, new char[200], delete[])
TEN(aligned, new Aligned, delete)
TEN(quiet, new (std::nothrow) char[300], delete[])

extern "C" FRAME int all() {
  plain(), array(), aligned(), quiet();
  volatile unsigned long huge = 1UL << 60;
  try { KEEP(new char[huge]); } catch (std::bad_alloc &) { std::puts("caught"); }
  plain();
  return 0;
}

#ifndef LIBRARY
int main(int count, char **) {
  if (count > 1) plain(), array(), aligned(), quiet(), plain(); else all();
  NO_TAIL();
}
#endif
