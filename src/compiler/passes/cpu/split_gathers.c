// Takes gathers along the columns out of a matmul's epilogue, as in DeBERTa's attention:
//
//   y[i,j] = sum(q k) + table[i, place[i,j]]     ->     s = sum(q k);  y = s + table[...]
//
// An epilogue is written out for each register of each shape of tile, and a gather is much code.
#include "compiler/analysis/contraction.h"
#include "compiler/passes/passes.h"

static bool gathers_along(ey_expr_t load, ey_index_t column) {
  for (int i = 0; i < load->index_count; i++)
    if (load->indices[i]->has_values && ey_index_uses(load->indices[i], column)) return true;
  return false;
}

// Whether a gather beside the sum, and not one within it or of its result, moves with the column.
static bool has_gather(ey_graph_t *graph, ey_expr_t body, ey_expr_t sum, ey_index_t column) {
  ey_expr_t epilogue = ey_replace(graph, body, sum, ey_bits(graph, sum->dtype, 0));
  ey_exprs_t loads = ey_parts_of_kind(graph, epilogue, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (gathers_along(loads.items[i], column)) return !epilogue->has_loop;
  return false;
}

static ey_expr_t split_gathers(ey_graph_t *graph, void *context, ey_node_t *node, ey_expr_t body) {
  (void)context;
  ey_contraction_t found;
  if (node->is_constant || !ey_find_matmul(graph, body, &found) || found.rhs->is_constant)
    return body;
  ey_indices_t axes = ey_axes(graph, node->shape);
  if (!axes.count || !has_gather(graph, body, found.sum, axes.at[axes.count - 1])) return body;
  return ey_replace(graph, body, found.sum,
                    ey_load(graph, ey_compute(graph, node->shape, found.sum), axes));
}

void ey_pass_split_gathers(ey_pass_context_t *context) {
  ey_rebuild_graph(context->graph, split_gathers, NULL);
}
