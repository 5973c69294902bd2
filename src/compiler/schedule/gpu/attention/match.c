// Finds attention by what it computes, so that every exporter's spelling of it qualifies.
//
// It starts from a matmul, and follows one operand back through the nodes that it loads from:
//
//   probability = exponential / sum(exponential), perhaps zeroed for masked or NaN rows
//   exponential = exp(score - max(score))
//   score       = any elementwise function of a second matmul
#include <math.h>

#include "compiler/analysis/contraction.h"
#include "compiler/schedule/gpu/attention/attention.h"

// How many elementwise nodes may lie between the first matmul and the softmax.
#define MAX_SCORE_NODES 4

typedef struct {
  ey_graph_t *graph;
  ey_index_t keys;
  ey_expr_t maximum;  // the reduction that gives the row's greatest score
  ey_zeroed_rows_t zeroed_rows;
  ey_nodes_t stages;
} matcher_t;

static bool can_open(ey_expr_t load) {
  return load->kind == EY_EXPR_LOAD && !ey_guard_of(load) && load->node->kind == EY_NODE_COMPUTE &&
         !load->node->is_constant;
}

// The expression that a load's node computes. That node becomes one of the stages.
static ey_expr_t open_load(matcher_t *matcher, ey_expr_t load) {
  int at = 0;
  while (at < matcher->stages.count && matcher->stages.items[at] != load->node) at++;
  if (at == matcher->stages.count) EY_PUSH(matcher->graph->arena, matcher->stages, load->node);
  return ey_inline_load(matcher->graph, load);
}

// What lies behind loads and the rounding of intermediate values.
static ey_expr_t look_through(matcher_t *matcher, ey_expr_t expr) {
  for (expr = ey_without_float_casts(expr); can_open(expr);)
    expr = ey_without_float_casts(open_load(matcher, expr));
  return expr;
}

static bool is_number(ey_expr_t expr, double number) {
  return expr->kind == EY_EXPR_CONSTANT && ey_constant_as_double(expr) == number;
}

// The other operand of `op`, if one is `number`; else NULL.
static ey_expr_t beside_number(ey_expr_t expr, ey_op_t op, double number) {
  for (int i = 0; i < 2 && ey_is_op(expr, op); i++)
    if (is_number(expr->operands[i], number)) return expr->operands[1 - i];
  return NULL;
}

static bool reduces_keys(const matcher_t *matcher, ey_expr_t expr, ey_op_t op) {
  return expr->kind == EY_EXPR_REDUCE && expr->op == op && expr->index_count == 1 &&
         ey_extent(expr->indices[0]) == matcher->keys;
}

static ey_expr_t term_at(ey_graph_t *graph, ey_expr_t reduction, ey_index_t key) {
  return ey_substitute_one(graph, reduction->operands[0], reduction->indices[0], key);
}

static bool is_maximum(matcher_t *matcher, ey_expr_t expr) {
  expr = look_through(matcher, expr);
  ey_expr_t inner = beside_number(expr, EY_OP_max, -INFINITY);
  if (inner) return is_maximum(matcher, inner);
  if (!reduces_keys(matcher, expr, EY_OP_max)) return false;
  if (!matcher->maximum) matcher->maximum = expr;
  return term_at(matcher->graph, expr, matcher->maximum->indices[0]) ==
         matcher->maximum->operands[0];
}

// exp(score - maximum)
static bool is_exponential(matcher_t *matcher, ey_expr_t expr, ey_index_t key) {
  expr = look_through(matcher, expr);
  if (!ey_is_op(expr, EY_OP_exp)) return false;
  expr = look_through(matcher, expr->operands[0]);
  return ey_is_op(expr, EY_OP_sub) && is_maximum(matcher, expr->operands[1]) &&
         ey_without_float_casts(expr->operands[0]) ==
             ey_without_float_casts(term_at(matcher->graph, matcher->maximum, key));
}

static bool is_total(matcher_t *matcher, ey_expr_t expr) {
  expr = look_through(matcher, expr);
  return reduces_keys(matcher, expr, EY_OP_add) &&
         is_exponential(matcher, expr->operands[0], expr->indices[0]);
}

static bool is_inverse_total(matcher_t *matcher, ey_expr_t expr) {
  expr = look_through(matcher, expr);
  return ey_is_op(expr, EY_OP_div) && is_number(expr->operands[0], 1) &&
         is_total(matcher, expr->operands[1]);
}

static bool is_probability(matcher_t *matcher, ey_expr_t expr, ey_index_t key) {
  expr = look_through(matcher, expr);
  if (ey_is_op(expr, EY_OP_div))
    return is_exponential(matcher, expr->operands[0], key) && is_total(matcher, expr->operands[1]);
  for (int i = 0; i < 2 && ey_is_op(expr, EY_OP_mul); i++)
    if (is_exponential(matcher, expr->operands[i], key))
      return is_inverse_total(matcher, expr->operands[1 - i]);
  return false;
}

static bool is_guarded_probability(matcher_t *matcher, ey_expr_t expr, ey_index_t key) {
  expr = look_through(matcher, expr);
  if (!ey_is_op(expr, EY_OP_select)) return is_probability(matcher, expr, key);
  ey_expr_t test = look_through(matcher, expr->operands[0]);
  if (!ey_is_op(test, EY_OP_eq)) return false;
  if (ey_is_bits(expr->operands[2], 0)) {
    matcher->zeroed_rows = EY_ZEROES_NAN_ROWS;
    return test->operands[0] == test->operands[1] &&
           is_probability(matcher, expr->operands[1], key) &&
           is_probability(matcher, test->operands[0], key);
  }
  matcher->zeroed_rows = EY_ZEROES_MASKED_ROWS;
  ey_expr_t tested = beside_number(test, EY_OP_eq, -INFINITY);
  return ey_is_bits(expr->operands[1], 0) && tested &&
         is_probability(matcher, expr->operands[2], key) && is_maximum(matcher, tested);
}

static bool leads_to_matmul(ey_graph_t *graph, const ey_node_t *node, int depth) {
  if (node->kind != EY_NODE_COMPUTE || node->is_constant) return false;
  if (ey_body(node)->has_loop)
    return ey_find_contraction(graph, ey_body(node), &(ey_contraction_t){0});
  for (int i = 0; i < node->inputs.count && depth; i++)
    if (leads_to_matmul(graph, node->inputs.items[i], depth - 1)) return true;
  return false;
}

static ey_expr_t open_to_matmul(ey_rewriter_t *rewriter, ey_expr_t expr) {
  if (expr->has_loop) return expr;
  if (!can_open(expr) || !leads_to_matmul(rewriter->graph, expr->node, MAX_SCORE_NODES))
    return NULL;
  return ey_rewrite(rewriter, open_load(rewriter->context, expr));
}

// Has `whole` use a placeholder for its one loop, which must be a matmul.
static bool take_matmul(ey_threads_t *threads, ey_expr_t whole, ey_matmul_t *matmul,
                        ey_expr_t *sum) {
  ey_graph_t *graph = threads->graph;
  ey_contraction_t found;
  if (!ey_find_contraction(graph, whole, &found) || found.sum->dtype != EY_F32 ||
      !ey_is_op(found.sum->operands[0], EY_OP_mul))
    return false;
  *sum = found.sum;
  *matmul = (ey_matmul_t){threads, .lhs = {found.lhs}, .rhs = {found.rhs},
                          .sum = ey_accumulator(graph, EY_F32)};
  matmul->store = ey_replace(graph, whole, found.sum, matmul->sum);
  return !matmul->store->has_loop;
}

static void swap_operands(ey_matmul_t *matmul) {
  ey_operand_t lhs = matmul->lhs;
  matmul->lhs = matmul->rhs;
  matmul->rhs = lhs;
}

// Gives every operand its row and k, in flat accesses.
static bool name_axes(ey_graph_t *graph, ey_indices_t axes, ey_indices_t k_axes, ey_index_t key,
                      ey_attention_nest_t *attention) {
  ey_matmul_t *scores = &attention->scores, *result = &attention->result;
  ey_indices_t batch = {0}, rows = {0}, columns = {0};
  for (int i = 0; i < axes.count; i++) {
    ey_index_t axis = axes.at[i];
    bool in_queries = ey_expr_uses(scores->lhs.value, axis),
         in_keys = ey_expr_uses(scores->rhs.value, axis);
    bool in_values = ey_expr_uses(result->rhs.value, axis);
    bool is_column = in_values && !in_queries && !in_keys && !ey_expr_uses(scores->store, axis);
    ey_append(graph,
              is_column                              ? &columns
              : in_queries && !in_keys && !in_values ? &rows
                                                     : &batch,
              axis);
  }
  ey_expr_t *exprs[] = {
      &scores->lhs.value,        &scores->rhs.value,       &scores->store,
      &result->rhs.value,        &result->store,           &attention->mask.may_see,
      &attention->mask.sees_all, &attention->mask.unmasked};
  int count = EY_COUNT_OF(exprs);
  for (int i = 0; i < count; i++) *exprs[i] = ey_flatten(graph, *exprs[i]);
  scores->batch = result->batch = ey_join_axes(graph, batch, exprs, count);
  scores->lhs.row = result->lhs.row = ey_join_axes(graph, rows, exprs, count);
  result->rhs.row = ey_join_axes(graph, columns, exprs, count);
  scores->lhs.k = scores->rhs.k = ey_join_axes(graph, k_axes, exprs, count);
  scores->rhs.row = result->lhs.k = result->rhs.k = key;
  scores->k_size = ey_extent(scores->lhs.k);
  result->k_size = ey_extent(key);
  return columns.count > 0;
}

bool ey_match_attention(ey_threads_t *threads, ey_node_t *node, ey_attention_nest_t *attention) {
  ey_graph_t *graph = threads->graph;
  ey_indices_t axes = ey_axes(graph, node->shape);
  ey_expr_t outer, inner;
  if (!take_matmul(threads, ey_store(graph, node, axes, ey_body(node), NULL), &attention->result,
                   &outer) ||
      outer->index_count != 1)
    return false;
  ey_index_t key = outer->indices[0];
  matcher_t matcher = {graph, ey_extent(key)};
  if (!is_guarded_probability(&matcher, attention->result.lhs.value, key)) {
    matcher = (matcher_t){graph, ey_extent(key)};
    swap_operands(&attention->result);
    if (!is_guarded_probability(&matcher, attention->result.lhs.value, key)) return false;
  }
  ey_rewriter_t opener = ey_rewriter(graph, &matcher);
  opener.before = open_to_matmul;
  ey_expr_t score = ey_rewrite(&opener, term_at(graph, matcher.maximum, key));
  if (ey_expr_uses(matcher.maximum, key) || ey_dtype_bits(score->dtype) > 32 ||
      !take_matmul(threads, ey_cast(graph, score, EY_F32), &attention->scores, &inner))
    return false;
  if (ey_expr_uses(attention->scores.lhs.value, key)) swap_operands(&attention->scores);
  if (ey_expr_uses(attention->scores.lhs.value, key)) return false;
  attention->mask = ey_read_mask(graph, attention->scores.store, key);
  attention->zeroed_rows = matcher.zeroed_rows;
  attention->stages = matcher.stages;
  EY_PUSH(graph->arena, attention->stages, node);
  return name_axes(graph, axes, ey_expr_indices(inner), key, attention);
}
