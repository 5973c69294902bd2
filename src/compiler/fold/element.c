// Single elements of small tensors, as expressions and as sizes. Exporters compute shapes with
// Shape, Gather and Concat. Looking through those nodes turns such a chain back into a symbolic
// size.
#include <math.h>

#include "compiler/fold/evaluate.h"
#include "compiler/graph/print.h"
#include "compiler/graph/rewrite.h"
#include "interpreter/lanes.h"

// Shape arithmetic is done on short vectors, a few steps deep.
#define SMALL_TENSOR 256
#define MAX_STEPS 300
#define MAX_UNROLLED 32

typedef struct {
  int depth;
} search_t;

static int64_t small_count(ey_graph_t *graph, ey_indices_t shape) {
  ey_index_t count = ey_product(graph, shape);
  return ey_is_static(count) ? count->constant : INT64_MAX;
}

static ey_expr_t unroll(ey_rewriter_t *rewriter, ey_expr_t reduce) {
  ey_graph_t *graph = rewriter->graph;
  ey_indices_t axes = ey_expr_indices(reduce), extents = ey_extents(axes);
  int64_t count = small_count(graph, extents);
  if (count > MAX_UNROLLED) return reduce;
  ey_expr_t total = ey_identity(graph, reduce->op, reduce->dtype);
  for (int64_t i = 0; i < count; i++) {
    ey_indices_t position = ey_unravel(graph, ey_int(graph, i), extents);
    ey_expr_t term = ey_substitute(graph, reduce->operands[0], axes, position);
    total = ey_binary(graph, reduce->op, total, ey_rewrite(rewriter, term));
  }
  return total;
}

static ey_expr_t look_through(ey_rewriter_t *rewriter, ey_expr_t expr) {
  ey_graph_t *graph = rewriter->graph;
  search_t *search = rewriter->context;
  if (expr->axes.count) return expr;
  if (expr->kind == EY_EXPR_REDUCE) return unroll(rewriter, expr);
  if (expr->kind != EY_EXPR_LOAD || expr->node->kind != EY_NODE_COMPUTE) return expr;
  const ey_node_t *node = expr->node;
  bool is_worth_it =
      node->is_constant || !node->inputs.count || small_count(graph, node->shape) <= SMALL_TENSOR;
  if (!is_worth_it || search->depth == MAX_STEPS) return expr;
  search->depth++;
  ey_expr_t value = ey_rewrite(rewriter, ey_inline_load(graph, expr));
  search->depth--;
  return value->depth < MAX_STEPS ? value : expr;
}

ey_expr_t ey_element(ey_graph_t *graph, ey_node_t *node, int64_t offset) {
  ey_rewriter_t rewriter = ey_rewriter(graph, &(search_t){0});
  rewriter.after = look_through;
  ey_expr_t load = ey_load(graph, node, ey_unravel(graph, ey_int(graph, offset), node->shape));
  ey_expr_t value = ey_rewrite(&rewriter, load);
  if (value->kind == EY_EXPR_CONSTANT || !node->is_constant) return value;
  return ey_bits(graph, node->dtype,
                 ey_lane_load(node->dtype, ey_constant_data(graph, node), (uint64_t)offset));
}

// Turns expressions into indices, trusting that arithmetic on sizes neither wraps nor rounds.
typedef struct {
  ey_graph_t *graph;
  ey_map_t done;
} converter_t;

// numerator / denominator, for floats that are multiples of a small power of two.
typedef struct {
  ey_index_t numerator;
  int64_t denominator;
} ratio_t;

static ey_index_t convert(converter_t *converter, ey_expr_t expr);

static ey_index_t one_if_nonnegative(ey_graph_t *graph, ey_index_t x) {
  ey_index_t zero = ey_int(graph, 0);
  return ey_index_min(graph, ey_index_max(graph, ey_index_offset(graph, x, 1), zero),
                      ey_int(graph, 1));
}

static ey_index_t one_if_at_most(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  ey_expr_t known = ey_at_most(graph, x, y);
  return known->kind == EY_EXPR_CONSTANT ? ey_int(graph, (int64_t)known->bits)
                                         : one_if_nonnegative(graph, ey_index_sub(graph, y, x));
}

static ey_index_t one_if_equal(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  ey_index_t not_above = one_if_at_most(graph, x, y);
  return ey_index_min(graph, not_above, one_if_at_most(graph, y, x));
}

static ey_index_t round_ratio(ey_graph_t *graph, ey_op_t op, ratio_t ratio) {
  ey_index_t denominator = ey_int(graph, ratio.denominator);
  if (op == EY_OP_ceil) return ey_index_ceil_div(graph, ratio.numerator, denominator);
  if (op != EY_OP_floor && ratio.denominator > 1 && ratio.numerator->low < 0) return NULL;
  return ey_index_div(graph, ratio.numerator, denominator);
}

static ratio_t convert_float(converter_t *converter, ey_expr_t expr, int depth) {
  ey_graph_t *graph = converter->graph;
  if (expr->kind == EY_EXPR_CONSTANT) {
    double value = ey_constant_as_double(expr);
    for (int64_t denominator = 1; denominator <= 256 && fabs(value) < 65536; denominator *= 2) {
      double scaled = value * (double)denominator;
      if (scaled == floor(scaled)) return (ratio_t){ey_int(graph, (int64_t)scaled), denominator};
    }
  }
  if (expr->kind != EY_EXPR_OP || depth == 0 || ey_dtype_bits(expr->dtype) < 32)
    return (ratio_t){0};
  if (expr->op == EY_OP_cast && !ey_dtype_is_float(expr->operands[0]->dtype))
    return (ratio_t){convert(converter, expr->operands[0]), 1};
  ratio_t x = convert_float(converter, expr->operands[0], depth - 1);
  if (!x.numerator || expr->op == EY_OP_cast) return x;
  if (expr->op == EY_OP_floor || expr->op == EY_OP_ceil || expr->op == EY_OP_trunc)
    return (ratio_t){round_ratio(graph, expr->op, x), 1};
  if (expr->op != EY_OP_mul) return (ratio_t){0};
  ratio_t y = convert_float(converter, expr->operands[1], depth - 1);
  if (!y.numerator || x.denominator * y.denominator > 256) return (ratio_t){0};
  return (ratio_t){ey_index_mul(graph, x.numerator, y.numerator), x.denominator * y.denominator};
}

static ey_index_t convert_cast(converter_t *converter, ey_expr_t expr) {
  ey_graph_t *graph = converter->graph;
  ey_expr_t source = expr->operands[0];
  if (expr->dtype != EY_BOOL && ey_dtype_bits(expr->dtype) < 32) return NULL;
  if (ey_dtype_is_float(source->dtype)) {
    ratio_t ratio = expr->dtype == EY_BOOL ? (ratio_t){0} : convert_float(converter, source, 6);
    return ratio.numerator ? round_ratio(graph, EY_OP_trunc, ratio) : NULL;
  }
  ey_index_t x = convert(converter, source);
  if (!x || expr->dtype != EY_BOOL) return x;
  return ey_index_sub(graph, ey_int(graph, 1), one_if_equal(graph, x, ey_int(graph, 0)));
}

// Division that rounds toward zero, by a divisor that is not negative.
static ey_index_t truncated_quotient(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  ey_index_t zero = ey_int(graph, 0);
  if (!ey_proves_at_most(graph, zero, y)) return NULL;
  ey_index_t above = ey_index_div(graph, ey_index_max(graph, x, zero), y);
  ey_index_t below = ey_index_max(graph, ey_index_scale(graph, x, -1), zero);
  return ey_index_sub(graph, above, ey_index_div(graph, below, y));
}

static ey_index_t convert_binary(ey_graph_t *graph, ey_expr_t expr, ey_index_t x, ey_index_t y) {
  bool is_bool = expr->dtype == EY_BOOL;
  ey_index_t quotient;
  switch (expr->op) {
    case EY_OP_add: return ey_index_add(graph, x, y);
    case EY_OP_sub: return ey_index_sub(graph, x, y);
    case EY_OP_mul: return ey_index_mul(graph, x, y);
    case EY_OP_div: return truncated_quotient(graph, x, y);
    case EY_OP_rem:
      quotient = truncated_quotient(graph, x, y);
      return quotient ? ey_index_sub(graph, x, ey_index_mul(graph, quotient, y)) : NULL;
    case EY_OP_and:
    case EY_OP_min: return is_bool || expr->op == EY_OP_min ? ey_index_min(graph, x, y) : NULL;
    case EY_OP_or:
    case EY_OP_max: return is_bool || expr->op == EY_OP_max ? ey_index_max(graph, x, y) : NULL;
    case EY_OP_le: return one_if_at_most(graph, x, y);
    case EY_OP_lt: return ey_index_sub(graph, ey_int(graph, 1), one_if_at_most(graph, y, x));
    case EY_OP_eq: return one_if_equal(graph, x, y);
    default: return NULL;
  }
}

static bool is_huge(ey_index_t index) {
  return index->constant < -EY_MAX_SIZE || index->constant > EY_MAX_SIZE;
}

static ey_index_t convert_select(converter_t *converter, const ey_expr_t *operands) {
  ey_graph_t *graph = converter->graph;
  ey_index_t condition = convert(converter, operands[0]);
  if (!condition) return NULL;
  if (ey_is_static(condition)) return convert(converter, operands[condition->constant ? 1 : 2]);
  ey_index_t then = convert(converter, operands[1]), otherwise = convert(converter, operands[2]);
  if (!then || !otherwise || is_huge(then) || is_huge(otherwise)) return NULL;
  ey_index_t change = ey_index_mul(graph, condition, ey_index_sub(graph, then, otherwise));
  return ey_index_add(graph, otherwise, change);
}

static ey_index_t convert_op(converter_t *converter, ey_expr_t expr) {
  ey_graph_t *graph = converter->graph;
  if (expr->op == EY_OP_cast) return convert_cast(converter, expr);
  if (expr->op == EY_OP_select) return convert_select(converter, expr->operands);
  ey_index_t x = convert(converter, expr->operands[0]);
  if (!x) return NULL;
  if (expr->op == EY_OP_neg) return ey_index_scale(graph, x, -1);
  if (expr->op == EY_OP_abs) return ey_index_max(graph, x, ey_index_scale(graph, x, -1));
  if (expr->op == EY_OP_not && expr->dtype == EY_BOOL)
    return ey_index_sub(graph, ey_int(graph, 1), x);
  ey_index_t y = expr->operand_count == 2 ? convert(converter, expr->operands[1]) : NULL;
  bool may_overflow = y && (is_huge(x) || is_huge(y)) && expr->op != EY_OP_min &&
                      expr->op != EY_OP_max && !ey_op_is_comparison(expr->op);
  return y && !may_overflow ? convert_binary(graph, expr, x, y) : NULL;
}

static ey_index_t convert(converter_t *converter, ey_expr_t expr) {
  ey_graph_t *graph = converter->graph;
  if (ey_dtype_is_float(expr->dtype)) return NULL;
  if (expr->kind == EY_EXPR_CONSTANT) return ey_int(graph, (int64_t)expr->bits);
  if (expr->kind == EY_EXPR_INDEX) return expr->indices[0];
  if (expr->kind == EY_EXPR_CONDITION) return one_if_nonnegative(graph, expr->indices[0]);
  if (expr->kind != EY_EXPR_OP) return NULL;
  const void *known = ey_map_get(&converter->done, expr);
  if (known) return known == expr ? NULL : known;
  ey_index_t index = convert_op(converter, expr);
  ey_map_put(&converter->done, expr, index ? (const void *)index : expr);
  return index;
}

ey_index_t ey_try_size_at(ey_graph_t *graph, ey_node_t *node, int64_t offset) {
  ey_index_t size = convert(&(converter_t){graph, {graph->arena}}, ey_element(graph, node, offset));
  return size && !size->has_values ? size : NULL;
}

ey_index_t ey_size_at(ey_graph_t *graph, ey_node_t *node, int64_t offset, int64_t low,
                      int64_t high) {
  ey_index_t size = ey_try_size_at(graph, node, offset);
  if (size) {
    ey_require_at_most(graph, ey_int(graph, low), size, "a size is below its least value");
    ey_require_at_most(graph, size, ey_int(graph, high), "a size is above its greatest value");
    return size;
  }
  if (ey_dtype_is_float(node->dtype))
    ey_fail(graph, EY_INVALID_ARGUMENT, "a size is %s, not an integer", ey_type_text(graph, node));
  ey_expr_t element = ey_load(graph, node, ey_unravel(graph, ey_int(graph, offset), node->shape));
  ey_node_t *scalar = ey_compute(graph, (ey_indices_t){0}, ey_cast(graph, element, EY_I64));
  return ey_read_size(graph, scalar, low, high);
}
