#include "compiler/schedule/cpu/grid.h"

// A block of weights must be used by this many row tiles, to repay fetching or packing it.
#define TILES_PER_BLOCK 10
#define SEVERAL 4

// A count that is several for each unit of one unknown size, as an image's tiles are for its batch,
// is planned for a size of 1. Any other is estimated.
static int64_t planned_count(ey_graph_t *graph, ey_index_t count) {
  ey_expr_t expr = ey_from_index(graph, count);
  ey_atoms_t atoms = ey_expr_atoms(graph, &expr, 1);
  ey_rewriter_t rewriter = ey_rewriter(graph, NULL);
  for (int i = 0, symbols = 0; i < atoms.count; i++)
    if (atoms.items[i]->kind == EY_ATOM_SYMBOL && !symbols++)
      ey_rewriter_bind(&rewriter, atoms.items[i]->index, ey_int(graph, 1));
  ey_index_t least = ey_rewrite_index(&rewriter, count);
  return ey_is_static(least) && least->constant >= SEVERAL ? least->constant : ey_estimate(count);
}

ey_runs_t ey_split_evenly(ey_graph_t *graph, ey_index_t total, double wanted) {
  int64_t size = (int64_t)EY_MAX(EY_MIN(wanted, (double)EY_MIN(total->high, EY_MAX_SIZE)), 1);
  int64_t planned = planned_count(graph, total);
  bool is_known = ey_is_static(total) || (planned != ey_estimate(total) && planned > size);
  if (is_known && planned > 0) size = ey_ceil_div(planned, ey_ceil_div(planned, size));
  return (ey_runs_t){total, ey_int(graph, size),
                     ey_index_ceil_div(graph, total, ey_int(graph, size))};
}

ey_index_t ey_start_of_run(ey_graph_t *graph, ey_runs_t split, ey_index_t run) {
  return ey_index_mul(graph, run, split.size);
}

ey_index_t ey_length_of_run(ey_graph_t *graph, ey_runs_t split, ey_index_t run) {
  if (ey_is_int(ey_index_mod(graph, split.total, split.size), 0)) return split.size;
  return ey_index_min(graph, split.size,
                      ey_index_sub(graph, split.total, ey_start_of_run(graph, split, run)));
}

double ey_workgroup_cycles(const ey_cpu_tuning_t *tuning, double total_cycles) {
  double least = tuning->least_workgroup_cycles;
  if (total_cycles < 2 * least) return 2 * least;
  return EY_MIN(EY_MAX(total_cycles / tuning->wanted_workgroups, least),
                tuning->most_workgroup_cycles);
}

ey_grid_t ey_plan_grid(ey_lowering_t *lowering, const ey_cpu_t *cpu, ey_nest_t nest) {
  ey_graph_t *graph = lowering->graph;
  const ey_transpose_t *transpose = ey_plan_transpose(lowering, &nest);
  if (transpose) return (ey_grid_t){.counts = transpose->counts, .transpose = transpose};
  ey_tiling_t tiling = ey_plan_tiling(lowering, cpu, nest);
  ey_index_t batch_count = ey_product(graph, ey_extents(tiling.batch));
  ey_index_t row_tiles = ey_index_mul(graph, batch_count, tiling.row_tiles);
  double tiles = (double)planned_count(graph, row_tiles) * (double)ey_estimate(tiling.panels);
  double room = ey_workgroup_cycles(cpu->tuning, tiles * tiling.tile_cycles) / tiling.tile_cycles;

  ey_runs_t panels = ey_split_evenly(graph, tiling.panels, room);
  if (tiling.sum) {
    panels.size = ey_int(graph, tiling.block_panels);
    panels.count = ey_index_ceil_div(graph, panels.total, panels.size);
  }
  room /= (double)EY_MAX(EY_MIN(panels.size->constant, ey_estimate(tiling.panels)), 1);
  bool revisits_weights = tiling.sum && !tiling.streams_weights && !ey_is_int(panels.count, 1);
  if (tiling.packs_at_run_time || revisits_weights) room = EY_MAX(room, TILES_PER_BLOCK);
  if (tiling.packs_at_run_time && ey_estimate(panels.count) * ey_estimate(batch_count) >= 8)
    room *= 4;
  if (tiling.has_row_bands) room = EY_BAND_TILES;
  ey_runs_t rows = ey_split_evenly(graph, tiling.row_tiles, room);
  room /= (double)EY_MAX(ey_estimate(tiling.row_tiles), 1);
  ey_runs_t batches =
      ey_split_evenly(graph, batch_count, room / (double)EY_MAX(ey_estimate(panels.count), 1));

  int at_panels = tiling.streams_weights && !tiling.has_row_bands ? 1 : 2, at_rows = 3 - at_panels;
  ey_indices_t counts = {3, {batches.count}};
  counts.at[at_panels] = panels.count;
  counts.at[at_rows] = rows.count;
  return (ey_grid_t){tiling, batches, rows, panels, at_rows, at_panels, counts};
}

void ey_emit_grid(const ey_grid_t *grid, ey_indices_t runs) {
  ey_lowering_t *lowering = grid->tiling.lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t rows = runs.at[grid->at_rows], panels = runs.at[grid->at_panels];
  ey_index_t counter = ey_lower_loop(lowering, ey_length_of_run(graph, grid->batches, runs.at[0]));
  ey_emit_macro_tile(
      &grid->tiling,
      (ey_macro_tile_t){
          ey_index_add(graph, ey_start_of_run(graph, grid->batches, runs.at[0]), counter),
          ey_start_of_run(graph, grid->rows, rows), ey_length_of_run(graph, grid->rows, rows),
          ey_start_of_run(graph, grid->panels, panels),
          ey_length_of_run(graph, grid->panels, panels)});
  ey_lower_end_loop(lowering, counter);
}
