// Making tensors, and combining them element by element with NumPy's broadcasting.
//
// Any formula becomes a tensor operator by `ey_compute(graph, x->shape, f(ey_each(graph, x)))`.
#pragma once

#include "compiler/ops/formulas.h"

ey_node_t *ey_zeros(ey_graph_t *graph, ey_dtype_t dtype, ey_indices_t shape);
// A tensor of rank 0.
ey_node_t *ey_scalar(ey_graph_t *graph, ey_expr_t value);
// Each element is its own position along `axis`.
ey_node_t *ey_iota(ey_graph_t *graph, ey_dtype_t dtype, ey_indices_t shape, int axis);
// A vector of `count` expressions of one type that use no axis.
ey_node_t *ey_vector_of(ey_graph_t *graph, ey_dtype_t dtype, const ey_expr_t *values, int count);
// The sizes as an i64 vector, from which ey_size_at recovers them.
ey_node_t *ey_sizes_tensor(ey_graph_t *graph, ey_indices_t sizes);
// The value of a tensor that is required to have one element.
ey_expr_t ey_only_element(ey_graph_t *graph, ey_node_t *x);
// Whether the tensor is known to have one element.
bool ey_is_single(const ey_node_t *x);

// The element of `x` in the body of a node of the same shape.
ey_expr_t ey_each(ey_graph_t *graph, ey_node_t *x);
// The shape to which two shapes broadcast.
ey_indices_t ey_broadcast_shapes(ey_graph_t *graph, ey_indices_t first, ey_indices_t second);
// Where `position` in `shape` falls in `from`, which is required to broadcast to `shape`.
ey_indices_t ey_broadcast_position(ey_graph_t *graph, ey_indices_t from, ey_indices_t shape,
                                   ey_indices_t position);
// The element of `x`, broadcast, in the body of a node of this shape.
ey_expr_t ey_each_in(ey_graph_t *graph, ey_node_t *x, ey_indices_t shape);
ey_node_t *ey_broadcast_to(ey_graph_t *graph, ey_node_t *x, ey_indices_t shape);

ey_node_t *ey_convert(ey_graph_t *graph, ey_node_t *x, ey_dtype_t dtype);
// Converts narrow floats to f32, and leaves other types alone.
ey_node_t *ey_widened(ey_graph_t *graph, ey_node_t *x);
ey_node_t *ey_scaled(ey_graph_t *graph, ey_node_t *x, double factor);
ey_node_t *ey_apply(ey_graph_t *graph, ey_expr_t (*formula)(ey_graph_t *graph, ey_expr_t x),
                    ey_node_t *x);
ey_node_t *ey_apply_unary(ey_graph_t *graph, ey_op_t op, ey_node_t *x);
// Broadcasts both operands.
ey_node_t *ey_apply_binary(ey_graph_t *graph, ey_op_t op, ey_node_t *x, ey_node_t *y);
// Broadcasts and converts `y` to suit `x`, as for a bias or a scale. NULL gives back `x`.
ey_node_t *ey_apply_onto(ey_graph_t *graph, ey_op_t op, ey_node_t *x, ey_node_t *y);
// x * scale + shift, each applied in that way.
ey_node_t *ey_scale_and_shift(ey_graph_t *graph, ey_node_t *x, ey_node_t *scale, ey_node_t *shift);
ey_node_t *ey_where(ey_graph_t *graph, ey_node_t *condition, ey_node_t *then, ey_node_t *otherwise);
