#include "runtime/drivers/cuda/streams.h"

#include <string.h>

#include "runtime/drivers/cuda/device.h"
#include "runtime/hal/device.h"

static _Thread_local const ey_cuda_device_t *early_device;

bool ey_cuda_may_return_early(const ey_cuda_device_t *device) { return early_device == device; }

static ey_status_t check_driver(const ey_device_t *device) {
  if (strcmp(device->driver.name, "cuda") == 0) return NULL;
  return ey_status_make(EY_INVALID_ARGUMENT, "'%s' is no CUDA device", device->uri);
}

ey_status_t ey_cuda_join_streams(const ey_cuda_device_t *device, ey_cuda_handle_t later,
                                 ey_cuda_handle_t earlier) {
  if (later == earlier) return NULL;
  EY_TRY(EY_CUDA(device, EventRecord, device->joining_event, earlier));
  return EY_CUDA(device, StreamWaitEvent, later, device->joining_event, 0);
}

static ey_status_t switch_to(ey_cuda_device_t *device, ey_cuda_handle_t stream) {
  EY_TRY(ey_cuda_join_streams(device, stream, device->stream));
  device->stream = stream;
  return NULL;
}

// Another thread may have lent a stream since, and then this one's work may have run there.
static ey_status_t switch_back(ey_cuda_device_t *device, ey_cuda_handle_t stream) {
  if (device->stream != stream) return ey_cuda_join_streams(device, stream, device->stream);
  device->stream = device->own_stream;
  return ey_cuda_join_streams(device, device->own_stream, stream);
}

static ey_status_t hold_stream(ey_cuda_device_t *device, ey_cuda_handle_t stream) {
  return ey_cuda_join_streams(device, stream, device->stream);
}

static ey_status_t hold_device(ey_cuda_device_t *device, ey_cuda_handle_t stream) {
  return ey_cuda_join_streams(device, device->stream, stream);
}

static ey_status_t apply(ey_device_t *owner, uint64_t stream,
                         ey_status_t (*change)(ey_cuda_device_t *, ey_cuda_handle_t)) {
  EY_TRY(check_driver(owner));
  ey_cuda_device_t *device = owner->state;
  ey_cuda_enter(device);
  ey_mutex_lock(&device->launch_lock);
  ey_mutex_lock(&device->stream_lock);
  device->has_met_other_streams = true;
  ey_status_t status = change(device, (ey_cuda_handle_t)(uintptr_t)stream);
  ey_mutex_unlock(&device->stream_lock);
  ey_mutex_unlock(&device->launch_lock);
  ey_cuda_leave(device);
  return status;
}

ey_status_t ey_cuda_borrow_stream(ey_device_t *device, uint64_t stream, bool returns_early) {
  EY_TRY(apply(device, stream, switch_to));
  early_device = returns_early ? device->state : NULL;
  return NULL;
}

ey_status_t ey_cuda_return_stream(ey_device_t *device, uint64_t stream) {
  early_device = NULL;
  return apply(device, stream, switch_back);
}

ey_status_t ey_cuda_order_stream(ey_device_t *device, uint64_t stream, bool stream_waits) {
  return apply(device, stream, stream_waits ? hold_stream : hold_device);
}

ey_status_t ey_cuda_copy(ey_device_t *device, uint64_t target, uint64_t source, size_t size) {
  EY_TRY(check_driver(device));
  return ey_cuda_transfer(device->state, target, source, size);
}
