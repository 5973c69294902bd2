// Ordered updates, which are not tiled but visit their points one after another.
#pragma once

#include "compiler/kernel/lower.h"

// How many sequences can run in parallel. Each is a point, or a strip of neighbouring points.
ey_index_t ey_count_sequences(const ey_lowering_t *lowering, const ey_node_t *node);
void ey_emit_update(ey_lowering_t *lowering, const ey_node_t *node, ey_index_t sequence);
