// Maps code more often than a stopped recorder's ring can tell, and becomes another program.
// Usage: flood COMMAND...
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv) {
  for (int i = 0; i < 100000; i++)
    munmap(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
  return argc > 1 ? execv(argv[1], argv + 1) : 2;
}
