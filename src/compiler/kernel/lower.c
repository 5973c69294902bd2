#include "compiler/kernel/lower.h"

#define SCRATCH_ALIGNMENT 64

ey_lowering_t ey_lowering_create(ey_graph_t *graph, int lanes) {
  return (ey_lowering_t){.graph = graph,
                         .kernel = ey_kernel_create(graph, lanes),
                         .lane = ey_axis(graph, ey_int(graph, lanes)),
                         .values = {graph->arena},
                         .maxima = {graph->arena}};
}

void ey_lower_bind(ey_lowering_t *lowering, const void *key, ey_value_t *value) {
  ey_map_put(&lowering->values, key, value);
}

ey_value_t *ey_lower_lookup(const ey_lowering_t *lowering, const void *key) {
  ey_value_t *value = ey_map_get(&lowering->values, key);
  return value && !value->scope->is_closed ? value : NULL;
}

ey_index_t ey_lower_workgroup(ey_lowering_t *lowering, ey_index_t count) {
  lowering->kernel->workgroups = count;
  if (count->high <= 1) return ey_int(lowering->graph, 0);
  ey_index_t workgroup = ey_axis(lowering->graph, count);
  ey_lower_bind(lowering, workgroup,
                ey_k_emit(lowering->kernel, (ey_value_t){EY_K_WORKGROUP, .dtype = EY_I64}));
  return workgroup;
}

ey_indices_t ey_lower_grid(ey_lowering_t *lowering, ey_indices_t counts) {
  return ey_lower_coordinates(
      lowering, ey_lower_workgroup(lowering, ey_product(lowering->graph, counts)), counts);
}

ey_indices_t ey_lower_coordinates(ey_lowering_t *lowering, ey_index_t workgroup,
                                  ey_indices_t counts) {
  ey_graph_t *graph = lowering->graph;
  ey_indices_t position = ey_unravel(graph, workgroup, counts);
  // Axes of their own keep the divisions out of every index that uses them.
  for (int i = 0; i < counts.count; i++) {
    if (ey_is_static(position.at[i])) continue;
    ey_value_t *value = ey_lower_index(lowering, position.at[i]);
    position.at[i] = ey_axis(graph, counts.at[i]);
    ey_lower_bind(lowering, position.at[i], value);
  }
  return position;
}

ey_index_t ey_lower_loop(ey_lowering_t *lowering, ey_index_t count) {
  if (ey_is_int(count, 1)) return ey_int(lowering->graph, 0);
  ey_index_t counter = ey_axis(lowering->graph, count);
  ey_lower_bind(lowering, counter, ey_k_loop(lowering->kernel, ey_lower_index(lowering, count)));
  return counter;
}

void ey_lower_end_loop(ey_lowering_t *lowering, ey_index_t counter) {
  if (!ey_is_static(counter)) ey_k_end(lowering->kernel);
}

void ey_lower_if(ey_lowering_t *lowering, ey_expr_t condition) {
  if (!ey_is_bits(condition, true)) ey_k_if(lowering->kernel, ey_lower(lowering, condition));
}

void ey_lower_end_if(ey_lowering_t *lowering, ey_expr_t condition) {
  if (!ey_is_bits(condition, true)) ey_k_end(lowering->kernel);
}

ey_index_t ey_lower_as_symbol(ey_lowering_t *lowering, ey_index_t size) {
  if (ey_is_static(size)) return size;
  ey_index_t symbol = ey_symbol(lowering->graph, "", 0, size->high);
  ey_lower_bind(lowering, symbol, ey_lower_index(lowering, size));
  return symbol;
}

ey_node_t *ey_lower_scratch(ey_lowering_t *lowering, ey_dtype_t dtype, ey_indices_t shape) {
  ey_graph_t *graph = lowering->graph;
  ey_kernel_t *kernel = lowering->kernel;
  ey_node_t *node = ey_node_add(graph, &(ey_node_t){EY_NODE_STATE, .dtype = dtype, .shape = shape});
  ey_value_t *offset = ey_lower_index(lowering, kernel->scratch_bytes);
  ey_lower_bind(
      lowering, node,
      ey_k_emit(kernel, (ey_value_t){EY_K_SCRATCH, .dtype = dtype, .operands = {offset}}));
  ey_index_t lines =
      ey_index_ceil_div(graph, ey_byte_size(graph, node), ey_int(graph, SCRATCH_ALIGNMENT));
  kernel->scratch_bytes =
      ey_index_add(graph, kernel->scratch_bytes, ey_index_scale(graph, lines, SCRATCH_ALIGNMENT));
  return node;
}

static bool is_fusable_product(const ey_lowering_t *lowering, ey_expr_t x) {
  return lowering->has_fma && ey_is_op(x, EY_OP_mul) && x->dtype == EY_F32;
}

static ey_value_t *in_memory(ey_lowering_t *lowering, ey_expr_t load) {
  return ey_k_emit(lowering->kernel,
                   (ey_value_t){EY_K_SPLAT, .dtype = load->dtype, .is_vector = true, .bits = true,
                                .operands = {ey_lower(lowering, load)}});
}

static ey_value_t *tile_step(ey_lowering_t *lowering, ey_op_t op, ey_value_t *x, ey_value_t *y,
                             ey_value_t *accumulator) {
  return ey_k_emit(lowering->kernel, (ey_value_t){EY_K_FMA, op, accumulator->dtype, .bits = true,
                                                  .operands = {x, y, accumulator}});
}

// The low nibbles and then the high ones, as bytes.
static ey_value_t *sum_nibbles(ey_lowering_t *lowering, ey_value_t *accumulator, ey_expr_t dot) {
  ey_graph_t *graph = lowering->graph;
  ey_op_t op = lowering->cpu->has_only_signed_dots ? EY_OP_dot4_signed : EY_OP_dot4;
  for (int half = 0; half < 2; half++) {
    ey_expr_t nibbles = dot->operands[0], data = dot->operands[1 + half];
    if (half) nibbles = ey_binary(graph, EY_OP_shr, nibbles, ey_integer(graph, EY_I32, 4));
    ey_value_t *bytes =
        ey_lower(lowering, ey_and(graph, nibbles, ey_bits(graph, EY_I32, 0x0F0F0F0F)));
    bool is_broadcast = bytes->is_vector && data->kind == EY_EXPR_LOAD && !ey_guard_of(data) &&
                        !ey_expr_uses(data, lowering->lane);
    accumulator =
        tile_step(lowering, op, bytes,
                  is_broadcast ? in_memory(lowering, data) : ey_lower(lowering, data), accumulator);
  }
  return accumulator;
}

// A product may have been simplified since its sum began, as when a constant factor is known.
static ey_value_t *split_step(ey_lowering_t *lowering, ey_value_t *accumulator, ey_expr_t term) {
  ey_expr_t alone[] = {term, ey_float(lowering->graph, term->dtype, 1)};
  const ey_expr_t *factors = ey_is_op(term, EY_OP_mul) ? term->operands : alone;
  ey_value_t model = {EY_K_FMA, .dtype = term->dtype, .is_split = true};
  for (int i = 0; i < 2; i++)
    model.operands[i] = ey_k_split(lowering->kernel, ey_lower(lowering, factors[i]));
  model.operands[2] = accumulator;
  return ey_k_emit(lowering->kernel, model);
}

static bool is_widened_half(ey_expr_t x) {
  return ey_is_op(x, EY_OP_cast) && x->operands[0]->dtype == EY_F16;
}

// Whether a tile's step can multiply its two f16 factors without widening them first.
static bool multiplies_halves(const ey_lowering_t *lowering, ey_expr_t product) {
  return lowering->is_in_tile && lowering->cpu->has_half_products &&
         ey_expr_uses(product, lowering->lane) && is_widened_half(product->operands[0]) &&
         is_widened_half(product->operands[1]);
}

static ey_value_t *lower_factor(ey_lowering_t *lowering, ey_expr_t factor, bool stays_f16) {
  return stays_f16 ? ey_k_split(lowering->kernel, ey_lower(lowering, factor->operands[0]))
                   : ey_lower(lowering, factor);
}

ey_value_t *ey_lower_sum(ey_lowering_t *lowering, ey_value_t *accumulator, ey_expr_t x) {
  if (accumulator->is_split) return split_step(lowering, accumulator, x);
  bool is_dot = lowering->is_in_tile && x->kind == EY_EXPR_OP && ey_op_is_dot(x->op);
  if (is_dot && x->op == EY_OP_dot8 && lowering->cpu->has_byte_dots)
    return sum_nibbles(lowering, accumulator, x);
  if (is_dot && x->op != EY_OP_dot8) {
    ey_value_t *first = ey_lower(lowering, x->operands[0]);
    return tile_step(lowering, x->op, first, ey_lower(lowering, x->operands[1]), accumulator);
  }
  if (!is_fusable_product(lowering, x))
    return ey_k_binary(lowering->kernel, EY_OP_add, accumulator, ey_lower(lowering, x));
  bool is_narrow = multiplies_halves(lowering, x);
  ey_value_t *left = lower_factor(lowering, x->operands[0], is_narrow);
  ey_value_t *right = lower_factor(lowering, x->operands[1], is_narrow);
  return ey_k_emit(lowering->kernel,
                   (ey_value_t){EY_K_FMA, .dtype = x->dtype, .bits = lowering->is_in_tile,
                                .operands = {left, right, accumulator}});
}

// "0 <= x and x < size" as one unsigned comparison, or NULL if `expr` is no such test of a scalar.
static ey_value_t *lower_range_test(ey_lowering_t *lowering, ey_expr_t expr) {
  ey_graph_t *graph = lowering->graph;
  ey_kernel_t *kernel = lowering->kernel;
  if (!lowering->cpu || expr->op != EY_OP_and || expr->operands[0]->kind != EY_EXPR_CONDITION ||
      expr->operands[1]->kind != EY_EXPR_CONDITION || ey_expr_uses(expr, lowering->lane))
    return NULL;
  ey_index_t x = expr->operands[0]->indices[0];
  ey_index_t size =
      ey_index_offset(graph, ey_index_add(graph, x, expr->operands[1]->indices[0]), 1);
  if (size->axes.count || x->has_values || size->has_values || size->low < 0) return NULL;
  ey_value_t *position = ey_k_cast(kernel, ey_lower_index(lowering, x), EY_U64);
  return ey_k_binary(kernel, EY_OP_lt, position,
                     ey_k_cast(kernel, ey_lower_index(lowering, size), EY_U64));
}

static ey_value_t *lower_op(ey_lowering_t *lowering, ey_expr_t expr) {
  ey_value_t *test = lower_range_test(lowering, expr);
  if (test) return test;
  ey_value_t *exponential = ey_lower_short_exp(lowering, expr);
  if (exponential) return exponential;
  if (expr->op == EY_OP_add && lowering->fuses_all_products)
    return ey_lower_sum(lowering, ey_lower(lowering, expr->operands[0]), expr->operands[1]);
  if (expr->op == EY_OP_cast && expr->dtype == EY_I32 && expr->operands[0]->kind == EY_EXPR_INDEX)
    return ey_lower_index_as_i32(lowering, expr->operands[0]->indices[0]);
  ey_value_t model = {EY_K_OP, expr->op, expr->dtype};
  for (int i = 0; i < expr->operand_count; i++)
    model.operands[i] = ey_lower(lowering, expr->operands[i]);
  return ey_k_emit(lowering->kernel, model);
}

static ey_value_t *lower_new(ey_lowering_t *lowering, ey_expr_t expr) {
  switch (expr->kind) {
    case EY_EXPR_CONSTANT: return ey_k_constant(lowering->kernel, expr->dtype, expr->bits);
    case EY_EXPR_INDEX: return ey_lower_index(lowering, expr->indices[0]);
    case EY_EXPR_CONDITION: return ey_lower_condition(lowering, expr->indices[0]);
    case EY_EXPR_LOAD: return ey_lower_load(lowering, expr);
    case EY_EXPR_OP: return lower_op(lowering, expr);
    case EY_EXPR_REDUCE:
    case EY_EXPR_PICK: ey_lower_loops(lowering, &expr, 1); return ey_lower_lookup(lowering, expr);
    default: ey_fail(lowering->graph, EY_INTERNAL, "an accumulator is used outside its fold");
  }
}

ey_value_t *ey_lower(ey_lowering_t *lowering, ey_expr_t expr) {
  ey_value_t *value = ey_lower_lookup(lowering, expr);
  if (!value) ey_lower_bind(lowering, expr, value = lower_new(lowering, expr));
  return value;
}

static bool is_invariant(const ey_lowering_t *lowering, ey_expr_t load, const ey_expr_t *stores,
                         int count) {
  if (load->kind != EY_EXPR_LOAD || load->has_loop || load->has_accumulator) return false;
  for (int i = 0; i < load->axes.count; i++)
    if (load->axes.items[i] == lowering->lane || !ey_lower_lookup(lowering, load->axes.items[i]))
      return false;
  ey_exprs_t reads = ey_parts_of_kind(lowering->graph, load, EY_EXPR_LOAD);
  for (int i = 0; i < reads.count; i++)
    for (int j = 0; j < count; j++)
      if (reads.items[i]->node == stores[j]->node) return false;
  return true;
}

void ey_lower_invariant_loads(ey_lowering_t *lowering, const ey_expr_t *stores, int count) {
  ey_exprs_t parts = ey_expr_parts(lowering->graph, stores, count);
  for (int i = 0; i < parts.count; i++)
    if (is_invariant(lowering, parts.items[i], stores, count)) ey_lower(lowering, parts.items[i]);
}

static ey_value_t prepare_store(ey_lowering_t *lowering, ey_expr_t store) {
  ey_value_t *value = ey_lower(lowering, store->operands[0]);
  ey_value_t model = ey_lower_access(lowering, store);
  model.operands[4] = model.is_vector ? ey_k_splat(lowering->kernel, value) : value;
  return model;
}

static bool never_happens(ey_expr_t store) {
  return ey_guard_of(store) && ey_is_bits(ey_guard_of(store), false);
}

void ey_lower_stores(ey_lowering_t *lowering, const ey_expr_t *stores, int count,
                     bool all_at_once) {
  ey_lower_loops(lowering, stores, count);
  ey_value_t *waiting = EY_NEW_ARRAY(lowering->graph->arena, ey_value_t, all_at_once ? count : 0);
  int waiting_count = 0;
  for (int i = 0; i < count; i++) {
    if (never_happens(stores[i])) continue;
    ey_value_t model = prepare_store(lowering, stores[i]);
    if (all_at_once)
      waiting[waiting_count++] = model;
    else
      ey_k_emit(lowering->kernel, model);
  }
  for (int i = 0; i < waiting_count; i++) ey_k_emit(lowering->kernel, waiting[i]);
}

typedef struct {
  ey_index_t axis;
  ey_expr_t guard;
} mask_t;

static ey_expr_t mask_access(ey_rewriter_t *rewriter, ey_expr_t expr) {
  ey_graph_t *graph = rewriter->graph;
  const mask_t *mask = rewriter->context;
  if (!expr->node) return expr;
  if (expr->kind == EY_EXPR_LOAD &&
      (!ey_expr_uses(expr, mask->axis) ||
       ey_is_bits(ey_within(graph, expr->indices[0], ey_product(graph, expr->node->shape)), true)))
    return expr;
  return ey_with_guard(graph, expr, mask->guard);
}

ey_expr_t ey_mask_accesses(ey_graph_t *graph, ey_expr_t flat, ey_index_t axis, ey_expr_t guard) {
  if (ey_is_bits(guard, true)) return flat;
  ey_rewriter_t rewriter = ey_rewriter(graph, &(mask_t){axis, guard});
  rewriter.after = mask_access;
  return ey_rewrite(&rewriter, flat);
}
