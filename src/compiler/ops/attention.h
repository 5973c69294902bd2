// Scaled dot-product attention and rotary embedding, on tensors of [batch, heads, steps, size].
#pragma once

#include "compiler/ops/reductions.h"

// Keys and values may have fewer heads than the queries; each then serves a run of them. The
// optional tensors broadcast to the scores, [batch, heads, queries, keys].
typedef struct {
  ey_node_t *query, *key, *value;
  ey_node_t *bias;     // optional
  ey_node_t *is_seen;  // optional bools. A query that sees no key gives zeros.
  ey_node_t *sink;     // an optional extra score in each row's softmax, which has no value
  // Optional i64 of [batch]. Keys and values past a count are ignored, whatever they hold.
  ey_node_t *key_counts;
  double scale;    // 0 for 1 / sqrt(size)
  double softcap;  // before the bias, scores become softcap * tanh(score / softcap); 0 for none
} ey_attention_t;

// Each stage, in ey_working_dtype.
typedef struct {
  ey_node_t *scores, *capped, *masked, *probabilities, *result;
} ey_attended_t;

ey_attended_t ey_attend(ey_graph_t *graph, const ey_attention_t *attention);
// Zeros in place of the softmax of each row whose largest score is -inf.
ey_node_t *ey_zero_masked_rows(ey_graph_t *graph, ey_node_t *probabilities, ey_node_t *largest);
// The last stage alone.
ey_node_t *ey_weigh_values(ey_graph_t *graph, ey_node_t *probabilities,
                           const ey_attention_t *attention);
// Bools of [queries, keys]: query i sees the keys up to i + `past`.
ey_node_t *ey_causal_mask(ey_graph_t *graph, ey_index_t queries, ey_index_t keys, ey_index_t past);
// Bools of [batch, 1, queries, keys], for queries at the i64 `positions` [batch, queries] among the
// keys. Each sees up to `left` keys before its own and `right` after it; -1 sets no limit.
ey_node_t *ey_window_mask(ey_graph_t *graph, ey_node_t *positions, ey_index_t keys, int64_t left,
                          int64_t right);

// Between [batch, steps, heads * size] and [batch, heads, steps, size].
ey_node_t *ey_split_heads(ey_graph_t *graph, ey_node_t *x, ey_index_t heads);
ey_node_t *ey_join_heads(ey_graph_t *graph, ey_node_t *x);

// Rotates pairs of each head's first elements. The tables broadcast to [batch, steps, pairs]. A
// pair is two neighbours if `is_interleaved`, and otherwise lies `pairs` apart.
ey_node_t *ey_rotate_pairs(ey_graph_t *graph, ey_node_t *x, ey_node_t *cosines, ey_node_t *sines,
                           bool is_interleaved);
