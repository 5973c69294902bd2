// An NVML whose GPU warms by a degree at each reading, and has no power sensor.
#include <string.h>

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6 };

int nvmlInit_v2(void) { return 0; }
const char *nvmlErrorString(void) { return "the stand-in says no"; }
int nvmlDeviceGetHandleByUUID(const char *uuid) { return strlen(uuid) == 40 ? 0 : NOT_FOUND; }
int nvmlDeviceGetPowerUsage(void) { return NOT_SUPPORTED; }

int nvmlDeviceGetClockInfo(void *device, unsigned kind, unsigned *clock) {
  (void)device;
  *clock = 1000 * kind;
  return 0;
}

int nvmlDeviceGetTemperature(void *device, int sensor, unsigned *temperature) {
  static unsigned last = 40;
  (void)device, (void)sensor;
  *temperature = ++last;
  return 0;
}

int nvmlDeviceGetUtilizationRates(void *device, unsigned *rates) {
  (void)device;
  memcpy(rates, (unsigned[]){90, 30}, 2 * sizeof *rates);
  return 0;
}

int nvmlDeviceGetMemoryInfo(void *device, unsigned long long *bytes) {
  (void)device;
  memcpy(bytes, (unsigned long long[]){8, 5, 3}, 3 * sizeof *bytes);
  return 0;
}
