// Loads wgpu-native or Dawn, and creates the instance.
#include "runtime/drivers/webgpu/library.h"

#include <string.h>

#include "base/os/library.h"

ey_wgpu_library_t ey_wgpu;

#define SYMBOL(result, name, ...) "wgpu" #name "\0"

static ey_status_t create_instance(void);

static const char *const files[] = {"libwgpu_native.so", "libwebgpu_dawn.so", NULL};
static ey_library_t library = {"WebGPU", "EYRIE_WEBGPU_LIBRARY", files, EY_WGPU_FUNCTIONS(SYMBOL, ),
                               &ey_wgpu, create_instance};

static void find_optional(void *function, const char *name) {
  memcpy(function, &(void *){ey_library_symbol(&library, name)}, sizeof(void *));
}

static ey_status_t create_instance(void) {
  find_optional(&ey_wgpu.DevicePoll, "wgpuDevicePoll");
  find_optional(&ey_wgpu.QueueGetTimestampPeriod, "wgpuQueueGetTimestampPeriod");
  find_optional(&ey_wgpu.DeviceCreateShaderModuleTrusted, "wgpuDeviceCreateShaderModuleTrusted");
  // wgpu-native would also start OpenGL, which falls short of WebGPU's limits.
  ey_wgpu_instance_extras_t extras = {{NULL, EY_WGPU_NATIVE_INSTANCE_EXTRAS},
                                      EY_WGPU_NATIVE_PRIMARY_BACKENDS};
  ey_wgpu.instance =
      ey_wgpu.CreateInstance(&(ey_wgpu_instance_descriptor_t){ey_wgpu.DevicePoll ? &extras : NULL});
  return ey_wgpu.instance ? NULL : ey_status_make(EY_UNAVAILABLE, "WebGPU did not start");
}

ey_status_t ey_wgpu_load(void) { return ey_library_load(&library); }
