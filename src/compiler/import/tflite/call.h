// One operator of the model, as the function that imports it sees it.
//
// Options are asked for by their field's number in the schema. One that is set and never asked for
// is an error, so that a newer converter's option cannot be lost.
#pragma once

#include "compiler/import/tflite/importer.h"

struct ey_tflite_call {
  ey_graph_t *graph;
  ey_tflite_importer_t *importer;
  const ey_tflite_subgraph_t *subgraph;
  const ey_tflite_operator_t *operation;
  const ey_tflite_row_t *row;
  ey_tflite_values_t inputs, outputs;
  uint32_t read_options;  // a bit for each field
};

// Operators have no names, so each goes by that of its first output.
const char *ey_tflite_node_name(const ey_tflite_operator_t *operation);

// NULL if the input is left out. The others fail instead.
ey_node_t *ey_tflite_optional(const ey_tflite_call_t *call, int position);
ey_node_t *ey_tflite_input(const ey_tflite_call_t *call, int position);
ey_node_t *ey_tflite_ranked_input(const ey_tflite_call_t *call, int position, int least, int most);
ey_nodes_t ey_tflite_all_inputs(const ey_tflite_call_t *call);
// What the file declares.
const ey_tflite_tensor_t *ey_tflite_input_tensor(const ey_tflite_call_t *call, int position);
const ey_tflite_tensor_t *ey_tflite_output_tensor(const ey_tflite_call_t *call, int position);
ey_dtype_t ey_tflite_output_dtype(const ey_tflite_call_t *call, int position);
void ey_tflite_set_output(ey_tflite_call_t *call, int position, ey_node_t *node);

// An input that lists sizes or axes: how many elements it has, which must be static and small.
int ey_tflite_length(const ey_tflite_call_t *call, int position);
// Its elements as sizes of at least `least`. They are read back at run time if need be.
ey_indices_t ey_tflite_sizes(const ey_tflite_call_t *call, int position, int64_t least);
// Its elements, which must be known while compiling.
ey_ints_t ey_tflite_known_integers(const ey_tflite_call_t *call, int position);
// The axis, or the set of them, that an input gives.
int ey_tflite_input_axis(const ey_tflite_call_t *call, int position, int rank);
ey_axis_mask_t ey_tflite_input_axes(const ey_tflite_call_t *call, int position, int rank);

// The table to read one option from. That option then counts as read.
ey_flat_table_t ey_tflite_options(ey_tflite_call_t *call, int field);
int64_t ey_tflite_int(ey_tflite_call_t *call, int field);
// An int that must be above 0.
int64_t ey_tflite_count(ey_tflite_call_t *call, int field, int64_t fallback, const char *name);
// A bool or an enumeration.
int ey_tflite_byte(ey_tflite_call_t *call, int field);
float ey_tflite_float(ey_tflite_call_t *call, int field);
ey_ints_t ey_tflite_ints(ey_tflite_call_t *call, int field, ey_dtype_t dtype);
// For an option that only repeats what the tensors say, or that cannot change a result.
void ey_tflite_ignore(ey_tflite_call_t *call, int field);
void ey_tflite_refuse_unread_options(const ey_tflite_call_t *call);

// A custom operator's options. Each key must be among `known`, which ends with NULL.
const ey_flex_t *ey_tflite_custom_options(const ey_tflite_call_t *call, const char *const *known);
// One of them, which must be a number from `least` to `most`. A fallback of NAN requires it.
double ey_tflite_custom_number(ey_graph_t *graph, const ey_flex_t *options, const char *key,
                               double least, double most, double fallback);

void ey_tflite_import_host_call(ey_graph_t *graph, ey_tflite_call_t *call);
