// The schedule for a concatenation of many tensors. Each has workgroups of its own, so that a
// thread chooses its source once, and not for every element.
#include "compiler/analysis/pieces.h"

#include "compiler/ops/sizes.h"
#include "compiler/schedule/gpu/distribution.h"

#define MIN_PIECES 6
#define WORKGROUP 256

static ey_distribution_t plan_piece(ey_threads_t *threads, ey_node_t *node, const ey_cuts_t *cuts,
                                    int piece) {
  ey_graph_t *graph = threads->graph;
  ey_indices_t axes = ey_axes(graph, node->shape);
  ey_expr_t store = ey_store(graph, node, axes, ey_body(node), NULL);
  ey_index_t axis = axes.at[ey_find(&axes, cuts->axis)] =
      ey_axis(graph, ey_length_of_piece(graph, cuts, piece));
  store = ey_substitute_one(graph, store, cuts->axis,
                            ey_index_add(graph, axis, ey_start_of_piece(graph, cuts, piece)));
  double wanted = (double)threads->gpu->compute_units * threads->gpu->tuning.busy_threads;
  return ey_plan_distribution(threads, ey_make_nest(graph, axes, EY_NO_INDICES, store), WORKGROUP,
                              wanted / cuts->count);
}

bool ey_schedule_pieces(ey_threads_t *threads, ey_node_t *node) {
  ey_graph_t *graph = threads->graph;
  ey_cuts_t cuts = ey_cuts_of_node(graph, node);
  if (cuts.count < MIN_PIECES) return false;
  ey_distribution_t *pieces = EY_NEW_ARRAY(graph->arena, ey_distribution_t, cuts.count);
  ey_index_t total = ey_int(graph, 0);
  for (int i = 0; i < cuts.count; i++) {
    pieces[i] = plan_piece(threads, node, &cuts, i);
    total = ey_index_add(graph, total, ey_count_runs(graph, pieces[i].runs, WORKGROUP));
  }
  ey_set_thread_count(threads, WORKGROUP);
  ey_index_t workgroup = ey_lower_workgroup(threads->lowering, total);
  ey_emit_marker(threads, EY_K_AWAIT_PREVIOUS_KERNEL, 0);
  for (int i = 0; i < cuts.count; i++) {
    ey_index_t count = ey_count_runs(graph, pieces[i].runs, WORKGROUP);
    ey_emit_if(threads, ey_within(graph, workgroup, count));
    ey_emit_distribution(threads, &pieces[i], ey_name_index(threads, workgroup, count), NULL);
    ey_k_end(threads->kernel);
    workgroup = ey_index_sub(graph, workgroup, count);
  }
  return true;
}
