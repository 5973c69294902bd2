// Plain recurrent layers, SVDF, and the layouts that they share with LSTMs.
#include "compiler/import/tflite/operators/operators.h"
#include "compiler/import/tflite/operators/sequences.h"
#include "compiler/ops/contraction.h"
#include "compiler/ops/loops.h"

ey_node_t *ey_tflite_time_first(const ey_tflite_call_t *call, int position, bool is_time_major) {
  ey_node_t *x = ey_tflite_ranked_input(call, position, 2, 3);
  if (ey_rank_of(x) == 2) return ey_unsqueeze(call->graph, x, ey_axis_bit(0));
  return is_time_major ? x : ey_move_axis(call->graph, x, 1, 0);
}

ey_node_t *ey_tflite_like_input(const ey_tflite_call_t *call, ey_node_t *y, bool is_time_major) {
  if (ey_rank_of(ey_tflite_input(call, 0)) == 2) return ey_squeeze(call->graph, y, ey_axis_bit(0));
  return is_time_major ? y : ey_move_axis(call->graph, y, 0, 1);
}

ey_node_t *ey_tflite_state_input(const ey_tflite_call_t *call, int position, ey_index_t batch,
                                 ey_index_t units) {
  ey_graph_t *graph = call->graph;
  ey_node_t *state = ey_tflite_input(call, position);
  batch = ey_require_equal(graph, batch, ey_missing_size(graph, state->shape, EY_INDICES(units)),
                           "the batch is not that of the layer's state");
  return ey_reshape(graph, state, EY_INDICES(batch, units));
}

void ey_tflite_set_both_directions(ey_tflite_call_t *call, ey_node_t *outputs[2], bool are_merged) {
  if (are_merged) outputs[0] = ey_concatenate(call->graph, outputs, 2, ey_rank_of(outputs[0]) - 1);
  for (int i = 0; i < (are_merged ? 1 : 2); i++) ey_tflite_set_output(call, i, outputs[i]);
}

typedef struct {
  ey_tflite_call_t *call;
  int first;  // the position of its weights, which the recurrent ones, the bias and the state
              // follow
  ey_tflite_activation_t activation;
  ey_tflite_dynamic_t dynamic;
  bool is_time_major;
} rnn_t;

enum { WEIGHTS, RECURRENT_WEIGHTS, BIAS, STATE };

static ey_node_t *float_product(ey_tflite_call_t *call, ey_node_t *x, int position,
                                ey_tflite_dynamic_t dynamic) {
  if (x->dtype != EY_F32) ey_fail(call->graph, EY_UNIMPLEMENTED, "the input must be FLOAT32");
  ey_tflite_weights_t weights = ey_tflite_weights(call, position, 0, true);
  return ey_tflite_float_sums(call->graph, ey_tflite_dense_product, x, &weights, dynamic,
                              ey_rank_of(x) - 1);
}

static void advance_rnn(ey_graph_t *graph, const void *context, ey_node_t *input,
                        ey_node_t **states) {
  const rnn_t *rnn = context;
  ey_node_t *sums =
      float_product(rnn->call, states[0], rnn->first + RECURRENT_WEIGHTS, rnn->dynamic);
  ey_require_shape(graph, sums, states[0]->shape, "the next state");
  states[0] =
      ey_tflite_activated(rnn->call, ey_apply_onto(graph, EY_OP_add, sums, input), rnn->activation);
}

// `auxiliary` is the position of the weights for input 9, if there are any.
static ey_node_t *run_rnn(ey_graph_t *graph, const rnn_t *rnn, int input, int auxiliary,
                          bool runs_backward) {
  ey_tflite_call_t *call = rnn->call;
  ey_node_t *x = ey_tflite_time_first(call, input, rnn->is_time_major);
  ey_node_t *sums = float_product(call, x, rnn->first + WEIGHTS, rnn->dynamic);
  sums = ey_apply_onto(graph, EY_OP_add, sums, ey_tflite_input(call, rnn->first + BIAS));
  if (auxiliary)
    sums = ey_apply_onto(graph, EY_OP_add, sums,
                         float_product(call, ey_tflite_time_first(call, 9, rnn->is_time_major),
                                       auxiliary, rnn->dynamic));
  ey_node_t *state =
      ey_tflite_state_input(call, rnn->first + STATE, sums->shape.at[1], sums->shape.at[2]);
  ey_recurrence_t recurrence = {advance_rnn, rnn, 1, {state}, runs_backward};
  ey_node_t *y = ey_recur(graph, &recurrence, sums);
  ey_tflite_update_state(call, rnn->first + STATE, recurrence.states[0]);
  return ey_tflite_like_input(call, y, rnn->is_time_major);
}

// A sequence's options have one more field first.
static ey_node_t *import_rnn(ey_graph_t *graph, ey_tflite_call_t *call) {
  int is_sequence = call->row->variant;
  rnn_t rnn = {call, 1, ey_tflite_activation(call, is_sequence),
               ey_tflite_dynamic(call, is_sequence + 1), is_sequence && ey_tflite_byte(call, 0)};
  return run_rnn(graph, &rnn, 0, 0, false);
}

// A second input that has no weights of its own is the backward direction's input.
static ey_node_t *import_bidirectional_rnn(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { IS_TIME_MAJOR, ACTIVATION, MERGES, IS_ASYMMETRIC };
  enum { SECOND_INPUT = 9, SECOND_WEIGHTS };
  bool has_weights = ey_tflite_optional(call, SECOND_WEIGHTS);
  bool feeds_backward = !has_weights && ey_tflite_optional(call, SECOND_INPUT);
  ey_node_t *outputs[2];
  for (int i = 0; i < 2; i++) {
    rnn_t rnn = {call, 1 + 4 * i, ey_tflite_activation(call, ACTIVATION),
                 ey_tflite_dynamic(call, IS_ASYMMETRIC), ey_tflite_byte(call, IS_TIME_MAJOR)};
    outputs[i] = run_rnn(graph, &rnn, i && feeds_backward ? SECOND_INPUT : 0,
                         has_weights ? SECOND_WEIGHTS + i : 0, i);
  }
  ey_tflite_set_both_directions(call, outputs, ey_tflite_byte(call, MERGES));
  return NULL;
}

enum { FEATURE_WEIGHTS = 1, TIME_WEIGHTS, SVDF_BIAS, MEMORY };

// The newest value of each filter, in the type of the memory.
static ey_node_t *svdf_features(ey_graph_t *graph, ey_tflite_call_t *call,
                                ey_tflite_dynamic_t dynamic) {
  ey_node_t *x = ey_tflite_ranked_input(call, 0, 2, 2);
  if (!ey_tflite_has_quantised_input(call, 0))
    return float_product(call, x, FEATURE_WEIGHTS, dynamic);
  ey_tflite_grid_t input = ey_tflite_input_grid(call, 0),
                   memory = ey_tflite_input_grid(call, MEMORY);
  ey_tflite_weights_t weights = ey_tflite_weights(call, FEATURE_WEIGHTS, 0, false);
  ey_node_t *sums = ey_tflite_integer_sums(graph, ey_tflite_dense_product, x, input, &weights);
  float factor = input.scale * ey_tflite_input_grid(call, FEATURE_WEIGHTS).scale / memory.scale;
  ey_expr_t y = ey_fixed_rescale(graph, ey_cast(graph, ey_each(graph, sums), EY_I32), factor);
  return ey_compute(graph, sums->shape, ey_tflite_store(graph, y, memory, EY_TFLITE_LINEAR));
}

// Each filter remembers its last few features, and weighs them over time. A unit adds up `rank`
// filters. LiteRT's integer kernel asks for a ReLU, and then applies none.
static ey_node_t *import_svdf(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { RANK, ACTIVATION, IS_ASYMMETRIC };
  ey_node_t *features = svdf_features(graph, call, ey_tflite_dynamic(call, IS_ASYMMETRIC));
  bool is_integer = ey_dtype_is_integer(features->dtype);
  ey_node_t *weights = ey_tflite_ranked_input(call, TIME_WEIGHTS, 2, 2);
  ey_node_t *memory =
      ey_reshape(graph, ey_tflite_input(call, MEMORY),
                 ey_indices_insert(graph, features->shape, 2, weights->shape.at[1]));
  ey_indices_t none = ey_indices_repeat(graph, 0, 3);
  ey_node_t *parts[] = {
      ey_pad(graph, memory, ey_indices_with(none, 2, ey_int(graph, -1)), none, NULL),
      ey_unsqueeze(graph, features, ey_axis_bit(2))};
  memory = ey_concatenate(graph, parts, 2, 2);
  ey_tflite_update_state(call, MEMORY, memory);
  if (is_integer)
    memory = ey_compute(
        graph, memory->shape,
        ey_tflite_centre(graph, ey_each(graph, memory), ey_tflite_input_grid(call, MEMORY)));
  else
    weights = ey_tflite_real_weights(graph, ey_tflite_weights(call, TIME_WEIGHTS, 0, true));
  ey_index_t units = ey_exact_quotient(graph, features->shape.at[1],
                                       ey_int(graph, ey_tflite_count(call, RANK, 0, "the rank")),
                                       "the filters do not divide by the rank");
  ey_labelled_t operands[] = {{ey_split_axis(graph, memory, 1, units), EY_INTS(0, 1, 2, 3)},
                              {ey_split_axis(graph, weights, 0, units), EY_INTS(1, 2, 3)}};
  ey_node_t *sums = ey_einsum(graph, operands, 2, EY_INTS(0, 1), memory->dtype);
  sums = ey_apply_onto(graph, EY_OP_add, sums, ey_tflite_optional(call, SVDF_BIAS));
  ey_tflite_activation_t activation = ey_tflite_activation(call, ACTIVATION);
  if (!is_integer) return ey_tflite_activated(call, sums, activation);
  ey_tflite_grid_t output = ey_tflite_output_grid(call);
  float factor = ey_tflite_input_grid(call, MEMORY).scale *
                 ey_tflite_input_grid(call, TIME_WEIGHTS).scale / output.scale;
  ey_expr_t y = ey_fixed_rescale(graph, ey_each(graph, sums), factor);
  if (activation == EY_TFLITE_RELU) activation = EY_TFLITE_LINEAR;
  return ey_compute(graph, sums->shape, ey_tflite_store(graph, y, output, activation));
}

const ey_tflite_row_t ey_tflite_recurrent_rows[] = {
    {"BIDIRECTIONAL_SEQUENCE_RNN", import_bidirectional_rnn, EY_TFLITE_BIDIRECTIONAL_RNN_OPTIONS},
    {"RNN", import_rnn, EY_TFLITE_RNN_OPTIONS, false},
    {"SVDF", import_svdf, EY_TFLITE_SVDF_OPTIONS},
    {"UNIDIRECTIONAL_SEQUENCE_RNN", import_rnn, EY_TFLITE_SEQUENCE_RNN_OPTIONS, true},
    {0},
};
