// Operators that copy elements to new places: joins, repeats, padding and shuffles.
#include "compiler/import/torch/operators/operators.h"

ey_nodes_t ey_aten_tensors(ey_aten_call_t *call) {
  ey_aten_values_t list = ey_aten_list(call, "tensors");
  if (!list.count) ey_fail(call->graph, EY_INVALID_ARGUMENT, "there are no tensors");
  ey_nodes_t parts = {0};
  for (int i = 0; i < list.count; i++)
    EY_PUSH(call->graph->arena, parts,
            ey_convert(call->graph, ey_aten_part(call, list.items[i]), call->dtype));
  return parts;
}

// An empty vector may be joined to tensors of any rank.
static ey_node_t *import_concatenate(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_nodes_t parts = ey_aten_tensors(call);
  int count = 0;
  for (int i = 0; i < parts.count; i++)
    if (ey_rank_of(parts.items[i]) != 1 || !ey_is_int(parts.items[i]->shape.at[0], 0))
      parts.items[count++] = parts.items[i];
  if (!count) return parts.items[0];
  return ey_concatenate(graph, parts.items, count,
                        ey_aten_axis(call, "dim", ey_rank_of(parts.items[0])));
}

static ey_node_t *import_stack(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_nodes_t parts = ey_aten_tensors(call);
  for (int i = 1; i < parts.count; i++)
    ey_require_shape(graph, parts.items[i], parts.items[0]->shape, "a stacked tensor");
  return ey_stack(graph, parts.items, parts.count,
                  ey_aten_axis(call, "dim", ey_rank_of(parts.items[0]) + 1));
}

static ey_node_t *import_broadcast(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_aten_values_t list = ey_aten_list(call, "tensors");
  ey_indices_t shape = {0};
  for (int i = 0; i < list.count; i++)
    shape = ey_broadcast_shapes(graph, shape, ey_aten_part(call, list.items[i])->shape);
  for (int i = 0; i < list.count; i++)
    ey_aten_give(call, ey_broadcast_to(graph, ey_aten_part(call, list.items[i]), shape));
  ey_aten_forbid_writes(call, "tensors");
  return NULL;
}

static ey_node_t *import_meshgrid(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_nodes_t vectors = ey_aten_tensors(call);
  bool swaps = ey_aten_choice(call, "indexing", "ij|xy") && vectors.count > 1;
  ey_indices_t shape = {0};
  for (int i = 0; i < vectors.count; i++)
    ey_append(graph, &shape, ey_product(graph, vectors.items[swaps && i < 2 ? 1 - i : i]->shape));
  for (int i = 0; i < vectors.count; i++) {
    int axis = swaps && i < 2 ? 1 - i : i;
    ey_node_t *vector = ey_reshape(graph, vectors.items[i], EY_INDICES(shape.at[axis]));
    ey_aten_give(call,
                 ey_broadcast_to(graph, ey_along_axis(graph, vector, axis, shape.count), shape));
  }
  ey_aten_forbid_writes(call, "tensors");
  return NULL;
}

static ey_node_t *import_repeat(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  ey_indices_t repeats = ey_aten_shape(call, call->callee->parameters.items[1]);
  repeats =
      ey_indices_join(graph, ey_indices_repeat(graph, 1, ey_rank_of(x) - repeats.count), repeats);
  return ey_tile(graph, ey_unsqueeze(graph, x, ey_axis_range(0, repeats.count - ey_rank_of(x))),
                 repeats);
}

static ey_node_t *import_repeat_each(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self_with_axis(call);
  ey_index_t repeats = ey_aten_extent(graph, ey_aten_size(call, "repeats"));
  if (ey_aten_has(call, "dim"))
    return ey_repeat_each(graph, x, ey_aten_axis(call, "dim", ey_rank_of(x)), repeats);
  return ey_repeat_each(graph, ey_as_vector(graph, x), 0, repeats);
}

static ey_node_t *import_flip(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self_with_axis(call);
  return ey_reverse(graph, x,
                    ey_axis_mask(graph, ey_aten_axes(call, "dims", ey_rank_of(x)), ey_rank_of(x)));
}

static ey_node_t *roll(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t shift) {
  ey_index_t size = x->shape.at[axis];
  ey_index_t moved = ey_index_mod(graph, shift, ey_index_max(graph, size, ey_int(graph, 1)));
  ey_index_t kept = ey_index_positive_part(graph, ey_index_sub(graph, size, moved));
  ey_node_t *parts[] = {ey_slice(graph, x, axis, kept, moved),
                        ey_slice(graph, x, axis, ey_int(graph, 0), kept)};
  return ey_concatenate(graph, parts, 2, axis);
}

static ey_node_t *import_roll(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self_with_axis(call);
  ey_indices_t shifts = ey_aten_sizes(call, "shifts");
  ey_ints_t axes = ey_aten_axes(call, "dims", ey_rank_of(x));
  ey_require_count(graph, shifts.count, EY_MAX(axes.count, 1), "shifts");
  if (!axes.count)
    return ey_reshape(graph, roll(graph, ey_as_vector(graph, x), 0, shifts.at[0]), x->shape);
  for (int i = 0; i < axes.count; i++) x = roll(graph, x, (int)axes.at[i], shifts.at[i]);
  return x;
}

enum { CONSTANT, REPLICATE, REFLECT, CIRCULAR };

// The amounts come in pairs, from the last axis back.
static ey_node_t *import_pad(ey_graph_t *graph, ey_aten_call_t *call) {
  static const ey_border_t borders[] = {
      [REPLICATE] = EY_BORDER_EDGE, [REFLECT] = EY_BORDER_REFLECT, [CIRCULAR] = EY_BORDER_WRAP};
  ey_node_t *x = ey_aten_self(call);
  ey_indices_t amounts = ey_aten_sizes(call, call->callee->parameters.items[1]);
  int rank = ey_rank_of(x),
      mode = call->variant + ey_aten_choice(call, "mode", "constant|replicate|reflect|circular");
  if (amounts.count % 2 || amounts.count > 2 * rank)
    ey_fail(graph, EY_INVALID_ARGUMENT, "the padding does not fit the dimensions");
  ey_indices_t before = ey_indices_repeat(graph, 0, rank), after = before;
  for (int i = 0; i < amounts.count; i++)
    (i % 2 ? &after : &before)->at[rank - 1 - i / 2] = amounts.at[i];
  if (mode == CONSTANT)
    return ey_pad(graph, x, before, after, ey_aten_scalar_or(call, "value", x->dtype, 0));
  return ey_pad_from_border(graph, x, before, after, borders[mode]);
}

enum { LOWER, UPPER };

static ey_node_t *import_triangle(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  ey_require_rank(graph, x, 2, EY_MAX_AXES, "the matrix");
  ey_cell_t cell = ey_each_cell(graph, x->shape);
  ey_index_t edge = ey_index_add(graph, cell.row, ey_aten_size(call, "diagonal"));
  ey_expr_t is_kept = call->variant == UPPER ? ey_at_most(graph, edge, cell.column)
                                             : ey_at_most(graph, cell.column, edge);
  return ey_compute(graph, x->shape,
                    ey_select(graph, is_kept, ey_each(graph, x), ey_bits(graph, x->dtype, 0)));
}

// The variant is whether it is the inverse.
static ey_node_t *import_pixel_shuffle(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  ey_require_rank(graph, x, 3, EY_MAX_AXES, "the image");
  ey_indices_t leading = ey_indices_part(x->shape, 0, ey_rank_of(x) - 3);
  ey_index_t factor = ey_aten_size(call, call->callee->parameters.items[1]);
  x = ey_merge_axes(graph, x, 0, leading.count);
  x = (call->variant ? ey_space_to_depth : ey_depth_to_space)(graph, x, factor, true);
  return ey_reshape(graph, x, ey_indices_join(graph, leading, ey_indices_part(x->shape, 1, 4)));
}

static ey_node_t *import_channel_shuffle(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  ey_require_rank(graph, x, 2, EY_MAX_AXES, "the input");
  x = ey_split_axis(graph, x, 1, ey_aten_size(call, "groups"));
  return ey_merge_axes(graph, ey_move_axis(graph, x, 1, 2), 1, 3);
}

static ey_node_t *import_difference(ey_graph_t *graph, ey_aten_call_t *call) {
  enum { HIGHEST_ORDER = 1000 };
  ey_node_t *parts[3], *given[] = {ey_aten_optional(call, "prepend"), ey_aten_self(call),
                                   ey_aten_optional(call, "append")};
  int axis = ey_aten_axis(call, "dim", ey_rank_of(given[1])), count = 0;
  int64_t order = ey_aten_int(call, "n");
  if (order > HIGHEST_ORDER) ey_fail(graph, EY_RESOURCE_EXHAUSTED, "n is over %d", HIGHEST_ORDER);
  if (!order) return given[1];
  for (int i = 0; i < 3; i++) {
    if (!given[i]) continue;
    ey_require_rank(graph, given[i], ey_rank_of(given[1]), ey_rank_of(given[1]), "an added tensor");
    parts[count++] = ey_convert(graph, given[i], call->dtype);
  }
  ey_node_t *x = ey_concatenate(graph, parts, count, axis);
  for (int64_t i = 0; i < order; i++) {
    ey_index_t length =
        ey_index_positive_part(graph, ey_index_offset(graph, x->shape.at[axis], -1));
    x = ey_apply_onto(graph, x->dtype == EY_BOOL ? EY_OP_xor : EY_OP_sub,
                      ey_slice(graph, x, axis, ey_int(graph, 1), length),
                      ey_slice(graph, x, axis, ey_int(graph, 0), length));
  }
  return x;
}

const ey_aten_row_t ey_aten_movement_rows[] = {
    {"cat concat concatenate", "tensors dim=0", import_concatenate, EY_ATEN_PARTWISE},
    {"stack", "tensors dim=0", import_stack, EY_ATEN_PARTWISE},
    {"broadcast_tensors", "tensors", import_broadcast},
    {"meshgrid meshgrid.indexing", "tensors indexing", import_meshgrid},
    {"repeat", "self repeats", import_repeat, EY_ATEN_PARTWISE},
    {"tile", "self dims", import_repeat, EY_ATEN_PARTWISE},
    {"repeat_interleave.self_int", "self repeats dim output_size", import_repeat_each,
     EY_ATEN_PARTWISE},
    {"flip", "self dims", import_flip, EY_ATEN_PARTWISE},
    {"roll", "self shifts dims", import_roll, EY_ATEN_PARTWISE},
    {"pad", "self pad mode=constant value", import_pad, EY_ATEN_PARTWISE},
    {"constant_pad_nd", "self pad value=0", import_pad, EY_ATEN_PARTWISE},
    {"reflection_pad1d reflection_pad2d reflection_pad3d", "self padding", import_pad,
     EY_ATEN_PARTWISE, REFLECT},
    {"replication_pad1d replication_pad2d replication_pad3d", "self padding", import_pad,
     EY_ATEN_PARTWISE, REPLICATE},
    {"tril", "self diagonal=0", import_triangle, EY_ATEN_PARTWISE, LOWER},
    {"triu", "self diagonal=0", import_triangle, EY_ATEN_PARTWISE, UPPER},
    {"pixel_shuffle", "self upscale_factor", import_pixel_shuffle, EY_ATEN_PARTWISE, false},
    {"pixel_unshuffle", "self downscale_factor", import_pixel_shuffle, EY_ATEN_PARTWISE, true},
    {"channel_shuffle", "self groups", import_channel_shuffle, EY_ATEN_PARTWISE},
    {"diff", "self n=1 dim=-1 prepend append", import_difference, EY_ATEN_PARTWISE},
    {0},
};
