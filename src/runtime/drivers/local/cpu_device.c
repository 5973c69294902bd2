// A CPU device is its memory, an optional pool of workers, and a cache of kernel scratch.
#include "runtime/drivers/local/cpu_device.h"

#include <stdio.h>

#include "base/os/cpu_features.h"
#include "runtime/hal/object.h"

ey_status_t ey_cpu_device_open(const ey_device_request_t *request, const ey_worker_plan_t *plan,
                               size_t size, void **state) {
  if (*request->path)
    return ey_status_make(EY_NOT_FOUND, "there is no device '%s': this driver takes no path",
                          request->path);
  if (!plan && request->option_count)
    return ey_status_make(EY_INVALID_ARGUMENT, "there is no option '%s': this driver takes none",
                          request->options[0].key);
  ey_cpu_device_t *device = *state = ey_allocate(request->heap, 1, size);
  if (!device) return ey_out_of_memory("a device");
  ey_host_memory_initialize(&device->memory, request->heap);
  ey_mutex_initialize(&device->lock);
  ey_fork_guard_add(&device->memory_guard, &device->memory.lock, NULL, NULL);
  ey_fork_guard_add(&device->scratch_guard, &device->lock, NULL, NULL);
  if (!plan || plan->count == 1) return NULL;
  ey_status_t status = ey_worker_pool_create(plan, &device->memory, &device->pool);
  if (status) ey_cpu_device_close(device);
  return status;
}

void ey_cpu_device_trim(void *state) {
  ey_cpu_device_t *device = state;
  if (device->pool) ey_worker_pool_trim(device->pool);
  ey_mutex_lock(&device->lock);
  while (device->spare_scratch_count)
    ey_scratch_free(&device->spare_scratch[--device->spare_scratch_count], &device->memory);
  ey_mutex_unlock(&device->lock);
  ey_host_memory_trim(&device->memory);
}

void ey_cpu_device_close(void *state) {
  ey_cpu_device_t *device = state;
  ey_cpu_device_trim(device);
  ey_worker_pool_destroy(device->pool);
  ey_fork_guard_remove(&device->scratch_guard);
  ey_fork_guard_remove(&device->memory_guard);
  ey_mutex_destroy(&device->lock);
  ey_host_memory_finish(&device->memory);
  ey_free(device->memory.heap, device);
}

ey_status_t ey_cpu_device_allocate(void *state, ey_memory_kind_t kind, uint64_t size,
                                   ey_memory_t *out) {
  (void)kind;
  return ey_host_memory_allocate(&((ey_cpu_device_t *)state)->memory, size, out);
}

void ey_cpu_device_free(void *state, ey_memory_kind_t kind, uint64_t size,
                        const ey_memory_t *memory) {
  (void)kind;
  ey_host_memory_free(&((ey_cpu_device_t *)state)->memory, size, memory);
}

ey_status_t ey_cpu_device_load(void *state, const ey_executable_info_t *info, void **native) {
  return ey_cpu_code_load(((ey_cpu_device_t *)state)->memory.heap, info, native);
}

void ey_cpu_device_describe(uint32_t workers, char *text, size_t size) {
  static const char notable[][12] = {"avx2",       "fma",  "avxvnni", "avx512f", "avx512vnni",
                                     "avx512bf16", "neon", "dotprod", "i8mm",    "bf16",
                                     "fp16fml",    "sve",  "v",       "zvl256b"};
  snprintf(text, size, "workers: %u\nformats: " EY_HOST_ELF_FORMAT ", vmvx\nfeatures:", workers);
  for (size_t i = 0; i < EY_COUNT_OF(notable); i++) {
    size_t used = strlen(text);
    if (ey_cpu_has_feature(notable[i])) snprintf(text + used, size - used, " %.12s", notable[i]);
  }
}
