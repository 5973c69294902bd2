// Values: tensors in one or two parts, scalars and tuples.
#include "compiler/import/mlir/importer.h"

ey_mlir_value_t ey_mlir_new_value(ey_graph_t *graph, struct ey_mlir_value value) {
  return EY_COPY(graph->arena, &value);
}

ey_mlir_value_t ey_mlir_of_parts(ey_graph_t *graph, ey_node_t *real, ey_node_t *imaginary) {
  return ey_mlir_new_value(graph, (struct ey_mlir_value){{real, imaginary}});
}

ey_mlir_value_t ey_mlir_of_number(ey_graph_t *graph, ey_number_t number) {
  return ey_mlir_new_value(graph, (struct ey_mlir_value){.scalar = number});
}

ey_mlir_value_t ey_mlir_compute(ey_graph_t *graph, ey_indices_t shape, ey_number_t body) {
  ey_complex_t parts = ey_compute_complex(graph, shape, body);
  return ey_mlir_of_parts(graph, parts.real, parts.imaginary);
}

static bool varies(ey_expr_t part) { return part && (part->axes.count || part->has_accumulator); }

ey_mlir_value_t ey_mlir_as_tensor(ey_graph_t *graph, ey_mlir_value_t value) {
  if (value->parts[0]) return value;
  if (!value->scalar.real)
    ey_fail(graph, EY_INVALID_ARGUMENT, "a tuple, token or pointer stands where a tensor must");
  if (varies(value->scalar.real) || varies(value->scalar.imaginary))
    ey_fail(graph, EY_UNIMPLEMENTED,
            "only elementwise operations can use the arguments of a scalar body");
  return ey_mlir_compute(graph, EY_NO_INDICES, value->scalar);
}

ey_indices_t ey_mlir_shape(ey_graph_t *graph, ey_mlir_value_t value) {
  return value->scalar.real ? EY_NO_INDICES : ey_mlir_as_tensor(graph, value)->parts[0]->shape;
}

ey_number_t ey_mlir_load(ey_graph_t *graph, ey_mlir_value_t value, ey_indices_t position) {
  ey_require_count(graph, position.count, ey_mlir_shape(graph, value).count, "indices");
  if (value->scalar.real) return value->scalar;
  ey_expr_t real = ey_load(graph, value->parts[0], position);
  return (ey_number_t){real, value->parts[1] ? ey_load(graph, value->parts[1], position) : NULL};
}

ey_number_t ey_mlir_only(ey_graph_t *graph, ey_mlir_value_t value) {
  if (value->scalar.real) return value->scalar;
  ey_expr_t real = ey_only_element(graph, ey_mlir_as_tensor(graph, value)->parts[0]);
  return (ey_number_t){real, value->parts[1] ? ey_only_element(graph, value->parts[1]) : NULL};
}

ey_mlir_value_t ey_mlir_unhidden(ey_graph_t *graph, ey_mlir_value_t value) {
  struct ey_mlir_value plain = *value;
  for (int i = 0; i < 2; i++)
    if (plain.parts[i] && plain.parts[i]->kind == EY_NODE_BARRIER)
      plain.parts[i] = plain.parts[i]->inputs.items[0];
  return ey_mlir_new_value(graph, plain);
}

ey_mlir_value_t ey_mlir_hidden(ey_graph_t *graph, ey_mlir_value_t value) {
  if (!value->parts[0] && !value->scalar.real) return value;
  struct ey_mlir_value hidden = *ey_mlir_as_tensor(graph, value);
  for (int i = 0; i < 2 && hidden.parts[i]; i++)
    hidden.parts[i] = ey_barrier(graph, hidden.parts[i]);
  return ey_mlir_new_value(graph, hidden);
}

static void check_elements(ey_graph_t *graph, ey_dtype_t dtype, bool is_complex,
                           const ey_mlir_type_t *type) {
  if (dtype != ey_mlir_dtype(graph, type) || is_complex != type->is_complex)
    ey_fail(graph, EY_INVALID_ARGUMENT, "the elements are %s%s, but are declared as %s%s",
            is_complex ? "complex " : "", ey_dtype_name(dtype), type->is_complex ? "complex " : "",
            ey_dtype_name(type->dtype));
}

ey_mlir_value_t ey_mlir_conform(ey_graph_t *graph, ey_mlir_value_t value,
                                const ey_mlir_type_t *type) {
  if (!type || type->kind == EY_MLIR_OTHER_TYPE) return value;
  ey_indices_t shape = ey_mlir_shape(graph, value), declared = shape;
  if (value->scalar.real)
    check_elements(graph, value->scalar.real->dtype, value->scalar.imaginary, type);
  else
    check_elements(graph, value->parts[0]->dtype, value->parts[1], type);
  if (type->rank >= 0 && type->rank != shape.count)
    ey_fail(graph, EY_INVALID_ARGUMENT, "a value of shape %s is declared with %d dimensions",
            ey_shape_text(graph, shape), type->rank);
  for (int i = 0; i < type->rank; i++) {
    if (type->sizes[i] == EY_MLIR_DYNAMIC) continue;
    declared.at[i] = ey_int(graph, type->sizes[i]);
    ey_require_equal(graph, shape.at[i], declared.at[i], "a size is not the one declared");
  }
  if (!ey_same_indices(shape, declared))
    value = ey_mlir_compute(graph, declared, ey_mlir_load(graph, value, ey_axes(graph, declared)));
  if (value->quantisation == type->quantisation) return value;
  struct ey_mlir_value typed = *value;
  typed.quantisation = type->quantisation;
  return ey_mlir_new_value(graph, typed);
}

void ey_mlir_flatten(ey_graph_t *graph, ey_mlir_values_t values, ey_nodes_t *nodes) {
  for (int i = 0; i < values.count; i++) {
    ey_mlir_value_t value = values.items[i];
    if (value->scalar.real || value->address) value = ey_mlir_as_tensor(graph, value);
    for (int j = 0; j < 2 && value->parts[j]; j++) EY_PUSH(graph->arena, *nodes, value->parts[j]);
    ey_mlir_flatten(graph, value->elements, nodes);
  }
}

ey_mlir_values_t ey_mlir_unflatten(ey_graph_t *graph, ey_mlir_values_t models, ey_node_t ***nodes) {
  ey_mlir_values_t values = {0};
  for (int i = 0; i < models.count; i++) {
    ey_mlir_value_t model = models.items[i];
    struct ey_mlir_value value = {.quantisation = model->quantisation};
    if (model->parts[0] || model->scalar.real) value.parts[0] = *(*nodes)++;
    if (model->parts[1] || model->scalar.imaginary) value.parts[1] = *(*nodes)++;
    value.elements = ey_mlir_unflatten(graph, model->elements, nodes);
    EY_PUSH(graph->arena, values, ey_mlir_new_value(graph, value));
  }
  return values;
}

ey_node_t *ey_mlir_interleave(ey_graph_t *graph, ey_mlir_value_t value) {
  value = ey_mlir_as_tensor(graph, value);
  return ey_interleave(graph, (ey_complex_t){value->parts[0], value->parts[1]});
}

ey_mlir_value_t ey_mlir_separate(ey_graph_t *graph, ey_node_t *node, const ey_mlir_type_t *type) {
  struct ey_mlir_value value = {{node}, .quantisation = type->quantisation};
  for (int i = 0; type->is_complex && i < 2; i++)
    value.parts[i] = ey_take(graph, node, ey_rank_of(node) - 1, ey_int(graph, i));
  return ey_mlir_new_value(graph, value);
}

// A scale or zero point, in the body of a node of this shape.
static ey_expr_t parameter(ey_graph_t *graph, const ey_mlir_quantisation_t *quantisation,
                           ey_indices_t shape, ey_dtype_t dtype, const void *data) {
  int axis = quantisation->axis;
  ey_index_t count = ey_int(graph, quantisation->scales.count), position = ey_int(graph, 0);
  if (axis >= 0) {
    ey_axis_mask(graph, EY_INTS(axis), shape.count);
    ey_require_equal(graph, shape.at[axis], count, "the scales do not match their axis");
    position = ey_axes(graph, shape).at[axis];
  }
  return ey_load(graph, ey_constant(graph, dtype, EY_INDICES(count), data), EY_INDICES(position));
}

static ey_expr_t scale_in(ey_graph_t *graph, const ey_mlir_quantisation_t *quantisation,
                          ey_indices_t shape) {
  return ey_cast(graph, parameter(graph, quantisation, shape, EY_F64, quantisation->scales.items),
                 quantisation->expressed);
}

static ey_expr_t zero_point_in(ey_graph_t *graph, const ey_mlir_quantisation_t *quantisation,
                               ey_indices_t shape, ey_dtype_t dtype) {
  return ey_cast(
      graph, parameter(graph, quantisation, shape, EY_I64, quantisation->zero_points.items), dtype);
}

ey_mlir_value_t ey_mlir_dequantise(ey_graph_t *graph, ey_mlir_value_t value) {
  const ey_mlir_quantisation_t *quantisation = value->quantisation;
  if (!quantisation) return value;
  ey_node_t *stored = ey_mlir_as_tensor(graph, value)->parts[0];
  ey_expr_t steps = ey_sub(graph, ey_cast(graph, ey_each(graph, stored), EY_I32),
                           zero_point_in(graph, quantisation, stored->shape, EY_I32));
  ey_expr_t real = ey_mul(graph, ey_cast(graph, steps, quantisation->expressed),
                          scale_in(graph, quantisation, stored->shape));
  return ey_mlir_compute(graph, stored->shape, ey_real(real));
}

ey_mlir_value_t ey_mlir_quantise(ey_graph_t *graph, ey_mlir_value_t value,
                                 const ey_mlir_type_t *type) {
  const ey_mlir_quantisation_t *quantisation = type->quantisation;
  ey_node_t *real = ey_mlir_as_tensor(graph, value)->parts[0];
  ey_expr_t steps = ey_div(graph, ey_each(graph, real), scale_in(graph, quantisation, real->shape));
  steps = ey_add(graph, steps, zero_point_in(graph, quantisation, real->shape, steps->dtype));
  steps = ey_clamp_between(graph, steps, (double)quantisation->low, (double)quantisation->high);
  ey_expr_t stored = ey_cast(graph, ey_unary(graph, EY_OP_round_even, steps), type->dtype);
  return ey_mlir_compute(graph, real->shape, ey_real(stored));
}

ey_mlir_values_t ey_mlir_states(ey_graph_t *graph, ey_mlir_values_t initial) {
  ey_nodes_t nodes = {0};
  ey_mlir_flatten(graph, initial, &nodes);
  for (int i = 0; i < nodes.count; i++) nodes.items[i] = ey_state(graph, nodes.items[i]);
  return ey_mlir_unflatten(graph, initial, &nodes.items);
}

ey_exprs_t ey_mlir_stores(ey_graph_t *graph, ey_mlir_values_t states, ey_indices_t position,
                          ey_numbers_t numbers, ey_expr_t guard) {
  ey_require_count(graph, numbers.count, states.count, "results of the body");
  ey_exprs_t stores = {0};
  for (int i = 0; i < states.count; i++) {
    ey_node_t *const *parts = states.items[i]->parts;
    ey_number_t number =
        ey_number_as(graph, numbers.items[i], numbers.items[i].real->dtype, parts[1]);
    ey_require_count(graph, ey_mlir_shape(graph, states.items[i]).count, position.count,
                     "dimensions");
    for (int j = 0; j < 2 && parts[j]; j++)
      EY_PUSH(graph->arena, stores,
              ey_store(graph, parts[j], position, j ? number.imaginary : number.real, guard));
  }
  return stores;
}

ey_mlir_values_t ey_mlir_updated(ey_graph_t *graph, ey_node_t *update, ey_mlir_values_t states) {
  ey_nodes_t nodes = {0};
  ey_mlir_flatten(graph, states, &nodes);
  for (int i = 0; i < nodes.count; i++) nodes.items[i] = ey_updated(graph, update, nodes.items[i]);
  return ey_mlir_unflatten(graph, states, &nodes.items);
}

ey_mlir_values_t ey_mlir_update(ey_graph_t *graph, ey_mlir_values_t states, ey_indices_t parallel,
                                ey_indices_t sequential, ey_indices_t position,
                                ey_numbers_t numbers, ey_expr_t guard) {
  ey_exprs_t stores = ey_mlir_stores(graph, states, position, numbers, guard);
  return ey_mlir_updated(graph, ey_update(graph, parallel, sequential, stores.items, stores.count),
                         states);
}
