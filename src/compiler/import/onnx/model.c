// Field numbers are those of onnx.proto.
#include "compiler/import/onnx/model.h"

#include <string.h>

static ey_onnx_graph_t *decode_graph(ey_wire_t message, int depth);

static const char *decode_domain(const ey_field_t *field) {
  const char *domain = ey_field_string(field);
  return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

static void append_integers(const ey_field_t *field, ey_onnx_numbers_t *list) {
  for (ey_wire_t payload = field->payload; ey_wire_size(payload);)
    EY_PUSH(payload.graph->arena, *list, (int64_t)ey_wire_number(&payload, EY_WIRE_VARINT));
}

static void append_floats(const ey_field_t *field, ey_onnx_attribute_t *attribute) {
  for (ey_wire_t payload = field->payload; ey_wire_size(payload);) {
    uint32_t bits = (uint32_t)ey_wire_number(&payload, EY_WIRE_FIXED32);
    float value;
    memcpy(&value, &bits, sizeof value);
    EY_PUSH(payload.graph->arena, attribute->floats, value);
  }
}

static ey_onnx_tensor_t *decode_tensor(ey_wire_t message) {
  ey_onnx_tensor_t *tensor =
      EY_MAKE(message.graph->arena, ey_onnx_tensor_t, .name = "", .message = message);
  for (ey_field_t field; ey_wire_field(&message, &field);) {
    if (field.number == 1) append_integers(&field, &tensor->dimensions);
    if (field.number == 2) tensor->element_type = ey_field_integer(&field);
    if (field.number == 8) tensor->name = ey_field_string(&field);
  }
  return tensor;
}

static ey_onnx_tensor_t *decode_sparse_tensor(ey_wire_t message) {
  ey_onnx_tensor_t *tensor = EY_NEW(message.graph->arena, ey_onnx_tensor_t);
  for (ey_field_t field; ey_wire_field(&message, &field);) {
    if (field.number == 1) tensor->sparse_values = decode_tensor(ey_field_bytes(&field));
    if (field.number == 2) tensor->sparse_indices = decode_tensor(ey_field_bytes(&field));
    if (field.number == 3) append_integers(&field, &tensor->dimensions);
  }
  if (!tensor->sparse_values || !tensor->sparse_indices)
    ey_fail(message.graph, EY_INVALID_ARGUMENT, "a sparse tensor lacks its values or its indices");
  tensor->name = tensor->sparse_values->name;
  tensor->element_type = tensor->sparse_values->element_type;
  return tensor;
}

static ey_onnx_dimension_t decode_dimension(ey_wire_t message) {
  ey_onnx_dimension_t dimension = {-1, ""};
  for (ey_field_t field; ey_wire_field(&message, &field);) {
    if (field.number == 1) dimension.size = ey_field_integer(&field);
    if (field.number == 2) dimension.name = ey_field_string(&field);
  }
  return dimension;
}

static void decode_tensor_type(ey_wire_t message, ey_onnx_declaration_t *declaration) {
  for (ey_field_t field; ey_wire_field(&message, &field);) {
    if (field.number == 1) declaration->element_type = ey_field_integer(&field);
    if (field.number != 2) continue;
    declaration->has_shape = true;
    ey_wire_t shape = ey_field_bytes(&field);
    for (ey_field_t size; ey_wire_field(&shape, &size);)
      if (size.number == 1)
        EY_PUSH(message.graph->arena, declaration->shape, decode_dimension(ey_field_bytes(&size)));
  }
}

static void decode_type(ey_wire_t message, ey_onnx_declaration_t *declaration, int depth);

// The type that an optional or a sequence holds.
static void decode_held_type(ey_wire_t message, ey_onnx_declaration_t *declaration, int depth) {
  if (depth > EY_ONNX_MAX_DEPTH)
    ey_fail(message.graph, EY_UNIMPLEMENTED, "types nest more than %d deep", EY_ONNX_MAX_DEPTH);
  for (ey_field_t field; ey_wire_field(&message, &field);)
    if (field.number == 1) decode_type(ey_field_bytes(&field), declaration, depth + 1);
}

static void decode_type(ey_wire_t message, ey_onnx_declaration_t *declaration, int depth) {
  for (ey_field_t field; ey_wire_field(&message, &field);) {
    switch (field.number) {
      case 1: decode_tensor_type(ey_field_bytes(&field), declaration); break;
      case 4:
        declaration->container = "a sequence";
        declaration->item = EY_NEW(message.graph->arena, ey_onnx_declaration_t);
        declaration->item->name = "";
        decode_held_type(ey_field_bytes(&field), declaration->item, depth);
        break;
      case 5: declaration->container = "a map"; break;
      case 8: declaration->container = "a sparse tensor"; break;
      case 9:
        declaration->is_optional = true;
        decode_held_type(ey_field_bytes(&field), declaration, depth);
        break;
      default: break;
    }
  }
}

static ey_onnx_declaration_t decode_declaration(ey_wire_t message) {
  ey_onnx_declaration_t declaration = {.name = ""};
  for (ey_field_t field; ey_wire_field(&message, &field);) {
    if (field.number == 1) declaration.name = ey_field_string(&field);
    if (field.number == 2) decode_type(ey_field_bytes(&field), &declaration, 0);
  }
  return declaration;
}

// Some writers leave out a value that is zero or empty, and say only which type it has.
static void apply_attribute_type(ey_arena_t *arena, ey_onnx_attribute_t *attribute, int64_t type) {
  enum { FLOAT = 1, INT = 2, STRING = 3, FLOATS = 6, STRINGS = 8 };
  if (type == FLOAT && !attribute->floats.count) EY_PUSH(arena, attribute->floats, 0);
  if (type == INT && !attribute->integers.count) EY_PUSH(arena, attribute->integers, 0);
  if (type == STRING && !attribute->strings.count) EY_PUSH(arena, attribute->strings, "");
  attribute->is_list = type >= FLOATS && type <= STRINGS;
}

static ey_onnx_attribute_t decode_attribute(ey_wire_t message, int depth) {
  ey_arena_t *arena = message.graph->arena;
  ey_onnx_attribute_t attribute = {.name = ""};
  int64_t type = 0;
  for (ey_field_t field; ey_wire_field(&message, &field);) {
    switch (field.number) {
      case 1: attribute.name = ey_field_string(&field); break;
      case 2:
      case 7: append_floats(&field, &attribute); break;
      case 3:
      case 8: append_integers(&field, &attribute.integers); break;
      case 4:
      case 9: EY_PUSH(arena, attribute.strings, ey_field_string(&field)); break;
      case 5: attribute.tensor = decode_tensor(ey_field_bytes(&field)); break;
      case 6: attribute.graph = decode_graph(ey_field_bytes(&field), depth + 1); break;
      case 20: type = ey_field_integer(&field); break;
      case 21: attribute.reference = ey_field_string(&field); break;
      case 22: attribute.tensor = decode_sparse_tensor(ey_field_bytes(&field)); break;
      default: break;
    }
  }
  if (attribute.reference && !*attribute.reference) attribute.reference = NULL;
  apply_attribute_type(arena, &attribute, type);
  return attribute;
}

static ey_onnx_node_t *decode_node(ey_wire_t message, int depth) {
  ey_arena_t *arena = message.graph->arena;
  ey_onnx_node_t *node =
      EY_MAKE(arena, ey_onnx_node_t, .name = "", .domain = "", .type = "", .overload = "");
  for (ey_field_t field; ey_wire_field(&message, &field);) {
    switch (field.number) {
      case 1: EY_PUSH(arena, node->inputs, ey_field_string(&field)); break;
      case 2: EY_PUSH(arena, node->outputs, ey_field_string(&field)); break;
      case 3: node->name = ey_field_string(&field); break;
      case 4: node->type = ey_field_string(&field); break;
      case 5:
        EY_PUSH(arena, node->attributes, decode_attribute(ey_field_bytes(&field), depth));
        break;
      case 7: node->domain = decode_domain(&field); break;
      case 8: node->overload = ey_field_string(&field); break;
      default: break;
    }
  }
  // A node with no name is known by what it makes.
  if (!*node->name && node->outputs.count) node->name = node->outputs.items[0];
  return node;
}

static ey_onnx_graph_t *decode_graph(ey_wire_t message, int depth) {
  ey_arena_t *arena = message.graph->arena;
  if (depth > EY_ONNX_MAX_DEPTH)
    ey_fail(message.graph, EY_UNIMPLEMENTED, "subgraphs nest more than %d deep", EY_ONNX_MAX_DEPTH);
  ey_onnx_graph_t *graph = EY_MAKE(arena, ey_onnx_graph_t, .name = "");
  for (ey_field_t field; ey_wire_field(&message, &field);) {
    switch (field.number) {
      case 1: EY_PUSH(arena, graph->nodes, decode_node(ey_field_bytes(&field), depth)); break;
      case 2: graph->name = ey_field_string(&field); break;
      case 5: EY_PUSH(arena, graph->initializers, decode_tensor(ey_field_bytes(&field))); break;
      case 10: graph->description = field.payload; break;
      case 11: EY_PUSH(arena, graph->inputs, decode_declaration(ey_field_bytes(&field))); break;
      case 12: EY_PUSH(arena, graph->outputs, decode_declaration(ey_field_bytes(&field))); break;
      case 13:
        EY_PUSH(arena, graph->intermediates, decode_declaration(ey_field_bytes(&field)));
        break;
      case 15:
        EY_PUSH(arena, graph->initializers, decode_sparse_tensor(ey_field_bytes(&field)));
        break;
      default: break;
    }
  }
  ey_onnx_order_nodes(arena, graph);
  return graph;
}

// Sets `opset` if the message is about the default domain.
static void decode_opset(ey_wire_t message, int64_t *opset) {
  const char *domain = "";
  int64_t version = 0;
  for (ey_field_t field; ey_wire_field(&message, &field);) {
    if (field.number == 1) domain = decode_domain(&field);
    if (field.number == 2) version = ey_field_integer(&field);
  }
  if (!*domain) *opset = version;
}

static ey_onnx_function_t *decode_function(ey_wire_t message) {
  ey_arena_t *arena = message.graph->arena;
  ey_onnx_function_t *function =
      EY_MAKE(arena, ey_onnx_function_t, .domain = "", .body.name = "", .overload = "");
  ey_onnx_graph_t *body = &function->body;
  for (ey_field_t field; ey_wire_field(&message, &field);) {
    switch (field.number) {
      case 1: body->name = ey_field_string(&field); break;
      case 4: EY_PUSH(arena, body->inputs, {.name = ey_field_string(&field)}); break;
      case 5: EY_PUSH(arena, body->outputs, {.name = ey_field_string(&field)}); break;
      case 7: EY_PUSH(arena, body->nodes, decode_node(ey_field_bytes(&field), 0)); break;
      case 9: decode_opset(ey_field_bytes(&field), &function->opset); break;
      case 10: function->domain = decode_domain(&field); break;
      case 11:
        EY_PUSH(arena, function->defaults, decode_attribute(ey_field_bytes(&field), 0));
        break;
      case 12:
        EY_PUSH(arena, body->intermediates, decode_declaration(ey_field_bytes(&field)));
        break;
      case 13: function->overload = ey_field_string(&field); break;
      default: break;
    }
  }
  ey_onnx_order_nodes(arena, body);
  return function;
}

ey_onnx_model_t ey_onnx_decode(ey_graph_t *graph, ey_source_t source) {
  ey_wire_t message = {graph, source.data, source.data + source.size};
  ey_onnx_model_t model = {0};
  bool names_an_opset = false;
  for (ey_field_t field; ey_wire_field(&message, &field);) {
    if (field.number == 7) model.graph = decode_graph(ey_field_bytes(&field), 0);
    if (field.number == 8) decode_opset(ey_field_bytes(&field), &model.opset);
    if (field.number == 25)
      EY_PUSH(graph->arena, model.functions, decode_function(ey_field_bytes(&field)));
    names_an_opset |= field.number == 8;
  }
  if (!model.graph || !names_an_opset)
    ey_fail(graph, EY_INVALID_ARGUMENT,
            "the file has no %s, so it is truncated or not an ONNX model; download or export the "
            "model again",
            model.graph ? "opset" : "graph");
  return model;
}
