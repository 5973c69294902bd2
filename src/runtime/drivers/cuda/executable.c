// Loads the executables of format/cuda_executable.h.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/drivers/cuda/device.h"

#define MAX_UNITS 64
#define OLDEST_PTX 80  // that of CUDA 12.0

typedef struct {
  ey_cuda_handle_t modules[MAX_UNITS];
  ey_cuda_function_t functions[];
} executable_t;

ey_status_t ey_cuda_check_format(void *state, const char *format, const char *features) {
  const ey_cuda_device_t *device = state;
  if (strcmp(format, EY_CUDA_FORMAT) != 0)
    return ey_status_make(EY_INCOMPATIBLE, "a CUDA device cannot run '%s' code", format);
  if (!features || !*features) return NULL;
  char *suffix = NULL;
  long needed = strncmp(features, "sm_", 3) ? 0 : strtol(features + 3, &suffix, 10);
  if (needed && (*suffix ? device->capability == needed : device->capability >= needed))
    return NULL;
  char name[128] = "";
  device->api->DeviceGetName(name, sizeof name, device->ordinal);
  return ey_status_make(
      EY_INCOMPATIBLE,
      "the code is for %s%s, and the %s is sm_%d; compile with --iree-cuda-target=sm_%d", features,
      needed && !*suffix ? " or later" : "", name, device->capability, device->capability);
}

ey_status_t ey_hip_check_format(void *state, const char *format, const char *features) {
  const ey_cuda_device_t *device = state;
  if (strcmp(format, EY_HIP_FORMAT) != 0)
    return ey_status_make(EY_INCOMPATIBLE, "a HIP device cannot run '%s' code", format);
  if (!features || !*features || !strcmp(features, device->processor)) return NULL;
  return ey_status_make(EY_INCOMPATIBLE,
                        "the code is for %s, and the GPU is %s; compile with --iree-hip-target=%s",
                        features, device->processor, device->processor);
}

static ey_status_t damaged(void) {
  return ey_status_make(EY_INVALID_ARGUMENT, "the GPU executable is damaged");
}

// A driver refuses PTX from a later toolkit by its version number alone. The kernels use nothing so
// new, so the load is retried with lower numbers. The driver still checks every instruction.
static bool load_as_older_ptx(const ey_cuda_device_t *device, const char *ptx, size_t size,
                              ey_cuda_handle_t *module) {
  static const char directive[] = "\n.version ";
  const char *found = strstr(ptx, directive);
  size_t at = found ? (size_t)(found - ptx) + strlen(directive) : size;
  if (size - at < 4 || ptx[at + 1] != '.') return false;
  char *copy = ey_allocate(device->heap, size, 1);
  if (!copy) return false;
  memcpy(copy, ptx, size);
  bool is_loaded = false;
  int version = (ptx[at] - '0') * 10 + ptx[at + 2] - '0';
  while (!is_loaded && --version >= OLDEST_PTX) {
    copy[at] = (char)('0' + version / 10);
    copy[at + 2] = (char)('0' + version % 10);
    is_loaded = device->api->ModuleLoadData(module, copy) == 0;
  }
  ey_free(device->heap, copy);
  return is_loaded;
}

static ey_status_t load_ptx(const ey_cuda_device_t *device, const char *ptx, size_t size,
                            ey_cuda_handle_t *module) {
  ey_status_t status = EY_CUDA(device, ModuleLoadData, module, ptx);
  if (ey_status_code(status) != EY_INCOMPATIBLE) return status;
  if (!load_as_older_ptx(device, ptx, size, module))
    return ey_status_annotate(status,
                              "update the driver, or compile for this GPU with --iree-cuda-target");
  ey_status_free(status);
  return NULL;
}

static ey_status_t load_unit(const ey_cuda_device_t *device, const ey_executable_info_t *info,
                             const ey_cuda_unit_t *unit, bool cubin_suits,
                             ey_cuda_handle_t *module) {
  const char *bytes = info->data;
  if (!ey_span_fits(unit->cubin_offset, unit->cubin_size, info->data_size) ||
      !ey_span_fits(unit->ptx_offset, unit->ptx_size, info->data_size) ||
      (unit->ptx_size ? bytes[unit->ptx_offset + unit->ptx_size - 1] != 0 : !unit->cubin_size))
    return damaged();
  if (unit->cubin_size && (cubin_suits || !unit->ptx_size)) {
    ey_status_t status = EY_CUDA(device, ModuleLoadData, module, bytes + unit->cubin_offset);
    if (!status || !unit->ptx_size) return status;
    ey_status_free(status);
  }
  return load_ptx(device, bytes + unit->ptx_offset, unit->ptx_size, module);
}

static ey_status_t load_units(const ey_cuda_device_t *device, const ey_executable_info_t *info,
                              executable_t *executable) {
  const ey_cuda_header_t *header = info->data;
  if (info->data_size < sizeof *header || header->kernel_count != info->kernel_count ||
      header->unit_count > MAX_UNITS ||
      !ey_span_fits(sizeof *header,
                    header->kernel_count * sizeof(ey_cuda_kernel_t) +
                        header->unit_count * sizeof(ey_cuda_unit_t),
                    info->data_size))
    return damaged();
  const ey_cuda_kernel_t *kernels = (const void *)(header + 1);
  const ey_cuda_unit_t *units = (const void *)(kernels + header->kernel_count);
  bool cubin_suits = header->capability / 10 == (uint64_t)device->capability / 10;
  for (uint32_t i = 0; i < header->unit_count; i++)
    EY_TRY(load_unit(device, info, &units[i], cubin_suits, &executable->modules[i]));
  for (uint32_t i = 0; i < header->kernel_count; i++) {
    ey_cuda_function_t *function = &executable->functions[i];
    function->record = kernels[i];
    if (kernels[i].unit >= header->unit_count ||
        (kernels[i].views->element_bytes && !device->api->TensorMapEncodeTiled))
      return damaged();
    char name[32];
    snprintf(name, sizeof name, "ey_kernel_%u", i);
    EY_TRY(EY_CUDA(device, ModuleGetFunction, &function->function,
                   executable->modules[kernels[i].unit], name));
    EY_TRY(EY_CUDA(device, FuncSetAttribute, function->function, EY_CUDA_FUNCTION_SHARED_LIMIT,
                   (int)kernels[i].shared_bytes));
  }
  return NULL;
}

ey_status_t ey_cuda_load_executable(void *state, const ey_executable_info_t *info, void **native) {
  const ey_cuda_device_t *device = state;
  executable_t *executable = *native = ey_allocate(
      device->heap, 1, sizeof *executable + info->kernel_count * sizeof(ey_cuda_function_t));
  if (!executable) return ey_out_of_memory("an executable");
  ey_cuda_enter(device);
  ey_status_t status = load_units(device, info, executable);
  ey_cuda_leave(device);
  if (status) ey_cuda_unload_executable(state, executable);
  return status;
}

void ey_cuda_unload_executable(void *state, void *native) {
  const ey_cuda_device_t *device = state;
  executable_t *executable = native;
  ey_cuda_enter(device);
  if (device->has_met_other_streams) device->api->StreamSynchronize(device->own_stream);
  for (int i = 0; i < MAX_UNITS && executable->modules[i]; i++)
    device->api->ModuleUnload(executable->modules[i]);
  ey_cuda_leave(device);
  ey_free(device->heap, executable);
}

const ey_cuda_function_t *ey_cuda_function_of(const ey_command_t *dispatch) {
  const executable_t *executable = ey_executable_native(dispatch->dispatch.executable);
  return &executable->functions[dispatch->dispatch.kernel];
}
