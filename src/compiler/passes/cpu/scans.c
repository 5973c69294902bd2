// A scan works in place, so one of a function's argument would begin by copying that. This has it
// read the argument where it is, and write to new memory:
//
//   y[0] = x[0]
//   for each step:  y[step + 1] = y[step] + x[step + 1]
#include "compiler/ops/reductions.h"
#include "compiler/passes/passes.h"

// A smaller copy costs less than the kernel that would spare it.
#define LEAST_BYTES 65536

// A tensor like `source`, of which only the first slice along the axis is filled.
static ey_node_t *first_slice(ey_graph_t *graph, ey_node_t *source, int axis) {
  ey_node_t *state = ey_blank_state(graph, source->dtype, source->shape);
  ey_index_t one = ey_index_min(graph, source->shape.at[axis], ey_int(graph, 1));
  ey_indices_t at = ey_new_axes(graph, ey_indices_with(source->shape, axis, one));
  ey_expr_t store = ey_store(graph, state, at, ey_load(graph, source, at), NULL);
  return ey_updated(graph, ey_update(graph, at, EY_NO_INDICES, &store, 1), state);
}

// The large argument that an update scans, or NULL.
static ey_node_t *scanned_argument(ey_graph_t *graph, const ey_node_t *update) {
  if (!update || !update->is_scan || update->loop_depth) return NULL;
  ey_node_t *source = update->inputs.items[0]->inputs.items[0];
  return source->kind == EY_NODE_ARGUMENT && !ey_dtype_is_packed(source->dtype) &&
                 ey_byte_size(graph, source)->high >= LEAST_BYTES
             ? source
             : NULL;
}

static ey_node_t *scan_apart(ey_graph_t *graph, const void *context, const ey_node_t *result) {
  (void)context;
  const ey_node_t *scan = ey_update_behind(result);
  ey_node_t *source = scanned_argument(graph, scan);
  if (!source) return NULL;
  return ey_scan_onto(graph, scan->scan_op, first_slice(graph, source, scan->scan_axis), source,
                      scan->scan_axis);
}

void ey_pass_scan_sources(ey_pass_context_t *context) {
  ey_nodes_t nodes = ey_order_graph(context->graph).nodes;
  bool has_any = false;
  for (int i = 0; i < nodes.count && !has_any; i++)
    has_any = scanned_argument(context->graph, nodes.items[i]);
  if (has_any) ey_replace_nodes(context->graph, scan_apart, NULL);
}
