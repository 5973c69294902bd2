// Chooses a tiled matmul's shape, its number of stages, and how many workgroups split K.
//
// It tries each shape that the unit offers with each split, and takes the fewest estimated cycles.
// Large tiles load less for each multiply-add; small tiles and splits keep more compute units busy.
#include <math.h>

#include "compiler/schedule/gpu/matmul/tiles.h"

#define MIN_SPLIT_K_TILES 2
#define SMALL_TILE 4096
#define SHARED_BYTES_PER_CYCLE 128

static double count_of(ey_index_t total, int run) {
  return (double)ey_ceil_div(EY_MAX(ey_estimate(total), 1), run);
}

static double count_workgroups(const ey_matmul_t *matmul, ey_tile_plan_t plan) {
  return count_of(ey_extent(matmul->batch), 1) *
         (double)ey_ceil_div(matmul->usual_rows, plan.shape.rows) *
         count_of(ey_extent(matmul->rhs.row), plan.shape.columns) * plan.splits;
}

static double count_k_tiles(const ey_matmul_t *matmul, ey_tile_plan_t plan) {
  return ceil(count_of(matmul->k_size, ey_elements_in(matmul, plan.shape.k_bytes)) / plan.splits);
}

// Two workgroups on a compute unit hide each other's prologue and epilogue. So the stages keep to
// half of shared memory if that still holds enough of them.
static int choose_stages(const ey_matmul_t *matmul, ey_tile_plan_t plan, int64_t stage_bytes) {
  const ey_gpu_t *gpu = matmul->threads->gpu;
  bool is_crowded = count_workgroups(matmul, plan) > gpu->compute_units;
  int64_t stages = gpu->shared_bytes / 2 / stage_bytes;
  if (stages < (is_crowded ? 3 : 4)) stages = gpu->shared_bytes / stage_bytes;
  int useful = is_crowded ? gpu->tuning.crowded_stages : gpu->tuning.max_stages;
  // Without asynchronous copies, more than two stages gain nothing.
  if (!gpu->has_asynchronous_copies) useful = 2;
  if (ey_is_static(matmul->k_size))
    stages = EY_MIN(stages, (int64_t)count_k_tiles(matmul, plan) + 1);
  return (int)EY_MIN(stages, useful);
}

// Fills in the rest of a plan. False if the device cannot run it.
static bool complete(const ey_matmul_t *matmul, ey_tile_plan_t *plan) {
  const ey_gpu_t *gpu = matmul->threads->gpu;
  ey_tile_shape_t shape = plan->shape;
  int64_t stage_bytes =
      (int64_t)(shape.rows + shape.columns) * ey_pitch_bytes(matmul, shape.k_bytes);
  int64_t result_bytes = ey_accumulator_bytes(shape.rows, shape.columns, 1);
  // An opaque unit can store its accumulators in bands, and makes do with one stage. So do plain
  // threads, rather than have a tiny tile.
  bool makes_do = matmul->unit->kind == EY_UNIT_OPAQUE ||
                  (!ey_uses_matrix_unit(matmul) && shape.rows * shape.columns <= SMALL_TILE);
  int64_t needed = makes_do ? stage_bytes : EY_MAX(2 * stage_bytes, result_bytes);
  // Threads that dequantise take several chunks each, and so a power of two of the lines.
  if (shape.columns & (shape.columns - 1) &&
      matmul->rhs.stored_bits < ey_dtype_bits(matmul->rhs.value->dtype))
    return false;
  if (shape.threads > gpu->max_threads || needed > gpu->shared_bytes) return false;
  plan->stages = choose_stages(matmul, *plan, stage_bytes);
  bool two_fit = 2 * EY_MAX(plan->stages * stage_bytes, result_bytes) <= gpu->shared_bytes &&
                 2 * shape.rows * shape.columns <= gpu->tuning.accumulators;
  // With one stage a workgroup idles while it loads, so it counts on a second beside it.
  plan->resident_workgroups = two_fit || plan->stages == 1 ? 2 : 1;
  return true;
}

// Both tiles are written to shared memory and read, the RHS's once by each warpgroup.
static double shared_cycles(ey_tile_shape_t shape) {
  int lines = 2 * shape.rows + (1 + shape.rows / EY_WARPGROUP_ROWS) * shape.columns;
  return lines * shape.k_bytes / (double)SHARED_BYTES_PER_CYCLE;
}

// The cycles for one tile of K, in which loading and multiplying overlap.
static double k_tile_cycles(const ey_matmul_t *matmul, ey_tile_shape_t shape, bool is_alone) {
  const ey_gpu_tuning_t *tuning = &matmul->threads->gpu->tuning;
  double k = ey_elements_in(matmul, shape.k_bytes), products = shape.rows * shape.columns * k;
  // Plain threads also wait for shared memory, the more so in a small tile.
  double multiplying = ey_uses_matrix_unit(matmul) ? products / matmul->unit->multiply_adds
                                                   : products / tuning->multiply_adds +
                                                         (shape.rows + shape.columns) * k / 8;
  double bytes =
      (shape.rows * matmul->lhs.stored_bits + shape.columns * matmul->rhs.stored_bits) * k / 8;
  double loading = bytes / (is_alone ? tuning->bytes_loaded_alone : tuning->bytes_loaded);
  if (matmul->rhs.stored_bits < ey_dtype_bits(matmul->rhs.value->dtype))
    loading += shape.columns * k / tuning->elements_dequantised;
  return EY_MAX(EY_MAX(multiplying, loading), ey_uses_wgmma(matmul) ? shared_cycles(shape) : 0);
}

static double estimate_cycles(const ey_matmul_t *matmul, ey_tile_plan_t plan) {
  const ey_gpu_t *gpu = matmul->threads->gpu;
  const ey_gpu_tuning_t *tuning = &gpu->tuning;
  double waves = ceil(count_workgroups(matmul, plan) / gpu->compute_units);
  bool is_alone = waves == 1 || plan.resident_workgroups == 1;
  double loop = count_k_tiles(matmul, plan) * k_tile_cycles(matmul, plan.shape, is_alone);
  double results = plan.shape.rows * plan.shape.columns;
  double store_cost = ey_expr_cost(matmul->threads->graph, matmul->store);
  double epilogue =
      results / plan.splits * (1 / tuning->results_stored + store_cost / tuning->operations);
  // One workgroup's epilogue mostly hides behind another's loop.
  double hidden = is_alone ? 0 : EY_MIN(loop, epilogue) * 2 / 3;
  double latency =
      tuning->start_cycles + (plan.splits > 1 ? results / tuning->results_exchanged : 0);
  return waves * (loop + epilogue - hidden) + ceil(waves / plan.resident_workgroups) * latency;
}

bool ey_is_same_plan(ey_tile_plan_t first, ey_tile_plan_t second) {
  return first.shape.rows == second.shape.rows && first.shape.columns == second.shape.columns &&
         first.splits == second.splits;
}

ey_tile_plan_t ey_plan_tiles(const ey_matmul_t *matmul) {
  const ey_gpu_t *gpu = matmul->threads->gpu;
  int max_splits = ey_is_static(matmul->k_size) ? gpu->max_cluster_size : 1;
  ey_tile_plan_t best = {0};
  for (const ey_tile_shape_t *shape = matmul->unit->tiles; shape->rows; shape++)
    for (int splits = 1; splits <= EY_MAX(max_splits, 1); splits *= 2) {
      ey_tile_plan_t plan = {*shape, .splits = splits};
      // A cluster needs neighbouring compute units, so a split pays only within a single wave.
      if (splits > 1 && (count_k_tiles(matmul, plan) < MIN_SPLIT_K_TILES ||
                         count_workgroups(matmul, plan) > gpu->compute_units))
        break;
      if (complete(matmul, &plan) &&
          (!best.shape.rows || estimate_cycles(matmul, plan) < estimate_cycles(matmul, best)))
        best = plan;
    }
  return best;
}
