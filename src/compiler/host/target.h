// What the compiler needs to know to make one variant of a module. targets/ fills these in.
//
// A target is mostly data: its passes, a description of the processor for the schedule, and the
// functions that turn kernels into an executable. It works on its own copy of the graph, so its
// code is the same whichever targets stand beside it.
#pragma once

#include "compiler/kernel/passes.h"
#include "compiler/passes/passes.h"
#include "compiler/schedule/cpu/cpu.h"
#include "compiler/schedule/gpu/gpu.h"

typedef struct ey_target ey_target_t;

struct ey_target {
  const char *name;      // for dumps, such as "x86-64-v3"
  const char *format;    // as in ey_variant_record_t
  const char *features;  // may grow as kernels are encoded
  const ey_options_t *options;
  const ey_pass_t *passes;
  const ey_kernel_pass_t *kernel_passes;  // may be NULL
  // At most one is set, and chooses the schedule. With neither, kernels are for the interpreter.
  const ey_cpu_t *cpu;
  const ey_gpu_t *gpu;
  int binding_alignment;  // in bytes, if the device wants more than 64
  const void *details;    // for the target's own functions

  // Whether the variant would gain anything for this graph. NULL means that it is always made.
  bool (*is_useful)(const ey_target_t *target, ey_graph_t *graph);
  // Kernels that encode to the same bytes are built once.
  ey_text_t (*encode)(ey_target_t *target, ey_kernel_t *kernel);
  // The executable, in which the kernels are numbered in this order.
  ey_text_t (*link)(const ey_target_t *target, const ey_text_t *kernels, int count);
};
