// The target `hip`: the target cuda's source over another prelude, which hipRTC builds into code
// objects for AMD GPUs.
#include "compiler/targets/hip/hip.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "compiler/options/dump.h"
#include "compiler/targets/targets.h"
#include "format/cuda_executable.h"

typedef struct {
  const char *name;
  ey_amd_generation_t generation;
  const char *aliases;  // its generation and its cards, mostly as IREE names them
} processor_t;

static const processor_t processors[] = {
    {"gfx90a", EY_CDNA2, "cdna2 mi210 mi250 mi250x"},
    {"gfx942", EY_CDNA3, "cdna3 mi300a mi300x mi308x mi325x"},
    {"gfx1100", EY_RDNA3, "rdna3 rx7900xt rx7900xtx w7800 w7900"},
    {"gfx1101", EY_RDNA3, "rx7700xt rx7800xt v710 w7700"},
    {"gfx1102", EY_RDNA3, "rx7600"},
    {"gfx1103", EY_RDNA3, "phoenix"},
    {"gfx1150", EY_RDNA3, "strix-point"},
    {"gfx1151", EY_RDNA3, "strix-halo"},
    {"gfx1200", EY_RDNA4, "rdna4 rx9060xt"},
    {"gfx1201", EY_RDNA4, "r9700 rx9070 rx9070xt"},
};

static bool is_called(ey_arena_t *arena, const processor_t *processor, const char *name) {
  return !strcmp(name, processor->name) ||
         ey_position_of(ey_split(arena, processor->aliases, ' '), name) >= 0;
}

// ROCm's tools print modes after the name, as in gfx942:sramecc+:xnack-. The code runs in any.
static const processor_t *find_processor(ey_arena_t *arena, const char *spelling) {
  char *name = ey_arena_string(arena, spelling, strcspn(spelling, ":"));
  for (char *letter = name; *letter; letter++) *letter = (char)tolower((unsigned char)*letter);
  ey_text_t known = {arena};
  for (size_t i = 0; i < EY_COUNT_OF(processors); i++) {
    if (is_called(arena, &processors[i], name)) return &processors[i];
    ey_text_printf(&known, "%s%s", i ? ", " : "", processors[i].name);
  }
  ey_arena_fail(arena, EY_INVALID_ARGUMENT, "'%s' is no HIP target; the targets are %s", spelling,
                known.data);
}

static ey_text_t link_units(const ey_target_t *target, const ey_text_t *kernels, int count) {
  const ey_options_t *options = target->options;
  ey_arena_t *arena = options->arena;
  ey_text_t prelude = {arena};
  ey_print_hip_prelude(&prelude);
  ey_units_t units = ey_make_cuda_units(target, "hip", prelude, kernels, count);
  ey_cuda_code_t *codes = ey_compile_hip(options, target->features, units.sources, units.count);
  for (int i = 0; i < units.count; i++)
    ey_dump(options, options->dump_intermediates,
            ey_arena_format(arena, "%s_%d.hsaco", target->name, i), codes[i].cubin);
  return ey_write_cuda_executable(arena, 0, kernels, count, &units, codes);
}

void ey_add_hip_targets(const ey_options_t *options, ey_targets_t *targets) {
  ey_arena_t *arena = options->arena;
  if (!options->hip_targets.count)
    ey_arena_fail(arena, EY_INVALID_ARGUMENT,
                  "an AMD GPU runs only code for its own processor, so name that with a flag such "
                  "as --iree-hip-target=gfx942; `eyrie run --dump_devices=hip` shows it");
  for (int i = 0; i < options->hip_targets.count; i++) {
    const processor_t *processor = find_processor(arena, options->hip_targets.items[i]);
    ey_gpu_t gpu = ey_describe_amd(processor->generation);
    EY_PUSH(arena, *targets,
            {processor->name, EY_HIP_FORMAT, processor->name, options, ey_gpu_passes,
             ey_cuda_kernel_passes, .gpu = EY_COPY(arena, &gpu), .encode = ey_encode_cuda_kernel,
             .link = link_units});
  }
}
