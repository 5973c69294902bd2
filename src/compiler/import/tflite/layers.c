#include "compiler/import/tflite/layers.h"

#include <math.h>

#include "compiler/fold/evaluate.h"
#include "compiler/ops/contraction.h"
#include "compiler/ops/quantisation.h"
#include "compiler/ops/reductions.h"

// Sums of this many products of bytes stay within 32 bits.
#define MAX_BYTE_PRODUCTS 32768

static ey_node_t *multiply_dense(ey_graph_t *graph, const void *context, ey_node_t *x,
                                 ey_node_t *weights) {
  (void)context;
  ey_require_rank(graph, weights, 2, 2, "the weights");
  return ey_matmul(graph, x, ey_transpose(graph, weights));
}

const ey_tflite_product_t ey_tflite_dense_product = {multiply_dense};

ey_tflite_weights_t ey_tflite_weights(const ey_tflite_call_t *call, int position, int axis,
                                      bool has_float_input) {
  ey_graph_t *graph = call->graph;
  const ey_tflite_tensor_t *tensor = ey_tflite_input_tensor(call, position);
  ey_node_t *stored = ey_tflite_ranked_input(call, position, axis + 1, EY_MAX_RANK);
  int64_t count = tensor->scales.count;
  bool follows_channels =
      count == 1 || (tensor->quantised_axis == axis && ey_is_int(stored->shape.at[axis], count));
  if (!ey_tflite_is_quantised(tensor) || tensor->scheme || !follows_channels)
    return (ey_tflite_weights_t){ey_tflite_real_input(call, position), .axis = axis};
  ey_tflite_weights_t weights = {stored, ey_tflite_zero_points(graph, tensor), axis, count,
                                 EY_COPY_ARRAY(graph->arena, float, tensor->scales.data, count)};
  // The first converters declared the signed weights of a dynamic-range model as UINT8.
  if (has_float_input && stored->dtype == EY_U8 && !weights.zero_points)
    weights.stored =
        ey_compute(graph, stored->shape, ey_bitcast(graph, ey_each(graph, stored), EY_I8));
  return weights;
}

static ey_quantisation_t quantisation_of(ey_graph_t *graph, const ey_tflite_weights_t *weights) {
  ey_indices_t shape = EY_INDICES(ey_int(graph, weights->scale_count));
  return (ey_quantisation_t){ey_constant(graph, EY_F32, shape, weights->scales),
                             weights->zero_points, weights->axis};
}

ey_node_t *ey_tflite_real_weights(ey_graph_t *graph, ey_tflite_weights_t weights) {
  if (!weights.scale_count) return weights.stored;
  return ey_dequantise(graph, weights.stored, quantisation_of(graph, &weights));
}

static ey_node_t *centred_weights(ey_graph_t *graph, const ey_tflite_weights_t *weights) {
  if (!weights->scale_count)
    ey_fail(graph, EY_UNIMPLEMENTED,
            "a quantised input needs weights with one scale, or one for each output channel");
  return ey_subtract_zero_point(graph, weights->stored, quantisation_of(graph, weights));
}

static ey_expr_t extreme_or_zero(ey_graph_t *graph, ey_op_t op, ey_node_t *x, ey_axis_mask_t axes) {
  ey_expr_t extreme = ey_each(graph, ey_reduce_along(graph, op, x, axes));
  return ey_binary(graph, op, extreme, ey_number(graph, extreme, 0));
}

// The grid of i8 that just covers each item, in tensors that broadcast against `x`.
typedef struct {
  ey_node_t *scale, *inverse, *zero;
} fitted_t;

static fitted_t fit_symmetric(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes) {
  ey_node_t *sizes = ey_reduce_along(graph, EY_OP_max, ey_apply_unary(graph, EY_OP_abs, x), axes);
  ey_expr_t size = ey_each(graph, sizes), steps = ey_number(graph, size, INT8_MAX);
  size = ey_select(graph, ey_eq(graph, size, ey_number(graph, size, 0)), steps, size);
  return (fitted_t){ey_compute(graph, sizes->shape, ey_div(graph, size, steps)),
                    ey_compute(graph, sizes->shape, ey_div(graph, steps, size))};
}

static fitted_t fit_asymmetric(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes) {
  ey_indices_t shape = ey_reduce_along(graph, EY_OP_min, x, axes)->shape;
  ey_expr_t least = extreme_or_zero(graph, EY_OP_min, x, axes);
  ey_expr_t most = extreme_or_zero(graph, EY_OP_max, x, axes);
  ey_expr_t step = ey_div(graph, ey_sub(graph, most, least), ey_number(graph, most, UINT8_MAX));
  step = ey_select(graph, ey_eq(graph, least, most), ey_number(graph, step, 1), step);
  ey_expr_t zero = ey_sub(graph, ey_number(graph, step, INT8_MIN), ey_div(graph, least, step));
  return (fitted_t){ey_compute(graph, shape, step),
                    ey_compute(graph, shape, ey_reciprocal(graph, step)),
                    ey_compute(graph, shape, ey_cast(graph, ey_round_away(graph, zero), EY_I8))};
}

static ey_node_t *quantise_and_centre(ey_graph_t *graph, ey_node_t *x, const fitted_t *fitted) {
  ey_expr_t steps = ey_mul(graph, ey_each(graph, x), ey_each_in(graph, fitted->inverse, x->shape));
  ey_expr_t zero = fitted->zero ? ey_each_in(graph, fitted->zero, x->shape) : NULL;
  if (zero) steps = ey_add(graph, steps, ey_cast(graph, zero, EY_F32));
  ey_expr_t stored = ey_cast(graph, ey_cast(graph, ey_round_away(graph, steps), EY_I8), EY_I32);
  return ey_compute(graph, x->shape,
                    zero ? ey_sub(graph, stored, ey_cast(graph, zero, EY_I32)) : stored);
}

ey_node_t *ey_tflite_float_sums(ey_graph_t *graph, ey_tflite_product_t product, ey_node_t *x,
                                const ey_tflite_weights_t *weights, ey_tflite_dynamic_t dynamic,
                                int item_rank) {
  if (weights->scale_count) x = ey_convert(graph, x, EY_F32);
  if (!weights->scale_count || !dynamic || ey_dtype_bits(weights->stored->dtype) > 8)
    return product.multiply(graph, product.context, x, ey_tflite_real_weights(graph, *weights));
  ey_quantisation_t quantisation = quantisation_of(graph, weights);
  ey_axis_mask_t axes = ey_axis_range(item_rank, ey_rank_of(x));
  fitted_t fitted =
      (dynamic == EY_TFLITE_SYMMETRIC ? fit_symmetric : fit_asymmetric)(graph, x, axes);
  ey_node_t *sums = product.multiply(graph, product.context, quantise_and_centre(graph, x, &fitted),
                                     centred_weights(graph, weights));
  ey_expr_t scale = ey_mul(graph, ey_each_in(graph, fitted.scale, sums->shape),
                           ey_each_in(graph, quantisation.scale, sums->shape));
  return ey_compute(graph, sums->shape,
                    ey_mul(graph, ey_cast(graph, ey_each(graph, sums), EY_F32), scale));
}

// How many products make one sum, at most.
static ey_index_t depth_of(ey_graph_t *graph, const ey_tflite_weights_t *weights) {
  return ey_product(graph, ey_indices_pick(weights->stored->shape,
                                           ~(ey_axis_bit(weights->axis) | weights->batch_axes)));
}

static ey_node_t *multiply_bytes(ey_graph_t *graph, ey_tflite_product_t product, ey_indices_t shape,
                                 ey_expr_t byte, ey_node_t *weights) {
  ey_node_t *x = ey_compute(graph, shape, ey_cast(graph, byte, EY_I32));
  return ey_convert(graph, product.multiply(graph, product.context, x, weights), EY_I64);
}

// Two products of bytes, for the input's high and low halves, beat one in 64 bits.
static ey_node_t *wide_sums(ey_graph_t *graph, ey_tflite_product_t product, ey_node_t *x,
                            ey_tflite_grid_t grid, const ey_tflite_weights_t *weights) {
  ey_node_t *centred = centred_weights(graph, weights);
  ey_expr_t value = ey_tflite_centre(graph, ey_each(graph, x), grid);

  if (grid.zero || ey_dtype_bits(weights->stored->dtype) > 8 ||
      depth_of(graph, weights)->high > MAX_BYTE_PRODUCTS)
    return product.multiply(graph, product.context,
                            ey_compute(graph, x->shape, ey_cast(graph, value, EY_I64)),
                            ey_convert(graph, centred, EY_I64));
  ey_expr_t high_byte = ey_cast(graph, ey_fixed_shift(graph, value, -8), EY_I8);
  ey_node_t *high = multiply_bytes(graph, product, x->shape, high_byte, centred);
  ey_node_t *low = multiply_bytes(graph, product, x->shape, ey_cast(graph, value, EY_U8), centred);
  return ey_compute(
      graph, low->shape,
      ey_add(graph, ey_fixed_shift(graph, ey_each(graph, high), 8), ey_each(graph, low)));
}

ey_node_t *ey_tflite_integer_sums(ey_graph_t *graph, ey_tflite_product_t product, ey_node_t *x,
                                  ey_tflite_grid_t grid, const ey_tflite_weights_t *weights) {
  if (ey_dtype_bits(x->dtype) > 8) return wide_sums(graph, product, x, grid, weights);
  x = ey_compute(graph, x->shape, ey_tflite_centre(graph, ey_each(graph, x), grid));
  return product.multiply(graph, product.context, x, centred_weights(graph, weights));
}

static const double *output_factors(ey_graph_t *graph, const ey_tflite_layer_t *layer,
                                    float input_scale, float output_scale) {
  double *factors = EY_NEW_ARRAY(graph->arena, double, layer->weights.scale_count);
  for (int64_t i = 0; i < layer->weights.scale_count; i++) {
    double product = (double)input_scale * layer->weights.scales[i];
    factors[i] = (layer->multiplies_in_f32 ? (float)product : product) / output_scale;
  }
  return factors;
}

static double largest_centred(ey_graph_t *graph, ey_tflite_grid_t grid) {
  ey_tflite_range_t range = ey_tflite_range(graph, grid, EY_TFLITE_LINEAR);
  return EY_MAX(-(double)range.low, range.high);
}

static double bound_on_sums(ey_graph_t *graph, const ey_tflite_layer_t *layer,
                            ey_tflite_grid_t input) {
  const ey_tflite_weights_t *weights = &layer->weights;
  bool is_symmetric = !weights->zero_points && ey_dtype_is_signed(weights->stored->dtype);
  return largest_centred(graph, input) *
         ldexp(1, ey_dtype_bits(weights->stored->dtype) - is_symmetric) *
         (double)depth_of(graph, weights)->high;
}

// No instruction multiplies bytes lane by lane, and a short sum of them is exact in f32.
static ey_node_t *depthwise_sums(ey_graph_t *graph, const ey_tflite_layer_t *layer,
                                 ey_tflite_grid_t input) {
  ey_node_t *weights = ey_convert(graph, centred_weights(graph, &layer->weights), EY_F32);
  if (ey_can_evaluate(graph, weights))
    weights = ey_constant(graph, EY_F32, weights->shape, ey_constant_data(graph, weights));
  ey_expr_t x = ey_cast(graph, ey_tflite_centre(graph, ey_each(graph, layer->x), input), EY_F32);
  return layer->product.multiply(graph, layer->product.context,
                                 ey_compute(graph, layer->x->shape, x), weights);
}

static ey_node_t *integer_layer(const ey_tflite_call_t *call, const ey_tflite_layer_t *layer,
                                ey_node_t *bias) {
  ey_graph_t *graph = call->graph;
  if (bias && !ey_dtype_is_integer(bias->dtype))
    ey_fail(graph, EY_INVALID_ARGUMENT, "a quantised layer's bias must be an integer");
  ey_tflite_grid_t input = ey_tflite_input_grid(call, layer->x_position);
  double bound = bound_on_sums(graph, layer, input);
  ey_node_t *sums =
      layer->is_depthwise && bound < EY_TFLITE_FLOAT_BOUND && ey_dtype_bits(input.dtype) == 8
          ? depthwise_sums(graph, layer, input)
          : ey_tflite_integer_sums(graph, layer->product, layer->x, input, &layer->weights);
  if (ey_tflite_output_dtype(call, 0) == EY_I32 && !layer->rounds_once && !layer->activation)
    return ey_apply_onto(graph, EY_OP_add, ey_convert(graph, sums, EY_I32), bias);
  ey_tflite_grid_t output = ey_tflite_output_grid(call);
  if (bias)
    ey_require_shape(graph, bias,
                     ey_indices_part(sums->shape, ey_rank_of(sums) - 1, ey_rank_of(sums)),
                     "the bias");
  return ey_tflite_requantise(
      graph, sums,
      &(ey_tflite_requantisation_t){output_factors(graph, layer, input.scale, output.scale),
                                    layer->weights.scale_count, bias, bound, layer->rounds_once,
                                    output, layer->activation});
}

ey_node_t *ey_tflite_apply_layer(const ey_tflite_call_t *call, const ey_tflite_layer_t *layer) {
  ey_graph_t *graph = call->graph;
  ey_node_t *bias = layer->bias;
  if (bias) bias = ey_as_vector(graph, bias);
  if (bias && ey_is_int(bias->shape.at[0], 0)) bias = NULL;
  if (ey_tflite_has_quantised_input(call, layer->x_position))
    return integer_layer(call, layer, bias);
  ey_node_t *sums = ey_tflite_float_sums(graph, layer->product, layer->x, &layer->weights,
                                         layer->dynamic, layer->item_rank);
  if (bias && ey_dtype_is_float(bias->dtype) != ey_dtype_is_float(sums->dtype))
    ey_fail(graph, EY_INVALID_ARGUMENT, "a float layer's bias must be a float");
  return ey_tflite_activated(call, ey_apply_onto(graph, EY_OP_add, sums, bias), layer->activation);
}
