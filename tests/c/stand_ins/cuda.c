// A CUDA driver whose memory is the host's, and whose kernels do nothing. It has one GPU, which is
// another in each process unless STAND_IN_SHARES_GPU is set. It refuses PTX of a later version
// than STAND_IN_NEWEST_PTX.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int cuDeviceGetCount(int *count) {
  *count = 1;
  return 0;
}

int cuDeviceGet(int *device, int position) {
  *device = position;
  return 0;
}

// Every attribute is 8, the major and minor capability included.
int cuDeviceGetAttribute(int *value) {
  *value = 8;
  return 0;
}

int cuDevicePrimaryCtxRetain(void **context) {
  static int only;
  *context = &only;
  return 0;
}

int cuModuleLoadData(void **module, const char *code) {
  enum { UNSUPPORTED_PTX_VERSION = 222 };
  const char *newest = getenv("STAND_IN_NEWEST_PTX"), *version = strstr(code, ".version ");
  if (newest && version && strtod(strchr(version, ' '), NULL) > strtod(newest, NULL))
    return UNSUPPORTED_PTX_VERSION;
  *module = (void *)code;
  return 0;
}

int cuDeviceGetName(char *name, int size) {
  snprintf(name, (size_t)size, "stand-in");
  return 0;
}

int cuDeviceTotalMem_v2(size_t *bytes) {
  *bytes = 1u << 30;
  return 0;
}

int cuDeviceGetUuid_v2(uint8_t *uuid) {
  pid_t process = getenv("STAND_IN_SHARES_GPU") ? 0 : getpid();
  memset(uuid, 0, 16);
  memcpy(uuid, &process, sizeof process);
  return 0;
}

int cuMemHostAlloc(void **out, size_t size) { return posix_memalign(out, 256, size) ? 2 : 0; }
int cuMemAllocFromPoolAsync(void **out, size_t size) { return cuMemHostAlloc(out, size); }

int cuMemFreeHost(void *memory) {
  free(memory);
  return 0;
}
int cuMemFreeAsync(void *memory) { return cuMemFreeHost(memory); }

int cuMemcpyAsync(void *target, const void *source, size_t size) {
  memmove(target, source, size);
  return 0;
}

int cuMemsetD8Async(void *target, uint8_t value, size_t size) {
  memset(target, value, size);
  return 0;
}
