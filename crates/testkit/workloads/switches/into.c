// The C between two stretches of Go.
void backInGo(int depth);

__attribute__((noipa)) void into_c(int depth) {
    backInGo(depth);
    __asm__ volatile("");
}
