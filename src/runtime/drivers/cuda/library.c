#include "runtime/drivers/cuda/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum {
  OUT_OF_MEMORY = 2,
  NO_BINARY_FOR_GPU = 209,
  UNSUPPORTED_PTX_VERSION = 222,
  FIRST_DEVICE_FAILURE = 700,
  LAST_DEVICE_FAILURE = 719,
  TOO_FEW_RESOURCES = 701,
};

ey_cuda_library_t ey_cuda;
static char load_failure[256];

static void find(void *library, const char *name, void *function) {
  void *symbol = dlsym(library, name);
  memcpy(function, &symbol, sizeof symbol);
  if (!symbol) {
    snprintf(load_failure, sizeof load_failure, "libcuda lacks %s; CUDA 12 or later is needed",
             name);
  }
}

static const char *describe(int result) {
  const char *text = NULL;
  ey_cuda.GetErrorString(result, &text);
  return text ? text : "unknown error";
}

static void load(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) {
    snprintf(load_failure, sizeof load_failure, "no NVIDIA driver was found: %s", dlerror());
    return;
  }
#define FIND(name, suffix, parameters) find(library, "cu" #name suffix, &ey_cuda.name);
  EY_CUDA_FUNCTIONS(FIND)
#undef FIND
  int result = *load_failure ? 0 : ey_cuda.Init(0);
  if (result)
    snprintf(load_failure, sizeof load_failure, "CUDA did not start: %s", describe(result));
}

ey_status_t ey_cuda_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return *load_failure ? ey_status_make(EY_UNAVAILABLE, "%s", load_failure) : NULL;
}

ey_status_t ey_cuda_status(int result, const char *function) {
  if (!result) return NULL;
  if (result >= FIRST_DEVICE_FAILURE && result <= LAST_DEVICE_FAILURE &&
      result != TOO_FEW_RESOURCES) {
    return ey_status_make(EY_DATA_LOSS, "the CUDA device is lost to this process: %s (%s)",
                          describe(result), function);
  }
  ey_status_code_t code = EY_INTERNAL;
  if (result == OUT_OF_MEMORY || result == TOO_FEW_RESOURCES) code = EY_RESOURCE_EXHAUSTED;
  if (result == NO_BINARY_FOR_GPU || result == UNSUPPORTED_PTX_VERSION) code = EY_INCOMPATIBLE;
  return ey_status_make(code, "%s failed: %s", function, describe(result));
}
