// `vulkan`: finding and opening devices.
#include "runtime/drivers/vulkan/device.h"

#include <stdio.h>
#include <stdlib.h>

#include "format/vulkan_executable.h"
#include "runtime/drivers/drivers.h"

enum { MAX_DEVICES = 32, MAX_FAMILIES = 16 };

typedef struct {
  VkPhysicalDeviceFeatures2 core;
  VkPhysicalDeviceVulkan11Features first;
  VkPhysicalDeviceVulkan12Features second;
} features_t;

static void chain(features_t *features) {
  *features =
      (features_t){{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &features->first},
                   {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &features->second},
                   {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES}};
}

// The first thing that kernels need and the device lacks, or NULL.
static const char *lacking(VkPhysicalDevice physical, features_t *features) {
  VkPhysicalDeviceProperties properties;
  ey_vk.GetPhysicalDeviceProperties(physical, &properties);
  if (properties.apiVersion < VK_API_VERSION_1_2) return "Vulkan 1.2";
  chain(features);
  ey_vk.GetPhysicalDeviceFeatures2(physical, &features->core);
  if (!features->core.features.shaderInt64) return "shaderInt64";
  if (!features->first.storageBuffer16BitAccess) return "storageBuffer16BitAccess";
  if (!features->second.storageBuffer8BitAccess) return "storageBuffer8BitAccess";
  if (!features->second.bufferDeviceAddress) return "bufferDeviceAddress";
  return features->second.timelineSemaphore ? NULL : "timelineSemaphore";
}

static ey_status_t list_devices(VkPhysicalDevice *devices, uint32_t *count) {
  EY_TRY(ey_vulkan_load());
  *count = MAX_DEVICES;
  return EY_VK(EnumeratePhysicalDevices, ey_vk.instance, count, devices);
}

static ey_status_t enumerate(ey_device_visitor_t visit, void *user) {
  VkPhysicalDevice devices[MAX_DEVICES];
  uint32_t count;
  EY_TRY(list_devices(devices, &count));
  for (uint32_t i = 0; i < count; i++) {
    VkPhysicalDeviceProperties properties;
    ey_vk.GetPhysicalDeviceProperties(devices[i], &properties);
    const char *missing = lacking(devices[i], &(features_t){0});
    char path[16], details[128];
    snprintf(path, sizeof path, "%u", i);
    snprintf(details, sizeof details, "Vulkan %u.%u%s%s",
             VK_API_VERSION_MAJOR(properties.apiVersion),
             VK_API_VERSION_MINOR(properties.apiVersion), missing ? "; unusable without " : "",
             missing ? missing : "");
    visit(user, path, properties.deviceName, details);
  }
  return NULL;
}

// Real hardware that can be used comes before a software device.
static int merit(VkPhysicalDevice physical) {
  VkPhysicalDeviceProperties properties;
  ey_vk.GetPhysicalDeviceProperties(physical, &properties);
  if (lacking(physical, &(features_t){0})) return 0;
  return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 3
         : properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU        ? 1
                                                                       : 2;
}

static ey_status_t choose_device(const ey_device_request_t *request, VkPhysicalDevice *out) {
  if (request->option_count)
    return ey_status_make(EY_INVALID_ARGUMENT, "the vulkan driver has no option '%s'",
                          request->options[0].key);
  VkPhysicalDevice devices[MAX_DEVICES];
  uint32_t count;
  EY_TRY(list_devices(devices, &count));
  if (!count) return ey_status_make(EY_UNAVAILABLE, "there is no Vulkan device");
  char *end;
  unsigned long chosen = strtoul(request->path, &end, 10);
  if (*end || chosen >= count)
    return ey_status_make(EY_NOT_FOUND, "there is no Vulkan device '%s'; they are numbered 0 to %u",
                          request->path, count - 1);
  for (uint32_t i = 1; !*request->path && i < count; i++)
    if (merit(devices[i]) > merit(devices[chosen])) chosen = i;
  *out = devices[chosen];
  return NULL;
}

static ey_status_t create_device(ey_vulkan_device_t *device, uint32_t *family) {
  features_t offered, wanted;
  const char *missing = lacking(device->physical, &offered);
  if (missing) return ey_status_make(EY_UNAVAILABLE, "the Vulkan device lacks %s", missing);
  chain(&wanted);
  wanted.core.features.shaderInt64 = wanted.first.storageBuffer16BitAccess = VK_TRUE;
  wanted.second.storageBuffer8BitAccess = wanted.second.bufferDeviceAddress =
      wanted.second.timelineSemaphore = VK_TRUE;
  wanted.core.features.shaderFloat64 = offered.core.features.shaderFloat64;
  device->has_f64 = offered.core.features.shaderFloat64;

  VkQueueFamilyProperties families[MAX_FAMILIES];
  uint32_t count = MAX_FAMILIES;
  ey_vk.GetPhysicalDeviceQueueFamilyProperties(device->physical, &count, families);
  while (*family < count && !(families[*family].queueFlags & VK_QUEUE_COMPUTE_BIT)) ++*family;
  if (*family == count)
    return ey_status_make(EY_UNAVAILABLE, "the Vulkan device has no compute queue");
  device->has_timestamps = families[*family].timestampValidBits != 0;
  VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = *family, .queueCount = 1,
                                   .pQueuePriorities = &(float){1}};
  VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &wanted.core,
                             .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue};
  return EY_VK(CreateDevice, device->physical, &info, NULL, &device->handle);
}

static ey_status_t create_queue(ey_vulkan_device_t *device, uint32_t family) {
  ey_vk.GetDeviceQueue(device->handle, family, 0, &device->queue);
  VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                  VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, family};
  EY_TRY(EY_VK(CreateCommandPool, device->handle, &pool, NULL, &device->pool));
  VkCommandBufferAllocateInfo commands = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                          .commandPool = device->pool, .commandBufferCount = 1};
  EY_TRY(EY_VK(AllocateCommandBuffers, device->handle, &commands, &device->one_time));
  VkSemaphoreTypeCreateInfo type = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                    .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  VkSemaphoreCreateInfo semaphore = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
  return EY_VK(CreateSemaphore, device->handle, &semaphore, NULL, &device->timeline);
}

static ey_status_t set_up(const ey_device_request_t *request, ey_vulkan_device_t *device) {
  EY_TRY(choose_device(request, &device->physical));
  VkPhysicalDeviceProperties properties;
  ey_vk.GetPhysicalDeviceProperties(device->physical, &properties);
  device->limits = properties.limits;
  ey_vk.GetPhysicalDeviceMemoryProperties(device->physical, &device->memories);
  uint32_t family = 0;
  EY_TRY(create_device(device, &family));
  EY_TRY(create_queue(device, family));
  VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(ey_vulkan_push_t)};
  VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                       .pushConstantRangeCount = 1, .pPushConstantRanges = &range};
  EY_TRY(EY_VK(CreatePipelineLayout, device->handle, &layout, NULL, &device->layout));
  return ey_host_emulation_create(device->heap, &device->host);
}

static void close_device(void *state) {
  ey_vulkan_device_t *device = state;
  ey_runners_stop(&device->stream);
  if (device->host) ey_host_emulation_destroy(device->host);
  if (device->handle) {
    ey_vulkan_free(device, EY_MEMORY_HOST, device->staging_size, &device->staging);
    ey_vk.DestroyPipelineLayout(device->handle, device->layout, NULL);
    ey_vk.DestroySemaphore(device->handle, device->timeline, NULL);
    ey_vk.DestroyCommandPool(device->handle, device->pool, NULL);
    ey_vk.DestroyDevice(device->handle, NULL);
  }
  pthread_mutex_destroy(&device->lock);
  ey_free(device->heap, device);
}

static ey_status_t open_device(const ey_device_request_t *request, void **state) {
  ey_vulkan_device_t *device = *state = ey_allocate(request->heap, 1, sizeof *device);
  if (!device) return ey_out_of_memory("a device");
  device->heap = request->heap;
  pthread_mutex_init(&device->lock, NULL);
  ey_runners_initialize(&device->stream, 1, ey_vulkan_perform, device);
  ey_status_t status = set_up(request, device);
  if (status) close_device(device);
  return status;
}

static ey_status_t submit(void *state, ey_operation_t *operation) {
  ey_vulkan_device_t *device = state;
  return operation->kind == EY_OPERATION_EXECUTE
             ? ey_runners_submit(&device->stream, operation)
             : ey_host_emulation_submit(device->host, operation);
}

const ey_driver_t ey_vulkan_driver = {
    .size = sizeof(ey_driver_t),
    .name = "vulkan",
    .description = "GPUs of any maker, through Vulkan 1.2",
    .flags = EY_DRIVER_IN_ORDER,
    .enumerate = enumerate,
    .open = open_device,
    .close = close_device,
    .allocate = ey_vulkan_allocate,
    .free = ey_vulkan_free,
    .read = ey_vulkan_read,
    .write = ey_vulkan_write,
    .check_format = ey_vulkan_check_format,
    .load = ey_vulkan_load_executable,
    .unload = ey_vulkan_unload_executable,
    .prepare = ey_vulkan_prepare,
    .discard = ey_vulkan_discard,
    .submit = submit,
};
