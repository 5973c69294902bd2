// The attention operators of com.microsoft, which optimisers and model builders write.
#include "compiler/import/onnx/operators/operators.h"
#include "compiler/ops/attention.h"

static void refuse_inputs_from(ey_onnx_call_t *call, int first) {
  for (int i = first; i < call->inputs.count; i++)
    if (call->inputs.items[i])
      ey_fail(call->graph, EY_UNIMPLEMENTED, "input %d, \"%s\", is not supported", i,
              call->node->inputs.items[i]);
}

static void refuse_flag(ey_onnx_call_t *call, const char *name) {
  if (ey_onnx_int(call, name, 0))
    ey_fail(call->graph, EY_UNIMPLEMENTED, "attribute \"%s\" is not supported", name);
}

// Cuts the last axis into the three parts for queries, keys and values.
static void split_packed(ey_graph_t *graph, ey_node_t *packed, ey_indices_t widths,
                         ey_node_t *parts[3]) {
  int last = ey_rank_of(packed) - 1;
  ey_index_t start = ey_int(graph, 0);
  for (int i = 0; i < 3; i++) {
    parts[i] = ey_slice(graph, packed, last, start, widths.at[i]);
    start = ey_index_add(graph, start, widths.at[i]);
  }
  ey_require_equal(graph, packed->shape.at[last], start,
                   "the queries, keys and values do not add up to the packed size");
}

// A mask is either each batch item's count of keys, or nonzero for each key that may be seen.
static ey_node_t *padding_mask(ey_graph_t *graph, ey_node_t *mask,
                               const ey_attention_t *attention) {
  ey_require_rank(graph, mask, 1, 3, "the padding mask");
  if (ey_rank_of(mask) > 1)
    return ey_unsqueeze(graph, ey_convert(graph, mask, EY_BOOL),
                        ey_axis_range(1, 5 - ey_rank_of(mask)));
  ey_require_shape(graph, mask, EY_INDICES(attention->query->shape.at[0]), "the counts of keys");
  return ey_onnx_keys_below(graph, mask, attention->key->shape.at[2]);
}

// Padding lowers a score by a finite amount, so a row of nothing but padding keeps its proportions.
static ey_attended_t attend_with_padding(ey_graph_t *graph, ey_onnx_call_t *call,
                                         ey_attention_t *attention, ey_node_t *mask) {
  attention->scale = ey_onnx_float(call, "scale", 0);
  if (mask) {
    ey_dtype_t dtype = ey_working_dtype(attention->query->dtype);
    ey_expr_t penalty = ey_float(graph, dtype, ey_onnx_float(call, "mask_filter_value", -10000));
    ey_node_t *bias = attention->bias ? ey_convert(graph, attention->bias, dtype) : NULL;
    ey_node_t *is_kept = padding_mask(graph, mask, attention);
    attention->bias = ey_compute(
        graph, is_kept->shape,
        ey_select(graph, ey_each(graph, is_kept), ey_number(graph, penalty, 0), penalty));
    if (bias) attention->bias = ey_apply_binary(graph, EY_OP_add, attention->bias, bias);
  }
  ey_index_t queries = attention->query->shape.at[2], keys = attention->key->shape.at[2];
  if (ey_onnx_int(call, "unidirectional", 0))
    attention->is_seen = ey_causal_mask(graph, queries, keys, ey_index_sub(graph, keys, queries));
  return ey_attend(graph, attention);
}

// One of the tensors packed along axis 3 of [batch, steps, heads, count, size].
static ey_node_t *unpack_heads(ey_graph_t *graph, ey_node_t *packed, int count, int position) {
  ey_require_equal(graph, packed->shape.at[3], ey_int(graph, count), "a packed input is misshapen");
  return ey_merge_axes(graph, ey_take(graph, packed, 3, ey_int(graph, position)), 2, 4);
}

static void read_projections(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *parts[3]) {
  parts[0] = ey_onnx_ranked_input(call, 0, 3, 5);
  if (ey_rank_of(parts[0]) == 5) {
    for (int i = 2; i >= 0; i--) parts[i] = unpack_heads(graph, parts[0], 3, i);
    return;
  }
  parts[1] = ey_onnx_ranked_input(call, 1, 3, 5);
  if (ey_rank_of(parts[1]) < 5) parts[2] = ey_onnx_ranked_input(call, 2, 3, 4);
  for (int i = 2; i >= 1 && ey_rank_of(parts[1]) == 5; i--)
    parts[i] = unpack_heads(graph, parts[1], 2, i - 1);
}

static ey_node_t *import_multi_head_attention(ey_graph_t *graph, ey_onnx_call_t *call) {
  enum { BIAS = 3, PADDING, ATTENTION_BIAS, PAST_KEY, PAST_VALUE, UNSUPPORTED };
  refuse_inputs_from(call, UNSUPPORTED);
  ey_index_t heads = ey_int(graph, ey_onnx_count(call, "num_heads", 0));
  ey_node_t *parts[3], *biases[3] = {0};
  read_projections(graph, call, parts);
  if (ey_onnx_optional(call, BIAS)) {
    ey_node_t *bias = ey_onnx_ranked_input(call, BIAS, 1, 1);
    ey_index_t width = parts[0]->shape.at[2];
    ey_index_t rest = ey_index_sub(graph, bias->shape.at[0], ey_index_scale(graph, width, 2));
    split_packed(graph, bias, EY_INDICES(width, width, rest), biases);
  }
  // Keys and values that come by heads are a cache, to which the bias was already added.
  for (int i = 0; i < 3; i++)
    if (ey_rank_of(parts[i]) == 3)
      parts[i] = ey_split_heads(graph, ey_apply_onto(graph, EY_OP_add, parts[i], biases[i]), heads);
  ey_attention_t attention = {parts[0], .bias = ey_onnx_optional(call, ATTENTION_BIAS)};
  attention.key = ey_onnx_after_past(graph, ey_onnx_optional(call, PAST_KEY), parts[1]);
  attention.value = ey_onnx_after_past(graph, ey_onnx_optional(call, PAST_VALUE), parts[2]);
  ey_attended_t stages =
      attend_with_padding(graph, call, &attention, ey_onnx_optional(call, PADDING));
  ey_onnx_set_output(call, 1, attention.key);
  ey_onnx_set_output(call, 2, attention.value);
  ey_onnx_set_output(call, 3, ey_convert(graph, stages.masked, parts[0]->dtype));
  return ey_join_heads(graph, ey_convert(graph, stages.result, parts[0]->dtype));
}

static ey_indices_t projection_widths(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *packed) {
  ey_ints_t listed = ey_onnx_ints(call, "qkv_hidden_sizes");
  if (listed.count) ey_onnx_require_length(call, "qkv_hidden_sizes", listed.count, 3);
  if (listed.count) return ey_static_shape(graph, listed.at, 3);
  ey_index_t width = ey_index_div(graph, packed->shape.at[2], ey_int(graph, 3));
  return EY_INDICES(width, width, width);
}

// Includes the projection. Past keys and values come stacked in one tensor.
static ey_node_t *import_projected_attention(ey_graph_t *graph, ey_onnx_call_t *call) {
  enum { WEIGHTS = 1, BIAS, PADDING, PAST, ATTENTION_BIAS, UNSUPPORTED };
  refuse_inputs_from(call, UNSUPPORTED);
  refuse_flag(call, "do_rotary");
  refuse_flag(call, "past_present_share_buffer");
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 3, 3), *past = ey_onnx_optional(call, PAST),
            *parts[3];
  ey_node_t *packed = ey_matmul(graph, x, ey_onnx_ranked_input(call, WEIGHTS, 2, 2));
  packed = ey_apply_onto(graph, EY_OP_add, packed, ey_onnx_optional(call, BIAS));
  split_packed(graph, ey_convert(graph, packed, x->dtype), projection_widths(graph, call, packed),
               parts);
  if (past) {
    ey_require_rank(graph, past, 5, 5, "the past");
    ey_require_equal(graph, past->shape.at[0], ey_int(graph, 2), "the past is not a pair");
  }
  for (int i = 0; i < 3; i++) {
    parts[i] = ey_split_heads(graph, parts[i], ey_int(graph, ey_onnx_count(call, "num_heads", 0)));
    if (past && i)
      parts[i] = ey_onnx_after_past(graph, ey_take(graph, past, 0, ey_int(graph, i - 1)), parts[i]);
  }
  if (ey_onnx_wants(call, 1)) ey_onnx_set_output(call, 1, ey_stack(graph, parts + 1, 2, 0));
  ey_attention_t attention = {parts[0], parts[1], parts[2], ey_onnx_optional(call, ATTENTION_BIAS)};
  ey_attended_t stages =
      attend_with_padding(graph, call, &attention, ey_onnx_optional(call, PADDING));
  return ey_join_heads(graph, ey_convert(graph, stages.result, x->dtype));
}

enum {
  GROUPED_PAST_KEY = 3,
  GROUPED_PAST_VALUE,
  GROUPED_LAST_POSITIONS,
  GROUPED_TOTAL,
  GROUPED_COSINES,
  GROUPED_SINES,
  GROUPED_POSITIONS,
  GROUPED_BIAS,
  GROUPED_SINK,
  GROUPED_UNSUPPORTED,
};

static void read_grouped_heads(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *parts[3]) {
  int64_t key_heads = ey_onnx_count(call, "kv_num_heads", 0);
  int64_t heads[] = {ey_onnx_count(call, "num_heads", 0), key_heads, key_heads};
  ey_node_t *first = ey_onnx_ranked_input(call, 0, 3, 3);
  if (ey_onnx_optional(call, 1)) {
    for (int i = 0; i < 3; i++) parts[i] = ey_onnx_input(call, i);
  } else {
    ey_index_t size =
        ey_index_div(graph, first->shape.at[2], ey_int(graph, heads[0] + 2 * key_heads));
    ey_index_t key_width = ey_index_scale(graph, size, key_heads);
    split_packed(graph, first,
                 EY_INDICES(ey_index_scale(graph, size, heads[0]), key_width, key_width), parts);
  }
  for (int i = 0; i < 3; i++) parts[i] = ey_split_heads(graph, parts[i], ey_int(graph, heads[i]));
}

// Each new step's position, as [batch, steps]. A first prompt starts at 0 and is padded at its end.
static ey_node_t *step_positions(ey_graph_t *graph, ey_node_t *counts, ey_index_t steps,
                                 ey_index_t total) {
  ey_indices_t shape = EY_INDICES(counts->shape.at[0], steps), axes = ey_axes(graph, shape);
  ey_expr_t count = ey_load(graph, counts, EY_INDICES(axes.at[0]));
  ey_expr_t past = ey_select(graph, ey_at_most(graph, total, steps), ey_number(graph, count, 0),
                             ey_sub(graph, count, ey_from_index(graph, steps)));
  ey_node_t *positions =
      ey_compute(graph, shape, ey_add(graph, past, ey_from_index(graph, axes.at[1])));
  ey_expr_t position = ey_each(graph, positions);
  ey_check(graph, shape,
           ey_and(graph, ey_not(graph, ey_is_negative(graph, position)),
                  ey_lt(graph, position, ey_from_index(graph, total))),
           "seqlens_k does not agree with the total sequence length");
  return positions;
}

// The cache keeps its length if it has room, as when it is allocated once, and otherwise grows.
static ey_node_t *write_cache(ey_graph_t *graph, ey_node_t *past, ey_node_t *current,
                              ey_node_t *positions, ey_index_t total) {
  if (!past) return current;
  ey_require_rank(graph, past, 4, 4, "the past keys or values");
  ey_require_shape(graph, past, ey_indices_with(current->shape, 2, past->shape.at[2]), "the past");
  ey_node_t *cache = ey_pad_to(graph, past, 2, ey_index_max(graph, past->shape.at[2], total), NULL);
  ey_node_t *targets = ey_unsqueeze(graph, positions, ey_axis_bit(1) | ey_axis_bit(3));
  return ey_scatter_elements(graph, EY_SCATTER_ASSIGN, cache,
                             ey_broadcast_to(graph, targets, current->shape), current, 2);
}

static ey_node_t *visible_keys(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *positions,
                               ey_index_t keys) {
  ey_indices_t shape =
      EY_INDICES(positions->shape.at[0], ey_int(graph, 1), positions->shape.at[1], keys);
  ey_indices_t axes = ey_axes(graph, shape);
  ey_expr_t age = ey_sub(graph, ey_load(graph, positions, EY_INDICES(axes.at[0], axes.at[2])),
                         ey_from_index(graph, axes.at[3]));
  ey_expr_t is_seen = ey_not(graph, ey_is_negative(graph, age));
  int64_t window = ey_onnx_int(call, "local_window_size", -1);
  if (window >= 0)
    is_seen = ey_and(graph, is_seen, ey_lt(graph, age, ey_integer(graph, EY_I64, window)));
  return ey_compute(graph, shape, is_seen);
}

static ey_node_t *sink_scores(ey_graph_t *graph, ey_onnx_call_t *call) {
  if (ey_onnx_optional(call, GROUPED_SINK))
    return ey_along_axis(graph, ey_onnx_input(call, GROUPED_SINK), 1, 4);
  return ey_onnx_int(call, "smooth_softmax", 0) == 1 ? ey_zeros(graph, EY_F32, EY_NO_INDICES)
                                                     : NULL;
}

static ey_node_t *import_group_query_attention(ey_graph_t *graph, ey_onnx_call_t *call) {
  refuse_inputs_from(call, GROUPED_UNSUPPORTED);
  refuse_flag(call, "sliding_window_cache");
  if (!ey_onnx_int(call, "causal", 1))
    ey_fail(graph, EY_UNIMPLEMENTED, "only causal attention is supported");
  ey_node_t *parts[3];
  read_grouped_heads(graph, call, parts);
  ey_index_t total = ey_onnx_size(call, GROUPED_TOTAL, 0);
  ey_node_t *counts = ey_reshape(graph, ey_onnx_input(call, GROUPED_LAST_POSITIONS),
                                 EY_INDICES(parts[0]->shape.at[0]));
  counts = ey_compute(graph, counts->shape,
                      ey_plus(graph, ey_cast(graph, ey_each(graph, counts), EY_I64), 1));
  ey_node_t *positions = step_positions(graph, counts, parts[0]->shape.at[2], total);
  ey_node_t *given = ey_onnx_optional(call, GROUPED_POSITIONS);
  for (int i = 0; i < 2 && ey_onnx_int(call, "do_rotary", 0); i++)
    parts[i] = ey_onnx_rotate(call, parts[i], given ? given : positions, GROUPED_COSINES,
                              "rotary_interleaved");
  for (int i = 1; i < 3; i++) {
    ey_node_t *past = ey_onnx_optional(call, GROUPED_PAST_KEY + i - 1);
    ey_node_t *cache = write_cache(graph, past, parts[i], positions, total);
    ey_onnx_set_output(call, i, cache);
    ey_require_at_most(graph, total, cache->shape.at[2], "there are fewer keys than the total");
    parts[i] = ey_slice(graph, cache, 2, ey_int(graph, 0), total);
  }
  ey_attention_t attention = {parts[0],
                              parts[1],
                              parts[2],
                              ey_onnx_optional(call, GROUPED_BIAS),
                              .sink = sink_scores(graph, call),
                              .scale = ey_onnx_float(call, "scale", 0),
                              .softcap = ey_onnx_float(call, "softcap", 0)};
  attention.is_seen = ey_onnx_both(graph, visible_keys(graph, call, positions, total),
                                   ey_onnx_keys_below(graph, counts, total));
  return ey_join_heads(graph,
                       ey_convert(graph, ey_attend(graph, &attention).result, parts[0]->dtype));
}

// Without a head count, a head is as wide as the tables rotate. A lone position is the first
// step's.
static ey_node_t *import_rotary_embedding(ey_graph_t *graph, ey_onnx_call_t *call) {
  refuse_flag(call, "is_packed_batching");
  ey_node_t *input = ey_onnx_ranked_input(call, 0, 3, 4), *x = input;
  if (ey_rank_of(input) == 3) {
    ey_index_t size = ey_index_scale(graph, ey_onnx_ranked_input(call, 2, 2, 2)->shape.at[1], 2);
    x = ey_split_heads(graph, input,
                       ey_onnx_int(call, "num_heads", 0)
                           ? ey_int(graph, ey_onnx_count(call, "num_heads", 0))
                           : ey_index_div(graph, input->shape.at[2], size));
  }
  ey_node_t *positions = ey_onnx_input(call, 1);
  if (ey_rank_of(positions) < 2) {
    ey_node_t *steps = ey_iota(graph, EY_I64, EY_INDICES(ey_int(graph, 1), x->shape.at[2]), 1);
    positions =
        ey_apply_onto(graph, EY_OP_add, steps, ey_scalar(graph, ey_only_element(graph, positions)));
  }
  ey_node_t *y = ey_onnx_rotate(call, x, positions, 2, "interleaved");
  return ey_rank_of(input) == 3 ? ey_join_heads(graph, y) : y;
}

const ey_onnx_operator_t ey_onnx_fused_attention_operators[] = {
    {"com.microsoft.Attention", import_projected_attention},
    {"com.microsoft.GroupQueryAttention", import_group_query_attention},
    {"com.microsoft.MultiHeadAttention", import_multi_head_attention},
    {"com.microsoft.RotaryEmbedding", import_rotary_embedding},
    {0},
};
