// Classifies a digit with a model that is linked in: no runtime, files, threads or allocation.
#include <stdio.h>

#include "digits.h"

enum { SIDE = 8, CLASSES = 10 };

static char memory[32 << 10];

// clang-format off
static const float seven[SIDE * SIDE] = {
    0, 0,  9, 16, 16, 16, 12, 0,
    0, 0,  4,  6,  6, 14, 10, 0,
    0, 0,  0,  0,  2, 15,  3, 0,
    0, 0,  6, 10, 13, 16, 10, 0,
    0, 0,  8, 12, 16,  9,  4, 0,
    0, 0,  0, 10, 11,  0,  0, 0,
    0, 0,  3, 16,  3,  0,  0, 0,
    0, 0, 10, 12,  0,  0,  0, 0,
};
// clang-format on

int main(void) {
  digits_tensor_t image = {seven, {1, 1, SIDE, SIDE}}, result;
  const char *failure = digits_initialize(memory, sizeof memory);
  if (!failure) failure = digits_call_main(memory, &image, &result);
  if (failure) {
    fprintf(stderr, "%s\n", failure);
    return 1;
  }
  const float *probabilities = result.data;
  int best = 0;
  for (int digit = 1; digit < CLASSES; digit++)
    if (probabilities[digit] > probabilities[best]) best = digit;
  printf("It is a %d. That took %zu bytes of memory.\n", best, digits_peak(memory));
  return 0;
}
