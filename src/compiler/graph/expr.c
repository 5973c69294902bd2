#include <math.h>
#include <string.h>

#include "compiler/graph/polynomial.h"
#include "compiler/graph/print.h"
#include "compiler/graph/rewrite.h"
#include "compiler/graph/simplify.h"
#include "interpreter/lanes.h"

// Passes recurse over expressions, so their depth must fit the stack.
#define MAX_DEPTH 4000

static void remove_axes(ey_graph_t *graph, struct ey_expr *expr) {
  ey_index_t *kept = EY_NEW_ARRAY(graph->arena, ey_index_t, expr->axes.count);
  ey_indices_t own = ey_expr_indices(expr);
  int count = 0;
  for (int i = 0; i < expr->axes.count; i++)
    if (ey_find(&own, expr->axes.items[i]) < 0) kept[count++] = expr->axes.items[i];
  expr->axes = (ey_axis_set_t){kept, count};
}

static void absorb_expr(ey_graph_t *graph, struct ey_expr *expr, ey_expr_t part) {
  expr->axes = ey_axis_set_union(graph, expr->axes, part->axes);
  expr->depth = EY_MAX(expr->depth, part->depth + 1);
  expr->has_loop |= part->has_loop;
  expr->has_accumulator |= part->has_accumulator;
  expr->is_constant &= part->is_constant;
}

static void absorb_index(ey_graph_t *graph, struct ey_expr *expr, ey_index_t index) {
  expr->axes = ey_axis_set_union(graph, expr->axes, index->axes);
  expr->depth = EY_MAX(expr->depth, index->values.depth);
  expr->has_loop |= index->values.has_loop;
  expr->has_accumulator |= index->values.has_accumulator;
  expr->is_constant &= !index->has_symbols && !index->values.has_variables;
}

static void describe_expr(ey_graph_t *graph, struct ey_expr *expr) {
  bool is_loop = expr->kind == EY_EXPR_REDUCE || expr->kind == EY_EXPR_FOLD;
  expr->id = graph->next_id++;
  expr->has_loop = is_loop;
  expr->has_accumulator = expr->kind == EY_EXPR_ACCUMULATOR;
  expr->is_constant = !expr->node || expr->node->is_constant;
  for (int i = 0; i < expr->operand_count; i++) absorb_expr(graph, expr, expr->operands[i]);
  for (int i = 0; i < expr->index_count; i++)
    absorb_index(graph, expr, is_loop ? ey_extent(expr->indices[i]) : expr->indices[i]);
  if (is_loop) remove_axes(graph, expr);
  if (expr->depth > MAX_DEPTH)
    ey_fail(graph, EY_UNIMPLEMENTED, "one operation nests over %d others", MAX_DEPTH);
}

static ey_expr_t intern(ey_graph_t *graph, struct ey_expr model) {
  uint64_t small_key[40];
  size_t words = 5 + (size_t)(model.operand_count + model.index_count);
  uint64_t *key =
      words <= EY_COUNT_OF(small_key) ? small_key : EY_NEW_ARRAY(graph->arena, uint64_t, words);
  key[0] = EY_KEY_EXPR;
  key[1] = model.kind | model.op << 8 | model.dtype << 16 | (unsigned)model.is_flat << 24;
  key[2] = model.bits;
  key[3] = (uintptr_t)model.node;
  key[4] = (uint64_t)model.operand_count;
  for (int i = 0; i < model.operand_count; i++) key[5 + i] = (uintptr_t)model.operands[i];
  for (int i = 0; i < model.index_count; i++)
    key[5 + model.operand_count + i] = (uintptr_t)model.indices[i];
  struct ey_expr *expr = ey_map_get_bytes(&graph->interned, key, words * sizeof *key);
  if (expr) return expr;
  expr = EY_COPY(graph->arena, &model);
  expr->operands = EY_COPY_ARRAY(graph->arena, ey_expr_t, model.operands, model.operand_count);
  expr->indices = EY_COPY_ARRAY(graph->arena, ey_index_t, model.indices, model.index_count);
  describe_expr(graph, expr);
  ey_map_put_bytes(&graph->interned, key, words * sizeof *key, expr);
  return expr;
}

ey_expr_t ey_bits(ey_graph_t *graph, ey_dtype_t dtype, uint64_t bits) {
  if (dtype == EY_DTYPE_NONE || ey_dtype_is_complex(dtype))
    ey_fail(graph, EY_UNIMPLEMENTED, "there are no scalars of type %s", ey_dtype_name(dtype));
  return intern(graph, (struct ey_expr){EY_EXPR_CONSTANT, .dtype = dtype,
                                        .bits = ey_lane_extend(dtype, bits)});
}

ey_expr_t ey_float(ey_graph_t *graph, ey_dtype_t dtype, double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return ey_cast(graph, ey_bits(graph, EY_F64, bits), dtype);
}

ey_expr_t ey_integer(ey_graph_t *graph, ey_dtype_t dtype, int64_t value) {
  return ey_cast(graph, ey_bits(graph, EY_I64, (uint64_t)value), dtype);
}

double ey_constant_as_double(ey_expr_t constant) {
  return ey_lane_as_double(constant->dtype, constant->bits);
}

// The lowest or highest value of a type, which for a float with no infinity is finite.
static ey_expr_t extreme(ey_graph_t *graph, ey_dtype_t dtype, bool is_highest) {
  if (dtype == EY_BOOL) return ey_bits(graph, dtype, is_highest);
  ey_expr_t infinity = ey_float(graph, dtype, is_highest ? INFINITY : -INFINITY);
  if (!isnan(ey_constant_as_double(infinity))) return infinity;
  if (dtype == EY_F8E8M0FNU) return ey_bits(graph, dtype, is_highest ? 0xFE : 0);
  return ey_float(graph, dtype, ey_narrow_float_largest(dtype) * (is_highest ? 1.0f : -1.0f));
}

ey_expr_t ey_identity(ey_graph_t *graph, ey_op_t op, ey_dtype_t dtype) {
  if (op == EY_OP_min || op == EY_OP_max) return extreme(graph, dtype, op == EY_OP_min);
  return ey_integer(graph, dtype, op == EY_OP_mul ? 1 : op == EY_OP_and ? -1 : 0);
}

ey_expr_t ey_from_index(ey_graph_t *graph, ey_index_t index) {
  if (index->low == index->high) return ey_integer(graph, EY_I64, index->low);
  return intern(
      graph, (struct ey_expr){EY_EXPR_INDEX, .dtype = EY_I64, .index_count = 1, .indices = &index});
}

ey_expr_t ey_at_most(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  if (ey_proves_at_most(graph, x, y)) return ey_bits(graph, EY_BOOL, true);
  if (x->low > y->high || ey_proves_at_most(graph, ey_index_offset(graph, y, 1), x))
    return ey_bits(graph, EY_BOOL, false);
  ey_index_t margin = ey_index_sub(graph, y, x);
  return intern(graph, (struct ey_expr){EY_EXPR_CONDITION, .dtype = EY_BOOL, .index_count = 1,
                                        .indices = &margin});
}

ey_expr_t ey_index_equals(ey_graph_t *graph, ey_index_t x, ey_index_t y) {
  ey_expr_t not_above = ey_at_most(graph, x, y);
  return ey_and(graph, not_above, ey_at_most(graph, y, x));
}

ey_expr_t ey_within(ey_graph_t *graph, ey_index_t index, ey_index_t size) {
  ey_expr_t not_before = ey_at_most(graph, ey_int(graph, 0), index);
  return ey_and(graph, not_before, ey_at_most(graph, index, ey_index_offset(graph, size, -1)));
}

ey_expr_t ey_in_bounds(ey_graph_t *graph, ey_indices_t position, ey_indices_t shape) {
  ey_expr_t inside = ey_bits(graph, EY_BOOL, true);
  for (int i = 0; i < shape.count; i++)
    inside = ey_and(graph, inside, ey_within(graph, position.at[i], shape.at[i]));
  return inside;
}

ey_indices_t ey_expr_indices(ey_expr_t expr) {
  ey_indices_t indices = {expr->index_count};
  for (int i = 0; i < indices.count; i++) indices.at[i] = expr->indices[i];
  return indices;
}

ey_expr_t ey_guard_of(ey_expr_t access) {
  int position = access->kind == EY_EXPR_STORE;
  return access->operand_count > position ? access->operands[position] : NULL;
}

static bool is_empty(const ey_node_t *node) {
  for (int i = 0; i < node->shape.count; i++)
    if (ey_is_int(node->shape.at[i], 0)) return true;
  return false;
}

// The value of a load, if it is the same everywhere or lies at a fixed place in a stored constant.
static ey_expr_t known_element(ey_graph_t *graph, const struct ey_expr *load) {
  const ey_node_t *node = load->node;
  if (node->kind == EY_NODE_COMPUTE && ey_body(node)->kind == EY_EXPR_CONSTANT)
    return ey_body(node);
  if (node->kind != EY_NODE_CONSTANT) return NULL;
  for (int i = 0; i < load->index_count; i++)
    if (!ey_is_static(load->indices[i])) return NULL;
  int64_t offset =
      (load->is_flat ? load->indices[0] : ey_ravel(graph, ey_expr_indices(load), node->shape))
          ->constant;
  if (offset < 0 || offset >= ey_product(graph, node->shape)->constant)
    return ey_bits(graph, node->dtype, 0);
  return ey_bits(graph, node->dtype, ey_lane_load(node->dtype, node->data, (uint64_t)offset));
}

static ey_expr_t make_access(ey_graph_t *graph, struct ey_expr access) {
  ey_node_t *node = access.node;
  access.dtype = node->dtype;
  if (!access.is_flat && access.index_count != node->shape.count)
    ey_fail(graph, EY_INTERNAL, "%d indices into %s", access.index_count,
            ey_type_text(graph, node));
  ey_index_t indices[EY_MAX_AXES];
  for (int i = 0; i < access.index_count; i++)
    indices[i] =
        !access.is_flat && ey_is_int(node->shape.at[i], 1) ? ey_int(graph, 0) : access.indices[i];
  access.indices = indices;
  ey_expr_t guard = ey_guard_of(&access);
  if (guard && ey_is_bits(guard, true)) access.operand_count--, guard = NULL;
  if (access.kind == EY_EXPR_STORE) return intern(graph, access);

  ey_expr_t zero = ey_bits(graph, node->dtype, 0);
  if ((guard && ey_is_bits(guard, false)) || is_empty(node)) return zero;
  ey_expr_t known = known_element(graph, &access);
  graph->folded_loads += known != NULL;
  if (known) return guard ? ey_select(graph, guard, known, zero) : known;
  return intern(graph, access);
}

ey_expr_t ey_load_if(ey_graph_t *graph, ey_node_t *node, ey_indices_t position, ey_expr_t guard) {
  return make_access(graph, (struct ey_expr){EY_EXPR_LOAD, .node = node, .operands = &guard,
                                             .operand_count = guard != NULL, .indices = position.at,
                                             .index_count = position.count});
}

ey_expr_t ey_load(ey_graph_t *graph, ey_node_t *node, ey_indices_t position) {
  return ey_load_if(graph, node, position, NULL);
}

static void require_same_type(ey_graph_t *graph, ey_dtype_t first, ey_dtype_t second) {
  if (first != second)
    ey_fail(graph, EY_INVALID_ARGUMENT, "element types %s and %s differ", ey_dtype_name(first),
            ey_dtype_name(second));
}

ey_expr_t ey_store(ey_graph_t *graph, ey_node_t *state, ey_indices_t position, ey_expr_t value,
                   ey_expr_t guard) {
  require_same_type(graph, state->dtype, value->dtype);
  ey_expr_t operands[] = {value, guard};
  return make_access(graph, (struct ey_expr){EY_EXPR_STORE, .node = state, .operands = operands,
                                             .operand_count = guard ? 2 : 1, .indices = position.at,
                                             .index_count = position.count});
}

ey_expr_t ey_flat_access(ey_graph_t *graph, ey_expr_kind_t kind, ey_node_t *node, ey_index_t offset,
                         const ey_expr_t *operands, int operand_count) {
  return make_access(graph, (struct ey_expr){kind, .is_flat = true, .node = node,
                                             .operands = operands, .operand_count = operand_count,
                                             .indices = &offset, .index_count = 1});
}

static ey_expr_t make_op(ey_graph_t *graph, ey_op_t op, ey_dtype_t dtype,
                         const ey_expr_t *operands) {
  ey_expr_t simpler = ey_simplify_op(graph, op, dtype, operands);
  if (simpler) return simpler;
  return intern(graph, (struct ey_expr){EY_EXPR_OP, op, dtype, .operands = operands,
                                        .operand_count = ey_ops[op].arity});
}

static ey_dtype_t arithmetic_type(ey_dtype_t dtype) {
  return ey_dtype_is_narrow_float(dtype) ? EY_F32 : dtype;
}

static void require_accepted(ey_graph_t *graph, ey_op_t op, ey_dtype_t dtype) {
  if (!ey_op_accepts(op, dtype))
    ey_fail(graph, EY_INVALID_ARGUMENT, "%s does not take %s", ey_ops[op].name,
            ey_dtype_name(dtype));
}

ey_expr_t ey_unary(ey_graph_t *graph, ey_op_t op, ey_expr_t x) {
  require_accepted(graph, op, x->dtype);
  ey_expr_t wide = ey_cast(graph, x, arithmetic_type(x->dtype));
  return ey_cast(graph, make_op(graph, op, wide->dtype, &wide), x->dtype);
}

ey_expr_t ey_binary(ey_graph_t *graph, ey_op_t op, ey_expr_t x, ey_expr_t y) {
  require_same_type(graph, x->dtype, y->dtype);
  require_accepted(graph, op, x->dtype);
  ey_dtype_t wide = arithmetic_type(x->dtype);
  ey_expr_t operands[2];
  operands[0] = ey_cast(graph, x, wide);
  operands[1] = ey_cast(graph, y, wide);
  if (ey_op_is_comparison(op)) return make_op(graph, op, EY_BOOL, operands);
  return ey_cast(graph, make_op(graph, op, wide, operands), x->dtype);
}

ey_expr_t ey_select(ey_graph_t *graph, ey_expr_t condition, ey_expr_t then, ey_expr_t otherwise) {
  require_same_type(graph, condition->dtype, EY_BOOL);
  require_same_type(graph, then->dtype, otherwise->dtype);
  return make_op(graph, EY_OP_select, then->dtype, (ey_expr_t[]){condition, then, otherwise});
}

ey_expr_t ey_dot(ey_graph_t *graph, ey_op_t op, const ey_expr_t *operands) {
  return make_op(graph, op, op == EY_OP_dot2_bf16 ? EY_F32 : EY_I32, operands);
}

ey_expr_t ey_cast(ey_graph_t *graph, ey_expr_t x, ey_dtype_t dtype) {
  if (x->dtype == dtype) return x;
  if (dtype == EY_DTYPE_NONE || ey_dtype_is_complex(dtype))
    ey_fail(graph, EY_UNIMPLEMENTED, "cannot convert a scalar to %s", ey_dtype_name(dtype));
  return make_op(graph, EY_OP_cast, dtype, &x);
}

ey_expr_t ey_bitcast(ey_graph_t *graph, ey_expr_t x, ey_dtype_t dtype) {
  if (x->dtype == dtype) return x;
  if (ey_dtype_bits(x->dtype) != ey_dtype_bits(dtype))
    ey_fail(graph, EY_INVALID_ARGUMENT, "%s and %s differ in width", ey_dtype_name(x->dtype),
            ey_dtype_name(dtype));
  if (x->dtype == EY_BOOL) return ey_bitcast(graph, ey_cast(graph, x, EY_U8), dtype);
  if (dtype == EY_BOOL) return ey_cast(graph, ey_bitcast(graph, x, EY_U8), dtype);
  return make_op(graph, EY_OP_bitcast, dtype, &x);
}

static void require_uniform(ey_graph_t *graph, ey_indices_t axes) {
  for (int i = 0; i < axes.count; i++)
    if (ey_extent(axes.at[i])->axes.count || ey_extent(axes.at[i])->has_values)
      ey_fail(graph, EY_INTERNAL, "a loop's length varies within one tensor");
}

ey_expr_t ey_reduce(ey_graph_t *graph, ey_op_t op, ey_indices_t axes, ey_expr_t body) {
  require_accepted(graph, op, body->dtype);
  require_uniform(graph, axes);
  ey_indices_t kept = {0};
  for (int i = 0; i < axes.count; i++) {
    ey_index_t extent = ey_extent(axes.at[i]);
    if (ey_is_int(extent, 0)) return ey_identity(graph, op, body->dtype);
    if (ey_is_int(extent, 1))
      body = ey_substitute_one(graph, body, axes.at[i], ey_int(graph, 0));
    else
      kept.at[kept.count++] = axes.at[i];
  }
  // A sum starts at +0 even if it has one term, or a -0 would tell a static size from a dynamic
  // one.
  if (!kept.count && axes.count && op == EY_OP_add)
    return ey_add(graph, body, ey_identity(graph, op, body->dtype));
  if (!kept.count) return body;
  ey_expr_t wide = ey_cast(graph, body, arithmetic_type(body->dtype));
  struct ey_expr reduce = {EY_EXPR_REDUCE,
                           op,
                           wide->dtype,
                           .operands = &wide,
                           .operand_count = 1,
                           .indices = kept.at,
                           .index_count = kept.count};
  return ey_cast(graph, intern(graph, reduce), body->dtype);
}

ey_expr_t ey_accumulator(ey_graph_t *graph, ey_dtype_t dtype) {
  return intern(graph, (struct ey_expr){EY_EXPR_ACCUMULATOR, .dtype = dtype,
                                        .bits = (uint64_t)graph->next_id});
}

ey_expr_t ey_pick(ey_graph_t *graph, ey_expr_t fold, int position) {
  return intern(
      graph, (struct ey_expr){EY_EXPR_PICK, .dtype = fold->operands[position]->dtype,
                              .bits = (uint64_t)position, .operands = &fold, .operand_count = 1});
}

void ey_fold(ey_graph_t *graph, ey_indices_t axes, int count, const ey_expr_t *accumulators,
             const ey_expr_t *initial, const ey_expr_t *next, ey_expr_t *results) {
  require_uniform(graph, axes);
  if (!axes.count) ey_append(graph, &axes, ey_axis(graph, ey_int(graph, 1)));
  ey_expr_t *operands = EY_NEW_ARRAY(graph->arena, ey_expr_t, 3 * count);
  for (int i = 0; i < count; i++) {
    require_same_type(graph, accumulators[i]->dtype, initial[i]->dtype);
    require_same_type(graph, accumulators[i]->dtype, next[i]->dtype);
    operands[i] = accumulators[i];
    operands[count + i] = initial[i];
    operands[2 * count + i] = next[i];
  }
  ey_expr_t fold =
      intern(graph, (struct ey_expr){EY_EXPR_FOLD, .operands = operands, .operand_count = 3 * count,
                                     .indices = axes.at, .index_count = axes.count});
  for (int i = 0; i < count; i++) results[i] = ey_pick(graph, fold, i);
}

static ey_expr_t op_like(ey_graph_t *graph, ey_expr_t model, const ey_expr_t *operands) {
  if (model->op == EY_OP_cast) return ey_cast(graph, operands[0], model->dtype);
  if (model->op == EY_OP_bitcast) return ey_bitcast(graph, operands[0], model->dtype);
  return make_op(graph, model->op, model->dtype, operands);
}

ey_expr_t ey_expr_like(ey_graph_t *graph, ey_expr_t model, ey_node_t *node,
                       const ey_expr_t *operands, const ey_index_t *indices) {
  struct ey_expr copy = {model->kind, model->op, model->dtype,         model->is_flat,
                         model->bits, node,      model->operand_count, model->index_count,
                         operands,    indices};
  switch (model->kind) {
    case EY_EXPR_INDEX: return ey_from_index(graph, indices[0]);
    case EY_EXPR_CONDITION: return ey_at_most(graph, ey_int(graph, 0), indices[0]);
    case EY_EXPR_LOAD:
    case EY_EXPR_STORE: return make_access(graph, copy);
    case EY_EXPR_OP: return op_like(graph, model, operands);
    default: return intern(graph, copy);
  }
}
