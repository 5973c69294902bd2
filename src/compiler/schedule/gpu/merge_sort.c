#include "compiler/schedule/gpu/merge_sort.h"

#include "compiler/schedule/gpu/threads.h"

#define WAYS 4

ey_expr_t ey_count_passing(ey_graph_t *graph, ey_dtype_t dtype, ey_index_t most, ey_test_t test,
                           const void *context) {
  int most_bits = 64 - __builtin_clzll((uint64_t)EY_MAX(most->high, 1));
  ey_index_t bits = ey_index_min(graph, most, ey_int(graph, most_bits)),
             round = ey_axis(graph, bits);
  ey_expr_t count = ey_accumulator(graph, dtype), zero = ey_integer(graph, dtype, 0), result;
  ey_index_t shift = ey_index_offset(graph, ey_index_sub(graph, bits, round), -1);
  ey_expr_t stride =
      ey_binary(graph, EY_OP_shl, ey_integer(graph, dtype, 1), ey_index_as(graph, shift, dtype));
  ey_expr_t more = ey_add(graph, count, stride);
  ey_expr_t next = ey_select(graph, test(graph, context, ey_plus(graph, more, -1)), more, count);
  ey_fold(graph, EY_INDICES(round), 1, &count, &zero, &next, &result);
  return result;
}

// One element's search of one other run.
typedef struct {
  ey_node_t *values;
  ey_overtakes_t overtakes;
  const void *context;
  ey_indices_t own;
  ey_index_t start, end;
  ey_expr_t is_earlier;  // than the element's own run
} search_t;

static ey_expr_t goes_before(ey_graph_t *graph, const void *context, ey_expr_t number) {
  const search_t *search = context;
  ey_index_t row = search->own.at[0];
  ey_expr_t place = ey_add(graph, ey_index_as(graph, search->start, number->dtype), number);
  ey_index_t position = ey_position_within(graph, place, search->values->shape.at[1]);
  ey_expr_t own = ey_load(graph, search->values, search->own);
  ey_expr_t other = ey_load(graph, search->values, EY_INDICES(row, position));
  ey_expr_t overtakes = search->overtakes(graph, search->context, row,
                                          ey_select(graph, search->is_earlier, own, other),
                                          ey_select(graph, search->is_earlier, other, own));
  return ey_and(graph, ey_lt(graph, place, ey_index_as(graph, search->end, number->dtype)),
                ey_binary(graph, EY_OP_xor, overtakes, search->is_earlier));
}

static ey_index_t merged_position(ey_graph_t *graph, search_t search, ey_index_t width) {
  ey_index_t length = search.values->shape.at[1], ways = ey_int(graph, WAYS);
  ey_dtype_t dtype = length->high < INT32_MAX / (2 * WAYS) ? EY_I32 : EY_I64;
  ey_index_t run = ey_index_div(graph, search.own.at[1], width);
  ey_index_t first =
      ey_index_mul(graph, ey_index_div(graph, run, ways), ey_index_mul(graph, ways, width));
  ey_index_t within = ey_index_mod(graph, search.own.at[1], width);
  ey_expr_t place = ey_index_as(graph, ey_index_add(graph, first, within), dtype);
  for (int i = 1; i < WAYS; i++) {
    ey_index_t other = ey_index_mod(graph, ey_index_offset(graph, run, i), ways);
    search.start = ey_index_add(graph, ey_index_mul(graph, other, width), first);
    search.end = ey_index_min(graph, ey_index_add(graph, search.start, width), length);
    search.is_earlier = ey_at_most(graph, other, ey_index_mod(graph, run, ways));
    place = ey_add(graph, place, ey_count_passing(graph, dtype, width, goes_before, &search));
  }
  return ey_position_within(graph, place, length);
}

// Writes over `target`, with `count` elements of each row: all of them, or none.
static ey_sorted_t merge_runs(ey_graph_t *graph, search_t search, ey_sorted_t source,
                              ey_sorted_t target, ey_index_t width, ey_index_t count) {
  search.values = source.at[0];
  ey_indices_t axes = ey_new_axes(graph, EY_INDICES(search.values->shape.at[0], count));
  search.own = axes;
  ey_indices_t to = ey_indices_with(axes, 1, merged_position(graph, search, width));
  ey_expr_t stores[2];
  int moved = source.at[1] ? 2 : 1;
  for (int i = 0; i < moved; i++) {
    target.at[i] = ey_state(graph, target.at[i]);
    stores[i] = ey_store(graph, target.at[i], to, ey_load(graph, source.at[i], axes), NULL);
  }
  ey_node_t *update = ey_update(graph, axes, EY_NO_INDICES, stores, moved);
  for (int i = 0; i < moved; i++) target.at[i] = ey_updated(graph, update, target.at[i]);
  return target;
}

// Passes alternate between two buffers. One that a length does not need has no work, and so leaves
// the result where it is. If the length is unknown, so is each width, and one kernel serves all.
ey_sorted_t ey_merge_sort(ey_graph_t *graph, ey_sorted_t values, ey_overtakes_t overtakes,
                          const void *context) {
  ey_index_t length = values.at[0]->shape.at[1], passes = ey_int(graph, 0);
  ey_sorted_t buffers[2] = {values, values};
  search_t search = {.overtakes = overtakes, .context = context};
  int from = 0;
  for (int64_t width = 1; width < EY_MIN(length->high, EY_MAX_SIZE); width *= WAYS, from = !from) {
    ey_index_t excess = ey_index_positive_part(graph, ey_index_offset(graph, length, -width));
    ey_index_t is_needed = ey_index_min(graph, excess, ey_int(graph, 1));
    ey_index_t count = ey_index_mul(graph, length, is_needed);
    ey_index_t own_width =
        ey_index_min(graph, ey_index_max(graph, length, ey_int(graph, 1)), ey_int(graph, width));
    buffers[!from] = merge_runs(graph, search, buffers[from], buffers[!from], own_width, count);
    passes = ey_index_add(graph, passes, is_needed);
  }
  ey_expr_t is_even =
      ey_at_most(graph, ey_index_mod(graph, passes, ey_int(graph, 2)), ey_int(graph, 0));
  for (int i = 0; i < 2 && values.at[i]; i++)
    values.at[i] = ey_compute(graph, values.at[i]->shape,
                              ey_select(graph, is_even, ey_each(graph, buffers[0].at[i]),
                                        ey_each(graph, buffers[1].at[i])));
  return values;
}

static ey_expr_t is_greater(ey_graph_t *graph, const void *context, ey_index_t row, ey_expr_t later,
                            ey_expr_t earlier) {
  (void)context;
  (void)row;
  return ey_lt(graph, earlier, later);
}

ey_sorted_t ey_merge_keys(ey_graph_t *graph, ey_node_t *keys) {
  ey_node_t *positions = ey_iota(graph, ey_position_dtype(keys->shape.at[1]), keys->shape, 1);
  return ey_merge_sort(graph, (ey_sorted_t){{keys, positions}}, is_greater, NULL);
}
