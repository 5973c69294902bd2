// Proving one index no larger than another, by replacing atoms with their bounds.
#include "compiler/graph/polynomial.h"

// How many replacements one question may try.
#define PROOF_STEPS 48
// Larger numbers are left to their ranges alone, so that a proof cannot overflow.
#define LARGE (INT64_C(1) << 44)

typedef struct {
  ey_graph_t *graph;
  int steps_left;
} prover_t;

static bool is_nonnegative(prover_t *prover, ey_index_t index);

static int64_t largest_number(ey_index_t index) {
  if (index->constant <= -LARGE || index->constant >= LARGE) return LARGE;
  int64_t largest = EY_MAX(index->constant, -index->constant);
  for (int i = 0; i < index->term_count; i++) {
    int64_t coefficient = index->terms[i].coefficient;
    if (coefficient <= -LARGE || coefficient >= LARGE || index->terms[i].count > EY_MAX_FACTORS / 2)
      return LARGE;
    largest = EY_MAX(largest, EY_MAX(coefficient, -coefficient));
  }
  return largest;
}

// Whether x * y + rest >= 0.
static bool holds_with(prover_t *prover, ey_index_t x, ey_index_t y, ey_index_t rest) {
  if ((__int128)largest_number(x) * largest_number(y) >= LARGE || largest_number(rest) >= LARGE ||
      x->term_count * y->term_count > 32)
    return false;
  ey_graph_t *graph = prover->graph;
  return is_nonnegative(prover, ey_index_add(graph, ey_index_mul(graph, x, y), rest));
}

// Whether factor * (x / y) + rest >= 0, shown by multiplying through by y.
static bool holds_for_quotient(prover_t *prover, const ey_atom_t *atom, ey_index_t factor,
                               ey_index_t rest) {
  ey_graph_t *graph = prover->graph;
  int64_t largest = EY_MAX(largest_number(atom->x), largest_number(atom->y));
  if (!ey_is_static(factor) || largest >= LARGE / EY_MAX(largest_number(factor), 1)) return false;
  ey_index_t slack = ey_index_offset(graph, atom->y, -1);
  if (factor->constant == -1)
    return holds_with(prover, rest, atom->y, ey_index_sub(graph, slack, atom->x));
  if (atom->y->low < 1) return false;
  ey_index_t bound = factor->constant > 1 ? ey_index_sub(graph, atom->x, slack) : atom->x;
  return holds_with(prover, rest, atom->y, ey_index_mul(graph, factor, bound));
}

// Whether factor * atom + rest >= 0, where the factor has one sign.
static bool holds_for_atom(prover_t *prover, const ey_atom_t *atom, ey_index_t factor,
                           ey_index_t rest) {
  ey_graph_t *graph = prover->graph;
  bool needs_upper = factor->high <= 0;
  ey_index_t zero = ey_int(graph, 0);
  switch (atom->kind) {
    case EY_ATOM_AXIS:
      return holds_with(prover, factor, needs_upper ? ey_index_offset(graph, atom->x, -1) : zero,
                        rest);
    case EY_ATOM_MOD:
      if (!needs_upper) return is_nonnegative(prover, rest);
      return holds_with(prover, factor, ey_index_offset(graph, atom->y, -1), rest) ||
             (atom->x->low >= 0 && holds_with(prover, factor, atom->x, rest));
    case EY_ATOM_VALUE: return holds_with(prover, factor, needs_upper ? atom->y : atom->x, rest);
    case EY_ATOM_MIN:
    case EY_ATOM_MAX:
      if (needs_upper == (atom->kind == EY_ATOM_MIN))
        return holds_with(prover, factor, atom->x, rest) ||
               holds_with(prover, factor, atom->y, rest);
      return holds_with(prover, factor, atom->x, rest) && holds_with(prover, factor, atom->y, rest);
    default:
      return holds_for_quotient(prover, atom, factor, rest) ||
             holds_with(prover, factor, ey_int(graph, needs_upper ? atom->high : atom->low), rest);
  }
}

// The newest atom is built from the others, so it goes first.
static const ey_atom_t *newest_bounded_atom(ey_index_t index) {
  const ey_atom_t *newest = NULL;
  for (int i = 0; i < index->term_count; i++)
    for (int j = 0; j < index->terms[i].count; j++) {
      const ey_atom_t *atom = index->terms[i].factors[j];
      if (atom->kind != EY_ATOM_SYMBOL && (!newest || atom->id > newest->id)) newest = atom;
    }
  return newest;
}

static bool is_nonnegative(prover_t *prover, ey_index_t index) {
  if (index->low >= 0) return true;
  if (index->high < 0 || prover->steps_left-- <= 0) return false;
  const ey_atom_t *atom = newest_bounded_atom(index);
  ey_index_t factor, rest;
  if (!atom || !ey_separate_atom(prover->graph, index, atom, &factor, &rest)) return false;
  return (factor->low >= 0 || factor->high <= 0) && holds_for_atom(prover, atom, factor, rest);
}

bool ey_proves_at_most(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  if (x == y || x->high <= y->low) return true;
  if (x->low > y->high || largest_number(x) >= LARGE || largest_number(y) >= LARGE) return false;
  ey_index_t difference = ey_index_sub(graph, y, x);
  static const bool answers[] = {false, true};
  const bool *answer = ey_map_get_bytes(&graph->proofs, &difference, sizeof(ey_index_t));
  if (!answer) {
    answer = &answers[is_nonnegative(&(prover_t){graph, PROOF_STEPS}, difference)];
    ey_map_put_bytes(&graph->proofs, &difference, sizeof(ey_index_t), answer);
  }
  return *answer;
}

static ey_index_t make_extreme(ey_graph_t *graph, ey_atom_kind_t kind, ey_index_t x, ey_index_t y) {
  bool is_min = kind == EY_ATOM_MIN;
  if (ey_proves_at_most(graph, x, y)) return is_min ? x : y;
  if (ey_proves_at_most(graph, y, x)) return is_min ? y : x;
  bool swaps = ey_is_static(x) || (!ey_is_static(y) && y->id < x->id);
  ey_atom_t atom = {.kind = kind, .x = swaps ? y : x, .y = swaps ? x : y};
  atom.low = is_min ? EY_MIN(x->low, y->low) : EY_MAX(x->low, y->low);
  atom.high = is_min ? EY_MIN(x->high, y->high) : EY_MAX(x->high, y->high);
  return ey_make_atom(graph, atom);
}

ey_index_t ey_index_min(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  return make_extreme(graph, EY_ATOM_MIN, x, y);
}

ey_index_t ey_index_max(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  return make_extreme(graph, EY_ATOM_MAX, x, y);
}
