// Quantised tensors, which hold integers: real = (stored - zero point) * scale.
//
// A *centred* value is stored - zero point, as an i32. Factors are worked out from the scales in
// the same precision as LiteRT uses, since their last bits can decide a rounding.
#pragma once

#include "compiler/import/tflite/call.h"
#include "compiler/import/tflite/fixed_point.h"

// The quantisation of a whole tensor.
typedef struct {
  ey_dtype_t dtype;
  float scale;
  int32_t zero;
} ey_tflite_grid_t;

// The activation that an operator applies to its own result.
typedef enum {
  EY_TFLITE_LINEAR,
  EY_TFLITE_RELU,
  EY_TFLITE_RELU_N1_TO_1,
  EY_TFLITE_RELU6,
  EY_TFLITE_TANH,
  EY_TFLITE_SIGN_BIT,
  EY_TFLITE_RELU_0_TO_1,  // only as an operator of its own
} ey_tflite_activation_t;

// The centred values that a result may have.
typedef struct {
  int32_t low, high;
} ey_tflite_range_t;

// Whether it is an integer of at most 16 bits, with a scale.
bool ey_tflite_is_quantised(const ey_tflite_tensor_t *tensor);
bool ey_tflite_has_quantised_input(const ey_tflite_call_t *call, int position);
// These fail unless the tensor has one scale.
ey_tflite_grid_t ey_tflite_grid(ey_graph_t *graph, const ey_tflite_tensor_t *tensor);
ey_tflite_grid_t ey_tflite_input_grid(const ey_tflite_call_t *call, int position);
ey_tflite_grid_t ey_tflite_output_grid(const ey_tflite_call_t *call);
static inline double ey_tflite_scale_ratio(const ey_tflite_call_t *call) {
  return (double)ey_tflite_input_grid(call, 0).scale / ey_tflite_output_grid(call).scale;
}

// The stored value that stands for 0 in an input, quantised or not.
ey_expr_t ey_tflite_zero_of(const ey_tflite_call_t *call, int position);
ey_expr_t ey_tflite_centre(ey_graph_t *graph, ey_expr_t stored, ey_tflite_grid_t grid);
ey_tflite_range_t ey_tflite_range(ey_graph_t *graph, ey_tflite_grid_t grid,
                                  ey_tflite_activation_t activation);
// The stored form of a centred value, which saturates at the activation's bounds and the type's.
ey_expr_t ey_tflite_store(ey_graph_t *graph, ey_expr_t centred, ey_tflite_grid_t grid,
                          ey_tflite_activation_t activation);
// A float that is rounded with ties away from zero, as a float and as a saturated i32.
ey_expr_t ey_tflite_round_to_integer(ey_graph_t *graph, ey_expr_t x);
// The same as ey_tflite_store, for a float that is rounded first.
ey_expr_t ey_tflite_store_rounded(ey_graph_t *graph, ey_expr_t centred, ey_tflite_grid_t grid,
                                  ey_tflite_activation_t activation);

// These take any quantisation: for the whole tensor, along an axis or, to dequantise, in blocks.
ey_node_t *ey_tflite_quantise(ey_graph_t *graph, ey_node_t *x, const ey_tflite_tensor_t *tensor);
ey_node_t *ey_tflite_dequantised_input(const ey_tflite_call_t *call, int position);
// The zero points of a tensor, as a vector of its own type. NULL if all are 0.
ey_node_t *ey_tflite_zero_points(ey_graph_t *graph, const ey_tflite_tensor_t *tensor);
// An input, dequantised if it is quantised.
ey_node_t *ey_tflite_real_input(const ey_tflite_call_t *call, int position);

// Reads the option that names an activation.
ey_tflite_activation_t ey_tflite_activation(ey_tflite_call_t *call, int field);
// For a float, or an integer that is not quantised.
ey_expr_t ey_tflite_activate(ey_graph_t *graph, ey_expr_t x, ey_tflite_activation_t activation);
// The operator's result, from real values that may be wider than it, or from its stored ones.
ey_node_t *ey_tflite_activated(const ey_tflite_call_t *call, ey_node_t *x,
                               ey_tflite_activation_t activation);
