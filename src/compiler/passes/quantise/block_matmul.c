// Matmuls in integers, of weights that are quantised in blocks along the sum. The activations are
// rounded in the same blocks, each with a scale, and the floats are applied once for each block:
//
//   for each block:
//     dot = sum of level * rounded activation
//     total += ((dot - zero * sum) * scale - minimum * sum) * activations' scale
//
// where `sum` adds up the block's rounded activations.
//
// Words of weights are multiplied as they are stored. A mask picks out a word's even weights, and a
// shift its odd ones, so it is the activations that are sorted into even and odd:
//
//   levels       unpack to   activations   instruction
//   4 bits       (in dot8)   i8            dot8
//   5 or 6 bits  u8          i8            dot4
//   8 bits       i16         i16           dot2
#include "compiler/analysis/contraction.h"
#include "compiler/analysis/dequantised.h"
#include "compiler/ops/sizes.h"
#include "compiler/passes/passes.h"

#define LARGEST_BLOCK 32
#define SMALLEST_BLOCK 16

// Each is [rows..., block]. The words have one more axis: those of even activations, then the odd.
typedef struct {
  ey_node_t *scales, *sums, *words;
} rounded_t;

typedef struct {
  const ey_pass_context_t *context;
  ey_map_t rounded;  // by the activations, so that matmuls of one input share them
  ey_map_t words;    // by the constant of levels
} pass_t;

typedef struct {
  ey_graph_t *graph;
  pass_t *pass;
  ey_contraction_t contraction;
  ey_dequantised_t weights;
  ey_expr_t low, high;  // the parts of a level: see ey_split_level
  int high_bits;
  int per_word;  // how many of `low` a word holds
  int block_size;
  ey_index_t depth, block;  // axes
  ey_indices_t blocks;      // the activations' rows, and then the block
} matmul_t;

// `expr` at a position within the block.
static ey_expr_t in_block(const matmul_t *matmul, ey_expr_t expr, ey_index_t position) {
  ey_graph_t *graph = matmul->graph;
  ey_index_t start = ey_index_scale(graph, matmul->block, matmul->block_size);
  return ey_substitute_one(graph, expr, matmul->depth, ey_index_add(graph, start, position));
}

static ey_index_t new_axis(ey_graph_t *graph, int64_t extent) {
  return ey_axis(graph, ey_int(graph, extent));
}

// ---- The activations ----

static ey_node_t *round_even_then_odd(const matmul_t *matmul, ey_node_t *scales, ey_dtype_t dtype) {
  ey_graph_t *graph = matmul->graph;
  ey_index_t parity = new_axis(graph, 2), pair = new_axis(graph, matmul->block_size / 2);
  ey_expr_t value = in_block(matmul, matmul->contraction.lhs,
                             ey_index_add(graph, ey_index_scale(graph, pair, 2), parity));
  // A block of zeros gives NaN here, which the cast turns into 0.
  ey_expr_t inverse =
      ey_div(graph, ey_float(graph, EY_F32, 1), ey_load(graph, scales, matmul->blocks));
  value = ey_cast(graph, ey_unary(graph, EY_OP_round_even, ey_mul(graph, value, inverse)), dtype);
  return ey_compute_over(graph, ey_indices_join(graph, matmul->blocks, EY_INDICES(parity, pair)),
                         value);
}

static const rounded_t *round_activations(const matmul_t *matmul) {
  ey_graph_t *graph = matmul->graph;
  ey_dtype_t dtype = matmul->per_word == 4 ? EY_I16 : EY_I8;
  ey_index_t within = new_axis(graph, matmul->block_size);
  ey_expr_t value = in_block(matmul, matmul->contraction.lhs, within);
  ey_indices_t all = ey_indices_join(graph, matmul->blocks, EY_INDICES(within));
  const void *key[] = {ey_compute_over(graph, all, value), ey_dtype_name(dtype)};
  rounded_t *rounded = ey_map_get_bytes(&matmul->pass->rounded, key, sizeof key);
  if (rounded) return rounded;
  ey_map_put_bytes(&matmul->pass->rounded, key, sizeof key,
                   rounded = EY_NEW(graph->arena, rounded_t));

  ey_expr_t largest =
      ey_reduce(graph, EY_OP_max, EY_INDICES(within), ey_unary(graph, EY_OP_abs, value));
  ey_expr_t step = ey_float(graph, EY_F32, 1.0 / (dtype == EY_I8 ? INT8_MAX : INT16_MAX));
  rounded->scales = ey_compute_over(graph, matmul->blocks, ey_mul(graph, largest, step));
  ey_node_t *levels = round_even_then_odd(matmul, rounded->scales, dtype);
  ey_indices_t halves =
      ey_unravel(graph, within, ey_indices_part(levels->shape, all.count - 1, all.count + 1));
  ey_expr_t level = ey_load(graph, levels, ey_indices_join(graph, matmul->blocks, halves));
  rounded->sums = ey_compute_over(
      graph, matmul->blocks,
      ey_reduce(graph, EY_OP_add, EY_INDICES(within), ey_cast(graph, level, EY_F32)));
  rounded->words = ey_as_words(graph, levels);
  return rounded;
}

// ---- The weights ----

static ey_expr_t word(ey_graph_t *graph, uint32_t bits) { return ey_bits(graph, EY_I32, bits); }

static ey_expr_t fields_of(ey_graph_t *graph, ey_expr_t x, ey_index_t shift, uint32_t mask) {
  ey_expr_t count = ey_cast(graph, ey_from_index(graph, shift), EY_I32);
  return ey_and(graph, ey_binary(graph, EY_OP_shr, x, count), word(graph, mask));
}

// The whole word, if the levels along `field` lie together in a stored constant.
static ey_expr_t stored_word(const matmul_t *matmul, ey_expr_t level, ey_index_t field) {
  ey_graph_t *graph = matmul->graph;
  if (level->kind != EY_EXPR_LOAD || ey_guard_of(level) || level->node->kind != EY_NODE_CONSTANT)
    return NULL;
  ey_node_t *levels = level->node, *words = ey_map_get(&matmul->pass->words, levels);
  int last = ey_rank_of(levels) - 1;
  ey_index_t count = ey_extent(field);
  if (last < 0 || level->is_flat || levels->shape.at[last]->constant % count->constant) return NULL;
  ey_indices_t position = ey_expr_indices(level);
  if (ey_index_mod(graph, position.at[last], count) != field) return NULL;
  position.at[last] = ey_index_div(graph, position.at[last], count);
  if (!words) {
    ey_index_t size = ey_index_div(graph, levels->shape.at[last], count);
    words = ey_constant(graph, EY_I32, ey_indices_with(levels->shape, last, size), levels->data);
    words->is_shared_table = levels->is_shared_table;
    ey_map_put(&matmul->pass->words, levels, words);
  }
  ey_expr_t load = ey_load(graph, words, position);
  return ey_expr_uses(load, field) ? NULL : load;
}

// The block's word number `step`, with its levels made unsigned.
static ey_expr_t weight_word(const matmul_t *matmul, ey_index_t step) {
  ey_graph_t *graph = matmul->graph;
  int bits = 32 / matmul->per_word;
  ey_index_t field = new_axis(graph, matmul->per_word);
  ey_expr_t level =
      in_block(matmul, matmul->low,
               ey_index_add(graph, ey_index_scale(graph, step, matmul->per_word), field));
  ey_expr_t stored = stored_word(matmul, level, field), all = stored ? stored : word(graph, 0);
  for (int i = 0; i < matmul->per_word && !stored; i++) {
    ey_expr_t one = ey_substitute_one(graph, level, field, ey_int(graph, i));
    one = ey_cast(graph, ey_bitcast(graph, one, bits == 4 ? EY_U4 : EY_U8), EY_I32);
    all = ey_or(graph, all, ey_binary(graph, EY_OP_shl, one, word(graph, (uint32_t)(i * bits))));
  }
  if (!ey_dtype_is_signed(level->dtype)) return all;
  return ey_binary(graph, EY_OP_xor, all, word(graph, bits == 4 ? 0x88888888 : 0x80808080));
}

// The even or the odd levels of that word, of 5 or 6 bits, as bytes.
static ey_expr_t joined_bytes(const matmul_t *matmul, ey_index_t step, ey_index_t parity) {
  ey_graph_t *graph = matmul->graph;
  int bits = matmul->high_bits;
  ey_index_t nibble = ey_index_scale(graph, parity, 4);
  ey_index_t run =
      ey_index_add(graph, ey_index_scale(graph, matmul->block, matmul->block_size / 8), step);
  ey_index_t shift = ey_index_scale(graph, ey_index_mod(graph, run, ey_int(graph, 4 / bits)), bits);
  ey_expr_t high = fields_of(graph, in_block(matmul, matmul->high, ey_index_scale(graph, step, 8)),
                             ey_index_add(graph, shift, nibble), 0x01010101 * ((1u << bits) - 1));
  return ey_or(graph, fields_of(graph, weight_word(matmul, step), nibble, 0x0F0F0F0F),
               ey_binary(graph, EY_OP_shl, high, word(graph, 4)));
}

// ---- The product ----

static ey_expr_t block_dot(const matmul_t *matmul, const rounded_t *rounded) {
  ey_graph_t *graph = matmul->graph;
  ey_index_t step = new_axis(graph, matmul->block_size / matmul->per_word);
  ey_index_t parity = new_axis(graph, 2);
  ey_expr_t data = ey_load(graph, rounded->words,
                           ey_indices_join(graph, matmul->blocks, EY_INDICES(parity, step)));
  ey_expr_t dot;
  if (matmul->per_word == 4) {
    ey_expr_t halves =
        fields_of(graph, weight_word(matmul, step), ey_index_scale(graph, parity, 8), 0x00FF00FF);
    dot = ey_dot(graph, EY_OP_dot2, (ey_expr_t[]){data, halves});
  } else if (matmul->high_bits) {
    const ey_cpu_t *cpu = matmul->pass->context->cpu;
    ey_op_t op = cpu->has_byte_pairs && !cpu->has_byte_dots ? EY_OP_dot4_small : EY_OP_dot4;
    if (cpu->has_only_signed_dots) op = EY_OP_dot4_signed;  // the levels lie below 128
    dot = ey_dot(graph, op, (ey_expr_t[]){joined_bytes(matmul, step, parity), data});
  } else {
    ey_expr_t operands[3] = {weight_word(matmul, step)};
    for (int i = 0; i < 2; i++)
      operands[1 + i] = ey_substitute_one(graph, data, parity, ey_int(graph, i));
    return ey_reduce(graph, EY_OP_add, EY_INDICES(step), ey_dot(graph, EY_OP_dot8, operands));
  }
  return ey_reduce(graph, EY_OP_add, EY_INDICES(step, parity), dot);
}

// A zero, a scale or a minimum, for the whole block.
static ey_expr_t of_block(const matmul_t *matmul, ey_expr_t part) {
  return ey_cast(matmul->graph, in_block(matmul, part, ey_int(matmul->graph, 0)), EY_F32);
}

static ey_expr_t block_term(const matmul_t *matmul) {
  ey_graph_t *graph = matmul->graph;
  const ey_dequantised_t *weights = &matmul->weights;
  const rounded_t *rounded = round_activations(matmul);
  ey_expr_t sum = ey_load(graph, rounded->sums, matmul->blocks);
  ey_expr_t zero = weights->zero ? of_block(matmul, weights->zero) : ey_float(graph, EY_F32, 0);
  if (ey_dtype_is_signed(matmul->low->dtype))
    zero = ey_add(graph, zero, ey_float(graph, EY_F32, matmul->per_word == 4 ? 128 : 8));
  ey_expr_t term = ey_cast(graph, block_dot(matmul, rounded), EY_F32);
  if (!ey_is_bits(zero, 0)) term = ey_sub(graph, term, ey_mul(graph, sum, zero));
  term = ey_mul(graph, term, of_block(matmul, weights->scale));
  if (weights->minimum)
    term = ey_sub(graph, term, ey_mul(graph, sum, of_block(matmul, weights->minimum)));
  return ey_mul(graph, term, ey_load(graph, rounded->scales, matmul->blocks));
}

// Whether blocks of the present size each have one zero, one scale and one minimum.
static bool has_even_blocks(matmul_t *matmul) {
  ey_graph_t *graph = matmul->graph;
  ey_index_t depth = ey_extent(matmul->depth), within = new_axis(graph, matmul->block_size);
  if (!ey_is_static(depth) || depth->constant % matmul->block_size) return false;
  matmul->block = new_axis(graph, depth->constant / matmul->block_size);
  ey_expr_t parts[] = {matmul->weights.zero, matmul->weights.scale, matmul->weights.minimum};
  for (size_t i = 0; i < EY_COUNT_OF(parts); i++)
    if (parts[i] && ey_expr_uses(in_block(matmul, parts[i], within), within)) return false;
  return true;
}

// A half-precision model rounds each weight, which matters less than rounding the activations.
// Bytes with one scale for the whole sum are left to the int8 pass.
static bool match(matmul_t *matmul, ey_expr_t body) {
  ey_contraction_t *contraction = &matmul->contraction;
  ey_dequantised_t *weights = &matmul->weights;
  if (!ey_find_matmul(matmul->graph, body, contraction) || !contraction->rhs->is_constant ||
      contraction->sum->index_count != 1 || contraction->sum->dtype != EY_F32 ||
      !ey_match_dequantised(contraction->rhs, weights) || !weights->scale)
    return false;
  matmul->depth = contraction->sum->indices[0];
  matmul->high_bits =
      ey_split_level(matmul->graph, weights->quantised, &matmul->low, &matmul->high);
  matmul->per_word = 32 / ey_dtype_bits(matmul->low->dtype);
  if (matmul->per_word > 8) return false;
  if (matmul->per_word == 4 && !ey_expr_uses(weights->scale, matmul->depth)) return false;
  for (matmul->block_size = LARGEST_BLOCK; matmul->block_size >= SMALLEST_BLOCK;
       matmul->block_size /= 2)
    if (has_even_blocks(matmul)) return true;
  return false;
}

static ey_expr_t multiply_in_integers(ey_graph_t *graph, void *context, ey_node_t *node,
                                      ey_expr_t body) {
  matmul_t matmul = {graph, context};
  if (node->is_constant || !match(&matmul, body)) return body;
  if (!matmul.pass->context->options->quantize_activations &&
      !ey_map_get(&graph->int8_sums, matmul.depth))
    return body;
  ey_indices_t own = ey_axes(graph, node->shape);
  for (int i = 0; i < own.count; i++)
    if (ey_expr_uses(matmul.contraction.lhs, own.at[i]))
      ey_append(graph, &matmul.blocks, own.at[i]);
  ey_append(graph, &matmul.blocks, matmul.block);
  return ey_replace(graph, body, matmul.contraction.sum,
                    ey_reduce(graph, EY_OP_add, EY_INDICES(matmul.block), block_term(&matmul)));
}

void ey_pass_block_matmul(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  if (!context->options->quantize_activations && !graph->int8_sums.count) return;
  ey_rebuild_graph(graph, multiply_in_integers, &(pass_t){context, {graph->arena}, {graph->arena}});
}
