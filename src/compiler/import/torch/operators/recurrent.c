// Recurrent layers and their cells. A layer projects the inputs of all its steps at once, and a
// loop does the rest.
#include "compiler/import/torch/operators/operators.h"

enum { TANH, RELU, GRU, LSTM };
// The states, in the order of the results. Only an LSTM has the second.
enum { HIDDEN, MEMORY, MOST_STATES };

typedef struct {
  ey_graph_t *graph;
  int kind;
  ey_node_t *input_weights, *hidden_weights, *input_bias, *hidden_bias;
  ey_node_t *projection;  // of an LSTM's hidden state, or NULL
} cell_t;

// One of `count` equal parts of the last axis.
static ey_node_t *gate(ey_graph_t *graph, ey_node_t *x, int number, int count) {
  int last = ey_rank_of(x) - 1;
  ey_index_t size = ey_exact_quotient(graph, x->shape.at[last], ey_int(graph, count),
                                      "the weights do not divide into gates");
  return ey_slice(graph, x, last, ey_index_scale(graph, size, number), size);
}

static ey_node_t *product(ey_graph_t *graph, ey_node_t *x, ey_node_t *y) {
  return ey_apply_onto(graph, EY_OP_mul, x, y);
}
static ey_node_t *sum(ey_graph_t *graph, ey_node_t *x, ey_node_t *y) {
  return ey_apply_onto(graph, EY_OP_add, x, y);
}

// The gates are reset, update and new.
static ey_node_t *step_gru(ey_graph_t *graph, ey_node_t *projected, ey_node_t *recurred,
                           ey_node_t *hidden) {
  ey_node_t *opened = ey_apply(graph, ey_sigmoid, sum(graph, recurred, projected));
  ey_node_t *recalled = product(graph, gate(graph, opened, 0, 3), gate(graph, recurred, 2, 3));
  ey_node_t *fresh =
      ey_apply_unary(graph, EY_OP_tanh, sum(graph, recalled, gate(graph, projected, 2, 3)));
  return sum(
      graph, fresh,
      product(graph, gate(graph, opened, 1, 3), ey_apply_onto(graph, EY_OP_sub, hidden, fresh)));
}

// The gates are input, forget, cell and output.
static void step_lstm(const cell_t *cell, ey_node_t *sums, ey_node_t **state) {
  ey_graph_t *graph = cell->graph;
  ey_node_t *added = product(graph, ey_apply(graph, ey_sigmoid, gate(graph, sums, 0, 4)),
                             ey_apply_unary(graph, EY_OP_tanh, gate(graph, sums, 2, 4)));
  state[MEMORY] = sum(
      graph, product(graph, ey_apply(graph, ey_sigmoid, gate(graph, sums, 1, 4)), state[MEMORY]),
      added);
  state[HIDDEN] = product(graph, ey_apply(graph, ey_sigmoid, gate(graph, sums, 3, 4)),
                          ey_apply_unary(graph, EY_OP_tanh, state[MEMORY]));
  if (cell->projection)
    state[HIDDEN] = ey_aten_linear(graph, state[HIDDEN], cell->projection, NULL);
}

static void step(ey_graph_t *graph, const void *context, ey_node_t *projected, ey_node_t **state) {
  const cell_t *cell = context;
  ey_indices_t shape = state[HIDDEN]->shape;
  ey_node_t *recurred =
      ey_aten_linear(graph, state[HIDDEN], cell->hidden_weights, cell->hidden_bias);
  ey_require_rank(graph, recurred, 1, 2, "the hidden state");
  ey_require_shape(graph, projected, recurred->shape, "the projected input");
  ey_node_t *sums = sum(graph, recurred, projected);
  if (cell->kind == LSTM)
    step_lstm(cell, sums, state);
  else if (cell->kind == GRU)
    state[HIDDEN] = step_gru(graph, projected, recurred, state[HIDDEN]);
  else if (cell->kind == RELU)
    state[HIDDEN] = ey_apply(graph, ey_relu, sums);
  else
    state[HIDDEN] = ey_apply_unary(graph, EY_OP_tanh, sums);
  ey_require_shape(graph, state[HIDDEN], shape, "the next hidden state");
}

// Fills in the hidden state, and an LSTM's memory. Gives how many states there are.
static int read_state(ey_aten_call_t *call, ey_node_t **state) {
  ey_aten_values_t given = ey_aten_list(call, "hx");
  ey_require_count(call->graph, given.count, call->variant == LSTM ? 2 : 1, "initial states");
  for (int i = 0; i < given.count; i++)
    state[i] = ey_widened(call->graph, ey_aten_part(call, given.items[i]));
  return given.count;
}

static ey_node_t *import_cell(ey_graph_t *graph, ey_aten_call_t *call) {
  cell_t cell = {graph, call->variant, .hidden_weights = ey_aten_tensor(call, "w_hh"),
                 .hidden_bias = ey_aten_optional(call, "b_hh")};
  ey_node_t *state[MOST_STATES] = {0};
  int count = read_state(call, state);
  step(graph, &cell,
       ey_aten_linear(graph, ey_aten_self(call), ey_aten_tensor(call, "w_ih"),
                      ey_aten_optional(call, "b_ih")),
       state);
  for (int i = 0; i < count; i++) ey_aten_give(call, state[i]);
  return NULL;
}

// `x` is [steps, batch, inputs].
static ey_node_t *run_direction(ey_graph_t *graph, ey_recurrence_t *recurrence, ey_node_t *x) {
  const cell_t *cell = recurrence->context;
  ey_node_t *projected = ey_aten_linear(graph, x, cell->input_weights, cell->input_bias);
  ey_require_rank(graph, projected, 3, 3, "the projected input");
  return ey_recur(graph, recurrence, projected);
}

// Each direction of each layer has two matrices, then any two biases, then any projection.
static cell_t cell_numbered(ey_aten_call_t *call, int number, int64_t cell_count) {
  ey_aten_values_t all = ey_aten_list(call, "params");
  int64_t each = all.count / cell_count, least = ey_aten_flag(call, "has_biases") ? 4 : 2;
  ey_require_count(call->graph, all.count, cell_count * (least + (each > least)), "parameters");
  ey_node_t *own[5] = {0};
  for (int i = 0; i < each; i++)
    own[i < least ? i : 4] = ey_aten_part(call, all.items[number * each + i]);
  return (cell_t){call->graph, call->variant, own[0], own[1], own[2], own[3], own[4]};
}

static ey_node_t *import_layers(ey_graph_t *graph, ey_aten_call_t *call) {
  if (ey_aten_flag(call, "train") && ey_aten_float(call, "dropout") != 0)
    ey_fail(graph, EY_UNIMPLEMENTED, "dropout between layers is not supported; call eval() first");
  ey_node_t *x = ey_aten_self(call), *initial[MOST_STATES] = {0};
  ey_require_rank(graph, x, 3, 3, "the input");
  int batch_axis = !ey_aten_flag(call, "batch_first"),
      directions = 1 + ey_aten_flag(call, "bidirectional");
  int count = read_state(call, initial);
  int64_t cell_count = EY_MAX(ey_aten_int(call, "num_layers"), 1) * directions;
  for (int i = 0; i < count; i++) {
    ey_require_rank(graph, initial[i], 3, 3, "an initial state");
    ey_require_equal(graph, initial[i]->shape.at[0], ey_int(graph, cell_count),
                     "the initial states do not fit the layers");
  }
  x = ey_move_axis(graph, x, batch_axis, 1);
  // PyTorch 2.11 traces an LSTM's last states with one dimension more than they have.
  if (call->declared.count > 1 && call->declared.items[1].shape.count > 3)
    call->table->has_wrong_shapes = true;
  ey_nodes_t finals[MOST_STATES] = {0};
  ey_node_t *outputs[2];
  for (int number = 0; number < cell_count; number++) {
    cell_t cell = cell_numbered(call, number, cell_count);
    ey_recurrence_t layer = {step, &cell, count, .runs_backward = number % directions};
    for (int i = 0; i < count; i++)
      layer.states[i] = ey_take(graph, initial[i], 0, ey_int(graph, number));
    outputs[number % directions] = run_direction(graph, &layer, x);
    for (int i = 0; i < count; i++) EY_PUSH(graph->arena, finals[i], layer.states[i]);
    if (number % directions == directions - 1) x = ey_concatenate(graph, outputs, directions, 2);
  }
  for (int i = 0; i < count; i++)
    ey_aten_give(call, ey_stack(graph, finals[i].items, finals[i].count, 0));
  return ey_move_axis(graph, x, 1, batch_axis);
}

#define LAYERS "input hx params has_biases num_layers dropout train bidirectional batch_first"
#define CELL "input hx w_ih w_hh b_ih b_hh"

const ey_aten_row_t ey_aten_recurrent_rows[] = {
    {"lstm.input", LAYERS, import_layers, 0, LSTM},
    {"gru.input", LAYERS, import_layers, 0, GRU},
    {"rnn_tanh.input", LAYERS, import_layers, 0, TANH},
    {"rnn_relu.input", LAYERS, import_layers, 0, RELU},
    {"lstm_cell", CELL, import_cell, 0, LSTM},
    {"gru_cell", CELL, import_cell, 0, GRU},
    {"rnn_tanh_cell", CELL, import_cell, 0, TANH},
    {"rnn_relu_cell", CELL, import_cell, 0, RELU},
    {0},
};
