// Sorting by integer keys, in linear time.
#pragma once

#include "compiler/ops/reductions.h"

// For i32 or i64 keys [rows, length], each row's i64 positions from its greatest key to its least.
// Equal keys keep their order.
ey_node_t *ey_radix_order(ey_graph_t *graph, ey_node_t *keys);
