// Operators that choose elements by their order along an axis, and give their positions too.
#include "compiler/import/torch/operators/operators.h"
#include "compiler/ops/selection.h"

// The first argument, and the axis to order it along. With no "dim", that is all of its elements.
typedef struct {
  ey_node_t *x;
  int axis;
  ey_index_t size;
} rows_t;

static rows_t rows_of(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self_with_axis(call);
  if (x->dtype == EY_BOOL) x = ey_convert(graph, x, EY_U8);
  if (!ey_aten_has(call, "dim")) x = ey_as_vector(graph, x);
  int axis = ey_aten_has(call, "dim") ? ey_aten_axis(call, "dim", ey_rank_of(x)) : 0;
  return (rows_t){x, axis, x->shape.at[axis]};
}

static ey_node_t *elements_at(ey_graph_t *graph, ey_node_t *x, ey_node_t *positions, int axis) {
  ey_index_t at = ey_position_within(graph, ey_each(graph, positions), x->shape.at[axis]);
  return ey_compute(graph, positions->shape,
                    ey_load(graph, x, ey_indices_with(ey_axes(graph, positions->shape), axis, at)));
}

// The results for the one element of each row that would have position `ranks` once sorted.
static ey_node_t *give_ranked(ey_aten_call_t *call, rows_t rows, ey_node_t *order,
                              ey_node_t *ranks) {
  ey_graph_t *graph = call->graph;
  ey_require_at_most(graph, ey_int(graph, 1), rows.size, "there is no element to choose");
  ey_node_t *positions = elements_at(graph, order, ranks, rows.axis);
  ey_axis_mask_t dropped = ey_aten_flag(call, "keepdim") ? 0 : ey_axis_bit(rows.axis);
  ey_aten_give(call, ey_squeeze(graph, positions, dropped));
  return ey_squeeze(graph, elements_at(graph, rows.x, positions, rows.axis), dropped);
}

// The variant is whether only the positions are wanted.
static ey_node_t *import_sort(ey_graph_t *graph, ey_aten_call_t *call) {
  rows_t rows = rows_of(graph, call);
  ey_node_t *positions =
      ey_aten_has(call, "k")
          ? ey_top_positions(graph, rows.x, rows.axis,
                             ey_aten_extent(graph, ey_aten_size(call, "k")),
                             ey_aten_flag(call, "largest"))
          : ey_argsort(graph, rows.x, rows.axis, ey_aten_flag(call, "descending"));
  if (call->variant) return positions;
  ey_aten_give(call, positions);
  return elements_at(graph, rows.x, positions, rows.axis);
}

static ey_node_t *import_kth_value(ey_graph_t *graph, ey_aten_call_t *call) {
  rows_t rows = rows_of(graph, call);
  ey_index_t count = ey_aten_extent(graph, ey_aten_size(call, "k"));
  ey_require_at_most(graph, ey_int(graph, 1), count, "k must be at least 1");
  ey_node_t *ranks = ey_compute(graph, ey_indices_with(rows.x->shape, rows.axis, ey_int(graph, 1)),
                                ey_from_index(graph, ey_index_offset(graph, count, -1)));
  return give_ranked(call, rows, ey_top_positions(graph, rows.x, rows.axis, count, false), ranks);
}

// The lower of the two middle numbers. NaNs are sorted last, and the first of them is the result
// unless the variant says to ignore them.
static ey_node_t *import_median(ey_graph_t *graph, ey_aten_call_t *call) {
  rows_t rows = rows_of(graph, call);
  if (!ey_aten_has(call, "dim") && ey_is_int(rows.size, 0))
    return ey_scalar(graph, ey_float(graph, EY_F32, NAN));
  ey_node_t *nans = ey_convert(graph, ey_apply(graph, ey_is_nan, rows.x), EY_I64);
  nans = ey_reduce_along(graph, EY_OP_add, nans, ey_axis_bit(rows.axis));
  ey_expr_t numbers = ey_sub(graph, ey_from_index(graph, rows.size), ey_each(graph, nans));
  ey_expr_t rank = ey_div(graph, ey_plus(graph, numbers, -1), ey_number(graph, numbers, 2));
  if (!call->variant)
    rank = ey_select(graph, ey_is_positive(graph, ey_each(graph, nans)), numbers, rank);
  return give_ranked(call, rows, ey_argsort(graph, rows.x, rows.axis, false),
                     ey_compute(graph, nans->shape, rank));
}

// For each position along the axis, the last one so far at which `holds`, or 0.
static ey_node_t *last_where(ey_graph_t *graph, rows_t rows, ey_expr_t holds) {
  ey_expr_t at = ey_from_index(graph, ey_axes(graph, rows.x->shape).at[rows.axis]);
  ey_expr_t marked = ey_select(graph, holds, at, ey_number(graph, at, 0));
  return ey_scan_along(graph, EY_OP_max, ey_compute(graph, rows.x->shape, marked), rows.axis);
}

// The end of the first longest run of equal elements, once they are sorted.
static ey_node_t *import_mode(ey_graph_t *graph, ey_aten_call_t *call) {
  rows_t rows = rows_of(graph, call);
  ey_node_t *order = ey_argsort(graph, rows.x, rows.axis, false);
  ey_node_t *sorted = elements_at(graph, rows.x, order, rows.axis);
  ey_indices_t before = ey_axes(graph, sorted->shape);
  before.at[rows.axis] =
      ey_index_positive_part(graph, ey_index_offset(graph, before.at[rows.axis], -1));
  ey_expr_t differs =
      ey_not(graph, ey_eq(graph, ey_each(graph, sorted), ey_load(graph, sorted, before)));
  ey_node_t *lengths =
      ey_apply_onto(graph, EY_OP_sub, ey_iota(graph, EY_I64, sorted->shape, rows.axis),
                    last_where(graph, rows, differs));
  return give_ranked(call, rows, order,
                     ey_find_extreme(graph, EY_OP_max, lengths, rows.axis, false));
}

// Of equal extremes the latest counts, and a NaN beats any number.
static ey_node_t *import_running_extreme(ey_graph_t *graph, ey_aten_call_t *call) {
  rows_t rows = rows_of(graph, call);
  ey_node_t *extremes = ey_scan_along(graph, (ey_op_t)call->variant, rows.x, rows.axis);
  ey_expr_t x = ey_each(graph, rows.x);
  ey_node_t *positions = last_where(
      graph, rows, ey_or(graph, ey_is_nan(graph, x), ey_eq(graph, x, ey_each(graph, extremes))));
  ey_aten_give(call, positions);
  return elements_at(graph, rows.x, positions, rows.axis);
}

const ey_aten_row_t ey_aten_ordering_rows[] = {
    {"sort", "self dim=-1 descending=0", import_sort},
    {"sort.stable", "self stable dim=-1 descending=0", import_sort},
    {"argsort", "self dim=-1 descending=0", import_sort, 0, true},
    {"argsort.stable", "self stable dim=-1 descending=0", import_sort, 0, true},
    {"topk", "self k dim=-1 largest=1 sorted=1", import_sort},
    {"kthvalue", "self k dim=-1 keepdim=0", import_kth_value},
    {"median median.dim", "self dim keepdim=0", import_median},
    {"nanmedian nanmedian.dim", "self dim keepdim=0", import_median, 0, true},
    {"mode", "self dim=-1 keepdim=0", import_mode},
    {"cummax", "self dim", import_running_extreme, 0, EY_OP_max},
    {"cummin", "self dim", import_running_extreme, 0, EY_OP_min},
    {0},
};
