// An ONNX file as structures in the arena. Tensors' elements are left where they are.
//
// A name that the file leaves out is "", and so is the default domain.
#pragma once

#include "compiler/import/import.h"
#include "compiler/import/onnx/protobuf.h"

typedef EY_LIST(int64_t) ey_onnx_numbers_t;

typedef struct ey_onnx_tensor {
  const char *name;
  int64_t element_type;  // TensorProto.DataType
  ey_onnx_numbers_t dimensions;
  ey_wire_t message;                     // the whole TensorProto, for its data fields
  struct ey_onnx_tensor *sparse_values;  // with `sparse_indices`, in place of `message`
  struct ey_onnx_tensor *sparse_indices;
  ey_node_t *constant;  // once made
} ey_onnx_tensor_t;

typedef struct {
  int64_t size;  // negative if dynamic
  const char *name;
} ey_onnx_dimension_t;

// A ValueInfoProto. An optional is described by what it may hold.
typedef struct ey_onnx_declaration {
  const char *name;
  bool is_optional;
  struct ey_onnx_declaration *item;  // of a sequence; otherwise NULL
  const char *container;             // "a sequence" and so on; NULL for a tensor
  int64_t element_type;              // 0 if not declared
  bool has_shape;
  EY_LIST(ey_onnx_dimension_t) shape;
} ey_onnx_declaration_t;
typedef EY_LIST(ey_onnx_declaration_t) ey_onnx_declarations_t;

// A lone number or string is a list of one.
typedef struct {
  const char *name;
  const char *reference;  // in a function, the caller's attribute that this stands for; or NULL
  bool is_list;
  ey_onnx_numbers_t integers;
  EY_LIST(float) floats;
  ey_strings_t strings;
  ey_onnx_tensor_t *tensor;
  struct ey_onnx_graph *graph;
} ey_onnx_attribute_t;
typedef EY_LIST(ey_onnx_attribute_t) ey_onnx_attributes_t;

typedef struct {
  const char *name, *domain, *type, *overload;
  ey_strings_t inputs, outputs;
  ey_onnx_attributes_t attributes;
} ey_onnx_node_t;

typedef struct ey_onnx_graph {
  const char *name;
  ey_wire_t description;
  EY_LIST(ey_onnx_node_t *) nodes;  // each after those that it reads
  EY_LIST(ey_onnx_tensor_t *) initializers;
  ey_onnx_declarations_t inputs, outputs, intermediates;
} ey_onnx_graph_t;

typedef struct {
  const char *domain;
  ey_onnx_graph_t body;  // has the function's name
  const char *overload;
  ey_onnx_attributes_t defaults;
  int64_t opset;  // 0 if it names none
} ey_onnx_function_t;

typedef struct {
  ey_onnx_graph_t *graph;
  int64_t opset;  // of the default domain; 0 if the file names none
  EY_LIST(ey_onnx_function_t *) functions;
} ey_onnx_model_t;

// How deeply subgraphs, and calls of functions, may nest.
#define EY_ONNX_MAX_DEPTH 64

ey_onnx_model_t ey_onnx_decode(ey_graph_t *graph, ey_source_t source);
// Moves nodes after their producers where the file does not, and otherwise keeps their order.
void ey_onnx_order_nodes(ey_arena_t *arena, ey_onnx_graph_t *graph);
// Appends the names that a node and its subgraphs read. The subgraphs' own values are among them.
void ey_onnx_collect_reads(ey_arena_t *arena, const ey_onnx_node_t *node, ey_strings_t *reads);
