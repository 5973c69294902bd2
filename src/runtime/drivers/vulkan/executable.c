// Loads the executables of format/vulkan_executable.h, making a compute pipeline for each kernel.
#include <string.h>

#include "runtime/drivers/vulkan/device.h"

#define MOST_STATE_BYTES (1u << 30)

typedef struct {
  const uint32_t *code;
  size_t count;
  ey_vulkan_matrix_shape_t matrices;
  ey_vulkan_function_t functions[];
} executable_t;

static bool has_feature(const ey_vulkan_device_t *device, const char *name, size_t length) {
  const char *offered[] = {device->has_f64 ? "f64" : "", device->matrices.rows ? "matrices" : "",
                           device->has_fragments ? "fragments" : ""};
  for (size_t i = 0; i < EY_COUNT_OF(offered); i++)
    if (length && length == strlen(offered[i]) && !strncmp(name, offered[i], length)) return true;
  return false;
}

ey_status_t ey_vulkan_check_format(void *state, const char *format, const char *features) {
  if (strcmp(format, EY_VULKAN_FORMAT) != 0)
    return ey_status_make(EY_INCOMPATIBLE, "a Vulkan device cannot run '%s' code", format);
  while (features && *features) {
    size_t length = strcspn(features, ",");
    if (!has_feature(state, features, length))
      return ey_status_make(EY_INCOMPATIBLE, "the Vulkan device lacks %.*s", (int)length, features);
    features += length + (features[length] == ',');
  }
  return NULL;
}

static bool lies_within(uint64_t offset, uint64_t size, uint64_t total) {
  return (offset | size) % 4 == 0 && ey_span_fits(offset, size, total);
}

static ey_status_t check_kernel(const ey_vulkan_device_t *device, const ey_vulkan_kernel_t *kernel,
                                uint64_t total) {
  if (!kernel->size || !lies_within(kernel->offset, kernel->size, total) ||
      !lies_within(kernel->resumable_offset, kernel->resumable_size, total))
    return ey_status_make(EY_DATA_LOSS, "a kernel lies outside its Vulkan executable");
  if (kernel->resumable_size &&
      (!kernel->iteration_cost || !kernel->state_bytes || kernel->state_bytes > MOST_STATE_BYTES))
    return ey_status_make(EY_DATA_LOSS, "a resumable Vulkan kernel has a damaged record");
  if ((kernel->flags & EY_VULKAN_USES_MATRICES) && !device->matrices.rows)
    return ey_status_make(EY_INCOMPATIBLE, "the Vulkan device lacks matrices");
  const VkPhysicalDeviceLimits *limits = &device->limits;
  if (kernel->threads <=
          EY_MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]) &&
      kernel->shared_bytes <= limits->maxComputeSharedMemorySize)
    return NULL;
  return ey_status_make(EY_INCOMPATIBLE,
                        "the Vulkan device cannot run %u threads with %u bytes of shared memory",
                        kernel->threads, kernel->shared_bytes);
}

static ey_status_t create_pipeline(const ey_vulkan_device_t *device, const executable_t *executable,
                                   uint64_t offset, uint64_t size, uint32_t flags,
                                   VkPipeline *out) {
  static const VkSpecializationMapEntry entries[] = {
      {0, 0, 4}, {1, 4, 4}, {2, 8, 4}, {3, 12, 4}, {4, 16, 4}};
  VkSpecializationInfo shape = {EY_COUNT_OF(entries), entries, sizeof executable->matrices,
                                &executable->matrices};
  VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = size,
                                   .pCode = executable->code + offset / 4};
  VkComputePipelineCreateInfo pipeline = {
      VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = "main"},
      .layout = device->layout};
  if (flags & EY_VULKAN_USES_MATRICES) {
    pipeline.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
    pipeline.stage.pSpecializationInfo = &shape;
  }
  EY_TRY(EY_VK(CreateShaderModule, device->handle, &code, NULL, &pipeline.stage.module));
  ey_status_t status =
      EY_VK(CreateComputePipelines, device->handle, VK_NULL_HANDLE, 1, &pipeline, NULL, out);
  ey_vk.DestroyShaderModule(device->handle, pipeline.stage.module, NULL);
  return status;
}

// Runs a kernel that has no bindings, and fails if it faults.
static ey_status_t run_test(ey_vulkan_device_t *device, VkPipeline pipeline) {
  ey_memory_t memory;
  uint64_t words[] = {0, 1, 0};  // the arguments, and then the place of the fault
  EY_TRY(ey_vulkan_allocate(device, EY_MEMORY_HOST, sizeof words, &memory));
  words[0] = memory.address + EY_VULKAN_FIRST_BINDING * sizeof *words;
  const uint64_t *shared = memcpy(memory.host, words, sizeof words);
  ey_mutex_lock(&device->lock);
  ey_status_t status =
      ey_vulkan_record_alone(device, pipeline, (ey_vulkan_push_t){memory.address}, 1);
  if (!status) status = ey_vulkan_run(device, device->one_time);
  ey_mutex_unlock(&device->lock);
  if (!status && shared[EY_VULKAN_FIRST_BINDING])
    status =
        ey_status_make(EY_INCOMPATIBLE, "the Vulkan device lays out its fragments in another way");
  ey_vulkan_free(device, EY_MEMORY_HOST, 0, &memory);
  return status;
}

static ey_status_t test_fragments(ey_vulkan_device_t *device, const executable_t *executable,
                                  const ey_vulkan_kernel_t *test) {
  VkPipeline pipeline;
  EY_TRY(create_pipeline(device, executable, test->offset, test->size, test->flags, &pipeline));
  ey_status_t status = run_test(device, pipeline);
  ey_vk.DestroyPipeline(device->handle, pipeline, NULL);
  return status;
}

static ey_status_t find_order_of_words(ey_vulkan_device_t *device, executable_t *executable,
                                       const ey_vulkan_kernel_t *test) {
  ey_status_t status = test_fragments(device, executable, test);
  if (ey_status_code(status) != EY_INCOMPATIBLE) return status;
  ey_status_free(status);
  executable->matrices.swaps_words = 1;
  return test_fragments(device, executable, test);
}

static ey_status_t load_functions(ey_vulkan_device_t *device, const ey_executable_info_t *info,
                                  executable_t *executable) {
  const uint64_t *count = info->data;
  const ey_vulkan_kernel_t *kernels = (const void *)(count + 1);
  if (*count && (kernels[*count - 1].flags & EY_VULKAN_TESTS_FRAGMENTS)) {
    EY_TRY(check_kernel(device, &kernels[*count - 1], info->data_size));
    EY_TRY(find_order_of_words(device, executable, &kernels[*count - 1]));
  }
  for (size_t i = 0; i < executable->count; i++) {
    const ey_vulkan_kernel_t *kernel = &kernels[i];
    executable->functions[i].record = *kernel;
    EY_TRY(check_kernel(device, kernel, info->data_size));
    EY_TRY(ey_status_annotate(create_pipeline(device, executable, kernel->offset, kernel->size,
                                              kernel->flags, &executable->functions[i].pipeline),
                              "loading the kernel '%s'", info->kernels[i].name));
  }
  return NULL;
}

ey_status_t ey_vulkan_load_executable(void *state, const ey_executable_info_t *info,
                                      void **native) {
  ey_vulkan_device_t *device = state;
  const uint64_t *count = info->data;
  if (info->data_size < sizeof *count || *count < info->kernel_count ||
      *count > (info->data_size - sizeof *count) / sizeof(ey_vulkan_kernel_t))
    return ey_status_make(EY_DATA_LOSS, "a Vulkan executable lacks some of its kernels");
  executable_t *executable = ey_allocate(
      device->heap, 1, sizeof *executable + info->kernel_count * sizeof(ey_vulkan_function_t));
  if (!executable) return ey_out_of_memory("an executable");
  *executable = (executable_t){info->data, info->kernel_count, device->matrices};
  ey_status_t status = load_functions(device, info, executable);
  if (status)
    ey_vulkan_unload_executable(device, executable);
  else
    *native = executable;
  return status;
}

void ey_vulkan_unload_executable(void *state, void *native) {
  ey_vulkan_device_t *device = state;
  executable_t *executable = native;
  for (size_t i = 0; i < executable->count; i++) {
    ey_vk.DestroyPipeline(device->handle, executable->functions[i].pipeline, NULL);
    ey_vk.DestroyPipeline(device->handle, executable->functions[i].resumable, NULL);
  }
  ey_free(device->heap, executable);
}

const ey_vulkan_function_t *ey_vulkan_function_of(const ey_command_t *dispatch) {
  const executable_t *executable = ey_executable_native(dispatch->dispatch.executable);
  return &executable->functions[dispatch->dispatch.kernel];
}

ey_status_t ey_vulkan_resumable_pipeline(ey_vulkan_device_t *device, const ey_command_t *dispatch,
                                         VkPipeline *out) {
  executable_t *executable = ey_executable_native(dispatch->dispatch.executable);
  ey_vulkan_function_t *function = &executable->functions[dispatch->dispatch.kernel];
  if (!function->resumable)
    EY_TRY(create_pipeline(device, executable, function->record.resumable_offset,
                           function->record.resumable_size, 0, &function->resumable));
  *out = function->resumable;
  return NULL;
}
