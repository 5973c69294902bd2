#include "compiler/ops/views.h"

#include "compiler/graph/print.h"

// Looks for a proper part at the start of each shape with the same number of elements.
static bool find_common_head(ey_graph_t *graph, ey_indices_t from, ey_indices_t to, int *from_count,
                             int *to_count) {
  for (int i = 1; i < from.count; i++) {
    ey_index_t head = ey_product(graph, ey_indices_part(from, 0, i));
    for (int j = 1; j < to.count; j++) {
      if (head != ey_product(graph, ey_indices_part(to, 0, j))) continue;
      *from_count = i;
      *to_count = j;
      return true;
    }
  }
  return false;
}

// Where `position` in the shape `to` lies in `from`. Runs of axes with equal products are treated
// apart, so an axis that a reshape leaves alone costs no division.
static ey_indices_t reshaped_position(ey_graph_t *graph, ey_indices_t from, ey_indices_t to,
                                      ey_indices_t position) {
  int i, j;
  if (!find_common_head(graph, from, to, &i, &j)) {
    i = from.count - 1;
    j = to.count - 1;
    if (i < 1 || j < 1 || from.at[i] != to.at[j])
      return ey_unravel(graph, ey_ravel(graph, position, to), from);
  }
  ey_indices_t head = reshaped_position(graph, ey_indices_part(from, 0, i),
                                        ey_indices_part(to, 0, j), ey_indices_part(position, 0, j));
  ey_indices_t tail =
      reshaped_position(graph, ey_indices_part(from, i, from.count),
                        ey_indices_part(to, j, to.count), ey_indices_part(position, j, to.count));
  return ey_indices_join(graph, head, tail);
}

static ey_axis_mask_t long_axes(ey_indices_t shape) {
  ey_axis_mask_t axes = 0;
  for (int i = 0; i < shape.count; i++)
    if (!ey_is_int(shape.at[i], 1)) axes |= ey_axis_bit(i);
  return axes;
}

// A position of `rank` indices: those of `given` at `axes`, and zero elsewhere.
static ey_indices_t spread(ey_graph_t *graph, ey_indices_t given, ey_axis_mask_t axes, int rank) {
  ey_indices_t position = ey_indices_repeat(graph, 0, rank);
  for (int i = 0, next = 0; i < rank; i++)
    if (ey_mask_has(axes, i)) position.at[i] = given.at[next++];
  return position;
}

ey_node_t *ey_reshape(ey_graph_t *graph, ey_node_t *x, ey_indices_t shape) {
  if (ey_same_indices(x->shape, shape)) return x;
  ey_index_t count = ey_product(graph, shape), before = ey_product(graph, x->shape);
  // A pass only regroups sizes that were checked on import, and has no function to put a check in.
  if (graph->region || (ey_is_static(before) && ey_is_static(count)))
    count = ey_require_equal(graph, before, count, "a reshape must keep the number of elements");
  if (ey_is_int(count, 0)) return ey_zeros(graph, x->dtype, shape);
  ey_axis_mask_t from_axes = long_axes(x->shape), to_axes = long_axes(shape);
  ey_indices_t position = reshaped_position(graph, ey_indices_pick(x->shape, from_axes),
                                            ey_indices_pick(shape, to_axes),
                                            ey_indices_pick(ey_axes(graph, shape), to_axes));
  position = spread(graph, position, from_axes, ey_rank_of(x));
  return ey_compute(graph, shape, ey_load(graph, x, position));
}

ey_index_t ey_missing_size(ey_graph_t *graph, ey_indices_t shape, ey_indices_t known) {
  // Cancelling first keeps the answer simple, and right even if a shared size is 0.
  for (int i = 0; i < known.count; i++) {
    int match = ey_find(&shape, known.at[i]);
    if (match >= 0) shape.at[match] = known.at[i] = ey_int(graph, 1);
  }
  return ey_index_div(graph, ey_product(graph, shape), ey_product(graph, known));
}

ey_node_t *ey_merge_axes(ey_graph_t *graph, ey_node_t *x, int first, int end) {
  ey_index_t merged = ey_product(graph, ey_indices_part(x->shape, first, end));
  ey_indices_t rest = ey_indices_pick(x->shape, ~ey_axis_range(first, end));
  return ey_reshape(graph, x, ey_indices_insert(graph, rest, first, merged));
}

ey_node_t *ey_as_vector(ey_graph_t *graph, ey_node_t *x) {
  return ey_merge_axes(graph, x, 0, ey_rank_of(x));
}

ey_node_t *ey_split_axis(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t count) {
  ey_index_t inner = ey_exact_quotient(graph, x->shape.at[axis], count,
                                       "an axis does not divide into equal parts");
  ey_indices_t shape = ey_indices_with(x->shape, axis, inner);
  return ey_reshape(graph, x, ey_indices_insert(graph, shape, axis, count));
}

ey_node_t *ey_split_off(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t size) {
  ey_index_t count =
      ey_exact_quotient(graph, x->shape.at[axis], size, "a size does not divide into the blocks");
  ey_indices_t shape = ey_indices_with(x->shape, axis, size);
  return ey_reshape(graph, x, ey_indices_insert(graph, shape, axis, count));
}

ey_node_t *ey_squeeze(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes) {
  for (int i = 0; i < ey_rank_of(x); i++)
    if (ey_mask_has(axes, i))
      ey_require_equal(graph, x->shape.at[i], ey_int(graph, 1),
                       "only an axis of size 1 can be squeezed");
  ey_indices_t shape = ey_indices_pick(x->shape, ~axes);
  ey_indices_t position = spread(graph, ey_axes(graph, shape), ~axes, ey_rank_of(x));
  return ey_compute(graph, shape, ey_load(graph, x, position));
}

ey_node_t *ey_unsqueeze(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes) {
  ey_indices_t shape = x->shape;
  for (int i = 0; i <= shape.count; i++)
    if (ey_mask_has(axes, i)) shape = ey_indices_insert(graph, shape, i, ey_int(graph, 1));
  ey_indices_t position = ey_indices_pick(ey_axes(graph, shape), ~axes);
  return ey_compute(graph, shape, ey_load(graph, x, position));
}

ey_node_t *ey_along_axis(ey_graph_t *graph, ey_node_t *x, int axis, int rank) {
  ey_require_rank(graph, x, 0, rank - axis, "a tensor that is broadcast along an axis");
  return ey_unsqueeze(graph, x, ey_axis_range(ey_rank_of(x), rank - axis));
}

ey_node_t *ey_add_channel_bias(ey_graph_t *graph, ey_node_t *x, ey_node_t *bias) {
  return bias ? ey_apply_onto(graph, EY_OP_add, x, ey_along_axis(graph, bias, 1, ey_rank_of(x)))
              : x;
}

ey_node_t *ey_permute(ey_graph_t *graph, ey_node_t *x, ey_ints_t order) {
  int rank = ey_rank_of(x);
  bool is_permutation = order.count == rank;
  for (int i = 0; i < rank; i++) is_permutation &= ey_ints_find(&order, i) >= 0;
  if (!is_permutation)
    ey_fail(graph, EY_INVALID_ARGUMENT, "a permutation must list each axis of %s once",
            ey_type_text(graph, x));
  ey_indices_t shape = {rank}, position = {rank};
  for (int i = 0; i < rank; i++) shape.at[i] = x->shape.at[order.at[i]];
  ey_indices_t axes = ey_axes(graph, shape);
  for (int i = 0; i < rank; i++) position.at[order.at[i]] = axes.at[i];
  return ey_compute(graph, shape, ey_load(graph, x, position));
}

ey_node_t *ey_move_axis(ey_graph_t *graph, ey_node_t *x, int from, int to) {
  ey_ints_t order = {ey_rank_of(x)};
  for (int i = 0, next = 0; i < order.count; i++) {
    if (next == from) next++;
    order.at[i] = i == to ? from : next++;
  }
  return ey_permute(graph, x, order);
}

ey_node_t *ey_transpose(ey_graph_t *graph, ey_node_t *x) {
  ey_require_rank(graph, x, 2, EY_MAX_AXES, "a transposed matrix");
  return ey_move_axis(graph, x, ey_rank_of(x) - 1, ey_rank_of(x) - 2);
}

ey_node_t *ey_reverse(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes) {
  ey_indices_t position = ey_axes(graph, x->shape);
  for (int i = 0; i < position.count; i++)
    if (ey_mask_has(axes, i))
      position.at[i] =
          ey_index_sub(graph, ey_index_offset(graph, x->shape.at[i], -1), position.at[i]);
  return ey_compute(graph, x->shape, ey_load(graph, x, position));
}

ey_node_t *ey_strided_slice(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t start,
                            ey_index_t count, ey_index_t step) {
  ey_indices_t shape = ey_indices_with(x->shape, axis, ey_tidy_size(graph, count));
  if (ey_is_int(count, 0)) return ey_zeros(graph, x->dtype, shape);
  ey_indices_t position = ey_axes(graph, shape);
  position.at[axis] = ey_index_add(graph, start, ey_index_mul(graph, position.at[axis], step));
  return ey_compute(graph, shape, ey_load(graph, x, position));
}

ey_node_t *ey_slice(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t start, ey_index_t count) {
  return ey_strided_slice(graph, x, axis, start, count, ey_int(graph, 1));
}

ey_node_t *ey_take(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t position) {
  ey_indices_t shape = ey_indices_pick(x->shape, ~ey_axis_bit(axis));
  ey_indices_t source = ey_indices_insert(graph, ey_axes(graph, shape), axis, position);
  return ey_compute(graph, shape, ey_load(graph, x, source));
}

// The element at `position` of the parts laid end to end from `starts`, chosen by bisection.
static ey_expr_t concatenated_element(ey_graph_t *graph, ey_node_t *const *parts,
                                      const ey_index_t *starts, int count, ey_indices_t position,
                                      int axis) {
  if (count == 1) {
    position.at[axis] = ey_index_sub(graph, position.at[axis], starts[0]);
    ey_expr_t is_inside = ey_within(graph, position.at[axis], parts[0]->shape.at[axis]);
    return ey_load_if(graph, parts[0], position, is_inside);
  }
  int half = count / 2;
  ey_expr_t first = concatenated_element(graph, parts, starts, half, position, axis);
  ey_expr_t second =
      concatenated_element(graph, parts + half, starts + half, count - half, position, axis);
  ey_index_t last_of_first = ey_index_offset(graph, starts[half], -1);
  return ey_select(graph, ey_at_most(graph, position.at[axis], last_of_first), first, second);
}

ey_node_t *ey_concatenate(ey_graph_t *graph, ey_node_t *const *parts, int count, int axis) {
  ey_node_t **filled = EY_NEW_ARRAY(graph->arena, ey_node_t *, count);
  ey_index_t *starts = EY_NEW_ARRAY(graph->arena, ey_index_t, count);
  ey_indices_t shape = ey_indices_with(parts[0]->shape, axis, ey_int(graph, 0));
  int filled_count = 0;
  for (int i = 0; i < count; i++) {
    ey_node_t *part = parts[i];
    if (part->dtype != parts[0]->dtype || ey_rank_of(part) != shape.count)
      ey_fail(graph, EY_INVALID_ARGUMENT, "%s and %s cannot be concatenated",
              ey_type_text(graph, parts[0]), ey_type_text(graph, part));
    if (ey_is_int(part->shape.at[axis], 0)) continue;
    for (int j = 0; j < shape.count; j++)
      if (j != axis)
        shape.at[j] = !filled_count
                          ? part->shape.at[j]
                          : ey_require_equal(graph, shape.at[j], part->shape.at[j],
                                             "concatenated tensors differ off their axis");
    starts[filled_count] = shape.at[axis];
    filled[filled_count++] = part;
    shape.at[axis] = ey_index_add(graph, shape.at[axis], part->shape.at[axis]);
  }
  shape.at[axis] = ey_tidy_size(graph, shape.at[axis]);
  if (filled_count <= 1) return filled_count ? filled[0] : parts[0];
  ey_indices_t position = ey_axes(graph, shape);
  return ey_compute(graph, shape,
                    concatenated_element(graph, filled, starts, filled_count, position, axis));
}

ey_node_t *ey_stack(ey_graph_t *graph, ey_node_t *const *parts, int count, int axis) {
  ey_node_t **raised = EY_NEW_ARRAY(graph->arena, ey_node_t *, count);
  for (int i = 0; i < count; i++) {
    ey_require_rank(graph, parts[i], ey_rank_of(parts[0]), ey_rank_of(parts[0]),
                    "a stacked tensor");
    raised[i] = ey_unsqueeze(graph, parts[i], ey_axis_bit(axis));
  }
  return ey_concatenate(graph, raised, count, axis);
}

ey_node_t *ey_tile(ey_graph_t *graph, ey_node_t *x, ey_indices_t repeats) {
  ey_require_rank(graph, x, repeats.count, repeats.count, "the tiled tensor");
  ey_indices_t shape = x->shape;
  for (int i = 0; i < shape.count; i++)
    shape.at[i] = ey_index_mul(graph, shape.at[i], repeats.at[i]);
  ey_indices_t position = ey_axes(graph, shape);
  for (int i = 0; i < shape.count; i++)
    if (!ey_is_int(repeats.at[i], 1))
      position.at[i] = ey_index_mod(graph, position.at[i], x->shape.at[i]);
  return ey_compute(graph, shape, ey_load(graph, x, position));
}

ey_node_t *ey_repeat_each(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t repeats) {
  ey_index_t size = ey_index_mul(graph, x->shape.at[axis], repeats);
  ey_indices_t shape = ey_indices_with(x->shape, axis, size);
  ey_indices_t position = ey_axes(graph, shape);
  position.at[axis] = ey_index_div(graph, position.at[axis], repeats);
  return ey_compute(graph, shape, ey_load(graph, x, position));
}

static ey_indices_t padded_shape(ey_graph_t *graph, ey_indices_t shape, ey_indices_t before,
                                 ey_indices_t after) {
  for (int i = 0; i < shape.count; i++) {
    ey_index_t size =
        ey_index_add(graph, shape.at[i], ey_index_add(graph, before.at[i], after.at[i]));
    ey_require_at_most(graph, ey_int(graph, 0), size, "padding crops more than there is");
    shape.at[i] = ey_tidy_size(graph, ey_index_positive_part(graph, size));
  }
  return shape;
}

static ey_expr_t load_or_fill(ey_graph_t *graph, ey_node_t *x, ey_indices_t position,
                              ey_expr_t guard, ey_expr_t fill) {
  ey_expr_t element = ey_load_if(graph, x, position, guard);
  return !fill || ey_is_bits(fill, 0) ? element : ey_select(graph, guard, element, fill);
}

ey_node_t *ey_pad(ey_graph_t *graph, ey_node_t *x, ey_indices_t before, ey_indices_t after,
                  ey_expr_t fill) {
  ey_indices_t shape = padded_shape(graph, x->shape, before, after);
  ey_indices_t position = ey_axes(graph, shape);
  ey_axis_mask_t grown = 0;
  for (int i = 0; i < shape.count; i++) {
    position.at[i] = ey_index_sub(graph, position.at[i], before.at[i]);
    if (before.at[i]->high > 0 || after.at[i]->high > 0) grown |= ey_axis_bit(i);
  }
  if (!grown) return ey_compute(graph, shape, ey_load(graph, x, position));
  ey_expr_t is_inside =
      ey_in_bounds(graph, ey_indices_pick(position, grown), ey_indices_pick(x->shape, grown));
  return ey_compute(graph, shape, load_or_fill(graph, x, position, is_inside, fill));
}

ey_node_t *ey_pad_to(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t size, ey_expr_t fill) {
  ey_indices_t none = ey_indices_repeat(graph, 0, ey_rank_of(x));
  ey_index_t growth = ey_index_sub(graph, size, x->shape.at[axis]);
  return ey_pad(graph, x, none, ey_indices_with(none, axis, growth), fill);
}

ey_node_t *ey_dilate(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t step, ey_expr_t fill) {
  if (ey_is_int(step, 1)) return x;
  ey_index_t last = ey_index_mul(graph, ey_index_offset(graph, x->shape.at[axis], -1), step);
  ey_index_t size = ey_index_positive_part(graph, ey_index_offset(graph, last, 1));
  ey_indices_t shape = ey_indices_with(x->shape, axis, size);
  ey_indices_t position = ey_axes(graph, shape);
  ey_expr_t is_kept =
      ey_at_most(graph, ey_index_mod(graph, position.at[axis], step), ey_int(graph, 0));
  position.at[axis] = ey_index_div(graph, position.at[axis], step);
  return ey_compute(graph, shape, load_or_fill(graph, x, position, is_kept, fill));
}

static ey_index_t inside_border(ey_graph_t *graph, ey_index_t index, ey_index_t size,
                                ey_border_t border) {
  ey_index_t last = ey_index_offset(graph, size, -1);
  if (border == EY_BORDER_EDGE) return ey_index_clamp(graph, index, ey_int(graph, 0), last);
  if (border == EY_BORDER_WRAP) return ey_index_mod(graph, index, size);
  // A border narrower than the tensor is reflected only once, which needs no division.
  ey_index_t mirrored = ey_index_scale(graph, index, -1), twice = ey_index_scale(graph, last, 2);
  ey_index_t once = ey_index_min(graph, ey_index_max(graph, index, mirrored),
                                 ey_index_add(graph, twice, mirrored));
  if (ey_proves_at_most(graph, mirrored, last) && ey_proves_at_most(graph, index, twice))
    return once;
  // So is a border of one element, unless the tensor too has only one.
  if (index->low >= -1 && ey_proves_at_most(graph, index, size))
    return ey_index_clamp(graph, once, ey_int(graph, 0), last);
  ey_index_t period = ey_index_max(graph, twice, ey_int(graph, 1));
  ey_index_t phase = ey_index_mod(graph, index, period);
  return ey_index_min(graph, phase, ey_index_sub(graph, period, phase));
}

// Applies the amounts that are negative, and leaves the others in the lists.
static ey_node_t *crop(ey_graph_t *graph, ey_node_t *x, ey_indices_t *before, ey_indices_t *after) {
  ey_indices_t cuts[] = {*before, *after}, *rests[] = {before, after};
  for (int side = 0; side < 2; side++)
    for (int i = 0; i < cuts[side].count; i++) {
      cuts[side].at[i] = ey_index_min(graph, cuts[side].at[i], ey_int(graph, 0));
      rests[side]->at[i] = ey_index_positive_part(graph, rests[side]->at[i]);
    }
  return ey_pad(graph, x, cuts[0], cuts[1], NULL);
}

ey_node_t *ey_pad_from_border(ey_graph_t *graph, ey_node_t *x, ey_indices_t before,
                              ey_indices_t after, ey_border_t border) {
  // What is cut from one end must not come round to the other.
  if (border == EY_BORDER_WRAP) x = crop(graph, x, &before, &after);
  ey_indices_t shape = padded_shape(graph, x->shape, before, after);
  ey_indices_t position = ey_axes(graph, shape);
  for (int i = 0; i < shape.count; i++) {
    if (ey_is_int(before.at[i], 0) && ey_is_int(after.at[i], 0)) continue;
    ey_require_at_most(graph, ey_index_min(graph, shape.at[i], ey_int(graph, 1)), x->shape.at[i],
                       "an empty axis has no border to pad with");
    ey_index_t shifted = ey_index_sub(graph, position.at[i], before.at[i]);
    position.at[i] = inside_border(graph, shifted, x->shape.at[i], border);
  }
  return ey_compute(graph, shape, ey_load(graph, x, position));
}

ey_node_t *ey_depth_to_space(ey_graph_t *graph, ey_node_t *x, ey_index_t block,
                             bool is_block_inner) {
  x = is_block_inner ? ey_split_off(graph, ey_split_off(graph, x, 1, block), 1, block)
                     : ey_split_axis(graph, ey_split_axis(graph, x, 1, block), 2, block);
  x = ey_permute(graph, x, is_block_inner ? EY_INTS(0, 1, 4, 2, 5, 3) : EY_INTS(0, 3, 4, 1, 5, 2));
  return ey_merge_axes(graph, ey_merge_axes(graph, x, 4, 6), 2, 4);
}

ey_node_t *ey_space_to_depth(ey_graph_t *graph, ey_node_t *x, ey_index_t block,
                             bool is_block_inner) {
  x = ey_split_off(graph, ey_split_off(graph, x, 3, block), 2, block);
  x = ey_permute(graph, x, is_block_inner ? EY_INTS(0, 1, 3, 5, 2, 4) : EY_INTS(0, 3, 5, 1, 2, 4));
  return ey_merge_axes(graph, x, 1, 4);
}

ey_node_t *ey_unfold(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t size, int64_t step) {
  ey_require_at_most(graph, size, x->shape.at[axis], "the window is longer than the axis");
  ey_index_t room = ey_index_positive_part(graph, ey_index_sub(graph, x->shape.at[axis], size));
  ey_index_t count = ey_index_offset(graph, ey_index_div(graph, room, ey_int(graph, step)), 1);
  ey_indices_t shape = ey_indices_with(x->shape, axis, count);
  ey_append(graph, &shape, size);
  ey_indices_t position = ey_axes(graph, shape);
  ey_index_t within = position.at[--position.count];
  position.at[axis] = ey_index_add(graph, ey_index_scale(graph, position.at[axis], step), within);
  return ey_compute(graph, shape, ey_load(graph, x, position));
}

static ey_dtype_t unsigned_like(ey_dtype_t dtype) {
  return dtype == EY_BOOL ? EY_BOOL : ey_integer_dtype(ey_dtype_bits(dtype), false);
}

ey_node_t *ey_reinterpret(ey_graph_t *graph, ey_node_t *x, ey_dtype_t dtype) {
  int from = ey_value_bits(x->dtype), to = ey_value_bits(dtype);
  ey_dtype_t wide = unsigned_like(from > to ? x->dtype : dtype);
  ey_index_t ratio = ey_int(graph, from > to ? from / to : to / from),
             count = ey_product(graph, x->shape);
  x = ey_as_vector(graph, x);
  count = from > to ? ey_index_mul(graph, count, ratio)
                    : ey_exact_quotient(graph, count, ratio, "the bits do not fill whole elements");
  ey_index_t at = ey_axes(graph, EY_INDICES(count)).at[0];
  ey_index_t field = from > to ? ey_index_mod(graph, at, ratio) : ey_axis(graph, ratio);
  ey_index_t source = from > to ? ey_index_div(graph, at, ratio)
                                : ey_index_add(graph, ey_index_mul(graph, at, ratio), field);
  ey_expr_t bits =
      ey_bitcast(graph, ey_load(graph, x, EY_INDICES(source)), unsigned_like(x->dtype));
  ey_expr_t shift = ey_index_as(graph, ey_index_scale(graph, field, EY_MIN(from, to)), wide);
  bits = ey_binary(graph, from > to ? EY_OP_shr : EY_OP_shl, ey_cast(graph, bits, wide), shift);
  if (from <= to) bits = ey_reduce(graph, EY_OP_or, EY_INDICES(field), bits);
  if (to == 1) bits = ey_and(graph, bits, ey_number(graph, bits, 1));
  return ey_compute(graph, EY_INDICES(count),
                    ey_bitcast(graph, ey_cast(graph, bits, unsigned_like(dtype)), dtype));
}
