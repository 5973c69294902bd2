// Gives the f16 values between a model's nodes the range and precision of f32.
//
// ONNX Runtime computes an f16 graph in f32 and rounds only its outputs, so exported models square,
// sum and mask their values with no care for overflow. Widening gives each f16 node that does
// arithmetic an f32 twin, which its readers use instead. The f16 node remains for whatever needs it
// as it is: a result, or a value that a loop carries.
//
// A GPU cannot afford f32 tensors everywhere. After fusion, narrowing stores most twins as f16
// again.
#include "compiler/analysis/contraction.h"
#include "compiler/analysis/rows.h"
#include "compiler/analysis/scores.h"
#include "compiler/passes/common/precision.h"
#include "compiler/passes/passes.h"

// Larger weights keep their rounding, so that they stay packed and fit the quantised kernels.
#define MOST_WIDENED_WEIGHTS 16384

typedef struct {
  ey_graph_t *graph;
  bool rounds_operands;
  ey_map_t pinned, weights;  // sets
  ey_map_t replacements, twins;
  ey_rewriter_t loads;      // reads a twin wherever an f16 value is converted
  ey_rewriter_t unrounded;  // the same, and drops the rounding of f16 values within an expression
} widener_t;

static ey_expr_t load_from(ey_graph_t *graph, ey_node_t *node, ey_expr_t load) {
  return ey_load_if(graph, node, ey_expr_indices(load), ey_guard_of(load));
}

// An f16 value before it was rounded, as an f32. NULL if it never was.
static ey_expr_t before_rounding(widener_t *widener, ey_expr_t value, bool skips_casts) {
  ey_graph_t *graph = widener->graph;
  if (value->kind == EY_EXPR_LOAD) {
    ey_node_t *twin = ey_map_get(&widener->twins, value->node);
    return twin ? load_from(graph, twin, value) : NULL;
  }
  if (ey_is_op(value, EY_OP_cast) && skips_casts) return ey_cast(graph, value->operands[0], EY_F32);
  if (!ey_is_op(value, EY_OP_select)) return NULL;
  ey_expr_t arms[2];
  bool was_rounded = false;
  for (int i = 0; i < 2; i++) {
    arms[i] = before_rounding(widener, value->operands[1 + i], skips_casts);
    was_rounded |= arms[i] != NULL;
    if (!arms[i]) arms[i] = ey_cast(graph, value->operands[1 + i], EY_F32);
  }
  return was_rounded ? ey_select(graph, value->operands[0], arms[0], arms[1]) : NULL;
}

static ey_expr_t widen_part(ey_rewriter_t *rewriter, ey_expr_t expr) {
  widener_t *widener = rewriter->context;
  ey_graph_t *graph = rewriter->graph;
  ey_node_t *replacement = expr->node ? ey_map_get(&widener->replacements, expr->node) : NULL;
  if (replacement) return ey_expr_like(graph, expr, replacement, expr->operands, expr->indices);
  if (!ey_is_op(expr, EY_OP_cast) || expr->operands[0]->dtype != EY_F16) return expr;
  ey_expr_t wide = before_rounding(widener, expr->operands[0], rewriter == &widener->unrounded);
  return wide ? ey_cast(graph, wide, expr->dtype) : expr;
}

static bool is_widened_half(ey_expr_t operand) {
  return ey_is_op(operand, EY_OP_cast) && operand->operands[0]->dtype == EY_F16;
}

// Matrix units multiply f16 values, so where `original` did that, `body` must too.
static ey_expr_t with_half_operands(ey_graph_t *graph, ey_expr_t original, ey_expr_t body) {
  ey_contraction_t matmul;
  bool multiplies_halves = ey_find_grouped_matmul(graph, original, &matmul) &&
                           is_widened_half(matmul.lhs) && is_widened_half(matmul.rhs);
  return multiplies_halves ? ey_round_operands(graph, body, EY_F16) : body;
}

static bool is_weights(widener_t *widener, const ey_node_t *node) {
  bool is_known = node->is_constant || node->kind == EY_NODE_PARAMETER ||
                  (node->kind == EY_NODE_COMPUTE && node->inputs.count);
  for (int i = 0; i < node->inputs.count; i++)
    is_known &= ey_map_get(&widener->weights, node->inputs.items[i]) != NULL;
  return is_known;
}

static bool may_have_twin(widener_t *widener, const ey_node_t *node) {
  if (node->dtype != EY_F16 || node->is_explicit_cast) return false;
  if (ey_map_get(&widener->weights, node))
    return ey_product(widener->graph, node->shape)->high <= MOST_WIDENED_WEIGHTS;
  // A cache is both a result and an operand, and a twin would be a second copy of all of it.
  return !ey_map_get(&widener->pinned, node) || !ey_is_op(ey_body(node), EY_OP_select);
}

static void add_twin(widener_t *widener, const ey_node_t *node, ey_node_t *twin) {
  ey_graph_t *graph = widener->graph;
  ey_expr_t element = ey_load(graph, twin, ey_axes(graph, node->shape));
  ey_node_t *rounded = ey_compute(graph, node->shape, ey_cast(graph, element, EY_F16));
  ey_map_put(&widener->replacements, node, rounded);
  ey_map_put(&widener->twins, rounded, twin);
}

static void widen_compute(widener_t *widener, ey_node_t *node) {
  ey_graph_t *graph = widener->graph;
  // Quantising, which gives integers, rounds exactly as the model says.
  bool keeps_casts = node->is_explicit_cast || ey_dtype_is_integer(node->dtype);
  ey_expr_t body = ey_rewrite(keeps_casts ? &widener->loads : &widener->unrounded, ey_body(node));
  if (widener->rounds_operands) body = with_half_operands(graph, ey_body(node), body);
  ey_expr_t wide = may_have_twin(widener, node) ? before_rounding(widener, body, true) : NULL;
  int first_new_id = graph->next_id;
  ey_node_t *rebuilt = ey_compute(graph, node->shape, wide ? wide : body);
  if (!wide) {
    ey_map_put(&widener->replacements, node, rebuilt);
    return;
  }
  // If the model works out the same values in real f32 as well, they must stay f32.
  rebuilt->stands_for_half |= wide->kind == EY_EXPR_LOAD || rebuilt->id >= first_new_id;
  add_twin(widener, node, rebuilt);
}

static ey_expr_t read_wide_state(ey_rewriter_t *rewriter, ey_expr_t expr) {
  ey_node_t *const *states = rewriter->context;
  ey_expr_t load = ey_is_op(expr, EY_OP_cast) ? expr->operands[0] : expr;
  if (load->kind != EY_EXPR_LOAD || load->node != states[0]) return NULL;
  return ey_cast(rewriter->graph, load_from(rewriter->graph, states[1], load), expr->dtype);
}

static ey_node_t *as_f32(widener_t *widener, ey_node_t *node) {
  ey_graph_t *graph = widener->graph;
  ey_expr_t element = ey_load(graph, node, ey_axes(graph, node->shape));
  ey_expr_t wide = before_rounding(widener, element, true);
  return ey_compute(graph, node->shape, wide ? wide : ey_cast(graph, element, EY_F32));
}

// Inside a loop, or for a cache, converting the whole tensor would cost more than the scatter.
static void widen_scatter(widener_t *widener, ey_node_t *result) {
  ey_graph_t *graph = widener->graph;
  const ey_node_t *update = result->inputs.items[0];
  if (result->dtype != EY_F16 || update->kind != EY_NODE_UPDATE || update->exprs.count != 1 ||
      result->loop_depth || ey_map_get(&widener->pinned, result))
    return;
  ey_expr_t store = ey_body(update), value = before_rounding(widener, store->operands[0], true);
  ey_node_t *initial = store->node->inputs.items[0];
  if (!value && !ey_map_get(&widener->twins, initial)) return;
  ey_node_t *states[] = {store->node, ey_state(graph, as_f32(widener, initial))};
  ey_rewriter_t rewriter = ey_rewriter(graph, states);
  rewriter.before = read_wide_state;
  value = ey_rewrite(&rewriter, value ? value : ey_cast(graph, store->operands[0], EY_F32));
  store = ey_store(graph, states[1], ey_expr_indices(store), value, ey_guard_of(store));
  ey_node_t model = {EY_NODE_UPDATE, .shape = update->shape, .number = update->number,
                     .exprs = {&store, 1}};
  add_twin(widener, result, ey_updated(graph, ey_node_add(graph, &model), states[1]));
}

static bool has_halves(ey_order_t order) {
  for (int i = 0; i < order.nodes.count; i++)
    if (order.nodes.items[i]->dtype == EY_F16) return true;
  return false;
}

static void widen_halves(ey_graph_t *graph, bool rounds_operands) {
  ey_arena_t *arena = graph->arena;
  ey_order_t order = ey_order_graph(graph);
  if (!graph->has_wide_halves || !has_halves(order)) return;
  widener_t widener = {graph,   rounds_operands, ey_find_pinned(graph, order),
                       {arena}, {arena},         {arena}};
  widener.loads = ey_rewriter(graph, &widener);
  widener.unrounded = ey_rewriter(graph, &widener);
  widener.loads.after = widener.unrounded.after = widen_part;
  for (int i = 0; i < order.nodes.count; i++) {
    ey_node_t *node = order.nodes.items[i];
    ey_derive_from(graph, node);
    if (is_weights(&widener, node)) ey_map_put(&widener.weights, node, node);
    if (node->kind == EY_NODE_COMPUTE)
      widen_compute(&widener, node);
    else
      ey_retarget_node(&widener.loads, &widener.replacements, node);
    if (node->kind == EY_NODE_RESULT) widen_scatter(&widener, node);
  }
  ey_retarget_results(&widener.replacements, order);
}

void ey_pass_widen_halves(ey_pass_context_t *context) { widen_halves(context->graph, false); }

void ey_pass_widen_halves_but_operands(ey_pass_context_t *context) {
  widen_halves(context->graph, true);
}

typedef struct {
  ey_graph_t *graph;
  ey_map_t scores, narrowed;  // sets
} narrower_t;

// The largest of some f16 values is one of them, so storing it as f16 loses nothing.
static bool picks_a_half(const narrower_t *narrower, const ey_node_t *node) {
  ey_exprs_t parts = ey_expr_parts(narrower->graph, node->exprs.items, 1);
  for (int i = 0; i < parts.count; i++) {
    ey_expr_t part = parts.items[i];
    bool is_choice = part->op == EY_OP_max || part->op == EY_OP_min || part->op == EY_OP_select;
    bool is_half = part->kind == EY_EXPR_LOAD ? ey_map_get(&narrower->narrowed, part->node) != NULL
                                              : is_widened_half(part);
    if (part->dtype == EY_F32 && part->kind != EY_EXPR_CONSTANT && !is_choice && !is_half)
      return false;
  }
  return true;
}

// Scores stay f32, and so does any sum but a product with weights or with probabilities.
static bool may_narrow(narrower_t *narrower, ey_node_t *node) {
  bool reads_scores = ey_reads_scores(&narrower->scores, node), are_scores = reads_scores;
  ey_contraction_t product;
  if (ey_body(node)->has_loop) {
    if (!ey_find_contraction(narrower->graph, ey_body(node), &product))
      return picks_a_half(narrower, node);
    if (product.rhs->is_constant) return true;
    if (!ey_reuses_data(&product)) return false;
    are_scores = !reads_scores;
  }
  if (are_scores) ey_map_put(&narrower->scores, node, node);
  return !are_scores;
}

void ey_pass_narrow_halves(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  ey_order_t order = ey_order_graph(graph);
  if (!graph->has_wide_halves || !has_halves(order)) return;
  ey_map_t groups = ey_group_rows_for_gpu(graph, order);
  narrower_t narrower = {graph, {graph->arena}, {graph->arena}};
  for (int i = 0; i < order.nodes.count; i++) {
    ey_node_t *node = order.nodes.items[i];
    if (node->kind == EY_NODE_COMPUTE && !node->is_constant && may_narrow(&narrower, node) &&
        node->stands_for_half)
      ey_map_put(&narrower.narrowed, node, node);
    // All stages but the last stay within the kernel.
    const ey_group_t *group = ey_map_get(&groups, node);
    for (int j = 0; group && j + 1 < group->stages.count; j++)
      ey_map_put(&narrower.narrowed, group->stages.items[j], NULL);
  }
  ey_narrow_nodes(graph, order, &narrower.narrowed, EY_F16, false);
}
