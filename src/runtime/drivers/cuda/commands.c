// Launches one command on a CUDA stream: a kernel, a fill, a copy, or a collective without NCCL.
#include <string.h>

#include "runtime/drivers/cuda/device.h"
#include "runtime/hal/channel.h"
#include "runtime/hal/hazards.h"

// CUDA takes 4 KiB of parameters.
#define MAX_PARAMETERS 481
#define LAST_PARAMETERS 3  // two for a fault, and the order

bool ey_cuda_needs_host(const ey_command_t *command) {
  return command->kind == EY_COMMAND_COLLECTIVE ||
         (command->kind == EY_COMMAND_DISPATCH && command->dispatch.is_indirect);
}

static ey_status_t fill(const ey_cuda_device_t *device, ey_cuda_handle_t stream,
                        const ey_command_t *command, uint64_t target) {
  uint32_t pattern = 0;
  memcpy(&pattern, command->data, command->data_size);
  size_t count = command->ranges[0].length / command->data_size;
  switch (command->data_size) {
    case 1: return EY_CUDA(device, MemsetD8Async, target, (uint8_t)pattern, count, stream);
    case 2: return EY_CUDA(device, MemsetD16Async, target, (uint16_t)pattern, count, stream);
    default: return EY_CUDA(device, MemsetD32Async, target, pattern, count, stream);
  }
}

static ey_status_t count_workgroups(const ey_cuda_device_t *device, ey_cuda_handle_t stream,
                                    const ey_operation_t *operation, const ey_command_t *command,
                                    unsigned *total) {
  uint32_t counts[3];
  memcpy(counts, command->dispatch.workgroups, sizeof counts);
  if (command->dispatch.is_indirect) {
    uint64_t source = ey_range_address(operation, command->ranges[command->range_count - 1]);
    EY_TRY(EY_CUDA(device, MemcpyAsync, (uintptr_t)counts, source, sizeof counts, stream));
    EY_TRY(EY_CUDA(device, StreamSynchronize, stream));
  }
  unsigned __int128 product = (unsigned __int128)counts[0] * counts[1] * counts[2];
  *total = (unsigned)product;
  if (product <= INT32_MAX) return NULL;
  return ey_status_make(EY_OUT_OF_RANGE, "%s runs at most %d workgroups at once",
                        device->api->title, INT32_MAX);
}

static ey_status_t dispatch(const ey_cuda_device_t *device, ey_cuda_handle_t stream,
                            const ey_operation_t *operation, size_t position, uint32_t order) {
  const ey_command_t *command = &operation->commands[position];
  const ey_cuda_function_t *function = ey_cuda_function_of(command);
  ey_cuda_launch_t launch = {
      {0, 1, 1}, {function->record.threads, 1, 1}, function->record.shared_bytes, stream};
  EY_TRY(count_workgroups(device, stream, operation, command, &launch.grid[0]));
  if (!launch.grid[0]) return NULL;
  if (function->record.flags & EY_CUDA_IS_PERSISTENT)
    launch.grid[0] = EY_MIN(launch.grid[0], (unsigned)EY_MAX(device->sm_count / 2 * 2, 2));
  size_t binding_count = command->range_count - command->dispatch.is_indirect;
  size_t count = binding_count + command->data_size / sizeof(int64_t);
  if (count + LAST_PARAMETERS > MAX_PARAMETERS)
    return ey_status_make(EY_OUT_OF_RANGE, "a %s kernel takes at most %d bindings and sizes",
                          device->api->title, MAX_PARAMETERS - LAST_PARAMETERS);
  uint64_t values[MAX_PARAMETERS];

  for (size_t i = 0; i < binding_count; i++)
    values[i] = ey_range_address(operation, command->ranges[i]);
  if (command->data_size) memcpy(values + binding_count, command->data, command->data_size);
  values[count] = device->fault_slot;
  values[count + 1] = position + 1;
  values[count + 2] = order;

  ey_cuda_tensor_map_t maps[EY_CUDA_MAX_VIEWS];
  void *parameters[EY_CUDA_MAX_VIEWS + MAX_PARAMETERS], **next = parameters;
  for (int i = 0; i < EY_CUDA_MAX_VIEWS && function->record.views[i].element_bytes; i++) {
    const ey_cuda_view_t *view = &function->record.views[i];
    if (view->binding >= binding_count)
      return ey_status_make(EY_INVALID_ARGUMENT, "the dispatch lacks binding %u", view->binding);
    EY_TRY(ey_cuda_map_view(device, view, values[view->binding],
                            ey_operation_resolve(operation, command->ranges[view->binding]).length,
                            values + binding_count, count - binding_count, *next++ = &maps[i]));
  }
  for (size_t i = 0; i < count + LAST_PARAMETERS; i++) *next++ = &values[i];

  static const ey_cuda_launch_attribute_t overlaps = {EY_CUDA_LAUNCH_OVERLAPS, {1}};
  launch.attributes = &overlaps;
  launch.attribute_count = device->overlaps_kernels && !operation->is_timed && position > 0 &&
                           command[-1].kind == EY_COMMAND_DISPATCH &&
                           (function->record.flags & EY_CUDA_MAY_OVERLAP) &&
                           !ey_cuda_would_crowd(device, &function->record, launch.grid[0]);
  return EY_CUDA(device, LaunchKernelEx, &launch, function->function, parameters, NULL);
}

ey_status_t ey_cuda_launch_command(ey_cuda_device_t *device, ey_cuda_handle_t stream,
                                   const ey_operation_t *operation, size_t position,
                                   uint32_t order) {
  const ey_command_t *command = &operation->commands[position];
  if (command->kind == EY_COMMAND_DISPATCH)
    return dispatch(device, stream, operation, position, order);
  if (command->kind == EY_COMMAND_COLLECTIVE) {
    // Going through host memory works for any number of ranks on one GPU.
    EY_TRY(EY_CUDA(device, StreamSynchronize, stream));
    return ey_collective_run_staged(operation, command);
  }
  uint64_t first = ey_range_address(operation, command->ranges[0]),
           size = command->ranges[0].length;
  if (!size) return NULL;
  if (command->kind == EY_COMMAND_FILL) return fill(device, stream, command, first);
  if (command->kind == EY_COMMAND_UPDATE)
    return EY_CUDA(device, MemcpyAsync, first, (uintptr_t)command->data, size, stream);
  return EY_CUDA(device, MemcpyAsync, ey_range_address(operation, command->ranges[1]), first, size,
                 stream);
}

ey_status_t ey_cuda_launch_commands(ey_cuda_device_t *device, ey_cuda_handle_t stream,
                                    const ey_operation_t *operation) {
  ey_hazards_t hazards = {operation, ey_cuda_written_bindings};
  for (size_t i = 0; i < operation->command_count; i++) {
    uint32_t order =
        device->overlaps_kernels && ey_hazards_allow(&hazards, i) ? EY_CUDA_IS_INDEPENDENT : 0;
    EY_TRY(ey_cuda_launch_command(device, stream, operation, i, order));
  }
  return NULL;
}
