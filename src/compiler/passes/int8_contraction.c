// Contractions of dequantised activations and weights, done exactly in integers.
//
// Both sides are kept as 16-bit numbers with their zero points taken off, for ey_pass_pairs.
// Multiplying bytes would be no faster without VNNI, and would saturate.
#include "compiler/graph/contraction.h"
#include "compiler/passes/dequantised.h"
#include "compiler/passes/passes.h"

// Sums of products of 9-bit numbers stay within 32 bits up to this length.
#define MAX_DEPTH 32768

// A dequantised tensor, as its centred values and what to multiply them by.
typedef struct {
  ey_node_t *centred;
  ey_expr_t scale;
} activations_t;

typedef struct {
  ey_map_t wanted;       // the nodes that some integer contraction reads
  ey_map_t activations;  // by those nodes
  ey_map_t replacements;
} pass_t;

static bool varies_along(ey_expr_t expr, ey_expr_t sum) {
  for (int i = 0; expr && i < sum->index_count; i++)
    if (ey_expr_uses(expr, sum->indices[i])) return true;
  return false;
}

static bool match(ey_graph_t *graph, const ey_node_t *node, ey_contraction_t *contraction,
                  ey_dequantised_t *weights) {
  if (node->kind != EY_NODE_COMPUTE || node->is_constant ||
      !ey_find_contraction(graph, ey_body(node), contraction) ||
      !contraction->weights->is_constant || !ey_match_dequantised(contraction->weights, weights) ||
      varies_along(weights->scale, contraction->sum) || !ey_reuses_data(contraction))
    return false;
  ey_expr_t load = contraction->data;
  ey_dequantised_t data;
  return load->kind == EY_EXPR_LOAD && load->index_count && load->node->kind == EY_NODE_COMPUTE &&
         ey_match_dequantised(ey_body(load->node), &data) &&
         (!data.scale || !data.scale->axes.count) &&
         ey_product(graph, ey_extents(ey_expr_indices(contraction->sum)))->high <= MAX_DEPTH &&
         ey_paired_axis(graph, contraction->sum, load);
}

static ey_expr_t scaled(ey_graph_t *graph, ey_expr_t integer, ey_dtype_t dtype, ey_expr_t scale) {
  ey_expr_t value = ey_cast(graph, integer, dtype);
  return scale ? ey_mul(graph, value, scale) : value;
}

static ey_expr_t redirect_load(ey_rewriter_t *rewriter, ey_expr_t expr) {
  const pass_t *pass = rewriter->context;
  ey_graph_t *graph = rewriter->graph;
  ey_node_t *replacement = expr->node ? ey_map_get(&pass->replacements, expr->node) : NULL;
  if (!replacement) return expr;
  const activations_t *activations = ey_map_get(&pass->activations, expr->node);
  if (!activations) return ey_expr_like(graph, expr, replacement, expr->operands, expr->indices);
  ey_expr_t centred =
      ey_load_if(graph, activations->centred, ey_expr_indices(expr), ey_guard_of(expr));
  return scaled(graph, centred, expr->dtype, activations->scale);
}

// The same as `centred`, but with no trip through floats.
static ey_expr_t centred_integer(ey_graph_t *graph, const ey_dequantised_t *parts) {
  ey_expr_t value = ey_cast(graph, parts->quantised, EY_I32);
  if (!parts->zero) return value;
  ey_expr_t zero = ey_is_op(parts->zero, EY_OP_cast) ? parts->zero->operands[0] : parts->zero;
  return ey_sub(graph, value, ey_cast(graph, zero, EY_I32));
}

static ey_expr_t integer_sum(ey_rewriter_t *loads, const ey_contraction_t *contraction,
                             const ey_dequantised_t *weights) {
  ey_graph_t *graph = loads->graph;
  const pass_t *pass = loads->context;
  const activations_t *activations = ey_map_get(&pass->activations, contraction->data->node);
  ey_expr_t data = ey_load_if(graph, activations->centred, ey_expr_indices(contraction->data),
                              ey_guard_of(contraction->data));
  ey_expr_t weight = ey_cast(graph, centred_integer(graph, weights), EY_I16);
  ey_expr_t product = ey_mul(graph, ey_cast(graph, data, EY_I32), ey_cast(graph, weight, EY_I32));
  ey_expr_t sum =
      ey_rewrite(loads, ey_reduce(graph, EY_OP_add, ey_expr_indices(contraction->sum), product));

  ey_expr_t scale = weights->scale ? ey_rewrite(loads, weights->scale) : activations->scale;
  if (weights->scale && activations->scale) scale = ey_mul(graph, scale, activations->scale);
  return scaled(graph, sum, contraction->sum->dtype, scale);
}

static void rebuild(ey_rewriter_t *loads, ey_node_t *node) {
  ey_graph_t *graph = loads->graph;
  pass_t *pass = loads->context;
  ey_contraction_t contraction;
  ey_dequantised_t parts;
  if (match(graph, node, &contraction, &parts))
    ey_map_put(&loads->done, contraction.sum, integer_sum(loads, &contraction, &parts));
  if (ey_map_get(&pass->wanted, node) && ey_match_dequantised(ey_body(node), &parts)) {
    activations_t *activations = EY_NEW(graph->arena, activations_t);
    activations->centred =
        ey_compute(graph, node->shape,
                   ey_cast(graph, ey_rewrite(loads, centred_integer(graph, &parts)), EY_I16));

    activations->centred->holds_centred_bytes = true;
    activations->scale = parts.scale ? ey_rewrite(loads, parts.scale) : NULL;
    ey_map_put(&pass->activations, node, activations);
  }
  ey_map_put(&pass->replacements, node,
             ey_compute(graph, node->shape, ey_rewrite(loads, ey_body(node))));
}

bool ey_pass_int8_contraction(ey_graph_t *graph) {
  ey_order_t order = ey_order_graph(graph);
  pass_t pass = {{graph->arena}, {graph->arena}, {graph->arena}};
  ey_contraction_t contraction;
  ey_dequantised_t weights;
  for (int i = 0; i < order.nodes.count; i++)
    if (match(graph, order.nodes.items[i], &contraction, &weights))
      ey_map_put(&pass.wanted, contraction.data->node, contraction.data);
  if (!pass.wanted.count) return false;
  ey_rewriter_t loads = ey_rewriter(graph, &pass);
  loads.after = redirect_load;
  for (int i = 0; i < order.nodes.count; i++) {
    ey_node_t *node = order.nodes.items[i];
    graph->origin = node->origin;
    if (node->kind == EY_NODE_COMPUTE)
      rebuild(&loads, node);
    else
      ey_retarget_node(&loads, &pass.replacements, node);
  }
  ey_retarget_results(&pass.replacements, order);
  return true;
}
