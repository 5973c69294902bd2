// The devices and memory of the stand-in for HIP.
#include "hip.h"

#define DEVICE_COUNT 2

static _Thread_local int current_device;

int hipInit(unsigned flags) { return flags ? INVALID_VALUE : 0; }

int hipDrvGetErrorString(int result, const char **text) {
  *text = result == OUT_OF_MEMORY ? "out of memory" : "the stand-in says no";
  return 0;
}

int hipGetDeviceCount(int *count) {
  *count = DEVICE_COUNT;
  return 0;
}

int hipDeviceGet(int *device, int position) {
  *device = position;
  return position >= 0 && position < DEVICE_COUNT ? 0 : INVALID_DEVICE;
}

int hipSetDevice(int device) { return hipDeviceGet(&current_device, device); }
int hipGetDevice(int *device) { return hipDeviceGet(device, current_device); }

int hipDeviceGetName(char *name, int size, int device) {
  snprintf(name, (size_t)size, "stand-in %d", device);
  return 0;
}

int hipDeviceGetUuid(char uuid[16], int device) {
  memset(uuid, 'a' + device, 16);
  return 0;
}

int hipDeviceTotalMem(size_t *bytes) {
  *bytes = 1u << 30;
  return 0;
}

int hipDeviceGetAttribute(int *value, int kind) {
  enum { MULTIPROCESSOR_COUNT = 63, HAS_POOLS = 88 };
  *value = kind == HAS_POOLS ? !getenv("STAND_IN_NO_POOLS") : 304;
  return kind == HAS_POOLS || kind == MULTIPROCESSOR_COUNT ? 0 : INVALID_VALUE;
}

int hipGetDevicePropertiesR0600(char *properties) {
  enum { SIZE = 1472, PROCESSOR_OFFSET = 1160 };
  memset(properties, 0, SIZE);
  snprintf(properties + PROCESSOR_OFFSET, 256, "%s:sramecc+:xnack-", getenv("STAND_IN_PROCESSOR"));
  return 0;
}

int hipMalloc(void **out, size_t size) {
  return size > 1u << 30 || posix_memalign(out, 256, size) ? OUT_OF_MEMORY : 0;
}

int hipFree(void *memory) {
  free(memory);
  return 0;
}

int hipHostMalloc(void **out, size_t size, unsigned flags) {
  enum { PORTABLE = 1, MAPPED = 2 };
  return flags == (PORTABLE | MAPPED) ? hipMalloc(out, size) : INVALID_VALUE;
}

int hipMemPoolCreate(void **pool, const int *properties) {
  enum { PINNED = 1, ON_A_DEVICE = 1 };
  const int expected[] = {PINNED, 0, ON_A_DEVICE, current_device};
  if (getenv("STAND_IN_NO_POOLS") || memcmp(properties, expected, sizeof expected) != 0)
    return INVALID_VALUE;
  return hipMalloc(pool, 1);
}

int hipMemPoolSetAttribute(void *pool, int kind) {
  enum { RELEASE_THRESHOLD = 4 };
  return pool && kind == RELEASE_THRESHOLD ? 0 : INVALID_VALUE;
}

int hipMallocFromPoolAsync(void **out, size_t size, void *pool) {
  return pool ? hipMalloc(out, size) : INVALID_VALUE;
}

int hipMemPoolTrimTo(void *pool) { return pool ? 0 : INVALID_VALUE; }
int hipMemPoolDestroy(void *pool) { return hipFree(pool); }
int hipHostFree(void *memory) { return hipFree(memory); }
int hipFreeAsync(void *memory) { return hipFree(memory); }
