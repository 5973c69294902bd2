#include "compiler/analysis/pieces.h"

#define LEAST_CUT_ELEMENTS 1024

// Keeps the ends in order, and drops one whose place among them is not certain.
static void add_cut(ey_graph_t *graph, ey_cuts_t *cuts, ey_index_t end) {
  int at = 0;
  while (at < cuts->count && ey_proves_at_most(graph, cuts->ends[at], end)) at++;
  ey_index_t before = ey_start_of_piece(graph, cuts, at);
  ey_index_t after = at < cuts->count ? cuts->ends[at] : ey_extent(cuts->axis);
  if (cuts->count == EY_MAX_PIECES - 1 || end == before || end == after ||
      !ey_proves_at_most(graph, before, end) || !ey_proves_at_most(graph, end, after))
    return;
  for (int i = cuts->count++; i > at; i--) cuts->ends[i] = cuts->ends[i - 1];
  cuts->ends[at] = end;
}

// Looks for selects between two sources on a condition of the form `axis < end`.
static ey_cuts_t find_cuts(ey_graph_t *graph, ey_expr_t body) {
  ey_cuts_t cuts = {0};
  ey_exprs_t parts = ey_parts_of_kind(graph, body, EY_EXPR_OP);
  for (int i = parts.count - 1; i >= 0; i--) {
    const ey_expr_t *operands = parts.items[i]->operands;
    if (parts.items[i]->op != EY_OP_select || operands[0]->kind != EY_EXPR_CONDITION ||
        operands[2]->kind == EY_EXPR_CONSTANT)
      continue;
    ey_index_t margin = operands[0]->indices[0];
    if (margin->axes.count != 1 || margin->has_values) continue;
    ey_index_t axis = margin->axes.items[0];
    ey_index_t end = ey_index_offset(graph, ey_index_add(graph, margin, axis), 1);
    if (end->axes.count || (cuts.count && cuts.axis != axis)) continue;
    if (!cuts.count) cuts.axis = axis, cuts.choice = parts.items[i];
    add_cut(graph, &cuts, end);
  }
  if (cuts.count) cuts.ends[cuts.count++] = ey_extent(cuts.axis);
  return cuts;
}

ey_cuts_t ey_cuts_of_node(ey_graph_t *graph, const ey_node_t *node) {
  bool is_worth_cutting = !ey_body(node)->has_loop && !node->unrolled_axes &&
                          ey_estimate(ey_product(graph, node->shape)) >= LEAST_CUT_ELEMENTS;
  return is_worth_cutting ? find_cuts(graph, ey_body(node)) : (ey_cuts_t){0};
}

// The node's store, while it is being cut.
typedef struct {
  ey_graph_t *graph;
  ey_cuts_t cuts;
  ey_indices_t axes;
  ey_expr_t store;
} cutter_t;

static ey_expr_t within_piece(const cutter_t *cutter, ey_expr_t expr, int piece, ey_index_t axis) {
  return ey_substitute_one(
      cutter->graph, expr, cutter->cuts.axis,
      ey_index_add(cutter->graph, axis, ey_start_of_piece(cutter->graph, &cutter->cuts, piece)));
}

// The sources of the pieces from `first` on that load alike from tensors of one shape.
static ey_nodes_t find_alike(const cutter_t *cutter, int first, ey_index_t axis) {
  const ey_cuts_t *cuts = &cutter->cuts;
  ey_expr_t model = within_piece(cutter, cuts->choice, first, axis);
  ey_nodes_t sources = {0};
  for (int i = first; i < cuts->count; i++) {
    if (ey_length_of_piece(cutter->graph, cuts, i) != ey_extent(axis)) break;
    ey_expr_t load = within_piece(cutter, cuts->choice, i, axis);
    if (load->kind != EY_EXPR_LOAD || load->operand_count || load->is_constant ||
        !ey_same_indices(load->node->shape, model->node->shape) ||
        !ey_same_indices(ey_expr_indices(load), ey_expr_indices(model)))
      break;
    EY_PUSH(cutter->graph->arena, sources, load->node);
  }
  return sources;
}

static ey_piece_t cut_piece(const cutter_t *cutter, int first, bool may_share) {
  ey_graph_t *graph = cutter->graph;
  const ey_cuts_t *cuts = &cutter->cuts;
  ey_index_t length = ey_length_of_piece(graph, cuts, first);
  ey_indices_t axes = cutter->axes;
  ey_index_t axis = axes.at[ey_find(&axes, cuts->axis)] = ey_axis(graph, length);
  ey_piece_t piece = {0};
  if (may_share) piece.sources = find_alike(cutter, first, axis);
  ey_expr_t store = NULL;
  if (piece.sources.count > 1) {
    ey_expr_t load = within_piece(cutter, cuts->choice, first, axis);
    piece.stand_in = ey_node_add(
        graph, &(ey_node_t){EY_NODE_STATE, .dtype = load->dtype, .shape = load->node->shape});
    piece.number = ey_axis(graph, ey_int(graph, piece.sources.count));
    store = ey_replace(graph, cutter->store, cuts->choice,
                       ey_load(graph, piece.stand_in, ey_expr_indices(load)));
  }
  // A second concatenation in the same body needs its own pieces.
  if (store && !find_cuts(graph, store).count) {
    axis = ey_index_add(graph, ey_index_mul(graph, piece.number, length), axis);
  } else {
    piece = (ey_piece_t){0};
    store = cutter->store;
  }
  piece.nest =
      ey_make_nest(graph, axes, (ey_indices_t){0}, within_piece(cutter, store, first, axis));
  return piece;
}

ey_pieces_t ey_pieces_of_node(ey_graph_t *graph, ey_node_t *node, bool may_share) {
  ey_pieces_t pieces = {0};
  cutter_t cutter = {graph, ey_cuts_of_node(graph, node), ey_axes(graph, node->shape)};
  cutter.store = ey_store(graph, node, cutter.axes, ey_body(node), NULL);
  if (!cutter.cuts.count) EY_PUSH(graph->arena, pieces, {ey_nest_of_node(graph, node)});
  for (int i = 0; i < cutter.cuts.count;
       i += EY_MAX(pieces.items[pieces.count - 1].sources.count, 1))
    EY_PUSH(graph->arena, pieces, cut_piece(&cutter, i, may_share));
  return pieces;
}
