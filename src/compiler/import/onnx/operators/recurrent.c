// RNN, GRU and LSTM. The inputs of all steps are projected at once, and a loop does the rest.
#include <math.h>

#include "compiler/import/onnx/operators/operators.h"
#include "compiler/ops/loops.h"

// A row's variant is the number of gates.
enum { RNN = 1, GRU = 3, LSTM = 4 };
enum { X, WEIGHTS, RECURRENCE, BIAS, LENGTHS, INITIAL_HIDDEN, INITIAL_CELL, PEEPHOLES };
// DynamicQuantizeLSTM has a scale and then a zero point for each of its two integer matrices.
enum { WEIGHTS_SCALE = PEEPHOLES + 1, RECURRENCE_SCALE = WEIGHTS_SCALE + 2 };
// What the loop carries, in the order of the outputs.
enum { HISTORY, HIDDEN, CELL, CARRIED_COUNT };

// Weights of [inputs, gates * size]. If they are integers, they have a scale.
typedef struct {
  ey_node_t *values, *scale, *zero_point;
} matrix_t;

// One direction of a layer.
typedef struct {
  ey_graph_t *graph;
  ey_onnx_call_t *call;
  int direction;
  ey_index_t size;
  ey_onnx_activation_t activations[3];
  matrix_t recurrence;
  ey_node_t *recurrent_bias;  // or NULL
  ey_node_t *peepholes;       // or NULL
} cell_t;

static double next_parameter(ey_onnx_call_t *call, const char *name, int *used) {
  const ey_onnx_attribute_t *list = ey_onnx_attribute(call, name);
  return list && *used < list->floats.count ? list->floats.items[(*used)++] : NAN;
}

// The lists of alphas and betas have entries only for the functions that take them.
static void read_activations(cell_t *cell) {
  ey_onnx_call_t *call = cell->call;
  const ey_onnx_attribute_t *names = ey_onnx_attribute(call, "activations");
  int count = call->variant == RNN ? 1 : call->variant - 1, alphas = 0, betas = 0;
  for (int i = 0; i < count * (cell->direction + 1); i++) {
    const char *name = count > 1 && i % count == 0 ? "Sigmoid" : "Tanh";
    if (names && i < names->strings.count) name = names->strings.items[i];
    int arity = ey_onnx_activation_arity(cell->graph, name);
    ey_onnx_activation_t *activation = &cell->activations[i % count];
    activation->name = name;
    activation->alpha = arity > 0 ? next_parameter(call, "activation_alpha", &alphas) : NAN;
    activation->beta = arity > 1 ? next_parameter(call, "activation_beta", &betas) : NAN;
  }
}

static ey_node_t *activate(const cell_t *cell, int function, ey_node_t *x) {
  ey_graph_t *graph = cell->graph;
  return ey_compute(graph, x->shape,
                    ey_onnx_activate(graph, cell->activations[function], ey_each(graph, x)));
}

static ey_node_t *clip_and_activate(const cell_t *cell, int function, ey_node_t *x) {
  ey_graph_t *graph = cell->graph;
  double limit = ey_onnx_float(cell->call, "clip", INFINITY);
  if (isfinite(limit))
    x = ey_compute(graph, x->shape, ey_clamp_between(graph, ey_each(graph, x), -limit, limit));
  return activate(cell, function, x);
}

// `count` gates' part of the last axis. NULL stays NULL.
static ey_node_t *gates(const cell_t *cell, ey_node_t *x, int first, int count) {
  if (!x) return NULL;
  return ey_slice(cell->graph, x, ey_rank_of(x) - 1, ey_index_scale(cell->graph, cell->size, first),
                  ey_index_scale(cell->graph, cell->size, count));
}

static ey_node_t *sum(const cell_t *cell, ey_node_t *x, ey_node_t *y) {
  return ey_apply_onto(cell->graph, EY_OP_add, x, y);
}

static ey_node_t *product(const cell_t *cell, ey_node_t *x, ey_node_t *y) {
  return ey_apply_onto(cell->graph, EY_OP_mul, x, y);
}

static ey_node_t *complement(const cell_t *cell, ey_node_t *x) {
  return ey_compute(cell->graph, x->shape, ey_one_minus(cell->graph, ey_each(cell->graph, x)));
}

static ey_node_t *multiply(const cell_t *cell, ey_node_t *x, matrix_t matrix) {
  if (!matrix.scale) return ey_matmul(cell->graph, x, matrix.values);
  return ey_onnx_dynamic_product(cell->call, x, matrix.values, matrix.scale, matrix.zero_point);
}

static ey_node_t *recur(const cell_t *cell, ey_node_t *hidden, int first, int count) {
  matrix_t part = cell->recurrence;  // only a GRU takes some of the gates, and it has no scale
  part.values = gates(cell, part.values, first, count);
  ey_node_t *y = multiply(cell, hidden, part);
  return sum(cell, y, gates(cell, cell->recurrent_bias, first, count));
}

static ey_node_t *step_gru(const cell_t *cell, ey_node_t *projected, ey_node_t *hidden) {
  bool is_reset_late = ey_onnx_int(cell->call, "linear_before_reset", 0);
  ey_node_t *recurred = recur(cell, hidden, 0, is_reset_late ? 3 : 2);
  ey_node_t *opened = clip_and_activate(
      cell, 0, sum(cell, gates(cell, recurred, 0, 2), gates(cell, projected, 0, 2)));
  ey_node_t *update = gates(cell, opened, 0, 1), *reset = gates(cell, opened, 1, 1);
  ey_node_t *recalled = is_reset_late ? product(cell, reset, gates(cell, recurred, 2, 1))
                                      : recur(cell, product(cell, reset, hidden), 2, 1);
  ey_node_t *fresh = clip_and_activate(cell, 1, sum(cell, recalled, gates(cell, projected, 2, 1)));
  ey_node_t *kept = product(cell, update, hidden);
  return sum(cell, product(cell, complement(cell, update), fresh), kept);
}

static ey_node_t *lstm_gate(const cell_t *cell, ey_node_t *sums, int gate, ey_node_t *memory) {
  ey_node_t *x = gates(cell, sums, gate, 1);
  if (cell->peepholes)
    x = sum(cell, x, product(cell, memory, gates(cell, cell->peepholes, gate, 1)));
  return clip_and_activate(cell, 0, x);
}

static void step_lstm(const cell_t *cell, ey_node_t *projected, ey_node_t **state) {
  enum { INPUT, OUTPUT, FORGET, CANDIDATE };
  ey_node_t *sums = sum(cell, recur(cell, state[HIDDEN], 0, LSTM), projected);
  ey_node_t *input = lstm_gate(cell, sums, INPUT, state[CELL]);
  ey_node_t *forget = ey_onnx_int(cell->call, "input_forget", 0)
                          ? complement(cell, input)
                          : lstm_gate(cell, sums, FORGET, state[CELL]);
  ey_node_t *added =
      product(cell, input, clip_and_activate(cell, 1, gates(cell, sums, CANDIDATE, 1)));
  state[CELL] = sum(cell, product(cell, forget, state[CELL]), added);
  ey_node_t *output = lstm_gate(cell, sums, OUTPUT, state[CELL]);
  state[HIDDEN] = product(cell, output, activate(cell, 2, state[CELL]));
}

static void step(const cell_t *cell, ey_node_t *projected, ey_node_t **state) {
  if (cell->call->variant == LSTM)
    step_lstm(cell, projected, state);
  else if (cell->call->variant == GRU)
    state[HIDDEN] = step_gru(cell, projected, state[HIDDEN]);
  else
    state[HIDDEN] =
        clip_and_activate(cell, 0, sum(cell, recur(cell, state[HIDDEN], 0, 1), projected));
}

static int direction_count(ey_onnx_call_t *call) {
  return ey_onnx_choice(call, "direction", "forward|reverse|bidirectional") == 2 ? 2 : 1;
}

// This direction's part of an input whose other sizes are `shape`; NULL if it is left out.
static ey_node_t *own_part(const cell_t *cell, int position, ey_indices_t shape) {
  ey_graph_t *graph = cell->graph;
  ey_node_t *x = ey_onnx_optional(cell->call, position);
  if (!x) return NULL;
  bool is_state = position == INITIAL_HIDDEN || position == INITIAL_CELL;
  int axis = is_state && ey_onnx_int(cell->call, "layout", 0);
  ey_indices_t whole =
      ey_indices_insert(graph, shape, axis, ey_int(graph, direction_count(cell->call)));
  ey_require_shape(graph, x, whole, ey_arena_format(graph->arena, "input %d", position));
  return ey_reshape(graph, ey_take(graph, x, axis, ey_int(graph, cell->direction)), shape);
}

static bool is_quantised(const ey_onnx_call_t *call) { return *call->node->domain; }

// One number for the whole matrix, or one for each column.
static ey_node_t *quantisation_parameter(const cell_t *cell, int position, ey_index_t width) {
  bool is_single = ey_rank_of(ey_onnx_ranked_input(cell->call, position, 1, 2)) == 1;
  return own_part(cell, position, is_single ? EY_NO_INDICES : EY_INDICES(width));
}

static matrix_t read_matrix(const cell_t *cell, int position, int scale, ey_index_t depth,
                            ey_index_t width) {
  if (!is_quantised(cell->call))
    return (matrix_t){
        ey_transpose(cell->graph, own_part(cell, position, EY_INDICES(width, depth)))};
  return (matrix_t){own_part(cell, position, EY_INDICES(depth, width)),
                    quantisation_parameter(cell, scale, width),
                    quantisation_parameter(cell, scale + 1, width)};
}

// Reads the weights, and returns what the inputs [steps, batch, width] add to the gates.
static ey_node_t *prepare(cell_t *cell, ey_node_t *x) {
  ey_graph_t *graph = cell->graph;
  int count = cell->call->variant;
  ey_index_t width = ey_index_scale(graph, cell->size, count);
  ey_node_t *bias = own_part(cell, BIAS, EY_INDICES(ey_index_scale(graph, width, 2)));
  read_activations(cell);
  cell->recurrence = read_matrix(cell, RECURRENCE, RECURRENCE_SCALE, cell->size, width);
  cell->recurrent_bias = gates(cell, bias, count, count);
  cell->peepholes = own_part(cell, PEEPHOLES, EY_INDICES(ey_index_scale(graph, cell->size, 3)));
  // The weights keep their own size, and so stay constant, where the input's is symbolic.
  ey_index_t depth =
      ey_onnx_ranked_input(cell->call, WEIGHTS, 3, 3)->shape.at[is_quantised(cell->call) ? 1 : 2];
  matrix_t weights = read_matrix(cell, WEIGHTS, WEIGHTS_SCALE, depth, width);
  return sum(cell, multiply(cell, x, weights), gates(cell, bias, 0, count));
}

// Past its own length, a sequence keeps its state and outputs zeros.
static void advance(const cell_t *cell, ey_node_t *projected, ey_index_t time, ey_node_t **state) {
  ey_graph_t *graph = cell->graph;
  ey_node_t *next[CARRIED_COUNT] = {NULL, state[HIDDEN], state[CELL]};
  step(cell, ey_take(graph, projected, 0, time), next);
  ey_node_t *output = next[HIDDEN], *lengths = ey_onnx_optional(cell->call, LENGTHS);
  if (lengths) {
    ey_require_shape(graph, lengths, EY_INDICES(output->shape.at[0]), "the lengths");
    ey_node_t *now = ey_scalar(graph, ey_index_as(graph, time, lengths->dtype));
    lengths = ey_reshape(graph, lengths, EY_INDICES(output->shape.at[0], ey_int(graph, 1)));
    ey_node_t *is_live = ey_apply_binary(graph, EY_OP_lt, now, lengths);
    output = ey_where(graph, is_live, output, ey_zeros(graph, output->dtype, EY_NO_INDICES));
    for (int i = HIDDEN; i <= CELL; i++) next[i] = ey_where(graph, is_live, next[i], state[i]);
  }
  ey_indices_t row = ey_indices_with(ey_indices_repeat(graph, 0, 3), 0, time);
  if (ey_onnx_wants(cell->call, HISTORY))
    state[HISTORY] =
        ey_overwrite(graph, state[HISTORY], ey_unsqueeze(graph, output, ey_axis_bit(0)), row);
  for (int i = HIDDEN; i <= CELL; i++) state[i] = next[i];
}

static void run_direction(cell_t *cell, ey_node_t *x, ey_node_t **state) {
  ey_graph_t *graph = cell->graph;
  ey_node_t *projected = prepare(cell, x);
  ey_index_t steps = x->shape.at[0];
  ey_indices_t shape = EY_INDICES(x->shape.at[1], cell->size);
  ey_index_t recorded = ey_onnx_wants(cell->call, HISTORY) ? steps : ey_int(graph, 1);
  state[HISTORY] = ey_zeros(graph, projected->dtype, ey_indices_insert(graph, shape, 0, recorded));
  for (int i = HIDDEN; i <= CELL; i++) {
    ey_node_t *initial = own_part(cell, INITIAL_HIDDEN + i - HIDDEN, shape);
    state[i] = initial ? ey_widened(graph, initial) : ey_zeros(graph, projected->dtype, shape);
  }
  if (ey_is_int(steps, 1)) {
    advance(cell, projected, ey_int(graph, 0), state);
    return;
  }
  bool is_reversed = cell->direction ||
                     ey_onnx_choice(cell->call, "direction", "forward|reverse|bidirectional") == 1;
  ey_loop_t loop = ey_loop_begin(graph, steps, state, CARRIED_COUNT);
  ey_index_t from_end = ey_index_sub(graph, ey_index_offset(graph, steps, -1), loop.step);
  advance(cell, projected, is_reversed ? from_end : loop.step, state);
  ey_loop_end(graph, &loop, state);
}

// Whether each sequence has any steps. One without ends in zeros, and not in its initial state, as
// in ONNX Runtime.
static ey_node_t *nonempty_sequences(ey_graph_t *graph, ey_onnx_call_t *call, ey_index_t steps) {
  ey_node_t *lengths = ey_onnx_optional(call, LENGTHS);
  if (!lengths) return ey_scalar(graph, ey_at_most(graph, ey_int(graph, 1), steps));
  ey_expr_t length = ey_cast(graph, ey_each(graph, lengths), EY_I64);
  ey_check(graph, lengths->shape,
           ey_and(graph, ey_not(graph, ey_is_negative(graph, length)),
                  ey_le(graph, length, ey_from_index(graph, steps))),
           "a sequence's length is negative, or more than the input's steps");
  return ey_along_axis(graph, ey_convert(graph, lengths, EY_BOOL), 0, 2);
}

static ey_node_t *import_recurrent(ey_graph_t *graph, ey_onnx_call_t *call) {
  bool is_batch_first = ey_onnx_int(call, "layout", 0);
  ey_node_t *x = ey_move_axis(graph, ey_onnx_ranked_input(call, X, 3, 3), is_batch_first, 0);
  ey_onnx_ranked_input(call, WEIGHTS, 3, 3);
  ey_index_t size =
      ey_onnx_ranked_input(call, RECURRENCE, 3, 3)->shape.at[is_quantised(call) ? 1 : 2];
  ey_node_t *results[CARRIED_COUNT][2],
      *has_steps = nonempty_sequences(graph, call, x->shape.at[0]);
  int count = direction_count(call);
  for (int direction = 0; direction < count; direction++) {
    ey_node_t *state[CARRIED_COUNT];
    run_direction(&(cell_t){graph, call, direction, size}, x, state);
    ey_node_t *zero = ey_zeros(graph, state[HIDDEN]->dtype, EY_NO_INDICES);
    for (int i = HIDDEN; i <= CELL; i++) state[i] = ey_where(graph, has_steps, state[i], zero);
    for (int i = 0; i < CARRIED_COUNT; i++)
      results[i][direction] = ey_convert(graph, state[i], x->dtype);
  }
  for (int i = 0; i < CARRIED_COUNT; i++) {
    int axis = i == HISTORY;
    ey_node_t *y = ey_stack(graph, results[i], count, axis);
    ey_onnx_set_output(call, i, is_batch_first ? ey_move_axis(graph, y, axis + 1, 0) : y);
  }
  return NULL;
}

const ey_onnx_operator_t ey_onnx_recurrent_operators[] = {
    {"GRU", import_recurrent, GRU},
    {"LSTM", import_recurrent, LSTM},
    {"RNN", import_recurrent, RNN},
    {"com.microsoft.DynamicQuantizeLSTM", import_recurrent, LSTM},
    {0},
};
