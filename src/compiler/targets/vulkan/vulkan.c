// The target `vulkan`: GLSL compute shaders, which glslang builds into SPIR-V. One variant runs on
// any device. A model with f16 matmuls gets a second, which uses cooperative matrices.
#include <string.h>

#include "compiler/analysis/contraction.h"
#include "compiler/options/dump.h"
#include "compiler/schedule/gpu/matmul/matmul.h"
#include "compiler/targets/targets.h"
#include "compiler/targets/vulkan/dialect.h"
#include "compiler/targets/vulkan/glslang.h"
#include "format/vulkan_executable.h"

// clang-format off
// Each fits in 32 KB. A block of 128 by 128 would leave room for half as much of K, and is slower.
static const ey_tile_shape_t cooperative_tiles[] = {
    {96, 128, 128, 128}, {64, 128, 256, 128}, {64, 64, 128, 128},
    {32, 64, 128, 256}, {16, 64, 128, 256}, {0}};

// prelude/vulkan_matrices.glsl divides a tile among the subgroups, once the driver gives the shape.
static const ey_matrix_unit_t cooperative_matrices = {
    EY_UNIT_OPAQUE, EY_F16, EY_F32, .tiles = cooperative_tiles, .multiply_adds = 2000};
// clang-format on

static const ey_kernel_pass_t kernel_passes[] = {
    {"shorten-activations", ey_shorten_activations},
    {"prune", ey_prune_kernel},
    {"narrow-indices", ey_narrow_indices},
    {"lower-accesses", ey_lower_accesses},
    {0},
};

static bool multiplies_halves(ey_graph_t *graph, const ey_node_t *node) {
  ey_contraction_t found;
  return node->kind == EY_NODE_COMPUTE && ey_find_contraction(graph, ey_body(node), &found) &&
         ey_narrowed(graph, found.lhs, EY_F16) && ey_narrowed(graph, found.rhs, EY_F16);
}

static bool can_use_matrices(const ey_target_t *target, ey_graph_t *graph) {
  ey_nodes_t nodes = ey_order_graph(graph).nodes;
  for (int i = 0; i < nodes.count; i++)
    if (multiplies_halves(graph, nodes.items[i])) return ey_glslang_has_matrices(target->options);
  return false;
}

// The kernel's record, and then the sources of its shaders, whose lengths the record has for now.
static ey_text_t encode(ey_target_t *target, ey_kernel_t *kernel) {
  bool has_matrices = target->gpu->matrix_unit_count > 0;
  ey_text_t source = ey_print_glsl(kernel, has_matrices), encoded = {source.arena};
  if (ey_glsl_uses_f64(kernel)) target->features = has_matrices ? "matrices,f64" : "f64";
  ey_vulkan_kernel_t record = {.size = source.length,
                               .threads = (uint32_t)kernel->threads,
                               .shared_bytes = (uint32_t)kernel->shared_bytes};
  if (ey_k_find(kernel, EY_K_COOPERATIVE_MULTIPLY)) record.flags = EY_VULKAN_USES_MATRICES;
  // Only a software device limits loops, and it runs the portable variant unless told otherwise.
  ey_text_t resumable =
      has_matrices ? (ey_text_t){source.arena} : ey_print_resumable_glsl(kernel, &record);
  record.resumable_size = resumable.length;
  ey_text_append(&encoded, &record, sizeof record);
  ey_text_append(&encoded, source.data, source.length);
  ey_text_append(&encoded, ey_text_string(&resumable), resumable.length);
  return encoded;
}

// A shader on its way into the executable, and the fields of the record that say where it is.
typedef struct {
  const char *name;
  uint64_t *offset, *size;
} shader_t;

typedef struct {
  EY_LIST(shader_t) shaders;
  EY_LIST(ey_text_t) sources;
} shaders_t;

static void add_shader(const ey_options_t *options, shaders_t *all, shader_t shader, char *source) {
  if (!*shader.size) return;
  ey_text_t text = {options->arena, source, *shader.size};
  ey_dump(options, options->dump_sources, ey_arena_format(options->arena, "%s.comp", shader.name),
          text);
  EY_PUSH(options->arena, all->shaders, shader);
  EY_PUSH(options->arena, all->sources, text);
}

static shaders_t list_shaders(const ey_target_t *target, const ey_text_t *kernels, int count,
                              ey_vulkan_kernel_t *records) {
  const ey_options_t *options = target->options;
  shaders_t all = {0};
  for (int i = 0; i < count; i++) {
    ey_vulkan_kernel_t *record = memcpy(&records[i], kernels[i].data, sizeof *record);
    char *source = kernels[i].data + sizeof *record;
    const char *name = ey_arena_format(options->arena, "%s_%d", target->name, i);
    add_shader(options, &all, (shader_t){name, &record->offset, &record->size}, source);
    name = ey_arena_format(options->arena, "%s_resumable", name);
    add_shader(options, &all, (shader_t){name, &record->resumable_offset, &record->resumable_size},
               source + record->size);
  }
  return all;
}

static ey_text_t link_shaders(const ey_target_t *target, const ey_text_t *kernels, int count) {
  const ey_options_t *options = target->options;
  ey_arena_t *arena = options->arena;
  ey_vulkan_kernel_t *records = EY_NEW_ARRAY(arena, ey_vulkan_kernel_t, count);
  shaders_t all = list_shaders(target, kernels, count, records);
  const ey_text_t *modules = ey_compile_glsl(options, all.sources.items, all.sources.count);
  ey_text_t executable = {arena};
  ey_text_append(&executable, &(uint64_t){(uint64_t)count}, sizeof(uint64_t));
  uint64_t offset = executable.length + (size_t)count * sizeof *records;
  for (int i = 0; i < all.shaders.count; offset += modules[i++].length) {
    shader_t shader = all.shaders.items[i];
    *shader.offset = offset;
    *shader.size = modules[i].length;
    ey_dump(options, options->dump_intermediates, ey_arena_format(arena, "%s.spv", shader.name),
            modules[i]);
  }
  ey_text_append(&executable, records, (size_t)count * sizeof *records);
  for (int i = 0; i < all.shaders.count; i++)
    ey_text_append(&executable, modules[i].data, modules[i].length);
  return executable;
}

static void add_variant(const ey_options_t *options, ey_targets_t *targets, bool has_matrices) {
  ey_gpu_t *gpu = EY_COPY(options->arena, &ey_portable_gpu);
  gpu->matrix_units = &cooperative_matrices;
  gpu->matrix_unit_count = has_matrices;
  EY_PUSH(options->arena, *targets,
          {has_matrices ? "vulkan_matrices" : "vulkan", EY_VULKAN_FORMAT,
           has_matrices ? "matrices" : "", options, ey_gpu_passes, kernel_passes, .gpu = gpu,
           .is_useful = has_matrices ? can_use_matrices : NULL, .encode = encode,
           .link = link_shaders});
}

void ey_add_vulkan_targets(const ey_options_t *options, ey_targets_t *targets) {
  if (options->vulkan_target)
    ey_warn(options, "--iree-vulkan-target is ignored: the code is the same for every device");
  add_variant(options, targets, true);
  add_variant(options, targets, false);
}
