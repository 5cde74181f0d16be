// Writes through a null pointer, inside two inlined calls.
static volatile int *volatile nowhere;

static inline __attribute__((always_inline)) void store(int value) { nowhere[2] = value; }

static inline __attribute__((always_inline)) void store_twice(int value) { store(value);
store(value); }

__attribute__((noipa)) int update(int value) {
    store_twice(value);
    return value;
}

int main(int argc, char **argv) { return update(argc) + !argv; }
