#include "compiler/passes/common/overwrites.h"

#include "compiler/analysis/contraction.h"
#include "compiler/passes/passes.h"

// Copying this much costs less than another dispatch.
#define CHEAP_COPY_BYTES 4096
// A part is small if the tensor is at least this many times larger.
#define SMALL_PART_RATIO 4
// How many nodes may move along with one reader.
#define MOST_MOVED_NODES 32

// The tensor that `node` rearranges, or NULL if it does any more than that.
static ey_node_t *viewed_node(const ey_node_t *node) {
  bool is_view = node->kind == EY_NODE_COMPUTE && ey_body(node)->kind == EY_EXPR_LOAD;
  return is_view ? ey_body(node)->node : NULL;
}

static bool is_small(ey_indices_t part, const ey_node_t *whole) {
  return ey_estimate_product(part) * SMALL_PART_RATIO <= ey_estimate_product(whole->shape);
}

// A slice whose start and length are known only at run time is most often a row.
static bool reads_small_part(ey_graph_t *graph, const ey_node_t *node, const ey_node_t *whole) {
  bool has_unknown_start = false;
  for (int i = 0; viewed_node(node) && i < ey_body(node)->index_count; i++)
    has_unknown_start |= ey_body(node)->indices[i]->has_symbols;
  return is_small(node->shape, whole) ||
         (has_unknown_start && ey_product(graph, node->shape) != ey_product(graph, whole->shape));
}

// The tensor in memory behind reshapes, and other views of about the whole of it.
static ey_node_t *behind_views(ey_graph_t *graph, ey_node_t *node) {
  while (viewed_node(node) && !reads_small_part(graph, node, viewed_node(node)))
    node = viewed_node(node);
  return node;
}

static void add_if_large(ey_graph_t *graph, ey_nodes_t *tensors, ey_node_t *node) {
  node = behind_views(graph, node);
  if (!node->is_constant && ey_byte_size(graph, node)->high > CHEAP_COPY_BYTES)
    EY_PUSH(graph->arena, *tensors, node);
}

// What `node` overwrites or, inside a loop, hands on to something that may overwrite it.
static ey_nodes_t overwritten_by(ey_graph_t *graph, const ey_node_t *node) {
  ey_nodes_t tensors = {0};
  for (int i = 0; i < node->inputs.count; i++) {
    ey_node_t *input = node->inputs.items[i];
    if (input->kind == EY_NODE_STATE && input->inputs.count &&
        is_small(ey_extents(node->shape), input))
      add_if_large(graph, &tensors, input->inputs.items[0]);
    if (node->kind == EY_NODE_WHILE && node->loop_depth) add_if_large(graph, &tensors, input);
  }
  for (int i = 0; node->kind == EY_NODE_IF && node->loop_depth && i < 2; i++)
    for (int j = 0; j < node->regions[i]->results.count; j++)
      if (node->regions[i]->results.items[j]->kind != EY_NODE_COMPUTE)
        add_if_large(graph, &tensors, node->regions[i]->results.items[j]);
  return tensors;
}

// Maps each tensor that may be overwritten to the list of the nodes that read it.
static ey_map_t find_readers(ey_graph_t *graph, ey_nodes_t nodes) {
  ey_map_t readers = {graph->arena};
  for (int i = 0; i < nodes.count; i++) {
    ey_nodes_t tensors = overwritten_by(graph, nodes.items[i]);
    for (int j = 0; j < tensors.count; j++)
      ey_map_put(&readers, tensors.items[j], EY_NEW(graph->arena, ey_nodes_t));
  }
  for (int i = 0; readers.count && i < nodes.count; i++) {
    ey_node_t *node = nodes.items[i];
    for (int j = 0; node->kind == EY_NODE_COMPUTE && j < node->inputs.count; j++) {
      ey_nodes_t *list = ey_map_get(&readers, behind_views(graph, node->inputs.items[j]));
      if (list) EY_PUSH(graph->arena, *list, node);
    }
  }
  return readers;
}

static ey_expr_t isolate(ey_graph_t *graph, void *readers, ey_node_t *node, ey_expr_t body) {
  for (int i = 0; i < node->inputs.count; i++) {
    ey_node_t *tensor = behind_views(graph, node->inputs.items[i]);
    if (!ey_map_get(readers, tensor) || !reads_small_part(graph, node, tensor)) continue;
    ey_node_t *part = ey_barrier(graph, ey_compute(graph, node->shape, body));
    return ey_load(graph, part, ey_axes(graph, node->shape));
  }
  return body;
}

void ey_pass_isolate_reads(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  ey_order_t order = ey_order_graph(graph);
  ey_map_t readers = find_readers(graph, order.nodes), replacements = {graph->arena};
  if (readers.count) ey_rebuild(graph, order, &replacements, isolate, &readers);
}

typedef struct {
  ey_graph_t *graph;
  ey_map_t pending;             // each node not yet placed, to where it stands in the old order
  ey_node_t *const *next_fact;  // the first there that tells of sizes, or the last of all
  ey_nodes_t placed;
} sorter_t;

// Whether later nodes may rely on `node`, without reading it, for a size or for their bounds.
static bool tells_of_sizes(const ey_node_t *node) {
  if (node->kind != EY_NODE_IF && node->kind != EY_NODE_WHILE)
    return ey_is_effect(node) && node->kind != EY_NODE_CHECK;
  ey_nodes_t sources = node->kind == EY_NODE_IF ? node->regions[0]->results : node->inputs;
  for (int i = 0; i < sources.count; i++)
    if (!ey_same_indices(sources.items[i]->shape, node->result_types.items[i].shape)) return true;
  return false;
}

static void place(sorter_t *sorter, ey_node_t *node) {
  if (!ey_map_get(&sorter->pending, node)) return;
  ey_map_put(&sorter->pending, node, NULL);
  for (int i = 0; i < node->inputs.count; i++) place(sorter, node->inputs.items[i]);
  EY_PUSH(sorter->graph->arena, sorter->placed, node);
}

// Whether `node` waits for nothing but a few computed nodes.
static bool can_move(const sorter_t *sorter, const ey_node_t *node, int *budget) {
  ey_node_t *const *position = ey_map_get(&sorter->pending, node);
  if (!position) return true;
  bool is_pure = node->kind < EY_NODE_ARGUMENT && node->kind != EY_NODE_UPDATE;
  bool needs_fact = position > sorter->next_fact && node->defined_at >= (*sorter->next_fact)->id;
  if (!is_pure || (needs_fact && !node->is_constant) || --*budget < 0) return false;
  for (int i = 0; i < node->inputs.count; i++)
    if (!can_move(sorter, node->inputs.items[i], budget)) return false;
  return true;
}

static void place_readers(sorter_t *sorter, ey_nodes_t *readers) {
  for (int i = 0; readers && i < readers->count; i++) {
    int budget = MOST_MOVED_NODES;
    if (can_move(sorter, readers->items[i], &budget)) place(sorter, readers->items[i]);
  }
}

ey_nodes_t ey_order_reads_first(ey_graph_t *graph, ey_nodes_t nodes) {
  ey_map_t readers = find_readers(graph, nodes);
  if (!readers.count) return nodes;
  sorter_t sorter = {graph, {graph->arena}, nodes.items};
  for (int i = 0; i < nodes.count; i++)
    ey_map_put(&sorter.pending, nodes.items[i], &nodes.items[i]);
  for (int i = 0; i < nodes.count; i++) {
    while (sorter.next_fact < &nodes.items[nodes.count - 1] &&
           (sorter.next_fact < &nodes.items[i] || !tells_of_sizes(*sorter.next_fact)))
      sorter.next_fact++;
    ey_nodes_t tensors = overwritten_by(graph, nodes.items[i]);
    for (int j = 0; j < tensors.count; j++)
      place_readers(&sorter, ey_map_get(&readers, tensors.items[j]));
    place(&sorter, nodes.items[i]);
  }
  return sorter.placed;
}
