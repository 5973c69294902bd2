// The targets that --target can name. Each has a folder here, and a row in targets.c.
#pragma once

#include "compiler/host/target.h"

typedef EY_LIST(ey_target_t) ey_targets_t;

// One for each variant that the options ask for, the most preferred first.
ey_targets_t ey_select_targets(const ey_options_t *options);

void ey_add_cpu_targets(const ey_options_t *options, ey_targets_t *targets);
void ey_add_cuda_targets(const ey_options_t *options, ey_targets_t *targets);
void ey_add_hip_targets(const ey_options_t *options, ey_targets_t *targets);
void ey_add_vulkan_targets(const ey_options_t *options, ey_targets_t *targets);
void ey_add_webgpu_targets(const ey_options_t *options, ey_targets_t *targets);
void ey_add_vmvx_target(const ey_options_t *options, ey_targets_t *targets);

// The passes of every GPU target.
extern const ey_pass_t ey_gpu_passes[];
// What nearly every Vulkan 1.2 device has. The size of a subgroup is not known until run time.
extern const ey_gpu_t ey_portable_gpu;
