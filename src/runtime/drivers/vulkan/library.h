// The Vulkan loader, opened when it is first needed, with the one instance that all devices share.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "base/status.h"

// clang-format off
#define EY_VULKAN_FUNCTIONS(X)                                                                    \
  X(CreateInstance) X(EnumeratePhysicalDevices) X(GetPhysicalDeviceProperties)                    \
  X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties)                              \
  X(GetPhysicalDeviceQueueFamilyProperties) X(CreateDevice) X(DestroyDevice) X(GetDeviceQueue)    \
  X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(AllocateMemory) X(FreeMemory) \
  X(BindBufferMemory) X(MapMemory) X(GetBufferDeviceAddress) X(CreateShaderModule)                \
  X(DestroyShaderModule) X(CreatePipelineLayout) X(DestroyPipelineLayout)                         \
  X(CreateComputePipelines) X(DestroyPipeline) X(CreateCommandPool) X(DestroyCommandPool)         \
  X(AllocateCommandBuffers) X(FreeCommandBuffers) X(BeginCommandBuffer) X(EndCommandBuffer)       \
  X(CmdBindPipeline) X(CmdPushConstants) X(CmdDispatch) X(CmdDispatchIndirect) X(CmdCopyBuffer)   \
  X(CmdFillBuffer) X(CmdPipelineBarrier) X(CreateQueryPool) X(DestroyQueryPool)                   \
  X(CmdResetQueryPool) X(CmdWriteTimestamp) X(GetQueryPoolResults) X(CreateSemaphore)             \
  X(DestroySemaphore) X(QueueSubmit) X(WaitSemaphores) X(GetInstanceProcAddr)                     \
  X(GetPhysicalDeviceProperties2) X(EnumerateDeviceExtensionProperties)                          \
  X(GetSemaphoreCounterValue)
// clang-format on

typedef struct {
#define EY_DECLARE(name) PFN_vk##name name;
  EY_VULKAN_FUNCTIONS(EY_DECLARE)
#undef EY_DECLARE
  VkInstance instance;
} ey_vulkan_library_t;

// Valid once ey_vulkan_load has succeeded.
extern ey_vulkan_library_t ey_vk;

ey_status_t ey_vulkan_load(void);
ey_status_t ey_vulkan_status(VkResult result, const char *function);
#define EY_VK(function, ...) ey_vulkan_status(ey_vk.function(__VA_ARGS__), "vk" #function)
