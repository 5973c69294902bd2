// Loads the executables of format/webgpu_executable.h. A kernel has a pipeline for each way in
// which its bindings have been laid out in windows, and the usual one is made at once.
#include <stdlib.h>
#include <string.h>

#include "runtime/drivers/webgpu/device.h"

#define SUBGROUPS "subgroups-"
#define MOST_STATE_WORDS (1u << 24)

typedef struct pipeline {
  struct pipeline *next;
  ey_wgpu_pipeline_t *handle;
  bool is_resumable;
  uint8_t window_counts[];
} pipeline_t;

typedef struct {
  const char *name;
  const ey_webgpu_kernel_t *kernel;
  pipeline_t *pipelines;
} function_t;

typedef struct {
  size_t count;
  function_t functions[];
} executable_t;

ey_status_t ey_webgpu_check_format(void *state, const char *format, const char *features) {
  const ey_webgpu_device_t *device = state;
  if (strcmp(format, EY_WEBGPU_FORMAT) != 0)
    return ey_status_make(EY_INCOMPATIBLE, "a WebGPU device cannot run '%s' code", format);
  if (!features || !*features) return NULL;
  char *end = NULL;
  if (!strncmp(features, SUBGROUPS, strlen(SUBGROUPS)) &&
      strtoul(features + strlen(SUBGROUPS), &end, 10) <= device->traits.subgroup_size && !*end)
    return NULL;
  return ey_status_make(EY_INCOMPATIBLE, "the WebGPU device lacks %s", features);
}

static ey_status_t compile(ey_webgpu_device_t *device, const function_t *function,
                           pipeline_t *pipeline) {
  ey_webgpu_shader_t shader = {function->kernel, pipeline->is_resumable,
                               device->traits.subgroup_directives, pipeline->window_counts,
                               device->segment_bytes};
  size_t length = ey_webgpu_print_shader(&shader, NULL, 0);
  char *source = ey_reallocate(device->heap, NULL, length + 1);
  if (!source) return ey_out_of_memory("a shader");
  ey_webgpu_print_shader(&shader, source, length + 1);
  pipeline->handle = ey_wgpu_create_pipeline(device->gpu, source, length);
  ey_free(device->heap, source);
  return ey_status_annotate(ey_wgpu_check(device->gpu), "loading the kernel '%s'", function->name);
}

static void free_pipeline(const ey_webgpu_device_t *device, pipeline_t *pipeline) {
  ey_wgpu_release_pipeline(pipeline->handle);
  ey_free(device->heap, pipeline);
}

// With no `window_counts`, each binding is one window.
static ey_status_t add_pipeline(ey_webgpu_device_t *device, function_t *function,
                                const uint8_t *window_counts, bool is_resumable) {
  uint32_t count = function->kernel->binding_count;
  pipeline_t *pipeline = ey_allocate(device->heap, 1, sizeof *pipeline + count);
  if (!pipeline) return ey_out_of_memory("a pipeline");
  pipeline->next = function->pipelines;
  pipeline->is_resumable = is_resumable;
  for (uint32_t i = 0; i < count; i++)
    pipeline->window_counts[i] = window_counts ? window_counts[i] : 1;
  ey_status_t status = compile(device, function, pipeline);
  if (status)
    free_pipeline(device, pipeline);
  else
    function->pipelines = pipeline;
  return status;
}

static function_t *function_of(const ey_command_t *dispatch) {
  executable_t *executable = ey_executable_native(dispatch->dispatch.executable);
  return &executable->functions[dispatch->dispatch.kernel];
}

const ey_webgpu_kernel_t *ey_webgpu_kernel_of(const ey_command_t *dispatch) {
  return function_of(dispatch)->kernel;
}

ey_status_t ey_webgpu_pipeline(ey_webgpu_device_t *device, const ey_command_t *dispatch,
                               const uint8_t *window_counts, bool is_resumable,
                               ey_wgpu_pipeline_t **out) {
  function_t *function = function_of(dispatch);
  const pipeline_t *found = function->pipelines;
  while (found &&
         (found->is_resumable != is_resumable ||
          memcmp(found->window_counts, window_counts, function->kernel->binding_count) != 0))
    found = found->next;
  if (!found) EY_TRY(add_pipeline(device, function, window_counts, is_resumable));
  *out = (found ? found : function->pipelines)->handle;
  return NULL;
}

static ey_status_t check_kernel(const ey_webgpu_kernel_t *kernel, uint64_t room,
                                const ey_kernel_info_t *info) {
  if (room < sizeof *kernel || room < ey_webgpu_kernel_bytes(kernel))
    return ey_status_make(EY_DATA_LOSS, "a WebGPU executable lacks some of its kernels");
  bool has_state =
      kernel->iteration_cost && kernel->state_words && kernel->state_words <= MOST_STATE_WORDS;
  if (kernel->binding_count != info->binding_count ||
      kernel->constant_count != info->constant_count || (kernel->resumable_size && !has_state) ||
      (kernel->source_size | kernel->resumable_size) > INT32_MAX / 2)
    return ey_status_make(EY_DATA_LOSS, "the WebGPU kernel '%s' has a damaged record", info->name);
  return NULL;
}

static ey_status_t load_function(ey_webgpu_device_t *device, function_t *function) {
  const ey_webgpu_kernel_t *kernel = function->kernel;
  bool is_unsafe = false;
  if (kernel->safe_size < INT64_MAX && !kernel->resumable_size)
    EY_TRY(ey_webgpu_cuts_loops_short(device, &is_unsafe));
  if (is_unsafe)
    return ey_status_make(EY_INCOMPATIBLE, "the WebGPU device would cut the loops of '%s' short",
                          function->name);
  uint64_t windows = (uint64_t)kernel->binding_count + ey_webgpu_has_status(kernel, false);
  return windows > device->traits.most_windows ? NULL : add_pipeline(device, function, NULL, false);
}

static ey_status_t load_functions(ey_webgpu_device_t *device, const ey_executable_info_t *info,
                                  executable_t *executable) {
  uint64_t offset = 0;
  for (size_t i = 0; i < executable->count; i++) {
    const ey_webgpu_kernel_t *kernel = (const void *)((const char *)info->data + offset);
    EY_TRY(check_kernel(kernel, info->data_size - offset, &info->kernels[i]));
    offset += ey_webgpu_kernel_bytes(kernel);
    executable->functions[i] = (function_t){info->kernels[i].name, kernel};
    EY_TRY(load_function(device, &executable->functions[i]));
  }
  return NULL;
}

ey_status_t ey_webgpu_load_executable(void *state, const ey_executable_info_t *info,
                                      void **native) {
  ey_webgpu_device_t *device = state;
  executable_t *executable =
      ey_allocate(device->heap, 1, sizeof *executable + info->kernel_count * sizeof(function_t));
  if (!executable) return ey_out_of_memory("an executable");
  executable->count = info->kernel_count;
  ey_mutex_lock(&device->lock);
  ey_status_t status = load_functions(device, info, executable);
  ey_mutex_unlock(&device->lock);
  if (status)
    ey_webgpu_unload_executable(device, executable);
  else
    *native = executable;
  return status;
}

void ey_webgpu_unload_executable(void *state, void *native) {
  ey_webgpu_device_t *device = state;
  executable_t *executable = native;
  ey_mutex_lock(&device->lock);
  for (size_t i = 0; i < executable->count; i++)
    for (pipeline_t *pipeline = executable->functions[i].pipelines, *next; pipeline;
         pipeline = next) {
      next = pipeline->next;
      free_pipeline(device, pipeline);
    }
  ey_mutex_unlock(&device->lock);
  ey_free(device->heap, executable);
}
