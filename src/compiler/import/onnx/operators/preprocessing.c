// The operators of ai.onnx.ml that prepare features: scaling, imputing, encoding and selecting.
#include "compiler/import/onnx/operators/classical.h"

static ey_node_t *import_scaler(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 1, 2);
  x = ey_convert(graph, x, x->dtype == EY_F64 ? EY_F64 : EY_F32);
  x = ey_apply_onto(graph, EY_OP_sub, x, ey_onnx_vector(call, "offset"));
  return ey_convert(graph, ey_apply_onto(graph, EY_OP_mul, x, ey_onnx_vector(call, "scale")),
                    EY_F32);
}

// A row whose norm is 0 stays as it is.
static ey_node_t *import_normalizer(ey_graph_t *graph, ey_onnx_call_t *call) {
  enum { MAX, L1, L2 };
  ey_node_t *x = ey_convert(graph, ey_onnx_ranked_input(call, 0, 1, 2), EY_F32), *terms = x;
  int kind = ey_onnx_choice(call, "norm", "MAX|L1|L2");
  if (kind == L1) terms = ey_apply_unary(graph, EY_OP_abs, x);
  if (kind == L2) terms = ey_apply_binary(graph, EY_OP_mul, x, x);
  ey_node_t *norms = ey_reduce_along(graph, kind == MAX ? EY_OP_max : EY_OP_add, terms,
                                     ey_axis_bit(ey_rank_of(x) - 1));
  if (kind == L2) norms = ey_apply_unary(graph, EY_OP_sqrt, norms);
  ey_expr_t norm = ey_each_in(graph, norms, x->shape);
  norm = ey_select(graph, ey_cast(graph, norm, EY_BOOL), norm, ey_number(graph, norm, 1));
  return ey_compute(graph, x->shape, ey_div(graph, ey_each(graph, x), norm));
}

static ey_node_t *import_binarizer(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_expr_t value = ey_cast(graph, ey_each(graph, x), x->dtype == EY_F32 ? EY_F32 : EY_F64);
  ey_expr_t threshold = ey_number(graph, value, ey_onnx_float(call, "threshold", 0));
  return ey_compute(graph, x->shape, ey_cast(graph, ey_lt(graph, threshold, value), x->dtype));
}

// Equality by which a NaN can be looked for.
static ey_expr_t matches(ey_graph_t *graph, ey_expr_t x, ey_expr_t key) {
  key = ey_cast(graph, key, x->dtype);
  if (!ey_dtype_is_float(x->dtype)) return ey_eq(graph, x, key);
  return ey_or(graph, ey_eq(graph, x, key),
               ey_and(graph, ey_is_nan(graph, x), ey_is_nan(graph, key)));
}

static ey_node_t *import_imputer(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_expr_t missing_float = ey_float(graph, EY_F32, ey_onnx_float(call, "replaced_value_float", 0));
  ey_expr_t missing_integer =
      ey_integer(graph, EY_I64, ey_onnx_int(call, "replaced_value_int64", 0));
  bool is_float = ey_dtype_is_float(x->dtype);
  ey_node_t *fills =
      ey_onnx_required_vector(call, is_float ? "imputed_value_floats" : "imputed_value_int64s");
  ey_expr_t value = ey_each(graph, x),
            fill = ey_cast(graph, ey_each_in(graph, fills, x->shape), x->dtype);
  ey_expr_t is_missing = matches(graph, value, is_float ? missing_float : missing_integer);
  return ey_compute(graph, x->shape, ey_select(graph, is_missing, fill, value));
}

// The position of the first key that each element matches, or else the number of keys.
static ey_node_t *find_keys(ey_graph_t *graph, ey_node_t *x, ey_node_t *keys) {
  ey_indices_t key = EY_INDICES(ey_axis(graph, keys->shape.at[0]));
  ey_expr_t position =
      ey_select(graph, matches(graph, ey_each(graph, x), ey_load(graph, keys, key)),
                ey_from_index(graph, key.at[0]), ey_from_index(graph, keys->shape.at[0]));
  return ey_compute(graph, x->shape, ey_reduce(graph, EY_OP_min, key, position));
}

// LabelEncoder's keys and values each have an attribute for each type.
static ey_node_t *encoder_list(ey_onnx_call_t *call, const char *role) {
  static const char *const types[] = {"_strings", "_int64s", "_floats"};
  for (size_t i = 0; i < EY_COUNT_OF(types); i++) {
    ey_node_t *list =
        ey_onnx_vector(call, ey_arena_format(call->graph->arena, "%s%s", role, types[i]));
    if (list) return list;
  }
  return ey_onnx_required_vector(call, role);
}

static ey_node_t *import_label_encoder(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_onnx_vector(call, "classes_strings");
  ey_node_t *keys = encoder_list(call, "keys"), *values = encoder_list(call, "values");
  ey_require_shape(graph, values, keys->shape, "the values");
  ey_expr_t fallback =
      ey_dtype_is_float(values->dtype)
          ? ey_float(graph, values->dtype, ey_onnx_float(call, "default_float", -0.0))
          : ey_integer(graph, values->dtype, ey_onnx_int(call, "default_int64", -1));
  ey_node_t *given = ey_onnx_vector(call, "default");
  if (given) fallback = ey_cast(graph, ey_only_element(graph, given), values->dtype);
  values = ey_pad_to(graph, values, 0, ey_index_offset(graph, keys->shape.at[0], 1), fallback);
  return ey_gather(graph, values, find_keys(graph, ey_onnx_input(call, 0), keys), 0);
}

static ey_node_t *import_one_hot_encoder(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_onnx_vector(call, "cats_strings");
  ey_node_t *categories = ey_convert(graph, ey_onnx_required_vector(call, "cats_int64s"), EY_I64);
  ey_node_t *x = ey_convert(graph, ey_onnx_input(call, 0), EY_I64);
  if (!ey_onnx_int(call, "zeros", 1)) {
    ey_expr_t is_known = ey_lt(graph, ey_each(graph, find_keys(graph, x, categories)),
                               ey_from_index(graph, categories->shape.at[0]));
    ey_check(graph, x->shape, is_known, "a value is none of the categories");
  }
  x = ey_unsqueeze(graph, x, ey_axis_bit(ey_rank_of(x)));
  return ey_convert(graph, ey_apply_binary(graph, EY_OP_eq, x, categories), EY_F32);
}

// As in ONNX Runtime, a vector gives a matrix of one row.
static ey_node_t *import_feature_extractor(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 1, EY_MAX_RANK), *indices = ey_onnx_input(call, 1);
  if (ey_rank_of(x) == 1) x = ey_unsqueeze(graph, x, ey_axis_bit(0));
  indices = ey_as_vector(graph, indices);
  return ey_gather(graph, x, indices, ey_rank_of(x) - 1);
}

// Each input's rows are cropped, or padded with zeros, to the width that is listed for it.
static ey_node_t *import_feature_vectorizer(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_nodes_t parts = ey_onnx_inputs_from(call, 0);
  ey_onnx_doubles_t widths = ey_onnx_doubles(call, "inputdimensions", EY_MAX(parts.count, 1));
  ey_onnx_input(call, 0);
  for (int i = 0; i < parts.count; i++) {
    if (!(widths.at[i] >= 0 && widths.at[i] <= INT32_MAX))
      ey_fail(graph, EY_INVALID_ARGUMENT, "%g is an impossible width", widths.at[i]);
    ey_node_t *part = ey_convert(graph, ey_onnx_ranked_input(call, i, 1, EY_MAX_RANK), EY_F32);
    if (ey_rank_of(part) == 1) part = ey_unsqueeze(graph, part, ey_axis_bit(0));
    part = ey_merge_axes(graph, part, 1, ey_rank_of(part));
    parts.items[i] = ey_pad_to(graph, part, 1, ey_int(graph, (int64_t)widths.at[i]), NULL);
  }
  return ey_concatenate(graph, parts.items, parts.count, 1);
}

const ey_onnx_operator_t ey_onnx_preprocessing_operators[] = {
    {"ai.onnx.ml.ArrayFeatureExtractor", import_feature_extractor},
    {"ai.onnx.ml.Binarizer", import_binarizer},
    {"ai.onnx.ml.FeatureVectorizer", import_feature_vectorizer},
    {"ai.onnx.ml.Imputer", import_imputer},
    {"ai.onnx.ml.LabelEncoder", import_label_encoder},
    {"ai.onnx.ml.Normalizer", import_normalizer},
    {"ai.onnx.ml.OneHotEncoder", import_one_hot_encoder},
    {"ai.onnx.ml.Scaler", import_scaler},
    {0},
};
