// Ties inputs to outputs as session state, for a decoder's key-value cache.
//
// Each output must be its input with more appended along one axis. The state is kept in a global
// with room to spare, so that a call writes only what is new. One more global, an empty tensor,
// holds in its sizes the length that all the caches share, their capacity and their other sizes.
//
// A call that fails gets its old globals back, so only slots that are not in use may be written in
// place. GroupQueryAttention takes its slots from data: a call that aims at used ones gets a copy.
#include <string.h>

#include "compiler/graph/print.h"
#include "compiler/passes/passes.h"

#define MAX_VIEWS 16

typedef struct {
  ey_node_t *input, *output;
  int axis, global;
  ey_node_t *stored;  // the global as a call finds it
} cache_t;

typedef struct {
  ey_graph_t *graph;
  ey_graph_function_t *function;
  EY_LIST(cache_t) caches;
  ey_index_t past, total;  // the length before and after a call
  ey_indices_t others;     // the caches' other dynamic sizes, such as the batch
  int header;              // the global whose shape is [0, length, capacity, others...]
  ey_nodes_t stores;       // each cache's value after a call
  EY_LIST(int) store_globals;
  EY_LIST(int) count_globals;  // each holds how many slots every batch item has in use
} state_t;

// If `name` matches a pattern with at most one `*`, gives what the `*` stands for.
static const char *match_name(ey_arena_t *arena, const char *pattern, const char *name) {
  const char *star = strchr(pattern, '*');
  if (!star) return strcmp(pattern, name) ? NULL : "";
  size_t before = (size_t)(star - pattern), after = strlen(star + 1), length = strlen(name);
  if (length < before + after || strncmp(name, pattern, before) != 0 ||
      strcmp(name + length - after, star + 1) != 0)
    return NULL;
  return ey_arena_string(arena, name + before, length - before - after);
}

static ey_node_t *output_named(const state_t *state, const char *pattern, const char *wildcard) {
  ey_nodes_t results = state->function->body->results;
  for (int i = 0; i < results.count; i++) {
    const char *name = state->function->outputs[i].name;
    const char *matched = name ? match_name(state->graph->arena, pattern, name) : NULL;
    if (matched && !strcmp(matched, wildcard)) return results.items[i];
  }
  ey_fail(state->graph, EY_NOT_FOUND, "--state: no output matches '%s'%s%s", pattern,
          *wildcard ? " with * as " : "", wildcard);
}

// An element of `node`, with the views and concatenations behind it looked through.
static ey_expr_t element_behind(ey_graph_t *graph, ey_node_t *node, ey_indices_t position) {
  ey_expr_t element = ey_load(graph, node, position);
  for (int i = 0;
       i < MAX_VIEWS && element->kind == EY_EXPR_LOAD && element->node->kind == EY_NODE_COMPUTE;
       i++)
    element = ey_inline_load(graph, element);
  return element;
}

// If GroupQueryAttention writes the output, the state that it writes to.
static ey_node_t *scattered_state(const ey_node_t *output) {
  if (output->kind != EY_NODE_RESULT || output->inputs.items[0]->kind != EY_NODE_UPDATE)
    return NULL;
  ey_node_t *written = output->inputs.items[0]->inputs.items[output->number];
  return written->cache_starts ? written : NULL;
}

// Whether the output starts with the input. A cache's guard only clears slots that nothing reads.
static bool extends(ey_graph_t *graph, ey_node_t *output, ey_node_t *input) {
  ey_indices_t position = ey_axes(graph, input->shape);
  ey_node_t *cache = scattered_state(output);
  ey_expr_t element = element_behind(graph, cache ? cache->inputs.items[0] : output, position);
  if (cache && element->kind == EY_EXPR_LOAD)
    element = ey_load(graph, element->node, ey_expr_indices(element));
  return element == ey_load(graph, input, position);
}

static void add_cache(state_t *state, ey_node_t *input, ey_node_t *output) {
  ey_graph_t *graph = state->graph;
  int axis = -1, differing = 0;
  for (int i = 0; i < input->shape.count && input->shape.count == output->shape.count; i++)
    if (input->shape.at[i] != output->shape.at[i]) axis = i, differing++;
  if (differing != 1 || !ey_as_atom(input->shape.at[axis]) || !extends(graph, output, input))
    ey_fail(graph, EY_INVALID_ARGUMENT,
            "--state: the output %s is not the input \"%s\", %s, with more appended along one "
            "dynamic axis",
            ey_type_text(graph, output), input->name, ey_type_text(graph, input));
  if (state->past &&
      (state->past != input->shape.at[axis] || state->total != output->shape.at[axis]))
    ey_fail(graph, EY_INVALID_ARGUMENT,
            "--state: \"%s\" does not have the same length as the other states", input->name);
  state->past = input->shape.at[axis];
  state->total = output->shape.at[axis];
  for (int i = 0; i < input->shape.count; i++) {
    ey_index_t size = input->shape.at[i];
    if (i != axis && !ey_is_static(size) && ey_find(&state->others, size) < 0)
      ey_append(graph, &state->others, size);
  }
  EY_PUSH(graph->arena, state->caches, (cache_t){input, output, axis, graph->global_count++});
}

static void add_caches(state_t *state, const char *tie) {
  ey_graph_t *graph = state->graph;
  const char *equals = strchr(tie, '=');
  if (!equals)
    ey_fail(graph, EY_INVALID_ARGUMENT, "--state is written --state=INPUT=OUTPUT, but got '%s'",
            tie);
  const char *pattern = ey_arena_string(graph->arena, tie, (size_t)(equals - tie));
  ey_nodes_t arguments = state->function->body->arguments;
  int count_before = state->caches.count;
  for (int i = 0; i < arguments.count; i++) {
    const char *wildcard = match_name(graph->arena, pattern, arguments.items[i]->name);
    if (wildcard) add_cache(state, arguments.items[i], output_named(state, equals + 1, wildcard));
  }
  if (state->caches.count == count_before)
    ey_fail(graph, EY_NOT_FOUND, "--state: no input matches '%s'", pattern);
}

static const ey_port_info_t *remove_tied(const state_t *state, ey_nodes_t *nodes,
                                         const ey_port_info_t *ports, bool are_inputs) {
  ey_port_info_t *kept = EY_NEW_ARRAY(state->graph->arena, ey_port_info_t, nodes->count);
  int count = 0;
  for (int i = 0; i < nodes->count; i++) {
    bool is_tied = false;
    for (int j = 0; j < state->caches.count; j++)
      is_tied |= nodes->items[i] ==
                 (are_inputs ? state->caches.items[j].input : state->caches.items[j].output);
    if (is_tied) continue;
    kept[count] = ports[i];
    nodes->items[count++] = nodes->items[i];
  }
  nodes->count = count;
  return kept;
}

static ey_indices_t new_symbols(ey_graph_t *graph, int count) {
  ey_indices_t symbols = {count};
  for (int i = 0; i < count; i++) symbols.at[i] = ey_symbol(graph, "", 0, EY_MAX_SIZE);
  return symbols;
}

static ey_node_t *empty_tensor(ey_graph_t *graph, ey_dtype_t dtype, ey_indices_t shape) {
  return ey_compute(graph, shape, ey_bits(graph, dtype, 0));
}

static ey_indices_t header_shape(const state_t *state, ey_index_t length, ey_index_t capacity,
                                 ey_indices_t others) {
  ey_indices_t shape = {3, {ey_int(state->graph, 0), length, capacity}};
  for (int i = 0; i < others.count; i++) ey_append(state->graph, &shape, others.at[i]);
  return shape;
}

static void load_header(const state_t *state, ey_index_t length, ey_index_t capacity,
                        ey_indices_t others) {
  ey_global_load(state->graph, state->header,
                 (ey_type_t){EY_U8, header_shape(state, length, capacity, others)});
}

static void store_header(const state_t *state, ey_index_t length, ey_index_t capacity,
                         ey_indices_t others) {
  ey_global_store(state->graph, state->header,
                  empty_tensor(state->graph, EY_U8, header_shape(state, length, capacity, others)));
}

static ey_type_t cache_type(const state_t *state, const cache_t *cache, ey_index_t capacity,
                            ey_indices_t others) {
  ey_type_t type = ey_type_of(cache->input);
  for (int i = 0; i < type.shape.count; i++) {
    int position = ey_find(&state->others, type.shape.at[i]);
    if (position >= 0) type.shape.at[i] = others.at[position];
  }
  type.shape.at[cache->axis] = capacity;
  return type;
}

static ey_node_t *copy_of_past(const state_t *state, const cache_t *cache, ey_node_t *old,
                               ey_index_t capacity) {
  ey_graph_t *graph = state->graph;
  ey_indices_t shape = cache_type(state, cache, capacity, state->others).shape,
               position = ey_axes(graph, shape);
  ey_expr_t is_past = ey_within(graph, position.at[cache->axis], state->past);
  return ey_compute(graph, shape, ey_load_if(graph, old, position, is_past));
}

static void move_to_larger(const state_t *state, ey_index_t capacity, ey_indices_t others) {
  ey_graph_t *graph = state->graph;
  ey_index_t larger =
      ey_index_round_up(graph, ey_index_scale(graph, state->total, 2), EY_CACHE_STEP);
  ey_node_t **moved = EY_NEW_ARRAY(graph->arena, ey_node_t *, state->caches.count);
  for (int i = 0; i < state->caches.count; i++) {
    const cache_t *cache = &state->caches.items[i];
    ey_node_t *old =
        ey_global_load(graph, cache->global, cache_type(state, cache, capacity, others));
    moved[i] = copy_of_past(state, cache, old, larger);
  }
  for (int i = 0; i < state->caches.count; i++)
    ey_global_store(graph, state->caches.items[i].global, moved[i]);
  store_header(state, state->past, larger, state->others);
}

// Makes room for this call, and gives the capacity. The other sizes may change only while empty.
static ey_index_t ensure_room(const state_t *state, ey_index_t capacity, ey_indices_t others) {
  ey_graph_t *graph = state->graph;
  ey_expr_t fits = ey_at_most(graph, state->total, capacity);
  ey_index_t is_filled = ey_index_min(graph, state->past, ey_int(graph, 1));
  for (int i = 0; i < others.count; i++) {
    fits = ey_and(graph, fits, ey_index_equals(graph, others.at[i], state->others.at[i]));
    ey_require_equal(graph, ey_index_mul(graph, is_filled, state->others.at[i]),
                     ey_index_mul(graph, is_filled, others.at[i]),
                     ey_arena_format(graph->arena, "%s cannot change until the state is reset",
                                     ey_index_text(graph, state->others.at[i])));
  }
  ey_region_t *stay = ey_region_begin(graph);
  ey_region_end(graph, NULL, 0);
  ey_region_t *move = ey_region_begin(graph);
  move_to_larger(state, capacity, others);
  ey_region_end(graph, NULL, 0);
  ey_if(graph, ey_compute(graph, (ey_indices_t){0}, fits), stay, move);
  capacity = new_symbols(graph, 1).at[0];
  load_header(state, state->past, capacity, state->others);
  return capacity;
}

// Gives the body of a cache's output: a view of the global once the new part is written to it.
static ey_expr_t append_in_place(ey_graph_t *graph, void *context, ey_node_t *node,
                                 ey_expr_t body) {
  state_t *state = context;
  for (int i = 0; i < state->caches.count; i++) {
    const cache_t *cache = &state->caches.items[i];
    if (cache->output != node) continue;
    ey_indices_t extents = node->shape;
    extents.at[cache->axis] = ey_index_sub(graph, state->total, state->past);
    ey_indices_t axes = ey_new_axes(graph, extents), position = axes;
    position.at[cache->axis] = ey_index_add(graph, state->past, axes.at[cache->axis]);
    ey_node_t *writable = ey_state(graph, cache->stored);
    ey_expr_t store =
        ey_store(graph, writable, position,
                 ey_substitute(graph, body, ey_axes(graph, node->shape), position), NULL);
    ey_node_t *updated =
        ey_updated(graph, ey_update(graph, axes, (ey_indices_t){0}, &store, 1), writable);
    EY_PUSH(graph->arena, state->stores, updated);
    EY_PUSH(graph->arena, state->store_globals, cache->global);
    return ey_load(graph, updated, ey_axes(graph, node->shape));
  }
  return body;
}

// Positions are not yet flat, so a scatter can be pointed at the whole global as it stands.
static void scatter_in_place(state_t *state, const cache_t *cache) {
  ey_node_t *writable = scattered_state(cache->output);
  writable->inputs.items[0] = cache->stored;
  writable->shape = cache->output->shape = cache->stored->shape;
  EY_PUSH(state->graph->arena, state->stores, cache->output);
  EY_PUSH(state->graph->arena, state->store_globals, cache->global);
}

static bool is_argument_size(const state_t *state, ey_index_t symbol) {
  ey_nodes_t arguments = state->function->body->arguments;
  for (int i = 0; i < arguments.count; i++)
    if (ey_find(&arguments.items[i]->shape, symbol) >= 0) return true;
  return symbol == state->past;
}

static bool defines_symbol(const ey_node_t *effect, ey_index_t symbol) {
  if (effect->kind == EY_NODE_READ_SIZE) return effect->sizes[0] == symbol;
  for (int i = 0; i < effect->result_types.count; i++)
    if (ey_find(&effect->result_types.items[i].shape, symbol) >= 0) return true;
  return false;
}

// How many effects must run before the caches' new sizes are known, as when the total length is
// read from an input.
static int count_sizing_effects(const state_t *state, ey_nodes_t effects) {
  ey_graph_t *graph = state->graph;
  ey_expr_t sizes[1 + EY_MAX_AXES] = {ey_from_index(graph, state->total)};
  for (int i = 0; i < state->others.count; i++)
    sizes[1 + i] = ey_from_index(graph, state->others.at[i]);
  ey_atoms_t atoms = ey_expr_atoms(graph, sizes, 1 + state->others.count);
  int count = 0;
  for (int i = 0; i < atoms.count; i++) {
    if (atoms.items[i]->kind != EY_ATOM_SYMBOL) continue;
    int first = 0;
    while (first < effects.count && !defines_symbol(effects.items[first], atoms.items[i]->index))
      first++;
    if (first < effects.count && !is_argument_size(state, atoms.items[i]->index))
      count = EY_MAX(count, first + 1);
  }
  return count;
}

// These effects run before the caches that are not yet loaded can be read.
static void require_no_cache_read(const state_t *state, ey_nodes_t effects) {
  ey_nodes_t read = ey_order_region(state->graph, &(ey_region_t){.effects = effects}).nodes;
  for (int i = 0; i < read.count; i++)
    for (int j = 0; j < state->caches.count; j++)
      if (read.items[i] == state->caches.items[j].input && !state->caches.items[j].stored)
        ey_fail(state->graph, EY_UNIMPLEMENTED,
                "--state: \"%s\" is read before its new length is known", read.items[i]->name);
}

// The first slot that each batch item writes; NULL for a cache that only appends.
static ey_node_t *starts_of(const cache_t *cache) {
  const ey_node_t *written = scattered_state(cache->output);
  return written ? written->cache_starts : NULL;
}

// Whether any batch item writes a slot that it has in use. Keeps the new counts for the next call.
static ey_node_t *rewrites_used_slots(state_t *state, const ey_node_t *written) {
  ey_graph_t *graph = state->graph;
  int global = graph->global_count++;
  ey_node_t *counts = ey_global_load(graph, global, (ey_type_t){EY_I64, new_symbols(graph, 1)});
  EY_PUSH(graph->arena, state->count_globals, global);
  EY_PUSH(graph->arena, state->stores, written->cache_counts);
  EY_PUSH(graph->arena, state->store_globals, global);
  ey_indices_t item = ey_new_axes(graph, written->cache_starts->shape);
  ey_expr_t count =
      ey_load_if(graph, counts, item, ey_within(graph, item.at[0], counts->shape.at[0]));
  ey_expr_t used = ey_min(graph, count, ey_from_index(graph, state->past));
  ey_expr_t rewrites = ey_lt(graph, ey_load(graph, written->cache_starts, item), used);
  return ey_compute(graph, (ey_indices_t){0}, ey_reduce(graph, EY_OP_or, item, rewrites));
}

// Serves all the caches that are written at the same slots as `first`.
static void copy_if_rewritten(state_t *state, const cache_t *first, ey_index_t capacity) {
  ey_graph_t *graph = state->graph;
  ey_node_t *condition = rewrites_used_slots(state, scattered_state(first->output));
  ey_region_t *copy = ey_region_begin(graph);
  for (int i = 0; i < state->caches.count; i++) {
    const cache_t *cache = &state->caches.items[i];
    if (starts_of(cache) != starts_of(first)) continue;
    ey_node_t *old =
        ey_global_load(graph, cache->global, cache_type(state, cache, capacity, state->others));
    ey_global_store(graph, cache->global, copy_of_past(state, cache, old, capacity));
  }
  ey_region_end(graph, NULL, 0);
  ey_region_t *stay = ey_region_begin(graph);
  ey_region_end(graph, NULL, 0);
  ey_if(graph, condition, copy, stay);
}

static void load_caches(state_t *state, const ey_node_t *starts, ey_index_t capacity) {
  ey_graph_t *graph = state->graph;
  for (int i = 0; i < state->caches.count; i++) {
    cache_t *cache = &state->caches.items[i];
    if (starts_of(cache) != starts) continue;
    cache->stored =
        ey_global_load(graph, cache->global, cache_type(state, cache, capacity, state->others));
    cache->stored->is_exclusive = true;
    if (starts) scatter_in_place(state, cache);
  }
}

// Puts back the model's effects from `first` on. A scattered cache is loaded as soon as its starts
// can be worked out, which is after the requirements that the source has before them.
static void load_among_effects(state_t *state, ey_nodes_t effects, int first, ey_index_t capacity) {
  load_caches(state, NULL, capacity);
  for (int next = first; next <= effects.count; next++) {
    for (int i = 0; i < state->caches.count; i++) {
      const cache_t *cache = &state->caches.items[i];
      if (cache->stored || (next < effects.count && effects.items[next]->id < starts_of(cache)->id))
        continue;
      require_no_cache_read(state, (ey_nodes_t){effects.items, next});
      if (scattered_state(cache->output)->cache_counts) copy_if_rewritten(state, cache, capacity);
      load_caches(state, starts_of(cache), capacity);
    }
    if (next < effects.count)
      EY_PUSH(state->graph->arena, state->function->body->effects, effects.items[next]);
  }
}

static void tie_function(state_t *state) {
  ey_graph_t *graph = state->graph;
  ey_region_t *body = state->function->body;
  ey_order_t order = ey_order_region(graph, body);
  state->function->inputs = remove_tied(state, &body->arguments, state->function->inputs, true);
  state->function->outputs = remove_tied(state, &body->results, state->function->outputs, false);
  ey_nodes_t effects = body->effects;
  body->effects = (ey_nodes_t){0};
  graph->region = body;
  ey_index_t old_capacity = new_symbols(graph, 1).at[0];
  ey_indices_t old_others = new_symbols(graph, state->others.count);
  load_header(state, state->past, old_capacity, old_others);
  ey_nodes_t sizing = {effects.items, count_sizing_effects(state, effects)};
  require_no_cache_read(state, sizing);
  for (int i = 0; i < sizing.count; i++) EY_PUSH(graph->arena, body->effects, effects.items[i]);
  ey_index_t capacity = ensure_room(state, old_capacity, old_others);
  load_among_effects(state, effects, sizing.count, capacity);
  ey_map_t replacements = {graph->arena};
  for (int i = 0; i < state->caches.count; i++) {
    const cache_t *cache = &state->caches.items[i];
    ey_indices_t shape = cache->input->shape;
    ey_map_put(&replacements, cache->input,
               ey_compute(graph, shape, ey_load(graph, cache->stored, ey_axes(graph, shape))));
  }
  ey_rebuild(graph, order, &replacements, append_in_place, state);
  for (int i = 0; i < state->stores.count; i++)
    ey_global_store(graph, state->store_globals.items[i], state->stores.items[i]);
  store_header(state, state->total, capacity, state->others);
  graph->region = NULL;
}

static void end_function(ey_graph_t *graph, const char *name, ey_function_kind_t kind,
                         ey_node_t *result) {
  static const ey_port_info_t length = {"length"};
  ey_graph_function_t function = {
      name, NULL, kind, .body = graph->region, .inputs = &length, .outputs = &length};
  ey_region_end(graph, &result, result != NULL);
  EY_PUSH(graph->arena, graph->functions, function);
}

static void add_reset(const state_t *state, const char *name, ey_function_kind_t kind) {
  ey_graph_t *graph = state->graph;
  ey_index_t zero = ey_int(graph, 0);
  ey_indices_t others = state->others;
  for (int i = 0; i < others.count; i++) others.at[i] = zero;
  ey_region_begin(graph);
  for (int i = 0; i < state->caches.count; i++) {
    ey_type_t type = cache_type(state, &state->caches.items[i], zero, others);
    ey_global_store(graph, state->caches.items[i].global,
                    empty_tensor(graph, type.dtype, type.shape));
  }
  for (int i = 0; i < state->count_globals.count; i++)
    ey_global_store(graph, state->count_globals.items[i],
                    empty_tensor(graph, EY_I64, (ey_indices_t){1, {zero}}));
  store_header(state, zero, zero, others);
  end_function(graph, name, kind, NULL);
}

static void add_length_functions(const state_t *state) {
  ey_graph_t *graph = state->graph;
  ey_indices_t sizes = new_symbols(graph, 2), others = new_symbols(graph, state->others.count);
  ey_region_begin(graph);
  ey_node_t *argument = ey_argument(graph, (ey_type_t){EY_I64}, "length");
  load_header(state, sizes.at[0], sizes.at[1], others);
  ey_index_t length = ey_read_size(graph, argument, 0, EY_MAX_SIZE);
  ey_require_at_most(graph, length, sizes.at[0],
                     "the state cannot be rewound to more than its length");
  store_header(state, length, sizes.at[1], others);
  end_function(graph, "rewind", EY_FUNCTION_PLAIN, NULL);

  ey_region_begin(graph);
  load_header(state, sizes.at[0], sizes.at[1], others);
  end_function(graph, "length", EY_FUNCTION_PLAIN,
               ey_compute(graph, (ey_indices_t){0}, ey_from_index(graph, sizes.at[0])));
}

void ey_pass_state(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  ey_strings_t ties = graph->states.count ? graph->states : context->options->states;
  if (!ties.count) return;
  if (graph->states.count && context->options->states.count)
    ey_fail(graph, EY_INVALID_ARGUMENT, "this model's cache is already state; leave out --state");
  state_t state = {graph, .header = graph->global_count++};
  for (int i = graph->functions.count - 1; i >= 0; i--)
    if (graph->functions.items[i].kind == EY_FUNCTION_PLAIN)
      state.function = &graph->functions.items[i];
  if (!state.function) ey_fail(graph, EY_NOT_FOUND, "--state: the model has no function");
  for (int i = 0; i < ties.count; i++) add_caches(&state, ties.items[i]);
  graph->origin = "";
  tie_function(&state);
  graph->origin = "";
  add_reset(&state, "__reset_state", EY_FUNCTION_INITIALIZER);
  add_reset(&state, "reset", EY_FUNCTION_PLAIN);
  add_length_functions(&state);
}
