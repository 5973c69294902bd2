// Symbols, axes and lists of indices.
#include <string.h>

#include "compiler/graph/polynomial.h"
#include "compiler/graph/simplify.h"

const ey_atom_t *ey_as_atom(ey_index_t index) {
  if (index->term_count != 1 || index->terms[0].count != 1) return NULL;
  const ey_atom_t *atom = index->terms[0].factors[0];
  return atom->index == index ? atom : NULL;
}

ey_index_t ey_symbol(ey_graph_t *graph, const char *name, int64_t low, int64_t high) {
  ey_atom_t atom = {.kind = EY_ATOM_SYMBOL, .name = name ? name : "", .low = low, .high = high};
  return ey_make_atom(graph, atom);
}

ey_index_t ey_axis(ey_graph_t *graph, ey_index_t extent) {
  int64_t high = extent->high == INT64_MAX ? INT64_MAX : EY_MAX(extent->high, 1) - 1;
  return ey_make_atom(graph, (ey_atom_t){.kind = EY_ATOM_AXIS, .x = extent, .high = high});
}

ey_indices_t ey_new_axes(ey_graph_t *graph, ey_indices_t extents) {
  for (int i = 0; i < extents.count; i++) extents.at[i] = ey_axis(graph, extents.at[i]);
  return extents;
}

ey_indices_t ey_axes(ey_graph_t *graph, ey_indices_t shape) {
  for (int i = 0; i < shape.count; i++) {
    uintptr_t key[] = {EY_KEY_AXIS, (uintptr_t)i, (uintptr_t)shape.at[i]};
    ey_index_t axis = ey_map_get_bytes(&graph->interned, key, sizeof key);
    if (!axis)
      ey_map_put_bytes(&graph->interned, key, sizeof key, axis = ey_axis(graph, shape.at[i]));
    shape.at[i] = axis;
  }
  return shape;
}

ey_index_t ey_index_value(ey_graph_t *graph, ey_expr_t value, ey_index_t low, ey_index_t high) {
  if (ey_dtype_is_float(value->dtype))
    ey_fail(graph, EY_INVALID_ARGUMENT, "a position is %s, not an integer",
            ey_dtype_name(value->dtype));
  if (value->dtype == EY_U64) value = ey_min(graph, value, ey_integer(graph, EY_U64, INT64_MAX));
  value = ey_cast(graph, value, EY_I64);
  ey_index_t known = ey_expr_as_index(graph, value);
  if (known) return ey_index_max(graph, ey_index_min(graph, known, high), low);
  if (ey_proves_at_most(graph, high, low)) return low;
  ey_atom_t atom = {.kind = EY_ATOM_VALUE, .x = low, .y = high, .value = value};
  atom.low = low->low;
  atom.high = EY_MAX(high->high, low->high);
  return ey_make_atom(graph, atom);
}

ey_index_t ey_index_like_atom(ey_graph_t *graph, const ey_atom_t *atom, ey_index_t x, ey_index_t y,
                              ey_expr_t value) {
  switch (atom->kind) {
    case EY_ATOM_DIV: return ey_index_div(graph, x, y);
    case EY_ATOM_MOD: return ey_index_mod(graph, x, y);
    case EY_ATOM_MIN: return ey_index_min(graph, x, y);
    case EY_ATOM_MAX: return ey_index_max(graph, x, y);
    default: return ey_index_value(graph, value, x, y);
  }
}

bool ey_axis_set_has(ey_axis_set_t set, ey_index_t axis) {
  for (int i = 0; i < set.count; i++)
    if (set.items[i] == axis) return true;
  return false;
}

ey_axis_set_t ey_axis_set_union(ey_graph_t *graph, ey_axis_set_t first, ey_axis_set_t second) {
  int count = first.count;
  for (int i = 0; i < second.count; i++) count += !ey_axis_set_has(first, second.items[i]);
  if (count == first.count) return first;
  if (count == second.count) return second;
  ey_index_t *items = EY_NEW_ARRAY(graph->arena, ey_index_t, count);
  for (int at = 0, i = 0, j = 0; at < count; at++) {
    int order = i == first.count    ? 1
                : j == second.count ? -1
                                    : first.items[i]->id - second.items[j]->id;
    items[at] = order <= 0 ? first.items[i] : second.items[j];
    i += order <= 0;
    j += order >= 0;
  }
  return (ey_axis_set_t){items, count};
}

ey_index_t ey_index_stride(ey_graph_t *graph, ey_index_t index, ey_index_t axis) {
  if (!ey_index_uses(index, axis)) return ey_int(graph, 0);
  ey_index_t stride, rest;
  if (!ey_separate_atom(graph, index, ey_as_atom(axis), &stride, &rest)) return NULL;
  return ey_index_uses(stride, axis) || ey_index_uses(rest, axis) ? NULL : stride;
}

void ey_append(ey_graph_t *graph, ey_indices_t *list, ey_index_t index) {
  if (list->count == EY_MAX_AXES)
    ey_fail(graph, EY_UNIMPLEMENTED, "an operation needs more than %d axes", EY_MAX_AXES);
  list->at[list->count++] = index;
}

ey_indices_t ey_moved_last(ey_indices_t indices, int position) {
  ey_index_t moved = indices.at[position];
  for (int i = position + 1; i < indices.count; i++) indices.at[i - 1] = indices.at[i];
  indices.at[indices.count - 1] = moved;
  return indices;
}

int ey_find(const ey_indices_t *list, ey_index_t index) {
  for (int i = 0; i < list->count; i++)
    if (list->at[i] == index) return i;
  return -1;
}

ey_indices_t ey_static_shape(ey_graph_t *graph, const int64_t *sizes, int rank) {
  ey_indices_t shape = {0};
  for (int i = 0; i < rank; i++) ey_append(graph, &shape, ey_int(graph, sizes[i]));
  return shape;
}

ey_indices_t ey_extents(ey_indices_t axes) {
  for (int i = 0; i < axes.count; i++) axes.at[i] = ey_extent(axes.at[i]);
  return axes;
}

bool ey_same_indices(ey_indices_t first, ey_indices_t second) {
  return first.count == second.count &&
         !memcmp(first.at, second.at, (size_t)first.count * sizeof(ey_index_t));
}

ey_index_t ey_product(ey_graph_t *graph, ey_indices_t sizes) {
  ey_index_t product = ey_int(graph, 1);
  for (int i = 0; i < sizes.count; i++) product = ey_index_mul(graph, product, sizes.at[i]);
  return product;
}

ey_index_t ey_ravel(ey_graph_t *graph, ey_indices_t position, ey_indices_t shape) {
  ey_index_t offset = ey_int(graph, 0);
  for (int i = 0; i < shape.count; i++)
    offset = ey_index_add(graph, ey_index_mul(graph, offset, shape.at[i]), position.at[i]);
  return offset;
}

ey_indices_t ey_unravel(ey_graph_t *graph, ey_index_t offset, ey_indices_t shape) {
  ey_indices_t position = {shape.count};
  int outermost = 0;
  while (outermost < shape.count && ey_is_int(shape.at[outermost], 1))
    position.at[outermost++] = ey_int(graph, 0);
  for (int i = shape.count - 1; i > outermost; i--) {
    position.at[i] = ey_index_mod(graph, offset, shape.at[i]);
    offset = ey_index_div(graph, offset, shape.at[i]);
  }
  if (outermost < shape.count) position.at[outermost] = offset;
  return position;
}

int64_t ey_estimate(ey_index_t index) {
  if (ey_is_static(index)) return index->constant;
  double value = index->estimate;
  return value < 1 ? 1 : value < (double)EY_MAX_SIZE ? (int64_t)value : EY_MAX_SIZE;
}

int64_t ey_least_positive(ey_index_t size) {
  int64_t step = size->constant;
  for (int i = 0; i < size->term_count; i++) step = ey_gcd(step, size->terms[i].coefficient);
  return EY_MAX(EY_MAX(size->low, EY_MAX(step, -step)), 1);
}

void ey_expect_at_least(ey_index_t size, int64_t least) {
  const ey_term_t *term = size->terms;
  if (size->term_count != 1 || term->count != 1 || term->coefficient != 1 ||
      term->factors[0]->kind == EY_ATOM_SYMBOL || size->estimate >= (double)least)
    return;
  ((struct ey_index *)term->factors[0]->index)->estimate = (double)(least - size->constant);
  ((struct ey_index *)size)->estimate = (double)least;
}
