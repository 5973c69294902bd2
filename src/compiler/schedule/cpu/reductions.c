// Vectorises a reduction along its own last axis, where its data is contiguous that way:
//
//   for each run of 4 vectors:  partial[0..3] += x[run]
//   for each vector left:       tail += x[vector], masked
//   result = the lanes of partial[0..3] and tail, combined
#include "compiler/schedule/cpu/dot_tiles.h"

#define MOST_CHEAP_COST 16  // a costlier step hides the latency of combining by itself

static ey_index_t last_axis(ey_expr_t reduction) {
  return reduction->indices[reduction->index_count - 1];
}

static bool is_contiguous(ey_graph_t *graph, ey_expr_t load, ey_index_t axis) {
  ey_index_t stride = ey_index_stride(graph, load->indices[0], axis);
  return stride && stride->low >= -1 && stride->high <= 1;
}

int ey_count_gathers(ey_graph_t *graph, ey_exprs_t loads, ey_index_t axis, bool packs) {
  int gathers = 0;
  for (int i = 0; i < loads.count; i++)
    gathers +=
        !is_contiguous(graph, loads.items[i], axis) && !(packs && loads.items[i]->is_constant);
  return gathers;
}

// Gathering the weights once is cheap if enough rows then share them.
static bool shares_weights(ey_graph_t *graph, const ey_cpu_t *cpu, const ey_nest_t *nest) {
  return ey_estimate_product(ey_extents(ey_rows_sharing_matrix(graph, nest))) >= 8 &&
         !ey_suits_dot_tiles(graph, cpu, nest);
}

static bool prefers_lanes(ey_graph_t *graph, const ey_cpu_t *cpu, const ey_nest_t *nest,
                          ey_expr_t reduction) {
  ey_index_t along = last_axis(reduction);
  ey_expr_t term = reduction->operands[0];
  if (ey_extent(along)->high < cpu->lanes || !ey_expr_uses(term, along) || term->has_loop)
    return false;
  if (!nest->axes.count) return true;
  ey_index_t column = nest->axes.at[nest->axes.count - 1];
  ey_exprs_t loads = ey_parts_of_kind(graph, reduction, EY_EXPR_LOAD);
  int gathers_along = ey_count_gathers(graph, loads, along, false);
  if (ey_extent(column)->high <= 2 && !gathers_along) return true;
  return gathers_along < ey_count_gathers(graph, loads, column, true) &&
         !shares_weights(graph, cpu, nest);
}

bool ey_prefers_vector_reductions(ey_graph_t *graph, const ey_cpu_t *cpu, const ey_nest_t *nest) {
  if (!nest->store->has_loop || ey_parts_of_kind(graph, nest->store, EY_EXPR_FOLD).count)
    return false;
  ey_exprs_t reductions = ey_parts_of_kind(graph, nest->store, EY_EXPR_REDUCE);
  for (int i = 0; i < reductions.count; i++)
    if (!prefers_lanes(graph, cpu, nest, reductions.items[i])) return false;
  return true;
}

static ey_expr_t combine(ey_graph_t *graph, ey_op_t op, ey_expr_t first, ey_expr_t second) {
  return !first ? second : !second ? first : ey_binary(graph, op, first, second);
}

typedef struct {
  ey_lowering_t *lowering;
  ey_exprs_t reductions;
  int most_partials;
  ey_map_t counters;
} spreader_t;

// Reductions along one axis get the same counters, and so share their loops.
static ey_index_t counter_of(spreader_t *spreader, ey_index_t along, ey_index_t start,
                             ey_index_t iterations) {
  ey_index_t key[] = {along, start, iterations};
  ey_index_t counter = ey_map_get_bytes(&spreader->counters, key, sizeof key);
  if (!counter) counter = ey_axis(spreader->lowering->graph, iterations);
  ey_map_put_bytes(&spreader->counters, key, sizeof key, counter);
  return counter;
}

// How many vectors each of them takes in an iteration.
static int count_partials(const spreader_t *spreader, ey_index_t along) {
  int cost = 0;
  for (int i = 0; i < spreader->reductions.count; i++)
    if (last_axis(spreader->reductions.items[i]) == along)
      cost += ey_expr_cost(spreader->lowering->graph, spreader->reductions.items[i]);
  return cost > MOST_CHEAP_COST ? 1 : spreader->most_partials;
}

// Reduces `iterations` runs of `vectors` vectors from `start` on, lane by lane. NULL if there are
// none.
static ey_expr_t reduce_span(spreader_t *spreader, ey_expr_t reduction, ey_index_t start,
                             ey_index_t iterations, int vectors, bool may_overrun) {
  ey_lowering_t *lowering = spreader->lowering;
  ey_graph_t *graph = lowering->graph;
  if (ey_is_int(iterations, 0)) return NULL;
  int lanes = lowering->kernel->lanes;
  ey_indices_t axes = ey_expr_indices(reduction);
  ey_index_t along = last_axis(reduction),
             iteration = counter_of(spreader, along, start, iterations);
  axes.at[axes.count - 1] = iteration;
  start = ey_index_add(graph, start, ey_index_scale(graph, iteration, (int64_t)vectors * lanes));
  ey_expr_t halves[2] = {NULL, NULL};
  for (int i = 0; i < vectors; i++) {
    ey_index_t position =
        ey_index_add(graph, start, ey_index_offset(graph, lowering->lane, (int64_t)i * lanes));
    ey_expr_t body = ey_substitute_one(graph, reduction->operands[0], along, position);
    if (may_overrun) {
      ey_expr_t exists = ey_at_most(graph, ey_index_offset(graph, position, 1), ey_extent(along));
      body = ey_select(graph, exists, ey_mask_accesses(graph, body, lowering->lane, exists),
                       ey_identity(graph, reduction->op, body->dtype));
    }
    // Of the vectors of a single iteration, only the first need start from the identity.
    body = i && axes.count == 1 && ey_is_int(iterations, 1)
               ? ey_substitute_one(graph, body, iteration, ey_int(graph, 0))
               : ey_reduce(graph, reduction->op, axes, body);
    halves[i % 2] = combine(graph, reduction->op, halves[i % 2], body);
  }
  return combine(graph, reduction->op, halves[0], halves[1]);
}

static ey_expr_t vectorize(ey_rewriter_t *rewriter, ey_expr_t reduction) {
  if (reduction->kind != EY_EXPR_REDUCE) return NULL;
  spreader_t *spreader = rewriter->context;
  ey_lowering_t *lowering = spreader->lowering;
  ey_graph_t *graph = rewriter->graph;
  ey_index_t extent = ey_extent(last_axis(reduction)),
             lanes = ey_int(graph, lowering->kernel->lanes);
  int vectors = count_partials(spreader, last_axis(reduction));
  ey_index_t run = ey_index_scale(graph, lanes, vectors), runs = ey_index_div(graph, extent, run);
  ey_index_t rest = ey_index_mod(graph, extent, run);
  ey_expr_t whole = reduce_span(spreader, reduction, ey_int(graph, 0), runs, vectors, false);
  ey_index_t done = ey_index_mul(graph, runs, run);
  if (ey_is_static(rest) && rest->constant >= lanes->constant) {
    int more = (int)(rest->constant / lanes->constant);
    whole = combine(graph, reduction->op, whole,
                    reduce_span(spreader, reduction, done, ey_int(graph, 1), more, false));
    done = ey_index_add(graph, done, ey_index_scale(graph, lanes, more));
    rest = ey_index_mod(graph, rest, lanes);
  }
  ey_expr_t tail =
      reduce_span(spreader, reduction, done, ey_index_ceil_div(graph, rest, lanes), 1, true);
  return ey_reduce(graph, reduction->op, (ey_indices_t){1, {lowering->lane}},
                   combine(graph, reduction->op, whole, tail));
}

ey_expr_t ey_vectorize_reductions(ey_lowering_t *lowering, ey_expr_t store, int most_partials) {
  ey_graph_t *graph = lowering->graph;
  spreader_t spreader = {
      lowering, ey_parts_of_kind(graph, store, EY_EXPR_REDUCE), most_partials, {graph->arena}};
  ey_rewriter_t rewriter = ey_rewriter(graph, &spreader);
  rewriter.before = vectorize;
  return ey_rewrite(&rewriter, store);
}
