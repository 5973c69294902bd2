// `cuda`: finding and opening NVIDIA GPUs.
#include "runtime/drivers/cuda/device.h"

#include <stdio.h>
#include <string.h>

#include "runtime/drivers/drivers.h"

static int attribute(int handle, int kind) {
  int value = 0;
  ey_cuda.DeviceGetAttribute(&value, kind, handle);
  return value;
}

static int capability_of(int handle) {
  return attribute(handle, EY_CUDA_DEVICE_MAJOR) * 10 + attribute(handle, EY_CUDA_DEVICE_MINOR);
}

static ey_status_t identify(int position, int *handle, char text[EY_CUDA_UUID_TEXT_SIZE]) {
  uint8_t uuid[16];
  EY_TRY(EY_CUDA(DeviceGet, handle, position));
  EY_TRY(EY_CUDA(DeviceGetUuid, uuid, *handle));
  text += sprintf(text, "GPU");
  for (int i = 0; i < 16; i++)
    text += sprintf(text, "%s%02x", i % 2 == 0 && i != 2 && i <= 10 ? "-" : "", uuid[i]);
  return NULL;
}

static ey_status_t enumerate(ey_device_visitor_t visit, void *user) {
  int count, handle;
  EY_TRY(ey_cuda_load());
  EY_TRY(EY_CUDA(DeviceGetCount, &count));
  for (int i = 0; i < count; i++) {
    char path[EY_CUDA_UUID_TEXT_SIZE], name[128], details[128];
    size_t bytes;
    EY_TRY(identify(i, &handle, path));
    EY_TRY(EY_CUDA(DeviceGetName, name, sizeof name, handle));
    EY_TRY(EY_CUDA(DeviceTotalMem, &bytes, handle));
    snprintf(details, sizeof details, "sm_%d, %d multiprocessors, %zu MiB", capability_of(handle),
             attribute(handle, EY_CUDA_DEVICE_SM_COUNT), bytes >> 20);
    visit(user, path, name, details);
  }
  return NULL;
}

static ey_status_t find_device(const char *path, ey_cuda_device_t *device) {
  int count;
  EY_TRY(EY_CUDA(DeviceGetCount, &count));
  for (int i = 0; i < count; i++) {
    char number[16];
    EY_TRY(identify(i, &device->ordinal, device->uuid));
    snprintf(number, sizeof number, "%d", i);
    if (!*path || !strcmp(path, device->uuid) || !strcmp(path, number)) return NULL;
  }
  return ey_status_make(EY_NOT_FOUND, "there is no CUDA device '%s'; the machine has %d", path,
                        count);
}

static ey_status_t read_options(const ey_device_request_t *request, ey_cuda_device_t *device) {
  device->uses_graphs = device->overlaps_kernels = device->uses_nccl = true;
  for (size_t i = 0; i < request->option_count; i++) {
    const char *key = request->options[i].key, *value = request->options[i].value;
    bool *setting = !strcmp(key, "graphs")    ? &device->uses_graphs
                    : !strcmp(key, "overlap") ? &device->overlaps_kernels
                    : !strcmp(key, "nccl")    ? &device->uses_nccl
                                              : NULL;
    if (!setting || (strcmp(value, "0") != 0 && strcmp(value, "1") != 0)) {
      return ey_status_make(EY_INVALID_ARGUMENT,
                            "'%s=%s' is no option; there are graphs, overlap and nccl, each 0 or 1",
                            key, value);
    }
    *setting = *value == '1';
  }
  return NULL;
}

// The pool keeps what is freed, so a steady call gets the same addresses and can reuse its graphs.
static ey_status_t create_pool(ey_cuda_device_t *device) {
  ey_cuda_pool_properties_t properties = {EY_CUDA_PINNED_ALLOCATION, 0, EY_CUDA_DEVICE_LOCATION,
                                          device->ordinal};
  EY_TRY(EY_CUDA(MemPoolCreate, &device->pool, &properties));
  return EY_CUDA(MemPoolSetAttribute, device->pool, EY_CUDA_POOL_RELEASE_THRESHOLD,
                 &(uint64_t){UINT64_MAX});
}

static ey_status_t create_resources(ey_cuda_device_t *device) {
  EY_TRY(EY_CUDA(StreamCreate, &device->own_stream, EY_CUDA_NON_BLOCKING_STREAM));
  device->stream = device->own_stream;
  EY_TRY(EY_CUDA(EventCreate, &device->joining_event, EY_CUDA_UNTIMED_EVENT));
  EY_TRY(EY_CUDA(StreamCreate, &device->capture_stream, EY_CUDA_NON_BLOCKING_STREAM));
  EY_TRY(EY_CUDA(StreamCreate, &device->memory_stream, EY_CUDA_NON_BLOCKING_STREAM));
  EY_TRY(EY_CUDA(StreamCreate, &device->transfer_stream, EY_CUDA_NON_BLOCKING_STREAM));
  if (attribute(device->ordinal, EY_CUDA_DEVICE_HAS_POOLS)) EY_TRY(create_pool(device));
  EY_TRY(EY_CUDA(MemAlloc, &device->fault_slot, sizeof(uint64_t)));
  return ey_host_emulation_create(device->heap, &device->host);
}

static void destroy_resources(ey_cuda_device_t *device) {
  ey_cuda_free_submissions(device);
  ey_cuda_free_spare_blocks(device);
  ey_cuda_handle_t streams[] = {device->own_stream, device->capture_stream, device->memory_stream,
                                device->transfer_stream};
  for (size_t i = 0; i < EY_COUNT_OF(streams) && streams[i]; i++) {
    ey_cuda.StreamSynchronize(streams[i]);
    ey_cuda.StreamDestroy(streams[i]);
  }
  if (device->joining_event) ey_cuda.EventDestroy(device->joining_event);
  if (device->pool) ey_cuda.MemPoolDestroy(device->pool);
  if (device->fault_slot) ey_cuda.MemFree(device->fault_slot);
}

static void close_device(void *state) {
  ey_cuda_device_t *device = state;
  ey_work_queue_stop(&device->completer);
  if (device->host) ey_host_emulation_destroy(device->host);
  if (device->context) {
    ey_cuda_enter(device);
    destroy_resources(device);
    ey_cuda_leave();
    ey_cuda.DevicePrimaryCtxRelease(device->ordinal);
  }
  ey_mutex_destroy(&device->lock);
  ey_mutex_destroy(&device->launch_lock);
  ey_mutex_destroy(&device->stream_lock);
  ey_free(device->heap, device);
}

static ey_status_t set_up(const ey_device_request_t *request, ey_cuda_device_t *device) {
  EY_TRY(read_options(request, device));
  EY_TRY(ey_cuda_load());
  EY_TRY(find_device(request->path, device));
  device->capability = capability_of(device->ordinal);
  EY_TRY(EY_CUDA(DevicePrimaryCtxRetain, &device->context, device->ordinal));
  ey_cuda_enter(device);
  ey_status_t status = create_resources(device);
  ey_cuda_leave();
  return status;
}

static ey_status_t open_device(const ey_device_request_t *request, void **state) {
  ey_cuda_device_t *device = *state = ey_allocate(request->heap, 1, sizeof *device);
  if (!device) return ey_out_of_memory("a device");
  device->heap = request->heap;
  ey_mutex_initialize(&device->lock);
  ey_mutex_initialize(&device->launch_lock);
  ey_mutex_initialize(&device->stream_lock);
  ey_work_queue_initialize(&device->completer, 1, ey_cuda_await_submission, device);
  ey_status_t status = set_up(request, device);
  if (status) close_device(device);
  return status;
}

const ey_driver_t ey_cuda_driver = {
    .size = sizeof(ey_driver_t),
    .name = "cuda",
    .description = "NVIDIA GPUs, through the CUDA driver",
    .flags = EY_DRIVER_IN_ORDER,
    .enumerate = enumerate,
    .open = open_device,
    .close = close_device,
    .allocate = ey_cuda_allocate,
    .free = ey_cuda_free,
    .read = ey_cuda_read,
    .write = ey_cuda_write,
    .check_format = ey_cuda_check_format,
    .load = ey_cuda_load_executable,
    .unload = ey_cuda_unload_executable,
    .prepare = ey_cuda_prepare,
    .discard = ey_cuda_discard,
    .join = ey_cuda_join,
    .leave = ey_cuda_leave_channel,
    .perform = ey_cuda_perform,
    .submit = ey_cuda_submit,
    .trim = ey_cuda_trim,
};
