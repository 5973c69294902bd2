// The drivers that come with the runtime.
#ifndef EY_RUNTIME_DRIVERS_DRIVERS_H
#define EY_RUNTIME_DRIVERS_DRIVERS_H

#include "eyrie/driver.h"

extern const ey_driver_t ey_local_sync_driver;
extern const ey_driver_t ey_local_task_driver;
extern const ey_driver_t ey_cuda_driver;
extern const ey_driver_t ey_vulkan_driver;
// Known only to programs that register it, so that no others link it.
extern const ey_driver_t ey_null_driver;

#ifdef EY_NO_GPU_DRIVERS
#define EY_BUILT_IN_DRIVERS &ey_local_sync_driver, &ey_local_task_driver
#else
#define EY_BUILT_IN_DRIVERS \
  &ey_local_sync_driver, &ey_local_task_driver, &ey_cuda_driver, &ey_vulkan_driver
#endif

#endif  // EY_RUNTIME_DRIVERS_DRIVERS_H
