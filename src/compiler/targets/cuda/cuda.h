// The parts of the target `cuda`: what its GPUs have, how kernels are printed, and how that is
// built. The target `hip` shares the printer and the executable.
#pragma once

#include "compiler/schedule/gpu/gpu.h"
#include "compiler/targets/cuda/rtc.h"
#include "compiler/targets/toolchain/units.h"

// ---- NVIDIA's GPUs, as the GPU schedule sees them ----

// Compute capabilities, such as 86 for sm_86.
enum { EY_AMPERE = 80, EY_HOPPER = 90 };

ey_gpu_t ey_describe_cuda(int capability, bool allows_tf32);

// ---- Printing kernel IR as CUDA ----

// A function named by the macro EY_KERNEL. Kernels that do the same work give the same text.
ey_text_t ey_print_cuda(const ey_kernel_t *kernel);
void ey_print_cuda_prelude(ey_text_t *unit);
void ey_print_cuda_function(ey_text_t *unit, int ordinal, const char *printed);

// ---- Building that with NVRTC, which needs no GPU ----

// The code of each unit, for an architecture such as "sm_80". EYRIE_NVRTC may name the library.
ey_cuda_code_t *ey_compile_cuda(const ey_options_t *options, const char *architecture,
                                const ey_text_t *units, int count);

// ---- The executable ----

extern const ey_kernel_pass_t ey_cuda_kernel_passes[];
// The kernel's record, and then its source. The next two functions take kernels in this form.
ey_text_t ey_encode_cuda_kernel(ey_target_t *target, ey_kernel_t *kernel);
ey_units_t ey_make_cuda_units(const ey_target_t *target, const char *extension, ey_text_t prelude,
                              const ey_text_t *kernels, int count);
ey_text_t ey_write_cuda_executable(ey_arena_t *arena, int capability, const ey_text_t *kernels,
                                   int count, const ey_units_t *units, const ey_cuda_code_t *codes);
