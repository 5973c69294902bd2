// Reads an attention's mask, to learn which tiles of keys a query may see.
//
// Causal and window masks compare the key's position with something else. Such a comparison changes
// its answer at most once along a tile, so the tile's two ends tell whether it can hold anywhere
// between them. Whatever else the mask tests, such as padding, is taken to allow every key.
#pragma once

#include "compiler/graph/graph.h"

// A test of a tile of keys, for one query.
typedef struct {
  ey_index_t first_key, last_key;  // axes for the tile's ends
  ey_expr_t may_see;               // false only if the mask hides every key from one to the other
  double hidden_score;             // the greatest that the mask then gives, such as -INFINITY
  // Where `sees_all` holds, the mask hides none of those keys, and the score is just `unmasked`.
  ey_expr_t sees_all, unmasked;
} ey_key_test_t;

// `score` must not have been flattened.
ey_key_test_t ey_read_mask(ey_graph_t *graph, ey_expr_t score, ey_index_t key);
