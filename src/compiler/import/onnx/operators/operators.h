// The operators, a file and a table to each family, and the few pieces that families share.
#pragma once

#include "compiler/import/onnx/call.h"
#include "compiler/ops/windows.h"

#define EY_ONNX_FAMILY(name) extern const ey_onnx_operator_t ey_onnx_##name##_operators[];
#include "compiler/import/onnx/operators/families.def"
#undef EY_ONNX_FAMILY

// An activation function, with parameters that are NaN where the default applies.
typedef struct {
  const char *name;
  double alpha, beta;
} ey_onnx_activation_t;

// How many of alpha and beta the named function takes.
int ey_onnx_activation_arity(ey_graph_t *graph, const char *name);
ey_expr_t ey_onnx_activate(ey_graph_t *graph, ey_onnx_activation_t activation, ey_expr_t x);
// Applies the activation that a fused operator names in its attributes, if any.
ey_node_t *ey_onnx_fused_activation(ey_onnx_call_t *call, ey_node_t *x);

// A window of these sizes over the last axes of `shape`, with the node's strides, dilations and
// padding.
ey_window_t ey_onnx_window(ey_onnx_call_t *call, ey_indices_t shape, ey_indices_t sizes);
// These follow the node's attributes, and give ey_sum_dtype. `bias` may be NULL.
ey_node_t *ey_onnx_convolve(ey_onnx_call_t *call, ey_node_t *x, ey_node_t *weights,
                            ey_node_t *bias);
ey_node_t *ey_onnx_average_pool(ey_onnx_call_t *call, ey_node_t *x);
// op(x) op(y), where op transposes as "transA" and "transB" say.
ey_node_t *ey_onnx_matrix_product(ey_onnx_call_t *call, ey_node_t *x, ey_node_t *y);
// The product of the integer inputs 0 and 1 as floats, plus a bias. The numbers are the positions
// of the pair of scales, the pair of zero points, and the bias.
ey_node_t *ey_onnx_dequantised_product(ey_onnx_call_t *call, int scales, int zero_points, int bias);
// The product of floats, which are quantised to u8 over their whole range, and integer weights.
ey_node_t *ey_onnx_dynamic_product(ey_onnx_call_t *call, ey_node_t *x, ey_node_t *weights,
                                   ey_node_t *scale, ey_node_t *zero_point);

// New keys or values behind those of `past`, which may be NULL.
ey_node_t *ey_onnx_after_past(ey_graph_t *graph, ey_node_t *past, ey_node_t *current);
// Cuts the last axis into the three parts for queries, keys and values.
void ey_onnx_split_packed(ey_graph_t *graph, ey_node_t *packed, ey_indices_t widths,
                          ey_node_t *parts[3]);
// Rotary embedding, with cosines at input `first_table` and sines after. Without `positions`, they
// already have a row for each step. `interleaving` names the attribute that says how pairs lie.
ey_node_t *ey_onnx_rotate(ey_onnx_call_t *call, ey_node_t *x, ey_node_t *positions, int first_table,
                          const char *interleaving);

// From the states and a row of each input, to the next states and a row of each output.
typedef ey_onnx_values_t (*ey_onnx_scan_step_t)(ey_onnx_call_t *call, ey_onnx_values_t values);
// Steps along the first axis of at least one input. Gives the last states and then the outputs.
ey_onnx_values_t ey_onnx_scan(ey_onnx_call_t *call, ey_onnx_values_t states, ey_nodes_t inputs,
                              ey_onnx_scan_step_t step);
