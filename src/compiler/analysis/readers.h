// Finds the readers that care how a node's axes are ordered. Each map is by the node that is read.
#pragma once

#include "compiler/graph/order.h"

// Gives the `pinned` node that spreads its channels over its pixels, as a pixel shuffle does, or a
// transposed convolution whose windows do not overlap.
ey_map_t ey_find_shuffles(ey_graph_t *graph, ey_nodes_t nodes, const ey_map_t *pinned);
// Gives the ey_contraction_t that multiplies it by weights, unless it is among the `scores`.
ey_map_t ey_find_projections(ey_graph_t *graph, ey_nodes_t nodes, const ey_map_t *scores);
// For a table that is added to a run-time matmul, gives an int for each axis, which ranks it as the
// matmul does. A lookup has attention's biases with the heads last, but scores read along the keys.
ey_map_t ey_find_biases(ey_graph_t *graph, ey_nodes_t nodes);
