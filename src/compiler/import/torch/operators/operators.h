// What the families of operators share.
#pragma once

#include <math.h>
#include <string.h>

#include "compiler/import/torch/call.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/windows.h"

#define EY_ATEN_FAMILY(name) extern const ey_aten_row_t ey_aten_##name##_rows[];
#include "compiler/import/torch/operators/families.def"
#undef EY_ATEN_FAMILY

// elementwise.c. Applies the row's own function, or else `formula`, to each element.
ey_node_t *ey_aten_map(ey_aten_call_t *call, ey_aten_formula_t formula);
// The type in which two tensors or numbers are compared.
ey_dtype_t ey_aten_promoted_dtype(const ey_aten_value_t *x, const ey_aten_value_t *y);

// views.c. The call's slice, selection or diagonal of `x`.
ey_node_t *ey_aten_slice(ey_aten_call_t *call, ey_node_t *x);
ey_node_t *ey_aten_select(ey_aten_call_t *call, ey_node_t *x);
ey_node_t *ey_aten_diagonal(ey_aten_call_t *call, ey_node_t *x);

// movement.c. The argument "tensors", which is not empty, in the result's type.
ey_nodes_t ey_aten_tensors(ey_aten_call_t *call);

// gathers.c
// An argument of positions, among which a negative one is an error and does not count from the end.
ey_node_t *ey_aten_positions(ey_aten_call_t *call, const char *name);
// What `x[indices]` selects.
typedef struct {
  ey_indices_t shape;
  ey_axis_mask_t indexed;  // the axes of `shape` along which the index tensors run
  ey_indices_t source;     // the position in `x`, in terms of ey_axes(shape)
} ey_aten_selection_t;
ey_aten_selection_t ey_aten_selection(ey_aten_call_t *call, ey_node_t *x);

// matrices.c. x weights' + bias, in the type of the sum. The bias may be NULL.
ey_node_t *ey_aten_linear(ey_graph_t *graph, ey_node_t *x, ey_node_t *weights, ey_node_t *bias);

// reductions.c. The norm of this order, in ey_working_dtype.
ey_node_t *ey_aten_norm(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes, double order);

// windows.c. A window with the call's stride, padding and dilation.
ey_window_t ey_aten_window(ey_aten_call_t *call, ey_indices_t sizes);
