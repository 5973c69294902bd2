#include "compiler/analysis/nest.h"

#define MOST_BLOCK_STEPS 16

static void remove_at(ey_indices_t *list, int position) {
  for (int i = position + 1; i < list->count; i++) list->at[i - 1] = list->at[i];
  list->count--;
}

static bool is_division(const ey_atom_t *atom) {
  return atom->kind == EY_ATOM_DIV || atom->kind == EY_ATOM_MOD;
}

static void drop_unit_axes(ey_graph_t *graph, ey_indices_t *axes, ey_expr_t *expr) {
  for (int i = axes->count - 1; i >= 0; i--) {
    if (!ey_is_int(ey_extent(axes->at[i]), 1)) continue;
    *expr = ey_substitute_one(graph, *expr, axes->at[i], ey_int(graph, 0));
    remove_at(axes, i);
  }
}

static bool split_one_axis(ey_graph_t *graph, ey_indices_t *axes, ey_expr_t *expr) {
  ey_atoms_t atoms = ey_expr_atoms(graph, expr, 1);
  for (int i = 0; i < atoms.count && axes->count < EY_MAX_AXES - 4; i++) {
    const ey_atom_t *atom = atoms.items[i];
    if (!is_division(atom) || atom->y->axes.count || atom->y->has_values) continue;
    ey_index_t axis = ey_index_offset(graph, atom->x, -atom->x->constant);
    int position = ey_find(axes, axis);
    if (position < 0) continue;
    ey_index_t extent = ey_extent(axis);
    if (extent == atom->y || !ey_is_int(ey_index_mod(graph, extent, atom->y), 0)) continue;
    ey_index_t outer = ey_axis(graph, ey_index_div(graph, extent, atom->y));
    ey_index_t inner = ey_axis(graph, atom->y);
    *expr = ey_substitute_one(graph, *expr, axis,
                              ey_index_add(graph, ey_index_mul(graph, outer, atom->y), inner));
    for (int j = axes->count++; j > position; j--) axes->at[j] = axes->at[j - 1];
    axes->at[position] = outer;
    axes->at[position + 1] = inner;
    return true;
  }
  return false;
}

static bool divides_axis(ey_graph_t *graph, ey_expr_t expr, ey_index_t axis) {
  ey_atoms_t atoms = ey_expr_atoms(graph, &expr, 1);
  for (int i = 0; i < atoms.count; i++)
    if (is_division(atoms.items[i]) && ey_index_uses(atoms.items[i]->index, axis)) return true;
  return false;
}

// Two axes are one if writing them as a quotient and a remainder leaves no division behind.
static void merge_axes(ey_graph_t *graph, ey_indices_t *axes, ey_expr_t *expr) {
  for (int i = axes->count - 2; i >= 0; i--) {
    ey_indices_t pair = {2, {axes->at[i], axes->at[i + 1]}}, extents = ey_extents(pair);
    // An axis of at most one element would merge with anything, and only make it dynamic.
    if (extents.at[0]->high <= 1 || extents.at[1]->high <= 1) continue;
    ey_index_t merged = ey_axis(graph, ey_product(graph, extents));
    ey_expr_t candidate = ey_substitute(graph, *expr, pair, ey_unravel(graph, merged, extents));
    if (divides_axis(graph, candidate, merged)) continue;
    *expr = candidate;
    axes->at[i] = merged;
    remove_at(axes, i + 1);
  }
}

void ey_split_axes(ey_graph_t *graph, ey_indices_t *axes, ey_expr_t *expr) {
  for (int round = 0; round < EY_MAX_AXES && split_one_axis(graph, axes, expr); round++) continue;
  drop_unit_axes(graph, axes, expr);
}

// How far apart the data lies along an axis; as far as can be, if that is not regular.
static int64_t data_stride(ey_graph_t *graph, ey_exprs_t loads, ey_index_t axis) {
  for (int i = 0; i < loads.count; i++) {
    ey_expr_t load = loads.items[i];
    if (load->is_constant || !ey_index_uses(load->indices[0], axis)) continue;
    ey_index_t stride = ey_index_stride(graph, load->indices[0], axis);
    if (stride) return EY_MAX(ey_estimate(stride), -ey_estimate(stride));
  }
  return INT64_MAX;
}

static void sort_by_stride(ey_graph_t *graph, ey_indices_t *axes, ey_expr_t body) {
  ey_exprs_t loads = ey_parts_of_kind(graph, body, EY_EXPR_LOAD);
  for (int i = 1; i < axes->count; i++) {
    ey_index_t axis = axes->at[i];
    int at = i;
    for (; at > 0 && data_stride(graph, loads, axes->at[at - 1]) < data_stride(graph, loads, axis);
         at--)
      axes->at[at] = axes->at[at - 1];
    axes->at[at] = axis;
  }
}

static ey_expr_t simplify_reduction(ey_rewriter_t *rewriter, ey_expr_t expr) {
  if (expr->kind != EY_EXPR_REDUCE) return expr;
  ey_graph_t *graph = rewriter->graph;
  ey_indices_t axes = ey_expr_indices(expr);
  ey_expr_t body = expr->operands[0];
  ey_split_axes(graph, &axes, &body);
  // The steps of one block of quantised weights are in the order in which their words unpack.
  bool is_block = body->kind == EY_EXPR_OP && ey_op_is_dot(body->op) &&
                  ey_product(graph, ey_extents(axes))->high <= MOST_BLOCK_STEPS;
  if (!is_block) sort_by_stride(graph, &axes, body);
  merge_axes(graph, &axes, &body);
  return ey_reduce(graph, expr->op, axes, body);
}

ey_expr_t ey_reduce_in_memory_order(ey_graph_t *graph, ey_expr_t reduction) {
  ey_rewriter_t rewriter = ey_rewriter(graph, NULL);
  return simplify_reduction(&rewriter, ey_flatten(graph, reduction));
}

ey_nest_t ey_make_nest(ey_graph_t *graph, ey_indices_t axes, ey_indices_t unrolled,
                       ey_expr_t store) {
  ey_nest_t nest = {axes, unrolled, ey_flatten(graph, store)};
  ey_split_axes(graph, &nest.axes, &nest.store);
  ey_rewriter_t rewriter = ey_rewriter(graph, NULL);
  rewriter.after = simplify_reduction;
  if (nest.store->has_loop) nest.store = ey_rewrite(&rewriter, nest.store);
  merge_axes(graph, &nest.axes, &nest.store);
  return nest;
}

ey_nest_t ey_nest_of_node(ey_graph_t *graph, ey_node_t *node) {
  ey_indices_t all = ey_axes(graph, node->shape), axes = {0}, unrolled = {0};
  for (int i = 0; i < all.count; i++)
    ey_append(graph, node->unrolled_axes >> i & 1 ? &unrolled : &axes, all.at[i]);
  return ey_make_nest(graph, axes, unrolled, ey_store(graph, node, all, ey_body(node), NULL));
}
