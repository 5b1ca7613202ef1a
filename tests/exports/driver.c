/* Calls the function that f.h declares on the bytes in 0.bin, 1.bin, ... and writes its results over theirs.
 * SIZES lists the bytes of each array, and BUFFERS is p[0], p[1], ..., each with a comma after it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "f.h"

enum { GUARD = 64, FILL = 0xa5 };

static const size_t sizes[] = {SIZES f_WORKSPACE_BYTES};
enum { WORKSPACE = sizeof sizes / sizeof *sizes - 1 };

static FILE *data(int k) {
  char name[32];
  sprintf(name, "%d.bin", k);
  FILE *file = fopen(name, "r+b");
  if (!file) exit(1);
  return file;
}

int main(void) {
  void *p[WORKSPACE + 1];
  for (int k = 0; k <= WORKSPACE; k++) {
    /* Each array is aligned only as its elements must be, and the workspace not at all. */
    p[k] = (char *)memset(malloc(sizes[k] + 3 * GUARD), FILL, sizes[k] + 3 * GUARD) + GUARD + (k < WORKSPACE ? 8 : 1);
    if (k < INPUTS && fread(p[k], 1, sizes[k], data(k)) != sizes[k]) return 1;
  }
  int status = f(BUFFERS p[WORKSPACE]);
  for (int k = 0; k <= WORKSPACE; k++) {
    const unsigned char *bytes = p[k];
    for (int j = 0; j < GUARD; j++)
      if (bytes[-1 - j] != FILL || bytes[sizes[k] + j] != FILL) return 2;
    if (k >= INPUTS && k < WORKSPACE && !status) fwrite(p[k], 1, sizes[k], data(k));
  }
  if (status) fputs(f_message(status), stdout);
  return 0;
}
