// Splits each function among its devices (analysis/placement.h).
//
// The first device keeps the function. A run of work for another becomes a part: a function of its
// own, which the first calls between two transfers. Each device's passes then see only its own
// work.
//
//   y = f(x)  u = g(place(y, b))  v = h(y)  z = place(u, a) + v        becomes
//
//   y = f(x);  transfer y to b;  u = call part(y);  v = h(y);  transfer u to a;  z = u + v
//
// Nodes are taken phase by phase, with the calls first. So a device's work is submitted before the
// first device starts on its own, and is waited for only afterwards.
#include <stdlib.h>

#include "compiler/analysis/placement.h"
#include "compiler/passes/passes.h"

typedef EY_LIST(ey_place_t *) places_t;
typedef EY_LIST(ey_index_t) symbols_t;

typedef struct {
  ey_graph_t *graph;
  const char *name;  // the function's
  ey_map_t places;
  ey_map_t own;         // for the first device's nodes: what stands for each node that they read
  ey_rewriter_t loads;  // through that
  ey_map_t handles;     // by a node and a device: the first device's name for its buffer there
  ey_map_t done;        // the places that are rebuilt, or waiting to be
  places_t waiting;
  places_t unfinished;  // on the first device, and not yet sure to run before the next transfer
  ey_map_t symbols;     // by region: those that it has defined so far; and each symbol, to itself
} splitter_t;

static ey_place_t *place_of(const splitter_t *splitter, const ey_node_t *node) {
  return ey_map_get(&splitter->places, node);
}

// Makes what follows join a region's effects, as work of `node`.
static void work_in(splitter_t *splitter, ey_region_t *region, const ey_node_t *node) {
  splitter->graph->region = region;
  splitter->graph->replaced = NULL;
  splitter->graph->origin = node->origin;
}

// ---- Sizes ----

static void note_symbols(splitter_t *splitter, const ey_region_t *region, ey_indices_t sizes) {
  ey_arena_t *arena = splitter->graph->arena;
  for (int i = 0; i < sizes.count; i++) {
    const ey_atom_t *atom = sizes.at[i] ? ey_as_atom(sizes.at[i]) : NULL;
    if (!atom || atom->kind != EY_ATOM_SYMBOL || ey_map_get(&splitter->symbols, atom)) continue;
    ey_map_put(&splitter->symbols, atom, atom);
    symbols_t *list = ey_map_get(&splitter->symbols, region);
    if (!list) ey_map_put(&splitter->symbols, region, list = EY_NEW(arena, symbols_t));
    EY_PUSH(arena, *list, sizes.at[i]);
  }
}

// Only arguments and effects define symbols.
static void note_definitions(splitter_t *splitter, const ey_place_t *place) {
  const ey_node_t *node = place->node;
  note_symbols(splitter, place->home, node->shape);
  note_symbols(splitter, place->home, (ey_indices_t){2, {node->sizes[0], node->sizes[1]}});
  for (int i = 0; i < node->result_types.count; i++)
    note_symbols(splitter, place->home, node->result_types.items[i].shape);
}

static void give_sizes(const splitter_t *splitter, const ey_region_t *region,
                       ey_graph_function_t *part) {
  for (; region; region = region->parent) {
    const symbols_t *list = ey_map_get(&splitter->symbols, region);
    for (int i = 0; list && i < list->count; i++)
      EY_PUSH(splitter->graph->arena, part->given_sizes, list->items[i]);
  }
}

// ---- Transfers ----

static ey_node_t *find_handle(const splitter_t *splitter, const ey_node_t *node, int device) {
  uintptr_t key[] = {(uintptr_t)node, (uintptr_t)device};
  return ey_map_get_bytes(&splitter->handles, key, sizeof key);
}

static void set_handle(splitter_t *splitter, const ey_node_t *node, int device, ey_node_t *handle) {
  uintptr_t key[] = {(uintptr_t)node, (uintptr_t)device};
  ey_map_put_bytes(&splitter->handles, key, sizeof key, handle);
  if (!device) ey_map_put(&splitter->own, node, handle);
}

// The first device waits at a transfer, so that takes its unfinished values as further inputs.
static void finish_first(splitter_t *splitter, const ey_region_t *region, ey_nodes_t *inputs) {
  int kept = 0;
  for (int i = 0; i < splitter->unfinished.count; i++) {
    ey_place_t *place = splitter->unfinished.items[i];
    if (place->home != region)
      splitter->unfinished.items[kept++] = place;
    else if (place->readers)
      EY_PUSH(splitter->graph->arena, *inputs, find_handle(splitter, place->node, 0));
  }
  splitter->unfinished.count = kept;
}

// A transfer lies in the region that makes its value, so it never moves into a loop.
static ey_node_t *handle_on(splitter_t *splitter, const ey_node_t *node, int device) {
  ey_node_t *handle = find_handle(splitter, node, device);
  if (handle) return handle;
  const ey_place_t *place = place_of(splitter, node);
  ey_node_t transfer = {EY_NODE_TRANSFER, .dtype = node->dtype, .shape = node->shape,
                        .number = place->device, .device = device};
  EY_PUSH(splitter->graph->arena, transfer.inputs, find_handle(splitter, node, place->device));
  if (!device) finish_first(splitter, place->home, &transfer.inputs);
  work_in(splitter, place->home, node);
  set_handle(splitter, node, device, handle = ey_node_add(splitter->graph, &transfer));
  return handle;
}

// ---- Rebuilding a group: the waiting nodes of one phase, region and device ----

// Gives the node as it is over the replacements of what it reads.
static ey_node_t *rebuild(const splitter_t *splitter, ey_rewriter_t *loads, ey_node_t *node) {
  const ey_map_t *replacements = loads->context;
  ey_nodes_t sources = ey_placed_sources(&splitter->places, node);
  for (int i = 0; i < sources.count; i++) place_of(splitter, sources.items[i])->readers--;
  if (node->kind == EY_NODE_COMPUTE) return ey_recompute(loads, node);
  for (int i = 0; i < ey_state_count(node); i++)
    ey_retarget_node(loads, replacements, node->inputs.items[i]);
  ey_retarget_node(loads, replacements, node);
  return node->is_placement ? node->inputs.items[0] : node;
}

// The values that a group reads and does not make.
static ey_nodes_t inputs_of(const splitter_t *splitter, places_t group) {
  ey_map_t seen = {splitter->graph->arena};
  ey_nodes_t inputs = {0};
  for (int i = 0; i < group.count; i++) {
    ey_nodes_t sources = ey_placed_sources(&splitter->places, group.items[i]->node);
    for (int j = 0; j < sources.count; j++) {
      if (!ey_map_get(&seen, sources.items[j])) EY_PUSH(seen.arena, inputs, sources.items[j]);
      ey_map_put(&seen, sources.items[j], group.items[i]);
    }
    ey_map_put(&seen, group.items[i]->node, group.items[i]);
  }
  return inputs;
}

static void keep_on_first_device(splitter_t *splitter, places_t group) {
  ey_nodes_t inputs = inputs_of(splitter, group);
  for (int i = 0; i < inputs.count; i++) handle_on(splitter, inputs.items[i], 0);
  for (int i = 0; i < group.count; i++) {
    ey_node_t *node = group.items[i]->node;
    set_handle(splitter, node, 0, rebuild(splitter, &splitter->loads, node));
    if (node->kind == EY_NODE_COMPUTE || node->kind == EY_NODE_RESULT)
      EY_PUSH(splitter->graph->arena, splitter->unfinished, group.items[i]);
  }
}

// Fills in the part's body, and gives the group's values that something else reads.
static ey_nodes_t make_body(splitter_t *splitter, places_t group, ey_nodes_t inputs,
                            ey_graph_function_t *part) {
  ey_graph_t *graph = splitter->graph;
  ey_map_t replacements = {graph->arena};
  ey_rewriter_t loads = ey_load_redirector(graph, &replacements);
  work_in(splitter, NULL, group.items[0]->node);
  part->body = ey_region_begin(graph);
  for (int i = 0; i < inputs.count; i++)
    ey_map_put(&replacements, inputs.items[i],
               ey_argument(graph, ey_type_of(inputs.items[i]), NULL));
  for (int i = 0; i < group.count; i++)
    ey_map_put(&replacements, group.items[i]->node,
               rebuild(splitter, &loads, group.items[i]->node));
  ey_nodes_t outputs = {0}, results = {0};
  for (int i = 0; i < group.count; i++) {
    if (!group.items[i]->readers) continue;
    EY_PUSH(graph->arena, outputs, group.items[i]->node);
    EY_PUSH(graph->arena, results, ey_map_get(&replacements, group.items[i]->node));
  }
  ey_region_end(graph, results.items, results.count);
  part->inputs = EY_NEW_ARRAY(graph->arena, ey_port_info_t, inputs.count);
  part->outputs = EY_NEW_ARRAY(graph->arena, ey_port_info_t, outputs.count);
  return outputs;
}

static void make_part(splitter_t *splitter, places_t group) {
  ey_graph_t *graph = splitter->graph;
  const ey_place_t *first = group.items[0];
  ey_node_t call = {EY_NODE_CALL_PART, .number = graph->functions.count, .device = first->device};
  ey_nodes_t inputs = inputs_of(splitter, group);
  for (int i = 0; i < inputs.count; i++)
    EY_PUSH(graph->arena, call.inputs, handle_on(splitter, inputs.items[i], first->device));
  ey_graph_function_t part = {
      ey_arena_format(graph->arena, "%s$part%d", splitter->name, call.number),
      .kind = EY_FUNCTION_PART, .device = first->device};
  give_sizes(splitter, first->home, &part);
  ey_nodes_t outputs = make_body(splitter, group, inputs, &part);
  EY_PUSH(graph->arena, graph->functions, part);
  for (int i = 0; i < outputs.count; i++)
    EY_PUSH(graph->arena, call.result_types, ey_type_of(outputs.items[i]));
  work_in(splitter, first->home, first->node);
  ey_node_t *made = ey_node_add(graph, &call);
  for (int i = 0; i < outputs.count; i++)
    set_handle(splitter, outputs.items[i], first->device, ey_result(graph, made, i));
}

// ---- The walk ----

// An outer region goes before those within it, and the first device after the others.
static int compare_groups(const ey_place_t *x, const ey_place_t *y) {
  if (x->phase != y->phase) return x->phase - y->phase;
  if (x->home != y->home) {
    int deeper = ey_region_depth(x->home) - ey_region_depth(y->home);
    return deeper ? deeper : x->home->first_id - y->home->first_id;
  }
  return y->device - x->device;
}

static int compare_places(const void *first, const void *second) {
  const ey_place_t *x = *(ey_place_t *const *)first, *y = *(ey_place_t *const *)second;
  int order = compare_groups(x, y);
  return order ? order : x->position - y->position;
}

static void rebuild_waiting(splitter_t *splitter) {
  places_t all = splitter->waiting;
  splitter->waiting = (places_t){0};
  if (all.count) qsort(all.items, (size_t)all.count, sizeof(ey_place_t *), compare_places);
  for (int first = 0, end = 0; first < all.count; first = end) {
    while (end < all.count && all.items[end]->home == all.items[first]->home &&
           !compare_groups(all.items[first], all.items[end]))
      end++;
    places_t group = {all.items + first, end - first};
    (group.items[0]->device ? make_part : keep_on_first_device)(splitter, group);
  }
}

// An update is no tensor, so all its results leave its group with it.
static void add_waiting(splitter_t *splitter, ey_place_t *place) {
  if (ey_map_get(&splitter->done, place)) return;
  ey_map_put(&splitter->done, place, place);
  EY_PUSH(splitter->graph->arena, splitter->waiting, place);
  for (int i = 0; i < place->results.count; i++)
    add_waiting(splitter, place_of(splitter, place->results.items[i]));
}

static void bring_results(splitter_t *splitter, ey_region_t *region) {
  for (int i = 0; i < region->results.count; i++)
    if (place_of(splitter, region->results.items[i]))
      region->results.items[i] = handle_on(splitter, region->results.items[i], 0);
}

// The order has each pure node just before the first effect that needs it.
static void keep_effect(splitter_t *splitter, ey_place_t *place) {
  ey_node_t *node = place->node;
  rebuild_waiting(splitter);
  for (int i = 0; i < 2 && node->regions[i]; i++) bring_results(splitter, node->regions[i]);
  keep_on_first_device(splitter, (places_t){&place, 1});
  if (ey_is_effect(node)) EY_PUSH(splitter->graph->arena, place->home->effects, node);
  note_definitions(splitter, place);
}

static bool has_placement(ey_order_t order) {
  for (int i = 0; i < order.nodes.count; i++)
    if (order.nodes.items[i]->is_placement) return true;
  return false;
}

static void split_function(ey_graph_t *graph, ey_graph_function_t function, bool keeps_to_one) {
  ey_order_t order = ey_order_region(graph, function.body);
  if (!has_placement(order)) return;
  ey_arena_t *arena = graph->arena;
  splitter_t splitter = {graph,
                         function.name,
                         ey_find_places(graph, order, keeps_to_one),
                         {arena},
                         .handles = {arena},
                         .done = {arena},
                         .symbols = {arena}};
  splitter.loads = ey_load_redirector(graph, &splitter.own);
  for (int i = 0; i < order.regions.count; i++) order.regions.items[i]->effects.count = 0;
  for (int i = 0; i < order.nodes.count; i++) {
    ey_place_t *place = place_of(&splitter, order.nodes.items[i]);
    if (place) (place->node->kind < EY_NODE_ARGUMENT ? add_waiting : keep_effect)(&splitter, place);
  }
  rebuild_waiting(&splitter);
  bring_results(&splitter, function.body);
  graph->region = NULL;
  graph->replaced = NULL;
}

void ey_pass_devices(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  for (int i = 0, count = graph->functions.count; i < count; i++)
    split_function(graph, graph->functions.items[i], context->options->keeps_to_one_device);
}
