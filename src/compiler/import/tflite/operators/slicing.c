// Cutting tensors apart, joining them and padding them.
#include "compiler/fold/evaluate.h"
#include "compiler/import/tflite/operators/operators.h"
#include "compiler/ops/indexing.h"

// A size of -1 takes the rest.
static ey_node_t *import_slice(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_tflite_input(call, 0);
  ey_indices_t starts = ey_tflite_sizes(call, 1, 0), sizes = ey_tflite_sizes(call, 2, -1);
  ey_require_count(graph, starts.count, ey_rank_of(x), "starts");
  ey_require_count(graph, sizes.count, ey_rank_of(x), "sizes");
  for (int axis = 0; axis < sizes.count; axis++) {
    ey_index_t rest = ey_index_sub(graph, x->shape.at[axis], starts.at[axis]);
    ey_index_t size = ey_index_positive_part(graph, sizes.at[axis]);
    ey_require_at_most(graph, size, rest, "a slice passes the end of its axis");
    rest = ey_index_mul(graph, ey_index_is_negative(graph, sizes.at[axis]),
                        ey_index_positive_part(graph, rest));
    x = ey_slice(graph, x, axis, starts.at[axis], ey_index_add(graph, size, rest));
  }
  return x;
}

enum { START_MASK, END_MASK, ELLIPSIS_MASK, NEW_AXIS_MASK, SHRINK_MASK, END_IS_LENGTH };
enum { STARTS = 1, ENDS, STRIDES };

static bool mask_has(ey_tflite_call_t *call, int field, int entry) {
  return ey_mask_has((ey_axis_mask_t)ey_tflite_int(call, field), entry);
}

static ey_index_t bound_at(const ey_tflite_call_t *call, int position, int entry) {
  return ey_size_at(call->graph, ey_tflite_input(call, position), entry, INT32_MIN, EY_MAX_SIZE);
}

// Counts from the end if it is negative. A backward slice's bounds lie from -1 to size - 1.
static ey_index_t confine(ey_graph_t *graph, ey_index_t bound, ey_index_t size, bool is_backward) {
  if (bound->low >= size->high) return ey_index_offset(graph, size, -is_backward);
  bound = ey_index_from_start(graph, bound, size);
  return ey_index_clamp(graph, bound, ey_int(graph, -is_backward),
                        ey_index_offset(graph, size, -is_backward));
}

static ey_node_t *slice_axis(ey_graph_t *graph, ey_tflite_call_t *call, ey_node_t *x, int axis,
                             int entry) {
  int64_t stride = ey_tflite_known_integers(call, STRIDES).at[entry];
  if (!stride) ey_fail(graph, EY_INVALID_ARGUMENT, "a stride is 0");
  bool is_backward = stride < 0;
  ey_index_t size = x->shape.at[axis], last = ey_index_offset(graph, size, -1);
  ey_index_t start = is_backward ? last : ey_int(graph, 0);
  ey_index_t end = is_backward ? ey_int(graph, -1) : size;
  if (!mask_has(call, START_MASK, entry))
    start = confine(graph, bound_at(call, STARTS, entry), size, is_backward);
  if (!mask_has(call, END_MASK, entry)) {
    end = bound_at(call, ENDS, entry);
    if (ey_tflite_byte(call, END_IS_LENGTH)) end = ey_index_add(graph, end, start);
    end = confine(graph, end, size, is_backward);
  }
  ey_index_t span = ey_index_scale(graph, ey_index_sub(graph, end, start), is_backward ? -1 : 1);
  ey_index_t count = ey_index_ceil_div(graph, ey_index_positive_part(graph, span),
                                       ey_int(graph, is_backward ? -stride : stride));
  return ey_strided_slice(graph, x, axis, start, ey_tidy_size(graph, count), ey_int(graph, stride));
}

static ey_node_t *shrink_axis(ey_graph_t *graph, ey_tflite_call_t *call, ey_node_t *x, int axis,
                              int entry) {
  ey_expr_t position = mask_has(call, START_MASK, entry)
                           ? ey_fixed(graph, 0)
                           : ey_element(graph, ey_tflite_input(call, STARTS), entry);
  return ey_gather(graph, x, ey_scalar(graph, position), axis);
}

// As in NumPy, each entry is a range, a position, a new axis or an ellipsis.
static ey_node_t *import_strided_slice(ey_graph_t *graph, ey_tflite_call_t *call) {
  for (int field = START_MASK; field <= END_IS_LENGTH; field++) ey_tflite_ignore(call, field);
  int count = ey_tflite_length(call, STARTS), axis = 0;
  ey_require_count(graph, ey_tflite_length(call, ENDS), count, "ends");
  ey_require_count(graph, ey_tflite_length(call, STRIDES), count, "strides");
  ey_node_t *x = ey_tflite_input(call, 0);
  for (int entry = 0; entry < count; entry++) {
    if (mask_has(call, ELLIPSIS_MASK, entry)) {
      int later = 0;
      for (int i = entry + 1; i < count; i++) later += !mask_has(call, NEW_AXIS_MASK, i);
      axis = EY_MAX(axis, ey_rank_of(x) - later);
    } else if (mask_has(call, NEW_AXIS_MASK, entry)) {
      ey_require_rank(graph, x, 0, EY_MAX_RANK, "a tensor");
      x = ey_unsqueeze(graph, x, ey_axis_bit(axis++));
    } else if (mask_has(call, SHRINK_MASK, entry)) {
      x = shrink_axis(graph, call, x, ey_wrap_axis(graph, axis, ey_rank_of(x)), entry);
    } else {
      x = slice_axis(graph, call, x, ey_wrap_axis(graph, axis++, ey_rank_of(x)), entry);
    }
  }
  return x;
}

static void check_output_count(ey_tflite_call_t *call) {
  enum { COUNT };
  ey_require_count(call->graph, call->outputs.count,
                   ey_tflite_count(call, COUNT, 0, "the number of parts"), "outputs");
}

static ey_node_t *import_split(ey_graph_t *graph, ey_tflite_call_t *call) {
  check_output_count(call);
  ey_node_t *x = ey_tflite_input(call, 1);
  int axis = ey_tflite_input_axis(call, 0, ey_rank_of(x));
  ey_index_t size = ey_exact_quotient(graph, x->shape.at[axis], ey_int(graph, call->outputs.count),
                                      "the axis does not split evenly");
  for (int i = 0; i < call->outputs.count; i++)
    ey_tflite_set_output(call, i, ey_slice(graph, x, axis, ey_index_scale(graph, size, i), size));
  return NULL;
}

// One size may be -1, for what the others leave.
static ey_node_t *import_uneven_split(ey_graph_t *graph, ey_tflite_call_t *call) {
  check_output_count(call);
  ey_node_t *x = ey_tflite_input(call, 0), *list = ey_tflite_input(call, 1);
  int axis = ey_tflite_input_axis(call, 2, ey_rank_of(x)), count = call->outputs.count;
  ey_require_shape(graph, list, EY_INDICES(ey_int(graph, count)), "the list of sizes");
  ey_index_t *sizes = EY_NEW_ARRAY(graph->arena, ey_index_t, count), rest = x->shape.at[axis];
  for (int i = 0; i < count; i++) {
    sizes[i] = ey_size_at(graph, list, i, -1, EY_MAX_SIZE);
    rest = ey_index_sub(graph, rest, ey_index_positive_part(graph, sizes[i]));
  }
  rest = ey_index_positive_part(graph, rest);
  ey_index_t start = ey_int(graph, 0);
  for (int i = 0; i < count; i++) {
    ey_index_t size =
        ey_index_add(graph, ey_index_positive_part(graph, sizes[i]),
                     ey_index_mul(graph, ey_index_is_negative(graph, sizes[i]), rest));
    ey_tflite_set_output(call, i, ey_slice(graph, x, axis, start, size));
    start = ey_index_add(graph, start, size);
  }
  ey_require_equal(graph, start, x->shape.at[axis], "the sizes do not add up to the axis");
  return NULL;
}

static ey_node_t *import_unpack(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { AXIS = 1 };
  check_output_count(call);
  ey_node_t *x = ey_tflite_input(call, 0);
  int axis = ey_wrap_axis(graph, ey_tflite_int(call, AXIS), ey_rank_of(x));
  ey_require_equal(graph, x->shape.at[axis], ey_int(graph, call->outputs.count),
                   "the axis is not as long as there are outputs");
  for (int i = 0; i < call->outputs.count; i++)
    ey_tflite_set_output(call, i, ey_take(graph, x, axis, ey_int(graph, i)));
  return NULL;
}

static ey_node_t *import_pack(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { COUNT, AXIS };
  ey_nodes_t parts = ey_tflite_all_inputs(call);
  ey_require_count(graph, parts.count, ey_tflite_int(call, COUNT), "inputs");
  int rank = ey_rank_of(parts.items[0]);
  for (int i = 0; i < parts.count; i++) ey_tflite_ranked_input(call, i, rank, rank);
  return ey_stack(graph, parts.items, parts.count,
                  ey_wrap_axis(graph, ey_tflite_int(call, AXIS), rank + 1));
}

// An input, moved to the output's quantisation if it has another.
static ey_node_t *on_output_grid(ey_graph_t *graph, const ey_tflite_call_t *call, int position) {
  ey_node_t *x = ey_tflite_input(call, position);
  if (!ey_tflite_has_quantised_input(call, position) ||
      !ey_tflite_is_quantised(ey_tflite_output_tensor(call, 0)))
    return x;
  ey_tflite_grid_t input = ey_tflite_input_grid(call, position),
                   output = ey_tflite_output_grid(call);
  if (input.scale == output.scale && input.zero == output.zero) return x;
  float factor = input.scale * (1 / output.scale);
  ey_expr_t y = ey_times(graph, ey_cast(graph, ey_each(graph, x), EY_F32), factor);
  y = ey_plus(graph, y, (float)-input.zero * factor);
  return ey_compute(graph, x->shape, ey_tflite_store_rounded(graph, y, output, EY_TFLITE_LINEAR));
}

static ey_node_t *import_concatenation(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { AXIS, ACTIVATION };
  ey_nodes_t parts = ey_tflite_all_inputs(call);
  for (int i = 0; i < parts.count; i++) {
    parts.items[i] = on_output_grid(graph, call, i);
    if (!ey_rank_of(parts.items[i])) parts.items[i] = ey_unsqueeze(graph, parts.items[i], 1);
  }
  int axis = ey_wrap_axis(graph, ey_tflite_int(call, AXIS), ey_rank_of(parts.items[0]));
  return ey_tflite_activated(call, ey_concatenate(graph, parts.items, parts.count, axis),
                             ey_tflite_activation(call, ACTIVATION));
}

static void read_padding(const ey_tflite_call_t *call, ey_indices_t *before, ey_indices_t *after) {
  ey_indices_t pairs = ey_tflite_sizes(call, 1, 0);
  before->count = after->count = ey_rank_of(ey_tflite_input(call, 0));
  ey_require_count(call->graph, pairs.count, 2 * before->count, "amounts");
  for (int i = 0; i < pairs.count; i++) (i % 2 ? after : before)->at[i / 2] = pairs.at[i];
}

static ey_node_t *import_pad(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_indices_t before, after;
  read_padding(call, &before, &after);
  ey_node_t *x = ey_tflite_input(call, 0), *fill = ey_tflite_optional(call, 2);
  return ey_pad(
      graph, x, before, after,
      fill ? ey_cast(graph, ey_only_element(graph, fill), x->dtype) : ey_tflite_zero_of(call, 0));
}

// The symmetric mode repeats the edge, and the other does not.
static ey_node_t *import_mirror_pad(ey_graph_t *graph, ey_tflite_call_t *call) {
  int repeats = ey_tflite_byte(call, 0);
  if (repeats > 1) ey_fail(graph, EY_UNIMPLEMENTED, "mode %d is not supported", repeats);
  ey_indices_t before, after;
  read_padding(call, &before, &after);
  ey_node_t *x = ey_tflite_input(call, 0);
  if (!repeats) return ey_pad_from_border(graph, x, before, after, EY_BORDER_REFLECT);
  for (int axis = 0; axis < before.count; axis++) {
    ey_index_t size = x->shape.at[axis];
    ey_require_at_most(graph, ey_index_max(graph, before.at[axis], after.at[axis]), size,
                       "the padding is wider than what it mirrors");
    ey_node_t *mirror = ey_reverse(graph, x, ey_axis_bit(axis));
    ey_node_t *parts[] = {
        ey_slice(graph, mirror, axis, ey_index_sub(graph, size, before.at[axis]), before.at[axis]),
        x, ey_slice(graph, mirror, axis, ey_int(graph, 0), after.at[axis])};
    x = ey_concatenate(graph, parts, 3, axis);
  }
  return x;
}

static ey_node_t *import_dilate(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_tflite_input(call, 0);
  ey_indices_t steps = ey_tflite_sizes(call, 1, 1);
  ey_require_count(graph, steps.count, ey_rank_of(x), "dilations");
  ey_expr_t fill = ey_cast(graph, ey_only_element(graph, ey_tflite_input(call, 2)), x->dtype);
  for (int axis = 0; axis < steps.count; axis++)
    x = ey_dilate(graph, x, axis, steps.at[axis], fill);
  return x;
}

const ey_tflite_row_t ey_tflite_slicing_rows[] = {
    {"CONCATENATION", import_concatenation, EY_TFLITE_CONCATENATION_OPTIONS,
     .flags = EY_TFLITE_MOVES},
    {"DILATE", import_dilate},
    {"MIRROR_PAD", import_mirror_pad, EY_TFLITE_MIRROR_PAD_OPTIONS},
    {"PACK", import_pack, EY_TFLITE_PACK_OPTIONS, .flags = EY_TFLITE_MOVES},
    {"PAD", import_pad, .flags = EY_TFLITE_MOVES},
    {"PADV2", import_pad, .flags = EY_TFLITE_MOVES},
    {"SLICE", import_slice, .flags = EY_TFLITE_MOVES},
    {"SPLIT", import_split, EY_TFLITE_SPLIT_OPTIONS, .flags = EY_TFLITE_MOVES},
    {"SPLIT_V", import_uneven_split, EY_TFLITE_SPLIT_V_OPTIONS, .flags = EY_TFLITE_MOVES},
    {"STRIDED_SLICE", import_strided_slice, EY_TFLITE_STRIDED_SLICE_OPTIONS,
     .flags = EY_TFLITE_MOVES},
    {"UNPACK", import_unpack, EY_TFLITE_UNPACK_OPTIONS, .flags = EY_TFLITE_MOVES},
    {0},
};
