// Complex tensors. The graph has none, so each is two tensors: its real and its imaginary part.
// Stored or passed, it is one tensor with a last axis of 2.
#pragma once

#include "compiler/ops/complex.h"
#include "compiler/ops/views.h"

// Two tensors of one shape and type. A NULL imaginary part is zero.
typedef struct {
  ey_node_t *real, *imaginary;
} ey_complex_t;

static inline ey_dtype_t ey_part_dtype(ey_dtype_t dtype) {
  return dtype == EY_C64 ? EY_F32 : dtype == EY_C128 ? EY_F64 : dtype;
}

static inline ey_dtype_t ey_dtype_of_parts(ey_complex_t x) {
  return !x.imaginary ? x.real->dtype : x.real->dtype == EY_F64 ? EY_C128 : EY_C64;
}

// These three leave what is not complex as it is.
ey_type_t ey_interleaved_type(ey_graph_t *graph, ey_dtype_t dtype, ey_indices_t shape);
ey_node_t *ey_interleave(ey_graph_t *graph, ey_complex_t x);
ey_complex_t ey_separate(ey_graph_t *graph, ey_node_t *stored, bool is_complex);

ey_complex_t ey_compute_complex(ey_graph_t *graph, ey_indices_t shape, ey_number_t body);
ey_complex_t ey_move_complex_axis(ey_graph_t *graph, ey_complex_t x, int from, int to);
// The first length / 2 + 1 elements of the last axis: the bins that a real signal's spectrum needs.
ey_complex_t ey_half_spectrum(ey_graph_t *graph, ey_complex_t x);
