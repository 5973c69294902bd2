#include "compiler/import/tflite/operators/lstm.h"

#include "compiler/import/tflite/operators/operators.h"
#include "compiler/ops/reductions.h"

ey_tflite_weights_t ey_lstm_stacked_weights(const ey_lstm_t *lstm, int position) {
  ey_tflite_call_t *call = lstm->call;
  ey_graph_t *graph = call->graph;
  ey_nodes_t parts = {0};
  EY_LIST(float) scales = {0};
  for (int gate = lstm->first_gate; gate < EY_LSTM_GATES; gate++) {
    ey_tflite_weights_t part =
        ey_tflite_weights(call, position + gate, 0, !ey_tflite_has_quantised_input(call, 0));
    ey_require_equal(graph, part.stored->shape.at[0], lstm->cells, "the gates differ in size");
    if (part.zero_points || (part.scale_count && !part.stored->is_constant))
      ey_fail(graph, EY_UNIMPLEMENTED, "quantised weights must be constants with no zero point");
    EY_PUSH(graph->arena, parts, part.stored);
    for (int64_t i = 0; part.scale_count && i < lstm->cells->constant; i++)
      EY_PUSH(graph->arena, scales, part.scales[part.scale_count > 1 ? i : 0]);
  }
  ey_node_t *stacked = ey_concatenate(graph, parts.items, parts.count, 0);
  if (scales.count && !ey_is_int(stacked->shape.at[0], scales.count))
    ey_fail(graph, EY_INVALID_ARGUMENT, "only some of the gates' weights are quantised");
  return (ey_tflite_weights_t){stacked, .scale_count = scales.count, .scales = scales.items};
}

ey_node_t *ey_lstm_stacked_biases(const ey_lstm_t *lstm) {
  if (lstm->normalisers) return NULL;
  ey_node_t *parts[EY_LSTM_GATES];
  for (int gate = lstm->first_gate; gate < EY_LSTM_GATES; gate++)
    parts[gate] = ey_tflite_ranked_input(lstm->call, lstm->first + EY_LSTM_BIASES + gate, 1, 1);
  return ey_concatenate(lstm->call->graph, parts + lstm->first_gate,
                        EY_LSTM_GATES - (int)lstm->first_gate, 0);
}

ey_node_t *ey_lstm_gate_part(const ey_lstm_t *lstm, ey_node_t *stacked, ey_lstm_gate_t gate) {
  ey_graph_t *graph = lstm->call->graph;
  return ey_slice(graph, stacked, 1, ey_index_scale(graph, lstm->cells, gate - lstm->first_gate),
                  lstm->cells);
}

int ey_lstm_peephole(const ey_lstm_t *lstm, ey_lstm_gate_t gate) {
  int position = lstm->first + EY_LSTM_PEEPHOLES + (int)EY_MIN(gate, EY_LSTM_CELL);
  return gate != EY_LSTM_CELL && ey_tflite_optional(lstm->call, position) ? position : 0;
}

static ey_node_t *float_product(const ey_lstm_t *lstm, ey_node_t *x, ey_tflite_weights_t weights) {
  return ey_tflite_float_sums(lstm->call->graph, ey_tflite_dense_product, x, &weights,
                              lstm->dynamic, ey_rank_of(x) - 1);
}

static ey_node_t *float_inputs(ey_graph_t *graph, const ey_lstm_t *lstm, ey_node_t *x) {
  ey_node_t *sums = float_product(lstm, x, ey_lstm_stacked_weights(lstm, lstm->first));
  sums = ey_apply_onto(graph, EY_OP_add, sums, ey_lstm_stacked_biases(lstm));
  if (!lstm->second_weights) return sums;
  x = ey_tflite_time_first(lstm->call, lstm->second_input, lstm->is_time_major);
  return ey_apply_onto(graph, EY_OP_add, sums,
                       float_product(lstm, x, ey_lstm_stacked_weights(lstm, lstm->second_weights)));
}

static ey_expr_t float_gate(ey_graph_t *graph, const ey_lstm_t *lstm, ey_node_t *sums,
                            ey_node_t *cell, ey_lstm_gate_t gate) {
  ey_tflite_call_t *call = lstm->call;
  ey_node_t *x = ey_lstm_gate_part(lstm, sums, gate);
  int peephole = ey_lstm_peephole(lstm, gate);
  if (peephole) {
    ey_node_t *weights = ey_tflite_real_weights(graph, ey_tflite_weights(call, peephole, 0, true));
    x = ey_apply_onto(graph, EY_OP_add, x, ey_apply_onto(graph, EY_OP_mul, cell, weights));
  }
  if (lstm->normalisers) {
    x = ey_standardise(graph, x, ey_axis_bit(1), 1e-8).result;
    x = ey_apply_onto(graph, EY_OP_mul, x, ey_tflite_input(call, lstm->normalisers + (int)gate));
    x = ey_apply_onto(graph, EY_OP_add, x,
                      ey_tflite_input(call, lstm->first + EY_LSTM_BIASES + (int)gate));
  }
  ey_expr_t y = ey_each_in(graph, x, cell->shape);
  return gate == EY_LSTM_CELL ? ey_tflite_activate(graph, y, lstm->activation)
                              : ey_sigmoid(graph, y);
}

static ey_node_t *clipped(ey_graph_t *graph, ey_indices_t shape, ey_expr_t x, float limit) {
  return ey_compute(graph, shape, limit > 0 ? ey_clamp_between(graph, x, -limit, limit) : x);
}

// A diagonal matrix of recurrent weights is stored as a vector.
static ey_node_t *recurrent_sums(ey_graph_t *graph, const ey_lstm_t *lstm, ey_node_t *output) {
  if (!lstm->is_diagonal) return float_product(lstm, output, lstm->recurrent);
  ey_indices_t repeats =
      EY_INDICES(ey_int(graph, 1), ey_int(graph, EY_LSTM_GATES - lstm->first_gate));
  return ey_apply_onto(graph, EY_OP_mul, ey_tile(graph, output, repeats),
                       ey_tflite_real_weights(graph, lstm->recurrent));
}

static void advance_floats(ey_graph_t *graph, const void *context, ey_node_t *input,
                           ey_node_t **states) {
  const ey_lstm_t *lstm = context;
  ey_tflite_call_t *call = lstm->call;
  ey_node_t *sums = ey_apply_onto(graph, EY_OP_add, recurrent_sums(graph, lstm, states[0]), input);
  ey_node_t *cell = states[1];
  ey_expr_t kept = float_gate(graph, lstm, sums, cell, EY_LSTM_FORGET);
  ey_expr_t taken = lstm->first_gate ? ey_one_minus(graph, kept)
                                     : float_gate(graph, lstm, sums, cell, EY_LSTM_INPUT);
  taken = ey_mul(graph, taken, float_gate(graph, lstm, sums, cell, EY_LSTM_CELL));
  states[1] = cell =
      clipped(graph, cell->shape, ey_add(graph, ey_mul(graph, kept, ey_each(graph, cell)), taken),
              lstm->cell_clip);
  ey_expr_t shown = ey_tflite_activate(graph, ey_each(graph, cell), lstm->activation);
  states[0] = ey_compute(graph, cell->shape,
                         ey_mul(graph, shown, float_gate(graph, lstm, sums, cell, EY_LSTM_OUTPUT)));
  int projection = lstm->first + EY_LSTM_PROJECTION;
  if (!ey_tflite_optional(call, projection)) return;
  ey_node_t *y = float_product(lstm, states[0], ey_tflite_weights(call, projection, 0, true));
  y = ey_apply_onto(graph, EY_OP_add, y,
                    ey_tflite_optional(call, lstm->first + EY_LSTM_PROJECTION_BIAS));
  states[0] = clipped(graph, y->shape, ey_each(graph, y), lstm->projection_clip);
}

static ey_node_t *run_lstm(ey_graph_t *graph, ey_lstm_t *lstm) {
  ey_tflite_call_t *call = lstm->call;
  lstm->first_gate = ey_tflite_optional(call, lstm->first) ? EY_LSTM_INPUT : EY_LSTM_FORGET;
  lstm->cells = ey_tflite_ranked_input(call, lstm->first + EY_LSTM_OUTPUT, 2, 2)->shape.at[0];
  if (!ey_tflite_optional(call, lstm->normalisers + EY_LSTM_FORGET)) lstm->normalisers = 0;
  lstm->recurrent = ey_lstm_stacked_weights(lstm, lstm->first + EY_LSTM_RECURRENT_WEIGHTS);
  ey_node_t *x = ey_tflite_time_first(call, lstm->input, lstm->is_time_major);
  bool is_integer = ey_tflite_has_quantised_input(call, lstm->input);
  ey_node_t *inputs = (is_integer ? ey_lstm_integer_inputs : float_inputs)(graph, lstm, x);
  int projection = lstm->first + EY_LSTM_PROJECTION;
  ey_index_t units = ey_tflite_optional(call, projection)
                         ? ey_tflite_ranked_input(call, projection, 2, 2)->shape.at[0]
                         : lstm->cells;
  ey_recurrence_t recurrence = {
      is_integer ? ey_lstm_advance_integers : advance_floats,
      lstm,
      2,
      {ey_tflite_state_input(call, lstm->output_state, x->shape.at[1], units),
       ey_tflite_state_input(call, lstm->output_state + 1, x->shape.at[1], lstm->cells)},
      lstm->runs_backward};
  ey_node_t *y = ey_recur(graph, &recurrence, inputs);
  for (int i = 0; i < 2; i++)
    ey_tflite_update_state(call, lstm->output_state + i, recurrence.states[i]);
  return ey_tflite_like_input(call, y, lstm->is_time_major);
}

// All three operators' options begin alike.
static ey_lstm_t read_lstm(ey_tflite_call_t *call, int asymmetric_field) {
  enum { ACTIVATION, CELL_CLIP, PROJECTION_CLIP };
  return (ey_lstm_t){call,
                     .first = 1,
                     .output_state = 18,
                     .normalisers = 20,
                     .activation = ey_tflite_activation(call, ACTIVATION),
                     .cell_clip = ey_tflite_float(call, CELL_CLIP),
                     .projection_clip = ey_tflite_float(call, PROJECTION_CLIP),
                     .dynamic = ey_tflite_dynamic(call, asymmetric_field)};
}

static ey_node_t *import_step(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { IS_BASIC = 3, IS_ASYMMETRIC };
  if (ey_tflite_byte(call, IS_BASIC))
    ey_fail(graph, EY_UNIMPLEMENTED, "the BASIC kernel is not supported, only the FULL one");
  ey_lstm_t lstm = read_lstm(call, IS_ASYMMETRIC);
  lstm.is_time_major = true;
  return run_lstm(graph, &lstm);
}

static ey_node_t *import_sequence(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { IS_TIME_MAJOR = 3, IS_ASYMMETRIC, IS_DIAGONAL };
  ey_lstm_t lstm = read_lstm(call, IS_ASYMMETRIC);
  lstm.is_time_major = ey_tflite_byte(call, IS_TIME_MAJOR);
  ey_tflite_ignore(call, IS_DIAGONAL);
  lstm.is_diagonal =
      ey_rank_of(ey_tflite_input(call, 1 + EY_LSTM_RECURRENT_WEIGHTS + EY_LSTM_OUTPUT)) == 1;
  return run_lstm(graph, &lstm);
}

// A second input that has no weights of its own is the backward direction's input.
static ey_node_t *import_bidirectional(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { MERGES = 3, IS_TIME_MAJOR, IS_ASYMMETRIC };
  enum { OPERANDS = 17, STATES = 35, SECOND_INPUT = 39, SECOND_WEIGHTS };
  bool has_weights = ey_tflite_optional(call, SECOND_WEIGHTS + EY_LSTM_FORGET);
  bool feeds_backward = !has_weights && ey_tflite_optional(call, SECOND_INPUT);
  ey_node_t *outputs[2];
  for (int i = 0; i < 2; i++) {
    ey_lstm_t lstm = read_lstm(call, IS_ASYMMETRIC);
    lstm.input = i && feeds_backward ? SECOND_INPUT : 0;
    lstm.first += i * OPERANDS;
    lstm.output_state = STATES + 2 * i;
    lstm.normalisers = 0;
    lstm.second_input = SECOND_INPUT;
    lstm.second_weights = has_weights ? SECOND_WEIGHTS + i * EY_LSTM_GATES : 0;
    lstm.is_time_major =
        ey_flat_integer(ey_tflite_options(call, IS_TIME_MAJOR), IS_TIME_MAJOR, EY_U8, true);
    lstm.runs_backward = i;
    outputs[i] = run_lstm(graph, &lstm);
  }
  ey_tflite_set_both_directions(call, outputs, ey_tflite_byte(call, MERGES));
  return NULL;
}

const ey_tflite_row_t ey_tflite_lstm_rows[] = {
    {"BIDIRECTIONAL_SEQUENCE_LSTM", import_bidirectional, EY_TFLITE_BIDIRECTIONAL_LSTM_OPTIONS},
    {"LSTM", import_step, EY_TFLITE_LSTM_OPTIONS},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", import_sequence, EY_TFLITE_SEQUENCE_LSTM_OPTIONS},
    {0},
};
