// The standard wants nodes in topological order, but quantisers and graph editors do not all obey.
#include "compiler/import/onnx/model.h"

typedef struct {
  ey_onnx_node_t *node;
  ey_strings_t reads;
  int next_read;
  bool is_reached;
} visit_t;

void ey_onnx_collect_reads(ey_arena_t *arena, const ey_onnx_node_t *node, ey_strings_t *reads) {
  EY_PUSH_ALL(arena, *reads, node->inputs);
  for (int i = 0; i < node->attributes.count; i++) {
    const ey_onnx_graph_t *inner = node->attributes.items[i].graph;
    if (!inner) continue;
    for (int j = 0; j < inner->nodes.count; j++)
      ey_onnx_collect_reads(arena, inner->nodes.items[j], reads);
    for (int j = 0; j < inner->outputs.count; j++)
      EY_PUSH(arena, *reads, inner->outputs.items[j].name);
  }
}

static bool is_in_order(ey_arena_t *arena, const ey_onnx_graph_t *graph) {
  ey_map_t later = {arena};
  for (int i = graph->nodes.count - 1; i >= 0; i--) {
    const ey_onnx_node_t *node = graph->nodes.items[i];
    for (int j = 0; j < node->inputs.count; j++)
      if (ey_map_get_string(&later, node->inputs.items[j])) return false;
    for (int j = 0; j < node->outputs.count; j++)
      if (*node->outputs.items[j]) ey_map_put_string(&later, node->outputs.items[j], node);
  }
  return true;
}

// A cycle is left for the importer, which finds a value that is not yet defined.
void ey_onnx_order_nodes(ey_arena_t *arena, ey_onnx_graph_t *graph) {
  if (is_in_order(arena, graph)) return;
  int count = graph->nodes.count, placed = 0;
  visit_t *visits = EY_NEW_ARRAY(arena, visit_t, count);
  ey_map_t producers = {arena};
  for (int i = 0; i < count; i++) {
    ey_onnx_node_t *node = visits[i].node = graph->nodes.items[i];
    ey_onnx_collect_reads(arena, node, &visits[i].reads);
    for (int j = 0; j < node->outputs.count; j++)
      if (*node->outputs.items[j])
        ey_map_put_string(&producers, node->outputs.items[j], &visits[i]);
  }
  visit_t **stack = EY_NEW_ARRAY(arena, visit_t *, count);
  for (int i = 0; i < count; i++) {
    int height = 0;
    if (!visits[i].is_reached) stack[height++] = &visits[i];
    while (height) {
      visit_t *top = stack[height - 1];
      top->is_reached = true;
      if (top->next_read == top->reads.count) {
        graph->nodes.items[placed++] = stack[--height]->node;
        continue;
      }
      visit_t *producer = ey_map_get_string(&producers, top->reads.items[top->next_read++]);
      if (producer && !producer->is_reached) stack[height++] = producer;
    }
  }
}
