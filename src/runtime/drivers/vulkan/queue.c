// The device's one queue: running a recording on it, and immediate transfers.
#include <string.h>

#include "base/os/thread.h"
#include "runtime/drivers/vulkan/device.h"

#define LARGEST_TRANSFER (1u << 24)
// Waking from a sleep takes tens of microseconds, which is much beside a run shorter than this.
// A software device needs the processor for itself.
#define SPIN_NS 5000000
#define ANY_STAGE                                                          \
  (VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT | \
   VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT)
#define ANY_ACCESS (VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT)

ey_status_t ey_vulkan_create_queue(ey_vulkan_device_t *device) {
  ey_vk.GetDeviceQueue(device->handle, device->family, 0, &device->queue);
  VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                  VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, device->family};
  EY_TRY(EY_VK(CreateCommandPool, device->handle, &pool, NULL, &device->pool));
  VkCommandBufferAllocateInfo commands = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                          .commandPool = device->pool, .commandBufferCount = 1};
  EY_TRY(EY_VK(AllocateCommandBuffers, device->handle, &commands, &device->one_time));
  VkSemaphoreTypeCreateInfo type = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                    .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  VkSemaphoreCreateInfo semaphore = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
  return EY_VK(CreateSemaphore, device->handle, &semaphore, NULL, &device->timeline);
}

static void order(VkCommandBuffer commands, VkPipelineStageFlags before, VkAccessFlags written,
                  VkPipelineStageFlags after, VkAccessFlags used) {
  VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, written, used};
  ey_vk.CmdPipelineBarrier(commands, before, after, 0, 1, &memory, 0, NULL, 0, NULL);
}

// A wider barrier makes real devices flush more of their caches.
void ey_vulkan_barrier(VkCommandBuffer commands, bool is_between_kernels) {
  if (is_between_kernels)
    order(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_WRITE_BIT,
          VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
          VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
  else
    order(commands, ANY_STAGE, VK_ACCESS_MEMORY_WRITE_BIT, ANY_STAGE, ANY_ACCESS);
}

ey_status_t ey_vulkan_begin(VkCommandBuffer commands) {
  EY_TRY(EY_VK(BeginCommandBuffer, commands,
               &(VkCommandBufferBeginInfo){VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO}));
  ey_vulkan_barrier(commands, false);
  return NULL;
}

void ey_vulkan_copy(VkCommandBuffer commands, ey_vulkan_place_t source, ey_vulkan_place_t target,
                    uint64_t size) {
  VkBufferCopy region = {source.offset, target.offset, size};
  if (size) ey_vk.CmdCopyBuffer(commands, source.buffer, target.buffer, 1, &region);
}

ey_status_t ey_vulkan_end(VkCommandBuffer commands) {
  order(commands, ANY_STAGE, VK_ACCESS_MEMORY_WRITE_BIT, VK_PIPELINE_STAGE_HOST_BIT,
        VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
  return EY_VK(EndCommandBuffer, commands);
}

ey_status_t ey_vulkan_record_alone(const ey_vulkan_device_t *device, VkPipeline pipeline,
                                   ey_vulkan_push_t push, uint32_t workgroups) {
  VkCommandBuffer commands = device->one_time;
  EY_TRY(ey_vulkan_begin(commands));
  ey_vk.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  ey_vk.CmdPushConstants(commands, device->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof push,
                         &push);
  ey_vk.CmdDispatch(commands, workgroups, 1, 1);
  return ey_vulkan_end(commands);
}

ey_status_t ey_vulkan_run(ey_vulkan_device_t *device, VkCommandBuffer commands) {
  uint64_t value = ++device->submitted;
  VkTimelineSemaphoreSubmitInfo values = {VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                          .signalSemaphoreValueCount = 1,
                                          .pSignalSemaphoreValues = &value};
  VkSubmitInfo submission = {VK_STRUCTURE_TYPE_SUBMIT_INFO, &values,
                             .commandBufferCount = 1,       .pCommandBuffers = &commands,
                             .signalSemaphoreCount = 1,     .pSignalSemaphores = &device->timeline};
  EY_TRY(EY_VK(QueueSubmit, device->queue, 1, &submission, VK_NULL_HANDLE));
  VkSemaphoreWaitInfo wait = {VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, .semaphoreCount = 1,
                              .pSemaphores = &device->timeline, .pValues = &value};
  for (ey_spinner_t spinner = {0}; !device->is_software && ey_spin(&spinner, SPIN_NS);) {
    uint64_t reached;
    EY_TRY(EY_VK(GetSemaphoreCounterValue, device->handle, device->timeline, &reached));
    if (reached >= value) return NULL;
  }
  return EY_VK(WaitSemaphores, device->handle, &wait, UINT64_MAX);
}

static ey_status_t copy_now(ey_vulkan_device_t *device, ey_vulkan_place_t source,
                            ey_vulkan_place_t target, uint64_t size) {
  ey_mutex_lock(&device->lock);
  ey_status_t status = ey_vulkan_begin(device->one_time);
  if (!status) {
    ey_vulkan_copy(device->one_time, source, target, size);
    status = ey_vulkan_end(device->one_time);
  }
  if (!status) status = ey_vulkan_run(device, device->one_time);
  ey_mutex_unlock(&device->lock);
  return status;
}

static ey_status_t transfer(ey_vulkan_device_t *device, const ey_memory_t *memory, uint64_t offset,
                            char *data, size_t size, bool is_write) {
  if (!size) return NULL;
  ey_memory_t staging;
  EY_TRY(ey_vulkan_allocate(device, EY_MEMORY_HOST, EY_MIN(size, LARGEST_TRANSFER), &staging));
  ey_status_t status = NULL;
  for (size_t done = 0; done < size && !status; done += LARGEST_TRANSFER) {
    size_t piece = EY_MIN(size - done, LARGEST_TRANSFER);
    ey_vulkan_place_t near = ey_vulkan_place(&staging, 0),
                      far = ey_vulkan_place(memory, offset + done);
    if (is_write) memcpy(staging.host, data + done, piece);
    status = is_write ? copy_now(device, near, far, piece) : copy_now(device, far, near, piece);
    if (!is_write) memcpy(data + done, staging.host, piece);
  }
  ey_vulkan_free(device, EY_MEMORY_HOST, 0, &staging);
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
