// The parts of the target `hip` that it does not share with `cuda`.
#pragma once

#include "compiler/targets/cuda/cuda.h"

// CDNA 2 and 3 are the MI200 and MI300 series, and RDNA 3 and 4 the Radeon 7000 and 9000 series.
typedef enum { EY_CDNA2, EY_CDNA3, EY_RDNA3, EY_RDNA4 } ey_amd_generation_t;

ey_gpu_t ey_describe_amd(ey_amd_generation_t generation);
void ey_print_hip_prelude(ey_text_t *unit);

// The code object of each unit, for a processor such as "gfx942". hipRTC needs no GPU, and
// EYRIE_HIPRTC may name it.
ey_cuda_code_t *ey_compile_hip(const ey_options_t *options, const char *processor,
                               const ey_text_t *units, int count);
