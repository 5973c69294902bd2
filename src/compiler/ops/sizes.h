// Small tools for shapes, axis numbers and sizes that the whole operator library uses.
//
// The library builds tensor operators out of the graph's primitives, for every importer. Axis
// numbers are never negative here, and a set of axes is a mask with bit 0 for the outermost. Sizes
// that must agree are required to, now or at run time; valid axis numbers are the caller's job.
#pragma once

#include "compiler/graph/graph.h"

// Axis numbers, labels, strides and the like. A zeroed one is empty.
typedef struct {
  int count;
  int64_t at[2 * EY_MAX_AXES];
} ey_ints_t;

#define EY_INTS(...) \
  ((ey_ints_t){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define EY_INDICES(...) \
  ((ey_indices_t){(int)(sizeof((ey_index_t[]){__VA_ARGS__}) / sizeof(ey_index_t)), {__VA_ARGS__}})
#define EY_NO_INDICES ((ey_indices_t){0})

typedef uint32_t ey_axis_mask_t;

static inline int ey_rank_of(const ey_node_t *node) { return node->shape.count; }
static inline ey_axis_mask_t ey_axis_bit(int64_t axis) { return 1u << axis; }
// The axes from `first` up to but not including `end`.
static inline ey_axis_mask_t ey_axis_range(int first, int end) {
  return ey_axis_bit(end) - ey_axis_bit(first);
}
static inline bool ey_mask_has(ey_axis_mask_t mask, int axis) { return mask >> axis & 1; }

// The narrowest type for positions along an axis of this size. A vector holds twice as many i32.
static inline ey_dtype_t ey_position_dtype(ey_index_t size) {
  return size->high < INT32_MAX ? EY_I32 : EY_I64;
}

void ey_ints_append(ey_graph_t *graph, ey_ints_t *list, int64_t value);
// The position of `value` in `list`, or -1.
int ey_ints_find(const ey_ints_t *list, int64_t value);
// 0, 1, ... count - 1.
ey_ints_t ey_ints_upto(int count);

// Pieces of shapes and positions. None changes its argument.
ey_indices_t ey_indices_part(ey_indices_t list, int first, int end);
ey_indices_t ey_indices_join(ey_graph_t *graph, ey_indices_t first, ey_indices_t second);
ey_indices_t ey_indices_with(ey_indices_t list, int position, ey_index_t value);
ey_indices_t ey_indices_insert(ey_graph_t *graph, ey_indices_t list, int position,
                               ey_index_t value);
ey_indices_t ey_indices_pick(ey_indices_t list, ey_axis_mask_t positions);
ey_indices_t ey_indices_repeat(ey_graph_t *graph, int64_t value, int count);

// 1 if the index is negative, or zero, and otherwise 0. Multiplying by these selects among sizes.
ey_index_t ey_index_is_negative(ey_graph_t *graph, ey_index_t index);
ey_index_t ey_index_is_zero(ey_graph_t *graph, ey_index_t index);
// The same for x <= y.
ey_index_t ey_flag_at_most(ey_graph_t *graph, ey_index_t x, int64_t y);
ey_index_t ey_index_clamp(ey_graph_t *graph, ey_index_t index, ey_index_t low, ey_index_t high);
ey_index_t ey_index_positive_part(ey_graph_t *graph, ey_index_t index);
// A position that counts from the end if it is negative, as one that counts from the start.
ey_index_t ey_index_from_start(ey_graph_t *graph, ey_index_t position, ey_index_t size);
// An integer as a position along an axis of this size, clamped to lie within it.
ey_index_t ey_position_within(ey_graph_t *graph, ey_expr_t value, ey_index_t size);
// An equal size, without the clamps that matter only when some symbol is 0 and then cancel out.
// Slices leave these behind, and sizes that look different cannot be known to agree.
ey_index_t ey_tidy_size(ey_graph_t *graph, ey_index_t size);
// The integer `value`, which uses no axis, as a size. It is read back at run time if need be.
ey_index_t ey_size_from(ey_graph_t *graph, ey_expr_t value, int64_t low, int64_t high);
// The least k for which `size` is at most 2 to the k.
ey_index_t ey_ceil_log2(ey_graph_t *graph, ey_index_t size);
// The same as an int64 value, which needs no reading back.
ey_expr_t ey_ceil_log2_value(ey_graph_t *graph, ey_index_t size);
// `size / parts`, which is required to be exact.
ey_index_t ey_exact_quotient(ey_graph_t *graph, ey_index_t size, ey_index_t parts,
                             const char *message);
// The value of a size that must be known while compiling. `what` names it in the error.
int64_t ey_static_size(ey_graph_t *graph, ey_index_t size, const char *what);
// Fails unless the tensor, which `what` names, has from `least` to `most` dimensions.
void ey_require_rank(ey_graph_t *graph, const ey_node_t *node, int least, int most,
                     const char *what);
void ey_require_shape(ey_graph_t *graph, const ey_node_t *node, ey_indices_t shape,
                      const char *what);
// Fails unless there are as many of `what`, a plural, as are wanted.
void ey_require_count(ey_graph_t *graph, int count, int64_t wanted, const char *what);
// Checks an axis number, of which a negative one counts from the end.
int ey_wrap_axis(ey_graph_t *graph, int64_t axis, int rank);
// Checks that the numbers are distinct axes of a tensor of this rank.
ey_axis_mask_t ey_axis_mask(ey_graph_t *graph, ey_ints_t axes, int rank);
