// Prints a GPU kernel as a WGSL compute shader, for format/webgpu_executable.h.
#pragma once

#include "compiler/print/printer.h"
#include "compiler/print/resumable.h"
#include "format/webgpu_executable.h"

// ---- dialect.c ----

extern const ey_dialect_t ey_wgsl;

ey_counting_t ey_wgsl_counting(const ey_value_t *loop);
// A word of the arguments.
const char *ey_wgsl_argument(ey_arena_t *arena, int number);
ey_text_t ey_print_wgsl(const ey_kernel_t *kernel);
// The shader whose main function `printer` holds, with as much of the preludes as that uses.
ey_text_t ey_wgsl_finish(const ey_printer_t *printer);

// ---- accesses.c ----

const char *ey_wgsl_load(ey_printer_t *printer, const ey_value_t *load);
const char *ey_wgsl_store(ey_printer_t *printer, const ey_value_t *store);
// Gives a byte of accesses for each binding, and adds those of shared memory to `record`.
uint8_t *ey_wgsl_accesses(ey_kernel_t *kernel, ey_webgpu_kernel_t *record);

// ---- uniformity.c ----

// A kernel pass. WGSL allows a barrier only where it can prove that all threads arrive. If it could
// not for a loop or a branch around one, the operand of that is wrapped in an EY_K_SPLAT, which
// here gives every thread the first one's value.
void ey_prove_uniformity(ey_kernel_t *kernel);

// ---- resumable.c ----

// As in ey_webgpu_kernel_t.
int64_t ey_wgsl_safe_size(const ey_kernel_t *kernel);
// The resumable shader of a kernel, whose fields in `record` it fills in.
ey_text_t ey_print_resumable_wgsl(const ey_kernel_t *kernel, ey_webgpu_kernel_t *record);

// ---- scalar.c ----

// Whether a value is held as a vec2u, low word first.
static inline bool ey_wgsl_is_wide(ey_dtype_t dtype) { return ey_dtype_bits(dtype) == 64; }
const char *ey_wgsl_type(ey_dtype_t dtype);
const char *ey_wgsl_constant(ey_arena_t *arena, ey_dtype_t dtype, uint64_t bits);
// Between a value and its bits: a u32, or a vec2u. Bits above the type's own are ignored.
const char *ey_wgsl_to_bits(ey_arena_t *arena, ey_dtype_t dtype, const char *value);
const char *ey_wgsl_from_bits(ey_arena_t *arena, ey_dtype_t dtype, const char *bits);
const char *ey_wgsl_cast(ey_arena_t *arena, ey_dtype_t to, ey_dtype_t from, const char *value);
// Fails, naming it, if the preludes have no such operation for the type.
const char *ey_wgsl_operation(ey_printer_t *printer, const ey_value_t *value);
const char *ey_wgsl_multiply_add(ey_printer_t *printer, const ey_value_t *value);
