// The target `vulkan`: GLSL compute shaders, which glslang builds into SPIR-V. One variant runs on
// any device. A model with f16 matmuls gets two more, which description.c tells apart.
#include <string.h>

#include "compiler/analysis/contraction.h"
#include "compiler/options/dump.h"
#include "compiler/schedule/gpu/matmul/matmul.h"
#include "compiler/targets/targets.h"
#include "compiler/targets/vulkan/description.h"
#include "compiler/targets/vulkan/dialect.h"
#include "compiler/targets/vulkan/glslang.h"
#include "format/vulkan_executable.h"

typedef struct {
  ey_vulkan_level_t level;
  const char *name, *features, *features_with_f64;
} variant_t;

static const variant_t variants[] = {
    {EY_VULKAN_FRAGMENTS, "vulkan_fragments", "matrices,fragments", "matrices,fragments,f64"},
    {EY_VULKAN_MATRICES, "vulkan_matrices", "matrices", "matrices,f64"},
    {EY_VULKAN_PORTABLE, "vulkan", "", "f64"},
};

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

static bool can_build_matrices(const ey_target_t *target) {
  const variant_t *variant = target->details;
  bool can_build = ey_glslang_has_matrices(target->options);
  if (!can_build && variant->level == EY_VULKAN_MATRICES)
    ey_warn(target->options,
            "f16 matmuls will not use cooperative matrices, which need glslang 13 or later");
  return can_build;
}

static bool can_use_matrices(const ey_target_t *target, ey_graph_t *graph) {
  ey_nodes_t nodes = ey_order_graph(graph).nodes;
  for (int i = 0; i < nodes.count; i++)
    if (multiplies_halves(graph, nodes.items[i])) return can_build_matrices(target);
  return false;
}

// A kernel's record, and then the sources of its shaders, whose lengths the record has for now.
static ey_text_t join_sources(ey_vulkan_kernel_t record, ey_text_t source, ey_text_t resumable) {
  ey_text_t encoded = {source.arena};
  record.size = source.length;
  record.resumable_size = resumable.length;
  ey_text_append(&encoded, &record, sizeof record);
  ey_text_append(&encoded, source.data, source.length);
  ey_text_append(&encoded, ey_text_string(&resumable), resumable.length);
  return encoded;
}

static ey_text_t encode(ey_target_t *target, ey_kernel_t *kernel) {
  const variant_t *variant = target->details;
  bool has_matrices = variant->level != EY_VULKAN_PORTABLE;
  ey_text_t source = ey_print_glsl(kernel, has_matrices);
  if (ey_glsl_uses_f64(kernel)) target->features = variant->features_with_f64;
  ey_vulkan_kernel_t record = {.threads = (uint32_t)kernel->threads,
                               .shared_bytes = (uint32_t)kernel->shared_bytes,
                               .flags = ey_k_written_bindings(kernel, EY_VULKAN_FIRST_WRITTEN_BIT)};
  if (ey_k_find(kernel, EY_K_COOPERATIVE_MULTIPLY) || ey_k_find(kernel, EY_K_MMA) ||
      ey_k_find(kernel, EY_K_SHUFFLE))
    record.flags |= EY_VULKAN_USES_MATRICES;
  // Only a software device limits loops, and it runs the portable variant unless told otherwise.
  ey_text_t resumable =
      has_matrices ? (ey_text_t){source.arena} : ey_print_resumable_glsl(kernel, &record);
  return join_sources(record, source, resumable);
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

static ey_text_t link_with_test(const ey_target_t *target, const ey_text_t *kernels, int count) {
  ey_arena_t *arena = target->options->arena;
  ey_text_t *all = EY_NEW_ARRAY(arena, ey_text_t, count + 1);
  for (int i = 0; i < count; i++) all[i] = kernels[i];
  ey_vulkan_kernel_t record;
  ey_text_t source = ey_print_fragment_test(arena, &record);
  all[count] = join_sources(record, source, (ey_text_t){arena});
  return link_shaders(target, all, count + 1);
}

void ey_add_vulkan_targets(const ey_options_t *options, ey_targets_t *targets) {
  if (options->vulkan_target)
    ey_warn(options, "--iree-vulkan-target is ignored: the code is the same for every device");
  for (const variant_t *variant = variants; variant < variants + EY_COUNT_OF(variants); variant++) {
    ey_gpu_t gpu = ey_describe_vulkan(variant->level);
    EY_PUSH(options->arena, *targets,
            {variant->name, EY_VULKAN_FORMAT, variant->features, options, ey_gpu_passes,
             kernel_passes, .gpu = EY_COPY(options->arena, &gpu), .details = variant,
             .is_useful = variant->level == EY_VULKAN_PORTABLE ? NULL : can_use_matrices,
             .encode = encode,
             .link = variant->level == EY_VULKAN_FRAGMENTS ? link_with_test : link_shaders});
  }
}
