// The schedule for a concatenation of many tensors. Each has workgroups of its own, so that a
// thread chooses its source once, and not for every element.
#include "compiler/analysis/pieces.h"

#include "compiler/ops/sizes.h"
#include "compiler/schedule/gpu/distribution.h"

#define MIN_PIECES 6
#define WORKGROUP 256

typedef struct {
  ey_distribution_t distribution;
  ey_index_t first, count;  // of its workgroups
} piece_t;

typedef struct {
  ey_threads_t *threads;
  piece_t *pieces;
  int count;
  // Equal pieces take turns, so that what is written at one time lies together in the result.
  bool take_turns;
  ey_index_t workgroup;
} pieces_t;

// Finds the workgroup's piece, among those from `first` up to `end`, by bisection.
static void emit_pieces(const pieces_t *all, int first, int end) {
  ey_threads_t *threads = all->threads;
  ey_graph_t *graph = threads->graph;
  ey_index_t count = ey_int(graph, all->count);
  if (end - first == 1) {
    const piece_t *piece = &all->pieces[first];
    ey_index_t round = all->take_turns ? ey_index_div(graph, all->workgroup, count)
                                       : ey_index_sub(graph, all->workgroup, piece->first);
    ey_emit_distribution(threads, &piece->distribution, ey_name_index(threads, round, piece->count),
                         NULL);
    return;
  }
  int middle = (first + end) / 2;
  ey_emit_if(threads, all->take_turns
                          ? ey_within(graph, ey_index_mod(graph, all->workgroup, count),
                                      ey_int(graph, middle))
                          : ey_within(graph, all->workgroup, all->pieces[middle].first));
  emit_pieces(all, first, middle);
  ey_k_else(threads->kernel);
  emit_pieces(all, middle, end);
  ey_k_end(threads->kernel);
}

bool ey_schedule_pieces(ey_threads_t *threads, ey_node_t *node) {
  ey_graph_t *graph = threads->graph;
  if (ey_cuts_of_node(graph, node).count < MIN_PIECES) return false;
  ey_pieces_t nests = ey_pieces_of_node(graph, node, false);
  pieces_t all = {threads, EY_NEW_ARRAY(graph->arena, piece_t, nests.count), nests.count, true};
  double wanted = (double)threads->gpu->compute_units * threads->gpu->tuning.busy_threads;
  ey_index_t total = ey_int(graph, 0);
  for (int i = 0; i < all.count; i++) {
    ey_distribution_t distribution =
        ey_plan_distribution(threads, nests.items[i].nest, WORKGROUP, wanted / all.count);
    all.pieces[i] =
        (piece_t){distribution, total, ey_count_runs(graph, distribution.runs, WORKGROUP)};
    all.take_turns &= all.pieces[i].count == all.pieces[0].count;
    total = ey_index_add(graph, total, all.pieces[i].count);
  }
  ey_set_thread_count(threads, WORKGROUP);
  all.workgroup = ey_lower_workgroup(threads->lowering, total);
  ey_emit_marker(threads, EY_K_AWAIT_PREVIOUS_KERNEL, 0);
  emit_pieces(&all, 0, all.count);
  return true;
}
