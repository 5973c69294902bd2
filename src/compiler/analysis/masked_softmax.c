#include "compiler/analysis/masked_softmax.h"

#include <math.h>

#include "compiler/graph/rewrite.h"

// How deep a formula is followed, since as a tree it can be enormous.
#define MOST_DEPTH 6

typedef struct {
  ey_graph_t *graph;
  ey_masked_softmax_t found;
} matcher_t;

static bool loads_key(ey_expr_t expr, const ey_node_t *node, ey_index_t key) {
  return expr->kind == EY_EXPR_LOAD && expr->node == node && expr->index_count &&
         expr->indices[expr->index_count - 1] == key && !ey_guard_of(expr);
}

static bool is_zero_if_hidden(const matcher_t *matcher, ey_expr_t expr, ey_index_t key, int depth) {
  if (expr->kind == EY_EXPR_LOAD)
    return expr->node != matcher->found.scores && ey_map_get(&matcher->found.keyed, expr->node) &&
           loads_key(expr, expr->node, key);
  if (expr->kind != EY_EXPR_OP || depth == MOST_DEPTH) return ey_is_bits(expr, 0);
  bool is_zero[3] = {false};
  for (int i = 0; i < expr->operand_count; i++)
    is_zero[i] = is_zero_if_hidden(matcher, expr->operands[i], key, depth + 1);
  if (expr->op == EY_OP_mul) return is_zero[0] || is_zero[1];
  if (expr->op == EY_OP_select) return is_zero[1] && is_zero[2];
  return (expr->op == EY_OP_div || expr->op == EY_OP_cast) && is_zero[0];
}

// Whether `expr` reads the keyed stages at `key` alone. With no key, it must not read them at all.
static bool reads_only_key(const matcher_t *matcher, ey_expr_t expr, ey_index_t key) {
  ey_exprs_t loads = ey_parts_of_kind(matcher->graph, expr, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++) {
    const ey_node_t *node = loads.items[i]->node;
    if (ey_map_get(&matcher->found.keyed, node) && !loads_key(loads.items[i], node, key))
      return false;
  }
  return true;
}

static bool can_leave_out_keys(const matcher_t *matcher, const ey_node_t *stage, ey_expr_t sum) {
  ey_index_t key = sum->indices[0];
  ey_expr_t term = sum->operands[0];
  if (sum->index_count != 1 || ey_extent(key) != matcher->found.key_count || term->has_loop)
    return false;
  if (stage == matcher->found.maxima)
    return sum->op == EY_OP_max && loads_key(term, matcher->found.scores, key) &&
           (sum == ey_body(stage) || matcher->found.mask.hidden_score == -INFINITY);
  ey_exprs_t loads = ey_parts_of_kind(matcher->graph, term, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (loads.items[i]->is_constant) return false;  // it would be packed, which takes known sizes
  return sum->op == EY_OP_add && is_zero_if_hidden(matcher, term, key, 0) &&
         reads_only_key(matcher, term, key);
}

// A stage that has no axis for the keys may read them only in sums that can leave some out.
static bool match_sums(matcher_t *matcher, const ey_node_t *stage) {
  ey_graph_t *graph = matcher->graph;
  ey_expr_t rest = ey_body(stage);
  ey_exprs_t sums = ey_parts_of_kind(graph, rest, EY_EXPR_REDUCE);
  bool has_sum = false;
  for (int i = 0; i < sums.count; i++) {
    ey_expr_t sum = sums.items[i];
    if (!can_leave_out_keys(matcher, stage, sum)) continue;
    ey_map_put(&matcher->found.sums, sum, sum);
    rest = ey_replace(graph, rest, sum, ey_accumulator(graph, sum->dtype));
    has_sum = true;
  }
  return reads_only_key(matcher, rest, NULL) && (has_sum || stage != matcher->found.maxima);
}

static ey_index_t last_axis(ey_graph_t *graph, const ey_node_t *node) {
  return ey_axes(graph, node->shape).at[node->shape.count - 1];
}

// Whether the stage is exp(scores - maxima), where both are earlier stages.
static bool match_exponentials(matcher_t *matcher, const ey_map_t *stages, const ey_node_t *stage) {
  ey_expr_t body = ey_body(stage);
  if (!ey_is_op(body, EY_OP_exp) || !ey_is_op(body->operands[0], EY_OP_sub)) return false;
  ey_expr_t score = body->operands[0]->operands[0], maximum = body->operands[0]->operands[1];
  ey_index_t key = last_axis(matcher->graph, stage);
  if (!loads_key(score, score->node, key) || maximum->kind != EY_EXPR_LOAD ||
      ey_expr_uses(maximum, key) || !ey_map_get(stages, score->node) ||
      !ey_map_get(stages, maximum->node) || !ey_same_indices(score->node->shape, stage->shape))
    return false;
  matcher->found.scores = score->node;
  matcher->found.maxima = maximum->node;
  matcher->found.key_count = ey_extent(key);
  return true;
}

// The range is found before any stage runs.
static bool match_mask(matcher_t *matcher, const ey_map_t *stages) {
  ey_graph_t *graph = matcher->graph;
  const ey_node_t *scores = matcher->found.scores;
  matcher->found.mask = ey_read_mask(graph, ey_body(scores), last_axis(graph, scores));
  ey_expr_t may_see = matcher->found.mask.may_see;
  ey_exprs_t loads = ey_parts_of_kind(graph, may_see, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (ey_map_get(stages, loads.items[i]->node)) return false;
  return ey_expr_uses(may_see, matcher->found.mask.first_key);
}

static bool is_keyed(const matcher_t *matcher, const ey_node_t *stage) {
  ey_index_t key = last_axis(matcher->graph, stage);
  return ey_same_indices(stage->shape, matcher->found.scores->shape) &&
         is_zero_if_hidden(matcher, ey_body(stage), key, 0) &&
         reads_only_key(matcher, ey_body(stage), key);
}

const ey_masked_softmax_t *ey_match_masked_softmax(ey_graph_t *graph, const ey_group_t *group) {
  matcher_t matcher = {graph, {.keyed = {graph->arena}, .sums = {graph->arena}}};
  ey_nodes_t stages = group->stages;
  ey_map_t members = {graph->arena};
  const ey_node_t *exponentials = NULL;
  for (int i = 0; i < stages.count; i++) {
    if (!exponentials && match_exponentials(&matcher, &members, stages.items[i]))
      exponentials = stages.items[i];
    ey_map_put(&members, stages.items[i], stages.items[i]);
  }
  if (!exponentials || exponentials->shape.count <= group->row_rank ||
      !match_mask(&matcher, &members))
    return NULL;
  for (int i = 0; i < stages.count; i++) {
    ey_node_t *stage = stages.items[i];
    if (stage == matcher.found.scores || stage == exponentials || is_keyed(&matcher, stage))
      ey_map_put(&matcher.found.keyed, stage, stage);
    else if (!match_sums(&matcher, stage))
      return NULL;
  }
  if (ey_map_get(&matcher.found.keyed, stages.items[stages.count - 1])) return NULL;
  return EY_COPY(graph->arena, &matcher.found);
}
