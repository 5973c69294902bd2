// `webgpu`: finding and opening the device.
#include "runtime/drivers/webgpu/device.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/drivers/drivers.h"

// Shader compilers work out a byte's offset within a window in 32 bits, sometimes signed.
#define LARGEST_SEGMENT (UINT64_C(1) << 31)

static ey_status_t enumerate(ey_device_visitor_t visit, void *user) {
  ey_wgpu_traits_t traits;
  EY_TRY(ey_wgpu_open(EY_SYSTEM_HEAP, &(ey_wgpu_request_t){0}, &traits, NULL));
  char details[128];
  snprintf(details, sizeof details,
           "storage buffers: %u of %" PRIu64 " bytes\nleast subgroup size: %u", traits.most_windows,
           traits.largest_window, traits.subgroup_size);
  visit(user, "", traits.name, details);
  return NULL;
}

static ey_status_t read_option(ey_device_option_t option, ey_webgpu_device_t *device,
                               ey_wgpu_request_t *request) {
  char *end;
  long number = strtol(option.value, &end, 10);
  if (!strcmp(option.key, "slice") && *option.value && !*end && number >= 0)
    device->slice = (uint32_t)EY_MIN(number, EY_WEBGPU_SAFE_ITERATIONS);
  else if (!strcmp(option.key, "power") && !strcmp(option.value, "low"))
    request->prefers_low_power = true;
  else if (!strcmp(option.key, "limits") && !strcmp(option.value, "default"))
    request->has_default_limits = true;
  else
    return ey_status_make(
        EY_INVALID_ARGUMENT,
        "'%s=%s' is no option; there are power=low, limits=default and slice=ITERATIONS",
        option.key, option.value);
  return NULL;
}

static ey_status_t set_up(const ey_device_request_t *given, ey_webgpu_device_t *device) {
  if (*given->path)
    return ey_status_make(EY_NOT_FOUND, "there is no device '%s': WebGPU chooses the adapter",
                          given->path);
  ey_wgpu_request_t request = {0};
  for (size_t i = 0; i < given->option_count; i++)
    EY_TRY(read_option(given->options[i], device, &request));
  EY_TRY(ey_wgpu_open(device->heap, &request, &device->traits, &device->gpu));
  device->segment_bytes = EY_MIN(device->traits.largest_window, LARGEST_SEGMENT) /
                          EY_WEBGPU_ALIGNMENT * EY_WEBGPU_ALIGNMENT;
  // The arguments are bound too.
  device->traits.most_windows = EY_MIN(device->traits.most_windows, EY_WGPU_MOST_BOUND - 1);
  EY_TRY(ey_webgpu_take_memory(device, EY_WEBGPU_STATUS_BYTES, &device->status));
  return ey_host_emulation_create(device->heap, &device->host);
}

static void close_device(void *state) {
  ey_webgpu_device_t *device = state;
  ey_work_queue_stop(&device->stream);
  ey_host_emulation_destroy(device->host);
  if (device->gpu) {
    ey_webgpu_return_memory(device, &device->status);
    ey_webgpu_trim(device);
    ey_wgpu_close(device->gpu);
  }
  ey_mutex_destroy(&device->lock);
  ey_free(device->heap, device);
}

static ey_status_t open_device(const ey_device_request_t *request, void **state) {
  ey_webgpu_device_t *device = *state = ey_allocate(request->heap, 1, sizeof *device);
  if (!device) return ey_out_of_memory("a device");
  device->heap = request->heap;
  ey_mutex_initialize(&device->lock);
  ey_work_queue_initialize(&device->stream, 1, ey_webgpu_perform, device);
  ey_status_t status = set_up(request, device);
  if (status) close_device(device);
  return status;
}

static ey_status_t submit(void *state, ey_operation_t *operation) {
  ey_webgpu_device_t *device = state;
  return operation->kind == EY_OPERATION_EXECUTE
             ? ey_work_queue_submit(&device->stream, operation)
             : ey_host_emulation_submit(device->host, operation);
}

const ey_driver_t ey_webgpu_driver = {
    .size = sizeof(ey_driver_t),
    .name = "webgpu",
    .description = "GPUs of any maker, through wgpu-native or Dawn",
    .flags = EY_DRIVER_IN_ORDER,
    .enumerate = enumerate,
    .open = open_device,
    .close = close_device,
    .allocate = ey_webgpu_allocate,
    .free = ey_webgpu_free,
    .read = ey_webgpu_read,
    .write = ey_webgpu_write,
    .check_format = ey_webgpu_check_format,
    .load = ey_webgpu_load_executable,
    .unload = ey_webgpu_unload_executable,
    .prepare = ey_webgpu_prepare,
    .discard = ey_webgpu_discard,
    .perform = ey_webgpu_perform,
    .submit = submit,
    .trim = ey_webgpu_trim,
};
