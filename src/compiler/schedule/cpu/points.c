// A point of an update runs as
//
//   if (a guard that all the stores share, and that no step changes):
//     load each state that stays at one element, such as a cursor, into a variable
//     for each step, or for the first n if the stores' guard is "step < n":
//       its reductions, spread over the lanes; "or over i of (i < n and x)" stops at n
//       its stores
//     store the variables
#include "compiler/schedule/cpu/points.h"

#include "compiler/kernel/pointwise.h"
#include "compiler/schedule/cpu/tiling.h"

// A new axis that stops at `bound`. An extent cannot read data, so a symbol stands for that.
static ey_index_t cut_short(ey_lowering_t *lowering, ey_index_t axis, ey_index_t bound) {
  ey_graph_t *graph = lowering->graph;
  ey_index_t extent = ey_symbol(graph, "", 0, ey_extent(axis)->high);
  bound = ey_index_max(graph, ey_index_min(graph, bound, ey_extent(axis)), ey_int(graph, 0));
  ey_lower_bind(lowering, extent, ey_lower_index(lowering, bound));
  return ey_axis(graph, extent);
}

static ey_expr_t shorten(ey_lowering_t *lowering, ey_expr_t reduction) {
  ey_graph_t *graph = lowering->graph;
  ey_expr_t term = reduction->operands[0];
  ey_index_t axis = reduction->indices[0];
  for (int i = 0; i < 2 && reduction->op == EY_OP_or && ey_is_op(term, EY_OP_and); i++) {
    ey_index_t bound = ey_bound_in(graph, term->operands[i], axis);
    if (!bound) continue;
    ey_index_t shorter = cut_short(lowering, axis, bound);
    return ey_reduce(graph, EY_OP_or, (ey_indices_t){1, {shorter}},
                     ey_substitute_one(graph, term->operands[1 - i], axis, shorter));
  }
  return reduction;
}

static bool lies_along(ey_graph_t *graph, ey_expr_t reduction) {
  ey_expr_t term = reduction->operands[0];
  return reduction->index_count == 1 && !term->has_loop &&
         !ey_count_gathers(graph, ey_parts_of_kind(graph, term, EY_EXPR_LOAD),
                           reduction->indices[0], false);
}

static ey_expr_t spread_reduction(ey_rewriter_t *rewriter, ey_expr_t expr) {
  if (expr->kind == EY_EXPR_PICK) return expr;
  if (expr->kind != EY_EXPR_REDUCE) return NULL;
  if (!lies_along(rewriter->graph, expr)) return expr;
  return ey_vectorize_reductions(rewriter->context, shorten(rewriter->context, expr));
}

// The stores of one point, which are written in the sequential axes.
typedef struct {
  ey_lowering_t *lowering;
  ey_indices_t steps;
  ey_exprs_t stores;
} sequence_t;

static bool is_same_at_each_step(const sequence_t *sequence, ey_expr_t expr) {
  for (int i = 0; i < sequence->steps.count; i++)
    if (ey_expr_uses(expr, sequence->steps.at[i])) return false;
  return !ey_reads_state(sequence->lowering->graph, expr);
}

static ey_expr_t with_operands(ey_graph_t *graph, ey_expr_kind_t kind, ey_expr_t access,
                               const ey_expr_t *operands, int count) {
  return ey_flat_access(graph, kind, access->node, access->indices[0], operands, count);
}

// Takes the guard off the stores, if it can be tested once for them all. One that says when to
// stop becomes the number of steps.
static ey_expr_t take_common_guard(sequence_t *sequence) {
  ey_graph_t *graph = sequence->lowering->graph;
  ey_expr_t *stores = sequence->stores.items, guard = ey_guard_of(stores[0]);
  for (int i = 1; i < sequence->stores.count; i++)
    if (ey_guard_of(stores[i]) != guard) return NULL;
  ey_index_t *step = sequence->steps.count == 1 ? sequence->steps.at : NULL;
  ey_index_t bound = guard && step ? ey_bound_in(graph, guard, *step) : NULL;
  if (bound) guard = ey_at_most(graph, ey_int(graph, 1), bound);
  if (!guard || !is_same_at_each_step(sequence, guard)) return NULL;
  ey_index_t shorter = bound ? cut_short(sequence->lowering, *step, bound) : NULL;
  for (int i = 0; i < sequence->stores.count; i++) {
    stores[i] = with_operands(graph, EY_EXPR_STORE, stores[i], stores[i]->operands, 1);
    if (bound) stores[i] = ey_substitute_one(graph, stores[i], *step, shorter);
  }
  if (bound) *step = shorter;
  return guard;
}

// The load of the element that `store` writes at every step, if its state has no other access.
static ey_expr_t only_element(const sequence_t *sequence, ey_expr_t store) {
  ey_graph_t *graph = sequence->lowering->graph;
  if (ey_guard_of(store) || ey_dtype_bits(store->dtype) < 8 || store->indices[0]->has_values)
    return NULL;
  for (int i = 0; i < sequence->steps.count; i++)
    if (ey_index_uses(store->indices[0], sequence->steps.at[i])) return NULL;
  ey_expr_t load = with_operands(graph, EY_EXPR_LOAD, store, NULL, 0);
  ey_exprs_t parts = ey_expr_parts(graph, sequence->stores.items, sequence->stores.count);
  bool is_read = false;
  for (int i = 0; i < parts.count; i++) {
    ey_expr_t part = parts.items[i];
    if (part->node == store->node && part != load && part != store) return NULL;
    is_read |= part == load;
  }
  return is_read && load->kind == EY_EXPR_LOAD ? load : NULL;  // an empty state reads as zero
}

// An element of a state, while it is held in a variable.
typedef struct {
  ey_expr_t load, next;
  ey_value_t *variable;
} held_t;

typedef EY_LIST(held_t) held_list_t;

static held_list_t hold_elements(sequence_t *sequence) {
  ey_lowering_t *lowering = sequence->lowering;
  held_list_t held = {0};
  ey_exprs_t others = {0};
  for (int i = 0; i < sequence->stores.count; i++) {
    ey_expr_t store = sequence->stores.items[i], load = only_element(sequence, store);
    if (load)
      EY_PUSH(
          lowering->graph->arena, held,
          {load, store->operands[0], ey_k_variable(lowering->kernel, ey_lower(lowering, load))});
    else
      EY_PUSH(lowering->graph->arena, others, store);
  }
  sequence->stores = others;
  return held;
}

static void emit_step(const sequence_t *sequence, held_list_t held) {
  ey_lowering_t *lowering = sequence->lowering;
  ey_rewriter_t rewriter = ey_rewriter(lowering->graph, lowering);
  rewriter.before = spread_reduction;
  for (int i = 0; i < held.count; i++)
    ey_lower_bind(lowering, held.items[i].load,
                  ey_k_read(lowering->kernel, held.items[i].variable));
  for (int i = 0; i < held.count; i++)
    ey_k_assign(lowering->kernel, held.items[i].variable,
                ey_lower(lowering, ey_rewrite(&rewriter, held.items[i].next)));
  for (int i = 0; i < sequence->stores.count; i++)
    sequence->stores.items[i] = ey_rewrite(&rewriter, sequence->stores.items[i]);
  ey_lower_stores(lowering, sequence->stores.items, sequence->stores.count, true);
}

static void emit_sequence(sequence_t *sequence) {
  ey_lowering_t *lowering = sequence->lowering;
  ey_kernel_t *kernel = lowering->kernel;
  ey_expr_t guard = take_common_guard(sequence);
  if (guard) ey_k_if(kernel, ey_lower(lowering, guard));
  held_list_t held = hold_elements(sequence);
  for (int i = 0; i < sequence->steps.count; i++) {
    ey_index_t step = sequence->steps.at[i];
    ey_lower_bind(lowering, step, ey_k_loop(kernel, ey_lower_index(lowering, ey_extent(step))));
  }
  emit_step(sequence, held);
  for (int i = 0; i < sequence->steps.count; i++) ey_k_end(kernel);
  for (int i = 0; i < held.count; i++) {
    ey_value_t store = ey_lower_access(lowering, held.items[i].load);
    store.kind = EY_K_STORE;
    store.operands[4] = ey_k_read(kernel, held.items[i].variable);
    ey_k_emit(kernel, store);
  }
  if (guard) ey_k_end(kernel);
}

void ey_emit_update(ey_lowering_t *lowering, const ey_node_t *node, ey_index_t point) {
  ey_graph_t *graph = lowering->graph;
  ey_indices_t parallel = node->shape;
  parallel.count = node->number;
  ey_indices_t position = ey_unravel(graph, point, ey_extents(parallel));
  sequence_t sequence = {lowering};
  for (int i = node->number; i < node->shape.count; i++)
    ey_append(graph, &sequence.steps, node->shape.at[i]);
  ey_rewriter_t mover = ey_rewriter(graph, NULL);
  for (int i = 0; i < parallel.count; i++) ey_rewriter_bind(&mover, parallel.at[i], position.at[i]);
  for (int i = 0; i < node->exprs.count; i++)
    EY_PUSH(graph->arena, sequence.stores,
            ey_rewrite(&mover, ey_flatten(graph, node->exprs.items[i])));
  // With no step, there may be no element to load.
  bool may_be_idle = ey_product(graph, ey_extents(sequence.steps))->low < 1;
  if (may_be_idle)
    ey_k_if(lowering->kernel,
            ey_lower(lowering, ey_at_most(graph, ey_int(graph, 1),
                                          ey_product(graph, ey_extents(sequence.steps)))));
  emit_sequence(&sequence);
  if (may_be_idle) ey_k_end(lowering->kernel);
}
