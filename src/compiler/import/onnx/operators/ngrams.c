// TfIdfVectorizer, on integer tokens.
#include "compiler/import/onnx/operators/operators.h"

static ey_onnx_numbers_t required_list(ey_onnx_call_t *call, const char *name) {
  const ey_onnx_attribute_t *attribute = ey_onnx_attribute(call, name);
  if (!attribute || !attribute->integers.count)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "attribute \"%s\" must list integers", name);
  return attribute->integers;
}

// How often each row of `grams` occurs in each row of `tokens`, with up to `most_skipped` tokens
// between neighbours, as [rows, grams].
static ey_node_t *count_occurrences(ey_graph_t *graph, ey_node_t *tokens, ey_node_t *grams,
                                    int64_t most_skipped) {
  ey_index_t length = tokens->shape.at[1];
  ey_indices_t shape =
      EY_INDICES(tokens->shape.at[0], grams->shape.at[0], ey_int(graph, most_skipped + 1), length);
  ey_indices_t axes = ey_axes(graph, shape);
  ey_index_t member = ey_axis(graph, grams->shape.at[1]);
  ey_index_t position = ey_index_add(
      graph, axes.at[3], ey_index_mul(graph, member, ey_index_offset(graph, axes.at[2], 1)));
  ey_expr_t is_inside = ey_within(graph, position, length);
  ey_expr_t token = ey_load_if(graph, tokens, EY_INDICES(axes.at[0], position), is_inside);
  ey_expr_t is_same = ey_eq(graph, token, ey_load(graph, grams, EY_INDICES(axes.at[1], member)));
  ey_expr_t matches =
      ey_reduce(graph, EY_OP_and, EY_INDICES(member), ey_and(graph, is_inside, is_same));
  ey_node_t *found = ey_convert(graph, ey_compute(graph, shape, matches), EY_F32);
  ey_axis_mask_t places = ey_axis_range(2, 4);
  return ey_squeeze(graph, ey_reduce_along(graph, EY_OP_add, found, places), places);
}

// The count of each n-gram in the pool, which lists those of one token, then of two, and so on.
static ey_node_t *count_pool(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *tokens) {
  ey_onnx_numbers_t pool = required_list(call, "pool_int64s");
  ey_onnx_numbers_t starts = required_list(call, "ngram_counts");
  int64_t most_skipped = EY_MIN(EY_MAX(ey_onnx_required_int(call, "max_skip_count"), 0), INT32_MAX);
  ey_nodes_t counts = {0};
  for (int size = 1; size <= starts.count; size++) {
    int64_t start = starts.items[size - 1],
            end = size < starts.count ? starts.items[size] : pool.count;
    if (start < 0 || start > end || end > pool.count)
      ey_fail(graph, EY_INVALID_ARGUMENT, "ngram_counts does not fit the pool");
    ey_indices_t shape = EY_INDICES(ey_int(graph, (end - start) / size), ey_int(graph, size));
    bool is_counted = size >= ey_onnx_required_int(call, "min_gram_length") &&
                      size <= ey_onnx_required_int(call, "max_gram_length");
    ey_node_t *grams = ey_constant(graph, EY_I64, shape, pool.items + start);
    EY_PUSH(graph->arena, counts,
            is_counted ? count_occurrences(graph, tokens, grams, size > 1 ? most_skipped : 0)
                       : ey_zeros(graph, EY_F32, EY_INDICES(tokens->shape.at[0], shape.at[0])));
  }
  return ey_concatenate(graph, counts.items, counts.count, 1);
}

static ey_node_t *import_tf_idf(ey_graph_t *graph, ey_onnx_call_t *call) {
  enum { TF, IDF, TFIDF };
  ey_node_t *input = ey_onnx_ranked_input(call, 0, 1, 2);
  ey_axis_mask_t added = ey_rank_of(input) == 1 ? ey_axis_bit(0) : 0;
  ey_node_t *counts =
      count_pool(graph, call, ey_unsqueeze(graph, ey_convert(graph, input, EY_I64), added));
  ey_onnx_numbers_t columns = required_list(call, "ngram_indexes");
  int64_t last = 0;
  for (int i = 0; i < columns.count; i++)
    last = EY_MAX(last, EY_MIN(columns.items[i], EY_MAX_SIZE));
  ey_node_t *targets =
      ey_constant(graph, EY_I64, EY_INDICES(ey_int(graph, columns.count)), columns.items);
  ey_node_t *y =
      ey_zeros(graph, EY_F32, ey_indices_with(counts->shape, 1, ey_int(graph, last + 1)));
  y = ey_scatter_elements(graph, EY_OP_add, y, ey_broadcast_to(graph, targets, counts->shape),
                          counts, 1);

  int mode = ey_onnx_choice(call, "mode", "TF|IDF|TFIDF");
  if (mode == IDF) y = ey_convert(graph, ey_convert(graph, y, EY_BOOL), EY_F32);
  const ey_onnx_attribute_t *weights = ey_onnx_attribute(call, "weights");
  if (mode != TF && weights && weights->floats.count) {
    ey_indices_t shape = EY_INDICES(ey_int(graph, weights->floats.count));
    y = ey_apply_onto(graph, EY_OP_mul, y,
                      ey_constant(graph, EY_F32, shape, weights->floats.items));
  }
  return ey_squeeze(graph, y, added);
}

const ey_onnx_operator_t ey_onnx_ngram_operators[] = {
    {"TfIdfVectorizer", import_tf_idf},
    {0},
};
