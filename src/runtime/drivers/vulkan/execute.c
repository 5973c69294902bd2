// Runs an operation on a Vulkan device. Its commands are submitted in batches. A collective, or a
// kernel that must run in slices, needs the host, and so ends a batch.
#include "base/os/clock.h"
#include "runtime/drivers/vulkan/device.h"
#include "runtime/hal/channel.h"

// The Vulkan form of a HAL command buffer. It is recorded when it first runs, and again if its
// buffers come to overlap in another way.
typedef struct {
  VkCommandBuffer commands;
  ey_vulkan_batch_t batch;
  bool is_recorded;
  bool is_independent[];
} recording_t;

static bool needs_host(const ey_vulkan_device_t *device, const ey_command_t *command) {
  return command->kind == EY_COMMAND_COLLECTIVE || ey_vulkan_needs_slices(device, command);
}

static ey_status_t allocate_arguments(ey_vulkan_device_t *device, const ey_command_t *commands,
                                      ey_vulkan_batch_t *batch) {
  uint64_t size = ey_vulkan_argument_bytes(commands + batch->first, batch->count);
  EY_TRY(ey_vulkan_allocate(device, EY_MEMORY_HOST, size, &batch->host_arguments));
  return ey_vulkan_allocate(device, EY_MEMORY_DEVICE, size, &batch->device_arguments);
}

static void free_arguments(ey_vulkan_device_t *device, const ey_vulkan_batch_t *batch) {
  ey_vulkan_free(device, EY_MEMORY_HOST, 0, &batch->host_arguments);
  ey_vulkan_free(device, EY_MEMORY_DEVICE, 0, &batch->device_arguments);
}

// The device's clock is placed on the host's by taking the last command to have just ended.
static ey_status_t report_times(const ey_vulkan_device_t *device, const ey_vulkan_batch_t *batch,
                                VkQueryPool times) {
  uint64_t now = ey_clock_ns(), mask = UINT64_MAX >> (64 - device->timestamp_bits);
  uint32_t count = (uint32_t)batch->count;
  uint64_t *ticks = ey_allocate(device->heap, count + 1, sizeof *ticks);
  if (!ticks) return ey_out_of_memory("timestamps");
  ey_status_t status =
      EY_VK(GetQueryPoolResults, device->handle, times, 0, count + 1, (count + 1) * sizeof *ticks,
            ticks, sizeof *ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
  for (uint32_t i = 0; i <= count; i++)
    ticks[i] = now - (uint64_t)((double)((ticks[count] - ticks[i]) & mask) *
                                device->limits.timestampPeriod);
  for (uint32_t i = 0; i < count && !status; i++)
    ey_operation_report_time(batch->operation, batch->first + i, ticks[i], ticks[i + 1]);
  ey_free(device->heap, ticks);
  return status;
}

static ey_status_t run_once(ey_vulkan_device_t *device, const ey_vulkan_batch_t *batch) {
  VkQueryPool times = VK_NULL_HANDLE;
  VkQueryPoolCreateInfo pool = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                .queryCount = (uint32_t)batch->count + 1};
  if (batch->operation->is_timed && device->timestamp_bits)
    EY_TRY(EY_VK(CreateQueryPool, device->handle, &pool, NULL, &times));
  ey_status_t status = ey_vulkan_record(device, batch, device->one_time, times);
  if (!status) status = ey_vulkan_run(device, device->one_time);
  if (!status && times) status = report_times(device, batch, times);
  ey_vk.DestroyQueryPool(device->handle, times, NULL);
  return status ? status : ey_vulkan_fault_of(batch);
}

static ey_status_t run_batch(ey_vulkan_device_t *device, ey_vulkan_batch_t batch,
                             ey_status_t (*run)(ey_vulkan_device_t *, const ey_vulkan_batch_t *)) {
  ey_status_t status = allocate_arguments(device, batch.operation->commands, &batch);
  if (!status) {
    ey_vulkan_write_arguments(&batch);
    ey_mutex_lock(&device->lock);
    status = run(device, &batch);
    ey_mutex_unlock(&device->lock);
  }
  free_arguments(device, &batch);
  return status;
}

static ey_status_t run_with_host(ey_vulkan_device_t *device, const ey_operation_t *operation,
                                 size_t position) {
  const ey_command_t *command = &operation->commands[position];
  uint64_t start = ey_clock_ns();
  EY_TRY(command->kind == EY_COMMAND_COLLECTIVE
             ? ey_collective_run_staged(operation, command)
             : run_batch(device, (ey_vulkan_batch_t){operation, position, 1},
                         ey_vulkan_run_in_slices));
  if (operation->is_timed) ey_operation_report_time(operation, position, start, ey_clock_ns());
  return NULL;
}

static ey_status_t run_commands(ey_vulkan_device_t *device, const ey_operation_t *operation) {
  for (size_t first = 0, end; first < operation->command_count; first = end + 1) {
    for (end = first; end < operation->command_count; end++)
      if (needs_host(device, &operation->commands[end])) break;
    if (end > first)
      EY_TRY(run_batch(device, (ey_vulkan_batch_t){operation, first, end - first}, run_once));
    if (end < operation->command_count) EY_TRY(run_with_host(device, operation, end));
  }
  return NULL;
}

static ey_status_t run_recording(ey_vulkan_device_t *device, const ey_operation_t *operation,
                                 recording_t *recording) {
  recording->batch.operation = operation;
  ey_vulkan_write_arguments(&recording->batch);
  if (ey_vulkan_find_independent(&recording->batch)) recording->is_recorded = false;
  if (!recording->is_recorded)
    EY_TRY(ey_vulkan_record(device, &recording->batch, recording->commands, VK_NULL_HANDLE));
  recording->is_recorded = true;
  EY_TRY(ey_vulkan_run(device, recording->commands));
  return ey_vulkan_fault_of(&recording->batch);
}

ey_status_t ey_vulkan_perform(void *state, const ey_operation_t *operation) {
  ey_vulkan_device_t *device = state;
  if (operation->kind != EY_OPERATION_EXECUTE) return ey_operation_perform_on_host(operation);
  recording_t *recording =
      operation->command_buffer ? ey_command_buffer_native(operation->command_buffer) : NULL;
  if (!recording || operation->is_timed) return run_commands(device, operation);
  ey_mutex_lock(&device->lock);
  ey_status_t status = run_recording(device, operation, recording);
  ey_mutex_unlock(&device->lock);
  return status;
}

// A transfer names its buffers, so commands that include one are recorded afresh each time.
static bool can_be_kept(const ey_vulkan_device_t *device, const ey_command_t *commands,
                        size_t count) {
  for (size_t i = 0; i < count; i++)
    if (commands[i].kind != EY_COMMAND_DISPATCH || commands[i].dispatch.is_indirect ||
        needs_host(device, &commands[i]))
      return false;
  return count > 0;
}

ey_status_t ey_vulkan_prepare(void *state, const ey_command_t *commands, size_t count,
                              void **native) {
  ey_vulkan_device_t *device = state;
  *native = NULL;
  if (!can_be_kept(device, commands, count)) return NULL;
  recording_t *recording = ey_allocate(device->heap, 1, sizeof *recording + count * sizeof(bool));
  if (!recording) return ey_out_of_memory("a recording");
  recording->batch.count = count;
  recording->batch.is_independent = recording->is_independent;
  VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                      .commandPool = device->pool, .commandBufferCount = 1};
  ey_mutex_lock(&device->lock);
  ey_status_t status = EY_VK(AllocateCommandBuffers, device->handle, &info, &recording->commands);
  ey_mutex_unlock(&device->lock);
  if (!status) status = allocate_arguments(device, commands, &recording->batch);
  if (status)
    ey_vulkan_discard(device, recording);
  else
    *native = recording;
  return status;
}

void ey_vulkan_discard(void *state, void *native) {
  ey_vulkan_device_t *device = state;
  recording_t *recording = native;
  if (!recording) return;
  ey_mutex_lock(&device->lock);
  ey_vk.FreeCommandBuffers(device->handle, device->pool, 1, &recording->commands);
  ey_mutex_unlock(&device->lock);
  free_arguments(device, &recording->batch);
  ey_free(device->heap, recording);
}
