// `cuda` and `hip`: finding and opening GPUs.
#include "runtime/drivers/cuda/device.h"

#include <stdio.h>
#include <string.h>

#include "runtime/drivers/drivers.h"

static int attribute(const ey_cuda_device_t *device, int kind) {
  int value = 0;
  device->api->DeviceGetAttribute(&value, kind, device->ordinal);
  return value;
}

// Fills in all that is known of a device before it is opened.
static ey_status_t identify(ey_cuda_device_t *device, int position) {
  uint8_t uuid[16];
  EY_TRY(EY_CUDA(device, DeviceGet, &device->ordinal, position));
  EY_TRY(EY_CUDA(device, DeviceGetUuid, uuid, device->ordinal));
  char *text = device->uuid + sprintf(device->uuid, "GPU");
  for (int i = 0; i < 16; i++)
    text += sprintf(text, "%s%02x", i % 2 == 0 && i != 2 && i <= 10 ? "-" : "", uuid[i]);
  return EY_CUDA(device, DeviceGetProcessor, device->processor, &device->capability,
                 device->ordinal);
}

static ey_status_t enumerate(const ey_cuda_api_t *api, ey_device_visitor_t visit, void *user) {
  ey_cuda_device_t device = {api};
  int count;
  EY_TRY(api->load());
  EY_TRY(EY_CUDA(&device, DeviceGetCount, &count));
  for (int i = 0; i < count; i++) {
    char name[128], details[128];
    size_t bytes;
    EY_TRY(identify(&device, i));
    EY_TRY(EY_CUDA(&device, DeviceGetName, name, sizeof name, device.ordinal));
    EY_TRY(EY_CUDA(&device, DeviceTotalMem, &bytes, device.ordinal));
    snprintf(details, sizeof details, "%s, %d multiprocessors, %zu MiB", device.processor,
             attribute(&device, EY_CUDA_DEVICE_SM_COUNT), bytes >> 20);
    visit(user, device.uuid, name, details);
  }
  return NULL;
}

static ey_status_t find_device(const char *path, ey_cuda_device_t *device) {
  int count;
  EY_TRY(EY_CUDA(device, DeviceGetCount, &count));
  for (int i = 0; i < count; i++) {
    char number[16];
    EY_TRY(identify(device, i));
    snprintf(number, sizeof number, "%d", i);
    if (!*path || !strcmp(path, device->uuid) || !strcmp(path, number)) return NULL;
  }
  return ey_status_make(EY_NOT_FOUND, "there is no %s device '%s'; the machine has %d",
                        device->api->title, path, count);
}

// HIP has neither overlapped kernels nor NCCL. Its graphs have run on no card, so they are off.
static ey_status_t read_options(const ey_device_request_t *request, ey_cuda_device_t *device) {
  bool is_cuda = device->api == &ey_cuda_api;
  device->uses_graphs = device->overlaps_kernels = device->uses_nccl = is_cuda;
  for (size_t i = 0; i < request->option_count; i++) {
    const char *key = request->options[i].key, *value = request->options[i].value;
    bool *setting = !strcmp(key, "graphs")    ? &device->uses_graphs
                    : !is_cuda                ? NULL
                    : !strcmp(key, "overlap") ? &device->overlaps_kernels
                    : !strcmp(key, "nccl")    ? &device->uses_nccl
                                              : NULL;
    if (!setting || (strcmp(value, "0") != 0 && strcmp(value, "1") != 0)) {
      return ey_status_make(
          EY_INVALID_ARGUMENT, "'%s=%s' is no option; there %s 0 or 1", key, value,
          is_cuda ? "are graphs, overlap and nccl, each" : "is only graphs, which is");
    }
    *setting = *value == '1';
  }
  return NULL;
}

// The pool keeps what is freed, so a steady call gets the same addresses and can reuse its graphs.
static ey_status_t create_pool(ey_cuda_device_t *device) {
  ey_cuda_pool_properties_t properties = {EY_CUDA_PINNED_ALLOCATION, 0, EY_CUDA_DEVICE_LOCATION,
                                          device->ordinal};
  EY_TRY(EY_CUDA(device, MemPoolCreate, &device->pool, &properties));
  return EY_CUDA(device, MemPoolSetAttribute, device->pool, EY_CUDA_POOL_RELEASE_THRESHOLD,
                 &(uint64_t){UINT64_MAX});
}

static ey_status_t create_resources(ey_cuda_device_t *device) {
  EY_TRY(EY_CUDA(device, StreamCreate, &device->own_stream, EY_CUDA_NON_BLOCKING_STREAM));
  device->stream = device->own_stream;
  EY_TRY(EY_CUDA(device, EventCreate, &device->joining_event, EY_CUDA_UNTIMED_EVENT));
  EY_TRY(EY_CUDA(device, StreamCreate, &device->capture_stream, EY_CUDA_NON_BLOCKING_STREAM));
  EY_TRY(EY_CUDA(device, StreamCreate, &device->memory_stream, EY_CUDA_NON_BLOCKING_STREAM));
  EY_TRY(EY_CUDA(device, StreamCreate, &device->transfer_stream, EY_CUDA_NON_BLOCKING_STREAM));
  device->sm_count = attribute(device, EY_CUDA_DEVICE_SM_COUNT);
  if (attribute(device, EY_CUDA_DEVICE_HAS_POOLS)) EY_TRY(create_pool(device));
  EY_TRY(EY_CUDA(device, MemAlloc, &device->fault_slot, sizeof(uint64_t)));
  return ey_host_emulation_create(device->heap, &device->host);
}

static void destroy_resources(ey_cuda_device_t *device) {
  ey_cuda_free_submissions(device);
  ey_cuda_free_spare_blocks(device);
  ey_cuda_handle_t streams[] = {device->own_stream, device->capture_stream, device->memory_stream,
                                device->transfer_stream};
  for (size_t i = 0; i < EY_COUNT_OF(streams) && streams[i]; i++) {
    device->api->StreamSynchronize(streams[i]);
    device->api->StreamDestroy(streams[i]);
  }
  if (device->joining_event) device->api->EventDestroy(device->joining_event);
  if (device->pool) device->api->MemPoolDestroy(device->pool);
  if (device->fault_slot) device->api->MemFree(device->fault_slot);
}

static void close_device(void *state) {
  ey_cuda_device_t *device = state;
  ey_work_queue_stop(&device->completer);
  if (device->host) ey_host_emulation_destroy(device->host);
  if (device->context) {
    ey_cuda_enter(device);
    destroy_resources(device);
    ey_cuda_leave(device);
    device->api->DevicePrimaryCtxRelease(device->ordinal);
  }
  ey_mutex_destroy(&device->lock);
  ey_mutex_destroy(&device->launch_lock);
  ey_mutex_destroy(&device->stream_lock);
  ey_free(device->heap, device);
}

static ey_status_t set_up(const ey_device_request_t *request, ey_cuda_device_t *device) {
  EY_TRY(read_options(request, device));
  EY_TRY(device->api->load());
  EY_TRY(find_device(request->path, device));
  EY_TRY(EY_CUDA(device, DevicePrimaryCtxRetain, &device->context, device->ordinal));
  ey_cuda_enter(device);
  ey_status_t status = create_resources(device);
  ey_cuda_leave(device);
  return status;
}

static ey_status_t open_device(const ey_cuda_api_t *api, const ey_device_request_t *request,
                               void **state) {
  ey_cuda_device_t *device = *state = ey_allocate(request->heap, 1, sizeof *device);
  if (!device) return ey_out_of_memory("a device");
  device->api = api;
  device->heap = request->heap;
  ey_mutex_initialize(&device->lock);
  ey_mutex_initialize(&device->launch_lock);
  ey_mutex_initialize(&device->stream_lock);
  ey_work_queue_initialize(&device->completer, 1, ey_cuda_await_submission, device);
  ey_status_t status = set_up(request, device);
  if (status) close_device(device);
  return status;
}

static ey_status_t enumerate_cuda(ey_device_visitor_t visit, void *user) {
  return enumerate(&ey_cuda_api, visit, user);
}

static ey_status_t open_cuda(const ey_device_request_t *request, void **state) {
  return open_device(&ey_cuda_api, request, state);
}

static ey_status_t enumerate_hip(ey_device_visitor_t visit, void *user) {
  return enumerate(&ey_hip_api, visit, user);
}

static ey_status_t open_hip(const ey_device_request_t *request, void **state) {
  return open_device(&ey_hip_api, request, state);
}

#define SHARED_FIELDS                                                                           \
  .size = sizeof(ey_driver_t), .flags = EY_DRIVER_IN_ORDER, .close = close_device,              \
  .allocate = ey_cuda_allocate, .free = ey_cuda_free, .read = ey_cuda_read,                     \
  .write = ey_cuda_write, .load = ey_cuda_load_executable, .unload = ey_cuda_unload_executable, \
  .prepare = ey_cuda_prepare, .discard = ey_cuda_discard, .join = ey_cuda_join,                 \
  .leave = ey_cuda_leave_channel, .perform = ey_cuda_perform, .submit = ey_cuda_submit,         \
  .trim = ey_cuda_trim

const ey_driver_t ey_cuda_driver = {
    .name = "cuda",
    .description = "NVIDIA GPUs, through the CUDA driver",
    .enumerate = enumerate_cuda,
    .open = open_cuda,
    .check_format = ey_cuda_check_format,
    SHARED_FIELDS,
};

const ey_driver_t ey_hip_driver = {
    .name = "hip",
    .description = "AMD GPUs, through ROCm's HIP runtime",
    .enumerate = enumerate_hip,
    .open = open_hip,
    .check_format = ey_hip_check_format,
    SHARED_FIELDS,
};
