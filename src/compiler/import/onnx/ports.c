// The entry point's inputs, with their named dimensions, and its outputs.
//
// A function takes and gives only tensors, so a sequence S is spread over several: `S[0]`, `S[1]`
// and so on. One whose length is not known while compiling, or is 0, is returned as the tensor
// `S[]`, whose first axis counts the items. An empty optional has no tensor.
#include <inttypes.h>
#include <string.h>

#include "base/flags.h"
#include "compiler/import/onnx/importer.h"

static ey_index_t named_size(ey_onnx_importer_t *importer, const char *name) {
  return ey_named_size(importer->graph, importer->options, &importer->named_sizes, name,
                       EY_MAX_SIZE);
}

// A dimension with no name is called INPUT.AXIS, so that it too can be pinned.
static const char *dimension_name(ey_arena_t *arena, const ey_onnx_declaration_t *input, int axis) {
  const char *name = input->shape.items[axis].name;
  if (*name && strcmp(name, "?") != 0) return name;
  return ey_arena_format(arena, "%s.%d", input->name, axis);
}

static ey_type_t input_type(ey_onnx_importer_t *importer, const ey_onnx_declaration_t *input) {
  ey_graph_t *graph = importer->graph;
  if (input->item || (!input->container && !input->has_shape))
    ey_add_detail(graph, "input_to_shape", input->name);
  if (input->container)
    ey_fail(graph, EY_UNIMPLEMENTED, "this is %s, and only tensors can be inputs%s",
            input->container, input->item ? "; list its items with --shape" : "");
  ey_type_t type = {ey_onnx_dtype(graph, input->element_type)};
  if (!input->has_shape)
    ey_fail(graph, EY_UNIMPLEMENTED,
            "no rank is declared; give one with --shape, in which a size may be ?");
  if (input->shape.count > EY_MAX_RANK)
    ey_fail(graph, EY_UNIMPLEMENTED, "a tensor can have at most %d dimensions", EY_MAX_RANK);
  for (int i = 0; i < input->shape.count; i++) {
    int64_t size = input->shape.items[i].size;
    if (size > EY_MAX_SIZE)
      ey_fail(graph, EY_INVALID_ARGUMENT, "%" PRId64 " is an impossible size", size);
    ey_append(graph, &type.shape,
              size >= 0 ? ey_int(graph, size)
                        : named_size(importer, dimension_name(graph->arena, input, i)));
  }
  return type;
}

// A bound value also fixes the named dimensions that its input shares with others.
static void check_bound_input(ey_onnx_importer_t *importer, const ey_onnx_declaration_t *input,
                              const ey_node_t *value) {
  ey_graph_t *graph = importer->graph;
  ey_require_bound_type(graph, value, ey_onnx_dtype(graph, input->element_type));
  if (!input->has_shape || ey_given_shape(importer->options, input->name)) return;
  for (int i = 0; i < EY_MIN(input->shape.count, ey_rank_of(value)); i++) {
    const char *name = dimension_name(graph->arena, input, i);
    if (input->shape.items[i].size < 0 && !ey_is_static(named_size(importer, name)))
      ey_map_put_string(&importer->named_sizes, name, value->shape.at[i]);
  }
  ey_require_shape(graph, value, input_type(importer, input).shape, "the bound value");
}

static const char *item_name(ey_graph_t *graph, const char *sequence, int position) {
  return ey_arena_format(graph->arena, "%s[%d]", sequence, position);
}

static ey_node_t *add_argument(ey_onnx_importer_t *importer, const ey_onnx_declaration_t *input,
                               ey_ports_t *ports) {
  EY_PUSH(importer->graph->arena, *ports, {.name = input->name});
  return ey_argument(importer->graph, input_type(importer, input), input->name);
}

// Replaces the declared shape by the next in `*text`.
static void read_shape(ey_graph_t *graph, const char **text, bool is_last,
                       ey_onnx_declaration_t *input) {
  ey_strings_t words = ey_read_shape(graph, text, is_last);
  input->has_shape = true;
  memset(&input->shape, 0, sizeof input->shape);
  for (int i = 0; i < words.count; i++) {
    const char *word = words.items[i];
    bool is_number = strchr("-0123456789", *word);
    EY_PUSH(graph->arena, input->shape,
            {is_number ? ey_parse_count(graph->arena, "shape", word) : -1, is_number ? "" : word});
  }
}

// An input as `--shape` describes it.
static ey_onnx_value_t *shaped_input(ey_onnx_importer_t *importer, ey_onnx_declaration_t input,
                                     const char *text, ey_ports_t *ports) {
  ey_graph_t *graph = importer->graph;
  ey_onnx_value_t *value = ey_onnx_value_of(graph, NULL);
  if (strcmp(text, "none") == 0) {
    if (!input.is_optional)
      ey_fail(graph, EY_INVALID_ARGUMENT, "--shape leaves this out, but it is not optional");
    value->kind = EY_ONNX_NOTHING;
  } else if (input.item) {
    value->kind = EY_ONNX_LIST;
    while (*text) {
      ey_onnx_declaration_t item = *input.item;
      item.name = item_name(graph, input.name, value->items.count);
      read_shape(graph, &text, false, &item);
      EY_PUSH(graph->arena, value->items, add_argument(importer, &item, ports));
    }
  } else {
    read_shape(graph, &text, true, &input);
    value->tensor = add_argument(importer, &input, ports);
  }
  return value;
}

// An input that has an initializer is a constant, as old exporters list every weight as an input,
// unless `--shape` names it.
ey_onnx_values_t ey_onnx_import_inputs(ey_onnx_importer_t *importer, const ey_onnx_graph_t *source,
                                       ey_ports_t *ports) {
  ey_graph_t *graph = importer->graph;
  ey_map_t initialized = {graph->arena};
  for (int i = 0; i < source->initializers.count; i++)
    ey_map_put_string(&initialized, source->initializers.items[i]->name, source);
  ey_onnx_values_t values = {0};
  for (int i = 0; i < source->inputs.count; i++) {
    const ey_onnx_declaration_t *input = &source->inputs.items[i];
    ey_locate_port(importer->graph, importer->source.path, "input", input->name);
    ey_node_t *bound = ey_bound_input(graph, importer->options, input->name);
    if (bound) check_bound_input(importer, input, bound);
    EY_PUSH(graph->arena, values, bound ? ey_onnx_value_of(graph, bound) : NULL);
  }
  graph->location = importer->source.path;
  ey_check_bindings_used(graph, importer->options);
  for (int i = 0; i < source->inputs.count; i++) {
    const ey_onnx_declaration_t *input = &source->inputs.items[i];
    const char *shape = ey_given_shape(importer->options, input->name);
    if (values.items[i]) continue;
    ey_locate_port(importer->graph, importer->source.path, "input", input->name);
    if (shape)
      values.items[i] = shaped_input(importer, *input, shape, ports);
    else if (!ey_map_get_string(&initialized, input->name))
      values.items[i] = ey_onnx_value_of(graph, add_argument(importer, input, ports));
  }
  return values;
}

typedef struct {
  ey_graph_t *graph;
  ey_nodes_t tensors;
  ey_ports_t *ports;
} results_t;

static void add_result(results_t *results, const char *name, ey_node_t *tensor) {
  EY_PUSH(results->graph->arena, results->tensors, tensor);
  EY_PUSH(results->graph->arena, *results->ports, {.name = name});
}

static void add_output(results_t *results, const char *name, const ey_onnx_value_t *value) {
  ey_graph_t *graph = results->graph;
  const char *stacked = ey_arena_format(graph->arena, "%s[]", name);
  switch (value->kind) {
    case EY_ONNX_TENSOR: add_result(results, name, value->tensor); break;
    case EY_ONNX_STACK: add_result(results, stacked, value->tensor); break;
    case EY_ONNX_LIST:
      if (!value->items.count)
        add_result(results, stacked, ey_zeros(graph, EY_F32, EY_INDICES(ey_int(graph, 0))));
      for (int i = 0; i < value->items.count; i++)
        add_result(results, item_name(graph, name, i), value->items.items[i]);
      break;
    case EY_ONNX_NOTHING: break;
  }
}

ey_nodes_t ey_onnx_collect_outputs(ey_onnx_importer_t *importer, const ey_onnx_graph_t *source,
                                   ey_onnx_values_t values, ey_ports_t *ports) {
  results_t results = {importer->graph, .ports = ports};
  for (int i = 0; i < values.count; i++) {
    ey_locate_port(importer->graph, importer->source.path, "output", source->outputs.items[i].name);
    add_output(&results, source->outputs.items[i].name, values.items[i]);
  }
  return results.tensors;
}
