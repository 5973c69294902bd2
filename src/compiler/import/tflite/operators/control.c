// Branches, loops and calls. Each use of a subgraph is inlined.
#include <inttypes.h>

#include "compiler/import/tflite/operators/operators.h"

const ey_tflite_subgraph_t *ey_tflite_subgraph_numbered(const ey_tflite_call_t *call,
                                                        int64_t number) {
  if (number < 0 || number >= call->importer->model.subgraphs.count)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "the model has no subgraph %" PRId64, number);
  return &call->importer->model.subgraphs.items[number];
}

static ey_tflite_values_t run(const ey_tflite_call_t *call, int64_t number,
                              ey_tflite_values_t inputs, int output_count) {
  const ey_tflite_subgraph_t *subgraph = ey_tflite_subgraph_numbered(call, number);
  ey_require_count(call->graph, subgraph->outputs.count, output_count, "results");
  return ey_tflite_import_subgraph(call->importer, subgraph, inputs);
}

static ey_tflite_values_t inputs_after_first(const ey_tflite_call_t *call) {
  return (ey_tflite_values_t){call->inputs.items + 1, call->inputs.count - 1};
}

// What a composite operator's name and attributes mean is all in its subgraph.
static ey_node_t *import_composite(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { NAME, SUBGRAPH, VERSION = 4 };
  (void)graph;
  for (int field = NAME; field <= VERSION; field++) ey_tflite_ignore(call, field);
  call->outputs = run(call, ey_tflite_int(call, SUBGRAPH), call->inputs, call->outputs.count);
  return NULL;
}

static ey_region_t *import_branch(ey_graph_t *graph, const ey_tflite_call_t *call, int64_t number) {
  ey_region_t *region = ey_region_begin(graph);
  ey_tflite_values_t values = run(call, number, inputs_after_first(call), call->outputs.count);
  ey_nodes_t results = {0};
  for (int i = 0; i < values.count; i++)
    EY_PUSH(graph->arena, results, ey_tflite_interleave(graph, values.items[i]));
  ey_region_end(graph, results.items, results.count);
  return region;
}

// Takes the branch that `choice` numbers, or the last if there is none.
static ey_nodes_t choose(ey_graph_t *graph, const ey_tflite_call_t *call, ey_expr_t choice,
                         ey_ints_t branches, int first) {
  ey_region_t *then = import_branch(graph, call, branches.at[first]), *otherwise;
  if (first + 2 >= branches.count) {
    otherwise = import_branch(graph, call, branches.at[branches.count - 1]);
  } else {
    otherwise = ey_region_begin(graph);
    ey_nodes_t results = choose(graph, call, choice, branches, first + 1);
    ey_region_end(graph, results.items, results.count);
  }
  ey_expr_t is_chosen =
      choice->dtype == EY_BOOL ? choice : ey_eq(graph, choice, ey_fixed(graph, first));
  ey_node_t *node = ey_if(graph, ey_scalar(graph, is_chosen), then, otherwise);
  ey_nodes_t results = {0};
  for (int i = 0; i < call->outputs.count; i++)
    EY_PUSH(graph->arena, results, ey_result(graph, node, i));
  return results;
}

static ey_node_t *import_branches(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_dtype_t dtype = (ey_dtype_t)call->row->variant;
  ey_expr_t choice = ey_cast(graph, ey_only_element(graph, ey_tflite_input(call, 0)), dtype);
  ey_ints_t branches = dtype == EY_BOOL ? EY_INTS(ey_tflite_int(call, 0), ey_tflite_int(call, 1))
                                        : ey_tflite_ints(call, 0, EY_I32);
  if (!branches.count) ey_fail(graph, EY_INVALID_ARGUMENT, "there is no branch");
  ey_nodes_t results = choose(graph, call, choice, branches, 0);
  for (int i = 0; i < results.count; i++) {
    ey_require_rank(graph, results.items[i], 0, EY_MAX_RANK, "a result");
    call->outputs.items[i] =
        ey_tflite_separate(graph, results.items[i], ey_tflite_output_dtype(call, i));
  }
  return NULL;
}

enum { CONDITION, BODY };

// One of the values that a loop changes.
typedef struct {
  int position;
  ey_dtype_t dtype;
  ey_axis_mask_t changing_axes;
} carried_t;

typedef EY_LIST(carried_t) carried_list_t;

// What the body gives back untouched stays outside the loop, so that weights stay constants.
static carried_list_t find_carried(ey_tflite_call_t *call) {
  ey_graph_t *graph = call->graph;
  const ey_tflite_subgraph_t *body = ey_tflite_subgraph_numbered(call, ey_tflite_int(call, BODY));
  int count = call->inputs.count;
  ey_require_count(graph, call->outputs.count, count, "outputs");
  ey_require_count(graph, body->inputs.count, count, "inputs of the body");
  ey_require_count(graph, body->outputs.count, count, "outputs of the body");
  carried_list_t carried = {0};
  for (int i = 0; i < count; i++)
    if (body->inputs.items[i] != body->outputs.items[i] && !call->inputs.items[i].variable)
      EY_PUSH(graph->arena, carried, {i, ey_tflite_value_dtype(call->inputs.items[i])});
  return carried;
}

// The condition, and then each value that is carried.
static ey_nodes_t loop_values(ey_tflite_call_t *call, carried_list_t carried,
                              ey_tflite_values_t values) {
  ey_graph_t *graph = call->graph;
  for (int i = 0; i < values.count; i++)
    if (values.items[i].variable != call->inputs.items[i].variable)
      ey_fail(graph, EY_UNIMPLEMENTED, "a loop cannot change which variable a handle names");
  ey_node_t *condition =
      ey_tflite_interleave(graph, run(call, ey_tflite_int(call, CONDITION), values, 1).items[0]);
  ey_nodes_t nodes = {0};
  EY_PUSH(graph->arena, nodes, ey_scalar(graph, ey_only_element(graph, condition)));
  for (int i = 0; i < carried.count; i++)
    EY_PUSH(graph->arena, nodes,
            ey_tflite_interleave(graph, values.items[carried.items[i].position]));
  return nodes;
}

// The operator's inputs, with those that are carried replaced by what follows a condition.
static ey_tflite_values_t with_carried(const ey_tflite_call_t *call, carried_list_t carried,
                                       ey_node_t *const *nodes) {
  ey_tflite_values_t values = call->inputs;
  values.items = EY_COPY_ARRAY(call->graph->arena, ey_tflite_value_t, values.items, values.count);
  for (int i = 0; i < carried.count; i++)
    values.items[carried.items[i].position] =
        ey_tflite_separate(call->graph, nodes[1 + i], carried.items[i].dtype);
  return values;
}

static ey_region_t *import_body(ey_graph_t *graph, ey_tflite_call_t *call, carried_list_t carried,
                                ey_nodes_t initial) {
  ey_region_t *body = ey_loop_body_begin(graph);
  for (int i = 0; i < initial.count; i++) {
    ey_type_t type = ey_type_of(initial.items[i]);
    for (int axis = 0; i && axis < type.shape.count; axis++)
      if (ey_mask_has(carried.items[i - 1].changing_axes, axis))
        type.shape.at[axis] = ey_symbol(graph, "", 0, INT32_MAX);
    ey_argument(graph, type, NULL);
  }
  ey_tflite_values_t values = with_carried(call, carried, body->arguments.items);
  values = run(call, ey_tflite_int(call, BODY), values, values.count);
  ey_nodes_t next = loop_values(call, carried, values);
  ey_region_end(graph, next.items, next.count);
  return body;
}

// Notes the sizes that the body changes, and tells whether any is new.
static bool find_changing_axes(carried_list_t carried, const ey_region_t *body) {
  bool has_news = false;
  for (int i = 0; i < carried.count; i++) {
    ey_indices_t before = body->arguments.items[1 + i]->shape,
                 after = body->results.items[1 + i]->shape;
    ey_axis_mask_t *axes = &carried.items[i].changing_axes;
    for (int axis = 0; axis < EY_MIN(before.count, after.count); axis++) {
      if (before.at[axis] == after.at[axis] || ey_mask_has(*axes, axis)) continue;
      *axes |= ey_axis_bit(axis);
      has_news = true;
    }
  }
  return has_news;
}

// Sizes are taken to stay as they start. Where one does not, the body is imported again.
static ey_node_t *import_while(ey_graph_t *graph, ey_tflite_call_t *call) {
  carried_list_t carried = find_carried(call);
  ey_nodes_t initial = loop_values(call, carried, call->inputs), results = {0};
  ey_region_t *body;
  do body = import_body(graph, call, carried, initial);
  while (find_changing_axes(carried, body));
  ey_node_t *loop = ey_while(graph, initial.items, body);
  for (int i = 0; i < initial.count; i++) EY_PUSH(graph->arena, results, ey_result(graph, loop, i));
  call->outputs = with_carried(call, carried, results.items);
  return NULL;
}

const ey_tflite_row_t ey_tflite_control_rows[] = {
    {"IF", import_branches, EY_TFLITE_IF_OPTIONS, EY_BOOL, EY_TFLITE_TAKES_COMPLEX},
    {"STABLEHLO_CASE", import_branches, EY_TFLITE_CASE_OPTIONS, EY_I32, EY_TFLITE_TAKES_COMPLEX},
    {"STABLEHLO_COMPOSITE", import_composite, EY_TFLITE_COMPOSITE_OPTIONS, 0,
     EY_TFLITE_TAKES_COMPLEX},
    {"WHILE", import_while, EY_TFLITE_WHILE_OPTIONS, 0, EY_TFLITE_TAKES_COMPLEX},
    {0},
};
