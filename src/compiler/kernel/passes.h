// The passes over a scheduled kernel. A target lists those that its language needs, and they run
// just before the kernel is printed. Each changes the kernel in place.
#pragma once

#include "compiler/kernel/kernel.h"

typedef struct {
  const char *name;  // NULL ends a list
  void (*run)(ey_kernel_t *kernel);
} ey_kernel_pass_t;

// Removes the values that no effect depends on.
void ey_prune_kernel(ey_kernel_t *kernel);
// Puts shorter code in place of GELU's and the sigmoid's, for GPUs. Prune afterwards.
void ey_shorten_activations(ey_kernel_t *kernel);
// Works out in 32 bits each index that is sure to fit, since a GPU needs several instructions for
// 64. After this an offset may be of either width.
void ey_narrow_indices(ey_kernel_t *kernel);
// For a language without typed pointers. Each load and store becomes a binding, or a place in
// shared memory, and an offset in bytes. For a 4-bit element, operand d is its first bit in the
// byte.
void ey_lower_accesses(ey_kernel_t *kernel);

// Fails with INTERNAL, naming `pass`, unless operands are in scope and their types agree.
void ey_verify_kernel(ey_kernel_t *kernel, const char *pass);
