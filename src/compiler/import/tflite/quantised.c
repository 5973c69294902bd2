#include "compiler/import/tflite/quantised.h"

#include <inttypes.h>
#include <math.h>

#include "compiler/ops/complex.h"
#include "compiler/ops/quantisation.h"
#include "interpreter/lanes.h"

enum { BLOCKWISE = 2 };
enum { BLOCK_SCALES, BLOCK_ZERO_POINTS, BLOCK_SIZE };

bool ey_tflite_is_quantised(const ey_tflite_tensor_t *tensor) {
  if (!ey_dtype_is_integer(tensor->dtype) || ey_dtype_bits(tensor->dtype) > 16) return false;
  return tensor->scheme || tensor->scales.count > 1 ||
         (tensor->scales.count && ey_flat_float_at(tensor->scales, 0) != 0);
}

bool ey_tflite_has_quantised_input(const ey_tflite_call_t *call, int position) {
  return ey_tflite_is_quantised(ey_tflite_input_tensor(call, position));
}

static int32_t zero_point_at(ey_graph_t *graph, const ey_tflite_tensor_t *tensor, int64_t i) {
  ey_flat_vector_t zeros = tensor->zero_points;
  int64_t zero = zeros.count ? ey_flat_integer_at(zeros, zeros.count > 1 ? i : 0) : 0;
  if ((int64_t)ey_lane_extend(tensor->dtype, (uint64_t)zero) != zero || zero != (int32_t)zero)
    ey_fail(graph, EY_INVALID_ARGUMENT, "tensor \"%s\" is %s, so its zero point cannot be %" PRId64,
            tensor->name, ey_dtype_name(tensor->dtype), zero);
  return (int32_t)zero;
}

ey_tflite_grid_t ey_tflite_grid(ey_graph_t *graph, const ey_tflite_tensor_t *tensor) {
  bool has_grid = ey_dtype_is_integer(tensor->dtype) && ey_dtype_bits(tensor->dtype) <= 32 &&
                  tensor->dtype != EY_U32 && tensor->scales.count == 1 && !tensor->scheme;
  float scale = has_grid ? ey_flat_float_at(tensor->scales, 0) : 0;
  if (!(scale > 0 && isfinite(scale)))
    ey_fail(graph, EY_INVALID_ARGUMENT, "tensor \"%s\" should be quantised with one positive scale",
            tensor->name);
  return (ey_tflite_grid_t){tensor->dtype, scale, zero_point_at(graph, tensor, 0)};
}

ey_tflite_grid_t ey_tflite_input_grid(const ey_tflite_call_t *call, int position) {
  return ey_tflite_grid(call->graph, ey_tflite_input_tensor(call, position));
}

ey_tflite_grid_t ey_tflite_output_grid(const ey_tflite_call_t *call) {
  return ey_tflite_grid(call->graph, ey_tflite_output_tensor(call, 0));
}

ey_expr_t ey_tflite_zero_of(const ey_tflite_call_t *call, int position) {
  bool is_quantised = ey_tflite_has_quantised_input(call, position);
  return ey_integer(call->graph, ey_tflite_input(call, position)->dtype,
                    is_quantised ? ey_tflite_input_grid(call, position).zero : 0);
}

ey_expr_t ey_tflite_centre(ey_graph_t *graph, ey_expr_t stored, ey_tflite_grid_t grid) {
  return ey_sub(graph, ey_cast(graph, stored, EY_I32), ey_fixed(graph, grid.zero));
}

static const struct {
  float low, high;
} bounds[] = {
    [EY_TFLITE_LINEAR] = {-INFINITY, INFINITY}, [EY_TFLITE_RELU] = {0, INFINITY},
    [EY_TFLITE_RELU_N1_TO_1] = {-1, 1},         [EY_TFLITE_RELU6] = {0, 6},
    [EY_TFLITE_RELU_0_TO_1] = {0, 1},
};

ey_tflite_range_t ey_tflite_range(ey_graph_t *graph, ey_tflite_grid_t grid,
                                  ey_tflite_activation_t activation) {
  if (activation == EY_TFLITE_TANH || activation == EY_TFLITE_SIGN_BIT)
    ey_fail(graph, EY_UNIMPLEMENTED, "a quantised operator's own activation must be a ReLU");
  double low = ey_constant_as_double(ey_identity(graph, EY_OP_max, grid.dtype)) - grid.zero;
  double high = ey_constant_as_double(ey_identity(graph, EY_OP_min, grid.dtype)) - grid.zero;
  low = fmax(fmax(low, INT32_MIN), roundf(bounds[activation].low / grid.scale));
  high = fmin(fmin(high, INT32_MAX), roundf(bounds[activation].high / grid.scale));
  return (ey_tflite_range_t){(int32_t)low, (int32_t)high};
}

ey_expr_t ey_tflite_store(ey_graph_t *graph, ey_expr_t centred, ey_tflite_grid_t grid,
                          ey_tflite_activation_t activation) {
  ey_tflite_range_t range = ey_tflite_range(graph, grid, activation);
  centred = ey_fixed_clamp(graph, centred, range.low, range.high);
  return ey_cast(graph, ey_plus(graph, centred, grid.zero), grid.dtype);
}

ey_expr_t ey_tflite_round_to_integer(ey_graph_t *graph, ey_expr_t x) {
  return ey_cast(graph, ey_round_away(graph, x), EY_I32);
}

ey_expr_t ey_tflite_store_rounded(ey_graph_t *graph, ey_expr_t centred, ey_tflite_grid_t grid,
                                  ey_tflite_activation_t activation) {
  return ey_tflite_store(graph, ey_tflite_round_to_integer(graph, centred), grid, activation);
}

ey_node_t *ey_tflite_zero_points(ey_graph_t *graph, const ey_tflite_tensor_t *tensor) {
  int64_t count = tensor->zero_points.count;
  void *data = ey_arena_allocate(graph->arena, (size_t)count, sizeof(int64_t));
  bool are_alike = true;
  for (int64_t i = 0; i < count; i++) {
    ey_lane_store(tensor->dtype, data, (uint64_t)i, (uint64_t)zero_point_at(graph, tensor, i));
    are_alike &= zero_point_at(graph, tensor, i) == zero_point_at(graph, tensor, 0);
  }
  if (are_alike && !zero_point_at(graph, tensor, 0)) return NULL;
  return ey_constant(graph, tensor->dtype, EY_INDICES(ey_int(graph, are_alike ? 1 : count)), data);
}

static ey_quantisation_t axis_quantisation(ey_graph_t *graph, const ey_tflite_tensor_t *tensor,
                                           int rank) {
  int64_t count = tensor->scales.count;
  if (tensor->scheme || !count || !ey_dtype_is_integer(tensor->dtype))
    ey_fail(graph, EY_UNIMPLEMENTED, "tensor \"%s\" has no quantisation of a kind that Eyrie reads",
            tensor->name);
  bool has_axis = rank > 1 && (count > 1 || tensor->zero_points.count > 1);
  return (ey_quantisation_t){
      ey_constant(graph, EY_F32, EY_INDICES(ey_int(graph, count)), tensor->scales.data),
      ey_tflite_zero_points(graph, tensor),
      has_axis ? ey_wrap_axis(graph, tensor->quantised_axis, rank) : 0};
}

// A scale or a zero point for each block along the last axis, in a tensor of the subgraph.
static ey_node_t *block_parameter(const ey_tflite_call_t *call, ey_flat_table_t details, int field,
                                  ey_indices_t shape) {
  int64_t number = ey_flat_integer(details, field, EY_I32, 0);
  if (number == -1 && field == BLOCK_ZERO_POINTS) return NULL;
  if (number < 0 || number >= call->subgraph->tensors.count)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "there is no tensor %" PRId64, number);
  ey_tflite_value_t value =
      ey_tflite_constant(call->importer, call->subgraph->tensors.items[number]);
  return ey_reshape(call->graph, value.node, shape);
}

static ey_quantisation_t block_quantisation(const ey_tflite_call_t *call, int position) {
  ey_graph_t *graph = call->graph;
  ey_flat_table_t details = ey_tflite_input_tensor(call, position)->scheme_details;
  ey_indices_t shape = ey_tflite_ranked_input(call, position, 1, EY_MAX_RANK)->shape;
  int64_t size = ey_flat_integer(details, BLOCK_SIZE, EY_I32, 0);
  if (size < 1) ey_fail(graph, EY_INVALID_ARGUMENT, "a block's size must be above 0");
  int last = shape.count - 1;
  shape.at[last] = ey_index_ceil_div(graph, shape.at[last], ey_int(graph, size));
  return (ey_quantisation_t){block_parameter(call, details, BLOCK_SCALES, shape),
                             block_parameter(call, details, BLOCK_ZERO_POINTS, shape), last, size};
}

ey_node_t *ey_tflite_dequantised_input(const ey_tflite_call_t *call, int position) {
  const ey_tflite_tensor_t *tensor = ey_tflite_input_tensor(call, position);
  ey_node_t *x = ey_tflite_input(call, position);
  return ey_dequantise(call->graph, x,
                       tensor->scheme == BLOCKWISE
                           ? block_quantisation(call, position)
                           : axis_quantisation(call->graph, tensor, ey_rank_of(x)));
}

ey_node_t *ey_tflite_real_input(const ey_tflite_call_t *call, int position) {
  return ey_tflite_has_quantised_input(call, position) ? ey_tflite_dequantised_input(call, position)
                                                       : ey_tflite_input(call, position);
}

static ey_expr_t parameter_at(ey_graph_t *graph, ey_node_t *parameter, int axis,
                              ey_indices_t shape) {
  if (ey_is_single(parameter)) return ey_only_element(graph, parameter);
  if (!shape.count) ey_fail(graph, EY_INVALID_ARGUMENT, "a scalar can have only one scale");
  return ey_each_in(graph, ey_along_axis(graph, parameter, axis, shape.count), shape);
}

ey_node_t *ey_tflite_quantise(ey_graph_t *graph, ey_node_t *x, const ey_tflite_tensor_t *tensor) {
  ey_quantisation_t parameters = axis_quantisation(graph, tensor, ey_rank_of(x));
  ey_expr_t steps = ey_div(graph, ey_cast(graph, ey_each(graph, x), EY_F32),
                           parameter_at(graph, parameters.scale, parameters.axis, x->shape));
  if (tensor->scales.count == 1)
    return ey_compute(
        graph, x->shape,
        ey_tflite_store_rounded(graph, steps, ey_tflite_grid(graph, tensor), EY_TFLITE_LINEAR));
  steps = ey_round_away(graph, steps);
  if (parameters.zero_point) {
    ey_expr_t zero = parameter_at(graph, parameters.zero_point, parameters.axis, x->shape);
    steps = ey_add(graph, steps, ey_cast(graph, zero, EY_F32));
  }
  return ey_compute(graph, x->shape, ey_cast(graph, steps, tensor->dtype));
}

ey_tflite_activation_t ey_tflite_activation(ey_tflite_call_t *call, int field) {
  int activation = ey_tflite_byte(call, field);
  if (activation > EY_TFLITE_SIGN_BIT)
    ey_fail(call->graph, EY_UNIMPLEMENTED, "activation %d is not supported", activation);
  return (ey_tflite_activation_t)activation;
}

ey_expr_t ey_tflite_activate(ey_graph_t *graph, ey_expr_t x, ey_tflite_activation_t activation) {
  switch (activation) {
    case EY_TFLITE_LINEAR: return x;
    case EY_TFLITE_RELU: return ey_relu(graph, x);
    case EY_TFLITE_TANH: return ey_unary(graph, EY_OP_tanh, x);
    case EY_TFLITE_SIGN_BIT:
      return ey_cast(graph, ey_is_negative(graph, ey_float_bits(graph, ey_cast(graph, x, EY_F32))),
                     x->dtype);
    default: return ey_clamp_between(graph, x, bounds[activation].low, bounds[activation].high);
  }
}

ey_node_t *ey_tflite_activated(const ey_tflite_call_t *call, ey_node_t *x,
                               ey_tflite_activation_t activation) {
  ey_graph_t *graph = call->graph;
  const ey_tflite_tensor_t *output = ey_tflite_output_tensor(call, 0);
  ey_expr_t y = ey_each(graph, x);
  if (!ey_dtype_is_float(x->dtype) && ey_tflite_is_quantised(output)) {
    if (!activation) return x;
    ey_tflite_grid_t grid = ey_tflite_grid(graph, output);
    return ey_compute(graph, x->shape,
                      ey_tflite_store(graph, ey_tflite_centre(graph, y, grid), grid, activation));
  }
  y = ey_tflite_activate(graph, y, activation);
  if (ey_dtype_is_float(x->dtype) && ey_dtype_is_float(output->dtype))
    y = ey_cast(graph, y, output->dtype);
  return ey_compute(graph, x->shape, y);
}
