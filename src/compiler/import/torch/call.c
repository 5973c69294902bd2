#include "compiler/import/torch/call.h"

#include <stdlib.h>

#include "base/text.h"

// A default is an integer, a word, or a float such as 5e-1. No locale changes how those read.
static ey_aten_value_t *default_value(ey_graph_t *graph, const char *text) {
  char *end;
  int64_t integer = strtoll(text, &end, 10);
  if (end == text) return ey_aten_new(graph, (ey_aten_value_t){EY_ATEN_TEXT, .text = text});
  return ey_aten_of_number(graph, *end ? ey_float(graph, EY_F64, strtod(text, NULL))
                                       : ey_integer(graph, EY_I64, integer));
}

ey_aten_value_t *ey_aten_optional_value(ey_aten_call_t *call, const char *name) {
  int position = ey_position_of(call->callee->parameters, name);
  if (position < 0) return NULL;
  ey_aten_value_t *value = call->arguments[position];
  if (value && value->kind != EY_ATEN_NONE) return value;
  const char *text = call->callee->defaults.items[position];
  return text ? default_value(call->graph, text) : NULL;
}

ey_aten_value_t *ey_aten_value(ey_aten_call_t *call, const char *name) {
  ey_aten_value_t *value = ey_aten_optional_value(call, name);
  if (!value) ey_fail(call->graph, EY_INVALID_ARGUMENT, "the argument \"%s\" is missing", name);
  return value;
}

ey_aten_values_t ey_aten_list(ey_aten_call_t *call, const char *name) {
  ey_aten_value_t *value = ey_aten_optional_value(call, name);
  if (value && value->kind == EY_ATEN_LIST) return value->items;
  ey_aten_values_t list = {0};
  if (value) EY_PUSH(call->graph->arena, list, value);
  return list;
}

ey_node_t *ey_aten_part(ey_aten_call_t *call, ey_aten_value_t *value) {
  ey_complex_t tensor = ey_aten_read(call->graph, value);
  if (tensor.imaginary && !(call->callee->row->flags & (EY_ATEN_PARTWISE | EY_ATEN_COMPLEX)))
    ey_fail(call->graph, EY_UNIMPLEMENTED, "complex arguments are not supported");
  if (!call->is_imaginary) return tensor.real;
  return tensor.imaginary ? tensor.imaginary
                          : ey_zeros(call->graph, tensor.real->dtype, tensor.real->shape);
}

ey_node_t *ey_aten_tensor(ey_aten_call_t *call, const char *name) {
  return ey_aten_part(call, ey_aten_value(call, name));
}

ey_node_t *ey_aten_optional(ey_aten_call_t *call, const char *name) {
  return ey_aten_has(call, name) ? ey_aten_tensor(call, name) : NULL;
}

ey_node_t *ey_aten_self(ey_aten_call_t *call) {
  return ey_aten_tensor(call, call->callee->parameters.items[0]);
}

ey_node_t *ey_aten_self_with_axis(ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  return ey_rank_of(x) ? x : ey_unsqueeze(call->graph, x, ey_axis_bit(0));
}

ey_node_t *ey_aten_real(ey_aten_call_t *call, const char *name) {
  ey_complex_t tensor = ey_aten_read(call->graph, ey_aten_value(call, name));
  if (tensor.imaginary) ey_fail(call->graph, EY_UNIMPLEMENTED, "\"%s\" cannot be complex", name);
  return tensor.real;
}

ey_expr_t ey_aten_scalar(ey_aten_call_t *call, const char *name, ey_dtype_t dtype) {
  return ey_cast(call->graph, ey_only_element(call->graph, ey_aten_tensor(call, name)), dtype);
}

ey_expr_t ey_aten_scalar_or(ey_aten_call_t *call, const char *name, ey_dtype_t dtype,
                            double fallback) {
  return ey_aten_has(call, name) ? ey_aten_scalar(call, name, dtype)
                                 : ey_float(call->graph, dtype, fallback);
}

double ey_aten_float_of(ey_graph_t *graph, ey_aten_value_t *value, const char *name) {
  ey_complex_t tensor = ey_aten_read(graph, value);
  ey_expr_t number = ey_only_element(graph, tensor.real);
  if (number->kind != EY_EXPR_CONSTANT || tensor.imaginary)
    ey_fail(graph, EY_UNIMPLEMENTED, "\"%s\" must be a real number that is known while compiling",
            name);
  return ey_constant_as_double(number);
}

double ey_aten_float(ey_aten_call_t *call, const char *name) {
  return ey_aten_float_of(call->graph, ey_aten_value(call, name), name);
}

int64_t ey_aten_int(ey_aten_call_t *call, const char *name) {
  return ey_static_size(call->graph, ey_aten_size(call, name), name);
}

bool ey_aten_flag(ey_aten_call_t *call, const char *name) {
  return ey_aten_has(call, name) && ey_aten_int(call, name);
}

ey_ints_t ey_aten_ints(ey_aten_call_t *call, const char *name) {
  ey_indices_t sizes = ey_aten_sizes(call, name);
  ey_ints_t ints = {sizes.count};
  for (int i = 0; i < sizes.count; i++) ints.at[i] = ey_static_size(call->graph, sizes.at[i], name);
  return ints;
}

int ey_aten_choice(ey_aten_call_t *call, const char *name, const char *choices) {
  const ey_aten_value_t *value = ey_aten_optional_value(call, name);
  if (!value) return 0;
  const char *text = value->kind == EY_ATEN_TEXT ? value->text : "?";
  int position = ey_position_of(ey_split(call->graph->arena, choices, '|'), text);
  if (position < 0)
    ey_fail(call->graph, EY_UNIMPLEMENTED, "\"%s\" is '%s', and not one of %s", name, text,
            choices);
  return position;
}

int ey_aten_axis(ey_aten_call_t *call, const char *name, int rank) {
  return ey_wrap_axis(call->graph, ey_aten_int(call, name), rank);
}

ey_ints_t ey_aten_axes(ey_aten_call_t *call, const char *name, int rank) {
  ey_ints_t axes = ey_aten_ints(call, name);
  for (int i = 0; i < axes.count; i++) axes.at[i] = ey_wrap_axis(call->graph, axes.at[i], rank);
  return axes;
}

ey_index_t ey_aten_size(ey_aten_call_t *call, const char *name) {
  return ey_aten_size_of(call->graph, ey_aten_value(call, name));
}

ey_indices_t ey_aten_sizes(ey_aten_call_t *call, const char *name) {
  ey_aten_values_t list = ey_aten_list(call, name);
  ey_indices_t sizes = {0};
  for (int i = 0; i < list.count; i++)
    ey_append(call->graph, &sizes, ey_aten_size_of(call->graph, list.items[i]));
  return sizes;
}

ey_index_t ey_aten_extent(ey_graph_t *graph, ey_index_t size) {
  ey_require_at_most(graph, ey_int(graph, 0), size, "a size is negative");
  return ey_index_positive_part(graph, size);
}

ey_indices_t ey_aten_shape(ey_aten_call_t *call, const char *name) {
  ey_indices_t shape = ey_aten_sizes(call, name);
  for (int i = 0; i < shape.count; i++) shape.at[i] = ey_aten_extent(call->graph, shape.at[i]);
  return shape;
}

ey_indices_t ey_aten_per_axis(ey_aten_call_t *call, const char *name, int count) {
  ey_indices_t sizes = ey_aten_shape(call, name);
  bool is_shared = sizes.count == 1;
  while (is_shared && sizes.count < count) ey_append(call->graph, &sizes, sizes.at[0]);
  ey_require_count(call->graph, sizes.count, count,
                   ey_arena_format(call->graph->arena, "values of \"%s\"", name));
  return sizes;
}

ey_index_t ey_aten_declared_size(const ey_aten_call_t *call, int axis) {
  const ey_aten_type_t *type = call->declared.items;
  return call->declared.count && axis < type->shape.count ? type->shape.at[axis] : NULL;
}

void ey_aten_give(ey_aten_call_t *call, ey_node_t *tensor) {
  ey_aten_give_complex(call, (ey_complex_t){tensor});
}

ey_node_t *ey_aten_give_complex(ey_aten_call_t *call, ey_complex_t tensor) {
  EY_PUSH(call->graph->arena, call->results, ey_aten_of_tensor(call->graph, tensor));
  return NULL;
}

void ey_aten_forbid_writes(ey_aten_call_t *call, const char *name) {
  ey_aten_values_t sources = ey_aten_list(call, name);
  for (int i = 0; i < sources.count; i++)
    ey_aten_owner(sources.items[i])->sharer = call->callee->name;
  for (int i = 0; i < call->results.count; i++) call->results.items[i]->sharer = call->callee->name;
}
