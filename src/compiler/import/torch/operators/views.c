// Operators whose results share the memory of their first argument.
#include "compiler/import/torch/operators/operators.h"

enum { MOST_PIECES = 1 << 16 };

static ey_node_t *reshape(ey_aten_call_t *call, ey_node_t *x, ey_indices_t shape) {
  ey_graph_t *graph = call->graph;
  int open = ey_find(&shape, ey_int(graph, -1));
  if (open >= 0) {
    ey_index_t declared = ey_aten_declared_size(call, open);
    shape.at[open] =
        declared ? declared
                 : ey_missing_size(graph, x->shape, ey_indices_pick(shape, ~ey_axis_bit(open)));
  }
  for (int i = 0; i < shape.count; i++) shape.at[i] = ey_aten_extent(graph, shape.at[i]);
  return ey_reshape(graph, x, shape);
}

static ey_indices_t wanted_shape(ey_aten_call_t *call) {
  if (ey_aten_has(call, "other")) return ey_aten_tensor(call, "other")->shape;
  return ey_aten_sizes(call, ey_aten_has(call, "shape") ? "shape" : "size");
}

static ey_node_t *import_reshape(ey_graph_t *graph, ey_aten_call_t *call) {
  (void)graph;
  return reshape(call, ey_aten_self(call), wanted_shape(call));
}

static ey_node_t *import_flatten(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self_with_axis(call);
  int rank = ey_rank_of(x);
  if (!ey_aten_has(call, "end_dim")) return ey_as_vector(graph, x);
  int first = ey_aten_axis(call, "start_dim", rank), last = ey_aten_axis(call, "end_dim", rank);
  if (first > last) ey_fail(graph, EY_INVALID_ARGUMENT, "start_dim comes after end_dim");
  return ey_merge_axes(graph, x, first, last + 1);
}

static ey_node_t *import_unflatten(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  int axis = ey_aten_axis(call, "dim", ey_rank_of(x));
  ey_indices_t shape =
      ey_indices_join(graph, ey_indices_part(x->shape, 0, axis), ey_aten_sizes(call, "sizes"));
  return reshape(call, x,
                 ey_indices_join(graph, shape, ey_indices_part(x->shape, axis + 1, ey_rank_of(x))));
}

static ey_node_t *import_split_axis(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  return ey_split_axis(graph, x, ey_aten_axis(call, "dim", ey_rank_of(x)),
                       ey_aten_size(call, "outer_length"));
}

// Which axes go was settled while tracing, even if --dim has since made another one 1.
static ey_node_t *import_squeeze(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self_with_axis(call);
  const ey_aten_type_t *type = call->declared.items;
  if (type && type->has_rank && ey_find(&type->shape, NULL) < 0)
    return reshape(call, x, type->shape);
  int rank = ey_rank_of(x);
  ey_ints_t named = ey_aten_has(call, "dim") ? ey_aten_axes(call, "dim", rank) : ey_ints_upto(rank);
  ey_axis_mask_t axes = 0;
  bool drops_all = type && type->has_rank && type->shape.count == rank - named.count;
  for (int i = 0; i < named.count; i++)
    if (drops_all || ey_is_int(x->shape.at[named.at[i]], 1)) axes |= ey_axis_bit(named.at[i]);
  return ey_squeeze(graph, x, axes);
}

static ey_node_t *import_unsqueeze(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  return ey_unsqueeze(graph, x, ey_axis_bit(ey_aten_axis(call, "dim", ey_rank_of(x) + 1)));
}

static ey_node_t *import_permute(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  int rank = ey_rank_of(x);
  ey_ints_t order = {rank};
  for (int i = 0; i < rank; i++) order.at[i] = rank - 1 - i;
  return ey_permute(graph, x, ey_aten_has(call, "dims") ? ey_aten_axes(call, "dims", rank) : order);
}

static ey_node_t *import_transpose(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self_with_axis(call);
  if (!ey_aten_has(call, "dim0")) return ey_rank_of(x) > 1 ? ey_transpose(graph, x) : x;
  int rank = ey_rank_of(x), first = ey_aten_axis(call, "dim0", rank),
      second = ey_aten_axis(call, "dim1", rank);
  ey_ints_t order = ey_ints_upto(rank);
  order.at[first] = second;
  order.at[second] = first;
  return ey_permute(graph, x, order);
}

static ey_node_t *import_move_axes(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self_with_axis(call);
  ey_ints_t order = {ey_rank_of(x)};
  ey_ints_t from = ey_aten_axes(call, "source", order.count),
            to = ey_aten_axes(call, "destination", order.count);
  ey_require_count(graph, to.count, from.count, "destinations");
  for (int i = 0, next = 0; i < order.count; i++) {
    int moved = ey_ints_find(&to, i);
    while (ey_ints_find(&from, next) >= 0) next++;
    order.at[i] = moved >= 0 ? from.at[moved] : next++;
  }
  return ey_permute(graph, x, order);
}

static ey_node_t *import_expand(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  ey_indices_t shape = wanted_shape(call);
  for (int i = 0; i < shape.count; i++) {
    int own = i - (shape.count - ey_rank_of(x));
    shape.at[i] = own >= 0 && ey_is_int(shape.at[i], -1) ? x->shape.at[own]
                                                         : ey_aten_extent(graph, shape.at[i]);
  }
  return ey_broadcast_to(graph, x, shape);
}

static ey_index_t slice_bound(ey_graph_t *graph, ey_index_t bound, ey_index_t size) {
  if (bound->low >= EY_MAX_SIZE) return size;
  return ey_index_clamp(graph, ey_index_from_start(graph, bound, size), ey_int(graph, 0), size);
}

static ey_node_t *slice_between(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t start,
                                ey_index_t end, ey_index_t step) {
  ey_index_t size = x->shape.at[axis];
  start = start ? slice_bound(graph, start, size) : ey_int(graph, 0);
  end = end ? slice_bound(graph, end, size) : size;
  ey_require_at_most(graph, ey_int(graph, 1), step, "a slice's step must be positive");
  ey_index_t span = ey_index_positive_part(graph, ey_index_sub(graph, end, start));
  step = ey_index_max(graph, step, ey_int(graph, 1));
  return ey_strided_slice(graph, x, axis, start, ey_index_ceil_div(graph, span, step), step);
}

static ey_index_t optional_size(ey_aten_call_t *call, const char *name) {
  return ey_aten_has(call, name) ? ey_aten_size(call, name) : NULL;
}

ey_node_t *ey_aten_slice(ey_aten_call_t *call, ey_node_t *x) {
  return slice_between(call->graph, x, ey_aten_axis(call, "dim", ey_rank_of(x)),
                       optional_size(call, "start"), optional_size(call, "end"),
                       ey_aten_size(call, "step"));
}

static ey_node_t *narrow(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t start,
                         ey_index_t length) {
  static const char message[] = "a position lies outside its dimension";
  length = ey_aten_extent(graph, length);
  ey_require_at_most(graph, ey_int(graph, 0), start, message);
  ey_require_at_most(graph, ey_index_add(graph, start, length), x->shape.at[axis], message);
  return ey_slice(graph, x, axis, start, length);
}

static ey_node_t *import_narrow(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  int axis = ey_aten_axis(call, "dim", ey_rank_of(x));
  ey_index_t start = ey_index_from_start(graph, ey_aten_size(call, "start"), x->shape.at[axis]);
  return narrow(graph, x, axis, start, ey_aten_size(call, "length"));
}

ey_node_t *ey_aten_select(ey_aten_call_t *call, ey_node_t *x) {
  ey_graph_t *graph = call->graph;
  int axis = ey_aten_axis(call, "dim", ey_rank_of(x));
  ey_index_t at = ey_index_from_start(graph, ey_aten_size(call, "index"), x->shape.at[axis]);
  return ey_squeeze(graph, narrow(graph, x, axis, at, ey_int(graph, 1)), ey_axis_bit(axis));
}

ey_node_t *ey_aten_diagonal(ey_aten_call_t *call, ey_node_t *x) {
  ey_graph_t *graph = call->graph;
  int rank = ey_rank_of(x);
  ey_ints_t pair = EY_INTS(ey_aten_axis(call, "dim1", rank), ey_aten_axis(call, "dim2", rank));
  ey_axis_mask_t others = ~ey_axis_mask(graph, pair, rank);
  int64_t offset = ey_aten_int(call, "offset"), skipped[] = {EY_MAX(-offset, 0), EY_MAX(offset, 0)};
  ey_index_t length =
      ey_index_min(graph, ey_index_offset(graph, x->shape.at[pair.at[0]], -skipped[0]),
                   ey_index_offset(graph, x->shape.at[pair.at[1]], -skipped[1]));
  ey_indices_t shape = ey_indices_pick(x->shape, others), position = {rank};
  ey_append(graph, &shape, ey_index_positive_part(graph, length));
  ey_indices_t axes = ey_axes(graph, shape);
  for (int i = 0, next = 0; i < rank; i++) {
    int side = ey_ints_find(&pair, i);
    position.at[i] =
        side < 0 ? axes.at[next++] : ey_index_offset(graph, axes.at[rank - 2], skipped[side]);
  }
  return ey_compute(graph, shape, ey_load(graph, x, position));
}

enum { SLICE, SELECT, DIAGONAL };

static ey_node_t *import_part(ey_graph_t *graph, ey_aten_call_t *call) {
  (void)graph;
  ey_node_t *x = ey_aten_self(call);
  return call->variant == SLICE    ? ey_aten_slice(call, x)
         : call->variant == SELECT ? ey_aten_select(call, x)
                                   : ey_aten_diagonal(call, x);
}

// The number of pieces was fixed while tracing.
static int piece_count(ey_aten_call_t *call, ey_index_t count) {
  ey_graph_t *graph = call->graph;
  if (call->declared.count)
    count = ey_require_equal(graph, count, ey_int(graph, call->declared.count),
                             "the number of pieces is not the one that was traced");
  int64_t known = ey_static_size(graph, count, "the number of pieces");
  if (known > MOST_PIECES)
    ey_fail(graph, EY_RESOURCE_EXHAUSTED, "a tensor is split into over %d pieces", MOST_PIECES);
  return (int)known;
}

static ey_node_t *import_split(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  int axis = ey_aten_axis(call, "dim", ey_rank_of(x));
  ey_index_t size = x->shape.at[axis], one = ey_int(graph, 1),
             chunks = optional_size(call, "chunks");
  if (chunks) ey_require_at_most(graph, one, chunks, "there must be a chunk");
  ey_index_t length = chunks ? ey_index_ceil_div(graph, size, ey_index_max(graph, chunks, one))
                             : ey_aten_size(call, "split_size");
  length = ey_index_max(graph, length, one);
  ey_index_t pieces = ey_index_max(graph, ey_index_ceil_div(graph, size, length), one);
  int count = piece_count(call, chunks && ey_is_int(size, 0) ? chunks : pieces);
  for (int i = 0; i < count; i++) {
    ey_index_t start = ey_index_scale(graph, length, i);
    ey_aten_give(call,
                 slice_between(graph, x, axis, start, ey_index_add(graph, start, length), one));
  }
  return NULL;
}

static ey_node_t *import_split_with_sizes(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  int axis = ey_aten_axis(call, "dim", ey_rank_of(x));
  ey_aten_values_t sizes = ey_aten_list(call, "split_sizes");
  ey_index_t start = ey_int(graph, 0);
  for (int i = 0; i < sizes.count; i++) {
    ey_index_t length = ey_aten_size_of(graph, sizes.items[i]);
    ey_aten_give(call, narrow(graph, x, axis, start, length));
    start = ey_index_add(graph, start, length);
  }
  ey_require_equal(graph, start, x->shape.at[axis], "the pieces do not add up to the dimension");
  return NULL;
}

static ey_node_t *import_split_at(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  int axis = ey_aten_axis(call, "dim", ey_rank_of(x));
  ey_aten_values_t cuts = ey_aten_list(call, "indices");
  ey_index_t sections = optional_size(call, "sections"), size = x->shape.at[axis], start = NULL;
  int count = sections ? piece_count(call, sections) : cuts.count + 1;
  for (int i = 1; i <= count; i++) {
    ey_index_t end = i < count && !sections ? ey_aten_size_of(graph, cuts.items[i - 1]) : NULL;
    if (sections)  // the first few are one longer
      end = ey_index_add(
          graph, ey_index_scale(graph, ey_index_div(graph, size, ey_int(graph, count)), i),
          ey_index_min(graph, ey_index_mod(graph, size, ey_int(graph, count)), ey_int(graph, i)));
    ey_aten_give(call, slice_between(graph, x, axis, start, end, ey_int(graph, 1)));
    start = end;
  }
  return NULL;
}

static ey_node_t *import_unbind(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  int axis = ey_aten_axis(call, "dim", ey_rank_of(x)), count = piece_count(call, x->shape.at[axis]);
  for (int i = 0; i < count; i++) ey_aten_give(call, ey_take(graph, x, axis, ey_int(graph, i)));
  return NULL;
}

static ey_node_t *import_unfold(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self_with_axis(call);
  ey_node_t *y = ey_unfold(graph, x, ey_aten_axis(call, "dimension", ey_rank_of(x)),
                           ey_aten_extent(graph, ey_aten_size(call, "size")),
                           EY_MAX(ey_aten_int(call, "step"), 1));
  return ey_rank_of(ey_aten_self(call)) ? y : ey_take(graph, y, 0, ey_int(graph, 0));
}

// All the elements of the first argument's memory, in PyTorch's order. The view is then of that.
static ey_node_t *whole_memory(ey_graph_t *graph, ey_aten_call_t *call) {
  call->arguments[0] = ey_aten_owner(ey_aten_value(call, "self"));
  ey_node_t *x = ey_aten_self(call);
  const ey_aten_layout_t *layout = call->arguments[0]->layout;
  ey_aten_layout_t sorted = {{ey_rank_of(x)}, {ey_rank_of(x)}};
  ey_ints_t order = {ey_rank_of(x)};
  for (int i = 0; layout && i < order.count; i++) {
    int place = 0;
    for (int j = 0; j < order.count; j++)
      place += layout->strides.at[j] > layout->strides.at[i] ||
               (layout->strides.at[j] == layout->strides.at[i] && j < i);
    order.at[place] = i;
    sorted.sizes.at[place] = layout->sizes.at[i];
    sorted.strides.at[place] = layout->strides.at[i];
  }
  if (!layout || layout->offset != ey_int(graph, 0) || !ey_aten_is_contiguous(&sorted))
    ey_fail(graph, EY_UNIMPLEMENTED,
            "it reads memory that the program does not describe; pass a contiguous copy");
  return ey_merge_axes(graph, ey_permute(graph, x, order), 0, order.count);
}

static ey_index_t declared_offset(ey_graph_t *graph, const ey_aten_call_t *call) {
  const ey_aten_layout_t *layout = call->declared.count ? call->declared.items->layout : NULL;
  if (!layout || !layout->offset)
    ey_fail(graph, EY_UNIMPLEMENTED, "the offset in memory is not known");
  return layout->offset;
}

static ey_node_t *import_as_strided(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *memory = whole_memory(graph, call);
  ey_index_t offset = optional_size(call, "storage_offset");
  return ey_aten_strided(graph, memory, ey_aten_shape(call, "size"), ey_aten_shape(call, "stride"),
                         offset ? offset : declared_offset(graph, call));
}

static ey_node_t *import_resize(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *memory = whole_memory(graph, call);
  ey_index_t offset = declared_offset(graph, call);
  if (!ey_aten_is_contiguous(call->declared.items->layout))
    ey_fail(graph, EY_UNIMPLEMENTED, "only a contiguous result is supported");
  ey_indices_t shape = ey_aten_shape(call, "size");
  ey_index_t count = ey_product(graph, shape);
  memory = ey_pad_to(graph, memory, 0, ey_index_add(graph, offset, count), NULL);
  return ey_reshape(graph, narrow(graph, memory, 0, offset, count), shape);
}

enum { VIEW = EY_ATEN_VIEW | EY_ATEN_PARTWISE, RESHAPE = EY_ATEN_RESHAPE | EY_ATEN_PARTWISE };

const ey_aten_row_t ey_aten_views_rows[] = {
    {"view _unsafe_view", "self size", import_reshape, VIEW},
    {"view_as", "self other", import_reshape, VIEW},
    {"reshape", "self shape", import_reshape, RESHAPE},
    {"_reshape_alias", "self size", import_reshape, VIEW},
    {"reshape_as", "self other", import_reshape, RESHAPE},
    {"flatten.using_ints", "self start_dim=0 end_dim=-1", import_flatten, RESHAPE},
    {"prims::collapse", "self start_dim end_dim", import_flatten, VIEW},
    {"prims::split_dim", "self dim outer_length", import_split_axis, VIEW},
    {"ravel", "self", import_flatten, RESHAPE},
    {"unflatten.int", "self dim sizes", import_unflatten, VIEW},
    {"squeeze", "self", import_squeeze, VIEW},
    {"squeeze.dim squeeze.dims prims::squeeze", "self dim", import_squeeze, VIEW},
    {"unsqueeze", "self dim", import_unsqueeze, VIEW},
    {"permute", "self dims", import_permute, VIEW},
    {"t numpy_T", "self", import_permute, VIEW},
    {"transpose.int swapdims swapaxes", "self dim0 dim1", import_transpose, VIEW},
    {"mT", "self", import_transpose, VIEW},
    {"movedim.int movedim.intlist moveaxis.int moveaxis.intlist", "self source destination",
     import_move_axes, VIEW},
    {"expand broadcast_to", "self size", import_expand, VIEW},
    {"expand_as", "self other", import_expand, VIEW},
    {"slice.Tensor", "self dim=0 start end step=1", import_part, VIEW, SLICE},
    {"select.int", "self dim index", import_part, VIEW, SELECT},
    {"diagonal", "self offset=0 dim1=0 dim2=1", import_part, VIEW, DIAGONAL},
    {"narrow", "self dim start length", import_narrow, VIEW},
    {"split.Tensor unsafe_split.Tensor", "self split_size dim=0", import_split, VIEW},
    {"chunk unsafe_chunk", "self chunks dim=0", import_split, VIEW},
    {"split_with_sizes unsafe_split_with_sizes split.sizes", "self split_sizes dim=0",
     import_split_with_sizes, VIEW},
    {"tensor_split.sections", "self sections dim=0", import_split_at, VIEW},
    {"tensor_split.indices", "self indices dim=0", import_split_at, VIEW},
    {"unbind.int", "self dim=0", import_unbind, VIEW},
    {"unfold", "self dimension size step", import_unfold, VIEW},
    {"as_strided", "self size stride storage_offset", import_as_strided, VIEW},
    {"resize", "self size", import_resize, VIEW},
    {0},
};
