// The executable of a "webgpu" variant: one ey_webgpu_kernel_t after another. Each is followed by a
// byte of accesses for each binding, its WGSL, its resumable WGSL, and zeros up to a multiple of 8.
//
// That WGSL has the entry `main`, and declares no memory. It calls accessors such as `ey_get4_2`,
// which reads four words of binding 2. The driver puts an interface before it that defines them,
// because only the driver knows whether a binding fits the device's limits. See webgpu_shader.h.
//
// Resumable shaders are as in vulkan_executable.h.
#pragma once

#include <stdint.h>

// The variant's features may be "subgroups-N": at least N consecutive threads can shuffle.
#define EY_WEBGPU_FORMAT "webgpu"
// WebGPU's default limits, which every device meets.
#define EY_WEBGPU_THREADS 256
#define EY_WEBGPU_SHARED_BYTES 16384
#define EY_WEBGPU_ALIGNMENT 256
// Lavapipe silently ends an invocation's loops after 65,535 iterations in all. The difference is
// left for saving and restoring shared memory.
#define EY_WEBGPU_SAFE_ITERATIONS 50000

// What a kernel does with a binding, or with shared memory. The digit counts words.
enum {
  EY_WEBGPU_GET1 = 1,
  EY_WEBGPU_GET2 = 2,
  EY_WEBGPU_GET4 = 4,
  EY_WEBGPU_PUT1 = 8,
  EY_WEBGPU_PUT2 = 16,
  EY_WEBGPU_PUT4 = 32,
  EY_WEBGPU_PUT_FIELD = 64,  // some bits of a word, whose others another thread may be writing
  EY_WEBGPU_CONSTANT = 128,  // no binding of the same buffer is likely to be written
  EY_WEBGPU_PUTS = EY_WEBGPU_PUT1 | EY_WEBGPU_PUT2 | EY_WEBGPU_PUT4 | EY_WEBGPU_PUT_FIELD,
};

// The words of the uniform `ey_arguments`. The constants are followed by a word for each binding.
enum {
  EY_WEBGPU_ZERO,        // a float's zero that no compiler can fold
  EY_WEBGPU_FAULT_CODE,  // what a fault stores in the status
  EY_WEBGPU_FIRST_WORKGROUP,
  EY_WEBGPU_WORKGROUP_COUNT,  // the grid may have more, which do nothing
  EY_WEBGPU_GRID_WIDTH,       // the grid has rows, since a side may be at most 65,535
  EY_WEBGPU_ITERATIONS,       // for a resumable shader
  EY_WEBGPU_FIRST_CONSTANT,
};

// The words of `ey_status`, which is bound if the kernel may fault or the shader is resumable.
enum { EY_WEBGPU_FAULT, EY_WEBGPU_IS_UNFINISHED, EY_WEBGPU_FIRST_STATE };

enum { EY_WEBGPU_MAY_FAULT = 1, EY_WEBGPU_USES_SUBGROUPS = 2 };

typedef struct {
  uint32_t source_size, resumable_size;  // the second is 0 if there is no resumable shader
  uint32_t binding_count, constant_count;
  uint32_t shared_bytes;
  uint16_t shared_accesses, flags;
  uint32_t iteration_cost;  // the most real iterations in one step of the resumable shader
  uint32_t state_words;     // of one workgroup; all zero at its start
  int64_t safe_size;  // the plain shader is safe if no size is greater than this; -1 if it never is
} ey_webgpu_kernel_t;

static inline const uint8_t *ey_webgpu_accesses(const ey_webgpu_kernel_t *kernel) {
  return (const uint8_t *)(kernel + 1);
}

// With all that follows the record.
static inline uint64_t ey_webgpu_kernel_bytes(const ey_webgpu_kernel_t *kernel) {
  uint64_t after = (uint64_t)kernel->binding_count + kernel->source_size + kernel->resumable_size;
  return sizeof *kernel + (after + 7) / 8 * 8;
}
