// The operators, a file and a table to each family, and the few pieces that families share.
#ifndef EY_COMPILER_IMPORT_ONNX_OPERATORS_OPERATORS_H
#define EY_COMPILER_IMPORT_ONNX_OPERATORS_OPERATORS_H

#include "compiler/import/onnx/call.h"
#include "compiler/ops/windows.h"

// Each table ends with a row of zeros.
extern const ey_onnx_operator_t ey_onnx_activation_operators[];
extern const ey_onnx_operator_t ey_onnx_arithmetic_operators[];
extern const ey_onnx_operator_t ey_onnx_creation_operators[];
extern const ey_onnx_operator_t ey_onnx_indexing_operators[];
extern const ey_onnx_operator_t ey_onnx_matrix_operators[];
extern const ey_onnx_operator_t ey_onnx_normalisation_operators[];
extern const ey_onnx_operator_t ey_onnx_reduction_operators[];
extern const ey_onnx_operator_t ey_onnx_shape_operators[];
extern const ey_onnx_operator_t ey_onnx_slicing_operators[];
extern const ey_onnx_operator_t ey_onnx_window_operators[];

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

#endif  // EY_COMPILER_IMPORT_ONNX_OPERATORS_OPERATORS_H
