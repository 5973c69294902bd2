// The GPU's own algorithms for composites. Each gives the tensor that takes the composite's place,
// or NULL if the sizes do not suit it.
#pragma once

#include "compiler/schedule/gpu/workgroups.h"

ey_node_t *ey_spread_key_sort(ey_graph_t *graph, const ey_gpu_t *gpu, const ey_node_t *composite);
ey_node_t *ey_spread_comparator_sort(ey_graph_t *graph, const ey_gpu_t *gpu,
                                     const ey_node_t *composite);
ey_node_t *ey_spread_suppression(ey_graph_t *graph, const ey_gpu_t *gpu,
                                 const ey_node_t *composite);
ey_node_t *ey_spread_fourier(ey_graph_t *graph, const ey_gpu_t *gpu, const ey_node_t *composite);
ey_node_t *ey_spread_determinant(ey_graph_t *graph, const ey_gpu_t *gpu,
                                 const ey_node_t *composite);
