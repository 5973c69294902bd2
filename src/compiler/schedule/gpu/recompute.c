// Works cheap nodes out again in each kernel that reads them, where storing them saves nothing:
//
//   centred = x - mean                         variance = sum((x - mean)^2)
//   variance = sum(centred^2)          ->      y = (x - mean) / sqrt(variance)
//   y = centred / sqrt(variance)
//
// The readers load x in place of `centred`, and a whole pass over memory goes. Fusion cannot decide
// this, since it does not know yet which nodes will be stored, or will share a kernel's rows.
#include "compiler/schedule/gpu/recompute.h"

#include "compiler/analysis/contraction.h"
#include "compiler/analysis/rows.h"

#define MAX_COST 8
// Beside its one large input, a node may read those that are this many times smaller.
#define SMALL_INPUT 16

static double bytes_of(ey_graph_t *graph, const ey_node_t *node) {
  return (double)ey_estimate(ey_byte_size(graph, node));
}

static bool is_cheap(ey_graph_t *graph, const ey_node_t *node) {
  if (node->kind != EY_NODE_COMPUTE || node->is_constant || ey_body(node)->has_loop ||
      ey_expr_cost(graph, ey_body(node)) > MAX_COST)
    return false;
  ey_exprs_t loads = ey_parts_of_kind(graph, ey_body(node), EY_EXPR_LOAD);
  ey_expr_t largest = ey_largest_load(graph, ey_body(node));
  // Without a smaller input it may be a copy that another pass made on purpose.
  if (loads.count < 2 || bytes_of(graph, largest->node) > bytes_of(graph, node) ||
      ey_product(graph, largest->node->shape) != ey_product(graph, node->shape))
    return false;
  for (int i = 0; i < loads.count; i++) {
    ey_expr_t load = loads.items[i];
    if (load->node->kind != EY_NODE_COMPUTE && load->node->kind != EY_NODE_ARGUMENT &&
        !load->node->is_constant)
      return false;
    if (load != largest && SMALL_INPUT * bytes_of(graph, load->node) > bytes_of(graph, node))
      return false;
  }
  return true;
}

// Whether `reader` loads each element of `input` about once, and in the same pass of any loop.
static bool reads_once(ey_graph_t *graph, const ey_node_t *reader, const ey_node_t *input) {
  if (reader->kind != EY_NODE_COMPUTE || reader->loop_depth != input->loop_depth ||
      ey_find_contraction(graph, ey_body(reader), &(ey_contraction_t){0}))
    return false;
  ey_exprs_t parts = ey_expr_parts(graph, reader->exprs.items, 1);
  double count = ey_estimate_product(reader->shape);
  int loads = 0;
  for (int i = 0; i < parts.count; i++) {
    ey_expr_t part = parts.items[i];
    if (part->kind == EY_EXPR_REDUCE || part->kind == EY_EXPR_FOLD)
      count *= ey_estimate_steps(part);
    loads += part->kind == EY_EXPR_LOAD && part->node == input;
  }
  return loads * count <= ey_estimate_product(input->shape);
}

// The nodes that must stay, whatever they cost.
static ey_map_t find_kept(ey_graph_t *graph, ey_order_t order) {
  ey_map_t kept = ey_find_pinned(graph, order), groups = ey_group_rows_for_gpu(graph, order);
  for (int i = 0; i < order.nodes.count; i++) {
    ey_node_t *node = order.nodes.items[i];
    const ey_group_t *group = ey_map_get(&groups, node);
    for (int j = 0; group && j < group->stages.count; j++)
      ey_map_put(&kept, group->stages.items[j], node);
    for (int j = 0; j < node->inputs.count; j++)
      if (!reads_once(graph, node, node->inputs.items[j]))
        ey_map_put(&kept, node->inputs.items[j], node);
  }
  return kept;
}

static ey_expr_t inline_cheap_load(ey_rewriter_t *rewriter, ey_expr_t expr) {
  bool is_inlined = expr->kind == EY_EXPR_LOAD && ey_map_get(rewriter->context, expr->node);
  return is_inlined ? ey_inline_load(rewriter->graph, expr) : expr;
}

typedef struct {
  ey_map_t kept, inlined;
} recomputer_t;

static ey_expr_t recompute_inputs(ey_graph_t *graph, void *context, ey_node_t *node,
                                  ey_expr_t body) {
  recomputer_t *recomputer = context;
  ey_rewriter_t rewriter = ey_rewriter(graph, &recomputer->inlined);
  rewriter.after = inline_cheap_load;
  body = ey_rewrite(&rewriter, body);
  ey_node_t *rebuilt =
      ey_map_get(&recomputer->kept, node) ? NULL : ey_compute(graph, node->shape, body);
  if (rebuilt && is_cheap(graph, rebuilt)) ey_map_put(&recomputer->inlined, rebuilt, rebuilt);
  return body;
}

void ey_pass_recompute(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  recomputer_t recomputer = {find_kept(graph, ey_order_graph(graph)), {graph->arena}};
  ey_rebuild_graph(graph, recompute_inputs, &recomputer);
}
