// Divides a kernel's work into workgroups, which the runtime hands to its threads.
//
// A plain node is tiled, and its tiles are divided into a grid (grid.h). Padding has a schedule of
// its own (borders.h).
//
// A row group, such as a softmax or an attention, is divided by rows instead (stages.h).
// Scans and sorts get a run of points each, and visit them one by one. A workgroup is sized by an
// estimate of its cycles.
#include "compiler/schedule/cpu/cpu.h"

#include "compiler/analysis/pieces.h"
#include "compiler/kernel/pointwise.h"
#include "compiler/schedule/cpu/borders.h"
#include "compiler/schedule/cpu/checks.h"
#include "compiler/schedule/cpu/grid.h"
#include "compiler/schedule/cpu/points.h"
#include "compiler/schedule/cpu/stages.h"

// A row group with a matmul packs its weights for a run of at least about this many rows, and then
// takes them a block at a time. A block is a whole number of register tiles of any usual height.
#define LEAST_RUN_ROWS 72
#define BLOCK_ROWS 24

// Gives a shared piece its number, and so its source.
static void choose_source(ey_lowering_t *lowering, const ey_piece_t *piece, ey_index_t number) {
  ey_kernel_t *kernel = lowering->kernel;
  ey_value_t *value = ey_lower_index(lowering, number);
  ey_value_t *pointer = ey_k_binding(kernel, piece->sources.items[0]);
  for (int i = 1; i < piece->sources.count; i++) {
    ey_value_t *source = ey_k_binding(kernel, piece->sources.items[i]);
    ey_value_t *is_chosen = ey_k_binary(kernel, EY_OP_eq, value, ey_k_integer(kernel, i));
    pointer = ey_k_emit(kernel, (ey_value_t){EY_K_EITHER, .dtype = pointer->dtype,
                                             .operands = {source, pointer, is_chosen}});
  }
  ey_lower_bind(lowering, piece->number, value);
  ey_lower_bind(lowering, piece->stand_in, pointer);
}

static ey_indices_t workgroups_of(ey_graph_t *graph, const ey_piece_t *piece,
                                  const ey_grid_t *grid) {
  ey_indices_t counts = grid->counts;
  ey_append(graph, &counts, ey_int(graph, EY_MAX(piece->sources.count, 1)));
  return counts;
}

// Each piece takes its own run of the workgroups.
static void distribute_pieces(ey_lowering_t *lowering, const ey_cpu_t *cpu, ey_pieces_t pieces) {
  ey_graph_t *graph = lowering->graph;
  if (pieces.count == 1 && !pieces.items[0].stand_in &&
      ey_distribute_borders(lowering, pieces.items[0].nest))
    return;
  ey_grid_t *grids = EY_NEW_ARRAY(graph->arena, ey_grid_t, pieces.count);
  ey_index_t start = ey_int(graph, 0), total = start;
  for (int i = 0; i < pieces.count; i++) {
    grids[i] = ey_plan_grid(lowering, cpu, pieces.items[i].nest);
    total = ey_index_add(graph, total,
                         ey_product(graph, workgroups_of(graph, &pieces.items[i], &grids[i])));
  }
  if (pieces.count == 1 && ey_distribute_vector_cases(grids, pieces.items[0].nest)) return;
  ey_index_t workgroup = ey_lower_workgroup(lowering, total);
  for (int i = 0; i < pieces.count; i++) {
    ey_indices_t counts = workgroups_of(graph, &pieces.items[i], &grids[i]);
    ey_index_t count = ey_product(graph, counts), own = ey_index_sub(graph, workgroup, start);
    if (pieces.count > 1)
      ey_k_if(lowering->kernel, ey_lower(lowering, ey_within(graph, own, count)));
    ey_indices_t position = ey_lower_coordinates(lowering, own, counts);
    ey_index_t number = position.at[--position.count];
    if (pieces.items[i].stand_in) choose_source(lowering, &pieces.items[i], number);
    if (grids[i].transpose)
      ey_emit_transpose(grids[i].transpose, position);
    else
      ey_emit_grid(&grids[i], position);
    if (pieces.count > 1) ey_k_end(lowering->kernel);
    start = ey_index_add(graph, start, count);
  }
}

static void distribute_nest(ey_lowering_t *lowering, const ey_cpu_t *cpu, ey_nest_t nest) {
  distribute_pieces(lowering, cpu, (ey_pieces_t){&(ey_piece_t){nest}, 1});
}

// One point after another, for ordered updates, checks that reduce, and types that pack two to a
// byte.
static void distribute_points(ey_lowering_t *lowering, const ey_cpu_t *cpu, ey_node_t *node) {
  ey_graph_t *graph = lowering->graph;
  ey_index_t points = node->kind == EY_NODE_UPDATE ? ey_count_sequences(lowering, node)
                                                   : ey_point_count(graph, node);
  ey_indices_t all = node->kind == EY_NODE_UPDATE ? ey_extents(node->shape) : node->shape;
  double cycles =
      4 * ey_estimate_product(all) + (double)ey_estimate(ey_operation_count(graph, node));
  double wanted =
      ey_workgroup_cycles(cpu->tuning, cycles) / EY_MAX(cycles, 1) * (double)ey_estimate(points);
  int64_t size = (int64_t)EY_MAX(EY_MIN(wanted, (double)EY_MAX_SIZE), 1);
  size = (int64_t)ey_align_up((uint64_t)size, (uint64_t)ey_dtype_per_byte(node->dtype));
  ey_runs_t split = {points, ey_points_share_bytes(node)
                                 ? ey_index_max(graph, points, ey_int(graph, 1))
                                 : ey_int(graph, size)};
  ey_index_t run = ey_lower_workgroup(lowering, ey_index_ceil_div(graph, points, split.size));
  ey_index_t counter = ey_lower_loop(lowering, ey_length_of_run(graph, split, run));
  ey_index_t point = ey_index_add(graph, ey_start_of_run(graph, split, run), counter);
  if (node->kind == EY_NODE_UPDATE)
    ey_emit_update(lowering, node, point);
  else
    ey_lower_point(lowering, node, point, NULL);
  ey_lower_end_loop(lowering, counter);
}

static bool has_matmul(ey_graph_t *graph, const ey_group_t *group) {
  ey_contraction_t contraction;
  for (int i = 0; i < group->stages.count; i++)
    if (ey_find_matmul(graph, ey_body(group->stages.items[i]), &contraction)) return true;
  return false;
}

static double rows_per_block(const ey_cpu_t *cpu, const ey_group_t *group, ey_indices_t rows) {
  double row_count = EY_MAX(ey_estimate_product(rows), 1), bytes = 0;
  for (int i = 0; i < group->stages.count; i++)
    bytes += ey_estimate_product(group->stages.items[i]->shape) * 4 / row_count;
  return cpu->tuning->stage_bytes / EY_MAX(bytes, 1);
}

// Cuts the last axis of `rows` into blocks whose stages fit the cache. Rows of unknown length that
// turn out longer than expected get fewer to a block.
static ey_runs_t split_into_blocks(ey_graph_t *graph, const ey_cpu_t *cpu, const ey_group_t *group,
                                   ey_indices_t rows) {
  ey_runs_t split =
      ey_split_evenly(graph, rows.at[rows.count - 1], rows_per_block(cpu, group, rows));
  ey_index_t bytes = ey_int(graph, 0), one = ey_int(graph, 1);
  for (int i = 0; i < group->stages.count; i++) {
    ey_indices_t row = group->stages.items[i]->shape;
    for (int j = 0; j < rows.count; j++) row.at[j] = one;
    bytes = ey_index_add(graph, bytes, ey_index_scale(graph, ey_product(graph, row), 4));
  }
  if (ey_is_static(bytes)) return split;
  ey_index_t fitting =
      ey_index_div(graph, ey_int(graph, cpu->tuning->stage_bytes), ey_index_max(graph, bytes, one));
  split.size = ey_index_min(graph, ey_index_max(graph, fitting, one), split.size);
  split.count = ey_index_ceil_div(graph, split.total, split.size);
  return split;
}

// Cuts the last axis of `rows` into runs of whole blocks. Each run packs the weights again, so
// there are only as many as it takes to give every core some work.
static ey_runs_t split_into_runs(ey_graph_t *graph, const ey_cpu_t *cpu, ey_indices_t rows) {
  ey_index_t total = rows.at[--rows.count], one = ey_int(graph, 1);
  if (total->high <= LEAST_RUN_ROWS) return ey_split_evenly(graph, total, LEAST_RUN_ROWS);
  ey_index_t batch = ey_index_max(graph, ey_product(graph, rows), one);
  ey_index_t wanted = ey_int(graph, (int64_t)cpu->tuning->wanted_workgroups / 2);
  ey_index_t size = ey_index_ceil_div(graph, total, ey_index_ceil_div(graph, wanted, batch));
  size = ey_index_max(graph, size, ey_int(graph, LEAST_RUN_ROWS));
  size =
      ey_index_scale(graph, ey_index_ceil_div(graph, size, ey_int(graph, BLOCK_ROWS)), BLOCK_ROWS);
  size = ey_index_min(graph, size, ey_index_max(graph, total, one));
  return (ey_runs_t){total, size, ey_index_ceil_div(graph, total, size)};
}

static void distribute_group(ey_lowering_t *lowering, const ey_cpu_t *cpu,
                             const ey_group_t *group) {
  ey_graph_t *graph = lowering->graph;
  ey_indices_t rows = group->stages.items[0]->shape;
  rows.count = group->row_rank;
  while (rows.count > 1 && ey_is_int(rows.at[rows.count - 1], 1)) rows.count--;
  int last = rows.count - 1;
  bool packs = has_matmul(graph, group);
  ey_runs_t split =
      packs ? split_into_runs(graph, cpu, rows) : split_into_blocks(graph, cpu, group, rows);
  ey_index_t block_rows = packs ? ey_int(graph, BLOCK_ROWS) : split.size;
  rows.at[last] = split.count;
  ey_row_block_t block = {lowering, cpu, group, ey_lower_grid(lowering, rows)};
  ey_index_t length = ey_length_of_run(graph, split, block.position.at[last]),
             one = ey_int(graph, 1);
  block.position.at[last] = ey_start_of_run(graph, split, block.position.at[last]);
  block.most_rows = ey_index_min(graph, block_rows, split.total);
  ey_place_stages(&block);
  // A single row, as when decoding, shares no weights and is planned by itself.
  bool may_be_single = !ey_is_static(split.total) && packs;
  if (may_be_single) {
    ey_k_if(lowering->kernel, ey_lower(lowering, ey_at_most(graph, length, one)));
    ey_emit_stages(&block, one);
    ey_k_else(lowering->kernel);
  }
  ey_emit_stages(&block, length);
  if (may_be_single) ey_k_end(lowering->kernel);
}

ey_kernel_t *ey_schedule_cpu(ey_graph_t *graph, const ey_cpu_t *cpu, const ey_group_t *group) {
  ey_node_t *node = group->stages.items[group->stages.count - 1];
  ey_lowering_t lowering = ey_lowering_create(graph, cpu->lanes);
  lowering.cpu = cpu;
  lowering.has_fma = cpu->has_fma;
  lowering.unroll_budget = (cpu->loads_come_first ? 1 : 6) * cpu->registers;
  lowering.fuses_all_products = node->unrolled_axes != 0;
  ey_find_maxima(&lowering, group->stages);
  if (group->stages.count > 1)
    distribute_group(&lowering, cpu, group);
  else if (node->kind == EY_NODE_COMPUTE && !ey_dtype_is_packed(node->dtype))
    distribute_pieces(&lowering, cpu, ey_pieces_of_node(graph, node, true));
  else if (node->kind == EY_NODE_CHECK && !ey_body(node)->has_loop)
    ey_schedule_check(&lowering, cpu, node);
  else if (ey_is_plain_update(graph, node))
    distribute_nest(&lowering, cpu,
                    ey_make_nest(graph, node->shape, (ey_indices_t){0}, ey_body(node)));
  else
    distribute_points(&lowering, cpu, node);
  return lowering.kernel;
}
