// The online softmax of flash attention (flash.h), on the scores in one thread's registers.
//
// It costs more instructions than the two matmuls do. Where P is rounded to 16 bits, three things
// save most of them: the scale joins the exponential's own factor, a tile that the mask leaves
// whole is not masked, and m is raised only once it has fallen well behind, so O is seldom
// rescaled.
#include <math.h>

#include "compiler/schedule/gpu/attention/flash.h"

// By this much a score may exceed m. P then stays below 256.
#define MAX_LAG 5.5

static ey_expr_t current(const ey_flash_t *flash, ey_value_t *variable) {
  return ey_stand_in(flash->threads, ey_k_read(flash->threads->kernel, variable));
}

static void assign(const ey_flash_t *flash, ey_value_t *variable, ey_expr_t value) {
  ey_k_assign(flash->threads->kernel, variable, ey_lower(flash->threads->lowering, value));
}

static ey_expr_t evaluated(const ey_flash_t *flash, ey_expr_t expr) {
  return ey_stand_in(flash->threads, ey_lower(flash->threads->lowering, expr));
}

static ey_expr_t number(const ey_flash_t *flash, double value) {
  return ey_float(flash->threads->graph, EY_F32, value);
}

static bool is_approximate(const ey_flash_t *flash) {
  return ey_dtype_is_half(flash->result.matmul.lhs.value->dtype);
}

// exp((x - base) * factor)
static ey_expr_t exponential_of(const ey_flash_t *flash, ey_expr_t x, ey_expr_t base) {
  ey_threads_t *threads = flash->threads;
  x = ey_sub(threads->graph, x, base);
  if (!is_approximate(flash)) return evaluated(flash, ey_unary(threads->graph, EY_OP_exp, x));
  x = ey_mul(threads->graph, x, number(flash, flash->factor * M_LOG2E));
  ey_value_t model = {EY_K_FAST_EXP2, .dtype = EY_F32,
                      .operands = {ey_lower(threads->lowering, x)}};
  return ey_stand_in(threads, ey_k_emit(threads->kernel, model));
}

// A row that is masked so far must stay at zero, and not turn to NaN.
static ey_expr_t base_of(const ey_flash_t *flash, ey_expr_t maximum) {
  ey_graph_t *graph = flash->threads->graph;
  return ey_select(graph, ey_eq(graph, maximum, number(flash, -INFINITY)), number(flash, 0),
                   maximum);
}

// Combines a value for each of the thread's rows over all the lanes that have that row.
static void reduce_rows(const ey_flash_t *flash, ey_op_t op, ey_value_t **values) {
  const ey_layout_digit_t *digits = flash->result.matmul.unit->c.lane;
  for (int i = 0, stride = 1; i < EY_LAYOUT_DIGITS; stride *= digits[i++].count)
    if (digits[i].column_step)
      ey_combine_threads(flash->threads, op, values, flash->row_count, stride, digits[i].count);
}

// ---- Starting ----

// `score` over a positive factor that it ends by multiplying with; else NULL.
static ey_expr_t without_factor(const ey_flash_t *flash, ey_expr_t score, double *factor) {
  for (int i = 0; i < 2 && ey_is_op(score, EY_OP_mul); i++) {
    if (score->operands[i]->kind != EY_EXPR_CONSTANT) continue;
    *factor = ey_constant_as_double(score->operands[i]);
    return *factor > 1e-6 && *factor < 1e6 ? score->operands[!i] : NULL;
  }
  for (int hidden = 1; hidden <= 2 && ey_is_op(score, EY_OP_select); hidden++) {
    if (score->operands[hidden] != number(flash, -INFINITY)) continue;
    ey_expr_t operands[3] = {score->operands[0], score->operands[1], score->operands[2]};
    operands[3 - hidden] = without_factor(flash, operands[3 - hidden], factor);
    if (operands[3 - hidden])
      return ey_select(flash->threads->graph, operands[0], operands[1], operands[2]);
  }
  return NULL;
}

static void take_out_factor(ey_flash_t *flash) {
  flash->score = flash->scores.matmul.store;
  flash->unmasked_score = ey_substitute_one(flash->threads->graph, flash->nest.mask.unmasked,
                                            flash->nest.scores.batch, flash->scores.batch);
  flash->factor = 1;
  double factors[2] = {0};
  ey_expr_t score = without_factor(flash, flash->score, &factors[0]);
  ey_expr_t unmasked = without_factor(flash, flash->unmasked_score, &factors[1]);
  if (!is_approximate(flash) || !score || !unmasked || factors[0] != factors[1]) return;
  flash->score = score;
  flash->unmasked_score = unmasked;
  flash->factor = factors[0];
}

void ey_start_rows(ey_flash_t *flash) {
  ey_threads_t *threads = flash->threads;
  ey_accumulator_map_t map = ey_map_accumulators(&flash->result);
  take_out_factor(flash);
  flash->accumulators = ey_zeroed_accumulators(&flash->result.matmul, map.count);
  for (int i = 0; i < map.count; i++) {
    if (map.positions[i].column) continue;
    int row = flash->row_numbers[map.positions[i].row] = flash->row_count++;
    flash->row_offsets[row] = map.positions[i].row;
    flash->maxima[row] =
        ey_k_variable(threads->kernel, ey_lower(threads->lowering, number(flash, -INFINITY)));
    flash->totals[row] = ey_k_variable(threads->kernel, ey_k_constant(threads->kernel, EY_F32, 0));
  }
}

// ---- A tile's scores ----

typedef struct {
  const ey_flash_t *flash;
  ey_accumulator_map_t map;
  ey_index_t tile, rows[EY_MAX_QUERIES];
  ey_expr_t *products;
} scorer_t;

// The thread's scores. Keys past the last get minus infinity, unless there are known to be none.
static ey_expr_t *write_scores(const scorer_t *scorer, ey_expr_t score, bool may_pass_end) {
  const ey_flash_t *flash = scorer->flash;
  const ey_accumulator_map_t *map = &scorer->map;
  ey_graph_t *graph = flash->threads->graph;
  const ey_matmul_t *matmul = &flash->scores.matmul;
  ey_index_t keys = ey_extent(matmul->rhs.row);
  int together = ey_is_multiple(graph, keys, map->run) ? map->run : 1;
  ey_expr_t *scores = EY_NEW_ARRAY(graph->arena, ey_expr_t, map->count);
  for (int i = 0; i < map->count; i++) {
    ey_position_t position = map->positions[i];
    ey_index_t key = ey_index_step(graph, scorer->tile, flash->keys,
                                   ey_index_offset(graph, map->first.column, position.column));
    scores[i] =
        ey_substitute(graph, ey_replace(graph, score, matmul->sum, scorer->products[i]),
                      (ey_indices_t){2, {matmul->lhs.row, matmul->rhs.row}},
                      (ey_indices_t){2, {scorer->rows[flash->row_numbers[position.row]], key}});
    if (!may_pass_end) continue;
    ey_expr_t exists = ey_at_most(graph, ey_index_offset(graph, key, 1 - i % together), keys);
    scores[i] =
        ey_select(graph, exists, ey_guarded(graph, scores[i], exists), number(flash, -INFINITY));
  }
  return scores;
}

// Whether all the tile's keys exist, and are seen by all the thread's rows.
static ey_expr_t is_whole(const scorer_t *scorer) {
  const ey_flash_t *flash = scorer->flash;
  ey_graph_t *graph = flash->threads->graph;
  ey_index_t end = ey_index_step(graph, scorer->tile, flash->keys, ey_int(graph, flash->keys));
  ey_expr_t test = ey_at_most(graph, end, flash->nest.result.k_size);
  for (int i = 0; i < flash->row_count; i++)
    test = ey_and(graph, test,
                  ey_test_tile(&flash->nest, &flash->scores, flash->nest.mask.sees_all,
                               scorer->rows[i], scorer->tile));
  return test;
}

static void await_products(const scorer_t *scorer, ey_value_t **products, int unfinished) {
  ey_threads_t *threads = scorer->flash->threads;
  ey_await_multiplies(&scorer->flash->scores, products, unfinished);
  for (int i = 0; i < scorer->map.count; i++)
    ey_lower_bind(threads->lowering, scorer->products[i], ey_k_read(threads->kernel, products[i]));
}

// Whether a tile that is whole gets code of its own. That must not read past the keys' end.
static bool has_shortcut(const scorer_t *scorer) {
  const ey_flash_t *flash = scorer->flash;
  ey_exprs_t loads = ey_parts_of_kind(flash->threads->graph, flash->unmasked_score, EY_EXPR_LOAD);
  return is_approximate(flash) && !loads.count && is_whole(scorer)->kind != EY_EXPR_CONSTANT;
}

static ey_expr_t *find_scores(const scorer_t *scorer, ey_value_t **products, int unfinished) {
  const ey_flash_t *flash = scorer->flash;
  ey_threads_t *threads = flash->threads;
  int count = scorer->map.count;
  ey_expr_t *scores = write_scores(scorer, flash->score, true);
  if (!has_shortcut(scorer)) {
    ey_preload(threads, scores, count);  // while the matmul runs
    await_products(scorer, products, unfinished);
    return scores;
  }
  ey_value_t *needs_mask =
      ey_lower(threads->lowering, ey_unary(threads->graph, EY_OP_not, is_whole(scorer)));
  await_products(scorer, products, unfinished);
  ey_expr_t *unmasked = write_scores(scorer, flash->unmasked_score, false);
  ey_value_t **variables = EY_NEW_ARRAY(threads->graph->arena, ey_value_t *, count);
  for (int i = 0; i < count; i++)
    variables[i] = ey_k_variable(threads->kernel, ey_lower(threads->lowering, unmasked[i]));
  ey_k_if(threads->kernel, needs_mask);
  ey_preload(threads, scores, count);
  for (int i = 0; i < count; i++) assign(flash, variables[i], scores[i]);
  ey_k_end(threads->kernel);
  for (int i = 0; i < count; i++) scores[i] = current(flash, variables[i]);
  return scores;
}

// ---- One step ----

// Finds m', and rescales l. `bases` receives what to subtract from each row's scores.
static void update_maxima(const scorer_t *scorer, const ey_expr_t *scores, ey_expr_t *bases,
                          ey_expr_t *decays) {
  const ey_flash_t *flash = scorer->flash;
  ey_threads_t *threads = flash->threads;
  ey_graph_t *graph = threads->graph;
  ey_value_t *maxima[EY_MAX_QUERIES] = {0};
  for (int i = 0; i < flash->row_count; i++)
    maxima[i] = ey_k_read(threads->kernel, flash->maxima[i]);
  for (int i = 0; i < scorer->map.count; i++) {
    ey_value_t **own = &maxima[flash->row_numbers[scorer->map.positions[i].row]];
    *own = ey_k_binary(threads->kernel, EY_OP_max, *own, ey_lower(threads->lowering, scores[i]));
  }
  reduce_rows(flash, EY_OP_max, maxima);
  for (int i = 0; i < flash->row_count; i++) {
    ey_expr_t old = current(flash, flash->maxima[i]), peak = ey_stand_in(threads, maxima[i]);
    ey_expr_t is_close =
        ey_le(graph, ey_sub(graph, peak, old), number(flash, MAX_LAG / flash->factor));
    if (is_approximate(flash)) peak = ey_select(graph, is_close, old, peak);
    bases[i] = evaluated(flash, base_of(flash, peak));
    decays[i] = exponential_of(flash, old, bases[i]);
    assign(flash, flash->totals[i], ey_mul(graph, current(flash, flash->totals[i]), decays[i]));
    assign(flash, flash->maxima[i], peak);
  }
}

ey_softmax_step_t ey_advance_softmax(const ey_flash_t *flash, ey_index_t tile,
                                     ey_value_t **products, int unfinished) {
  ey_graph_t *graph = flash->threads->graph;
  scorer_t scorer = {flash, ey_map_accumulators(&flash->scores), tile};
  int count = scorer.map.count;
  ey_index_t first_row = ey_index_add(graph, flash->scores.first_row, scorer.map.first.row);
  for (int i = 0; i < flash->row_count; i++)
    scorer.rows[i] =
        ey_clamp_index(flash->threads, ey_index_offset(graph, first_row, flash->row_offsets[i]),
                       ey_extent(flash->scores.matmul.lhs.row));
  scorer.products = EY_NEW_ARRAY(graph->arena, ey_expr_t, count);
  for (int i = 0; i < count; i++) scorer.products[i] = ey_accumulator(graph, EY_F32);

  ey_expr_t *scores = find_scores(&scorer, products, unfinished), bases[EY_MAX_QUERIES] = {0};
  ey_softmax_step_t step = {EY_NEW_ARRAY(graph->arena, ey_expr_t, count)};
  update_maxima(&scorer, scores, bases, step.decays);
  for (int i = 0; i < count; i++) {
    int row = flash->row_numbers[scorer.map.positions[i].row];
    ey_expr_t exponential = exponential_of(flash, scores[i], bases[row]);
    assign(flash, flash->totals[row],
           ey_add(graph, current(flash, flash->totals[row]), exponential));
    step.probabilities[i] = ey_cast(graph, exponential, flash->value_tile.memory->dtype);
  }
  return step;
}

// Multiplies each of the thread's rows of O.
static void scale_rows(const ey_flash_t *flash, const ey_expr_t *factors) {
  ey_accumulator_map_t map = ey_map_accumulators(&flash->result);
  for (int i = 0; i < map.count; i++)
    assign(flash, flash->accumulators[i],
           ey_mul(flash->threads->graph, current(flash, flash->accumulators[i]),
                  factors[flash->row_numbers[map.positions[i].row]]));
}

void ey_rescale_result(const ey_flash_t *flash, const ey_softmax_step_t *step) {
  ey_graph_t *graph = flash->threads->graph;
  ey_expr_t are_ones = ey_bits(graph, EY_BOOL, true);
  for (int i = 0; i < flash->row_count; i++)
    are_ones = ey_and(graph, are_ones, ey_eq(graph, step->decays[i], number(flash, 1)));
  ey_emit_if(flash->threads, ey_unary(graph, EY_OP_not, are_ones));
  scale_rows(flash, step->decays);
  ey_k_end(flash->threads->kernel);
}

// ---- Ending ----

ey_expr_t ey_hidden_keys_matter(const ey_flash_t *flash) {
  ey_threads_t *threads = flash->threads;
  ey_graph_t *graph = threads->graph;
  ey_expr_t least = current(flash, flash->maxima[0]);
  for (int i = 1; i < flash->row_count; i++)
    least = ey_min(graph, least, current(flash, flash->maxima[i]));
  ey_value_t *value = ey_lower(threads->lowering, least);
  ey_combine_threads(threads, EY_OP_min, &value, 1, 1, flash->thread_count);
  ey_expr_t enough = number(flash, flash->nest.mask.hidden_score / 4);
  return ey_unary(graph, EY_OP_not, ey_lt(graph, enough, ey_stand_in(threads, value)));
}

// Part 0 is the m of the thread's row number `row`, and part 1 its l.
static ey_expr_t statistic(const ey_flash_t *flash, ey_node_t *memory, int row, int part,
                           ey_expr_t stored) {
  ey_graph_t *graph = flash->threads->graph;
  ey_index_t offset = ey_index_step(graph, ey_map_accumulators(&flash->result).first.row, 2,
                                    ey_int(graph, 2 * flash->row_offsets[row] + part));
  return ey_flat_access(graph, stored ? EY_EXPR_STORE : EY_EXPR_LOAD, memory, offset, &stored,
                        stored != NULL);
}

static ey_node_t *publish_statistics(const ey_flash_t *flash, const ey_expr_t *totals) {
  ey_threads_t *threads = flash->threads;
  threads->shared_used =
      EY_MAX(threads->shared_used,
             ey_accumulator_bytes(&flash->nest.result, flash->rows, flash->columns, 1));
  ey_node_t *memory = ey_shared_tensor(threads, EY_F32, 2 * (int64_t)flash->rows);
  for (int i = 0; i < flash->row_count; i++) {
    ey_expr_t stores[] = {statistic(flash, memory, i, 0, current(flash, flash->maxima[i])),
                          statistic(flash, memory, i, 1, totals[i])};
    ey_store_together(threads, stores, 2);
  }
  ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_CLUSTER);
  return memory;
}

// Makes the totals those of the whole cluster, and gives the weight of this workgroup's O in them.
static void merge_splits(const ey_flash_t *flash, ey_expr_t *totals, ey_expr_t *weights) {
  ey_threads_t *threads = flash->threads;
  ey_graph_t *graph = threads->graph;
  ey_node_t *memory = publish_statistics(flash, totals);
  ey_expr_t(*peers)[2] = (void *)EY_NEW_ARRAY(graph->arena, ey_expr_t, 2 * flash->splits);
  for (int i = 0; i < flash->row_count; i++) {
    ey_expr_t maximum = number(flash, -INFINITY);
    for (int peer = 0; peer < flash->splits; peer++) {
      ey_node_t *theirs = ey_tensor_of_peer(threads, memory, peer);
      for (int part = 0; part < 2; part++)
        peers[peer][part] = statistic(flash, theirs, i, part, NULL);
      maximum = ey_max(graph, maximum, peers[peer][0]);
    }
    ey_preload(threads, peers[0], 2 * flash->splits);
    ey_expr_t base = base_of(flash, maximum);
    totals[i] = number(flash, 0);
    for (int peer = 0; peer < flash->splits; peer++)
      totals[i] =
          ey_add(graph, totals[i],
                 ey_mul(graph, peers[peer][1], exponential_of(flash, peers[peer][0], base)));
    weights[i] = exponential_of(flash, current(flash, flash->maxima[i]), base);
  }
}

// A total is 0 if its row is masked or has no keys, and NaN if a score is NaN or infinite.
static ey_expr_t is_zeroed(const ey_flash_t *flash, ey_expr_t total) {
  ey_graph_t *graph = flash->threads->graph;
  switch (flash->nest.zeroed_rows) {
    case EY_ZEROES_MASKED_ROWS: return ey_eq(graph, total, number(flash, 0));
    case EY_ZEROES_NAN_ROWS:
      return ey_unary(graph, EY_OP_not, ey_lt(graph, number(flash, 0), total));
    default: return ey_at_most(graph, flash->nest.result.k_size, ey_int(graph, 0));
  }
}

void ey_normalise_result(const ey_flash_t *flash) {
  ey_threads_t *threads = flash->threads;
  ey_graph_t *graph = threads->graph;
  ey_value_t *values[EY_MAX_QUERIES] = {0};
  ey_expr_t totals[EY_MAX_QUERIES] = {0}, weights[EY_MAX_QUERIES] = {0};
  for (int i = 0; i < flash->row_count; i++)
    values[i] = ey_k_read(threads->kernel, flash->totals[i]);
  reduce_rows(flash, EY_OP_add, values);
  for (int i = 0; i < flash->row_count; i++) {
    totals[i] = ey_stand_in(threads, values[i]);
    weights[i] = number(flash, 1);
  }
  if (flash->splits > 1) merge_splits(flash, totals, weights);
  ey_accumulator_map_t map = ey_map_accumulators(&flash->result);
  for (int i = 0; i < map.count; i++) {
    int row = flash->row_numbers[map.positions[i].row];
    ey_expr_t output = ey_mul(graph, current(flash, flash->accumulators[i]),
                              ey_div(graph, weights[row], totals[row]));
    assign(flash, flash->accumulators[i],
           ey_select(graph, is_zeroed(flash, totals[row]), number(flash, 0), output));
  }
}
