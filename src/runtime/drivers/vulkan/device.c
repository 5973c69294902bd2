// `vulkan`: finding and opening devices.
#include "runtime/drivers/vulkan/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/drivers/drivers.h"

enum { MAX_DEVICES = 32 };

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
    const char *missing = ey_vulkan_lacking(devices[i]);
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
static int score(VkPhysicalDevice physical) {
  VkPhysicalDeviceProperties properties;
  ey_vk.GetPhysicalDeviceProperties(physical, &properties);
  if (ey_vulkan_lacking(physical)) return 0;
  return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 3
         : properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU        ? 1
                                                                       : 2;
}

static ey_status_t choose_device(const ey_device_request_t *request, VkPhysicalDevice *out) {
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
    if (score(devices[i]) > score(devices[chosen])) chosen = i;
  *out = devices[chosen];
  return NULL;
}

static ey_status_t read_options(const ey_device_request_t *request, ey_vulkan_device_t *device,
                                ey_vulkan_wishes_t *wishes) {
  for (size_t i = 0; i < request->option_count; i++) {
    const char *key = request->options[i].key, *value = request->options[i].value;
    char *end;
    long number = strtol(value, &end, 10);
    bool is_number = *value && !*end && number >= 0;
    if (is_number && number <= 1 && !strcmp(key, "matrices"))
      wishes->matrices = (int)number;
    else if (is_number && number <= 1 && !strcmp(key, "fragments"))
      wishes->fragments = (int)number;
    else if (is_number && !strcmp(key, "slice"))
      device->slice = (uint32_t)EY_MIN(number, EY_VULKAN_SAFE_ITERATIONS);
    else
      return ey_status_make(
          EY_INVALID_ARGUMENT,
          "'%s=%s' is no option; there are matrices=0|1, fragments=0|1 and slice=ITERATIONS", key,
          value);
  }
  return NULL;
}

static ey_status_t set_up(const ey_device_request_t *request, ey_vulkan_device_t *device) {
  ey_vulkan_wishes_t wishes = {-1, -1};
  EY_TRY(read_options(request, device, &wishes));
  EY_TRY(choose_device(request, &device->physical));
  EY_TRY(ey_vulkan_create_device(device, wishes));
  EY_TRY(ey_vulkan_create_queue(device));
  VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(ey_vulkan_push_t)};
  VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                       .pushConstantRangeCount = 1, .pPushConstantRanges = &range};
  EY_TRY(EY_VK(CreatePipelineLayout, device->handle, &layout, NULL, &device->layout));
  return ey_host_emulation_create(device->heap, &device->host);
}

static void close_device(void *state) {
  ey_vulkan_device_t *device = state;
  ey_work_queue_stop(&device->stream);
  if (device->host) ey_host_emulation_destroy(device->host);
  if (device->handle) {
    ey_vulkan_free_unused_blocks(device);
    ey_vk.DestroyPipelineLayout(device->handle, device->layout, NULL);
    ey_vk.DestroySemaphore(device->handle, device->timeline, NULL);
    ey_vk.DestroyCommandPool(device->handle, device->pool, NULL);
    ey_vk.DestroyDevice(device->handle, NULL);
  }
  ey_mutex_destroy(&device->lock);
  ey_mutex_destroy(&device->memory_lock);
  ey_free(device->heap, device);
}

static ey_status_t open_device(const ey_device_request_t *request, void **state) {
  ey_vulkan_device_t *device = *state = ey_allocate(request->heap, 1, sizeof *device);
  if (!device) return ey_out_of_memory("a device");
  device->heap = request->heap;
  ey_mutex_initialize(&device->lock);
  ey_mutex_initialize(&device->memory_lock);
  ey_work_queue_initialize(&device->stream, 1, ey_vulkan_perform, device);
  ey_status_t status = set_up(request, device);
  if (status) close_device(device);
  return status;
}

static ey_status_t submit(void *state, ey_operation_t *operation) {
  ey_vulkan_device_t *device = state;
  return operation->kind == EY_OPERATION_EXECUTE
             ? ey_work_queue_submit(&device->stream, operation)
             : ey_host_emulation_submit(device->host, operation);
}

static void trim(void *state) {
  ey_vulkan_device_t *device = state;
  ey_mutex_lock(&device->memory_lock);
  ey_vulkan_free_unused_blocks(device);
  ey_mutex_unlock(&device->memory_lock);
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
    .perform = ey_vulkan_perform,
    .submit = submit,
    .trim = trim,
};
