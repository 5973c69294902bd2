// Quotients and remainders of indices. Multiples of the divisor are taken out, and a rest that is
// known to lie below it is dropped. That is how (8*i + j) / 8 becomes i, and a reshape cancels.
#include "compiler/graph/polynomial.h"

// x = quotient * divisor + remainder.
typedef struct {
  ey_index_t quotient, remainder;
} split_t;

static ey_term_t leading_term(ey_index_t index) {
  return index->term_count ? index->terms[0] : (ey_term_t){index->constant};
}

static bool is_single_term(ey_index_t index) {
  return index->term_count == 0 || (index->term_count == 1 && index->constant == 0);
}

static int length_of(ey_index_t index) { return index->term_count + (index->constant != 0); }

static split_t move_to_quotient(ey_graph_t *graph, split_t split, ey_index_t part,
                                ey_index_t divisor) {
  return (split_t){ey_index_add(graph, split.quotient, part),
                   ey_index_sub(graph, split.remainder, ey_index_mul(graph, part, divisor))};
}

// Takes out whole multiples of the divisor, wherever that leaves less behind.
static split_t split_multiples(ey_graph_t *graph, ey_index_t x, ey_index_t divisor) {
  split_t split = {ey_int(graph, 0), x};
  ey_term_t leading = leading_term(divisor);
  for (int i = 0; i < split.remainder->term_count; i++) {
    ey_index_t part = ey_divide_term(graph, &split.remainder->terms[i], &leading);
    if (!part) continue;
    split_t moved = move_to_quotient(graph, split, part, divisor);
    if (length_of(moved.remainder) >= length_of(split.remainder)) continue;
    split = moved;
    i = -1;
  }
  if (!ey_is_static(divisor)) return split;
  int64_t whole = ey_floor_div(split.remainder->constant, divisor->constant);
  return whole ? move_to_quotient(graph, split, ey_int(graph, whole), divisor) : split;
}

static bool lies_below(ey_graph_t *graph, ey_index_t x, ey_index_t limit) {
  return ey_proves_at_most(graph, ey_int(graph, 0), x) &&
         ey_proves_at_most(graph, x, ey_index_offset(graph, limit, -1));
}

static bool divides(ey_graph_t *graph, ey_index_t divisor, ey_index_t x, ey_index_t *quotient) {
  split_t split = split_multiples(graph, x, divisor);
  *quotient = split.quotient;
  return ey_is_int(split.remainder, 0);
}

// Finds a factor g of the divisor such that x = g * high + low with low below g. Then x / divisor
// is high / (divisor / g).
static ey_index_t find_digit(ey_graph_t *graph, ey_index_t x, ey_index_t divisor, split_t *digits) {
  if (!is_single_term(divisor)) return NULL;
  ey_term_t whole = leading_term(divisor);
  for (int i = 0; i < x->term_count; i++) {
    ey_index_t factor = ey_common_factor(graph, &x->terms[i], &whole);
    if (ey_is_int(factor, 1) || factor == divisor || factor->low < 0) continue;
    *digits = split_multiples(graph, x, factor);
    if (lies_below(graph, digits->remainder, factor)) return factor;
  }
  return NULL;
}

static ey_index_t make_quotient(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  int64_t least = EY_MAX(y->low, 1), most = EY_MAX(y->high, 1);
  ey_atom_t atom = {.kind = EY_ATOM_DIV, .x = x, .y = y};
  atom.low = x->low == INT64_MIN ? INT64_MIN : ey_floor_div(x->low, x->low < 0 ? least : most);
  atom.high = x->high == INT64_MAX ? INT64_MAX : ey_floor_div(x->high, x->high < 0 ? most : least);
  return atom.low == atom.high ? ey_int(graph, atom.low) : ey_make_atom(graph, atom);
}

// (a / b + c) / y is (a + c b) / (b y), which keeps the size after many strides one quotient.
static ey_index_t merge_quotients(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  const ey_atom_t *inner = ey_as_atom(ey_index_offset(graph, x, -x->constant));
  if (!inner || inner->kind != EY_ATOM_DIV || (x->constant && x->axes.count))
    return make_quotient(graph, x, y);
  ey_index_t whole = ey_index_add(graph, inner->x, ey_index_scale(graph, inner->y, x->constant));
  return ey_index_div(graph, whole, ey_index_mul(graph, inner->y, y));
}

// Divides an index that has no multiple of the divisor left in it.
static split_t divide_rest(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  if (ey_is_int(x, 0) || lies_below(graph, x, y)) return (split_t){ey_int(graph, 0), x};
  split_t digits;
  ey_index_t smaller, factor = find_digit(graph, x, y, &digits);
  if (factor && divides(graph, factor, y, &smaller)) {
    ey_index_t high = ey_index_mul(graph, ey_index_mod(graph, digits.quotient, smaller), factor);
    return (split_t){ey_index_div(graph, digits.quotient, smaller),
                     ey_index_add(graph, high, digits.remainder)};
  }
  const ey_atom_t *inner = ey_as_atom(x);
  if (inner && inner->kind == EY_ATOM_MOD && divides(graph, y, inner->y, &smaller))
    return (split_t){ey_index_mod(graph, ey_index_div(graph, inner->x, y), smaller),
                     ey_index_mod(graph, inner->x, y)};
  ey_index_t quotient = merge_quotients(graph, x, y);
  if (ey_is_static(quotient))
    return (split_t){quotient, ey_index_sub(graph, x, ey_index_mul(graph, quotient, y))};
  int64_t high = EY_MAX(y->high, 1) - 1;
  ey_atom_t remainder = {.kind = EY_ATOM_MOD, .x = x, .y = y, .quotient = quotient};
  remainder.high = x->low >= 0 ? EY_MIN(x->high, high) : high;
  return (split_t){quotient, ey_make_atom(graph, remainder)};
}

static split_t divide(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  if (ey_is_int(y, 1)) return (split_t){x, ey_int(graph, 0)};
  if (ey_is_static(y) && (ey_is_static(x) || y->constant <= 0))
    return (split_t){ey_int(graph, ey_floor_div(x->constant, y->constant)),
                     ey_int(graph, ey_floor_mod(x->constant, y->constant))};
  ey_index_t key[] = {x, y};
  const split_t *known = ey_map_get_bytes(&graph->proofs, key, sizeof key);
  if (known) return *known;
  split_t whole = split_multiples(graph, x, y), rest = divide_rest(graph, whole.remainder, y);
  rest.quotient = ey_index_add(graph, whole.quotient, rest.quotient);
  ey_map_put_bytes(&graph->proofs, key, sizeof key, EY_COPY(graph->arena, &rest));
  return rest;
}

ey_index_t ey_index_div(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  return divide(graph, x, y).quotient;
}

ey_index_t ey_index_mod(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  return divide(graph, x, y).remainder;
}

ey_index_t ey_index_round_up(ey_graph_t *graph, ey_index_t x, int64_t multiple) {
  return ey_index_scale(graph, ey_index_ceil_div(graph, x, ey_int(graph, multiple)), multiple);
}

ey_index_t ey_index_ceil_div(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  ey_index_t exact;
  if (!ey_is_static(y) && divides(graph, y, x, &exact)) return exact;
  return ey_index_div(graph, ey_index_add(graph, x, ey_index_offset(graph, y, -1)), y);
}
