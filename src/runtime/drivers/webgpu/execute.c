// Runs an operation on a WebGPU device. WebGPU cannot run a command buffer twice, so commands are
// encoded every time. What a recording keeps is its dispatches' arguments, in one buffer, and each
// one's bind group for as long as it is given the same memory.
#include "base/os/clock.h"
#include "runtime/drivers/webgpu/device.h"
#include "runtime/hal/channel.h"

// The device starts on the first few dispatches while the host encodes the rest.
#define FIRST_SUBMISSION 8

typedef struct {
  uint64_t argument_offset;
  uint32_t workgroups;  // 0 if the command is not one that can be kept
  ey_wgpu_pipeline_t *pipeline;
  ey_wgpu_group_t *group;
  uint64_t *addresses;  // of the bindings, when `group` was made
} step_t;

typedef struct {
  ey_memory_t arguments;
  bool is_planned;
  size_t count;
  step_t steps[];
} recording_t;

ey_status_t ey_webgpu_prepare(void *state, const ey_command_t *commands, size_t count,
                              void **native) {
  ey_webgpu_device_t *device = state;
  size_t size = sizeof(recording_t) + count * sizeof(step_t), range_count = 0;
  for (size_t i = 0; i < count; i++) range_count += commands[i].range_count;
  recording_t *recording = *native =
      ey_allocate(device->heap, 1, size + range_count * sizeof(uint64_t));
  if (!recording) return ey_out_of_memory("a recording");
  recording->count = count;
  uint64_t *addresses = (uint64_t *)&recording->steps[count];
  for (size_t i = 0; i < count; addresses += commands[i++].range_count)
    recording->steps[i].addresses = addresses;
  return NULL;
}

void ey_webgpu_discard(void *state, void *native) {
  ey_webgpu_device_t *device = state;
  recording_t *recording = native;
  ey_mutex_lock(&device->lock);
  for (size_t i = 0; i < recording->count; i++) ey_wgpu_release_group(recording->steps[i].group);
  ey_webgpu_return_memory(device, &recording->arguments);
  ey_mutex_unlock(&device->lock);
  ey_free(device->heap, recording);
}

// ---- Planning, when a recording first runs ----

static ey_status_t plan_step(ey_webgpu_device_t *device, const ey_command_t *command, step_t *step,
                             uint64_t *argument_bytes) {
  bool needs_slices;
  if (command->kind != EY_COMMAND_DISPATCH || command->dispatch.is_indirect) return NULL;
  EY_TRY(ey_webgpu_needs_slices(device, command, &needs_slices));
  if (needs_slices) return NULL;
  step->argument_offset = *argument_bytes;
  *argument_bytes +=
      ey_align_up(ey_webgpu_argument_bytes(ey_webgpu_kernel_of(command)), EY_WEBGPU_ALIGNMENT);
  return ey_webgpu_count_workgroups(command->dispatch.workgroups, &step->workgroups);
}

static ey_status_t plan(ey_webgpu_device_t *device, const ey_operation_t *operation,
                        recording_t *recording) {
  uint64_t size = 0;
  for (size_t i = 0; i < recording->count; i++)
    EY_TRY(plan_step(device, &operation->commands[i], &recording->steps[i], &size));
  if (!size) return NULL;
  if (!recording->arguments.native)
    EY_TRY(ey_webgpu_take_memory(device, size, &recording->arguments));
  uint32_t *words = ey_allocate(device->heap, 1, (size_t)size);
  if (!words) return ey_out_of_memory("a recording");
  for (size_t i = 0; i < recording->count; i++) {
    const step_t *step = &recording->steps[i];
    if (step->workgroups)
      ey_webgpu_fill_arguments(operation, &operation->commands[i], 0, step->workgroups,
                               words + step->argument_offset / 4);
  }
  ey_status_t status =
      ey_webgpu_upload(device, words, (ey_webgpu_place_t){&recording->arguments}, size);
  ey_free(device->heap, words);
  return status ? status : ey_wgpu_check(device->gpu);
}

// ---- Running ----

// Notes the addresses of the bindings, and drops a bind group that was made for others.
static void follow_bindings(const ey_operation_t *operation, const ey_command_t *dispatch,
                            step_t *step) {
  for (uint32_t i = 0; i < dispatch->range_count; i++) {
    ey_range_t range = ey_operation_resolve(operation, dispatch->ranges[i]);
    const ey_memory_t *memory = range.buffer ? ey_buffer_memory(range.buffer) : NULL;
    uint64_t address = memory && !memory->host ? memory->address + range.offset : 0;
    if (address == step->addresses[i]) continue;
    step->addresses[i] = address;
    ey_wgpu_release_group(step->group);
    step->group = NULL;
  }
}

static ey_status_t run_step(ey_webgpu_device_t *device, const ey_operation_t *operation,
                            const ey_command_t *dispatch, recording_t *recording) {
  step_t *step = &recording->steps[dispatch - operation->commands];
  follow_bindings(operation, dispatch, step);
  if (step->group) {
    ey_webgpu_launch(device, step->pipeline, step->group, step->workgroups);
    return NULL;
  }
  ey_webgpu_binding_t binding;
  ey_webgpu_place_t arguments = {&recording->arguments, step->argument_offset};
  ey_status_t status = ey_webgpu_bind(device, operation, dispatch, false, &binding);
  if (!status && binding.is_regular) {
    step->pipeline = binding.pipeline;
    step->group =
        ey_webgpu_create_group(device, &binding, arguments, ey_webgpu_status_window(device));
    ey_webgpu_launch(device, step->pipeline, step->group, step->workgroups);
  } else if (!status) {
    status = ey_webgpu_run_whole(device, &binding, arguments, step->workgroups);
  }
  return ey_webgpu_unbind(device, &binding, status);
}

static ey_status_t run_transfer(ey_webgpu_device_t *device, const ey_operation_t *operation,
                                const ey_command_t *command) {
  ey_range_t first = ey_operation_resolve(operation, command->ranges[0]);
  ey_range_t last = ey_operation_resolve(operation, command->ranges[command->range_count - 1]);
  if (!last.length) return NULL;
  ey_webgpu_place_t target = ey_webgpu_place_of(last);
  if (command->kind == EY_COMMAND_FILL)
    return ey_webgpu_fill(device, command->data, command->data_size, target, last.length);
  if (command->kind == EY_COMMAND_UPDATE)
    return ey_webgpu_upload(device, command->data, target, last.length);
  return ey_webgpu_copy(device, ey_webgpu_place_of(first), target, last.length);
}

// The lock is given up meanwhile, since a collective calls the driver and waits for other ranks.
static ey_status_t run_collective(ey_webgpu_device_t *device, const ey_operation_t *operation,
                                  const ey_command_t *command) {
  EY_TRY(ey_webgpu_finish(device, operation));
  ey_mutex_unlock(&device->lock);
  ey_status_t status = ey_collective_run_staged(operation, command);
  ey_mutex_lock(&device->lock);
  return status;
}

static ey_status_t run_command(ey_webgpu_device_t *device, const ey_operation_t *operation,
                               size_t position, recording_t *recording) {
  const ey_command_t *command = &operation->commands[position];
  if (command->kind == EY_COMMAND_COLLECTIVE) return run_collective(device, operation, command);
  if (command->kind != EY_COMMAND_DISPATCH) return run_transfer(device, operation, command);
  if (recording && recording->steps[position].workgroups)
    return run_step(device, operation, command, recording);
  return ey_webgpu_dispatch_once(device, operation, command);
}

// Each command is waited for. A kernel's time is the device's own if that has timestamps, and is
// placed on the host's clock by taking it to have just ended.
static ey_status_t time_command(ey_webgpu_device_t *device, const ey_operation_t *operation,
                                size_t position, recording_t *recording) {
  uint64_t start = ey_clock_ns(), duration = UINT64_MAX;
  bool is_kernel = operation->commands[position].kind == EY_COMMAND_DISPATCH;
  if (is_kernel) ey_wgpu_start_timer(device->gpu);
  ey_status_t status = run_command(device, operation, position, recording);
  if (!status) status = ey_webgpu_finish(device, operation);
  uint64_t end = ey_clock_ns();
  if (is_kernel) status = ey_status_join(status, ey_wgpu_stop_timer(device->gpu, &duration));
  ey_operation_report_time(operation, position, end - EY_MIN(duration, end - start), end);
  return status;
}

static ey_status_t run_commands(ey_webgpu_device_t *device, const ey_operation_t *operation) {
  recording_t *recording =
      operation->command_buffer ? ey_command_buffer_native(operation->command_buffer) : NULL;
  if (recording && !recording->is_planned) {
    EY_TRY(plan(device, operation, recording));
    recording->is_planned = true;
  }
  for (size_t i = 0, next_submission = FIRST_SUBMISSION; i < operation->command_count; i++) {
    if (i == next_submission) {
      ey_wgpu_submit(device->gpu);
      next_submission *= 3;
    }
    EY_TRY((operation->is_timed ? time_command : run_command)(device, operation, i, recording));
  }
  return NULL;
}

ey_status_t ey_webgpu_perform(void *state, const ey_operation_t *operation) {
  ey_webgpu_device_t *device = state;
  if (operation->kind != EY_OPERATION_EXECUTE) return ey_operation_perform_on_host(operation);
  if (!operation->command_count) return NULL;
  ey_mutex_lock(&device->lock);
  ey_status_t status = run_commands(device, operation);
  status = ey_status_join(status, ey_webgpu_finish(device, operation));
  ey_mutex_unlock(&device->lock);
  return status;
}
