#include "compiler/analysis/rows.h"

#include "compiler/analysis/contraction.h"
#include "compiler/analysis/scores.h"
#include "compiler/graph/retarget.h"

#define MAX_STAGES 12
// A row has to stay in cache from one stage to the next, unless it is a row of attention's scores.
#define MAX_ROW_ELEMENTS (1 << 18)
#define LEAST_OPEN_WIDTH 64
// Threads divide a group by rows. So one with fewer than FEW_ROWS would leave cores idle, which is
// acceptable only for up to SERIAL_WORK operations.
#define FEW_ROWS 8
#define SERIAL_WORK 65536
// One workgroup runs each row on a GPU. With fewer than MANY_GPU_ROWS, too few to fill the device,
// a row may take at most GPU_ROW_WORK operations.
#define GPU_ROW_WORK 32768
#define MANY_GPU_ROWS 256

// How a node is read. It can join a group only if all of its readers are in that group.
typedef struct {
  ey_group_t *group;     // the group of the first reader
  bool has_other_users;  // whether any reader is outside that group
  int aligned_rank;      // on how many leading axes every reader's index is its own, unchanged
} demand_t;

typedef struct {
  ey_graph_t *graph;
  ey_map_t pinned, demands;
  bool is_for_gpu;
  ey_map_t scores;
} grouper_t;

static int aligned_rank(ey_graph_t *graph, const ey_node_t *user, ey_expr_t load) {
  ey_indices_t axes = ey_axes(graph, user->shape);
  int rank = 0;
  while (rank < axes.count && rank < load->index_count &&
         load->node->shape.at[rank] == user->shape.at[rank] &&
         (load->indices[rank] == axes.at[rank] || ey_is_int(user->shape.at[rank], 1)))
    rank++;
  return rank;
}

static void add_demands(grouper_t *grouper, const ey_node_t *user, ey_group_t *group) {
  ey_exprs_t parts = ey_expr_parts(grouper->graph, user->exprs.items, user->exprs.count);
  for (int i = 0; i < parts.count; i++) {
    ey_expr_t load = parts.items[i];
    if (load->kind != EY_EXPR_LOAD) continue;
    demand_t *demand = ey_map_get(&grouper->demands, load->node);
    if (!demand) {
      demand = EY_MAKE(grouper->graph->arena, demand_t, group, false, EY_MAX_AXES);
      ey_map_put(&grouper->demands, load->node, demand);
    }
    demand->has_other_users |= !group || demand->group != group;
    int rank = group ? aligned_rank(grouper->graph, user, load) : 0;
    demand->aligned_rank = EY_MIN(demand->aligned_rank, rank);
  }
}

static bool has_batch_axis(const ey_contraction_t *contraction) {
  ey_axis_set_t axes = contraction->sum->axes;
  for (int i = 0; i < axes.count; i++)
    if (ey_expr_uses(contraction->lhs, axes.items[i]) &&
        ey_expr_uses(contraction->rhs, axes.items[i]))
      return true;
  return false;
}

// Whether a node's users, which are already grouped, go on to multiply it by a matrix.
static bool leads_to_matmul(const grouper_t *grouper, const ey_node_t *node) {
  const demand_t *demand = ey_map_get(&grouper->demands, node);
  for (int i = 0; demand && demand->group && i < demand->group->stages.count; i++)
    if (ey_find_matmul(grouper->graph, ey_body(demand->group->stages.items[i]),
                       &(ey_contraction_t){0}))
      return true;
  return false;
}

// A matmul whose weights are the same for every row is better as a tiled kernel of its own, which
// reuses them. The exception is the two matmuls of an attention with one head: as separate kernels
// they would store the whole matrix of scores.
static bool can_be_stage(const grouper_t *grouper, const ey_node_t *node) {
  if (node->kind != EY_NODE_COMPUTE || node->is_constant || node->unrolled_axes ||
      ey_dtype_is_packed(node->dtype))
    return false;
  ey_contraction_t contraction;
  if (!ey_find_contraction(grouper->graph, ey_body(node), &contraction)) return true;
  if (contraction.rhs->is_constant || grouper->is_for_gpu) return false;
  return !ey_reuses_data(&contraction) || has_batch_axis(&contraction) ||
         ey_reads_scores(&grouper->scores, node) ||
         (ey_map_get(&grouper->scores, node) && leads_to_matmul(grouper, node));
}

static bool suits_gpu_rows(ey_graph_t *graph, const ey_node_t *node, int row_rank, bool is_last) {
  ey_indices_t rows = node->shape, within = {0};
  rows.count = row_rank;
  for (int i = row_rank; i < node->shape.count; i++) ey_append(graph, &within, node->shape.at[i]);
  ey_index_t elements = ey_product(graph, within);
  if (ey_body(node)->has_loop && !is_last &&
      (!ey_is_static(elements) || elements->constant > EY_FEW_ROW_ELEMENTS))
    return false;
  double row_count = EY_MAX(ey_estimate_product(rows), 1);
  double work = (double)EY_MAX(ey_estimate(ey_operation_count(graph, node)) / 8,
                               ey_estimate(ey_product(graph, node->shape)));
  return row_count >= MANY_GPU_ROWS || work / row_count <= GPU_ROW_WORK;
}

// A row that is a matrix of unknown height, as a normalisation over time has, outgrows the cache
// at ordinary sizes, whatever its estimate.
static bool has_open_ended_rows(const ey_node_t *node, int row_rank) {
  double known = 1;
  bool is_open = false;
  for (int i = row_rank; i < node->shape.count; i++) {
    if (ey_is_static(node->shape.at[i])) known *= (double)node->shape.at[i]->constant;
    is_open |= node->shape.at[i]->high > MAX_ROW_ELEMENTS;
  }
  return is_open && known >= LEAST_OPEN_WIDTH;
}

static bool suits_rows(const grouper_t *grouper, const ey_node_t *node, int row_rank,
                       bool is_last) {
  ey_graph_t *graph = grouper->graph;
  if (grouper->is_for_gpu) return suits_gpu_rows(graph, node, row_rank, is_last);
  ey_indices_t rows = node->shape;
  rows.count = row_rank;
  double row_count = EY_MAX(ey_estimate_product(rows), 1);
  bool fits_cache = ey_estimate_product(node->shape) / row_count <= MAX_ROW_ELEMENTS &&
                    !has_open_ended_rows(node, row_rank);
  return (fits_cache || ey_map_get(&grouper->scores, node)) &&
         (row_count >= FEW_ROWS || ey_estimate(ey_operation_count(graph, node)) <= SERIAL_WORK);
}

static bool touches_scores(const grouper_t *grouper, const ey_node_t *node) {
  return ey_map_get(&grouper->scores, node) || ey_reads_scores(&grouper->scores, node);
}

// Whether this is the matmul that sums over the scores, and so ends an attention.
static bool ends_scores(const grouper_t *grouper, const ey_node_t *node) {
  return !ey_map_get(&grouper->scores, node) && ey_reads_scores(&grouper->scores, node) &&
         ey_find_matmul(grouper->graph, ey_body(node), &(ey_contraction_t){0});
}

// Whether adding the node would make the group's rows so long that one holds a whole matrix of
// attention scores, whose size is quadratic in the length.
static bool would_store_scores(const grouper_t *grouper, const ey_node_t *node,
                               const ey_group_t *group, int row_rank) {
  if (touches_scores(grouper, node))
    return ends_scores(grouper, node) && row_rank < node->shape.count - 1;
  for (int i = 0; i < group->stages.count && row_rank < group->row_rank; i++)
    if (touches_scores(grouper, group->stages.items[i])) return true;
  return false;
}

static ey_group_t *group_to_join(grouper_t *grouper, const ey_node_t *node) {
  const demand_t *demand = ey_map_get(&grouper->demands, node);
  if (!demand || demand->has_other_users || ey_map_get(&grouper->pinned, node)) return NULL;
  ey_group_t *group = demand->group;
  if (node->loop_depth < group->stages.items[0]->loop_depth) return NULL;
  bool is_within_attention = touches_scores(grouper, node) && !ends_scores(grouper, node);
  if (group->stages.count >= MAX_STAGES && !is_within_attention) return NULL;
  int row_rank = EY_MIN(group->row_rank, demand->aligned_rank);
  if (row_rank == 0 || would_store_scores(grouper, node, group, row_rank) ||
      !suits_rows(grouper, node, row_rank, false))
    return NULL;
  for (int i = 0; i < group->stages.count; i++)
    if (!suits_rows(grouper, group->stages.items[i], row_rank, i + 1 == group->stages.count))
      return NULL;
  group->row_rank = row_rank;
  return group;
}

static void put_first(ey_arena_t *arena, ey_nodes_t *nodes, ey_node_t *node) {
  EY_PUSH(arena, *nodes, node);
  for (int i = nodes->count - 1; i > 0; i--) nodes->items[i] = nodes->items[i - 1];
  nodes->items[0] = node;
}

static ey_map_t group_rows(ey_graph_t *graph, ey_order_t order, bool is_for_gpu) {
  grouper_t grouper = {
      graph, ey_find_pinned(graph, order), {graph->arena}, is_for_gpu, {graph->arena}};
  if (!is_for_gpu) grouper.scores = ey_find_scores(graph, order.nodes);
  ey_map_t groups = {graph->arena};
  for (int i = order.nodes.count - 1; i >= 0; i--) {
    ey_node_t *node = order.nodes.items[i];
    ey_group_t *group = NULL;
    if (can_be_stage(&grouper, node)) {
      group = group_to_join(&grouper, node);
      if (group) {
        ey_map_put(&groups, group->stages.items[group->stages.count - 1], group);
      } else {
        group = EY_NEW(graph->arena, ey_group_t);
        group->row_rank = node->shape.count;
      }
      put_first(graph->arena, &group->stages, node);
    }
    add_demands(&grouper, node, group);
  }
  return groups;
}

ey_map_t ey_group_rows(ey_graph_t *graph, ey_order_t order) {
  return group_rows(graph, order, false);
}

ey_map_t ey_group_rows_for_gpu(ey_graph_t *graph, ey_order_t order) {
  return group_rows(graph, order, true);
}
