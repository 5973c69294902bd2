#include "compiler/analysis/verify.h"

#include <string.h>

#include "compiler/graph/order.h"
#include "compiler/graph/print.h"
#include "compiler/graph/rewrite.h"

typedef struct {
  ey_graph_t *graph;
  const char *pass;
  const ey_node_t *node;  // the one being checked
  ey_map_t seen;
  // For each node, the innermost region with an argument or effect that it depends on, if any.
  ey_map_t homes;
} verifier_t;

static void require(const verifier_t *verifier, bool holds, const char *fault) {
  if (holds) return;
  const ey_node_t *node = verifier->node;
  ey_fail(verifier->graph, EY_INTERNAL, "after the pass '%s', the node \"%.*s\" (%s) %s",
          verifier->pass, (int)strcspn(node->origin, "\n"), node->origin,
          ey_type_text(verifier->graph, node), fault);
}

static bool has_input(const ey_node_t *node, const ey_node_t *input) {
  for (int i = 0; i < node->inputs.count; i++)
    if (node->inputs.items[i] == input) return true;
  return false;
}

static void verify_access(const verifier_t *verifier, ey_expr_t access) {
  const ey_node_t *tensor = access->node;
  bool is_state = tensor->kind == EY_NODE_STATE || tensor->kind == EY_NODE_SHARED;
  require(verifier, has_input(verifier->node, tensor), "reads a tensor that is not its input");
  require(verifier, access->dtype == tensor->dtype, "accesses a tensor as another type");
  require(verifier, access->index_count == (access->is_flat ? 1 : tensor->shape.count),
          "accesses a tensor with the wrong number of indices");
  require(verifier, !is_state || verifier->node->kind == EY_NODE_UPDATE,
          "reads the state of an update");
  require(verifier, is_state || access->kind == EY_EXPR_LOAD, "stores to what is not a state");
  require(verifier, !ey_guard_of(access) || ey_guard_of(access)->dtype == EY_BOOL,
          "has a guard that is not a bool");
}

static void verify_operation(const verifier_t *verifier, ey_expr_t operation) {
  const ey_expr_t *operands = operation->operands;
  ey_dtype_t dtype = operands[operation->operand_count - 1]->dtype;
  require(verifier, ey_op_accepts(operation->op, dtype), "applies an operation to the wrong type");
  for (int i = 0; i < operation->operand_count; i++)
    require(verifier, operands[i]->dtype == (!i && operation->op == EY_OP_select ? EY_BOOL : dtype),
            "mixes types in one operation");
}

static void verify_exprs(const verifier_t *verifier) {
  const ey_node_t *node = verifier->node;
  bool is_update = node->kind == EY_NODE_UPDATE;
  ey_indices_t axes = is_update ? node->shape : ey_axes(verifier->graph, node->shape);
  for (int i = 0; i < node->exprs.count; i++) {
    ey_expr_t expr = node->exprs.items[i];
    require(verifier, (expr->kind == EY_EXPR_STORE) == is_update, "has a misplaced store");
    for (int j = 0; j < expr->axes.count; j++)
      require(verifier, ey_find(&axes, expr->axes.items[j]) >= 0, "uses an axis that it lacks");
  }
  ey_exprs_t parts = ey_expr_parts(verifier->graph, node->exprs.items, node->exprs.count);
  for (int i = 0; i < parts.count; i++) {
    if (parts.items[i]->node) verify_access(verifier, parts.items[i]);
    if (parts.items[i]->kind == EY_EXPR_OP) verify_operation(verifier, parts.items[i]);
  }
}

// Sizes are not compared, since the host program checks those that may differ.
static void require_alike(const verifier_t *verifier, ey_type_t type, const ey_node_t *value) {
  require(verifier, type.dtype == value->dtype && type.shape.count == value->shape.count,
          "passes on a value of another type");
}

static void verify_types(const verifier_t *verifier) {
  const ey_node_t *node = verifier->node;
  const ey_node_t *first = node->inputs.count ? node->inputs.items[0] : NULL;
  if (node->kind == EY_NODE_COMPUTE)
    require(verifier, node->dtype == ey_body(node)->dtype, "differs in type from its body");
  if (first && node->kind == EY_NODE_BARRIER)
    require(verifier,
            ey_byte_size(verifier->graph, node)->low <= ey_byte_size(verifier->graph, first)->high,
            "has more bytes than its input");
  if (first && node->kind == EY_NODE_STATE)
    require(verifier, node->dtype == first->dtype && ey_same_indices(node->shape, first->shape),
            "differs in type from its input");
  if (first && node->kind == EY_NODE_RESULT)
    require_alike(verifier,
                  first->kind == EY_NODE_UPDATE ? ey_type_of(first->inputs.items[node->number])
                                                : first->result_types.items[node->number],
                  node);
  for (int i = 0; node->regions[0] && i < node->result_types.count; i++) {
    bool is_loop = node->kind == EY_NODE_WHILE;
    require_alike(verifier, node->result_types.items[i], node->regions[0]->results.items[i]);
    require_alike(verifier, node->result_types.items[i],
                  is_loop ? node->inputs.items[i] : node->regions[1]->results.items[i]);
  }
}

static bool lies_within(const ey_region_t *inner, const ey_region_t *outer) {
  while (inner && inner != outer) inner = inner->parent;
  return inner == outer;
}

static void verify_inputs(verifier_t *verifier) {
  const ey_node_t *node = verifier->node;
  const ey_region_t *home = ey_map_get(&verifier->homes, node);
  require(verifier, home || node->kind < EY_NODE_ARGUMENT, "belongs to no region");
  for (int i = 0; i < node->inputs.count; i++) {
    const ey_node_t *input = node->inputs.items[i];
    const ey_region_t *other = ey_map_get(&verifier->homes, input);
    require(verifier, ey_map_get(&verifier->seen, input), "depends on itself");
    require(verifier, input->is_constant || !node->is_constant, "is constant, but an input is not");
    if (node->kind < EY_NODE_ARGUMENT && lies_within(other, home)) home = other;
    require(verifier, lies_within(home, other), "reads a value from inside another region");
  }
  ey_map_put(&verifier->homes, node, home);
  ey_map_put(&verifier->seen, node, node);
}

static void place_all(verifier_t *verifier, ey_nodes_t nodes, const ey_region_t *region) {
  for (int i = 0; i < nodes.count; i++) ey_map_put(&verifier->homes, nodes.items[i], region);
}

static void verify_results(verifier_t *verifier, const ey_region_t *region) {
  for (int i = 0; i < region->results.count; i++) {
    verifier->node = region->results.items[i];
    require(verifier, lies_within(region, ey_map_get(&verifier->homes, verifier->node)),
            "is a result, but depends on the inside of another region");
  }
}

void ey_verify_graph(ey_graph_t *graph, const char *pass) {
  verifier_t verifier = {graph, pass, .seen = {graph->arena}, .homes = {graph->arena}};
  ey_order_t order = ey_order_graph(graph);
  for (int i = 0; i < order.regions.count; i++) {
    place_all(&verifier, order.regions.items[i]->arguments, order.regions.items[i]);
    place_all(&verifier, order.regions.items[i]->effects, order.regions.items[i]);
  }
  for (int i = 0; i < order.nodes.count; i++) {
    verifier.node = order.nodes.items[i];
    verify_inputs(&verifier);
    verify_types(&verifier);
    if (verifier.node->exprs.count) verify_exprs(&verifier);
  }
  for (int i = 0; i < order.regions.count; i++) verify_results(&verifier, order.regions.items[i]);
}
