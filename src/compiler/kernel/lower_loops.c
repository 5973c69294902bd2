// Lowers reductions and folds to loops over accumulator variables.
//
// Reductions over the same axes share one loop nest ("unroll and jam"), which is how the copies of
// a register tile come to share their loads. The innermost loop is unrolled within a budget. A long
// f32 sum outside a tile is taken in blocks, to keep its rounding error small:
//
//   for each 4096 terms:
//     for each 64 of those:  small = their sum;  middle += small
//     total += middle
#include "compiler/kernel/lower.h"

#define LEAST_SKIPPED_STEPS 64
#define MOST_UNROLLED_ITERATIONS 4
// More would take longer to compile, and the loop's own cost is already hidden.
#define MOST_STEPS_IN_AN_ITERATION 48
// A float sum of more steps is taken in blocks, and blocks of blocks. Otherwise each small term is
// rounded to the precision of a large total, and those errors do not cancel.
#define LONGEST_PLAIN_SUM 256
#define MOST_BLOCKED_SUMS 16
#define FEW_ACCUMULATORS 4
static const int64_t block_steps[] = {4096, 64};

// Reductions over the same axes, which run in one nest of loops.
typedef struct {
  ey_lowering_t *lowering;
  ey_indices_t axes;
  ey_exprs_t reductions;
  ey_value_t **variables;
  ey_value_t **latest;  // where straight-line code has not yet written a variable back
  bool was_written;     // to its variables
  bool has_prefetch;    // then the bodies end with that load
  bool may_drift;       // they are f32 sums, which are worth taking in blocks
  int step_cost;
  int steps_emitted;  // in the current loop body
} fused_loops_t;

static ey_value_t *accumulated(const fused_loops_t *fused, int position) {
  return fused->latest[position] ? fused->latest[position]
                                 : ey_k_read(fused->lowering->kernel, fused->variables[position]);
}

static void write_back(fused_loops_t *fused) {
  fused->was_written = true;
  for (int i = 0; i < fused->reductions.count; i++) {
    if (fused->latest[i])
      ey_k_assign(fused->lowering->kernel, fused->variables[i], fused->latest[i]);
    fused->latest[i] = NULL;
  }
}

// A step that has a loop of its own leaves the prefetching to that.
static void emit_prefetch(fused_loops_t *fused, const ey_expr_t *bodies) {
  ey_lowering_t *lowering = fused->lowering;
  ey_expr_t load = bodies[fused->reductions.count];
  if (bodies[0]->has_loop) {
    lowering->prefetch = load;
  } else if (load->kind == EY_EXPR_LOAD &&
             fused->steps_emitted++ % lowering->prefetch_interval == 0) {
    ey_lower_prefetch(lowering, load);
  }
}

// The first step takes the place of the identity.
static void combine(fused_loops_t *fused, int position, ey_value_t *term) {
  ey_op_t op = fused->reductions.items[position]->op;
  ey_value_t *so_far = accumulated(fused, position);
  bool is_first = op != EY_OP_add && !fused->was_written && !fused->latest[position] &&
                  term->is_vector == so_far->is_vector;
  fused->latest[position] =
      is_first ? term : ey_k_binary(fused->lowering->kernel, op, so_far, term);
}

static void accumulate(fused_loops_t *fused, const ey_expr_t *bodies) {
  for (int i = 0; i < fused->reductions.count; i++) {
    if (fused->reductions.items[i]->op == EY_OP_add)
      fused->latest[i] = ey_lower_sum(fused->lowering, accumulated(fused, i), bodies[i]);
    else
      combine(fused, i, ey_lower(fused->lowering, bodies[i]));
  }
}

static bool shares_data(ey_expr_t first, ey_expr_t second) {
  return first->operand_count && second->operand_count && first->operands[0] == second->operands[0];
}

// Where a dot product and its addition are two instructions, a row of a tile takes all its products
// and then all its additions. AMD's cores then spread them over their units better.
static void accumulate_by_rows(fused_loops_t *fused, const ey_expr_t *bodies) {
  ey_lowering_t *lowering = fused->lowering;
  int count = fused->reductions.count;
  for (int i = 0; i < count; i++) {
    for (int j = i; j < count && shares_data(bodies[i], bodies[j]); j++)
      ey_lower(lowering, bodies[j]);
    ey_value_t step = {EY_K_OP, EY_OP_add, EY_I32, .bits = true};
    step.operands[0] = ey_lower(lowering, bodies[i]);
    step.operands[1] = accumulated(fused, i);
    fused->latest[i] = ey_k_emit(lowering->kernel, step);
  }
}

static bool sums_pairs(const fused_loops_t *fused) {
  for (int i = 0; i < fused->reductions.count; i++) {
    ey_expr_t reduction = fused->reductions.items[i];
    if (reduction->op != EY_OP_add || !ey_is_op(reduction->operands[0], EY_OP_dot2)) return false;
  }
  return true;
}

static void emit_step(fused_loops_t *fused, const ey_expr_t *bodies) {
  ey_lowering_t *lowering = fused->lowering;
  if (fused->has_prefetch) emit_prefetch(fused, bodies);
  ey_lower_loops(lowering, bodies, fused->reductions.count);
  if (lowering->is_in_tile && !lowering->cpu->has_byte_dots && !lowering->cpu->has_widening_sums &&
      sums_pairs(fused))
    accumulate_by_rows(fused, bodies);
  else
    accumulate(fused, bodies);
  for (int i = 0; lowering->is_in_tile && i < fused->reductions.count; i++)
    for (int j = 0; j < bodies[i]->operand_count; j++)
      ey_lower_bind(lowering, bodies[i]->operands[j], NULL);
}

static const ey_expr_t *bodies_at(fused_loops_t *fused, const ey_expr_t *bodies, int level,
                                  ey_index_t value) {
  ey_graph_t *graph = fused->lowering->graph;
  int count = fused->reductions.count + fused->has_prefetch;
  ey_expr_t *moved = EY_NEW_ARRAY(graph->arena, ey_expr_t, count);
  ey_rewriter_t rewriter = ey_rewriter(graph, NULL);
  ey_rewriter_bind(&rewriter, fused->axes.at[level], value);
  for (int i = 0; i < count; i++) moved[i] = ey_rewrite(&rewriter, bodies[i]);
  return moved;
}

// How many copies of everything inside `level` fit the budget.
static int64_t copies_that_fit(const fused_loops_t *fused, int level) {
  int64_t copies = fused->lowering->unroll_budget / fused->step_cost;
  for (int i = level + 1; i < fused->axes.count; i++) {
    ey_index_t extent = ey_extent(fused->axes.at[i]);
    copies = ey_is_static(extent) ? copies / EY_MAX(extent->constant, 1) : 0;
  }
  return copies;
}

static void emit_level(fused_loops_t *fused, const ey_expr_t *bodies, int level);
static void start_accumulators(fused_loops_t *fused);

static void add_accumulators(fused_loops_t *fused, const fused_loops_t *part) {
  for (int i = 0; i < fused->reductions.count; i++)
    fused->latest[i] = ey_k_binary(fused->lowering->kernel, fused->reductions.items[i]->op,
                                   accumulated(fused, i), accumulated(part, i));
}

// A tile of one row would leave the FMA units idle, so its odd steps get accumulators of their own.
static bool waits_on_accumulators(const fused_loops_t *fused) {
  return fused->lowering->is_in_tile && fused->lowering->cpu &&
         fused->reductions.count <= FEW_ACCUMULATORS && fused->reductions.items[0]->dtype == EY_F32;
}

// Each unrolled row of a window finds its own extreme, which the windows that overlap it can share.
static void emit_inner_levels(fused_loops_t *fused, const ey_expr_t *bodies, int level) {
  ey_op_t op = fused->reductions.items[0]->op;
  if (!fused->lowering->cpu || (op != EY_OP_max && op != EY_OP_min) || level == fused->axes.count ||
      !copies_that_fit(fused, level - 1)) {
    emit_level(fused, bodies, level);
    return;
  }
  fused_loops_t row = *fused;
  start_accumulators(&row);
  emit_level(&row, bodies, level);
  for (int i = 0; i < fused->reductions.count; i++) combine(fused, i, accumulated(&row, i));
}

// Emits `iterations` iterations of `copies` steps each, from `start` on.
static void emit_iterations(fused_loops_t *fused, const ey_expr_t *bodies, int level,
                            ey_index_t start, ey_index_t iterations, int64_t copies) {
  ey_graph_t *graph = fused->lowering->graph;
  if (ey_is_int(iterations, 0) || copies == 0) return;
  bool is_loop = !ey_is_int(iterations, 1);
  if (is_loop) write_back(fused);
  if (is_loop) fused->steps_emitted = 0;
  fused_loops_t twin = *fused;
  bool has_twin = is_loop && copies > 1 && waits_on_accumulators(fused);
  if (has_twin) start_accumulators(&twin);
  if (has_twin) write_back(&twin);
  ey_index_t iteration = ey_lower_loop(fused->lowering, iterations);
  start = ey_index_add(graph, start, ey_index_scale(graph, iteration, copies));
  for (int64_t copy = 0; copy < copies; copy++) {
    fused_loops_t *current = has_twin && copy % 2 ? &twin : fused;
    current->steps_emitted = EY_MAX(fused->steps_emitted, twin.steps_emitted);
    emit_inner_levels(current, bodies_at(fused, bodies, level, ey_index_offset(graph, start, copy)),
                      level + 1);
  }
  if (is_loop) write_back(fused);
  if (has_twin) write_back(&twin);
  ey_lower_end_loop(fused->lowering, iteration);
  if (has_twin) add_accumulators(fused, &twin);
}

static void emit_run(fused_loops_t *fused, const ey_expr_t *bodies, int level, ey_index_t start,
                     ey_index_t extent) {
  ey_graph_t *graph = fused->lowering->graph;
  int64_t copies = copies_that_fit(fused, level);
  if (ey_is_static(extent) && extent->constant <= copies) {
    emit_iterations(fused, bodies, level, start, ey_int(graph, 1), extent->constant);
    return;
  }
  copies = EY_MIN(copies,
                  EY_MIN(MOST_UNROLLED_ITERATIONS, MOST_STEPS_IN_AN_ITERATION / fused->step_cost));
  copies = level == fused->axes.count - 1 ? EY_MAX(copies, 1) : 1;
  if (copies == 3) copies = 2;
  ey_index_t iterations = ey_index_div(graph, extent, ey_int(graph, copies));
  emit_iterations(fused, bodies, level, start, iterations, copies);
  emit_iterations(fused, bodies, level,
                  ey_index_add(graph, start, ey_index_scale(graph, iterations, copies)),
                  ey_index_mod(graph, extent, ey_int(graph, copies)), 1);
}

// A vector of f64 is wider than a register, and gcc would keep such an accumulator in memory.
static ey_value_t *start_variable(ey_lowering_t *lowering, ey_expr_t initial, ey_expr_t loop) {
  ey_value_t *value = ey_lower(lowering, initial);
  if (ey_expr_uses(loop, lowering->lane)) value = ey_k_splat(lowering->kernel, value);
  if (lowering->cpu && value->is_vector && loop->dtype == EY_F64 && loop->op == EY_OP_add &&
      ey_is_op(loop->operands[0], EY_OP_mul))
    value = ey_k_split(lowering->kernel, value);
  return ey_k_variable(lowering->kernel, value);
}

static void start_accumulators(fused_loops_t *fused) {
  ey_graph_t *graph = fused->lowering->graph;
  fused->variables = EY_NEW_ARRAY(graph->arena, ey_value_t *, fused->reductions.count);
  fused->latest = EY_NEW_ARRAY(graph->arena, ey_value_t *, fused->reductions.count);
  fused->was_written = false;
  for (int i = 0; i < fused->reductions.count; i++) {
    ey_expr_t reduction = fused->reductions.items[i];
    fused->variables[i] = start_variable(
        fused->lowering, ey_identity(graph, reduction->op, reduction->dtype), reduction);
  }
}

// How many positions along `level` make a block of about that many steps.
static int64_t block_length(const fused_loops_t *fused, int level, int64_t steps) {
  for (int i = level + 1; i < fused->axes.count; i++)
    steps /= EY_MAX(ey_estimate(ey_extent(fused->axes.at[i])), 1);
  return EY_MAX(steps, 1);
}

static void emit_blocks(fused_loops_t *fused, const ey_expr_t *bodies, int level, ey_index_t start,
                        ey_index_t extent, size_t tier) {
  ey_lowering_t *lowering = fused->lowering;
  ey_graph_t *graph = lowering->graph;
  while (tier < EY_COUNT_OF(block_steps) &&
         extent->high <= block_length(fused, level, EY_MAX(block_steps[tier], LONGEST_PLAIN_SUM)))
    tier++;
  if (!fused->may_drift || tier == EY_COUNT_OF(block_steps)) {
    emit_run(fused, bodies, level, start, extent);
    return;
  }
  write_back(fused);
  ey_index_t size = ey_int(graph, block_length(fused, level, block_steps[tier]));
  ey_index_t block = ey_lower_loop(lowering, ey_index_ceil_div(graph, extent, size));
  ey_index_t done = ey_index_mul(graph, block, size);
  ey_index_t left = ey_index_max(graph, ey_index_sub(graph, extent, done), ey_int(graph, 0));
  if (!ey_is_int(ey_index_mod(graph, extent, size), 0)) size = ey_index_min(graph, size, left);
  fused_loops_t part = *fused;
  start_accumulators(&part);
  emit_blocks(&part, bodies, level, ey_index_add(graph, start, done), size, tier + 1);
  add_accumulators(fused, &part);
  write_back(fused);
  ey_lower_end_loop(lowering, block);
}

// Rows of a dynamic length are mostly short, and would feel the loops over blocks.
static void emit_short_or_long(fused_loops_t *fused, const ey_expr_t *bodies, ey_index_t extent) {
  ey_lowering_t *lowering = fused->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_expr_t is_short = ey_at_most(graph, extent, ey_int(graph, LONGEST_PLAIN_SUM));
  ey_k_if(lowering->kernel, ey_lower(lowering, is_short));
  emit_run(fused, bodies, 0, ey_int(graph, 0), extent);
  write_back(fused);
  ey_k_else(lowering->kernel);
  emit_blocks(fused, bodies, 0, ey_int(graph, 0), extent, 0);
  ey_k_end(lowering->kernel);
}

// The guard without which a product is of padding all along `axis`, or NULL.
static ey_expr_t padding_guard(const ey_lowering_t *lowering, ey_expr_t product, ey_index_t axis) {
  for (int i = 0; ey_is_op(product, EY_OP_mul) && i < 2; i++) {
    ey_expr_t factor = product->operands[i];
    ey_expr_t guard = factor->kind == EY_EXPR_LOAD ? ey_guard_of(factor) : NULL;
    if (guard && !ey_expr_uses(guard, axis) && !ey_expr_uses(guard, lowering->lane)) return guard;
  }
  return NULL;
}

// Whether any row of a convolution's tile has data at this tap; NULL if that is not worth asking.
// A dilated window, or one on a small image, is often in the padding for a whole tile.
static ey_expr_t has_any_data(const fused_loops_t *fused, const ey_expr_t *bodies, int level) {
  ey_lowering_t *lowering = fused->lowering;
  ey_index_t axis = fused->axes.at[level];
  if (!lowering->is_in_tile || !level || level + 1 < fused->axes.count ||
      ey_estimate(ey_extent(axis)) < LEAST_SKIPPED_STEPS)
    return NULL;
  ey_expr_t any = ey_bits(lowering->graph, EY_BOOL, false), previous = NULL;
  for (int i = 0; i < fused->reductions.count; i++) {
    ey_expr_t guard = padding_guard(lowering, bodies[i], axis);
    if (!guard) return NULL;
    if (guard != previous) any = ey_or(lowering->graph, any, guard);
    previous = guard;
  }
  return any;
}

static void emit_level(fused_loops_t *fused, const ey_expr_t *bodies, int level) {
  if (level == fused->axes.count) {
    emit_step(fused, bodies);
    return;
  }
  ey_index_t extent = ey_extent(fused->axes.at[level]);
  ey_expr_t has_data = has_any_data(fused, bodies, level);
  if (has_data) {
    write_back(fused);
    ey_k_if(fused->lowering->kernel, ey_lower(fused->lowering, has_data));
    emit_run(fused, bodies, level, ey_int(fused->lowering->graph, 0), extent);
    write_back(fused);
    ey_k_end(fused->lowering->kernel);
    return;
  }
  bool may_repeat_body =
      fused->lowering->unroll_budget > 0;  // the interpreter has no branch either
  if (fused->may_drift && may_repeat_body && fused->axes.count == 1 && !bodies[0]->has_loop &&
      extent->low <= LONGEST_PLAIN_SUM && extent->high > LONGEST_PLAIN_SUM)
    emit_short_or_long(fused, bodies, extent);
  else
    emit_blocks(fused, bodies, level, ey_int(fused->lowering->graph, 0), extent, 0);
}

static void lower_reductions(ey_lowering_t *lowering, ey_exprs_t reductions) {
  ey_graph_t *graph = lowering->graph;
  int count = reductions.count;
  fused_loops_t fused = {lowering, ey_expr_indices(reductions.items[0]), reductions,
                         .has_prefetch = lowering->prefetch != NULL};
  start_accumulators(&fused);
  ey_expr_t *bodies = EY_NEW_ARRAY(graph->arena, ey_expr_t, count + 1);
  for (int i = 0; i < count; i++) {
    bodies[i] = reductions.items[i]->operands[0];
    fused.may_drift |= reductions.items[i]->op == EY_OP_add && bodies[i]->dtype == EY_F32;
  }
  // A contraction's tile has no registers for more accumulators, and takes each sum as BLAS would.
  fused.may_drift &= !lowering->is_in_tile && !fused.has_prefetch && count <= MOST_BLOCKED_SUMS;
  bodies[count] = lowering->prefetch;
  lowering->prefetch = NULL;
  fused.step_cost =
      bodies[0]->has_loop ? INT32_MAX : count * (1 + ey_expr_cost(graph, bodies[0]) / 24);
  emit_level(&fused, bodies, 0);
  for (int i = 0; i < count; i++)
    ey_lower_bind(lowering, reductions.items[i],
                  ey_k_join(lowering->kernel, accumulated(&fused, i)));
}

static void lower_horizontal(ey_lowering_t *lowering, ey_expr_t reduction) {
  ey_lower_loops(lowering, reduction->operands, 1);
  ey_value_t *lanes = ey_k_splat(lowering->kernel, ey_lower(lowering, reduction->operands[0]));
  ey_lower_bind(lowering, reduction,
                ey_k_emit(lowering->kernel, (ey_value_t){EY_K_HORIZONTAL, reduction->op,
                                                         reduction->dtype, .operands = {lanes}}));
}

// An inner fold may use an outer one's accumulator, which varies by lane if anything does.
static bool is_wide_fold(const ey_lowering_t *lowering, ey_expr_t fold) {
  if (ey_expr_uses(fold, lowering->lane)) return true;
  ey_exprs_t accumulators = ey_parts_of_kind(lowering->graph, fold, EY_EXPR_ACCUMULATOR);
  for (int i = 0; i < accumulators.count; i++) {
    const ey_value_t *value = ey_lower_lookup(lowering, accumulators.items[i]);
    if (value && value->is_vector) return true;
  }
  return false;
}

static void lower_fold(ey_lowering_t *lowering, ey_expr_t fold) {
  ey_kernel_t *kernel = lowering->kernel;
  int count = fold->operand_count / 3;
  const ey_expr_t *initial = fold->operands + count, *next = initial + count;
  bool is_wide = is_wide_fold(lowering, fold);
  ey_value_t **variables = EY_NEW_ARRAY(lowering->graph->arena, ey_value_t *, count);
  for (int i = 0; i < count; i++) {
    ey_value_t *value = ey_lower(lowering, initial[i]);
    variables[i] = ey_k_variable(kernel, is_wide ? ey_k_splat(kernel, value) : value);
  }
  for (int i = 0; i < fold->index_count; i++)
    ey_lower_bind(lowering, fold->indices[i],
                  ey_k_loop(kernel, ey_lower_index(lowering, ey_extent(fold->indices[i]))));
  for (int i = 0; i < count; i++)
    ey_lower_bind(lowering, fold->operands[i], ey_k_read(kernel, variables[i]));
  for (int i = 0; i < count; i++) ey_k_assign(kernel, variables[i], ey_lower(lowering, next[i]));
  for (int i = 0; i < fold->index_count; i++) ey_k_end(kernel);
  for (int i = 0; i < count; i++)
    ey_lower_bind(lowering, ey_pick(lowering->graph, fold, i), ey_k_read(kernel, variables[i]));
}

static void find_loops(ey_lowering_t *lowering, ey_expr_t expr, ey_map_t *seen, ey_exprs_t *found) {
  if (!expr->has_loop || ey_map_get(seen, expr) || ey_lower_lookup(lowering, expr)) return;
  ey_map_put(seen, expr, expr);
  bool is_loop = expr->kind == EY_EXPR_REDUCE || expr->kind == EY_EXPR_PICK;
  bool is_horizontal = expr->kind == EY_EXPR_REDUCE && expr->indices[0] == lowering->lane;
  for (int i = 0; i < expr->operand_count && (!is_loop || is_horizontal); i++)
    find_loops(lowering, expr->operands[i], seen, found);
  if (is_loop) EY_PUSH(lowering->graph->arena, *found, expr);
}

void ey_lower_loops(ey_lowering_t *lowering, const ey_expr_t *exprs, int count) {
  ey_map_t seen = {lowering->graph->arena};
  ey_exprs_t found = {0};
  for (int i = 0; i < count; i++) find_loops(lowering, exprs[i], &seen, &found);
  for (int i = 0; i < found.count; i++) {
    ey_expr_t first = found.items[i];
    if (ey_lower_lookup(lowering, first)) continue;
    if (first->kind == EY_EXPR_PICK) {
      lower_fold(lowering, first->operands[0]);
    } else if (first->indices[0] == lowering->lane) {
      lower_horizontal(lowering, first);
    } else {
      ey_exprs_t alike = {0};
      for (int j = i; j < found.count; j++)
        if (ey_same_indices(ey_expr_indices(found.items[j]), ey_expr_indices(first)))
          EY_PUSH(lowering->graph->arena, alike, found.items[j]);
      lower_reductions(lowering, alike);
    }
  }
}
