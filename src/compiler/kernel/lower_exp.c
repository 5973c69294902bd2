// A CPU's exponential spends several instructions on reaching both ends of the range of f32. Its
// two commonest uses need only one end, and get shorter forms with the same results:
//
//   exp(x - the maximum of x)    in a softmax, which cannot overflow
//   1 + exp(x)                   in a sigmoid, where an underflow is lost in the sum
#include "compiler/kernel/lower.h"

// The load m of an exp(x - m), or NULL.
static ey_expr_t subtracted_load(ey_expr_t expr) {
  if (!ey_is_op(expr, EY_OP_exp) || !ey_is_op(expr->operands[0], EY_OP_sub)) return NULL;
  ey_expr_t load = expr->operands[0]->operands[1];
  return load->kind == EY_EXPR_LOAD ? load : NULL;
}

// Whether `x` is one of the terms of a maximum that `load` reads.
static bool is_maximum_of(ey_graph_t *graph, ey_expr_t load, ey_expr_t x) {
  if (load->node->kind != EY_NODE_COMPUTE || load->is_flat || ey_guard_of(load)) return false;
  ey_expr_t maximum = ey_body(load->node);
  if (maximum->kind != EY_EXPR_REDUCE || maximum->op != EY_OP_max || maximum->index_count != 1)
    return false;
  ey_indices_t axes = ey_axes(graph, load->node->shape), position = ey_expr_indices(load);
  ey_append(graph, &axes, maximum->indices[0]);
  position.count++;
  for (int i = 0; i < x->axes.count; i++) {
    position.at[position.count - 1] = x->axes.items[i];
    if (ey_extent(x->axes.items[i]) == ey_extent(maximum->indices[0]) &&
        ey_substitute(graph, maximum->operands[0], axes, position) == x)
      return true;
  }
  return false;
}

void ey_find_maxima(ey_lowering_t *lowering, ey_nodes_t nodes) {
  ey_graph_t *graph = lowering->graph;
  ey_map_t others = {graph->arena};
  for (int i = 0; i < nodes.count; i++) {
    ey_exprs_t parts =
        ey_expr_parts(graph, nodes.items[i]->exprs.items, nodes.items[i]->exprs.count);
    for (int j = 0; j < parts.count; j++) {
      ey_expr_t load = subtracted_load(parts.items[j]);
      if (!load) continue;
      if (!is_maximum_of(graph, load, parts.items[j]->operands[0]->operands[0]))
        ey_map_put(&others, load->node, load->node);
      ey_map_put(&lowering->maxima, load->node,
                 ey_map_get(&others, load->node) ? NULL : load->node);
    }
  }
}

static ey_value_t *emit(ey_lowering_t *lowering, ey_value_kind_t kind, ey_expr_t exponential) {
  ey_value_t *x = ey_k_splat(lowering->kernel, ey_lower(lowering, exponential->operands[0]));
  return ey_k_emit(lowering->kernel,
                   (ey_value_t){kind, .dtype = EY_F32, .is_vector = true, .operands = {x}});
}

ey_value_t *ey_lower_short_exp(ey_lowering_t *lowering, ey_expr_t expr) {
  if (!lowering->cpu || expr->dtype != EY_F32 || !ey_expr_uses(expr, lowering->lane)) return NULL;
  ey_expr_t load = subtracted_load(expr);
  if (load && ey_map_get(&lowering->maxima, load->node))
    return emit(lowering, EY_K_SMALL_EXP, expr);
  for (int i = 0; i < 2 && expr->op == EY_OP_add; i++)
    if (ey_is_op(expr->operands[i], EY_OP_exp) &&
        expr->operands[!i] == ey_float(lowering->graph, EY_F32, 1))
      return emit(lowering, EY_K_ONE_PLUS_EXP, expr->operands[i]);
  return NULL;
}
