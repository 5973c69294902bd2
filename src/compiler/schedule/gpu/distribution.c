// Plans and builds the loop nest that distribution.h shows.
#include "compiler/schedule/gpu/distribution.h"

#include "compiler/analysis/contraction.h"
#include "compiler/ops/sizes.h"
#include "compiler/schedule/gpu/accesses.h"

#define USUAL_WORKGROUP 256
#define MAX_WIDTH 8
// Threads split a reduction only if each is left at least this many terms.
#define MIN_TERMS 4
// How many elements of a cheap reduction a thread has in flight, and of one that it unrolls whole.
#define ELEMENTS_IN_FLIGHT 32
#define MAX_UNROLLED_ELEMENTS 100
#define CHEAP_BODY 16
#define BLOCK_TERMS 64
// Where neighbouring points lie together in memory, at least this many threads read them together.
#define MIN_NEIGHBOURS 8
// Threads do not share out a run of memory that is shorter than this.
#define SHORT_RUN_BITS 512

static void find_reductions(ey_graph_t *graph, ey_expr_t expr, ey_map_t *seen, ey_exprs_t *found) {
  if (!expr->has_loop || expr->kind == EY_EXPR_PICK || ey_map_get(seen, expr)) return;
  ey_map_put(seen, expr, expr);
  if (expr->kind == EY_EXPR_REDUCE)
    EY_PUSH(graph->arena, *found, expr);
  else
    for (int i = 0; i < expr->operand_count; i++)
      find_reductions(graph, expr->operands[i], seen, found);
}

ey_exprs_t ey_outer_reductions(ey_graph_t *graph, const ey_expr_t *exprs, int count) {
  ey_map_t seen = {graph->arena};
  ey_exprs_t found = {0};
  for (int i = 0; i < count; i++) find_reductions(graph, exprs[i], &seen, &found);
  return found;
}

static ey_index_t last_axis(ey_expr_t reduction) {
  return reduction->indices[reduction->index_count - 1];
}

static bool has_stride(ey_graph_t *graph, ey_expr_t load, ey_index_t axis, int64_t wanted) {
  ey_index_t stride = load ? ey_index_stride(graph, load->indices[0], axis) : NULL;
  return stride && ey_is_int(stride, wanted);
}

// The largest load in a reduction, if that goes through memory along its last axis; else NULL.
static ey_expr_t load_along(ey_graph_t *graph, ey_expr_t reduction) {
  ey_expr_t largest = ey_largest_load(graph, reduction);
  return has_stride(graph, largest, last_axis(reduction), 1) ? largest : NULL;
}

bool ey_lies_along(ey_graph_t *graph, ey_expr_t reduction) {
  ey_expr_t load = load_along(graph, reduction);
  if (!load) return false;
  ey_index_t axis = last_axis(reduction);
  int64_t run = 1, short_run = SHORT_RUN_BITS / ey_dtype_bits(load->dtype);
  for (int i = reduction->index_count - 1; i >= 0 && run < short_run; i--) {
    if (!has_stride(graph, load, reduction->indices[i], run)) return false;
    run *= EY_MIN(ey_extent(reduction->indices[i])->high, short_run);
  }
  ey_exprs_t loads = ey_parts_of_kind(graph, reduction, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (ey_expr_uses(loads.items[i], axis) && !has_stride(graph, loads.items[i], axis, 1) &&
        ey_estimate_product(loads.items[i]->node->shape) >= ey_estimate_product(load->node->shape))
      return false;
  return true;
}

// A transposition reads along another axis than it writes. Neighbouring threads then follow that
// one, and each writes a run of its own.
static int choose_thread_axis(ey_graph_t *graph, ey_nest_t nest) {
  int last = nest.axes.count - 1;
  ey_expr_t load = ey_largest_load(graph, nest.store->operands[0]);
  if (last < 1 || nest.store->has_loop || !load || has_stride(graph, load, nest.axes.at[last], 1) ||
      !ey_expr_uses(load, nest.axes.at[last]) ||
      2 * ey_estimate_product(load->node->shape) < ey_estimate_product(ey_extents(nest.axes)))
    return last;
  for (int i = 0; i < last; i++)
    if (has_stride(graph, load, nest.axes.at[i], 1) &&
        ey_estimate(ey_extent(nest.axes.at[i])) >= MIN_NEIGHBOURS)
      return i;
  return last;
}

static int widest_run(ey_graph_t *graph, ey_index_t axis, ey_dtype_t dtype, double most) {
  int width = EY_MIN(EY_WIDEST_ACCESS_BITS / EY_MIN(ey_dtype_bits(dtype), 32), MAX_WIDTH);
  while (width > 1 && (width > most || !ey_is_multiple(graph, ey_extent(axis), width))) width /= 2;
  return width;
}

ey_distribution_t ey_plan_distribution(ey_threads_t *threads, ey_nest_t nest, int group_size,
                                       double wanted_threads) {
  ey_graph_t *graph = threads->graph;
  ey_index_t points = ey_product(graph, ey_extents(nest.axes));
  ey_exprs_t reductions = ey_outer_reductions(graph, &nest.store, 1);
  ey_expr_t longest = NULL;
  for (int i = 0; i < reductions.count; i++)
    if (!longest || ey_estimate_steps(reductions.items[i]) > ey_estimate_steps(longest))
      longest = reductions.items[i];
  double length = longest ? ey_estimate_steps(longest) : 1;
  double count = (double)EY_MAX(ey_estimate(points), 1);
  bool lies_along = longest && length >= 4 * MIN_TERMS && ey_lies_along(graph, longest);

  ey_distribution_t distribution = {nest, .width = 1};
  if (nest.axes.count && !lies_along)
    distribution.width = widest_run(graph, nest.axes.at[nest.axes.count - 1], nest.store->dtype,
                                    count / wanted_threads * (longest ? 1 : 2));
  if (distribution.width > 2 && ey_dtype_bits(nest.store->dtype) == 64 &&
      !ey_is_multiple(graph, ey_extent(nest.axes.at[nest.axes.count - 1]),
                      distribution.width * MIN_NEIGHBOURS))
    distribution.width = 2;
  distribution.runs = ey_index_div(graph, points, ey_int(graph, distribution.width));
  double parts = wanted_threads * distribution.width / count;
  int max_parts = group_size;
  if (lies_along)
    parts = EY_MAX(parts, threads->gpu->tuning.coalescing_threads);
  else
    max_parts = EY_MAX(group_size / ey_power_of_two(count, MIN_NEIGHBOURS), 1);
  distribution.parts = ey_power_of_two(EY_MIN(parts, length / (2 * MIN_TERMS)), max_parts);
  distribution.slots = group_size / distribution.parts;
  distribution.part_stride = lies_along ? 1 : distribution.slots;
  return distribution;
}

ey_distribution_t ey_plan_kernel(ey_threads_t *threads, ey_nest_t nest, int64_t points) {
  const ey_gpu_t *gpu = threads->gpu;
  // Fewer points than usual need more threads for each.
  double wanted = (double)gpu->compute_units * gpu->tuning.busy_threads *
                  (double)ey_estimate(ey_product(threads->graph, ey_extents(nest.axes))) /
                  (double)EY_MAX(points, 1);
  ey_distribution_t usual = ey_plan_distribution(threads, nest, USUAL_WORKGROUP, wanted);
  ey_distribution_t large = ey_plan_distribution(threads, nest, gpu->max_threads, wanted);
  return usual.slots == 1 || (large.parts > usual.parts && large.slots == usual.slots) ? large
                                                                                       : usual;
}

// Reductions over the same axes, of which this thread does every `parts`th run of `width` terms.
typedef struct {
  ey_exprs_t reductions;
  ey_indices_t axes;
  ey_index_t length, part;
  int width, parts;
} split_t;

// The term number `first` + `offset`, or the reduction's identity past its end.
static ey_expr_t term_at(ey_graph_t *graph, const split_t *split, ey_expr_t reduction,
                         ey_index_t first, int offset) {
  ey_indices_t position =
      ey_unravel(graph, ey_index_offset(graph, first, offset), ey_extents(split->axes));
  ey_expr_t term = ey_substitute(graph, reduction->operands[0], split->axes, position);
  ey_expr_t exists = ey_at_most(graph, ey_index_offset(graph, first, 1), split->length);
  return ey_select(graph, exists, ey_guarded(graph, term, exists),
                   ey_identity(graph, reduction->op, reduction->dtype));
}

void ey_add_terms(ey_threads_t *threads, ey_op_t op, ey_exprs_t terms, ey_value_t **totals,
                  int count) {
  for (int i = 0; i < count; i++) {
    ey_value_t *value = ey_k_read(threads->kernel, totals[i]);
    for (int j = i; j < terms.count; j += count)
      value = op == EY_OP_add ? ey_lower_sum(threads->lowering, value, terms.items[j])
                              : ey_k_binary(threads->kernel, op, value,
                                            ey_lower(threads->lowering, terms.items[j]));
    ey_k_assign(threads->kernel, totals[i], value);
  }
}

static void emit_iteration(ey_threads_t *threads, const split_t *split, ey_index_t iteration,
                           int copies, ey_value_t **variables) {
  ey_graph_t *graph = threads->graph;
  ey_exprs_t terms = {0};
  for (int copy = 0; copy < copies; copy++) {
    ey_index_t round = ey_index_step(graph, iteration, copies, ey_int(graph, copy));
    ey_index_t first =
        ey_index_scale(graph, ey_index_step(graph, round, split->parts, split->part), split->width);
    for (int offset = 0; offset < split->width; offset++)
      for (int i = 0; i < split->reductions.count; i++)
        EY_PUSH(graph->arena, terms,
                term_at(graph, split, split->reductions.items[i], first, offset));
  }
  ey_lower_loops(threads->lowering, terms.items, terms.count);
  ey_preload(threads, terms.items, terms.count);
  ey_add_terms(threads, split->reductions.items[0]->op, terms, variables, split->reductions.count);
}

static int unroll_factor(ey_graph_t *graph, const split_t *split, ey_index_t rounds) {
  ey_expr_t body = split->reductions.items[0]->operands[0];
  if (body->has_loop) return 1;
  int elements =
      split->width * split->reductions.count * (1 + ey_expr_cost(graph, body) / CHEAP_BODY);
  if (ey_is_static(rounds) && rounds->constant * elements <= MAX_UNROLLED_ELEMENTS &&
      rounds->constant <= ELEMENTS_IN_FLIGHT)
    return (int)EY_MAX(rounds->constant, 1);
  return EY_MAX(EY_MIN(ELEMENTS_IN_FLIGHT / elements, MIN_TERMS), 1);
}

static ey_value_t **start_totals(ey_threads_t *threads, ey_exprs_t reductions) {
  ey_graph_t *graph = threads->graph;
  ey_value_t **totals = EY_NEW_ARRAY(graph->arena, ey_value_t *, reductions.count);
  for (int i = 0; i < reductions.count; i++) {
    ey_expr_t identity = ey_identity(graph, reductions.items[i]->op, reductions.items[i]->dtype);
    totals[i] = ey_k_variable(threads->kernel, ey_lower(threads->lowering, identity));
  }
  return totals;
}

// A long f32 sum is taken in blocks, so that small terms are not rounded against a large total.
static void emit_iterations(ey_threads_t *threads, const split_t *split, ey_index_t iterations,
                            int copies, ey_value_t **totals) {
  ey_graph_t *graph = threads->graph;
  ey_kernel_t *kernel = threads->kernel;
  ey_expr_t first = split->reductions.items[0];
  int64_t size = EY_MAX(BLOCK_TERMS / (copies * split->width), 2);
  bool is_blocked = first->op == EY_OP_add && first->dtype == EY_F32 && iterations->high > 4 * size;
  ey_index_t block = ey_lower_loop(
      threads->lowering, is_blocked ? ey_count_runs(graph, iterations, size) : ey_int(graph, 1));
  ey_index_t start = ey_index_scale(graph, block, size);
  if (is_blocked)
    iterations = ey_index_min(graph, ey_int(graph, size), ey_index_sub(graph, iterations, start));
  ey_value_t **parts = is_blocked ? start_totals(threads, split->reductions) : totals;
  ey_index_t iteration = ey_lower_loop(threads->lowering, iterations);
  emit_iteration(threads, split, ey_index_add(graph, start, iteration), copies, parts);
  ey_lower_end_loop(threads->lowering, iteration);
  for (int i = 0; is_blocked && i < split->reductions.count; i++) {
    ey_value_t *so_far = ey_k_read(kernel, totals[i]);
    ey_k_assign(kernel, totals[i],
                ey_k_binary(kernel, EY_OP_add, so_far, ey_k_read(kernel, parts[i])));
  }
  ey_lower_end_loop(threads->lowering, block);
}

static void emit_reductions(ey_threads_t *threads, const ey_distribution_t *distribution,
                            ey_index_t part, ey_exprs_t reductions) {
  ey_graph_t *graph = threads->graph;
  ey_expr_t first = reductions.items[0], load = load_along(graph, first);
  split_t split = {reductions, ey_expr_indices(first), .part = part, .parts = distribution->parts};
  split.length = ey_product(graph, ey_extents(split.axes));
  split.width = load ? widest_run(graph, last_axis(first), load->dtype,
                                  ey_estimate_steps(first) / distribution->parts)
                     : 1;
  ey_value_t **values = start_totals(threads, reductions);
  ey_index_t rounds = ey_count_runs(graph, split.length, (int64_t)split.parts * split.width);
  int copies = unroll_factor(graph, &split, rounds);
  emit_iterations(threads, &split, ey_count_runs(graph, rounds, copies), copies, values);
  for (int i = 0; i < reductions.count; i++) values[i] = ey_k_read(threads->kernel, values[i]);
  ey_combine_threads(threads, first->op, values, reductions.count, distribution->part_stride,
                     distribution->parts);
  for (int i = 0; i < reductions.count; i++)
    ey_lower_bind(threads->lowering, reductions.items[i], values[i]);
}

static void emit_all_reductions(ey_threads_t *threads, const ey_distribution_t *distribution,
                                ey_index_t part, const ey_expr_t *stores) {
  ey_exprs_t found = ey_outer_reductions(threads->graph, stores, distribution->width);
  for (int i = 0; i < found.count; i++) {
    if (ey_lower_lookup(threads->lowering, found.items[i])) continue;
    ey_exprs_t alike = {0};
    for (int j = i; j < found.count; j++)
      if (found.items[j]->op == found.items[i]->op &&
          ey_same_indices(ey_expr_indices(found.items[j]), ey_expr_indices(found.items[i])))
        EY_PUSH(threads->graph->arena, alike, found.items[j]);
    emit_reductions(threads, distribution, part, alike);
  }
}

// Where a run lies, with its last axis counted in runs.
static ey_indices_t place_run(ey_threads_t *threads, const ey_distribution_t *distribution,
                              ey_index_t run) {
  ey_graph_t *graph = threads->graph;
  ey_indices_t counts = ey_extents(distribution->nest.axes);
  if (!counts.count) return counts;
  int last = counts.count - 1;
  int bits = ey_dtype_bits(distribution->nest.store->dtype);
  bool is_wide = distribution->width * bits >= EY_WIDEST_ACCESS_BITS;
  int fastest = is_wide ? choose_thread_axis(graph, distribution->nest) : last;
  counts.at[last] = ey_index_div(graph, counts.at[last], ey_int(graph, distribution->width));
  // A few neighbours still write together, so that both sides use whole sectors of memory.
  int together = fastest == last ? 1 : EY_MAX(bits / 8, 1);
  while (!ey_is_multiple(graph, counts.at[last], together)) together /= 2;
  ey_indices_t order =
      ey_indices_with(counts, last, ey_index_div(graph, counts.at[last], ey_int(graph, together)));
  order = ey_indices_join(graph, ey_indices_pick(order, ~ey_axis_bit(fastest)),
                          EY_INDICES(order.at[fastest], ey_int(graph, together)));
  ey_indices_t digits = ey_unravel(graph, ey_clamp_index(threads, run, distribution->runs), order);
  ey_indices_t position =
      ey_indices_insert(graph, ey_indices_part(digits, 0, last), fastest, digits.at[last]);
  position.at[last] = ey_index_step(graph, position.at[last], together, digits.at[last + 1]);
  for (int i = 0; i < counts.count; i++)
    position.at[i] = ey_name_index(threads, position.at[i], counts.at[i]);
  return position;
}

// A run's member along the last axis. No access takes more than two 64-bit elements, so
// neighbouring threads take turns in longer runs of those.
static ey_index_t member_of_run(const ey_threads_t *threads, const ey_distribution_t *distribution,
                                ey_index_t run, int member) {
  ey_graph_t *graph = threads->graph;
  const ey_nest_t *nest = &distribution->nest;
  int64_t turn = threads->gpu->tuning.coalescing_threads, width = distribution->width;
  if (ey_dtype_bits(nest->store->dtype) < 64 || width <= 2) turn = 1;
  while (!ey_is_multiple(graph, ey_extent(nest->axes.at[nest->axes.count - 1]), turn * width))
    turn /= 2;
  ey_index_t first = ey_index_step(graph, ey_index_div(graph, run, ey_int(graph, turn)),
                                   turn * width, ey_index_mod(graph, run, ey_int(graph, turn)));
  return ey_index_offset(graph, first, member * turn);
}

void ey_emit_distribution(ey_threads_t *threads, const ey_distribution_t *distribution,
                          ey_index_t round, ey_expr_t guard) {
  ey_graph_t *graph = threads->graph;
  ey_index_t part = ey_thread_digit(threads, distribution->part_stride, distribution->parts);
  int slot_stride = distribution->part_stride == 1 ? distribution->parts : 1;
  ey_index_t run = ey_index_step(graph, round, distribution->slots,
                                 ey_thread_digit(threads, slot_stride, distribution->slots));
  ey_expr_t stores_here = ey_within(graph, run, distribution->runs);
  stores_here = ey_and(graph, stores_here, ey_at_most(graph, part, ey_int(graph, 0)));
  if (guard) stores_here = ey_and(graph, stores_here, guard);

  ey_indices_t axes = distribution->nest.axes, position = place_run(threads, distribution, run);
  int last = axes.count - 1;
  ey_expr_t stores[MAX_WIDTH];
  for (int i = 0; i < distribution->width; i++) {
    ey_indices_t point = position;
    if (axes.count) point.at[last] = member_of_run(threads, distribution, point.at[last], i);
    stores[i] = ey_with_guard(graph, ey_substitute(graph, distribution->nest.store, axes, point),
                              stores_here);
  }
  emit_all_reductions(threads, distribution, part, stores);
  ey_store_together(threads, stores, distribution->width);
}
