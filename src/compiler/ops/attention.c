#include "compiler/ops/attention.h"

#include <math.h>

#include "compiler/ops/contraction.h"

static ey_node_t *for_each_head(ey_graph_t *graph, ey_node_t *x, ey_node_t *query) {
  ey_index_t group = ey_exact_quotient(graph, query->shape.at[1], x->shape.at[1],
                                       "the query heads do not divide among the key heads");
  return ey_repeat_each(graph, x, 1, group);
}

static ey_node_t *scaled_scores(ey_graph_t *graph, const ey_attention_t *attention) {
  ey_node_t *query = attention->query;
  ey_node_t *keys = ey_transpose(graph, for_each_head(graph, attention->key, query));
  ey_node_t *scores = ey_matmul(graph, query, keys);
  if (attention->scale != 0) return ey_scaled(graph, scores, attention->scale);
  ey_expr_t size = ey_index_as(graph, query->shape.at[3], scores->dtype);
  return ey_apply_onto(graph, EY_OP_mul, scores, ey_scalar(graph, ey_reciprocal_root(graph, size)));
}

static ey_expr_t is_masked(ey_graph_t *graph, ey_expr_t score) {
  return ey_eq(graph, score, ey_number(graph, score, -INFINITY));
}

static ey_node_t *cap(ey_graph_t *graph, ey_node_t *scores, double softcap) {
  if (softcap <= 0) return scores;
  ey_expr_t score = ey_each(graph, scores);
  ey_expr_t capped =
      ey_times(graph, ey_unary(graph, EY_OP_tanh, ey_times(graph, score, 1 / softcap)), softcap);
  return ey_compute(graph, scores->shape, capped);
}

static ey_expr_t is_counted(ey_graph_t *graph, ey_node_t *counts, ey_index_t item, ey_index_t key) {
  if (!counts) return ey_integer(graph, EY_BOOL, 1);
  return ey_within(graph, key,
                   ey_index_value(graph, ey_load(graph, counts, EY_INDICES(item)), ey_int(graph, 0),
                                  ey_int(graph, EY_MAX_SIZE)));
}

static ey_node_t *apply_masks(ey_graph_t *graph, ey_node_t *scores,
                              const ey_attention_t *attention) {
  scores = ey_apply_onto(graph, EY_OP_add, scores, attention->bias);
  ey_indices_t axes = ey_axes(graph, scores->shape);
  ey_expr_t is_seen = is_counted(graph, attention->key_counts, axes.at[0], axes.at[3]);
  if (attention->is_seen)
    is_seen = ey_and(graph, is_seen, ey_each_in(graph, attention->is_seen, scores->shape));
  ey_expr_t score = ey_each(graph, scores);
  return ey_compute(graph, scores->shape,
                    ey_select(graph, is_seen, score, ey_number(graph, score, -INFINITY)));
}

// A sink takes its part of each row: what is left is sigmoid(log sum exp(scores) - sink).
static ey_node_t *share_with_sink(ey_graph_t *graph, ey_node_t *probabilities, ey_node_t *scores,
                                  ey_node_t *sink) {
  ey_node_t *lead =
      ey_apply_onto(graph, EY_OP_sub, ey_log_sum_exp(graph, scores, ey_axis_bit(3)), sink);
  ey_node_t *fraction = ey_compute(graph, lead->shape, ey_sigmoid(graph, ey_each(graph, lead)));
  return ey_apply_onto(graph, EY_OP_mul, probabilities, fraction);
}

// Testing the row's maximum, and not the result for NaN, lets a NaN in the inputs show.
ey_node_t *ey_zero_masked_rows(ey_graph_t *graph, ey_node_t *probabilities, ey_node_t *largest) {
  ey_expr_t is_empty = is_masked(graph, ey_each_in(graph, largest, probabilities->shape));
  ey_expr_t probability = ey_each(graph, probabilities);
  return ey_compute(graph, probabilities->shape,
                    ey_select(graph, is_empty, ey_number(graph, probability, 0), probability));
}

// A probability of 0 would not silence a NaN among the values, so those past a count are not read.
// The guard is on the product's own load, because a masked copy would double a decode step's reads.
ey_node_t *ey_weigh_values(ey_graph_t *graph, ey_node_t *probabilities,
                           const ey_attention_t *attention) {
  ey_node_t *values = for_each_head(graph, attention->value, attention->query);
  if (!attention->key_counts) return ey_matmul(graph, probabilities, values);
  ey_indices_t scores = probabilities->shape;
  ey_require_shape(graph, values,
                   EY_INDICES(scores.at[0], scores.at[1], scores.at[3], values->shape.at[3]),
                   "the values");
  ey_indices_t shape = ey_indices_with(scores, 3, values->shape.at[3]),
               axes = ey_axes(graph, shape);
  ey_index_t key = ey_axis(graph, scores.at[3]);
  ey_expr_t probability = ey_load(graph, probabilities, ey_indices_with(axes, 3, key));
  ey_expr_t value = ey_load_if(graph, values, ey_indices_with(axes, 2, key),
                               is_counted(graph, attention->key_counts, axes.at[0], key));
  return ey_compute(
      graph, shape,
      ey_sum_of_products(graph, EY_INDICES(key), probability, value, probability->dtype));
}

ey_attended_t ey_attend(ey_graph_t *graph, const ey_attention_t *attention) {
  ey_require_rank(graph, attention->query, 4, 4, "the queries");
  ey_require_rank(graph, attention->key, 4, 4, "the keys");
  ey_require_rank(graph, attention->value, 4, 4, "the values");
  ey_attended_t stages = {scaled_scores(graph, attention)};
  if (attention->key_counts)
    ey_require_shape(graph, attention->key_counts, EY_INDICES(stages.scores->shape.at[0]),
                     "the counts of keys");
  stages.capped = cap(graph, stages.scores, attention->softcap);
  stages.masked = apply_masks(graph, stages.capped, attention);
  ey_node_t *wide = ey_widened(graph, stages.masked);
  ey_node_t *largest = ey_reduce_along(graph, EY_OP_max, wide, ey_axis_bit(3));
  stages.probabilities = ey_softmax_below(graph, wide, largest, ey_axis_bit(3));
  if (attention->sink)
    stages.probabilities =
        share_with_sink(graph, stages.probabilities, stages.masked, attention->sink);
  if (attention->bias || attention->is_seen || attention->key_counts)
    stages.probabilities = ey_zero_masked_rows(graph, stages.probabilities, largest);
  stages.result = ey_weigh_values(graph, stages.probabilities, attention);
  return stages;
}

ey_node_t *ey_causal_mask(ey_graph_t *graph, ey_index_t queries, ey_index_t keys, ey_index_t past) {
  ey_indices_t shape = EY_INDICES(queries, keys), axes = ey_axes(graph, shape);
  return ey_compute(graph, shape,
                    ey_at_most(graph, axes.at[1], ey_index_add(graph, axes.at[0], past)));
}

ey_node_t *ey_window_mask(ey_graph_t *graph, ey_node_t *positions, ey_index_t keys, int64_t left,
                          int64_t right) {
  ey_indices_t shape =
      EY_INDICES(positions->shape.at[0], ey_int(graph, 1), positions->shape.at[1], keys);
  ey_indices_t axes = ey_axes(graph, shape);
  // As indices, these compare in 32 bits. Beyond `far`, every distance exceeds any length.
  int64_t far = 2 * EY_MAX_SIZE;
  ey_index_t position =
      ey_index_value(graph, ey_load(graph, positions, EY_INDICES(axes.at[0], axes.at[2])),
                     ey_int(graph, -far), ey_int(graph, far));
  ey_index_t age = ey_index_sub(graph, position, axes.at[3]);
  ey_expr_t is_seen = ey_integer(graph, EY_BOOL, 1);
  if (right >= 0) is_seen = ey_at_most(graph, ey_int(graph, -EY_MIN(right, 2 * far)), age);
  if (left >= 0)
    is_seen = ey_and(graph, is_seen, ey_at_most(graph, age, ey_int(graph, EY_MIN(left, 2 * far))));
  return ey_compute(graph, shape, is_seen);
}

ey_node_t *ey_split_heads(ey_graph_t *graph, ey_node_t *x, ey_index_t heads) {
  ey_require_rank(graph, x, 3, 3, "a tensor that is split into heads");
  return ey_move_axis(graph, ey_split_axis(graph, x, 2, heads), 2, 1);
}

ey_node_t *ey_join_heads(ey_graph_t *graph, ey_node_t *x) {
  return ey_merge_axes(graph, ey_move_axis(graph, x, 1, 2), 2, 4);
}

// Every other element, or one half, of the `2 * pairs` that rotate.
static ey_node_t *pair_member(ey_graph_t *graph, ey_node_t *x, ey_index_t pairs, int member,
                              bool is_interleaved) {
  ey_index_t start = is_interleaved ? ey_int(graph, member) : ey_index_scale(graph, pairs, member);
  return ey_widened(graph,
                    ey_strided_slice(graph, x, 3, start, pairs, ey_int(graph, 1 + is_interleaved)));
}

ey_node_t *ey_rotate_pairs(ey_graph_t *graph, ey_node_t *x, ey_node_t *cosines, ey_node_t *sines,
                           bool is_interleaved) {
  ey_require_rank(graph, cosines, 3, 3, "the cosines for each step");
  ey_require_shape(graph, sines, cosines->shape, "the sines");
  ey_index_t pairs = cosines->shape.at[2], rotated = ey_index_scale(graph, pairs, 2);
  ey_require_at_most(graph, rotated, x->shape.at[3], "more elements rotate than a head has");
  cosines = ey_unsqueeze(graph, cosines, ey_axis_bit(1));
  sines = ey_unsqueeze(graph, sines, ey_axis_bit(1));
  ey_node_t *members[2], *turned[2];
  for (int i = 0; i < 2; i++) members[i] = pair_member(graph, x, pairs, i, is_interleaved);
  for (int i = 0; i < 2; i++) {
    ey_node_t *own = ey_apply_onto(graph, EY_OP_mul, members[i], cosines);
    ey_node_t *other = ey_apply_onto(graph, EY_OP_mul, members[1 - i], sines);
    turned[i] =
        ey_convert(graph, ey_apply_onto(graph, i ? EY_OP_add : EY_OP_sub, own, other), x->dtype);
  }
  ey_node_t *parts[2];
  parts[0] = is_interleaved ? ey_merge_axes(graph, ey_stack(graph, turned, 2, 4), 3, 5)
                            : ey_concatenate(graph, turned, 2, 3);
  parts[1] = ey_slice(graph, x, 3, rotated, ey_index_sub(graph, x->shape.at[3], rotated));
  return ey_concatenate(graph, parts, 2, 3);
}
