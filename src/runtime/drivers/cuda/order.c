// Lets Hopper's kernels run side by side, within one stream.
//
// A kernel usually starts while the one before it runs, fetches its weights, and waits. It need not
// wait if runtime/hal/hazards.h finds it independent.
#include "runtime/drivers/cuda/device.h"

// What one of Hopper's SMs holds, and what each workgroup takes beyond its own shared memory.
#define SM_THREADS 2048
#define SM_SHARED_BYTES (228 << 10)
#define RESERVED_SHARED_BYTES 1024
#define MANY_RESIDENT 4

uint32_t ey_cuda_written_bindings(const ey_command_t *dispatch) {
  const uint32_t *counts = dispatch->dispatch.workgroups;
  if (!counts[0] || counts[1] != 1 || counts[2] != 1) return 0;
  return ey_cuda_function_of(dispatch)->record.flags >> EY_CUDA_FIRST_WRITTEN_BIT;
}

bool ey_cuda_would_crowd(const ey_cuda_device_t *device, const ey_cuda_kernel_t *kernel,
                         unsigned workgroups) {
  if (kernel->flags & EY_CUDA_STREAMS_WEIGHTS) return false;
  uint64_t units = (uint64_t)device->sm_count;
  uint64_t resident =
      EY_MIN(SM_THREADS / EY_MAX(kernel->threads, 1),
             SM_SHARED_BYTES / ((uint64_t)kernel->shared_bytes + RESERVED_SHARED_BYTES));
  return resident >= MANY_RESIDENT && workgroups > units && workgroups <= 2 * units * resident;
}
