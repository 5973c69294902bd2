// Scans, such as a cumulative sum. Several threads share each row:
//
//   for each row, in parallel, on `parts` threads:
//     for each tile of `parts` runs:
//       each thread combines its own run
//       for distance = 1, 4, 16...:  add to total[part] those 1, 2 and 3 distances before it
//       each thread scans its run, adds total[part - 1] and that of the earlier tiles, and stores
//       it
//
// Workgroups cannot wait for one another, so a few long rows are cut into chunks. One kernel finds
// each chunk's total, those are scanned, and a last kernel starts each chunk from the one before.
// The chunks depend only on the shapes, so every run gives the same bits.
#include "compiler/analysis/contraction.h"
#include "compiler/ops/reductions.h"
#include "compiler/schedule/gpu/splitting.h"
#include "compiler/schedule/gpu/workgroups.h"

#define WORKGROUP 256
#define RUN 8
#define MIN_CHUNK 256
#define MIN_CHUNKS 8

typedef struct {
  ey_graph_t *graph;
  ey_op_t op;
  ey_node_t *x;
  int axis;
  ey_index_t rows, length;
  int parts, part_stride;    // threads that share a row, and the distance between their numbers
  int slots;                 // rows in a workgroup
  ey_index_t chunks, tiles;  // in a row, and in a chunk
} scan_t;

// One thread's view of a kernel.
typedef struct {
  const scan_t *scan;
  ey_workgroup_t *group;
  ey_index_t part, slot, chunk;
  ey_indices_t position;  // of its row's first element
  ey_expr_t has_row;
  ey_node_t *carries;  // shared: each row's total before the tile
} scanner_t;

static void choose_chunks(scan_t *scan, const ey_gpu_t *gpu) {
  ey_graph_t *graph = scan->graph;
  int64_t tile = (int64_t)scan->parts * RUN, size = EY_MAX(tile, MIN_CHUNK);
  bool is_long = ey_estimate(scan->length) >= MIN_CHUNKS * size;
  bool leaves_idle =
      ey_estimate(ey_count_runs(graph, scan->rows, scan->slots)) <= gpu->compute_units / 2;
  if (!(is_long && leaves_idle) && !ey_may_be_long(scan->rows, scan->length)) return;
  scan->chunks = ey_count_runs(graph, scan->length, size);
  scan->tiles = ey_int(graph, size / tile);
}

static scan_t plan_scan(ey_graph_t *graph, const ey_gpu_t *gpu, ey_op_t op, ey_node_t *x,
                        int axis) {
  ey_indices_t shape = x->shape;
  scan_t scan = {
      graph,         op, x, axis, ey_product(graph, ey_indices_pick(shape, ~ey_axis_bit(axis))),
      shape.at[axis]};
  // Neighbouring threads take whichever lie together in memory: the runs of a row, or else rows.
  double stride = ey_estimate_product(ey_indices_part(shape, axis + 1, shape.count));
  double parts = (double)gpu->compute_units * gpu->tuning.busy_threads /
                 (double)EY_MAX(ey_estimate(scan.rows), 1);
  if (stride <= 1) parts = EY_MAX(parts, gpu->tuning.coalescing_threads);
  scan.parts = ey_power_of_two(EY_MIN(parts, (double)scan.length->high / RUN),
                               WORKGROUP / ey_power_of_two(stride, gpu->tuning.coalescing_threads));
  scan.slots = WORKGROUP / scan.parts;
  scan.part_stride = stride <= 1 ? 1 : scan.slots;
  scan.chunks = ey_int(graph, 1);
  scan.tiles = ey_count_runs(graph, scan.length, (int64_t)scan.parts * RUN);
  return scan;
}

static ey_index_t thread_digit(const ey_workgroup_t *group, int stride, int count) {
  ey_graph_t *graph = group->graph;
  return ey_index_mod(graph, ey_index_div(graph, group->thread, ey_int(graph, stride)),
                      ey_int(graph, count));
}

static scanner_t begin_kernel(const scan_t *scan) {
  ey_graph_t *graph = scan->graph;
  ey_workgroup_t *group = ey_begin_workgroups(
      graph, EY_INDICES(ey_count_runs(graph, scan->rows, scan->slots), scan->chunks), WORKGROUP);
  ey_index_t slot = thread_digit(group, scan->part_stride == 1 ? scan->parts : 1, scan->slots);
  ey_index_t row = ey_index_step(graph, group->position.at[0], scan->slots, slot);
  ey_indices_t shape = ey_indices_with(scan->x->shape, scan->axis, ey_int(graph, 1));
  return (scanner_t){scan,
                     group,
                     thread_digit(group, scan->part_stride, scan->parts),
                     slot,
                     group->position.at[1],
                     ey_unravel(graph, row, shape),
                     ey_within(graph, row, scan->rows),
                     ey_new_shared(graph, ey_shared_dtype(scan->x->dtype),
                                   EY_INDICES(ey_int(graph, scan->slots)))};
}

// earlier + value where `condition` holds, and otherwise `value`. No operation needs an identity.
static ey_expr_t step_if(const scan_t *scan, ey_expr_t condition, ey_expr_t earlier,
                         ey_expr_t value) {
  ey_graph_t *graph = scan->graph;
  return ey_select(graph, condition,
                   ey_scan_step(graph, scan->op, ey_cast(graph, earlier, value->dtype), value),
                   value);
}

static ey_expr_t is_later(ey_graph_t *graph, ey_index_t number) {
  return ey_at_most(graph, ey_int(graph, 1), number);
}

// The total of an earlier part of the thread's row. Before the first, it is that of the first.
static ey_expr_t total_before(const scanner_t *scanner, ey_node_t *totals, int distance) {
  ey_graph_t *graph = scanner->scan->graph;
  ey_index_t back = ey_index_min(graph, scanner->part, ey_int(graph, distance));
  ey_index_t thread =
      ey_index_step(graph, back, -scanner->scan->part_stride, scanner->group->thread);
  return ey_cast(graph,
                 ey_load(graph, totals,
                         EY_INDICES(ey_position_within(graph, ey_from_index(graph, thread),
                                                       totals->shape.at[0]))),
                 scanner->scan->x->dtype);
}

// Gives each part's total together with those before it. Two tensors take turns to hold them.
static ey_node_t *scan_across_parts(const scanner_t *scanner, ey_expr_t total) {
  const scan_t *scan = scanner->scan;
  ey_graph_t *graph = scan->graph;
  ey_node_t *totals[2];
  for (int i = 0; i < 2; i++)
    totals[i] = ey_new_shared(graph, scanner->carries->dtype, EY_INDICES(ey_int(graph, WORKGROUP)));
  for (int distance = 1, turn = 0;; distance *= 4, turn = !turn) {
    ey_put(scanner->group, totals[turn], EY_INDICES(scanner->group->thread), total, NULL);
    ey_end_step(scanner->group);
    if (distance >= scan->parts) return totals[turn];
    total = total_before(scanner, totals[turn], 0);
    for (int back = distance; back < 4 * distance; back += distance)
      total = step_if(scan, ey_at_most(graph, ey_int(graph, back), scanner->part),
                      total_before(scanner, totals[turn], back), total);
  }
}

// Scans a tile into `result`, if there is one. `has_carry` says whether a total comes before it.
static void scan_tile(const scanner_t *scanner, ey_index_t tile, ey_expr_t has_carry,
                      ey_node_t *result) {
  const scan_t *scan = scanner->scan;
  ey_graph_t *graph = scan->graph;
  ey_index_t number = ey_index_step(graph, tile, scan->parts, scanner->part);
  ey_indices_t positions[RUN], own = EY_INDICES(scanner->slot);
  ey_expr_t exists[RUN], run[RUN];
  for (int i = 0; i < RUN; i++) {
    ey_index_t element = ey_index_step(graph, number, RUN, ey_int(graph, i));
    positions[i] = ey_indices_with(scanner->position, scan->axis, element);
    exists[i] = ey_and(graph, scanner->has_row, ey_within_in_runs(graph, element, scan->length));
    run[i] = ey_load_if(graph, scan->x, positions[i], exists[i]);
    if (i) run[i] = ey_scan_step(graph, scan->op, run[i - 1], run[i]);
  }
  ey_expr_t before = ey_cast(graph, ey_load(graph, scanner->carries, own), scan->x->dtype),
            has_before = has_carry;
  if (scan->parts > 1) {
    ey_expr_t earlier = total_before(scanner, scan_across_parts(scanner, run[RUN - 1]), 1);
    before = ey_select(graph, is_later(graph, scanner->part),
                       step_if(scan, has_carry, before, earlier), before);
    has_before = ey_or(graph, has_carry, is_later(graph, scanner->part));
  }
  for (int i = 0; i < RUN && result; i++)
    ey_put(scanner->group, result, positions[i], step_if(scan, has_before, before, run[i]),
           exists[i]);
  ey_put(scanner->group, scanner->carries, own, step_if(scan, has_before, before, run[RUN - 1]),
         ey_at_most(graph, ey_int(graph, scan->parts - 1), scanner->part));
}

static void scan_chunk(const scanner_t *scanner, ey_expr_t has_start, ey_node_t *result) {
  ey_graph_t *graph = scanner->scan->graph;
  ey_index_t tiles = scanner->scan->tiles, tile = ey_begin_steps(scanner->group, tiles, NULL);
  scan_tile(scanner, ey_index_add(graph, ey_index_mul(graph, scanner->chunk, tiles), tile),
            ey_or(graph, has_start, is_later(graph, tile)), result);
  ey_end_steps(scanner->group);
}

static ey_expr_t is_leader(const scanner_t *scanner) {
  ey_graph_t *graph = scanner->scan->graph;
  return ey_and(graph, scanner->has_row, ey_not(graph, is_later(graph, scanner->part)));
}

// The last chunk's total includes padding, but nothing reads it.
static ey_node_t *chunk_totals(const scan_t *scan) {
  ey_graph_t *graph = scan->graph;
  scanner_t scanner = begin_kernel(scan);
  scan_chunk(&scanner, ey_bits(graph, EY_BOOL, false), NULL);
  ey_node_t *totals = ey_blank_state(graph, scan->x->dtype,
                                     ey_indices_with(scan->x->shape, scan->axis, scan->chunks));
  ey_put(scanner.group, totals, ey_indices_with(scanner.position, scan->axis, scanner.chunk),
         ey_load(graph, scanner.carries, EY_INDICES(scanner.slot)), is_leader(&scanner));
  return ey_updated(graph, ey_end_workgroups(scanner.group), totals);
}

// `ends` has the scan's value at the end of each chunk, or is NULL if there is one chunk.
static ey_node_t *scan_chunks(const scan_t *scan, ey_node_t *ends) {
  ey_graph_t *graph = scan->graph;
  scanner_t scanner = begin_kernel(scan);
  ey_expr_t has_start = is_later(graph, scanner.chunk);
  if (ends) {
    ey_indices_t previous =
        ey_indices_with(scanner.position, scan->axis, ey_index_offset(graph, scanner.chunk, -1));
    ey_put(scanner.group, scanner.carries, EY_INDICES(scanner.slot),
           ey_load_if(graph, ends, previous, ey_and(graph, scanner.has_row, has_start)),
           is_leader(&scanner));
  }
  ey_node_t *result = ey_blank_state(graph, scan->x->dtype, scan->x->shape);
  scan_chunk(&scanner, has_start, result);
  return ey_updated(graph, ey_end_workgroups(scanner.group), result);
}

static ey_node_t *spread_scan(ey_graph_t *graph, const void *gpu, const ey_node_t *result) {
  const ey_node_t *update = ey_update_behind(result);
  if (!update || !update->is_scan || ey_dtype_is_packed(result->dtype)) return NULL;
  scan_t scan = plan_scan(graph, gpu, update->scan_op, ey_body(update)->node->inputs.items[0],
                          update->scan_axis);
  choose_chunks(&scan, gpu);
  if (ey_is_int(scan.chunks, 1)) return scan_chunks(&scan, NULL);
  scan_t of_totals = plan_scan(graph, gpu, scan.op, chunk_totals(&scan), scan.axis);
  return scan_chunks(&scan, scan_chunks(&of_totals, NULL));
}

void ey_pass_spread_scans(ey_pass_context_t *context) {
  ey_replace_nodes(context->graph, spread_scan, context->gpu);
}
