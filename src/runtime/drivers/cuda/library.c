// Loads libcuda, and turns its result codes into statuses.
#include "runtime/drivers/cuda/library.h"

#include <stdio.h>

#include "base/os/library.h"

enum {
  OUT_OF_MEMORY = 2,
  INVALID_IMAGE = 200,  // as a cubin from a later toolkit is
  NO_BINARY_FOR_GPU = 209,
  UNSUPPORTED_PTX_VERSION = 222,
  FIRST_DEVICE_FAILURE = 700,
  LAST_DEVICE_FAILURE = 719,
  TOO_FEW_RESOURCES = 701,
};

static const char *describe(const ey_cuda_api_t *api, int result) {
  const char *text = NULL;
  api->GetErrorString(result, &text);
  return text ? text : "unknown error";
}

ey_status_t ey_cuda_start(const ey_cuda_api_t *api) {
  int result = api->Init(0);
  if (!result) return NULL;
  return ey_status_make(EY_UNAVAILABLE, "%s did not start: %s", api->title, describe(api, result));
}

static ey_status_t start(void) { return ey_cuda_start(&ey_cuda_api); }

#define SYMBOL(name, suffix, parameters) "cu" #name suffix "\0"

static ey_status_t load(void) {
  static const char *const files[] = {"libcuda.so.1", NULL};
  static ey_library_t library = {"NVIDIA's driver for CUDA 12", NULL,         files,
                                 EY_CUDA_FUNCTIONS(SYMBOL),     &ey_cuda_api, start};
  return ey_library_load(&library);
}

static int get_processor(char name[EY_CUDA_PROCESSOR_SIZE], int *capability, int device) {
  int major = 0, minor = 0;
  ey_cuda_api.DeviceGetAttribute(&major, EY_CUDA_DEVICE_MAJOR, device);
  int result = ey_cuda_api.DeviceGetAttribute(&minor, EY_CUDA_DEVICE_MINOR, device);
  *capability = major * 10 + minor;
  snprintf(name, EY_CUDA_PROCESSOR_SIZE, "sm_%d", *capability);
  return result;
}

ey_cuda_api_t ey_cuda_api = {.DeviceGetProcessor = get_processor, .title = "CUDA", .load = load};

ey_status_t ey_cuda_status(const ey_cuda_api_t *api, int result, const char *function) {
  if (!result) return NULL;
  if (result >= FIRST_DEVICE_FAILURE && result <= LAST_DEVICE_FAILURE &&
      result != TOO_FEW_RESOURCES)
    return ey_status_make(EY_DATA_LOSS, "the %s device is lost to this process: %s (%s)",
                          api->title, describe(api, result), function);
  ey_status_code_t code = EY_INTERNAL;
  if (result == OUT_OF_MEMORY || result == TOO_FEW_RESOURCES) code = EY_RESOURCE_EXHAUSTED;
  if (result == INVALID_IMAGE || result == NO_BINARY_FOR_GPU || result == UNSUPPORTED_PTX_VERSION)
    code = EY_INCOMPATIBLE;
  return ey_status_make(code, "%s's %s failed: %s", api->title, function, describe(api, result));
}
