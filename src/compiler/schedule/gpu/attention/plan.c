// Chooses the tiles of flash attention (flash.h). If the sizes are not known, it builds a kernel
// for each way that may suit them:
//
//   few blocks of queries         a cluster splits the keys
//   many long rows, with wgmma    larger tiles, and a loop that overlaps its steps
//   otherwise                     64 queries to a workgroup
#include <math.h>

#include "compiler/schedule/gpu/attention/flash.h"

#define QUERIES 64
#define MIN_HEAD 8
#define MAX_COLUMNS 128
#define MAX_RESIDENT_K 256
// Taking a head in parts repeats work. Up to this many scores, it is better to store them.
#define MAX_STORED_SCORES (1 << 20)
// Fewer keys than this repay neither a cluster's barriers nor the ends of an overlapped loop.
#define MANY_KEYS 256

static int64_t tile_bytes(const ey_flash_t *flash) {
  int64_t stage = (int64_t)flash->lines * flash->keys + flash->keys / flash->line * flash->columns;
  int64_t tiles =
      ((flash->lines + !flash->is_chained) * (int64_t)flash->rows + flash->stages * stage) *
      ey_pitch_bytes(&flash->nest.scores, EY_LINE_BYTES);
  return EY_MAX(tiles, ey_accumulator_bytes(&flash->nest.result, flash->rows, flash->columns, 1)) +
         (int64_t)flash->thread_count * 4 + (flash->splits > 1 ? flash->rows * 8 : 0) +
         (flash->has_producers ? EY_MBARRIER_BYTES : 0);
}

static bool is_head_size(ey_index_t size, int most) {
  return ey_is_static(size) && size->constant >= MIN_HEAD && size->constant <= most;
}

static bool fits(const ey_flash_t *flash) {
  return tile_bytes(flash) <= flash->threads->gpu->shared_bytes;
}

// Tiles that hold whole queries and keys. False if there are none.
static bool plan_resident_k(ey_flash_t *flash) {
  const ey_matmul_t *scores = &flash->nest.scores;
  if (!is_head_size(scores->k_size, MAX_RESIDENT_K)) return false;
  flash->lines = (int)ey_ceil_div(scores->k_size->constant, flash->line);
  flash->stages = flash->threads->gpu->has_asynchronous_copies ? 2 : 1;
  if (!fits(flash)) flash->stages = 1;
  if (!fits(flash) && !ey_uses_matrix_unit(scores)) flash->rows /= 2;
  return fits(flash);
}

static bool plan_streamed_k(ey_flash_t *flash) {
  flash->streams_k = true;
  flash->lines = flash->stages = 1;
  while (!fits(flash) && flash->columns > flash->keys) flash->columns /= 2;
  return fits(flash);
}

static bool plan_tiles(ey_flash_t *flash) {
  const ey_matmul_t *scores = &flash->nest.scores, *result = &flash->nest.result;
  ey_index_t width = ey_extent(result->rhs.row);
  flash->rows = QUERIES;
  flash->keys = flash->line = ey_elements_in(scores, EY_LINE_BYTES);
  flash->columns = ey_power_of_two((double)EY_MAX(ey_estimate(width), flash->keys), MAX_COLUMNS);
  double max_scores = (double)ey_extent(scores->lhs.row)->high * (double)result->k_size->high;
  // Flash attention cannot use an opaque unit, and separate matmuls can.
  bool has_opaque_unit =
      !ey_uses_matrix_unit(scores) && ey_with_opaque_unit(scores).unit != scores->unit;
  if (max_scores <= MAX_STORED_SCORES)
    return !has_opaque_unit && is_head_size(width, MAX_COLUMNS) && plan_resident_k(flash);
  return plan_resident_k(flash) || plan_streamed_k(flash);
}

// A mask with finite scores has a workgroup go back over tiles that it has skipped.
static bool can_split(const ey_flash_t *flash) {
  return flash->threads->gpu->max_cluster_size > 1 && !isfinite(flash->nest.mask.hidden_score) &&
         flash->nest.result.k_size->high > MANY_KEYS;
}

static bool plan(ey_threads_t *threads, ey_node_t *node, ey_flash_t *flash) {
  ey_graph_t *graph = threads->graph;
  const ey_gpu_t *gpu = threads->gpu;
  ey_matmul_t *scores = &flash->nest.scores, *result = &flash->nest.result;
  *flash = (ey_flash_t){.threads = threads, .splits = 1};
  if (node->kind != EY_NODE_COMPUTE || !ey_body(node)->has_loop ||
      ey_dtype_is_packed(node->dtype) || !ey_match_attention(threads, node, &flash->nest))
    return false;
  ey_prepare_operands(scores);
  ey_dtype_t dtype = scores->lhs.value->dtype;
  result->lhs.value = ey_cast(graph, ey_accumulator(graph, dtype), EY_F32);
  ey_prepare_operands(result);
  result->most_rows = INT64_MAX;
  // Streaming matmuls split the keys among threads, which suits a few queries unless a cluster can.
  bool has_few_rows = ey_extent(scores->lhs.row)->high <= ey_max_streaming_rows(scores);
  if (result->unit != scores->unit ||
      (has_few_rows && !(can_split(flash) && ey_uses_matrix_unit(scores))))
    return false;
  flash->thread_count =
      scores->unit->lanes * (ey_uses_matrix_unit(scores) ? QUERIES / scores->unit->m : 1);
  flash->is_chained = ey_can_chain(scores->unit);
  return flash->thread_count <= gpu->max_threads && plan_tiles(flash);
}

ey_nodes_t ey_attention_stages(ey_graph_t *graph, const ey_gpu_t *gpu, ey_node_t *node) {
  ey_flash_t flash;
  bool is_attention = plan(&(ey_threads_t){graph, gpu}, node, &flash);
  return is_attention ? flash.nest.stages : (ey_nodes_t){0};
}

// ---- The alternatives ----

static ey_index_t count_blocks(const ey_flash_t *flash) {
  ey_graph_t *graph = flash->threads->graph;
  const ey_matmul_t *result = &flash->nest.result;
  return ey_index_mul(graph, ey_extent(result->batch),
                      ey_count_runs(graph, ey_extent(result->lhs.row), flash->rows));
}

// Each of these changes the plan, and gives 1 at the sizes for which that is better.
static ey_index_t plan_split(ey_flash_t *flash) {
  ey_graph_t *graph = flash->threads->graph;
  const ey_gpu_t *gpu = flash->threads->gpu;
  ey_index_t blocks = count_blocks(flash);
  double tiles = (double)flash->nest.result.k_size->high / flash->keys;
  double wanted = EY_MIN(gpu->compute_units / (double)EY_MAX(blocks->low, 1), tiles / 2);
  flash->splits = ey_power_of_two(wanted, gpu->max_cluster_size);
  if (!can_split(flash) || !fits(flash)) return ey_int(graph, 0);
  return ey_flag_at_most(graph, blocks, gpu->compute_units / 2);
}

static ey_index_t flag_at_least(ey_graph_t *graph, ey_index_t x, int64_t y) {
  return ey_flag_at_most(graph, ey_index_scale(graph, x, -1), -y);
}

// With a wide head, two warpgroups share the tiles that producers load. With a narrow one, several
// workgroups fit at once instead.
static ey_index_t plan_overlap(ey_flash_t *flash) {
  ey_graph_t *graph = flash->threads->graph;
  const ey_matmul_t *result = &flash->nest.result;
  if (!ey_uses_wgmma(result) || flash->stages < 2 || !ey_dtype_is_half(result->rhs.value->dtype))
    return ey_int(graph, 0);
  flash->overlaps = true;
  if (flash->columns > flash->line) {
    flash->has_producers = true;
    flash->rows *= 2;
    flash->thread_count *= 2;
    flash->keys *= 2;
  }
  if (!fits(flash)) flash->keys = flash->line;
  if (!fits(flash)) return ey_int(graph, 0);
  ey_index_t least = ey_index_min(graph, ey_extent(result->lhs.row), result->k_size);
  return ey_index_mul(
      graph, flag_at_least(graph, least, 2 * (int64_t)MANY_KEYS),
      flag_at_least(graph, count_blocks(flash), flash->threads->gpu->compute_units));
}

static int count_resident_workgroups(const ey_flash_t *flash) {
  const ey_gpu_t *gpu = flash->threads->gpu;
  int by_registers = gpu->tuning.accumulators / (flash->rows * (flash->keys + flash->columns));
  int by_memory = (int)(gpu->shared_bytes / tile_bytes(flash));
  return EY_MIN(EY_MIN(by_registers, by_memory), gpu->tuning.busy_threads / flash->thread_count);
}

static void add_kernel(ey_flash_t *flash, ey_index_t is_chosen) {
  ey_threads_t *threads = ey_add_alternative(flash->threads, is_chosen);
  if (!threads) return;
  flash->threads = flash->nest.scores.threads = flash->nest.result.threads = threads;
  threads->kernel->cluster_size = flash->splits;
  threads->kernel->resident_workgroups = count_resident_workgroups(flash);
  if (flash->has_producers)
    ey_add_producers(threads);
  else
    ey_set_thread_count(threads, flash->thread_count);
  ey_emit_flash(flash);
}

// No sizes suit both of the first two, since one needs few blocks and the other many.
void ey_schedule_attention(ey_threads_t *threads, ey_node_t *node) {
  ey_graph_t *graph = threads->graph;
  ey_flash_t usual;
  if (!plan(threads, node, &usual)) ey_fail(graph, EY_INTERNAL, "a group is no attention");
  ey_flash_t split = usual, overlapped = usual;
  ey_index_t is_split = plan_split(&split), is_overlapped = plan_overlap(&overlapped);
  add_kernel(&split, is_split);
  add_kernel(&overlapped, is_overlapped);
  add_kernel(&usual,
             ey_index_sub(graph, ey_int(graph, 1), ey_index_add(graph, is_split, is_overlapped)));
}
