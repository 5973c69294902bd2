// The schedule for windows that slide over channels-last data, and are no matmul: depthwise and
// narrow grouped convolutions, and pooling.
//
// A thread takes a few channels at several positions in a row. Their windows overlap, so each
// element of the data and of the filter is loaded once for all of them:
//
//   for each run of channels and each run of positions, in parallel:
//     for each row of the window:
//       load that row of the data and of the filter
//       for each tap in the row, each position and each channel: total += term
//     store the results
//
// If the window is dilated, a thread's positions lie as far apart as its taps do.
// A constant filter is repacked with its channels last, so that its loads are wide too.
#include "compiler/ops/sizes.h"
#include "compiler/schedule/gpu/accesses.h"
#include "compiler/schedule/gpu/distribution.h"

#define WORKGROUP 128
#define MAX_CHANNELS 4
#define MAX_POSITIONS 8
// The terms in a row of the window, which are unrolled. A window of few terms is unrolled whole.
#define MAX_ROW_TERMS 32
#define FEW_TERMS 9
// A larger window is better split among threads, as any other reduction is.
#define MAX_TERMS 1024

typedef struct {
  ey_threads_t *threads;
  ey_indices_t axes;  // of the result; the last is the channels
  int sliding;        // which of them the window slides along
  int64_t spacing;    // of a thread's positions along that
  ey_expr_t store, reduction, term;
  ey_indices_t looped, unrolled;  // the reduction's axes
  int channels, positions;        // that a thread takes
} window_t;

// ---- Planning ----

// `whole` over `part`, if that is a positive constant; else 0.
static int64_t ratio_of(ey_graph_t *graph, ey_index_t whole, ey_index_t part) {
  if (!whole || !part || part->low < 0 || !part->high) return 0;
  ey_index_t ratio = ey_index_div(graph, whole, part);
  return ey_is_static(ratio) && ey_index_mul(graph, ratio, part) == whole
             ? EY_MAX(ratio->constant, 0)
             : 0;
}

// Finds an axis of the result, other than the channels, along which windows overlap. It moves the
// data by fewer taps than `tap` has, or by a whole part of one tap.
static void find_sliding_axis(window_t *window, ey_expr_t data, ey_index_t tap) {
  ey_graph_t *graph = window->threads->graph;
  ey_index_t step = ey_index_stride(graph, data->indices[0], tap);
  for (int i = window->axes.count - 2; i >= 0 && window->sliding < 0; i--) {
    ey_index_t stride = ey_index_stride(graph, data->indices[0], window->axes.at[i]);
    int64_t taps = ratio_of(graph, stride, step), dilation = ratio_of(graph, step, stride);
    bool overlaps = taps ? taps < ey_extent(tap)->constant
                         : dilation && dilation < ey_extent(window->axes.at[i])->high;
    if (!overlaps) continue;
    window->sliding = i;
    window->spacing = taps ? 1 : dilation;
  }
}

// Unrolls the reduction's axes from the last up to one along which the window slides.
static bool find_window(window_t *window, ey_expr_t data) {
  ey_graph_t *graph = window->threads->graph;
  window->looped = ey_expr_indices(window->reduction);
  window->sliding = -1;
  for (int64_t terms = 1; window->looped.count; window->looped.count--) {
    ey_index_t axis = window->looped.at[window->looped.count - 1], extent = ey_extent(axis);
    if (!ey_is_static(extent) || extent->constant < 1 ||
        extent->constant > (window->sliding < 0 ? MAX_ROW_TERMS : FEW_TERMS) / terms)
      break;
    terms *= extent->constant;
    window->unrolled = ey_indices_insert(graph, window->unrolled, 0, axis);
    if (window->sliding < 0) find_sliding_axis(window, data, axis);
  }
  return window->sliding >= 0;
}

// Of the runs that still half fill the device, the one that loads the fewest columns of the data.
static int choose_positions(const window_t *window) {
  const ey_gpu_t *gpu = window->threads->gpu;
  double runs = ey_estimate_product(ey_extents(window->axes)) / window->channels;
  double most = runs / gpu->compute_units / gpu->tuning.busy_threads * 2;
  int64_t length =
      ey_ceil_div(ey_estimate(ey_extent(window->axes.at[window->sliding])), window->spacing);
  int best = 1;
  for (int count = 2; count <= MAX_POSITIONS && count <= most; count++)
    if (ey_ceil_div(length, count) * (count + 1) < ey_ceil_div(length, best) * (best + 1))
      best = count;
  return best;
}

static bool plan_window(const ey_nest_t *nest, window_t *window) {
  ey_graph_t *graph = window->threads->graph;
  ey_exprs_t reductions = ey_outer_reductions(graph, &nest->store, 1);
  if (reductions.count != 1 || nest->axes.count < 2) return false;
  window->axes = nest->axes;
  window->reduction = reductions.items[0];
  window->term = window->reduction->operands[0];
  window->store = nest->store;
  ey_exprs_t loads = ey_parts_of_kind(graph, window->term, EY_EXPR_LOAD);
  ey_expr_t data = NULL;
  for (int i = 0; i < loads.count && !data; i++)
    if (!loads.items[i]->is_constant) data = loads.items[i];
  ey_index_t terms = ey_product(graph, ey_extents(ey_expr_indices(window->reduction)));
  if (!data || window->term->has_loop || terms->high > MAX_TERMS || !find_window(window, data))
    return false;
  ey_index_t channels = ey_extent(window->axes.at[window->axes.count - 1]);
  window->channels = MAX_CHANNELS;
  while (!ey_is_multiple(graph, channels, window->channels)) window->channels /= 2;
  window->positions = choose_positions(window);
  return true;
}

// ---- The filter ----

static void append_used(ey_graph_t *graph, ey_indices_t *list, ey_indices_t axes, ey_expr_t expr) {
  for (int i = 0; i < axes.count; i++)
    if (ey_expr_uses(expr, axes.at[i])) ey_append(graph, list, axes.at[i]);
}

static ey_expr_t pack_filter(ey_rewriter_t *rewriter, ey_expr_t load) {
  const window_t *window = rewriter->context;
  ey_graph_t *graph = rewriter->graph;
  if (load->kind != EY_EXPR_LOAD || !load->is_constant || ey_guard_of(load)) return NULL;
  ey_indices_t axes = {0};
  append_used(graph, &axes, ey_expr_indices(window->reduction), load);
  int taps = axes.count;
  append_used(graph, &axes, window->axes, load);
  ey_indices_t shape = ey_extents(axes);
  ey_index_t size = ey_product(graph, shape);
  if (!taps || taps == axes.count || !ey_is_static(size) ||
      size->constant > ey_product(graph, load->node->shape)->constant)
    return NULL;
  ey_node_t *packed = ey_compute_over(graph, axes, load);
  packed->source_bytes = ey_byte_size(graph, packed)->constant;
  return ey_flat_access(graph, EY_EXPR_LOAD, packed, ey_ravel(graph, axes, shape), NULL, 0);
}

// ---- The kernel ----

// The last run of positions may pass the edge. Its loads are guarded by their own offset, and not
// by the position, so that neighbouring positions can still share them. A guard that must hold,
// as for the filter, simplifies away.
static ey_expr_t keep_in_bounds(ey_rewriter_t *rewriter, ey_expr_t expr) {
  ey_graph_t *graph = rewriter->graph;
  if (expr->kind != EY_EXPR_LOAD) return expr;
  ey_index_t size = ey_product(graph, expr->node->shape);
  return ey_with_guard(graph, expr, ey_within_in_runs(graph, expr->indices[0], size));
}

// The thread's point number `number`, from its first.
static ey_indices_t point_at(const window_t *window, ey_indices_t first, int number) {
  ey_graph_t *graph = window->threads->graph;
  ey_index_t *position = &first.at[window->sliding], *channel = &first.at[first.count - 1];
  ey_index_t spacing = ey_int(graph, window->spacing);
  ey_index_t in_phase = ey_index_step(graph, ey_index_div(graph, *position, spacing),
                                      window->positions, ey_int(graph, number / window->channels));
  *position =
      ey_index_step(graph, in_phase, window->spacing, ey_index_mod(graph, *position, spacing));
  *channel =
      ey_index_step(graph, *channel, window->channels, ey_int(graph, number % window->channels));
  return first;
}

static void add_row(const window_t *window, ey_indices_t first, ey_index_t row,
                    ey_value_t **totals) {
  ey_threads_t *threads = window->threads;
  ey_graph_t *graph = threads->graph;
  ey_indices_t taps = ey_extents(window->unrolled);
  ey_expr_t in_row = ey_substitute(graph, window->term, window->looped,
                                   ey_unravel(graph, row, ey_extents(window->looped)));
  ey_rewriter_t bounds = ey_rewriter(graph, NULL);
  bounds.after = keep_in_bounds;
  bool may_pass_edge = !ey_is_multiple(graph, ey_extent(window->axes.at[window->sliding]),
                                       window->positions * window->spacing);
  int points = window->positions * window->channels;
  ey_exprs_t terms = {0};
  for (int64_t tap = 0; tap < ey_product(graph, taps)->constant; tap++) {
    ey_expr_t at_tap =
        ey_substitute(graph, in_row, window->unrolled, ey_unravel(graph, ey_int(graph, tap), taps));
    for (int i = 0; i < points; i++) {
      ey_expr_t term = ey_substitute(graph, at_tap, window->axes, point_at(window, first, i));
      EY_PUSH(graph->arena, terms, may_pass_edge ? ey_rewrite(&bounds, term) : term);
    }
  }
  ey_preload(threads, terms.items, terms.count);
  ey_add_terms(threads, window->reduction->op, terms, totals, points);
}

static void store_results(const window_t *window, ey_indices_t first, ey_value_t **totals) {
  ey_threads_t *threads = window->threads;
  ey_graph_t *graph = threads->graph;
  for (int i = 0; i < window->positions * window->channels; i += window->channels) {
    ey_index_t position = point_at(window, first, i).at[window->sliding];
    ey_emit_if(threads, ey_within(graph, position, ey_extent(window->axes.at[window->sliding])));
    ey_expr_t stores[MAX_CHANNELS];
    for (int j = 0; j < window->channels; j++) {
      ey_expr_t total = ey_stand_in(threads, ey_k_read(threads->kernel, totals[i + j]));
      stores[j] = ey_substitute(graph, ey_replace(graph, window->store, window->reduction, total),
                                window->axes, point_at(window, first, i + j));
    }
    ey_store_together(threads, stores, window->channels);
    ey_k_end(threads->kernel);
  }
}

static void emit_runs(const window_t *window, ey_indices_t first) {
  ey_threads_t *threads = window->threads;
  ey_graph_t *graph = threads->graph;
  ey_expr_t identity = ey_identity(graph, window->reduction->op, window->reduction->dtype);
  ey_value_t *totals[MAX_POSITIONS * MAX_CHANNELS];
  for (int i = 0; i < window->positions * window->channels; i++)
    totals[i] = ey_k_variable(threads->kernel, ey_lower(threads->lowering, identity));
  ey_index_t row = ey_lower_loop(threads->lowering, ey_product(graph, ey_extents(window->looped)));
  add_row(window, first, row, totals);
  ey_lower_end_loop(threads->lowering, row);
  store_results(window, first, totals);
}

bool ey_schedule_window(ey_threads_t *threads, const ey_nest_t *nest) {
  ey_graph_t *graph = threads->graph;
  window_t window = {threads};
  if (!plan_window(nest, &window)) return false;
  ey_rewriter_t packer = ey_rewriter(graph, &window);
  packer.before = pack_filter;
  window.term = ey_rewrite(&packer, window.term);

  ey_indices_t counts = ey_extents(window.axes);
  counts.at[window.sliding] = ey_index_scale(
      graph, ey_count_runs(graph, counts.at[window.sliding], window.positions * window.spacing),
      window.spacing);
  counts.at[counts.count - 1] = ey_count_runs(graph, counts.at[counts.count - 1], window.channels);
  ey_index_t runs = ey_product(graph, counts);
  ey_set_thread_count(threads, WORKGROUP);
  ey_index_t workgroup =
      ey_lower_workgroup(threads->lowering, ey_count_runs(graph, runs, WORKGROUP));
  ey_emit_marker(threads, EY_K_AWAIT_PREVIOUS_KERNEL, 0);
  ey_index_t run = ey_index_step(graph, workgroup, WORKGROUP, threads->thread);
  ey_emit_if(threads, ey_within(graph, run, runs));
  ey_indices_t first = ey_unravel(graph, ey_clamp_index(threads, run, runs), counts);
  for (int i = 0; i < first.count; i++)
    first.at[i] = ey_name_index(threads, first.at[i], counts.at[i]);
  emit_runs(&window, first);
  ey_k_end(threads->kernel);
  return true;
}
