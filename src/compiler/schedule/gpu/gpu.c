// Chooses each kernel's schedule, which divides its work among workgroups and threads:
//
//   attention                                     attention/
//   several stages over the same rows             rows.c
//   a matmul or a convolution                     matmul/
//   a depthwise convolution, or pooling           windows.c
//   a concatenation of many tensors               pieces.c
//   any other computed tensor, or plain update    distribution.c
//   an update that threads do together            workgroups.c
//   checks, other updates and 4-bit results       here
#include "compiler/schedule/gpu/gpu.h"

#include "compiler/kernel/pointwise.h"
#include "compiler/schedule/gpu/attention/attention.h"
#include "compiler/schedule/gpu/distribution.h"
#include "compiler/schedule/gpu/workgroups.h"

#define POINTWISE_WORKGROUP 128
#define CHECKS_PER_THREAD 8
#define FEWER_POINTS 16
#define MANY_MORE_THREADS 4

static void emit_nest(ey_threads_t *threads, const ey_distribution_t *distribution) {
  ey_set_thread_count(threads, distribution->parts * distribution->slots);
  ey_index_t workgroup = ey_lower_workgroup(
      threads->lowering, ey_count_runs(threads->graph, distribution->runs, distribution->slots));
  ey_emit_marker(threads, EY_K_AWAIT_PREVIOUS_KERNEL, 0);
  ey_emit_distribution(threads, distribution, workgroup, NULL);
}

// An unknown number of points may be far below the usual, as with a batch of one. If their
// reductions would then be split among many more threads, that gets a kernel of its own.
static void distribute_nest(ey_threads_t *threads, ey_nest_t nest) {
  ey_graph_t *graph = threads->graph;
  ey_index_t points = ey_product(graph, ey_extents(nest.axes)), one = ey_int(graph, 1);
  int64_t many = ey_estimate(points), few = EY_MAX(many / FEWER_POINTS, ey_least_positive(points));
  ey_distribution_t usual = ey_plan_kernel(threads, nest, many),
                    split = ey_plan_kernel(threads, nest, few);
  if (points->low > many / 2 || points->high <= many / 2 || split.parts == 1 ||
      split.parts * usual.width < MANY_MORE_THREADS * usual.parts * split.width) {
    emit_nest(threads, &usual);
    return;
  }
  ey_index_t is_few = ey_flag_at_most(graph, points, many / 2);
  emit_nest(ey_add_alternative(threads, is_few), &split);
  emit_nest(ey_add_alternative(threads, ey_index_sub(graph, one, is_few)), &usual);
}

static void schedule_nest(ey_threads_t *threads, ey_nest_t nest) {
  ey_graph_t *graph = threads->graph;
  // Axes that a CPU would unroll are distributed like any other.
  for (int i = 0; i < nest.unrolled.count; i++) ey_append(graph, &nest.axes, nest.unrolled.at[i]);
  if (!ey_schedule_matmul(threads, &nest) && !ey_schedule_window(threads, &nest))
    distribute_nest(threads, nest);
}

// A thread takes whole bytes of the result: two points of a 4-bit type, or all if any may share
// one.
static void schedule_points(ey_threads_t *threads, ey_node_t *node) {
  ey_graph_t *graph = threads->graph;
  ey_index_t points = ey_point_count(graph, node);
  ey_index_t points_per_thread = ey_points_share_bytes(node)
                                     ? ey_index_max(graph, points, ey_int(graph, 1))
                                     : ey_int(graph, ey_dtype_per_byte(node->dtype));
  int size = POINTWISE_WORKGROUP;
  ey_set_thread_count(threads, size);
  ey_index_t workgroup = ey_lower_workgroup(
      threads->lowering,
      ey_count_runs(graph, ey_index_ceil_div(graph, points, points_per_thread), size));
  ey_emit_marker(threads, EY_K_AWAIT_PREVIOUS_KERNEL, 0);
  ey_index_t first = ey_index_mul(graph, ey_index_step(graph, workgroup, size, threads->thread),
                                  points_per_thread);
  ey_index_t counter = ey_lower_loop(threads->lowering, points_per_thread);
  ey_index_t point = ey_index_add(graph, first, counter);
  ey_emit_if(threads, ey_within(graph, point, points));
  ey_lower_point(threads->lowering, node, ey_name_index(threads, point, points), NULL);
  ey_k_end(threads->kernel);
  ey_lower_end_loop(threads->lowering, counter);
}

// A thread tests several points at once. Past the end, it tests the last one again.
static void schedule_check(ey_threads_t *threads, const ey_node_t *node) {
  ey_graph_t *graph = threads->graph;
  ey_index_t points = ey_point_count(graph, node);
  int size = POINTWISE_WORKGROUP;
  double spare =
      (double)points->high / threads->gpu->compute_units / threads->gpu->tuning.busy_threads;
  int copies = ey_body(node)->has_loop ? 1 : ey_power_of_two(spare, CHECKS_PER_THREAD);
  ey_set_thread_count(threads, size);
  ey_index_t workgroup =
      ey_lower_workgroup(threads->lowering, ey_count_runs(graph, points, (int64_t)size * copies));
  ey_emit_marker(threads, EY_K_AWAIT_PREVIOUS_KERNEL, 0);
  ey_expr_t holds = ey_bits(graph, EY_BOOL, true), body = ey_flatten(graph, ey_body(node));
  for (int i = 0; i < copies; i++) {
    ey_index_t round = ey_index_step(graph, workgroup, copies, ey_int(graph, i));
    ey_index_t point =
        ey_clamp_index(threads, ey_index_step(graph, round, size, threads->thread), points);
    holds = ey_and(graph, holds,
                   ey_substitute(graph, body, ey_axes(graph, node->shape),
                                 ey_unravel(graph, point, node->shape)));
  }
  ey_lower_check(threads->lowering, holds, NULL);
}

static void schedule_computed(ey_threads_t *threads, ey_node_t *node) {
  if (!ey_schedule_pieces(threads, node))
    schedule_nest(threads, ey_nest_of_node(threads->graph, node));
}

static bool is_empty(ey_graph_t *graph, const ey_node_t *node) {
  return ey_is_int(ey_point_count(graph, node), 0);
}

ey_map_t ey_group_for_gpu(ey_graph_t *graph, const ey_gpu_t *gpu, ey_order_t order) {
  ey_map_t groups = ey_group_rows_for_gpu(graph, order);
  for (int i = 0; i < order.nodes.count; i++) {
    ey_node_t *node = order.nodes.items[i];
    ey_group_t group = {ey_attention_stages(graph, gpu, node)};
    if (group.stages.count) ey_map_put(&groups, node, EY_COPY(graph->arena, &group));
  }
  return groups;
}

ey_kernel_t *ey_schedule_gpu(ey_graph_t *graph, const ey_gpu_t *gpu, const ey_group_t *group) {
  ey_node_t *node = group->stages.items[group->stages.count - 1];
  ey_threads_t *threads = ey_threads_create(graph, gpu);
  if (is_empty(graph, node))
    threads->kernel->workgroups = ey_int(graph, 0);
  else if (group->stages.count > 1 && !group->row_rank)
    ey_schedule_attention(threads, node);
  else if (group->stages.count > 1)
    ey_schedule_rows(threads, group);
  else if (node->kind == EY_NODE_COMPUTE && !ey_dtype_is_packed(node->dtype))
    schedule_computed(threads, node);
  else if (node->kind == EY_NODE_CHECK)
    schedule_check(threads, node);
  else if (node->statements)
    ey_schedule_workgroups(threads, node);
  else if (ey_is_plain_update(graph, node))
    schedule_nest(threads, ey_make_nest(graph, node->shape, (ey_indices_t){0}, ey_body(node)));
  else
    schedule_points(threads, node);
  return ey_threads_finish(threads);
}
