// A radix sort that starts from the lowest digit. Rows are cut into blocks, which work side by
// side:
//
//   for each digit of the keys, or of 64-bit ones for those in which they can differ:
//     for each block, in parallel:  count how often each value of the digit occurs
//     cursor[block, value] = how many have a smaller value, or the same in an earlier block
//     for each block, in parallel:
//       for each element:  move it to cursor[block, its value]++
#include "compiler/ops/radix_sort.h"

#include "compiler/ops/loops.h"
#include "compiler/ops/views.h"

#define BLOCK_LENGTH 1024
#define DIGIT_BITS 8

enum { KEYS, POSITIONS, CARRIED };

// One pass, as it visits one element of a block.
typedef struct {
  ey_indices_t counters;  // their shape: rows, blocks and values of a digit
  ey_indices_t block, element, counter;
  ey_index_t step;
  ey_expr_t exists;
} visit_t;

static visit_t visit_digits(ey_graph_t *graph, ey_node_t *keys, ey_expr_t shift) {
  ey_index_t length = keys->shape.at[1], values = ey_int(graph, 1 << DIGIT_BITS);
  ey_index_t blocks = ey_index_ceil_div(graph, length, ey_int(graph, BLOCK_LENGTH));
  ey_index_t size = ey_index_ceil_div(graph, length, ey_index_max(graph, blocks, ey_int(graph, 1)));
  visit_t visit = {EY_INDICES(keys->shape.at[0], blocks, values),
                   ey_new_axes(graph, EY_INDICES(keys->shape.at[0], blocks)),
                   .step = ey_axis(graph, size)};
  ey_index_t position =
      ey_index_add(graph, ey_index_mul(graph, visit.block.at[1], size), visit.step);
  visit.exists = ey_within(graph, position, length);
  visit.element = EY_INDICES(visit.block.at[0],
                             ey_index_min(graph, position, ey_index_offset(graph, length, -1)));
  // With all bits but the sign inverted, the greatest key is the least unsigned number.
  ey_expr_t key = ey_binary(graph, EY_OP_xor, ey_load(graph, keys, visit.element),
                            ey_identity(graph, EY_OP_min, keys->dtype));
  ey_expr_t digit = ey_and(graph, ey_binary(graph, EY_OP_shr, ey_cast(graph, key, EY_I64), shift),
                           ey_from_index(graph, ey_index_offset(graph, values, -1)));
  visit.counter =
      ey_indices_insert(graph, visit.block, 2, ey_position_within(graph, digit, values));
  return visit;
}

static ey_expr_t count_one(ey_graph_t *graph, const visit_t *visit, ey_node_t *counters) {
  ey_expr_t count = ey_plus(graph, ey_load(graph, counters, visit->counter), 1);
  return ey_store(graph, counters, visit->counter, count, visit->exists);
}

static ey_node_t *first_slots(ey_graph_t *graph, const visit_t *visit, ey_dtype_t dtype) {
  ey_node_t *counts = ey_state(graph, ey_zeros(graph, dtype, visit->counters));
  ey_expr_t store = count_one(graph, visit, counts);
  counts =
      ey_updated(graph, ey_update(graph, visit->block, EY_INDICES(visit->step), &store, 1), counts);
  ey_node_t *totals = ey_reduce_along(graph, EY_OP_add, counts, ey_axis_bit(1));
  return ey_apply_onto(graph, EY_OP_add, ey_sum_before(graph, counts, 1),
                       ey_sum_before(graph, totals, 2));
}

static void sort_by_digit(ey_graph_t *graph, ey_node_t **carried, const visit_t *visit) {
  ey_node_t *cursors = ey_state(graph, first_slots(graph, visit, carried[POSITIONS]->dtype));
  ey_index_t slot = ey_position_within(graph, ey_load(graph, cursors, visit->counter),
                                       carried[KEYS]->shape.at[1]);
  ey_node_t *moved[CARRIED];
  ey_expr_t stores[CARRIED + 1];
  for (int i = 0; i < CARRIED; i++) {
    moved[i] = ey_state(graph, ey_zeros(graph, carried[i]->dtype, carried[i]->shape));
    stores[i] = ey_store(graph, moved[i], EY_INDICES(visit->block.at[0], slot),
                         ey_load(graph, carried[i], visit->element), visit->exists);
  }
  stores[CARRIED] = count_one(graph, visit, cursors);
  ey_node_t *update = ey_update(graph, visit->block, EY_INDICES(visit->step), stores, CARRIED + 1);
  for (int i = 0; i < CARRIED; i++) carried[i] = ey_updated(graph, update, moved[i]);
}

// The digits above those of the keys' range are equal, once the greatest key has been moved to the
// top of its type. Wide keys are mostly small numbers, for which that saves several passes.
static ey_index_t count_passes(ey_graph_t *graph, ey_node_t **keys) {
  int bits = ey_dtype_bits((*keys)->dtype);
  if (bits < 64) return ey_int(graph, bits / DIGIT_BITS);
  ey_axis_mask_t all = ey_axis_range(0, 2);
  ey_expr_t most = ey_only_element(graph, ey_reduce_along(graph, EY_OP_max, *keys, all));
  ey_expr_t least = ey_only_element(graph, ey_reduce_along(graph, EY_OP_min, *keys, all));
  ey_expr_t room = ey_sub(graph, ey_identity(graph, EY_OP_min, EY_I64), most);
  *keys = ey_compute(graph, (*keys)->shape, ey_add(graph, ey_each(graph, *keys), room));
  ey_expr_t spare_digits = ey_div(graph, ey_unary(graph, EY_OP_clz, ey_sub(graph, most, least)),
                                  ey_integer(graph, EY_I64, DIGIT_BITS));
  ey_expr_t passes = ey_sub(graph, ey_integer(graph, EY_I64, bits / DIGIT_BITS), spare_digits);
  return ey_size_from(graph, ey_max(graph, passes, ey_number(graph, passes, 1)), 1,
                      bits / DIGIT_BITS);
}

static ey_node_t *sort_by_digits(ey_graph_t *graph, ey_node_t *keys) {
  ey_index_t length = keys->shape.at[1];
  ey_index_t passes = count_passes(graph, &keys);
  ey_node_t *carried[] = {keys, ey_iota(graph, ey_position_dtype(length), keys->shape, 1)};
  ey_loop_t loop = ey_loop_begin(graph, passes, carried, CARRIED);
  ey_expr_t shift = ey_from_index(graph, ey_index_scale(graph, loop.step, DIGIT_BITS));
  visit_t visit = visit_digits(graph, carried[KEYS], shift);
  sort_by_digit(graph, carried, &visit);
  ey_loop_end(graph, &loop, carried);
  return carried[POSITIONS];
}

ey_node_t *ey_radix_order(ey_graph_t *graph, ey_node_t *keys) {
  ey_node_t *order = sort_by_digits(graph, keys);
  return ey_convert(graph, ey_composite(graph, EY_ALGORITHM_KEY_SORT, order, &keys, 1), EY_I64);
}
