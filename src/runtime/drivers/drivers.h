// The drivers that come with the runtime.
#pragma once

#include "eyrie/driver.h"

extern const ey_driver_t ey_local_sync_driver;
extern const ey_driver_t ey_local_task_driver;
extern const ey_driver_t ey_cuda_driver, ey_hip_driver;
extern const ey_driver_t ey_vulkan_driver;
extern const ey_driver_t ey_webgpu_driver;
// Known only to programs that register it, so that no others link it.
extern const ey_driver_t ey_null_driver;

// Fails with NOT_FOUND, listing the drivers that there are.
ey_status_t ey_driver_find(const char *name, const ey_driver_t **out);
