// Writing at positions that come from data, or in the place of a view.
#include "compiler/graph/rewrite.h"
#include "compiler/import/torch/operators/operators.h"

static ey_op_t for_dtype(ey_op_t op, ey_dtype_t dtype) {
  if (dtype != EY_BOOL) return op;
  return op == EY_OP_add ? EY_OP_or : op == EY_OP_mul ? EY_OP_and : op;
}

// `x[mask] = value`, for one value, needs no list of positions. Gives NULL in any other case.
static ey_node_t *fill_under_mask(ey_aten_call_t *call, ey_node_t *x, ey_node_t *value) {
  ey_graph_t *graph = call->graph;
  ey_aten_values_t indices = ey_aten_list(call, "indices");
  int first = 0;
  while (first < indices.count && indices.items[first]->kind == EY_ATEN_NONE) first++;
  if (first != indices.count - 1 || first > ey_rank_of(x) || !ey_is_single(value)) return NULL;
  ey_node_t *mask = ey_aten_read(graph, indices.items[first]).real;
  if (mask->dtype != EY_BOOL) return NULL;
  ey_expr_t is_set = ey_each_in(graph, ey_along_axis(graph, mask, first, ey_rank_of(x)), x->shape);
  return ey_compute(graph, x->shape,
                    ey_select(graph, is_set, ey_only_element(graph, value), ey_each(graph, x)));
}

static ey_node_t *import_index_put(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call),
            *values = ey_convert(graph, ey_aten_tensor(call, "values"), x->dtype);
  bool accumulates = ey_aten_flag(call, "accumulate");
  ey_node_t *filled = accumulates ? NULL : fill_under_mask(call, x, values);
  if (filled) return filled;
  ey_aten_selection_t selection = ey_aten_selection(call, x);
  if (ey_is_int(ey_product(graph, selection.shape), 0)) return x;
  values = ey_squeeze(graph, values,
                      ey_axis_range(0, EY_MAX(ey_rank_of(values) - selection.shape.count, 0)));
  ey_node_t *state = ey_state(graph, x);
  ey_expr_t value = ey_each_in(graph, values, selection.shape);
  if (accumulates)
    value = ey_binary(graph, for_dtype(EY_OP_add, x->dtype),
                      ey_load(graph, state, selection.source), value);
  ey_indices_t axes = ey_new_axes(graph, selection.shape);
  ey_expr_t store = ey_substitute(graph, ey_store(graph, state, selection.source, value, NULL),
                                  ey_axes(graph, selection.shape), axes);
  ey_node_t *update = ey_update(graph, ey_indices_pick(axes, ~selection.indexed),
                                ey_indices_pick(axes, selection.indexed), &store, 1);
  return ey_updated(graph, update, state);
}

// One update for each position, along one axis.
typedef struct {
  ey_node_t *positions, *updates;
  int axis;
} scatter_t;

static ey_node_t *scatter(ey_graph_t *graph, ey_op_t op, ey_node_t *x, scatter_t plan,
                          ey_expr_t constant) {
  ey_node_t *updates = constant ? ey_compute(graph, plan.positions->shape, constant) : plan.updates;
  return ey_scatter_elements(graph, for_dtype(op, x->dtype), x, plan.positions,
                             ey_convert(graph, updates, x->dtype), plan.axis);
}

static ey_node_t *scatter_mean(ey_graph_t *graph, ey_node_t *sums, scatter_t plan,
                               bool counts_self) {
  ey_expr_t one = ey_integer(graph, EY_I64, 1);
  ey_node_t *counts =
      scatter(graph, EY_OP_add, ey_compute(graph, sums->shape, ey_number(graph, one, counts_self)),
              plan, one);
  ey_expr_t count = ey_cast(graph, ey_max(graph, ey_each(graph, counts), one), sums->dtype),
            sum = ey_each(graph, sums);
  if (ey_dtype_is_integer(sums->dtype))
    sum = ey_sub(graph, sum, ey_floor_remainder(graph, sum, count));
  return ey_compute(graph, sums->shape, ey_div(graph, sum, count));
}

// The variant is the operation, unless the call names one.
static ey_node_t *combine(ey_aten_call_t *call, ey_node_t *x, scatter_t plan) {
  enum { MEAN = 4 };
  static const ey_op_t ops[] = {
      EY_OP_add, EY_OP_add, EY_OP_mul, EY_OP_mul, [MEAN] = EY_OP_add, EY_OP_max, EY_OP_min};
  ey_graph_t *graph = call->graph;
  int choice = ey_aten_choice(call, "reduce", "sum|add|prod|multiply|mean|amax|amin");
  ey_op_t op = ey_aten_has(call, "reduce") ? ops[choice] : (ey_op_t)call->variant;
  bool counts_self = !ey_aten_has(call, "include_self") || ey_aten_flag(call, "include_self");
  if (op != EY_SCATTER_ASSIGN) x = ey_widened(graph, x);
  if (!counts_self)
    x = scatter(graph, EY_SCATTER_ASSIGN, x, plan,
                ey_identity(graph, for_dtype(op, x->dtype), x->dtype));
  x = scatter(graph, op, x, plan, NULL);
  return choice == MEAN ? scatter_mean(graph, x, plan, counts_self) : x;
}

static ey_node_t *import_scatter(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self_with_axis(call), *positions = ey_aten_positions(call, "index");
  if (ey_is_int(ey_product(graph, positions->shape), 0)) return x;
  if (!ey_rank_of(positions)) positions = ey_unsqueeze(graph, positions, ey_axis_bit(0));
  ey_node_t *source = ey_aten_tensor(call, ey_aten_has(call, "src") ? "src" : "value");
  if (!ey_rank_of(source)) source = ey_broadcast_to(graph, source, positions->shape);
  ey_require_rank(graph, source, ey_rank_of(positions), ey_rank_of(positions), "the source");
  for (int i = 0; i < ey_rank_of(source); i++) {
    ey_require_at_most(graph, positions->shape.at[i], source->shape.at[i],
                       "the index is larger than the source");
    source = ey_slice(graph, source, i, ey_int(graph, 0), positions->shape.at[i]);
  }
  return combine(call, x, (scatter_t){positions, source, ey_aten_axis(call, "dim", ey_rank_of(x))});
}

// Whole slices, at a vector of positions. Only a fill counts negative ones from the end.
static ey_node_t *import_index_update(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self_with_axis(call);
  bool fills = ey_aten_has(call, "value");
  ey_node_t *positions = fills ? ey_aten_real(call, "index") : ey_aten_positions(call, "index");
  ey_node_t *source = ey_convert(graph, ey_aten_tensor(call, fills ? "value" : "source"), x->dtype);
  if (ey_aten_has(call, "alpha"))
    source =
        ey_apply_onto(graph, for_dtype(EY_OP_mul, x->dtype), source, ey_aten_real(call, "alpha"));
  int axis = ey_aten_axis(call, "dim", ey_rank_of(x));
  positions = ey_as_vector(graph, positions);
  ey_indices_t shape = ey_indices_with(x->shape, axis, positions->shape.at[0]);
  positions = ey_broadcast_to(graph, ey_along_axis(graph, positions, axis, shape.count), shape);
  return combine(call, x, (scatter_t){positions, ey_broadcast_to(graph, source, shape), axis});
}

static ey_node_t *import_masked_scatter(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call), *mask = ey_convert(graph, ey_aten_real(call, "mask"), EY_BOOL);
  ey_node_t *source = ey_aten_tensor(call, "source");
  ey_indices_t shape = ey_broadcast_shapes(graph, x->shape, mask->shape);
  mask = ey_broadcast_to(graph, mask, shape);
  source = ey_as_vector(graph, source);
  ey_node_t *counts = ey_convert(graph, ey_as_vector(graph, mask), EY_I64);
  ey_expr_t taken = ey_each(graph, ey_reshape(graph, ey_sum_before(graph, counts, 0), shape)),
            is_set = ey_each(graph, mask);
  ey_index_t size = source->shape.at[0], at = ey_index_value(graph, taken, ey_int(graph, 0), size);
  ey_expr_t is_inside = ey_within(graph, at, size);
  ey_check(graph, shape, ey_or(graph, is_inside, ey_not(graph, is_set)),
           "the source has fewer elements than the mask selects");
  ey_expr_t value = ey_load_if(graph, source, EY_INDICES(at), is_inside);
  return ey_compute(graph, shape, ey_select(graph, is_set, value, ey_each_in(graph, x, shape)));
}

static ey_node_t *import_view_scatter(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call), *stand_in = ey_barrier(graph, x);
  ey_node_t *view = ey_aten_has(call, "step")    ? ey_aten_slice(call, stand_in)
                    : ey_aten_has(call, "index") ? ey_aten_select(call, stand_in)
                                                 : ey_aten_diagonal(call, stand_in);
  return ey_aten_replace_view(graph, x, stand_in, view, ey_aten_tensor(call, "src"));
}

enum { ASSIGN = EY_SCATTER_ASSIGN };

const ey_aten_row_t ey_aten_scatters_rows[] = {
    {"index_put _unsafe_index_put index_put.hacked_twin", "self indices values accumulate=0",
     import_index_put, EY_ATEN_PARTWISE},
    {"scatter.src", "self dim index src", import_scatter, EY_ATEN_PARTWISE, ASSIGN},
    {"scatter.value", "self dim index value", import_scatter, EY_ATEN_PARTWISE, ASSIGN},
    {"scatter_add", "self dim index src", import_scatter, EY_ATEN_PARTWISE, EY_OP_add},
    {"scatter.reduce", "self dim index src reduce", import_scatter},
    {"scatter.value_reduce", "self dim index value reduce", import_scatter},
    {"scatter_reduce.two", "self dim index src reduce include_self=1", import_scatter},
    {"index_copy", "self dim index source", import_index_update, EY_ATEN_PARTWISE, ASSIGN},
    {"index_fill.int_Scalar index_fill.int_Tensor", "self dim index value", import_index_update,
     EY_ATEN_PARTWISE, ASSIGN},
    {"index_add", "self dim index source alpha=1", import_index_update, EY_ATEN_PARTWISE,
     EY_OP_add},
    {"index_reduce", "self dim index source reduce include_self=1", import_index_update},
    {"masked_scatter", "self mask source", import_masked_scatter, EY_ATEN_PARTWISE},
    {"slice_scatter", "self src dim=0 start end step=1", import_view_scatter, EY_ATEN_PARTWISE},
    {"select_scatter", "self src dim index", import_view_scatter, EY_ATEN_PARTWISE},
    {"diagonal_scatter", "self src offset=0 dim1=0 dim2=1", import_view_scatter, EY_ATEN_PARTWISE},
    {0},
};
