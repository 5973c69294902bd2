#include "compiler/kernel/analysis.h"

static bool has_effect(const ey_value_t *value) {
  switch (value->kind) {
    case EY_K_LOAD:
    case EY_K_LOAD_WORDS:
    case EY_K_READ: return false;
    default: return value->kind > EY_K_ZEROS;
  }
}

// Users come after what they use, so one pass backwards finds everything.
static void prune_scope(ey_scope_t *scope, ey_map_t *used) {
  int first_kept = scope->values.count;
  for (int i = scope->values.count - 1; i >= 0; i--) {
    ey_value_t *value = scope->values.items[i];
    if (!has_effect(value) && !ey_map_get(used, value)) continue;
    scope->values.items[--first_kept] = value;
    for (int j = 0; j < 2 && value->bodies[j]; j++) prune_scope(value->bodies[j], used);
    for (size_t j = 0; j < EY_COUNT_OF(value->operands); j++)
      if (value->operands[j]) ey_map_put(used, value->operands[j], value);
    for (int j = 0; j < value->part_count; j++) ey_map_put(used, value->parts[j], value);
  }
  for (int i = first_kept; i < scope->values.count; i++)
    scope->values.items[i - first_kept] = scope->values.items[i];
  scope->values.count -= first_kept;
}

void ey_prune_kernel(ey_kernel_t *kernel) {
  prune_scope(kernel->root, &(ey_map_t){kernel->graph->arena});
}

typedef struct {
  __int128 low, high;
} range_t;

typedef struct {
  const ey_kernel_t *kernel;
  ey_map_t ranges, narrow;
  int64_t greatest_size;  // in magnitude
} ranger_t;

static const range_t any_value = {INT64_MIN, INT64_MAX};

static range_t range_of(const ranger_t *ranger, const ey_value_t *value) {
  const range_t *known = value ? ey_map_get(&ranger->ranges, value) : NULL;
  return known ? *known : any_value;
}

static bool fits_i32(range_t range) { return range.low > INT32_MIN && range.high < INT32_MAX; }

static const ey_value_t *uncast(const ey_value_t *value) {
  return ey_k_is_op(value, EY_OP_cast) ? value->operands[0] : value;
}

// The y of x - x / y * y, as indices are lowered; else NULL.
static const ey_value_t *modulus_of(const ranger_t *ranger, const ey_value_t *difference) {
  const ey_value_t *x = difference->operands[0], *product = difference->operands[1];
  if (!ey_k_is_op(product, EY_OP_mul)) return NULL;
  const ey_value_t *quotient = uncast(product->operands[0]), *y = product->operands[1];
  if (quotient->kind != EY_K_OP || uncast(quotient->operands[0]) != uncast(x)) return NULL;
  const ey_value_t *by = quotient->operands[1];
  if (quotient->op == EY_OP_div && range_of(ranger, x).low >= 0 && range_of(ranger, y).low > 0)
    return uncast(by) == y ? y : NULL;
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

static range_t op_range(const ranger_t *ranger, const ey_value_t *value) {
  range_t x = range_of(ranger, value->operands[0]), y = range_of(ranger, value->operands[1]);
  if (value->op == EY_OP_cast) return x;
  // An unsigned value of unknown range may be beyond that of a signed one.
  if (value->dtype == EY_U64 && (x.low < 0 || y.low < 0)) return any_value;
  const ey_value_t *modulus = value->op == EY_OP_sub ? modulus_of(ranger, value) : NULL;
  if (modulus) return (range_t){0, range_of(ranger, modulus).high - 1};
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

static range_t find_range(const ranger_t *ranger, const ey_value_t *value) {
  const ey_kernel_t *kernel = ranger->kernel;
  switch (value->kind) {
    case EY_K_CONSTANT: return (range_t){(int64_t)value->bits, (int64_t)value->bits};
    case EY_K_SIZE:
      return (range_t){EY_MAX(kernel->sizes.items[value->bits]->low, -ranger->greatest_size - 1),
                       EY_MIN(kernel->sizes.items[value->bits]->high, ranger->greatest_size)};
    case EY_K_WORKGROUP: return (range_t){0, EY_MIN(kernel->workgroups->high, UINT32_MAX)};
    case EY_K_THREAD: return (range_t){0, kernel->threads - 1};
    case EY_K_LOOP: return (range_t){0, EY_MAX(range_of(ranger, value->operands[0]).high, 0)};
    case EY_K_OP: return op_range(ranger, value);
    default: return any_value;
  }
}

static bool has_narrow_operands(const ranger_t *ranger, const ey_value_t *value) {
  if (value->kind != EY_K_OP || value->op == EY_OP_cast || value->op == EY_OP_min ||
      value->op == EY_OP_max)
    return true;
  return fits_i32(range_of(ranger, value->operands[0])) &&
         fits_i32(range_of(ranger, value->operands[1]));
}

static void range_scope(ranger_t *ranger, const ey_scope_t *scope) {
  for (int i = 0; i < scope->values.count; i++) {
    const ey_value_t *value = scope->values.items[i];
    if ((value->dtype == EY_I64 || value->dtype == EY_U64) && !value->is_vector) {
      range_t range = find_range(ranger, value);
      if (range.low < (value->dtype == EY_U64 ? 0 : INT64_MIN) || range.high > INT64_MAX)
        range = any_value;
      ey_map_put(&ranger->ranges, value, EY_COPY_ARRAY(ranger->ranges.arena, range_t, &range, 1));
      if (fits_i32(range) && has_narrow_operands(ranger, value))
        ey_map_put(&ranger->narrow, value, value);
    }
    for (int j = 0; j < 2 && value->bodies[j]; j++) range_scope(ranger, value->bodies[j]);
  }
}

ey_map_t ey_find_narrow_values(const ey_kernel_t *kernel) {
  ranger_t ranger = {kernel, {kernel->graph->arena}, {kernel->graph->arena}, INT64_MAX};
  range_scope(&ranger, kernel->root);
  return ranger.narrow;
}

// A loop's last test counts as a trip, and both sides of a branch count, since a device may run
// them with no thread active.
static double trips_in(const ranger_t *ranger, const ey_scope_t *scope,
                       int64_t (*own_trips)(const ey_value_t *)) {
  double total = 0;
  for (int i = 0; scope && i < scope->values.count; i++) {
    const ey_value_t *value = scope->values.items[i];
    double inside = trips_in(ranger, value->bodies[0], own_trips) +
                    trips_in(ranger, value->bodies[1], own_trips);
    if (value->kind == EY_K_LOOP)
      inside = ((double)range_of(ranger, value).high + 1) * (inside + 1);
    total += inside + (double)own_trips(value);
  }
  return total;
}

double ey_most_trips(const ey_kernel_t *kernel, int64_t greatest_size,
                     int64_t (*own_trips)(const ey_value_t *)) {
  ranger_t ranger = {kernel, {kernel->graph->arena}, {kernel->graph->arena}, greatest_size};
  range_scope(&ranger, kernel->root);
  return trips_in(&ranger, kernel->root, own_trips);
}

static bool scope_has(const ey_scope_t *scope, ey_value_kind_t kind) {
  for (int i = 0; scope && i < scope->values.count; i++) {
    const ey_value_t *value = scope->values.items[i];
    if (value->kind == kind || scope_has(value->bodies[0], kind) ||
        scope_has(value->bodies[1], kind))
      return true;
  }
  return false;
}

bool ey_kernel_has(const ey_kernel_t *kernel, ey_value_kind_t kind) {
  return scope_has(kernel->root, kind);
}
