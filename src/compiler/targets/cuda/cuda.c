// The target `cuda`: CUDA source, which NVRTC builds into cubins and PTX for NVIDIA GPUs.
#include "compiler/targets/cuda/cuda.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/options/dump.h"
#include "compiler/targets/targets.h"
#include "format/cuda_executable.h"

static ey_text_t link_units(const ey_target_t *target, const ey_text_t *kernels, int count) {
  const ey_options_t *options = target->options;
  ey_arena_t *arena = options->arena;
  int capability = *(const int *)target->details;
  ey_text_t prelude = {arena};
  ey_print_cuda_prelude(&prelude);
  ey_units_t units = ey_make_cuda_units(target, "cu", prelude, kernels, count);
  ey_cuda_code_t *codes = ey_compile_cuda(options, target->features, units.sources, units.count);
  for (int i = 0; i < units.count; i++) {
    ey_dump(options, options->dump_intermediates,
            ey_arena_format(arena, "%s_%d.ptx", target->name, i),
            (ey_text_t){arena, codes[i].ptx.data, strlen(codes[i].ptx.data)});
    if (capability == EY_HOPPER) codes[i].ptx.length = 0;  // no other device could use it
  }
  return ey_write_cuda_executable(arena, capability, kernels, count, &units, codes);
}

static int parse_capability(const ey_options_t *options, const char *name) {
  static const struct {
    const char *name;
    int capability;
  } aliases[] = {{"turing", 75},  {"ampere", 80}, {"a100", 80},   {"rtx3090", 86}, {"ada", 89},
                 {"rtx4090", 89}, {"hopper", 90}, {"sm_90a", 90}, {"h100", 90},    {"h200", 90}};
  for (size_t i = 0; i < EY_COUNT_OF(aliases); i++)
    if (!strcmp(name, aliases[i].name)) return aliases[i].capability;
  char *end = NULL;
  long capability = strncmp(name, "sm_", 3) ? 0 : strtol(name + 3, &end, 10);
  if (capability >= 50 && capability < 1000 && !*end) return (int)capability;
  ey_arena_fail(options->arena, EY_INVALID_ARGUMENT,
                "'%s' is no CUDA target; give one such as sm_80 or hopper", name);
}

static void add_target(const ey_options_t *options, int capability, ey_targets_t *targets) {
  ey_arena_t *arena = options->arena;
  const char *name =
      ey_arena_format(arena, "sm_%d%s", capability, capability == EY_HOPPER ? "a" : "");
  ey_gpu_t gpu = ey_describe_cuda(capability, ey_has_precision(options, "tf32"));
  EY_PUSH(arena, *targets,
          {name, EY_CUDA_FORMAT, name, options, ey_gpu_passes, ey_cuda_kernel_passes,
           .gpu = EY_COPY(arena, &gpu), .details = EY_COPY(arena, &capability),
           .encode = ey_encode_cuda_kernel, .link = link_units});
}

void ey_add_cuda_targets(const ey_options_t *options, ey_targets_t *targets) {
  int capability =
      options->cuda_target ? parse_capability(options, options->cuda_target) : EY_AMPERE;
  add_target(options, capability, targets);
  // Hopper's own instructions run nowhere else, so portable code goes with them.
  if (capability == EY_HOPPER) add_target(options, EY_AMPERE, targets);
}
