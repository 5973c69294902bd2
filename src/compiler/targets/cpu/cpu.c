// The target `cpu`: C source, which the system's compiler builds into a shared object. There is one
// variant for each level in levels.c that the flags ask for.
#include "compiler/options/dump.h"
#include "compiler/targets/cpu/c_compiler.h"
#include "compiler/targets/cpu/dialect.h"
#include "compiler/targets/cpu/levels.h"
#include "compiler/targets/cpu/static_library.h"
#include "compiler/targets/cpu/triples.h"
#include "compiler/targets/targets.h"
#include "format/kernel_abi.h"

static const ey_pass_t passes[] = {
    {"decompose", ey_pass_decompose, .is_required = true},
    {"widen-halves", ey_pass_widen_halves, .is_required = true},
    {"isolate-reads", ey_pass_isolate_reads},
    {"chunk-extremes", ey_pass_chunk_extremes},
    {"fuse", ey_pass_fuse},
    {"layout", ey_pass_layout},  // after fusion: only what is still stored needs a layout
    {"split-gathers", ey_pass_split_gathers},
    // The rest want operands fused into their contractions, and the channels innermost.
    {"quantise-weights", ey_pass_quantise_weights},
    {"block-matmul", ey_pass_block_matmul},
    {"int8-contraction", ey_pass_int8_contraction},
    {"round-to-bf16", ey_pass_round_to_bf16},
    {"winograd", ey_pass_winograd},
    {"word-products", ey_pass_word_products},  // it hides the elements from the passes above
    // These take the products that are left, as they will be scheduled.
    {"few-filters", ey_pass_few_filters},
    {"prepare-operands", ey_pass_prepare_operands},
    {"round-to-f16", ey_pass_round_to_f16},  // the pass above would widen its LHS again
    {"channel-groups", ey_pass_channel_groups},
    {"split-k", ey_pass_split_k},
    {"requantise", ey_pass_requantise},
    {"scan-sources", ey_pass_scan_sources},
    {"share-tables", ey_pass_share_tables},  // last: the others would not see through its layout
    {0},
};

static ey_text_t encode(ey_target_t *target, ey_kernel_t *kernel) {
  (void)target;
  return ey_print_c(kernel);
}

static void dump_source(const ey_target_t *target, const ey_text_t *kernels, int count) {
  if (!target->options->dump_sources) return;
  ey_text_t source = {target->options->arena};
  ey_print_c_prelude(&source, target->cpu->lanes, kernels, count);
  for (int i = 0; i < count; i++)
    ey_print_c_function(&source, ey_arena_format(source.arena, "ey_kernel_%d", i), kernels[i]);
  ey_dump(target->options, target->options->dump_sources,
          ey_arena_format(source.arena, "%s_0.c", target->name), source);
}

static ey_text_t link_kernels(const ey_target_t *target, const ey_text_t *kernels, int count) {
  const ey_options_t *options = target->options;
  const ey_cpu_level_t *level = target->details;
  if (options->is_static_library)
    return ey_print_static_kernels(options->arena, level->cpu.lanes, level->flags, kernels, count);
  dump_source(target, kernels, count);
  const char *flags =
      ey_arena_format(options->arena, "%s %s", level->flags, ey_select_cpu_system(options)->flags);
  return ey_compile_c(options, level->architecture, flags, level->cpu.lanes, kernels, count);
}

static const char *format_of(const ey_options_t *options, const ey_cpu_level_t *level,
                             const ey_cpu_system_t *system) {
  if (ey_is_wasm(level->architecture)) return EY_WASM_FORMAT;
  return ey_arena_format(options->arena, "elf-%s%s", level->architecture, system->format_suffix);
}

void ey_add_cpu_targets(const ey_options_t *options, ey_targets_t *targets) {
  const ey_cpu_system_t *system = ey_select_cpu_system(options);
  ey_cpu_levels_t levels = ey_select_cpu_levels(options);
  if ((ey_has_precision(options, "f16") && !levels.items[0]->cpu.has_half_products) ||
      ey_has_precision(options, "tf32"))
    ey_warn(options, "--precision=%s has no effect on a CPU of the level %s, which keeps to f32",
            options->precision, levels.items[0]->name);
  for (int i = 0; i < levels.count; i++) {
    const ey_cpu_level_t *level = levels.items[i];
    EY_PUSH(options->arena, *targets,
            {level->name, format_of(options, level, system), level->features, options, passes,
             .cpu = &level->cpu, .details = level, .encode = encode, .link = link_kernels});
  }
}
