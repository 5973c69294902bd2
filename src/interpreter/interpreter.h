// Runs unscheduled kernels: the portable `vmvx` target, and the compiler's constant folder.
#pragma once

#include "eyrie/base.h"
#include "format/kernel_abi.h"

// One verified kernel. It points into the executable that it came from.
typedef struct ey_interpreted_kernel {
  const struct ey_instruction *instructions;
  uint32_t instruction_count;
  uint32_t binding_count;  // a dispatch must pass exactly these
  uint32_t size_count;
  uint32_t lane_count;
  size_t scratch_size;  // what each worker needs, whatever the dispatch asks for
  // If not NULL, each instruction adds 1 to its own count whenever it runs. Only one thread may
  // then run the kernel.
  uint64_t *counts;
} ey_interpreted_kernel_t;

// Finds and verifies one kernel of a "vmvx" executable, which is 8-byte aligned and untrusted.
ey_status_t ey_interpreter_load(const void *executable, size_t size, uint32_t ordinal,
                                ey_interpreted_kernel_t *out);
bool ey_interpreter_stores_to(const ey_interpreted_kernel_t *kernel, size_t binding);

typedef enum {
  EY_INTERPRETER_DONE = 0,
  EY_INTERPRETER_FAULT = 1,          // the kernel itself reported a fault
  EY_INTERPRETER_OUT_OF_BOUNDS = 2,  // it tried to reach outside a binding
} ey_interpreter_result_t;

// Runs one workgroup, as an ey_kernel_function_t would. The call's math tables are not used.
ey_interpreter_result_t ey_interpreter_run(const ey_interpreted_kernel_t *kernel,
                                           const ey_kernel_call_t *call, uint64_t workgroup,
                                           void *scratch);
