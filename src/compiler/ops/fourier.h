// The discrete Fourier transform, in O(n log n) at any length, static or not.
#pragma once

#include "compiler/ops/contraction.h"
#include "compiler/ops/matrices.h"

// Transforms the last axis. The inverse divides by the length. The result has both parts.
ey_complex_t ey_fourier_transform(ey_graph_t *graph, ey_complex_t x, bool is_inverse);
// The first `bins` of the same, as [..., bins, 2] with the real part first.
ey_node_t *ey_interleaved_spectrum(ey_graph_t *graph, ey_complex_t x, bool is_inverse,
                                   ey_index_t bins);
// The whole spectrum, of `length` bins, of a real signal whose first bins are on the last axis.
ey_complex_t ey_mirror_spectrum(ey_graph_t *graph, ey_complex_t half, ey_index_t length);
