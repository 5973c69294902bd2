// NonMaxSuppression.
#include "compiler/ops/suppression.h"

#include "compiler/import/onnx/operators/operators.h"

static ey_node_t *import_non_max_suppression(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *boxes = ey_onnx_input(call, 0), *scores = ey_onnx_ranked_input(call, 1, 3, 3);
  ey_suppression_t task = {
      boxes,
      scores,
      ey_onnx_int(call, "center_point_box", 0) ? EY_BOX_CENTRE_AND_SIZE : EY_BOX_ANY_CORNERS,
      ey_onnx_scalar(call, 2, EY_I64, 0),
      ey_onnx_scalar(call, 3, ey_working_dtype(boxes->dtype), 0),
      ey_onnx_optional(call, 4) ? ey_onnx_scalar(call, 4, scores->dtype, 0) : NULL};
  return ey_suppress_overlaps(graph, &task);
}

const ey_onnx_operator_t ey_onnx_suppression_operators[] = {
    {"NonMaxSuppression", import_non_max_suppression},
    {0},
};
