#include "compiler/ops/sampling.h"

#include <math.h>

#include "compiler/ops/random.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/selection.h"

#define DIGIT_BITS 4

// Each row's threshold lies from `least` on, below 2^DIGIT_BITS of these steps. Both are tensors,
// so that all the rounds share their kernels.
typedef struct {
  ey_node_t *least, *step;
} bracket_t;

static bracket_t narrow(ey_graph_t *graph, bracket_t bracket, ey_node_t *keys, ey_node_t *masses,
                        ey_node_t *needed) {
  int last = ey_rank_of(keys) - 1;
  ey_indices_t shape = ey_indices_with(keys->shape, last, ey_int(graph, 1 << DIGIT_BITS));
  ey_indices_t at = ey_axes(graph, shape);
  ey_expr_t step = ey_each(graph, bracket.step);
  ey_expr_t threshold = ey_add(graph, ey_each_in(graph, bracket.least, shape),
                               ey_mul(graph, step, ey_index_as(graph, at.at[last], EY_I32)));
  at.at[last] = ey_axis(graph, keys->shape.at[last]);
  ey_expr_t mass = ey_select(graph, ey_le(graph, threshold, ey_load(graph, keys, at)),
                             ey_load(graph, masses, at), ey_float(graph, EY_F32, 0));
  ey_node_t *above = ey_barrier(
      graph, ey_compute(graph, shape, ey_reduce(graph, EY_OP_add, EY_INDICES(at.at[last]), mass)));

  ey_node_t *suffices = ey_convert(graph, ey_apply_binary(graph, EY_OP_le, needed, above), EY_I32);
  ey_node_t *count = ey_reduce_along(graph, EY_OP_add, suffices, ey_axis_bit(last));
  ey_expr_t digit = ey_relu(graph, ey_plus(graph, ey_each(graph, count), -1));
  ey_expr_t least = ey_add(graph, ey_each(graph, bracket.least), ey_mul(graph, step, digit));
  ey_expr_t finer = ey_binary(graph, EY_OP_shr, step, ey_integer(graph, EY_I32, DIGIT_BITS));
  return (bracket_t){ey_barrier(graph, ey_compute(graph, count->shape, least)),
                     ey_barrier(graph, ey_scalar(graph, finer))};
}

// Finds, a digit at a time, the greatest logit from which up the masses add up to what is needed.
static ey_node_t *keep_enough(ey_graph_t *graph, ey_node_t *logits, ey_node_t *masses,
                              ey_node_t *needed) {
  ey_node_t *keys = ey_barrier(
      graph, ey_compute(graph, logits->shape, ey_order_key(graph, ey_each(graph, logits))));
  bracket_t bracket = {
      ey_barrier(graph, ey_compute(graph, needed->shape, ey_identity(graph, EY_OP_max, EY_I32))),
      ey_barrier(graph, ey_scalar(graph, ey_integer(graph, EY_I32, 1 << (32 - DIGIT_BITS))))};
  masses = ey_barrier(graph, masses);
  needed = ey_barrier(graph, needed);
  for (int i = 0; i < 32 / DIGIT_BITS; i++) bracket = narrow(graph, bracket, keys, masses, needed);
  ey_expr_t stays =
      ey_le(graph, ey_each_in(graph, bracket.least, keys->shape), ey_each(graph, keys));
  return ey_compute(
      graph, logits->shape,
      ey_select(graph, stays, ey_each(graph, logits), ey_float(graph, EY_F32, -INFINITY)));
}

static ey_node_t *for_each_row(ey_graph_t *graph, const ey_node_t *logits, ey_expr_t value) {
  return ey_compute(graph, ey_indices_with(logits->shape, ey_rank_of(logits) - 1, ey_int(graph, 1)),
                    value);
}

ey_node_t *ey_keep_top_k(ey_graph_t *graph, ey_node_t *logits, ey_expr_t count) {
  ey_expr_t one = ey_float(graph, EY_F32, 1);
  return keep_enough(
      graph, logits, ey_compute(graph, logits->shape, one),
      for_each_row(graph, logits, ey_max(graph, ey_cast(graph, count, EY_F32), one)));
}

// The likeliest has a weight of 1, and is always needed.
ey_node_t *ey_keep_top_p(ey_graph_t *graph, ey_node_t *logits, ey_expr_t share,
                         ey_expr_t temperature) {
  ey_axis_mask_t last = ey_axis_bit(ey_rank_of(logits) - 1);
  ey_node_t *below =
      ey_apply_onto(graph, EY_OP_sub, logits, ey_reduce_along(graph, EY_OP_max, logits, last));
  ey_node_t *weights =
      ey_compute(graph, logits->shape,
                 ey_unary(graph, EY_OP_exp, ey_div(graph, ey_each(graph, below), temperature)));
  ey_expr_t total = ey_each(graph, ey_reduce_along(graph, EY_OP_add, weights, last));
  ey_expr_t needed = ey_max(graph, ey_mul(graph, share, total), ey_float(graph, EY_F32, 1));
  return keep_enough(graph, logits, weights, for_each_row(graph, logits, needed));
}

// Each token runs a race, in a time that is exponentially distributed with its probability as the
// rate. Unlikely ones win only in very short times, which log1p keeps apart.
ey_node_t *ey_draw(ey_graph_t *graph, ey_node_t *logits, ey_node_t *seeds, ey_expr_t temperature) {
  int last = ey_rank_of(logits) - 1;
  ey_indices_t at = ey_axes(graph, logits->shape);
  ey_index_t position = ey_ravel(graph, ey_indices_part(at, 1, at.count),
                                 ey_indices_part(logits->shape, 1, at.count));
  ey_expr_t seed = ey_cast(graph, ey_load(graph, seeds, EY_INDICES(at.at[0])), EY_U64);
  ey_expr_t bits = ey_split_mix(graph, seed, ey_index_as(graph, position, EY_U64));
  bits = ey_cast(graph, ey_binary(graph, EY_OP_shr, bits, ey_integer(graph, EY_U64, 33)), EY_I32);
  ey_expr_t uniform = ey_clamp_between(
      graph, ey_times(graph, ey_cast(graph, bits, EY_F32), 0x1p-31), 0x1p-32, 1 - 0x1p-24);
  ey_expr_t time = ey_times(graph, ey_unary(graph, EY_OP_log1p, ey_times(graph, uniform, -1)), -1);
  ey_expr_t score = ey_sub(graph, ey_each(graph, logits),
                           ey_mul(graph, temperature, ey_unary(graph, EY_OP_log, time)));
  ey_node_t *scores = ey_barrier(graph, ey_compute(graph, logits->shape, score));
  return ey_squeeze(graph, ey_find_extreme(graph, EY_OP_max, scores, last, false),
                    ey_axis_bit(last));
}
