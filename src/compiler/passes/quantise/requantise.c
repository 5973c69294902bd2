// Shortens the way from an f32 to a byte and back, which follows each layer of a quantised network.
//
//   as imported:  f32(u8(round_even(x) + zero)) - zero
//   here:         clamp(x, -zero, 255 - zero) + ROUNDER - ROUNDER
//
// The clamp's ends are whole, so it can come before the rounding. The results are the same in every
// bit.
#include <math.h>

#include "compiler/graph/retarget.h"
#include "compiler/passes/passes.h"

// Adding this to a small f32 rounds it to even, and leaves its whole part in the lowest bits.
#define ROUNDER 0x1.8p23
#define ROUNDER_BITS 0x4B400000
#define LARGEST_OFFSET 256

// byte(round_even(x) + zero) + offset
typedef struct {
  ey_expr_t x;
  ey_dtype_t byte;
  int zero, offset;
} quantised_t;

// `expr` without a small whole number that it adds or subtracts, which goes to `*offset`.
static ey_expr_t without_offset(ey_expr_t expr, int *offset) {
  *offset = 0;
  if ((!ey_is_op(expr, EY_OP_add) && !ey_is_op(expr, EY_OP_sub)) ||
      expr->operands[1]->kind != EY_EXPR_CONSTANT)
    return expr;
  double constant = ey_constant_as_double(expr->operands[1]);
  if (fabs(constant) > LARGEST_OFFSET || constant != trunc(constant)) return expr;
  *offset = (int)(expr->op == EY_OP_add ? constant : -constant);
  return expr->operands[0];
}

static bool match_byte(ey_expr_t byte, quantised_t *found) {
  if (!ey_is_op(byte, EY_OP_cast) || (byte->dtype != EY_U8 && byte->dtype != EY_I8) ||
      byte->operands[0]->dtype != EY_F32)
    return false;
  ey_expr_t rounded = without_offset(byte->operands[0], &found->zero);
  if (!ey_is_op(rounded, EY_OP_round_even)) return false;
  found->x = rounded->operands[0];
  found->byte = byte->dtype;
  return true;
}

// The byte itself, or an f32 or an i32 of it with an offset.
static bool match(ey_expr_t expr, quantised_t *found) {
  if (expr->dtype != EY_F32 && expr->dtype != EY_I32) return match_byte(expr, found);
  ey_expr_t widened = without_offset(expr, &found->offset);
  return ey_is_op(widened, EY_OP_cast) && match_byte(widened->operands[0], found);
}

// A NaN becomes a byte of 0, as in a cast. Where that is the low end, the first comparison does it.
static ey_expr_t clamped(ey_graph_t *graph, const quantised_t *parts) {
  int least = parts->byte == EY_I8 ? INT8_MIN : 0;
  ey_expr_t x = parts->x, low = ey_float(graph, EY_F32, least - parts->zero);
  ey_expr_t high = ey_float(graph, EY_F32, least + UINT8_MAX - parts->zero);
  if (least) x = ey_select(graph, ey_eq(graph, x, x), x, ey_float(graph, EY_F32, -parts->zero));
  x = ey_select(graph, ey_lt(graph, low, x), x, low);
  return ey_select(graph, ey_lt(graph, x, high), x, high);
}

static ey_expr_t as_float(ey_graph_t *graph, const quantised_t *parts) {
  ey_expr_t x = clamped(graph, parts);
  // Rounding anything negative could give a negative zero.
  if (parts->byte == EY_U8 && !parts->zero && !parts->offset)
    return ey_unary(graph, EY_OP_round_even, x);
  return ey_sub(graph, ey_add(graph, x, ey_float(graph, EY_F32, ROUNDER)),
                ey_float(graph, EY_F32, ROUNDER - parts->zero - parts->offset));
}

// A narrow type drops the rounder's own bits by itself.
static ey_expr_t as_integer(ey_graph_t *graph, const quantised_t *parts, ey_dtype_t dtype) {
  ey_expr_t sum = ey_add(graph, clamped(graph, parts), ey_float(graph, EY_F32, ROUNDER));
  int offset = parts->zero + parts->offset - (ey_dtype_bits(dtype) > 16 ? ROUNDER_BITS : 0);
  return ey_cast(graph,
                 ey_add(graph, ey_bitcast(graph, sum, EY_I32), ey_integer(graph, EY_I32, offset)),
                 dtype);
}

static bool match_integer_cast(ey_expr_t expr, quantised_t *found) {
  return ey_is_op(expr, EY_OP_cast) && ey_dtype_is_integer(expr->dtype) &&
         ey_dtype_is_integer(expr->operands[0]->dtype) && match(expr->operands[0], found);
}

static ey_expr_t shorten(ey_rewriter_t *rewriter, ey_expr_t expr) {
  quantised_t parts = {0};
  if (!match_integer_cast(expr, &parts)) {
    parts = (quantised_t){0};
    if (!match(expr, &parts)) return NULL;
  }
  parts.x = ey_rewrite(rewriter, parts.x);
  return expr->dtype == EY_F32 ? as_float(rewriter->graph, &parts)
                               : as_integer(rewriter->graph, &parts, expr->dtype);
}

static ey_expr_t shorten_body(ey_graph_t *graph, void *context, ey_node_t *node, ey_expr_t body) {
  ey_rewriter_t rewriter = ey_rewriter(graph, context);
  rewriter.before = shorten;
  return node->is_constant ? body : ey_rewrite(&rewriter, body);
}

void ey_pass_requantise(ey_pass_context_t *context) {
  if (context->has_integer_products) ey_rebuild_graph(context->graph, shorten_body, NULL);
}
