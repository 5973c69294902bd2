// Matrix products and determinants.

#include "compiler/import/onnx/operators/operators.h"
#include "compiler/ops/determinant.h"

static ey_node_t *import_matmul(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  return ey_convert(graph, ey_matmul(graph, x, ey_onnx_input(call, 1)), x->dtype);
}

ey_node_t *ey_onnx_matrix_product(ey_onnx_call_t *call, ey_node_t *x, ey_node_t *y) {
  ey_graph_t *graph = call->graph;
  if (ey_onnx_int(call, "transA", 0) && ey_rank_of(x) > 1) x = ey_transpose(graph, x);
  if (ey_onnx_int(call, "transB", 0) && ey_rank_of(y) > 1) y = ey_transpose(graph, y);
  return ey_matmul(graph, x, y);
}

// Y = alpha * op(A) op(B) + beta * C, where C is optional.
static ey_node_t *import_gemm(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 1, EY_MAX_RANK), *bias = ey_onnx_optional(call, 2);
  ey_node_t *y = ey_onnx_matrix_product(call, x, ey_onnx_ranked_input(call, 1, 2, 2));
  y = ey_scaled(graph, y, ey_onnx_float(call, "alpha", 1));
  double beta = ey_onnx_float(call, "beta", 1);
  if (bias && beta != 0)
    y = ey_apply_onto(graph, EY_OP_add, y, ey_scaled(graph, ey_widened(graph, bias), beta));
  return ey_convert(graph, ey_onnx_fused_activation(call, y), x->dtype);
}

static ey_node_t *batch_operand(ey_graph_t *graph, ey_onnx_call_t *call, int position,
                                const char *flag) {
  if (!ey_onnx_int(call, flag, 0)) return ey_onnx_input(call, position);
  ey_node_t *x = ey_onnx_ranked_input(call, position, 3, EY_MAX_RANK);
  return ey_move_axis(graph, x, 0, ey_rank_of(x) - 2);
}

static ey_node_t *import_fused_matmul(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = batch_operand(graph, call, 0, "transBatchA");
  ey_node_t *y = ey_onnx_matrix_product(call, x, batch_operand(graph, call, 1, "transBatchB"));
  return ey_convert(graph, ey_scaled(graph, y, ey_onnx_float(call, "alpha", 1)), x->dtype);
}

static ey_node_t *import_gemm_fast_gelu(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_node_t *y = ey_apply_onto(graph, EY_OP_add, ey_matmul(graph, x, ey_onnx_input(call, 1)),
                               ey_onnx_optional(call, 2));
  return ey_convert(graph, ey_apply(graph, ey_gelu_by_tanh, y), x->dtype);
}

// The distance from each row of one matrix to each row of another.
static ey_node_t *import_distances(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_unsqueeze(graph, ey_onnx_ranked_input(call, 0, 2, 2), ey_axis_bit(1));
  ey_node_t *y = ey_onnx_ranked_input(call, 1, 2, 2);
  ey_require_equal(graph, x->shape.at[2], y->shape.at[1], "the rows differ in length");
  ey_node_t *gaps = ey_apply_binary(graph, EY_OP_sub, x, y);
  ey_node_t *squares = ey_reduce_along(
      graph, EY_OP_add, ey_apply_binary(graph, EY_OP_mul, gaps, gaps), ey_axis_bit(2));
  squares = ey_squeeze(graph, squares, ey_axis_bit(2));
  bool takes_root = ey_onnx_choice(call, "metric", "sqeuclidean|euclidean");
  return takes_root ? ey_apply_unary(graph, EY_OP_sqrt, squares) : squares;
}

static ey_node_t *import_einsum(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_dtype_t dtype = ey_onnx_input(call, 0)->dtype;
  const char *equation = ey_onnx_string(call, "equation", NULL);
  return ey_convert(graph, ey_einsum_equation(graph, equation, ey_onnx_inputs_from(call, 0)),
                    dtype);
}

static ey_node_t *import_det(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 2, EY_MAX_RANK);
  return ey_convert(graph, ey_determinant(graph, ey_widened(graph, x)), x->dtype);
}

static ey_node_t *import_inverse(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 2, EY_MAX_RANK);
  return ey_convert(graph, ey_inverse(graph, ey_widened(graph, x)), x->dtype);
}

const ey_onnx_operator_t ey_onnx_matrix_operators[] = {
    {"Det", import_det},
    {"Einsum", import_einsum},
    {"Gemm", import_gemm},
    {"MatMul", import_matmul},
    {"com.microsoft.CDist", import_distances},
    {"com.microsoft.FusedGemm", import_gemm},
    {"com.microsoft.FusedMatMul", import_fused_matmul},
    {"com.microsoft.GemmFastGelu", import_gemm_fast_gelu},
    {"com.microsoft.Inverse", import_inverse},
    {"com.microsoft.TransposeMatMul", import_fused_matmul},
    {0},
};
