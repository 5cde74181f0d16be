// Calls through each kind of PLT entry. It needs no C library, so it links for any architecture.
int imported(int);
int also_by_address(int);

static int plain(int x) { return x; }
static void *choose(void) { return plain; }
__attribute__((visibility("hidden"), ifunc("choose"))) int chosen(int);

void *address(void) { return also_by_address; }
int caller(int x) { return imported(x) + also_by_address(x) + chosen(x); }
