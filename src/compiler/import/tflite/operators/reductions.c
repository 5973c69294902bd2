// Reductions, running sums and ordering.
#include "compiler/ops/reductions.h"

#include "compiler/import/tflite/operators/operators.h"
#include "compiler/ops/selection.h"
#include "compiler/ops/sequences.h"

static ey_axis_mask_t reduced_axes(const ey_tflite_call_t *call) {
  return ey_tflite_input_axes(call, 1, ey_rank_of(ey_tflite_input(call, 0)));
}

static ey_node_t *finish(ey_tflite_call_t *call, ey_node_t *reduced) {
  enum { KEEPS_RANK };
  if (ey_tflite_byte(call, KEEPS_RANK)) return reduced;
  return ey_squeeze(call->graph, reduced, reduced_axes(call));
}

static ey_node_t *import_reduction(ey_graph_t *graph, ey_tflite_call_t *call) {
  return finish(call, ey_reduce_along(graph, (ey_op_t)call->row->variant, ey_tflite_input(call, 0),
                                      reduced_axes(call)));
}

// Divides a factor by an i64, with as many more bits as the shift allows.
static ey_scaling_t divided_scaling(ey_graph_t *graph, double factor, ey_expr_t count) {
  ey_multiplier_t multiplier = ey_multiplier(graph, factor);
  count = ey_max(graph, count, ey_number(graph, count, 1));
  ey_expr_t bits = ey_sub(graph, ey_number(graph, count, 63), ey_unary(graph, EY_OP_clz, count));
  bits = ey_min(graph, bits, ey_number(graph, bits, EY_MIN(32, 31 + multiplier.exponent)));
  ey_expr_t fraction =
      ey_binary(graph, EY_OP_shl, ey_number(graph, bits, multiplier.fraction), bits);
  return ey_scaling(
      graph, ey_cast(graph, ey_div(graph, fraction, count), EY_I32),
      ey_sub(graph, ey_fixed(graph, multiplier.exponent), ey_cast(graph, bits, EY_I32)));
}

static ey_node_t *import_sum_or_mean(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_tflite_input(call, 0);
  ey_axis_mask_t axes = reduced_axes(call);
  bool is_mean = call->row->variant == EY_OP_div;
  ey_expr_t count =
      ey_from_index(graph, ey_product(graph, ey_indices_pick(x->shape, is_mean ? axes : 0)));
  if (ey_tflite_has_quantised_input(call, 0)) {
    ey_tflite_grid_t input = ey_tflite_input_grid(call, 0), output = ey_tflite_output_grid(call);
    x = ey_compute(graph, x->shape, ey_tflite_centre(graph, ey_each(graph, x), input));
    ey_node_t *sums = ey_reduce_along(graph, EY_OP_add, x, axes);
    ey_scaling_t scaling = divided_scaling(graph, (double)input.scale / output.scale, count);
    ey_expr_t y = ey_fixed_scale(graph, ey_each(graph, sums), scaling);
    return finish(
        call, ey_compute(graph, sums->shape, ey_tflite_store(graph, y, output, EY_TFLITE_LINEAR)));
  }
  if (!is_mean) return import_reduction(graph, call);
  if (ey_dtype_is_float(x->dtype))
    return finish(call, ey_convert(graph, ey_mean_along(graph, x, axes), x->dtype));
  ey_node_t *sums = ey_reduce_along(graph, EY_OP_add, ey_convert(graph, x, EY_I64), axes);
  ey_expr_t mean = ey_cast(graph, ey_div(graph, ey_each(graph, sums), count), x->dtype);
  return finish(call, ey_compute(graph, sums->shape, mean));
}

static ey_node_t *import_extreme_position(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { OUTPUT_TYPE };
  ey_tflite_ignore(call, OUTPUT_TYPE);
  ey_node_t *x = ey_tflite_input(call, 0);
  int axis = ey_tflite_input_axis(call, 1, ey_rank_of(x));
  ey_node_t *positions = ey_find_extreme(graph, (ey_op_t)call->row->variant, x, axis, false);
  return ey_convert(graph, ey_squeeze(graph, positions, ey_axis_bit(axis)),
                    ey_tflite_output_dtype(call, 0));
}

static ey_node_t *import_running_sum(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { IS_EXCLUSIVE, IS_REVERSED };
  ey_node_t *x = ey_tflite_input(call, 0);
  int axis = ey_tflite_input_axis(call, 1, ey_rank_of(x));
  return ey_cumulative(graph, EY_OP_add, x, axis, ey_tflite_byte(call, IS_EXCLUSIVE),
                       ey_tflite_byte(call, IS_REVERSED));
}

static ey_node_t *import_top_k(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_node_t *x = ey_tflite_ranked_input(call, 0, 1, EY_MAX_RANK);
  ey_indices_t count = ey_tflite_sizes(call, 1, 0);
  ey_require_count(graph, count.count, 1, "values of k");
  int last = ey_rank_of(x) - 1;
  ey_node_t *positions = ey_top_positions(graph, x, last, count.at[0], true);
  ey_tflite_set_output(call, 1, ey_convert(graph, positions, ey_tflite_output_dtype(call, 1)));
  return ey_gather_elements(graph, x, positions, last);
}

// The distinct values, in the order in which they first appear.
static ey_node_t *import_unique(ey_graph_t *graph, ey_tflite_call_t *call) {
  enum { POSITION_TYPE };
  ey_tflite_ignore(call, POSITION_TYPE);
  ey_node_t *x = ey_tflite_ranked_input(call, 0, 1, 1);
  ey_unique_t found = ey_unique(graph, x, 0, EY_UNIQUE_FIRST_SEEN, false);
  ey_tflite_set_output(call, 1, ey_convert(graph, found.inverse, ey_tflite_output_dtype(call, 1)));
  return ey_gather(graph, x, found.firsts, 0);
}

// How many of the boundaries each element reaches.
static ey_node_t *import_bucketize(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_flat_vector_t list = ey_flat_vector(ey_tflite_options(call, 0), 0, EY_F32);
  ey_node_t *x = ey_tflite_input(call, 0);
  if (!list.count) return ey_zeros(graph, EY_I32, x->shape);
  ey_index_t number = ey_axis(graph, ey_int(graph, list.count));
  ey_node_t *boundaries = ey_constant(graph, EY_F32, EY_INDICES(ey_extent(number)), list.data);
  ey_dtype_t dtype = x->dtype == EY_F64 ? EY_F64 : EY_F32;
  ey_expr_t is_below = ey_lt(graph, ey_cast(graph, ey_each(graph, x), dtype),
                             ey_cast(graph, ey_load(graph, boundaries, EY_INDICES(number)), dtype));
  return ey_compute(graph, x->shape,
                    ey_reduce(graph, EY_OP_add, EY_INDICES(number),
                              ey_cast(graph, ey_not(graph, is_below), EY_I32)));
}

const ey_tflite_row_t ey_tflite_reduction_rows[] = {
    {"ARG_MAX", import_extreme_position, EY_TFLITE_ARG_MAX_OPTIONS, EY_OP_max},
    {"ARG_MIN", import_extreme_position, EY_TFLITE_ARG_MIN_OPTIONS, EY_OP_min},
    {"BUCKETIZE", import_bucketize, EY_TFLITE_BUCKETIZE_OPTIONS},
    {"CUMSUM", import_running_sum, EY_TFLITE_CUMSUM_OPTIONS, 0, EY_TFLITE_IN_FLOATS},
    {"MEAN", import_sum_or_mean, EY_TFLITE_REDUCER_OPTIONS, EY_OP_div},
    {"REDUCE_ALL", import_reduction, EY_TFLITE_REDUCER_OPTIONS, EY_OP_and},
    {"REDUCE_ANY", import_reduction, EY_TFLITE_REDUCER_OPTIONS, EY_OP_or},
    {"REDUCE_MAX", import_reduction, EY_TFLITE_REDUCER_OPTIONS, EY_OP_max},
    {"REDUCE_MIN", import_reduction, EY_TFLITE_REDUCER_OPTIONS, EY_OP_min},
    {"REDUCE_PROD", import_reduction, EY_TFLITE_REDUCER_OPTIONS, EY_OP_mul, EY_TFLITE_IN_FLOATS},
    {"SUM", import_sum_or_mean, EY_TFLITE_REDUCER_OPTIONS, EY_OP_add},
    {"TOPK_V2", import_top_k},
    {"UNIQUE", import_unique, EY_TFLITE_UNIQUE_OPTIONS},
    {0},
};
