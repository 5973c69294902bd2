// Gives a matmul of dynamic sizes other schedules for when one side turns out to be a vector. The
// sizes choose the grid, and with it the branch that every workgroup takes:
//
//   if there is one column:    a dot product for each row
//   else if there is one row:  a dot product for each column, or strips (streaming.c)
//   else if there are few:     tiles of dot products (dot_tiles.h)
//   else:                      tiles
#include "compiler/schedule/cpu/dot_tiles.h"
#include "compiler/schedule/cpu/grid.h"

// A sum of unknown length may be too short for more rows to gain from dot products.
#define MOST_ROWS_AT_ANY_DEPTH 4

// A grid for when a dynamic `size`, the rows or the columns of a matmul, turns out to be from 1 to
// `most`.
typedef struct {
  ey_index_t size;
  int64_t most;
  ey_grid_t grid;
  bool has_strips;  // in place of tiles
} vector_case_t;

typedef EY_LIST(vector_case_t) vector_cases_t;

// Adds the case in which `axes` have one element, if the results are then dot products that lie
// along memory.
static void add_dot_case(const ey_tiling_t *tiling, ey_nest_t nest, ey_indices_t axes,
                         vector_cases_t *cases) {
  ey_graph_t *graph = tiling->lowering->graph;
  ey_index_t size = ey_product(graph, ey_extents(axes));
  if (size->low > 1) return;
  ey_nest_t rest = {.store = nest.store};
  for (int i = 0; i < nest.axes.count; i++) {
    if (ey_find(&axes, nest.axes.at[i]) < 0)
      ey_append(graph, &rest.axes, nest.axes.at[i]);
    else
      rest.store = ey_substitute_one(graph, rest.store, nest.axes.at[i], ey_int(graph, 0));
  }
  // As the distance between rows, the size would hide that the elements are then neighbours.
  const ey_atom_t *atom = ey_as_atom(size);
  ey_rewriter_t rewriter = ey_rewriter(graph, NULL);
  if (atom && atom->kind == EY_ATOM_SYMBOL) ey_rewriter_bind(&rewriter, size, ey_int(graph, 1));
  rest.store = ey_rewrite(&rewriter, rest.store);
  vector_case_t found = {size, 1, ey_plan_grid(tiling->lowering, tiling->cpu, rest)};
  if (found.grid.tiling.has_vector_reductions) EY_PUSH(graph->arena, *cases, found);
}

static void add_few_rows_case(const ey_tiling_t *tiling, ey_nest_t nest, vector_cases_t *cases) {
  ey_graph_t *graph = tiling->lowering->graph;
  int64_t most = ey_most_dot_rows(tiling->cpu, tiling->sum);
  if (!ey_is_static(ey_product(graph, ey_extents(tiling->steps)))) most = MOST_ROWS_AT_ANY_DEPTH;
  if (tiling->rows.count != 1 || tiling->row_count->low > most) return;
  ey_index_t row = tiling->rows.at[0];
  ey_index_t few = ey_axis(graph, ey_index_min(graph, tiling->row_count, ey_int(graph, most)));
  nest.axes.at[ey_find(&nest.axes, row)] = few;
  nest.store = ey_substitute_one(graph, nest.store, row, few);
  if (!ey_prefers_vector_reductions(graph, tiling->cpu, &nest)) return;
  vector_case_t found = {tiling->row_count, most,
                         ey_plan_grid(tiling->lowering, tiling->cpu, nest)};
  EY_PUSH(graph->arena, *cases, found);
}

// A matrix that is packed at run time should not be, if it only meets a vector.
static vector_cases_t find_vector_cases(const ey_tiling_t *tiling, ey_nest_t nest) {
  vector_cases_t cases = {0};
  if (!tiling->packs_at_run_time || tiling->weights->is_constant || nest.unrolled.count)
    return cases;
  add_dot_case(tiling, nest, (ey_indices_t){1, {nest.axes.at[nest.axes.count - 1]}}, &cases);
  if (ey_can_stream(tiling)) {
    vector_case_t strips = {
        tiling->row_count, 1, {*tiling, .counts = ey_count_strips(tiling)}, true};
    EY_PUSH(tiling->lowering->graph->arena, cases, strips);
  } else {
    add_dot_case(tiling, nest, tiling->rows, &cases);
    add_few_rows_case(tiling, nest, &cases);
  }
  return cases;
}

// `then` if the case applies, and `otherwise` if not.
static ey_index_t if_case(ey_graph_t *graph, const vector_case_t *chosen, ey_index_t then,
                          ey_index_t otherwise) {
  ey_index_t one = ey_int(graph, 1);
  ey_index_t distance = ey_index_max(graph, ey_index_offset(graph, chosen->size, -chosen->most),
                                     ey_index_sub(graph, one, chosen->size));
  ey_index_t differs = ey_index_min(graph, ey_index_max(graph, distance, ey_int(graph, 0)), one);
  return ey_index_add(graph, ey_index_mul(graph, differs, otherwise),
                      ey_index_mul(graph, ey_index_sub(graph, one, differs), then));
}

bool ey_distribute_vector_cases(const ey_grid_t *general, ey_nest_t nest) {
  vector_cases_t cases = find_vector_cases(&general->tiling, nest);
  if (!cases.count) return false;
  ey_lowering_t *lowering = general->tiling.lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t total = ey_product(graph, general->counts);
  for (int i = cases.count - 1; i >= 0; i--) {
    ey_index_t own = ey_product(graph, cases.items[i].grid.counts);
    total = ey_index_max(graph, if_case(graph, &cases.items[i], own, total), ey_int(graph, 0));
  }
  ey_index_t workgroup = ey_lower_workgroup(lowering, total);
  for (int i = 0; i < cases.count; i++) {
    const vector_case_t *chosen = &cases.items[i];
    ey_expr_t applies =
        ey_within(graph, ey_index_offset(graph, chosen->size, -1), ey_int(graph, chosen->most));
    ey_k_if(lowering->kernel, ey_lower(lowering, applies));
    ey_indices_t position = ey_lower_coordinates(lowering, workgroup, chosen->grid.counts);
    if (chosen->has_strips)
      ey_emit_strip(&chosen->grid.tiling, position.at[0], position.at[1]);
    else
      ey_emit_grid(&chosen->grid, position);
    ey_k_else(lowering->kernel);
  }
  ey_emit_grid(general, ey_lower_coordinates(lowering, workgroup, general->counts));
  for (int i = 0; i < cases.count; i++) ey_k_end(lowering->kernel);
  return true;
}
