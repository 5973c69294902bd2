// The cache of keys and values, with a length for each sequence.
//
// Every cache has room for `past` positions, which each call extends by its number of steps. A
// sequence that was padded uses fewer, and a global holds how many. A call that finds the caches
// shorter than the last one left them cuts those lengths, so `rewind` and `reset` need not.
//
// Kernels read the lengths from memory, and are given no size but the total rounded up.
// So a decode step replays the commands of the step before it.
#include <inttypes.h>

#include "compiler/import/llm/decoder.h"
#include "compiler/ops/elementwise.h"

static ey_expr_t is_token(ey_llm_call_t *call, ey_index_t item, ey_index_t step) {
  ey_graph_t *graph = call->model->graph;
  return ey_not(graph, ey_is_negative(graph, ey_load(graph, call->tokens, EY_INDICES(item, step))));
}

static void check_tokens(ey_llm_call_t *call) {
  ey_graph_t *graph = call->model->graph;
  ey_indices_t shape = call->tokens->shape, at = ey_axes(graph, shape);
  ey_expr_t token = ey_each(graph, call->tokens);
  ey_index_t previous = ey_index_positive_part(graph, ey_index_offset(graph, at.at[1], -1));
  ey_expr_t is_known = ey_lt(graph, token, ey_integer(graph, EY_I64, call->model->vocabulary));
  ey_expr_t is_valid = ey_select(graph, is_token(call, at.at[0], at.at[1]),
                                 ey_and(graph, is_known, is_token(call, at.at[0], previous)),
                                 ey_eq(graph, token, ey_integer(graph, EY_I64, -1)));
  ey_check(graph, shape, is_valid,
           ey_arena_format(graph->arena,
                           "a token must be from 0 to %" PRId64 ", or a -1 that only -1 follows",
                           call->model->vocabulary - 1));
}

// The second is an empty tensor, whose size is the caches' length after the last call.
typedef struct {
  int lengths, total;
} globals_t;

static void store_total(ey_graph_t *graph, globals_t globals, ey_index_t total) {
  ey_global_store(graph, globals.total,
                  ey_zeros(graph, EY_U8, EY_INDICES(ey_int(graph, 0), total)));
}

static void add_initializer(ey_graph_t *graph, globals_t globals) {
  ey_region_t *caller = graph->region;
  graph->region = NULL;
  ey_region_t *body = ey_region_begin(graph);
  ey_global_store(graph, globals.lengths, ey_zeros(graph, EY_I64, EY_INDICES(ey_int(graph, 0))));
  store_total(graph, globals, ey_int(graph, 0));
  ey_region_end(graph, NULL, 0);
  EY_PUSH(graph->arena, graph->functions,
          {"__clear_lengths", .kind = EY_FUNCTION_INITIALIZER, .body = body});
  graph->region = caller;
}

static ey_node_t *load_lengths(ey_graph_t *graph, globals_t globals) {
  ey_index_t count = ey_symbol(graph, "", 0, EY_MAX_SIZE);
  return ey_global_load(graph, globals.lengths, (ey_type_t){EY_I64, EY_INDICES(count)});
}

static void follow_rewind(const ey_llm_call_t *call, globals_t globals) {
  ey_graph_t *graph = call->model->graph;
  ey_index_t total = ey_symbol(graph, "", 0, EY_MAX_SIZE);
  ey_global_load(graph, globals.total, (ey_type_t){EY_U8, EY_INDICES(ey_int(graph, 0), total)});
  ey_region_t *keep = ey_region_begin(graph);
  ey_region_end(graph, NULL, 0);
  ey_region_t *cut = ey_region_begin(graph);
  ey_node_t *lengths = load_lengths(graph, globals);
  ey_expr_t length = ey_min(graph, ey_each(graph, lengths), ey_from_index(graph, call->past));
  ey_global_store(graph, globals.lengths, ey_compute(graph, lengths->shape, length));
  ey_region_end(graph, NULL, 0);
  ey_if(graph, ey_scalar(graph, ey_at_most(graph, total, call->past)), keep, cut);
  store_total(graph, globals, call->total);
}

static ey_node_t *load_starts(ey_llm_call_t *call, globals_t globals) {
  ey_graph_t *graph = call->model->graph;
  follow_rewind(call, globals);
  ey_node_t *stored = load_lengths(graph, globals);
  ey_indices_t shape = EY_INDICES(call->batch), item = ey_axes(graph, shape);
  ey_expr_t is_stored = ey_within(graph, item.at[0], stored->shape.at[0]);
  return ey_compute(graph, shape, ey_load_if(graph, stored, item, is_stored));
}

static ey_node_t *count_lengths(ey_llm_call_t *call) {
  ey_graph_t *graph = call->model->graph;
  ey_index_t item = ey_axes(graph, call->starts->shape).at[0], step = ey_axis(graph, call->steps);
  ey_expr_t added = ey_reduce(graph, EY_OP_add, EY_INDICES(step),
                              ey_cast(graph, is_token(call, item, step), EY_I64));
  return ey_compute(graph, call->starts->shape, ey_add(graph, ey_each(graph, call->starts), added));
}

void ey_llm_place_tokens(ey_llm_call_t *call) {
  ey_graph_t *graph = call->model->graph;
  globals_t globals = {graph->global_count, graph->global_count + 1};
  graph->global_count += 2;
  add_initializer(graph, globals);
  call->starts = load_starts(call, globals);
  check_tokens(call);
  call->lengths = count_lengths(call);
  ey_expr_t context = ey_integer(graph, EY_I64, call->model->context);
  ey_check(
      graph, call->lengths->shape, ey_le(graph, ey_each(graph, call->lengths), context),
      ey_arena_format(graph->arena, "a sequence passes the model's context of %" PRId64 " tokens",
                      call->model->context));
  ey_global_store(graph, globals.lengths, call->lengths);
  ey_indices_t at = ey_axes(graph, call->tokens->shape);
  call->positions = ey_compute(graph, call->tokens->shape,
                               ey_add(graph, ey_load(graph, call->starts, EY_INDICES(at.at[0])),
                                      ey_from_index(graph, at.at[1])));
}

static ey_dtype_t cache_type(const ey_options_t *options) {
  if (ey_has_precision(options, "f16")) return EY_F16;
  return ey_has_precision(options, "bf16") ? EY_BF16 : EY_F32;
}

void ey_llm_declare_caches(ey_llm_call_t *call) {
  ey_llm_t *model = call->model;
  ey_graph_t *graph = model->graph;
  call->past = ey_symbol(graph, "past", 0, EY_MAX_SIZE);
  call->total = ey_index_add(graph, call->past, call->steps);
  call->reach = ey_index_round_up(graph, call->total, EY_CACHE_STEP);
  ey_type_t type = {cache_type(model->options),
                    EY_INDICES(call->batch, ey_int(graph, model->key_heads), call->past,
                               ey_int(graph, model->head_size))};
  for (int i = 0; i < 2 * model->layers.count; i++)
    EY_PUSH(graph->arena, call->caches,
            ey_argument(graph, type, ey_arena_format(graph->arena, "past.%d", i)));
  EY_PUSH(graph->arena, graph->states, "past.*=present.*");
}

// Padding is written too, but lies past its sequence's length, where the next call writes again.
ey_node_t *ey_llm_append_to_cache(ey_llm_call_t *call, int number, ey_node_t *current) {
  ey_graph_t *graph = call->model->graph;
  ey_node_t *past = call->caches.items[number];
  ey_indices_t shape = ey_indices_with(past->shape, 2, call->total), at = ey_axes(graph, shape);
  ey_expr_t old = ey_load_if(graph, past, at, ey_within(graph, at.at[2], call->past));
  ey_node_t *cache = ey_state(graph, ey_compute(graph, shape, old));
  cache->cache_starts = call->starts;
  at = ey_new_axes(graph, current->shape);
  ey_index_t start =
      ey_index_value(graph, ey_load(graph, call->starts, EY_INDICES(at.at[0])), ey_int(graph, 0),
                     ey_index_sub(graph, call->reach, call->steps));
  ey_expr_t store =
      ey_store(graph, cache, ey_indices_with(at, 2, ey_index_add(graph, start, at.at[2])),
               ey_cast(graph, ey_load(graph, current, at), past->dtype), NULL);
  cache = ey_updated(graph, ey_update(graph, at, EY_NO_INDICES, &store, 1), cache);
  call->caches.items[number] = cache;
  shape.at[2] = call->reach;
  return ey_compute(graph, shape, ey_load(graph, cache, ey_axes(graph, shape)));
}
