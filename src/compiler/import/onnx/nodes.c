// Walks a graph's nodes: resolves names, inlines functions, and hands each node to its operator.
#include <string.h>

#include "compiler/graph/print.h"
#include "compiler/import/onnx/importer.h"

// Inlining and unrolling multiply nodes, so a small file could otherwise ask for endless work.
enum { MAX_IMPORTED_NODES = 1000000, MAX_DESCRIBED_INPUTS = 12 };

ey_onnx_value_t *ey_onnx_value_of(ey_graph_t *graph, ey_node_t *tensor) {
  return EY_MAKE(graph->arena, ey_onnx_value_t, .tensor = tensor);
}

ey_onnx_value_t *ey_onnx_refused_value(ey_graph_t *graph, const char *refusal) {
  ey_onnx_value_t *value = ey_onnx_value_of(graph, NULL);
  value->refusal = refusal;
  return value;
}

const char *ey_onnx_value_text(ey_graph_t *graph, const ey_onnx_value_t *value) {
  if (value->kind == EY_ONNX_TENSOR) return ey_type_text(graph, value->tensor);
  return value->kind == EY_ONNX_NOTHING ? "an empty optional" : "a sequence";
}

// Small initializers stay in the model, since shapes and axes are among them.
static ey_node_t *read_initializer(ey_onnx_importer_t *importer, ey_onnx_tensor_t *tensor) {
  enum { FEWEST_EXTERNAL_ELEMENTS = 100 };
  ey_graph_t *graph = importer->graph;
  ey_node_t *constant = ey_onnx_constant(importer, tensor);
  if (!importer->options->externalizes_weights || constant->kind == EY_NODE_PARAMETER ||
      ey_product(graph, constant->shape)->constant < FEWEST_EXTERNAL_ELEMENTS)
    return constant;
  return tensor->constant = ey_parameter(graph, ey_type_of(constant), "model", tensor->name);
}

static ey_onnx_value_t *look_up(ey_onnx_importer_t *importer, const ey_onnx_scope_t *scope,
                                const char *name) {
  if (!*name) return NULL;
  for (; scope; scope = scope->parent) {
    // A scope holds each value behind a pointer, since a function's argument may be left out.
    ey_onnx_value_t **slot = ey_map_get_string(&scope->values, name);
    if (!slot) continue;
    ey_onnx_value_t *value = *slot;
    if (value && value->refusal)
      ey_fail(importer->graph, EY_UNIMPLEMENTED, "\"%s\" cannot be read: %s", name, value->refusal);
    if (value && value->initializer) value->tensor = read_initializer(importer, value->initializer);
    return value;
  }
  ey_fail(importer->graph, EY_INVALID_ARGUMENT,
          "\"%s\" is no input, initializer or output of an earlier node", name);
}

static void define(ey_onnx_scope_t *scope, const char *name, ey_onnx_value_t *value) {
  ey_map_put_string(&scope->values, name, EY_COPY(scope->values.arena, &value));
}

static ey_onnx_attributes_t resolve_attributes(ey_arena_t *arena, const ey_onnx_scope_t *scope,
                                               ey_onnx_attributes_t attributes) {
  if (!scope->origin) return attributes;
  ey_onnx_attributes_t resolved = {0};
  for (int i = 0; i < attributes.count; i++) {
    const ey_onnx_attribute_t *attribute = &attributes.items[i];
    if (!attribute->reference) EY_PUSH(arena, resolved, *attribute);
    for (int j = 0; attribute->reference && j < scope->arguments.count; j++) {
      if (strcmp(scope->arguments.items[j].name, attribute->reference) != 0) continue;
      EY_PUSH(arena, resolved, scope->arguments.items[j]);
      resolved.items[resolved.count - 1].name = attribute->name;
      break;
    }
  }
  return resolved;
}

static void inline_function(ey_onnx_call_t *call, const ey_onnx_function_t *function) {
  ey_graph_t *graph = call->graph;
  ey_onnx_scope_t scope = {.source = &function->body,
                           .opset = function->opset ? function->opset : call->opset,
                           .location = graph->location,
                           .origin = graph->origin,
                           .depth = call->scope->depth + 1};
  EY_PUSH_ALL(graph->arena, scope.arguments, call->attributes);
  EY_PUSH_ALL(graph->arena, scope.arguments, function->defaults);
  ey_onnx_values_t outputs = ey_onnx_import_graph(call->importer, &scope, call->inputs);
  for (int i = 0; i < EY_MIN(outputs.count, call->outputs.count); i++)
    call->outputs.items[i] = outputs.items[i];
}

static void translate(ey_onnx_call_t *call) {
  const ey_onnx_function_t *function = ey_onnx_find_function(call->importer, call->node);
  const ey_onnx_operator_t *row = ey_onnx_find_operator(call->importer, call->node);
  call->read_attributes = EY_NEW_ARRAY(call->graph->arena, bool, call->attributes.count);
  call->read_inputs = EY_NEW_ARRAY(call->graph->arena, bool, call->inputs.count);
  if (function) {
    inline_function(call, function);
  } else if (row) {
    call->variant = row->variant;
    ey_node_t *first = row->import(call->graph, call);
    ey_onnx_refuse_unread(call);
    if (first && call->outputs.count) call->outputs.items[0] = ey_onnx_value_of(call->graph, first);
  } else {
    ey_onnx_import_host_call(call->graph, call);
  }
}

static void describe_inputs(const void *node, ey_text_t *text) {
  const ey_onnx_call_t *call = node;
  for (int i = 0; i < EY_MIN(call->inputs.count, MAX_DESCRIBED_INPUTS); i++)
    if (call->inputs.items[i])
      ey_text_printf(text, "\n  input %d \"%s\" is %s", i, call->node->inputs.items[i],
                     ey_onnx_value_text(call->graph, call->inputs.items[i]));
}

static void define_outputs(ey_onnx_scope_t *scope, const ey_onnx_call_t *call) {
  for (int i = 0; i < call->outputs.count; i++) {
    const char *name = call->node->outputs.items[i];
    ey_onnx_value_t *value = call->outputs.items[i];
    if (!*name) continue;
    if (!value)
      value = ey_onnx_refused_value(
          call->graph, ey_arena_format(call->graph->arena, "output %d of %s is not supported", i,
                                       call->node->type));
    if (value->kind == EY_ONNX_TENSOR && !value->refusal) {
      ey_require_rank(call->graph, value->tensor, 0, EY_MAX_RANK, "a tensor");
      ey_name_source_value(call->graph, value->tensor, name);
    }
    define(scope, name, value);
  }
}

static void import_node(ey_onnx_importer_t *importer, ey_onnx_scope_t *scope,
                        const ey_onnx_node_t *node) {
  ey_graph_t *graph = importer->graph;
  ey_locate_node(graph, scope->location, node->name, node->type);
  graph->origin = scope->origin ? scope->origin : node->name;
  if (++importer->imported_count > MAX_IMPORTED_NODES)
    ey_fail(graph, EY_RESOURCE_EXHAUSTED,
            "the model has more than %d nodes once functions are inlined and loops unrolled",
            MAX_IMPORTED_NODES);
  ey_onnx_call_t call = {.graph = graph,
                         .importer = importer,
                         .scope = scope,
                         .node = node,
                         .attributes = resolve_attributes(graph->arena, scope, node->attributes),
                         .opset = scope->opset};
  for (int i = 0; i < node->inputs.count; i++)
    EY_PUSH(graph->arena, call.inputs, look_up(importer, scope, node->inputs.items[i]));
  for (int i = 0; i < node->outputs.count; i++) EY_PUSH(graph->arena, call.outputs, NULL);
  ey_error_context_t outer = graph->error_context;
  graph->error_context = (ey_error_context_t){describe_inputs, &call};
  translate(&call);
  graph->error_context = outer;
  define_outputs(scope, &call);
}

ey_onnx_values_t ey_onnx_import_graph(ey_onnx_importer_t *importer, ey_onnx_scope_t *scope,
                                      ey_onnx_values_t inputs) {
  ey_graph_t *graph = importer->graph;
  const ey_onnx_graph_t *source = scope->source;
  const char *origin = graph->origin;
  if (scope->depth > EY_ONNX_MAX_DEPTH)
    ey_fail(graph, EY_UNIMPLEMENTED, "functions call themselves, or nest more than %d deep",
            EY_ONNX_MAX_DEPTH);
  scope->values = (ey_map_t){graph->arena};
  for (int i = 0; i < source->inputs.count; i++)
    define(scope, source->inputs.items[i].name, i < inputs.count ? inputs.items[i] : NULL);
  for (int i = 0; i < source->initializers.count; i++) {
    ey_onnx_value_t *value = ey_onnx_value_of(graph, NULL);
    value->initializer = source->initializers.items[i];
    ey_onnx_value_t **given = ey_map_get_string(&scope->values, value->initializer->name);
    if (!given || !*given) define(scope, value->initializer->name, value);
  }
  for (int i = 0; i < source->nodes.count; i++) {
    if (!scope->depth)
      ey_progress(importer->options, "importing", (size_t)i, (size_t)source->nodes.count);
    import_node(importer, scope, source->nodes.items[i]);
  }
  graph->location = scope->location;
  graph->origin = origin;
  ey_onnx_values_t outputs = {0};
  for (int i = 0; i < source->outputs.count; i++) {
    ey_onnx_value_t *output = look_up(importer, scope, source->outputs.items[i].name);
    if (!output) ey_fail(graph, EY_INVALID_ARGUMENT, "output %d of the graph has no value", i);
    EY_PUSH(graph->arena, outputs, output);
  }
  return outputs;
}

ey_onnx_values_t ey_onnx_import_subgraph(ey_onnx_call_t *call, const ey_onnx_graph_t *subgraph,
                                         ey_onnx_values_t inputs) {
  if (subgraph->inputs.count < inputs.count)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "the subgraph has %d inputs, and is given %d",
            subgraph->inputs.count, inputs.count);
  ey_onnx_scope_t scope = *call->scope;
  scope.parent = call->scope;
  scope.source = subgraph;
  scope.location = call->graph->location;
  scope.depth++;
  return ey_onnx_import_graph(call->importer, &scope, inputs);
}
