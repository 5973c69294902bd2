// Reading and writing at positions that come from data.
#include "compiler/ops/indexing.h"

#include <float.h>

#include "compiler/fold/evaluate.h"
#include "compiler/import/tflite/layers.h"
#include "compiler/import/tflite/operators/operators.h"
#include "compiler/ops/sequences.h"

// The first `batch_rank` axes of the data and of the indices run together.
static ey_node_t *import_gather(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { AXIS, BATCH_RANK };
  ey_node_t *x = ey_tflite_input(call, 0), *indices = ey_tflite_input(call, 1);
  int axis = ey_wrap_axis(graph, ey_tflite_int(call, AXIS), ey_rank_of(x));
  int64_t batch_rank = ey_tflite_int(call, BATCH_RANK);
  if (batch_rank < 0) batch_rank += ey_rank_of(indices);
  int batch = ey_wrap_axis(graph, batch_rank, EY_MIN(axis, ey_rank_of(indices)) + 1);
  if (!batch) return ey_gather(graph, x, indices, axis);
  int own_rank = ey_rank_of(indices) - batch;
  ey_node_t *positions = ey_unsqueeze(graph, indices, ey_axis_bit(ey_rank_of(indices)));
  x = ey_gather_slices(graph, ey_move_axis(graph, x, axis, batch), positions, batch);
  for (int i = batch; i < axis; i++) x = ey_move_axis(graph, x, i + own_rank, i);
  return x;
}

static ey_node_t *import_gather_slices(ey_graph_t *graph, ey_tflite_call_t *call) {
  return ey_gather_slices(graph, ey_tflite_input(call, 0), ey_tflite_input(call, 1), 0);
}

static ey_node_t *import_embedding(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *table = ey_tflite_ranked_input(call, 1, 1, EY_MAX_RANK);
  ey_dtype_t dtype = ey_tflite_output_dtype(call, 0);
  if (ey_dtype_is_float(dtype) && ey_tflite_has_quantised_input(call, 1))
    table = ey_tflite_real_weights(graph, ey_tflite_weights(call, 1, 0, true));
  return ey_convert(graph, ey_gather(graph, table, ey_tflite_input(call, 0), 0), dtype);
}

static ey_node_t *import_scatter(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *updates = ey_tflite_input(call, 1);
  return ey_scatter_slices(graph, updates->dtype == EY_BOOL ? EY_OP_or : EY_OP_add,
                           ey_zeros(graph, updates->dtype, ey_tflite_sizes(call, 2, 0)),
                           ey_tflite_input(call, 0), updates);
}

// Positions need not be in order, so the option that asks to check that changes no result.
static ey_node_t *import_sparse_to_dense(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_tflite_ignore(call, 0);
  ey_node_t *positions = ey_tflite_ranked_input(call, 0, 0, 2);
  if (ey_rank_of(positions) < 2)
    positions = ey_reshape(graph, positions,
                           EY_INDICES(ey_product(graph, positions->shape), ey_int(graph, 1)));
  ey_node_t *dense = ey_compute(graph, ey_tflite_sizes(call, 1, 0),
                                ey_only_element(graph, ey_tflite_input(call, 3)));
  ey_node_t *values =
      ey_broadcast_to(graph, ey_tflite_input(call, 2), EY_INDICES(positions->shape.at[0]));
  return ey_scatter_slices(graph, EY_SCATTER_ASSIGN, dense, positions, values);
}

// A start is clamped so that the update fits.
static ey_node_t *import_update_slice(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_tflite_input(call, 0);
  ey_node_t *update = ey_tflite_ranked_input(call, 1, ey_rank_of(x), ey_rank_of(x));
  ey_indices_t starts = {ey_tflite_length(call, 2)};
  ey_require_count(graph, starts.count, ey_rank_of(x), "starts");
  for (int i = 0; i < starts.count; i++) {
    ey_require_at_most(graph, update->shape.at[i], x->shape.at[i], "the update is too large");
    starts.at[i] =
        ey_index_value(graph, ey_element(graph, ey_tflite_input(call, 2), i), ey_int(graph, 0),
                       ey_index_sub(graph, x->shape.at[i], update->shape.at[i]));
  }
  return ey_overwrite(graph, x, update, starts);
}

// Rows with a negative number go to one more segment, which is dropped.
static ey_node_t *reduce_segments(ey_graph_t *graph, ey_tflite_call_t *call, ey_index_t count) {
  ey_op_t op = (ey_op_t)call->row->variant;
  ey_node_t *numbers = ey_tflite_input(call, 1);
  ey_node_t *x = ey_tflite_ranked_input(call, 0, ey_rank_of(numbers), EY_MAX_RANK);
  ey_expr_t number = ey_cast(graph, ey_each(graph, numbers), EY_I64);
  number = ey_max(graph, ey_plus(graph, number, 1), ey_number(graph, number, 0));
  numbers = ey_unsqueeze(graph, ey_compute(graph, numbers->shape, number),
                         ey_axis_bit(ey_rank_of(numbers)));
  ey_indices_t shape = ey_indices_part(x->shape, ey_rank_of(numbers) - 1, ey_rank_of(x));
  shape = ey_indices_insert(graph, shape, 0, ey_index_offset(graph, count, 1));
  ey_expr_t empty = ey_identity(graph, op, x->dtype);
  if (x->dtype == EY_F32) empty = ey_clamp_between(graph, empty, -FLT_MAX, FLT_MAX);
  ey_node_t *segments = ey_scatter_slices(graph, op, ey_compute(graph, shape, empty), numbers, x);
  return ey_slice(graph, segments, 0, ey_int(graph, 1), count);
}

static ey_node_t *import_unsorted_segments(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_expr_t count = ey_only_element(graph, ey_tflite_input(call, 2));
  return reduce_segments(graph, call, ey_size_from(graph, count, 0, INT32_MAX));
}

static ey_node_t *import_sorted_segments(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *numbers = ey_convert(graph, ey_tflite_ranked_input(call, 1, 1, 1), EY_I64);
  ey_expr_t last = ey_only_element(graph, ey_reduce_along(graph, EY_OP_max, numbers, 1));
  ey_expr_t count = ey_relu(graph, ey_plus(graph, last, 1));
  return reduce_segments(graph, call, ey_size_from(graph, count, 0, INT32_MAX));
}

static ey_node_t *import_one_hot(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *indices = ey_tflite_input(call, 0);
  int axis = ey_wrap_axis(graph, ey_tflite_int(call, 0), ey_rank_of(indices) + 1);
  ey_index_t depth =
      ey_size_from(graph, ey_only_element(graph, ey_tflite_input(call, 1)), 0, INT32_MAX);
  ey_indices_t shape = ey_indices_insert(graph, indices->shape, axis, depth);
  ey_indices_t axes = ey_axes(graph, shape);
  ey_expr_t index = ey_load(graph, indices, ey_indices_pick(axes, ~ey_axis_bit(axis)));
  if (index->dtype != EY_I64) index = ey_cast(graph, index, EY_I32);
  return ey_compute(
      graph, shape,
      ey_select(graph, ey_eq(graph, index, ey_index_as(graph, axes.at[axis], index->dtype)),
                ey_only_element(graph, ey_tflite_input(call, 2)),
                ey_only_element(graph, ey_tflite_input(call, 3))));
}

// The position of each element that is not 0, as a row.
static ey_node_t *import_where(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_nodes_t columns = ey_true_coordinates(graph, ey_tflite_ranked_input(call, 0, 1, EY_MAX_RANK));
  return ey_stack(graph, columns.items, columns.count, 1);
}

static ey_node_t *import_reverse_sequence(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { TIME_AXIS, BATCH_AXIS };
  ey_node_t *x = ey_tflite_input(call, 0), *lengths = ey_tflite_input(call, 1);
  int time = ey_wrap_axis(graph, ey_tflite_int(call, TIME_AXIS), ey_rank_of(x));
  int batch = ey_wrap_axis(graph, ey_tflite_int(call, BATCH_AXIS), ey_rank_of(x));
  return ey_reverse_sequences(graph, x, lengths, time, batch);
}

const ey_tflite_row_t ey_tflite_indexing_rows[] = {
    {"DYNAMIC_UPDATE_SLICE", import_update_slice},
    {"EMBEDDING_LOOKUP", import_embedding},
    {"GATHER", import_gather, EY_TFLITE_GATHER_OPTIONS, .flags = EY_TFLITE_MOVES},
    {"GATHER_ND", import_gather_slices, .flags = EY_TFLITE_MOVES},
    {"ONE_HOT", import_one_hot, EY_TFLITE_ONE_HOT_OPTIONS},
    {"REVERSE_SEQUENCE", import_reverse_sequence, EY_TFLITE_REVERSE_SEQUENCE_OPTIONS},
    {"SCATTER_ND", import_scatter},
    {"SEGMENT_SUM", import_sorted_segments, 0, EY_OP_add},
    {"SPARSE_TO_DENSE", import_sparse_to_dense, EY_TFLITE_SPARSE_TO_DENSE_OPTIONS},
    {"UNSORTED_SEGMENT_MAX", import_unsorted_segments, 0, EY_OP_max},
    {"UNSORTED_SEGMENT_MIN", import_unsorted_segments, 0, EY_OP_min},
    {"UNSORTED_SEGMENT_PROD", import_unsorted_segments, 0, EY_OP_mul},
    {"UNSORTED_SEGMENT_SUM", import_unsorted_segments, 0, EY_OP_add},
    {"WHERE", import_where},
    {0},
};
