// Random numbers, and dropout. They have PyTorch's distributions, but not its generator's stream.
#include "compiler/import/torch/operators/operators.h"
#include "compiler/ops/selection.h"

enum { UNIFORM, NORMAL };

static ey_node_t *draw(ey_aten_call_t *call, int distribution, ey_type_t type) {
  ey_expr_t seed = ey_integer(call->graph, EY_U64, call->table->options->seed);
  return (distribution == NORMAL ? ey_draw_normal : ey_draw_uniform)(
      call->graph, &call->table->generator, seed, type);
}

static ey_node_t *import_random(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_indices_t shape =
      ey_aten_has(call, "self") ? ey_aten_self(call)->shape : ey_aten_shape(call, "size");
  ey_node_t *x = draw(call, call->variant, (ey_type_t){call->dtype, shape});
  if (call->variant == NORMAL || !ey_dtype_is_half(call->dtype)) return x;
  // Rounding must not reach 1.
  double most = 1 - ldexp(1, call->dtype == EY_F16 ? -11 : -8);
  return ey_compute(graph, shape, ey_clamp_between(graph, ey_each(graph, x), 0, most));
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
    {"randperm", "n", import_permutation},
    {"dropout", "input p train", import_dropout, EY_ATEN_MAY_KEEP, EY_MAX_AXES},
    {"native_dropout", "input p train=1", import_dropout, 0, EY_MAX_AXES},
    {"feature_dropout", "input p train", import_dropout, EY_ATEN_MAY_KEEP, 2},
    {"alpha_dropout feature_alpha_dropout", "input p train", import_dropout, EY_ATEN_MAY_KEEP},
    {0},
};
