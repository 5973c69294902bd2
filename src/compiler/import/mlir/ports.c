// Exports a function: its arguments, with their dynamic sizes, and its results.
#include "compiler/import/ports.h"
#include "compiler/import/mlir/importer.h"

static ey_index_t open_size(ey_mlir_importer_t *importer, const char *owner, int axis) {
  ey_graph_t *graph = importer->graph;
  if (!owner) return ey_symbol(graph, "", 0, EY_MAX_SIZE);
  return ey_named_size(graph, importer->options, NULL,
                       ey_arena_format(graph->arena, "%s.%d", owner, axis), EY_MAX_SIZE);
}

ey_type_t ey_mlir_open_type(ey_mlir_importer_t *importer, const ey_mlir_type_t *type,
                            const char *name) {
  ey_graph_t *graph = importer->graph;
  ey_type_t open = {ey_mlir_dtype(graph, type)};
  if (type->rank < 0) ey_fail(graph, EY_UNIMPLEMENTED, "a tensor here must have a known rank");
  for (int i = 0; i < type->rank; i++)
    ey_append(graph, &open.shape,
              type->sizes[i] == EY_MLIR_DYNAMIC ? open_size(importer, name, i)
                                                : ey_int(graph, type->sizes[i]));
  if (type->is_complex) ey_append(graph, &open.shape, ey_int(graph, 2));
  return open;
}

static ey_dtype_t complex_dtype(ey_mlir_value_t value) {
  return !value->parts[1] ? EY_DTYPE_NONE : value->parts[1]->dtype == EY_F32 ? EY_C64 : EY_C128;
}

// A token carries nothing, so it is no port.
static ey_mlir_value_t import_argument(ey_mlir_importer_t *importer,
                                       const ey_mlir_definition_t *argument, ey_ports_t *ports) {
  ey_graph_t *graph = importer->graph;
  const ey_mlir_type_t *type = argument->type;
  const char *name = argument->name + 1;
  if (!type) ey_fail(graph, EY_INVALID_ARGUMENT, "argument %s has no type", argument->name);
  if (ey_mlir_is_one_of(type->name, "!stablehlo.token !mhlo.token"))
    return ey_mlir_of_parts(graph, NULL, NULL);
  ey_node_t *bound = ey_bound_input(graph, importer->options, name);
  if (bound) return ey_mlir_of_parts(graph, bound, NULL);
  ey_node_t *node = ey_argument(graph, ey_mlir_open_type(importer, type, name), name);
  ey_mlir_value_t value = ey_mlir_separate(graph, node, type);
  EY_PUSH(graph->arena, *ports, {name, type->kind == EY_MLIR_SCALAR_TYPE, complex_dtype(value)});
  if (!argument->attributes) return value;
  return ey_mlir_follow_affinity(
      importer, value, ey_mlir_find_in(argument->attributes, "iree.abi.affinity stream.affinity"));
}

// A tuple gives a port for each tensor in it.
static void add_result(ey_graph_t *graph, ey_mlir_value_t value, bool is_scalar, ey_ports_t *ports,
                       ey_nodes_t *nodes) {
  for (int i = 0; i < value->elements.count; i++)
    add_result(graph, value->elements.items[i], false, ports, nodes);
  if (!value->parts[0] && !value->scalar.real) return;
  value = ey_mlir_as_tensor(graph, value);
  EY_PUSH(graph->arena, *nodes, ey_mlir_interleave(graph, value));
  EY_PUSH(graph->arena, *ports, {NULL, is_scalar, complex_dtype(value)});
}

static ey_mlir_types_t declared_results(ey_graph_t *graph, const ey_mlir_operation_t *function) {
  const ey_mlir_item_t *signature = ey_mlir_find_in(&function->items, "function_type");
  if (!signature || !signature->next) return function->result_types;
  ey_mlir_types_t types = {0};
  if (signature->next->type) EY_PUSH(graph->arena, types, signature->next->type);
  for (const ey_mlir_item_t *item = signature->next->first; item; item = item->next)
    if (item->type) EY_PUSH(graph->arena, types, item->type);
  return types;
}

void ey_mlir_export(ey_mlir_importer_t *importer, ey_mlir_symbol_t *function, const char *name) {
  ey_graph_t *graph = importer->graph;
  const ey_mlir_operation_t *operation = function->operation;
  const ey_mlir_definitions_t *declared = &operation->regions.items[0]->arguments;
  ey_ports_t inputs = {0}, outputs = {0};
  ey_region_t *body = ey_region_begin(graph);
  ey_mlir_values_t values = {0};
  for (int i = 0; i < declared->count; i++)
    EY_PUSH(graph->arena, values, import_argument(importer, declared->items[i], &inputs));
  values = ey_mlir_inline(importer, function, values);

  ey_mlir_types_t types = declared_results(graph, operation);
  ey_require_count(graph, values.count, types.count, "values returned");
  ey_nodes_t results = {0};
  for (int i = 0; i < values.count; i++)
    add_result(graph, ey_mlir_conform(graph, values.items[i], types.items[i]),
               types.items[i]->kind == EY_MLIR_SCALAR_TYPE, &outputs, &results);
  for (int i = 0; i < declared->count; i++) {
    const ey_mlir_definition_t *argument = declared->items[i];
    if (!argument->is_overwritten) continue;
    add_result(graph, ey_mlir_as_tensor(graph, argument->value), false, &outputs, &results);
    outputs.items[outputs.count - 1].name =
        ey_arena_format(graph->arena, "%s_written", argument->name + 1);
  }
  ey_region_end(graph, results.items, results.count);

  const ey_mlir_item_t *model = ey_mlir_find_in(&operation->items, "iree.abi.model");
  bool is_asynchronous =
      importer->options->asynchronous || (model && ey_mlir_mentions(model, "coarse-fences"));
  EY_PUSH(graph->arena, graph->functions,
          {.name = name,
           .flags = is_asynchronous ? EY_FUNCTION_ASYNCHRONOUS : 0,
           .body = body,
           .inputs = inputs.items,
           .outputs = outputs.items});
}
