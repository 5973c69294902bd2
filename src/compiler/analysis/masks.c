#include "compiler/analysis/masks.h"

#include <math.h>

#include "compiler/graph/rewrite.h"

// A score this low is a mask's. One that is added to another must be lower, to outweigh that.
#define HIDDEN_SCORE (-1e4)
#define HIDDEN_ADDEND (-1e38)
// How many parts of the score are looked at, since as a tree it can be enormous.
#define MAX_VISITS 400

typedef struct {
  ey_graph_t *graph;
  ey_index_t key;
  ey_exprs_t loads;  // those that the kernel has anyway
  ey_key_test_t test;
  int visits;
} reader_t;

// The body of the node that `expr` loads from, if that is a mask that was stored; else `expr`.
static ey_expr_t opened(reader_t *reader, ey_expr_t expr) {
  while (expr->kind == EY_EXPR_LOAD && !ey_guard_of(expr) && ey_expr_uses(expr, reader->key) &&
         expr->node->kind == EY_NODE_COMPUTE && !ey_body(expr->node)->has_loop)
    expr = ey_inline_load(reader->graph, expr);
  return expr;
}

// An opened mask may read a tensor whose memory has been reused by the time that attention runs.
static bool reads_live_tensors(const reader_t *reader, ey_expr_t expr) {
  ey_exprs_t loads = ey_parts_of_kind(reader->graph, expr, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++) {
    bool is_live = loads.items[i]->node->is_constant;
    for (int j = 0; j < reader->loads.count; j++)
      is_live |= reader->loads.items[j]->node == loads.items[i]->node;
    if (!is_live) return false;
  }
  return !expr->has_accumulator;
}

static bool is_linear(reader_t *reader, ey_expr_t expr) {
  if (!ey_expr_uses(expr, reader->key)) return true;
  if (expr->kind == EY_EXPR_INDEX || expr->kind == EY_EXPR_CONDITION)
    return ey_index_stride(reader->graph, expr->indices[0], reader->key) != NULL;
  bool is_linear_op = ey_is_op(expr, EY_OP_add) || ey_is_op(expr, EY_OP_sub) ||
                      ey_is_op(expr, EY_OP_neg) || ey_is_op(expr, EY_OP_cast);
  if (!is_linear_op || (expr->dtype != EY_I32 && expr->dtype != EY_I64)) return false;
  for (int i = 0; i < expr->operand_count; i++)
    if (++reader->visits > MAX_VISITS || !is_linear(reader, expr->operands[i])) return false;
  return true;
}

static bool changes_once(reader_t *reader, ey_expr_t condition) {
  if (!ey_is_op(condition, EY_OP_lt) && !ey_is_op(condition, EY_OP_le))
    return is_linear(reader, condition);
  return is_linear(reader, condition->operands[0]) && is_linear(reader, condition->operands[1]);
}

// False only if `condition` differs from `wanted` for every key of the tile.
static ey_expr_t may_be(reader_t *reader, ey_expr_t condition, bool wanted) {
  ey_graph_t *graph = reader->graph;
  if (++reader->visits > MAX_VISITS) return ey_bits(graph, EY_BOOL, true);
  condition = opened(reader, condition);
  if (ey_is_op(condition, EY_OP_not)) return may_be(reader, condition->operands[0], !wanted);
  if (ey_is_op(condition, EY_OP_and) || ey_is_op(condition, EY_OP_or)) {
    ey_expr_t first = may_be(reader, condition->operands[0], wanted);
    ey_expr_t second = may_be(reader, condition->operands[1], wanted);
    return (ey_is_op(condition, EY_OP_and) == wanted ? ey_and : ey_or)(graph, first, second);
  }
  if (!changes_once(reader, condition) || !reads_live_tensors(reader, condition))
    return ey_bits(graph, EY_BOOL, true);
  if (!wanted) condition = ey_unary(graph, EY_OP_not, condition);
  return ey_or(graph, ey_substitute_one(graph, condition, reader->key, reader->test.first_key),
               ey_substitute_one(graph, condition, reader->key, reader->test.last_key));
}

// False only if `score` is a constant of at most `limit`, or a sum with one, for the whole tile.
static ey_expr_t may_show(reader_t *reader, ey_expr_t score, double limit) {
  ey_graph_t *graph = reader->graph;
  if (++reader->visits > MAX_VISITS || !ey_dtype_is_float(score->dtype))
    return ey_bits(graph, EY_BOOL, true);
  score = opened(reader, score);
  if (score->kind == EY_EXPR_CONSTANT && ey_constant_as_double(score) <= limit) {
    reader->test.hidden_score = EY_MAX(reader->test.hidden_score, ey_constant_as_double(score));
    return ey_bits(graph, EY_BOOL, false);
  }
  if (ey_is_op(score, EY_OP_cast) && ey_dtype_bits(score->dtype) >= 16)
    return may_show(reader, score->operands[0], limit);
  if (ey_is_op(score, EY_OP_add)) {
    ey_expr_t first = may_show(reader, score->operands[0], HIDDEN_ADDEND);
    return ey_and(graph, first, may_show(reader, score->operands[1], HIDDEN_ADDEND));
  }
  if (!ey_is_op(score, EY_OP_select)) return ey_bits(graph, EY_BOOL, true);
  ey_expr_t arms[2];
  for (int i = 0; i < 2; i++) arms[i] = may_show(reader, score->operands[1 + i], limit);
  if (arms[0] == arms[1]) return arms[0];
  for (int i = 0; i < 2; i++)
    arms[i] = ey_and(graph, may_be(reader, score->operands[0], i == 0), arms[i]);
  return ey_or(graph, arms[0], arms[1]);
}

static bool hides(ey_expr_t arm) {
  return arm->kind == EY_EXPR_CONSTANT && ey_constant_as_double(arm) <= HIDDEN_SCORE;
}

// Drops each select that hides, if a tile's ends can show that it hides nothing between them.
static ey_expr_t unmask(reader_t *reader, ey_expr_t score) {
  ey_graph_t *graph = reader->graph;
  if (++reader->visits > MAX_VISITS || !ey_dtype_is_float(score->dtype)) return score;
  if (ey_is_op(score, EY_OP_cast))
    return ey_cast(graph, unmask(reader, score->operands[0]), score->dtype);
  if (ey_is_op(score, EY_OP_add)) {
    ey_expr_t first = unmask(reader, score->operands[0]),
              second = unmask(reader, score->operands[1]);
    if (ey_is_bits(first, 0) || ey_is_bits(second, 0)) return ey_is_bits(first, 0) ? second : first;
    return ey_add(graph, first, second);
  }
  ey_expr_t mask = opened(reader, score);
  for (int hidden = 1; hidden <= 2 && ey_is_op(mask, EY_OP_select); hidden++) {
    ey_expr_t shown = mask->operands[3 - hidden];
    if (!hides(mask->operands[hidden]) || (mask != score && shown->kind != EY_EXPR_CONSTANT))
      continue;
    ey_expr_t may_hide = may_be(reader, mask->operands[0], hidden == 1);
    if (ey_is_bits(may_hide, true)) break;
    reader->test.sees_all =
        ey_and(graph, reader->test.sees_all, ey_unary(graph, EY_OP_not, may_hide));
    return unmask(reader, shown);
  }
  return score;
}

ey_key_test_t ey_read_mask(ey_graph_t *graph, ey_expr_t score, ey_index_t key) {
  reader_t reader = {graph, key, ey_parts_of_kind(graph, score, EY_EXPR_LOAD)};
  reader.test.first_key = ey_axis(graph, ey_extent(key));
  reader.test.last_key = ey_axis(graph, ey_extent(key));
  reader.test.hidden_score = -INFINITY;
  reader.test.may_see = may_show(&reader, score, HIDDEN_SCORE);
  reader.visits = 0;
  reader.test.sees_all = ey_bits(graph, EY_BOOL, true);
  reader.test.unmasked = unmask(&reader, score);
  return reader.test;
}
