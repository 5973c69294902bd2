#include "compiler/schedule/cpu/row_updates.h"

#define UNROLLED_VECTORS 4

typedef struct {
  ey_lowering_t *lowering;
  ey_exprs_t stores;
  ey_index_t column;
  bool is_scan;
} row_t;

// Emits `count` vectors from `first_column` on.
static void emit_vectors(const row_t *row, ey_index_t first_column, int count, bool is_masked) {
  ey_lowering_t *lowering = row->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t column = ey_index_add(graph, first_column, lowering->lane);
  ey_expr_t exists = ey_at_most(graph, ey_index_offset(graph, column, 1), ey_extent(row->column));
  ey_expr_t *stores = EY_NEW_ARRAY(graph->arena, ey_expr_t, row->stores.count);
  for (int vector = 0; vector < count; vector++) {
    for (int i = 0; i < row->stores.count; i++) {
      stores[i] = ey_substitute_one(graph, row->stores.items[i], row->column, column);
      if (is_masked) stores[i] = ey_mask_accesses(graph, stores[i], lowering->lane, exists);
    }
    ey_lower_stores(lowering, stores, row->stores.count, true);
    column = ey_index_offset(graph, column, lowering->kernel->lanes);
  }
}

// Emits a loop over as many runs of `count` vectors as fit in `length`, and gives where it ends.
static ey_index_t emit_runs(const row_t *row, ey_index_t start, ey_index_t length, int count) {
  ey_graph_t *graph = row->lowering->graph;
  ey_index_t size = ey_int(graph, (int64_t)count * row->lowering->kernel->lanes);
  ey_index_t runs = ey_index_div(graph, length, size);
  if (ey_is_int(runs, 0)) return start;
  ey_index_t run = ey_lower_loop(row->lowering, runs);
  emit_vectors(row, ey_index_add(graph, start, ey_index_mul(graph, run, size)), count, false);
  ey_lower_end_loop(row->lowering, run);
  return ey_index_add(graph, start, ey_index_mul(graph, runs, size));
}

// A masked load could not take what the step before has just stored, and would wait for the cache.
static void emit_scalars(const row_t *row, ey_index_t start, ey_index_t count) {
  ey_graph_t *graph = row->lowering->graph;
  ey_index_t counter = ey_lower_loop(row->lowering, count);
  ey_expr_t store = ey_substitute_one(graph, row->stores.items[0], row->column,
                                      ey_index_add(graph, start, counter));
  ey_lower_stores(row->lowering, &store, 1, true);
  ey_lower_end_loop(row->lowering, counter);
}

static void emit_strip(const row_t *row, ey_index_t strip) {
  ey_lowering_t *lowering = row->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t columns = ey_extent(row->column), lanes = ey_int(graph, lowering->kernel->lanes);
  ey_index_t at = ey_index_scale(graph, strip, EY_STRIP_COLUMNS);
  ey_index_t end = ey_index_min(graph, ey_index_offset(graph, at, EY_STRIP_COLUMNS), columns);
  at = emit_runs(row, at, ey_index_sub(graph, end, at), UNROLLED_VECTORS);
  at = emit_runs(row, at, ey_index_sub(graph, end, at), 1);
  if (ey_is_int(ey_index_mod(graph, columns, lanes), 0)) return;
  if (row->is_scan) {
    emit_scalars(row, at, ey_index_sub(graph, end, at));
    return;
  }
  ey_expr_t has_tail = ey_at_most(graph, ey_index_offset(graph, at, 1), end);
  ey_lower_if(lowering, has_tail);
  emit_vectors(row, at, 1, true);
  ey_lower_end_if(lowering, has_tail);
}

void ey_emit_strip_of_step(ey_lowering_t *lowering, ey_exprs_t stores, ey_index_t column,
                           ey_index_t strip, bool is_scan) {
  ey_lower_invariant_loads(lowering, stores.items, stores.count);
  emit_strip(&(row_t){lowering, stores, column, is_scan}, strip);
}
