// Misuses any allocator in the way that its argument names. `sound` gets a block that it leaves alone.
// With `beside LIBRARY FUNCTION`, it takes blocks from that function too, and `sound` gets one of each.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
  FILE *sound = fopen("sound", "w");
  fprintf(sound, "%p\n", malloc(3000));
  if (!strcmp(argv[1], "beside")) {
    void *(*other)(size_t) = dlsym(dlopen(argv[2], RTLD_NOW), argv[3]);
    fprintf(sound, "%p\n", other(5000));
  }
#ifdef __GLIBC__
  if (!strcmp(argv[1], "copy")) {
    void *(*other)(size_t) = dlsym(dlmopen(LM_ID_NEWLM, "libc.so.6", RTLD_NOW), "malloc");
    other(5000);
  }
#endif
  fflush(sound);
  char *volatile blocks[12];
  for (int i = 0; i < 12; i++) blocks[i] = malloc(200);
  for (int i = 4; i < 8; i++) free(blocks[i]);
  if (!strcmp(argv[1], "write")) memset(blocks[6], 'A', 8);
  if (!strcmp(argv[1], "loop")) *(char **)blocks[6] = blocks[6];
  if (!strcmp(argv[1], "overflow")) memset(blocks[1] - 4, 'A', 4);
  if (write(1, "ready\n", 6) != 6) return 1;
  for (;;) pause();
}
