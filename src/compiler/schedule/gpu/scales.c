// Moves a constant factor from a matmul's operand to its result, to spare the operand's own kernel:
//
//   q = qkv[0] * c
//   k = qkv[1] * c          ->      scores = sum(qkv[0] qkv[1]) * c^2
//   scores = sum(q k)
//
// Exporters write attention so. This is done only where the operand would be rounded to 16 bits and
// its source already is, so it just leaves out a rounding.
#include "compiler/schedule/gpu/scales.h"

#include <math.h>

#include "compiler/analysis/contraction.h"
#include "compiler/analysis/dequantised.h"
#include "compiler/passes/common/precision.h"

// Beyond this, a factor may be what keeps a sum within range.
#define MAX_FACTOR 256

// Whether a tensor is stored in 16 bits, or will be if its reader's operands are rounded.
static bool has_half_range(ey_graph_t *graph, ey_expr_t load) {
  ey_contraction_t found;
  const ey_node_t *node = load->node;
  return ey_dtype_is_half(node->dtype) ||
         (node->kind == EY_NODE_COMPUTE && ey_find_matmul(graph, ey_body(node), &found) &&
          found.rhs->is_constant);
}

// The operand without the factor that its node has, which joins `*factor`.
static ey_expr_t unscaled(ey_graph_t *graph, ey_expr_t operand, bool all_are_rounded,
                          double *factor) {
  ey_expr_t load = ey_without_float_casts(operand);
  if ((load == operand && !all_are_rounded) || load->kind != EY_EXPR_LOAD ||
      load->dtype != EY_F32 || load->is_constant || load->node->kind != EY_NODE_COMPUTE)
    return operand;
  ey_expr_t product = ey_inline_load(graph, load);
  if (!ey_is_op(product, EY_OP_mul) || product->operands[1]->kind != EY_EXPR_CONSTANT)
    return operand;
  ey_expr_t source = product->operands[0];
  ey_expr_t stored = ey_is_op(source, EY_OP_cast) ? source->operands[0] : source;
  double size = fabs(ey_constant_as_double(product->operands[1]));
  if (stored->kind != EY_EXPR_LOAD || !has_half_range(graph, stored) ||
      !(size <= MAX_FACTOR && size * MAX_FACTOR >= 1))
    return operand;
  *factor *= ey_constant_as_double(product->operands[1]);
  return ey_replace(graph, operand, load, source);
}

static ey_expr_t move_scales(ey_graph_t *graph, void *options, ey_node_t *node, ey_expr_t body) {
  (void)node;
  ey_contraction_t found;
  if (!ey_find_matmul(graph, body, &found) || found.sum->dtype != EY_F32 ||
      found.rhs->is_constant || !ey_is_op(found.sum->operands[0], EY_OP_mul))
    return body;
  bool all_are_rounded = ey_requested_half(options) != EY_DTYPE_NONE;
  double factor = 1;
  ey_expr_t lhs = unscaled(graph, found.lhs, all_are_rounded, &factor);
  ey_expr_t rhs = unscaled(graph, found.rhs, all_are_rounded, &factor);
  if (lhs == found.lhs && rhs == found.rhs) return body;
  ey_expr_t sum = ey_reduce(graph, EY_OP_add, ey_expr_indices(found.sum), ey_mul(graph, lhs, rhs));
  return ey_replace(graph, body, found.sum, ey_mul(graph, sum, ey_float(graph, EY_F32, factor)));
}

void ey_pass_move_scales(ey_pass_context_t *context) {
  ey_rebuild_graph(context->graph, move_scales, (void *)context->options);
}
