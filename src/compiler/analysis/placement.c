#include "compiler/analysis/placement.h"

typedef struct {
  ey_graph_t *graph;
  ey_region_t *body;
  bool keeps_to_one;
  ey_map_t homes;  // of each node; and each region, to itself
  ey_map_t places;
} finder_t;

int ey_region_depth(const ey_region_t *region) {
  int depth = 0;
  while ((region = region->parent)) depth++;
  return depth;
}

static void note_homes(finder_t *finder, ey_region_t *region) {
  ey_map_put(&finder->homes, region, region);
  for (int i = 0; i < region->arguments.count; i++)
    ey_map_put(&finder->homes, region->arguments.items[i], region);
  for (int i = 0; i < region->effects.count; i++)
    ey_map_put(&finder->homes, region->effects.items[i], region);
}

// An importer may have dropped the region that it made a node in.
static ey_region_t *home_in_source(const finder_t *finder, const ey_node_t *node) {
  ey_region_t *home = NULL;
  for (const ey_region_t *region = node->source_region; region && !home; region = region->parent)
    home = ey_map_get(&finder->homes, region);
  return home ? home : finder->body;
}

static ey_region_t *common_ancestor(ey_region_t *first, ey_region_t *second) {
  while (first != second)
    if (ey_region_depth(first) > ey_region_depth(second))
      first = first->parent;
    else
      second = second->parent;
  return first;
}

static void need_in(finder_t *finder, ey_nodes_t nodes, ey_region_t *region) {
  for (int i = 0; i < nodes.count; i++) {
    const ey_node_t *node = nodes.items[i];
    if (node->kind >= EY_NODE_ARGUMENT) continue;
    ey_region_t *home = ey_map_get(&finder->homes, node);
    ey_map_put(&finder->homes, node,
               common_ancestor(home ? home : home_in_source(finder, node), region));
  }
}

// A pure node is made where the source has it, or further out if a reader is. That happens to
// constants, which all regions share.
static void find_homes(finder_t *finder, ey_order_t order) {
  for (int i = 0; i < order.regions.count; i++) note_homes(finder, order.regions.items[i]);
  for (int i = 0; i < order.regions.count; i++)
    need_in(finder, order.regions.items[i]->results, order.regions.items[i]);
  for (int i = order.nodes.count - 1; i >= 0; i--)
    need_in(finder, order.nodes.items[i]->inputs, ey_map_get(&finder->homes, order.nodes.items[i]));
}

ey_nodes_t ey_placed_sources(const ey_map_t *places, const ey_node_t *node) {
  ey_nodes_t sources = {0};
  for (int i = 0; i < node->inputs.count; i++) {
    ey_node_t *input = node->inputs.items[i];
    if (input->kind == EY_NODE_STATE) input = input->inputs.items[0];
    if (ey_map_get(places, input)) EY_PUSH(places->arena, sources, input);
  }
  return sources;
}

static void inherit(const finder_t *finder, ey_place_t *place, ey_nodes_t sources) {
  for (int i = 0; i < sources.count; i++) {
    const ey_place_t *source = ey_map_get(&finder->places, sources.items[i]);
    if (place->node->kind < EY_NODE_ARGUMENT &&
        ey_region_depth(source->home) > ey_region_depth(place->home))
      place->home = source->home;
  }
  for (int i = 0; i < sources.count; i++) {
    const ey_place_t *source = ey_map_get(&finder->places, sources.items[i]);
    const ey_node_t *latest = source->latest_placement;
    if (latest && source->home == place->home &&
        (!place->latest_placement || latest->id > place->latest_placement->id))
      place->latest_placement = latest;
  }
}

static bool stays_on_first_device(const ey_node_t *node) {
  return node->kind >= EY_NODE_ARGUMENT ||
         (node->kind == EY_NODE_RESULT && ey_is_effect(node->inputs.items[0]));
}

static ey_place_t *add_place(finder_t *finder, ey_place_t model) {
  ey_place_t *place = EY_COPY(finder->graph->arena, &model);
  ey_map_put(&finder->places, place->node, place);
  return place;
}

static void place_node(finder_t *finder, ey_node_t *node, int position) {
  ey_nodes_t sources = ey_placed_sources(&finder->places, node);
  if (!sources.count && !node->is_placement && node->kind < EY_NODE_ARGUMENT) return;
  ey_place_t *place =
      add_place(finder, (ey_place_t){node, position, .home = ey_map_get(&finder->homes, node)});
  inherit(finder, place, sources);
  if (node->is_placement) place->latest_placement = node;
  if (place->latest_placement && !stays_on_first_device(node) && !finder->keeps_to_one)
    place->device = place->latest_placement->device;
  for (int i = 0; i < sources.count; i++) {
    ey_place_t *source = ey_map_get(&finder->places, sources.items[i]);
    source->readers++;
    place->phase = EY_MAX(place->phase, source->phase + (source->device != place->device));
    if (source->node->kind != EY_NODE_UPDATE) continue;
    place->home = source->home;
    place->device = source->device;
    place->phase = source->phase;
    EY_PUSH(finder->graph->arena, source->results, node);
  }
}

ey_map_t ey_find_places(ey_graph_t *graph, ey_order_t order, bool keeps_to_one) {
  finder_t finder = {graph, order.regions.items[0], keeps_to_one, {graph->arena}, {graph->arena}};
  find_homes(&finder, order);
  for (int i = 0; i < order.nodes.count; i++)
    if (order.nodes.items[i]->kind != EY_NODE_STATE) place_node(&finder, order.nodes.items[i], i);
  for (int i = 0; i < order.regions.count; i++)
    for (int j = 0; j < order.regions.items[i]->results.count; j++) {
      ey_place_t *result = ey_map_get(&finder.places, order.regions.items[i]->results.items[j]);
      if (result) result->readers++;
    }
  return finder.places;
}
