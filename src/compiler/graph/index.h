// Symbolic integers: the sizes of tensors, and positions within them.
//
// An index is a polynomial over atoms, kept in one normal form and interned, so equal pointers mean
// equal values. Every function simplifies as it builds, using what is known of each atom's range.
#pragma once

#include "base/map.h"

typedef struct ey_graph ey_graph_t;
typedef struct ey_node ey_node_t;
typedef const struct ey_index *ey_index_t;
typedef const struct ey_expr *ey_expr_t;

// Passes split axes, so this leaves room above EY_MAX_RANK.
#define EY_MAX_AXES 24
// No dimension is longer than this, which the host program checks.
#define EY_MAX_SIZE (INT64_C(1) << 40)

// A shape, a position or a list of axes. A zeroed one is empty.
typedef struct {
  int count;
  ey_index_t at[EY_MAX_AXES];
} ey_indices_t;

typedef enum {
  EY_ATOM_SYMBOL,  // known when the host program runs
  EY_ATOM_AXIS,    // runs from 0 to x - 1
  EY_ATOM_DIV,     // x / y, rounded down
  EY_ATOM_MOD,
  EY_ATOM_MIN,
  EY_ATOM_MAX,
  EY_ATOM_VALUE,  // `value`, clamped to lie from x to y
} ey_atom_kind_t;

// The axes that an index or expression depends on, in order of creation.
typedef struct {
  const ey_index_t *items;
  int count;
} ey_axis_set_t;

typedef struct ey_atom {
  ey_atom_kind_t kind;
  int id;
  ey_index_t x, y;
  ey_expr_t value;
  const char *name;     // of a symbol; may be empty
  ey_index_t index;     // this atom alone
  ey_index_t quotient;  // of a remainder: x / y
  int64_t low, high;
} ey_atom_t;

#define EY_MAX_FACTORS 12

typedef struct {
  int64_t coefficient;
  int count;  // at least 1
  const ey_atom_t *const *factors;
} ey_term_t;

struct ey_index {
  int id;
  int64_t constant;
  int term_count;
  const ey_term_t *terms;
  int64_t low, high;  // bounds on the value, inclusive
  ey_axis_set_t axes;
  bool has_symbols;
  bool has_values;  // it reads tensor data, so only a kernel can work it out
  // These are kept, and not worked out on demand, since as a tree an index can be enormous.
  double estimate;
  struct {
    int depth;
    bool has_loop, has_accumulator, has_variables;
  } values;  // of the expressions within it, all together
};

ey_index_t ey_int(ey_graph_t *graph, int64_t value);
static inline bool ey_is_static(ey_index_t index) { return index->term_count == 0; }
static inline bool ey_is_int(ey_index_t index, int64_t value) {
  return ey_is_static(index) && index->constant == value;
}
// The atom that `index` consists of, or NULL if it is anything else.
const ey_atom_t *ey_as_atom(ey_index_t index);

// A new unknown between `low` and `high`. A node must define it: see graph.h.
ey_index_t ey_symbol(ey_graph_t *graph, const char *name, int64_t low, int64_t high);
// A new axis, for a reduction or an update.
ey_index_t ey_axis(ey_graph_t *graph, ey_index_t extent);
ey_indices_t ey_new_axes(ey_graph_t *graph, ey_indices_t extents);
// The axes in which the body of a computed node of this shape is written.
ey_indices_t ey_axes(ey_graph_t *graph, ey_indices_t shape);
static inline ey_index_t ey_extent(ey_index_t axis) { return axis->terms[0].factors[0]->x; }
// An integer expression as a position, clamped to lie from `low` to `high`.
ey_index_t ey_index_value(ey_graph_t *graph, ey_expr_t value, ey_index_t low, ey_index_t high);

ey_index_t ey_index_add(ey_graph_t *graph, ey_index_t x, ey_index_t y);
ey_index_t ey_index_sub(ey_graph_t *graph, ey_index_t x, ey_index_t y);
ey_index_t ey_index_mul(ey_graph_t *graph, ey_index_t x, ey_index_t y);
ey_index_t ey_index_offset(ey_graph_t *graph, ey_index_t x, int64_t offset);
ey_index_t ey_index_scale(ey_graph_t *graph, ey_index_t x, int64_t factor);
// Division rounds down, and the divisor is not negative. What a zero divisor gives is unspecified.
ey_index_t ey_index_div(ey_graph_t *graph, ey_index_t x, ey_index_t y);
ey_index_t ey_index_mod(ey_graph_t *graph, ey_index_t x, ey_index_t y);
ey_index_t ey_index_ceil_div(ey_graph_t *graph, ey_index_t x, ey_index_t y);
ey_index_t ey_index_round_up(ey_graph_t *graph, ey_index_t x, int64_t multiple);
static inline bool ey_is_multiple(ey_graph_t *graph, ey_index_t x, int64_t factor) {
  return ey_is_int(ey_index_mod(graph, x, ey_int(graph, factor)), 0);
}
ey_index_t ey_index_min(ey_graph_t *graph, ey_index_t x, ey_index_t y);
ey_index_t ey_index_max(ey_graph_t *graph, ey_index_t x, ey_index_t y);
// One term of a polynomial, as an index.
ey_index_t ey_index_of_term(ey_graph_t *graph, const ey_term_t *term);
// Builds an atom of the same kind as `atom`, other than a symbol or an axis, from new operands.
ey_index_t ey_index_like_atom(ey_graph_t *graph, const ey_atom_t *atom, ey_index_t x, ey_index_t y,
                              ey_expr_t value);

// Whether x <= y always holds. False means only that it could not be shown.
bool ey_proves_at_most(ey_graph_t *graph, ey_index_t x, ey_index_t y);
bool ey_axis_set_has(ey_axis_set_t set, ey_index_t axis);
ey_axis_set_t ey_axis_set_union(ey_graph_t *graph, ey_axis_set_t first, ey_axis_set_t second);
static inline bool ey_index_uses(ey_index_t index, ey_index_t axis) {
  return ey_axis_set_has(index->axes, axis);
}
// The s for which index = s * axis + rest, with neither part using the axis; NULL if there is none.
ey_index_t ey_index_stride(ey_graph_t *graph, ey_index_t index, ey_index_t axis);

// Appends to a list, and fails if it is full.
void ey_append(ey_graph_t *graph, ey_indices_t *list, ey_index_t index);
// The position of `index` in `list`, or -1.
int ey_find(const ey_indices_t *list, ey_index_t index);
ey_indices_t ey_moved_last(ey_indices_t indices, int position);
ey_indices_t ey_static_shape(ey_graph_t *graph, const int64_t *sizes, int rank);
ey_indices_t ey_extents(ey_indices_t axes);
bool ey_same_indices(ey_indices_t first, ey_indices_t second);
ey_index_t ey_product(ey_graph_t *graph, ey_indices_t sizes);
// The row-major offset of `position` in `shape`, and its inverse.
ey_index_t ey_ravel(ey_graph_t *graph, ey_indices_t position, ey_indices_t shape);
ey_indices_t ey_unravel(ey_graph_t *graph, ey_index_t offset, ey_indices_t shape);
// A likely value, for choices that affect only speed.
int64_t ey_estimate(ey_index_t index);
// A size is either 0 or at least this.
int64_t ey_least_positive(ey_index_t size);
// Raises the estimate of a size that is derived from others, and so of all that is then made of it.
void ey_expect_at_least(ey_index_t size, int64_t least);
