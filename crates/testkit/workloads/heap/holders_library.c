// A library with a thread-local variable, for holders.cc.
static __thread void *in_library;

void keep_in_library(void *block) { in_library = block; }
