// The two-workgroup kernels of the chain benchmark. Each workgroup adds one to its own 16 integers.
#include "format/kernel_abi.h"

int ey_kernel_0(const ey_kernel_call_t *call, uint64_t workgroup, void *scratch) {
  (void)scratch;
  int32_t *own = (int32_t *)call->bindings[0] + 16 * workgroup;
  for (int i = 0; i < 16; i++) own[i]++;
  return 0;
}

// One worker can finish both workgroups above before another arrives. Here the first workgroup also
// waits for the second, so two workers must take part in every dispatch.
int ey_kernel_1(const ey_kernel_call_t *call, uint64_t workgroup, void *scratch) {
  ey_kernel_0(call, workgroup, scratch);
  const volatile int32_t *values = call->bindings[0];
  while (workgroup == 0 && values[31] != values[0]) continue;
  return 0;
}
