#include "compiler/analysis/contraction.h"

#include "compiler/graph/rewrite.h"

#define MIN_GROUP_FILTERS 8
#define MIN_GROUP_TERMS 64

static bool varies_along(ey_expr_t operand, ey_expr_t sum) {
  for (int i = 0; i < sum->index_count; i++)
    if (ey_expr_uses(operand, sum->indices[i])) return true;
  return false;
}

bool ey_find_contraction(ey_graph_t *graph, ey_expr_t expr, ey_contraction_t *out) {
  if (!expr->has_loop) return false;
  ey_exprs_t sums = ey_parts_of_kind(graph, expr, EY_EXPR_REDUCE);
  for (int i = 0; i < sums.count; i++) {
    ey_expr_t sum = sums.items[i], product = sum->operands[0];
    bool is_product =
        product->kind == EY_EXPR_OP && (product->op == EY_OP_mul || ey_op_is_dot(product->op));
    if (sum->op != EY_OP_add || !is_product || product->has_loop || product->has_accumulator)
      continue;
    ey_expr_t first = product->operands[0], second = product->operands[1];
    if (first == second || !varies_along(first, sum) || !varies_along(second, sum)) continue;
    bool swaps = first->is_constant && !second->is_constant;
    *out = (ey_contraction_t){sum, swaps ? second : first, swaps ? first : second};
    if (product->op == EY_OP_dot8 || (ey_op_is_dot(product->op) && i + 1 < sums.count))
      out->over_blocks = sums.items[sums.count - 1];
    return true;
  }
  return false;
}

bool ey_reuses_data(const ey_contraction_t *contraction) {
  ey_axis_set_t axes = contraction->sum->axes;
  for (int i = 0; i < axes.count; i++)
    if (!ey_expr_uses(contraction->lhs, axes.items[i])) return true;
  return false;
}

bool ey_find_matmul(ey_graph_t *graph, ey_expr_t expr, ey_contraction_t *out) {
  return ey_find_contraction(graph, expr, out) && ey_reuses_data(out);
}

bool ey_find_grouped_matmul(ey_graph_t *graph, ey_expr_t expr, ey_contraction_t *out) {
  if (!ey_find_contraction(graph, expr, out)) return false;
  ey_atoms_t atoms = ey_expr_atoms(graph, &out->lhs, 1);
  for (int i = 0; i < atoms.count && out->rhs->is_constant; i++) {
    const ey_atom_t *group = atoms.items[i];
    if (group->kind == EY_ATOM_DIV && group->y->low >= MIN_GROUP_FILTERS &&
        group->x->axes.count == 1 && ey_expr_uses(out->sum, group->x->axes.items[0]) &&
        ey_expr_uses(out->rhs, group->x->axes.items[0]) &&
        ey_estimate_steps(out->sum) >= MIN_GROUP_TERMS)
      return true;
  }
  return ey_reuses_data(out);
}

bool ey_is_run_time_matmul(ey_graph_t *graph, ey_expr_t expr) {
  ey_contraction_t found;
  return ey_find_matmul(graph, expr, &found) && !found.rhs->is_constant;
}

ey_expr_t ey_largest_load(ey_graph_t *graph, ey_expr_t expr) {
  ey_exprs_t loads = ey_parts_of_kind(graph, expr, EY_EXPR_LOAD);
  ey_expr_t largest = NULL;
  for (int i = 0; i < loads.count; i++)
    if (!largest || ey_estimate(ey_byte_size(graph, loads.items[i]->node)) >
                        ey_estimate(ey_byte_size(graph, largest->node)))
      largest = loads.items[i];
  return largest;
}

// Strides can shrink a typical length to nothing. A size that may be more than 1 must count as
// more, or work that is repeated along it would seem to be done once.
double ey_estimate_product(ey_indices_t sizes) {
  double product = 1;
  for (int i = 0; i < sizes.count; i++)
    product *= (double)EY_MAX(ey_estimate(sizes.at[i]), EY_MIN(sizes.at[i]->high, 2));
  return product;
}

double ey_estimate_steps(ey_expr_t loop) {
  return ey_estimate_product(ey_extents(ey_expr_indices(loop)));
}

static ey_index_t count_once(ey_graph_t *graph, ey_expr_t expr, ey_map_t *seen) {
  if (ey_map_get(seen, expr) || expr->kind == EY_EXPR_LOAD ||
      (expr->is_constant && !expr->has_loop))
    return ey_int(graph, 0);
  ey_map_put(seen, expr, expr);
  bool is_arithmetic =
      expr->kind == EY_EXPR_REDUCE || (expr->kind == EY_EXPR_OP && expr->op > EY_OP_select);
  bool is_dot = expr->kind == EY_EXPR_OP && ey_op_is_dot(expr->op);
  int fields = expr->op == EY_OP_dot8 ? 8 : expr->op >= EY_OP_dot4 ? 4 : 2;
  ey_index_t count = ey_int(graph, is_dot ? 2 * fields - 1 : is_arithmetic);
  for (int i = 0; i < expr->operand_count; i++)
    count = ey_index_add(graph, count, count_once(graph, expr->operands[i], seen));
  if (expr->kind != EY_EXPR_REDUCE && expr->kind != EY_EXPR_FOLD) return count;
  return ey_index_mul(graph, count, ey_product(graph, ey_extents(ey_expr_indices(expr))));
}

ey_index_t ey_operation_count(ey_graph_t *graph, const ey_node_t *node) {
  ey_map_t seen = {graph->arena};
  ey_index_t count = ey_int(graph, 0);
  for (int i = 0; i < node->exprs.count; i++)
    count = ey_index_add(graph, count, count_once(graph, node->exprs.items[i], &seen));
  ey_indices_t shape = node->kind == EY_NODE_UPDATE ? ey_extents(node->shape) : node->shape;
  // One body holds the work for every point of the unrolled axes.
  for (int i = 0; i < shape.count; i++)
    if (node->unrolled_axes >> i & 1) shape.at[i] = ey_int(graph, 1);
  return ey_index_mul(graph, count, ey_product(graph, shape));
}
