#include "compiler/analysis/interior.h"

#define MOST_ATOMS 16  // as a tree, an index can be enormous
#define SAMPLE_SIZE 4096

typedef struct {
  ey_graph_t *graph;
  ey_index_t axis;
  ey_rewriter_t *sampler;  // gives an index's value at one point; or NULL, for the interior
  ey_margins_t *margins;
  int budget;
  int extremes;  // how many minima and maxima lie around the current atom
} straightener_t;

static ey_index_t straighten(straightener_t *straightener, ey_index_t index);

static bool counts_along(const straightener_t *straightener, ey_index_t index) {
  ey_graph_t *graph = straightener->graph;
  return ey_index_stride(graph, index, straightener->axis) == ey_int(graph, 1);
}

static void assume_at_most(straightener_t *straightener, ey_index_t x, ey_index_t y) {
  ey_graph_t *graph = straightener->graph;
  EY_PUSH(graph->arena, *straightener->margins, ey_index_sub(graph, y, x));
}

// The multiple of y that x % y takes from x, or NULL.
static ey_index_t whole_periods(const straightener_t *straightener, ey_index_t x, ey_index_t y) {
  ey_graph_t *graph = straightener->graph;
  if (straightener->sampler) {
    ey_index_t count = ey_rewrite_index(straightener->sampler, ey_index_div(graph, x, y));
    return ey_is_static(count) ? ey_index_mul(graph, count, y) : NULL;
  }
  // A mirror's interior is within its first period, which saves a division.
  if (straightener->extremes) return ey_int(graph, 0);
  ey_index_t first = ey_index_sub(graph, x, straightener->axis);
  return ey_index_sub(graph, first, ey_index_mod(graph, first, y));
}

static ey_index_t straighten_remainder(straightener_t *straightener, ey_index_t x, ey_index_t y) {
  ey_graph_t *graph = straightener->graph;
  if (!counts_along(straightener, x) || ey_index_uses(y, straightener->axis)) return NULL;
  ey_index_t periods = whole_periods(straightener, x, y);
  if (!periods) return NULL;
  x = ey_index_sub(graph, x, periods);
  assume_at_most(straightener, ey_int(graph, 0), x);
  assume_at_most(straightener, ey_index_offset(graph, x, 1), y);
  return x;
}

// Which of the two a minimum or a maximum takes, or NULL.
static ey_index_t choose(const straightener_t *straightener, bool is_least, ey_index_t x,
                         ey_index_t y) {
  if (!straightener->sampler)
    return counts_along(straightener, x) ? x : counts_along(straightener, y) ? y : NULL;
  ey_index_t gap = ey_rewrite_index(straightener->sampler, ey_index_sub(straightener->graph, x, y));
  return !ey_is_static(gap) ? NULL : (gap->constant < 0) == is_least ? x : y;
}

static ey_index_t straighten_atom(straightener_t *straightener, const ey_atom_t *atom) {
  if (atom->kind == EY_ATOM_AXIS || !ey_index_uses(atom->index, straightener->axis))
    return atom->index;
  if (atom->kind == EY_ATOM_DIV || atom->kind == EY_ATOM_VALUE || --straightener->budget < 0)
    return NULL;
  straightener->extremes += atom->kind != EY_ATOM_MOD;
  ey_index_t x = straighten(straightener, atom->x), y = straighten(straightener, atom->y);
  straightener->extremes -= atom->kind != EY_ATOM_MOD;
  if (!x || !y) return NULL;
  if (atom->kind == EY_ATOM_MOD) return straighten_remainder(straightener, x, y);
  bool is_least = atom->kind == EY_ATOM_MIN;
  ey_index_t chosen = choose(straightener, is_least, x, y), other = chosen == x ? y : x;
  if (chosen) assume_at_most(straightener, is_least ? chosen : other, is_least ? other : chosen);
  return chosen;
}

static ey_index_t straighten(straightener_t *straightener, ey_index_t index) {
  ey_graph_t *graph = straightener->graph;
  ey_index_t sum = ey_int(graph, index->constant);
  for (int i = 0; i < index->term_count; i++) {
    ey_index_t product = ey_int(graph, index->terms[i].coefficient);
    for (int j = 0; j < index->terms[i].count; j++) {
      ey_index_t factor = straighten_atom(straightener, index->terms[i].factors[j]);
      if (!factor) return NULL;
      product = ey_index_mul(graph, product, factor);
    }
    sum = ey_index_add(graph, sum, product);
  }
  return ey_index_stride(graph, sum, straightener->axis) ? sum : NULL;
}

ey_index_t ey_interior_index(ey_graph_t *graph, ey_index_t index, ey_index_t axis,
                             ey_margins_t *margins) {
  return straighten(&(straightener_t){graph, axis, NULL, margins, MOST_ATOMS}, index);
}

typedef struct {
  ey_graph_t *graph;
  ey_indices_t axes;
  ey_span_t *span;
  ey_rewriter_t sampler;
  ey_margins_t of_rows;  // those that ignore the column
  ey_map_t assumed;      // conditions
  bool is_empty;
} finder_t;

// The least that a margin can be at any step of the reductions around it, or NULL.
static ey_index_t over_all_steps(const finder_t *finder, ey_index_t margin) {
  ey_graph_t *graph = finder->graph;
  ey_axis_set_t used = margin->axes;
  for (int i = 0; i < used.count; i++) {
    ey_index_t axis = used.items[i];
    if (ey_find(&finder->axes, axis) >= 0) continue;
    ey_index_t stride = ey_index_stride(graph, margin, axis);
    if (!stride || !ey_is_static(stride) || ey_extent(axis)->axes.count) return NULL;
    ey_index_t last = ey_index_offset(graph, ey_extent(axis), -1);
    margin =
        ey_index_substitute(graph, margin, axis, stride->constant < 0 ? last : ey_int(graph, 0));
  }
  return margin;
}

// The sources of a concatenation have margins that never hold together.
static void limit_rows(finder_t *finder, ey_index_t margin) {
  ey_graph_t *graph = finder->graph;
  for (int i = 0; i < finder->of_rows.count; i++)
    finder->is_empty |= ey_index_add(graph, margin, finder->of_rows.items[i])->high < 0;
  EY_PUSH(graph->arena, finder->of_rows, margin);
  finder->span->holds =
      ey_and(graph, finder->span->holds, ey_at_most(graph, ey_int(graph, 0), margin));
}

// Narrows the span to where the margin holds. False if that is no range of columns.
static bool assume(finder_t *finder, ey_index_t margin) {
  ey_graph_t *graph = finder->graph;
  ey_span_t *span = finder->span;
  ey_index_t column = finder->axes.at[finder->axes.count - 1];
  margin = margin->has_values ? NULL : over_all_steps(finder, margin);
  ey_index_t stride = margin ? ey_index_stride(graph, margin, column) : NULL;
  if (!stride || !ey_is_static(stride)) return false;
  if (!stride->constant) {
    limit_rows(finder, margin);
    return true;
  }
  ey_index_t room =
      ey_index_div(graph, ey_index_substitute(graph, margin, column, ey_int(graph, 0)),
                   ey_int(graph, EY_MAX(stride->constant, -stride->constant)));
  if (stride->constant > 0)
    span->start = ey_index_max(graph, span->start, ey_index_scale(graph, room, -1));
  else
    span->end = ey_index_min(graph, span->end, ey_index_offset(graph, room, 1));
  return true;
}

static void assume_guard(finder_t *finder, ey_expr_t guard) {
  if (ey_map_get(&finder->assumed, guard)) return;
  for (int i = 0; i < 2 && ey_is_op(guard, EY_OP_and); i++)
    assume_guard(finder, guard->operands[i]);
  if (ey_is_op(guard, EY_OP_and) ||
      (guard->kind == EY_EXPR_CONDITION && assume(finder, guard->indices[0])))
    ey_map_put(&finder->assumed, guard, guard);
}

static ey_expr_t straighten_load(finder_t *finder, ey_expr_t load) {
  ey_graph_t *graph = finder->graph;
  ey_margins_t margins = {0};
  ey_index_t column = finder->axes.at[finder->axes.count - 1];
  straightener_t straightener = {graph, column, &finder->sampler, &margins, MOST_ATOMS};
  ey_index_t offset = straighten(&straightener, load->indices[0]);
  for (int i = 0; offset && i < margins.count; i++)
    if (!assume(finder, margins.items[i])) offset = NULL;
  return offset ? ey_flat_access(graph, EY_EXPR_LOAD, load->node, offset, load->operands,
                                 load->operand_count)
                : load;
}

static ey_expr_t drop_border(ey_rewriter_t *rewriter, ey_expr_t expr) {
  finder_t *finder = rewriter->context;
  if (expr->kind == EY_EXPR_CONDITION && ey_map_get(&finder->assumed, expr))
    return ey_bits(finder->graph, EY_BOOL, true);
  return expr->kind == EY_EXPR_LOAD ? straighten_load(finder, expr) : expr;
}

static ey_rewriter_t sampler_at(ey_graph_t *graph, ey_expr_t store, ey_index_t column,
                                ey_index_t sample) {
  ey_rewriter_t sampler = ey_rewriter(graph, NULL);
  ey_expr_t exprs[] = {store, ey_from_index(graph, sample)};
  ey_atoms_t atoms = ey_expr_atoms(graph, exprs, 2);
  for (int i = 0; i < atoms.count; i++) {
    const ey_atom_t *atom = atoms.items[i];
    int64_t size = EY_MAX(EY_MIN(SAMPLE_SIZE, atom->high), atom->low);
    if (atom->kind == EY_ATOM_SYMBOL) ey_rewriter_bind(&sampler, atom->index, ey_int(graph, size));
    if (atom->kind == EY_ATOM_AXIS && atom->index != column)
      ey_rewriter_bind(&sampler, atom->index, ey_int(graph, 0));
  }
  ey_rewriter_bind(&sampler, column, ey_rewrite_index(&sampler, sample));
  return sampler;
}

bool ey_find_span(ey_graph_t *graph, ey_expr_t store, ey_indices_t axes, ey_index_t sample,
                  ey_span_t *span) {
  ey_index_t column = axes.at[axes.count - 1];
  *span = (ey_span_t){ey_int(graph, 0), ey_extent(column), ey_bits(graph, EY_BOOL, true)};
  finder_t finder = {graph, axes, span, sampler_at(graph, store, column, sample),
                     .assumed = {graph->arena}};
  ey_exprs_t loads = ey_parts_of_kind(graph, store, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (ey_guard_of(loads.items[i])) assume_guard(&finder, ey_guard_of(loads.items[i]));
  ey_rewriter_t rewriter = ey_rewriter(graph, &finder);
  rewriter.after = drop_border;
  span->store = ey_rewrite(&rewriter, store);
  span->sampled_start = ey_estimate(ey_rewrite_index(&finder.sampler, span->start));
  span->sampled_end = ey_estimate(ey_rewrite_index(&finder.sampler, span->end));
  span->sampled_columns = ey_estimate(ey_rewrite_index(&finder.sampler, ey_extent(column)));
  return !finder.is_empty && (!ey_is_int(span->start, 0) || span->end != ey_extent(column));
}
