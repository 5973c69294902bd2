// Finds the runs among a thread's accesses, and moves their elements into and out of words.
#include "compiler/schedule/gpu/accesses.h"

#define WORD_BITS 32

bool ey_is_run(ey_graph_t *graph, const ey_expr_t *accesses, int count) {
  ey_expr_t first = accesses[0];
  if (!first->node || !first->is_flat || !ey_is_multiple(graph, first->indices[0], count))
    return false;
  for (int i = 1; i < count; i++)
    if (accesses[i]->node != first->node || ey_guard_of(accesses[i]) != ey_guard_of(first) ||
        accesses[i]->indices[0] != ey_index_offset(graph, first->indices[0], i))
      return false;
  return true;
}

// How many of these accesses, from the first on, one wide access can do; else 1.
static int run_length(ey_graph_t *graph, const ey_expr_t *accesses, int available) {
  int bits = ey_dtype_bits(accesses[0]->dtype);
  if (bits > WORD_BITS && accesses[0]->kind != EY_EXPR_STORE) return 1;
  for (int count = EY_WIDEST_ACCESS_BITS / bits; count > 1 && count * bits >= WORD_BITS; count /= 2)
    if (count <= available && ey_is_run(graph, accesses, count)) return count;
  return 1;
}

typedef struct {
  ey_threads_t *threads;
  ey_map_t seen, families;
  EY_LIST(ey_exprs_t *) in_order;  // families: loads that differ only by a constant offset
} finder_t;

static void add_to_family(finder_t *finder, ey_expr_t load) {
  ey_graph_t *graph = finder->threads->graph;
  int64_t constant = load->indices[0]->constant;
  const void *key[] = {load->node, ey_guard_of(load),
                       ey_index_offset(graph, load->indices[0], -constant)};
  ey_exprs_t *family = ey_map_get_bytes(&finder->families, key, sizeof key);
  if (!family) {
    ey_map_put_bytes(&finder->families, key, sizeof key, family = EY_NEW(graph->arena, ey_exprs_t));
    EY_PUSH(graph->arena, finder->in_order, family);
  }
  EY_PUSH(graph->arena, *family, load);
  int at = family->count - 1;
  for (; at > 0 && family->items[at - 1]->indices[0]->constant > constant; at--)
    family->items[at] = family->items[at - 1];
  family->items[at] = load;
}

static void find_loads(finder_t *finder, ey_expr_t expr) {
  if (expr->kind == EY_EXPR_REDUCE || expr->kind == EY_EXPR_PICK ||
      ey_map_get(&finder->seen, expr) || ey_lower_lookup(finder->threads->lowering, expr))
    return;
  ey_map_put(&finder->seen, expr, expr);
  for (int i = 0; i < expr->operand_count; i++) find_loads(finder, expr->operands[i]);
  if (expr->kind == EY_EXPR_LOAD && expr->is_flat && !expr->has_loop) add_to_family(finder, expr);
}

static ey_runs_t find_runs(ey_threads_t *threads, const ey_expr_t *exprs, int count) {
  ey_arena_t *arena = threads->graph->arena;
  finder_t finder = {threads, {arena}, {arena}};
  for (int i = 0; i < count; i++) find_loads(&finder, exprs[i]);
  ey_runs_t runs = {0};
  for (int i = 0; i < finder.in_order.count; i++) {
    const ey_exprs_t *family = finder.in_order.items[i];
    for (int at = 0, length; at < family->count; at += length) {
      length = run_length(threads->graph, family->items + at, family->count - at);
      int words = length > 1 ? length * ey_dtype_bits(family->items[at]->dtype) / WORD_BITS : 0;
      EY_PUSH(arena, runs, (ey_run_t){family->items + at, length, words});
    }
  }
  return runs;
}

static ey_value_t *reinterpret(ey_kernel_t *kernel, ey_value_t *value, ey_dtype_t dtype) {
  if (value->dtype == dtype || value->dtype == EY_BOOL || dtype == EY_BOOL)
    return ey_k_cast(kernel, value, dtype);
  return ey_k_emit(kernel, (ey_value_t){EY_K_OP, EY_OP_bitcast, dtype, .operands = {value}});
}

static ey_value_t *shifted(ey_kernel_t *kernel, ey_op_t op, ey_value_t *word, int shift) {
  return shift ? ey_k_binary(kernel, op, word, ey_k_constant(kernel, EY_U32, (uint64_t)shift))
               : word;
}

// Gives the run's words, or else its one element. `first` is its first load.
static void load_run(ey_threads_t *threads, const ey_run_t *run, ey_expr_t first, bool is_streamed,
                     ey_value_t **values) {
  if (!run->word_count) {
    values[0] = ey_lower(threads->lowering, first);
    return;
  }
  ey_value_t *words = NULL;
  if (first->kind == EY_EXPR_LOAD) {
    ey_value_t model = ey_lower_access(threads->lowering, first);
    model.kind = EY_K_LOAD_WORDS;
    model.bits = (uint64_t)run->word_count;
    model.is_streamed = is_streamed && ey_is_invariant(threads->graph, first->node);
    words = ey_k_emit(threads->kernel, model);
  }
  for (int i = 0; i < run->word_count; i++)
    values[i] =
        words ? ey_k_emit(threads->kernel, (ey_value_t){EY_K_WORD, .dtype = EY_U32,
                                                        .bits = (uint64_t)i, .operands = {words}})
              : ey_k_constant(threads->kernel, EY_U32, 0);
}

// Has later uses of `load`, the element number `position` of a run, take it from `values`.
static void bind_member(ey_threads_t *threads, const ey_run_t *run, int position, ey_expr_t load,
                        ey_value_t **values) {
  ey_kernel_t *kernel = threads->kernel;
  ey_value_t *element = values[0];
  if (load->kind != EY_EXPR_LOAD) return;
  if (run->word_count) {
    int bits = ey_dtype_bits(load->dtype);
    ey_place_t place = {values[position * bits / WORD_BITS], position * bits % WORD_BITS};
    ey_map_put(&threads->places, load, EY_COPY(threads->graph->arena, &place));
    element = ey_k_cast(kernel, shifted(kernel, EY_OP_shr, place.word, place.shift),
                        ey_integer_dtype(bits, false));
    element = reinterpret(kernel, element, load->dtype);
  }
  ey_lower_bind(threads->lowering, load, element);
}

void ey_preload(ey_threads_t *threads, const ey_expr_t *exprs, int count) {
  ey_runs_t runs = find_runs(threads, exprs, count);
  for (int i = 0; i < runs.count; i++) {
    const ey_run_t *run = &runs.items[i];
    ey_value_t *values[4] = {0};
    load_run(threads, run, run->loads[0], false, values);
    for (int j = 0; j < run->count; j++) bind_member(threads, run, j, run->loads[j], values);
  }
}

const ey_place_t *ey_place_of(const ey_threads_t *threads, ey_expr_t load) {
  const ey_place_t *place = ey_map_get(&threads->places, load);
  return place && !place->word->scope->is_closed ? place : NULL;
}

ey_fetch_t ey_plan_fetch(ey_threads_t *threads, ey_exprs_t exprs, ey_index_t axis) {
  return (ey_fetch_t){find_runs(threads, exprs.items, exprs.count), axis};
}

void ey_start_fetch(ey_threads_t *threads, ey_fetch_t *fetch, ey_index_t value) {
  for (int i = 0; i < fetch->runs.count; i++) {
    ey_run_t *run = &fetch->runs.items[i];
    ey_value_t *values[4] = {0};
    load_run(threads, run, ey_substitute_one(threads->graph, run->loads[0], fetch->axis, value),
             fetch->is_streamed, values);
    for (int j = 0; j < EY_MAX(run->word_count, 1); j++) {
      if (run->variables[j])
        ey_k_assign(threads->kernel, run->variables[j], values[j]);
      else
        run->variables[j] = ey_k_variable(threads->kernel, values[j]);
    }
  }
}

void ey_finish_fetch(ey_threads_t *threads, const ey_fetch_t *fetch, ey_index_t value) {
  for (int i = 0; i < fetch->runs.count; i++) {
    const ey_run_t *run = &fetch->runs.items[i];
    ey_value_t *values[4] = {0};
    for (int j = 0; j < EY_MAX(run->word_count, 1); j++)
      values[j] = ey_k_read(threads->kernel, run->variables[j]);
    for (int j = 0; j < run->count; j++)
      bind_member(threads, run, j,
                  ey_substitute_one(threads->graph, run->loads[j], fetch->axis, value), values);
  }
}

// Whether EY_K_PAIR can round it. That comes with a matrix unit for its type.
static bool is_rounded_f32(const ey_gpu_t *gpu, ey_expr_t value) {
  if (!ey_is_op(value, EY_OP_cast) || value->operands[0]->dtype != EY_F32) return false;
  for (int i = 0; i < gpu->matrix_unit_count; i++)
    if (gpu->matrix_units[i].operand_type == value->dtype) return ey_dtype_is_half(value->dtype);
  return false;
}

// The word that the values were loaded in, if they are still in that order.
static ey_value_t *original_word(const ey_threads_t *threads, const ey_expr_t *values, int count) {
  const ey_place_t *first = ey_place_of(threads, values[0]);
  for (int i = 0; i < count; i++) {
    const ey_place_t *place = ey_place_of(threads, values[i]);
    if (!place || place->word != first->word || place->shift != i * WORD_BITS / count) return NULL;
  }
  return first->word;
}

static ey_value_t *pack_word(ey_threads_t *threads, const ey_expr_t *values, int count) {
  ey_kernel_t *kernel = threads->kernel;
  ey_value_t *word = original_word(threads, values, count);
  if (word) return word;
  if (is_rounded_f32(threads->gpu, values[0]) && is_rounded_f32(threads->gpu, values[1])) {
    ey_value_t *low = ey_lower(threads->lowering, values[0]->operands[0]);
    ey_value_t *high = ey_lower(threads->lowering, values[1]->operands[0]);
    return ey_k_emit(kernel, (ey_value_t){EY_K_PAIR, .dtype = EY_U32, .bits = values[0]->dtype,
                                          .operands = {low, high}});
  }
  int bits = WORD_BITS / count;
  for (int i = 0; i < count; i++) {
    ey_value_t *field =
        reinterpret(kernel, ey_lower(threads->lowering, values[i]), ey_integer_dtype(bits, false));
    field = shifted(kernel, EY_OP_shl, ey_k_cast(kernel, field, EY_U32), i * bits);
    word = word ? ey_k_binary(kernel, EY_OP_or, word, field) : field;
  }
  return word;
}

static void split_in_words(ey_threads_t *threads, ey_expr_t value, ey_value_t *words[2]) {
  ey_kernel_t *kernel = threads->kernel;
  ey_value_t *bits = reinterpret(kernel, ey_lower(threads->lowering, value), EY_U64);
  words[0] = ey_k_cast(kernel, bits, EY_U32);
  bits = ey_k_binary(kernel, EY_OP_shr, bits, ey_k_constant(kernel, EY_U64, WORD_BITS));
  words[1] = ey_k_cast(kernel, bits, EY_U32);
}

void ey_pack_words(ey_threads_t *threads, const ey_expr_t *values, int count, ey_value_t **words) {
  int in_word = WORD_BITS / ey_dtype_bits(values[0]->dtype);
  for (int i = 0; !in_word && i < count; i++) split_in_words(threads, values[i], words + 2 * i);
  for (int i = 0; in_word && i < count; i += in_word)
    *words++ = pack_word(threads, values + i, in_word);
}

void ey_store_words(ey_threads_t *threads, ey_expr_t place, ey_value_t **words, int count) {
  ey_value_t model = ey_lower_access(threads->lowering, place);
  model.kind = EY_K_STORE_WORDS;
  model.bits = (uint64_t)count;
  model.parts = EY_COPY_ARRAY(threads->graph->arena, ey_value_t *, words, count);
  model.part_count = count;
  ey_k_emit(threads->kernel, model);
}

void ey_store_together(ey_threads_t *threads, const ey_expr_t *stores, int count) {
  ey_lower_loops(threads->lowering, stores, count);
  ey_preload(threads, stores, count);
  for (int at = 0, length; at < count; at += length) {
    length = run_length(threads->graph, stores + at, count - at);
    if (length == 1) {
      ey_lower_stores(threads->lowering, stores + at, 1, false);
      continue;
    }
    ey_expr_t values[EY_WIDEST_ACCESS_BITS / 4] = {0};
    ey_value_t *words[4];
    for (int i = 0; i < length; i++) values[i] = stores[at + i]->operands[0];
    ey_pack_words(threads, values, length, words);
    ey_store_words(threads, stores[at], words,
                   length * ey_dtype_bits(stores[at]->dtype) / WORD_BITS);
  }
}
