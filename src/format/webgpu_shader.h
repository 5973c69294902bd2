// Completes a kernel of webgpu_executable.h with its variables and accessors, into a whole shader.
//
// A window is a range of a GPU buffer that a shader sees as one variable. Usually a binding is one
// window. One that is too large for that is several, and its word of the arguments says how many
// words the first has. Bindings that the driver has staged in one buffer share a window, and the
// word of each says where it starts.
//
// Group 0 holds the arguments, the bindings' windows in order, the staged window if there is one,
// and then the status if there is one.
#pragma once

#include "eyrie/base.h"
#include "format/webgpu_executable.h"

#define EY_WEBGPU_STAGED 0  // as a count of windows

#define EY_WEBGPU_ENABLE_SUBGROUPS "enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n"

typedef struct {
  const ey_webgpu_kernel_t *kernel;
  bool is_resumable;
  const char *subgroup_directives;  // what the device wants before a shader that uses subgroups
  const uint8_t *window_counts;     // for each binding; NULL for one each
  uint64_t segment_bytes;           // the size of a split binding's later windows, but for the last
} ey_webgpu_shader_t;

// As snprintf: gives the whole length, and writes as much as fits.
size_t ey_webgpu_print_shader(const ey_webgpu_shader_t *shader, char *text, size_t capacity);

static inline uint64_t ey_webgpu_argument_bytes(const ey_webgpu_kernel_t *kernel) {
  uint64_t words =
      (uint64_t)EY_WEBGPU_FIRST_CONSTANT + kernel->constant_count + kernel->binding_count;
  return (words + 3) / 4 * 16;
}

static inline bool ey_webgpu_has_status(const ey_webgpu_kernel_t *kernel, bool is_resumable) {
  return is_resumable || (kernel->flags & EY_WEBGPU_MAY_FAULT);
}

// Whether the binding's window is declared `read`, and not `read_write`.
static inline bool ey_webgpu_is_read_only(uint8_t accesses) {
  return (accesses & (EY_WEBGPU_CONSTANT | EY_WEBGPU_PUTS)) == EY_WEBGPU_CONSTANT;
}
