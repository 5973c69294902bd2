// The schedule for GPUs, and the description of a device that drives it.
//
// The schedule knows no maker. A target says what its device has, and gets kernels that use only
// that: see description.c in targets/cuda. The words are Vulkan's. In CUDA's, a workgroup is a
// thread block, a subgroup is a warp, and a compute unit is an SM.
#pragma once

#include "compiler/analysis/rows.h"
#include "compiler/kernel/kernel.h"
#include "compiler/schedule/gpu/matrix_unit.h"

// Estimates for one compute unit. They decide how fast a kernel is, and never whether it runs.
typedef struct {
  int coalescing_threads;  // consecutive threads whose accesses to memory are served together
  int busy_threads;        // how many must be resident to hide the latency of memory
  int accumulators;        // how many fit in its registers, beside addresses and operands
  int prefetch_words;      // how many of a thread's registers may wait for loads
  int max_stages, crowded_stages;  // of a pipeline: alone, and beside other workgroups
  double start_cycles;             // that it takes to fill a pipeline
  double band_cycles;  // that a persistent kernel's epilogue waits, for each band of results
  // What it does in a cycle.
  double multiply_adds;                     // without matrix units
  double operations;                        // as ey_expr_cost counts them
  double bytes_loaded, bytes_loaded_alone;  // by several workgroups, and by one
  double elements_dequantised, results_stored;
  double results_exchanged;  // within a cluster
} ey_gpu_tuning_t;

typedef struct ey_gpu {
  int compute_units;      // a guess, for how many workgroups keep the device busy
  int max_threads;        // in a workgroup: a power of two, at least 256
  int subgroup_size;      // how many consecutive threads can shuffle; 1 for none
  int64_t shared_bytes;   // for a workgroup: at least 16384
  int max_cluster_size;   // 0 or 1 if workgroups cannot read each other's shared memory
  int units_in_clusters;  // how many compute units clusters of more than two are sure to fill
  bool has_asynchronous_copies;  // EY_K_COPY
  bool has_tma;                  // EY_K_TMA_COPY, which comes with clusters
  bool overlaps_kernels;         // one may start before the last has ended
  bool emulates_f64;             // each operation is then much code
  bool lacks_unbias;             // its language cannot forbid regrouping, as EY_K_UNBIAS needs
  // The first that takes a matmul's types runs it. One for 16-bit floats implies the pair
  // operations for that type.
  const ey_matrix_unit_t *matrix_units;
  int matrix_unit_count;
  ey_gpu_tuning_t tuning;
} ey_gpu_t;

// As ey_group_rows_for_gpu. A group without rows stands for an attention.
ey_map_t ey_group_for_gpu(ey_graph_t *graph, const ey_gpu_t *gpu, ey_order_t order);
// Groups come from ey_group_for_gpu. Bindings must be aligned to 16 bytes.
ey_kernel_t *ey_schedule_gpu(ey_graph_t *graph, const ey_gpu_t *gpu, const ey_group_t *group);
