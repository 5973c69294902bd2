#include "compiler/schedule/gpu/scatters.h"

#include "compiler/analysis/contraction.h"
#include "compiler/kernel/pointwise.h"
#include "compiler/schedule/gpu/merge_sort.h"
#include "compiler/schedule/gpu/splitting.h"
#include "compiler/schedule/gpu/threads.h"

// So many steps take one thread no longer than the sort would.
#define FEW_STEPS 48
// A thread takes up to so many columns, as long as so many neighbours still share a row.
#define MOST_COLUMNS 8
#define MIN_NEIGHBOURS 8

typedef struct {
  ey_expr_t store;
  ey_indices_t points, steps;
  ey_indices_t rows;   // those of the points for which the steps have their own order
  ey_sorted_t sorted;  // [rows, steps]
  ey_indices_t slot;   // in those
} scatter_t;

// Whether data says where a step writes, and it reads the state nowhere else.
static bool is_scatter(ey_graph_t *graph, ey_expr_t store) {
  ey_exprs_t loads = ey_parts_of_kind(graph, store, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (loads.items[i]->node == store->node &&
        !ey_same_indices(ey_expr_indices(loads.items[i]), ey_expr_indices(store)))
      return false;
  for (int i = 0; i < store->index_count; i++)
    if (store->indices[i]->has_values) return !store->is_flat;
  return false;
}

// The axes of the state along which a point's steps move.
static ey_axis_mask_t varying_axes(const scatter_t *scatter) {
  ey_axis_mask_t varying = 0;
  for (int i = 0; i < scatter->store->index_count; i++)
    for (int j = 0; j < scatter->steps.count; j++)
      if (ey_index_uses(scatter->store->indices[i], scatter->steps.at[j]))
        varying |= ey_axis_bit(i);
  return varying;
}

// Where a step writes, among the places of its point.
static ey_index_t place_of_step(ey_graph_t *graph, const scatter_t *scatter) {
  ey_axis_mask_t varying = varying_axes(scatter);
  return ey_ravel(graph, ey_indices_pick(ey_expr_indices(scatter->store), varying),
                  ey_indices_pick(scatter->store->node->shape, varying));
}

static void sort_steps(ey_graph_t *graph, const ey_gpu_t *gpu, scatter_t *scatter) {
  ey_index_t place = place_of_step(graph, scatter);
  for (int i = 0; i < scatter->points.count; i++)
    if (ey_index_uses(place, scatter->points.at[i]))
      ey_append(graph, &scatter->rows, scatter->points.at[i]);
  ey_indices_t rows = ey_extents(scatter->rows), steps = ey_extents(scatter->steps);
  ey_indices_t shape = EY_INDICES(ey_product(graph, rows), ey_product(graph, steps));
  ey_indices_t at = ey_axes(graph, shape);
  ey_expr_t key =
      ey_substitute(graph, ey_index_as(graph, place, place->high <= INT32_MAX ? EY_I32 : EY_I64),
                    ey_indices_join(graph, scatter->rows, scatter->steps),
                    ey_indices_join(graph, ey_unravel(graph, at.at[0], rows),
                                    ey_unravel(graph, at.at[1], steps)));
  scatter->sorted = ey_merge_keys(graph, gpu, ey_compute(graph, shape, key));
  scatter->slot = ey_axes(graph, shape);
}

// Whether the step that is sorted `distance` after the slot's writes to the same place.
static ey_expr_t is_in_run(ey_graph_t *graph, const void *context, ey_expr_t distance) {
  const scatter_t *scatter = context;
  ey_node_t *keys = scatter->sorted.at[0];
  ey_expr_t other =
      ey_add(graph, ey_index_as(graph, scatter->slot.at[1], distance->dtype), distance);
  ey_index_t position = ey_position_within(graph, other, keys->shape.at[1]);
  ey_expr_t key = ey_load(graph, keys, ey_indices_with(scatter->slot, 1, position));
  return ey_and(graph, ey_eq(graph, other, ey_index_as(graph, position, other->dtype)),
                ey_eq(graph, key, ey_load(graph, keys, scatter->slot)));
}

// For each slot, the length of the run that starts there, or 0.
static ey_node_t *measure_runs(ey_graph_t *graph, const scatter_t *scatter) {
  ey_indices_t shape = scatter->sorted.at[0]->shape;
  ey_index_t most = ey_index_min(graph, shape.at[1], ey_int(graph, EY_MAX_SIZE));
  ey_dtype_t dtype = most->high < INT32_MAX / 4 ? EY_I32 : EY_I64;
  return ey_compute(graph, shape,
                    ey_select(graph, is_in_run(graph, scatter, ey_integer(graph, dtype, -1)),
                              ey_integer(graph, dtype, 0),
                              ey_count_passing(graph, dtype, most, is_in_run, scatter)));
}

typedef struct {
  ey_node_t *from, *to;
  ey_indices_t position;
} access_t;

static ey_expr_t move_access(ey_rewriter_t *rewriter, ey_expr_t expr) {
  const access_t *access = rewriter->context;
  if (expr->node != access->from) return expr;
  return ey_expr_like(rewriter->graph, expr, access->to, expr->operands, access->position.at);
}

ey_expr_t ey_move_store(ey_graph_t *graph, ey_expr_t store, ey_node_t *state,
                        ey_indices_t position) {
  ey_rewriter_t mover = ey_rewriter(graph, &(access_t){store->node, state, position});
  mover.after = move_access;
  return ey_rewrite(&mover, store);
}

// The store, at the place that the slot's key gives. No step then has to load its own.
static ey_expr_t store_at_key(ey_graph_t *graph, const scatter_t *scatter) {
  ey_axis_mask_t varying = varying_axes(scatter);
  ey_indices_t at = ey_expr_indices(scatter->store),
               sizes = ey_indices_pick(scatter->store->node->shape, varying);
  ey_expr_t key = ey_load(graph, scatter->sorted.at[0], scatter->slot);
  ey_indices_t place =
      ey_unravel(graph, ey_position_within(graph, key, ey_product(graph, sizes)), sizes);
  for (int i = 0, taken = 0; i < at.count; i++)
    if (ey_mask_has(varying, i)) at.at[i] = place.at[taken++];
  return ey_move_store(graph, scatter->store, scatter->store->node, at);
}

// The store of the step that is sorted `distance` after the slot's.
static ey_expr_t store_after(ey_graph_t *graph, const scatter_t *scatter, ey_index_t distance) {
  ey_index_t count = ey_extent(scatter->slot.at[1]);
  ey_index_t slot = ey_index_min(graph, ey_index_add(graph, scatter->slot.at[1], distance),
                                 ey_index_offset(graph, count, -1));
  ey_expr_t step = ey_load(graph, scatter->sorted.at[1], ey_indices_with(scatter->slot, 1, slot));
  return ey_substitute(
      graph, store_at_key(graph, scatter), scatter->steps,
      ey_unravel(graph, ey_position_within(graph, step, count), ey_extents(scatter->steps)));
}

// A step of a run waits for several loads in turn, so a thread takes a few columns through it.
static ey_exprs_t deal_columns(ey_graph_t *graph, scatter_t *scatter, ey_expr_t store) {
  ey_exprs_t stores = {0};
  ey_index_t *column = &scatter->points.at[EY_MAX(scatter->points.count - 1, 0)];
  bool shares_runs = scatter->points.count && ey_find(&scatter->rows, *column) < 0;
  int copies = shares_runs && ey_reads_state(graph, store) ? MOST_COLUMNS : 1;
  while (copies > 1 && !ey_is_multiple(graph, ey_extent(*column), (int64_t)copies * MIN_NEIGHBOURS))
    copies /= 2;
  if (copies == 1) {
    EY_PUSH(graph->arena, stores, store);
    return stores;
  }
  ey_index_t threads = ey_index_div(graph, ey_extent(*column), ey_int(graph, copies)),
             own = ey_axis(graph, threads);
  for (int i = 0; i < copies; i++)
    EY_PUSH(graph->arena, stores,
            ey_substitute_one(graph, store, *column, ey_index_step(graph, threads, i, own)));
  *column = own;
  return stores;
}

static ey_node_t *write_runs(ey_graph_t *graph, scatter_t *scatter) {
  bool overwrites = !ey_guard_of(scatter->store) && !ey_reads_state(graph, scatter->store);
  ey_node_t *lengths = overwrites ? NULL : measure_runs(graph, scatter);
  ey_index_t count = scatter->sorted.at[0]->shape.at[1], zero = ey_int(graph, 0);
  scatter->slot =
      EY_INDICES(ey_ravel(graph, scatter->rows, ey_extents(scatter->rows)), ey_axis(graph, count));
  ey_index_t step = overwrites ? zero : ey_axis(graph, count);
  ey_expr_t is_done =
      overwrites
          ? ey_not(graph, is_in_run(graph, scatter, ey_integer(graph, ey_position_dtype(count), 1)))
          : ey_within(graph, step,
                      ey_index_value(graph, ey_load(graph, lengths, scatter->slot), zero, count));
  ey_exprs_t stores = deal_columns(
      graph, scatter, ey_with_guard(graph, store_after(graph, scatter, step), is_done));
  ey_node_t *update =
      ey_update(graph, ey_indices_insert(graph, scatter->points, 0, scatter->slot.at[1]),
                overwrites ? EY_NO_INDICES : EY_INDICES(step), stores.items, stores.count);
  return ey_updated(graph, update, scatter->store->node);
}

// The host would copy a caller's tensor in a submission of its own. Where much of it is written
// anyway, a kernel does so instead. Its load is flat, since ey_compute drops a plain copy.
static ey_expr_t in_own_copy(ey_graph_t *graph, ey_scatter_t scatter) {
  ey_node_t *state = scatter.store->node, *initial = state->inputs.items[0];
  ey_indices_t written = ey_extents(ey_indices_join(graph, scatter.points, scatter.steps));
  if (initial->kind != EY_NODE_ARGUMENT || initial->loop_depth || state->cache_starts ||
      ey_estimate_product(state->shape) > EY_DENSE_SCATTER * ey_estimate_product(written))
    return scatter.store;
  ey_node_t *copy = ey_compute(graph, initial->shape, ey_flatten(graph, ey_each(graph, initial)));
  return ey_move_store(graph, scatter.store, ey_state(graph, copy), ey_expr_indices(scatter.store));
}

ey_node_t *ey_sort_and_scatter(ey_graph_t *graph, const ey_gpu_t *gpu, ey_scatter_t scatter) {
  scatter_t work = {in_own_copy(graph, scatter), scatter.points, scatter.steps};
  sort_steps(graph, gpu, &work);
  return write_runs(graph, &work);
}

static ey_node_t *spread_scatter(ey_graph_t *graph, const void *context, const ey_node_t *result) {
  const ey_gpu_t *gpu = context;
  const ey_node_t *update = ey_update_behind(result);
  if (!update || update->statements || update->exprs.count != 1 || ey_points_share_bytes(update))
    return NULL;
  ey_scatter_t scatter = {ey_body(update), ey_indices_part(update->shape, 0, update->number),
                          ey_indices_part(update->shape, update->number, update->shape.count)};
  bool fills_device =
      ey_point_count(graph, update)->low >= gpu->compute_units * gpu->tuning.busy_threads;
  if (fills_device || ey_product(graph, ey_extents(scatter.steps))->high <= FEW_STEPS ||
      !is_scatter(graph, scatter.store))
    return NULL;
  ey_node_t *shared = ey_scatter_repeated_places(graph, gpu, scatter, result);
  return shared ? shared : ey_sort_and_scatter(graph, gpu, scatter);
}

void ey_pass_spread_scatters(ey_pass_context_t *context) {
  ey_replace_nodes(context->graph, spread_scatter, context->gpu);
}
