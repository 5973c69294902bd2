// Contractions of 16-bit operands, as dot products of the pairs that lie together in a word.
#include "compiler/graph/contraction.h"
#include "compiler/passes/dequantised.h"
#include "compiler/passes/passes.h"

typedef struct {
  ey_dtype_t dtype;  // EY_I16 or EY_BF16
  ey_map_t words;    // by the node that they are read from
} pass_t;

ey_index_t ey_paired_axis(ey_graph_t *graph, ey_expr_t sum, ey_expr_t load) {
  if (load->kind != EY_EXPR_LOAD || !load->index_count) return NULL;
  int last = load->index_count - 1;
  ey_index_t two = ey_int(graph, 2);
  if (!ey_is_int(ey_index_mod(graph, load->node->shape.at[last], two), 0)) return NULL;
  for (int i = 0; i < sum->index_count; i++) {
    ey_index_t axis = sum->indices[i], stride = ey_index_stride(graph, load->indices[last], axis);
    if (!stride || !ey_is_int(stride, 1) ||
        !ey_is_int(ey_index_mod(graph, ey_extent(axis), two), 0))
      continue;
    bool is_alone = !ey_guard_of(load) || !ey_expr_uses(ey_guard_of(load), axis);
    for (int j = 0; j < last; j++) is_alone &= !ey_index_uses(load->indices[j], axis);
    if (is_alone &&
        ey_is_int(ey_index_mod(graph, ey_index_sub(graph, load->indices[last], axis), two), 0))
      return axis;
  }
  return NULL;
}

static ey_expr_t before_widening(ey_graph_t *graph, ey_expr_t expr, ey_dtype_t dtype) {
  if (!ey_is_op(expr, EY_OP_cast)) return NULL;
  ey_expr_t narrow = expr->operands[0];
  // Widening bytes in two steps simplifies to one.
  if (dtype == EY_I16 && narrow->is_constant && ey_dtype_is_integer(narrow->dtype) &&
      ey_dtype_bits(narrow->dtype) < 16)
    return ey_cast(graph, narrow, dtype);
  return narrow->dtype == dtype ? narrow : NULL;
}

static ey_expr_t weight_pair(ey_graph_t *graph, ey_expr_t weight, ey_index_t axis,
                             ey_index_t first) {
  ey_expr_t halves[2];
  for (int i = 0; i < 2; i++) {
    ey_expr_t half = ey_substitute_one(graph, weight, axis, ey_index_offset(graph, first, i));
    halves[i] = ey_cast(graph, ey_bitcast(graph, half, EY_U16), EY_I32);
  }
  return ey_or(graph, halves[0],
               ey_binary(graph, EY_OP_shl, halves[1], ey_integer(graph, EY_I32, 16)));
}

static ey_expr_t multiply_pairs(ey_graph_t *graph, void *context, ey_node_t *node, ey_expr_t body) {
  pass_t *pass = context;
  ey_contraction_t contraction;
  if (node->is_constant || !ey_find_contraction(graph, body, &contraction) ||
      !contraction.weights->is_constant ||
      contraction.sum->dtype != (pass->dtype == EY_I16 ? EY_I32 : EY_F32))
    return body;
  ey_expr_t load = before_widening(graph, contraction.data, pass->dtype),
            weight = before_widening(graph, contraction.weights, pass->dtype);
  ey_index_t axis = load && weight ? ey_paired_axis(graph, contraction.sum, load) : NULL;
  if (!axis) return body;

  ey_node_t *words = ey_map_get(&pass->words, load->node);
  if (!words) ey_map_put(&pass->words, load->node, words = ey_as_words(graph, load->node));
  ey_index_t two = ey_int(graph, 2),
             pair = ey_axis(graph, ey_index_div(graph, ey_extent(axis), two));
  ey_index_t first = ey_index_mul(graph, pair, two);
  ey_indices_t position = ey_expr_indices(load), axes = ey_expr_indices(contraction.sum);
  ey_index_t *last = &position.at[position.count - 1];
  *last = ey_index_div(graph, ey_index_substitute(graph, *last, axis, first), two);
  axes.at[ey_find(&axes, axis)] = pair;
  ey_expr_t operands[2] = {ey_load_if(graph, words, position, ey_guard_of(load))};
  operands[1] = weight_pair(graph, weight, axis, first);
  ey_expr_t product = ey_dot(graph, pass->dtype == EY_I16 ? EY_OP_dot2 : EY_OP_dot2_bf16, operands);
  return ey_replace(graph, body, contraction.sum, ey_reduce(graph, EY_OP_add, axes, product));
}

void ey_pass_pairs(ey_graph_t *graph, ey_dtype_t dtype) {
  ey_rebuild(graph, ey_order_graph(graph), &(ey_map_t){graph->arena}, multiply_pairs,
             &(pass_t){dtype, {graph->arena}});
}

static ey_expr_t round_operands(ey_graph_t *graph, void *context, ey_node_t *node, ey_expr_t body) {
  (void)context;
  ey_contraction_t contraction;
  if (node->is_constant || !ey_find_contraction(graph, body, &contraction) ||
      !ey_reuses_data(&contraction))
    return body;
  ey_expr_t data = contraction.data, weights = contraction.weights;
  if (data->dtype != EY_F32 || !weights->is_constant || weights->kind != EY_EXPR_LOAD ||
      !ey_paired_axis(graph, contraction.sum, data))
    return body;
  ey_indices_t shape = data->node->shape;
  ey_node_t *rounded = ey_compute(
      graph, shape, ey_cast(graph, ey_load(graph, data->node, ey_axes(graph, shape)), EY_BF16));
  data =
      ey_cast(graph, ey_load_if(graph, rounded, ey_expr_indices(data), ey_guard_of(data)), EY_F32);
  ey_expr_t product = ey_mul(graph, data, ey_cast(graph, ey_cast(graph, weights, EY_BF16), EY_F32));
  return ey_replace(graph, body, contraction.sum,
                    ey_reduce(graph, EY_OP_add, ey_expr_indices(contraction.sum), product));
}

void ey_pass_round_to_bf16(ey_graph_t *graph) {
  ey_rebuild(graph, ey_order_graph(graph), &(ey_map_t){graph->arena}, round_operands, NULL);
}
