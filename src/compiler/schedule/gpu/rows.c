// The schedule for softmax and normalisations: several nodes, the stages, that work row by row.
//
//   for each row, in parallel, on `threads_per_row` threads:
//     for each stage but the last:
//       compute its part of the row into shared memory (distribution.h); barrier
//     compute the last stage, and store it
//
// An elementwise stage whose length is unknown, or too great, is not kept. It is computed again
// wherever it is used.
#include "compiler/analysis/contraction.h"
#include "compiler/schedule/gpu/distribution.h"

#define MIN_WORKGROUP 128
#define MIN_THREADS_PER_ROW 8
#define MAX_THREADS_PER_ROW 512
// More than this would keep other workgroups off the compute unit.
#define MAX_STAGE_BYTES 40960

typedef struct {
  ey_threads_t *threads;
  int row_rank, threads_per_row, rows_per_workgroup;
  ey_indices_t position;  // of the thread's row
  ey_index_t local_row;
  ey_map_t kept;  // from a stage to its shared tensor, or to itself if it is not kept
} rows_t;

static ey_indices_t within_row(const rows_t *rows, ey_indices_t indices) {
  ey_indices_t rest = {0};
  for (int i = rows->row_rank; i < indices.count; i++) rest.at[rest.count++] = indices.at[i];
  return rest;
}

static ey_index_t row_length(const rows_t *rows, const ey_node_t *stage) {
  return ey_product(rows->threads->graph, within_row(rows, stage->shape));
}

static ey_index_t kept_offset(const rows_t *rows, const ey_node_t *stage, ey_indices_t position) {
  ey_graph_t *graph = rows->threads->graph;
  return ey_index_step(graph, rows->local_row, row_length(rows, stage)->constant,
                       ey_ravel(graph, within_row(rows, position), within_row(rows, stage->shape)));
}

static ey_expr_t read_stage(ey_rewriter_t *rewriter, ey_expr_t expr) {
  const rows_t *rows = rewriter->context;
  ey_graph_t *graph = rewriter->graph;
  ey_node_t *kept = expr->kind == EY_EXPR_LOAD ? ey_map_get(&rows->kept, expr->node) : NULL;
  if (!kept) return expr;
  if (kept == expr->node) return ey_rewrite(rewriter, ey_inline_load(graph, expr));
  ey_index_t offset = kept_offset(rows, expr->node, ey_expr_indices(expr));
  return ey_cast(
      graph, ey_flat_access(graph, EY_EXPR_LOAD, kept, offset, expr->operands, expr->operand_count),
      expr->dtype);
}

static void emit_stage(rows_t *rows, ey_node_t *stage, ey_node_t *kept, ey_expr_t guard) {
  ey_threads_t *threads = rows->threads;
  ey_graph_t *graph = threads->graph;
  ey_rewriter_t rewriter = ey_rewriter(graph, rows);
  rewriter.after = read_stage;
  ey_expr_t body = ey_rewrite(&rewriter, ey_body(stage)), store;
  ey_indices_t axes = ey_axes(graph, stage->shape), leading = axes;
  if (kept) {
    body = ey_cast(graph, body, kept->dtype);
    store = ey_flat_access(graph, EY_EXPR_STORE, kept, kept_offset(rows, stage, axes), &body, 1);
  } else {
    store = ey_store(graph, stage, axes, body, NULL);
  }
  leading.count = rows->row_rank;
  ey_nest_t nest = ey_make_nest(graph, within_row(rows, axes), (ey_indices_t){0},
                                ey_substitute(graph, store, leading, rows->position));
  ey_distribution_t distribution =
      ey_plan_distribution(threads, nest, rows->threads_per_row, rows->threads_per_row);
  ey_index_t round =
      ey_lower_loop(threads->lowering, ey_count_runs(graph, distribution.runs, distribution.slots));
  ey_emit_distribution(threads, &distribution, round, guard);
  ey_lower_end_loop(threads->lowering, round);
}

static int64_t kept_bytes(const rows_t *rows, const ey_node_t *stage) {
  int64_t count = row_length(rows, stage)->constant * rows->rows_per_workgroup;
  return (int64_t)ey_align_up(ey_dtype_bytes(ey_shared_dtype(stage->dtype), (uint64_t)count), 16);
}

// The memory for the stages that must be kept, and for combining the threads' results.
static int64_t needed_bytes(const rows_t *rows, const ey_group_t *group) {
  int64_t bytes =
      (int64_t)rows->threads_per_row * rows->rows_per_workgroup * (int64_t)sizeof(double);
  for (int i = 0; i + 1 < group->stages.count; i++)
    if (ey_body(group->stages.items[i])->has_loop)
      bytes += kept_bytes(rows, group->stages.items[i]);
  return bytes;
}

static void choose_threads_per_row(rows_t *rows, const ey_group_t *group, double row_count) {
  const ey_gpu_t *gpu = rows->threads->gpu;
  double longest = 1;
  bool lies_along = false;
  for (int i = 0; i < group->stages.count; i++) {
    const ey_node_t *stage = group->stages.items[i];
    ey_exprs_t reductions = ey_parts_of_kind(rows->threads->graph, ey_body(stage), EY_EXPR_REDUCE);
    double terms = reductions.count ? ey_estimate_steps(reductions.items[0]) : 1;
    ey_expr_t flat =
        reductions.count ? ey_flatten(rows->threads->graph, reductions.items[0]) : NULL;
    lies_along |= flat && flat->kind == EY_EXPR_REDUCE ? ey_lies_along(rows->threads->graph, flat)
                                                       : row_length(rows, stage)->high > 1;
    longest = EY_MAX(longest, terms * (double)ey_estimate(row_length(rows, stage)));
  }
  // With rows to spare, a thread takes more elements if its row then stays within one subgroup,
  // which combines without barriers.
  double in_subgroup = longest / gpu->tuning.coalescing_threads;
  bool has_spare_rows = row_count >= 8.0 * gpu->compute_units;
  double elements_per_thread = has_spare_rows && in_subgroup > 8 && in_subgroup <= 32 ? 32 : 8;
  double least = has_spare_rows ? EY_MIN(longest / 4, MIN_THREADS_PER_ROW) : MIN_THREADS_PER_ROW;
  rows->threads_per_row = ey_power_of_two(EY_MAX(longest / elements_per_thread, least),
                                          EY_MIN(gpu->max_threads, MAX_THREADS_PER_ROW));
  // Where it is the rows that lie side by side, so do their threads.
  if (!lies_along && row_count >= gpu->compute_units * gpu->tuning.busy_threads)
    rows->threads_per_row = 1;
  rows->rows_per_workgroup = EY_MAX(MIN_WORKGROUP / rows->threads_per_row, 1);
  while (rows->rows_per_workgroup > 1 &&
         needed_bytes(rows, group) > EY_MIN(gpu->shared_bytes, MAX_STAGE_BYTES))
    rows->rows_per_workgroup /= 2, rows->threads_per_row *= 2;
}

void ey_schedule_rows(ey_threads_t *threads, const ey_group_t *group) {
  ey_graph_t *graph = threads->graph;
  rows_t rows = {threads, group->row_rank, .kept = {graph->arena}};
  ey_indices_t shape = group->stages.items[0]->shape;
  shape.count = group->row_rank;
  ey_index_t count = ey_product(graph, shape);
  choose_threads_per_row(&rows, group, (double)ey_estimate(count));
  ey_set_thread_count(threads, rows.threads_per_row * rows.rows_per_workgroup);
  rows.local_row = ey_thread_digit(threads, rows.threads_per_row, rows.rows_per_workgroup);
  ey_index_t workgroup =
      ey_lower_workgroup(threads->lowering, ey_count_runs(graph, count, rows.rows_per_workgroup));
  ey_index_t row = ey_index_step(graph, workgroup, rows.rows_per_workgroup, rows.local_row);
  rows.position = ey_unravel(graph, ey_clamp_index(threads, row, count), shape);
  ey_emit_marker(threads, EY_K_AWAIT_PREVIOUS_KERNEL, 0);

  int64_t room = EY_MIN(threads->gpu->shared_bytes, MAX_STAGE_BYTES) - needed_bytes(&rows, group);
  for (int i = 0; i + 1 < group->stages.count; i++) {
    ey_node_t *stage = group->stages.items[i];
    ey_index_t length = row_length(&rows, stage);
    if (!ey_body(stage)->has_loop) {
      ey_map_put(&rows.kept, stage, stage);
      if (!ey_is_static(length) || kept_bytes(&rows, stage) > room) continue;
      room -= kept_bytes(&rows, stage);
    }
    ey_node_t *kept = ey_shared_tensor(threads, ey_shared_dtype(stage->dtype),
                                       length->constant * rows.rows_per_workgroup);
    emit_stage(&rows, stage, kept, NULL);
    ey_map_put(&rows.kept, stage, kept);
    ey_emit_marker(threads, EY_K_BARRIER, 0);
  }
  emit_stage(&rows, group->stages.items[group->stages.count - 1], NULL,
             ey_within(graph, row, count));
}
