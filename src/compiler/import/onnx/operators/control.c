// If, Loop and Scan.
#include "compiler/fold/evaluate.h"
#include "compiler/import/onnx/iteration.h"
#include "compiler/import/onnx/operators/operators.h"

static void set_outputs(ey_onnx_call_t *call, ey_onnx_values_t values) {
  for (int i = 0; i < values.count; i++) ey_onnx_set_value(call, i, values.items[i]);
}

static ey_onnx_values_t import_branch(ey_onnx_call_t *call, bool is_then) {
  return ey_onnx_import_subgraph(
      call, ey_onnx_subgraph(call, is_then ? "then_branch" : "else_branch"), (ey_onnx_values_t){0});
}

typedef struct {
  ey_onnx_call_t *call;
  bool is_then;
  ey_region_t *region;  // NULL if the branch cannot be taken
  ey_onnx_values_t values;
} branch_t;

static void import_branch_region(void *context) {
  branch_t *branch = context;
  ey_region_t *region = ey_region_begin(branch->call->graph);
  branch->values = import_branch(branch->call, branch->is_then);
  branch->region = region;
}

static void free_failure(void *status) { ey_status_free(*(ey_status_t *)status); }

// Exporters guard operators with tests of the very sizes that would make them invalid. So a branch
// whose sizes cannot work is no error until it is taken.
static void try_branch(ey_graph_t *graph, branch_t *branch, bool may_fail) {
  ey_graph_t before = *graph;
  ey_status_t *failure = EY_NEW(graph->arena, ey_status_t);
  ey_arena_defer(graph->arena, free_failure, failure);
  ey_status_t status = ey_arena_run(graph->arena, import_branch_region, branch);
  if (!may_fail || ey_status_code(status) != EY_INVALID_ARGUMENT)
    ey_arena_check(graph->arena, status);
  graph->region = before.region;
  graph->location = before.location;
  graph->origin = before.origin;
  graph->error_context = before.error_context;
  if (!status) return;
  *failure = status;
  ey_warn(branch->call->importer->options, "a call that takes this branch will fail: %s",
          ey_status_message(status));
}

static bool are_equal_lists(const ey_onnx_value_t *first, const ey_onnx_value_t *second) {
  bool is_listed = first->kind == EY_ONNX_LIST || first->kind == EY_ONNX_NOTHING;
  return is_listed && first->kind == second->kind && first->items.count == second->items.count;
}

// The tensors that stand for one of a branch's outputs, given the other branch's.
static ey_nodes_t tensors_of(ey_graph_t *graph, const ey_onnx_value_t *value,
                             const ey_onnx_value_t *other) {
  if (are_equal_lists(value, other)) return value->items;
  ey_onnx_parts_t parts = ey_onnx_parts_of(graph, value);
  if (!parts.contents && parts.length)
    parts.contents = ey_onnx_no_rows_like(graph, ey_onnx_parts_of(graph, other).contents);
  if (!parts.contents || (value->kind == EY_ONNX_TENSOR) != (other->kind == EY_ONNX_TENSOR))
    ey_fail(graph, EY_UNIMPLEMENTED, "the branches give %s and %s",
            ey_onnx_value_text(graph, value), ey_onnx_value_text(graph, other));
  ey_nodes_t tensors = {0};
  EY_PUSH(graph->arena, tensors, parts.contents);
  if (parts.length) EY_PUSH(graph->arena, tensors, parts.length);
  return tensors;
}

static void close_branch(ey_graph_t *graph, const branch_t *branch, const branch_t *other) {
  graph->region = branch->region;
  ey_nodes_t results = {0};
  for (int i = 0; i < branch->values.count; i++) {
    ey_nodes_t tensors = tensors_of(graph, branch->values.items[i], other->values.items[i]);
    EY_PUSH_ALL(graph->arena, results, tensors);
  }
  ey_region_end(graph, results.items, results.count);
}

static void require_same_rank(ey_graph_t *graph, ey_node_t *condition, const ey_onnx_value_t *first,
                              const ey_onnx_value_t *second) {
  if (!first->tensor || !second->tensor || ey_rank_of(first->tensor) == ey_rank_of(second->tensor))
    return;
  ey_fail(graph, EY_UNIMPLEMENTED,
          "the branches give %s and %s, so the condition decides a rank and must be known while "
          "compiling; make it a constant with%s",
          ey_onnx_value_text(graph, first), ey_onnx_value_text(graph, second),
          ey_onnx_suggest_bindings(graph, condition));
}

// Whether a list's items are sure to differ in shape, so that they cannot be stacked.
static bool is_ragged(const ey_onnx_value_t *list) {
  for (int i = 1; i < list->items.count; i++) {
    ey_indices_t first = list->items.items[0]->shape, other = list->items.items[i]->shape;
    if (first.count != other.count) return true;
    for (int axis = 0; axis < first.count; axis++)
      if (first.at[axis]->high < other.at[axis]->low || other.at[axis]->high < first.at[axis]->low)
        return true;
  }
  return false;
}

static void require_stackable(ey_graph_t *graph, ey_node_t *condition, const ey_onnx_value_t *first,
                              const ey_onnx_value_t *second) {
  if (are_equal_lists(first, second) || !(is_ragged(first) || is_ragged(second))) return;
  ey_fail(graph, EY_UNIMPLEMENTED,
          "the condition decides the length of a sequence whose items differ in shape, so it must "
          "be known while compiling; make it a constant with%s",
          ey_onnx_suggest_bindings(graph, condition));
}

static void join_branches(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *condition,
                          const branch_t *then, const branch_t *otherwise) {
  ey_onnx_require_length(call, "the else branch's list of outputs", otherwise->values.count,
                         then->values.count);
  for (int i = 0; i < then->values.count; i++) {
    require_same_rank(graph, condition, then->values.items[i], otherwise->values.items[i]);
    require_stackable(graph, condition, then->values.items[i], otherwise->values.items[i]);
  }
  close_branch(graph, then, otherwise);
  close_branch(graph, otherwise, then);
  ey_node_t *node = ey_if(graph, condition, then->region, otherwise->region);
  for (int i = 0, position = 0; i < then->values.count; i++) {
    const ey_onnx_value_t *model = then->values.items[i];
    if (!are_equal_lists(model, otherwise->values.items[i])) {
      ey_onnx_parts_t parts = {ey_result(graph, node, position++)};
      if (model->kind != EY_ONNX_TENSOR) parts.length = ey_result(graph, node, position++);
      ey_onnx_set_value(call, i, ey_onnx_from_parts(graph, parts));
      continue;
    }
    ey_onnx_value_t *list = ey_onnx_value_of(graph, NULL);
    list->kind = model->kind;
    for (int j = 0; j < model->items.count; j++)
      EY_PUSH(graph->arena, list->items, ey_result(graph, node, position++));
    ey_onnx_set_value(call, i, list);
  }
}

static ey_node_t *import_if(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *condition = ey_scalar(graph, ey_only_element(graph, ey_onnx_input(call, 0)));
  ey_index_t known = ey_try_size_at(graph, condition, 0);
  if (known && ey_is_static(known)) {
    set_outputs(call, import_branch(call, known->constant));
    return NULL;
  }
  branch_t then = {call, true}, otherwise = {call, false};
  try_branch(graph, &then, true);
  try_branch(graph, &otherwise, then.region != NULL);
  if (then.region && otherwise.region) {
    join_branches(graph, call, condition, &then, &otherwise);
    return NULL;
  }
  bool is_then = then.region != NULL;
  ey_require_equal(graph, ey_size_at(graph, condition, 0, 0, 1), ey_int(graph, is_then),
                   "the condition selects a branch that could not be compiled");
  set_outputs(call, import_branch(call, is_then));
  return NULL;
}

static ey_onnx_value_t *true_value(ey_graph_t *graph) {
  return ey_onnx_value_of(graph, ey_scalar(graph, ey_integer(graph, EY_BOOL, 1)));
}

static ey_onnx_values_t values_from(ey_onnx_call_t *call, int first, int end) {
  ey_onnx_values_t values = {0};
  for (int i = first; i < end; i++)
    EY_PUSH(call->graph->arena, values, ey_onnx_input_value(call, i));
  return values;
}

static ey_onnx_values_t concatenate_values(ey_graph_t *graph, ey_onnx_values_t first,
                                           ey_onnx_values_t second) {
  first.capacity = first.count;
  EY_PUSH_ALL(graph->arena, first, second);
  return first;
}

// The counter and the condition are scalars, unless the body declares them as vectors of one.
static ey_onnx_value_t *as_declared(ey_graph_t *graph, const ey_onnx_graph_t *body, int position,
                                    ey_node_t *scalar) {
  bool is_vector = position < body->inputs.count && body->inputs.items[position].shape.count > 0;
  return ey_onnx_value_of(graph, is_vector ? ey_unsqueeze(graph, scalar, ey_axis_bit(0)) : scalar);
}

// Inside the body the condition is always true. As in ONNX Runtime, the body can end the loop even
// if the node is given no condition.
static ey_onnx_values_t loop_iteration(const ey_onnx_loop_t *loop, ey_node_t *counter,
                                       ey_onnx_values_t values) {
  ey_onnx_call_t *call = loop->call;
  ey_graph_t *graph = call->graph;
  const ey_onnx_graph_t *body = ey_onnx_subgraph(call, "body");
  ey_onnx_value_t *control[] = {as_declared(graph, body, 0, counter),
                                as_declared(graph, body, 1, true_value(graph)->tensor)};
  ey_onnx_values_t inputs = concatenate_values(graph, (ey_onnx_values_t){control, 2}, values);
  return ey_onnx_import_subgraph(call, body, inputs);
}

static ey_node_t *import_loop(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_onnx_loop_t loop = {call, .condition = ey_onnx_scalar(call, 1, EY_BOOL, 1),
                         .initial = values_from(call, 2, call->inputs.count),
                         .iteration = loop_iteration};
  if (ey_onnx_optional(call, 0)) {
    loop.limit = ey_onnx_scalar(call, 0, EY_I64, 0);
    ey_index_t known = ey_try_size_at(graph, ey_onnx_input(call, 0), 0);
    if (known) loop.limit = ey_from_index(graph, known);
  }
  ey_onnx_find_joins(call, ey_onnx_subgraph(call, "body"));
  set_outputs(call, ey_onnx_iterate(&loop));
  return NULL;
}

typedef struct {
  ey_nodes_t inputs;
  ey_onnx_scan_step_t step;
} scan_t;

static ey_onnx_values_t scan_iteration(const ey_onnx_loop_t *loop, ey_node_t *counter,
                                       ey_onnx_values_t values) {
  ey_graph_t *graph = loop->call->graph;
  const scan_t *scan = loop->context;
  ey_index_t last = ey_index_offset(graph, scan->inputs.items[0]->shape.at[0], -1);
  ey_index_t position = ey_index_value(graph, ey_each(graph, counter), ey_int(graph, 0), last);
  values.capacity = values.count;
  for (int i = 0; i < scan->inputs.count; i++)
    EY_PUSH(graph->arena, values,
            ey_onnx_value_of(graph, ey_take(graph, scan->inputs.items[i], 0, position)));
  ey_onnx_value_t *condition = true_value(graph);
  return concatenate_values(graph, (ey_onnx_values_t){&condition, 1},
                            scan->step(loop->call, values));
}

ey_onnx_values_t ey_onnx_scan(ey_onnx_call_t *call, ey_onnx_values_t states, ey_nodes_t inputs,
                              ey_onnx_scan_step_t step) {
  ey_graph_t *graph = call->graph;
  ey_index_t length = NULL;
  for (int i = 0; i < inputs.count; i++) {
    ey_require_rank(graph, inputs.items[i], 1, EY_MAX_AXES, "a scanned input");
    ey_index_t own = inputs.items[i]->shape.at[0];
    length =
        length ? ey_require_equal(graph, length, own, "the scanned inputs differ in length") : own;
  }
  return ey_onnx_iterate(&(ey_onnx_loop_t){call, ey_from_index(graph, length),
                                           ey_integer(graph, EY_BOOL, 1), states, scan_iteration,
                                           &(scan_t){inputs, step}});
}

static ey_onnx_values_t run_body(ey_onnx_call_t *call, ey_onnx_values_t inputs) {
  return ey_onnx_import_subgraph(call, ey_onnx_subgraph(call, "body"), inputs);
}

// An item of a list of axes or directions, where a missing list is all zeros.
static int64_t setting(ey_onnx_call_t *call, const char *name, int item) {
  const ey_onnx_attribute_t *list = ey_onnx_attribute(call, name);
  return list && item < list->integers.count ? list->integers.items[item] : 0;
}

static ey_onnx_values_t scan_values(ey_onnx_call_t *call, ey_onnx_values_t values) {
  ey_graph_t *graph = call->graph;
  int64_t scanned_count = ey_onnx_count(call, "num_scan_inputs", 0);
  if (scanned_count > values.count)
    ey_fail(graph, EY_INVALID_ARGUMENT, "num_scan_inputs is more than there are inputs");
  ey_onnx_values_t states = {values.items, values.count - (int)scanned_count};
  ey_nodes_t inputs = {0};
  for (int i = 0; i < scanned_count; i++) {
    ey_node_t *x = values.items[states.count + i]->tensor;
    int axis = ey_wrap_axis(call->graph, setting(call, "scan_input_axes", i), ey_rank_of(x));
    bool is_reversed = setting(call, "scan_input_directions", i) || setting(call, "directions", i);
    EY_PUSH(graph->arena, inputs, ey_reverse(graph, ey_move_axis(graph, x, axis, 0), is_reversed));
  }
  ey_onnx_values_t results = ey_onnx_scan(call, states, inputs, run_body);
  for (int i = 0; states.count + i < results.count; i++) {
    ey_node_t *y = results.items[states.count + i]->tensor;
    int axis = ey_wrap_axis(call->graph, setting(call, "scan_output_axes", i), ey_rank_of(y));
    y = ey_reverse(graph, y, setting(call, "scan_output_directions", i) != 0);
    results.items[states.count + i] = ey_onnx_value_of(graph, ey_move_axis(graph, y, 0, axis));
  }
  return results;
}

// In opset 8 everything has a batch axis first, and each of its items is scanned apart.
static ey_node_t *import_scan(ey_graph_t *graph, ey_onnx_call_t *call) {
  bool is_batched = call->opset < 9;
  if (is_batched && ey_onnx_optional(call, 0))
    ey_fail(graph, EY_UNIMPLEMENTED, "opset 8's sequence_lens is not supported");
  ey_onnx_input(call, is_batched);
  ey_nodes_t inputs = ey_onnx_inputs_from(call, is_batched);
  set_outputs(call, is_batched ? ey_onnx_scan(call, (ey_onnx_values_t){0}, inputs, scan_values)
                               : scan_values(call, values_from(call, 0, inputs.count)));
  return NULL;
}

const ey_onnx_operator_t ey_onnx_control_operators[] = {
    {"If", import_if},
    {"Loop", import_loop},
    {"Scan", import_scan},
    {0},
};
