// The two devices of a page. Neither has a queue thread: all work is done by the worker that calls
// the runtime, so that only it uses the heap and waits for JavaScript.
#include <stdlib.h>
#include <string.h>

#include "runtime/drivers/drivers.h"
#include "runtime/drivers/local/cpu_device.h"
#include "runtime/drivers/webgpu/gpu.h"
#include "runtime/hal/device.h"
#include "web.h"

#define SPIN_NS 2000000

void *ey_web_allocate(size_t size) {
  enum { ALIGNMENT = 64 };
  return size < SIZE_MAX - ALIGNMENT ? aligned_alloc(ALIGNMENT, ey_align_up(size + 1, ALIGNMENT))
                                     : NULL;
}

ey_status_t ey_web_failure(ey_status_code_t code, const char *message) {
  return ey_status_make(code, "%s", message);
}

static ey_status_t check_format(void *state, const char *format, const char *features) {
  if (!strcmp(format, EY_WASM_FORMAT)) return NULL;
  if (!strcmp(format, "vmvx")) return ey_cpu_code_check_format(state, format, features);
  return ey_status_make(EY_INCOMPATIBLE, "WebAssembly cannot run %s code", format);
}

// The engine says whether it has a variant's features, by accepting its code.
static ey_status_t load(void *state, const ey_executable_info_t *info, void **native) {
  if (strcmp(info->format, EY_WASM_FORMAT) != 0) return ey_cpu_device_load(state, info, native);
  uintptr_t first;
  EY_TRY(ey_web_link_kernels(info->data, info->data_size, info->kernel_count, &first));
  ey_cpu_code_t *code = *native =
      ey_allocate(EY_SYSTEM_HEAP, 1, sizeof *code + info->kernel_count * sizeof *code->kernels);
  if (!code) return ey_out_of_memory("an executable");
  for (size_t i = 0; i < info->kernel_count; i++)
    code->kernels[i].function = (ey_kernel_function_t)(first + i);
  return NULL;
}

static uint32_t thread_count;

static ey_status_t open_cpu(const ey_device_request_t *request, void **state) {
  ey_worker_plan_t plan = {EY_MIN(thread_count, EY_MAX_WORKERS), .spin_ns = SPIN_NS};
  return ey_cpu_device_open(request, &plan, sizeof(ey_cpu_device_t), state);
}

static const ey_driver_t wasm_driver = {
    .size = sizeof(ey_driver_t),
    .name = "wasm",
    .flags = EY_DRIVER_HOST_MEMORY,
    .open = open_cpu,
    .close = ey_cpu_device_close,
    .allocate = ey_cpu_device_allocate,
    .free = ey_cpu_device_free,
    .trim = ey_cpu_device_trim,
    .check_format = check_format,
    .load = load,
    .unload = ey_cpu_code_unload,
    .perform = ey_cpu_device_perform,
};

ey_status_t ey_web_open_device(uint32_t threads, ey_device_t **out) {
  ey_driver_t driver = threads ? wasm_driver : ey_webgpu_driver;
  driver.submit = NULL;
  driver.flags &= ~EY_DRIVER_IN_ORDER;
  thread_count = threads;
  return ey_device_open(&driver, driver.name, &(ey_device_request_t){""}, out);
}
