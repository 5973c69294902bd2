// Packs an operand's elements into the words that a matrix unit takes, a whole word at a time.
//
// Quantised weights become a pair of 16-bit floats with no conversion instruction. In f16, the bits
// of 1024 with q written into the fraction mean 1024 + q. So one mask and one xor make that of two
// levels, and subtracting 1024 plus the zero point leaves their centred values. For plain
// threads the same is done in f32, a level at a time.
#include <stdlib.h>

#include "compiler/schedule/gpu/matmul/matmul.h"

#define F32_FRACTION_BITS 23
#define LOW_BITS 4  // of a level that has more in another word: see ey_join_level

// Some bits of a word that has been loaded.
typedef struct {
  ey_place_t place;
  int bits;
} field_t;

static field_t field_of_load(const ey_threads_t *threads, ey_expr_t load) {
  const ey_place_t *place = ey_place_of(threads, load);
  return place ? (field_t){*place, ey_dtype_bits(load->dtype)} : (field_t){0};
}

// The first operand of `op`, if its second is a constant; else NULL.
static ey_expr_t beside_constant(ey_expr_t expr, ey_op_t op, int *constant) {
  if (!expr || !ey_is_op(expr, op) || expr->operands[1]->kind != EY_EXPR_CONSTANT) return NULL;
  *constant = (int)expr->operands[1]->bits;
  return expr->operands[0];
}

// Matches (word >> shift & mask) << LOW_BITS.
static field_t high_field(ey_threads_t *threads, ey_expr_t expr) {
  int raised = 0, mask = 0, shift = 0;
  expr = beside_constant(beside_constant(expr, EY_OP_shl, &raised), EY_OP_and, &mask);
  if (!expr || raised != LOW_BITS || (mask != 1 && mask != 3)) return (field_t){0};
  ey_expr_t word = beside_constant(expr, EY_OP_shr, &shift);
  ey_value_t *value = ey_lower(threads->lowering, word ? word : expr);
  return (field_t){{ey_k_cast(threads->kernel, value, EY_U32), shift}, mask == 1 ? 1 : 2};
}

// A level is one field, or a low and a high one. False if it is neither.
static bool find_fields(ey_threads_t *threads, ey_expr_t level, field_t fields[2]) {
  fields[0] = field_of_load(threads, level);
  fields[1] = (field_t){0};
  if (!ey_is_op(level, EY_OP_cast) || !ey_is_op(level->operands[0], EY_OP_or))
    return fields[0].bits;
  const ey_expr_t *parts = level->operands[0]->operands;
  int low = !ey_is_op(parts[0], EY_OP_cast);
  if (!ey_is_op(parts[low], EY_OP_cast) || parts[low]->operands[0]->dtype != EY_U4) return false;
  fields[0] = field_of_load(threads, parts[low]->operands[0]);
  fields[1] = high_field(threads, parts[!low]);
  return fields[0].bits && fields[1].bits;
}

static ey_value_t *moved(ey_kernel_t *kernel, ey_value_t *word, int from, int to) {
  if (from == to) return word;
  return ey_k_binary(kernel, from > to ? EY_OP_shr : EY_OP_shl, word,
                     ey_k_constant(kernel, EY_U32, (uint64_t)abs(from - to)));
}

static bool lie_as_pair(ey_place_t first, ey_place_t second) {
  return first.word == second.word && second.shift == first.shift + 16;
}

// A word with each of the two fields at bit `at` of its half, among other bits.
static ey_value_t *gather(ey_kernel_t *kernel, ey_place_t first, ey_place_t second, int at) {
  if (lie_as_pair(first, second)) return moved(kernel, first.word, first.shift, at);
  ey_value_t model = {EY_K_PICK_BYTES, .dtype = EY_U32,
                      .bits = (uint64_t)(first.shift / 8 | (4 + second.shift / 8) << 8)};
  model.operands[0] = moved(kernel, first.word, first.shift % 8, at);
  model.operands[1] = moved(kernel, second.word, second.shift % 8, at);
  return ey_k_emit(kernel, model);
}

static ey_value_t *in_both_halves(ey_kernel_t *kernel, uint32_t bits) {
  return ey_k_constant(kernel, EY_U32, bits << 16 | bits);
}

// Xors the two fields into `pair`, at bit `at` of each half.
static ey_value_t *insert(ey_kernel_t *kernel, ey_value_t *pair, field_t first, field_t second,
                          int at) {
  ey_value_t *fields = gather(kernel, first.place, second.place, at);
  ey_value_t *mask = in_both_halves(kernel, ((1u << first.bits) - 1) << at);
  return ey_k_emit(kernel,
                   (ey_value_t){EY_K_MASK_XOR, .dtype = EY_U32, .operands = {fields, mask, pair}});
}

// The pair of levels, each plus `*bias`. NULL if their type's fraction cannot hold them.
static ey_value_t *biased_levels(ey_threads_t *threads, ey_dtype_t half, const ey_expr_t levels[2],
                                 int *bias) {
  field_t first[2], second[2];
  if (!find_fields(threads, levels[0], first) || !find_fields(threads, levels[1], second))
    return NULL;
  int bits = first[0].bits + first[1].bits, fraction = half == EY_F16 ? 10 : 7;
  if (bits >= fraction) return NULL;
  // In f16 a byte's upper nibble can stay where it lies, as 64 + q, which saves a shift.
  bool stays = half == EY_F16 && !first[1].bits && lie_as_pair(first[0].place, second[0].place);
  int at = stays ? first[0].place.shift % 8 : 0, power = 1 << (fraction - at);
  uint32_t sign = ey_dtype_is_signed(levels[0]->dtype) ? 1u << (bits - 1) : 0;
  *bias = power + (int)sign;
  uint32_t pattern = (uint32_t)ey_float(threads->graph, half, power)->bits | sign << at;
  ey_kernel_t *kernel = threads->kernel;
  ey_value_t *pair = insert(kernel, in_both_halves(kernel, pattern), first[0], second[0], at);
  return first[1].bits ? insert(kernel, pair, first[1], second[1], LOW_BITS) : pair;
}

// pair op (x, x), or just the pair if x is NULL.
static ey_value_t *pair_op(ey_threads_t *threads, ey_dtype_t half, ey_op_t op, ey_value_t *pair,
                           ey_expr_t x) {
  if (!x) return pair;
  ey_expr_t narrow = ey_cast(threads->graph, ey_without_float_casts(x), half);
  ey_value_t *both;
  ey_pack_words(threads, (ey_expr_t[]){narrow, narrow}, 2, &both);
  return ey_k_emit(threads->kernel,
                   (ey_value_t){EY_K_PAIR_OP, op, EY_U32, .bits = half, .operands = {pair, both}});
}

static ey_value_t *dequantise_pair(ey_threads_t *threads, const ey_expr_t *values) {
  ey_graph_t *graph = threads->graph;
  ey_dtype_t half = values[0]->dtype;
  ey_dequantised_t first, second;
  if (!ey_match_dequantised(values[0], &first) || !ey_match_dequantised(values[1], &second) ||
      first.zero != second.zero || first.scale != second.scale || first.minimum != second.minimum)
    return NULL;
  int power;
  ey_value_t *pair =
      biased_levels(threads, half, (ey_expr_t[]){first.quantised, second.quantised}, &power);
  if (!pair) return NULL;
  ey_expr_t bias = ey_float(graph, EY_F32, power);
  ey_expr_t zero = first.zero ? ey_without_float_casts(first.zero) : NULL;
  // A zero point that is a level joins the bias, if their sum is exact.
  ey_expr_t joined = zero ? ey_add(graph, ey_cast(graph, zero, EY_F32), bias) : bias;
  if (zero && (ey_is_exactly(graph, joined, half) ||
               (first.quantised->kind == EY_EXPR_LOAD && zero->dtype == first.quantised->dtype))) {
    bias = joined;
    zero = NULL;
  }
  pair = pair_op(threads, half, EY_OP_sub, pair, bias);
  pair = pair_op(threads, half, EY_OP_sub, pair, zero);
  pair = pair_op(threads, half, EY_OP_mul, pair, first.scale);
  return pair_op(threads, half, EY_OP_sub, pair, first.minimum);
}

// The bits of an f32 whose value is the level plus `*bias`; NULL if the level is not in a word.
static ey_value_t *biased_level(ey_threads_t *threads, ey_expr_t level, double *bias) {
  ey_kernel_t *kernel = threads->kernel;
  field_t fields[2];
  if (!find_fields(threads, level, fields)) return NULL;
  int at = fields[0].place.shift % 16, bits = fields[0].bits + fields[1].bits;
  uint32_t sign = ey_dtype_is_signed(level->dtype) ? 1u << (bits - 1) : 0;
  *bias = 1 << (F32_FRACTION_BITS - at);
  ey_value_t *word =
      ey_k_constant(kernel, EY_U32, ey_float(threads->graph, EY_F32, *bias)->bits | sign << at);
  *bias += sign;
  for (int i = 0; i < 2 && fields[i].bits; i++, at += LOW_BITS) {
    ey_value_t *field = moved(kernel, fields[i].place.word, fields[i].place.shift, at);
    ey_value_t *mask = ey_k_constant(kernel, EY_U32, ((1u << fields[i].bits) - 1) << at);
    word = ey_k_emit(kernel,
                     (ey_value_t){EY_K_MASK_XOR, .dtype = EY_U32, .operands = {field, mask, word}});
  }
  return word;
}

// Whether the zero point is a level too, so that it can join a bias with no rounding.
static bool is_whole_zero(ey_graph_t *graph, const ey_dequantised_t *found) {
  ey_expr_t zero = ey_without_float_casts(found->zero);
  return zero->kind == EY_EXPR_CONSTANT ? ey_is_exactly(graph, zero, EY_U8)
                                        : zero->dtype == found->quantised->dtype;
}

static void widen_level(ey_threads_t *threads, ey_expr_t value) {
  ey_graph_t *graph = threads->graph;
  ey_dequantised_t found;
  double bias;
  if (ey_is_op(value, EY_OP_select)) value = value->operands[1];
  if (value->dtype != EY_F32 || !ey_match_dequantised(value, &found)) return;
  ey_value_t *word = biased_level(threads, found.quantised, &bias);
  if (!word) return;
  ey_expr_t widened = found.quantised, offset = ey_float(graph, EY_F32, bias);
  if (found.zero && !found.is_rounded && is_whole_zero(graph, &found)) {
    widened = found.centred;
    offset = ey_add(graph, ey_cast(graph, found.zero, EY_F32), offset);
  }
  ey_value_t model = {EY_K_UNBIAS, .dtype = EY_F32,
                      .operands = {word, ey_lower(threads->lowering, offset)}};
  ey_lower_bind(threads->lowering, ey_cast(graph, widened, EY_F32),
                ey_k_emit(threads->kernel, model));
}

void ey_widen_levels(ey_threads_t *threads, const ey_expr_t *values, int count) {
  for (int i = 0; i < count && !threads->gpu->lacks_unbias; i++) widen_level(threads, values[i]);
}

// Whether the values are all padded with the same, under the same condition.
static bool are_padded_alike(const ey_expr_t *values, int count) {
  for (int i = 0; i < count; i++)
    if (!ey_is_op(values[i], EY_OP_select) || values[i]->operands[0] != values[0]->operands[0] ||
        values[i]->operands[2] != values[0]->operands[2])
      return false;
  return true;
}

static ey_value_t *operand_word(ey_threads_t *threads, const ey_expr_t *values, int count) {
  if (count > 1 && are_padded_alike(values, count)) {
    ey_value_t model = {EY_K_OP, EY_OP_select, EY_U32,
                        .operands = {ey_lower(threads->lowering, values[0]->operands[0])}};
    for (int arm = 1; arm <= 2; arm++) {
      ey_expr_t arms[4];
      for (int i = 0; i < count; i++) arms[i] = values[i]->operands[arm];
      model.operands[arm] = operand_word(threads, arms, count);
    }
    return ey_k_emit(threads->kernel, model);
  }
  ey_value_t *word = ey_dtype_is_half(values[0]->dtype) ? dequantise_pair(threads, values) : NULL;
  if (!word) ey_pack_words(threads, values, count, &word);
  return word;
}

void ey_operand_words(ey_threads_t *threads, const ey_expr_t *values, int count,
                      ey_value_t **words) {
  int in_word = 32 / ey_dtype_bits(values[0]->dtype);
  for (int i = 0; i < count; i += in_word) *words++ = operand_word(threads, values + i, in_word);
}
