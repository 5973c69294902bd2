// Operators that rest on finding values among sorted ones.
#include "compiler/import/torch/operators/operators.h"
#include "compiler/ops/sequences.h"

// How many of each row of `sorted` come before each value, by bisection. One row may serve all.
static ey_node_t *search(ey_graph_t *graph, ey_node_t *sorted, ey_node_t *values,
                         bool passes_equals) {
  ey_require_rank(graph, sorted, 1, EY_MAX_RANK, "the sorted tensor");
  int last = ey_rank_of(sorted) - 1;
  if (last) ey_require_rank(graph, values, last + 1, last + 1, "the values");
  for (int i = 0; i < last; i++)
    ey_require_equal(graph, sorted->shape.at[i], values->shape.at[i], "the rows differ in number");
  ey_index_t size = sorted->shape.at[last],
             steps = ey_ceil_log2(graph, ey_index_offset(graph, size, 1)),
             step = ey_axis(graph, steps);
  ey_expr_t count = ey_accumulator(graph, EY_I64), value = ey_each(graph, values),
            zero = ey_number(graph, count, 0);
  ey_expr_t bit =
      ey_from_index(graph, ey_index_sub(graph, ey_index_offset(graph, steps, -1), step));
  ey_expr_t tried =
      ey_add(graph, count, ey_binary(graph, EY_OP_shl, ey_number(graph, count, 1), bit));
  ey_index_t at = ey_index_value(graph, ey_plus(graph, tried, -1), ey_int(graph, 0), size);
  ey_expr_t is_inside = ey_within(graph, at, size);
  ey_expr_t probe = ey_load_if(
      graph, sorted,
      ey_indices_insert(graph, ey_indices_part(ey_axes(graph, values->shape), 0, last), last, at),
      is_inside);
  ey_expr_t stops = ey_binary(graph, passes_equals ? EY_OP_lt : EY_OP_le, value, probe);
  ey_expr_t next = ey_select(graph, ey_and(graph, is_inside, ey_not(graph, stops)), tried, count),
            result;
  ey_fold(graph, EY_INDICES(step), 1, &count, &zero, &next, &result);
  return ey_compute(graph, values->shape, result);
}

static ey_node_t *import_search(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_aten_value_t *rows =
      ey_aten_value(call, ey_aten_has(call, "boundaries") ? "boundaries" : "sorted_sequence");
  ey_node_t *sorted = ey_aten_part(call, rows), *values = ey_aten_tensor(call, "self");
  ey_dtype_t dtype = ey_aten_promoted_dtype(rows, ey_aten_value(call, "self"));
  if (ey_aten_has(call, "sorter"))
    sorted = ey_gather_elements(graph, sorted, ey_aten_positions(call, "sorter"),
                                ey_wrap_axis(graph, -1, ey_rank_of(sorted)));
  return search(graph, ey_convert(graph, sorted, dtype), ey_convert(graph, values, dtype),
                ey_aten_flag(call, "right") || ey_aten_choice(call, "side", "left|right"));
}

// Each position, as many times as its count says.
static ey_node_t *repeated_positions(ey_graph_t *graph, ey_node_t *counts) {
  counts = ey_convert(graph, counts, EY_I64);
  ey_check(graph, counts->shape, ey_not(graph, ey_is_negative(graph, ey_each(graph, counts))),
           "a count of repeats is negative");
  ey_expr_t total =
      ey_only_element(graph, ey_reduce_along(graph, EY_OP_add, counts, ey_axis_bit(0)));
  ey_node_t *places =
      ey_iota(graph, EY_I64, EY_INDICES(ey_size_from(graph, total, 0, EY_MAX_SIZE)), 0);
  return search(graph, ey_scan_along(graph, EY_OP_add, counts, 0), places, true);
}

static ey_node_t *import_repeat(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *counts = ey_aten_real(call, "repeats");
  counts = ey_as_vector(graph, counts);
  if (!ey_aten_has(call, "self")) return repeated_positions(graph, counts);
  ey_node_t *x = ey_aten_self(call);
  if (!ey_aten_has(call, "dim")) x = ey_as_vector(graph, x);
  int axis = ey_aten_has(call, "dim") ? ey_aten_axis(call, "dim", ey_rank_of(x)) : 0;
  counts = ey_broadcast_to(graph, counts, EY_INDICES(x->shape.at[axis]));
  return ey_gather(graph, x, repeated_positions(graph, counts), axis);
}

// The variant is the order. A result that is not asked for is empty.
static ey_node_t *import_unique(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *whole = ey_aten_self(call);
  bool has_axis = ey_aten_has(call, "dim");
  ey_node_t *x = has_axis ? whole : ey_as_vector(graph, whole);
  if (x->dtype == EY_BOOL) x = ey_convert(graph, x, EY_U8);
  int axis = has_axis ? ey_aten_axis(call, "dim", ey_rank_of(x)) : 0;
  ey_unique_t found = ey_unique(graph, x, axis, (ey_unique_order_t)call->variant, false);
  if (!has_axis) found.inverse = ey_reshape(graph, found.inverse, whole->shape);
  ey_node_t *none = ey_zeros(graph, EY_I64, EY_INDICES(ey_int(graph, 0)));
  for (int i = 1; i < call->declared.count; i++) {
    bool is_empty = ey_same_indices(call->declared.items[i].shape, none->shape);
    ey_aten_give(call, is_empty ? none : i == 1 ? found.inverse : found.counts);
  }
  return ey_gather(graph, x, found.firsts, axis);
}

static ey_node_t *import_bin_count(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *bins = ey_aten_positions(call, "self"), *weights = ey_aten_optional(call, "weights");
  ey_require_rank(graph, bins, 1, 1, "the input");
  ey_expr_t last = ey_only_element(graph, ey_reduce_along(graph, EY_OP_max, bins, ey_axis_bit(0)));
  ey_expr_t size =
      ey_max(graph, ey_plus(graph, last, 1), ey_aten_scalar(call, "minlength", EY_I64));
  weights = weights ? ey_convert(graph, weights, call->dtype)
                    : ey_compute(graph, bins->shape, ey_integer(graph, EY_I64, 1));
  ey_indices_t shape = EY_INDICES(ey_size_from(graph, size, 0, INT32_MAX));
  return ey_scatter_elements(graph, EY_OP_add, ey_zeros(graph, weights->dtype, shape), bins,
                             weights, 0);
}

const ey_aten_row_t ey_aten_searches_rows[] = {
    {"searchsorted.Tensor searchsorted.Scalar",
     "sorted_sequence self out_int32=0 right=0 side sorter", import_search},
    {"bucketize.Tensor bucketize.Scalar", "self boundaries out_int32=0 right=0", import_search},
    {"repeat_interleave.Tensor", "repeats output_size", import_repeat},
    {"repeat_interleave.self_Tensor", "self repeats dim output_size", import_repeat},
    {"_unique _unique2", "self sorted=1 return_inverse=0 return_counts=0", import_unique},
    {"unique_dim", "self dim sorted=1 return_inverse=0 return_counts=0", import_unique},
    {"unique_consecutive", "self return_inverse=0 return_counts=0 dim", import_unique, 0,
     EY_UNIQUE_NEIGHBOURS},
    {"bincount", "self weights minlength=0", import_bin_count},
    {0},
};
