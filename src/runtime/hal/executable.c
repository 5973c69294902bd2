// Copies an executable's description, and has the device's driver load its code.
#include "runtime/hal/executable.h"

ey_status_t ey_executable_load(ey_device_t *device, const ey_executable_info_t *given,
                               ey_executable_t **out) {
  static atomic_uint_fast64_t ids;
  *out = NULL;
  ey_executable_info_t info;
  ey_copy_sized(&info, sizeof info, given);
  if (!info.format) return ey_status_make(EY_INVALID_ARGUMENT, "an executable needs a format");
  if (!info.features) info.features = "";
  EY_TRY(device->driver.check_format(device->state, info.format, info.features));

  size_t kernels_size = info.kernel_count * sizeof *info.kernels;
  ey_executable_t *executable = ey_allocate(device->heap, 1, sizeof *executable + kernels_size);
  if (!executable) return ey_out_of_memory("an executable");
  *executable = (ey_executable_t){1, ey_next_id(&ids), device, NULL, info};
  if (kernels_size) memcpy(executable->kernels, info.kernels, kernels_size);
  executable->info.kernels = executable->kernels;
  ey_status_t status = device->driver.load(device->state, &executable->info, &executable->native);
  if (status) {
    ey_free(device->heap, executable);
    return ey_status_annotate(status, "loading %s code", info.format);
  }
  ey_device_retain(device);
  if (strcmp(info.format, "vmvx") != 0) atomic_store(&device->has_native_code, true);
  EY_NOTIFY(device, EY_EVENT_EXECUTABLE_LOADED, .executable = executable);
  *out = executable;
  return NULL;
}

void ey_executable_release(ey_executable_t *executable) {
  if (!executable || !ey_drop(&executable->references)) return;
  ey_device_t *device = executable->device;
  EY_NOTIFY(device, EY_EVENT_EXECUTABLE_DESTROYED, .executable = executable);
  device->driver.unload(device->state, executable->native);
  ey_cleanup_run(executable->info.cleanup);
  ey_free(device->heap, executable);
  ey_device_release(device);
}

void *ey_executable_native(const ey_executable_t *executable) { return executable->native; }
