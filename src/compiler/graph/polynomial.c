// Sums and products of indices. Terms are kept sorted, with like ones merged, and the result is
// interned together with its bounds. So equal polynomials are the same pointer.
#include "compiler/graph/polynomial.h"

#include <string.h>

#define MAX_TERMS 256
// What an unknown size is taken to be, where only speed is at stake.
#define TYPICAL_SIZE 64

typedef struct {
  ey_graph_t *graph;
  int64_t constant;
  int count;
  ey_term_t terms[MAX_TERMS];
} sum_t;

static _Noreturn void fail_overflow(ey_graph_t *graph) {
  ey_fail(graph, EY_OUT_OF_RANGE, "a size or position does not fit in 64 bits");
}

static _Noreturn void fail_too_long(ey_graph_t *graph) {
  ey_add_detail(graph, "size_to_pin", "?");
  ey_fail(graph, EY_UNIMPLEMENTED, "a formula for a size is too long; pin some sizes with --dim");
}

static int64_t checked_add(ey_graph_t *graph, int64_t x, int64_t y) {
  int64_t sum;
  if (__builtin_add_overflow(x, y, &sum)) fail_overflow(graph);
  return sum;
}

static int64_t checked_mul(ey_graph_t *graph, int64_t x, int64_t y) {
  int64_t product;
  if (__builtin_mul_overflow(x, y, &product)) fail_overflow(graph);
  return product;
}

// Bounds may be clamped, since a value outside 64 bits fails the call.
static int64_t saturate(__int128 value) {
  return value < INT64_MIN ? INT64_MIN : value > INT64_MAX ? INT64_MAX : (int64_t)value;
}

static void scale_range(int64_t *low, int64_t *high, int64_t factor_low, int64_t factor_high) {
  __int128 corners[] = {(__int128)*low * factor_low, (__int128)*low * factor_high,
                        (__int128)*high * factor_low, (__int128)*high * factor_high};
  *low = saturate(EY_MIN(EY_MIN(corners[0], corners[1]), EY_MIN(corners[2], corners[3])));
  *high = saturate(EY_MAX(EY_MAX(corners[0], corners[1]), EY_MAX(corners[2], corners[3])));
}

// Interns a sorted list of factors, so that terms can be matched by pointer.
static ey_term_t make_term(ey_graph_t *graph, int64_t coefficient, const ey_atom_t *const *factors,
                           int count) {
  if (count == 0) return (ey_term_t){coefficient};
  uintptr_t key[1 + EY_MAX_FACTORS] = {EY_KEY_FACTORS};
  for (int i = 0; i < count; i++) key[1 + i] = (uintptr_t)factors[i];
  size_t size = (size_t)(1 + count) * sizeof *key;
  const ey_atom_t **shared = ey_map_get_bytes(&graph->interned, key, size);
  if (!shared) {
    shared = EY_COPY_ARRAY(graph->arena, const ey_atom_t *, factors, count);
    ey_map_put_bytes(&graph->interned, key, size, shared);
  }
  return (ey_term_t){coefficient, count, shared};
}

static int compare_terms(const ey_term_t *first, const ey_term_t *second) {
  if (first->count != second->count) return second->count - first->count;
  for (int i = 0; i < first->count; i++)
    if (first->factors[i] != second->factors[i])
      return first->factors[i]->id - second->factors[i]->id;
  return 0;
}

static void begin_sum(sum_t *sum, ey_graph_t *graph) {
  sum->graph = graph;
  sum->constant = 0;
  sum->count = 0;
}

static void add_term(sum_t *sum, ey_term_t term) {
  if (term.coefficient == 0) return;
  if (term.count == 0) {
    sum->constant = checked_add(sum->graph, sum->constant, term.coefficient);
    return;
  }
  int at = sum->count;
  while (at > 0 && compare_terms(&sum->terms[at - 1], &term) >= 0) at--;
  ey_term_t *place = &sum->terms[at];
  if (at < sum->count && place->factors == term.factors) {
    place->coefficient = checked_add(sum->graph, place->coefficient, term.coefficient);
    if (place->coefficient == 0)
      memmove(place, place + 1, (size_t)(--sum->count - at) * sizeof term);
    return;
  }
  if (sum->count == MAX_TERMS) fail_too_long(sum->graph);
  memmove(place + 1, place, (size_t)(sum->count++ - at) * sizeof term);
  *place = term;
}

static ey_term_t multiply_terms(ey_graph_t *graph, ey_term_t first, ey_term_t second) {
  int64_t coefficient = checked_mul(graph, first.coefficient, second.coefficient);
  if (!second.count) return (ey_term_t){coefficient, first.count, first.factors};
  if (!first.count) return (ey_term_t){coefficient, second.count, second.factors};
  if (first.count + second.count > EY_MAX_FACTORS) fail_too_long(graph);
  const ey_atom_t *factors[EY_MAX_FACTORS];
  int count = 0;
  for (int i = 0, j = 0; i < first.count || j < second.count;) {
    bool from_first =
        j == second.count || (i < first.count && first.factors[i]->id < second.factors[j]->id);
    factors[count++] = from_first ? first.factors[i++] : second.factors[j++];
  }
  return make_term(graph, coefficient, factors, count);
}

static void add_multiple(sum_t *sum, ey_index_t index, ey_term_t factor) {
  for (int i = 0; i < index->term_count; i++)
    add_term(sum, multiply_terms(sum->graph, index->terms[i], factor));
  add_term(sum, multiply_terms(sum->graph, (ey_term_t){index->constant}, factor));
}

static ey_term_t without_factor(ey_graph_t *graph, const ey_term_t *term, int position) {
  const ey_atom_t *factors[EY_MAX_FACTORS];
  int count = 0;
  for (int i = 0; i < term->count; i++)
    if (i != position) factors[count++] = term->factors[i];
  return make_term(graph, term->coefficient, factors, count);
}

static void inherit(ey_graph_t *graph, struct ey_index *index, ey_index_t part) {
  index->axes = ey_axis_set_union(graph, index->axes, part->axes);
  index->has_symbols |= part->has_symbols;
  index->has_values |= part->has_values;
  index->values.depth = EY_MAX(index->values.depth, part->values.depth);
  index->values.has_loop |= part->values.has_loop;
  index->values.has_accumulator |= part->values.has_accumulator;
  index->values.has_variables |= part->values.has_variables;
}

static double estimate_atom(const ey_atom_t *atom) {
  if (atom->index) return atom->index->estimate;
  if (atom->kind == EY_ATOM_SYMBOL)
    return (double)EY_MAX(atom->low, EY_MIN(atom->high, TYPICAL_SIZE));
  if (atom->kind == EY_ATOM_AXIS) return 0;
  double x = atom->x->estimate, y = atom->y->estimate;
  if (atom->kind == EY_ATOM_DIV) return x / EY_MAX(y, 1);
  if (atom->kind == EY_ATOM_MOD) return y / 2;
  return atom->kind == EY_ATOM_MIN ? EY_MIN(x, y) : EY_MAX(x, y);
}

static void describe_index(ey_graph_t *graph, struct ey_index *index) {
  __int128 low = index->constant, high = index->constant;
  index->estimate = (double)index->constant;
  bool unbounded_below = false, unbounded_above = false;
  for (int i = 0; i < index->term_count; i++) {
    const ey_term_t *term = &index->terms[i];
    int64_t term_low = term->coefficient, term_high = term->coefficient;
    double estimate = (double)term->coefficient;
    for (int j = 0; j < term->count; j++) {
      const ey_atom_t *atom = term->factors[j];
      scale_range(&term_low, &term_high, atom->low, atom->high);
      estimate *= estimate_atom(atom);
      if (atom->index) inherit(graph, index, atom->index);  // new_atom sees to the atom's own index
    }
    index->estimate += estimate;
    unbounded_below |= term_low == INT64_MIN;
    unbounded_above |= term_high == INT64_MAX;
    low += term_low;
    high += term_high;
  }
  index->low = unbounded_below ? INT64_MIN : saturate(low);
  index->high = unbounded_above ? INT64_MAX : saturate(high);
}

static struct ey_index *intern_sum(const sum_t *sum) {
  ey_graph_t *graph = sum->graph;
  uint64_t key[2 + 2 * MAX_TERMS];
  size_t words = 0;
  key[words++] = EY_KEY_INDEX;
  key[words++] = (uint64_t)sum->constant;
  for (int i = 0; i < sum->count; i++) {
    key[words++] = (uint64_t)sum->terms[i].coefficient;
    key[words++] = (uintptr_t)sum->terms[i].factors;
  }
  struct ey_index *index = ey_map_get_bytes(&graph->interned, key, words * sizeof *key);
  if (index) return index;
  index = EY_NEW(graph->arena, struct ey_index);
  index->id = graph->next_id++;
  index->constant = sum->constant;
  index->term_count = sum->count;
  index->terms = EY_COPY_ARRAY(graph->arena, ey_term_t, sum->terms, sum->count);
  describe_index(graph, index);
  ey_map_put_bytes(&graph->interned, key, words * sizeof *key, index);
  return index;
}

static bool holds_multiple(const sum_t *sum, ey_index_t index, ey_term_t factor) {
  for (int i = 0; i < index->term_count; i++) {
    if (index->terms[i].count + factor.count > EY_MAX_FACTORS) return false;
    ey_term_t wanted = multiply_terms(sum->graph, index->terms[i], factor);
    int at = 0;
    while (at < sum->count && sum->terms[at].factors != wanted.factors) at++;
    if (at == sum->count || sum->terms[at].coefficient != wanted.coefficient) return false;
  }
  return index->term_count > 0;
}

// Turns k * y * (x / y) + k * (x % y) back into k * x, which undoes a split of an axis.
static bool rejoin_remainder(sum_t *sum) {
  for (int i = 0; sum->count > 1 && i < sum->count; i++) {
    ey_term_t term = sum->terms[i];
    for (int j = 0; j < term.count; j++) {
      const ey_atom_t *atom = term.factors[j];
      if (atom->kind != EY_ATOM_MOD) continue;
      ey_term_t factor = without_factor(sum->graph, &term, j);
      ey_index_t whole = ey_index_mul(sum->graph, atom->quotient, atom->y);
      if (!holds_multiple(sum, whole, factor)) continue;
      add_multiple(sum, atom->x, factor);
      factor.coefficient = -factor.coefficient;
      add_multiple(sum, whole, factor);
      add_multiple(sum, atom->index, factor);
      return true;
    }
  }
  return false;
}

static ey_index_t finish_sum(sum_t *sum) {
  while (rejoin_remainder(sum)) continue;
  return intern_sum(sum);
}

ey_index_t ey_int(ey_graph_t *graph, int64_t value) {
  return ey_index_of_term(graph, &(ey_term_t){value});
}

ey_index_t ey_index_of_term(ey_graph_t *graph, const ey_term_t *term) {
  sum_t sum;
  begin_sum(&sum, graph);
  add_term(&sum, *term);
  return intern_sum(&sum);
}

static ey_index_t add_scaled(ey_graph_t *graph, ey_index_t x, ey_index_t y, int64_t scale) {
  sum_t sum;
  begin_sum(&sum, graph);
  add_multiple(&sum, x, (ey_term_t){1});
  add_multiple(&sum, y, (ey_term_t){scale});
  return finish_sum(&sum);
}

ey_index_t ey_index_add(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  return ey_is_int(x, 0) ? y : ey_is_int(y, 0) ? x : add_scaled(graph, x, y, 1);
}

ey_index_t ey_index_sub(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  return x == y ? ey_int(graph, 0) : add_scaled(graph, x, y, -1);
}

ey_index_t ey_index_mul(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  if (ey_is_int(x, 1)) return y;
  if (ey_is_int(y, 1)) return x;
  sum_t sum;
  begin_sum(&sum, graph);
  for (int i = 0; i < y->term_count; i++) add_multiple(&sum, x, y->terms[i]);
  add_multiple(&sum, x, (ey_term_t){y->constant});
  return intern_sum(&sum);
}

ey_index_t ey_index_offset(ey_graph_t *graph, ey_index_t x, int64_t offset) {
  return ey_index_add(graph, x, ey_int(graph, offset));
}

ey_index_t ey_index_scale(ey_graph_t *graph, ey_index_t x, int64_t factor) {
  return ey_index_mul(graph, x, ey_int(graph, factor));
}

static ey_index_t new_atom(ey_graph_t *graph, ey_atom_t model) {
  ey_atom_t *atom = EY_COPY(graph->arena, &model);
  atom->id = graph->next_id++;
  atom->index = NULL;
  sum_t sum;
  begin_sum(&sum, graph);
  add_term(&sum, make_term(graph, 1, &(const ey_atom_t *){atom}, 1));
  struct ey_index *index = intern_sum(&sum);
  atom->index = index;
  if (atom->kind == EY_ATOM_SYMBOL) {
    index->has_symbols = true;
  } else if (atom->kind == EY_ATOM_AXIS) {
    index->axes = (ey_axis_set_t){&atom->index, 1};
  } else {
    inherit(graph, index, atom->x);
    inherit(graph, index, atom->y);
  }
  if (atom->kind == EY_ATOM_VALUE) {
    ey_expr_t value = atom->value;
    inherit(graph, index,
            &(struct ey_index){.axes = value->axes,
                               .has_values = true,
                               .values = {value->depth + 1, value->has_loop, value->has_accumulator,
                                          !value->is_constant}});
  }
  return index;
}

ey_index_t ey_make_atom(ey_graph_t *graph, ey_atom_t atom) {
  if (atom.kind == EY_ATOM_SYMBOL || atom.kind == EY_ATOM_AXIS) return new_atom(graph, atom);
  uintptr_t key[] = {EY_KEY_ATOM, atom.kind, (uintptr_t)atom.x, (uintptr_t)atom.y,
                     (uintptr_t)atom.value};
  ey_index_t index = ey_map_get_bytes(&graph->interned, key, sizeof key);
  if (!index) ey_map_put_bytes(&graph->interned, key, sizeof key, index = new_atom(graph, atom));
  return index;
}

ey_index_t ey_divide_term(ey_graph_t *graph, const ey_term_t *term, const ey_term_t *divisor) {
  if (divisor->coefficient <= 0 || term->coefficient % divisor->coefficient) return NULL;
  const ey_atom_t *factors[EY_MAX_FACTORS];
  int count = 0, matched = 0;
  for (int i = 0; i < term->count; i++) {
    if (matched < divisor->count && term->factors[i] == divisor->factors[matched])
      matched++;
    else
      factors[count++] = term->factors[i];
  }
  if (matched < divisor->count) return NULL;
  ey_term_t quotient = make_term(graph, term->coefficient / divisor->coefficient, factors, count);
  return ey_index_of_term(graph, &quotient);
}

ey_index_t ey_common_factor(ey_graph_t *graph, const ey_term_t *first, const ey_term_t *second) {
  const ey_atom_t *factors[EY_MAX_FACTORS];
  int count = 0;
  for (int i = 0, j = 0; i < first->count && j < second->count;) {
    int order = first->factors[i]->id - second->factors[j]->id;
    if (order == 0) factors[count++] = first->factors[i];
    i += order <= 0;
    j += order >= 0;
  }
  ey_term_t common =
      make_term(graph, ey_gcd(first->coefficient, second->coefficient), factors, count);
  return ey_index_of_term(graph, &common);
}

bool ey_separate_atom(ey_graph_t *graph, ey_index_t index, const ey_atom_t *atom,
                      ey_index_t *factor, ey_index_t *rest) {
  sum_t with, without;
  begin_sum(&with, graph);
  begin_sum(&without, graph);
  without.constant = index->constant;
  for (int i = 0; i < index->term_count; i++) {
    const ey_term_t *term = &index->terms[i];
    int at = 0;
    while (at < term->count && term->factors[at] != atom) at++;
    if (at + 1 < term->count && term->factors[at + 1] == atom) return false;
    if (at < term->count)
      add_term(&with, without_factor(graph, term, at));
    else
      add_term(&without, *term);
  }
  *factor = intern_sum(&with);
  *rest = intern_sum(&without);
  return true;
}
