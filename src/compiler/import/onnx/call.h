// Reading a node's inputs and attributes. Whatever is missing or of the wrong kind is an error that
// names it. Each read is recorded, so that unread.c can refuse what an operator left out.
#pragma once

#include "compiler/import/onnx/importer.h"

ey_node_t *ey_onnx_input(const ey_onnx_call_t *call, int position);
// NULL if it is left out.
ey_node_t *ey_onnx_optional(const ey_onnx_call_t *call, int position);
ey_onnx_value_t *ey_onnx_input_value(const ey_onnx_call_t *call, int position);
ey_nodes_t ey_onnx_inputs_from(const ey_onnx_call_t *call, int first);
// An input that must have from `least` to `most` dimensions.
ey_node_t *ey_onnx_ranked_input(const ey_onnx_call_t *call, int position, int least, int most);
// The value of an input with one element, as `dtype`; `fallback` if it is left out.
ey_expr_t ey_onnx_scalar(const ey_onnx_call_t *call, int position, ey_dtype_t dtype,
                         double fallback);

// How many elements an input has, which must be known while compiling.
int ey_onnx_length(const ey_onnx_call_t *call, int position);
// Element `offset` of an input, in row-major order.
ey_expr_t ey_onnx_element(const ey_onnx_call_t *call, int position, int offset);
// An input's elements as sizes no less than `least`, read back at run time if need be.
ey_indices_t ey_onnx_sizes(const ey_onnx_call_t *call, int position, int64_t least);
ey_index_t ey_onnx_size(const ey_onnx_call_t *call, int position, int64_t least);
// An input's elements, which must be known while compiling. The error suggests `--bind`.
ey_ints_t ey_onnx_known_ints(const ey_onnx_call_t *call, int position);
int64_t ey_onnx_known_int(const ey_onnx_call_t *call, int position);
// The flags that would make `value` a constant, each after a space.
const char *ey_onnx_suggest_bindings(ey_graph_t *graph, ey_node_t *value);
// A list that is an attribute in old opsets and an input in new ones. Empty if it is neither.
ey_ints_t ey_onnx_ints_or_input(const ey_onnx_call_t *call, const char *name, int position);

// NULL if the node has none of that name.
const ey_onnx_attribute_t *ey_onnx_attribute(const ey_onnx_call_t *call, const char *name);
int64_t ey_onnx_int(const ey_onnx_call_t *call, const char *name, int64_t fallback);
int64_t ey_onnx_required_int(const ey_onnx_call_t *call, const char *name);
// A positive integer. With a `fallback` of 0 it is required.
int64_t ey_onnx_count(const ey_onnx_call_t *call, const char *name, int64_t fallback);
double ey_onnx_float(const ey_onnx_call_t *call, const char *name, double fallback);
const char *ey_onnx_string(const ey_onnx_call_t *call, const char *name, const char *fallback);
// The string's position among `choices`, such as "none|add|mul". The first is the default.
int ey_onnx_choice(const ey_onnx_call_t *call, const char *name, const char *choices);
// Empty if absent.
ey_ints_t ey_onnx_ints(const ey_onnx_call_t *call, const char *name);
// Fails unless the attribute is absent or 0.
void ey_onnx_refuse_flag(const ey_onnx_call_t *call, const char *name);
// An element type; `fallback` if it is absent or 0.
ey_dtype_t ey_onnx_type(const ey_onnx_call_t *call, const char *name, ey_dtype_t fallback);
const ey_onnx_graph_t *ey_onnx_subgraph(const ey_onnx_call_t *call, const char *name);

// The attribute "axis", for the tensor `x`.
int ey_onnx_axis_of(const ey_onnx_call_t *call, const ey_node_t *x, int64_t fallback);
ey_axis_mask_t ey_onnx_axis_mask(const ey_onnx_call_t *call, ey_ints_t axes, int rank);
// The same axes, none negative or repeated; all of them if the list is empty.
ey_ints_t ey_onnx_axes_or_all(const ey_onnx_call_t *call, ey_ints_t axes, int rank);
// Fails unless a list, which `what` names, has the length expected.
void ey_onnx_require_length(const ey_onnx_call_t *call, const char *what, int length, int expected);

bool ey_onnx_wants(const ey_onnx_call_t *call, int position);
// Does nothing if the node has no such output.
void ey_onnx_set_output(ey_onnx_call_t *call, int position, ey_node_t *tensor);
void ey_onnx_set_value(ey_onnx_call_t *call, int position, ey_onnx_value_t *value);
