#include "compiler/ops/sizes.h"

#include <inttypes.h>

#include "compiler/fold/evaluate.h"
#include "compiler/graph/print.h"
#include "compiler/graph/rewrite.h"

void ey_ints_append(ey_graph_t *graph, ey_ints_t *list, int64_t value) {
  if (list->count == (int)EY_COUNT_OF(list->at))
    ey_fail(graph, EY_UNIMPLEMENTED, "a list of axes or sizes has more than %d items", list->count);
  list->at[list->count++] = value;
}

int ey_ints_find(const ey_ints_t *list, int64_t value) {
  for (int i = 0; i < list->count; i++)
    if (list->at[i] == value) return i;
  return -1;
}

ey_ints_t ey_ints_upto(int count) {
  ey_ints_t list = {count};
  for (int i = 0; i < count; i++) list.at[i] = i;
  return list;
}

ey_indices_t ey_indices_part(ey_indices_t list, int first, int end) {
  ey_indices_t part = {0};
  for (int i = first; i < end; i++) part.at[part.count++] = list.at[i];
  return part;
}

ey_indices_t ey_indices_join(ey_graph_t *graph, ey_indices_t first, ey_indices_t second) {
  for (int i = 0; i < second.count; i++) ey_append(graph, &first, second.at[i]);
  return first;
}

ey_indices_t ey_indices_with(ey_indices_t list, int position, ey_index_t value) {
  list.at[position] = value;
  return list;
}

ey_indices_t ey_indices_insert(ey_graph_t *graph, ey_indices_t list, int position,
                               ey_index_t value) {
  ey_indices_t head = ey_indices_part(list, 0, position);
  ey_append(graph, &head, value);
  return ey_indices_join(graph, head, ey_indices_part(list, position, list.count));
}

ey_indices_t ey_indices_pick(ey_indices_t list, ey_axis_mask_t positions) {
  ey_indices_t picked = {0};
  for (int i = 0; i < list.count; i++)
    if (ey_mask_has(positions, i)) picked.at[picked.count++] = list.at[i];
  return picked;
}

ey_indices_t ey_indices_repeat(ey_graph_t *graph, int64_t value, int count) {
  ey_indices_t list = {0};
  for (int i = 0; i < count; i++) ey_append(graph, &list, ey_int(graph, value));
  return list;
}

ey_index_t ey_index_clamp(ey_graph_t *graph, ey_index_t index, ey_index_t low, ey_index_t high) {
  return ey_index_min(graph, ey_index_max(graph, index, low), high);
}

ey_index_t ey_index_positive_part(ey_graph_t *graph, ey_index_t index) {
  return ey_index_max(graph, index, ey_int(graph, 0));
}

ey_index_t ey_index_is_negative(ey_graph_t *graph, ey_index_t index) {
  return ey_index_clamp(graph, ey_index_scale(graph, index, -1), ey_int(graph, 0),
                        ey_int(graph, 1));
}

ey_index_t ey_flag_at_most(ey_graph_t *graph, ey_index_t x, int64_t y) {
  if (x->high <= y || x->low > y) return ey_int(graph, x->high <= y);
  return ey_index_is_negative(graph, ey_index_offset(graph, x, -y - 1));
}

ey_index_t ey_index_is_zero(ey_graph_t *graph, ey_index_t index) {
  ey_index_t magnitude = ey_index_max(graph, index, ey_index_scale(graph, index, -1));
  return ey_index_positive_part(graph, ey_index_sub(graph, ey_int(graph, 1), magnitude));
}

static ey_index_t with_symbol(ey_graph_t *graph, ey_index_t size, ey_index_t symbol,
                              ey_index_t value) {
  ey_rewriter_t rewriter = ey_rewriter(graph, NULL);
  ey_rewriter_bind(&rewriter, symbol, value);
  return ey_rewrite_index(&rewriter, size);
}

// Simplifies as if the symbol were positive, and keeps the result if it is right at 0 too.
static ey_index_t tidy_for(ey_graph_t *graph, ey_index_t size, const ey_atom_t *symbol) {
  ey_index_t positive = ey_symbol(graph, "", 1, symbol->high), zero = ey_int(graph, 0);
  ey_index_t simpler = with_symbol(graph, with_symbol(graph, size, symbol->index, positive),
                                   positive, symbol->index);
  ey_index_t at_zero = with_symbol(graph, size, symbol->index, zero);
  if (with_symbol(graph, simpler, symbol->index, zero) == at_zero) return simpler;
  simpler = ey_index_positive_part(graph, simpler);
  return size->low >= 0 && with_symbol(graph, simpler, symbol->index, zero) == at_zero ? simpler
                                                                                       : size;
}

ey_index_t ey_tidy_size(ey_graph_t *graph, ey_index_t size) {
  if (ey_is_static(size)) return size;
  ey_expr_t value = ey_from_index(graph, size);
  ey_atoms_t atoms = ey_expr_atoms(graph, &value, 1);
  bool has_clamp = false;
  for (int i = 0; i < atoms.count; i++)
    has_clamp |= atoms.items[i]->kind == EY_ATOM_MIN || atoms.items[i]->kind == EY_ATOM_MAX;
  for (int i = 0; i < atoms.count && has_clamp; i++)
    if (atoms.items[i]->kind == EY_ATOM_SYMBOL && atoms.items[i]->low == 0 && atoms.items[i]->high)
      size = tidy_for(graph, size, atoms.items[i]);
  return size;
}

ey_index_t ey_index_from_start(ey_graph_t *graph, ey_index_t position, ey_index_t size) {
  return ey_index_add(graph, position,
                      ey_index_mul(graph, ey_index_is_negative(graph, position), size));
}

ey_index_t ey_position_within(ey_graph_t *graph, ey_expr_t value, ey_index_t size) {
  return ey_index_value(graph, ey_cast(graph, value, EY_I64), ey_int(graph, 0),
                        ey_index_offset(graph, size, -1));
}

ey_index_t ey_size_from(ey_graph_t *graph, ey_expr_t value, int64_t low, int64_t high) {
  ey_node_t *holder = ey_compute(graph, EY_NO_INDICES, ey_cast(graph, value, EY_I64));
  return ey_size_at(graph, holder, 0, low, high);
}

ey_expr_t ey_ceil_log2_value(ey_graph_t *graph, ey_index_t size) {
  ey_index_t last = ey_index_positive_part(graph, ey_index_offset(graph, size, -1));
  ey_expr_t zeros = ey_unary(graph, EY_OP_clz, ey_from_index(graph, last));
  return ey_sub(graph, ey_integer(graph, EY_I64, 64), zeros);
}

ey_index_t ey_ceil_log2(ey_graph_t *graph, ey_index_t size) {
  return ey_size_from(graph, ey_ceil_log2_value(graph, size), 0, 64);
}

ey_index_t ey_exact_quotient(ey_graph_t *graph, ey_index_t size, ey_index_t parts,
                             const char *message) {
  if (parts->high < 1)
    ey_fail(graph, EY_INVALID_ARGUMENT, "%s: %s and %s", message, ey_index_text(graph, size),
            ey_index_text(graph, parts));
  ey_index_t quotient = ey_index_div(graph, size, parts);
  ey_require_equal(graph, size, ey_index_mul(graph, quotient, parts), message);
  return quotient;
}

int64_t ey_static_size(ey_graph_t *graph, ey_index_t size, const char *what) {
  if (ey_is_static(size)) return size->constant;
  const char *text = ey_index_text(graph, size);
  ey_add_detail(graph, "size_to_pin", text);
  ey_fail(graph, EY_UNIMPLEMENTED,
          "%s must be known while compiling, but is %s; --dim=NAME=SIZE pins an input's size", what,
          text);
}

void ey_require_rank(ey_graph_t *graph, const ey_node_t *node, int least, int most,
                     const char *what) {
  int rank = ey_rank_of(node);
  if (rank >= least && rank <= most) return;
  const char *bound = least == most ? "" : rank < least ? "at least " : "at most ";
  ey_fail(graph, EY_INVALID_ARGUMENT, "%s must have %s%d dimensions, but is %s", what, bound,
          rank < least ? least : most, ey_type_text(graph, node));
}

void ey_require_shape(ey_graph_t *graph, const ey_node_t *node, ey_indices_t shape,
                      const char *what) {
  ey_require_rank(graph, node, shape.count, shape.count, what);
  for (int i = 0; i < shape.count; i++)
    if (node->shape.at[i] != shape.at[i])
      ey_require_equal(graph, node->shape.at[i], shape.at[i],
                       ey_arena_format(graph->arena, "dimension %d of %s does not fit", i, what));
}

void ey_require_count(ey_graph_t *graph, int count, int64_t wanted, const char *what) {
  if (count != wanted)
    ey_fail(graph, EY_INVALID_ARGUMENT, "the number of %s is %d, and must be %" PRId64, what, count,
            wanted);
}

static int checked_axis(ey_graph_t *graph, int64_t axis, int least, int rank) {
  if (axis < least || axis >= rank || rank > EY_MAX_AXES)
    ey_fail(graph, EY_INVALID_ARGUMENT, "there is no dimension %" PRId64 " among %d", axis, rank);
  return (int)(axis < 0 ? axis + rank : axis);
}

int ey_wrap_axis(ey_graph_t *graph, int64_t axis, int rank) {
  return checked_axis(graph, axis, -rank, rank);
}

ey_axis_mask_t ey_axis_mask(ey_graph_t *graph, ey_ints_t axes, int rank) {
  ey_axis_mask_t mask = 0;
  for (int i = 0; i < axes.count; i++) {
    if (ey_mask_has(mask, checked_axis(graph, axes.at[i], 0, EY_MIN(rank, EY_MAX_AXES))))
      ey_fail(graph, EY_INVALID_ARGUMENT, "dimension %" PRId64 " is named twice", axes.at[i]);
    mask |= ey_axis_bit(axes.at[i]);
  }
  return mask;
}
