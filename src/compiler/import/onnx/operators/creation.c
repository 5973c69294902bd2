// Operators that make a tensor from attributes, sizes or a few scalars.
#include <math.h>
#include <string.h>

#include "compiler/fold/evaluate.h"
#include "compiler/import/onnx/operators/operators.h"

enum { STRING_TYPE = 8 };  // in TensorProto.DataType

static ey_node_t *import_constant(ey_graph_t *graph, ey_onnx_call_t *call) {
  for (int i = 0; i < call->attributes.count; i++) {
    const ey_onnx_attribute_t *value = &call->attributes.items[i];
    if (!strstr(value->name, "value")) continue;
    call->read_attributes[i] = true;
    if (value->tensor ? value->tensor->element_type == STRING_TYPE
                      : strstr(value->name, "string") != NULL) {
      ey_onnx_set_value(call, 0, ey_onnx_refused_value(graph, "strings are out of scope"));
      return NULL;
    }
    if (value->tensor) return ey_onnx_constant(call->importer, value->tensor);
    bool is_float = strstr(value->name, "float") != NULL;
    int count = is_float ? value->floats.count : value->integers.count;
    bool is_list = strstr(value->name, "ints") || strstr(value->name, "floats");
    if (!is_list && count != 1) continue;
    ey_indices_t shape = is_list ? EY_INDICES(ey_int(graph, count)) : EY_NO_INDICES;
    if (count == 0) return ey_zeros(graph, is_float ? EY_F32 : EY_I64, shape);
    return is_float ? ey_constant(graph, EY_F32, shape, value->floats.items)
                    : ey_constant(graph, EY_I64, shape, value->integers.items);
  }
  ey_fail(graph, EY_INVALID_ARGUMENT, "no attribute gives the value");
}

static ey_node_t *import_constant_of_shape(ey_graph_t *graph, ey_onnx_call_t *call) {
  const ey_onnx_attribute_t *value = ey_onnx_attribute(call, "value");
  if (value && !value->tensor)
    ey_fail(graph, EY_INVALID_ARGUMENT, "attribute \"value\" must be given as a tensor");
  ey_expr_t fill = value ? ey_only_element(graph, ey_onnx_constant(call->importer, value->tensor))
                         : ey_float(graph, EY_F32, 0);
  return ey_compute(graph, ey_onnx_sizes(call, 0, 0), fill);
}

// Integers of known sizes, with a constant step, need nothing read back. NULL for any others.
static ey_node_t *range_of_sizes(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_index_t known[3];
  for (int i = 0; i < 3; i++) {
    ey_node_t *input = ey_onnx_optional(call, i);
    if (!input || !ey_dtype_is_integer(input->dtype) || !ey_is_single(input)) return NULL;
    if (!(known[i] = ey_try_size_at(graph, input, 0))) return NULL;
  }
  ey_index_t start = known[0], limit = known[1], delta = known[2];
  if (!ey_is_static(delta)) return NULL;
  if (delta->constant == 0) ey_fail(graph, EY_INVALID_ARGUMENT, "the step must not be 0");
  int direction = delta->constant > 0 ? 1 : -1;
  ey_index_t distance = ey_index_scale(graph, ey_index_sub(graph, limit, start), direction);
  ey_index_t steps = ey_index_ceil_div(graph, distance, ey_index_scale(graph, delta, direction));
  ey_indices_t shape = EY_INDICES(ey_index_positive_part(graph, steps));
  ey_index_t value =
      ey_index_add(graph, start, ey_index_mul(graph, ey_axes(graph, shape).at[0], delta));
  return ey_compute(graph, shape, ey_index_as(graph, value, ey_onnx_input(call, 0)->dtype));
}

// Counting up from a whole number by a power of two, as most ranges do, involves no rounding.
static bool counts_exactly(ey_expr_t start, ey_expr_t delta) {
  if (start->kind != EY_EXPR_CONSTANT || delta->kind != EY_EXPR_CONSTANT) return false;
  double first = ey_constant_as_double(start);
  int exponent;
  return first >= 0 && first == floor(first) &&
         frexp(ey_constant_as_double(delta), &exponent) == 0.5;
}

// Floats are counted in f64, as in ONNX Runtime: in f32, a quotient just above a whole number would
// round down to it. Not every device has f64, so it is used only where it can matter.
static ey_expr_t count_steps(ey_graph_t *graph, ey_expr_t start, ey_expr_t limit, ey_expr_t delta) {
  bool needs_f64 = ey_dtype_is_float(start->dtype) && !counts_exactly(start, delta);
  ey_dtype_t dtype = needs_f64 ? EY_F64 : start->dtype;
  ey_expr_t distance = ey_sub(graph, ey_cast(graph, limit, dtype), ey_cast(graph, start, dtype));
  return ey_count_steps(graph, distance, ey_cast(graph, delta, dtype));
}

static ey_node_t *import_range(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *known = range_of_sizes(graph, call);
  if (known) return known;
  ey_onnx_input(call, 1);  // only the step may be left out
  ey_dtype_t dtype = ey_onnx_input(call, 0)->dtype;
  ey_dtype_t working = ey_dtype_is_float(dtype) ? ey_working_dtype(dtype) : EY_I64;
  ey_expr_t start = ey_onnx_scalar(call, 0, working, 0),
            delta = ey_onnx_scalar(call, 2, working, 1);
  ey_expr_t is_still = ey_eq(graph, delta, ey_number(graph, delta, 0));
  ey_check(graph, EY_NO_INDICES, ey_not(graph, is_still), "a range's step must not be 0");
  ey_expr_t steps =
      ey_relu(graph, count_steps(graph, start, ey_onnx_scalar(call, 1, working, 0), delta));
  ey_indices_t shape = EY_INDICES(ey_size_from(graph, steps, 0, EY_MAX_SIZE));
  ey_expr_t step = ey_index_as(graph, ey_axes(graph, shape).at[0], working);
  ey_expr_t value = ey_add(graph, start, ey_mul(graph, step, delta));
  return ey_compute(graph, shape, ey_cast(graph, value, dtype));
}

static ey_node_t *import_eye_like(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 2, 2);
  ey_indices_t axes = ey_axes(graph, x->shape);
  ey_expr_t is_diagonal =
      ey_eq(graph, ey_from_index(graph, ey_index_sub(graph, axes.at[1], axes.at[0])),
            ey_integer(graph, EY_I64, ey_onnx_int(call, "k", 0)));
  return ey_compute(graph, x->shape,
                    ey_cast(graph, is_diagonal, ey_onnx_type(call, "dtype", x->dtype)));
}

static ey_node_t *import_one_hot(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *indices = ey_onnx_input(call, 0);
  int axis = ey_wrap_axis(call->graph, ey_onnx_int(call, "axis", -1), ey_rank_of(indices) + 1);
  ey_index_t depth = ey_size_from(graph, ey_onnx_element(call, 1, 0), 1, EY_MAX_SIZE);
  ey_indices_t shape = ey_indices_insert(graph, indices->shape, axis, depth);
  ey_indices_t axes = ey_axes(graph, shape);
  ey_expr_t index =
      ey_cast(graph, ey_load(graph, indices, ey_indices_pick(axes, ~ey_axis_bit(axis))), EY_I64);
  ey_expr_t size = ey_from_index(graph, depth);
  if (call->opset >= 11)
    index = ey_select(graph, ey_is_negative(graph, index), ey_add(graph, index, size), index);
  index = ey_cast(graph, ey_clamp(graph, index, ey_number(graph, size, -1), size),
                  ey_position_dtype(depth));
  ey_expr_t is_hot = ey_eq(graph, index, ey_index_as(graph, axes.at[axis], index->dtype));
  ey_expr_t off = ey_onnx_element(call, 2, 0), on = ey_onnx_element(call, 2, 1);
  return ey_compute(graph, shape, ey_select(graph, is_hot, on, off));
}

const ey_onnx_operator_t ey_onnx_creation_operators[] = {
    {"Constant", import_constant},
    {"ConstantOfShape", import_constant_of_shape},
    {"EyeLike", import_eye_like},
    {"OneHot", import_one_hot},
    {"Range", import_range},
    {"com.microsoft.Range", import_range},
    {0},
};
