// Compaction in blocks of 32 elements, which are counted and then written side by side:
//
//   for each block, in parallel:  word[block] = its elements, one to a bit
//   start[block] = how many bits are set in the words before it
//   for each block, in parallel:
//     for each bit that is set, the lowest first:  result[start++] = its position
//
// So a false element costs part of a vector operation, and no branch depends on a single element.
#include "compiler/ops/compaction.h"

#include "compiler/ops/views.h"

#define BLOCK_LENGTH 32

static ey_index_t position_of(ey_graph_t *graph, ey_index_t block, ey_index_t bit) {
  return ey_index_add(graph, ey_index_scale(graph, block, BLOCK_LENGTH), bit);
}

// The mask as i32 [rows, blocks], with false after its end.
static ey_node_t *as_words(ey_graph_t *graph, ey_node_t *mask) {
  ey_index_t length = mask->shape.at[1], size = ey_int(graph, BLOCK_LENGTH);
  ey_indices_t shape = EY_INDICES(mask->shape.at[0], ey_index_ceil_div(graph, length, size));
  ey_indices_t at = ey_axes(graph, shape);
  ey_index_t bit = ey_axis(graph, size), position = position_of(graph, at.at[1], bit);
  ey_expr_t is_true =
      ey_load_if(graph, mask, EY_INDICES(at.at[0], position), ey_within(graph, position, length));
  ey_expr_t value =
      ey_binary(graph, EY_OP_shl, ey_cast(graph, is_true, EY_I32), ey_index_as(graph, bit, EY_I32));
  return ey_compute(graph, shape, ey_reduce(graph, EY_OP_or, EY_INDICES(bit), value));
}

static ey_index_t most_in_a_row(ey_graph_t *graph, ey_node_t *counts, ey_index_t length) {
  ey_node_t *totals = ey_reduce_along(graph, EY_OP_add, counts, ey_axis_bit(1));
  ey_node_t *most = ey_reduce_along(graph, EY_OP_max, totals, ey_axis_bit(0));
  return ey_size_from(graph, ey_relu(graph, ey_only_element(graph, most)), 0,
                      EY_MIN(length->high, EY_MAX_SIZE));
}

static ey_node_t *write_positions(ey_graph_t *graph, ey_node_t *words, ey_node_t *counts,
                                  ey_node_t *starts, ey_index_t most) {
  ey_indices_t block = ey_new_axes(graph, words->shape);
  ey_index_t size = ey_int(graph, BLOCK_LENGTH), step = ey_axis(graph, size);
  ey_node_t *left = ey_state(graph, words);
  ey_node_t *positions = ey_state(graph, ey_compute(graph, EY_INDICES(words->shape.at[0], most),
                                                    ey_integer(graph, EY_I64, -1)));
  ey_expr_t word = ey_load(graph, left, block), less_one = ey_plus(graph, word, -1);
  ey_expr_t bit = ey_unary(graph, EY_OP_popcount, ey_and(graph, less_one, ey_not(graph, word)));
  ey_expr_t first = ey_from_index(graph, position_of(graph, block.at[1], ey_int(graph, 0)));
  ey_expr_t slot = ey_add(graph, ey_load(graph, starts, block), ey_from_index(graph, step));
  ey_expr_t has_more = ey_within(
      graph, step, ey_index_value(graph, ey_load(graph, counts, block), ey_int(graph, 0), size));
  ey_expr_t stores[] = {
      ey_store(graph, positions, EY_INDICES(block.at[0], ey_position_within(graph, slot, most)),
               ey_add(graph, first, ey_cast(graph, bit, EY_I64)), has_more),
      ey_store(graph, left, block, ey_and(graph, word, less_one), has_more)};
  return ey_updated(graph, ey_update(graph, block, EY_INDICES(step), stores, 2), positions);
}

ey_node_t *ey_compact_rows(ey_graph_t *graph, ey_node_t *mask) {
  ey_node_t *words = as_words(graph, mask);
  ey_node_t *counts = ey_convert(graph, ey_apply_unary(graph, EY_OP_popcount, words), EY_I64);
  ey_index_t most = most_in_a_row(graph, counts, mask->shape.at[1]);
  if (ey_is_int(most, 0)) return ey_zeros(graph, EY_I64, EY_INDICES(mask->shape.at[0], most));
  ey_node_t *operands[] = {words, ey_sum_before(graph, counts, 1)};
  return ey_composite(graph, EY_ALGORITHM_COMPACTION,
                      write_positions(graph, words, counts, operands[1], most), operands, 2);
}

ey_node_t *ey_true_positions(ey_graph_t *graph, ey_node_t *mask) {
  ey_node_t *positions = ey_compact_rows(graph, ey_unsqueeze(graph, mask, ey_axis_bit(0)));
  return ey_squeeze(graph, positions, ey_axis_bit(0));
}
