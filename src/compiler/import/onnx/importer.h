// What the parts of the ONNX importer share.
#pragma once

#include "compiler/import/onnx/model.h"
#include "compiler/import/ports.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/parts.h"
#include "compiler/ops/random.h"

typedef enum {
  EY_ONNX_TENSOR,
  EY_ONNX_LIST,     // a sequence whose length is known while compiling
  EY_ONNX_STACK,    // any other sequence: `tensor`, whose first axis counts the items
  EY_ONNX_NOTHING,  // an empty optional. A full one is just its contents.
} ey_onnx_kind_t;

// Values never change, except that an initializer becomes a tensor when it is first read.
typedef struct {
  ey_onnx_kind_t kind;
  ey_node_t *tensor;
  ey_node_t *buffer;  // what a stack is the first rows of, if it has room to grow
  ey_nodes_t items;
  ey_onnx_tensor_t *initializer;
  const char *refusal;  // why it cannot be made, which is an error only if something reads it
} ey_onnx_value_t;

// NULL stands for an optional input or output that is left out.
typedef EY_LIST(ey_onnx_value_t *) ey_onnx_values_t;

typedef struct {
  ey_graph_t *graph;
  const ey_options_t *options;
  ey_source_t source;
  ey_map_t operators;       // rows, by ey_onnx_qualified_name
  ey_map_t functions;       // by domain, name and overload
  ey_map_t external_files;  // by location
  ey_map_t named_sizes;     // the inputs' dynamic dimensions, by name
  ey_map_t joins;           // see ey_onnx_find_joins
  int64_t imported_count;   // of nodes, counting each inlined or unrolled copy
  ey_generator_t generator;
} ey_onnx_importer_t;

// The names that one import of a graph or a function sees.
typedef struct ey_onnx_scope {
  const struct ey_onnx_scope *parent;
  const ey_onnx_graph_t *source;
  ey_map_t values;
  int64_t opset;
  ey_onnx_attributes_t arguments;  // the attributes given to the enclosing function
  const char *location;
  const char *origin;  // the name of the outermost function call, or NULL
  int depth;
} ey_onnx_scope_t;

// One node being imported.
typedef struct {
  ey_graph_t *graph;
  ey_onnx_importer_t *importer;
  const ey_onnx_scope_t *scope;
  const ey_onnx_node_t *node;
  ey_onnx_attributes_t attributes;  // with references resolved
  ey_onnx_values_t inputs, outputs;
  int64_t opset;
  int variant;                          // from the operator's row
  bool *read_attributes, *read_inputs;  // for each, whether the operator has asked for it
} ey_onnx_call_t;

typedef struct {
  const char *name;  // with its domain, unless that is the default
  // Returns the first output, or NULL having set it. Any others it sets.
  ey_node_t *(*import)(ey_graph_t *graph, ey_onnx_call_t *call);
  int variant;  // tells apart operators that share a function
} ey_onnx_operator_t;

// ports.c

// Makes the function's arguments, and gives the value of each of the graph's inputs.
ey_onnx_values_t ey_onnx_import_inputs(ey_onnx_importer_t *importer, const ey_onnx_graph_t *source,
                                       ey_ports_t *ports);
// The function's results, for the values of the graph's outputs.
ey_nodes_t ey_onnx_collect_outputs(ey_onnx_importer_t *importer, const ey_onnx_graph_t *source,
                                   ey_onnx_values_t values, ey_ports_t *ports);

// nodes.c

// Imports a graph's nodes into the current region, and returns its outputs. `scope` is new.
ey_onnx_values_t ey_onnx_import_graph(ey_onnx_importer_t *importer, ey_onnx_scope_t *scope,
                                      ey_onnx_values_t inputs);
// The same for a subgraph of the node, which sees the values around it.
ey_onnx_values_t ey_onnx_import_subgraph(ey_onnx_call_t *call, const ey_onnx_graph_t *subgraph,
                                         ey_onnx_values_t inputs);
ey_onnx_value_t *ey_onnx_value_of(ey_graph_t *graph, ey_node_t *tensor);
ey_onnx_value_t *ey_onnx_refused_value(ey_graph_t *graph, const char *refusal);
const char *ey_onnx_value_text(ey_graph_t *graph, const ey_onnx_value_t *value);

// support.c

// Fills in the importer's operators and functions, and fails with a list of all that the model
// uses and that is neither.
void ey_onnx_check_support(ey_onnx_importer_t *importer, const ey_onnx_model_t *model);
const char *ey_onnx_qualified_name(ey_arena_t *arena, const ey_onnx_node_t *node);
// These give NULL if the node is not of that kind. A node that is neither is a host call.
const ey_onnx_function_t *ey_onnx_find_function(ey_onnx_importer_t *importer,
                                                const ey_onnx_node_t *node);
const ey_onnx_operator_t *ey_onnx_find_operator(ey_onnx_importer_t *importer,
                                                const ey_onnx_node_t *node);

// unread.c

// Fails, naming it, if the operator left out an attribute or input that could change a result.
void ey_onnx_refuse_unread(const ey_onnx_call_t *call);

// host_call.c

void ey_onnx_import_host_call(ey_graph_t *graph, ey_onnx_call_t *call);

// tensors.c

// The type for a TensorProto.DataType. Fails, naming it, if there is none.
ey_dtype_t ey_onnx_dtype(ey_graph_t *graph, int64_t element_type);
// The file that holds a tensor's elements, relative to the model's folder; NULL if the model does.
const char *ey_onnx_external_location(const ey_onnx_tensor_t *tensor);
ey_node_t *ey_onnx_constant(ey_onnx_importer_t *importer, ey_onnx_tensor_t *tensor);
