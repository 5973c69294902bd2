// A contraction as a batch of matmuls, which is how convolutions are run too:
//
//   result[batch, m, n] = store(sum over k of LHS[batch, m, k] * RHS[batch, n, k])
//
// An operand is an expression of its row and of k, not a buffer. It is evaluated only inside the
// loop over K, a few elements at a time. So whatever produces it (a window, padding, a cast,
// dequantisation) is done on the way into the registers or shared memory.
//
// There are two schedules: tiles.h for most matmuls, and streaming.c for those with few rows.
#pragma once

#include "compiler/analysis/contraction.h"
#include "compiler/analysis/dequantised.h"
#include "compiler/analysis/nest.h"
#include "compiler/schedule/gpu/accesses.h"

// Packed weights lie in panels of this many rows by this many 16-byte chunks.
#define EY_PANEL_ROWS 8
#define EY_PANEL_CHUNKS 4

typedef struct {
  ey_expr_t value;
  ey_index_t row, k;  // axes; a row of the RHS gives a column of the result
  int stored_bits;    // of an element of the largest tensor that it reads, but at least 4
} ey_operand_t;

typedef struct {
  ey_threads_t *threads;
  ey_index_t batch;       // an axis
  ey_operand_t lhs, rhs;  // if one is constant, it is the RHS
  ey_index_t k_size;
  int64_t usual_rows, most_rows;  // of the LHS, when this kernel runs
  const ey_matrix_unit_t *unit;
  ey_expr_t sum;    // stands for the finished sum within `store`
  ey_expr_t store;  // written with `batch` and the operands' rows
} ey_matmul_t;

static inline bool ey_uses_matrix_unit(const ey_matmul_t *matmul) {
  return matmul->unit->kind != EY_UNIT_THREADS;
}

// Builds a whole kernel, unless the nest is no matmul worth tiling.
bool ey_schedule_matmul(ey_threads_t *threads, const ey_nest_t *nest);
// Writes `axes` as the digits of one new axis, in each of the expressions.
ey_index_t ey_join_axes(ey_graph_t *graph, ey_indices_t axes, ey_expr_t *const *exprs, int count);

// ---- packing.c ----

// Whether `expr` stays the same along each aligned run of `size` values of the axis `k`.
bool ey_is_same_in_groups(ey_graph_t *graph, ey_expr_t expr, ey_index_t k, int64_t size);
// Has a constant RHS read from a copy that suits the schedule.
void ey_pack_weights(ey_matmul_t *matmul);

// ---- operands.c ----

// Whether `type` holds the value with no rounding.
bool ey_is_exactly(ey_graph_t *graph, ey_expr_t value, ey_dtype_t type);
// The same value in `type`, if it has that type or was widened from it; else NULL.
ey_expr_t ey_narrowed(ey_graph_t *graph, ey_expr_t expr, ey_dtype_t type);
// Chooses a unit with known layouts, gives the operands its type, and packs constant weights.
void ey_prepare_operands(ey_matmul_t *matmul);
// The same matmul for a schedule that needs no layouts, and so may use an opaque unit.
ey_matmul_t ey_with_opaque_unit(const ey_matmul_t *matmul);
// If one scale serves each `group_size` values of K in a dequantised RHS, takes it out and returns
// it as an f32; else NULL.
ey_expr_t ey_take_out_scale(ey_graph_t *graph, ey_operand_t *rhs, int group_size);
// Whether the LHS is padded, as a convolution's is.
bool ey_reads_window(const ey_matmul_t *matmul);
// Whether it may be read before EY_K_AWAIT_PREVIOUS_KERNEL.
bool ey_operand_is_invariant(ey_graph_t *graph, const ey_operand_t *operand);
// `count` elements of a row from `k`, a multiple of that count, on. Past the end of K they are 0.
void ey_operand_run(ey_graph_t *graph, const ey_operand_t *operand, ey_index_t row, ey_index_t k,
                    int count, ey_expr_t *out);

// ---- operand_words.c ----

// As ey_pack_words, but it works on whole words where it can, and so dequantises two at a time.
void ey_operand_words(ey_threads_t *threads, const ey_expr_t *values, int count,
                      ey_value_t **words);

// Has the levels of any dequantised values become f32 with no conversion instruction.
void ey_widen_levels(ey_threads_t *threads, const ey_expr_t *values, int count);

// ---- fragments.c ----

// A lane's part of A or B: its elements for plain threads and for f64, and otherwise their words.
typedef struct {
  const ey_expr_t *elements;
  ey_value_t **words;
  int count;  // of whichever it has
  ey_dtype_t dtype;
} ey_fragment_t;

typedef struct {
  ey_index_t row, column;
} ey_origin_t;

// Where the current thread's first element lies.
ey_origin_t ey_lane_origin(ey_threads_t *threads, const ey_lane_layout_t *layout);
ey_fragment_t ey_make_fragment(const ey_matmul_t *matmul, const ey_expr_t *elements, int count);
// C += A B^T, where `c` are the variables of the lane's fragment.
void ey_emit_multiply(const ey_matmul_t *matmul, ey_value_t *const *c, ey_fragment_t a,
                      ey_fragment_t b);

// ---- epilogue.c ----

// The cost of an epilogue that is worth unrolling, as ey_expr_cost counts it.
#define EY_CHEAP_STORE 24

// The part of the result that a workgroup, or a cluster, computes.
typedef struct {
  ey_matmul_t matmul;  // for its batch alone
  int rows, columns;
  int thread_count;  // that hold its accumulators
  ey_index_t batch, first_row, first_column;
  int splits;             // workgroups that split K
  ey_index_t rank;        // among those
  bool keeps_rows_whole;  // each row's accumulators must lie in one subgroup
  // The accumulators in shared memory: `parts` matrices to be added up, with rows `pitch` apart.
  ey_node_t *accumulators;
  int parts, pitch;
} ey_block_t;

ey_matmul_t ey_matmul_of_batch(const ey_matmul_t *matmul, ey_index_t batch);
ey_index_t ey_count_blocks(const ey_matmul_t *matmul, int rows, int columns);
// The block with this number. With `rows_go_first`, neighbouring numbers have the same columns.
ey_block_t ey_block_at(const ey_matmul_t *matmul, int rows, int columns, bool rows_go_first,
                       ey_index_t number);
// Takes the current workgroup's block, and sets the number of workgroups.
ey_block_t ey_take_block(const ey_matmul_t *matmul, int rows, int columns, bool rows_go_first);
ey_value_t **ey_zeroed_accumulators(const ey_matmul_t *matmul, int count);
// The shared memory for the accumulators, which takes the place of all else there, and its size.
void ey_allocate_accumulators(ey_block_t *block, int parts);
int64_t ey_accumulator_bytes(const ey_matmul_t *matmul, int rows, int columns, int parts);
// Writes up to four variables there, for neighbouring columns.
void ey_store_accumulators(const ey_block_t *block, ey_index_t part, ey_index_t row,
                           ey_index_t column, ey_value_t *const *variables, int count);
// How many neighbouring columns one access can store.
int ey_widest_store(const ey_matmul_t *matmul);
// Appends the matmul's stores for `width` finished sums, which lie in one row of the block, from
// column number `run` * `width` on.
void ey_add_stores(const ey_block_t *block, ey_index_t row, ey_index_t run, const ey_expr_t *sums,
                   int width, ey_exprs_t *stores);
// Waits for all the accumulators, and performs the matmul's stores.
void ey_emit_epilogue(const ey_block_t *block);

// ---- streaming.c ----

// 0 if the matmul cannot be streamed.
int ey_max_streaming_rows(const ey_matmul_t *matmul);
int ey_streaming_threads(const ey_matmul_t *matmul);
void ey_emit_streaming(const ey_matmul_t *matmul);
