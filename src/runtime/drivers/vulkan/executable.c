// Makes a pipeline of each kernel.
#include <string.h>

#include "format/vulkan_executable.h"
#include "runtime/drivers/vulkan/device.h"

ey_status_t ey_vulkan_check_format(void *state, const char *format, const char *features) {
  const ey_vulkan_device_t *device = state;
  if (strcmp(format, EY_VULKAN_FORMAT) != 0)
    return ey_status_make(EY_INCOMPATIBLE, "a Vulkan device cannot run '%s' code", format);
  if (features && *features && (strcmp(features, "f64") != 0 || !device->has_f64))
    return ey_status_make(EY_INCOMPATIBLE, "the Vulkan device lacks %s", features);
  return NULL;
}

static ey_status_t create_pipeline(ey_vulkan_device_t *device, const ey_executable_info_t *info,
                                   const ey_vulkan_kernel_t *kernel, VkPipeline *out) {
  if (!kernel->size || (kernel->offset | kernel->size) % 4 || kernel->offset > info->data_size ||
      kernel->size > info->data_size - kernel->offset)
    return ey_status_make(EY_DATA_LOSS, "a kernel lies outside its Vulkan executable");
  const VkPhysicalDeviceLimits *limits = &device->limits;
  if (kernel->threads >
          EY_MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]) ||
      kernel->shared_bytes > limits->maxComputeSharedMemorySize)
    return ey_status_make(EY_INCOMPATIBLE,
                          "the Vulkan device cannot run %u threads with %u bytes of shared memory",
                          kernel->threads, kernel->shared_bytes);
  VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                   .codeSize = kernel->size,
                                   .pCode = (const uint32_t *)info->data + kernel->offset / 4};
  VkComputePipelineCreateInfo pipeline = {
      VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = "main"},
      .layout = device->layout};
  EY_TRY(EY_VK(CreateShaderModule, device->handle, &code, NULL, &pipeline.stage.module));
  ey_status_t status =
      EY_VK(CreateComputePipelines, device->handle, VK_NULL_HANDLE, 1, &pipeline, NULL, out);
  ey_vk.DestroyShaderModule(device->handle, pipeline.stage.module, NULL);
  return status;
}

ey_status_t ey_vulkan_load_executable(void *state, const ey_executable_info_t *info,
                                      void **native) {
  ey_vulkan_device_t *device = state;
  const uint64_t *count = info->data;
  if (info->data_size < sizeof *count || *count < info->kernel_count ||
      *count > (info->data_size - sizeof *count) / sizeof(ey_vulkan_kernel_t))
    return ey_status_make(EY_DATA_LOSS, "a Vulkan executable lacks some of its kernels");
  ey_vulkan_executable_t *executable =
      ey_allocate(device->heap, 1, sizeof *executable + info->kernel_count * sizeof(VkPipeline));
  if (!executable) return ey_out_of_memory("an executable");
  const ey_vulkan_kernel_t *kernels = (const void *)(count + 1);
  ey_status_t status = NULL;
  for (; executable->count < info->kernel_count && !status; executable->count++)
    status = create_pipeline(device, info, &kernels[executable->count],
                             &executable->pipelines[executable->count]);
  if (status)
    ey_vulkan_unload_executable(device, executable);
  else
    *native = executable;
  return status;
}

void ey_vulkan_unload_executable(void *state, void *native) {
  ey_vulkan_device_t *device = state;
  ey_vulkan_executable_t *executable = native;
  for (size_t i = 0; i < executable->count; i++)
    ey_vk.DestroyPipeline(device->handle, executable->pipelines[i], NULL);
  ey_free(device->heap, executable);
}
