// Few rows are streamed. For the rest, tiles are planned at every doubling of the rows. Each kernel
// takes time to compile, so a plan then serves for as many doublings as it stays near the best.
#include "compiler/schedule/gpu/matmul/row_ranges.h"

#define FEWEST_TILED_ROWS 64
// Beyond this many rows, the device is full whatever the tiles are.
#define MANY_ROWS 65536
// How many times the best plan's cycles a shared one may take.
#define TOLERANCE 1.25

ey_matmul_t ey_within_range(const ey_matmul_t *matmul, ey_row_range_t range) {
  ey_matmul_t own = range.is_streamed ? *matmul : ey_with_opaque_unit(matmul);
  own.usual_rows = range.usual;
  own.most_rows = range.most;
  return own;
}

// Adds nothing if the rows cannot be in the range.
static void add_range(const ey_matmul_t *matmul, ey_row_ranges_t *ranges, ey_row_range_t range) {
  ey_index_t rows = ey_extent(matmul->lhs.row);
  range.most = EY_MIN(range.most, rows->high);
  if (range.most < ey_least_positive(rows) ||
      (ranges->count && ranges->items[ranges->count - 1].most >= range.most))
    return;
  range.usual = EY_MAX(EY_MIN(range.usual, range.most), ey_least_positive(rows));
  ey_matmul_t own = ey_within_range(matmul, range);
  if (!range.is_streamed) range.plan = ey_plan_tiles(&own);
  range.is_streamed = !range.plan.shape.rows;
  EY_PUSH(matmul->threads->graph->arena, *ranges, range);
}

static ey_row_ranges_t plan_samples(const ey_matmul_t *matmul) {
  ey_row_ranges_t samples = {0};
  int64_t rows = ey_least_positive(ey_extent(matmul->lhs.row));
  while (rows < FEWEST_TILED_ROWS) rows *= 2;
  add_range(matmul, &samples, (ey_row_range_t){rows, rows});
  for (rows *= 2; rows < MANY_ROWS; rows *= 2)
    add_range(matmul, &samples, (ey_row_range_t){rows + rows / 2, rows});
  add_range(matmul, &samples, (ey_row_range_t){INT64_MAX, rows});
  return samples;
}

static bool serves(const ey_matmul_t *matmul, ey_row_range_t sample, ey_row_range_t candidate) {
  if (sample.is_streamed || candidate.is_streamed)
    return sample.is_streamed == candidate.is_streamed;
  ey_matmul_t own = ey_within_range(matmul, sample);
  return ey_estimate_tiles(&own, candidate.plan) <=
         TOLERANCE * ey_estimate_tiles(&own, sample.plan);
}

// Of the samples' plans, the one that serves the most from `*first` on. Moves that past them.
static ey_row_range_t cover_samples(const ey_matmul_t *matmul, ey_row_ranges_t samples,
                                    int *first) {
  ey_row_range_t best = samples.items[*first];
  int best_end = *first + 1;
  for (int i = *first; i < samples.count; i++) {
    int end = *first;
    while (end < samples.count && serves(matmul, samples.items[end], samples.items[i])) end++;
    if (end <= i || end < best_end) continue;
    best = samples.items[i];
    best_end = end;
  }
  best.most = samples.items[best_end - 1].most;
  *first = best_end;
  return best;
}

static void add_tiled_ranges(const ey_matmul_t *matmul, ey_row_ranges_t *ranges) {
  ey_row_ranges_t samples = plan_samples(matmul);
  for (int first = 0; first < samples.count;) {
    ey_row_range_t range = cover_samples(matmul, samples, &first);
    if (!ranges->count || ranges->items[ranges->count - 1].most < range.most)
      EY_PUSH(matmul->threads->graph->arena, *ranges, range);
  }
}

static void add_streamed_ranges(const ey_matmul_t *matmul, ey_row_ranges_t *ranges, int most) {
  bool has_unit = ey_uses_matrix_unit(matmul);
  add_range(matmul, ranges, (ey_row_range_t){has_unit ? matmul->unit->n : most, 1, true});
  // A tile would dequantise its weights through shared memory, and for few rows that dominates.
  if (has_unit && matmul->rhs.stored_bits <= 8)
    add_range(matmul, ranges, (ey_row_range_t){2 * (int64_t)most, most, true});
}

// Weights may meet any number of rows, from one token to a batch of prompts. Attention's operands
// seldom do, and are not worth the time to compile several kernels.
ey_row_ranges_t ey_choose_row_ranges(const ey_matmul_t *matmul) {
  ey_index_t rows = ey_extent(matmul->lhs.row);
  bool is_known = ey_is_static(rows);
  int streamed = is_known || !ey_reads_window(matmul) ? ey_max_streaming_rows(matmul) : 0;
  ey_row_ranges_t ranges = {0};
  if (is_known || !matmul->rhs.value->is_constant) {
    add_range(matmul, &ranges, (ey_row_range_t){streamed, is_known ? rows->constant : 1, true});
    add_range(matmul, &ranges, (ey_row_range_t){INT64_MAX, matmul->usual_rows});
    return ranges;
  }
  if (streamed) add_streamed_ranges(matmul, &ranges, streamed);
  add_tiled_ranges(matmul, &ranges);
  return ranges;
}
