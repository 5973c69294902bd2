// Imports the nodes of a .pt2 file's graph, each by its row in the table.
#include <math.h>

#include "base/text.h"
#include "compiler/import/torch/program.h"

enum { POSITIONAL = 1, SPARE_NODES = 10000, MOST_REPEATS = 16 };

// "torch.ops.aten.relu.default" is "aten.relu".
static const char *target_of(ey_pt2_t *reader, const json_t *node) {
  const char *target = ey_pt2_text(reader, node, "target");
  if (ey_starts_with(target, "torch.ops.")) target += strlen("torch.ops.");
  const char *dot = strrchr(target, '.');
  return dot && !strcmp(dot, ".default")
             ? ey_arena_string(reader->graph->arena, target, (size_t)(dot - target))
             : target;
}

const char *ey_pt2_name(ey_pt2_t *reader, const json_t *argument) {
  const json_t *value;
  const char *kind = ey_pt2_choice(reader, argument, &value);
  if (!strcmp(kind, "as_tensor")) return ey_pt2_text(reader, value, "name");
  return json_string_value(json_object_get(value, "as_name"));
}

static const char *node_name(ey_pt2_t *reader, const json_t *node) {
  const char *name = json_string_value(json_object_get(node, "name"));
  const json_t *output = json_array_get(json_object_get(node, "outputs"), 0);
  if (!name && output) name = ey_pt2_name(reader, output);
  return name ? name : "";
}

static void find_missing(ey_pt2_t *reader, const json_t *graph_json, ey_missing_t *missing) {
  const json_t *nodes = ey_pt2_field(reader, graph_json, "nodes");
  for (size_t i = 0; i < json_array_size(nodes); i++) {
    const json_t *node = json_array_get(nodes, i), *inputs = ey_pt2_field(reader, node, "inputs");
    const char *target = target_of(reader, node);
    reader->nodes_left += MOST_REPEATS;
    if (!ey_aten_find(reader->table, target) && !ey_pt2_is_control(target))
      ey_note_missing(reader->graph, missing, target,
                      ey_arena_format(reader->graph->arena, "node \"%s\"", node_name(reader, node)),
                      NULL);
    for (size_t j = 0; j < json_array_size(inputs); j++) {
      const json_t *inner =
          json_object_get(json_object_get(json_array_get(inputs, j), "arg"), "as_graph");
      if (inner) find_missing(reader, ey_pt2_field(reader, inner, "graph"), missing);
    }
  }
}

void ey_pt2_check_support(ey_pt2_t *reader, const json_t *graph_json) {
  ey_missing_t missing = {0};
  reader->nodes_left = SPARE_NODES;
  find_missing(reader, graph_json, &missing);
  ey_refuse_missing(reader->graph, &missing, EY_ATEN_ADVICE);
}

// The value that PyTorch's formula gives a named integer, or NULL.
static ey_aten_value_t *by_formula(ey_pt2_scope_t *scope, const char *name) {
  ey_graph_t *graph = scope->reader->graph;
  const json_t *formula = json_object_get(json_object_get(scope->json, "sym_int_values"), name);
  ey_index_t size = formula ? ey_pt2_size(scope->reader, formula) : NULL;
  return size ? ey_aten_of_number(graph, ey_from_index(graph, size)) : NULL;
}

static ey_aten_value_t *named(ey_pt2_scope_t *scope, const char *name) {
  ey_aten_value_t *value = ey_map_get_string(&scope->values, name);
  if (!value) value = by_formula(scope, name);
  if (!value)
    ey_fail(scope->reader->graph, EY_INVALID_ARGUMENT,
            "\"%s\" is no input, or result of an earlier node", name);
  return value;
}

// JSON has no numbers that are not finite, so those are strings.
static ey_expr_t float_of(ey_graph_t *graph, const json_t *number) {
  const char *text = json_string_value(number);
  double value = !text          ? json_number_value(number)
                 : *text == 'N' ? NAN
                 : *text == '-' ? -INFINITY
                                : INFINITY;
  return ey_float(graph, EY_F64, value);
}

// `kind` is the tag of the union that held it. A list's items have the same, or tags of their own.
static ey_aten_value_t *decode(ey_pt2_scope_t *scope, const char *kind, const json_t *json) {
  ey_pt2_t *reader = scope->reader;
  ey_graph_t *graph = reader->graph;
  if (json_is_array(json)) {
    ey_aten_value_t *list = ey_aten_new(graph, (ey_aten_value_t){EY_ATEN_LIST});
    for (size_t i = 0; i < json_array_size(json); i++)
      EY_PUSH(graph->arena, list->items, decode(scope, kind, json_array_get(json, i)));
    return list;
  }
  if (!strcmp(kind, "as_none")) return ey_aten_new(graph, (ey_aten_value_t){EY_ATEN_NONE});
  if (!strcmp(kind, "as_name") && json_is_string(json))
    return named(scope, json_string_value(json));
  if (ey_starts_with(kind, "as_float")) return ey_aten_of_number(graph, float_of(graph, json));
  if (json_is_string(json))
    return ey_aten_new(graph, (ey_aten_value_t){EY_ATEN_TEXT, .text = json_string_value(json)});
  if (!json_is_object(json))
    return ey_aten_of_number(graph, ey_integer(graph, json_is_boolean(json) ? EY_BOOL : EY_I64,
                                               ey_pt2_integer(reader, json)));
  if (strstr(kind, "as_tensor")) return named(scope, ey_pt2_text(reader, json, "name"));
  if (strstr(kind, "as_sym_") || strstr(kind, "as_optional_")) return ey_pt2_argument(scope, json);
  if (strcmp(kind, "as_complex") != 0)
    return ey_aten_new(
        graph, (ey_aten_value_t){
                   EY_ATEN_UNAVAILABLE,
                   .text = ey_arena_format(graph->arena, "an argument of the kind %s", kind)});
  ey_aten_value_t *number =
      ey_aten_of_number(graph, float_of(graph, ey_pt2_field(reader, json, "real")));
  number->tensor.imaginary = ey_scalar(graph, float_of(graph, ey_pt2_field(reader, json, "imag")));
  return number;
}

ey_aten_value_t *ey_pt2_argument(ey_pt2_scope_t *scope, const json_t *argument) {
  const json_t *json;
  const char *kind = ey_pt2_choice(scope->reader, argument, &json);
  return decode(scope, kind, json);
}

// One result of a node. Only a tensor has a description, and None has no name.
typedef struct {
  const char *name;
  const json_t *description;
  ey_dtype_t number_dtype;
} output_t;
typedef EY_LIST(output_t) outputs_t;

static void add_outputs(ey_pt2_scope_t *scope, const char *kind, const json_t *json,
                        outputs_t *outputs) {
  ey_pt2_t *reader = scope->reader;
  for (size_t i = 0; i < json_array_size(json); i++)
    add_outputs(scope, kind, json_array_get(json, i), outputs);
  if (json_is_array(json)) return;
  output_t output = {json_string_value(json_object_get(json, "as_name"))};
  if (ey_starts_with(kind, "as_tensor")) {
    output.name = ey_pt2_text(reader, json, "name");
    output.description =
        ey_pt2_field(reader, ey_pt2_field(reader, scope->json, "tensor_values"), output.name);
  }
  output.number_dtype = strstr(kind, "_int")     ? EY_I64
                        : strstr(kind, "_float") ? EY_F64
                        : strstr(kind, "_bool")  ? EY_BOOL
                                                 : EY_DTYPE_NONE;
  EY_PUSH(reader->graph->arena, *outputs, output);
}

static outputs_t outputs_of(ey_pt2_scope_t *scope, const json_t *node) {
  const json_t *list = ey_pt2_field(scope->reader, node, "outputs"), *json;
  outputs_t outputs = {0};
  for (size_t i = 0; i < json_array_size(list); i++) {
    const char *kind = ey_pt2_choice(scope->reader, json_array_get(list, i), &json);
    add_outputs(scope, kind, json, &outputs);
  }
  return outputs;
}

static ey_aten_values_t call_operator(ey_pt2_scope_t *scope, const ey_aten_operator_t *callee,
                                      const json_t *inputs, ey_aten_types_t declared) {
  ey_pt2_t *reader = scope->reader;
  ey_aten_call_t *call = ey_aten_begin(reader->table, callee);
  for (size_t i = 0; i < json_array_size(inputs); i++) {
    const json_t *input = json_array_get(inputs, i);
    bool is_positional = json_integer_value(json_object_get(input, "kind")) == POSITIONAL;
    ey_aten_pass(call, is_positional ? (int)i : -1,
                 is_positional ? NULL : ey_pt2_text(reader, input, "name"),
                 ey_pt2_argument(scope, ey_pt2_field(reader, input, "arg")));
  }
  call->declared = declared;
  return ey_aten_apply(call);
}

static ey_aten_types_t types_of(ey_pt2_t *reader, outputs_t outputs) {
  ey_aten_types_t types = {0};
  for (int i = 0; i < outputs.count; i++) {
    const output_t *output = &outputs.items[i];
    EY_PUSH(reader->graph->arena, types,
            output->description ? ey_pt2_type(reader, output->description)
                                : (ey_aten_type_t){output->number_dtype, true, true});
  }
  return types;
}

static void define(ey_pt2_scope_t *scope, output_t output, ey_aten_value_t *value) {
  ey_pt2_t *reader = scope->reader;
  if (!output.name) return;
  ey_map_put_string(&scope->values, output.name, value);
  if (!output.description || !value->tensor.real || reader->table->has_wrong_shapes) return;
  const json_t *sizes = json_object_get(output.description, "sizes");
  ey_require_count(reader->graph, ey_rank_of(value->tensor.real), (int64_t)json_array_size(sizes),
                   "the result's dimensions");
  for (int i = 0; i < ey_rank_of(value->tensor.real); i++)
    ey_pt2_learn_size(reader, json_array_get(sizes, (size_t)i), value->tensor.real->shape.at[i],
                      false);
  if (!value->layout) value->layout = ey_pt2_type(reader, output.description).layout;
  ey_name_source_value(reader->graph, value->tensor.real, output.name);
}

static void import_node(ey_pt2_scope_t *scope, const json_t *node, const char *outer) {
  ey_pt2_t *reader = scope->reader;
  ey_graph_t *graph = reader->graph;
  const char *target = target_of(reader, node);
  if (reader->nodes_left-- == 0) {
    graph->location = reader->archive.path;
    ey_fail(graph, EY_RESOURCE_EXHAUSTED, "loops nest too deeply within the conditions of loops");
  }
  graph->origin = node_name(reader, node);
  ey_locate_node(graph, outer, graph->origin, target);
  outputs_t outputs = outputs_of(scope, node);
  // Arithmetic on sizes comes with a formula for its result.
  if (outputs.count == 1 && outputs.items->number_dtype == EY_I64 &&
      (!outputs.items->name || by_formula(scope, outputs.items->name)))
    return;
  const json_t *inputs = ey_pt2_field(reader, node, "inputs");
  const ey_aten_operator_t *callee = ey_aten_find(reader->table, target);
  ey_aten_types_t types = types_of(reader, outputs);
  ey_aten_values_t results = callee ? call_operator(scope, callee, inputs, types)
                                    : ey_pt2_import_control(scope, target, inputs, types);
  for (int i = 0; i < EY_MIN(outputs.count, results.count); i++)
    define(scope, outputs.items[i], results.items[i]);
}

ey_aten_values_t ey_pt2_run(ey_pt2_scope_t *scope) {
  ey_pt2_t *reader = scope->reader;
  ey_graph_t *graph = reader->graph;
  const char *location = graph->location, *origin = graph->origin;
  const json_t *nodes = ey_pt2_field(reader, scope->json, "nodes");
  for (size_t i = 0; i < json_array_size(nodes); i++)
    import_node(scope, json_array_get(nodes, i), location);
  graph->location = location;
  graph->origin = origin;
  return decode(scope, "as_optional_tensors", ey_pt2_field(reader, scope->json, "outputs"))->items;
}
