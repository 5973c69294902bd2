// StableHLO's operations that combine elements with a region: reductions, windows and scans.
#include "compiler/ops/reductions.h"
#include "compiler/graph/rewrite.h"
#include "compiler/import/mlir/dialects/dialects.h"

static const ey_op_t reducing_ops[] = {EY_OP_add, EY_OP_mul, EY_OP_min, EY_OP_max,
                                       EY_OP_and, EY_OP_or,  EY_OP_xor};

ey_numbers_t ey_mlir_load_all_if(ey_graph_t *graph, ey_mlir_values_t values, ey_indices_t position,
                                 ey_expr_t guard) {
  ey_numbers_t numbers = {0};
  for (int i = 0; i < values.count; i++) {
    ey_number_t number = ey_mlir_load(graph, values.items[i], position);
    if (guard) number.real = ey_guarded(graph, number.real, guard);
    if (guard && number.imaginary) number.imaginary = ey_guarded(graph, number.imaginary, guard);
    EY_PUSH(graph->arena, numbers, number);
  }
  return numbers;
}

ey_numbers_t ey_mlir_load_all(ey_graph_t *graph, ey_mlir_values_t values, ey_indices_t position) {
  return ey_mlir_load_all_if(graph, values, position, NULL);
}

ey_numbers_t ey_mlir_join(ey_graph_t *graph, ey_numbers_t first, ey_numbers_t second) {
  ey_numbers_t both = {0};
  EY_PUSH_ALL(graph->arena, both, first);
  EY_PUSH_ALL(graph->arena, both, second);
  return both;
}

ey_numbers_t ey_mlir_accumulators(ey_graph_t *graph, ey_numbers_t initial) {
  ey_numbers_t accumulators = {0};
  for (int i = 0; i < initial.count; i++) {
    ey_number_t accumulator = {ey_accumulator(graph, initial.items[i].real->dtype)};
    if (initial.items[i].imaginary)
      accumulator.imaginary = ey_accumulator(graph, accumulator.real->dtype);
    EY_PUSH(graph->arena, accumulators, accumulator);
  }
  return accumulators;
}

static ey_exprs_t parts_of(ey_graph_t *graph, ey_numbers_t numbers) {
  ey_exprs_t parts = {0};
  for (int i = 0; i < numbers.count; i++) {
    EY_PUSH(graph->arena, parts, numbers.items[i].real);
    if (numbers.items[i].imaginary) EY_PUSH(graph->arena, parts, numbers.items[i].imaginary);
  }
  return parts;
}

// If `next` is op(accumulator, term), gives op and the term, which is wide for a narrow float.
static ey_op_t match_step(ey_graph_t *graph, ey_expr_t accumulator, ey_expr_t next,
                          ey_expr_t *term) {
  if (ey_dtype_is_narrow_float(next->dtype) && ey_is_op(next, EY_OP_cast)) next = next->operands[0];
  for (size_t i = 0; i < EY_COUNT_OF(reducing_ops); i++)
    for (int side = 0; ey_is_op(next, reducing_ops[i]) && side < 2; side++)
      if (next->operands[side] == ey_widen(graph, accumulator)) {
        *term = next->operands[!side];
        return reducing_ops[i];
      }
  return EY_OP_COUNT;
}

// A product need not be rounded to a narrow float before it is summed, and is then a contraction.
static ey_expr_t without_rounding_of_product(ey_expr_t term) {
  if (!ey_is_op(term, EY_OP_cast)) return term;
  ey_expr_t narrow = term->operands[0];
  if (!ey_is_op(narrow, EY_OP_cast) || !ey_dtype_is_float(narrow->dtype) ||
      ey_dtype_bits(narrow->dtype) != 16)
    return term;
  ey_expr_t product = narrow->operands[0];
  return ey_is_op(product, EY_OP_mul) && product->dtype == term->dtype ? product : term;
}

// NULL unless the step is one that ey_reduce can take in any order.
static ey_expr_t try_reduce(ey_graph_t *graph, ey_indices_t axes, ey_expr_t accumulator,
                            ey_expr_t initial, ey_expr_t next) {
  ey_expr_t term;
  ey_op_t op = match_step(graph, accumulator, next, &term);
  if (op == EY_OP_COUNT || term->has_accumulator || next->dtype != initial->dtype) return NULL;
  if (op == EY_OP_add) term = without_rounding_of_product(term);
  ey_expr_t total = ey_reduce(graph, op, axes, term), start = ey_widen(graph, initial);
  if (start != ey_identity(graph, op, start->dtype)) total = ey_binary(graph, op, start, total);
  return ey_cast(graph, total, initial->dtype);
}

ey_numbers_t ey_mlir_fold(ey_graph_t *graph, ey_indices_t axes, ey_numbers_t accumulators,
                          ey_numbers_t initial, ey_numbers_t next) {
  ey_exprs_t running = parts_of(graph, accumulators), starts = parts_of(graph, initial);
  ey_exprs_t steps = parts_of(graph, next);
  ey_require_count(graph, steps.count, running.count, "results of the body");
  ey_expr_t *totals = EY_NEW_ARRAY(graph->arena, ey_expr_t, running.count);
  bool is_reduced = true;
  for (int i = 0; is_reduced && i < running.count; i++)
    is_reduced =
        (totals[i] = try_reduce(graph, axes, running.items[i], starts.items[i], steps.items[i]));
  if (!is_reduced)
    ey_fold(graph, axes, running.count, running.items, starts.items, steps.items, totals);
  ey_numbers_t results = {0};
  for (int i = 0; i < initial.count; i++) {
    ey_number_t result = {*totals++};
    if (initial.items[i].imaginary) result.imaginary = *totals++;
    EY_PUSH(graph->arena, results, result);
  }
  return results;
}

// The body may work in wider types than the operands have.
static ey_numbers_t promoted(ey_mlir_call_t *call, ey_numbers_t numbers) {
  const ey_mlir_region_t *body =
      call->operation->regions.count ? call->operation->regions.items[0] : NULL;
  numbers = ey_mlir_join(call->graph, numbers, (ey_numbers_t){0});
  for (int i = 0; body && i < EY_MIN(numbers.count, body->arguments.count); i++) {
    const ey_mlir_type_t *type = body->arguments.items[i]->type;
    if (type && !type->quantisation)
      numbers.items[i] = ey_number_as(call->graph, numbers.items[i],
                                      ey_mlir_dtype(call->graph, type), type->is_complex);
  }
  return numbers;
}

// Reduces `elements` over `axes` with the operation's region, for a result of this shape.
static ey_numbers_t reduce(ey_mlir_call_t *call, ey_indices_t shape, ey_indices_t axes,
                           ey_numbers_t initial, ey_numbers_t elements) {
  ey_graph_t *graph = call->graph;
  initial = promoted(call, initial);
  ey_numbers_t accumulators = ey_mlir_accumulators(graph, initial);
  ey_numbers_t next =
      ey_mlir_run_scalars(call, 0, ey_mlir_join(graph, accumulators, promoted(call, elements)));
  return ey_mlir_fold_body(call, ey_axes(graph, shape), axes, accumulators, initial, next);
}

ey_op_t ey_mlir_combiner(ey_mlir_call_t *call, ey_dtype_t dtype) {
  ey_graph_t *graph = call->graph;
  ey_number_t pair[2];
  for (int i = 0; i < 2; i++) pair[i] = ey_real(ey_accumulator(graph, dtype));
  ey_numbers_t next = ey_mlir_run_scalars(call, 0, (ey_numbers_t){pair, 2});
  if (ey_mlir_take_assertions(call).count) return EY_OP_COUNT;
  ey_expr_t term = NULL;
  ey_op_t op =
      next.count == 1 ? match_step(graph, pair[0].real, next.items[0].real, &term) : EY_OP_COUNT;
  return term == ey_widen(graph, pair[1].real) ? op : EY_OP_COUNT;
}

static void give_all(ey_mlir_call_t *call, ey_indices_t shape, ey_numbers_t bodies) {
  for (int i = 0; i < bodies.count; i++) ey_mlir_give_numbers(call, shape, bodies.items[i]);
}

ey_indices_t ey_mlir_common_shape(ey_graph_t *graph, ey_mlir_values_t values) {
  ey_indices_t shape = ey_mlir_shape(graph, values.items[0]);
  for (int i = 1; i < values.count; i++)
    ey_require_shape(graph, ey_mlir_as_tensor(graph, values.items[i])->parts[0], shape,
                     "an operand");
  return shape;
}

static void import_reduce(ey_graph_t *graph, ey_mlir_call_t *call) {
  int count = EY_MAX(call->operands.count / 2, 1);
  bool is_paired = call->operation->opens_with_bracket;  // (%x init: %a), (%y init: %b)
  ey_mlir_values_t inputs = {0}, initial = {0};
  for (int i = 0; i < count; i++) {
    EY_PUSH(graph->arena, inputs, ey_mlir_operand(call, is_paired ? 2 * i : i));
    EY_PUSH(graph->arena, initial, ey_mlir_operand(call, is_paired ? 2 * i + 1 : count + i));
  }
  ey_indices_t whole = ey_mlir_common_shape(graph, inputs);
  ey_axis_mask_t mask = ey_axis_mask(graph, ey_mlir_ints(call, "dimensions"), whole.count);
  ey_indices_t shape = ey_indices_pick(whole, ~mask), position = ey_axes(graph, shape);
  ey_indices_t axes = ey_new_axes(graph, ey_indices_pick(whole, mask));
  for (int axis = 0, taken = 0; axis < whole.count; axis++)
    if (ey_mask_has(mask, axis))
      position = ey_indices_insert(graph, position, axis, axes.at[taken++]);
  give_all(call, shape,
           reduce(call, shape, axes, ey_mlir_load_all(graph, initial, EY_NO_INDICES),
                  ey_mlir_load_all(graph, inputs, position)));
}

ey_mlir_value_t ey_mlir_reversed(ey_graph_t *graph, ey_mlir_value_t value, ey_axis_mask_t axes) {
  struct ey_mlir_value result = *ey_mlir_as_tensor(graph, value);
  for (int i = 0; i < 2 && result.parts[i]; i++)
    result.parts[i] = ey_reverse(graph, result.parts[i], axes);
  return ey_mlir_new_value(graph, result);
}

ey_mlir_values_t ey_mlir_scan(ey_mlir_call_t *call, ey_mlir_values_t values, int axis) {
  ey_graph_t *graph = call->graph;
  ey_indices_t shape = ey_mlir_common_shape(graph, values);
  ey_mlir_value_t first = ey_mlir_as_tensor(graph, values.items[0]);
  ey_op_t op = values.count == 1 && !first->parts[1]
                   ? ey_mlir_combiner(call, first->parts[0]->dtype)
                   : EY_OP_COUNT;
  if (op != EY_OP_COUNT) {
    ey_mlir_values_t results = {0};
    EY_PUSH(graph->arena, results,
            ey_mlir_of_parts(graph, ey_scan_along(graph, op, first->parts[0], axis), NULL));
    return results;
  }
  ey_mlir_values_t states = ey_mlir_states(graph, values);
  ey_indices_t rows = ey_new_axes(graph, ey_indices_pick(shape, ~ey_axis_bit(axis)));
  ey_index_t step =
      ey_axis(graph, ey_index_positive_part(graph, ey_index_offset(graph, shape.at[axis], -1)));
  ey_indices_t previous = ey_indices_insert(graph, rows, axis, step);
  ey_indices_t current = ey_indices_with(previous, axis, ey_index_offset(graph, step, 1));
  ey_numbers_t arguments = ey_mlir_join(graph, ey_mlir_load_all(graph, states, previous),
                                        ey_mlir_load_all(graph, states, current));
  return ey_mlir_update_by_body(call, states, rows, EY_INDICES(step), current, arguments, 0, NULL);
}

// The one axis along which each window reaches an end of the tensor, or -1.
static int running_axis(ey_graph_t *graph, const ey_window_t *window, ey_indices_t shape,
                        ey_indices_t spacing) {
  int found = -1;
  for (int i = 0; i < window->count; i++) {
    const ey_window_axis_t *axis = &window->at[i];
    bool is_unpadded[] = {ey_is_int(axis->before, 0), ey_is_int(axis->after, 0)};
    if (axis->stride != 1 || axis->dilation != 1 || !ey_is_int(spacing.at[i], 1)) return -1;
    if (ey_is_int(axis->size, 1) && is_unpadded[0] && is_unpadded[1]) continue;
    ey_index_t reach = ey_index_offset(graph, ey_index_add(graph, axis->before, axis->after), 1);
    if (found >= 0 || axis->size != shape.at[i] || reach != axis->size ||
        is_unpadded[0] == is_unpadded[1])
      return -1;
    found = i;
  }
  return found;
}

// Whether the initial value is known to be the body's identity, so that padding changes nothing.
static bool starts_at_identity(ey_mlir_call_t *call, ey_mlir_value_t initial) {
  ey_graph_t *graph = call->graph;
  ey_number_t start = ey_mlir_only(graph, ey_mlir_unhidden(graph, initial));
  if (start.real->kind != EY_EXPR_CONSTANT ||
      promoted(call, (ey_numbers_t){&start, 1}).items->real != start.real)
    return false;
  ey_numbers_t twice = ey_mlir_run_scalars(call, 0, EY_NUMBERS(start, start));
  if (ey_mlir_take_assertions(call).count || twice.count != 1 || twice.items->real != start.real ||
      twice.items->imaginary != start.imaginary)
    return false;
  ey_op_t op = start.imaginary ? EY_OP_COUNT : ey_mlir_combiner(call, start.real->dtype);
  if (op != EY_OP_COUNT) return start.real == ey_identity(graph, op, start.real->dtype);
  // The log-sum-exp of JAX starts from minus infinity, which that body never gives back.
  return !start.imaginary && start.real == ey_identity(graph, EY_OP_max, start.real->dtype);
}

static ey_mlir_value_t padded(ey_graph_t *graph, ey_mlir_value_t value, ey_number_t fill,
                              const ey_window_t *window, ey_indices_t spacing) {
  struct ey_mlir_value result = *ey_mlir_as_tensor(graph, value);
  for (int i = 0; i < 2 && result.parts[i]; i++) {
    ey_expr_t part = i ? fill.imaginary : fill.real;
    for (int axis = 0; axis < spacing.count; axis++)
      result.parts[i] = ey_dilate(graph, result.parts[i], axis, spacing.at[axis], part);
    result.parts[i] = ey_pad_for_window(graph, result.parts[i], window, part);
  }
  return ey_mlir_new_value(graph, result);
}

void ey_mlir_reduce_windows(ey_mlir_call_t *call, int count, const ey_window_t *window,
                            ey_indices_t spacing) {
  ey_graph_t *graph = call->graph;
  ey_mlir_values_t inputs = ey_mlir_operand_range(call, 0, count),
                   initial = ey_mlir_operand_range(call, count, count);
  int axis = running_axis(graph, window, ey_mlir_common_shape(graph, inputs), spacing);
  if (axis >= 0 && count == 1 && starts_at_identity(call, initial.items[0])) {
    ey_axis_mask_t backwards = ey_is_int(window->at[axis].before, 0) ? ey_axis_bit(axis) : 0;
    ey_mlir_value_t x = ey_mlir_reversed(graph, inputs.items[0], backwards);
    x = ey_mlir_scan(call, (ey_mlir_values_t){&x, 1}, axis).items[0];
    ey_mlir_give_value(call, ey_mlir_reversed(graph, x, backwards));
    return;
  }
  ey_numbers_t starts = ey_mlir_load_all(graph, initial, EY_NO_INDICES);
  for (int i = 0; i < count; i++)
    inputs.items[i] = padded(graph, inputs.items[i], starts.items[i], window, spacing);
  ey_window_t unpadded = *window;
  for (int i = 0; i < window->count; i++)
    unpadded.at[i].before = unpadded.at[i].after = ey_int(graph, 0);
  ey_sliding_t sliding = ey_slide(graph, ey_mlir_shape(graph, inputs.items[0]), &unpadded);
  give_all(call, sliding.shape,
           reduce(call, sliding.shape, sliding.offsets, starts,
                  ey_mlir_load_all(graph, inputs, sliding.position)));
}

ey_window_t ey_mlir_window(ey_mlir_call_t *call, ey_indices_t sizes, const char *strides,
                           const char *dilations, const char *padding) {
  ey_graph_t *graph = call->graph;
  ey_window_t window = ey_window_of(graph, sizes);
  ey_ints_t steps = ey_mlir_ints_for(call, strides, sizes.count, 1, 1);
  ey_ints_t gaps = ey_mlir_ints_for(call, dilations, sizes.count, 1, 1);
  ey_ints_t edges = ey_mlir_ints_for(call, padding, 2 * sizes.count, 0, -EY_MAX_SIZE);
  for (int i = 0; i < sizes.count; i++)
    window.at[i] = (ey_window_axis_t){sizes.at[i], ey_int(graph, edges.at[2 * i]),
                                      ey_int(graph, edges.at[2 * i + 1]), steps.at[i], gaps.at[i]};
  return window;
}

static ey_indices_t positive_sizes(ey_mlir_call_t *call, const char *keys, int rank) {
  return ey_static_shape(call->graph, ey_mlir_ints_for(call, keys, rank, 1, 1).at, rank);
}

static ey_window_t read_window(ey_mlir_call_t *call, int rank) {
  return ey_mlir_window(call, positive_sizes(call, "window_dimensions", rank), "window_strides",
                        "window_dilations", "padding");
}

static void import_reduce_window(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  int rank = ey_mlir_operand_shape(call, 0).count;
  ey_window_t window = read_window(call, rank);
  ey_mlir_reduce_windows(call, EY_MAX(call->operands.count / 2, 1), &window,
                         positive_sizes(call, "base_dilations", rank));
}

static ey_indices_t unpadded_position(ey_graph_t *graph, const ey_window_t *window, ey_indices_t at,
                                      ey_indices_t offsets) {
  for (int i = 0; i < window->count; i++) {
    ey_index_t start = ey_index_sub(graph, ey_index_scale(graph, at.at[i], window->at[i].stride),
                                    window->at[i].before);
    at.at[i] = ey_index_add(graph, start, offsets.at[i]);
  }
  return at;
}

// For each window, the row-major offset in it of the element chosen, or -1 if it is all padding.
static ey_node_t *select_in_windows(ey_mlir_call_t *call, ey_node_t *x, const ey_window_t *window,
                                    ey_indices_t sizes) {
  ey_graph_t *graph = call->graph;
  ey_sliding_t sliding = ey_slide(graph, x->shape, window);
  ey_indices_t position =
      unpadded_position(graph, window, ey_axes(graph, sliding.shape), sliding.offsets);
  ey_expr_t is_inside = ey_in_bounds(graph, position, x->shape),
            element = ey_load_if(graph, x, position, is_inside);
  ey_numbers_t initial = EY_NUMBERS({ey_bits(graph, x->dtype, 0)}, {ey_integer(graph, EY_I32, -1)});
  ey_numbers_t running = ey_mlir_accumulators(graph, initial);
  ey_expr_t best = running.items[0].real, place = running.items[1].real;
  ey_expr_t keeps = ey_mlir_run_predicate(call, 0, EY_NUMBERS({best}, {element}));
  ey_expr_t is_first = ey_is_negative(graph, place);
  ey_mlir_guard_assertions(call, ey_and(graph, is_inside, ey_not(graph, is_first)));
  ey_expr_t takes = ey_and(graph, is_inside, ey_or(graph, is_first, ey_not(graph, keeps)));
  ey_expr_t offset = ey_index_as(graph, ey_ravel(graph, sliding.offsets, sizes), EY_I32);
  ey_number_t next[] = {{ey_select(graph, takes, element, best)},
                        {ey_select(graph, takes, offset, place)}};
  ey_numbers_t results = ey_mlir_fold_body(call, ey_axes(graph, sliding.shape), sliding.offsets,
                                           running, initial, (ey_numbers_t){next, 2});
  return ey_compute(graph, sliding.shape, results.items[1].real);
}

static void import_select_and_scatter(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *x = ey_mlir_tensor(call, 0), *source = ey_mlir_tensor(call, 1);
  ey_window_t window = read_window(call, ey_rank_of(x));
  ey_indices_t sizes = positive_sizes(call, "window_dimensions", ey_rank_of(x));
  ey_node_t *chosen = select_in_windows(call, x, &window, sizes);
  ey_require_shape(graph, source, chosen->shape, "the source");

  ey_indices_t axes = ey_new_axes(graph, chosen->shape);
  ey_expr_t offset = ey_load(graph, chosen, axes),
            is_chosen = ey_not(graph, ey_is_negative(graph, offset));
  ey_index_t flat = ey_mlir_position(graph, offset, ey_product(graph, sizes));
  ey_indices_t position = unpadded_position(graph, &window, axes, ey_unravel(graph, flat, sizes));
  ey_mlir_value_t filled = ey_mlir_compute(graph, x->shape, ey_real(ey_mlir_scalar(call, 2)));
  ey_mlir_values_t states = ey_mlir_states(graph, (ey_mlir_values_t){&filled, 1});
  ey_numbers_t pair =
      EY_NUMBERS({ey_load_if(graph, states.items[0]->parts[0], position, is_chosen)},
                 {ey_load(graph, source, axes)});

  ey_axis_mask_t apart = 0;
  for (int i = 0; i < window.count; i++)
    if (sizes.at[i]->constant <= window.at[i].stride) apart |= ey_axis_bit(i);
  call->results =
      ey_mlir_update_by_body(call, states, ey_indices_pick(axes, apart),
                             ey_indices_pick(axes, ~apart), position, pair, 1, is_chosen);
}

static void import_map(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_mlir_operand(call, 0);
  ey_indices_t shape = ey_mlir_common_shape(graph, call->operands);
  give_all(
      call, shape,
      ey_mlir_run_scalars(call, 0, ey_mlir_load_all(graph, call->operands, ey_axes(graph, shape))));
  ey_mlir_check_body(call, ey_axes(graph, shape));
}

static ey_node_t *normalise(ey_mlir_call_t *call, ey_node_t *mean, ey_node_t *variance, int axis) {
  ey_graph_t *graph = call->graph;
  ey_node_t *x = ey_mlir_tensor(call, 0),
            *lists[] = {ey_mlir_tensor(call, 1), ey_mlir_tensor(call, 2), mean, variance};
  ey_expr_t parts[4];
  for (int i = 0; i < 4; i++) {
    ey_require_shape(graph, lists[i], EY_INDICES(x->shape.at[axis]), "a list of features");
    parts[i] =
        ey_widen(graph, ey_load(graph, lists[i], EY_INDICES(ey_axes(graph, x->shape).at[axis])));
  }
  ey_expr_t deviation =
      ey_unary(graph, EY_OP_sqrt, ey_plus(graph, parts[3], ey_mlir_float(call, "epsilon", 0)));
  ey_expr_t standard =
      ey_div(graph, ey_sub(graph, ey_widen(graph, ey_each(graph, x)), parts[2]), deviation);
  return ey_compute(
      graph, x->shape,
      ey_cast(graph, ey_add(graph, ey_mul(graph, standard, parts[0]), parts[1]), x->dtype));
}

static void import_batch_norm(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *x = ey_mlir_tensor(call, 0);
  int axis = ey_mlir_axis(call, "feature_index", ey_rank_of(x));
  if (!call->rule->variant) {
    ey_mlir_give(call, normalise(call, ey_mlir_tensor(call, 3), ey_mlir_tensor(call, 4), axis));
    return;
  }
  ey_axis_mask_t others = ey_axis_range(0, ey_rank_of(x)) & ~ey_axis_bit(axis);
  ey_normalised_t moments = ey_standardise(graph, x, others, 0);
  ey_node_t *mean = ey_squeeze(graph, moments.mean, others),
            *variance = ey_squeeze(graph, moments.variance, others);
  ey_mlir_give(call, normalise(call, mean, variance, axis));
  ey_mlir_give(call, ey_convert(graph, mean, x->dtype));
  ey_mlir_give(call, ey_convert(graph, variance, x->dtype));
}

const ey_mlir_rule_t ey_mlir_reductions_rules[] = {
    {"stablehlo.reduce", import_reduce},
    {"stablehlo.reduce_window", import_reduce_window},
    {"stablehlo.select_and_scatter", import_select_and_scatter},
    {"stablehlo.map", import_map},
    {"stablehlo.batch_norm_inference", import_batch_norm, 0, false},
    {"stablehlo.batch_norm_training", import_batch_norm, 0, true},
    {0},
};
