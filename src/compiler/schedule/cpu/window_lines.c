// All the windows of a tile lie at one height, so the same lines of each are in the padding. The
// sum leaves those lines out, which spares its loads their tests of the height:
//
//   for each line of the window that lies in the image:
//     for each tap of the line:  accumulators[row] += image[line, row + tap] * weights[line, tap]
#include <stdlib.h>

#include "compiler/schedule/cpu/tiles.h"

// A smaller window is unrolled whole, and its tests are made once for all the panels.
#define MOST_UNROLLED_TAPS 12

typedef struct {
  const ey_tiling_t *tiling;
  ey_expr_t window;
  ey_index_t first, end;  // of the lines that are not padding
  ey_map_t tests;         // the conditions that this range stands for
} lines_t;

static bool depends_on_line_alone(const lines_t *lines, ey_expr_t condition) {
  const ey_tiling_t *tiling = lines->tiling;
  ey_indices_t others = ey_expr_indices(lines->window);
  others.at[0] = tiling->rows.at[0];
  for (int i = 0; i < others.count; i++)
    if (ey_expr_uses(condition, others.at[i])) return false;
  return !ey_expr_uses(condition, tiling->panel) && !ey_expr_uses(condition, tiling->within) &&
         !condition->indices[0]->has_values;
}

// Narrows the range by each condition of the form slope * line + rest >= 0.
static void narrow(lines_t *lines, ey_expr_t guard) {
  ey_graph_t *graph = lines->tiling->lowering->graph;
  for (int i = 0; ey_is_op(guard, EY_OP_and) && i < 2; i++) narrow(lines, guard->operands[i]);
  if (guard->kind != EY_EXPR_CONDITION || !depends_on_line_alone(lines, guard)) return;
  ey_index_t line = lines->window->indices[0], margin = guard->indices[0];
  ey_index_t slope = ey_index_stride(graph, margin, line);
  if (!slope || !ey_is_static(slope) || !slope->constant) return;
  ey_index_t rest = ey_index_sub(graph, margin, ey_index_mul(graph, slope, line));
  ey_index_t room = ey_index_div(graph, rest, ey_int(graph, llabs(slope->constant)));
  if (slope->constant > 0)
    lines->first = ey_index_max(graph, lines->first, ey_index_scale(graph, room, -1));
  else
    lines->end = ey_index_min(graph, lines->end, ey_index_offset(graph, room, 1));
  ey_map_put(&lines->tests, guard, guard);
}

// The guard outside which a term of the sum is zero, or NULL.
static ey_expr_t guard_of_term(ey_expr_t term) {
  if (term->kind == EY_EXPR_LOAD) return ey_guard_of(term);
  if (ey_is_op(term, EY_OP_cast)) return guard_of_term(term->operands[0]);
  if (!ey_is_op(term, EY_OP_mul)) return NULL;
  ey_expr_t guard = guard_of_term(term->operands[0]);
  return guard ? guard : guard_of_term(term->operands[1]);
}

static ey_expr_t pass_test(ey_rewriter_t *rewriter, ey_expr_t expr) {
  const lines_t *lines = rewriter->context;
  return ey_map_get(&lines->tests, expr) ? ey_bits(rewriter->graph, EY_BOOL, true) : NULL;
}

// `line` is an axis that counts from the first line.
static ey_expr_t within_lines(lines_t *lines, ey_expr_t store, ey_index_t line) {
  ey_graph_t *graph = lines->tiling->lowering->graph;
  ey_expr_t window = ey_only_reduction(graph, store);
  ey_rewriter_t rewriter = ey_rewriter(graph, lines);
  rewriter.before = pass_test;
  ey_indices_t axes = ey_expr_indices(window);
  ey_expr_t term = ey_substitute_one(graph, ey_rewrite(&rewriter, window->operands[0]), axes.at[0],
                                     ey_index_add(graph, lines->first, line));
  axes.at[0] = line;
  return ey_replace(graph, store, window, ey_reduce(graph, EY_OP_add, axes, term));
}

void ey_skip_padded_lines(ey_tile_t *tile) {
  const ey_tiling_t *tiling = tile->tiling;
  ey_lowering_t *lowering = tiling->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_expr_t window = ey_only_reduction(graph, tile->store);
  if (!window || window->op != EY_OP_add || window->index_count < 2 || tiling->rows.count != 1 ||
      ey_estimate_steps(window) <= MOST_UNROLLED_TAPS ||
      !ey_only_reduction(graph, tile->masked_store))
    return;
  ey_expr_t guard = guard_of_term(window->operands[0]);
  ey_index_t height = ey_extent(window->indices[0]), zero = ey_int(graph, 0);
  lines_t lines = {tiling, window, zero, height, {graph->arena}};
  if (guard) narrow(&lines, guard);
  if (lines.first == zero && lines.end == height) return;
  ey_index_t count = ey_index_max(graph, ey_index_sub(graph, lines.end, lines.first), zero);
  ey_index_t line = ey_axis(graph, ey_lower_as_symbol(lowering, count));
  lines.first = ey_lower_as_symbol(lowering, lines.first);
  tile->store = within_lines(&lines, tile->store, line);
  tile->masked_store = within_lines(&lines, tile->masked_store, line);
}
