// Scaled dot-product attention, and the fused layers of torch.nn.Transformer.
#include "compiler/ops/attention.h"

#include "compiler/import/torch/operators/operators.h"

enum { FROM_FIRST_KEY, FROM_LAST_KEY };  // where a causal mask's diagonal starts

// As [batch, heads, rows, columns], where `leading` are the sizes that go into the batch.
static ey_node_t *with_four_axes(ey_graph_t *graph, ey_node_t *x, ey_indices_t leading) {
  ey_require_rank(graph, x, 0, EY_MAX(leading.count, 1) + 3, "an operand of attention");
  x = ey_unsqueeze(graph, x, ey_axis_range(0, EY_MAX(4 - ey_rank_of(x), 0)));
  if (leading.count <= 1) return x;
  ey_indices_t own = ey_indices_part(x->shape, ey_rank_of(x) - 3, ey_rank_of(x));
  return ey_merge_axes(graph, ey_broadcast_to(graph, x, ey_indices_join(graph, leading, own)), 0,
                       leading.count);
}

static void add_mask(ey_aten_call_t *call, ey_attention_t *attention, ey_indices_t leading) {
  ey_graph_t *graph = call->graph;
  ey_node_t *mask =
      ey_aten_optional(call, ey_aten_has(call, "attn_bias") ? "attn_bias" : "attn_mask");
  if (mask)
    *(mask->dtype == EY_BOOL ? &attention->is_seen : &attention->bias) =
        with_four_axes(graph, mask, leading);
  if (!ey_aten_flag(call, "is_causal")) return;
  ey_index_t queries = attention->query->shape.at[2], keys = attention->key->shape.at[2];
  ey_index_t past =
      call->variant == FROM_LAST_KEY ? ey_index_sub(graph, keys, queries) : ey_int(graph, 0);
  ey_node_t *causal = ey_causal_mask(graph, queries, keys, past);
  attention->is_seen =
      attention->is_seen ? ey_apply_binary(graph, EY_OP_and, attention->is_seen, causal) : causal;
}

static ey_node_t *import_attention(ey_graph_t *graph, ey_aten_call_t *call) {
  if (ey_aten_float(call, "dropout_p") != 0)
    ey_fail(graph, EY_UNIMPLEMENTED, "dropout in attention is not supported; call eval() first");
  ey_node_t *operands[3];
  ey_indices_t leading = {0};
  int rank = 0;
  for (int i = 0; i < 3; i++) {
    ey_node_t *x = operands[i] =
        ey_convert(graph, ey_aten_tensor(call, call->callee->parameters.items[i]), call->dtype);
    ey_require_rank(graph, x, 2, EY_MAX_RANK, "an operand of attention");
    leading = ey_broadcast_shapes(graph, leading, ey_indices_part(x->shape, 0, ey_rank_of(x) - 3));
    rank = EY_MAX(rank, ey_rank_of(x));
  }
  for (int i = 0; i < 3; i++) operands[i] = with_four_axes(graph, operands[i], leading);
  ey_attention_t attention = {operands[0], operands[1], operands[2]};
  if (ey_is_int(operands[0]->shape.at[1], 1))
    attention.query = ey_broadcast_to(
        graph, operands[0], ey_indices_with(operands[0]->shape, 1, operands[1]->shape.at[1]));
  if (ey_aten_has(call, "scale")) {
    ey_expr_t scale = ey_aten_scalar(call, "scale", EY_F64);
    attention.scale = scale->kind == EY_EXPR_CONSTANT ? ey_constant_as_double(scale) : 0;
    if (attention.scale == 0) {
      attention.query =
          ey_apply_onto(graph, EY_OP_mul, attention.query, ey_aten_tensor(call, "scale"));
      attention.scale = 1;
    }
  }
  add_mask(call, &attention, leading);
  ey_node_t *y = ey_attend(graph, &attention).result;
  return ey_reshape(
      graph, y, ey_indices_join(graph, leading, ey_indices_part(y->shape, EY_MAX(4 - rank, 1), 4)));
}

static ey_node_t *project(ey_aten_call_t *call, ey_node_t *x, const char *weights,
                          const char *bias) {
  x = ey_aten_linear(call->graph, x, ey_aten_tensor(call, weights), ey_aten_tensor(call, bias));
  return ey_convert(call->graph, x, call->dtype);
}

// Any element of the mask that is not zero hides a key. Its type says what it is indexed by.
static ey_node_t *seen_keys(ey_graph_t *graph, ey_aten_call_t *call) {
  enum { BY_BATCH_AND_KEY = 1 };
  ey_node_t *mask = ey_aten_optional(call, "mask");
  if (!mask) return NULL;
  if (ey_rank_of(mask) == 2 && ey_aten_has(call, "mask_type") &&
      ey_aten_int(call, "mask_type") == BY_BATCH_AND_KEY)
    mask = ey_unsqueeze(graph, mask, ey_axis_range(1, 3));
  return ey_apply_unary(graph, EY_OP_not, ey_convert(graph, mask, EY_BOOL));
}

static ey_attended_t attend_with_heads(ey_aten_call_t *call, ey_node_t *const *inputs,
                                       ey_index_t heads) {
  ey_graph_t *graph = call->graph;
  ey_node_t *weights = ey_aten_tensor(call, "qkv_weight"), *bias = ey_aten_tensor(call, "qkv_bias"),
            *parts[3];
  ey_require_rank(graph, weights, 2, 2, "the weights");
  ey_require_rank(graph, bias, 1, 1, "the bias");
  weights = ey_split_axis(graph, weights, 0, ey_int(graph, 3));
  bias = ey_split_axis(graph, bias, 0, ey_int(graph, 3));
  for (int i = 0; i < 3; i++) {
    ey_index_t at = ey_int(graph, i);
    ey_node_t *x = ey_aten_linear(graph, inputs[i], ey_take(graph, weights, 0, at),
                                  ey_take(graph, bias, 0, at));
    parts[i] = ey_split_heads(graph, ey_convert(graph, x, call->dtype), heads);
  }
  ey_attended_t stages = ey_attend(
      graph, &(ey_attention_t){parts[0], parts[1], parts[2], .is_seen = seen_keys(graph, call)});
  stages.result = project(call, ey_convert(graph, ey_join_heads(graph, stages.result), call->dtype),
                          "proj_weight", "proj_bias");
  return stages;
}

static ey_node_t *import_multi_head(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *inputs[] = {ey_aten_self(call), ey_aten_tensor(call, "key"),
                         ey_aten_tensor(call, "value")};
  ey_attended_t stages = attend_with_heads(call, inputs, ey_aten_size(call, "num_head"));
  ey_node_t *weights = stages.probabilities;
  if (ey_aten_flag(call, "average_attn_weights"))
    weights = ey_squeeze(graph, ey_mean_along(graph, weights, ey_axis_bit(1)), ey_axis_bit(1));
  if (ey_aten_flag(call, "need_weights")) ey_aten_give(call, weights);
  return stages.result;
}

static ey_node_t *normalise(ey_aten_call_t *call, ey_node_t *x, const char *weights,
                            const char *bias) {
  ey_graph_t *graph = call->graph;
  x = ey_standardise(graph, x, ey_axis_bit(2), ey_aten_float(call, "eps")).result;
  x = ey_scale_and_shift(graph, x, ey_aten_tensor(call, weights), ey_aten_tensor(call, bias));
  return ey_convert(graph, x, call->dtype);
}

static ey_node_t *import_encoder_layer(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  ey_require_rank(graph, x, 3, 3, "the input");
  bool is_first = ey_aten_flag(call, "norm_first");
  ey_node_t *y = is_first ? normalise(call, x, "norm_weight_1", "norm_bias_1") : x;
  y = attend_with_heads(call, (ey_node_t *[]){y, y, y}, ey_aten_size(call, "num_heads")).result;
  x = ey_apply_onto(graph, EY_OP_add, y, x);
  if (!is_first) x = normalise(call, x, "norm_weight_1", "norm_bias_1");
  y = project(call, is_first ? normalise(call, x, "norm_weight_2", "norm_bias_2") : x,
              "ffn_weight_1", "ffn_bias_1");
  ey_expr_t hidden = (ey_aten_flag(call, "use_gelu") ? ey_gelu : ey_relu)(
      graph, ey_widen(graph, ey_each(graph, y)));
  y = project(call, ey_compute(graph, y->shape, ey_cast(graph, hidden, y->dtype)), "ffn_weight_2",
              "ffn_bias_2");
  x = ey_apply_onto(graph, EY_OP_add, y, x);
  return is_first ? x : normalise(call, x, "norm_weight_2", "norm_bias_2");
}

#define OPERANDS "query key value "
#define PROJECTIONS "qkv_weight qkv_bias proj_weight proj_bias "

const ey_aten_row_t ey_aten_attention_rows[] = {
    {"scaled_dot_product_attention",
     OPERANDS "attn_mask dropout_p=0 is_causal=0 scale enable_gqa=0", import_attention},
    {"_scaled_dot_product_flash_attention_for_cpu",
     OPERANDS "dropout_p=0 is_causal=0 attn_mask scale", import_attention},
    {"_scaled_dot_product_flash_attention",
     OPERANDS "dropout_p=0 is_causal=0 return_debug_mask=0 scale", import_attention, 0,
     FROM_LAST_KEY},
    {"_scaled_dot_product_efficient_attention",
     OPERANDS "attn_bias compute_log_sumexp dropout_p=0 is_causal=0 scale", import_attention},
    {"_scaled_dot_product_cudnn_attention",
     OPERANDS "attn_bias compute_log_sumexp dropout_p=0 is_causal=0 return_debug_mask=0 scale",
     import_attention},
    {"_native_multi_head_attention",
     OPERANDS "embed_dim num_head " PROJECTIONS
              "mask need_weights=1 average_attn_weights=1 mask_type",
     import_multi_head},
    {"_transformer_encoder_layer_fwd",
     "src embed_dim num_heads " PROJECTIONS
     "use_gelu norm_first eps norm_weight_1 norm_bias_1 norm_weight_2 norm_bias_2 "
     "ffn_weight_1 ffn_bias_1 ffn_weight_2 ffn_bias_2 mask mask_type",
     import_encoder_layer},
    {0},
};
