// Spreads a long reduction over the device. Workgroups cannot wait for one another, so the work is
// cut into chunks, and a later kernel combines those:
//
//   partial[c] = reduce(chunk c)
//   result = reduce(partial)
//
// The chunks depend only on the shapes, and nothing is atomic, so every run gives the same bits.
#include "compiler/schedule/gpu/splitting.h"

#include "compiler/ops/reductions.h"
#include "compiler/schedule/gpu/distribution.h"

// A second kernel takes as long as one workgroup does for about this many terms.
#define MIN_SPLIT_TERMS 65536
// A split reduction's least terms for a workgroup, and its most workgroups for a compute unit.
#define CHUNK_TERMS 8192
#define MAX_WAVES 32
// A matmul is cut up if it has this many terms for each of its results, and they are this long.
#define DEEP_MATMUL 8
#define MATMUL_CHUNK 1024
// A length that is unknown is taken to be long if there are no more results, or rows, than this.
#define FEW_RESULTS 4

bool ey_may_be_long(ey_index_t results, ey_index_t length) {
  return results->high <= FEW_RESULTS && !ey_is_static(length) && length->high >= MIN_SPLIT_TERMS;
}

// How many terms each chunk of a node's reduction should have; 0 if it is better left whole.
static int64_t choose_chunk_terms(ey_threads_t *threads, ey_node_t *node, ey_expr_t reduction) {
  ey_graph_t *graph = threads->graph;
  ey_index_t length = ey_product(graph, ey_extents(ey_expr_indices(reduction)));
  ey_index_t results = ey_product(graph, node->shape);
  bool may_be_few = !ey_is_static(results) && results->low <= threads->gpu->compute_units / 2;
  if (ey_may_be_long(results, length) || (may_be_few && length->low >= MIN_SPLIT_TERMS))
    return CHUNK_TERMS;
  if (!ey_is_static(length) || length->constant < MIN_SPLIT_TERMS / threads->gpu->max_threads)
    return 0;
  ey_distribution_t whole =
      ey_plan_kernel(threads, ey_nest_of_node(graph, node), ey_estimate(results));
  double runs = (double)ey_estimate(whole.runs), units = threads->gpu->compute_units;
  double workgroups = EY_MAX(runs / whole.slots, 1);
  double terms = (double)length->constant * whole.width * runs / workgroups;
  if (workgroups > units / 2 || terms < MIN_SPLIT_TERMS) return 0;
  double chunks = EY_MIN(terms / CHUNK_TERMS, MAX_WAVES * units / workgroups);
  return ey_power_of_two((double)length->constant / chunks, 1 << 30);
}

// The term where it exists, and otherwise the identity. A product that is summed stays a product.
static ey_expr_t pad_term(ey_graph_t *graph, ey_op_t op, ey_expr_t term, ey_expr_t exists) {
  if (op == EY_OP_add && ey_is_op(term, EY_OP_mul))
    return ey_mul(graph, ey_guarded(graph, term->operands[0], exists),
                  ey_guarded(graph, term->operands[1], exists));
  return ey_select(graph, exists, ey_guarded(graph, term, exists),
                   ey_identity(graph, op, term->dtype));
}

// The same reduction, as one over the results of a new node that reduces each chunk. The chunk
// comes first in that node's shape, or row grouping would make one kernel of the two again.
static ey_expr_t reduce_in_chunks(ey_graph_t *graph, ey_expr_t reduction, int64_t size) {
  ey_indices_t cut = ey_expr_indices(reduction), whole = {0};
  for (; cut.count > 1; cut.count--) {
    ey_index_t axis = cut.at[cut.count - 1], extent = ey_extent(axis);
    if (!ey_is_static(extent) || !extent->constant || extent->constant > size) break;
    size /= extent->constant;
    whole = ey_indices_insert(graph, whole, 0, axis);
  }
  ey_index_t length = ey_product(graph, ey_extents(cut));
  ey_index_t chunk = ey_axis(graph, ey_count_runs(graph, length, size));
  ey_index_t within = ey_axis(graph, ey_int(graph, size));
  ey_index_t number = ey_index_step(graph, chunk, size, within);
  ey_expr_t term =
      ey_substitute(graph, reduction->operands[0], cut, ey_unravel(graph, number, ey_extents(cut)));
  term = pad_term(graph, reduction->op, term, ey_within_in_runs(graph, number, length));

  ey_indices_t axes = EY_INDICES(chunk);
  for (int i = 0; i < reduction->axes.count; i++) ey_append(graph, &axes, reduction->axes.items[i]);
  ey_node_t *partial = ey_compute_over(
      graph, axes,
      ey_reduce(graph, reduction->op, ey_indices_insert(graph, whole, 0, within), term));
  axes.at[0] = ey_axis(graph, ey_extent(chunk));
  return ey_reduce(graph, reduction->op, EY_INDICES(axes.at[0]), ey_load(graph, partial, axes));
}

// Whether a matmul has so few results for its depth that tiles of them would leave the device idle.
static bool is_deep_matmul(ey_graph_t *graph, const ey_node_t *node, ey_expr_t body,
                           ey_expr_t sum) {
  double least = DEEP_MATMUL * EY_MAX(ey_estimate_product(node->shape), 4 * MATMUL_CHUNK);
  return ey_estimate_steps(sum) >= least &&
         ey_parts_of_kind(graph, body, EY_EXPR_REDUCE).count == 1 &&
         !ey_parts_of_kind(graph, body, EY_EXPR_FOLD).count;
}

static ey_expr_t split_reductions(ey_graph_t *graph, void *gpu, ey_node_t *node, ey_expr_t body) {
  if (node->is_constant) return body;
  ey_contraction_t matmul;
  if (ey_find_matmul(graph, body, &matmul))
    return is_deep_matmul(graph, node, body, matmul.sum)
               ? ey_replace(graph, body, matmul.sum,
                            reduce_in_chunks(graph, matmul.sum, MATMUL_CHUNK))
               : body;
  ey_exprs_t reductions = ey_outer_reductions(graph, &body, 1);
  for (int i = 0; i < reductions.count; i++) {
    ey_expr_t reduction = reductions.items[i];
    int64_t size = choose_chunk_terms(&(ey_threads_t){graph, gpu}, node, reduction);
    if (!size || ey_dtype_is_packed(reduction->dtype)) continue;
    ey_expr_t ordered = ey_reduce_in_memory_order(graph, reduction);
    if (ordered->kind == EY_EXPR_REDUCE) ordered = reduce_in_chunks(graph, ordered, size);
    body = ey_replace(graph, body, reduction, ordered);
  }
  return body;
}

void ey_pass_split_reductions(ey_pass_context_t *context) {
  ey_rebuild_graph(context->graph, split_reductions, (void *)context->gpu);
}
