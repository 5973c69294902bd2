// Running one dispatch, and hearing of faults.
#include <string.h>

#include "runtime/drivers/webgpu/device.h"

// WebGPU's default limit on each side of a grid.
#define LONGEST_SIDE 65535u

static uint32_t grid_height(uint32_t workgroups) {
  return (uint32_t)ey_ceil_div(workgroups, LONGEST_SIDE);
}

static uint32_t grid_width(uint32_t workgroups) {
  return workgroups ? (uint32_t)ey_ceil_div(workgroups, grid_height(workgroups)) : 0;
}

ey_status_t ey_webgpu_count_workgroups(const uint32_t counts[3], uint32_t *out) {
  if (!__builtin_mul_overflow((uint64_t)counts[0] * counts[1], counts[2], out) &&
      *out <= LONGEST_SIDE * LONGEST_SIDE)
    return NULL;
  return ey_status_make(EY_OUT_OF_RANGE, "%ux%ux%u workgroups are too many for one dispatch",
                        counts[0], counts[1], counts[2]);
}

void ey_webgpu_fill_arguments(const ey_operation_t *operation, const ey_command_t *dispatch,
                              uint32_t first, uint32_t count, uint32_t *arguments) {
  arguments[EY_WEBGPU_FAULT_CODE] = (uint32_t)(dispatch - operation->commands) + 1;
  arguments[EY_WEBGPU_FIRST_WORKGROUP] = first;
  arguments[EY_WEBGPU_WORKGROUP_COUNT] = count;
  arguments[EY_WEBGPU_GRID_WIDTH] = grid_width(count);
  if (dispatch->data_size)
    memcpy(&arguments[EY_WEBGPU_FIRST_CONSTANT], dispatch->data, dispatch->data_size);
}

void ey_webgpu_launch(ey_webgpu_device_t *device, ey_wgpu_pipeline_t *pipeline,
                      ey_wgpu_group_t *group, uint32_t workgroups) {
  ey_wgpu_dispatch(device->gpu, pipeline, group, grid_width(workgroups), grid_height(workgroups));
}

ey_status_t ey_webgpu_finish(ey_webgpu_device_t *device, const ey_operation_t *operation) {
  ey_webgpu_place_t status = {&device->status};
  uint32_t code = 0;
  ey_status_t failure = ey_webgpu_download(device, status, &code, sizeof code);
  if (!failure && !code) return NULL;
  if (!failure && code <= operation->command_count)
    failure = ey_command_fault(&operation->commands[code - 1]);
  return ey_status_join(failure, ey_webgpu_upload(device, &(uint32_t){0}, status, sizeof code));
}

// The grid is laid out by the host, so that waits for indirect counts.
static ey_status_t find_workgroups(ey_webgpu_device_t *device, const ey_operation_t *operation,
                                   const ey_command_t *dispatch, uint32_t *out) {
  if (!dispatch->dispatch.is_indirect)
    return ey_webgpu_count_workgroups(dispatch->dispatch.workgroups, out);
  uint32_t counts[3] = {0};
  ey_range_t range = ey_operation_resolve(operation, dispatch->ranges[dispatch->range_count - 1]);
  EY_TRY(ey_webgpu_download(device, ey_webgpu_place_of(range), counts, sizeof counts));
  return ey_webgpu_count_workgroups(counts, out);
}

ey_status_t ey_webgpu_run_whole(ey_webgpu_device_t *device, const ey_webgpu_binding_t *binding,
                                ey_webgpu_place_t arguments, uint32_t workgroups) {
  ey_webgpu_fill_arguments(binding->operation, binding->command, 0, workgroups, binding->arguments);
  EY_TRY(ey_webgpu_upload(device, binding->arguments, arguments,
                          ey_webgpu_argument_bytes(binding->kernel)));
  ey_wgpu_group_t *group =
      ey_webgpu_create_group(device, binding, arguments, ey_webgpu_status_window(device));
  ey_webgpu_launch(device, binding->pipeline, group, workgroups);
  ey_wgpu_release_group(group);
  return NULL;
}

ey_status_t ey_webgpu_dispatch_once(ey_webgpu_device_t *device, const ey_operation_t *operation,
                                    const ey_command_t *dispatch) {
  uint32_t workgroups = 0;
  bool needs_slices;
  EY_TRY(find_workgroups(device, operation, dispatch, &workgroups));
  if (!workgroups) return NULL;
  EY_TRY(ey_webgpu_needs_slices(device, dispatch, &needs_slices));
  ey_webgpu_binding_t binding;
  ey_memory_t arguments = {0};
  ey_status_t status = ey_webgpu_bind(device, operation, dispatch, needs_slices, &binding);
  if (!status)
    status = ey_webgpu_take_memory(device, ey_webgpu_argument_bytes(binding.kernel), &arguments);
  if (!status)
    status = (needs_slices ? ey_webgpu_run_in_slices : ey_webgpu_run_whole)(
        device, &binding, (ey_webgpu_place_t){&arguments}, workgroups);
  ey_webgpu_return_memory(device, &arguments);
  return ey_webgpu_unbind(device, &binding, status);
}
