// Operators that begin by sorting: TopK and Unique.
#include "compiler/import/onnx/operators/operators.h"
#include "compiler/ops/selection.h"
#include "compiler/ops/sequences.h"

static ey_node_t *import_top_k(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  int axis = ey_onnx_axis_of(call, x, -1);
  ey_index_t count = ey_onnx_attribute(call, "k") ? ey_int(graph, ey_onnx_count(call, "k", 0))
                                                  : ey_onnx_size(call, 1, 0);
  ey_node_t *positions = ey_top_positions(graph, x, axis, count, ey_onnx_int(call, "largest", 1));
  ey_onnx_set_output(call, 1, positions);
  return ey_gather_elements(graph, x, positions, axis);
}

static ey_node_t *import_unique(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  if (!ey_onnx_attribute(call, "axis")) x = ey_as_vector(graph, x);
  int axis = ey_onnx_axis_of(call, x, 0);
  ey_unique_t found =
      ey_unique(graph, x, axis,
                ey_onnx_int(call, "sorted", 1) ? EY_UNIQUE_SORTED : EY_UNIQUE_FIRST_SEEN, true);
  ey_onnx_set_output(call, 1, found.firsts);
  ey_onnx_set_output(call, 2, found.inverse);
  ey_onnx_set_output(call, 3, found.counts);
  return ey_gather(graph, x, found.firsts, axis);
}

const ey_onnx_operator_t ey_onnx_sorting_operators[] = {
    {"TopK", import_top_k},
    {"Unique", import_unique},
    {0},
};
