// What lasts from call to call: resource variables, and the states of recurrent layers.
#include <string.h>

#include "compiler/import/tflite/operators/operators.h"

static ey_tflite_variable_t *add_variable(ey_tflite_importer_t *importer, const char *name) {
  ey_tflite_variable_t *variable =
      EY_MAKE(importer->graph->arena, ey_tflite_variable_t, name, importer->graph->global_count++);
  EY_PUSH(importer->graph->arena, importer->variables, variable);
  return variable;
}

ey_tflite_variable_t *ey_tflite_state(ey_tflite_importer_t *importer,
                                      const ey_tflite_tensor_t *tensor) {
  ey_tflite_variable_t *state = ey_map_get(&importer->states, tensor);
  if (state) return state;
  state = add_variable(importer, tensor->name);
  state->declaration = tensor;
  ey_map_put(&importer->states, tensor, state);
  return state;
}

void ey_tflite_update_state(const ey_tflite_call_t *call, int position, ey_node_t *value) {
  ey_graph_t *graph = call->graph;
  const ey_tflite_tensor_t *tensor = ey_tflite_input_tensor(call, position);
  if (!tensor->is_variable || tensor->dtype != value->dtype)
    ey_fail(graph, EY_INVALID_ARGUMENT, "input %d must be a variable of type %s", position,
            ey_dtype_name(value->dtype));
  ey_global_store(graph, ey_tflite_state(call->importer, tensor)->global,
                  ey_reshape(graph, value, ey_tflite_stored_shape(graph, tensor)));
}

static ey_node_t *import_handle(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { CONTAINER, NAME };
  const char *container = ey_flat_string(ey_tflite_options(call, CONTAINER), CONTAINER);
  const char *name = ey_flat_string(ey_tflite_options(call, NAME), NAME);
  const char *key = ey_arena_format(graph->arena, "%zu:%s%s", strlen(container), container, name);
  ey_tflite_variable_t *variable = ey_map_get_string(&call->importer->resources, key);
  if (!variable) variable = add_variable(call->importer, name);
  ey_map_put_string(&call->importer->resources, key, variable);
  ey_tflite_output_tensor(call, 0);
  call->outputs.items[0].variable = variable;
  return NULL;
}

// The variable that input 0 names. `tensor` is read from it, or assigned to it.
static ey_tflite_variable_t *used_variable(const ey_tflite_call_t *call,
                                           const ey_tflite_tensor_t *tensor) {
  ey_tflite_variable_t *variable = call->inputs.count ? call->inputs.items[0].variable : NULL;
  if (!variable) ey_fail(call->graph, EY_UNIMPLEMENTED, "input 0 must come from a VAR_HANDLE");
  if (!variable->declaration) variable->declaration = tensor;
  if (variable->declaration->dtype != tensor->dtype)
    ey_fail(call->graph, EY_UNIMPLEMENTED, "variable \"%s\" holds both %s and %s", variable->name,
            ey_tflite_type_name(variable->declaration->type), ey_tflite_type_name(tensor->type));
  return variable;
}

static ey_node_t *import_read(ey_graph_t *graph, ey_tflite_call_t *call) {
  const ey_tflite_tensor_t *tensor = ey_tflite_output_tensor(call, 0);
  ey_type_t type = {ey_tflite_dtype(graph, tensor), ey_tflite_open_shape(graph, tensor)};
  if (ey_dtype_is_complex(type.dtype))
    ey_fail(graph, EY_UNIMPLEMENTED, "complex variables are not supported");
  return ey_global_load(graph, used_variable(call, tensor)->global, type);
}

static ey_node_t *import_assign(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_global_store(graph, used_variable(call, ey_tflite_input_tensor(call, 1))->global,
                  ey_tflite_input(call, 1));
  return NULL;
}

// The subgraph runs when a session is created.
static ey_node_t *import_call_once(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_tflite_importer_t *importer = call->importer;
  const ey_tflite_subgraph_t *subgraph = ey_tflite_subgraph_numbered(call, ey_tflite_int(call, 0));
  if (ey_map_get(&importer->is_initialiser, subgraph)) return NULL;
  ey_map_put(&importer->is_initialiser, subgraph, subgraph);
  EY_PUSH(graph->arena, importer->initialisers, subgraph);
  return NULL;
}

// A variable starts as zeros, which for bytes means their zero point.
static void clear(ey_graph_t *graph, const ey_tflite_variable_t *variable) {
  const ey_tflite_tensor_t *tensor = variable->declaration;
  graph->origin = variable->name;
  if (!tensor) {
    ey_global_store(graph, variable->global, ey_zeros(graph, EY_F32, EY_NO_INDICES));
    return;
  }
  bool has_zero = tensor->dtype == EY_I8 && ey_tflite_is_quantised(tensor);
  ey_expr_t zero =
      ey_integer(graph, tensor->dtype, has_zero ? ey_tflite_grid(graph, tensor).zero : 0);
  ey_global_store(graph, variable->global,
                  ey_compute(graph, ey_tflite_stored_shape(graph, tensor), zero));
}

// The subgraphs may name more variables, and then everything is imported again.
void ey_tflite_import_initialiser(ey_tflite_importer_t *importer) {
  ey_graph_t *graph = importer->graph;
  graph->location = importer->source.path;
  ey_region_t *body = NULL;
  for (int cleared = -1; cleared < importer->variables.count;) {
    body = ey_region_begin(graph);
    for (cleared = 0; cleared < importer->variables.count; cleared++)
      clear(graph, importer->variables.items[cleared]);
    for (int i = 0; i < importer->initialisers.count; i++)
      ey_tflite_import_subgraph(importer, importer->initialisers.items[i], (ey_tflite_values_t){0});
    ey_region_end(graph, NULL, 0);
  }
  if (body && body->effects.count)
    EY_PUSH(graph->arena, graph->functions,
            {.name = "__initialize", .kind = EY_FUNCTION_INITIALIZER, .body = body});
}

const ey_tflite_row_t ey_tflite_variable_rows[] = {
    {"ASSIGN_VARIABLE", import_assign},
    {"CALL_ONCE", import_call_once, EY_TFLITE_CALL_ONCE_OPTIONS},
    {"READ_VARIABLE", import_read},
    {"VAR_HANDLE", import_handle, EY_TFLITE_VAR_HANDLE_OPTIONS},
    {0},
};
