// Determinants of matrices that fit in shared memory, by Gaussian elimination with row exchanges:
//
//   for each matrix, in a workgroup that may hold several small ones:
//     for each column k:
//       one thread finds the pivot, and multiplies the determinant by it
//       the threads share out the elements below row k, and subtract the pivot's row from them
#include "compiler/schedule/gpu/algorithms.h"

#define MIN_WORKGROUP 128
#define ELEMENTS_PER_THREAD 4
// More would not fit in a thread's registers.
#define MOST_ELEMENTS_PER_THREAD 32

typedef struct {
  ey_graph_t *graph;
  ey_workgroup_t *group;
  ey_node_t *matrices;           // [slots, size, size]
  ey_node_t *pivots, *products;  // [slots]: the pivot's row, and the determinant so far
  int rounds;                    // how many elements a thread has
} elimination_t;

static ey_index_t size_of(const elimination_t *work) { return work->matrices->shape.at[1]; }

// Where one of a thread's elements lies among the matrices. Past their end, it is the last.
static ey_indices_t own_element(const elimination_t *work, int round, ey_expr_t *exists) {
  ey_graph_t *graph = work->graph;
  ey_index_t element = ey_dealt_element(work->group, round),
             count = ey_product(graph, work->matrices->shape);
  *exists = ey_within(graph, element, count);
  return ey_unravel(graph, ey_index_min(graph, element, ey_index_offset(graph, count, -1)),
                    work->matrices->shape);
}

// The number of the matrix in a slot, which may pass the last.
static ey_index_t matrix_in(const elimination_t *work, ey_index_t slot) {
  return ey_index_step(work->graph, work->group->position.at[0],
                       work->matrices->shape.at[0]->constant, slot);
}

// The first threads each look after one matrix.
static ey_index_t own_slot(const elimination_t *work, ey_expr_t *exists) {
  ey_index_t slots = work->matrices->shape.at[0];
  *exists = ey_within(work->graph, work->group->thread, slots);
  return ey_index_min(work->graph, work->group->thread, ey_index_offset(work->graph, slots, -1));
}

static void load_matrices(const elimination_t *work, ey_node_t *x) {
  ey_graph_t *graph = work->graph;
  ey_expr_t exists;
  for (int i = 0; i < work->rounds; i++) {
    ey_indices_t at = own_element(work, i, &exists);
    ey_index_t matrix = matrix_in(work, at.at[0]);
    ey_expr_t element = ey_load_if(graph, x, ey_indices_with(at, 0, matrix),
                                   ey_within(graph, matrix, x->shape.at[0]));
    ey_put(work->group, work->matrices, at, element, exists);
  }
  ey_index_t slot = own_slot(work, &exists);
  ey_put(work->group, work->products, EY_INDICES(slot), ey_float(graph, x->dtype, 1), exists);
}

// The first row, from `step` on, that is largest in that column, or else one with a NaN there.
static void find_pivots(const elimination_t *work, ey_index_t step) {
  ey_graph_t *graph = work->graph;
  ey_expr_t exists;
  ey_index_t slot = own_slot(work, &exists), row = ey_axis(graph, size_of(work));
  ey_expr_t magnitude =
      ey_unary(graph, EY_OP_abs, ey_load(graph, work->matrices, EY_INDICES(slot, row, step)));
  ey_expr_t best[] = {ey_accumulator(graph, magnitude->dtype), ey_accumulator(graph, EY_I32)};
  ey_expr_t wins =
      ey_and(graph, ey_at_most(graph, step, row),
             ey_or(graph, ey_lt(graph, best[0], magnitude), ey_is_nan(graph, magnitude)));
  ey_expr_t initial[] = {ey_number(graph, magnitude, 0), ey_index_as(graph, step, EY_I32)},
            found[2];
  ey_expr_t next[] = {ey_select(graph, wins, magnitude, best[0]),
                      ey_select(graph, wins, ey_index_as(graph, row, EY_I32), best[1])};
  ey_fold(graph, EY_INDICES(row), 2, best, initial, next, found);
  ey_put(work->group, work->pivots, EY_INDICES(slot), found[1], exists);
  ey_end_step(work->group);
}

static ey_index_t pivot_row(const elimination_t *work, ey_index_t slot) {
  return ey_position_within(work->graph, ey_load(work->graph, work->pivots, EY_INDICES(slot)),
                            size_of(work));
}

// An exchange of rows changes the sign.
static void multiply_by_pivots(const elimination_t *work, ey_index_t step) {
  ey_graph_t *graph = work->graph;
  ey_expr_t exists;
  ey_index_t slot = own_slot(work, &exists), row = pivot_row(work, slot);
  ey_expr_t pivot = ey_load(graph, work->matrices, EY_INDICES(slot, row, step));
  pivot = ey_select(graph, ey_at_most(graph, row, step), pivot, ey_unary(graph, EY_OP_neg, pivot));
  ey_put(work->group, work->products, EY_INDICES(slot),
         ey_mul(graph, ey_load(graph, work->products, EY_INDICES(slot)), pivot), exists);
}

// Row `step` takes the place of the pivot's row, which is not needed again.
static void eliminate(const elimination_t *work, ey_index_t step, int round) {
  ey_graph_t *graph = work->graph;
  ey_expr_t exists;
  ey_indices_t at = own_element(work, round, &exists),
               top = ey_indices_with(at, 1, pivot_row(work, at.at[0]));
  ey_expr_t row = ey_select(graph, ey_index_equals(graph, at.at[1], top.at[1]),
                            ey_index_as(graph, step, EY_I32), ey_index_as(graph, at.at[1], EY_I32));
  ey_indices_t own = ey_indices_with(at, 1, ey_position_within(graph, row, size_of(work)));
  ey_expr_t pivot = ey_load(graph, work->matrices, ey_indices_with(top, 2, step)),
            zero = ey_number(graph, pivot, 0);
  ey_expr_t ratio =
      ey_div(graph, ey_load(graph, work->matrices, ey_indices_with(own, 2, step)), pivot);
  ratio = ey_select(graph, ey_eq(graph, pivot, zero), zero, ratio);
  ey_expr_t subtrahend = ey_mul(graph, ratio, ey_load(graph, work->matrices, top));
  ey_put(work->group, work->matrices, at,
         ey_sub(graph, ey_load(graph, work->matrices, own), subtrahend),
         ey_and(graph, exists, ey_not(graph, ey_at_most(graph, at.at[1], step))));
}

static ey_node_t *store_products(const elimination_t *work, ey_indices_t shape) {
  ey_graph_t *graph = work->graph;
  ey_expr_t exists;
  ey_index_t slot = own_slot(work, &exists), matrix = matrix_in(work, slot);
  ey_node_t *result = ey_blank_state(graph, work->products->dtype, shape);
  ey_put(work->group, result, EY_INDICES(matrix), ey_load(graph, work->products, EY_INDICES(slot)),
         ey_and(graph, exists, ey_within(graph, matrix, shape.at[0])));
  return ey_updated(graph, ey_end_workgroups(work->group), result);
}

ey_node_t *ey_spread_determinant(ey_graph_t *graph, const ey_gpu_t *gpu,
                                 const ey_node_t *composite) {
  ey_node_t *x = ey_operand(composite, 0);
  ey_index_t count = x->shape.at[0], size = x->shape.at[1];
  if (!ey_is_static(size) || size->constant > gpu->max_threads) return NULL;
  int64_t elements = size->constant * size->constant;
  int threads = ey_power_of_two(EY_MAX((double)elements / ELEMENTS_PER_THREAD, MIN_WORKGROUP),
                                gpu->max_threads);
  int64_t slots =
      EY_MAX(EY_MIN(EY_MIN(threads * ELEMENTS_PER_THREAD / elements, threads), count->high), 1);
  elimination_t work = {graph, .rounds = (int)ey_ceil_div(slots * elements, threads)};
  if (work.rounds > MOST_ELEMENTS_PER_THREAD ||
      (int64_t)ey_dtype_bytes(x->dtype, (uint64_t)(slots * (elements + 16))) > gpu->shared_bytes)
    return NULL;
  work.group = ey_begin_workgroups(graph, EY_INDICES(ey_count_runs(graph, count, slots)), threads);
  work.matrices = ey_new_shared(graph, x->dtype, EY_INDICES(ey_int(graph, slots), size, size));
  work.pivots = ey_new_shared(graph, EY_I32, EY_INDICES(ey_int(graph, slots)));
  work.products = ey_new_shared(graph, x->dtype, work.pivots->shape);
  load_matrices(&work, x);
  ey_index_t step = ey_begin_steps(work.group, size, NULL);
  find_pivots(&work, step);
  multiply_by_pivots(&work, step);
  for (int i = 0; i < work.rounds; i++) eliminate(&work, step, i);
  ey_end_steps(work.group);
  return store_products(&work, composite->shape);
}
