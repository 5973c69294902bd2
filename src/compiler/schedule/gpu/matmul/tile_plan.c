// Chooses a tiled matmul's shape, its number of stages, and how many workgroups split K.
//
// It tries each shape that the unit offers with each split, and takes the fewest estimated cycles.
// Large tiles load less for each multiply-add; small tiles and splits keep more compute units busy.
// Then it tries the shapes of a persistent kernel, which starts more slowly but hides its
// epilogues.
#include <math.h>

#include "compiler/schedule/gpu/matmul/producers.h"

#define MIN_SPLIT_K_TILES 2
#define MAX_RING_STAGES 8
#define MAX_WIDE_LINES 128
#define SCATTERED_STORE_CYCLES 1
#define SMALL_TILE 4096
#define SHARED_BYTES_PER_CYCLE 128

static double count_of(ey_index_t total, int run) {
  return (double)ey_ceil_div(EY_MAX(ey_estimate(total), 1), run);
}

static bool is_widened(const ey_operand_t *operand) {
  return operand->stored_bits < ey_dtype_bits(operand->value->dtype);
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
  // An opaque unit gains more from room for further workgroups.
  if (matmul->unit->kind == EY_UNIT_OPAQUE) useful = 1;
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
  int64_t result_bytes = ey_accumulator_bytes(matmul, shape.rows, shape.columns, 1);
  // An opaque unit can store its accumulators in bands, and makes do with one stage. So do plain
  // threads, rather than have a tiny tile.
  bool makes_do = matmul->unit->kind == EY_UNIT_OPAQUE ||
                  (!ey_uses_matrix_unit(matmul) && shape.rows * shape.columns <= SMALL_TILE);
  int64_t needed = makes_do ? stage_bytes : EY_MAX(2 * stage_bytes, result_bytes);
  // Threads that dequantise take several chunks each, and so a power of two of the lines.
  if ((shape.rows & (shape.rows - 1) && is_widened(&matmul->lhs)) ||
      (shape.columns & (shape.columns - 1) && is_widened(&matmul->rhs)))
    return false;
  int words = shape.rows * shape.columns * ey_dtype_bits(matmul->sum->dtype) / 32;
  if (words > gpu->tuning.accumulators || shape.threads > gpu->max_threads ||
      needed > gpu->shared_bytes)
    return false;
  plan->stages = choose_stages(matmul, *plan, stage_bytes);
  bool two_fit = 2 * EY_MAX(plan->stages * stage_bytes, result_bytes) <= gpu->shared_bytes &&
                 2 * words <= gpu->tuning.accumulators;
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
  if (is_widened(&matmul->rhs)) loading += shape.columns * k / tuning->elements_dequantised;
  return EY_MAX(EY_MAX(multiplying, loading), ey_uses_wgmma(matmul) ? shared_cycles(shape) : 0);
}

// Crowded workgroups load faster only for short whiles. That ranks plain kernels best, but beside a
// persistent one they must count as having the `steady_rate`.
static double estimate_cycles(const ey_matmul_t *matmul, ey_tile_plan_t plan, bool steady_rate) {
  const ey_gpu_t *gpu = matmul->threads->gpu;
  const ey_gpu_tuning_t *tuning = &gpu->tuning;
  double waves = count_workgroups(matmul, plan) / gpu->compute_units;
  // Code for an opaque unit runs on devices of every size, so its waves may end anywhere.
  waves = matmul->unit->kind == EY_UNIT_OPAQUE ? EY_MAX(waves, 1) : ceil(waves);
  bool is_alone = waves == 1 || plan.resident_workgroups == 1;
  double loop =
      count_k_tiles(matmul, plan) * k_tile_cycles(matmul, plan.shape, is_alone || steady_rate);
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

// A cluster needs neighbouring compute units, so a split pays only within a single wave.
static bool can_split(const ey_matmul_t *matmul, ey_tile_plan_t plan) {
  const ey_gpu_t *gpu = matmul->threads->gpu;
  int units = plan.splits > 2 ? gpu->units_in_clusters : gpu->compute_units;
  return count_k_tiles(matmul, plan) >= MIN_SPLIT_K_TILES &&
         count_workgroups(matmul, plan) <= units;
}

static ey_tile_plan_t plan_plain(const ey_matmul_t *matmul) {
  const ey_gpu_t *gpu = matmul->threads->gpu;
  int max_splits = ey_is_static(matmul->k_size) ? gpu->max_cluster_size : 1;
  ey_tile_plan_t best = {0};
  for (const ey_tile_shape_t *shape = matmul->unit->tiles; shape->rows; shape++)
    for (int splits = 1; splits <= EY_MAX(max_splits, 1); splits += splits < 4 ? 1 : 2) {
      ey_tile_plan_t plan = {*shape, .splits = splits};
      if (splits > 1 && !can_split(matmul, plan)) break;
      if (complete(matmul, &plan) && (!best.shape.rows || estimate_cycles(matmul, plan, false) <
                                                              estimate_cycles(matmul, best, false)))
        best = plan;
    }
  return best;
}

// ---- Persistent kernels ----

// A warpgroup's epilogue waits for memory once for each band, and longer if it reads more than a
// bias. Results that are stored one by one fill only a part of each sector that they touch.
static double persistent_epilogue_cycles(const ey_matmul_t *matmul, ey_tile_shape_t shape) {
  ey_graph_t *graph = matmul->threads->graph;
  const ey_gpu_tuning_t *tuning = &matmul->threads->gpu->tuning;
  ey_exprs_t loads = ey_parts_of_kind(graph, matmul->store, EY_EXPR_LOAD);
  double wait = tuning->band_cycles, results = shape.rows * shape.columns;
  for (int i = 0; i < loads.count; i++)
    if (ey_expr_uses(loads.items[i], matmul->lhs.row)) wait = 3 * tuning->band_cycles;
  double bands = ceil((double)shape.columns / EY_BAND_COLUMNS) * shape.rows / EY_WARPGROUP_ROWS *
                 EY_WARPGROUP_THREADS / shape.threads;
  double scattering = ey_widest_store(matmul) == 1 ? results * SCATTERED_STORE_CYCLES : 0;
  return bands * wait + scattering +
         results * (ey_expr_cost(graph, matmul->store) - loads.count) / tuning->operations;
}

static double estimate_persistent_cycles(const ey_matmul_t *matmul, ey_tile_plan_t plan) {
  const ey_gpu_t *gpu = matmul->threads->gpu;
  double rounds = ceil(count_workgroups(matmul, plan) / gpu->compute_units);
  double loop = count_k_tiles(matmul, plan) * k_tile_cycles(matmul, plan.shape, true);
  double epilogue = persistent_epilogue_cycles(matmul, plan.shape);
  // Warpgroups that take turns hide one's epilogue behind the other's loop.
  double round = plan.shape.threads < EY_CONSUMER_THREADS ? EY_MAX(loop, (loop + epilogue) / 2)
                                                          : loop + epilogue;
  return 2 * gpu->tuning.start_cycles + (rounds - 1) * round + loop + epilogue;
}

// Producers have too few threads to dequantise, and too few registers to gather.
static bool suits_producers(const ey_matmul_t *matmul) {
  return matmul->unit->persistent_tiles && !is_widened(&matmul->lhs) && !is_widened(&matmul->rhs) &&
         ey_comes_in_chunks(matmul, &matmul->lhs) && ey_comes_in_chunks(matmul, &matmul->rhs);
}

// A producer keeps each of its lines' positions in registers. Those that depend on unknown sizes
// take 64 bits, and too many would spill.
static bool would_spill(const ey_matmul_t *matmul, ey_tile_shape_t shape) {
  return shape.rows > MAX_WIDE_LINES && !ey_is_static(ey_extent(matmul->lhs.row)) &&
         ey_reads_window(matmul);
}

double ey_estimate_tiles(const ey_matmul_t *matmul, ey_tile_plan_t plan) {
  if (plan.is_persistent) return estimate_persistent_cycles(matmul, plan);
  return estimate_cycles(matmul, plan, suits_producers(matmul));
}

ey_tile_plan_t ey_plan_tiles(const ey_matmul_t *matmul) {
  const ey_gpu_t *gpu = matmul->threads->gpu;
  ey_tile_plan_t best = plan_plain(matmul);
  if (!suits_producers(matmul)) return best;
  double least = estimate_cycles(matmul, best, true);
  for (const ey_tile_shape_t *shape = matmul->unit->persistent_tiles; shape->rows; shape++) {
    int64_t stage_bytes = (int64_t)(shape->rows + shape->columns) * shape->k_bytes;
    int64_t stages = EY_MIN((gpu->shared_bytes - EY_MBARRIER_BYTES) / stage_bytes, MAX_RING_STAGES);
    ey_tile_plan_t plan = {*shape, (int)stages, .splits = 1, .is_persistent = true};
    double cycles = estimate_persistent_cycles(matmul, plan);
    if (cycles >= least || would_spill(matmul, *shape)) continue;
    best = plan;
    least = cycles;
  }
  return best;
}
