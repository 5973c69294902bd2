// Layers of state-space and linear-attention models, which carry a small state from call to call.
#include "compiler/import/onnx/operators/operators.h"
#include "compiler/ops/attention.h"
#include "compiler/ops/loops.h"

// A depthwise convolution over the past samples and the new ones. The last samples are the state.
static ey_node_t *import_causal_conv(ey_graph_t *graph, ey_onnx_call_t *call) {
  enum { X, WEIGHTS, BIAS, PAST };
  ey_node_t *x = ey_onnx_ranked_input(call, X, 3, 3), *past = ey_onnx_optional(call, PAST);
  ey_node_t *weights = ey_onnx_ranked_input(call, WEIGHTS, 3, 3),
            *bias = ey_onnx_optional(call, BIAS);
  ey_window_t window = ey_window_of(graph, EY_INDICES(weights->shape.at[2]));
  window.at[0].dilation = ey_onnx_count(call, "dilation", 1);
  ey_require_at_most(graph, ey_int(graph, 1), window.at[0].size, "the kernel is empty");
  ey_index_t kept =
      ey_index_positive_part(graph, ey_index_offset(graph, ey_window_span(graph, window.at), -1));
  ey_indices_t state_shape = ey_indices_with(x->shape, 2, kept);
  if (past) ey_require_shape(graph, past, state_shape, "the past state");
  ey_node_t *parts[] = {past ? past : ey_zeros(graph, x->dtype, state_shape), x};
  ey_node_t *samples = ey_concatenate(graph, parts, 2, 2);
  ey_onnx_set_output(call, 1, ey_slice(graph, samples, 2, x->shape.at[2], kept));

  int64_t channels = ey_static_size(graph, weights->shape.at[0], "the number of channels");
  ey_node_t *y = ey_convolve(graph, samples, weights, &window, EY_MAX(channels, 1));
  y = ey_add_channel_bias(graph, y, bias);
  if (ey_onnx_choice(call, "activation", "none|silu|swish")) y = ey_apply(graph, ey_silu, y);
  return ey_convert(graph, y, x->dtype);
}

// LinearAttention keeps a matrix S of [key size, value size] for each head. At each step:
//
//   S = exp(decay) * S              if the rule is gated
//   u = beta * (v - k S), else v    if it is a delta rule
//   S = S + outer(k, u)
//   output = scale * q S
enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA, INPUT_COUNT };
// What the loop carries, in the order of the outputs.
enum { OUTPUTS, STATE, HISTORY, CARRIED_COUNT };

// An input as f32 [batch, heads, steps, size], with each of its `own` heads repeated to fill
// `heads`.
static ey_node_t *by_heads(ey_onnx_call_t *call, int position, int64_t own, int64_t heads) {
  ey_graph_t *graph = call->graph;
  if (heads % own) ey_fail(graph, EY_INVALID_ARGUMENT, "the numbers of heads do not divide");
  ey_node_t *x = ey_convert(graph, ey_onnx_ranked_input(call, position, 3, 3), EY_F32);
  ey_require_equal(graph, x->shape.at[1], ey_onnx_input(call, QUERY)->shape.at[1],
                   "the inputs differ in length");
  return ey_repeat_each(graph, ey_split_heads(graph, x, ey_int(graph, own)), 1,
                        ey_int(graph, heads / own));
}

// ONNX Runtime's keys may have fewer heads than its values, and only their width tells.
static int64_t count_key_heads(ey_graph_t *graph, ey_onnx_call_t *call, int64_t query_heads) {
  int64_t widths[2];
  for (int i = QUERY; i <= KEY; i++)
    widths[i] = ey_static_size(graph, ey_onnx_ranked_input(call, i, 3, 3)->shape.at[2],
                               "the width of the queries and keys");
  return EY_MAX(widths[KEY] / EY_MAX(widths[QUERY] / query_heads, 1), 1);
}

// Those that the rule does not use stay NULL.
static void read_sequences(ey_graph_t *graph, ey_onnx_call_t *call,
                           ey_node_t *inputs[INPUT_COUNT]) {
  enum { GATED_DELTA, GATED, DELTA, LINEAR };
  int rule = ey_onnx_choice(call, "update_rule", "gated_delta|gated|delta|linear");
  int64_t query_heads = ey_onnx_count(call, "q_num_heads", 0),
          key_heads = ey_onnx_count(call, "kv_num_heads", 0);
  int64_t heads =
      ey_onnx_int(call, "v_num_heads", 0) ? ey_onnx_count(call, "v_num_heads", 0) : key_heads;
  if (*call->node->domain) key_heads = count_key_heads(graph, call, query_heads);
  inputs[QUERY] = by_heads(call, QUERY, query_heads, EY_MAX(query_heads, heads));
  inputs[KEY] = by_heads(call, KEY, key_heads, heads);
  inputs[VALUE] = by_heads(call, VALUE, heads, heads);
  if (rule == GATED_DELTA || rule == GATED)
    inputs[DECAY] = ey_apply_unary(graph, EY_OP_exp, by_heads(call, DECAY, heads, heads));
  if (rule == GATED_DELTA || rule == DELTA) {
    ey_node_t *rates = ey_move_axis(graph, ey_onnx_ranked_input(call, BETA, 3, 3), 2, 1);
    rates = ey_unsqueeze(graph, ey_convert(graph, rates, EY_F32), ey_axis_bit(3));
    inputs[BETA] =
        ey_broadcast_to(graph, rates, ey_indices_with(inputs[VALUE]->shape, 3, ey_int(graph, 1)));
  }
}

static void advance(ey_graph_t *graph, ey_node_t *const *inputs, ey_index_t step,
                    ey_node_t **carried) {
  ey_node_t *rows[INPUT_COUNT] = {0}, *state = carried[STATE];
  for (int i = 0; i < INPUT_COUNT; i++)
    if (inputs[i]) rows[i] = ey_slice(graph, inputs[i], 2, step, ey_int(graph, 1));
  if (rows[DECAY]) state = ey_apply_onto(graph, EY_OP_mul, state, ey_transpose(graph, rows[DECAY]));
  ey_node_t *update = rows[VALUE];
  if (rows[BETA]) {
    ey_node_t *error = ey_apply_onto(graph, EY_OP_sub, update, ey_matmul(graph, rows[KEY], state));
    update = ey_apply_onto(graph, EY_OP_mul, error, rows[BETA]);
  }
  ey_node_t *outer = ey_apply_binary(graph, EY_OP_mul, ey_transpose(graph, rows[KEY]), update);
  state = carried[STATE] = ey_apply_onto(graph, EY_OP_add, state, outer);
  ey_index_t group = ey_exact_quotient(graph, rows[QUERY]->shape.at[1], state->shape.at[1],
                                       "the numbers of heads do not divide");
  ey_node_t *output = ey_matmul(graph, rows[QUERY], ey_repeat_each(graph, state, 1, group));
  carried[OUTPUTS] = ey_overwrite(graph, carried[OUTPUTS], output,
                                  ey_indices_with(ey_indices_repeat(graph, 0, 4), 2, step));
  if (!ey_is_int(carried[HISTORY]->shape.at[1], 0))
    carried[HISTORY] =
        ey_overwrite(graph, carried[HISTORY], ey_unsqueeze(graph, state, ey_axis_bit(1)),
                     ey_indices_with(ey_indices_repeat(graph, 0, 5), 1, step));
}

static ey_node_t *import_linear_attention(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *inputs[INPUT_COUNT] = {0}, *past = ey_onnx_optional(call, PAST_STATE);
  read_sequences(graph, call, inputs);
  ey_indices_t queries = inputs[QUERY]->shape, values = inputs[VALUE]->shape;
  ey_indices_t shape = ey_indices_with(values, 2, inputs[KEY]->shape.at[3]);
  if (past) ey_require_shape(graph, past, shape, "the past state");
  ey_index_t steps = queries.at[2],
             recorded = ey_onnx_wants(call, HISTORY) ? steps : ey_int(graph, 0);
  ey_node_t *carried[CARRIED_COUNT];
  carried[OUTPUTS] = ey_zeros(graph, EY_F32, ey_indices_with(queries, 3, values.at[3]));
  carried[STATE] = past ? ey_convert(graph, past, EY_F32) : ey_zeros(graph, EY_F32, shape);
  carried[HISTORY] = ey_zeros(graph, EY_F32, ey_indices_insert(graph, shape, 1, recorded));
  if (!ey_is_int(steps, 0)) {
    ey_loop_t loop = ey_loop_begin(graph, steps, carried, CARRIED_COUNT);
    advance(graph, inputs, loop.step, carried);
    ey_loop_end(graph, &loop, carried);
  }
  ey_dtype_t dtype = ey_onnx_input(call, QUERY)->dtype;
  for (int i = STATE; i <= HISTORY; i++)
    ey_onnx_set_output(call, i, ey_convert(graph, carried[i], past ? past->dtype : dtype));
  double stated = ey_onnx_float(call, "scale", 0);
  ey_expr_t scale = stated != 0
                        ? ey_float(graph, EY_F32, stated)
                        : ey_reciprocal_root(graph, ey_index_as(graph, queries.at[3], EY_F32));
  ey_node_t *y = ey_apply_onto(graph, EY_OP_mul, carried[OUTPUTS], ey_scalar(graph, scale));
  return ey_join_heads(graph, ey_convert(graph, y, dtype));
}

static ey_node_t *import_contributed_linear_attention(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_onnx_refuse_flag(call, "state_window");
  return import_linear_attention(graph, call);
}

static ey_node_t *import_contributed_causal_conv(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_onnx_refuse_flag(call, "state_window");
  ey_onnx_refuse_flag(call, "channels_last");
  if (ey_onnx_int(call, "ndim", 1) != 1)
    ey_fail(graph, EY_UNIMPLEMENTED, "attribute \"ndim\" must be 1");
  return import_causal_conv(graph, call);
}

const ey_onnx_operator_t ey_onnx_stateful_operators[] = {
    {"CausalConvWithState", import_causal_conv},
    {"LinearAttention", import_linear_attention},
    {"com.microsoft.CausalConvWithState", import_contributed_causal_conv},
    {"com.microsoft.LinearAttention", import_contributed_linear_attention},
    {0},
};
