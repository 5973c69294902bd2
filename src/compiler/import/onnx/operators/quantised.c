// Quantisation, and the operators that work on quantised tensors.
#include "compiler/import/onnx/operators/operators.h"
#include "compiler/ops/quantisation.h"

// The scale at this input, and the zero point after it.
static ey_quantisation_t parameters_at(ey_onnx_call_t *call, int position, int axis) {
  return (ey_quantisation_t){ey_onnx_input(call, position), ey_onnx_optional(call, position + 1),
                             axis};
}

static ey_quantisation_t declared_parameters(ey_onnx_call_t *call) {
  ey_quantisation_t parameters = parameters_at(call, 1, 0);
  if (ey_is_single(parameters.scale)) return parameters;
  parameters.axis = ey_onnx_axis_of(call, ey_onnx_input(call, 0), 1);
  if (ey_onnx_int(call, "block_size", 0))
    parameters.block_size = ey_onnx_count(call, "block_size", 0);
  return parameters;
}

static ey_node_t *import_quantize(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_quantisation_t parameters = declared_parameters(call);
  ey_node_t *zero_point = parameters.zero_point;
  ey_dtype_t dtype = ey_onnx_type(call, "output_dtype", zero_point ? zero_point->dtype : EY_U8);
  if (zero_point && zero_point->dtype != dtype)
    ey_fail(graph, EY_INVALID_ARGUMENT, "attribute \"output_dtype\" is not the zero point's type");
  if (ey_onnx_int(call, "precision", 0))
    parameters.precision = ey_onnx_type(call, "precision", EY_DTYPE_NONE);
  return ey_quantise(graph, ey_onnx_input(call, 0), parameters, dtype,
                     ey_onnx_int(call, "saturate", 1));
}

static ey_node_t *import_dequantize(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_quantisation_t parameters = declared_parameters(call);
  return ey_convert(graph, ey_dequantise(graph, ey_onnx_input(call, 0), parameters),
                    ey_onnx_type(call, "output_dtype", parameters.scale->dtype));
}

static ey_node_t *import_dynamic_quantize(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_quantisation_t fitted = ey_fit_quantisation(graph, x);
  ey_onnx_set_output(call, 1, fitted.scale);
  ey_onnx_set_output(call, 2, fitted.zero_point);
  return ey_quantise(graph, x, fitted, EY_U8, true);
}

static ey_node_t *centred(ey_graph_t *graph, ey_node_t *x, ey_node_t *zero_point, int axis) {
  return ey_subtract_zero_point(graph, x, (ey_quantisation_t){NULL, zero_point, EY_MAX(axis, 0)});
}

// A vector of zero points is for the rows of `x`, or the columns of `y`.
static ey_node_t *integer_product(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x,
                                  ey_node_t *x_zero, ey_node_t *y, ey_node_t *y_zero) {
  x = centred(graph, x, x_zero, ey_rank_of(x) - (ey_onnx_int(call, "transA", 0) ? 1 : 2));
  y = centred(graph, y, y_zero, ey_rank_of(y) - (ey_onnx_int(call, "transB", 0) ? 2 : 1));
  return ey_onnx_matrix_product(call, x, y);
}

static ey_node_t *import_matmul_integer(ey_graph_t *graph, ey_onnx_call_t *call) {
  return integer_product(graph, call, ey_onnx_input(call, 0), ey_onnx_optional(call, 2),
                         ey_onnx_input(call, 1), ey_onnx_optional(call, 3));
}

static ey_node_t *import_matmul_integer16(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0), *y = ey_onnx_input(call, 1);
  ey_dtype_t dtype = x->dtype == EY_U16 && y->dtype == EY_U16 ? EY_U32 : EY_I32;
  return ey_matmul(graph, ey_convert(graph, x, dtype), ey_convert(graph, y, dtype));
}

// What a step of a matrix product's integer sums is worth.
static ey_node_t *product_scale(ey_graph_t *graph, ey_node_t *x_scale, ey_node_t *y_scale) {
  x_scale = ey_is_single(x_scale) ? ey_reshape(graph, x_scale, EY_NO_INDICES) : x_scale;
  y_scale = ey_is_single(y_scale) ? ey_reshape(graph, y_scale, EY_NO_INDICES) : y_scale;
  if (ey_rank_of(x_scale) == 1) x_scale = ey_unsqueeze(graph, x_scale, ey_axis_bit(1));
  x_scale = ey_convert(graph, x_scale, EY_F32);
  return ey_apply_binary(graph, EY_OP_mul, x_scale, ey_convert(graph, y_scale, EY_F32));
}

static ey_node_t *rescale(ey_graph_t *graph, ey_node_t *sums, ey_node_t *scale) {
  return ey_apply_onto(graph, EY_OP_mul, ey_convert(graph, sums, EY_F32), scale);
}

// The type of the zero point after the scale at `position`, or else of input 0.
static ey_dtype_t output_dtype(ey_onnx_call_t *call, int position) {
  return ey_onnx_input(call, ey_onnx_optional(call, position + 1) ? position + 1 : 0)->dtype;
}

static ey_node_t *quantised_output(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *y,
                                   int position) {
  return ey_quantise(graph, y, parameters_at(call, position, 0), output_dtype(call, position),
                     true);
}

// The same for integer sums. Dividing the scales first leaves one product for each element.
static ey_node_t *requantised_output(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *sums,
                                     ey_node_t *scale, int position) {
  ey_quantisation_t parameters = parameters_at(call, position, 0);
  ey_node_t *divisor = ey_scalar(graph, ey_onnx_scalar(call, position, EY_F32, 1));
  ey_node_t *steps = rescale(graph, sums, ey_apply_onto(graph, EY_OP_div, scale, divisor));
  parameters.scale = NULL;
  return ey_quantise(graph, steps, parameters, output_dtype(call, position), true);
}

static ey_node_t *qlinear_sums(ey_graph_t *graph, ey_onnx_call_t *call) {
  return integer_product(graph, call, ey_onnx_input(call, 0), ey_onnx_optional(call, 2),
                         ey_onnx_input(call, 3), ey_onnx_optional(call, 5));
}

static ey_node_t *import_qlinear_matmul(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *scale = product_scale(graph, ey_onnx_input(call, 1), ey_onnx_input(call, 4));
  return requantised_output(graph, call, qlinear_sums(graph, call), scale, 6);
}

static ey_node_t *import_qgemm(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *sums =
      ey_apply_onto(graph, EY_OP_add, qlinear_sums(graph, call), ey_onnx_optional(call, 6));
  ey_node_t *scale = ey_scaled(graph, ey_onnx_input(call, 1), ey_onnx_float(call, "alpha", 1));
  scale = product_scale(graph, scale, ey_onnx_input(call, 4));
  if (!ey_onnx_optional(call, 7)) return rescale(graph, sums, scale);
  return requantised_output(graph, call, sums, scale, 7);
}

ey_node_t *ey_onnx_dequantised_product(ey_onnx_call_t *call, int scales, int zero_points,
                                       int bias) {
  ey_graph_t *graph = call->graph;
  ey_node_t *sums =
      integer_product(graph, call, ey_onnx_input(call, 0), ey_onnx_optional(call, zero_points),
                      ey_onnx_input(call, 1), ey_onnx_optional(call, zero_points + 1));
  ey_node_t *scale =
      product_scale(graph, ey_onnx_input(call, scales), ey_onnx_input(call, scales + 1));
  ey_node_t *y =
      ey_apply_onto(graph, EY_OP_add, rescale(graph, sums, scale), ey_onnx_optional(call, bias));
  return ey_convert(graph, y, ey_onnx_input(call, scales)->dtype);
}

static ey_node_t *import_matmul_integer_to_float(ey_graph_t *graph, ey_onnx_call_t *call) {
  (void)graph;
  return ey_onnx_dequantised_product(call, 2, 4, 6);
}

ey_node_t *ey_onnx_dynamic_product(ey_onnx_call_t *call, ey_node_t *x, ey_node_t *weights,
                                   ey_node_t *scale, ey_node_t *zero_point) {
  ey_graph_t *graph = call->graph;
  ey_quantisation_t fitted = ey_fit_quantisation(graph, x);
  ey_node_t *sums = integer_product(graph, call, ey_quantise(graph, x, fitted, EY_U8, true),
                                    fitted.zero_point, weights, zero_point);
  return rescale(graph, sums, product_scale(graph, fitted.scale, scale));
}

static ey_node_t *import_dynamic_quantize_matmul(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *y = ey_onnx_dynamic_product(call, ey_onnx_input(call, 0), ey_onnx_input(call, 1),
                                         ey_onnx_input(call, 2), ey_onnx_optional(call, 3));
  return ey_apply_onto(graph, EY_OP_add, y, ey_onnx_optional(call, 4));
}

static ey_node_t *import_conv_integer(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = centred(graph, ey_onnx_input(call, 0), ey_onnx_optional(call, 2), 1);
  return ey_onnx_convolve(
      call, x, centred(graph, ey_onnx_input(call, 1), ey_onnx_optional(call, 3), 0), NULL);
}

static ey_node_t *import_qlinear_conv(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 3, EY_MAX_RANK);
  int channels = ey_onnx_int(call, "channels_last", 0) ? ey_rank_of(x) - 1 : 1;
  x = centred(graph, ey_move_axis(graph, x, channels, 1), ey_onnx_optional(call, 2), 1);
  ey_node_t *weights = centred(graph, ey_onnx_input(call, 3), ey_onnx_optional(call, 5), 0);
  ey_node_t *sums = ey_onnx_convolve(call, x, weights, ey_onnx_optional(call, 8));
  ey_node_t *scale = ey_along_axis(graph, ey_onnx_input(call, 4), 1, ey_rank_of(sums));
  scale = product_scale(graph, ey_onnx_input(call, 1), scale);
  return ey_move_axis(graph, requantised_output(graph, call, sums, scale, 6), 1, channels);
}

// The input at this position, which its scale and zero point follow.
static ey_node_t *real_input(ey_graph_t *graph, ey_onnx_call_t *call, int position) {
  return ey_dequantise(graph, ey_onnx_input(call, position), parameters_at(call, position + 1, 0));
}

static ey_node_t *import_qlinear_binary(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = real_input(graph, call, 0);
  ey_node_t *y = ey_apply_binary(graph, (ey_op_t)call->variant, x, real_input(graph, call, 3));
  return quantised_output(graph, call, y, 6);
}

static ey_node_t *import_qlinear_activation(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = real_input(graph, call, 0);
  ey_onnx_activation_t activation = {call->node->type + sizeof "QLinear" - 1,
                                     ey_onnx_float(call, "alpha", 0.01)};
  ey_node_t *y =
      ey_compute(graph, x->shape, ey_onnx_activate(graph, activation, ey_each(graph, x)));
  return quantised_output(graph, call, y, 3);
}

enum { WINDOWED, GLOBAL };

static ey_node_t *import_qlinear_pool(ey_graph_t *graph, ey_onnx_call_t *call) {
  int rank = ey_rank_of(ey_onnx_ranked_input(call, 0, 3, EY_MAX_RANK));
  int channels = ey_onnx_int(call, "channels_last", 0) ? rank - 1 : 1;
  ey_node_t *x = ey_move_axis(graph, real_input(graph, call, 0), channels, 1);
  ey_node_t *y = call->variant == GLOBAL ? ey_mean_along(graph, x, ey_axis_range(2, rank))
                                         : ey_onnx_average_pool(call, x);
  return quantised_output(graph, call, ey_move_axis(graph, y, 1, channels), 3);
}

static ey_node_t *import_qlinear_softmax(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = real_input(graph, call, 0);
  int axis = ey_onnx_axis_of(call, x, -1);
  int end = ey_onnx_required_int(call, "opset") < 13 ? ey_rank_of(x) : axis + 1;
  return quantised_output(graph, call, ey_softmax(graph, x, ey_axis_range(axis, end)), 3);
}

static ey_node_t *import_qlinear_concat(ey_graph_t *graph, ey_onnx_call_t *call) {
  int axis = ey_onnx_axis_of(call, ey_onnx_input(call, 2), 0);
  ey_nodes_t parts = {0};
  for (int position = 2; position < call->inputs.count; position += 3)
    EY_PUSH(graph->arena, parts,
            quantised_output(graph, call, real_input(graph, call, position), 0));
  return ey_concatenate(graph, parts.items, parts.count, axis);
}

static ey_node_t *import_qlinear_where(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *then = real_input(graph, call, 1), *otherwise = real_input(graph, call, 4);
  return quantised_output(graph, call, ey_where(graph, ey_onnx_input(call, 0), then, otherwise), 7);
}

// Unpacks zero points that are bytes into rows of `blocks`; with none, the middle of the range.
static ey_node_t *packed_zero_points(ey_graph_t *graph, ey_node_t *given, ey_indices_t shape,
                                     int64_t bits) {
  if (!given) return ey_scalar(graph, ey_integer(graph, EY_U8, 1 << (bits - 1)));
  if (given->dtype != EY_U8) return ey_reshape(graph, given, shape);
  int last = shape.count - 1;
  ey_index_t fields = ey_int(graph, 8 / bits);
  ey_index_t padded = ey_index_mul(graph, ey_index_ceil_div(graph, shape.at[last], fields), fields);
  ey_node_t *unpacked =
      ey_reshape(graph, ey_unpack_bits(graph, given, bits), ey_indices_with(shape, last, padded));
  return ey_slice(graph, unpacked, last, ey_int(graph, 0), shape.at[last]);
}

static void allow_int8_activations(ey_graph_t *graph, const ey_node_t *product) {
  // A vector's product is behind the view that drops its row.
  if (product->kind == EY_NODE_COMPUTE && ey_body(product)->kind == EY_EXPR_LOAD)
    product = ey_body(product)->node;
  ey_expr_t sum = product->kind == EY_NODE_COMPUTE ? ey_body(product) : NULL;
  if (sum && sum->kind == EY_EXPR_REDUCE) ey_map_put(&graph->int8_sums, sum->indices[0], sum);
}

// The weights are [N, K], in blocks along K. The last block is padded.
static ey_node_t *import_matmul_nbits(ey_graph_t *graph, ey_onnx_call_t *call) {
  if (ey_onnx_int(call, "weight_prepacked", 0))
    ey_fail(graph, EY_UNIMPLEMENTED, "weights packed for one device are not supported");
  ey_node_t *x = ey_onnx_input(call, 0), *groups = ey_onnx_optional(call, 4);
  int64_t depth = ey_onnx_count(call, "K", 0), bits = ey_onnx_int(call, "bits", 4);
  int64_t block_size = ey_onnx_count(call, "block_size", 0);
  int64_t blocks = ey_ceil_div(depth, block_size);
  ey_index_t columns = ey_int(graph, ey_onnx_count(call, "N", 0));
  ey_node_t *stored = ey_reshape(graph, ey_unpack_bits(graph, ey_onnx_input(call, 1), bits),
                                 EY_INDICES(columns, ey_int(graph, blocks * block_size)));
  stored = ey_slice(graph, stored, 1, ey_int(graph, 0), ey_int(graph, depth));
  ey_indices_t per_block = EY_INDICES(columns, ey_int(graph, blocks));
  ey_quantisation_t parameters = {ey_reshape(graph, ey_onnx_input(call, 2), per_block), NULL, 1,
                                  groups ? 1 : block_size};
  parameters.zero_point = packed_zero_points(graph, ey_onnx_optional(call, 3), per_block, bits);
  if (groups) parameters.scale = ey_gather(graph, parameters.scale, groups, 1);
  if (groups && ey_rank_of(parameters.zero_point))
    parameters.zero_point = ey_gather(graph, parameters.zero_point, groups, 1);
  ey_node_t *y = ey_matmul(graph, x, ey_transpose(graph, ey_dequantise(graph, stored, parameters)));
  if (ey_onnx_int(call, "accuracy_level", 0) == 4) allow_int8_activations(graph, y);
  return ey_convert(graph, ey_apply_onto(graph, EY_OP_add, y, ey_onnx_optional(call, 5)), x->dtype);
}

// The values of bitsandbytes' two 4-bit types, FP4 and NF4, as fractions of a block's largest.
static const float bnb4_levels[2][16] = {
    {0, 1.f / 192, 2.f / 3, 1, 1.f / 3, 0.5f, 1.f / 6, 0.25f, -0.f, -1.f / 192, -2.f / 3, -1,
     -1.f / 3, -0.5f, -1.f / 6, -0.25f},
    {-1, -0.69619280f, -0.52507305f, -0.39491749f, -0.28444138f, -0.18477343f, -0.091050036f, 0,
     0.079580300f, 0.16093020f, 0.24611230f, 0.33791524f, 0.44070983f, 0.56261700f, 0.72295684f, 1},
};

// The weights are [N, K], two to a byte with the first in the high half. Blocks run on across rows.
static ey_node_t *import_matmul_bnb4(ey_graph_t *graph, ey_onnx_call_t *call) {
  int64_t type = ey_onnx_required_int(call, "quant_type");
  if (type != 0 && type != 1)
    ey_fail(graph, EY_INVALID_ARGUMENT, "attribute \"quant_type\" must be 0 or 1");
  ey_indices_t shape = EY_INDICES(ey_int(graph, ey_onnx_count(call, "N", 0)),
                                  ey_int(graph, ey_onnx_count(call, "K", 0)));
  ey_index_t count = ey_product(graph, shape), two = ey_int(graph, 2);
  ey_index_t block_size = ey_int(graph, ey_onnx_count(call, "block_size", 0));
  ey_node_t *bytes =
      ey_reshape(graph, ey_onnx_input(call, 1), EY_INDICES(ey_index_ceil_div(graph, count, two)));
  ey_node_t *scales = ey_reshape(graph, ey_onnx_input(call, 2),
                                 EY_INDICES(ey_index_ceil_div(graph, count, block_size)));
  ey_index_t offset = ey_ravel(graph, ey_axes(graph, shape), shape),
             pair = ey_index_div(graph, offset, two);
  ey_expr_t byte = ey_cast(graph, ey_load(graph, bytes, EY_INDICES(pair)), EY_I32);
  ey_expr_t code = ey_select(graph, ey_index_equals(graph, offset, ey_index_scale(graph, pair, 2)),
                             ey_binary(graph, EY_OP_shr, byte, ey_integer(graph, EY_I32, 4)),
                             ey_and(graph, byte, ey_integer(graph, EY_I32, 15)));
  ey_node_t *levels = ey_constant(graph, EY_F32, EY_INDICES(ey_int(graph, 16)), bnb4_levels[type]);
  ey_expr_t level = ey_load(
      graph, levels, EY_INDICES(ey_index_value(graph, code, ey_int(graph, 0), ey_int(graph, 15))));
  ey_expr_t scale = ey_load(graph, scales, EY_INDICES(ey_index_div(graph, offset, block_size)));
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_node_t *weights =
      ey_compute(graph, shape, ey_mul(graph, level, ey_cast(graph, scale, EY_F32)));
  if (ey_onnx_int(call, "transB", 1)) weights = ey_transpose(graph, weights);
  return ey_convert(graph, ey_matmul(graph, ey_widened(graph, x), weights), x->dtype);
}

static ey_node_t *import_gather_block_quantized(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *stored = ey_onnx_input(call, 0);
  int rank = ey_rank_of(stored);
  ey_quantisation_t parameters = parameters_at(
      call, 2, ey_wrap_axis(call->graph, ey_onnx_int(call, "quantize_axis", 1), rank));
  parameters.block_size = ey_onnx_count(call, "block_size", 128);
  ey_require_rank(graph, parameters.scale, rank, rank, "the scales");
  if (stored->dtype == EY_U8) {
    int64_t bits = ey_onnx_int(call, "bits", 4);
    stored = ey_unpack_bits(graph, stored, bits);
    parameters.zero_point =
        packed_zero_points(graph, parameters.zero_point, parameters.scale->shape, bits);
  }
  ey_node_t *y = ey_gather(graph, ey_dequantise(graph, stored, parameters), ey_onnx_input(call, 1),
                           ey_wrap_axis(call->graph, ey_onnx_int(call, "gather_axis", 0), rank));
  return ey_convert(graph, y, parameters.scale->dtype);
}

const ey_onnx_operator_t ey_onnx_quantised_operators[] = {
    {"ConvInteger", import_conv_integer},
    {"DequantizeLinear", import_dequantize},
    {"DynamicQuantizeLinear", import_dynamic_quantize},
    {"MatMulInteger", import_matmul_integer},
    {"QLinearConv", import_qlinear_conv},
    {"QLinearMatMul", import_qlinear_matmul},
    {"QuantizeLinear", import_quantize},
    {"com.microsoft.DequantizeLinear", import_dequantize},
    {"com.microsoft.DynamicQuantizeMatMul", import_dynamic_quantize_matmul},
    {"com.microsoft.GatherBlockQuantized", import_gather_block_quantized},
    {"com.microsoft.MatMulBnb4", import_matmul_bnb4},
    {"com.microsoft.MatMulInteger16", import_matmul_integer16},
    {"com.microsoft.MatMulIntegerToFloat", import_matmul_integer_to_float},
    {"com.microsoft.MatMulNBits", import_matmul_nbits},
    {"com.microsoft.QGemm", import_qgemm},
    {"com.microsoft.QLinearAdd", import_qlinear_binary, EY_OP_add},
    {"com.microsoft.QLinearAveragePool", import_qlinear_pool, WINDOWED},
    {"com.microsoft.QLinearConcat", import_qlinear_concat},
    {"com.microsoft.QLinearConv", import_qlinear_conv},
    {"com.microsoft.QLinearGlobalAveragePool", import_qlinear_pool, GLOBAL},
    {"com.microsoft.QLinearLeakyRelu", import_qlinear_activation},
    {"com.microsoft.QLinearMul", import_qlinear_binary, EY_OP_mul},
    {"com.microsoft.QLinearSigmoid", import_qlinear_activation},
    {"com.microsoft.QLinearSoftmax", import_qlinear_softmax},
    {"com.microsoft.QLinearWhere", import_qlinear_where},
    {"com.microsoft.QuantizeLinear", import_quantize},
    {0},
};
