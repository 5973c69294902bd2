// Allocates, frees and transfers a CUDA device's memory.
//
// This runs on streams of its own, beside the device's work, since the host has waited for whatever
// used the memory. That stops being so once another library's streams are involved (streams.h), and
// it is then ordered with that work.
#include <inttypes.h>

#include "runtime/drivers/cuda/device.h"

// A call's tokens, counts and flags are small. Keeping their memory saves trips to the driver, and
// taking the lowest address gives a repeated call the same ones, so that its graph can be replayed.
#define SMALL_BYTES 1024

static bool take_spare(ey_cuda_device_t *device, uint64_t *address) {
  ey_mutex_lock(&device->stream_lock);
  uint64_t *spares = device->spare_blocks, *lowest = spares;
  size_t count = device->spare_block_count;
  for (size_t i = 1; i < count; i++)
    if (spares[i] < *lowest) lowest = &spares[i];
  if (count) {
    *address = *lowest;
    *lowest = spares[--device->spare_block_count];
  }
  ey_mutex_unlock(&device->stream_lock);
  return count;
}

static void free_to_pool(const ey_cuda_device_t *device, uint64_t address) {
  device->api->MemFreeAsync(address,
                            device->has_met_other_streams ? device->stream : device->memory_stream);
}

void ey_cuda_free_spare_blocks(ey_cuda_device_t *device) {
  ey_mutex_lock(&device->stream_lock);
  while (device->spare_block_count)
    free_to_pool(device, device->spare_blocks[--device->spare_block_count]);
  ey_mutex_unlock(&device->stream_lock);
}

static ey_status_t allocate_from_pool(ey_cuda_device_t *device, size_t size, uint64_t *address) {
  if (size <= SMALL_BYTES && take_spare(device, address)) return NULL;
  size = EY_MAX(size, SMALL_BYTES);
  if (!ey_cuda_may_return_early(device)) {
    EY_TRY(
        EY_CUDA(device, MemAllocFromPoolAsync, address, size, device->pool, device->memory_stream));
    return EY_CUDA(device, StreamSynchronize, device->memory_stream);
  }
  ey_mutex_lock(&device->stream_lock);
  ey_status_t status =
      EY_CUDA(device, MemAllocFromPoolAsync, address, size, device->pool, device->stream);
  ey_mutex_unlock(&device->stream_lock);
  return status;
}

static ey_status_t allocate_in_context(ey_cuda_device_t *device, ey_memory_kind_t kind, size_t size,
                                       ey_memory_t *out) {
  if (kind == EY_MEMORY_DEVICE)
    return device->pool ? allocate_from_pool(device, size, &out->address)
                        : EY_CUDA(device, MemAlloc, &out->address, size);
  EY_TRY(EY_CUDA(device, MemHostAlloc, &out->host, size, EY_CUDA_MAPPED_PORTABLE_MEMORY));
  out->address = (uintptr_t)out->host;
  return NULL;
}

ey_status_t ey_cuda_allocate(void *state, ey_memory_kind_t kind, uint64_t size, ey_memory_t *out) {
  *out = (ey_memory_t){0};
  if (size > UINT64_C(1) << 48)
    return ey_status_make(EY_RESOURCE_EXHAUSTED, "no device has %" PRIu64 " bytes", size);
  ey_cuda_enter(state);
  ey_status_t status = allocate_in_context(state, kind, size + EY_MEMORY_PADDING, out);
  ey_cuda_leave(state);
  return ey_status_annotate(status, "allocating %" PRIu64 " bytes", size);
}

void ey_cuda_free(void *state, ey_memory_kind_t kind, uint64_t size, const ey_memory_t *memory) {
  ey_cuda_device_t *device = state;
  ey_cuda_enter(device);
  if (kind != EY_MEMORY_DEVICE) {
    device->api->MemFreeHost(memory->host);
  } else if (device->pool) {
    ey_mutex_lock(&device->stream_lock);
    if (size + EY_MEMORY_PADDING <= SMALL_BYTES &&
        device->spare_block_count < EY_COUNT_OF(device->spare_blocks))
      device->spare_blocks[device->spare_block_count++] = memory->address;
    else
      free_to_pool(device, memory->address);
    ey_mutex_unlock(&device->stream_lock);
  } else {
    device->api->MemFree(memory->address);
  }
  ey_cuda_leave(device);
}

// The pool releases only memory whose frees the host has waited for.
void ey_cuda_trim(void *state) {
  ey_cuda_device_t *device = state;
  if (!device->pool) return;
  ey_cuda_enter(device);
  ey_cuda_free_spare_blocks(device);
  device->api->StreamSynchronize(device->memory_stream);
  if (device->has_met_other_streams) device->api->StreamSynchronize(device->own_stream);
  device->api->MemPoolTrimTo(device->pool, 0);
  ey_cuda_leave(device);
}

static ey_status_t copy_after_work(ey_cuda_device_t *device, uint64_t target, uint64_t source,
                                   size_t size) {
  if (device->has_met_other_streams) {
    ey_mutex_lock(&device->stream_lock);
    ey_status_t status = ey_cuda_join_streams(device, device->transfer_stream, device->stream);
    ey_mutex_unlock(&device->stream_lock);
    if (status) return status;
  }
  EY_TRY(EY_CUDA(device, MemcpyAsync, target, source, size, device->transfer_stream));
  return EY_CUDA(device, StreamSynchronize, device->transfer_stream);
}

ey_status_t ey_cuda_transfer(ey_cuda_device_t *device, uint64_t target, uint64_t source,
                             size_t size) {
  if (!size) return NULL;
  ey_cuda_enter(device);
  ey_status_t status = copy_after_work(device, target, source, size);
  ey_cuda_leave(device);
  return status;
}

ey_status_t ey_cuda_read(void *state, const ey_memory_t *memory, uint64_t offset, void *data,
                         size_t size) {
  return ey_cuda_transfer(state, (uintptr_t)data, memory->address + offset, size);
}

ey_status_t ey_cuda_write(void *state, const ey_memory_t *memory, uint64_t offset, const void *data,
                          size_t size) {
  return ey_cuda_transfer(state, memory->address + offset, (uintptr_t)data, size);
}
