// Cuts the sum of a product of two run-time operands into chunks along K:
//
//   partial[chunk, m, n] = sum over k < length of lhs[m, chunk * length + k] * rhs[same, n]
//   result[m, n] = sum over chunk of partial[chunk, m, n]  +  the products after the last chunk
//
// Two kinds of product gain. In a very deep one, a chunk's panels fit the cache and the chunks give
// every core some work. In a few rows times a matrix, a tile would walk down the whole of a column,
// to a new page at each step. A short chunk reads a few rows from end to end instead. So it
// does for a plain reduction down the columns of a large matrix, or one filter over many channels.
#include "compiler/analysis/contraction.h"
#include "compiler/analysis/scores.h"
#include "compiler/passes/passes.h"

#define DEEP_CHUNK 512
#define LEAST_DEEP_CHUNKS 8
#define LEAST_DEEP_ROWS 5
// As many rows as the L1 cache has ways, since all may fall in one set. A chunk has this many for
// each row of the LHS, to keep the partial sums few.
#define STREAMED_CHUNK 8
#define LEAST_STREAMED_COLUMNS 256
#define MOST_STREAMED_ROWS 32
// A smaller matrix may be part of a row group, and stay in the cache.
#define LEAST_REDUCED_ELEMENTS (1 << 18)
#define LEAST_DEPTH_BESIDE_UNKNOWN 512
// An unknown depth may be great, and chunks cost little if it is not.
#define ASSUMED_DEPTH (1 << 16)

static int64_t depth_of(ey_expr_t sum) {
  ey_index_t depth = ey_extent(sum->indices[0]);
  return ey_is_static(depth) ? depth->constant : EY_MIN(depth->high, ASSUMED_DEPTH);
}

// Whether a matmul's rows and columns are known, and so the size of its partial sums.
static bool has_static_sides(const ey_contraction_t *matmul, ey_indices_t axes) {
  for (int i = 0; i < axes.count; i++)
    if (!ey_is_static(ey_extent(axes.at[i])) &&
        !(ey_expr_uses(matmul->lhs, axes.at[i]) && ey_expr_uses(matmul->rhs, axes.at[i])))
      return false;
  return true;
}

// How many results share each element of `operand`.
static double sharers(ey_indices_t axes, ey_expr_t operand) {
  double count = 1;
  for (int i = 0; i < axes.count; i++)
    if (!ey_expr_uses(operand, axes.at[i])) count *= (double)ey_estimate(ey_extent(axes.at[i]));
  return count;
}

static bool lies_along(ey_graph_t *graph, ey_expr_t operand, ey_index_t axis) {
  ey_exprs_t loads = ey_parts_of_kind(graph, operand, EY_EXPR_LOAD);
  if (loads.count != 1) return false;
  ey_expr_t load = loads.items[0];
  ey_index_t offset = ey_ravel(graph, ey_expr_indices(load), load->node->shape);
  return ey_index_stride(graph, offset, axis) == ey_int(graph, 1);
}

// The length of a chunk, or 0 if the sum is better left whole. The partial sums take only a
// fraction of the memory that the operands do.
static int64_t chunk_length(const ey_pass_context_t *context, const ey_contraction_t *matmul,
                            ey_indices_t axes, int64_t depth) {
  ey_index_t column = axes.at[axes.count - 1];
  bool swaps = !ey_expr_uses(matmul->rhs, column);
  ey_expr_t lhs = swaps ? matmul->rhs : matmul->lhs, rhs = swaps ? matmul->lhs : matmul->rhs;
  double rows = sharers(axes, rhs), columns = sharers(axes, lhs);
  if (rhs->is_constant || ey_expr_uses(lhs, column)) return 0;
  if (rows <= MOST_STREAMED_ROWS && columns >= LEAST_STREAMED_COLUMNS &&
      (double)depth * columns * 4 > (double)context->cpu->cache_bytes &&
      lies_along(context->graph, rhs, column))
    return STREAMED_CHUNK * (int64_t)rows;
  if (rows < LEAST_DEEP_ROWS) return 0;
  for (int64_t length = DEEP_CHUNK; length <= 4 * DEEP_CHUNK; length *= 2)
    if (depth >= EY_MAX(LEAST_DEEP_CHUNKS * DEEP_CHUNK, 2 * length) &&
        4 * rows * columns <= (double)length * (rows + columns))
      return length;
  return 0;
}

// Whether `data` is a large tensor, and each step along `sum` takes it to another long row.
static bool walks_down_columns(ey_graph_t *graph, ey_expr_t sum, ey_expr_t data,
                               ey_index_t column) {
  bool is_known = ey_is_static(ey_extent(column)) && ey_is_static(ey_extent(sum->indices[0]));
  int64_t columns = ey_extent(column)->high, depth = depth_of(sum);
  if (!is_known && (sum->index_count > 1 || depth < LEAST_DEPTH_BESIDE_UNKNOWN)) return false;
  return !data->has_loop && columns >= LEAST_STREAMED_COLUMNS && depth > 2 * STREAMED_CHUNK &&
         (double)depth * (double)columns > LEAST_REDUCED_ELEMENTS &&
         lies_along(graph, data, column) && !lies_along(graph, data, sum->indices[0]);
}

// For any reduction: `matmul` is zeroed if it is no sum of products.
static int64_t best_length(const ey_pass_context_t *context, ey_expr_t sum,
                           const ey_contraction_t *matmul, ey_indices_t axes) {
  bool is_filter = matmul->sum && matmul->rhs->is_constant && !ey_reuses_data(matmul);
  if (matmul->sum && !is_filter)
    return sum->index_count == 1 && has_static_sides(matmul, axes)
               ? chunk_length(context, matmul, axes, depth_of(sum))
               : 0;
  ey_expr_t data = is_filter ? matmul->lhs : sum->operands[0];
  return walks_down_columns(context->graph, sum, data, axes.at[axes.count - 1]) ? STREAMED_CHUNK
                                                                                : 0;
}

// The sum of `length` terms from `start` on.
static ey_expr_t sum_span(ey_graph_t *graph, ey_expr_t sum, ey_index_t start, ey_index_t length) {
  ey_indices_t steps = ey_expr_indices(sum);
  steps.at[0] = ey_axis(graph, length);
  ey_expr_t term = ey_substitute_one(graph, sum->operands[0], sum->indices[0],
                                     ey_index_add(graph, start, steps.at[0]));
  return ey_reduce(graph, sum->op, steps, term);
}

// The barrier keeps it out of a row group, which would take it a few rows at a time.
static ey_expr_t stored(ey_graph_t *graph, ey_expr_t value, ey_indices_t axes) {
  return ey_load(graph, ey_barrier(graph, ey_compute_over(graph, axes, value)), axes);
}

// What is left of a product needs a kernel of its own, to be tiled.
static ey_expr_t sum_in_chunks(ey_graph_t *graph, ey_expr_t sum, ey_indices_t axes,
                               ey_index_t length, bool is_tiled) {
  ey_index_t depth = ey_extent(sum->indices[0]), left = ey_index_mod(graph, depth, length);
  ey_index_t chunk = ey_axis(graph, ey_index_div(graph, depth, length));
  ey_indices_t chunks = {1, {chunk}}, all = chunks;
  for (int i = 0; i < axes.count; i++) ey_append(graph, &all, axes.at[i]);
  ey_expr_t partial = sum_span(graph, sum, ey_index_mul(graph, chunk, length), length);
  ey_expr_t total = ey_reduce(graph, sum->op, chunks, stored(graph, partial, all));
  if (ey_is_int(left, 0)) return total;
  ey_expr_t rest = sum_span(graph, sum, ey_index_sub(graph, depth, left), left);
  return ey_binary(graph, sum->op, total, is_tiled ? stored(graph, rest, axes) : rest);
}

typedef struct {
  const ey_pass_context_t *context;
  ey_map_t scores;
} pass_t;

// An attention stays whole, since its scores never leave the cache.
static ey_expr_t split(ey_graph_t *graph, void *context, ey_node_t *node, ey_expr_t body) {
  const pass_t *pass = context;
  if (node->is_constant || node->unrolled_axes || !body->has_loop ||
      ey_map_get(&pass->scores, node) || ey_reads_scores(&pass->scores, node))
    return body;
  ey_contraction_t matmul = {0};
  bool is_product = ey_find_contraction(graph, body, &matmul);
  ey_exprs_t reductions = ey_parts_of_kind(graph, body, EY_EXPR_REDUCE);
  ey_expr_t sum = is_product ? matmul.sum : reductions.count == 1 ? reductions.items[0] : NULL;
  if (!sum || matmul.over_blocks || sum->has_accumulator) return body;
  ey_indices_t all = ey_axes(graph, node->shape), axes = {0};
  for (int i = 0; i < all.count; i++)
    if (ey_expr_uses(sum, all.at[i])) ey_append(graph, &axes, all.at[i]);
  if (!axes.count || axes.count != sum->axes.count || axes.count >= EY_MAX_RANK) return body;
  int64_t length = best_length(pass->context, sum, &matmul, axes);
  if (!length || depth_of(sum) < 2 * length) return body;
  return ey_replace(graph, body, sum,
                    sum_in_chunks(graph, sum, axes, ey_int(graph, length), is_product));
}

void ey_pass_split_k(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  ey_order_t order = ey_order_graph(graph);
  pass_t pass = {context, ey_find_scores(graph, order.nodes)};
  ey_rebuild(graph, order, &(ey_map_t){graph->arena}, split, &pass);
}
