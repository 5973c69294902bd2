// Operators that only move elements. Fusion turns them into index arithmetic in their readers.
#pragma once

#include "compiler/ops/elementwise.h"

// The element counts are required to be equal.
ey_node_t *ey_reshape(ey_graph_t *graph, ey_node_t *x, ey_indices_t shape);
// The size that, beside the sizes `known`, gives as many elements as `shape` has.
ey_index_t ey_missing_size(ey_graph_t *graph, ey_indices_t shape, ey_indices_t known);
// Merges the axes from `first` up to `end` into one.
ey_node_t *ey_merge_axes(ey_graph_t *graph, ey_node_t *x, int first, int end);
ey_node_t *ey_as_vector(ey_graph_t *graph, ey_node_t *x);
// Splits an axis in two, of which the outer has `count` elements.
ey_node_t *ey_split_axis(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t count);
// The same, where the inner has `size` elements.
ey_node_t *ey_split_off(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t size);
// Drops axes, which are required to have size 1.
ey_node_t *ey_squeeze(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes);
// Adds axes of size 1. The mask counts the result's axes.
ey_node_t *ey_unsqueeze(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes);
// Appends axes of size 1, so that the first axis of `x` broadcasts against `axis` of `rank` axes.
ey_node_t *ey_along_axis(ey_graph_t *graph, ey_node_t *x, int axis, int rank);

// Adds a vector along axis 1. NULL gives back `x`.
ey_node_t *ey_add_channel_bias(ey_graph_t *graph, ey_node_t *x, ey_node_t *bias);
// Axis i of the result is axis `order.at[i]` of `x`. Fails unless that is a permutation.
ey_node_t *ey_permute(ey_graph_t *graph, ey_node_t *x, ey_ints_t order);
ey_node_t *ey_move_axis(ey_graph_t *graph, ey_node_t *x, int from, int to);
// Swaps the last two axes.
ey_node_t *ey_transpose(ey_graph_t *graph, ey_node_t *x);
ey_node_t *ey_reverse(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes);

// `count` elements along `axis`, which the caller keeps in bounds. `start` may read data.
ey_node_t *ey_slice(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t start, ey_index_t count);
ey_node_t *ey_strided_slice(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t start,
                            ey_index_t count, ey_index_t step);
// One position along `axis`, which is dropped.
ey_node_t *ey_take(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t position);
ey_node_t *ey_concatenate(ey_graph_t *graph, ey_node_t *const *parts, int count, int axis);
// Concatenates along a new axis.
ey_node_t *ey_stack(ey_graph_t *graph, ey_node_t *const *parts, int count, int axis);
// Repeats the whole of `x` along each axis.
ey_node_t *ey_tile(ey_graph_t *graph, ey_node_t *x, ey_indices_t repeats);
// Repeats each element along one axis: a a b b.
ey_node_t *ey_repeat_each(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t repeats);

// Negative padding crops. A `fill` of NULL is zero.
ey_node_t *ey_pad(ey_graph_t *graph, ey_node_t *x, ey_indices_t before, ey_indices_t after,
                  ey_expr_t fill);
// Pads or crops the end of one axis to `size`.
ey_node_t *ey_pad_to(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t size, ey_expr_t fill);
// Spaces the elements along `axis` `step` apart, with `fill` between them.
ey_node_t *ey_dilate(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t step, ey_expr_t fill);

typedef enum { EY_BORDER_EDGE, EY_BORDER_REFLECT, EY_BORDER_WRAP } ey_border_t;
// Pads with the tensor's own elements. Reflection does not repeat the edge.
ey_node_t *ey_pad_from_border(ey_graph_t *graph, ey_node_t *x, ey_indices_t before,
                              ey_indices_t after, ey_border_t border);

// Between [images, channels, rows, columns] and an image `block` times as large each way, with
// fewer channels. With `is_block_inner` the pixels of a block are neighbouring channels, and
// otherwise each has a run of them.
ey_node_t *ey_depth_to_space(ey_graph_t *graph, ey_node_t *x, ey_index_t block,
                             bool is_block_inner);
ey_node_t *ey_space_to_depth(ey_graph_t *graph, ey_node_t *x, ey_index_t block,
                             bool is_block_inner);
// Windows of `size` elements, `step` apart. `axis` counts them, and a new last axis runs within
// each.
ey_node_t *ey_unfold(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t size, int64_t step);

static inline int ey_value_bits(ey_dtype_t dtype) {
  return dtype == EY_BOOL ? 1 : ey_dtype_bits(dtype);
}

// The same bits as a vector of another type, with the lowest first. Bools are single bits.
ey_node_t *ey_reinterpret(ey_graph_t *graph, ey_node_t *x, ey_dtype_t dtype);
