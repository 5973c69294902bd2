// Records commands into a Vulkan command buffer. A kernel reads the addresses of its bindings from
// an argument buffer, so one recording of dispatches serves any binding table.
#include <string.h>

#include "runtime/drivers/vulkan/device.h"
#include "runtime/hal/hazards.h"

static uint32_t binding_count(const ey_command_t *dispatch) {
  return dispatch->range_count - dispatch->dispatch.is_indirect;
}

static uint64_t command_bytes(const ey_command_t *command) {
  uint64_t words =
      command->kind == EY_COMMAND_DISPATCH ? EY_VULKAN_FIRST_BINDING + binding_count(command) : 0;
  return ey_align_up(8 * words + command->data_size, 16);
}

uint64_t ey_vulkan_argument_bytes(const ey_command_t *commands, size_t count) {
  uint64_t total = EY_VULKAN_FAULT_BYTES;
  for (size_t i = 0; i < count; i++) total += command_bytes(&commands[i]);
  return total;
}

static void write_command_arguments(const ey_vulkan_batch_t *batch, size_t position,
                                    uint64_t *words) {
  const ey_command_t *command = &batch->operation->commands[position];
  if (command->kind == EY_COMMAND_DISPATCH) {
    *words++ = batch->host_arguments.address;
    *words++ = position + 1;
    for (uint32_t i = 0; i < binding_count(command); i++) {
      ey_range_t range = ey_operation_resolve(batch->operation, command->ranges[i]);
      *words++ = range.buffer ? ey_buffer_memory(range.buffer)->address + range.offset
                              : batch->device_arguments.address;
    }
  }
  size_t copies =
      command->kind == EY_COMMAND_FILL ? 4 / command->data_size : command->data_size != 0;
  for (size_t i = 0; i < copies; i++)
    memcpy((char *)words + i * command->data_size, command->data, command->data_size);
}

void ey_vulkan_write_arguments(const ey_vulkan_batch_t *batch) {
  memset(batch->host_arguments.host, 0, EY_VULKAN_FAULT_BYTES);
  uint64_t offset = EY_VULKAN_FAULT_BYTES;
  for (size_t i = batch->first; i < batch->first + batch->count; i++) {
    write_command_arguments(batch, i, (uint64_t *)batch->host_arguments.host + offset / 8);
    offset += command_bytes(&batch->operation->commands[i]);
  }
}

ey_status_t ey_vulkan_fault_of(const ey_vulkan_batch_t *batch) {
  uint32_t code = *(const uint32_t *)batch->host_arguments.host;
  size_t position = (code & ~EY_VULKAN_LOOP_CUT_SHORT) - 1;
  if (position >= batch->operation->command_count) return NULL;
  const ey_command_t *command = &batch->operation->commands[position];
  if (!(code & EY_VULKAN_LOOP_CUT_SHORT)) return ey_command_fault(command);
  return ey_status_make(EY_RESOURCE_EXHAUSTED, "the Vulkan device ended a long loop early, in: %s",
                        command->dispatch.origin);
}

static ey_vulkan_place_t place_of(ey_range_t range, uint64_t offset) {
  return ey_vulkan_place(ey_buffer_memory(range.buffer), range.offset + offset);
}

// Vulkan fills only whole words, so the ends are copied from the repeated pattern.
static void record_fill(VkCommandBuffer commands, ey_range_t target,
                        const ey_memory_t *host_arguments, uint64_t offset) {
  uint64_t head = EY_MIN(ey_align_up(target.offset, 4) - target.offset, target.length);
  uint64_t words = (target.length - head) / 4 * 4;
  ey_vulkan_place_t pattern = ey_vulkan_place(host_arguments, offset),
                    middle = place_of(target, head);
  ey_vulkan_copy(commands, pattern, place_of(target, 0), head);
  if (words)
    ey_vk.CmdFillBuffer(commands, middle.buffer, middle.offset, words,
                        ((const uint32_t *)host_arguments->host)[offset / 4]);
  ey_vulkan_copy(commands, pattern, place_of(target, head + words), target.length - head - words);
}

static void record_transfer(VkCommandBuffer commands, const ey_vulkan_batch_t *batch,
                            const ey_command_t *command, uint64_t offset) {
  ey_range_t first = ey_operation_resolve(batch->operation, command->ranges[0]);
  ey_range_t target =
      ey_operation_resolve(batch->operation, command->ranges[command->range_count - 1]);
  if (!target.length) return;
  if (command->kind == EY_COMMAND_FILL)
    record_fill(commands, target, &batch->host_arguments, offset);
  else if (command->kind == EY_COMMAND_UPDATE)
    ey_vulkan_copy(commands, ey_vulkan_place(&batch->host_arguments, offset), place_of(target, 0),
                   target.length);
  else
    ey_vulkan_copy(commands, place_of(first, 0), place_of(target, 0), target.length);
}

static void record_dispatch(const ey_vulkan_device_t *device, VkCommandBuffer commands,
                            const ey_vulkan_batch_t *batch, const ey_command_t *command,
                            uint64_t offset) {
  ey_vk.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                        ey_vulkan_function_of(command)->pipeline);
  const uint32_t *counts = command->dispatch.workgroups,
                 most = device->limits.maxComputeWorkGroupCount[0];
  uint64_t total = command->dispatch.is_indirect ? 1 : counts[0];
  for (uint64_t first = 0; first < total; first += most) {
    ey_vulkan_push_t push = {batch->device_arguments.address + offset, (uint32_t)first};
    ey_vk.CmdPushConstants(commands, device->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof push,
                           &push);
    if (!command->dispatch.is_indirect)
      ey_vk.CmdDispatch(commands, (uint32_t)EY_MIN(total - first, most), counts[1], counts[2]);
  }
  if (!command->dispatch.is_indirect) return;
  ey_vulkan_place_t place =
      place_of(ey_operation_resolve(batch->operation, command->ranges[binding_count(command)]), 0);
  ey_vk.CmdDispatchIndirect(commands, place.buffer, place.offset);
}

static ey_status_t check_counts(const ey_vulkan_device_t *device, const ey_command_t *command) {
  if (command->kind != EY_COMMAND_DISPATCH || command->dispatch.is_indirect) return NULL;
  const uint32_t *most = device->limits.maxComputeWorkGroupCount;
  if (command->dispatch.workgroups[1] <= most[1] && command->dispatch.workgroups[2] <= most[2])
    return NULL;
  return ey_status_make(EY_OUT_OF_RANGE,
                        "the Vulkan device runs at most %u by %u workgroups along y and z", most[1],
                        most[2]);
}

static bool is_direct_dispatch(const ey_command_t *command) {
  return command->kind == EY_COMMAND_DISPATCH && !command->dispatch.is_indirect;
}

static uint32_t written_bindings(const ey_command_t *dispatch) {
  return ey_vulkan_function_of(dispatch)->record.flags >> EY_VULKAN_FIRST_WRITTEN_BIT;
}

bool ey_vulkan_find_independent(const ey_vulkan_batch_t *batch) {
  ey_hazards_t hazards = {batch->operation, written_bindings, batch->first};
  bool has_changed = false;
  for (size_t i = 0; i < batch->count; i++) {
    bool is_independent = ey_hazards_allow(&hazards, batch->first + i);
    has_changed |= is_independent != batch->is_independent[i];
    batch->is_independent[i] = is_independent;
  }
  return has_changed;
}

static void mark_time(VkCommandBuffer commands, VkQueryPool times, size_t number) {
  if (times)
    ey_vk.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, times,
                            (uint32_t)number);
}

ey_status_t ey_vulkan_record(const ey_vulkan_device_t *device, const ey_vulkan_batch_t *batch,
                             VkCommandBuffer commands, VkQueryPool times) {
  const ey_command_t *first = &batch->operation->commands[batch->first];
  for (size_t i = 0; i < batch->count; i++) EY_TRY(check_counts(device, &first[i]));
  EY_TRY(ey_vulkan_begin(commands));
  if (times) ey_vk.CmdResetQueryPool(commands, times, 0, (uint32_t)batch->count + 1);
  ey_vulkan_copy(commands, ey_vulkan_place(&batch->host_arguments, 0),
                 ey_vulkan_place(&batch->device_arguments, 0),
                 ey_vulkan_argument_bytes(first, batch->count));
  uint64_t offset = EY_VULKAN_FAULT_BYTES;
  for (size_t i = 0; i < batch->count; offset += command_bytes(&first[i++])) {
    if (!batch->is_independent || !batch->is_independent[i])
      ey_vulkan_barrier(commands,
                        i && is_direct_dispatch(&first[i - 1]) && is_direct_dispatch(&first[i]));
    mark_time(commands, times, i);
    if (first[i].kind == EY_COMMAND_DISPATCH)
      record_dispatch(device, commands, batch, &first[i], offset);
    else
      record_transfer(commands, batch, &first[i], offset);
  }
  mark_time(commands, times, batch->count);
  return ey_vulkan_end(commands);
}
