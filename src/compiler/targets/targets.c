#include "compiler/targets/targets.h"

#include <string.h>

#include "compiler/schedule/gpu/few_channels.h"
#include "compiler/schedule/gpu/recompute.h"
#include "compiler/schedule/gpu/scales.h"
#include "compiler/schedule/gpu/splitting.h"
#include "compiler/schedule/gpu/tf32.h"

static const struct {
  const char *name;
  void (*add)(const ey_options_t *options, ey_targets_t *targets);
} kinds[] = {
    {"cpu", ey_add_cpu_targets},       {"cuda", ey_add_cuda_targets},
    {"hip", ey_add_hip_targets},       {"vulkan", ey_add_vulkan_targets},
    {"webgpu", ey_add_webgpu_targets}, {"vmvx", ey_add_vmvx_target},
};

static void multiply_bytes_on_matrix_units(ey_pass_context_t *context) {
  for (int i = 0; i < context->gpu->matrix_unit_count; i++)
    if (context->gpu->matrix_units[i].operand_type == EY_I8) ey_pass_int8_contraction(context);
}

const ey_pass_t ey_gpu_passes[] = {
    {"spread-composites", ey_pass_spread_composites},
    {"decompose", ey_pass_decompose, .is_required = true},
    {"widen-halves", ey_pass_widen_halves_but_operands, .is_required = true},
    {"spread-scans", ey_pass_spread_scans},
    {"isolate-reads", ey_pass_isolate_reads},
    {"fuse", ey_pass_fuse},
    {"spread-scatters",
     ey_pass_spread_scatters},  // after fusion, which shows what places depend on
    {"fuse-sources", ey_pass_fuse_sources},
    {"move-scales", ey_pass_move_scales},
    {"layout", ey_pass_layout},
    {"quantise-weights", ey_pass_quantise_weights},
    {"int8-contraction", multiply_bytes_on_matrix_units},
    {"narrow-halves", ey_pass_narrow_halves},  // after fusion: values within a kernel stay f32
    {"precision", ey_pass_precision},
    {"few-channels", ey_pass_few_channels},
    {"recompute", ey_pass_recompute},  // when each tensor has its final type
    {"round-to-tf32", ey_pass_round_to_tf32},
    {"split-reductions", ey_pass_split_reductions},  // last, when each kernel's work is known
    {0},
};

// clang-format off
// The tuning is CUDA's, but a lone workgroup loads more slowly here, with no asynchronous copies.
const ey_gpu_t ey_portable_gpu = {
    .compute_units = 64, .max_threads = 256, .subgroup_size = 1, .shared_bytes = 32 << 10,
    .tuning = {.coalescing_threads = 32, .busy_threads = 512, .accumulators = 32768,
               .prefetch_words = 80, .start_cycles = 2000, .multiply_adds = 100, .operations = 100,
               .bytes_loaded = 60, .bytes_loaded_alone = 30, .elements_dequantised = 32,
               .results_stored = 12}};
// clang-format on

static _Noreturn void fail_unknown(const ey_options_t *options, const char *name) {
  ey_text_t known = {options->arena};
  for (size_t i = 0; i < EY_COUNT_OF(kinds); i++)
    ey_text_printf(&known, "%s%s", i ? ", " : "", kinds[i].name);
  ey_arena_fail(options->arena, EY_UNIMPLEMENTED, "there is no target '%s'; the targets are %s",
                name, known.data);
}

static bool has_cpu(ey_targets_t targets) {
  for (int i = 0; i < targets.count; i++)
    if (targets.items[i].cpu) return true;
  return false;
}

ey_targets_t ey_select_targets(const ey_options_t *options) {
  ey_targets_t targets = {0};
  for (int i = 0; i < options->targets.count; i++) {
    size_t at = 0;
    while (at < EY_COUNT_OF(kinds) && strcmp(kinds[at].name, options->targets.items[i]) != 0) at++;
    if (at == EY_COUNT_OF(kinds)) fail_unknown(options, options->targets.items[i]);
    kinds[at].add(options, &targets);
  }
  if (options->quantize_activations && !has_cpu(targets))
    ey_warn(options, "--quantize-activations has no effect without the target 'cpu'");
  return targets;
}
