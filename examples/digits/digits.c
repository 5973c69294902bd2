// Classifies handwritten digits with a compiled model, and draws the first few.
#include <stdio.h>
#include <stdlib.h>

#include "eyrie/runtime.h"

enum { SIDE = 8, CLASSES = 10, MAX_SAMPLES = 1000, PER_ROW = 4, SHOWN = 8 };

static float images[MAX_SAMPLES][SIDE * SIDE];
static int labels[MAX_SAMPLES];

static void check(ey_status_t status) {
  if (!status) return;
  fprintf(stderr, "%s\n", ey_status_message(status));
  exit(1);
}

static int read_samples(const char *path) {
  FILE *file = fopen(path, "r");
  if (!file) return 0;
  int count = 0;
  for (; count < MAX_SAMPLES && fscanf(file, "%d", &labels[count]) == 1; count++) {
    int pixel = 0;
    while (pixel < SIDE * SIDE && fscanf(file, ",%f", &images[count][pixel]) == 1) pixel++;
    if (pixel < SIDE * SIDE) break;
  }
  fclose(file);
  return count;
}

static int likeliest(const float probabilities[CLASSES]) {
  int best = 0;
  for (int digit = 1; digit < CLASSES; digit++)
    if (probabilities[digit] > probabilities[best]) best = digit;
  return best;
}

static void draw_row(int first, const float (*probabilities)[CLASSES]) {
  for (int y = 0; y < SIDE; y++) {
    for (int i = first; i < first + PER_ROW; i++) {
      for (int x = 0; x < SIDE; x++) {
        float ink = images[i][y * SIDE + x];
        fputs(ink > 11 ? "##" : ink > 7 ? "++" : ink > 3 ? ".." : "  ", stdout);
      }
      fputs("   ", stdout);
    }
    putchar('\n');
  }
  for (int i = first; i < first + PER_ROW; i++) {
    int digit = likeliest(probabilities[i]);
    printf("  %d (%3.0f%%) %-8s", digit, 100 * probabilities[i][digit],
           digit == labels[i] ? "right" : "wrong");
  }
  puts("\n");
}

int main(int argument_count, char **arguments) {
  int count = argument_count == 3 ? read_samples(arguments[2]) : 0;
  if (count < SHOWN) {
    fprintf(stderr, "usage: digits MODULE.eyr SAMPLES.csv, with %d samples or more\n", SHOWN);
    return 1;
  }

  ey_device_t *device;
  ey_module_t *module;
  ey_session_t *session;
  const ey_function_t *function;
  ey_tensor_t *input, *output;
  const void *result;
  check(ey_device_create("local-task", (ey_allocator_t){0}, &device));
  check(ey_module_load(arguments[1], (ey_allocator_t){0}, &module));
  check(ey_session_create(module, device, NULL, &session));
  check(ey_module_find_function(module, "main", &function));
  check(ey_tensor_wrap(device, EY_F32, 4, (int64_t[]){count, 1, SIDE, SIDE}, images, &input));
  check(ey_session_call(session, function, &input, 1, &output, 1));
  check(ey_tensor_map(output, &result));

  const float(*probabilities)[CLASSES] = (const float(*)[CLASSES])result;
  for (int first = 0; first < SHOWN; first += PER_ROW) draw_row(first, probabilities);
  int right = 0;
  for (int i = 0; i < count; i++) right += likeliest(probabilities[i]) == labels[i];
  printf("%d of %d digits that training never saw are right.\n", right, count);

  ey_tensor_release(output);
  ey_tensor_release(input);
  ey_session_release(session);
  ey_module_release(module);
  ey_device_release(device);
  return 0;
}
