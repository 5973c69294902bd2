// The standard's Attention and RotaryEmbedding.
#include "compiler/ops/attention.h"

#include <math.h>

#include "compiler/import/onnx/operators/operators.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };

static ey_node_t *input_by_heads(ey_graph_t *graph, ey_onnx_call_t *call, int position,
                                 const char *head_count) {
  ey_node_t *x = ey_onnx_ranked_input(call, position, 3, 4);
  if (ey_rank_of(x) == 4) return x;
  return ey_split_heads(graph, x, ey_int(graph, ey_onnx_count(call, head_count, 0)));
}

ey_node_t *ey_onnx_after_past(ey_graph_t *graph, ey_node_t *past, ey_node_t *current) {
  if (!past) return current;
  ey_require_rank(graph, past, 4, 4, "the past keys or values");
  return ey_concatenate(graph, (ey_node_t *[]){past, current}, 2, 2);
}

ey_node_t *ey_onnx_both(ey_graph_t *graph, ey_node_t *first, ey_node_t *second) {
  return first ? ey_apply_binary(graph, EY_OP_and, first, second) : second;
}

ey_node_t *ey_onnx_keys_below(ey_graph_t *graph, ey_node_t *counts, ey_index_t keys) {
  return ey_apply_binary(graph, EY_OP_lt, ey_iota(graph, counts->dtype, EY_INDICES(keys), 0),
                         ey_along_axis(graph, counts, 0, 4));
}

// A mask that is too short hides the remaining keys.
static void read_mask(ey_graph_t *graph, ey_node_t *mask, ey_attention_t *attention) {
  ey_index_t keys = attention->key->shape.at[2];
  int last = ey_rank_of(mask) - 1;
  bool is_bool = mask->dtype == EY_BOOL;
  if (last >= 0 && !ey_is_int(mask->shape.at[last], 1)) {
    ey_require_at_most(graph, mask->shape.at[last], keys, "the mask is longer than the keys");
    mask = ey_pad_to(graph, mask, last, keys,
                     is_bool ? NULL : ey_float(graph, mask->dtype, -INFINITY));
  }
  *(is_bool ? &attention->is_seen : &attention->bias) = mask;
}

static ey_node_t *import_attention(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *input = ey_onnx_input(call, QUERY), *past_key = ey_onnx_optional(call, PAST_KEY);
  ey_attention_t attention = {.query = input_by_heads(graph, call, QUERY, "q_num_heads"),
                              .scale = ey_onnx_float(call, "scale", 0),
                              .softcap = ey_onnx_float(call, "softcap", 0),
                              .caps_after_bias = true};
  attention.key =
      ey_onnx_after_past(graph, past_key, input_by_heads(graph, call, KEY, "kv_num_heads"));
  attention.value = ey_onnx_after_past(graph, ey_onnx_optional(call, PAST_VALUE),
                                       input_by_heads(graph, call, VALUE, "kv_num_heads"));
  ey_index_t queries = attention.query->shape.at[2], keys = attention.key->shape.at[2];
  if (ey_onnx_optional(call, MASK)) read_mask(graph, ey_onnx_input(call, MASK), &attention);
  if (ey_onnx_int(call, "is_causal", 0)) {
    ey_index_t past = past_key ? past_key->shape.at[2] : ey_int(graph, 0);
    attention.is_seen =
        ey_onnx_both(graph, attention.is_seen, ey_causal_mask(graph, queries, keys, past));
  }
  if (ey_onnx_optional(call, KEY_COUNTS))
    attention.is_seen = ey_onnx_both(
        graph, attention.is_seen, ey_onnx_keys_below(graph, ey_onnx_input(call, KEY_COUNTS), keys));

  ey_attended_t stages = ey_attend(graph, &attention);
  ey_node_t *shown[] = {stages.scores, stages.masked, stages.capped, stages.probabilities};
  int64_t mode = ey_onnx_int(call, "qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3)
    ey_fail(graph, EY_INVALID_ARGUMENT, "qk_matmul_output_mode must be from 0 to 3");
  ey_onnx_set_output(call, 1, attention.key);
  ey_onnx_set_output(call, 2, attention.value);
  ey_onnx_set_output(call, 3, ey_convert(graph, shown[mode], input->dtype));
  ey_node_t *y = ey_convert(graph, stages.result, input->dtype);
  return ey_rank_of(input) == 3 ? ey_join_heads(graph, y) : y;
}

ey_node_t *ey_onnx_rotate(ey_onnx_call_t *call, ey_node_t *x, ey_node_t *positions, int first_table,
                          const char *interleaving) {
  ey_graph_t *graph = call->graph;
  ey_node_t *tables[2];
  for (int i = 0; i < 2; i++) {
    tables[i] = ey_onnx_ranked_input(call, first_table + i, 2, 3);
    if (positions) tables[i] = ey_gather(graph, tables[i], positions, 0);
    if (!ey_onnx_int(call, "rotary_embedding_dim", 0)) continue;
    ey_index_t pairs = ey_int(graph, ey_onnx_count(call, "rotary_embedding_dim", 0) / 2);
    int last = ey_rank_of(tables[i]) - 1;
    ey_require_at_most(graph, pairs, tables[i]->shape.at[last], "the tables are too narrow");
    tables[i] = ey_slice(graph, tables[i], last, ey_int(graph, 0), pairs);
  }
  return ey_rotate_pairs(graph, x, tables[0], tables[1], ey_onnx_int(call, interleaving, 0));
}

static ey_node_t *import_rotary_embedding(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = input_by_heads(graph, call, 0, "num_heads");
  ey_node_t *y = ey_onnx_rotate(call, x, ey_onnx_optional(call, 3), 1, "interleaved");
  return ey_rank_of(ey_onnx_input(call, 0)) == 3 ? ey_join_heads(graph, y) : y;
}

const ey_onnx_operator_t ey_onnx_attention_operators[] = {
    {"Attention", import_attention},
    {"RotaryEmbedding", import_rotary_embedding},
    {0},
};
