// Lowers indices, conditions and addresses to kernel values. Terms are added in an order that lets
// the builder hoist as much as it can out of loops, and share it among unrolled copies.
#include "compiler/kernel/lower.h"

typedef struct {
  ey_index_t index;
  ey_value_t *value;
} part_t;

// The terms of an index, those that change least often first, so that partial sums can be hoisted.
typedef struct {
  part_t *items;
  int count;
} parts_t;

static int rate_of(const ey_value_t *value) {
  return value->is_vector ? INT32_MAX : value->scope->depth;
}

static ey_value_t *lower_quotient(ey_lowering_t *lowering, const ey_atom_t *atom) {
  ey_kernel_t *kernel = lowering->kernel;
  ey_value_t *x = ey_lower_index(lowering, atom->x), *y = ey_lower_index(lowering, atom->y);
  int64_t divisor = ey_is_static(atom->y) ? atom->y->constant : 0;
  if (divisor > 0 && (divisor & (divisor - 1)) == 0)
    return ey_k_binary(kernel, EY_OP_shr, x,
                       ey_k_integer(kernel, __builtin_ctzll((uint64_t)divisor)));
  // For a negative x, the floor of x / y is ~(~x / y).
  bool may_be_negative = !ey_proves_at_most(lowering->graph, ey_int(lowering->graph, 0), atom->x);
  ey_value_t *sign =
      may_be_negative ? ey_k_binary(kernel, EY_OP_shr, x, ey_k_integer(kernel, 63)) : NULL;
  if (sign) x = ey_k_binary(kernel, EY_OP_xor, x, sign);
  x = ey_k_cast(kernel, x, EY_U64);
  y = ey_k_cast(kernel, y, EY_U64);
  ey_value_t *quotient = ey_k_cast(kernel, ey_k_binary(kernel, EY_OP_div, x, y), EY_I64);
  return sign ? ey_k_binary(kernel, EY_OP_xor, quotient, sign) : quotient;
}

// A GPU's host also works out coarse and capped sizes, so that more dispatches are alike.
static bool is_given(const ey_kernel_t *kernel, const ey_atom_t *atom) {
  bool is_capped = ey_is_size_by_constant(atom, EY_ATOM_MIN);
  return atom->kind == EY_ATOM_SYMBOL ||
         (kernel->threads && (is_capped || ey_is_coarse_size(atom)));
}

// Whether a value is masked so that it cannot leave its bounds, as a digit of a key is.
static bool needs_no_clamp(const ey_atom_t *atom) {
  ey_expr_t mask = ey_is_op(atom->value, EY_OP_and) ? atom->value->operands[1] : NULL;
  return mask && mask->kind == EY_EXPR_CONSTANT && atom->x->high <= 0 && atom->y->low >= 0 &&
         mask->bits <= (uint64_t)atom->y->low;
}

// The x of a scalar position "x < 0 ? x + size : x" that is clamped to lie below size; or NULL.
static ey_expr_t index_from_either_end(const ey_lowering_t *lowering, const ey_atom_t *atom) {
  ey_graph_t *graph = lowering->graph;
  if (!lowering->cpu || !ey_is_op(atom->value, EY_OP_select) || !ey_is_int(atom->x, 0) ||
      atom->y->low < -1 || ey_index_uses(atom->index, lowering->lane) ||
      atom->value->has_accumulator)
    return NULL;
  ey_expr_t x = atom->value->operands[2];
  ey_expr_t from_end = ey_add(graph, x, ey_from_index(graph, ey_index_offset(graph, atom->y, 1)));
  ey_expr_t is_negative = ey_lt(graph, x, ey_integer(graph, EY_I64, 0));
  return atom->value == ey_select(graph, is_negative, from_end, x) ? x : NULL;
}

static ey_value_t *lower_position(ey_lowering_t *lowering, const ey_atom_t *atom, ey_value_t *low,
                                  ey_value_t *high) {
  ey_kernel_t *kernel = lowering->kernel;
  if (needs_no_clamp(atom)) return ey_lower(lowering, atom->value);
  ey_expr_t index = index_from_either_end(lowering, atom);
  if (index)
    return ey_k_emit(kernel, (ey_value_t){EY_K_POSITION, .dtype = EY_I64,
                                          .operands = {ey_lower(lowering, index), high}});
  return ey_k_binary(kernel, EY_OP_max,
                     ey_k_binary(kernel, EY_OP_min, ey_lower(lowering, atom->value), high), low);
}

static ey_value_t *lower_atom(ey_lowering_t *lowering, const ey_atom_t *atom) {
  ey_kernel_t *kernel = lowering->kernel;
  if (is_given(kernel, atom)) return ey_k_size(kernel, atom->index);
  if (atom->index == lowering->lane)
    return ey_k_emit(kernel, (ey_value_t){EY_K_LANE, .dtype = EY_I64, .is_vector = true});
  if (atom->kind == EY_ATOM_AXIS) ey_fail(lowering->graph, EY_INTERNAL, "an axis has no loop");
  ey_value_t *x = ey_lower_index(lowering, atom->x), *y = ey_lower_index(lowering, atom->y);
  switch (atom->kind) {
    case EY_ATOM_DIV: return lower_quotient(lowering, atom);
    case EY_ATOM_MOD:
      return ey_k_binary(kernel, EY_OP_sub, x,
                         ey_k_binary(kernel, EY_OP_mul, lower_quotient(lowering, atom), y));
    case EY_ATOM_VALUE: return lower_position(lowering, atom, x, y);
    default: return ey_k_binary(kernel, atom->kind == EY_ATOM_MIN ? EY_OP_min : EY_OP_max, x, y);
  }
}

static ey_value_t *lower_term(ey_lowering_t *lowering, const ey_term_t *term) {
  ey_value_t *product = ey_k_integer(lowering->kernel, term->coefficient);
  for (int i = 0; i < term->count; i++)
    product = ey_k_binary(lowering->kernel, EY_OP_mul,
                          ey_lower_index(lowering, term->factors[i]->index), product);
  return product;
}

static parts_t lower_terms(ey_lowering_t *lowering, ey_index_t index) {
  parts_t parts = {EY_NEW_ARRAY(lowering->graph->arena, part_t, index->term_count)};
  for (; parts.count < index->term_count; parts.count++) {
    const ey_term_t *term = &index->terms[parts.count];
    part_t part = {ey_index_of_term(lowering->graph, term), lower_term(lowering, term)};
    int at = parts.count;
    for (; at > 0 && rate_of(parts.items[at - 1].value) > rate_of(part.value); at--)
      parts.items[at] = parts.items[at - 1];
    parts.items[at] = part;
  }
  return parts;
}

// The constant goes last, so that unrolled copies share all the rest.
static ey_value_t *add_parts(ey_kernel_t *kernel, parts_t parts, int first, int end,
                             int64_t constant) {
  ey_value_t *sum = ey_k_integer(kernel, 0);
  for (int i = first; i < end; i++) sum = ey_k_binary(kernel, EY_OP_add, sum, parts.items[i].value);
  return ey_k_binary(kernel, EY_OP_add, sum, ey_k_integer(kernel, constant));
}

ey_value_t *ey_lower_index(ey_lowering_t *lowering, ey_index_t index) {
  if (ey_is_static(index)) return ey_k_integer(lowering->kernel, index->constant);
  ey_value_t *value = ey_lower_lookup(lowering, index);
  if (value) return value;
  const ey_atom_t *atom = ey_as_atom(index);
  value = atom ? lower_atom(lowering, atom)
               : add_parts(lowering->kernel, lower_terms(lowering, index), 0, index->term_count,
                           index->constant);
  ey_lower_bind(lowering, index, value);
  return value;
}

// Removes the part of `*index` that grows evenly along the lanes, and gives its step; else NULL.
static ey_index_t take_lane_step(ey_lowering_t *lowering, ey_index_t *index) {
  ey_graph_t *graph = lowering->graph;
  ey_index_t step = ey_index_stride(graph, *index, lowering->lane);
  if (step) *index = ey_index_sub(graph, *index, ey_index_mul(graph, step, lowering->lane));
  return step;
}

static bool fits_i32(ey_index_t index) {
  return index->low >= INT32_MIN && index->high <= INT32_MAX;
}

static ey_value_t *lower_atom_as_i32(ey_lowering_t *lowering, const ey_atom_t *atom) {
  ey_kernel_t *kernel = lowering->kernel;
  if (atom->index == lowering->lane)
    return ey_k_emit(kernel, (ey_value_t){EY_K_LANE, .dtype = EY_I32, .is_vector = true});
  bool is_extreme = atom->kind == EY_ATOM_MIN || atom->kind == EY_ATOM_MAX;
  bool is_widened = atom->kind == EY_ATOM_VALUE && ey_is_op(atom->value, EY_OP_cast) &&
                    atom->value->operands[0]->dtype == EY_I32;
  if (!(is_extreme || is_widened) || !fits_i32(atom->x) || !fits_i32(atom->y))
    return ey_k_cast(kernel, ey_lower_index(lowering, atom->index), EY_I32);
  ey_value_t *x = ey_lower_index_as_i32(lowering, atom->x);
  ey_value_t *y = ey_lower_index_as_i32(lowering, atom->y);
  if (is_widened)
    y = ey_k_binary(kernel, EY_OP_min, ey_lower(lowering, atom->value->operands[0]), y);
  return ey_k_binary(kernel, atom->kind == EY_ATOM_MIN ? EY_OP_min : EY_OP_max, x, y);
}

// The terms that vary along the lanes.
static ey_index_t lane_part(const ey_lowering_t *lowering, ey_index_t index) {
  ey_index_t sum = ey_int(lowering->graph, 0);
  for (int i = 0; i < index->term_count; i++) {
    ey_index_t term = ey_index_of_term(lowering->graph, &index->terms[i]);
    if (ey_index_uses(term, lowering->lane)) sum = ey_index_add(lowering->graph, sum, term);
  }
  return sum;
}

ey_value_t *ey_lower_index_as_i32(ey_lowering_t *lowering, ey_index_t index) {
  ey_graph_t *graph = lowering->graph;
  ey_kernel_t *kernel = lowering->kernel;
  // The cast stands for this form of the index, so that it is lowered once.
  ey_expr_t key = ey_cast(graph, ey_from_index(graph, index), EY_I32);
  if (key->kind == EY_EXPR_CONSTANT) return ey_k_constant(kernel, EY_I32, key->bits);
  ey_value_t *sum = ey_lower_lookup(lowering, key);
  if (sum) return sum;
  ey_index_t varying = lane_part(lowering, index), rest = ey_index_sub(graph, index, varying);
  if (!ey_is_int(rest, 0)) sum = ey_k_cast(kernel, ey_lower_index(lowering, rest), EY_I32);
  for (const ey_term_t *term = varying->terms; term < varying->terms + varying->term_count;
       term++) {
    ey_value_t *product = lower_atom_as_i32(lowering, term->factors[0]);
    for (int i = 1; i < term->count; i++)
      product =
          ey_k_binary(kernel, EY_OP_mul, product, lower_atom_as_i32(lowering, term->factors[i]));
    if (term->coefficient != 1)
      product = ey_k_binary(kernel, EY_OP_mul, product,
                            ey_lower_index_as_i32(lowering, ey_int(graph, term->coefficient)));
    sum = sum ? ey_k_binary(kernel, EY_OP_add, sum, product) : product;
  }
  ey_lower_bind(lowering, key, sum);
  return sum;
}

ey_value_t *ey_lower_condition(ey_lowering_t *lowering, ey_index_t margin) {
  ey_kernel_t *kernel = lowering->kernel;
  ey_index_t base = margin, step = take_lane_step(lowering, &base);
  if (!step && lowering->cpu && fits_i32(margin))
    return ey_k_binary(kernel, EY_OP_le, ey_k_constant(kernel, EY_I32, 0),
                       ey_lower_index_as_i32(lowering, margin));
  if (!step || !ey_is_static(step) || step->constant == 0 || step->constant > INT16_MAX ||
      step->constant < INT16_MIN)
    return ey_k_binary(kernel, EY_OP_le, ey_k_integer(kernel, 0), ey_lower_index(lowering, margin));
  // Only a base near zero can split the lanes, so the comparison fits in 32 bits.
  ey_value_t *limit = ey_lower_index(lowering, base);
  if (base->high > INT32_MAX)
    limit = ey_k_binary(kernel, EY_OP_min, limit, ey_k_integer(kernel, INT32_MAX));
  if (base->low < INT32_MIN)
    limit = ey_k_binary(kernel, EY_OP_max, limit, ey_k_integer(kernel, INT32_MIN));
  limit = limit->kind == EY_K_CONSTANT ? ey_k_constant(kernel, EY_I32, limit->bits)
                                       : ey_k_cast(kernel, limit, EY_I32);
  ey_value_t *lane = ey_k_emit(kernel, (ey_value_t){EY_K_LANE, .dtype = EY_I32, .is_vector = true});
  if (step->constant != -1)
    lane = ey_k_binary(kernel, EY_OP_mul, lane,
                       ey_k_constant(kernel, EY_I32, (uint64_t)-step->constant));
  return ey_k_binary(kernel, EY_OP_le, lane, limit);
}

static ey_value_t *pointer_op(ey_kernel_t *kernel, ey_value_kind_t kind, ey_value_t *pointer,
                              ey_value_t *operand) {
  if (kind == EY_K_ADVANCE && ey_k_is_constant(operand, 0)) return pointer;
  return ey_k_emit(kernel,
                   (ey_value_t){kind, .dtype = pointer->dtype, .operands = {pointer, operand}});
}

// Unrolled neighbours then share a pointer, and differ by a constant that costs no instruction.
static void finish_address(ey_kernel_t *kernel, ey_value_t *access, parts_t parts, int first,
                           int64_t constant) {
  access->operands[0] = pointer_op(kernel, EY_K_ADVANCE, access->operands[0],
                                   add_parts(kernel, parts, first, parts.count, 0));
  access->operands[1] = ey_k_integer(kernel, constant);
}

// The terms that do not change in the innermost loop advance the pointer outside it.
static void split_address(ey_lowering_t *lowering, ey_value_t *access, ey_index_t offset) {
  ey_kernel_t *kernel = lowering->kernel;
  parts_t parts = lower_terms(lowering, offset);
  int outer = 0;
  while (outer < parts.count && rate_of(parts.items[outer].value) < kernel->current->depth) outer++;
  access->operands[0] =
      pointer_op(kernel, EY_K_ADVANCE, access->operands[0], add_parts(kernel, parts, 0, outer, 0));
  finish_address(kernel, access, parts, outer, offset->constant);
}

// Leaves only what differs between the lanes in the offsets, of which a vector holds more as i32.
static void split_gather(ey_lowering_t *lowering, ey_value_t *access, ey_index_t offset) {
  ey_index_t varying = lane_part(lowering, offset);
  ey_value_t *shared = ey_lower_index(lowering, ey_index_sub(lowering->graph, offset, varying));
  access->operands[0] = pointer_op(lowering->kernel, EY_K_ADVANCE, access->operands[0], shared);
  access->operands[1] = ey_lower_index_as_i32(lowering, varying);
}

// Replaces a load's mask by a pointer to zeros, chosen outside the loops that the mask ignores.
static void redirect_to_zeros(ey_lowering_t *lowering, ey_value_t *load, ey_index_t offset) {
  ey_kernel_t *kernel = lowering->kernel;
  ey_value_t *mask = load->operands[2];
  parts_t parts = lower_terms(lowering, offset);
  int outer = parts.count;
  int64_t reach = kernel->lanes;
  for (; outer > 0 && rate_of(parts.items[outer - 1].value) > rate_of(mask); outer--) {
    ey_index_t term = parts.items[outer - 1].index;
    if (term->low < 0 || term->high > EY_ZERO_ELEMENTS / 2 - reach) break;
    reach += term->high;
  }
  // Unrolled neighbours differ only in the part of the constant below the outer terms' steps.
  int64_t grain = 0;
  for (int i = 0; i < outer; i++) grain = ey_gcd(grain, parts.items[i].index->terms[0].coefficient);
  if (grain == 0 || grain > EY_ZERO_ELEMENTS / 2) grain = ey_gcd(grain, EY_ZERO_ELEMENTS / 2);
  int64_t inner_constant = ey_floor_mod(offset->constant, grain);
  ey_value_t *start = add_parts(kernel, parts, 0, outer, offset->constant - inner_constant);
  load->operands[0] = pointer_op(kernel, EY_K_ZEROS,
                                 pointer_op(kernel, EY_K_ADVANCE, load->operands[0], start), mask);
  finish_address(kernel, load, parts, outer, inner_constant);
  load->operands[2] = NULL;
}

// A fold's accumulator may be a vector, though as an expression it does not use the lane.
static bool varies_with_accumulator(ey_lowering_t *lowering, ey_expr_t access, ey_index_t offset) {
  ey_expr_t guard = ey_guard_of(access);
  return (offset->values.has_accumulator && ey_lower_index(lowering, offset)->is_vector) ||
         (guard && guard->has_accumulator && ey_lower(lowering, guard)->is_vector);
}

ey_value_t ey_lower_access(ey_lowering_t *lowering, ey_expr_t access) {
  ey_graph_t *graph = lowering->graph;
  ey_kernel_t *kernel = lowering->kernel;
  bool is_load = access->kind == EY_EXPR_LOAD;
  ey_value_t model = {is_load ? EY_K_LOAD : EY_K_STORE, .dtype = access->dtype,
                      .is_vector = ey_expr_uses(access, lowering->lane)};
  ey_index_t offset = access->is_flat
                          ? access->indices[0]
                          : ey_ravel(graph, ey_expr_indices(access), access->node->shape);
  bool follows_fold = varies_with_accumulator(lowering, access, offset);
  ey_index_t step = follows_fold ? NULL : take_lane_step(lowering, &offset);
  model.is_vector |= follows_fold;
  ey_value_t *scratch = ey_lower_lookup(lowering, access->node);
  model.operands[0] = scratch ? scratch : ey_k_binding(kernel, access->node);
  ey_value_t *mask = ey_guard_of(access) ? ey_lower(lowering, ey_guard_of(access)) : NULL;
  model.operands[2] = mask;
  if (step && model.is_vector) model.operands[3] = ey_lower_index(lowering, step);

  bool is_packed = ey_dtype_is_packed(access->dtype);
  if (is_packed)
    model.bits =
        ey_is_int(ey_index_mod(graph, offset, ey_int(graph, ey_dtype_per_byte(access->dtype))), 0);
  if (follows_fold)
    model.operands[1] = ey_k_splat(kernel, ey_lower_index(lowering, offset));
  else if (lowering->cpu && !is_packed && !step && fits_i32(lane_part(lowering, offset)) && !mask)
    split_gather(lowering, &model, offset);
  else if (lowering->cpu && !is_packed && !step && fits_i32(offset))
    model.operands[1] = ey_lower_index_as_i32(lowering, offset);
  else if (!lowering->cpu || is_packed || !step)
    model.operands[1] = ey_lower_index(lowering, offset);
  else if (is_load && mask && !mask->is_vector && (!model.is_vector || ey_is_int(step, 1)))
    redirect_to_zeros(lowering, &model, offset);
  else
    split_address(lowering, &model, offset);
  if (model.operands[2] && model.is_vector && (is_load || !lowering->cpu))
    model.operands[2] = ey_k_splat(kernel, mask);
  return model;
}

void ey_lower_prefetch(ey_lowering_t *lowering, ey_expr_t access) {
  ey_value_t model = ey_lower_access(lowering, access);
  model.kind = EY_K_PREFETCH;
  ey_k_emit(lowering->kernel, model);
}
