// Valid as C and as C++. Calls a module on {1, 2, 3}, after compiling it if it has the compiler.
// usage: program MODULE DEVICE [MODEL]
#include <eyrie/driver.h>
#include <eyrie/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef WITH_COMPILER
#include <eyrie/compiler.h>
#include <eyrie/parameters.h>
#endif

static ey_allocator_t heap;

static void check(ey_status_t status) {
  if (!status) return;
  fprintf(stderr, "%s\n", ey_status_message(status));
  exit(1);
}

int main(int argument_count, char **arguments) {
  if (argument_count < 3) return 2;
#ifdef WITH_COMPILER
  check(ey_compile(arguments[3], arguments[1], NULL));
#endif
  const float values[] = {1, 2, 3};
  const int64_t shape[] = {3};
  ey_device_t *device;
  ey_module_t *module;
  ey_session_t *session;
  ey_tensor_t *input, *output;
  const void *result;
  check(ey_device_create(arguments[2], heap, &device));
  check(ey_module_load(arguments[1], heap, &module));
  check(ey_session_create(module, device, NULL, &session));
  check(ey_tensor_wrap(device, EY_F32, 1, shape, values, &input));
  check(ey_session_call(session, ey_module_function(module, 0), &input, 1, &output, 1));
  check(ey_tensor_map(output, &result));
  for (int i = 0; i < 3; i++) printf("%g\n", ((const float *)result)[i]);
  return 0;
}
