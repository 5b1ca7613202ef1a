/* Defines the foreign function of an exported one, and calls that where it succeeds and where it fails. */
#include <stdio.h>

#include "f.h"

int halve(const double *in_0, double *out_0, const int64_t *lengths) {
  for (int64_t k = 0; k < lengths[0]; k++) {
    if (in_0[k] < 0) return 7;
    out_0[k] = in_0[k] / 2;
  }
  return lengths[0] != lengths[1];
}

int main(void) {
  static char workspace[f_WORKSPACE_BYTES];
  double x[20], y;
  for (int k = 0; k < 20; k++) x[k] = 1;
  if (f(x, &y, workspace) == 0) printf("%g\n", y);
  x[3] = -1;
  printf("%s\n", f_message(f(x, &y, workspace)));
  return 0;
}
