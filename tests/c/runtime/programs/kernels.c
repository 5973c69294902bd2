// The kernels of the runtime's tests, built as the compiler builds its own. support.h names them.
#include "format/kernel_abi.h"

#define KERNEL(number)                                           \
  __attribute__((visibility("default"))) int ey_kernel_##number( \
      const ey_kernel_call_t *call, uint64_t workgroup, __attribute__((unused)) void *scratch)

KERNEL(0) {
  const int32_t *input = call->bindings[0];
  int32_t *output = call->bindings[1];
  output[workgroup] = input[workgroup] + (int32_t)call->sizes[0];
  return 0;
}

KERNEL(1) { return ((const int32_t *)call->bindings[0])[workgroup] < 0; }

KERNEL(2) {
  volatile uint8_t *bytes = scratch;
  for (int64_t i = 0; i < call->sizes[0]; i++) bytes[i] = (uint8_t)workgroup;
  for (int64_t i = 0; i < call->sizes[0]; i++) {
    if (bytes[i] != (uint8_t)workgroup) return 1;
  }
  return (uintptr_t)scratch % 64 != 0;
}

// Exported data, a table of pointers and a call between exported functions each need a relocation.
__attribute__((visibility("default"))) double offsets[] = {1, 2};
static double *volatile offset_pointers[] = {&offsets[0], &offsets[1]};
__attribute__((visibility("default"), noinline)) double twice(double x) { return 2 * x; }

KERNEL(3) {
  double *values = call->bindings[0];
  values[workgroup] = twice(call->binary_math[0](values[workgroup], *offset_pointers[1]));
  return 0;
}

KERNEL(4) {
  float *values = call->bindings[0];
  values[workgroup] /= 3;
  return 0;
}

KERNEL(5) {
  (void)workgroup;
  int32_t *arrivals = call->bindings[0];
  __atomic_fetch_add(arrivals, 1, __ATOMIC_SEQ_CST);
  while (__atomic_load_n(arrivals, __ATOMIC_SEQ_CST) % call->sizes[0] != 0) continue;
  return 0;
}
