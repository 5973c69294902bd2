// Works out which device each node of a function runs on.
//
// A node follows the latest placement (ey_place) that it depends on, and runs on the first device
// if there is none. Effects always run there, and so does a loop's or a branch's body, until a
// placement inside it. What depends on no input, effect or placement, as a weight does, has no
// device: each that needs it has its own copy.
#pragma once

#include "compiler/graph/order.h"

typedef struct {
  ey_node_t *node;
  int position;  // in the function's order
  int device;
  int phase;          // the most changes of device on any path that leads to it
  ey_region_t *home;  // the region that it is made in
  const ey_node_t *latest_placement;
  ey_nodes_t results;  // of an update
  int readers;         // nodes, and results of regions
} ey_place_t;

// Maps each node that has a device to its ey_place_t. With `keeps_to_one`, all are on the first.
ey_map_t ey_find_places(ey_graph_t *graph, ey_order_t order, bool keeps_to_one);
// The nodes with a place that `node` reads. An update's states count as part of it, and have none.
ey_nodes_t ey_placed_sources(const ey_map_t *places, const ey_node_t *node);
int ey_region_depth(const ey_region_t *region);
