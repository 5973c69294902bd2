// Walks a subgraph's operators, and hands each to its row of the table.
#include "compiler/graph/print.h"
#include "compiler/import/tflite/tables.h"

// Subgraphs are inlined, so a small file could otherwise ask for endless work.
enum { MAX_IMPORTED_OPERANDS = 4000000, MAX_DEPTH = 64, MAX_DESCRIBED_INPUTS = 12 };

static void charge(ey_tflite_importer_t *importer, int operand_count) {
  importer->imported_count += 1 + operand_count;
  if (importer->imported_count > MAX_IMPORTED_OPERANDS)
    ey_fail(importer->graph, EY_RESOURCE_EXHAUSTED,
            "the model has more than %d operators and operands once subgraphs are inlined",
            MAX_IMPORTED_OPERANDS);
}

static ey_tflite_value_t look_up(ey_tflite_importer_t *importer, const ey_map_t *values,
                                 const ey_tflite_tensor_t *tensor) {
  if (!tensor) return (ey_tflite_value_t){0};
  const ey_tflite_value_t *value = ey_map_get(values, tensor);
  if (value) return *value;
  if (!tensor->is_variable) return ey_tflite_constant(importer, tensor);
  ey_graph_t *graph = importer->graph;
  ey_type_t type = {ey_tflite_dtype(graph, tensor), ey_tflite_stored_shape(graph, tensor)};
  return (ey_tflite_value_t){
      ey_global_load(graph, ey_tflite_state(importer, tensor)->global, type)};
}

static void run_row(ey_tflite_call_t *call) {
  bool is_elementwise = call->row->flags & EY_TFLITE_ELEMENTWISE;
  ey_node_t *first =
      (is_elementwise ? ey_tflite_import_elementwise : call->row->import)(call->graph, call);
  if (first) ey_tflite_set_output(call, 0, first);
}

static void run_in_floats(ey_tflite_call_t *call) {
  ey_tflite_call_t real = *call;
  real.inputs = (ey_tflite_values_t){0};
  for (int i = 0; i < call->inputs.count; i++) {
    EY_PUSH(call->graph->arena, real.inputs, call->inputs.items[i]);
    if (ey_tflite_optional(call, i)) real.inputs.items[i].node = ey_tflite_real_input(call, i);
  }
  run_row(&real);
  call->read_options = real.read_options;
  ey_node_t *result = call->outputs.items[0].node;
  const ey_tflite_tensor_t *output = ey_tflite_output_tensor(call, 0);
  if (ey_dtype_is_float(result->dtype) && ey_tflite_is_quantised(output))
    ey_tflite_set_output(call, 0, ey_tflite_quantise(call->graph, result, output));
}

static void run_on_each_part(ey_tflite_call_t *call) {
  ey_tflite_call_t imaginary = *call;
  imaginary.inputs = imaginary.outputs = (ey_tflite_values_t){0};
  for (int i = 0; i < call->inputs.count; i++) {
    ey_tflite_value_t input = call->inputs.items[i];
    EY_PUSH(call->graph->arena, imaginary.inputs, {input.imaginary ? input.imaginary : input.node});
  }
  for (int i = 0; i < call->outputs.count; i++) EY_PUSH(call->graph->arena, imaginary.outputs, {0});
  run_row(call);
  run_row(&imaginary);
  for (int i = 0; i < call->outputs.count; i++) {
    ey_tflite_value_t *output = &call->outputs.items[i];
    if (!output->node) continue;
    output->imaginary = imaginary.outputs.items[i].node;
    ey_require_shape(call->graph, output->imaginary, output->node->shape, "an imaginary part");
  }
}

static bool has_complex_input(const ey_tflite_call_t *call) {
  for (int i = 0; i < call->inputs.count; i++)
    if (call->inputs.items[i].imaginary) return true;
  return false;
}

// Kernels that read a tensor trust the type that the file declares for it.
static void check_outputs(const ey_tflite_call_t *call) {
  for (int i = 0; i < call->outputs.count; i++) {
    const ey_tflite_tensor_t *tensor = ey_tflite_output_tensor(call, i);
    ey_tflite_value_t value = call->outputs.items[i];
    if (value.variable) continue;
    if (!value.node) ey_fail(call->graph, EY_INVALID_ARGUMENT, "there is no output %d", i);
    ey_require_rank(call->graph, value.node, 0, EY_MAX_RANK, "a tensor");
    if (ey_tflite_value_dtype(value) != ey_tflite_dtype(call->graph, tensor))
      ey_fail(call->graph, EY_UNIMPLEMENTED,
              "output %d is declared as %s, but these inputs give %s", i,
              ey_dtype_name(tensor->dtype), ey_dtype_name(ey_tflite_value_dtype(value)));
    if (!value.imaginary) ey_name_source_value(call->graph, value.node, tensor->name);
  }
}

static void translate(ey_tflite_call_t *call) {
  const ey_tflite_row_t *row = call->row;
  if (!row)
    ey_tflite_import_host_call(call->graph, call);
  else if (has_complex_input(call) && row->flags & EY_TFLITE_MOVES)
    run_on_each_part(call);
  else if (has_complex_input(call) && !(row->flags & EY_TFLITE_TAKES_COMPLEX))
    ey_fail(call->graph, EY_UNIMPLEMENTED, "this operator is not supported for complex numbers");
  else if (row->flags & EY_TFLITE_IN_FLOATS)
    run_in_floats(call);
  else
    run_row(call);
  ey_tflite_refuse_unread_options(call);
  check_outputs(call);
}

static void describe_inputs(const void *node, ey_text_t *text) {
  const ey_tflite_call_t *call = node;
  for (int i = 0; i < EY_MIN(call->inputs.count, MAX_DESCRIBED_INPUTS); i++)
    if (call->inputs.items[i].node)
      ey_text_printf(text, "\n  input %d \"%s\" is %s", i, ey_tflite_input_tensor(call, i)->name,
                     ey_type_text(call->graph, call->inputs.items[i].node));
}

static void import_operator(ey_tflite_importer_t *importer, const ey_tflite_subgraph_t *subgraph,
                            const ey_tflite_operator_t *operation, ey_map_t *values) {
  ey_graph_t *graph = importer->graph;
  charge(importer, operation->inputs.count + operation->outputs.count);
  ey_tflite_call_t call = {graph, importer, subgraph, operation,
                           ey_tflite_find_row(importer, operation)};
  for (int i = 0; i < operation->inputs.count; i++)
    EY_PUSH(graph->arena, call.inputs, look_up(importer, values, operation->inputs.items[i]));
  for (int i = 0; i < operation->outputs.count; i++) EY_PUSH(graph->arena, call.outputs, {0});
  ey_error_context_t outer = graph->error_context;
  graph->error_context = (ey_error_context_t){describe_inputs, &call};
  translate(&call);
  graph->error_context = outer;
  for (int i = 0; i < operation->outputs.count; i++)
    ey_map_put(values, operation->outputs.items[i], &call.outputs.items[i]);
}

static void bind_inputs(ey_graph_t *graph, const ey_tflite_subgraph_t *subgraph,
                        ey_tflite_values_t inputs, ey_map_t *values) {
  if (inputs.count != subgraph->inputs.count)
    ey_fail(graph, EY_INVALID_ARGUMENT, "subgraph \"%s\" takes %d inputs, and is given %d",
            subgraph->name, subgraph->inputs.count, inputs.count);
  for (int i = 0; i < inputs.count; i++) {
    const ey_tflite_tensor_t *tensor = subgraph->inputs.items[i];
    const ey_tflite_value_t *value = &inputs.items[i];
    if (!value->variable && ey_tflite_value_dtype(*value) != ey_tflite_dtype(graph, tensor))
      ey_fail(graph, EY_INVALID_ARGUMENT, "input %d of subgraph \"%s\" is not given as %s", i,
              subgraph->name, ey_dtype_name(tensor->dtype));
    ey_map_put(values, tensor, value);
  }
}

ey_tflite_values_t ey_tflite_import_subgraph(ey_tflite_importer_t *importer,
                                             const ey_tflite_subgraph_t *subgraph,
                                             ey_tflite_values_t inputs) {
  ey_graph_t *graph = importer->graph;
  const char *location = graph->location, *origin = graph->origin;
  if (++importer->depth > MAX_DEPTH)
    ey_fail(graph, EY_UNIMPLEMENTED, "subgraphs call themselves, or nest more than %d deep",
            MAX_DEPTH);
  charge(importer, subgraph->inputs.count + subgraph->outputs.count);
  ey_map_t values = {graph->arena};
  bind_inputs(graph, subgraph, inputs, &values);
  for (int i = 0; i < subgraph->operators.count; i++) {
    const ey_tflite_operator_t *operation = &subgraph->operators.items[i];
    if (importer->depth == 1)
      ey_progress(importer->options, "importing", (size_t)i, (size_t)subgraph->operators.count);
    graph->origin = ey_tflite_node_name(operation);
    ey_locate_node(graph, importer->source.path, graph->origin, operation->type);
    import_operator(importer, subgraph, operation, &values);
  }
  graph->location = location;
  graph->origin = origin;
  importer->depth--;
  ey_tflite_values_t outputs = {0};
  for (int i = 0; i < subgraph->outputs.count; i++)
    EY_PUSH(graph->arena, outputs, look_up(importer, &values, subgraph->outputs.items[i]));
  return outputs;
}
