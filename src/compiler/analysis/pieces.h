// Cuts a node where a concatenation changes from one source to the next, so that no loop has to
// choose between them. Neighbours that differ only in their source share one nest, and so its code.
#pragma once

#include "compiler/analysis/nest.h"

#define EY_MAX_PIECES 256

typedef struct {
  ey_index_t axis;
  ey_expr_t choice;                // the outermost select
  int count;                       // 0 if the node is not cut
  ey_index_t ends[EY_MAX_PIECES];  // in order
} ey_cuts_t;

ey_cuts_t ey_cuts_of_node(ey_graph_t *graph, const ey_node_t *node);
static inline ey_index_t ey_start_of_piece(ey_graph_t *graph, const ey_cuts_t *cuts, int piece) {
  return piece ? cuts->ends[piece - 1] : ey_int(graph, 0);
}
static inline ey_index_t ey_length_of_piece(ey_graph_t *graph, const ey_cuts_t *cuts, int piece) {
  return ey_index_sub(graph, cuts->ends[piece], ey_start_of_piece(graph, cuts, piece));
}

typedef struct {
  ey_nest_t nest;
  // If it is shared, the nest reads `stand_in` for the source whose place in the list is `number`.
  ey_nodes_t sources;
  ey_node_t *stand_in;
  ey_index_t number;  // an axis
} ey_piece_t;

typedef EY_LIST(ey_piece_t) ey_pieces_t;

// Unless `may_share`, each piece has a nest of its own.
ey_pieces_t ey_pieces_of_node(ey_graph_t *graph, ey_node_t *node, bool may_share);
