#include "compiler/schedule/gpu/merge_sort.h"

#include "compiler/schedule/gpu/workgroups.h"

#define WORKGROUP 256
// A thread takes an odd number of elements, so that its neighbours use other shared memory banks.
#define ITEMS 7
// Of one digit, in the search for a tile's cursors.
#define SEARCH_BITS 5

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

typedef struct {
  ey_graph_t *graph;
  ey_overtakes_t overtakes;
  const void *context;
  int parts;           // 2 if a second tensor moves along
  int threads, items;  // a tile has their product
  ey_index_t length;
  // The rest is for the current pass.
  ey_workgroup_t *group;
  ey_index_t row, first;  // where its tile starts
  ey_expr_t count;        // how many elements that has
  ey_sorted_t tile;
} sorter_t;

static int tile_size(const sorter_t *sorter) { return sorter->threads * sorter->items; }

static ey_expr_t goes_ahead(const sorter_t *sorter, ey_expr_t later, ey_expr_t earlier) {
  return sorter->overtakes(sorter->graph, sorter->context, sorter->row, later, earlier);
}

// An element of the shared tile, or of the pass's row of a tensor.
static ey_expr_t element_at(const sorter_t *sorter, ey_node_t *node, ey_expr_t place) {
  ey_index_t position =
      ey_position_within(sorter->graph, place, node->shape.at[node->shape.count - 1]);
  return ey_load(
      sorter->graph, node,
      node->kind == EY_NODE_SHARED ? EY_INDICES(position) : EY_INDICES(sorter->row, position));
}

// Two neighbouring runs, and a place in their merge.
typedef struct {
  const sorter_t *sorter;
  ey_node_t *keys;
  ey_expr_t start, middle, end, place;
} runs_t;

// The left run's cursor is never before this, or the right one would pass its end.
static ey_expr_t least_left(ey_graph_t *graph, const runs_t *runs) {
  return ey_max(graph, runs->start,
                ey_sub(graph, runs->place, ey_sub(graph, runs->end, runs->middle)));
}

static ey_expr_t right_cursor(ey_graph_t *graph, const runs_t *runs, ey_expr_t left) {
  return ey_sub(graph, ey_add(graph, runs->middle, runs->place), left);
}

static ey_expr_t is_taken_before(ey_graph_t *graph, const void *context, ey_expr_t number) {
  const runs_t *runs = context;
  ey_expr_t left = ey_add(graph, least_left(graph, runs), number);
  ey_expr_t right = ey_plus(graph, right_cursor(graph, runs, left), -1);
  ey_expr_t is_passed = goes_ahead(runs->sorter, element_at(runs->sorter, runs->keys, right),
                                   element_at(runs->sorter, runs->keys, left));
  return ey_and(graph, ey_lt(graph, left, ey_min(graph, runs->middle, runs->place)),
                ey_not(graph, is_passed));
}

// Where the merge has got to in the left run, when it reaches the place. One of the runs has at
// most `most` elements.
static ey_expr_t left_cursor(ey_graph_t *graph, const runs_t *runs, ey_index_t most) {
  return ey_add(graph, least_left(graph, runs),
                ey_count_passing(graph, runs->place->dtype, most, is_taken_before, runs));
}

static ey_index_t own_element(const sorter_t *sorter, int item) {
  return ey_index_step(sorter->graph, sorter->group->thread, sorter->items,
                       ey_int(sorter->graph, item));
}

// Merges two runs of the tile in place. Past their end, a thread writes elements that are not used.
static void merge_in_tile(const sorter_t *sorter, ey_expr_t start, ey_expr_t middle,
                          ey_expr_t end) {
  ey_graph_t *graph = sorter->graph;
  ey_node_t *keys = sorter->tile.at[0];
  runs_t runs = {sorter, keys, start,
                 middle, end,  ey_index_as(graph, own_element(sorter, 0), EY_I32)};
  ey_expr_t left = left_cursor(graph, &runs, ey_int(graph, tile_size(sorter) / 2)),
            right = right_cursor(graph, &runs, left);
  ey_expr_t left_key = element_at(sorter, keys, left), right_key = element_at(sorter, keys, right);
  for (int i = 0; i < sorter->items; i++) {
    ey_expr_t takes_right =
        ey_and(graph, ey_lt(graph, right, end),
               ey_or(graph, ey_le(graph, middle, left), goes_ahead(sorter, right_key, left_key)));
    ey_expr_t taken = ey_select(graph, takes_right, right, left), next = ey_plus(graph, taken, 1);
    ey_indices_t own = EY_INDICES(own_element(sorter, i));
    ey_put(sorter->group, keys, own, ey_select(graph, takes_right, right_key, left_key), NULL);
    if (sorter->parts > 1)
      ey_put(sorter->group, sorter->tile.at[1], own, element_at(sorter, sorter->tile.at[1], taken),
             NULL);
    left = ey_select(graph, takes_right, left, next);
    right = ey_select(graph, takes_right, next, right);
    left_key = ey_select(graph, takes_right, left_key, element_at(sorter, keys, next));
    right_key = ey_select(graph, takes_right, element_at(sorter, keys, next), right_key);
  }
  ey_end_step(sorter->group);
}

// An odd-even transposition sort, which is stable, of each thread's own elements.
static void sort_own_elements(const sorter_t *sorter) {
  ey_graph_t *graph = sorter->graph;
  ey_expr_t own[2][ITEMS];
  for (int part = 0; part < sorter->parts; part++)
    for (int i = 0; i < sorter->items; i++)
      own[part][i] = ey_load(graph, sorter->tile.at[part], EY_INDICES(own_element(sorter, i)));
  for (int round = 0; round < sorter->items; round++)
    for (int i = 1 + round % 2; i < sorter->items; i += 2) {
      ey_expr_t exists =
          ey_lt(graph, ey_index_as(graph, own_element(sorter, i), EY_I32), sorter->count);
      ey_expr_t swaps = ey_and(graph, exists, goes_ahead(sorter, own[0][i], own[0][i - 1]));
      for (int part = 0; part < sorter->parts; part++) {
        ey_expr_t earlier = own[part][i - 1], later = own[part][i];
        own[part][i - 1] = ey_select(graph, swaps, later, earlier);
        own[part][i] = ey_select(graph, swaps, earlier, later);
      }
    }
  for (int part = 0; part < sorter->parts; part++)
    for (int i = 0; i < sorter->items; i++)
      ey_put(sorter->group, sorter->tile.at[part], EY_INDICES(own_element(sorter, i)), own[part][i],
             NULL);
  ey_end_step(sorter->group);
}

static void begin_pass(sorter_t *sorter, ey_sorted_t source, ey_index_t tiles) {
  ey_graph_t *graph = sorter->graph;
  ey_index_t size = ey_int(graph, tile_size(sorter));
  sorter->group =
      ey_begin_workgroups(graph, EY_INDICES(source.at[0]->shape.at[0], tiles), sorter->threads);
  sorter->row = sorter->group->position.at[0];
  sorter->first = ey_index_mul(graph, sorter->group->position.at[1], size);
  sorter->count = ey_index_as(
      graph, ey_index_min(graph, ey_index_sub(graph, sorter->length, sorter->first), size), EY_I32);
  for (int part = 0; part < sorter->parts; part++)
    sorter->tile.at[part] = ey_new_shared(graph, source.at[part]->dtype, EY_INDICES(size));
}

// Stores the tile, over `target` if that is given.
static ey_sorted_t end_pass(const sorter_t *sorter, ey_indices_t shape, ey_sorted_t target) {
  ey_graph_t *graph = sorter->graph;
  for (int part = 0; part < sorter->parts; part++) {
    ey_node_t *tile = sorter->tile.at[part];
    target.at[part] = target.at[part] ? ey_state(graph, target.at[part])
                                      : ey_blank_state(graph, tile->dtype, shape);
    for (int i = 0; i < sorter->items; i++) {
      ey_index_t element = ey_dealt_element(sorter->group, i),
                 position = ey_index_add(graph, sorter->first, element);
      ey_put(sorter->group, target.at[part], EY_INDICES(sorter->row, position),
             ey_load(graph, tile, EY_INDICES(element)), ey_within(graph, position, sorter->length));
    }
  }
  ey_node_t *update = ey_end_workgroups(sorter->group);
  for (int part = 0; part < sorter->parts; part++)
    target.at[part] = ey_updated(graph, update, target.at[part]);
  return target;
}

static void load_element(const sorter_t *sorter, ey_sorted_t source, ey_index_t element,
                         ey_expr_t place) {
  for (int part = 0; part < sorter->parts; part++)
    ey_put(sorter->group, sorter->tile.at[part], EY_INDICES(element),
           element_at(sorter, source.at[part], place), NULL);
}

static ey_sorted_t sort_tiles(sorter_t *sorter, ey_sorted_t source, ey_index_t tiles) {
  ey_graph_t *graph = sorter->graph;
  begin_pass(sorter, source, tiles);
  ey_workgroup_t *group = sorter->group;
  for (int i = 0; i < sorter->items; i++) {
    ey_index_t element = ey_dealt_element(group, i);
    load_element(sorter, source, element,
                 ey_from_index(graph, ey_index_add(graph, sorter->first, element)));
  }
  ey_end_step(group);
  sort_own_elements(sorter);
  ey_index_t round =
      ey_begin_steps(group, ey_int(graph, __builtin_ctz((unsigned)sorter->threads)), NULL);
  ey_expr_t sharers =
      ey_binary(graph, EY_OP_shl, ey_integer(graph, EY_I32, 1), ey_index_as(graph, round, EY_I32));
  ey_expr_t leader =
      ey_and(graph, ey_index_as(graph, group->thread, EY_I32), ey_times(graph, sharers, -2));
  ey_expr_t bounds[3];
  for (int i = 0; i < 3; i++, leader = ey_add(graph, leader, sharers))
    bounds[i] = ey_min(graph, ey_times(graph, leader, sorter->items), sorter->count);
  merge_in_tile(sorter, bounds[0], bounds[1], bounds[2]);
  ey_end_steps(group);
  return end_pass(sorter, source.at[0]->shape, (ey_sorted_t){0});
}

// The two runs, of `width` tiles each, from which the pass's tile comes.
static runs_t runs_of_tile(const sorter_t *sorter, ey_node_t *keys, ey_index_t width) {
  ey_graph_t *graph = sorter->graph;
  ey_dtype_t dtype = sorter->length->high < INT32_MAX / 4 ? EY_I32 : EY_I64;
  ey_index_t pair =
      ey_index_div(graph, sorter->group->position.at[1], ey_index_scale(graph, width, 2));
  ey_expr_t bounds[3];
  for (int i = 0; i < 3; i++) {
    ey_index_t tile = ey_index_mul(graph, ey_index_step(graph, pair, 2, ey_int(graph, i)), width);
    bounds[i] = ey_index_as(
        graph, ey_index_min(graph, ey_index_scale(graph, tile, tile_size(sorter)), sorter->length),
        dtype);
  }
  return (runs_t){sorter,    keys,      bounds[0],
                  bounds[1], bounds[2], ey_index_as(graph, sorter->first, dtype)};
}

// How many digits, of SEARCH_BITS each, a count of up to `most` has.
static ey_index_t count_digits(ey_graph_t *graph, ey_index_t most) {
  ey_expr_t zeros = ey_unary(graph, EY_OP_clz, ey_from_index(graph, most));
  ey_index_t bits =
      ey_index_sub(graph, ey_int(graph, 64), ey_position_within(graph, zeros, ey_int(graph, 64)));
  return ey_count_runs(graph, bits, SEARCH_BITS);
}

// The runs, with the place at the start of the tile or, for a `side` of 1, at its end.
static runs_t at_side(const sorter_t *sorter, runs_t runs, ey_index_t side) {
  ey_graph_t *graph = sorter->graph;
  ey_expr_t offset = ey_mul(graph, ey_index_as(graph, side, EY_I32), sorter->count);
  runs.place = ey_add(graph, runs.place, ey_cast(graph, offset, runs.place->dtype));
  return runs;
}

// Written out, so that the loads are wide ones.
static ey_expr_t sum_of_row(ey_graph_t *graph, ey_node_t *matrix, ey_index_t row) {
  ey_expr_t sum = ey_integer(graph, matrix->dtype, 0);
  for (int i = 0; i < matrix->shape.at[1]->constant; i++)
    sum = ey_add(graph, sum, ey_load(graph, matrix, EY_INDICES(row, ey_int(graph, i))));
  return sum;
}

// The left run's cursors at both sides of the tile. Each load from memory is a long wait, so the
// search finds a digit at a time, with a thread to test each of its values.
static void find_cursors(const sorter_t *sorter, runs_t runs, ey_index_t width,
                         ey_expr_t cursors[2]) {
  ey_graph_t *graph = sorter->graph;
  ey_workgroup_t *group = sorter->group;
  ey_dtype_t dtype = runs.place->dtype;
  ey_indices_t shape = EY_INDICES(ey_int(graph, 2), ey_int(graph, 1 << SEARCH_BITS));
  ey_node_t *found = ey_new_shared(graph, dtype, EY_INDICES(shape.at[0])),
            *passes = ey_new_shared(graph, EY_I32, shape);
  ey_indices_t own = EY_INDICES(group->thread),
               at = ey_unravel(graph, ey_index_mod(graph, group->thread, ey_product(graph, shape)),
                               shape);
  ey_expr_t has_side = ey_within(graph, group->thread, shape.at[0]);
  ey_put(group, found, own, ey_integer(graph, dtype, 0), has_side);

  ey_index_t digits = count_digits(graph, ey_index_scale(graph, width, tile_size(sorter)));
  ey_index_t round = ey_begin_steps(group, ey_int(graph, digits->high), digits);
  ey_index_t digit = ey_index_offset(graph, ey_index_sub(graph, digits, round), -1);
  ey_expr_t shift = ey_index_as(graph, ey_index_scale(graph, digit, SEARCH_BITS), dtype);
  ey_expr_t more =
      ey_binary(graph, EY_OP_shl, ey_plus(graph, ey_index_as(graph, at.at[1], dtype), 1), shift);
  ey_expr_t number =
      ey_plus(graph, ey_add(graph, ey_load(graph, found, EY_INDICES(at.at[0])), more), -1);
  runs_t tested = at_side(sorter, runs, at.at[0]);
  ey_put(group, passes, at, is_taken_before(graph, &tested, number),
         ey_within(graph, group->thread, ey_product(graph, shape)));
  ey_end_step(group);
  more = ey_binary(graph, EY_OP_shl,
                   ey_cast(graph, sum_of_row(graph, passes, group->thread), dtype), shift);
  ey_put(group, found, own, ey_add(graph, ey_load(graph, found, own), more), has_side);
  ey_end_steps(group);

  for (int i = 0; i < 2; i++) {
    tested = at_side(sorter, runs, ey_int(graph, i));
    cursors[i] = ey_add(graph, least_left(graph, &tested),
                        ey_load(graph, found, EY_INDICES(ey_int(graph, i))));
  }
}

static ey_sorted_t merge_tiles(sorter_t *sorter, ey_sorted_t source, ey_sorted_t target,
                               ey_index_t tiles, ey_index_t width) {
  ey_graph_t *graph = sorter->graph;
  begin_pass(sorter, source, tiles);
  runs_t runs = runs_of_tile(sorter, source.at[0], width);
  ey_expr_t left[2];
  find_cursors(sorter, runs, width, left);
  ey_expr_t from_left = ey_sub(graph, left[1], left[0]);
  ey_expr_t right = ey_sub(graph, right_cursor(graph, &runs, left[0]), from_left);
  for (int i = 0; i < sorter->items; i++) {
    ey_index_t element = ey_dealt_element(sorter->group, i);
    ey_expr_t number = ey_index_as(graph, element, from_left->dtype);
    load_element(
        sorter, source, element,
        ey_add(graph, number, ey_select(graph, ey_lt(graph, number, from_left), left[0], right)));
  }
  ey_end_step(sorter->group);
  merge_in_tile(sorter, ey_integer(graph, EY_I32, 0), ey_cast(graph, from_left, EY_I32),
                sorter->count);
  return end_pass(sorter, source.at[0]->shape, target);
}

// A short row is one tile, and little more.
static void choose_tile(sorter_t *sorter, const ey_gpu_t *gpu, ey_sorted_t values) {
  int64_t bytes = 0, length = sorter->length->high;
  for (int part = 0; part < sorter->parts; part++)
    bytes += ey_dtype_bits(values.at[part]->dtype) / 8;
  sorter->threads =
      ey_power_of_two(EY_MAX((double)length / ITEMS, gpu->tuning.coalescing_threads), WORKGROUP);
  sorter->items = ITEMS;
  while (sorter->items > 1 &&
         ((tile_size(sorter) + sorter->threads / 2) * bytes > gpu->shared_bytes ||
          tile_size(sorter) - 2 * sorter->threads >= length))
    sorter->items -= 2;
}

// One of two tensors, of which the other may never have been written.
static ey_node_t *either(ey_graph_t *graph, ey_expr_t is_first, ey_node_t *first,
                         ey_node_t *second) {
  ey_indices_t at = ey_axes(graph, first->shape);
  return ey_compute(graph, first->shape,
                    ey_select(graph, is_first, ey_load_if(graph, first, at, is_first),
                              ey_load_if(graph, second, at, ey_not(graph, is_first))));
}

// Passes alternate between two buffers. One that a length does not need has no work, and so leaves
// the result where it is. If the length is unknown, so is each width, and one kernel serves all.
ey_sorted_t ey_merge_sort(ey_graph_t *graph, const ey_gpu_t *gpu, ey_sorted_t values,
                          ey_overtakes_t overtakes, const void *context) {
  sorter_t sorter = {graph, overtakes, context, values.at[1] ? 2 : 1,
                     .length = values.at[0]->shape.at[1]};
  choose_tile(&sorter, gpu, values);
  ey_index_t tiles = ey_count_runs(graph, sorter.length, tile_size(&sorter)),
             passes = ey_int(graph, 0);
  ey_sorted_t buffers[2] = {sort_tiles(&sorter, values, tiles)};
  int from = 0;
  for (int64_t width = 1; width < EY_MIN(tiles->high, EY_MAX_SIZE / tile_size(&sorter));
       width *= 2, from = !from) {
    ey_index_t is_needed =
        ey_index_sub(graph, ey_int(graph, 1), ey_flag_at_most(graph, tiles, width));
    ey_index_t own_width =
        ey_index_min(graph, ey_index_max(graph, tiles, ey_int(graph, 1)), ey_int(graph, width));
    buffers[!from] = merge_tiles(&sorter, buffers[from],
                                 ey_is_static(is_needed) ? (ey_sorted_t){0} : buffers[!from],
                                 ey_index_mul(graph, tiles, is_needed), own_width);
    passes = ey_index_add(graph, passes, is_needed);
  }
  if (ey_is_static(passes)) return buffers[from];
  ey_expr_t is_even =
      ey_at_most(graph, ey_index_mod(graph, passes, ey_int(graph, 2)), ey_int(graph, 0));
  for (int part = 0; part < sorter.parts; part++)
    values.at[part] = either(graph, is_even, buffers[0].at[part], buffers[1].at[part]);
  return values;
}

static ey_expr_t is_greater(ey_graph_t *graph, const void *context, ey_index_t row, ey_expr_t later,
                            ey_expr_t earlier) {
  (void)context;
  (void)row;
  return ey_lt(graph, earlier, later);
}

ey_sorted_t ey_merge_keys(ey_graph_t *graph, const ey_gpu_t *gpu, ey_node_t *keys) {
  ey_node_t *positions = ey_iota(graph, ey_position_dtype(keys->shape.at[1]), keys->shape, 1);
  return ey_merge_sort(graph, gpu, (ey_sorted_t){{keys, positions}}, is_greater, NULL);
}
