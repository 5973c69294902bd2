// Finds the position of a long row's maximum or minimum in one pass over the row, and not two:
//
//   peaks[chunk] = the extreme of that chunk
//   winner = the first chunk with the extreme of the peaks
//   result = where that chunk starts + the first position of its peak within it
//
// The chunks give every core some work, and positions within one fit in 32 bits. The last one steps
// back to overlap its neighbour, so all are equally long.
#include "compiler/ops/reductions.h"
#include "compiler/passes/passes.h"

#define MOST_IN_CHUNK 1024

// The parts of what ey_find_extreme builds along the last axis.
typedef struct {
  ey_node_t *x;
  ey_op_t op;
  bool takes_last;
} search_t;

// The operand of a node that reduces along the last axis, or NULL.
static ey_node_t *reduced_rows(ey_graph_t *graph, const ey_node_t *node) {
  ey_expr_t body = node->kind == EY_NODE_COMPUTE ? ey_body(node) : NULL;
  if (!body || body->kind != EY_EXPR_REDUCE || body->index_count != 1 || !node->shape.count)
    return NULL;
  ey_expr_t load = body->operands[0];
  int last = node->shape.count - 1;
  if (load->kind != EY_EXPR_LOAD || !ey_is_int(node->shape.at[last], 1) ||
      !ey_same_indices(load->node->shape,
                       ey_indices_with(node->shape, last, ey_extent(body->indices[0]))))
    return NULL;
  ey_indices_t position = ey_indices_with(ey_axes(graph, node->shape), last, body->indices[0]);
  return load == ey_load(graph, load->node, position) ? load->node : NULL;
}

static bool match(ey_graph_t *graph, const ey_node_t *node, ey_expr_t body, search_t *search) {
  ey_expr_t choice = ey_is_op(body, EY_OP_cast) ? body->operands[0] : body;
  if (node->is_constant || node->dtype != EY_I64 || choice->kind != EY_EXPR_REDUCE ||
      ey_extent(choice->indices[0])->high <= 4 * (int64_t)MOST_IN_CHUNK)
    return false;
  ey_exprs_t loads = ey_parts_of_kind(graph, body, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++) {
    ey_node_t *extreme = loads.items[i]->node, *x = reduced_rows(graph, extreme);
    if (!x || !ey_same_indices(extreme->shape, node->shape)) continue;
    *search = (search_t){x, ey_body(extreme)->op, choice->op == EY_OP_max};
    int last = node->shape.count - 1;
    ey_indices_t position = ey_indices_with(ey_axes(graph, node->shape), last, choice->indices[0]);
    return (search->op == EY_OP_max || search->op == EY_OP_min) &&
           ey_extent(choice->indices[0]) == x->shape.at[last] &&
           body == ey_position_of_extreme(graph, choice->indices[0], ey_load(graph, x, position),
                                          ey_each(graph, extreme), search->takes_last);
  }
  return false;
}

// Whether a peak takes the place of the best so far. A NaN beats any number.
static ey_expr_t displaces(ey_graph_t *graph, const search_t *search, ey_expr_t peak,
                           ey_expr_t best) {
  ey_expr_t winner = search->takes_last ? peak : best, loser = search->takes_last ? best : peak;
  ey_expr_t wins =
      search->op == EY_OP_max ? ey_le(graph, loser, winner) : ey_le(graph, winner, loser);
  if (ey_dtype_is_float(peak->dtype)) wins = ey_or(graph, wins, ey_is_nan(graph, winner));
  return search->takes_last ? wins : ey_not(graph, wins);
}

// A fold, since most rows of unknown length have a single chunk.
static ey_node_t *find_winner(ey_graph_t *graph, const search_t *search, ey_node_t *peaks) {
  int last = peaks->shape.count - 1;
  ey_indices_t shape = ey_indices_with(peaks->shape, last, ey_int(graph, 1));
  ey_index_t chunk = ey_axis(graph, peaks->shape.at[last]);
  ey_expr_t peak = ey_load(graph, peaks, ey_indices_with(ey_axes(graph, shape), last, chunk));
  ey_expr_t best[] = {ey_accumulator(graph, peak->dtype), ey_accumulator(graph, EY_I32)};
  ey_expr_t initial[] = {ey_identity(graph, search->op, peak->dtype), ey_integer(graph, EY_I32, 0)};
  ey_expr_t is_better = displaces(graph, search, peak, best[0]), results[2];
  ey_expr_t next[] = {ey_select(graph, is_better, peak, best[0]),
                      ey_select(graph, is_better, ey_index_as(graph, chunk, EY_I32), best[1])};
  ey_fold(graph, EY_INDICES(chunk), 2, best, initial, next, results);
  return ey_barrier(graph, ey_compute(graph, shape, results[1]));
}

static ey_index_t start_of_chunk(ey_graph_t *graph, ey_index_t chunk, ey_index_t size,
                                 ey_index_t length) {
  return ey_index_min(graph, ey_index_mul(graph, chunk, size), ey_index_sub(graph, length, size));
}

static ey_expr_t search_in_chunks(ey_graph_t *graph, void *context, ey_node_t *node,
                                  ey_expr_t body) {
  (void)context;
  search_t search;
  if (!match(graph, node, body, &search)) return body;
  int last = node->shape.count - 1;
  ey_index_t length = search.x->shape.at[last], most = ey_int(graph, MOST_IN_CHUNK);
  ey_index_t count = ey_index_max(graph, ey_index_ceil_div(graph, length, most), ey_int(graph, 1));
  ey_index_t size = ey_index_min(graph, length, most);
  ey_index_t step = ey_axis(graph, size);

  ey_indices_t shape = ey_indices_with(node->shape, last, count), at = ey_axes(graph, shape);
  at.at[last] = ey_index_add(graph, start_of_chunk(graph, at.at[last], size, length), step);
  ey_node_t *peaks = ey_compute(
      graph, shape, ey_reduce(graph, search.op, EY_INDICES(step), ey_load(graph, search.x, at)));

  at = ey_axes(graph, node->shape);
  at.at[last] =
      ey_position_within(graph, ey_each(graph, find_winner(graph, &search, peaks)), count);
  ey_expr_t peak = ey_load(graph, peaks, at);
  ey_index_t start = start_of_chunk(graph, at.at[last], size, length);
  at.at[last] = ey_index_add(graph, start, step);
  return ey_add(
      graph, ey_from_index(graph, start),
      ey_position_of_extreme(graph, step, ey_load(graph, search.x, at), peak, search.takes_last));
}

void ey_pass_chunk_extremes(ey_pass_context_t *context) {
  ey_rebuild_graph(context->graph, search_in_chunks, NULL);
}
