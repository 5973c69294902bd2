// The `vulkan` driver of a build that had no Vulkan headers.
#include "runtime/drivers/drivers.h"
#include "runtime/drivers/instruments.h"

static ey_status_t unavailable(void) {
  return ey_status_make(EY_UNAVAILABLE, "Eyrie was built without Vulkan's headers (libvulkan-dev)");
}

static ey_status_t enumerate(ey_device_visitor_t visit, void *user) {
  (void)visit, (void)user;
  return unavailable();
}

static ey_status_t open_device(const ey_device_request_t *request, void **state) {
  (void)request, (void)state;
  return unavailable();
}

const ey_driver_t ey_vulkan_driver = {
    .size = sizeof(ey_driver_t),
    .name = "vulkan",
    .description = "GPUs of any maker; not in this build",
    .enumerate = enumerate,
    .open = open_device,
};

const ey_instruments_t ey_vulkan_instruments = {"vulkan"};
