// Streams values out of a running loop, through a host function that can also stop it.
//
//   eyrie compile examples/streaming/collatz.onnx -o collatz.eyr
//   streaming collatz.eyr 27 10
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "eyrie/runtime.h"

static void check(ey_status_t status) {
  if (!status) return;
  fprintf(stderr, "%s\n", ey_status_message(status));
  exit(1);
}

// The model's node `example.Emit` takes a value, and gives whether more are wanted.
static ey_status_t emit(void *user, const ey_host_arguments_t *arguments) {
  long *still_wanted = user;
  printf("%" PRId64 "\n", *(const int64_t *)arguments->inputs[0].data);
  fflush(stdout);
  *(bool *)arguments->outputs[0].data = --*still_wanted > 0;
  return NULL;
}

int main(int argument_count, char **arguments) {
  if (argument_count != 4) {
    fprintf(stderr, "usage: streaming MODULE START MOST_VALUES\n");
    return 1;
  }
  int64_t start = strtoll(arguments[2], NULL, 10);
  long still_wanted = strtol(arguments[3], NULL, 10);
  ey_host_function_t functions[] = {{"example.Emit", emit, &still_wanted}};
  ey_session_options_t options = {sizeof options, functions, 1};

  ey_allocator_t heap = {0};
  ey_device_t *device;
  ey_module_t *module;
  ey_session_t *session;
  const ey_function_t *function;
  ey_tensor_t *input, *output;
  check(ey_device_create(NULL, heap, &device));
  check(ey_module_load(arguments[1], heap, &module));
  check(ey_module_find_function(module, "main", &function));
  check(ey_session_create(module, device, &options, &session));
  check(ey_tensor_wrap(device, EY_I64, 0, NULL, &start, &input));
  check(ey_session_call(session, function, &input, 1, &output, 1));

  ey_tensor_release(output);
  ey_tensor_release(input);
  ey_session_release(session);
  ey_module_release(module);
  ey_device_release(device);
  return 0;
}
