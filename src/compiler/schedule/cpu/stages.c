#include "compiler/schedule/cpu/stages.h"

#include "compiler/analysis/pieces.h"
#include "compiler/schedule/cpu/key_range.h"

// Shorter rows would grow too much by padding.
#define LEAST_PADDED_VECTORS 4
// With fewer keys, finding which ones a mask hides costs more than it saves.
#define LEAST_SKIPPED_KEYS 128

static ey_indices_t within_block(const ey_row_block_t *block, ey_indices_t indices,
                                 ey_index_t row) {
  ey_indices_t local = {1, {row}};
  for (int i = block->position.count; i < indices.count; i++)
    local.at[local.count++] = indices.at[i];
  return local;
}

// Whether each load of `source` in `stage` is of the very element that the stage is working out.
static bool reads_in_step(ey_graph_t *graph, const ey_node_t *stage, const ey_node_t *source) {
  ey_exprs_t loads = ey_parts_of_kind(graph, ey_body(stage), EY_EXPR_LOAD);
  ey_indices_t axes = ey_axes(graph, stage->shape);
  for (int i = 0; i < loads.count; i++)
    for (int j = 0; loads.items[i]->node == source && j < axes.count; j++)
      if (loads.items[i]->indices[j] != axes.at[j] && !ey_is_int(stage->shape.at[j], 1))
        return false;
  return true;
}

static bool reads(const ey_node_t *stage, const ey_node_t *source) {
  for (int i = 0; i < stage->inputs.count; i++)
    if (stage->inputs.items[i] == source) return true;
  return false;
}

static bool can_overwrite(ey_graph_t *graph, ey_nodes_t stages, int writer,
                          const ey_node_t *source) {
  const ey_node_t *stage = stages.items[writer];
  if (source->dtype != stage->dtype || !ey_same_indices(source->shape, stage->shape) ||
      ey_body(stage)->has_loop || !reads(stage, source) || !reads_in_step(graph, stage, source))
    return false;
  for (int i = writer + 1; i < stages.count; i++)
    if (reads(stages.items[i], source)) return false;
  return true;
}

// Long rows start on a whole vector, so that no access is split between two lines of the cache.
static ey_indices_t scratch_shape(const ey_row_block_t *block, const ey_node_t *stage) {
  ey_graph_t *graph = block->lowering->graph;
  ey_indices_t shape = within_block(block, stage->shape, block->most_rows);
  ey_index_t *length = &shape.at[shape.count - 1];
  int lanes = block->cpu->lanes;
  if (shape.count > 1 && ey_estimate(*length) >= (int64_t)LEAST_PADDED_VECTORS * lanes)
    *length = ey_index_scale(graph, ey_index_ceil_div(graph, *length, ey_int(graph, lanes)), lanes);
  return shape;
}

// Equal loads are lowered once, so memory that is written again needs a new name.
static ey_node_t *renamed(ey_lowering_t *lowering, const ey_node_t *like, ey_value_t *pointer) {
  ey_node_t *node = ey_node_add(
      lowering->graph, &(ey_node_t){EY_NODE_STATE, .dtype = like->dtype, .shape = like->shape});
  ey_lower_bind(lowering, node, pointer);
  return node;
}

// The stage that is the last to read this one, if it can write over it as it goes.
static ey_node_t *successor_of(ey_graph_t *graph, ey_nodes_t stages, int position) {
  for (int i = position + 1; i < stages.count; i++)
    if (can_overwrite(graph, stages, i, stages.items[position])) return stages.items[i];
  return NULL;
}

// A stage takes over the memory of one that it is the last to read, which keeps more in the cache.
// Where that is the result's own memory, fetching it overlaps the earlier stage's arithmetic.
void ey_place_stages(ey_row_block_t *block) {
  ey_lowering_t *lowering = block->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_nodes_t stages = block->group->stages;
  ey_map_t has_taken = {graph->arena};
  block->scratch = block->in_result = (ey_map_t){graph->arena};
  ey_node_t *result = stages.items[stages.count - 1];
  ey_map_put(&block->in_result, result, result);
  for (int i = stages.count - 2; i >= 0; i--) {
    ey_node_t *stage = stages.items[i], *successor = successor_of(graph, stages, i);
    ey_node_t *scratch = successor ? ey_map_get(&block->scratch, successor) : NULL;
    if (!successor || ey_map_get(&has_taken, successor))
      ey_map_put(&block->scratch, stage,
                 ey_lower_scratch(lowering, stage->dtype, scratch_shape(block, stage)));
    else if (scratch)
      ey_map_put(&block->scratch, stage,
                 renamed(lowering, scratch, ey_lower_lookup(lowering, scratch)));
    else
      ey_map_put(&block->in_result, stage,
                 renamed(lowering, result, ey_k_binding(lowering->kernel, result)));
    if (ey_map_get(&lowering->maxima, stage) && ey_map_get(&block->scratch, stage))
      ey_map_put(&lowering->maxima, ey_map_get(&block->scratch, stage), stage);
    if (successor) ey_map_put(&has_taken, successor, successor);
  }
}

typedef struct {
  const ey_row_block_t *block;
  ey_index_t start;  // of the block, among the workgroup's rows
  ey_index_t row;    // an axis, counting within the block
} cursor_t;

static ey_expr_t access_in_place(ey_rewriter_t *rewriter, ey_expr_t expr) {
  const cursor_t *cursor = rewriter->context;
  if (!expr->node) return expr;
  ey_indices_t position = ey_expr_indices(expr);
  ey_node_t *place = ey_map_get(&cursor->block->scratch, expr->node);
  if (place)
    position = within_block(cursor->block, position, cursor->row);
  else
    place = ey_map_get(&cursor->block->in_result, expr->node);
  if (!place) return expr;
  return expr->kind == EY_EXPR_LOAD
             ? ey_load_if(rewriter->graph, place, position, ey_guard_of(expr))
             : ey_store(rewriter->graph, place, position, expr->operands[0], NULL);
}

// A stage's axes within the block, and its position in terms of those.
static ey_indices_t position_of(cursor_t cursor, const ey_node_t *stage, ey_indices_t *local) {
  const ey_row_block_t *block = cursor.block;
  ey_graph_t *graph = block->lowering->graph;
  ey_indices_t position = ey_axes(graph, stage->shape);
  *local = within_block(block, position, cursor.row);
  for (int i = 0; i < block->position.count; i++) position.at[i] = block->position.at[i];
  ey_index_t *row = &position.at[block->position.count - 1];
  *row = ey_index_add(graph, *row, ey_index_add(graph, cursor.start, cursor.row));
  return position;
}

// An expression in a stage's axes, moved to `position`, with its accesses where the stages lie.
static ey_expr_t localise(cursor_t cursor, const ey_node_t *stage, ey_expr_t expr,
                          ey_indices_t position) {
  ey_graph_t *graph = cursor.block->lowering->graph;
  ey_rewriter_t rewriter = ey_rewriter(graph, &cursor);
  rewriter.after = access_in_place;
  return ey_substitute(graph, ey_rewrite(&rewriter, expr), ey_axes(graph, stage->shape), position);
}

static ey_tiling_t plan_nest(cursor_t cursor, ey_node_t *stage, ey_expr_t body, ey_indices_t local,
                             ey_indices_t position) {
  ey_lowering_t *lowering = cursor.block->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_expr_t store = ey_store(graph, stage, ey_axes(graph, stage->shape), body, NULL);
  return ey_plan_tiling(
      lowering, cursor.block->cpu,
      ey_make_nest(graph, local, (ey_indices_t){0}, localise(cursor, stage, store, position)));
}

// `range` may be NULL.
static ey_tiling_t plan_stage(cursor_t cursor, ey_node_t *stage, const ey_key_range_t *range) {
  ey_indices_t local, position = position_of(cursor, stage, &local);
  ey_expr_t body = ey_body(stage);
  if (range) ey_limit_stage(range, stage, &body, &local, &position);
  return plan_nest(cursor, stage, body, local, position);
}

// A concatenation within the rows is run a piece at a time, in place of its whole `tiling`.
static void emit_stage(cursor_t cursor, ey_node_t *stage, const ey_tiling_t *tiling) {
  ey_graph_t *graph = cursor.block->lowering->graph;
  ey_cuts_t cuts = ey_cuts_of_node(graph, stage);
  ey_indices_t local, position = position_of(cursor, stage, &local);
  int at_local = cuts.count ? ey_find(&local, cuts.axis) : -1;
  if (at_local < 0) {
    ey_emit_nest(tiling);
    return;
  }
  int at_position = position.count - local.count + at_local;
  for (int i = 0; i < cuts.count; i++) {
    local.at[at_local] = ey_axis(graph, ey_length_of_piece(graph, &cuts, i));
    position.at[at_position] =
        ey_index_add(graph, local.at[at_local], ey_start_of_piece(graph, &cuts, i));
    ey_tiling_t piece = plan_nest(cursor, stage, ey_body(stage), local, position);
    ey_emit_nest(&piece);
  }
}

// Whether a stage would pack the same weights for every block that `counter` counts.
static bool can_pack_ahead(const ey_tiling_t *tiling, ey_index_t counter) {
  if (!tiling->packs_at_run_time || tiling->batch.count || ey_expr_uses(tiling->weights, counter) ||
      ey_index_uses(tiling->panels, counter))
    return false;
  ey_exprs_t loads = ey_parts_of_kind(tiling->lowering->graph, tiling->weights, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (loads.items[i]->node->kind == EY_NODE_STATE) return false;
  return true;
}

static ey_tiling_t *plan_stages(cursor_t cursor) {
  const ey_row_block_t *block = cursor.block;
  ey_graph_t *graph = block->lowering->graph;
  ey_nodes_t stages = block->group->stages;
  ey_tiling_t *tilings = EY_NEW_ARRAY(graph->arena, ey_tiling_t, stages.count);
  for (int i = 0; i < stages.count; i++) tilings[i] = plan_stage(cursor, stages.items[i], NULL);
  return tilings;
}

// The same tilings for a range of keys, or NULL if one of them cannot be limited.
static ey_tiling_t *limit_tilings(cursor_t cursor, const ey_tiling_t *whole,
                                  const ey_key_range_t *range) {
  ey_nodes_t stages = cursor.block->group->stages;
  ey_tiling_t *limited =
      EY_COPY_ARRAY(range->lowering->graph->arena, ey_tiling_t, whole, stages.count);
  for (int i = 0; i < stages.count; i++) {
    if (whole[i].sum && !ey_limit_matmul(range, stages.items[i], &limited[i])) return NULL;
    if (!whole[i].sum) limited[i] = plan_stage(cursor, stages.items[i], range);
    if (limited[i].packs_at_run_time && !whole[i].sum) return NULL;
  }
  return limited;
}

static void emit_within_range(cursor_t cursor, const ey_tiling_t *tilings, ey_key_range_t *range) {
  ey_graph_t *graph = range->lowering->graph;
  ey_nodes_t stages = cursor.block->group->stages;
  ey_node_t *scores = range->softmax->scores, *maxima = range->softmax->maxima;
  cursor.row = ey_axis(graph, ey_lower_as_symbol(range->lowering, ey_extent(cursor.row)));
  ey_indices_t rows, position = position_of(cursor, scores, &rows);
  rows.count--;
  ey_begin_key_range(range, localise(cursor, scores, range->softmax->mask.may_see, position), rows);
  for (int i = 0; i < stages.count; i++) {
    ey_emit_nest(&tilings[i]);
    if (stages.items[i] != maxima) continue;
    position = position_of(cursor, maxima, &rows);
    ey_expr_t maximum = ey_load(graph, maxima, ey_axes(graph, maxima->shape));
    ey_check_maxima(range, localise(cursor, maxima, maximum, position), rows);
  }
  ey_end_key_range(range);
}

static void emit_block(cursor_t cursor, const ey_tiling_t *tilings) {
  const ey_row_block_t *block = cursor.block;
  const ey_masked_softmax_t *softmax = block->group->softmax;
  if (softmax && softmax->key_count->high >= LEAST_SKIPPED_KEYS) {
    ey_key_range_t range = ey_key_range(block->lowering, softmax);
    const ey_tiling_t *limited = limit_tilings(cursor, tilings, &range);
    if (limited) {
      emit_within_range(cursor, limited, &range);
      return;
    }
  }
  for (int i = 0; i < block->group->stages.count; i++)
    emit_stage(cursor, block->group->stages.items[i], &tilings[i]);
}

static void emit_blocks(const ey_row_block_t *block, ey_index_t row_count) {
  ey_lowering_t *lowering = block->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t size = ey_int(graph, block->most_rows->high);
  ey_index_t blocks = ey_index_ceil_div(graph, row_count, size), counter = ey_axis(graph, blocks);
  ey_index_t start = ey_index_mul(graph, counter, size);
  if (!ey_is_int(ey_index_mod(graph, row_count, size), 0))
    size = ey_index_min(graph, size, ey_index_sub(graph, row_count, start));
  cursor_t cursor = {block, start, ey_axis(graph, size)};
  ey_tiling_t *tilings = plan_stages(cursor);
  for (int i = 0; i < block->group->stages.count; i++)
    if (can_pack_ahead(&tilings[i], counter)) ey_pack_ahead(&tilings[i]);
  ey_lower_bind(lowering, counter, ey_k_loop(lowering->kernel, ey_lower_index(lowering, blocks)));
  emit_block(cursor, tilings);
  ey_k_end(lowering->kernel);
}

void ey_emit_stages(const ey_row_block_t *block, ey_index_t row_count) {
  ey_graph_t *graph = block->lowering->graph;
  if (row_count->high > block->most_rows->high) {
    emit_blocks(block, row_count);
    return;
  }
  cursor_t cursor = {block, ey_int(graph, 0), ey_axis(graph, row_count)};
  emit_block(cursor, plan_stages(cursor));
}
