// The executable of a "cuda" variant: a header, its kernels, its units, and then the units' code.
//
// Kernel N is the entry `ey_kernel_N` of its unit, and its workgroups lie along x. Its parameters
// are a tensor map for each view, an address for each binding, an i64 for each size, the address of
// the address of a u32, the u32 that a fault stores there unless another already has, and its order
// as a u32. It may leave off the last of those three that it does not use.
#pragma once

#include <stdint.h>

// The variant's one feature is its architecture: "sm_80" for that or any later, "sm_90a" for that
// alone.
#define EY_CUDA_FORMAT "cuda"
// A "hip" variant has the same layout, with an AMD code object for each cubin, and no capability,
// PTX or views. Its one feature is the only processor that runs it, such as "gfx942".
#define EY_HIP_FORMAT "hip"

typedef struct {
  uint32_t kernel_count;
  uint32_t unit_count;
  uint64_t capability;  // that the cubins were built for, such as 86
} ey_cuda_header_t;

#define EY_CUDA_MAY_FAULT 1u
// It waits by itself for the kernel before it, and so may be launched before that one ends.
#define EY_CUDA_MAY_OVERLAP 2u
// Any even number of its workgroups do the work of all, so one is started for each SM.
#define EY_CUDA_IS_PERSISTENT 4u
// It starts to stream its weights before it waits, so an early start always pays.
#define EY_CUDA_STREAMS_WEIGHTS 8u
// From this bit on, the flags have one for each binding that it writes. If any is set, the kernel
// obeys its order. Otherwise it may write them all.
#define EY_CUDA_FIRST_WRITTEN_BIT 8

// With this in its order, a kernel starts without waiting, and only ends after the one before it.
#define EY_CUDA_IS_INDEPENDENT 1u

#define EY_CUDA_MAX_VIEWS 2

// A matrix within a binding, as a TMA tensor map of three dimensions: along a row, from row to row,
// and the matrix's start in units of 16 bytes. A tile is 128 swizzled bytes by `tile_lines` rows.
typedef struct {
  uint32_t binding;
  uint16_t element_bytes;  // 1, 2 or 4; 0 ends the views
  uint16_t tile_lines;
  int64_t length, lines, pitch;  // in elements; -1 - N stands for the dispatch's size number N
} ey_cuda_view_t;

typedef struct {
  uint32_t unit;
  uint32_t threads;
  uint32_t shared_bytes;
  uint32_t flags;
  ey_cuda_view_t views[EY_CUDA_MAX_VIEWS];
} ey_cuda_kernel_t;

// Offsets are multiples of 8, from the start of the executable. The PTX ends with a NUL. It serves
// where the cubin is of another generation or does not load. Either may be empty.
typedef struct {
  uint64_t cubin_offset, cubin_size;
  uint64_t ptx_offset, ptx_size;
} ey_cuda_unit_t;
