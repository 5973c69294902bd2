// With --expected_output, results are compared. Otherwise each goes where its --output says, or is
// printed.
#include "tools/values/results.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/dtype.h"
#include "base/os/file.h"
#include "interpreter/lanes.h"
#include "tools/values/array_text.h"

enum { DEFAULT_ELEMENT_LIMIT = 1024 };
enum { APPROXIMATE, EXACT };

struct ey_results {
  ey_strings_t destinations;
  ey_strings_t expected_texts;
  int64_t element_limit;
  int equality_mode;
  double thresholds[EY_DTYPE_COUNT];
  double relative_tolerance;
  ey_values_t expected;
  size_t count;
};

ey_results_t *ey_results_declare(ey_cli_t *cli) {
  ey_results_t *results =
      EY_MAKE(cli->arena, ey_results_t, .element_limit = DEFAULT_ELEMENT_LIMIT,
              .thresholds = {[EY_F16] = 1e-3, [EY_BF16] = 1e-2, [EY_F32] = 1e-4, [EY_F64] = 1e-4},
              .relative_tolerance = 1e-5);
  EY_ADD_FLAGS(
      &cli->flags, "Results",
      {"output", "One for each result: @FILE writes, +FILE appends, - prints, empty discards.",
       .list = &results->destinations},
      {"output_max_element_count", "How many elements of a tensor to print.",
       .integer = &results->element_limit},
      {"expected_output", "One for each result, spelled as for --input. (ignored) skips one.",
       .list = &results->expected_texts},
      {"equality_mode", "Whether floats may differ by threshold + rtol * |expected|.",
       .choice = &results->equality_mode, .choices = "approximate|exact"},
      {"expected_rtol", "The relative tolerance.", .number = &results->relative_tolerance});
  for (ey_dtype_t dtype = EY_F16; dtype <= EY_F64; dtype++)
    EY_ADD_FLAGS(&cli->flags, NULL,
                 {ey_arena_format(cli->arena, "expected_%s_threshold", ey_dtype_name(dtype)),
                  "The absolute tolerance for this type.", .number = &results->thresholds[dtype]});
  return results;
}

static void check_destination(ey_cli_t *cli, const char *destination, const ey_port_t *port) {
  if (!*destination || strcmp(destination, "-") == 0) return;
  if (*destination != '@' && *destination != '+')
    ey_cli_refuse(cli, "--output=%s: write @%s to replace that file, or +%s to append", destination,
                  destination, destination);
  if (ey_path_is_npy(destination)) ey_npy_header(cli->arena, &(ey_array_t){port->dtype});
}

void ey_results_prepare(ey_cli_t *cli, ey_results_t *results, const ey_function_t *function) {
  results->count = function->output_count;
  results->expected = ey_values_parse(cli, "expected_output", results->expected_texts,
                                      function->outputs, function->output_count);
  if (results->expected_texts.count || !results->destinations.count) return;
  if ((size_t)results->destinations.count != results->count)
    ey_cli_fail(cli, EY_OUT_OF_RANGE,
                "'%s' has %zu results, but %d --output flags were given; an empty --output= "
                "discards one",
                function->name, results->count, results->destinations.count);
  for (size_t i = 0; i < results->count; i++)
    check_destination(cli, results->destinations.items[i], function->outputs[i]);
}

ey_array_t ey_tensor_as_array(ey_cli_t *cli, ey_tensor_t *tensor) {
  ey_array_t array = {.dtype = ey_tensor_dtype(tensor), .rank = ey_tensor_rank(tensor)};
  for (size_t i = 0; i < array.rank; i++) array.shape[i] = ey_tensor_shape(tensor)[i];
  ey_cli_check(cli, ey_tensor_map(tensor, &array.data));
  return array;
}

static void print_array(ey_cli_t *cli, const ey_array_t *array, bool is_scalar, int64_t limit) {
  if (is_scalar && ey_dtype_is_float(array->dtype))
    printf("%s=%g\n", ey_dtype_name(array->dtype), ey_array_float(array, 0));
  else
    puts(ey_array_text(cli->arena, array, is_scalar ? 1 : limit));
}

static void replace_file(ey_cli_t *cli, const char *path, ey_text_t header,
                         const ey_array_t *array) {
  ey_output_file_t *file = ey_output_open_in(cli->arena, path);
  ey_cli_check(cli, ey_output_write(file, header.data, header.length));
  ey_cli_check(cli, ey_output_write(file, array->data, ey_array_bytes(array)));
  ey_cli_check(cli, ey_output_commit(file));
}

static void write_array(ey_cli_t *cli, const char *destination, const ey_array_t *array) {
  const char *path = destination + 1;
  ey_text_t header = ey_path_is_npy(path) ? ey_npy_header(cli->arena, array) : (ey_text_t){0};
  fflush(stdout);  // the file may be the same stream
  if (*destination == '+')
    ey_append_array(cli->arena, path, header, array);
  else
    replace_file(cli, path, header, array);
}

static bool elements_match(const ey_results_t *results, const ey_array_t *actual,
                           const ey_array_t *expected, int64_t index) {
  ey_dtype_t dtype = actual->dtype;
  if (results->equality_mode == APPROXIMATE && dtype >= EY_F16 && dtype <= EY_F64) {
    double got = ey_array_float(actual, index), wanted = ey_array_float(expected, index);
    double tolerance = results->thresholds[dtype] + results->relative_tolerance * fabs(wanted);
    return got == wanted || (isnan(got) && isnan(wanted)) ||
           (isfinite(wanted) && fabs(got - wanted) <= tolerance);
  }
  const uint8_t *got = actual->data, *wanted = expected->data;
  if (ey_dtype_is_packed(dtype))
    return ey_lane_load(dtype, got, (uint64_t)index) ==
           ey_lane_load(dtype, wanted, (uint64_t)index);
  size_t width = ey_dtype_bytes(dtype, 1);
  return memcmp(got + (size_t)index * width, wanted + (size_t)index * width, width) == 0;
}

// Returns NULL if the arrays match.
static const char *describe_mismatch(ey_arena_t *arena, const ey_results_t *results,
                                     const ey_array_t *actual, const ey_array_t *expected) {
  const char *actual_type = ey_array_type_text(arena, actual);
  const char *expected_type = ey_array_type_text(arena, expected);
  if (strcmp(actual_type, expected_type) != 0)
    return ey_arena_format(arena, "metadata is %s; expected that the view matches %s", actual_type,
                           expected_type);
  for (int64_t i = 0, count = ey_array_count(actual); i < count; i++)
    if (!elements_match(results, actual, expected, i))
      return ey_arena_format(arena, "element at index %lld (%s) does not match the expected (%s)",
                             (long long)i, ey_array_element_text(arena, actual, i),
                             ey_array_element_text(arena, expected, i));
  return NULL;
}

static bool compare_all(ey_cli_t *cli, const ey_results_t *results, ey_tensor_t *const *outputs) {
  if ((size_t)results->expected.count != results->count) {
    printf("[FAILED] expected %d list elements but %zu provided\n", results->expected.count,
           results->count);
    return false;
  }
  bool all_match = true;
  for (size_t i = 0; i < results->count; i++) {
    if (results->expected.items[i].is_null) continue;
    const ey_array_t *expected = &results->expected.items[i].array;
    ey_array_t actual = ey_tensor_as_array(cli, outputs[i]);
    const char *mismatch = describe_mismatch(cli->arena, results, &actual, expected);
    if (!mismatch) continue;
    all_match = false;
    printf(
        "[FAILED] result[%zu]: %s; expected that the view is equal to contents of a view of %s\n",
        i, mismatch, ey_array_type_text(cli->arena, expected));
    printf("  expected:\n%s\n", ey_array_text(cli->arena, expected, DEFAULT_ELEMENT_LIMIT));
    printf("  actual:\n%s\n", ey_array_text(cli->arena, &actual, DEFAULT_ELEMENT_LIMIT));
  }
  return all_match;
}

void ey_results_process(ey_cli_t *cli, const ey_results_t *results, ey_tensor_t *const *outputs,
                        const bool *is_scalar) {
  if (results->expected_texts.count) {
    if (compare_all(cli, results, outputs))
      puts("[SUCCESS] all function outputs matched their expected values.");
    else
      cli->exit_code = 1;
    return;
  }
  for (size_t i = 0; i < results->count; i++) {
    const char *destination = results->destinations.count ? results->destinations.items[i] : NULL;
    if (destination && !*destination) continue;
    ey_array_t array = ey_tensor_as_array(cli, outputs[i]);
    if (!destination) printf("result[%zu]: %s", i, is_scalar[i] ? "" : "hal.buffer_view\n");
    if (!destination || *destination == '-')
      print_array(cli, &array, is_scalar[i], results->element_limit);
    else
      write_array(cli, destination, &array);
  }
}
