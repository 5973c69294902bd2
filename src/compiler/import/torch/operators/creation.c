// New tensors. One that PyTorch leaves uninitialised holds zeros.
#include "compiler/import/torch/operators/operators.h"

// A row's variant is the value, unless it has a parameter for that.
static ey_node_t *import_full(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_indices_t shape =
      ey_aten_has(call, "size") ? ey_aten_shape(call, "size") : ey_aten_tensor(call, "self")->shape;
  const char *name = ey_aten_has(call, "value") ? "value" : "fill_value";
  return ey_compute(graph, shape,
                    ey_aten_has(call, name)
                        ? ey_aten_scalar(call, name, call->dtype)
                        : ey_integer(graph, call->dtype, call->is_imaginary ? 0 : call->variant));
}

static bool is_integer(ey_aten_call_t *call, const char *name) {
  return !ey_aten_has(call, name) || !ey_dtype_is_float(ey_aten_real(call, name)->dtype);
}

static ey_index_t range_length(ey_graph_t *graph, ey_aten_call_t *call, bool is_whole) {
  if (ey_aten_has(call, "length")) return ey_aten_extent(graph, ey_aten_size(call, "length"));
  if (ey_aten_declared_size(call, 0)) return ey_aten_extent(graph, ey_aten_declared_size(call, 0));
  if (is_whole && !ey_aten_has(call, "step")) {
    ey_index_t start = ey_aten_has(call, "start") ? ey_aten_size(call, "start") : ey_int(graph, 0);
    return ey_aten_extent(graph, ey_index_sub(graph, ey_aten_size(call, "end"), start));
  }
  ey_expr_t step = ey_aten_scalar_or(call, "step", is_whole ? EY_I64 : EY_F64, 1);
  ey_expr_t span = ey_sub(graph, ey_aten_scalar(call, "end", step->dtype),
                          ey_aten_scalar_or(call, "start", step->dtype, 0));
  return ey_aten_extent(graph,
                        ey_size_from(graph, ey_count_steps(graph, span, step), 0, EY_MAX_SIZE));
}

// An integer range of float bounds has each of them truncated first.
static ey_node_t *import_arange(ey_graph_t *graph, ey_aten_call_t *call) {
  bool has_whole_steps = is_integer(call, "start") && is_integer(call, "step");
  ey_indices_t shape =
      EY_INDICES(range_length(graph, call, has_whole_steps && is_integer(call, "end")));
  ey_dtype_t dtype = has_whole_steps || !ey_dtype_is_float(call->dtype) ? EY_I64 : EY_F64;
  ey_expr_t position = ey_index_as(graph, ey_axes(graph, shape).at[0], dtype);
  ey_expr_t value = ey_add(graph, ey_aten_scalar_or(call, "start", dtype, 0),
                           ey_mul(graph, position, ey_aten_scalar_or(call, "step", dtype, 1)));
  return ey_compute(graph, shape, ey_cast(graph, value, call->dtype));
}

// Each half counts from its own end, so both ends are exact.
static ey_node_t *import_linspace(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_indices_t shape = ey_aten_per_axis(call, "steps", 1);
  ey_index_t at = ey_axes(graph, shape).at[0], last = ey_index_offset(graph, shape.at[0], -1);
  bool is_float = ey_dtype_is_float(call->dtype);
  ey_dtype_t dtype = is_float ? ey_working_dtype(call->dtype) : EY_F64,
             given = is_float ? dtype : EY_I64;
  ey_expr_t start = ey_cast(graph, ey_aten_scalar(call, "start", given), dtype);
  ey_expr_t end = ey_cast(graph, ey_aten_scalar(call, "end", given), dtype);
  ey_expr_t step = ey_div(graph, ey_sub(graph, end, start),
                          ey_index_as(graph, ey_index_max(graph, last, ey_int(graph, 1)), dtype));
  ey_expr_t up = ey_add(graph, start, ey_mul(graph, step, ey_index_as(graph, at, dtype)));
  ey_expr_t down = ey_sub(
      graph, end, ey_mul(graph, step, ey_index_as(graph, ey_index_sub(graph, last, at), dtype)));
  ey_index_t half =
      ey_index_max(graph, ey_index_div(graph, shape.at[0], ey_int(graph, 2)), ey_int(graph, 1));
  return ey_compute(graph, shape, ey_select(graph, ey_within(graph, at, half), up, down));
}

static ey_node_t *import_eye(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_index_t rows = ey_aten_extent(graph, ey_aten_size(call, "n"));
  ey_indices_t shape = EY_INDICES(
      rows, ey_aten_has(call, "m") ? ey_aten_extent(graph, ey_aten_size(call, "m")) : rows);
  ey_indices_t axes = ey_axes(graph, shape);
  return ey_compute(graph, shape, ey_index_equals(graph, axes.at[0], axes.at[1]));
}

enum { HANN, HAMMING, BLACKMAN };

// A sum of cosines of 0, 1 and 2 turns over the window.
static ey_node_t *import_window(ey_graph_t *graph, ey_aten_call_t *call) {
  static const double weights[][3] = {{0.5, -0.5}, {0.54, -0.46}, {0.42, -0.5, 0.08}};
  ey_indices_t shape = ey_aten_per_axis(call, "window_length", 1);
  ey_dtype_t dtype = ey_working_dtype(call->dtype);
  ey_index_t period = ey_index_offset(
      graph, shape.at[0], ey_aten_has(call, "periodic") ? ey_aten_flag(call, "periodic") - 1 : 0);
  ey_expr_t turns = ey_div(graph, ey_index_as(graph, ey_axes(graph, shape).at[0], dtype),
                           ey_index_as(graph, period, dtype));
  ey_expr_t y = ey_float(graph, dtype, weights[call->variant][0]);
  for (int i = 1; i < 3; i++)
    y = ey_add(graph, y,
               ey_times(graph, ey_unary(graph, EY_OP_cos, ey_times(graph, turns, 2 * M_PI * i)),
                        weights[call->variant][i]));
  return ey_compute(graph, shape,
                    ey_select(graph, ey_index_equals(graph, shape.at[0], ey_int(graph, 1)),
                              ey_number(graph, y, 1), y));
}

const ey_aten_row_t ey_aten_creation_rows[] = {
    {"zeros empty.memory_format empty_strided empty_permuted", "size", import_full,
     EY_ATEN_PARTWISE},
    {"zeros_like empty_like zero", "self", import_full, EY_ATEN_PARTWISE},
    {"new_zeros new_empty new_empty_strided", "self size", import_full, EY_ATEN_PARTWISE},
    {"ones", "size", import_full, EY_ATEN_PARTWISE, 1},
    {"ones_like", "self", import_full, EY_ATEN_PARTWISE, 1},
    {"new_ones", "self size", import_full, EY_ATEN_PARTWISE, 1},
    {"full", "size fill_value", import_full, EY_ATEN_PARTWISE},
    {"full_like", "self fill_value", import_full, EY_ATEN_PARTWISE},
    {"new_full", "self size fill_value", import_full, EY_ATEN_PARTWISE},
    {"fill.Scalar fill.Tensor", "self value", import_full, EY_ATEN_PARTWISE},
    {"arange", "end", import_arange},
    {"arange.start", "start end", import_arange},
    {"arange.start_step", "start end step=1", import_arange},
    {"prims::iota", "length start step", import_arange},
    {"linspace", "start end steps", import_linspace},
    {"eye", "n", import_eye},
    {"eye.m", "n m", import_eye},
    {"hann_window", "window_length", import_window, 0, HANN},
    {"hann_window.periodic", "window_length periodic", import_window, 0, HANN},
    {"hamming_window", "window_length", import_window, 0, HAMMING},
    {"hamming_window.periodic", "window_length periodic", import_window, 0, HAMMING},
    {"blackman_window", "window_length", import_window, 0, BLACKMAN},
    {"blackman_window.periodic", "window_length periodic", import_window, 0, BLACKMAN},
    {0},
};
