// What the parts of the TensorFlow Lite importer share.
#pragma once

#include "compiler/import/tflite/flexbuffer.h"
#include "compiler/import/tflite/model.h"
#include "compiler/ops/parts.h"

// A resource variable, or a recurrent layer's state. Each is one of the module's globals.
typedef struct {
  const char *name;
  int global;
  const ey_tflite_tensor_t *declaration;  // the first tensor that holds its value, if any
} ey_tflite_variable_t;

// What a tensor of the file holds. A zeroed one is an optional input that is left out.
typedef struct {
  ey_node_t *node;
  ey_node_t *imaginary;            // NULL unless it is complex
  ey_tflite_variable_t *variable;  // for a handle, which has no node
} ey_tflite_value_t;

typedef EY_LIST(ey_tflite_value_t) ey_tflite_values_t;

typedef struct {
  ey_graph_t *graph;
  const ey_options_t *options;
  ey_source_t source;
  ey_tflite_model_t model;
  ey_map_t builtin_rows, custom_rows;  // by name
  ey_map_t constants;                  // by tensor
  ey_map_t states, resources;          // variables, by tensor and by name
  ey_map_t derivations;                // by node: see tables.c
  ey_map_t is_initialiser;             // by subgraph
  EY_LIST(ey_tflite_variable_t *) variables;
  EY_LIST(const ey_tflite_subgraph_t *) initialisers;
  int depth;  // of the subgraph that is being imported
  int64_t imported_count;
  double densified_bytes;
} ey_tflite_importer_t;

typedef struct ey_tflite_call ey_tflite_call_t;

enum {
  // Quantised inputs are dequantised first, and the result is quantised.
  EY_TFLITE_IN_FLOATS = 1,
  // The operator only moves elements, so it takes a complex tensor one part at a time.
  EY_TFLITE_MOVES = 2,
  EY_TFLITE_TAKES_COMPLEX = 4,
  EY_TFLITE_CUSTOM = 8,
  // Each result depends only on the inputs at its position, so on bytes it may join a table.
  EY_TFLITE_ELEMENTWISE = 16,
};

// A row of the table of operators. `import` gives the first output, or NULL if it has set that.
typedef struct {
  const char *name;
  ey_node_t *(*import)(ey_graph_t *graph, ey_tflite_call_t *call);
  int options_type;  // as in ey_tflite_operator_t, if it reads any
  int variant;       // for a function that serves several rows
  int flags;
} ey_tflite_row_t;

// Fails, naming them all, if the model has operators that Eyrie lacks.
void ey_tflite_check_support(ey_tflite_importer_t *importer);
// NULL for a custom operator that is left to a host function.
const ey_tflite_row_t *ey_tflite_find_row(const ey_tflite_importer_t *importer,
                                          const ey_tflite_operator_t *operation);

// Adds a subgraph's work to the current region, and gives its outputs.
ey_tflite_values_t ey_tflite_import_subgraph(ey_tflite_importer_t *importer,
                                             const ey_tflite_subgraph_t *subgraph,
                                             ey_tflite_values_t inputs);
void ey_tflite_import_signature(ey_tflite_importer_t *importer,
                                const ey_tflite_signature_t *signature, bool is_main);
// Adds the function that gives each variable its first value, if there are any.
void ey_tflite_import_initialiser(ey_tflite_importer_t *importer);

// These fail for a type or a shape that no tensor can have.
ey_dtype_t ey_tflite_dtype(ey_graph_t *graph, const ey_tflite_tensor_t *tensor);
ey_indices_t ey_tflite_stored_shape(ey_graph_t *graph, const ey_tflite_tensor_t *tensor);
// The same shape, with a new symbol for each dynamic size.
ey_indices_t ey_tflite_open_shape(ey_graph_t *graph, const ey_tflite_tensor_t *tensor);
// A tensor whose elements the file holds.
ey_tflite_value_t ey_tflite_constant(ey_tflite_importer_t *importer,
                                     const ey_tflite_tensor_t *tensor);
// All the elements of a sparse tensor, of `element_size` bytes each.
const void *ey_tflite_densify(ey_tflite_importer_t *importer, const ey_tflite_tensor_t *tensor,
                              size_t element_size);
// The variable behind a tensor that `is_variable`.
ey_tflite_variable_t *ey_tflite_state(ey_tflite_importer_t *importer,
                                      const ey_tflite_tensor_t *tensor);

// Outside a function, a complex tensor has a last axis of 2 for its parts.
ey_node_t *ey_tflite_interleave(ey_graph_t *graph, ey_tflite_value_t value);
ey_tflite_value_t ey_tflite_separate(ey_graph_t *graph, ey_node_t *node, ey_dtype_t dtype);
// Its element type, which may be complex.
ey_dtype_t ey_tflite_value_dtype(ey_tflite_value_t value);
