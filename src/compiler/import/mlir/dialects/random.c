// StableHLO's random bits, by the generators of Salmon and others, "Parallel random numbers: as
// easy as 1, 2, 3" (2011), laid out as XLA lays them out.
#include "compiler/import/mlir/dialects/dialects.h"

static ey_expr_t word(ey_graph_t *graph, uint32_t value) { return ey_bits(graph, EY_U32, value); }

static ey_expr_t half(ey_graph_t *graph, ey_expr_t wide, bool is_high) {
  return ey_cast(graph,
                 is_high ? ey_binary(graph, EY_OP_shr, wide, ey_bits(graph, EY_U64, 32)) : wide,
                 EY_U32);
}

static ey_expr_t joined(ey_graph_t *graph, const ey_expr_t *halves) {
  ey_expr_t high =
      ey_binary(graph, EY_OP_shl, ey_cast(graph, halves[1], EY_U64), ey_bits(graph, EY_U64, 32));
  return ey_or(graph, ey_cast(graph, halves[0], EY_U64), high);
}

static ey_expr_t mix(ey_graph_t *graph, ey_expr_t x, ey_expr_t y) {
  return ey_binary(graph, EY_OP_xor, x, y);
}

static void threefry(ey_graph_t *graph, ey_expr_t key, ey_expr_t counter, ey_expr_t x[2]) {
  static const uint32_t rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  ey_expr_t keys[3] = {half(graph, key, false), half(graph, key, true)};
  keys[2] = mix(graph, mix(graph, keys[0], keys[1]), word(graph, 0x1BD11BDA));
  for (int i = 0; i < 2; i++) x[i] = ey_add(graph, half(graph, counter, i), keys[i]);
  for (uint32_t round = 0; round < 20; round++) {
    uint32_t turn = rotations[round % 8], injection = round / 4 + 1;
    x[0] = ey_add(graph, x[0], x[1]);
    x[1] = mix(graph, x[0],
               ey_or(graph, ey_binary(graph, EY_OP_shl, x[1], word(graph, turn)),
                     ey_binary(graph, EY_OP_shr, x[1], word(graph, 32 - turn))));
    if (round % 4 != 3) continue;
    x[0] = ey_add(graph, x[0], keys[injection % 3]);
    x[1] = ey_add(graph, ey_add(graph, x[1], keys[(injection + 1) % 3]), word(graph, injection));
  }
}

static void philox(ey_graph_t *graph, ey_expr_t key, const ey_expr_t counter[2], ey_expr_t x[4]) {
  ey_expr_t keys[] = {half(graph, key, false), half(graph, key, true)};
  for (int i = 0; i < 4; i++) x[i] = half(graph, counter[i / 2], i % 2);
  for (int round = 0; round < 10; round++) {
    ey_expr_t first =
        ey_mul(graph, ey_cast(graph, x[0], EY_U64), ey_bits(graph, EY_U64, 0xD2511F53));
    ey_expr_t second =
        ey_mul(graph, ey_cast(graph, x[2], EY_U64), ey_bits(graph, EY_U64, 0xCD9E8D57));
    x[0] = mix(graph, mix(graph, half(graph, second, true), x[1]), keys[0]);
    x[1] = half(graph, second, false);
    x[2] = mix(graph, mix(graph, half(graph, first, true), x[3]), keys[1]);
    x[3] = half(graph, first, false);
    keys[0] = ey_add(graph, keys[0], word(graph, 0x9E3779B9));
    keys[1] = ey_add(graph, keys[1], word(graph, 0xBB67AE85));
  }
}

// The two words of a block go side by side along the first even axis, or else the longest.
static int paired_axis(ey_graph_t *graph, ey_indices_t shape) {
  int longest = 0;
  for (int i = 0; i < shape.count; i++) {
    if (ey_static_size(graph, shape.at[i], "the shape of random bits") % 2 == 0) return i;
    if (shape.at[i]->constant > shape.at[longest]->constant) longest = i;
  }
  return longest;
}

// The element of a tensor of this shape. `state` is the key and the counter, which advances.
static ey_expr_t threefry_element(ey_graph_t *graph, ey_expr_t *state, ey_indices_t shape,
                                  bool is_wide) {
  ey_indices_t position = ey_axes(graph, shape);
  ey_index_t two = ey_int(graph, 2), side = ey_int(graph, 0);
  if (!is_wide && shape.count) {
    int axis = paired_axis(graph, shape);
    side = ey_index_mod(graph, position.at[axis], two);
    position.at[axis] = ey_index_div(graph, position.at[axis], two);
    shape.at[axis] = ey_index_ceil_div(graph, shape.at[axis], two);
  }
  ey_expr_t words[2];
  threefry(graph, state[0],
           ey_add(graph, state[1], ey_index_as(graph, ey_ravel(graph, position, shape), EY_U64)),
           words);
  state[1] = ey_add(graph, state[1], ey_index_as(graph, ey_product(graph, shape), EY_U64));
  return is_wide ? joined(graph, words)
                 : ey_select(graph, ey_at_most(graph, side, ey_int(graph, 0)), words[0], words[1]);
}

static void advance(ey_graph_t *graph, ey_expr_t counter[2], ey_index_t blocks) {
  ey_expr_t low = ey_add(graph, counter[0], ey_index_as(graph, blocks, EY_U64));
  counter[1] = ey_add(graph, counter[1], ey_cast(graph, ey_lt(graph, low, counter[0]), EY_U64));
  counter[0] = low;
}

// The same, where the counter has two words.
static ey_expr_t philox_element(ey_graph_t *graph, ey_expr_t *state, ey_indices_t shape,
                                bool is_wide) {
  int count = is_wide ? 2 : 4;
  ey_index_t offset = ey_ravel(graph, ey_axes(graph, shape), shape),
             per_block = ey_int(graph, count);
  ey_expr_t counter[] = {state[1], state[2]}, words[4], element = NULL;
  advance(graph, counter, ey_index_div(graph, offset, per_block));
  philox(graph, state[0], counter, words);
  advance(graph, state + 1, ey_index_ceil_div(graph, ey_product(graph, shape), per_block));
  for (int i = count - 1; i >= 0; i--) {
    ey_expr_t candidate = is_wide ? joined(graph, &words[i ? 2 : 0]) : words[i];
    ey_expr_t is_reached =
        ey_at_most(graph, ey_index_mod(graph, offset, per_block), ey_int(graph, i));
    element = element ? ey_select(graph, is_reached, candidate, element) : candidate;
  }
  return element;
}

// StableHLO's state is of 64-bit words. IREE also takes 32-bit ones, with the counter's high first.
static ey_expr_t in_state_order(ey_graph_t *graph, ey_expr_t counter, const ey_node_t *state) {
  if (ey_dtype_bits(state->dtype) != 32) return counter;
  return joined(graph, (ey_expr_t[]){half(graph, counter, true), half(graph, counter, false)});
}

static void import_random_bits(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *given = ey_mlir_tensor(call, 0), *words = ey_reinterpret(graph, given, EY_U64);
  int64_t count = ey_static_size(graph, words->shape.at[0], "the size of a generator's state");
  if (count < 2 || count > 3)
    ey_fail(graph, EY_INVALID_ARGUMENT, "a generator's state has 128 or 192 bits");
  ey_expr_t state[3];
  for (int i = 0; i < 3; i++)
    state[i] = ey_load(graph, words, EY_INDICES(ey_int(graph, i % count)));
  state[1] = in_state_order(graph, state[1], given);
  ey_indices_t shape = ey_mlir_result_shape(call, 1, 1);
  ey_dtype_t dtype = ey_mlir_result_dtype(call, 1);
  if (!ey_dtype_is_integer(dtype))
    ey_fail(graph, EY_UNIMPLEMENTED, "random bits must be given as integers");
  ey_expr_t element = (ey_mlir_has_word(call, "THREE_FRY") ? threefry_element : philox_element)(
      graph, state, shape, ey_dtype_bits(dtype) == 64);
  state[1] = in_state_order(graph, state[1], given);
  words = ey_vector_of(graph, EY_U64, state, (int)count);
  ey_mlir_give(call, ey_reshape(graph, ey_reinterpret(graph, words, given->dtype), given->shape));
  ey_mlir_give_computed(call, shape, ey_cast(graph, element, dtype));
}

static void refuse_hidden_state(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_fail(graph, EY_UNIMPLEMENTED,
          "%s is deprecated and has no defined generator; use stablehlo.rng_bit_generator",
          call->operation->name);
}

const ey_mlir_rule_t ey_mlir_random_rules[] = {
    {"stablehlo.rng_bit_generator", import_random_bits},
    {"stablehlo.rng", refuse_hidden_state},
    {0},
};
