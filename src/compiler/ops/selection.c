// Sorting and top-k, made of ordinary nodes that every target can vectorise or spread.
//
// Elements become integer keys. A short row is ranked by counting those that beat each element, and
// a long one is sorted by radix. To select only k, deal the row into groups and find their winners.
// The best k elements all lie in the groups of the best k winners, as any other is beaten by those.
//
//   by tournament, for a small k in a row of known length:
//     groups = select(the winners, k);  select(the elements of those groups, k)
//   by threshold, otherwise:
//     sort the elements that are no worse than the k-th winner
#include "compiler/ops/selection.h"

#include "compiler/ops/compaction.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/radix_sort.h"

// Counting is quadratic, but its steps are so cheap that it wins up to about this length.
#define MOST_COUNTED 256
#define MOST_IN_TOURNAMENT 64
#define MANY_ROWS 256
#define LEAST_HALVED 32
// With this many groups for each element wanted, about 1.4 times those pass the threshold.
#define GROUPS_PER_SELECTED 2
#define LEAST_GROUP_SIZE 8

// Both are [rows, length]. The greater key wins, and then the lesser place.
typedef struct {
  ey_node_t *keys, *places;
} entries_t;

typedef struct {
  ey_expr_t key, place;
} entry_t;

ey_expr_t ey_order_key(ey_graph_t *graph, ey_expr_t x) {
  ey_dtype_t dtype = ey_dtype_bits(x->dtype) == 64 ? EY_I64 : EY_I32;
  ey_expr_t least = ey_identity(graph, EY_OP_max, dtype),
            most = ey_identity(graph, EY_OP_min, dtype);
  if (x->dtype == EY_U32 || x->dtype == EY_U64)
    return ey_binary(graph, EY_OP_xor, ey_bitcast(graph, x, dtype), least);
  if (!ey_dtype_is_float(x->dtype)) return ey_cast(graph, x, dtype);
  x = ey_widen(graph, x);
  ey_expr_t bits = ey_bitcast(graph, x, dtype);
  ey_expr_t key = ey_select(graph, ey_is_negative(graph, bits), ey_sub(graph, least, bits), bits);
  return ey_select(graph, ey_eq(graph, x, x), key, most);
}

// Past the end of the row, it is an entry that loses to all others.
static entry_t entry_at(ey_graph_t *graph, entries_t entries, ey_index_t row, ey_index_t position) {
  ey_expr_t exists = ey_within(graph, position, entries.keys->shape.at[1]);
  ey_indices_t at = EY_INDICES(row, position);
  return (entry_t){ey_select(graph, exists, ey_load_if(graph, entries.keys, at, exists),
                             ey_identity(graph, EY_OP_max, entries.keys->dtype)),
                   ey_select(graph, exists, ey_load_if(graph, entries.places, at, exists),
                             ey_identity(graph, EY_OP_min, entries.places->dtype))};
}

static ey_expr_t beats(ey_graph_t *graph, entry_t x, entry_t y) {
  return ey_or(graph, ey_lt(graph, y.key, x.key),
               ey_and(graph, ey_eq(graph, x.key, y.key), ey_lt(graph, x.place, y.place)));
}

static ey_node_t *select_by_counting(ey_graph_t *graph, entries_t entries, ey_index_t count) {
  ey_indices_t shape = entries.keys->shape, at = ey_axes(graph, shape);
  ey_index_t rival = ey_axis(graph, shape.at[1]);
  entry_t own = entry_at(graph, entries, at.at[0], at.at[1]);
  ey_expr_t loses = beats(graph, entry_at(graph, entries, at.at[0], rival), own);
  ey_node_t *ranks = ey_compute(
      graph, shape, ey_reduce(graph, EY_OP_add, EY_INDICES(rival), ey_cast(graph, loses, EY_I32)));
  ey_node_t *best = ey_state(graph, ey_zeros(graph, EY_I64, EY_INDICES(shape.at[0], count)));
  at = ey_new_axes(graph, shape);
  ey_expr_t rank = ey_cast(graph, ey_load(graph, ranks, at), EY_I64);
  ey_expr_t store =
      ey_store(graph, best, EY_INDICES(at.at[0], ey_position_within(graph, rank, count)),
               ey_from_index(graph, at.at[1]), ey_lt(graph, rank, ey_from_index(graph, count)));
  return ey_updated(graph, ey_update(graph, at, EY_NO_INDICES, &store, 1), best);
}

static entries_t in_place(ey_graph_t *graph, ey_node_t *keys) {
  return (entries_t){keys, ey_iota(graph, ey_position_dtype(keys->shape.at[1]), keys->shape, 1)};
}

// Gives the positions of the `count` best keys of each row, the best first.
typedef ey_node_t *(*selector_t)(ey_graph_t *graph, ey_node_t *keys, ey_index_t count);

// Counts in rows of up to `most` keys, whose places then fit in 32 bits. The call's sizes may have
// to choose.
static ey_node_t *count_if_short(ey_graph_t *graph, ey_node_t *keys, ey_index_t count, int64_t most,
                                 selector_t otherwise) {
  ey_index_t length = keys->shape.at[1], limit = ey_int(graph, most);
  if (length->high <= most) return select_by_counting(graph, in_place(graph, keys), count);
  if (length->low > most) return otherwise(graph, keys, count);
  ey_region_t *branches[2];
  for (int i = 0; i < 2; i++) {
    branches[i] = ey_region_begin(graph);
    ey_node_t *few = ey_slice(graph, keys, 1, ey_int(graph, 0), ey_index_min(graph, length, limit));
    ey_node_t *order =
        i ? otherwise(graph, keys, count) : select_by_counting(graph, in_place(graph, few), count);
    ey_region_end(graph, &order, 1);
  }
  ey_node_t *is_short = ey_scalar(graph, ey_at_most(graph, length, limit));
  return ey_result(graph, ey_if(graph, is_short, branches[0], branches[1]), 0);
}

static ey_node_t *sort_by_radix(ey_graph_t *graph, ey_node_t *keys, ey_index_t count) {
  (void)count;
  return ey_radix_order(graph, keys);
}

// All of each row's positions, the best first.
static ey_node_t *sort_keys(ey_graph_t *graph, ey_node_t *keys) {
  return count_if_short(graph, keys, keys->shape.at[1], MOST_COUNTED, sort_by_radix);
}

static ey_node_t *first_of(ey_graph_t *graph, ey_node_t *order, ey_index_t count) {
  return ey_slice(graph, order, 1, ey_int(graph, 0), count);
}

// Group g holds positions g, g + groups, g + 2 groups and so on, so that a vector spans groups.
static entries_t find_winners(ey_graph_t *graph, entries_t entries, ey_index_t groups,
                              ey_index_t size) {
  ey_indices_t shape = EY_INDICES(entries.keys->shape.at[0], groups), at = ey_axes(graph, shape);
  ey_indices_t members = EY_INDICES(ey_axis(graph, size));
  entry_t member =
      entry_at(graph, entries, at.at[0],
               ey_index_add(graph, ey_index_mul(graph, members.at[0], groups), at.at[1]));
  ey_node_t *keys = ey_compute(graph, shape, ey_reduce(graph, EY_OP_max, members, member.key));
  ey_expr_t place = ey_select(graph, ey_eq(graph, member.key, ey_each(graph, keys)), member.place,
                              ey_identity(graph, EY_OP_min, member.place->dtype));
  return (entries_t){keys, ey_compute(graph, shape, ey_reduce(graph, EY_OP_min, members, place))};
}

// table[row, positions[row, i]], for positions that need no check.
static ey_node_t *look_up(ey_graph_t *graph, ey_node_t *table, ey_node_t *positions) {
  ey_index_t position = ey_position_within(graph, ey_each(graph, positions), table->shape.at[1]);
  ey_index_t row = ey_axes(graph, positions->shape).at[0];
  return ey_compute(graph, positions->shape, ey_load(graph, table, EY_INDICES(row, position)));
}

// Larger groups need fewer rounds, but leave more finalists to rank.
static int64_t group_size(ey_index_t count) { return count->constant <= 16 ? 16 : 8; }

// Ranking each round's finalists must cost less than the pass over the row that a threshold needs.
static bool suits_tournament(ey_index_t length, ey_index_t count) {
  if (!ey_is_static(length) || !ey_is_static(count) || count->constant > MOST_IN_TOURNAMENT)
    return false;
  int64_t finalists = group_size(count) * count->constant;
  return length->constant <= MOST_COUNTED || finalists * finalists <= 4 * length->constant + 8192;
}

// The size of the groups for one round, or 0 if the row is better counted whole. Many short rows
// repay one more round, whose groups and finalists are about as many.
static int64_t round_size(ey_indices_t shape, ey_index_t count) {
  int64_t length = shape.at[1]->constant, size = group_size(count);
  if (length > EY_MAX(2 * size * count->constant, 64)) return size;
  while (size * size * count->constant > 2 * length) size /= 2;
  return shape.at[0]->low >= MANY_ROWS && length > LEAST_HALVED && size > 1 ? size : 0;
}

static ey_node_t *select_by_tournament(ey_graph_t *graph, entries_t entries, ey_index_t count) {
  ey_index_t length = entries.keys->shape.at[1];
  ey_index_t size = ey_int(graph, round_size(entries.keys->shape, count));
  if (ey_is_int(size, 0)) return select_by_counting(graph, entries, count);
  ey_index_t groups = ey_index_ceil_div(graph, length, size);
  ey_node_t *chosen =
      select_by_tournament(graph, find_winners(graph, entries, groups, size), count);

  // Finalist f is member f % size of the group chosen[f / size].
  ey_indices_t shape = EY_INDICES(entries.keys->shape.at[0], ey_index_mul(graph, count, size));
  ey_indices_t at = ey_axes(graph, shape);
  ey_indices_t digits = ey_unravel(graph, at.at[1], EY_INDICES(count, size));
  ey_expr_t group = ey_load(graph, chosen, EY_INDICES(at.at[0], digits.at[0]));
  ey_index_t position = ey_index_add(graph, ey_position_within(graph, group, groups),
                                     ey_index_mul(graph, digits.at[1], groups));
  entry_t finalist = entry_at(graph, entries, at.at[0], position);
  entries_t finalists = {ey_compute(graph, shape, finalist.key),
                         ey_compute(graph, shape, finalist.place)};
  return look_up(graph, ey_compute(graph, shape, ey_from_index(graph, position)),
                 select_by_counting(graph, finalists, count));
}

// A key that at least `count` of each row's reach, as [rows, 1].
static ey_node_t *find_threshold(ey_graph_t *graph, ey_node_t *keys, ey_index_t count) {
  ey_index_t length = keys->shape.at[1], one = ey_int(graph, 1);
  ey_index_t wanted = ey_index_scale(graph, count, GROUPS_PER_SELECTED);
  ey_index_t usual =
      ey_index_min(graph, ey_index_div(graph, length, ey_int(graph, LEAST_GROUP_SIZE)),
                   ey_int(graph, MOST_IN_TOURNAMENT));
  ey_index_t groups =
      ey_index_max(graph, ey_index_min(graph, ey_index_max(graph, wanted, usual), length), one);
  ey_node_t *winners =
      find_winners(graph, in_place(graph, keys), groups, ey_index_ceil_div(graph, length, groups))
          .keys;
  ey_node_t *order = sort_keys(graph, winners);
  ey_index_t last = ey_index_positive_part(graph, ey_index_offset(graph, count, -1));
  return look_up(graph, winners, ey_slice(graph, order, 1, last, one));
}

static ey_node_t *select_by_threshold(ey_graph_t *graph, ey_node_t *keys, ey_index_t count) {
  ey_node_t *passes = ey_apply_binary(graph, EY_OP_le, find_threshold(graph, keys, count), keys);
  return first_of(graph, ey_sort_chosen(graph, keys, passes), count);
}

static ey_node_t *select_best(ey_graph_t *graph, ey_node_t *keys, ey_index_t count) {
  ey_index_t length = keys->shape.at[1];
  if (suits_tournament(length, count))
    return select_by_tournament(graph, in_place(graph, keys), count);
  if (length->high <= MOST_COUNTED ||
      ey_proves_at_most(graph, length, ey_index_scale(graph, count, 2 * GROUPS_PER_SELECTED)))
    return first_of(graph, sort_keys(graph, keys), count);
  return count_if_short(graph, keys, count, LEAST_HALVED, select_by_threshold);
}

ey_node_t *ey_sort_chosen(ey_graph_t *graph, ey_node_t *x, ey_node_t *mask) {
  ey_node_t *chosen = ey_compact_rows(graph, mask);
  if (chosen->shape.at[1]->high <= 0) return chosen;
  ey_expr_t key = ey_order_key(graph, ey_each(graph, look_up(graph, x, chosen)));
  key = ey_select(graph, ey_is_negative(graph, ey_each(graph, chosen)),
                  ey_identity(graph, EY_OP_max, key->dtype), key);
  return look_up(graph, chosen, sort_keys(graph, ey_compute(graph, chosen->shape, key)));
}

ey_node_t *ey_top_positions(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t count,
                            bool is_descending) {
  ey_require_at_most(graph, count, x->shape.at[axis], "more elements are wanted than there are");
  ey_indices_t shape = ey_indices_with(x->shape, axis, count);
  if (count->high <= 0 || x->shape.at[axis]->high <= 1) return ey_zeros(graph, EY_I64, shape);
  if (ey_is_int(count, 1) && is_descending)
    return ey_find_extreme(graph, EY_OP_max, x, axis, false);
  int last = ey_rank_of(x) - 1;
  ey_node_t *moved = ey_move_axis(graph, x, axis, last);
  ey_node_t *rows = ey_merge_axes(graph, moved, 0, last);
  ey_expr_t key = ey_order_key(graph, ey_each(graph, rows));
  ey_node_t *keys = ey_compute(graph, rows->shape, is_descending ? key : ey_not(graph, key));
  ey_node_t *best = select_best(graph, keys, count);
  return ey_move_axis(graph, ey_reshape(graph, best, ey_indices_with(moved->shape, last, count)),
                      last, axis);
}

ey_node_t *ey_argsort(ey_graph_t *graph, ey_node_t *x, int axis, bool is_descending) {
  return ey_top_positions(graph, x, axis, x->shape.at[axis], is_descending);
}
