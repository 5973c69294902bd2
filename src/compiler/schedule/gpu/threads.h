// What every GPU schedule builds with: a workgroup's threads and its shared memory.
//
// A schedule writes the code of one thread. It says which part of the work is that thread's with
// indices made from `thread`, and substitutes them for the axes of the node's expression.
#pragma once

#include "compiler/kernel/lower.h"
#include "compiler/ops/sizes.h"
#include "compiler/schedule/gpu/gpu.h"

typedef struct ey_threads {
  ey_graph_t *graph;
  const ey_gpu_t *gpu;
  ey_lowering_t *lowering;
  ey_kernel_t *kernel;
  ey_index_t thread;     // an axis
  int64_t shared_used;   // lower it to reuse memory, after a barrier
  ey_map_t places;       // of the loads that came in words: see accesses.h
  ey_index_t is_chosen;  // 1 at the sizes at which the kernel runs, and otherwise 0
  struct ey_threads *alternative;
} ey_threads_t;

ey_threads_t *ey_threads_create(ey_graph_t *graph, const ey_gpu_t *gpu);
// For work that has a kernel for each range of its sizes. Gives the threads of one more, or NULL if
// `is_chosen` is never 1. The first to be asked for is `first` itself.
ey_threads_t *ey_add_alternative(ey_threads_t *first, ey_index_t is_chosen);
// Ends a kernel and its alternatives.
ey_kernel_t *ey_threads_finish(ey_threads_t *threads);
// Sets the size of the workgroup, before anything is lowered.
void ey_set_thread_count(ey_threads_t *threads, int count);
// How many threads run the code: the workgroup's, or else its producers.
static inline int ey_thread_count(const ey_threads_t *threads) {
  return (int)ey_extent(threads->thread)->constant;
}
// The thread's number divided by `stride`, modulo `count`.
ey_index_t ey_thread_digit(ey_threads_t *threads, int64_t stride, int64_t count);
// The number of the thread's warpgroup. That of the producers comes last.
ey_index_t ey_warpgroup(ey_threads_t *threads);
// A new axis that stands for `index`, which must lie below `extent` wherever the axis is used. It
// is computed once, and expressions that use it are simplified as if it were a loop counter.
ey_index_t ey_name_index(ey_threads_t *threads, ey_index_t index, ey_index_t extent);
// The same for any index that is not negative, with the last position standing in past the end.
ey_index_t ey_clamp_index(ey_threads_t *threads, ey_index_t index, ey_index_t extent);
// The same for `index` modulo `count`, such as the stage of a ring.
ey_index_t ey_wrap_index(ey_threads_t *threads, ey_index_t index, int64_t count);
// Copies of the expressions, with `value` in place of `axis`.
ey_expr_t *ey_exprs_at(ey_graph_t *graph, ey_exprs_t exprs, ey_index_t axis, ey_index_t value);

// ey_within, but the same condition for each run of neighbours that all exist or all do not, so
// that one access can serve the run.
ey_expr_t ey_within_in_runs(ey_graph_t *graph, ey_index_t index, ey_index_t size);
// An expression that stands for a value.
ey_expr_t ey_stand_in(ey_threads_t *threads, ey_value_t *value);

// The type in which a value passes through shared memory, where some devices address only words.
static inline ey_dtype_t ey_shared_dtype(ey_dtype_t dtype) {
  return ey_dtype_bits(dtype) >= 32 ? dtype : ey_dtype_is_float(dtype) ? EY_F32 : EY_I32;
}
// A new flat tensor in shared memory.
ey_node_t *ey_shared_tensor(ey_threads_t *threads, ey_dtype_t dtype, int64_t count);
// The same tensor in workgroup number `peer` of the cluster.
ey_node_t *ey_tensor_of_peer(ey_threads_t *threads, ey_node_t *shared, int peer);
// Opens a scope, which ey_k_end closes.
void ey_emit_if(ey_threads_t *threads, ey_expr_t condition);
// The same for a scope that only thread 0 runs.
void ey_if_first_thread(ey_threads_t *threads);
// Emits a value that has no operands, such as a barrier.
void ey_emit_marker(ey_threads_t *threads, ey_value_kind_t kind, uint64_t bits);
// Combines each of `values` over the `count` threads whose numbers differ by multiples of `stride`,
// and leaves the result in all of them. Both are powers of two. Every thread must get here.
void ey_combine_threads(ey_threads_t *threads, ey_op_t op, ey_value_t **values, int value_count,
                        int stride, int count);

// x * factor + y.
static inline ey_index_t ey_index_step(ey_graph_t *graph, ey_index_t x, int64_t factor,
                                       ey_index_t y) {
  return ey_index_add(graph, ey_index_scale(graph, x, factor), y);
}
// How many runs of this length cover `total`.
static inline ey_index_t ey_count_runs(ey_graph_t *graph, ey_index_t total, int64_t run) {
  return ey_index_ceil_div(graph, total, ey_int(graph, run));
}
// The least power of two that reaches `wanted`, or `most` if that is less.
static inline int ey_power_of_two(double wanted, int most) {
  int power = 1;
  while (power < wanted && power < most) power *= 2;
  return power;
}
