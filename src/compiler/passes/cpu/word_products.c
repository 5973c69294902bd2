// Contractions of narrow operands, as dot products of the two or four that lie together in a word.
#include "compiler/analysis/contraction.h"
#include "compiler/analysis/dequantised.h"
#include "compiler/fold/evaluate.h"
#include "compiler/passes/passes.h"

// Two products of such a weight and an unsigned byte fit in 16 bits.
#define LARGEST_SMALL_BYTE 64

typedef struct {
  ey_dtype_t data, weights, sum;
  ey_op_t op;
} product_t;

static const product_t products[] = {{EY_U8, EY_I8, EY_I32, EY_OP_dot4},
                                     {EY_U8, EY_I8, EY_I32, EY_OP_dot4_small},
                                     {EY_I16, EY_I16, EY_I32, EY_OP_dot2},
                                     {EY_BF16, EY_BF16, EY_F32, EY_OP_dot2_bf16}};

typedef struct {
  const product_t *product;
  const ey_cpu_t *cpu;
  ey_map_t words;  // by the node that they are read from
} pass_t;

static bool is_multiple(ey_graph_t *graph, ey_index_t index, int factor) {
  return ey_is_int(ey_index_mod(graph, index, ey_int(graph, factor)), 0);
}

static bool moves_only(ey_expr_t load, ey_index_t axis, int dimension) {
  for (int i = 0; i < load->index_count; i++)
    if (i != dimension && ey_index_uses(load->indices[i], axis)) return false;
  return !ey_guard_of(load) || !ey_expr_uses(ey_guard_of(load), axis);
}

ey_index_t ey_channel_axis(ey_expr_t sum, ey_expr_t load) {
  ey_indices_t axes = ey_expr_indices(sum);
  for (int i = load->kind == EY_EXPR_LOAD ? load->index_count : 0; i--;) {
    ey_index_t axis = load->indices[i];
    if (ey_find(&axes, axis) >= 0 && ey_is_static(ey_extent(axis)) && moves_only(load, axis, i))
      return axis;
  }
  return NULL;
}

ey_index_t ey_word_axis(ey_graph_t *graph, ey_expr_t sum, ey_expr_t load, int fields) {
  if (load->kind != EY_EXPR_LOAD || !load->index_count) return NULL;
  int last = load->index_count - 1;
  if (!is_multiple(graph, load->node->shape.at[last], fields)) return NULL;
  for (int i = 0; i < sum->index_count; i++) {
    ey_index_t axis = sum->indices[i], stride = ey_index_stride(graph, load->indices[last], axis);
    if (!stride || !ey_is_int(stride, 1) || !is_multiple(graph, ey_extent(axis), fields)) continue;
    if (moves_only(load, axis, last) &&
        is_multiple(graph, ey_index_sub(graph, load->indices[last], axis), fields))
      return axis;
  }
  return NULL;
}

bool ey_are_small_bytes(ey_graph_t *graph, ey_expr_t weights) {
  if (weights->kind != EY_EXPR_LOAD || weights->dtype != EY_I8 ||
      !ey_can_evaluate(graph, weights->node))
    return false;
  const int8_t *bytes = ey_constant_data(graph, weights->node);
  int64_t count = ey_product(graph, weights->node->shape)->constant;
  for (int64_t i = 0; i < count; i++)
    if (bytes[i] < -LARGEST_SMALL_BYTE || bytes[i] > LARGEST_SMALL_BYTE) return false;
  return true;
}

static ey_expr_t before_widening(ey_expr_t expr, ey_dtype_t dtype) {
  return ey_is_op(expr, EY_OP_cast) && expr->operands[0]->dtype == dtype ? expr->operands[0] : NULL;
}

// Widening bytes in two steps simplifies to one.
static ey_expr_t narrow_weight(ey_graph_t *graph, ey_expr_t expr, ey_dtype_t dtype) {
  if (dtype == EY_I16 && ey_is_op(expr, EY_OP_cast) &&
      ey_dtype_is_integer(expr->operands[0]->dtype) && ey_dtype_bits(expr->operands[0]->dtype) < 16)
    return ey_cast(graph, expr->operands[0], dtype);
  return before_widening(expr, dtype);
}

// Word number `word` of the values along `axis`, with zeros past its end.
static ey_expr_t word_of(ey_graph_t *graph, ey_expr_t value, ey_index_t axis, ey_index_t word) {
  int bits = ey_dtype_bits(value->dtype), fields = 32 / bits;
  ey_expr_t result = NULL;
  for (int i = 0; i < fields; i++) {
    ey_index_t at = ey_index_offset(graph, ey_index_scale(graph, word, fields), i);
    ey_expr_t exists = ey_within(graph, at, ey_extent(axis));
    if (ey_is_bits(exists, false)) break;
    ey_expr_t field = ey_guarded(graph, ey_substitute_one(graph, value, axis, at), exists);
    field = ey_cast(graph, ey_bitcast(graph, field, bits == 8 ? EY_U8 : EY_U16), EY_I32);
    ey_expr_t shift = ey_integer(graph, EY_I32, (int64_t)i * bits);
    result = i ? ey_or(graph, result, ey_binary(graph, EY_OP_shl, field, shift)) : field;
  }
  return result;
}

// The same for weights. Stored integers are only rearranged, which is far quicker than
// interpreting.
static ey_expr_t weight_word(ey_graph_t *graph, ey_expr_t weight, ey_index_t axis,
                             ey_index_t word) {
  if (weight->kind != EY_EXPR_LOAD || !ey_dtype_is_integer(weight->dtype) ||
      !is_multiple(graph, ey_extent(axis), 32 / ey_dtype_bits(weight->dtype)) ||
      !ey_can_evaluate(graph, weight->node))
    return word_of(graph, weight, axis, word);
  ey_indices_t axes = {0};
  for (int i = 0; i < weight->axes.count; i++)
    if (weight->axes.items[i] != axis) ey_append(graph, &axes, weight->axes.items[i]);
  ey_append(graph, &axes, axis);
  const void *bytes = ey_constant_data(graph, ey_compute_over(graph, axes, weight));
  axes.at[axes.count - 1] = word;
  return ey_load(graph, ey_constant(graph, EY_I32, ey_extents(axes), bytes), axes);
}

// The words that already lie along the data's last dimension.
static ey_expr_t stored_word(ey_graph_t *graph, pass_t *pass, ey_expr_t load, ey_index_t axis,
                             ey_index_t word) {
  ey_node_t *words = ey_map_get(&pass->words, load->node);
  if (!words) ey_map_put(&pass->words, load->node, words = ey_as_words(graph, load->node));
  ey_index_t fields = ey_int(graph, 32 / ey_dtype_bits(load->dtype));
  ey_indices_t position = ey_expr_indices(load);
  ey_index_t *last = &position.at[position.count - 1];
  *last = ey_index_substitute(graph, *last, axis, ey_index_mul(graph, word, fields));
  *last = ey_index_div(graph, *last, fields);
  return ey_load_if(graph, words, position, ey_guard_of(load));
}

// Words that a kernel of their own gathers, as from the three planes of an image.
static ey_expr_t gathered_word(ey_graph_t *graph, ey_expr_t load, ey_index_t axis,
                               ey_index_t word) {
  ey_indices_t position = ey_expr_indices(load), axes = ey_axes(graph, load->node->shape);
  int dimension = ey_find(&position, axis);
  axes.at[dimension] = axis;
  ey_expr_t value = word_of(graph, ey_load(graph, load->node, axes), axis, word);
  position.at[dimension] = axes.at[dimension] = word;
  return ey_load_if(graph, ey_compute_over(graph, axes, value), position, ey_guard_of(load));
}

// A sum of dot4 for a CPU that multiplies only signed bytes. Flipping a byte's top bit takes 128
// from it, and a constant, 128 times the sum of the weights, makes up for that.
static ey_expr_t sum_as_signed(ey_graph_t *graph, ey_indices_t steps, ey_expr_t data,
                               ey_expr_t weights) {
  ey_expr_t top_bits = ey_bits(graph, EY_I32, 0x80808080);
  ey_expr_t flipped[] = {ey_binary(graph, EY_OP_xor, data, top_bits), weights};
  ey_expr_t missing = ey_reduce(graph, EY_OP_add, steps,
                                ey_dot(graph, EY_OP_dot4, (ey_expr_t[]){top_bits, weights}));
  ey_indices_t columns = {0};
  for (int i = 0; i < missing->axes.count; i++) ey_append(graph, &columns, missing->axes.items[i]);
  return ey_add(graph,
                ey_reduce(graph, EY_OP_add, steps, ey_dot(graph, EY_OP_dot4_signed, flipped)),
                ey_load(graph, ey_compute_over(graph, columns, missing), columns));
}

static ey_expr_t multiply_words(ey_graph_t *graph, void *context, ey_node_t *node, ey_expr_t body) {
  pass_t *pass = context;
  const product_t *product = pass->product;
  ey_contraction_t contraction;
  if (node->is_constant || !ey_find_grouped_matmul(graph, body, &contraction) ||
      contraction.sum->dtype != product->sum)
    return body;
  ey_expr_t load = before_widening(contraction.lhs, product->data),
            weight = narrow_weight(graph, contraction.rhs, product->weights);
  if (!load || !weight) return body;
  if (product->op == EY_OP_dot4_small && !ey_are_small_bytes(graph, weight)) return body;
  // Of the products with run-time weights, this takes only those that the int8 pass has chosen.
  if (!weight->is_constant && !(load->kind == EY_EXPR_LOAD && load->node->holds_centred_bytes))
    return body;
  int fields = 32 / ey_dtype_bits(product->data);
  ey_index_t stored = ey_word_axis(graph, contraction.sum, load, fields);
  ey_index_t axis =
      stored || product->sum != EY_I32 ? stored : ey_channel_axis(contraction.sum, load);
  if (!axis) return body;

  ey_index_t word =
      ey_axis(graph, ey_index_ceil_div(graph, ey_extent(axis), ey_int(graph, fields)));
  ey_expr_t operands[2] = {stored ? stored_word(graph, pass, load, axis, word)
                                  : gathered_word(graph, load, axis, word)};
  operands[1] = weight_word(graph, weight, axis, word);
  ey_indices_t axes = ey_expr_indices(contraction.sum);
  axes.at[ey_find(&axes, axis)] = word;
  ey_expr_t sum =
      product->op == EY_OP_dot4 && pass->cpu->has_only_signed_dots && weight->is_constant
          ? sum_as_signed(graph, axes, operands[0], operands[1])
          : ey_reduce(graph, EY_OP_add, axes, ey_dot(graph, product->op, operands));
  return ey_replace(graph, body, contraction.sum, sum);
}

static bool may_occur(const ey_pass_context_t *context, ey_op_t op) {
  if (op == EY_OP_dot2_bf16) return ey_has_precision(context->options, "bf16");
  if (!context->has_integer_products) return false;
  if (op == EY_OP_dot4_small) return context->cpu->has_byte_pairs;
  return op == EY_OP_dot2 || context->cpu->has_byte_dots;
}

void ey_pass_word_products(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  for (size_t i = 0; i < EY_COUNT_OF(products); i++)
    if (may_occur(context, products[i].op))
      ey_rebuild_graph(graph, multiply_words,
                       &(pass_t){&products[i], context->cpu, {graph->arena}});
}
