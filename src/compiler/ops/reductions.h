// Reductions along axes, running reductions, softmax and normalisation.
//
// A reduced axis stays, with size 1, so that the result broadcasts against the operand. ey_squeeze
// drops it.
#pragma once

#include "compiler/ops/views.h"

// `op` is one that ey_reduce takes.
ey_node_t *ey_reduce_along(ey_graph_t *graph, ey_op_t op, ey_node_t *x, ey_axis_mask_t axes);
// In ey_working_dtype.
ey_node_t *ey_mean_along(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes);
// The i64 position of the first or last extreme, where `op` is min or max. A NaN wins.
ey_node_t *ey_find_extreme(ey_graph_t *graph, ey_op_t op, ey_node_t *x, int axis, bool takes_last);
// The same for one row: the position along `axis` at which `element` is `extreme`, or a NaN.
ey_expr_t ey_position_of_extreme(ey_graph_t *graph, ey_index_t axis, ey_expr_t element,
                                 ey_expr_t extreme, bool takes_last);
// For a scan that sums exponentials, and gives the logarithm of each sum.
#define EY_SCAN_LOG_SUM_EXP EY_OP_COUNT
// Each element combined with all before it along `axis`, in linear time.
ey_node_t *ey_scan_along(ey_graph_t *graph, ey_op_t op, ey_node_t *x, int axis);
// The same in place of `initial`. The terms after the first are those of `terms`, unless it is
// NULL.
ey_node_t *ey_scan_onto(ey_graph_t *graph, ey_op_t op, ey_node_t *initial, ey_node_t *terms,
                        int axis);
// How a scan combines two values. It is associative, so a schedule may group them as it likes.
ey_expr_t ey_scan_step(ey_graph_t *graph, ey_op_t op, ey_expr_t so_far, ey_expr_t next);
// For each of some integers, the sum of those before it.
ey_node_t *ey_sum_before(ey_graph_t *graph, ey_node_t *counts, int axis);

// The softmax of f32 or f64 values, whose maxima along `axes` the caller already has.
ey_node_t *ey_softmax_below(ey_graph_t *graph, ey_node_t *x, ey_node_t *largest,
                            ey_axis_mask_t axes);
// These three give ey_working_dtype.
ey_node_t *ey_softmax(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes);
ey_node_t *ey_log_softmax(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes);
ey_node_t *ey_log_sum_exp(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes);
// The logarithm of each element. If they are sums of exponentials, as in a log-softmax that is
// written out, the small terms are kept beside a term of exp(0).
ey_node_t *ey_logarithm(ey_graph_t *graph, ey_node_t *x);

// All in ey_working_dtype, and before any scale or bias.
typedef struct {
  ey_node_t *result;
  ey_node_t *mean;      // NULL if the operand was not centred
  ey_node_t *variance;  // or the mean square
  ey_node_t *inverse_deviation;
} ey_normalised_t;

// (x - mean) / sqrt(variance + epsilon).
ey_normalised_t ey_standardise(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes,
                               double epsilon);
// x / sqrt(mean(x * x) + epsilon).
ey_normalised_t ey_normalise_by_rms(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes,
                                    double epsilon);
