// Some devices cut long loops short. On those, a kernel runs as a resumable shader, which saves its
// state after a limited number of iterations, and is dispatched until every workgroup has finished.
#include <string.h>

#include "runtime/drivers/vulkan/device.h"
#include "runtime/hal/command.h"

// The most memory for saved states. It limits how many workgroups run at once.
#define STATE_BUDGET (16u << 20)

bool ey_vulkan_needs_slices(const ey_vulkan_device_t *device, const ey_command_t *command) {
  if (command->kind != EY_COMMAND_DISPATCH || command->dispatch.is_indirect ||
      command->dispatch.workgroups[1] != 1 || command->dispatch.workgroups[2] != 1)
    return false;
  const ey_vulkan_kernel_t *kernel = &ey_vulkan_function_of(command)->record;
  if (!kernel->resumable_size) return false;
  return device->slice ||
         (device->cuts_loops_short && !ey_sizes_are_within(command, kernel->safe_size));
}

static ey_status_t run_workgroups(ey_vulkan_device_t *device, const ey_vulkan_batch_t *batch,
                                  const ey_memory_t *state, uint32_t first, uint32_t count) {
  const ey_command_t *command = &batch->operation->commands[batch->first];
  const ey_vulkan_kernel_t *kernel = &ey_vulkan_function_of(command)->record;
  uint32_t iterations = EY_MAX(EY_VULKAN_SAFE_ITERATIONS / kernel->iteration_cost, 1);
  ey_vulkan_push_t push = {batch->host_arguments.address + EY_VULKAN_FAULT_BYTES, first,
                           device->slice ? EY_MIN(device->slice, iterations) : iterations,
                           state->address};
  VkPipeline pipeline;
  EY_TRY(ey_vulkan_resumable_pipeline(device, command, &pipeline));
  EY_TRY(ey_vulkan_record_alone(device, pipeline, push, count));
  memset(state->host, 0, EY_VULKAN_STATE_HEADER + count * kernel->state_bytes);
  uint32_t *is_unfinished = state->host;
  do {
    EY_TRY(ey_operation_check_cancelled(batch->operation));
    *is_unfinished = 0;
    EY_TRY(ey_vulkan_run(device, device->one_time));
    EY_TRY(ey_vulkan_fault_of(batch));
  } while (*is_unfinished);
  return NULL;
}

ey_status_t ey_vulkan_run_in_slices(ey_vulkan_device_t *device, const ey_vulkan_batch_t *batch) {
  const ey_command_t *command = &batch->operation->commands[batch->first];
  uint64_t state_bytes = ey_vulkan_function_of(command)->record.state_bytes;
  uint64_t total = command->dispatch.workgroups[0];
  uint64_t together = EY_MIN(EY_MIN(total, device->limits.maxComputeWorkGroupCount[0]),
                             EY_MAX(STATE_BUDGET / state_bytes, 1));
  ey_memory_t state;
  EY_TRY(ey_vulkan_allocate(device, EY_MEMORY_HOST, EY_VULKAN_STATE_HEADER + together * state_bytes,
                            &state));
  ey_status_t status = NULL;
  for (uint64_t first = 0; first < total && !status; first += together)
    status = run_workgroups(device, batch, &state, (uint32_t)first,
                            (uint32_t)EY_MIN(total - first, together));
  ey_vulkan_free(device, EY_MEMORY_HOST, 0, &state);
  return status;
}
