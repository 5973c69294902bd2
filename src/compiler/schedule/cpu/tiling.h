// How a loop nest is cut into register tiles, in the manner of BLIS.
//
// The last axis gives the columns, which are vectorised. A panel is one register tile's width of
// them, and a block is as many panels as stay in the L2 cache. The rows are the axes along which a
// tile can reuse what it loads, flattened into one. Any other axes are the batch. For a matmul:
//
//   for each block of panels:                    a macro tile is a block by some rows
//     pack its weights, if they were not packed while compiling
//     for each tile of 6 rows:                   6 rows by 2 vectors, with AVX2
//       for each panel in the block:
//         for k: accumulators += broadcast(lhs[row, k]) * weights[panel, k]
//         store the epilogue of the accumulators
#pragma once

#include "compiler/analysis/contraction.h"
#include "compiler/analysis/nest.h"
#include "compiler/kernel/lower.h"
#include "compiler/schedule/cpu/cpu.h"

// The most row tiles in a band.
#define EY_BAND_TILES 44
// Enough independent partial results of a reduction to hide the latency of combining.
#define EY_PARTIAL_VECTORS 4

typedef struct {
  ey_lowering_t *lowering;
  const ey_cpu_t *cpu;
  ey_indices_t batch, rows, unrolled;  // axes
  ey_index_t panel, within;            // axes: the column is panel * width + within
  ey_expr_t store;
  ey_index_t row_count, column_count, row_tiles, panels;
  ey_index_t first_panel, end_panel;  // those that ey_emit_nest runs
  int lanes;                          // 1 if the columns are not vectorised
  bool has_vector_reductions;
  bool has_blocks;  // it sums over blocks of quantised weights, which each tile unpacks
  int tile_rows, tile_vectors, width;
  double tile_cycles;  // an estimate

  // The rest is for a contraction. Its weights are the operand that varies along the columns.
  ey_expr_t sum, weights;
  ey_expr_t packed_weights;  // their load, if tiles read them as they were packed while compiling
  ey_indices_t steps;        // the axes of the sum, after those of any sum over blocks around it
  int64_t block_panels;      // how many panels of weights stay in cache while the rows go by
  bool packs_at_run_time;    // a block's weights are first written to scratch, in the order of use
  bool streams_weights;      // they outweigh the data, so blocks should be the outer loop
  bool has_row_bands;        // both operands may be large: all weights stream past a band of rows
} ey_tiling_t;

// Whether a tile's rows, if it has several, are neighbouring windows and not those of a product.
static inline bool ey_rows_are_windows(const ey_tiling_t *tiling) {
  return !tiling->sum && !tiling->has_vector_reductions;
}

// Some row tiles by some panels, at one batch position.
typedef struct {
  ey_index_t batch;  // a flat position
  ey_index_t first_tile, tile_count;
  ey_index_t first_panel, panel_count;  // no more than a block
} ey_macro_tile_t;

// The operand of a contraction that alone varies along the columns, or NULL.
ey_expr_t ey_column_operand(const ey_contraction_t *contraction, ey_index_t column);
int ey_registers_per_vector(ey_expr_t sum);
ey_tiling_t ey_plan_tiling(ey_lowering_t *lowering, const ey_cpu_t *cpu, ey_nest_t nest);
void ey_emit_macro_tile(const ey_tiling_t *tiling, ey_macro_tile_t macro);
// Runs all of a nest in the current workgroup.
void ey_emit_nest(const ey_tiling_t *tiling);

// Whether a matmul may turn out to have one row, and could then stream its weights (streaming.c).
bool ey_can_stream(const ey_tiling_t *tiling);
// The grid for that case: batch positions by strips of columns.
ey_indices_t ey_count_strips(const ey_tiling_t *tiling);
void ey_emit_strip(const ey_tiling_t *tiling, ey_index_t batch, ey_index_t strip);

// How many of the loads are not contiguous along `axis`, leaving out constants if it `packs` those.
int ey_count_gathers(ey_graph_t *graph, ey_exprs_t loads, ey_index_t axis, bool packs);
// Whether the nest's reductions lie along memory while its columns do not.
bool ey_prefers_vector_reductions(ey_graph_t *graph, const ey_cpu_t *cpu, const ey_nest_t *nest);
// Spreads each reduction over the lanes of up to so many vectors, and combines them at its end.
ey_expr_t ey_vectorize_reductions(ey_lowering_t *lowering, ey_expr_t store, int most_partials);

// Replaces constants inside reductions by copies that lie in the order in which tiles read them.
void ey_pack_constants(ey_tiling_t *tiling);
// Emits the copy of a macro tile's weights to scratch, and gives `store` reading from there.
ey_expr_t ey_pack_at_run_time(const ey_tiling_t *tiling, ey_macro_tile_t macro, ey_expr_t store);
// Emits the copy of all the weights of a nest without a batch, so that its tiles need pack nothing.
void ey_pack_ahead(ey_tiling_t *tiling);
void ey_append_used(ey_graph_t *graph, ey_indices_t *used, ey_indices_t axes, ey_expr_t expr);
// Whether the column given by `panel` and `within` lies before the end.
ey_expr_t ey_column_exists(const ey_tiling_t *tiling);
