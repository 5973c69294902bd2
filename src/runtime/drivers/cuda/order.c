// Lets Hopper's kernels run side by side, within one stream.
//
// A kernel usually starts while the one before it runs, fetches its weights, and waits. It need not
// wait if it shares no memory that it or a running kernel writes, as with the three projections of
// an attention.
#include "runtime/drivers/cuda/device.h"

#define MOST_SIDE_BY_SIDE 4
// What one of Hopper's SMs holds, and what each workgroup takes beyond its own shared memory.
#define SM_THREADS 2048
#define SM_SHARED_BYTES (228 << 10)
#define RESERVED_SHARED_BYTES 1024
#define MANY_RESIDENT 4

// A bit for each binding that the command writes; none unless it is a kernel that obeys its order.
static uint32_t written_bindings(const ey_command_t *command) {
  if (command->kind != EY_COMMAND_DISPATCH || command->dispatch.is_indirect) return 0;
  const uint32_t *counts = command->dispatch.workgroups;
  if (!counts[0] || counts[1] != 1 || counts[2] != 1) return 0;
  return ey_cuda_function_of(command)->record.flags >> EY_CUDA_FIRST_WRITTEN_BIT;
}

static bool writes_to(const ey_operation_t *operation, const ey_command_t *writer,
                      const ey_command_t *other) {
  uint32_t written = written_bindings(writer);
  for (size_t i = 0; i < writer->range_count && written; i++, written >>= 1) {
    if (!(written & 1)) continue;
    uint64_t start = ey_range_address(operation, writer->ranges[i]);
    for (size_t j = 0; j < other->range_count; j++) {
      uint64_t other_start = ey_range_address(operation, other->ranges[j]);
      if (start < other_start + other->ranges[j].length &&
          other_start < start + writer->ranges[i].length)
        return true;
    }
  }
  return false;
}

static bool is_independent(const ey_operation_t *operation, size_t first_running, size_t position) {
  if (position == first_running || position - first_running >= MOST_SIDE_BY_SIDE) return false;
  const ey_command_t *command = &operation->commands[position];
  for (const ey_command_t *other = &operation->commands[first_running]; other < command; other++)
    if (!written_bindings(other) || writes_to(operation, other, command) ||
        writes_to(operation, command, other))
      return false;
  return written_bindings(command);
}

uint32_t ey_cuda_next_order(size_t *first_running, const ey_operation_t *operation,
                            size_t position) {
  if (is_independent(operation, *first_running, position)) return EY_CUDA_IS_INDEPENDENT;
  *first_running = position;
  return 0;
}

bool ey_cuda_would_crowd(const ey_cuda_device_t *device, const ey_cuda_kernel_t *kernel,
                         unsigned workgroups) {
  uint64_t units = (uint64_t)device->sm_count;
  uint64_t resident =
      EY_MIN(SM_THREADS / EY_MAX(kernel->threads, 1),
             SM_SHARED_BYTES / ((uint64_t)kernel->shared_bytes + RESERVED_SHARED_BYTES));
  return resident >= MANY_RESIDENT && workgroups > units && workgroups <= 2 * units * resident;
}
