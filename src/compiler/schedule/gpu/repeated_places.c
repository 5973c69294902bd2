// ScatterElements takes a place for each element, so a caller that scatters whole rows repeats each
// row's place along it. One sort then serves every column, but only the data can show that:
//
//   result = scatter(every column to the places of the first)
//   if (any place differs from the first of its row):  result = scatter(as it is written)
//
// In that order, the host's wait for the test comes after all the usual work. The branch is a loop
// of one iteration, since that has a value from before it.
#include "compiler/analysis/contraction.h"
#include "compiler/graph/retarget.h"
#include "compiler/ops/elementwise.h"
#include "compiler/schedule/gpu/scatters.h"

// Sorting so many takes far longer than the wait.
#define MANY_ELEMENTS (1 << 20)
#define MIN_COLUMNS 8

static ey_indices_t axes_of(ey_graph_t *graph, ey_scatter_t scatter) {
  return ey_indices_join(graph, scatter.steps, scatter.points);
}

// Where the scatter would write, if each column had the places of the first.
static ey_indices_t first_places(ey_graph_t *graph, ey_scatter_t scatter, ey_index_t column) {
  ey_indices_t at = ey_expr_indices(scatter.store);
  for (int i = 0; i < at.count; i++)
    if (at.at[i]->has_values)
      at.at[i] = ey_index_substitute(graph, at.at[i], column, ey_int(graph, 0));
  return at;
}

static ey_node_t *scatter_into_copy(ey_graph_t *graph, const ey_gpu_t *gpu, ey_scatter_t scatter,
                                    ey_indices_t position) {
  scatter.store = ey_move_store(graph, scatter.store,
                                ey_state(graph, scatter.store->node->inputs.items[0]), position);
  return ey_sort_and_scatter(graph, gpu, scatter);
}

static ey_expr_t are_equal(ey_graph_t *graph, ey_indices_t first, ey_indices_t second) {
  ey_expr_t all = ey_bits(graph, EY_BOOL, true);
  for (int i = 0; i < first.count; i++)
    if (first.at[i] != second.at[i])
      all = ey_and(
          graph, all,
          ey_eq(graph, ey_from_index(graph, first.at[i]), ey_from_index(graph, second.at[i])));
  return all;
}

// The check's condition in the scatter's axes, if it tests just the tensor of places, which `test`
// goes through in order; or NULL.
static ey_expr_t condition_on_places(ey_graph_t *graph, const ey_node_t *check, ey_expr_t test,
                                     ey_indices_t axes) {
  if (check->kind != EY_NODE_CHECK || check->inputs.count != 1 ||
      !ey_same_indices(check->shape, ey_extents(axes)))
    return NULL;
  ey_exprs_t loads = ey_parts_of_kind(graph, test, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (loads.items[i]->node == check->inputs.items[0])
      return ey_substitute(graph, ey_body(check), ey_axes(graph, check->shape), axes);
  return NULL;
}

// Moves the check of the places' range into the loop's body, and adds it to the test, so that they
// are read only once.
static ey_expr_t absorb_checks(ey_graph_t *graph, ey_region_t *body, ey_expr_t test,
                               ey_indices_t axes, const ey_node_t *result) {
  ey_nodes_t *effects = &body->parent->effects;
  int kept = 0;
  for (int i = 0; i < effects->count; i++) {
    ey_node_t *effect = effects->items[i];
    ey_expr_t condition =
        effect->id < result->id ? condition_on_places(graph, effect, test, axes) : NULL;
    if (condition) {
      test = ey_and(graph, test, condition);
      ey_node_add(graph, effect);
    } else {
      effects->items[kept++] = effect;
    }
  }
  effects->count = kept;
  return test;
}

static ey_node_t *fails_anywhere(ey_graph_t *graph, ey_expr_t test, ey_indices_t axes) {
  ey_indices_t own = ey_new_axes(graph, ey_extents(axes));
  return ey_scalar(
      graph, ey_reduce(graph, EY_OP_or, own, ey_not(graph, ey_substitute(graph, test, axes, own))));
}

static ey_region_t *function_body_of(ey_graph_t *graph, const ey_node_t *node) {
  for (int i = 0; i < graph->functions.count; i++) {
    ey_nodes_t nodes = ey_order_region(graph, graph->functions.items[i].body).nodes;
    for (int j = 0; j < nodes.count; j++)
      if (nodes.items[j] == node) return graph->functions.items[i].body;
  }
  return NULL;
}

// Moves the newest effect to where the source has `node`.
static void move_last_effect(ey_nodes_t effects, const ey_node_t *node) {
  ey_node_t *last = effects.items[effects.count - 1];
  int at = effects.count - 1;
  for (; at > 0 && effects.items[at - 1]->id > node->id; at--)
    effects.items[at] = effects.items[at - 1];
  effects.items[at] = last;
}

static bool is_worth_testing(ey_graph_t *graph, ey_scatter_t scatter, const ey_node_t *result) {
  double elements = ey_estimate_product(ey_extents(axes_of(graph, scatter)));
  return !result->source_region && !scatter.store->node->cache_starts &&
         !ey_guard_of(scatter.store) && scatter.points.count &&
         ey_extent(scatter.points.at[scatter.points.count - 1])->high >= MIN_COLUMNS &&
         elements >= MANY_ELEMENTS &&
         ey_estimate_product(result->shape) <= EY_DENSE_SCATTER * elements;
}

ey_node_t *ey_scatter_repeated_places(ey_graph_t *graph, const ey_gpu_t *gpu, ey_scatter_t scatter,
                                      const ey_node_t *result) {
  if (!is_worth_testing(graph, scatter, result)) return NULL;
  ey_indices_t own = ey_expr_indices(scatter.store), axes = axes_of(graph, scatter);
  ey_indices_t shared = first_places(graph, scatter, axes.at[axes.count - 1]);
  ey_region_t *outer = graph->region,
              *home = ey_same_indices(own, shared) ? NULL : function_body_of(graph, result);
  if (!home) return NULL;

  graph->region = home;
  graph->replaced = NULL;
  ey_region_t *body = ey_loop_body_begin(graph);
  ey_node_t *next[] = {ey_scalar(graph, ey_bits(graph, EY_BOOL, false)),
                       scatter_into_copy(graph, gpu, scatter, own)};
  for (int i = 0; i < 2; i++) ey_argument(graph, ey_type_of(next[i]), NULL);
  ey_expr_t test = absorb_checks(graph, body, are_equal(graph, own, shared), axes, result);
  ey_region_end(graph, next, 2);

  ey_derive_from(graph, result);
  ey_node_t *initial[] = {fails_anywhere(graph, test, axes),
                          scatter_into_copy(graph, gpu, scatter, shared)};
  ey_node_t *loop = ey_while(graph, initial, body);
  move_last_effect(home->effects, result);
  graph->region = outer;
  return ey_result(graph, loop, 1);
}
