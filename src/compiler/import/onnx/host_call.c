// A node of a custom domain becomes a call of the host function DOMAIN.TYPE.
#include <inttypes.h>
#include <string.h>

#include "compiler/import/json.h"
#include "compiler/import/onnx/call.h"

static void append_json_value(ey_text_t *text, const ey_onnx_attribute_t *attribute) {
  int count =
      EY_MAX(attribute->integers.count, EY_MAX(attribute->floats.count, attribute->strings.count));
  bool is_list = attribute->is_list || count != 1;
  if (is_list) ey_text_printf(text, "[");
  for (int i = 0; i < count; i++) {
    if (i) ey_text_printf(text, ",");
    if (i < attribute->integers.count)
      ey_text_printf(text, "%" PRId64, attribute->integers.items[i]);
    else if (i < attribute->floats.count)
      ey_append_json_number(text, attribute->floats.items[i]);
    else
      ey_append_json_string(text, attribute->strings.items[i]);
  }
  if (is_list) ey_text_printf(text, "]");
}

static const char *attributes_as_json(ey_graph_t *graph, const ey_onnx_call_t *call) {
  ey_text_t text = {graph->arena};
  ey_text_printf(&text, "{");
  for (int i = 0; i < call->attributes.count; i++) {
    const ey_onnx_attribute_t *attribute = &call->attributes.items[i];
    if (attribute->tensor || attribute->graph)
      ey_fail(graph, EY_UNIMPLEMENTED,
              "attribute \"%s\" is a tensor or a graph, which a host function cannot be given",
              attribute->name);
    if (i) ey_text_printf(&text, ",");
    ey_append_json_string(&text, attribute->name);
    ey_text_printf(&text, ":");
    append_json_value(&text, attribute);
  }
  ey_text_printf(&text, "}");
  return text.data;
}

static const ey_onnx_declaration_t *find_declaration(const ey_onnx_graph_t *source,
                                                     const char *name) {
  const ey_onnx_declarations_t *lists[] = {&source->intermediates, &source->outputs,
                                           &source->inputs};
  for (size_t i = 0; i < EY_COUNT_OF(lists); i++)
    for (int j = 0; j < lists[i]->count; j++)
      if (lists[i]->items[j].has_shape && strcmp(lists[i]->items[j].name, name) == 0)
        return &lists[i]->items[j];
  return NULL;
}

// The size that a dimension's name has in one of the node's inputs, or else in the model's.
static ey_index_t size_by_name(ey_onnx_call_t *call, const char *name) {
  for (int i = 0; i < call->inputs.count && *name; i++) {
    const ey_onnx_declaration_t *input =
        find_declaration(call->scope->source, call->node->inputs.items[i]);
    ey_node_t *tensor = ey_onnx_input(call, i);
    if (!input || input->shape.count != ey_rank_of(tensor)) continue;
    for (int axis = 0; axis < input->shape.count; axis++)
      if (strcmp(input->shape.items[axis].name, name) == 0) return tensor->shape.at[axis];
  }
  return ey_map_get_string(&call->importer->named_sizes, name);
}

static ey_type_t result_type(ey_graph_t *graph, ey_onnx_call_t *call, const char *name) {
  const ey_onnx_declaration_t *output = find_declaration(call->scope->source, name);
  if (!output || output->container)
    ey_fail(graph, EY_UNIMPLEMENTED,
            "this operator is not built in, and to call it as a host function the model must "
            "declare the type and shape of \"%s\" in its value_info",
            name);
  ey_type_t type = {ey_onnx_dtype(graph, output->element_type)};
  for (int i = 0; i < output->shape.count; i++) {
    ey_onnx_dimension_t dimension = output->shape.items[i];
    ey_index_t size =
        dimension.size >= 0 ? ey_int(graph, dimension.size) : size_by_name(call, dimension.name);
    if (!size || dimension.size > EY_MAX_SIZE)
      ey_fail(graph, EY_UNIMPLEMENTED,
              "dimension %d of \"%s\" must be a number, or have the name of an input's dimension",
              i, name);
    ey_append(graph, &type.shape, size);
  }
  return type;
}

void ey_onnx_import_host_call(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_nodes_t inputs = ey_onnx_inputs_from(call, 0);
  ey_type_t *types = EY_NEW_ARRAY(graph->arena, ey_type_t, call->outputs.count);
  for (int i = 0; i < call->outputs.count; i++)
    types[i] = result_type(graph, call, call->node->outputs.items[i]);
  ey_node_t *results = ey_host_call(graph, ey_onnx_qualified_name(graph->arena, call->node),
                                    attributes_as_json(graph, call), inputs.items, inputs.count,
                                    types, call->outputs.count);
  for (int i = 0; i < call->outputs.count; i++)
    ey_onnx_set_output(call, i, ey_result(graph, results, i));
}
