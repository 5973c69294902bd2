#include "compiler/kernel/ranges.h"

typedef struct {
  __int128 low, high;
} range_t;

typedef struct {
  const ey_kernel_t *kernel;
  ey_map_t ranges, narrow;
  int64_t greatest_size;  // in magnitude
} analysis_t;

static const range_t any_value = {INT64_MIN, INT64_MAX};

static range_t range_of(const analysis_t *analysis, const ey_value_t *value) {
  const range_t *known = value ? ey_map_get(&analysis->ranges, value) : NULL;
  return known ? *known : any_value;
}

static bool fits_i32(range_t range) { return range.low > INT32_MIN && range.high < INT32_MAX; }

static bool has_range(const ey_value_t *value) {
  return (value->dtype == EY_I64 || value->dtype == EY_U64 || value->is_narrowed) &&
         !value->is_vector;
}

// Looks through conversions that keep every bit of an index.
static const ey_value_t *uncast(const ey_value_t *value) {
  return ey_k_is_op(value, EY_OP_cast) && has_range(value) && has_range(value->operands[0])
             ? uncast(value->operands[0])
             : value;
}

static bool is_same_number(const ey_value_t *x, const ey_value_t *y) {
  x = uncast(x), y = uncast(y);
  return x == y || (x->kind == EY_K_CONSTANT && ey_k_is_constant(y, x->bits));
}

// The y of x - x / y * y, as indices are lowered; else NULL.
static const ey_value_t *modulus_of(const analysis_t *analysis, const ey_value_t *difference) {
  const ey_value_t *x = difference->operands[0], *product = difference->operands[1];
  if (!ey_k_is_op(product, EY_OP_mul)) return NULL;
  const ey_value_t *quotient = uncast(product->operands[0]), *y = product->operands[1];
  if (quotient->kind != EY_K_OP || !is_same_number(quotient->operands[0], x)) return NULL;
  const ey_value_t *by = quotient->operands[1];
  if (quotient->op == EY_OP_div && range_of(analysis, x).low >= 0 && range_of(analysis, y).low > 0)
    return is_same_number(by, y) ? y : NULL;
  bool is_shift = quotient->op == EY_OP_shr && by->kind == EY_K_CONSTANT && by->bits < 62;
  return is_shift && ey_k_is_constant(y, UINT64_C(1) << by->bits) ? y : NULL;
}

static range_t product_range(range_t x, range_t y) {
  __int128 corners[] = {x.low * y.low, x.low * y.high, x.high * y.low, x.high * y.high};
  range_t range = {corners[0], corners[0]};
  for (int i = 1; i < 4; i++)
    range = (range_t){EY_MIN(range.low, corners[i]), EY_MAX(range.high, corners[i])};
  return range;
}

static bool is_widened_word(const ey_value_t *value) {
  return ey_k_is_op(value, EY_OP_cast) && value->operands[0]->dtype == EY_I32 &&
         !has_range(value->operands[0]);
}

static range_t op_range(const analysis_t *analysis, const ey_value_t *value) {
  range_t x = range_of(analysis, value->operands[0]), y = range_of(analysis, value->operands[1]);
  if (is_widened_word(value)) return (range_t){INT32_MIN, INT32_MAX};
  if (value->op == EY_OP_cast) return x;
  // An unsigned value of unknown range may be beyond that of a signed one.
  if (value->dtype == EY_U64 && (x.low < 0 || y.low < 0)) return any_value;
  const ey_value_t *modulus = value->op == EY_OP_sub ? modulus_of(analysis, value) : NULL;
  if (modulus) return (range_t){0, range_of(analysis, modulus).high - 1};
  __int128 size = EY_MAX(EY_MAX(x.high, -x.low), EY_MAX(y.high, -y.low));
  switch (value->op) {
    case EY_OP_add: return (range_t){x.low + y.low, x.high + y.high};
    case EY_OP_sub: return (range_t){x.low - y.high, x.high - y.low};
    case EY_OP_mul: return product_range(x, y);
    case EY_OP_min: return (range_t){EY_MIN(x.low, y.low), EY_MIN(x.high, y.high)};
    case EY_OP_max: return (range_t){EY_MAX(x.low, y.low), EY_MAX(x.high, y.high)};
    case EY_OP_xor: return (range_t){x.low < 0 || y.low < 0 ? -2 * size : 0, 2 * size};
    case EY_OP_div: return x.low >= 0 && y.low > 0 ? (range_t){0, x.high / y.low} : any_value;
    case EY_OP_shr:
      if (y.low != y.high || y.low < 0 || y.low > 63) return any_value;
      return (range_t){x.low >> (int)y.low, x.high >> (int)y.low};
    default: return any_value;
  }
}

static range_t find_range(const analysis_t *analysis, const ey_value_t *value) {
  const ey_kernel_t *kernel = analysis->kernel;
  switch (value->kind) {
    case EY_K_CONSTANT: return (range_t){(int64_t)value->bits, (int64_t)value->bits};
    case EY_K_SIZE:
      return (range_t){EY_MAX(kernel->sizes.items[value->bits]->low, -analysis->greatest_size - 1),
                       EY_MIN(kernel->sizes.items[value->bits]->high, analysis->greatest_size)};
    case EY_K_WORKGROUP: return (range_t){0, EY_MIN(kernel->workgroups->high, UINT32_MAX)};
    case EY_K_STARTED_WORKGROUPS: return (range_t){1, EY_MIN(kernel->workgroups->high, UINT16_MAX)};
    case EY_K_THREAD: return (range_t){0, kernel->threads + kernel->producer_threads - 1};
    case EY_K_WARPGROUP: return (range_t){0, kernel->threads / EY_WARPGROUP_THREADS};
    case EY_K_LOOP: return (range_t){0, EY_MAX(range_of(analysis, value->operands[0]).high, 0)};
    case EY_K_OP: return op_range(analysis, value);
    default: return any_value;
  }
}

// An i32 that is clamped to be a position stays in 32 bits, though it may start at either limit.
static bool can_narrow(const analysis_t *analysis, const ey_value_t *value, range_t range) {
  if (is_widened_word(value) || ey_k_is_op(value, EY_OP_min) || ey_k_is_op(value, EY_OP_max))
    return range.low >= INT32_MIN && range.high <= INT32_MAX;
  if (value->kind != EY_K_OP || value->op == EY_OP_cast) return fits_i32(range);
  return fits_i32(range) && fits_i32(range_of(analysis, value->operands[0])) &&
         fits_i32(range_of(analysis, value->operands[1]));
}

static void range_scope(analysis_t *analysis, const ey_scope_t *scope) {
  for (int i = 0; i < scope->values.count; i++) {
    const ey_value_t *value = scope->values.items[i];
    if (has_range(value)) {
      range_t range = find_range(analysis, value);
      if (range.low < (value->dtype == EY_U64 ? 0 : INT64_MIN) || range.high > INT64_MAX)
        range = any_value;
      ey_map_put(&analysis->ranges, value, EY_COPY(analysis->ranges.arena, &range));
      if (can_narrow(analysis, value, range)) ey_map_put(&analysis->narrow, value, value);
    }
    for (int j = 0; j < 2 && value->bodies[j]; j++) range_scope(analysis, value->bodies[j]);
  }
}

ey_map_t ey_find_narrow_values(const ey_kernel_t *kernel) {
  analysis_t analysis = {kernel, {kernel->graph->arena}, {kernel->graph->arena}, INT64_MAX};
  range_scope(&analysis, kernel->root);
  return analysis.narrow;
}

// A loop's last test counts as an iteration, and both sides of a branch count, since a device may
// run them with no thread active.
static double iterations_in(const analysis_t *analysis, const ey_scope_t *scope,
                            int64_t (*own_iterations)(const ey_value_t *)) {
  double total = 0;
  for (int i = 0; scope && i < scope->values.count; i++) {
    const ey_value_t *value = scope->values.items[i];
    double inside = iterations_in(analysis, value->bodies[0], own_iterations) +
                    iterations_in(analysis, value->bodies[1], own_iterations);
    if (value->kind == EY_K_LOOP)
      inside = ((double)range_of(analysis, value).high + 1) * (inside + 1);
    total += inside + (double)own_iterations(value);
  }
  return total;
}

double ey_most_iterations(const ey_kernel_t *kernel, int64_t greatest_size,
                          int64_t (*own_iterations)(const ey_value_t *)) {
  analysis_t analysis = {kernel, {kernel->graph->arena}, {kernel->graph->arena}, greatest_size};
  range_scope(&analysis, kernel->root);
  return iterations_in(&analysis, kernel->root, own_iterations);
}
