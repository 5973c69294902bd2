// Vulkan memory, and immediate transfers to and from it.
#include <string.h>

#include "runtime/drivers/vulkan/device.h"

#define LEAST_STAGING (1u << 16)
#define LARGEST_TRANSFER (1u << 24)

static int find_type(const ey_vulkan_device_t *device, uint32_t allowed,
                     VkMemoryPropertyFlags needed) {
  for (uint32_t i = 0; i < device->memories.memoryTypeCount; i++)
    if ((allowed >> i & 1) && (device->memories.memoryTypes[i].propertyFlags & needed) == needed)
      return (int)i;
  return -1;
}

static int choose_type(const ey_vulkan_device_t *device, uint32_t allowed, ey_memory_kind_t kind) {
  if (kind == EY_MEMORY_DEVICE)
    return find_type(device, allowed, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
  VkMemoryPropertyFlags mappable =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  int cached = find_type(device, allowed, mappable | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
  return cached >= 0 ? cached : find_type(device, allowed, mappable);
}

static ey_status_t create(ey_vulkan_device_t *device, ey_memory_kind_t kind, uint64_t size,
                          ey_memory_t *out) {
  ey_vulkan_allocation_t *allocation = out->native;
  VkBufferCreateInfo buffer = {
      VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = size + EY_MEMORY_PADDING,
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
               VK_BUFFER_USAGE_TRANSFER_DST_BIT | VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT |
               VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
  uint64_t largest_heap = 0;
  for (uint32_t i = 0; i < device->memories.memoryHeapCount; i++)
    largest_heap = EY_MAX(largest_heap, device->memories.memoryHeaps[i].size);
  if (size >= largest_heap)
    return ey_status_make(EY_RESOURCE_EXHAUSTED, "%llu bytes are more than the Vulkan device has",
                          (unsigned long long)size);
  EY_TRY(EY_VK(CreateBuffer, device->handle, &buffer, NULL, &allocation->buffer));
  VkMemoryRequirements requirements;
  ey_vk.GetBufferMemoryRequirements(device->handle, allocation->buffer, &requirements);
  int type = choose_type(device, requirements.memoryTypeBits, kind);
  if (type < 0) return ey_status_make(EY_UNAVAILABLE, "the Vulkan device has no suitable memory");
  VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, NULL,
                                     VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo memory = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, requirements.size,
                                 (uint32_t)type};
  EY_TRY(EY_VK(AllocateMemory, device->handle, &memory, NULL, &allocation->memory));
  EY_TRY(EY_VK(BindBufferMemory, device->handle, allocation->buffer, allocation->memory, 0));
  VkBufferDeviceAddressInfo address = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, NULL,
                                       allocation->buffer};
  out->address = ey_vk.GetBufferDeviceAddress(device->handle, &address);
  if (kind == EY_MEMORY_DEVICE) return NULL;
  return EY_VK(MapMemory, device->handle, allocation->memory, 0, VK_WHOLE_SIZE, 0, &out->host);
}

ey_status_t ey_vulkan_allocate(void *state, ey_memory_kind_t kind, uint64_t size,
                               ey_memory_t *out) {
  ey_vulkan_device_t *device = state;
  ey_memory_t memory = {.native = ey_allocate(device->heap, 1, sizeof(ey_vulkan_allocation_t))};
  if (!memory.native) return ey_out_of_memory("a buffer");
  ey_status_t status = create(device, kind, size, &memory);
  if (status)
    ey_vulkan_free(device, kind, size, &memory);
  else
    *out = memory;
  return status;
}

void ey_vulkan_free(void *state, ey_memory_kind_t kind, uint64_t size, const ey_memory_t *memory) {
  (void)kind, (void)size;
  ey_vulkan_device_t *device = state;
  ey_vulkan_allocation_t *allocation = memory->native;
  if (!allocation) return;
  ey_vk.DestroyBuffer(device->handle, allocation->buffer, NULL);
  ey_vk.FreeMemory(device->handle, allocation->memory, NULL);
  ey_free(device->heap, allocation);
}

ey_status_t ey_vulkan_reserve_staging(ey_vulkan_device_t *device, uint64_t size) {
  if (device->staging.native && size <= device->staging_size) return NULL;
  ey_vulkan_free(device, EY_MEMORY_HOST, device->staging_size, &device->staging);
  device->staging = (ey_memory_t){0};
  device->staging_size = EY_MAX(2 * size, LEAST_STAGING);
  return ey_vulkan_allocate(device, EY_MEMORY_HOST, device->staging_size, &device->staging);
}

static ey_status_t transfer_piece(ey_vulkan_device_t *device, VkBuffer buffer, uint64_t offset,
                                  char *data, size_t size, bool is_write) {
  EY_TRY(ey_vulkan_reserve_staging(device, size));
  VkBuffer staging = ey_vulkan_buffer(&device->staging);
  if (is_write) memcpy(device->staging.host, data, size);
  EY_TRY(ey_vulkan_begin(device->one_time));
  if (is_write)
    ey_vk.CmdCopyBuffer(device->one_time, staging, buffer, 1, &(VkBufferCopy){0, offset, size});
  else
    ey_vk.CmdCopyBuffer(device->one_time, buffer, staging, 1, &(VkBufferCopy){offset, 0, size});
  EY_TRY(ey_vulkan_end(device->one_time));
  EY_TRY(ey_vulkan_run(device, device->one_time));
  if (!is_write) memcpy(data, device->staging.host, size);
  return NULL;
}

static ey_status_t transfer(ey_vulkan_device_t *device, const ey_memory_t *memory, uint64_t offset,
                            char *data, size_t size, bool is_write) {
  ey_status_t status = NULL;
  pthread_mutex_lock(&device->lock);
  for (size_t done = 0; done < size && !status; done += LARGEST_TRANSFER)
    status = transfer_piece(device, ey_vulkan_buffer(memory), offset + done, data + done,
                            EY_MIN(size - done, LARGEST_TRANSFER), is_write);
  pthread_mutex_unlock(&device->lock);
  return status;
}

ey_status_t ey_vulkan_read(void *state, const ey_memory_t *memory, uint64_t offset, void *data,
                           size_t size) {
  return transfer(state, memory, offset, data, size, false);
}

ey_status_t ey_vulkan_write(void *state, const ey_memory_t *memory, uint64_t offset,
                            const void *data, size_t size) {
  return transfer(state, memory, offset, (void *)data, size, true);
}
