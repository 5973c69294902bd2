// Spreads a scatter over the device, with the very results of doing its steps in order:
//
//   sort the steps by where they write, stably
//   for each run of steps that write to one place, in parallel:
//     do them in order, or only the last if they just overwrite
#include "compiler/kernel/pointwise.h"
#include "compiler/schedule/gpu/merge_sort.h"
#include "compiler/schedule/gpu/splitting.h"

// So many steps take one thread no longer than the sort would.
#define FEW_STEPS 48

typedef struct {
  ey_expr_t store;
  ey_indices_t points, steps;  // the update's parallel and sequential axes
  ey_indices_t rows;           // those of the points for which the steps have their own order
  ey_sorted_t sorted;          // [rows, steps]
  ey_indices_t slot;           // in those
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

// Where a step writes, among the places of its point.
static ey_index_t place_of_step(ey_graph_t *graph, const scatter_t *scatter) {
  ey_axis_mask_t varying = 0;
  for (int i = 0; i < scatter->store->index_count; i++)
    for (int j = 0; j < scatter->steps.count; j++)
      if (ey_index_uses(scatter->store->indices[i], scatter->steps.at[j]))
        varying |= ey_axis_bit(i);
  return ey_ravel(graph, ey_indices_pick(ey_expr_indices(scatter->store), varying),
                  ey_indices_pick(scatter->store->node->shape, varying));
}

static void sort_steps(ey_graph_t *graph, scatter_t *scatter) {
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
  scatter->sorted = ey_merge_keys(graph, ey_compute(graph, shape, key));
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

// The store of the step that is sorted `distance` after the slot's.
static ey_expr_t store_after(ey_graph_t *graph, const scatter_t *scatter, ey_index_t distance) {
  ey_index_t count = ey_extent(scatter->slot.at[1]);
  ey_index_t slot = ey_index_min(graph, ey_index_add(graph, scatter->slot.at[1], distance),
                                 ey_index_offset(graph, count, -1));
  ey_expr_t step = ey_load(graph, scatter->sorted.at[1], ey_indices_with(scatter->slot, 1, slot));
  return ey_substitute(
      graph, scatter->store, scatter->steps,
      ey_unravel(graph, ey_position_within(graph, step, count), ey_extents(scatter->steps)));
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
  ey_expr_t store = ey_with_guard(graph, store_after(graph, scatter, step), is_done);
  ey_node_t *update =
      ey_update(graph, ey_indices_insert(graph, scatter->points, 0, scatter->slot.at[1]),
                overwrites ? EY_NO_INDICES : EY_INDICES(step), &store, 1);
  return ey_updated(graph, update, store->node);
}

static ey_node_t *spread_scatter(ey_graph_t *graph, const ey_gpu_t *gpu, const ey_node_t *update) {
  if (update->kind != EY_NODE_UPDATE || update->exprs.count != 1 || ey_points_share_bytes(update))
    return NULL;
  scatter_t scatter = {ey_body(update), ey_indices_part(update->shape, 0, update->number),
                       ey_indices_part(update->shape, update->number, update->shape.count)};
  bool fills_device =
      ey_point_count(graph, update)->low >= gpu->compute_units * gpu->tuning.busy_threads;
  if (fills_device || ey_product(graph, ey_extents(scatter.steps))->high <= FEW_STEPS ||
      !is_scatter(graph, scatter.store))
    return NULL;
  sort_steps(graph, &scatter);
  return write_runs(graph, &scatter);
}

void ey_pass_spread_scatters(ey_pass_context_t *context) {
  ey_replace_results(context, spread_scatter);
}
