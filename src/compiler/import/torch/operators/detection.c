// The operators that torchvision adds for its detectors.
#include "compiler/import/torch/operators/operators.h"
#include "compiler/ops/regions.h"
#include "compiler/ops/suppression.h"

static ey_node_t *import_suppression(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *scores = ey_aten_tensor(call, "scores");
  ey_require_rank(graph, scores, 1, 1, "the scores");
  ey_suppression_t task = {ey_unsqueeze(graph, ey_aten_self(call), ey_axis_bit(0)),
                           ey_unsqueeze(graph, scores, ey_axis_range(0, 2)), EY_BOX_LOW_AND_HIGH,
                           ey_from_index(graph, scores->shape.at[0]),
                           ey_aten_scalar(call, "iou_threshold", EY_F64)};
  return ey_take(graph, ey_suppress_overlaps(graph, &task), 1, ey_int(graph, 2));
}

// Each region is its image's number, and then its corners.
static ey_node_t *import_roi_align(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call), *rows = ey_aten_tensor(call, "rois");
  ey_require_rank(graph, x, 4, 4, "the input");
  ey_require_rank(graph, rows, 2, 2, "the regions");
  ey_require_equal(graph, rows->shape.at[1], ey_int(graph, 5), "a region has five numbers");
  ey_regions_t regions = {ey_slice(graph, rows, 1, ey_int(graph, 1), ey_int(graph, 4)),
                          ey_convert(graph, ey_take(graph, rows, 1, ey_int(graph, 0)), EY_I64),
                          ey_aten_float(call, "spatial_scale"), ey_aten_int(call, "sampling_ratio"),
                          ey_aten_flag(call, "aligned")};
  ey_indices_t bins = ey_indices_join(graph, ey_aten_per_axis(call, "pooled_height", 1),
                                      ey_aten_per_axis(call, "pooled_width", 1));
  return ey_align_regions(graph, EY_OP_add, x, regions, bins);
}

const ey_aten_row_t ey_aten_detection_rows[] = {
    {"torchvision::nms", "dets scores iou_threshold", import_suppression},
    {"torchvision::roi_align",
     "input rois spatial_scale pooled_height pooled_width sampling_ratio aligned",
     import_roi_align},
    {0},
};
