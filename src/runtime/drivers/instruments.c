#include "runtime/drivers/instruments.h"

#include <string.h>

#include "runtime/hal/device.h"

const ey_instruments_t *ey_instruments_of(const ey_device_t *device) {
  static const ey_instruments_t none;
  static const ey_instruments_t *const known[] = {
#ifndef EY_NO_GPU_DRIVERS
      &ey_cuda_instruments,
#endif
      NULL};
  for (size_t i = 0; known[i]; i++) {
    if (strcmp(known[i]->driver, device->driver.name) == 0) return known[i];
  }
  return &none;
}
