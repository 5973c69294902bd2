// Gathers, scatters and selections, whose positions come from data.
#include "compiler/import/onnx/operators/operators.h"
#include "compiler/ops/compaction.h"
#include "compiler/ops/sequences.h"

static ey_node_t *import_gather(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  return ey_gather(graph, x, ey_onnx_input(call, 1), ey_onnx_axis_of(call, x, 0));
}

static ey_node_t *import_gather_elements(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  return ey_gather_elements(graph, x, ey_onnx_input(call, 1), ey_onnx_axis_of(call, x, 0));
}

static ey_node_t *import_gather_nd(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  int batch_rank = ey_wrap_axis(call->graph, ey_onnx_int(call, "batch_dims", 0), ey_rank_of(x));
  return ey_gather_slices(graph, x, ey_onnx_input(call, 1), batch_rank);
}

enum { ELEMENTS, SLICES };

static ey_node_t *scatter(ey_onnx_call_t *call, ey_op_t op, ey_node_t *x, ey_node_t *updates) {
  ey_node_t *indices = ey_onnx_input(call, 1);
  if (call->variant == SLICES) return ey_scatter_slices(call->graph, op, x, indices, updates);
  return ey_scatter_elements(call->graph, op, x, indices, updates, ey_onnx_axis_of(call, x, 0));
}

// The mean of each element and its updates. Integers are summed in 64 bits, and round down.
static ey_node_t *scatter_mean(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x,
                               ey_node_t *updates) {
  bool is_float = ey_dtype_is_float(x->dtype);
  ey_dtype_t dtype = is_float                         ? ey_working_dtype(x->dtype)
                     : ey_dtype_is_unsigned(x->dtype) ? EY_U64
                                                      : EY_I64;
  ey_node_t *sums =
      scatter(call, EY_OP_add, ey_convert(graph, x, dtype), ey_convert(graph, updates, dtype));
  ey_expr_t one = ey_integer(graph, EY_I64, 1);
  ey_node_t *counts = scatter(call, EY_OP_add, ey_compute(graph, x->shape, one),
                              ey_compute(graph, updates->shape, one));
  ey_expr_t sum = ey_each(graph, sums), count = ey_cast(graph, ey_each(graph, counts), dtype);
  if (!is_float) sum = ey_sub(graph, sum, ey_floor_remainder(graph, sum, count));
  return ey_compute(graph, x->shape, ey_cast(graph, ey_div(graph, sum, count), x->dtype));
}

static ey_node_t *import_scatter(ey_graph_t *graph, ey_onnx_call_t *call) {
  static const ey_op_t numeric[] = {EY_SCATTER_ASSIGN, EY_OP_add, EY_OP_mul, EY_OP_max, EY_OP_min};
  static const ey_op_t logical[] = {EY_SCATTER_ASSIGN, EY_OP_or, EY_OP_and, EY_OP_or, EY_OP_and};
  ey_node_t *x = ey_onnx_input(call, 0), *updates = ey_onnx_input(call, 2);
  size_t choice = (size_t)ey_onnx_choice(call, "reduction", "none|add|mul|max|min|mean");
  if (choice == EY_COUNT_OF(numeric)) return scatter_mean(graph, call, x, updates);
  return scatter(call, x->dtype == EY_BOOL ? logical[choice] : numeric[choice], x, updates);
}

// Writes each batch item's new steps into a cache, from a position of its own.
static ey_node_t *import_tensor_scatter(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *cache = ey_onnx_input(call, 0), *update = ey_onnx_input(call, 1);
  int rank = ey_rank_of(cache), axis = ey_onnx_axis_of(call, cache, -2);
  ey_require_rank(graph, update, rank, rank, "the update");
  ey_require_shape(graph, update, ey_indices_with(cache->shape, axis, update->shape.at[axis]),
                   "the update");
  ey_node_t *positions = ey_iota(graph, EY_I64, update->shape, axis);
  if (ey_onnx_optional(call, 2))
    positions = ey_apply_onto(graph, EY_OP_add, positions,
                              ey_along_axis(graph, ey_onnx_input(call, 2), 0, rank));
  if (ey_onnx_choice(call, "mode", "linear|circular"))
    positions = ey_apply_onto(graph, EY_OP_rem, positions,
                              ey_scalar(graph, ey_from_index(graph, cache->shape.at[axis])));
  return ey_scatter_elements(graph, EY_SCATTER_ASSIGN, cache, positions, update, axis);
}

static ey_node_t *import_reverse_sequence(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 2, EY_MAX_RANK), *lengths = ey_onnx_input(call, 1);
  int batch = ey_wrap_axis(call->graph, ey_onnx_int(call, "batch_axis", 1), 2);
  int time = ey_wrap_axis(call->graph, ey_onnx_int(call, "time_axis", 0), 2);
  return ey_reverse_sequences(graph, x, lengths, time, batch);
}

// A scalar has no coordinates, but is counted.
static ey_node_t *import_non_zero(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_nodes_t rows = ey_true_coordinates(graph, ey_rank_of(x) ? x : ey_as_vector(graph, x));
  return ey_slice(graph, ey_stack(graph, rows.items, rows.count, 0), 0, ey_int(graph, 0),
                  ey_int(graph, ey_rank_of(x)));
}

static ey_node_t *import_compress(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_node_t *mask = ey_convert(graph, ey_onnx_ranked_input(call, 1, 1, 1), EY_BOOL);
  if (!ey_onnx_attribute(call, "axis")) x = ey_as_vector(graph, x);
  return ey_gather(graph, x, ey_true_positions(graph, mask), ey_onnx_axis_of(call, x, 0));
}

const ey_onnx_operator_t ey_onnx_indexing_operators[] = {
    {"Compress", import_compress},
    {"Gather", import_gather},
    {"GatherElements", import_gather_elements},
    {"GatherND", import_gather_nd},
    {"NonZero", import_non_zero},
    {"ReverseSequence", import_reverse_sequence},
    {"Scatter", import_scatter, ELEMENTS},
    {"ScatterElements", import_scatter, ELEMENTS},
    {"ScatterND", import_scatter, SLICES},
    {"TensorScatter", import_tensor_scatter},
    {"com.microsoft.GatherND", import_gather_nd},
    {0},
};
