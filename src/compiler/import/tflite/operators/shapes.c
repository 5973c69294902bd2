// Operators that make tensors from shapes, or give the same elements another shape or order.
#include "compiler/import/tflite/operators/operators.h"

static ey_node_t *import_shape(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { OUTPUT_TYPE };
  ey_tflite_ignore(call, OUTPUT_TYPE);
  return ey_convert(graph, ey_sizes_tensor(graph, ey_tflite_input(call, 0)->shape),
                    ey_tflite_output_dtype(call, 0));
}

static ey_node_t *import_rank(ey_graph_t *graph, ey_tflite_call_t *call) {
  return ey_scalar(graph, ey_fixed(graph, ey_rank_of(ey_tflite_input(call, 0))));
}

static ey_node_t *import_broadcast_shapes(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_indices_t first = ey_tflite_sizes(call, 0, 0), second = ey_tflite_sizes(call, 1, 0);
  return ey_convert(graph, ey_sizes_tensor(graph, ey_broadcast_shapes(graph, first, second)),
                    ey_tflite_output_dtype(call, 0));
}

static ey_node_t *import_broadcast(ey_graph_t *graph, ey_tflite_call_t *call) {
  return ey_broadcast_to(graph, ey_tflite_input(call, 0), ey_tflite_sizes(call, 1, 0));
}

static ey_node_t *import_fill(ey_graph_t *graph, ey_tflite_call_t *call) {
  return ey_compute(graph, ey_tflite_sizes(call, 0, 0),
                    ey_only_element(graph, ey_tflite_input(call, 1)));
}

static ey_node_t *import_zeros_like(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_tflite_input(call, 0);
  return ey_zeros(graph, x->dtype, x->shape);
}

static ey_node_t *import_range(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_expr_t start = ey_only_element(graph, ey_tflite_input(call, 0));
  ey_expr_t span = ey_sub(graph, ey_only_element(graph, ey_tflite_input(call, 1)), start);
  ey_expr_t step = ey_only_element(graph, ey_tflite_input(call, 2));
  ey_check(graph, EY_NO_INDICES, ey_not(graph, ey_eq(graph, step, ey_number(graph, step, 0))),
           "a range's step is 0");
  ey_indices_t shape =
      EY_INDICES(ey_size_from(graph, ey_count_steps(graph, span, step), 0, INT32_MAX));
  ey_expr_t number = ey_index_as(graph, ey_axes(graph, shape).at[0], step->dtype);
  return ey_compute(graph, shape, ey_add(graph, start, ey_mul(graph, number, step)));
}

// The shape is an input if that is a vector of i32, and otherwise an option, where [0] is a scalar.
static ey_indices_t requested_shape(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *given = ey_tflite_optional(call, 1);
  ey_ints_t listed = ey_tflite_ints(call, 0, EY_I32);
  if (given && ey_rank_of(given) == 1 && (given->dtype == EY_I32 || !listed.count))
    return ey_tflite_sizes(call, 1, -1);
  if (listed.count == 1 && !listed.at[0]) return EY_NO_INDICES;
  ey_indices_t shape = {0};
  for (int i = 0; i < listed.count; i++) ey_append(graph, &shape, ey_int(graph, listed.at[i]));
  return shape;
}

// A size of -1 is whatever the others leave. Which size that is may be known only at run time.
static ey_node_t *import_reshape(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_tflite_input(call, 0);
  ey_indices_t shape = requested_shape(graph, call), known = shape;
  int missing = ey_find(&shape, ey_int(graph, -1));
  for (int i = 0; i < shape.count; i++) {
    ey_require_at_most(graph, ey_int(graph, missing < 0 || i == missing ? -1 : 0), shape.at[i],
                       "a size is negative");
    known.at[i] = missing >= 0 && i != missing
                      ? ey_index_positive_part(graph, shape.at[i])
                      : ey_index_max(graph, shape.at[i], ey_index_scale(graph, shape.at[i], -1));
  }
  for (int i = 0; i < shape.count; i++) {
    bool may_be_missing =
        missing < 0 ? !ey_proves_at_most(graph, ey_int(graph, 0), shape.at[i]) : i == missing;
    ey_index_t size = known.at[i];
    if (may_be_missing) {
      ey_index_t rest = ey_missing_size(graph, x->shape, ey_indices_pick(known, ~ey_axis_bit(i)));
      size = ey_index_mul(graph, ey_index_is_negative(graph, shape.at[i]), rest);
      size = ey_index_add(graph, size, ey_index_positive_part(graph, shape.at[i]));
    }
    shape.at[i] = size;
  }
  return ey_reshape(graph, x, shape);
}

// With no axes listed, a dynamic size is taken not to be 1, unless the output's rank needs it.
static ey_axis_mask_t unit_axes(const ey_tflite_call_t *call, const ey_node_t *x) {
  ey_axis_mask_t ones = 0, dynamic = 0;
  for (int i = 0; i < ey_rank_of(x); i++) {
    if (ey_is_int(x->shape.at[i], 1)) ones |= ey_axis_bit(i);
    if (!ey_is_static(x->shape.at[i])) dynamic |= ey_axis_bit(i);
  }
  int kept = ey_indices_pick(x->shape, ~(ones | dynamic)).count;
  if (kept && kept == ey_tflite_output_tensor(call, 0)->shape.count) return ones | dynamic;
  for (int i = 0; i < ey_rank_of(x); i++)
    if (ey_mask_has(dynamic, i))
      ey_check(
          call->graph, EY_NO_INDICES,
          ey_not(call->graph, ey_index_equals(call->graph, x->shape.at[i], ey_int(call->graph, 1))),
          "a dynamic size is 1, so squeezing would change the result's rank; pin it with --dim");
  return ones;
}

static ey_node_t *import_squeeze(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_tflite_input(call, 0);
  ey_ints_t listed = ey_tflite_ints(call, 0, EY_I32);
  ey_axis_mask_t axes = listed.count ? 0 : unit_axes(call, x);
  for (int i = 0; i < listed.count; i++)
    axes |= ey_axis_bit(ey_wrap_axis(graph, listed.at[i], ey_rank_of(x)));
  return ey_squeeze(graph, x, axes);
}

static ey_node_t *import_expand(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_tflite_input(call, 0);
  return ey_unsqueeze(graph, x, ey_axis_bit(ey_tflite_input_axis(call, 1, ey_rank_of(x) + 1)));
}

static ey_node_t *import_transpose(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_tflite_input(call, 0);
  ey_ints_t order = ey_tflite_known_integers(call, 1);
  for (int i = 0; i < order.count; i++)
    order.at[i] = ey_wrap_axis(graph, order.at[i], ey_rank_of(x));
  return ey_permute(graph, x, order);
}

static ey_node_t *import_reverse(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_tflite_input(call, 0);
  return ey_reverse(graph, x, ey_tflite_input_axes(call, 1, ey_rank_of(x)));
}

static ey_node_t *import_tile(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_tflite_input(call, 0);
  ey_indices_t repeats = ey_tflite_sizes(call, 1, 0);
  ey_require_count(graph, repeats.count, ey_rank_of(x), "repeats");
  return ey_tile(graph, x, repeats);
}

// The variant is whether the blocks go into the channels.
static ey_node_t *import_blocks(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_index_t block = ey_int(graph, ey_tflite_count(call, 0, 0, "the block's size"));
  ey_node_t *x = ey_move_axis(graph, ey_tflite_ranked_input(call, 0, 4, 4), 3, 1);
  x = (call->row->variant ? ey_space_to_depth : ey_depth_to_space)(graph, x, block, false);
  return ey_move_axis(graph, x, 1, 3);
}

// Pads the axes after the first by the pairs in input 2, times `sign`.
static ey_node_t *pad_space(ey_graph_t *graph, const ey_tflite_call_t *call, ey_node_t *x,
                            int count, int sign) {
  ey_indices_t pairs = ey_tflite_sizes(call, 2, 0);
  ey_require_count(graph, pairs.count, 2 * count, "amounts");
  ey_indices_t before = ey_indices_repeat(graph, 0, ey_rank_of(x)), after = before;
  for (int i = 0; i < count; i++) {
    before.at[1 + i] = ey_index_scale(graph, pairs.at[2 * i], sign);
    after.at[1 + i] = ey_index_scale(graph, pairs.at[2 * i + 1], sign);
  }
  return ey_pad(graph, x, before, after, ey_tflite_zero_of(call, 0));
}

// The last axis of a block ends up next to the batch, so it moves first.
static ey_node_t *import_space_to_batch(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_indices_t block = ey_tflite_sizes(call, 1, 1);
  ey_node_t *x = ey_tflite_ranked_input(call, 0, block.count + 1, EY_MAX_RANK);
  x = pad_space(graph, call, x, block.count, 1);
  for (int axis = block.count; axis > 0; axis--) {
    x = ey_move_axis(graph, ey_split_off(graph, x, axis, block.at[axis - 1]), axis + 1, 0);
    x = ey_merge_axes(graph, x, 0, 2);
  }
  return x;
}

static ey_node_t *import_batch_to_space(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_indices_t block = ey_tflite_sizes(call, 1, 1);
  ey_node_t *x = ey_tflite_ranked_input(call, 0, block.count + 1, EY_MAX_RANK);
  for (int axis = 1; axis <= block.count; axis++) {
    x = ey_move_axis(graph, ey_split_axis(graph, x, 0, block.at[axis - 1]), 0, axis + 1);
    x = ey_merge_axes(graph, x, axis, axis + 2);
  }
  return pad_space(graph, call, x, block.count, -1);
}

const ey_tflite_row_t ey_tflite_shape_rows[] = {
    {"BATCH_TO_SPACE_ND", import_batch_to_space},
    {"BROADCAST_ARGS", import_broadcast_shapes},
    {"BROADCAST_TO", import_broadcast, .flags = EY_TFLITE_MOVES},
    {"DEPTH_TO_SPACE", import_blocks, EY_TFLITE_DEPTH_TO_SPACE_OPTIONS, false},
    {"EXPAND_DIMS", import_expand, .flags = EY_TFLITE_MOVES},
    {"FILL", import_fill, .flags = EY_TFLITE_MOVES},
    {"RANGE", import_range},
    {"RANK", import_rank, .flags = EY_TFLITE_TAKES_COMPLEX},
    {"RESHAPE", import_reshape, EY_TFLITE_RESHAPE_OPTIONS, .flags = EY_TFLITE_MOVES},
    {"REVERSE_V2", import_reverse, .flags = EY_TFLITE_MOVES},
    {"SHAPE", import_shape, EY_TFLITE_SHAPE_OPTIONS, .flags = EY_TFLITE_TAKES_COMPLEX},
    {"SPACE_TO_BATCH_ND", import_space_to_batch},
    {"SPACE_TO_DEPTH", import_blocks, EY_TFLITE_SPACE_TO_DEPTH_OPTIONS, true},
    {"SQUEEZE", import_squeeze, EY_TFLITE_SQUEEZE_OPTIONS, .flags = EY_TFLITE_MOVES},
    {"TILE", import_tile, .flags = EY_TFLITE_MOVES},
    {"TRANSPOSE", import_transpose, .flags = EY_TFLITE_MOVES},
    {"ZEROS_LIKE", import_zeros_like, .flags = EY_TFLITE_MOVES},
    {0},
};
