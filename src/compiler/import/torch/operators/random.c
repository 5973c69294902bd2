// Random numbers, and dropout. They have PyTorch's distributions, but not its generator's stream.
#include "compiler/import/torch/operators/operators.h"
#include "compiler/ops/selection.h"

enum { UNIFORM, NORMAL };

static ey_node_t *draw(ey_aten_call_t *call, int distribution, ey_type_t type) {
  ey_expr_t seed = ey_integer(call->graph, EY_U64, call->table->options->seed);
  return (distribution == NORMAL ? ey_draw_normal : ey_draw_uniform)(
      call->graph, &call->table->generator, seed, type);
}

static ey_indices_t drawn_shape(ey_aten_call_t *call) {
  if (ey_aten_has(call, "size")) return ey_aten_shape(call, "size");
  if (ey_aten_has(call, "self")) return ey_aten_tensor(call, "self")->shape;
  return ey_broadcast_shapes(call->graph, ey_aten_tensor(call, "mean")->shape,
                             ey_aten_tensor(call, "std")->shape);
}

static ey_node_t *import_random(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_indices_t shape = drawn_shape(call);
  ey_node_t *x = draw(call, call->variant, (ey_type_t){call->dtype, shape});
  if (call->variant == NORMAL || !ey_dtype_is_half(call->dtype)) return x;
  // Rounding must not reach 1.
  double most = 1 - ldexp(1, call->dtype == EY_F16 ? -11 : -8);
  return ey_compute(graph, shape, ey_clamp_between(graph, ey_each(graph, x), 0, most));
}

static ey_node_t *import_normal(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = draw(call, NORMAL, (ey_type_t){call->dtype, drawn_shape(call)});
  x = ey_apply_onto(graph, EY_OP_mul, x, ey_aten_tensor(call, "std"));
  return ey_apply_onto(graph, EY_OP_add, x, ey_aten_tensor(call, "mean"));
}

static ey_node_t *import_integers(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = draw(call, UNIFORM, (ey_type_t){EY_F64, drawn_shape(call)});
  ey_expr_t low = ey_aten_scalar_or(call, "low", EY_I64, 0);
  ey_expr_t range =
      ey_cast(graph, ey_sub(graph, ey_aten_scalar(call, "high", EY_I64), low), EY_F64);
  return ey_compute(
      graph, x->shape,
      ey_add(graph, low, ey_cast(graph, ey_mul(graph, ey_each(graph, x), range), EY_I64)));
}

static ey_node_t *import_bernoulli(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = draw(call, UNIFORM, (ey_type_t){call->dtype, drawn_shape(call)});
  return ey_apply_onto(graph, EY_OP_lt, x,
                       ey_aten_tensor(call, ey_aten_has(call, "p") ? "p" : "self"));
}

// Each class waits an exponential time at the rate of its weight, and the first to come are drawn.
static ey_node_t *import_multinomial(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *weights = ey_aten_self(call);
  ey_require_rank(graph, weights, 1, 2, "the weights");
  int last = ey_rank_of(weights) - 1;
  ey_index_t count = ey_aten_per_axis(call, "num_samples", 1).at[0], one = ey_int(graph, 1);
  bool replaces = ey_aten_flag(call, "replacement");
  weights = ey_unsqueeze(graph, weights, ey_axis_bit(last));
  ey_node_t *times =
      draw(call, UNIFORM,
           (ey_type_t){EY_F32, ey_indices_with(weights->shape, last, replaces ? count : one)});
  times = ey_apply_unary(graph, EY_OP_abs, ey_apply_unary(graph, EY_OP_log, times));
  times = ey_apply_onto(graph, EY_OP_div, times, weights);
  return ey_merge_axes(graph,
                       ey_top_positions(graph, times, last + 1, replaces ? one : count, false),
                       last, last + 2);
}

static ey_node_t *import_permutation(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_type_t type = {EY_F64, ey_aten_per_axis(call, "n", 1)};
  return ey_argsort(graph, draw(call, UNIFORM, type), 0, false);
}

// The variant is how many leading axes have draws of their own.
static ey_node_t *import_dropout(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  double chance = ey_aten_flag(call, "train") ? ey_aten_float(call, "p") : 0;
  if (chance == 0) {
    if (call->declared.count > 1)
      ey_aten_give(call, ey_compute(graph, x->shape, ey_bits(graph, EY_BOOL, true)));
    return x;
  }
  if (!call->variant)
    ey_fail(graph, EY_UNIMPLEMENTED, "it is not supported in training; call eval() first");
  ey_type_t type = ey_type_of(x);
  for (int i = call->variant; i < type.shape.count; i++) type.shape.at[i] = ey_int(graph, 1);
  ey_expr_t drawn = ey_each(graph, draw(call, UNIFORM, type));
  ey_node_t *is_kept =
      ey_compute(graph, type.shape, ey_le(graph, ey_number(graph, drawn, chance), drawn));
  if (call->declared.count > 1) ey_aten_give(call, is_kept);
  ey_node_t *raised = ey_scaled(graph, ey_widened(graph, x), chance < 1 ? 1 / (1 - chance) : 0);
  return ey_apply_onto(graph, EY_OP_mul, raised, is_kept);
}

const ey_aten_row_t ey_aten_random_rows[] = {
    {"rand", "size", import_random, 0, UNIFORM},
    {"rand_like", "self", import_random, 0, UNIFORM},
    {"randn", "size", import_random, 0, NORMAL},
    {"randn_like", "self", import_random, 0, NORMAL},
    {"normal normal_functional", "self mean=0 std=1", import_normal},
    {"normal.Tensor_Tensor normal.float_Tensor", "mean std", import_normal},
    {"normal.Tensor_float", "mean std=1", import_normal},
    {"normal.float_float", "mean std size", import_normal},
    {"randint", "high size", import_integers},
    {"randint.low", "low high size", import_integers},
    {"randint_like", "self high", import_integers},
    {"randint_like.low_dtype", "self low high", import_integers},
    {"bernoulli", "self", import_bernoulli},
    {"bernoulli.p bernoulli.float bernoulli.Tensor", "self p=5e-1", import_bernoulli},
    {"multinomial", "self num_samples replacement=0", import_multinomial},
    {"randperm", "n", import_permutation},
    {"dropout", "input p train", import_dropout, EY_ATEN_MAY_KEEP, EY_MAX_AXES},
    {"native_dropout", "input p train=1", import_dropout, 0, EY_MAX_AXES},
    {"feature_dropout", "input p train", import_dropout, EY_ATEN_MAY_KEEP, 2},
    {"alpha_dropout feature_alpha_dropout", "input p train", import_dropout, EY_ATEN_MAY_KEEP},
    {0},
};
