// A sequence is the steps of one point of an update. Points that lie together in memory, as in a
// scatter of rows or a running sum down columns, share one: a few are unrolled, and more are
// vectorised (row_updates.h). It runs as
//
//   if (a guard that all the stores share, and that no step changes):
//     load each state that stays at one element, such as a cursor or a scan's total, to a variable
//     for each step, or for the first n if the stores' guards have "step < n":
//       if (a guard that all the stores share, for the whole strip; or its parts with no loop):
//         its reductions, spread over the lanes; "or over i of (i < n and x)" stops at n
//         its stores
//     store the variables
#include "compiler/schedule/cpu/points.h"

#include "compiler/kernel/pointwise.h"
#include "compiler/schedule/cpu/row_updates.h"
#include "compiler/schedule/cpu/tiling.h"

// A new axis that stops at `bound`.
static ey_index_t cut_short(ey_lowering_t *lowering, ey_index_t axis, ey_index_t bound) {
  ey_graph_t *graph = lowering->graph;
  bound = ey_index_max(graph, ey_index_min(graph, bound, ey_extent(axis)), ey_int(graph, 0));
  return ey_axis(graph, ey_lower_as_symbol(lowering, bound));
}

static ey_expr_t shorten(ey_lowering_t *lowering, ey_expr_t reduction) {
  ey_graph_t *graph = lowering->graph;
  ey_expr_t term = reduction->operands[0];
  ey_index_t axis = reduction->indices[0];
  ey_index_t bound = reduction->op == EY_OP_or ? ey_take_bound(graph, &term, axis) : NULL;
  if (!bound) return reduction;
  ey_index_t shorter = cut_short(lowering, axis, bound);
  return ey_reduce(graph, EY_OP_or, (ey_indices_t){1, {shorter}},
                   ey_substitute_one(graph, term, axis, shorter));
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
  return ey_vectorize_reductions(rewriter->context, shorten(rewriter->context, expr),
                                 EY_PARTIAL_VECTORS);
}

// The stores are written in the sequential axes, and in `column` if they are for a strip.
typedef struct {
  ey_lowering_t *lowering;
  ey_indices_t steps;
  ey_exprs_t stores;
  ey_index_t column, strip;
  bool is_scan;
} sequence_t;

static bool is_same_at_each_step(const sequence_t *sequence, ey_expr_t expr) {
  for (int i = 0; i < sequence->steps.count; i++)
    if (ey_expr_uses(expr, sequence->steps.at[i])) return false;
  return !ey_reads_state(sequence->lowering->graph, expr);
}

// `guard` may be NULL.
static ey_expr_t with_guard(ey_graph_t *graph, ey_expr_t store, ey_expr_t guard) {
  return ey_flat_access(graph, EY_EXPR_STORE, store->node, store->indices[0],
                        (ey_expr_t[]){store->operands[0], guard},
                        guard && !ey_is_bits(guard, true) ? 2 : 1);
}

static void stop_at_bound(sequence_t *sequence) {
  ey_graph_t *graph = sequence->lowering->graph;
  ey_expr_t *stores = sequence->stores.items;
  ey_index_t bound = ey_bound_of_steps(graph, sequence->steps, stores, sequence->stores.count);
  if (!bound || (sequence->column && ey_index_uses(bound, sequence->column))) return;
  ey_index_t step = sequence->steps.at[0];
  sequence->steps.at[0] = cut_short(sequence->lowering, step, bound);
  for (int i = 0; i < sequence->stores.count; i++) {
    ey_expr_t guard = ey_guard_of(stores[i]);
    ey_take_bound(graph, &guard, step);
    stores[i] =
        ey_substitute_one(graph, with_guard(graph, stores[i], guard), step, sequence->steps.at[0]);
  }
}

// The guard that every store has, all along the strip; or NULL.
static ey_expr_t common_guard(const sequence_t *sequence) {
  ey_expr_t guard = ey_guard_of(sequence->stores.items[0]);
  for (int i = 1; i < sequence->stores.count; i++)
    if (ey_guard_of(sequence->stores.items[i]) != guard) return NULL;
  return guard && sequence->column && ey_expr_uses(guard, sequence->column) ? NULL : guard;
}

static void open_guard(sequence_t *sequence, ey_expr_t guard) {
  ey_k_if(sequence->lowering->kernel, ey_lower(sequence->lowering, guard));
  for (int i = 0; i < sequence->stores.count; i++)
    sequence->stores.items[i] =
        with_guard(sequence->lowering->graph, sequence->stores.items[i], NULL);
}

// The load of the element that `store` writes at every step, if its state has no other access.
static ey_expr_t only_element(const sequence_t *sequence, ey_expr_t store) {
  ey_graph_t *graph = sequence->lowering->graph;
  if (ey_guard_of(store) || ey_dtype_bits(store->dtype) < 8 || store->indices[0]->has_values)
    return NULL;
  for (int i = 0; i < sequence->steps.count; i++)
    if (ey_index_uses(store->indices[0], sequence->steps.at[i])) return NULL;
  ey_expr_t load = ey_flat_access(graph, EY_EXPR_LOAD, store->node, store->indices[0], NULL, 0);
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

// Each step of a scan would otherwise wait to load what the one before it stored.
static held_t hold_total(const sequence_t *sequence, ey_expr_t store) {
  ey_lowering_t *lowering = sequence->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t step = sequence->steps.at[0];
  ey_index_t previous =
      ey_index_substitute(graph, store->indices[0], step, ey_index_offset(graph, step, -1));
  ey_expr_t load = ey_flat_access(graph, EY_EXPR_LOAD, store->node, previous, NULL, 0);
  ey_value_t *first = ey_lower(lowering, ey_substitute_one(graph, load, step, ey_int(graph, 0)));
  return (held_t){load, store->operands[0], ey_k_variable(lowering->kernel, first)};
}

static held_list_t hold_elements(sequence_t *sequence) {
  ey_lowering_t *lowering = sequence->lowering;
  ey_arena_t *arena = lowering->graph->arena;
  held_list_t held = {0};
  ey_exprs_t others = {0};
  for (int i = 0; i < sequence->stores.count; i++) {
    ey_expr_t store = sequence->stores.items[i], load = only_element(sequence, store);
    if (load) {
      EY_PUSH(
          arena, held,
          {load, store->operands[0], ey_k_variable(lowering->kernel, ey_lower(lowering, load))});
      continue;
    }
    if (sequence->is_scan) EY_PUSH(arena, held, hold_total(sequence, store));
    EY_PUSH(arena, others, store);
  }
  sequence->stores = others;
  return held;
}

// The parts of a conjunction that have no loop.
static ey_expr_t quick_test(ey_graph_t *graph, ey_expr_t guard) {
  if (!guard->has_loop) return guard;
  if (!ey_is_op(guard, EY_OP_and)) return ey_bits(graph, EY_BOOL, true);
  return ey_and(graph, quick_test(graph, guard->operands[0]),
                quick_test(graph, guard->operands[1]));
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

static void emit_tested_step(const sequence_t *sequence, held_list_t held) {
  ey_graph_t *graph = sequence->lowering->graph;
  ey_expr_t guard = held.count ? NULL : common_guard(sequence);
  ey_expr_t test =
      guard && guard->has_loop ? quick_test(graph, guard) : ey_bits(graph, EY_BOOL, true);
  ey_lower_if(sequence->lowering, test);
  // The guard's loop would otherwise work out in each iteration what it shares with the values.
  for (int i = 0; i < sequence->stores.count && guard && guard->has_loop; i++) {
    ey_expr_t value = sequence->stores.items[i]->operands[0];
    if (!value->has_loop) ey_lower(sequence->lowering, value);
  }
  emit_step(sequence, held);
  ey_lower_end_if(sequence->lowering, test);
}

static void emit_step_of_strip(sequence_t *sequence) {
  ey_expr_t guard = common_guard(sequence);
  if (guard) open_guard(sequence, guard);
  ey_emit_strip_of_step(sequence->lowering, sequence->stores, sequence->column, sequence->strip,
                        sequence->is_scan);
  if (guard) ey_k_end(sequence->lowering->kernel);
}

static void emit_steps(sequence_t *sequence) {
  ey_lowering_t *lowering = sequence->lowering;
  ey_kernel_t *kernel = lowering->kernel;
  ey_lower_invariant_loads(lowering, sequence->stores.items, sequence->stores.count);
  held_list_t held = sequence->column ? (held_list_t){0} : hold_elements(sequence);
  for (int i = 0; i < sequence->steps.count; i++) {
    ey_index_t step = sequence->steps.at[i];
    ey_lower_bind(lowering, step, ey_k_loop(kernel, ey_lower_index(lowering, ey_extent(step))));
  }
  if (sequence->column)
    emit_step_of_strip(sequence);
  else
    emit_tested_step(sequence, held);
  for (int i = 0; i < sequence->steps.count; i++) ey_k_end(kernel);
  for (int i = 0; i < held.count && !sequence->is_scan; i++) {
    ey_value_t store = ey_lower_access(lowering, held.items[i].load);
    store.kind = EY_K_STORE;
    store.operands[4] = ey_k_read(kernel, held.items[i].variable);
    ey_k_emit(kernel, store);
  }
}

static void emit_sequence(sequence_t *sequence) {
  stop_at_bound(sequence);
  ey_graph_t *graph = sequence->lowering->graph;
  // With no step, there may be no element to load.
  ey_expr_t has_steps =
      ey_at_most(graph, ey_int(graph, 1), ey_product(graph, ey_extents(sequence->steps)));
  ey_lower_if(sequence->lowering, has_steps);
  ey_expr_t guard = common_guard(sequence);
  bool is_guarded = guard && is_same_at_each_step(sequence, guard);
  if (is_guarded) open_guard(sequence, guard);
  emit_steps(sequence);
  if (is_guarded) ey_k_end(sequence->lowering->kernel);
  ey_lower_end_if(sequence->lowering, has_steps);
}

// The last parallel axis, if every store is contiguous along it; or NULL.
static ey_index_t column_of(ey_graph_t *graph, const ey_node_t *node) {
  if (!node->number || ey_points_share_bytes(node)) return NULL;
  ey_index_t column = node->shape.at[node->number - 1];
  for (int i = 0; i < node->exprs.count; i++) {
    ey_expr_t store = ey_flatten(graph, node->exprs.items[i]);
    if (store->has_loop || ey_index_stride(graph, store->indices[0], column) != ey_int(graph, 1))
      return NULL;
  }
  return column;
}

// How many points share a sequence.
static int64_t width_of(const ey_lowering_t *lowering, const ey_node_t *node) {
  ey_index_t column = column_of(lowering->graph, node);
  if (!column) return 1;
  int64_t columns = ey_estimate(ey_extent(column));
  if (columns >= lowering->kernel->lanes) return EY_STRIP_COLUMNS;
  return ey_is_static(ey_extent(column)) ? EY_MAX(columns, 1) : 1;
}

static ey_indices_t grid_of(const ey_lowering_t *lowering, const ey_node_t *node) {
  ey_indices_t counts = ey_extents(node->shape);
  counts.count = node->number;
  if (counts.count)
    counts.at[counts.count - 1] =
        ey_index_ceil_div(lowering->graph, counts.at[counts.count - 1],
                          ey_int(lowering->graph, width_of(lowering, node)));
  return counts;
}

ey_index_t ey_count_sequences(const ey_lowering_t *lowering, const ey_node_t *node) {
  return ey_product(lowering->graph, grid_of(lowering, node));
}

static void add_point(sequence_t *sequence, const ey_node_t *node, ey_indices_t position) {
  ey_graph_t *graph = sequence->lowering->graph;
  ey_rewriter_t mover = ey_rewriter(graph, NULL);
  for (int i = 0; i < position.count; i++)
    ey_rewriter_bind(&mover, node->shape.at[i], position.at[i]);
  for (int i = 0; i < node->exprs.count; i++)
    EY_PUSH(graph->arena, sequence->stores,
            ey_rewrite(&mover, ey_flatten(graph, node->exprs.items[i])));
}

void ey_emit_update(ey_lowering_t *lowering, const ey_node_t *node, ey_index_t number) {
  ey_graph_t *graph = lowering->graph;
  ey_indices_t position = ey_unravel(graph, number, grid_of(lowering, node));
  sequence_t sequence = {lowering, ey_steps_of(node)};
  sequence.is_scan = node->is_scan && ey_extent(sequence.steps.at[0])->high > 1 &&
                     ey_dtype_bits(ey_body(node)->dtype) >= 8;
  int64_t width = width_of(lowering, node);
  if (width == EY_STRIP_COLUMNS) {
    sequence.strip = position.at[--position.count];
    sequence.column = node->shape.at[position.count];
  }
  add_point(&sequence, node, position);
  for (int i = 1; i < width && !sequence.column; i++) {
    position.at[position.count - 1] = ey_int(graph, i);
    add_point(&sequence, node, position);
  }
  emit_sequence(&sequence);
}
