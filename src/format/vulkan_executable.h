// The executable of a "vulkan" variant: a 64-bit count of kernels, their records, and their SPIR-V.
//
// Each shader is a module of its own with the entry `main`, and its workgroups lie along x. It
// takes ey_vulkan_push_t. The arguments are 64-bit words: the address of a u32 for faults, the code
// that a fault stores there unless another already has, an address for each binding, and then the
// sizes.
//
// A kernel whose loops may be long has a second, resumable shader. That one runs a limited number
// of iterations, saves where it is, and goes on from there when it is dispatched again.
#pragma once

#include <stdint.h>

// The variant's features, by commas, may be:
//   f64
//   matrices    cooperative matrices of f16 with f32 accumulators, and f16 arithmetic that rounds
//               to nearest
//   fragments   those of 16 by 8 by 16 too, subgroups of 32 that can shuffle, and 48 KB of shared
//               memory for 1,024 threads
#define EY_VULKAN_FORMAT "vulkan"
#define EY_VULKAN_FIRST_BINDING 2
#define EY_VULKAN_FRAGMENT_LANES 32
#define EY_VULKAN_FRAGMENT_THREADS 1024
#define EY_VULKAN_FRAGMENT_SHARED_BYTES (48 << 10)
// Added to the code of a fault that means that the device ended a loop early.
#define EY_VULKAN_LOOP_CUT_SHORT 0x80000000u
// Every device lets an invocation run this many iterations, in all its loops together. Lavapipe
// silently ends loops after 65,535, and the difference is left for saving and restoring state.
#define EY_VULKAN_SAFE_ITERATIONS 60000
// The state starts with a u32, which any unfinished workgroup sets. Each workgroup's state follows.
#define EY_VULKAN_STATE_HEADER 16

enum {
  EY_VULKAN_USES_MATRICES = 1,
  // No command names such a kernel, and it comes last. One workgroup of it runs as the executable
  // is loaded, and faults if the device's fragments are not as the other kernels assume.
  EY_VULKAN_TESTS_FRAGMENTS = 2,
  // From this bit on, the flags have one for each binding that the kernel writes. If none is set,
  // it may write them all.
  EY_VULKAN_FIRST_WRITTEN_BIT = 8,
};

typedef struct {
  uint64_t offset, size;  // from the start of the executable; multiples of 4
  uint32_t threads, shared_bytes;
  uint32_t flags;
  uint32_t iteration_cost;  // the most real iterations in one step of the resumable shader
  uint64_t resumable_offset, resumable_size;  // the size is 0 if there is none
  uint64_t state_bytes;                       // of one workgroup; all zero at its start
  int64_t safe_size;  // the plain shader is safe if no size is greater than this; -1 if it never is
} ey_vulkan_kernel_t;

typedef struct {
  uint64_t arguments;        // their address
  uint32_t first_workgroup;  // a device may take only 65,535 at a time
  uint32_t iterations;       // for a resumable shader, as is the next
  uint64_t state;
} ey_vulkan_push_t;

// The specialisation constants, from number 0. The sides divide 16, and an accumulator has at
// most eight elements for each thread of a subgroup.
typedef struct {
  uint32_t subgroup_size, rows, columns, depth;
  // 0 or 1, whichever passes the test of fragments. Versions of NVIDIA's driver differ in the order
  // of the middle two of A's four words.
  uint32_t swaps_words;
} ey_vulkan_matrix_shape_t;
