// The back end for Vulkan.
#include <string.h>

#include "compiler/emit/glsl.h"
#include "compiler/schedule/gpu/gpu.h"
#include "compiler/targets/backend.h"
#include "compiler/toolchain/dump.h"
#include "compiler/toolchain/glslang.h"
#include "format/vulkan_executable.h"

// What nearly every Vulkan 1.2 device has. The size of a subgroup is not known until run time.
static const ey_gpu_t portable_gpu = {
    .processors = 64, .max_threads = 256, .subgroup_size = 1, .shared_bytes = 32 << 10};

static ey_map_t group_nodes(const ey_backend_t *backend, ey_graph_t *graph, ey_order_t order) {
  (void)backend;
  return ey_group_for_gpu(graph, &portable_gpu, order);
}

static ey_kernel_t *schedule(const ey_backend_t *backend, ey_graph_t *graph,
                             const ey_group_t *group) {
  (void)backend;
  return ey_schedule_gpu(graph, &portable_gpu, group);
}

// The kernel's record, and then its source.
static ey_text_t encode(const ey_backend_t *backend, ey_kernel_t *kernel) {
  bool uses_f64 = false;
  ey_text_t source = ey_print_glsl(kernel, &uses_f64), encoded = {source.arena};
  if (uses_f64) ((ey_backend_t *)backend)->features = "f64";
  ey_vulkan_kernel_t record = {.threads = (uint32_t)kernel->threads,
                               .shared_bytes = (uint32_t)kernel->shared_bytes};
  ey_text_append(&encoded, &record, sizeof record);
  ey_text_append(&encoded, source.data, source.length);
  return encoded;
}

static ey_text_t link_shaders(const ey_backend_t *backend, const ey_text_t *kernels, int count) {
  const ey_options_t *options = backend->options;
  ey_arena_t *arena = options->arena;
  ey_vulkan_kernel_t record;
  ey_text_t *shaders = EY_NEW_ARRAY(arena, ey_text_t, count), executable = {arena};
  for (int i = 0; i < count; i++) {
    shaders[i] =
        (ey_text_t){arena, kernels[i].data + sizeof record, kernels[i].length - sizeof record};
    ey_dump(options, options->dump_sources, ey_arena_format(arena, "vulkan_%d.comp", i),
            shaders[i]);
  }
  const ey_text_t *modules = ey_compile_glsl(options, shaders, count);
  ey_text_append(&executable, &(uint64_t){(uint64_t)count}, sizeof(uint64_t));
  uint64_t offset = executable.length + (size_t)count * sizeof record;
  for (int i = 0; i < count; offset += modules[i++].length) {
    memcpy(&record, kernels[i].data, sizeof record);
    record.offset = offset;
    record.size = modules[i].length;
    ey_text_append(&executable, &record, sizeof record);
    ey_dump(options, options->dump_intermediates, ey_arena_format(arena, "vulkan_%d.spv", i),
            modules[i]);
  }
  for (int i = 0; i < count; i++) ey_text_append(&executable, modules[i].data, modules[i].length);
  return executable;
}

void ey_add_vulkan_backend(const ey_options_t *options, ey_backends_t *backends) {
  if (options->vulkan_target)
    ey_warn(options, "--iree-vulkan-target is ignored: the code is the same for every device");
  ey_backend_t *backend = EY_NEW(options->arena, ey_backend_t);
  *backend = (ey_backend_t){"vulkan",
                            EY_VULKAN_FORMAT,
                            "",
                            options,
                            .group = options->skips_passes ? NULL : group_nodes,
                            .schedule = schedule,
                            .encode = encode,
                            .link = link_shaders};
  EY_PUSH(options->arena, *backends, backend);
}
