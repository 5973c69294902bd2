// Random numbers, and Dropout. The standard fixes distributions and not streams.
#include "compiler/import/onnx/operators/operators.h"

// Dropout's seed is an integer, and the others' a float.
static ey_expr_t seed_of(ey_graph_t *graph, ey_onnx_call_t *call) {
  const ey_onnx_attribute_t *seed = ey_onnx_attribute(call, "seed");
  if (seed && seed->integers.count) return ey_integer(graph, EY_U64, seed->integers.items[0]);
  if (!seed) return ey_integer(graph, EY_U64, call->importer->options->seed);
  return ey_bitcast(graph, ey_float(graph, EY_F64, ey_onnx_float(call, "seed", 0)), EY_U64);
}

static ey_node_t *draw_uniform(ey_graph_t *graph, ey_onnx_call_t *call, ey_type_t type) {
  return ey_draw_uniform(graph, &call->importer->generator, seed_of(graph, call), type);
}

static ey_type_t wanted_type(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *model = ey_onnx_optional(call, 0);
  if (model) return (ey_type_t){ey_onnx_type(call, "dtype", model->dtype), model->shape};
  ey_ints_t sizes = ey_onnx_ints(call, "shape");
  return (ey_type_t){ey_onnx_type(call, "dtype", EY_F32),
                     ey_static_shape(graph, sizes.at, sizes.count)};
}

static ey_node_t *import_random_uniform(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_type_t type = wanted_type(graph, call);
  double low = ey_onnx_float(call, "low", 0), range = ey_onnx_float(call, "high", 1) - low;
  ey_expr_t x = ey_each(graph, draw_uniform(graph, call, type));
  x = ey_plus(graph, ey_times(graph, x, range), low);
  return ey_compute(graph, type.shape, ey_cast(graph, x, type.dtype));
}

static ey_node_t *import_random_normal(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_type_t type = wanted_type(graph, call);
  ey_expr_t x =
      ey_each(graph, ey_draw_normal(graph, &call->importer->generator, seed_of(graph, call), type));
  x = ey_plus(graph, ey_times(graph, x, ey_onnx_float(call, "scale", 1)),
              ey_onnx_float(call, "mean", 0));
  return ey_compute(graph, type.shape, ey_cast(graph, x, type.dtype));
}

static ey_node_t *import_bernoulli(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *chances = ey_onnx_input(call, 0);
  ey_node_t *hits =
      ey_apply_onto(graph, EY_OP_lt, draw_uniform(graph, call, ey_type_of(chances)), chances);
  return ey_convert(graph, hits, ey_onnx_type(call, "dtype", chances->dtype));
}

// The class whose log-probability is greatest after adding Gumbel noise is a fair draw.
static ey_node_t *import_multinomial(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *logits = ey_unsqueeze(graph, ey_onnx_ranked_input(call, 0, 2, 2), ey_axis_bit(1));
  ey_index_t samples = ey_int(graph, ey_onnx_count(call, "sample_size", 1));
  ey_type_t type = {logits->dtype, ey_indices_with(logits->shape, 1, samples)};
  ey_expr_t noise = ey_each(graph, draw_uniform(graph, call, type));
  for (int i = 0; i < 2; i++) noise = ey_unary(graph, EY_OP_neg, ey_unary(graph, EY_OP_log, noise));
  ey_node_t *scores = ey_apply_onto(graph, EY_OP_add, ey_compute(graph, type.shape, noise), logits);
  ey_node_t *classes = ey_find_extreme(graph, EY_OP_max, scores, 2, false);
  return ey_convert(graph, ey_squeeze(graph, classes, ey_axis_bit(2)),
                    ey_onnx_type(call, "dtype", EY_I32));
}

static ey_node_t *import_dropout(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_expr_t is_training = ey_onnx_scalar(call, 2, EY_BOOL, 0);
  if (ey_is_bits(is_training, false)) {
    ey_expr_t kept = ey_integer(graph, call->opset < 10 ? x->dtype : EY_BOOL, 1);
    ey_onnx_set_output(call, 1, ey_compute(graph, x->shape, kept));
    return x;
  }
  ey_expr_t chance = ey_each(graph, draw_uniform(graph, call, ey_type_of(x)));
  ey_expr_t zero = ey_number(graph, chance, 0);
  ey_expr_t ratio =
      ey_select(graph, is_training, ey_onnx_scalar(call, 1, chance->dtype, 0.5), zero);
  ey_node_t *is_kept = ey_compute(graph, x->shape, ey_le(graph, ratio, chance));
  ey_onnx_set_output(call, 1, is_kept);
  ey_expr_t raised =
      ey_div(graph, ey_cast(graph, ey_each(graph, x), chance->dtype), ey_one_minus(graph, ratio));
  ey_expr_t y = ey_select(graph, ey_each(graph, is_kept), raised, zero);
  return ey_compute(graph, x->shape, ey_cast(graph, y, x->dtype));
}

const ey_onnx_operator_t ey_onnx_random_operators[] = {
    {"Bernoulli", import_bernoulli},
    {"Dropout", import_dropout},
    {"Multinomial", import_multinomial},
    {"RandomNormal", import_random_normal},
    {"RandomNormalLike", import_random_normal},
    {"RandomUniform", import_random_uniform},
    {"RandomUniformLike", import_random_uniform},
    {0},
};
