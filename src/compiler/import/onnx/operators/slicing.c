// Operators that cut tensors, join them and pad them.
#include "compiler/fold/evaluate.h"
#include "compiler/import/onnx/operators/operators.h"

// Exporters write "to the end" as a bound at least this far from 0.
#define FAR_BOUND INT64_C(0x7FFFFFFF)

// A known bound, counted from the start of an axis of `size` elements and not yet clamped.
static ey_index_t absolute_bound(ey_graph_t *graph, ey_index_t bound, ey_index_t size) {
  if (ey_is_static(bound) && (bound->constant >= FAR_BOUND || bound->constant <= -FAR_BOUND) &&
      (!ey_is_static(size) || size->constant < FAR_BOUND)) {
    // Taking a dynamic axis whole keeps its size a plain symbol.
    int64_t reach = bound->constant > 0 ? bound->constant : -(bound->constant + 1);
    if (reach < EY_MAX_SIZE)
      ey_require_at_most(graph, size, ey_int(graph, reach), "the axis is too long for this slice");
    return bound->constant > 0 ? size : ey_int(graph, -1);
  }
  return ey_index_from_start(graph, bound, size);
}

// x[-n:] has min(n, size) elements unless n is 0, when it has them all. No model means that, so it
// is refused, and the size stays simple enough to match others.
static ey_node_t *slice_tail(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t start) {
  ey_index_t size = x->shape.at[axis], wanted = ey_index_scale(graph, start, -1);
  ey_require_at_most(graph, ey_index_min(graph, size, ey_int(graph, 1)), wanted,
                     "a slice of the last n elements needs an n of at least 1");
  ey_index_t count = ey_index_min(graph, wanted, size);
  return ey_slice(graph, x, axis, ey_index_sub(graph, size, count), count);
}

static ey_node_t *slice_by_sizes(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t start,
                                 ey_index_t end, int64_t step) {
  if (step == 0) ey_fail(graph, EY_INVALID_ARGUMENT, "a step must not be 0");
  step = EY_MAX(EY_MIN(step, EY_MAX_SIZE), -EY_MAX_SIZE);
  ey_index_t size = x->shape.at[axis];
  end = ey_index_min(graph, absolute_bound(graph, end, size), size);
  if (step == 1 && end == size && start->high <= 0 && start->low < 0 &&
      !(ey_is_static(start) && start->constant <= -FAR_BOUND))
    return slice_tail(graph, x, axis, start);
  start = ey_index_positive_part(graph, absolute_bound(graph, start, size));
  ey_index_t distance = ey_index_sub(graph, end, start);
  if (step < 0) {
    start = ey_index_min(graph, start, ey_index_offset(graph, size, -1));
    distance = ey_index_sub(graph, start, ey_index_max(graph, end, ey_int(graph, -1)));
  }
  ey_index_t count = ey_index_ceil_div(graph, distance, ey_int(graph, step < 0 ? -step : step));
  return ey_strided_slice(graph, x, axis, start, ey_index_positive_part(graph, count),
                          ey_int(graph, step));
}

static ey_expr_t wrap_and_clamp(ey_graph_t *graph, ey_expr_t bound, ey_expr_t size, ey_expr_t low,
                                ey_expr_t high) {
  bound = ey_select(graph, ey_is_negative(graph, bound), ey_add(graph, bound, size), bound);
  return ey_clamp(graph, bound, low, high);
}

static ey_node_t *slice_by_data(ey_graph_t *graph, ey_node_t *x, int axis, ey_expr_t start,
                                ey_expr_t end, ey_expr_t step) {
  ey_check(graph, EY_NO_INDICES, ey_cast(graph, step, EY_BOOL), "a slice's step must not be 0");
  step = ey_clamp_between(graph, step, -EY_MAX_SIZE, EY_MAX_SIZE);
  ey_expr_t size = ey_from_index(graph, x->shape.at[axis]), zero = ey_number(graph, size, 0);
  ey_expr_t shift = ey_min(graph, ey_sign(graph, step), zero), high = ey_add(graph, size, shift);
  start = wrap_and_clamp(graph, start, size, zero, high);
  end = wrap_and_clamp(graph, end, size, shift, high);
  ey_expr_t stride = ey_max(graph, ey_unary(graph, EY_OP_abs, step), ey_number(graph, step, 1));
  ey_expr_t distance = ey_mul(graph, ey_sub(graph, end, start), ey_sign(graph, step));
  ey_expr_t steps = ey_div(graph, ey_plus(graph, ey_add(graph, distance, stride), -1), stride);
  int64_t longest = EY_MIN(x->shape.at[axis]->high, EY_MAX_SIZE);
  ey_index_t count = ey_size_from(graph, ey_relu(graph, steps), 0, longest);
  ey_index_t first = ey_size_from(graph, ey_relu(graph, start), 0, longest);
  return ey_strided_slice(graph, x, axis, first, count,
                          ey_size_from(graph, step, -EY_MAX_SIZE, EY_MAX_SIZE));
}

static ey_node_t *slice_by_attributes(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x,
                                      ey_ints_t axes) {
  ey_ints_t starts = ey_onnx_ints(call, "starts"), ends = ey_onnx_ints(call, "ends");
  ey_onnx_require_length(call, "\"ends\"", ends.count, axes.count);
  for (int i = 0; i < axes.count; i++)
    x = slice_by_sizes(graph, x, (int)axes.at[i], ey_int(graph, starts.at[i]),
                       ey_int(graph, ends.at[i]), 1);
  return x;
}

// ONNX Runtime reads the largest i32 and the largest i64 as "to the end" in either direction.
static ey_expr_t is_open_backward_end(ey_graph_t *graph, ey_expr_t end, ey_expr_t step) {
  ey_expr_t is_largest = ey_or(graph, ey_eq(graph, end, ey_integer(graph, EY_I64, INT32_MAX)),
                               ey_eq(graph, end, ey_integer(graph, EY_I64, INT64_MAX)));
  return ey_and(graph, ey_is_negative(graph, step), is_largest);
}

static ey_node_t *slice_by_inputs(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x, int axis,
                                  int item) {
  ey_expr_t start = ey_cast(graph, ey_onnx_element(call, 1, item), EY_I64);
  ey_expr_t end = ey_cast(graph, ey_onnx_element(call, 2, item), EY_I64);
  ey_expr_t step = ey_onnx_optional(call, 4)
                       ? ey_cast(graph, ey_onnx_element(call, 4, item), EY_I64)
                       : ey_integer(graph, EY_I64, 1);
  ey_index_t known_start = ey_try_size_at(graph, ey_onnx_input(call, 1), item);
  ey_index_t known_end = ey_try_size_at(graph, ey_onnx_input(call, 2), item);
  ey_expr_t is_open = is_open_backward_end(graph, end, step);
  end = ey_select(graph, is_open, ey_integer(graph, EY_I64, -INT64_MAX), end);
  if (ey_is_bits(is_open, true)) known_end = ey_int(graph, -INT64_MAX);
  if (known_start && known_end && step->kind == EY_EXPR_CONSTANT)
    return slice_by_sizes(graph, x, axis, known_start, known_end, (int64_t)step->bits);
  return slice_by_data(graph, x, axis, start, end, step);
}

// Starts, ends, axes and steps are all as long. So one whose length is known, or an input of rank
// 1, settles that of the others, and each call checks it. Starts that change within a loop could
// never be pinned, so they are taken to be one, as they are where exporters slice out a bag of
// rows.
static void settle_lengths(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_index_t length = NULL;
  for (int i = 1; i < call->inputs.count && !length; i++) {
    ey_node_t *list = ey_onnx_optional(call, i);
    if (list && ey_is_static(ey_product(graph, list->shape)))
      length = ey_product(graph, list->shape);
  }
  const ey_node_t *starts = ey_onnx_optional(call, 1);
  if (!length && (ey_rank_of(ey_onnx_input(call, 0)) == 1 || (starts && starts->loop_depth)))
    length = ey_int(graph, 1);
  for (int i = 1; i < call->inputs.count && length; i++) {
    ey_node_t *list = ey_onnx_optional(call, i);
    if (list && !ey_is_static(ey_product(graph, list->shape)))
      call->inputs.items[i] = ey_onnx_value_of(graph, ey_reshape(graph, list, EY_INDICES(length)));
  }
}

static ey_node_t *import_slice(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  settle_lengths(graph, call);
  bool has_attributes = call->inputs.count == 1;
  int count = has_attributes ? ey_onnx_ints(call, "starts").count : ey_onnx_length(call, 1);
  if (!count) return x;
  ey_ints_t axes = ey_onnx_ints_or_input(call, "axes", 3);
  if (!axes.count) axes = ey_ints_upto(EY_MIN(count, EY_MAX_AXES));
  axes = ey_onnx_axes_or_all(call, axes, ey_rank_of(x));
  ey_onnx_require_length(call, "the list of starts", count, axes.count);
  if (has_attributes) return slice_by_attributes(graph, call, x, axes);
  for (int i = 0; i < count; i++) x = slice_by_inputs(graph, call, x, (int)axes.at[i], i);
  return x;
}

static ey_node_t *import_concat(ey_graph_t *graph, ey_onnx_call_t *call) {
  int axis = ey_onnx_axis_of(call, ey_onnx_input(call, 0), 1);
  ey_nodes_t parts = ey_onnx_inputs_from(call, 0);
  return ey_concatenate(graph, parts.items, parts.count, axis);
}

// The size of one part of a split. Equal parts leave the last what remains.
static ey_index_t part_size(ey_graph_t *graph, ey_onnx_call_t *call, ey_index_t size, int part) {
  int count = call->outputs.count;
  const ey_onnx_attribute_t *listed = ey_onnx_attribute(call, "split");
  if (listed) {
    ey_onnx_require_length(call, "\"split\"", listed->integers.count, count);
    return ey_int(graph, EY_MIN(listed->integers.items[part], EY_MAX_SIZE));
  }
  if (ey_onnx_optional(call, 1) && ey_onnx_length(call, 1)) {
    ey_onnx_require_length(call, "the list of sizes", ey_onnx_length(call, 1), count);
    return ey_size_from(graph, ey_onnx_element(call, 1, part), 0, EY_MAX_SIZE);
  }
  ey_index_t each = ey_index_ceil_div(graph, size, ey_int(graph, count));
  ey_index_t rest = ey_index_sub(graph, size, ey_index_scale(graph, each, part));
  return ey_index_clamp(graph, rest, ey_int(graph, 0), each);
}

static ey_node_t *import_split(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  int axis = ey_onnx_axis_of(call, x, 0);
  if (ey_onnx_int(call, "num_outputs", call->outputs.count) != call->outputs.count)
    ey_fail(graph, EY_INVALID_ARGUMENT, "attribute \"num_outputs\" is not the number of outputs");
  ey_index_t start = ey_int(graph, 0);
  for (int i = 0; i < call->outputs.count; i++) {
    ey_index_t size = part_size(graph, call, x->shape.at[axis], i);
    ey_require_at_most(graph, ey_int(graph, 0), size, "a part's size is negative");
    ey_onnx_set_output(call, i, ey_slice(graph, x, axis, start, size));
    start = ey_index_add(graph, start, size);
  }
  ey_require_equal(graph, start, x->shape.at[axis], "the parts do not add up to the axis");
  return NULL;
}

static ey_indices_t pad_amounts(ey_graph_t *graph, ey_onnx_call_t *call) {
  if (ey_onnx_optional(call, 1)) return ey_onnx_sizes(call, 1, -EY_MAX_SIZE);
  ey_ints_t pads = ey_onnx_ints(call, "pads");
  ey_indices_t amounts = {0};
  for (int i = 0; i < pads.count; i++) ey_append(graph, &amounts, ey_int(graph, pads.at[i]));
  return amounts;
}

static ey_node_t *import_pad(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_ints_t axes = ey_onnx_axes_or_all(call, ey_onnx_ints_or_input(call, "axes", 3), ey_rank_of(x));
  ey_indices_t amounts = pad_amounts(graph, call);
  ey_onnx_require_length(call, "the list of pads", amounts.count, 2 * axes.count);
  ey_indices_t before = ey_indices_repeat(graph, 0, ey_rank_of(x)), after = before;
  for (int i = 0; i < axes.count; i++) {
    before.at[axes.at[i]] = amounts.at[i];
    after.at[axes.at[i]] = amounts.at[axes.count + i];
  }
  static const ey_border_t borders[] = {EY_BORDER_EDGE, EY_BORDER_REFLECT, EY_BORDER_WRAP};
  int mode = ey_onnx_choice(call, "mode", "constant|edge|reflect|wrap");
  if (mode) return ey_pad_from_border(graph, x, before, after, borders[mode - 1]);
  return ey_pad(graph, x, before, after,
                ey_onnx_scalar(call, 2, x->dtype, ey_onnx_float(call, "value", 0)));
}

// An odd difference is made up, or taken off, at the end.
static ey_node_t *import_center_crop_pad(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_ints_t axes = ey_onnx_axes_or_all(call, ey_onnx_ints(call, "axes"), ey_rank_of(x));
  ey_indices_t sizes = ey_onnx_sizes(call, 1, 0);
  ey_onnx_require_length(call, "the shape", sizes.count, axes.count);
  ey_indices_t before = ey_indices_repeat(graph, 0, ey_rank_of(x)), after = before;
  for (int i = 0; i < axes.count; i++) {
    ey_index_t growth = ey_index_sub(graph, sizes.at[i], x->shape.at[axes.at[i]]);
    ey_index_t towards_zero = ey_index_add(graph, growth, ey_index_is_negative(graph, growth));
    before.at[axes.at[i]] = ey_index_div(graph, towards_zero, ey_int(graph, 2));
    after.at[axes.at[i]] = ey_index_sub(graph, growth, before.at[axes.at[i]]);
  }
  return ey_pad(graph, x, before, after, NULL);
}

static ey_node_t *import_trilu(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 2, EY_MAX_RANK);
  ey_indices_t axes = ey_axes(graph, x->shape);
  ey_expr_t diagonal =
      ey_from_index(graph, ey_index_sub(graph, axes.at[axes.count - 1], axes.at[axes.count - 2]));
  ey_expr_t limit = ey_onnx_optional(call, 1) ? ey_cast(graph, ey_onnx_element(call, 1, 0), EY_I64)
                                              : ey_integer(graph, EY_I64, 0);
  ey_expr_t is_kept =
      ey_onnx_int(call, "upper", 1) ? ey_le(graph, limit, diagonal) : ey_le(graph, diagonal, limit);
  return ey_compute(graph, x->shape,
                    ey_select(graph, is_kept, ey_each(graph, x), ey_bits(graph, x->dtype, 0)));
}

const ey_onnx_operator_t ey_onnx_slicing_operators[] = {
    {"CenterCropPad", import_center_crop_pad},
    {"Concat", import_concat},
    {"DynamicSlice", import_slice},
    {"Pad", import_pad},
    {"Slice", import_slice},
    {"Split", import_split},
    {"Trilu", import_trilu},
    {"com.microsoft.Trilu", import_trilu},
    {"com.microsoft.Pad", import_pad},
    {0},
};
