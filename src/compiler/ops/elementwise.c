#include "compiler/ops/elementwise.h"

#include "compiler/fold/evaluate.h"
#include "compiler/graph/print.h"

static const char mismatch[] = "sizes that are broadcast together must be equal or 1";
static const char short_slice[] =
    "a slice that is cut to another tensor's size must be as long as that tensor";

ey_node_t *ey_zeros(ey_graph_t *graph, ey_dtype_t dtype, ey_indices_t shape) {
  return ey_compute(graph, shape, ey_bits(graph, dtype, 0));
}

ey_node_t *ey_scalar(ey_graph_t *graph, ey_expr_t value) {
  return ey_compute(graph, EY_NO_INDICES, value);
}

ey_node_t *ey_iota(ey_graph_t *graph, ey_dtype_t dtype, ey_indices_t shape, int axis) {
  return ey_compute(graph, shape, ey_index_as(graph, ey_axes(graph, shape).at[axis], dtype));
}

ey_node_t *ey_vector_of(ey_graph_t *graph, ey_dtype_t dtype, const ey_expr_t *values, int count) {
  ey_indices_t shape = EY_INDICES(ey_int(graph, count));
  if (count == 0) return ey_zeros(graph, dtype, shape);
  ey_index_t position = ey_axes(graph, shape).at[0];
  ey_expr_t body = values[count - 1];
  for (int i = count - 2; i >= 0; i--)
    body = ey_select(graph, ey_at_most(graph, position, ey_int(graph, i)), values[i], body);
  return ey_compute(graph, shape, body);
}

ey_node_t *ey_sizes_tensor(ey_graph_t *graph, ey_indices_t sizes) {
  ey_expr_t values[EY_MAX_AXES];
  for (int i = 0; i < sizes.count; i++) values[i] = ey_from_index(graph, sizes.at[i]);
  return ey_vector_of(graph, EY_I64, values, sizes.count);
}

bool ey_is_single(const ey_node_t *x) {
  for (int i = 0; i < ey_rank_of(x); i++)
    if (!ey_is_int(x->shape.at[i], 1)) return false;
  return true;
}

ey_expr_t ey_only_element(ey_graph_t *graph, ey_node_t *x) {
  ey_require_equal(graph, ey_product(graph, x->shape), ey_int(graph, 1),
                   "a tensor that stands for a scalar must have one element");
  if (x->is_constant) return ey_element(graph, x, 0);
  return ey_load(graph, x, ey_indices_repeat(graph, 0, ey_rank_of(x)));
}

ey_expr_t ey_each(ey_graph_t *graph, ey_node_t *x) {
  return ey_load(graph, x, ey_axes(graph, x->shape));
}

static bool may_be_one(ey_index_t size) { return size->low <= 1 && size->high >= 1; }

// Whether `size` is `other` but for a slice's clamping, as when a table of positions or a mask is
// cut to a sequence's length. A cut that leaves 1 is then a mistake, and not a broadcast.
static bool is_cut_to(ey_graph_t *graph, ey_index_t size, ey_index_t other) {
  const ey_atom_t *outer = ey_as_atom(size);
  if (outer && outer->kind == EY_ATOM_MAX && (ey_is_int(outer->x, 0) || ey_is_int(outer->y, 0)))
    size = ey_is_int(outer->x, 0) ? outer->y : outer->x;
  for (int i = 0; i < size->term_count && !ey_is_static(other); i++) {
    const ey_atom_t *atom = size->terms[i].factors[0];
    if (atom->kind != EY_ATOM_MIN || atom->high <= 1) continue;
    ey_index_t uncut = ey_index_sub(graph, other, ey_index_sub(graph, size, atom->index));
    if (uncut == atom->x || uncut == atom->y) return true;
  }
  return false;
}

// The sizes that `size` is known to be the broadcast of.
static ey_indices_t broadcast_sources(ey_graph_t *graph, ey_index_t size) {
  const ey_indices_t *sources = ey_map_get(&graph->broadcasts, size);
  return sources ? *sources : EY_INDICES(size);
}

static ey_indices_t union_of(ey_indices_t first, ey_indices_t second) {
  for (int i = 0; i < second.count && first.count < EY_MAX_AXES; i++)
    if (ey_find(&first, second.at[i]) < 0) first.at[first.count++] = second.at[i];
  return first;
}

// The larger of two sizes that may each be 1, unless one is 0. An exporter may have two formulas
// for one size, which meet in every layer. Remembering what went in keeps the result from growing.
static ey_index_t broadcast_unknowns(ey_graph_t *graph, ey_index_t first, ey_index_t second) {
  ey_indices_t in_first = broadcast_sources(graph, first);
  ey_indices_t in_second = broadcast_sources(graph, second), all = union_of(in_first, in_second);
  if (all.count < EY_MAX_AXES && all.count == in_first.count) return first;
  if (all.count < EY_MAX_AXES && all.count == in_second.count) return second;
  ey_index_t is_filled = ey_index_min(graph, ey_index_min(graph, first, second), ey_int(graph, 1));
  ey_index_t size =
      ey_tidy_size(graph, ey_index_mul(graph, ey_index_max(graph, first, second), is_filled));
  if (all.count < EY_MAX_AXES && size != first && size != second)
    ey_map_put(&graph->broadcasts, size, EY_COPY(graph->arena, &all));
  return size;
}

static ey_index_t broadcast_size(ey_graph_t *graph, ey_index_t first, ey_index_t second) {
  if (first == second || ey_is_int(second, 1) || is_cut_to(graph, second, first)) return first;
  if (ey_is_int(first, 1) || is_cut_to(graph, first, second)) return second;
  if (!may_be_one(first) && !may_be_one(second))
    return ey_require_equal(graph, first, second, mismatch);
  if (!may_be_one(first)) return first;
  if (!may_be_one(second)) return second;
  return broadcast_unknowns(graph, first, second);
}

ey_indices_t ey_broadcast_shapes(ey_graph_t *graph, ey_indices_t first, ey_indices_t second) {
  ey_indices_t shape = first.count >= second.count ? first : second;
  for (int back = 1; back <= EY_MIN(first.count, second.count); back++)
    shape.at[shape.count - back] =
        broadcast_size(graph, first.at[first.count - back], second.at[second.count - back]);
  return shape;
}

static ey_index_t broadcast_index(ey_graph_t *graph, ey_index_t from, ey_index_t size,
                                  ey_index_t index) {
  if (from == size) return index;
  if (ey_is_int(from, 1)) return ey_int(graph, 0);
  const char *must_equal = ey_is_int(size, 1)             ? "only 1 broadcasts to a size of 1"
                           : is_cut_to(graph, from, size) ? short_slice
                           : !may_be_one(from)            ? mismatch
                                                          : NULL;
  if (must_equal) {
    ey_require_equal(graph, from, size, must_equal);
    return index;
  }
  ey_index_t last = ey_index_offset(graph, from, -1);
  ey_index_t growth =
      ey_index_mul(graph, ey_index_is_zero(graph, last), ey_index_offset(graph, size, -1));
  ey_require_equal(graph, ey_tidy_size(graph, ey_index_add(graph, from, growth)), size, mismatch);
  // Unlike min(index, last), this is affine in the index, so it vectorises.
  return ey_index_mul(graph, index,
                      ey_index_clamp(graph, last, ey_int(graph, 0), ey_int(graph, 1)));
}

ey_indices_t ey_broadcast_position(ey_graph_t *graph, ey_indices_t from, ey_indices_t shape,
                                   ey_indices_t position) {
  int skipped = shape.count - from.count;
  if (skipped < 0)
    ey_fail(graph, EY_INVALID_ARGUMENT, "the shape %s does not broadcast to %s",
            ey_shape_text(graph, from), ey_shape_text(graph, shape));
  ey_indices_t source = {from.count};
  for (int i = 0; i < from.count; i++)
    source.at[i] =
        broadcast_index(graph, from.at[i], shape.at[skipped + i], position.at[skipped + i]);
  return source;
}

ey_expr_t ey_each_in(ey_graph_t *graph, ey_node_t *x, ey_indices_t shape) {
  ey_indices_t position = ey_broadcast_position(graph, x->shape, shape, ey_axes(graph, shape));
  return x->is_constant && ey_is_single(x) ? ey_element(graph, x, 0) : ey_load(graph, x, position);
}

ey_node_t *ey_broadcast_to(ey_graph_t *graph, ey_node_t *x, ey_indices_t shape) {
  return ey_compute(graph, shape, ey_each_in(graph, x, shape));
}

ey_node_t *ey_convert(ey_graph_t *graph, ey_node_t *x, ey_dtype_t dtype) {
  if (x->dtype == dtype) return x;
  return ey_compute(graph, x->shape, ey_cast(graph, ey_each(graph, x), dtype));
}

ey_node_t *ey_widened(ey_graph_t *graph, ey_node_t *x) {
  return ey_convert(graph, x, ey_working_dtype(x->dtype));
}

ey_node_t *ey_scaled(ey_graph_t *graph, ey_node_t *x, double factor) {
  return ey_compute(graph, x->shape, ey_times(graph, ey_each(graph, x), factor));
}

ey_node_t *ey_apply(ey_graph_t *graph, ey_expr_t (*formula)(ey_graph_t *graph, ey_expr_t x),
                    ey_node_t *x) {
  return ey_compute(graph, x->shape, formula(graph, ey_each(graph, x)));
}

ey_node_t *ey_apply_unary(ey_graph_t *graph, ey_op_t op, ey_node_t *x) {
  return ey_compute(graph, x->shape, ey_unary(graph, op, ey_each(graph, x)));
}

ey_node_t *ey_apply_binary(ey_graph_t *graph, ey_op_t op, ey_node_t *x, ey_node_t *y) {
  ey_indices_t shape = ey_broadcast_shapes(graph, x->shape, y->shape);
  ey_expr_t left = ey_each_in(graph, x, shape);
  return ey_compute(graph, shape, ey_binary(graph, op, left, ey_each_in(graph, y, shape)));
}

ey_node_t *ey_apply_onto(ey_graph_t *graph, ey_op_t op, ey_node_t *x, ey_node_t *y) {
  if (!y) return x;
  ey_expr_t right = ey_cast(graph, ey_each_in(graph, y, x->shape), x->dtype);
  return ey_compute(graph, x->shape, ey_binary(graph, op, ey_each(graph, x), right));
}

ey_node_t *ey_scale_and_shift(ey_graph_t *graph, ey_node_t *x, ey_node_t *scale, ey_node_t *shift) {
  return ey_apply_onto(graph, EY_OP_add, ey_apply_onto(graph, EY_OP_mul, x, scale), shift);
}

ey_node_t *ey_where(ey_graph_t *graph, ey_node_t *condition, ey_node_t *then,
                    ey_node_t *otherwise) {
  ey_indices_t shape = ey_broadcast_shapes(graph, then->shape, otherwise->shape);
  shape = ey_broadcast_shapes(graph, shape, condition->shape);
  ey_expr_t choice = ey_each_in(graph, condition, shape);
  ey_expr_t first = ey_each_in(graph, then, shape);
  ey_expr_t second = ey_each_in(graph, otherwise, shape);
  return ey_compute(graph, shape, ey_select(graph, choice, first, second));
}
