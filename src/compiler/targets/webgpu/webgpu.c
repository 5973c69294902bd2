// The target `webgpu`: WGSL compute shaders, which the device's WebGPU compiles as it loads them.
// One variant runs on any device, and another shuffles within subgroups.
#include "compiler/options/dump.h"
#include "compiler/targets/targets.h"
#include "compiler/targets/webgpu/dialect.h"
#include "format/webgpu_shader.h"

// The least size on the GPUs of NVIDIA, AMD and Apple.
#define USUAL_SUBGROUP 32

static void fold_cast(ey_kernel_t *kernel, ey_value_t *value, void *context) {
  (void)kernel, (void)context;
  if (!ey_k_is_op(value, EY_OP_cast) || !value->is_narrowed) return;
  if (value->operands[0]->kind != EY_K_CONSTANT) return;
  value->kind = EY_K_CONSTANT;
  value->bits = value->operands[0]->bits;
  value->operands[0] = NULL;
}

// An index's constant divisor comes through a cast. As a literal it needs no test for zero.
static void fold_casts(ey_kernel_t *kernel) { ey_k_visit(kernel, fold_cast, NULL); }

static const ey_kernel_pass_t kernel_passes[] = {
    {"prune", ey_prune_kernel},
    {"narrow-indices", ey_narrow_indices},
    {"fold-casts", fold_casts},
    {"prove-uniformity", ey_prove_uniformity},
    {0},
};

static ey_text_t encode(ey_target_t *target, ey_kernel_t *kernel) {
  ey_webgpu_kernel_t record = {.binding_count = (uint32_t)kernel->bindings.count,
                               .constant_count = 2 * (uint32_t)kernel->sizes.count,
                               .shared_bytes = (uint32_t)kernel->shared_bytes,
                               .safe_size = ey_wgsl_safe_size(kernel)};
  if (ey_k_find(kernel, EY_K_FAULT)) record.flags |= EY_WEBGPU_MAY_FAULT;
  if (ey_k_find(kernel, EY_K_SHUFFLE)) record.flags |= EY_WEBGPU_USES_SUBGROUPS;
  const uint8_t *accesses = ey_wgsl_accesses(kernel, &record);
  ey_text_t source = ey_print_wgsl(kernel), resumable = {source.arena}, encoded = {source.arena};
  // Threads that shuffle must stay together, so a device that limits loops takes the other variant.
  if (record.safe_size < INT64_MAX && target->gpu->subgroup_size == 1)
    resumable = ey_print_resumable_wgsl(kernel, &record);
  record.source_size = (uint32_t)source.length;
  record.resumable_size = (uint32_t)resumable.length;
  ey_text_append(&encoded, &record, sizeof record);
  ey_text_append(&encoded, accesses, record.binding_count);
  ey_text_append(&encoded, source.data, source.length);
  ey_text_append(&encoded, ey_text_string(&resumable), resumable.length);
  ey_text_append(&encoded, &(uint64_t){0}, ey_align_up(encoded.length, 8) - encoded.length);
  return encoded;
}

// The shader as the driver completes it, when each binding is one window.
static void dump_shader(const ey_target_t *target, const ey_webgpu_kernel_t *kernel, int number,
                        bool is_resumable) {
  ey_arena_t *arena = target->options->arena;
  ey_webgpu_shader_t shader = {kernel, is_resumable, EY_WEBGPU_ENABLE_SUBGROUPS};
  size_t length = ey_webgpu_print_shader(&shader, NULL, 0);
  ey_text_t text = {arena, EY_NEW_ARRAY(arena, char, length + 1), length};
  ey_webgpu_print_shader(&shader, text.data, length + 1);
  ey_dump(target->options, target->options->dump_sources,
          ey_arena_format(arena, "%s_%d%s.wgsl", target->name, number,
                          is_resumable ? "_resumable" : ""),
          text);
}

static ey_text_t link_shaders(const ey_target_t *target, const ey_text_t *kernels, int count) {
  ey_text_t executable = {target->options->arena};
  for (int i = 0; i < count; i++) {
    ey_text_append(&executable, kernels[i].data, kernels[i].length);
    if (!target->options->dump_sources) continue;
    const ey_webgpu_kernel_t *kernel = (const void *)kernels[i].data;
    dump_shader(target, kernel, i, false);
    if (kernel->resumable_size) dump_shader(target, kernel, i, true);
  }
  return executable;
}

static void add_variant(const ey_options_t *options, ey_targets_t *targets, int subgroup_size) {
  ey_gpu_t *gpu = EY_COPY(options->arena, &ey_portable_gpu);
  gpu->max_threads = EY_WEBGPU_THREADS;
  gpu->shared_bytes = EY_WEBGPU_SHARED_BYTES;
  gpu->emulates_f64 = true;
  gpu->subgroup_size = subgroup_size;
  gpu->lacks_unbias = true;
  bool is_portable = subgroup_size == 1;
  EY_PUSH(options->arena, *targets,
          {is_portable ? "webgpu" : "webgpu_subgroups", EY_WEBGPU_FORMAT,
           is_portable ? "" : ey_arena_format(options->arena, "subgroups-%d", subgroup_size),
           options, ey_gpu_passes, kernel_passes, .gpu = gpu,
           .binding_alignment = EY_WEBGPU_ALIGNMENT, .encode = encode, .link = link_shaders});
}

void ey_add_webgpu_targets(const ey_options_t *options, ey_targets_t *targets) {
  int size = options->webgpu_subgroup_size ? (int)options->webgpu_subgroup_size : USUAL_SUBGROUP;
  if (size > 1) add_variant(options, targets, size);
  add_variant(options, targets, 1);
}
