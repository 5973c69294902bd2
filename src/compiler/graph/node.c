// The pure nodes: constants, computed tensors and updates.
#include "compiler/graph/polynomial.h"
#include "compiler/graph/print.h"
#include "compiler/graph/rewrite.h"

#define MAX_BYTES (INT64_C(1) << 56)

ey_graph_t *ey_graph_create(ey_arena_t *arena) {
  ey_graph_t *graph = EY_NEW(arena, ey_graph_t);
  graph->arena = graph->interned.arena = graph->proofs.arena = graph->evaluated.arena = arena;
  graph->broadcasts.arena = graph->location_details.arena = graph->int8_sums.arena = arena;
  graph->name = "module";
  return graph;
}

void ey_name_source_value(ey_graph_t *graph, ey_node_t *node, const char *name) {
  if (!graph->region || graph->region->parent) return;
  EY_PUSH(graph->arena, graph->source_values, {node, graph->location, name, graph->next_id});
}

ey_index_t ey_byte_size(ey_graph_t *graph, const ey_node_t *node) {
  ey_index_t count = ey_product(graph, node->shape);
  int bits = ey_dtype_bits(node->dtype);
  return ey_dtype_is_packed(node->dtype) ? ey_index_ceil_div(graph, count, ey_int(graph, 8 / bits))
                                         : ey_index_scale(graph, count, bits / 8);
}

static void add_input(ey_graph_t *graph, ey_node_t *node, ey_node_t *input) {
  for (int i = 0; i < node->inputs.count; i++)
    if (node->inputs.items[i] == input) return;
  EY_PUSH(graph->arena, node->inputs, input);
}

void ey_node_find_inputs(ey_graph_t *graph, ey_node_t *node) {
  ey_nodes_t before = node->inputs;
  node->inputs = (ey_nodes_t){0};
  // A state stays with its update even if simplification has removed every mention of it.
  for (int i = 0; i < before.count; i++)
    if (before.items[i]->kind == EY_NODE_STATE) add_input(graph, node, before.items[i]);
  ey_exprs_t parts = ey_expr_parts(graph, node->exprs.items, node->exprs.count);
  for (int round = 0; round < 2; round++)
    for (int i = 0; i < parts.count; i++) {
      ey_node_t *input = parts.items[i]->node;
      if (input && (round == 1 || input->kind == EY_NODE_STATE)) add_input(graph, node, input);
    }
}

static void check_shape(ey_graph_t *graph, const ey_node_t *node) {
  double least_bytes = ey_dtype_bits(node->dtype) / 8.0;
  for (int i = 0; i < node->shape.count; i++) {
    ey_index_t size = node->shape.at[i];
    if (size->high < 0)
      ey_fail(graph, EY_INVALID_ARGUMENT, "%s has a negative size", ey_type_text(graph, node));
    if (size->has_values) ey_fail(graph, EY_INTERNAL, "a size reads tensor data");
    least_bytes *= (double)EY_MAX(size->low, 1);
  }
  if (least_bytes > (double)MAX_BYTES)
    ey_fail(graph, EY_OUT_OF_RANGE, "%s is too large for any memory", ey_type_text(graph, node));
}

static const ey_region_t *nested_or_null(const ey_region_t *region) {
  return region && region->parent ? region : NULL;
}

// The branch or loop body in which the source has the node now being made, or NULL.
static const ey_region_t *source_region(const ey_graph_t *graph) {
  return graph->replaced ? graph->replaced->source_region : nested_or_null(graph->region);
}

// A node that is asked for twice may rely on the requirements before either place.
static void note_place_in_source(const ey_graph_t *graph, ey_node_t *node) {
  const ey_node_t *replaced = graph->replaced;
  int loop_depth = replaced ? replaced->loop_depth : graph->region ? graph->region->loop_depth : 0;
  node->loop_depth = EY_MAX(node->loop_depth, loop_depth);
  node->defined_at = EY_MAX(node->defined_at, replaced ? replaced->defined_at : graph->next_id - 1);
  node->stands_for_half &= replaced && replaced->stands_for_half;
}

ey_node_t *ey_node_add(ey_graph_t *graph, const ey_node_t *model) {
  if (model->dtype != EY_DTYPE_NONE) check_shape(graph, model);
  ey_node_t *node = EY_COPY(graph->arena, model);
  node->id = graph->next_id++;
  node->stands_for_half = true;
  node->source_region = source_region(graph);
  note_place_in_source(graph, node);
  if (!node->origin) node->origin = graph->origin ? graph->origin : "";
  node->inputs.capacity = node->inputs.count;
  node->inputs.items =
      EY_COPY_ARRAY(graph->arena, ey_node_t *, model->inputs.items, model->inputs.count);
  node->exprs.capacity = node->exprs.count;
  node->exprs.items =
      EY_COPY_ARRAY(graph->arena, ey_expr_t, model->exprs.items, model->exprs.count);
  if (node->exprs.count) ey_node_find_inputs(graph, node);
  if (node->kind < EY_NODE_ARGUMENT) return node;
  if (!graph->region) ey_fail(graph, EY_INTERNAL, "an effect or argument is outside any function");
  if (node->kind == EY_NODE_ARGUMENT)
    EY_PUSH(graph->arena, graph->region->arguments, node);
  else
    EY_PUSH(graph->arena, graph->region->effects, node);
  return node;
}

static bool is_static_shape(ey_indices_t shape) {
  for (int i = 0; i < shape.count; i++)
    if (!ey_is_static(shape.at[i])) return false;
  return true;
}

ey_node_t *ey_constant(ey_graph_t *graph, ey_dtype_t dtype, ey_indices_t shape, const void *data) {
  ey_node_t *node =
      ey_node_add(graph, &(ey_node_t){EY_NODE_CONSTANT, .dtype = dtype, .shape = shape,
                                      .is_constant = true, .data = data});
  node->source_bytes = ey_byte_size(graph, node)->constant;
  graph->constant_bytes += (double)node->source_bytes;
  return node;
}

ey_node_t *ey_parameter(ey_graph_t *graph, ey_type_t type, const char *scope, const char *key) {
  if (!is_static_shape(type.shape))
    ey_fail(graph, EY_UNIMPLEMENTED, "parameter \"%s\" has a dynamic shape", key);
  return ey_node_add(graph, &(ey_node_t){EY_NODE_PARAMETER, .dtype = type.dtype,
                                         .shape = type.shape, .name = key, .detail = scope});
}

// The position of an element in its own node, as simplified bodies write it.
static ey_indices_t own_position(ey_graph_t *graph, ey_indices_t shape) {
  ey_indices_t position = ey_axes(graph, shape);
  for (int i = 0; i < shape.count; i++)
    if (ey_is_int(shape.at[i], 1)) position.at[i] = ey_int(graph, 0);
  return position;
}

static bool is_identity(ey_expr_t body, ey_indices_t shape, ey_indices_t position) {
  return body->kind == EY_EXPR_LOAD && !body->is_flat && !ey_guard_of(body) &&
         body->node->kind != EY_NODE_STATE && ey_same_indices(body->node->shape, shape) &&
         ey_same_indices(ey_expr_indices(body), position);
}

static bool is_constant_compute(ey_indices_t shape, ey_expr_t body) {
  return body->is_constant && is_static_shape(shape);
}

static ey_node_t *new_compute(ey_graph_t *graph, ey_indices_t shape, ey_expr_t body) {
  ey_node_t *node = ey_node_add(graph, &(ey_node_t){EY_NODE_COMPUTE, .dtype = body->dtype,
                                                    .shape = shape, .exprs = {&body, 1}});
  node->is_constant = is_constant_compute(shape, body);
  for (int i = 0; node->is_constant && i < node->inputs.count; i++)
    node->source_bytes =
        EY_MIN(node->source_bytes + node->inputs.items[i]->source_bytes, MAX_BYTES);
  return node;
}

// Copies of a graph share expressions, but never a node, since passes change those.
enum { KEY_KIND, KEY_GRAPH, KEY_REGION, KEY_BODY, KEY_SHAPE };

// Fills in all but the region, and returns the key's size.
static size_t make_key(const ey_graph_t *graph, ey_indices_t shape, ey_expr_t body,
                       uintptr_t *key) {
  key[KEY_KIND] = EY_KEY_NODE;
  key[KEY_GRAPH] = (uintptr_t)graph;
  key[KEY_BODY] = (uintptr_t)body;
  for (int i = 0; i < shape.count; i++) key[KEY_SHAPE + i] = (uintptr_t)shape.at[i];
  return (size_t)(KEY_SHAPE + shape.count) * sizeof *key;
}

void ey_node_intern(ey_graph_t *graph, ey_node_t *node) {
  uintptr_t key[KEY_SHAPE + EY_MAX_AXES];
  key[KEY_REGION] = node->is_constant ? 0 : (uintptr_t)node->source_region;
  ey_map_put_bytes(&graph->interned, key, make_key(graph, node->shape, ey_body(node), key), node);
}

// Equal nodes of two branches stay apart. As one node they would run before both, when neither may
// be taken, and ahead of the requirements that keep their loads in range. An importer may reuse a
// node of an enclosing region, which the source has already run. A pass cannot tell that it has.
static ey_node_t *intern_compute(ey_graph_t *graph, ey_indices_t shape, ey_expr_t body) {
  const ey_region_t *own = is_constant_compute(shape, body) ? NULL : source_region(graph);
  uintptr_t key[KEY_SHAPE + EY_MAX_AXES];
  size_t size = make_key(graph, shape, body, key);
  for (const ey_region_t *region = own;; region = nested_or_null(region->parent)) {
    key[KEY_REGION] = (uintptr_t)region;
    ey_node_t *known = ey_map_get_bytes(&graph->interned, key, size);
    if (known) return known;
    if (!region || graph->replaced) break;
  }
  ey_node_t *node = new_compute(graph, shape, body);
  ey_node_intern(graph, node);
  return node;
}

ey_node_t *ey_compute(ey_graph_t *graph, ey_indices_t shape, ey_expr_t body) {
  ey_indices_t axes = ey_axes(graph, shape), position = own_position(graph, shape);
  if (ey_find(&shape, ey_int(graph, 0)) >= 0) body = ey_bits(graph, body->dtype, 0);
  body = ey_substitute(graph, body, axes, position);
  for (int i = 0; i < body->axes.count; i++)
    if (ey_find(&axes, body->axes.items[i]) < 0)
      ey_fail(graph, EY_INTERNAL, "the body of a %s tensor uses another tensor's axis",
              ey_shape_text(graph, shape));
  if (is_identity(body, shape, position)) return body->node;

  ey_node_t *node = intern_compute(graph, shape, body);
  note_place_in_source(graph, node);
  return node;
}

static ey_node_t *wrap(ey_graph_t *graph, ey_node_kind_t kind, ey_node_t *value) {
  return ey_node_add(graph, &(ey_node_t){kind, .dtype = value->dtype, .shape = value->shape,
                                         .inputs = {&value, 1}});
}

ey_node_t *ey_barrier(ey_graph_t *graph, ey_node_t *value) {
  return wrap(graph, EY_NODE_BARRIER, value);
}

ey_node_t *ey_place(ey_graph_t *graph, ey_node_t *value, int device) {
  ey_node_t *node = ey_barrier(graph, value);
  node->is_placement = true;
  node->device = device;
  return node;
}

ey_node_t *ey_composite(ey_graph_t *graph, ey_algorithm_t algorithm, ey_node_t *value,
                        ey_node_t *const *operands, int operand_count) {
  if (value->is_constant) return value;
  ey_node_t *node = wrap(graph, EY_NODE_COMPOSITE, value);
  node->number = (int)algorithm;
  for (int i = 0; i < operand_count; i++) EY_PUSH(graph->arena, node->inputs, operands[i]);
  return node;
}

ey_node_t *ey_blank_state(ey_graph_t *graph, ey_dtype_t dtype, ey_indices_t shape) {
  return ey_node_add(graph, &(ey_node_t){EY_NODE_STATE, .dtype = dtype, .shape = shape});
}

ey_node_t *ey_state(ey_graph_t *graph, ey_node_t *initial) {
  return wrap(graph, EY_NODE_STATE, initial);
}

ey_node_t *ey_update(ey_graph_t *graph, ey_indices_t parallel, ey_indices_t sequential,
                     const ey_expr_t *stores, int store_count) {
  ey_node_t model = {EY_NODE_UPDATE, .shape = parallel, .number = parallel.count,
                     .exprs = {(ey_expr_t *)stores, store_count}};
  for (int i = 0; i < sequential.count; i++) ey_append(graph, &model.shape, sequential.at[i]);
  return ey_node_add(graph, &model);
}

ey_node_t *ey_updated(ey_graph_t *graph, ey_node_t *update, ey_node_t *state) {
  for (int i = 0; i < update->inputs.count; i++)
    if (update->inputs.items[i] == state)
      return ey_node_add(graph,
                         &(ey_node_t){EY_NODE_RESULT, .dtype = state->dtype, .shape = state->shape,
                                      .inputs = {&update, 1}, .number = i});
  return state->inputs.items[0];
}
