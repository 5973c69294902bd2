// Prints a GPU kernel as a GLSL compute shader over prelude/vulkan.glsl.
#pragma once

#include "compiler/print/printer.h"
#include "format/vulkan_executable.h"

extern const ey_dialect_t ey_glsl;

// A whole shader. `has_f16` says that the device has the feature "matrices".
ey_text_t ey_print_glsl(const ey_kernel_t *kernel, bool has_f16);
// The shader whose main function `printer` holds. It is resumable if it has state.
ey_text_t ey_glsl_finish(const ey_printer_t *printer, bool has_f16, uint64_t state_bytes);
// The shader of the kernel with EY_VULKAN_TESTS_FRAGMENTS, and its record.
ey_text_t ey_print_fragment_test(ey_arena_t *arena, ey_vulkan_kernel_t *record);
bool ey_glsl_uses_f64(const ey_kernel_t *kernel);
// The resumable shader of a kernel, whose fields in `record` it fills in. It is empty if
// the kernel's loops are never long.
ey_text_t ey_print_resumable_glsl(const ey_kernel_t *kernel, ey_vulkan_kernel_t *record);

const char *ey_glsl_type(ey_dtype_t dtype);
const char *ey_glsl_constant(ey_arena_t *arena, ey_dtype_t dtype, uint64_t bits);
// Between a value and its bits: a uint, or for 64 bits a uvec2.
const char *ey_glsl_to_bits(ey_arena_t *arena, ey_dtype_t dtype, const char *value);
const char *ey_glsl_from_bits(ey_arena_t *arena, ey_dtype_t dtype, const char *bits);
// Fails, naming it, if GLSL has no such operation for the type.
const char *ey_glsl_op(ey_graph_t *graph, ey_op_t op, ey_dtype_t result_type,
                       ey_dtype_t operand_type, const char *const operands[3]);
