// What the files of the `vulkan` driver share.
#ifndef EY_RUNTIME_DRIVERS_VULKAN_DEVICE_H
#define EY_RUNTIME_DRIVERS_VULKAN_DEVICE_H

#include "base/memory.h"
#include "runtime/drivers/vulkan/library.h"
#include "runtime/hal/runners.h"

typedef struct {
  VkBuffer buffer;
  VkDeviceMemory memory;
} ey_vulkan_allocation_t;

typedef struct {
  ey_allocator_t heap;
  VkPhysicalDevice physical;
  VkPhysicalDeviceLimits limits;
  VkPhysicalDeviceMemoryProperties memories;
  bool has_f64, has_timestamps;
  VkDevice handle;
  VkPipelineLayout layout;
  ey_runners_t stream;
  ey_host_emulation_t *host;

  // One submission runs at a time. The lock is held while it is recorded and until it has ended.
  pthread_mutex_t lock;
  VkQueue queue;
  VkCommandPool pool;
  VkCommandBuffer one_time;
  VkSemaphore timeline;
  uint64_t submitted;
  ey_memory_t staging;  // host memory for transfers, and for what one-time commands carry
  uint64_t staging_size;
} ey_vulkan_device_t;

typedef struct {
  size_t count;
  VkPipeline pipelines[];
} ey_vulkan_executable_t;

static inline VkBuffer ey_vulkan_buffer(const ey_memory_t *memory) {
  return memory->native ? ((const ey_vulkan_allocation_t *)memory->native)->buffer : VK_NULL_HANDLE;
}

// The driver's functions: see eyrie/driver.h.
ey_status_t ey_vulkan_allocate(void *state, ey_memory_kind_t kind, uint64_t size, ey_memory_t *out);
void ey_vulkan_free(void *state, ey_memory_kind_t kind, uint64_t size, const ey_memory_t *memory);
ey_status_t ey_vulkan_read(void *state, const ey_memory_t *memory, uint64_t offset, void *data,
                           size_t size);
ey_status_t ey_vulkan_write(void *state, const ey_memory_t *memory, uint64_t offset,
                            const void *data, size_t size);
ey_status_t ey_vulkan_check_format(void *state, const char *format, const char *features);
ey_status_t ey_vulkan_load_executable(void *state, const ey_executable_info_t *info, void **native);
void ey_vulkan_unload_executable(void *state, void *native);
ey_status_t ey_vulkan_prepare(void *state, const ey_command_t *commands, size_t count,
                              void **native);
void ey_vulkan_discard(void *state, void *native);
ey_status_t ey_vulkan_perform(void *state, const ey_operation_t *operation);

// These need the lock.
ey_status_t ey_vulkan_reserve_staging(ey_vulkan_device_t *device, uint64_t size);
// Starts a recording that comes after all earlier work.
ey_status_t ey_vulkan_begin(VkCommandBuffer commands);
// Orders what is recorded next after what has been.
void ey_vulkan_barrier(VkCommandBuffer commands);
ey_status_t ey_vulkan_end(VkCommandBuffer commands);
ey_status_t ey_vulkan_run(ey_vulkan_device_t *device, VkCommandBuffer commands);

#endif  // EY_RUNTIME_DRIVERS_VULKAN_DEVICE_H
