// A language model's draw of its next token.
//
// Logits are f32, with the vocabulary last. Nothing here sorts, so every step spreads over a
// device.
#pragma once

#include "compiler/ops/formulas.h"

// These put minus infinity in place of all but the `count` greatest logits, or all but the fewest
// that have `share` of the probability. One that ties with the last of those stays too.
ey_node_t *ey_keep_top_k(ey_graph_t *graph, ey_node_t *logits, ey_expr_t count);
ey_node_t *ey_keep_top_p(ey_graph_t *graph, ey_node_t *logits, ey_expr_t share,
                         ey_expr_t temperature);
// A position in each row, by the softmax of its logits over the temperature. `seeds` has an i64 for
// each index of the first axis.
ey_node_t *ey_draw(ey_graph_t *graph, ey_node_t *logits, ey_node_t *seeds, ey_expr_t temperature);
