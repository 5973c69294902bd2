// What a printer can learn about a finished kernel.
#ifndef EY_COMPILER_KERNEL_ANALYSIS_H
#define EY_COMPILER_KERNEL_ANALYSIS_H

#include "compiler/kernel/kernel.h"

// Removes the values that no effect depends on.
void ey_prune_kernel(ey_kernel_t *kernel);
// The set of 64-bit integer scalars, constants and loop counters too, that always fit in an i32.
// For an operation, so do its operands unless it is a cast, min or max.
ey_map_t ey_find_narrow_values(const ey_kernel_t *kernel);
// A bound on the trips that one thread makes in all its loops, if no size is greater than given.
// `own_trips` counts those of any loops within a single value.
double ey_most_trips(const ey_kernel_t *kernel, int64_t greatest_size,
                     int64_t (*own_trips)(const ey_value_t *));
// Whether the kernel holds a value of this kind.
bool ey_kernel_has(const ey_kernel_t *kernel, ey_value_kind_t kind);

#endif  // EY_COMPILER_KERNEL_ANALYSIS_H
