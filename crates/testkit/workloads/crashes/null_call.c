// Calls through a null pointer, so the PC is in no mapping.
static int (*volatile callback)(void);

__attribute__((noipa)) int notify(void) { return callback() + 1; }

int main(void) { return notify() + 1; }
