#include "compiler/host/sections.h"

#include <string.h>

#include "compiler/graph/print.h"
#include "compiler/host/preparer.h"

ey_module_builder_t *ey_module_builder_create(ey_graph_t *graph, const ey_options_t *options) {
  ey_arena_t *arena = graph->arena;
  ey_module_builder_t *module = EY_MAKE(arena, ey_module_builder_t, graph, options, {arena},
                                        {arena}, {arena}, {arena}, {{arena}, {arena}});
  ey_text_append(&module->strings, "", 1);
  return module;
}

static const uint32_t *in_arena(ey_arena_t *arena, size_t number) {
  return EY_MAKE(arena, uint32_t, (uint32_t)number);
}

uint32_t ey_module_string(ey_module_builder_t *module, const char *text) {
  if (!text || !*text) return 0;
  const uint32_t *offset = ey_map_get_string(&module->string_offsets, text);
  if (offset) return *offset;
  offset = in_arena(module->graph->arena, module->strings.length);
  ey_map_put_string(&module->string_offsets, text, offset);
  ey_text_append(&module->strings, text, strlen(text) + 1);
  return *offset;
}

static ey_size_record_t size_record(ey_module_builder_t *module, ey_index_t size) {
  if (ey_is_static(size)) return (ey_size_record_t){size->constant};
  const ey_atom_t *atom = ey_as_atom(size);
  const char *name = atom && atom->name ? atom->name : ey_index_text(module->graph, size);
  return (ey_size_record_t){-1, ey_module_string(module, strchr(name, '?') ? "" : name)};
}

static void add_port(ey_module_builder_t *module, const ey_node_t *node, ey_port_info_t info) {
  ey_graph_t *graph = module->graph;
  int rank = node->shape.count - (info.complex_dtype != EY_DTYPE_NONE);
  if (rank > EY_MAX_RANK)
    ey_fail(graph, EY_UNIMPLEMENTED, "%s has more than %d dimensions", ey_type_text(graph, node),
            EY_MAX_RANK);
  ey_port_record_t port = {
      ey_module_string(module, info.name), info.complex_dtype ? info.complex_dtype : node->dtype,
      info.is_scalar ? EY_PORT_SCALAR : 0, (uint32_t)rank, (uint32_t)module->sizes.count};
  EY_PUSH(graph->arena, module->ports, port);
  for (int i = 0; i < rank; i++)
    EY_PUSH(graph->arena, module->sizes, size_record(module, node->shape.at[i]));
}

void ey_module_place_constant(ey_module_builder_t *module, ey_constant_record_t *record) {
  record->offset = module->constant_bytes;
  module->constant_bytes += ey_align_up(record->size, EY_MODULE_ALIGNMENT);
}

void ey_module_name_constant(ey_module_builder_t *module, ey_constant_record_t *record,
                             const ey_node_t *node, const char *scope, const char *key) {
  record->kind = EY_CONSTANT_PARAMETER;
  record->scope = ey_module_string(module, scope);
  record->key = ey_module_string(module, key);
  record->port = (uint32_t)module->ports.count;
  record->offset = 0;
  // A packed weight may have more axes than a port can.
  ey_node_t declared = *node;
  if (node->shape.count > EY_MAX_RANK)
    declared.shape = (ey_indices_t){1, {ey_product(module->graph, node->shape)}};
  add_port(module, &declared, (ey_port_info_t){0});
}

static const uint32_t *add_constant(ey_module_builder_t *module, ey_node_t *node) {
  ey_arena_t *arena = module->graph->arena;
  ey_constant_record_t record = {.size = (uint64_t)ey_byte_size(module->graph, node)->constant};
  if (node->kind == EY_NODE_PARAMETER)
    ey_module_name_constant(module, &record, node, node->detail, node->name);
  else if (ey_depends_on_parameters(module->graph, node))
    record.kind = EY_CONSTANT_DERIVED;
  else
    ey_module_place_constant(module, &record);
  const uint32_t *number = in_arena(arena, (size_t)module->constants.count);
  EY_PUSH(arena, module->constants, record);
  EY_PUSH(arena, module->constant_sources, {module->graph, node});
  return number;
}

uint32_t ey_module_constant(ey_module_builder_t *module, ey_node_t *node) {
  const ey_node_t *pooled = ey_pool_constant(&module->pool, module->graph, node);
  const uint32_t *number = ey_map_get(&module->constant_numbers, pooled);
  if (!number) ey_map_put(&module->constant_numbers, pooled, number = add_constant(module, node));
  bool is_wanted = module->constants.items[*number].kind == EY_CONSTANT_DERIVED;
  for (int i = 0; is_wanted && i < module->derived_nodes.count; i++)
    is_wanted = ey_map_get(&module->pool.by_node, module->derived_nodes.items[i]) != pooled;
  if (is_wanted) EY_PUSH(module->graph->arena, module->derived_nodes, node);
  return *number;
}

void ey_module_add_function(ey_module_builder_t *module, const ey_graph_function_t *function) {
  static const ey_region_t no_ports;
  const ey_region_t *body = function->kind == EY_FUNCTION_PART ? &no_ports : function->body;
  ey_function_record_t record = {.name = ey_module_string(module, function->name),
                                 .kind = function->kind,
                                 .flags = function->flags,
                                 .first_port = (uint32_t)module->ports.count,
                                 .input_count = (uint32_t)body->arguments.count,
                                 .output_count = (uint32_t)body->results.count,
                                 .repeat_count = (uint32_t)module->options->dispatch_repeat_count};
  record.alias = ey_module_string(module, function->alias);
  if (module->options->asynchronous && ey_function_kind_is_exported(function->kind))
    record.flags = EY_FUNCTION_ASYNCHRONOUS;
  for (int i = 0; i < body->arguments.count; i++)
    add_port(module, body->arguments.items[i], function->inputs[i]);
  for (int i = 0; i < body->results.count; i++)
    add_port(module, body->results.items[i], function->outputs[i]);
  EY_PUSH(module->graph->arena, module->functions, record);
}
