// Register tiles for a few rows times a matrix that lies along K, such as some queries against a
// table of embeddings. So few rows do not repay transposing the matrix into panels. Each result is
// a dot product instead, spread over the lanes, and a tile shares what it loads among several:
//
//   for each 3 columns:                          with AVX2 and 4 rows
//     for each vector of k:  sums[row, column] += lhs[row, k] * matrix[column, k]
//     add up the lanes of each sum
#pragma once

#include "compiler/schedule/cpu/tiling.h"

// The axes along which a contraction's matrix, its operand of the last axis, does not vary.
ey_indices_t ey_rows_sharing_matrix(ey_graph_t *graph, const ey_nest_t *nest);
// The most rows for which dot products of `sum`'s length beat packing the matrix.
int64_t ey_most_dot_rows(const ey_cpu_t *cpu, ey_expr_t sum);
// Whether the nest is one contraction, with more than one row but known to have few.
bool ey_suits_dot_tiles(ey_graph_t *graph, const ey_cpu_t *cpu, const ey_nest_t *nest);
// Chooses the rows, the batch and the tile of such a nest, and vectorises its sum.
void ey_plan_dot_tile(ey_tiling_t *tiling, const ey_nest_t *nest);
