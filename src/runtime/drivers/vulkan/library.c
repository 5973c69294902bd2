#include "runtime/drivers/vulkan/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

ey_vulkan_library_t ey_vk;
static char load_failure[256];

static void find(void *library, const char *name, void *function) {
  void *symbol = dlsym(library, name);
  memcpy(function, &symbol, sizeof symbol);
  if (!symbol)
    snprintf(load_failure, sizeof load_failure, "libvulkan lacks %s; Vulkan 1.2 is needed", name);
}

static void load(void) {
  void *library = dlopen("libvulkan.so.1", RTLD_NOW);
  if (!library) {
    snprintf(load_failure, sizeof load_failure, "no Vulkan loader was found: %s", dlerror());
    return;
  }
#define FIND(name) find(library, "vk" #name, &ey_vk.name);
  EY_VULKAN_FUNCTIONS(FIND)
#undef FIND
  VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "eyrie",
                                   .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                               .pApplicationInfo = &application};
  VkResult result = *load_failure ? VK_SUCCESS : ey_vk.CreateInstance(&info, NULL, &ey_vk.instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
    snprintf(load_failure, sizeof load_failure,
             "no Vulkan driver is installed; Debian's open ones are in mesa-vulkan-drivers");
  else if (result)
    snprintf(load_failure, sizeof load_failure, "no Vulkan driver started (error %d)", result);
}

ey_status_t ey_vulkan_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return *load_failure ? ey_status_make(EY_UNAVAILABLE, "%s", load_failure) : NULL;
}

ey_status_t ey_vulkan_status(VkResult result, const char *function) {
  switch (result) {
    case VK_SUCCESS:
    case VK_INCOMPLETE: return NULL;
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
      return ey_status_make(EY_RESOURCE_EXHAUSTED, "%s ran out of memory", function);
    case VK_ERROR_DEVICE_LOST:
      return ey_status_make(EY_DATA_LOSS, "the Vulkan device is lost (%s)", function);
    default: return ey_status_make(EY_INTERNAL, "%s failed with error %d", function, result);
  }
}
