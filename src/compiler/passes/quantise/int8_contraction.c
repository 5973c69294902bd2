// Contractions of dequantised activations and weights, done exactly in integers.
//
// Where the CPU sums these products of bytes exactly, activations stay unsigned bytes, and their
// zero point comes off after the sum. Otherwise both sides are kept as 16-bit numbers with their
// zero points taken off. ey_pass_word_products does the rest. A GPU's matrix units take only bytes,
// and other contractions stay in floats there.
#include "compiler/analysis/contraction.h"
#include "compiler/analysis/dequantised.h"
#include "compiler/analysis/nest.h"
#include "compiler/fold/evaluate.h"
#include "compiler/passes/passes.h"

// Sums of products of 9-bit numbers stay within 32 bits up to this length.
#define MAX_DEPTH 32768

// A dequantised tensor: (stored - zero) * scale.
typedef struct {
  ey_node_t *stored;  // u8, or i16 with a zero of 0
  ey_expr_t zero, scale;
} activations_t;

typedef struct {
  ey_map_t wanted;       // the nodes that some integer contraction reads
  ey_map_t widened;      // those of them that one cannot read as bytes
  ey_map_t activations;  // by those nodes
  ey_map_t replacements;
  const ey_cpu_t *cpu;  // NULL for a GPU
} pass_t;

static bool varies_along(ey_expr_t expr, ey_expr_t sum) {
  for (int i = 0; expr && i < sum->index_count; i++)
    if (ey_expr_uses(expr, sum->indices[i])) return true;
  return false;
}

static bool can_make_words(ey_graph_t *graph, const ey_contraction_t *contraction, int fields) {
  return ey_word_axis(graph, contraction->sum, contraction->lhs, fields) ||
         ey_channel_axis(contraction->sum, contraction->lhs);
}

// Weights that are known only at run time qualify if they are one matrix of integers. A batch of
// them may be an attention's, which must stay one kernel.
static bool has_suitable_weights(const ey_contraction_t *contraction) {
  ey_expr_t sum = contraction->sum;
  if (contraction->rhs->is_constant) return true;
  for (int i = 0; i < sum->axes.count; i++)
    if (ey_expr_uses(contraction->lhs, sum->axes.items[i]) &&
        ey_expr_uses(contraction->rhs, sum->axes.items[i]))
      return false;
  return sum->dtype == EY_I32 && sum->index_count == 1;
}

// Fusion stores such weights as i32. This reads the bytes that they were made from instead.
static bool match_weights(ey_graph_t *graph, const ey_contraction_t *contraction,
                          ey_dequantised_t *parts) {
  ey_expr_t weights = contraction->rhs;
  if (!has_suitable_weights(contraction)) return false;
  if (!weights->is_constant && weights->kind == EY_EXPR_LOAD && !ey_guard_of(weights) &&
      weights->node->kind == EY_NODE_COMPUTE)
    weights = ey_inline_load(graph, weights);
  return ey_match_scaled_integer(weights, parts) && !varies_along(parts->scale, contraction->sum) &&
         (weights->is_constant || (parts->quantised->kind == EY_EXPR_LOAD && !weights->has_loop));
}

static bool match(ey_graph_t *graph, const ey_node_t *node, bool takes_groups,
                  ey_contraction_t *contraction, ey_dequantised_t *weights) {
  if (node->kind != EY_NODE_COMPUTE || node->is_constant ||
      !(takes_groups ? ey_find_grouped_matmul : ey_find_matmul)(graph, ey_body(node),
                                                                contraction) ||
      !match_weights(graph, contraction, weights))
    return false;
  ey_expr_t load = contraction->lhs;
  ey_dequantised_t data;
  return load->kind == EY_EXPR_LOAD && load->index_count && load->node->kind == EY_NODE_COMPUTE &&
         ey_match_scaled_integer(ey_body(load->node), &data) &&
         (!data.scale || !data.scale->axes.count) &&
         ey_product(graph, ey_extents(ey_expr_indices(contraction->sum)))->high <= MAX_DEPTH &&
         can_make_words(graph, contraction, 2);
}

// As an i32, without passing through floats.
static ey_expr_t zero_point(ey_graph_t *graph, const ey_dequantised_t *parts) {
  if (!parts->zero) return ey_integer(graph, EY_I32, 0);
  ey_expr_t zero = ey_is_op(parts->zero, EY_OP_cast) ? parts->zero->operands[0] : parts->zero;
  return ey_cast(graph, zero, EY_I32);
}

// `value` and what it takes to make an integer of that type unsigned.
static ey_expr_t unsigned_like(ey_graph_t *graph, ey_expr_t value, ey_dtype_t dtype) {
  return ey_add(graph, ey_cast(graph, value, EY_I32),
                ey_integer(graph, EY_I32, ey_dtype_is_signed(dtype) ? 128 : 0));
}

// Whether the weights fit a signed byte once their zero points are off.
static bool are_symmetric(ey_graph_t *graph, const ey_dequantised_t *weights) {
  if (ey_dtype_bits(weights->quantised->dtype) != 8) return false;
  ey_expr_t zero = unsigned_like(graph, zero_point(graph, weights), weights->quantised->dtype);
  ey_indices_t axes = {0};
  for (int i = 0; i < zero->axes.count; i++) ey_append(graph, &axes, zero->axes.items[i]);
  ey_node_t *node = ey_compute_over(graph, axes, zero);
  if (!ey_can_evaluate(graph, node)) return false;
  const int32_t *zeros = ey_constant_data(graph, node);
  for (int64_t i = ey_product(graph, node->shape)->constant; i--;)
    if (zeros[i] != 128) return false;
  return true;
}

// Quantisers often keep weights to 7 bits, so that pairs of products cannot saturate. A sum over a
// window gains more from Winograd's transform, which takes 16-bit numbers.
static bool has_exact_instruction(ey_graph_t *graph, const ey_cpu_t *cpu,
                                  const ey_contraction_t *contraction,
                                  const ey_dequantised_t *weights) {
  return !cpu || cpu->has_byte_dots ||
         (cpu->has_byte_pairs && contraction->sum->index_count <= 2 &&
          ey_are_small_bytes(graph, weights->quantised));
}

// On a CPU padding reads as a byte of 0, so that has to be the zero point.
static bool can_multiply_bytes(ey_graph_t *graph, const ey_cpu_t *cpu,
                               const ey_contraction_t *contraction,
                               const ey_dequantised_t *weights) {
  ey_expr_t load = contraction->lhs;
  ey_dequantised_t data;
  ey_match_scaled_integer(ey_body(load->node), &data);
  ey_expr_t zero = unsigned_like(graph, zero_point(graph, &data), data.quantised->dtype);
  return contraction->rhs->is_constant && !zero->axes.count &&
         (!cpu || !ey_guard_of(load) || ey_is_bits(zero, 0)) &&
         can_make_words(graph, contraction, 4) &&
         has_exact_instruction(graph, cpu, contraction, weights) && are_symmetric(graph, weights);
}

static bool should_rewrite(ey_graph_t *graph, const pass_t *pass, const ey_node_t *node,
                           ey_contraction_t *contraction, ey_dequantised_t *weights) {
  return match(graph, node, pass->cpu != NULL, contraction, weights) &&
         (pass->cpu || can_multiply_bytes(graph, NULL, contraction, weights));
}

static ey_expr_t scaled(ey_graph_t *graph, ey_expr_t integer, ey_dtype_t dtype, ey_expr_t scale) {
  ey_expr_t value = ey_cast(graph, integer, dtype);
  return scale ? ey_mul(graph, value, scale) : value;
}

static ey_expr_t redirect_load(ey_rewriter_t *rewriter, ey_expr_t expr) {
  const pass_t *pass = rewriter->context;
  ey_graph_t *graph = rewriter->graph;
  ey_node_t *replacement = expr->node ? ey_map_get(&pass->replacements, expr->node) : NULL;
  if (!replacement) return expr;
  const activations_t *activations = ey_map_get(&pass->activations, expr->node);
  if (!activations) return ey_expr_like(graph, expr, replacement, expr->operands, expr->indices);
  ey_expr_t stored =
      ey_load_if(graph, activations->stored, ey_expr_indices(expr), ey_guard_of(expr));
  ey_expr_t zero = ey_guarded(graph, activations->zero, ey_guard_of(expr));
  return scaled(graph, ey_sub(graph, ey_cast(graph, stored, EY_I32), zero), expr->dtype,
                activations->scale);
}

static ey_expr_t centred_integer(ey_graph_t *graph, const ey_dequantised_t *parts) {
  return ey_sub(graph, ey_cast(graph, parts->quantised, EY_I32), zero_point(graph, parts));
}

static ey_expr_t signed_byte(ey_graph_t *graph, ey_expr_t symmetric) {
  if (symmetric->dtype == EY_I8) return symmetric;
  return ey_bitcast(graph, ey_binary(graph, EY_OP_xor, symmetric, ey_integer(graph, EY_U8, 128)),
                    EY_I8);
}

// The sum of each column's weights, as a constant of its own.
static ey_expr_t column_sum(ey_graph_t *graph, ey_expr_t weight, ey_indices_t steps) {
  ey_expr_t sum = ey_reduce(graph, EY_OP_add, steps, weight);
  ey_indices_t columns = {0};
  for (int i = 0; i < sum->axes.count; i++) ey_append(graph, &columns, sum->axes.items[i]);
  return ey_load(graph, ey_compute_over(graph, columns, sum), columns);
}

static ey_expr_t integer_sum(ey_rewriter_t *loads, const ey_contraction_t *contraction,
                             const ey_dequantised_t *weights) {
  ey_graph_t *graph = loads->graph;
  const pass_t *pass = loads->context;
  const activations_t *activations = ey_map_get(&pass->activations, contraction->lhs->node);
  ey_indices_t steps = ey_expr_indices(contraction->sum);
  ey_expr_t data = ey_load_if(graph, activations->stored, ey_expr_indices(contraction->lhs),
                              ey_guard_of(contraction->lhs));
  if (ey_guard_of(data) && !ey_is_bits(activations->zero, 0))
    data = ey_select(graph, ey_guard_of(data), data, ey_cast(graph, activations->zero, EY_U8));
  ey_expr_t weight = are_symmetric(graph, weights)
                         ? signed_byte(graph, weights->quantised)
                         : ey_cast(graph, centred_integer(graph, weights), EY_I16);
  weight = ey_rewrite(loads, ey_cast(graph, weight, EY_I32));
  data = ey_rewrite(loads, ey_cast(graph, data, EY_I32));
  ey_expr_t sum = ey_reduce(graph, EY_OP_add, steps, ey_mul(graph, data, weight));
  if (!ey_is_bits(activations->zero, 0))
    sum = ey_sub(graph, sum, ey_mul(graph, activations->zero, column_sum(graph, weight, steps)));

  ey_expr_t scale = weights->scale ? ey_rewrite(loads, weights->scale) : activations->scale;
  if (weights->scale && activations->scale) scale = ey_mul(graph, scale, activations->scale);
  return scaled(graph, sum, contraction->sum->dtype, scale);
}

static activations_t *store_activations(ey_rewriter_t *loads, const ey_node_t *node,
                                        const ey_dequantised_t *parts, bool is_widened) {
  ey_graph_t *graph = loads->graph;
  ey_dtype_t dtype = parts->quantised->dtype;
  ey_expr_t value = is_widened
                        ? ey_cast(graph, centred_integer(graph, parts), EY_I16)
                        : ey_cast(graph, unsigned_like(graph, parts->quantised, dtype), EY_U8);
  activations_t *activations = EY_NEW(graph->arena, activations_t);
  activations->stored = ey_compute(graph, node->shape, ey_rewrite(loads, value));
  activations->stored->holds_centred_bytes = is_widened;
  activations->zero =
      is_widened ? ey_integer(graph, EY_I32, 0)
                 : ey_rewrite(loads, unsigned_like(graph, zero_point(graph, parts), dtype));
  activations->scale = parts->scale ? ey_rewrite(loads, parts->scale) : NULL;
  return activations;
}

static void rebuild(ey_rewriter_t *loads, ey_node_t *node) {
  ey_graph_t *graph = loads->graph;
  pass_t *pass = loads->context;
  ey_contraction_t contraction;
  ey_dequantised_t parts;
  if (should_rewrite(graph, pass, node, &contraction, &parts))
    ey_map_put(&loads->done, contraction.sum, integer_sum(loads, &contraction, &parts));
  if (ey_map_get(&pass->wanted, node) && ey_match_scaled_integer(ey_body(node), &parts))
    ey_map_put(&pass->activations, node,
               store_activations(loads, node, &parts, ey_map_get(&pass->widened, node) != NULL));
  ey_map_put(&pass->replacements, node,
             ey_compute(graph, node->shape, ey_rewrite(loads, ey_body(node))));
}

// A padded copy of a dequantised tensor is the same as dequantising one padded with the zero point.
static ey_expr_t pad_before_dequantising(ey_graph_t *graph, void *context, ey_node_t *node,
                                         ey_expr_t body) {
  (void)context;
  ey_dequantised_t parts;
  if (node->is_constant || body->kind != EY_EXPR_LOAD || !ey_guard_of(body) ||
      body->node->kind != EY_NODE_COMPUTE ||
      !ey_match_scaled_integer(ey_body(body->node), &parts) || parts.quantised->has_loop ||
      ey_dtype_bits(parts.quantised->dtype) != 8 || (parts.scale && parts.scale->axes.count) ||
      (parts.zero && parts.zero->axes.count))
    return body;
  ey_dtype_t dtype = parts.quantised->dtype;
  ey_expr_t zero = zero_point(graph, &parts), padding = ey_cast(graph, zero, dtype);
  if (ey_cast(graph, padding, EY_I32) != zero) return body;
  ey_expr_t inside = ey_load_if(graph, ey_compute(graph, body->node->shape, parts.quantised),
                                ey_expr_indices(body), ey_guard_of(body));
  return ey_replace(graph, ey_body(body->node), parts.quantised,
                    ey_select(graph, ey_guard_of(body), inside, padding));
}

// A sum over joined heads reads its data at a quotient and a remainder. As two axes, the second
// runs along words.
static ey_expr_t split_steps(ey_graph_t *graph, void *context, ey_node_t *node, ey_expr_t body) {
  (void)context;
  ey_contraction_t contraction;
  ey_dequantised_t weights;
  if (node->is_constant || !ey_find_matmul(graph, body, &contraction) ||
      !match_weights(graph, &contraction, &weights) || !contraction.rhs->is_constant ||
      can_make_words(graph, &contraction, 2))
    return body;
  ey_indices_t steps = ey_expr_indices(contraction.sum);
  ey_expr_t product = contraction.sum->operands[0];
  ey_split_axes(graph, &steps, &product);
  return ey_replace(graph, body, contraction.sum, ey_reduce(graph, EY_OP_add, steps, product));
}

static bool has_quantised_weights(ey_graph_t *graph, ey_order_t order) {
  ey_contraction_t contraction;
  ey_dequantised_t weights;
  for (int i = 0; i < order.nodes.count; i++)
    if (order.nodes.items[i]->kind == EY_NODE_COMPUTE &&
        ey_find_contraction(graph, ey_body(order.nodes.items[i]), &contraction) &&
        match_weights(graph, &contraction, &weights))
      return true;
  return false;
}

void ey_pass_int8_contraction(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  ey_order_t order = ey_order_graph(graph);
  if (!has_quantised_weights(graph, order)) return;
  ey_rebuild(graph, order, &(ey_map_t){graph->arena}, pad_before_dequantising, NULL);
  ey_rebuild_graph(graph, split_steps, NULL);
  order = ey_order_graph(graph);
  pass_t pass = {{graph->arena}, {graph->arena}, {graph->arena}, {graph->arena}, context->cpu};
  ey_contraction_t contraction;
  ey_dequantised_t weights;
  for (int i = 0; i < order.nodes.count; i++) {
    if (!should_rewrite(graph, &pass, order.nodes.items[i], &contraction, &weights)) continue;
    ey_map_put(&pass.wanted, contraction.lhs->node, contraction.lhs);
    if (!can_multiply_bytes(graph, pass.cpu, &contraction, &weights))
      ey_map_put(&pass.widened, contraction.lhs->node, contraction.lhs);
  }
  if (!pass.wanted.count) return;
  ey_rewriter_t loads = ey_rewriter(graph, &pass);
  loads.after = redirect_load;
  for (int i = 0; i < order.nodes.count; i++) {
    ey_node_t *node = order.nodes.items[i];
    ey_derive_from(graph, node);
    if (node->kind == EY_NODE_COMPUTE)
      rebuild(&loads, node);
    else
      ey_retarget_node(&loads, &pass.replacements, node);
  }
  ey_retarget_results(&pass.replacements, order);
  context->has_integer_products = true;
}
