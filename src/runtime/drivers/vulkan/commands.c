// Records and runs commands.
//
// What a command carries, its arguments or its bytes, lies in host memory after a word for faults.
// Kernels find their bindings there, so a recording of dispatches serves any binding table.
#include <string.h>

#include "base/clock.h"
#include "format/vulkan_executable.h"
#include "runtime/drivers/vulkan/device.h"

#define FAULT_BYTES 16

typedef struct {
  VkCommandBuffer commands;
  ey_memory_t carried;
  bool is_recorded;
} recording_t;

void ey_vulkan_barrier(VkCommandBuffer commands) {
  VkPipelineStageFlags stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT |
                                VK_PIPELINE_STAGE_TRANSFER_BIT |
                                VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT;
  VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_MEMORY_WRITE_BIT,
                            VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
  ey_vk.CmdPipelineBarrier(commands, stages, stages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &memory, 0,
                           NULL, 0, NULL);
}

ey_status_t ey_vulkan_begin(VkCommandBuffer commands) {
  EY_TRY(EY_VK(BeginCommandBuffer, commands,
               &(VkCommandBufferBeginInfo){VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO}));
  ey_vulkan_barrier(commands);
  return NULL;
}

ey_status_t ey_vulkan_end(VkCommandBuffer commands) {
  ey_vulkan_barrier(commands);
  return EY_VK(EndCommandBuffer, commands);
}

ey_status_t ey_vulkan_run(ey_vulkan_device_t *device, VkCommandBuffer commands) {
  uint64_t value = ++device->submitted;
  VkTimelineSemaphoreSubmitInfo values = {VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                          .signalSemaphoreValueCount = 1,
                                          .pSignalSemaphoreValues = &value};
  VkSubmitInfo submission = {VK_STRUCTURE_TYPE_SUBMIT_INFO, &values,
                             .commandBufferCount = 1,       .pCommandBuffers = &commands,
                             .signalSemaphoreCount = 1,     .pSignalSemaphores = &device->timeline};
  EY_TRY(EY_VK(QueueSubmit, device->queue, 1, &submission, VK_NULL_HANDLE));
  VkSemaphoreWaitInfo wait = {VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, .semaphoreCount = 1,
                              .pSemaphores = &device->timeline, .pValues = &value};
  return EY_VK(WaitSemaphores, device->handle, &wait, UINT64_MAX);
}

static uint32_t binding_count(const ey_command_t *dispatch) {
  return dispatch->range_count - dispatch->dispatch.is_indirect;
}

static uint64_t carried_bytes(const ey_command_t *command) {
  uint64_t words =
      command->kind == EY_COMMAND_DISPATCH ? EY_VULKAN_FIRST_BINDING + binding_count(command) : 0;
  return ey_align_up(8 * words + command->data_size, 16);
}

static uint64_t total_carried_bytes(const ey_command_t *commands, size_t count) {
  uint64_t total = FAULT_BYTES;
  for (size_t i = 0; i < count; i++) total += carried_bytes(&commands[i]);
  return total;
}

static void write_carried(const ey_operation_t *operation, size_t position,
                          const ey_memory_t *carried, uint64_t offset) {
  const ey_command_t *command = &operation->commands[position];
  uint64_t *words = (uint64_t *)carried->host + offset / 8;
  if (command->kind == EY_COMMAND_DISPATCH) {
    *words++ = carried->address;
    *words++ = position + 1;
    for (uint32_t i = 0; i < binding_count(command); i++) {
      ey_range_t range = ey_operation_resolve(operation, command->ranges[i]);
      *words++ =
          range.buffer ? ey_buffer_memory(range.buffer)->address + range.offset : carried->address;
    }
  }
  size_t copies =
      command->kind == EY_COMMAND_FILL ? 4 / command->data_size : command->data_size != 0;
  for (size_t i = 0; i < copies; i++)
    memcpy((char *)words + i * command->data_size, command->data, command->data_size);
}

static VkBuffer buffer_of(ey_range_t range) {
  return ey_vulkan_buffer(ey_buffer_memory(range.buffer));
}

static void copy(VkCommandBuffer commands, VkBuffer source, uint64_t from, VkBuffer target,
                 uint64_t to, uint64_t size) {
  if (size) ey_vk.CmdCopyBuffer(commands, source, target, 1, &(VkBufferCopy){from, to, size});
}

// Vulkan fills only whole words, so the ends are copied from the repeated pattern.
static void record_fill(VkCommandBuffer commands, ey_range_t target, const ey_memory_t *carried,
                        uint64_t offset) {
  uint64_t head = EY_MIN(ey_align_up(target.offset, 4) - target.offset, target.length);
  uint64_t middle = (target.length - head) / 4 * 4, end = target.offset + head + middle;
  uint32_t word = ((const uint32_t *)carried->host)[offset / 4];
  copy(commands, ey_vulkan_buffer(carried), offset, buffer_of(target), target.offset, head);
  if (middle) ey_vk.CmdFillBuffer(commands, buffer_of(target), target.offset + head, middle, word);
  copy(commands, ey_vulkan_buffer(carried), offset, buffer_of(target), end,
       target.length - head - middle);
}

static void record_dispatch(const ey_vulkan_device_t *device, VkCommandBuffer commands,
                            const ey_operation_t *operation, const ey_command_t *command,
                            uint64_t arguments) {
  const ey_vulkan_executable_t *executable = ey_executable_native(command->dispatch.executable);
  ey_vk.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                        executable->pipelines[command->dispatch.kernel]);
  const uint32_t *counts = command->dispatch.workgroups,
                 most = device->limits.maxComputeWorkGroupCount[0];
  uint64_t total = command->dispatch.is_indirect ? 1 : counts[0];
  for (uint64_t first = 0; first < total; first += most) {
    ey_vulkan_push_t push = {arguments, (uint32_t)first};
    ey_vk.CmdPushConstants(commands, device->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof push,
                           &push);
    if (!command->dispatch.is_indirect)
      ey_vk.CmdDispatch(commands, (uint32_t)EY_MIN(total - first, most), counts[1], counts[2]);
  }
  if (!command->dispatch.is_indirect) return;
  ey_range_t range = ey_operation_resolve(operation, command->ranges[binding_count(command)]);
  ey_vk.CmdDispatchIndirect(commands, buffer_of(range), range.offset);
}

static void record_transfer(VkCommandBuffer commands, const ey_operation_t *operation,
                            const ey_command_t *command, const ey_memory_t *carried,
                            uint64_t offset) {
  ey_range_t first = ey_operation_resolve(operation, command->ranges[0]);
  ey_range_t target = ey_operation_resolve(operation, command->ranges[command->range_count - 1]);
  if (!target.length) return;
  if (command->kind == EY_COMMAND_FILL)
    record_fill(commands, target, carried, offset);
  else if (command->kind == EY_COMMAND_UPDATE)
    copy(commands, ey_vulkan_buffer(carried), offset, buffer_of(target), target.offset,
         target.length);
  else
    copy(commands, buffer_of(first), first.offset, buffer_of(target), target.offset, target.length);
}

static ey_status_t record(const ey_vulkan_device_t *device, const ey_operation_t *operation,
                          const recording_t *recording, VkQueryPool times) {
  VkCommandBuffer commands = recording->commands;
  EY_TRY(ey_vulkan_begin(commands));
  if (times) ey_vk.CmdResetQueryPool(commands, times, 0, (uint32_t)operation->command_count + 1);
  uint64_t offset = FAULT_BYTES;
  for (uint32_t i = 0; i <= operation->command_count; i++) {
    if (times) ey_vk.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, times, i);
    if (i == operation->command_count) break;
    const ey_command_t *command = &operation->commands[i];
    if (i) ey_vulkan_barrier(commands);
    if (command->kind == EY_COMMAND_DISPATCH)
      record_dispatch(device, commands, operation, command, recording->carried.address + offset);
    else
      record_transfer(commands, operation, command, &recording->carried, offset);
    offset += carried_bytes(command);
  }
  return ey_vulkan_end(commands);
}

// The device's clock is placed on the host's by taking the last command to have just ended.
static ey_status_t report_times(const ey_vulkan_device_t *device, const ey_operation_t *operation,
                                VkQueryPool times) {
  uint64_t now = ey_clock_ns();
  uint32_t count = (uint32_t)operation->command_count;
  uint64_t *ticks = ey_allocate(device->heap, count + 1, sizeof *ticks);
  if (!ticks) return ey_out_of_memory("timestamps");
  ey_status_t status =
      EY_VK(GetQueryPoolResults, device->handle, times, 0, count + 1, (count + 1) * sizeof *ticks,
            ticks, sizeof *ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
  for (uint32_t i = 0; i <= count; i++)
    ticks[i] = now - (uint64_t)((double)(ticks[count] - ticks[i]) * device->limits.timestampPeriod);
  for (uint32_t i = 0; i < count && !status; i++)
    ey_operation_report_time(operation, i, ticks[i], ticks[i + 1]);
  ey_free(device->heap, ticks);
  return status;
}

static ey_status_t fault_of(const ey_operation_t *operation, uint32_t code) {
  size_t position = (code & ~EY_VULKAN_LOOP_CUT_SHORT) - 1;
  if (position >= operation->command_count) return NULL;
  if (!(code & EY_VULKAN_LOOP_CUT_SHORT)) return ey_command_fault(&operation->commands[position]);
  return ey_status_make(
      EY_RESOURCE_EXHAUSTED,
      "the Vulkan device ended a long loop early, as lavapipe does after 65,535 trips, in: %s",
      operation->commands[position].dispatch.origin);
}

static ey_status_t execute(ey_vulkan_device_t *device, const ey_operation_t *operation,
                           VkQueryPool times) {
  recording_t one_time = {device->one_time};
  recording_t *recording = operation->command_buffer && !times
                               ? ey_command_buffer_native(operation->command_buffer)
                               : NULL;
  if (!recording) {
    EY_TRY(ey_vulkan_reserve_staging(
        device, total_carried_bytes(operation->commands, operation->command_count)));
    (recording = &one_time)->carried = device->staging;
  }
  uint32_t *fault = recording->carried.host;
  *fault = 0;
  uint64_t offset = FAULT_BYTES;
  for (size_t i = 0; i < operation->command_count;
       offset += carried_bytes(&operation->commands[i++])) {
    if (operation->commands[i].kind == EY_COMMAND_COLLECTIVE)
      return ey_status_make(EY_UNIMPLEMENTED, "Vulkan devices have no collectives");
    write_carried(operation, i, &recording->carried, offset);
  }
  if (!recording->is_recorded) EY_TRY(record(device, operation, recording, times));
  recording->is_recorded = true;
  EY_TRY(ey_vulkan_run(device, recording->commands));
  if (times) EY_TRY(report_times(device, operation, times));
  return fault_of(operation, *fault);
}

ey_status_t ey_vulkan_perform(void *state, const ey_operation_t *operation) {
  ey_vulkan_device_t *device = state;
  if (!operation->command_count) return NULL;
  VkQueryPool times = VK_NULL_HANDLE;
  VkQueryPoolCreateInfo pool = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                .queryCount = (uint32_t)operation->command_count + 1};
  if (operation->is_timed && device->has_timestamps)
    EY_TRY(EY_VK(CreateQueryPool, device->handle, &pool, NULL, &times));
  pthread_mutex_lock(&device->lock);
  ey_status_t status = execute(device, operation, times);
  pthread_mutex_unlock(&device->lock);
  ey_vk.DestroyQueryPool(device->handle, times, NULL);
  return status;
}

// A transfer names its buffers, so a recording that has one is made afresh each time.
ey_status_t ey_vulkan_prepare(void *state, const ey_command_t *commands, size_t count,
                              void **native) {
  ey_vulkan_device_t *device = state;
  *native = NULL;
  for (size_t i = 0; i < count; i++)
    if (commands[i].kind != EY_COMMAND_DISPATCH || commands[i].dispatch.is_indirect) return NULL;
  recording_t *recording = ey_allocate(device->heap, 1, sizeof *recording);
  if (!recording) return ey_out_of_memory("a recording");
  VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                      .commandPool = device->pool, .commandBufferCount = 1};
  pthread_mutex_lock(&device->lock);
  ey_status_t status = EY_VK(AllocateCommandBuffers, device->handle, &info, &recording->commands);
  pthread_mutex_unlock(&device->lock);
  if (!status)
    status = ey_vulkan_allocate(device, EY_MEMORY_HOST, total_carried_bytes(commands, count),
                                &recording->carried);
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
  pthread_mutex_lock(&device->lock);
  ey_vk.FreeCommandBuffers(device->handle, device->pool, 1, &recording->commands);
  pthread_mutex_unlock(&device->lock);
  ey_vulkan_free(device, EY_MEMORY_HOST, 0, &recording->carried);
  ey_free(device->heap, recording);
}
