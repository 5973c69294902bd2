// Device memory is GPU buffers of its own: one, or several if it exceeds the device's limits. Freed
// memory is kept for a while, since a call that gets the same buffers also keeps its bind groups.
//
// WebGPU cannot use a buffer while it is mapped, so host memory is ordinary memory.
#include <inttypes.h>

#include "runtime/drivers/webgpu/device.h"

#define HOST_ALIGNMENT 64
#define MOST_SPARE_COUNT 64
#define MOST_SPARE_BYTES (256u << 20)
// No device has this much, and asking for it a segment at a time could exhaust the host.
#define LARGEST_ALLOCATION (UINT64_C(1) << 38)

struct ey_webgpu_allocation {
  ey_webgpu_allocation_t *next;
  uint64_t size, address;
  uint64_t used;  // the size that was asked for
  size_t segment_count;
  ey_wgpu_buffer_t *segments[];
};

static void destroy(ey_webgpu_device_t *device, ey_webgpu_allocation_t *allocation) {
  for (size_t i = 0; i < allocation->segment_count; i++)
    ey_wgpu_destroy_buffer(device->gpu, allocation->segments[i]);
  ey_free(device->heap, allocation);
}

// Keeps the latest that fit in these bounds.
static void limit_spares(ey_webgpu_device_t *device, int count, uint64_t bytes) {
  for (ey_webgpu_allocation_t **link = &device->spare, *spare; (spare = *link);) {
    if (count > 0 && spare->size <= bytes) {
      count--, bytes -= spare->size;
      link = &spare->next;
    } else {
      *link = spare->next;
      destroy(device, spare);
    }
  }
}

static ey_status_t create(ey_webgpu_device_t *device, uint64_t size, ey_webgpu_allocation_t **out) {
  size_t count = (size_t)ey_ceil_div((int64_t)size, (int64_t)device->segment_bytes);
  ey_webgpu_allocation_t *allocation =
      ey_allocate(device->heap, 1, sizeof *allocation + count * sizeof(ey_wgpu_buffer_t *));
  if (!allocation) return ey_out_of_memory("a buffer");
  *allocation = (ey_webgpu_allocation_t){NULL, size, device->next_address + EY_WEBGPU_ALIGNMENT};
  ey_status_t status = NULL;
  for (uint64_t done = 0; done < size && !status; done += device->segment_bytes) {
    allocation->segments[allocation->segment_count++] =
        ey_wgpu_create_buffer(device->gpu, EY_MIN(size - done, device->segment_bytes));
    status = ey_wgpu_check(device->gpu);
  }
  if (status) {
    destroy(device, allocation);
    return status;
  }
  device->next_address += size;
  *out = allocation;
  return NULL;
}

static ey_webgpu_allocation_t *take_spare(ey_webgpu_device_t *device, uint64_t size) {
  for (ey_webgpu_allocation_t **link = &device->spare, *spare; (spare = *link);
       link = &spare->next) {
    if (spare->size < size || spare->size > size + size / 8) continue;
    *link = spare->next;
    return spare;
  }
  return NULL;
}

// A failure of earlier work is asked for first, so that it is not taken for a lack of memory.
static ey_status_t create_or_make_room(ey_webgpu_device_t *device, uint64_t size,
                                       ey_webgpu_allocation_t **out) {
  EY_TRY(ey_wgpu_check(device->gpu));
  ey_wgpu_submit(device->gpu);
  ey_status_t status = create(device, size, out);
  if (ey_status_code(status) != EY_RESOURCE_EXHAUSTED || !device->spare) return status;
  ey_status_free(status);
  limit_spares(device, 0, 0);
  return create(device, size, out);
}

ey_status_t ey_webgpu_take_memory(ey_webgpu_device_t *device, uint64_t size, ey_memory_t *out) {
  if (size > LARGEST_ALLOCATION)
    return ey_status_make(EY_RESOURCE_EXHAUSTED, "%" PRIu64 " bytes are too many for WebGPU", size);
  uint64_t padded = ey_align_up(size + EY_MEMORY_PADDING, EY_WEBGPU_ALIGNMENT);
  ey_webgpu_allocation_t *allocation = take_spare(device, padded);
  ey_status_t status = allocation ? NULL : create_or_make_room(device, padded, &allocation);
  if (!allocation) return ey_status_annotate(status, "allocating %" PRIu64 " bytes", size);
  allocation->used = size;
  *out = (ey_memory_t){NULL, allocation->address, allocation};
  return NULL;
}

void ey_webgpu_return_memory(ey_webgpu_device_t *device, const ey_memory_t *memory) {
  ey_webgpu_allocation_t *allocation = memory->native;
  if (!allocation) return;
  allocation->next = device->spare;
  device->spare = allocation;
  limit_spares(device, MOST_SPARE_COUNT, MOST_SPARE_BYTES);
}

uint64_t ey_webgpu_size_of(const ey_memory_t *memory) {
  return ((const ey_webgpu_allocation_t *)memory->native)->used;
}

ey_wgpu_window_t ey_webgpu_window(const ey_webgpu_device_t *device, ey_webgpu_place_t place,
                                  uint64_t size) {
  const ey_webgpu_allocation_t *allocation = place.memory->native;
  uint64_t offset = place.offset % device->segment_bytes;
  return (ey_wgpu_window_t){offset, EY_MIN(size, device->segment_bytes - offset),
                            allocation->segments[place.offset / device->segment_bytes]};
}

static ey_status_t allocate_on_host(ey_allocator_t heap, uint64_t size, ey_memory_t *out) {
  enum { EXTRA = EY_MEMORY_PADDING + HOST_ALIGNMENT };
  void *block = size < SIZE_MAX - EXTRA ? ey_reallocate(heap, NULL, (size_t)size + EXTRA) : NULL;
  if (!block) return ey_out_of_memory("a buffer");
  uintptr_t address = (uintptr_t)ey_align_up((uintptr_t)block, HOST_ALIGNMENT);
  *out = (ey_memory_t){(void *)address, address, block};
  return NULL;
}

ey_status_t ey_webgpu_allocate(void *state, ey_memory_kind_t kind, uint64_t size,
                               ey_memory_t *out) {
  ey_webgpu_device_t *device = state;
  if (kind == EY_MEMORY_HOST) return allocate_on_host(device->heap, size, out);
  ey_mutex_lock(&device->lock);
  ey_status_t status = ey_webgpu_take_memory(device, size, out);
  ey_mutex_unlock(&device->lock);
  return status;
}

void ey_webgpu_free(void *state, ey_memory_kind_t kind, uint64_t size, const ey_memory_t *memory) {
  (void)size;
  ey_webgpu_device_t *device = state;
  if (kind == EY_MEMORY_HOST) {
    ey_free(device->heap, memory->native);
    return;
  }
  ey_mutex_lock(&device->lock);
  ey_webgpu_return_memory(device, memory);
  ey_mutex_unlock(&device->lock);
}

void ey_webgpu_trim(void *state) {
  ey_webgpu_device_t *device = state;
  ey_mutex_lock(&device->lock);
  limit_spares(device, 0, 0);
  ey_mutex_unlock(&device->lock);
}
