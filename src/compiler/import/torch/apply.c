// Runs a row's rule, and does what all rules share: complex parts, declared types, views and
// writes.
#include "base/text.h"
#include "compiler/import/torch/operators/operators.h"

// Reading a view after a write recurses through the views that it was made from.
enum { MOST_NESTED_VIEWS = 1000 };

ey_aten_call_t *ey_aten_begin(ey_aten_table_t *table, const ey_aten_operator_t *callee) {
  ey_arena_t *arena = table->graph->arena;
  return EY_MAKE(arena, ey_aten_call_t, table->graph, table, callee,
                 EY_NEW_ARRAY(arena, ey_aten_value_t *, callee->parameters.count + 1),
                 .variant = callee->row->variant);
}

// What these say is in the declared type of the result, or changes no element.
static bool is_ignored(ey_graph_t *graph, const char *name) {
  static const char names[] =
      "dtype layout device pin_memory memory_format non_blocking implicit "
      "sparse_grad generator stable";
  return ey_position_of(ey_split(graph->arena, names, ' '), name) >= 0;
}

void ey_aten_pass(ey_aten_call_t *call, int position, const char *name, ey_aten_value_t *value) {
  ey_strings_t parameters = call->callee->parameters;
  if (position < 0) position = ey_position_of(parameters, name);
  if (position >= 0 && position < parameters.count)
    call->arguments[position] = value;
  else if (name && value->kind != EY_ATEN_NONE && !is_ignored(call->graph, name))
    ey_fail(call->graph, EY_UNIMPLEMENTED, "the argument \"%s\" is not supported", name);
}

static ey_node_t *conform_part(ey_graph_t *graph, ey_node_t *x, const ey_aten_type_t *type) {
  x = ey_convert(graph, x, ey_part_dtype(type->dtype));
  if (!type->has_rank) return x;
  if (!type->shape.count && ey_is_single(x)) return ey_reshape(graph, x, EY_NO_INDICES);
  ey_require_rank(graph, x, type->shape.count, type->shape.count, "the result");
  // PyTorch has proved many sizes equal, so taking its formulas for them spares later checks.
  ey_indices_t shape = x->shape;
  for (int i = 0; i < shape.count; i++) {
    if (!type->shape.at[i] || type->shape.at[i] == shape.at[i]) continue;
    ey_require_equal(graph, shape.at[i], type->shape.at[i],
                     "a size is not the one that was traced");
    if (!ey_is_static(shape.at[i])) shape.at[i] = ey_index_positive_part(graph, type->shape.at[i]);
  }
  if (ey_same_indices(shape, x->shape)) return x;
  return ey_compute(graph, shape, ey_load(graph, x, ey_axes(graph, shape)));
}

ey_complex_t ey_aten_conform(ey_graph_t *graph, ey_complex_t tensor, const ey_aten_type_t *type) {
  if (type->dtype == EY_DTYPE_NONE) return tensor;
  ey_complex_t result = {conform_part(graph, tensor.real, type)};
  if (ey_dtype_is_complex(type->dtype))
    result.imaginary = tensor.imaginary ? conform_part(graph, tensor.imaginary, type)
                                        : ey_zeros(graph, result.real->dtype, result.real->shape);
  return result;
}

static ey_aten_values_t run_rule(ey_aten_call_t call, bool is_imaginary) {
  call.is_imaginary = is_imaginary;
  call.results = (ey_aten_values_t){0};
  const ey_aten_row_t *row = call.callee->row;
  ey_node_t *first = row->import ? row->import(call.graph, &call) : ey_aten_map(&call, NULL);
  if (!first) return call.results;
  ey_aten_values_t others = call.results;
  call.results = (ey_aten_values_t){0};
  ey_aten_give(&call, first);
  EY_PUSH_ALL(call.graph->arena, call.results, others);
  return call.results;
}

static ey_dtype_t result_dtype(const ey_aten_call_t *call) {
  if (call->declared.count && call->declared.items->dtype) return call->declared.items->dtype;
  const ey_aten_value_t *self = call->arguments[0];
  if (self && self->items.count) self = self->items.items[0];
  return self && self->tensor.real ? ey_dtype_of_parts(self->tensor) : EY_F32;
}

static void forget_wrong_shapes(ey_aten_call_t *call) {
  for (int i = 0; i < call->declared.count && call->table->has_wrong_shapes; i++) {
    call->declared.items[i].has_rank = false;
    call->declared.items[i].shape = EY_NO_INDICES;
  }
}

static ey_aten_values_t compute_results(ey_aten_call_t *call) {
  ey_dtype_t dtype = result_dtype(call);
  call->dtype = ey_part_dtype(dtype);
  int flags = call->callee->row->flags;
  if (ey_dtype_is_complex(dtype) && !(flags & (EY_ATEN_PARTWISE | EY_ATEN_COMPLEX)))
    ey_fail(call->graph, EY_UNIMPLEMENTED, "complex results are not supported");
  forget_wrong_shapes(call);
  ey_aten_values_t results = run_rule(*call, false);
  forget_wrong_shapes(call);  // which the rule may just have found
  if (ey_dtype_is_complex(dtype) && flags & EY_ATEN_PARTWISE) {
    ey_aten_values_t parts = run_rule(*call, true);
    for (int i = 0; i < results.count; i++)
      results.items[i]->tensor.imaginary = parts.items[i]->tensor.real;
  }
  for (int i = 0; i < EY_MIN(results.count, call->declared.count); i++) {
    const ey_aten_type_t *type = &call->declared.items[i];
    ey_aten_value_t *result = results.items[i];
    if (!result->tensor.real) continue;
    result->tensor = ey_aten_conform(call->graph, result->tensor, type);
    result->layout = type->layout;
    if (type->is_number) result->kind = EY_ATEN_NUMBER;
  }
  return results;
}

ey_complex_t ey_aten_repeat(const ey_aten_call_t *call, ey_complex_t base, int position) {
  if (!(call->callee->row->flags & (EY_ATEN_VIEW | EY_ATEN_RESHAPE))) return base;
  ey_aten_call_t again = *call;
  again.arguments = EY_COPY_ARRAY(call->graph->arena, ey_aten_value_t *, call->arguments,
                                  call->callee->parameters.count);
  again.arguments[0] = ey_aten_of_tensor(call->graph, base);
  again.arguments[0]->layout = call->arguments[0]->layout;
  return compute_results(&again).items[position]->tensor;
}

static bool is_same_layout(const ey_aten_layout_t *first, const ey_aten_layout_t *second) {
  for (int i = 0; i < first->sizes.count; i++)
    if (first->sizes.at[i] > 1 && first->strides.at[i] != second->strides.at[i]) return false;
  return !strcmp(first->device, second->device);
}

static bool shares_memory(ey_aten_call_t *call, const ey_aten_value_t *result) {
  const ey_aten_value_t *self = call->arguments[0];
  int flags = call->callee->row->flags;
  if (call->callee->copies || !self || !self->layout || !result->layout) return false;
  // A view of a tensor that is not contiguous cannot be contiguous, and a copy always is.
  if (flags & EY_ATEN_RESHAPE)
    return ey_aten_is_contiguous(self->layout) || !ey_aten_is_contiguous(result->layout);
  if (flags & EY_ATEN_MAY_KEEP)
    return result->tensor.real == self->tensor.real &&
           result->tensor.imaginary == self->tensor.imaginary && !ey_aten_flag(call, "copy") &&
           is_same_layout(self->layout, result->layout);
  return flags & EY_ATEN_VIEW;
}

static void make_view(ey_aten_call_t *call, ey_aten_value_t *view, int position) {
  view->base = call->arguments[0];
  view->maker = call;
  view->position = position;
  view->version = ey_aten_owner(view)->version;
  if ((view->depth = view->base->depth + 1) > MOST_NESTED_VIEWS)
    ey_fail(call->graph, EY_RESOURCE_EXHAUSTED, "views nest more than %d deep", MOST_NESTED_VIEWS);
}

ey_aten_values_t ey_aten_apply(ey_aten_call_t *call) {
  ey_graph_t *graph = call->graph;
  ey_aten_values_t results = compute_results(call);
  if (call->callee->writes) {
    ey_require_count(graph, results.count, 1, "results that are written in place");
    if (!call->arguments[0]) ey_fail(graph, EY_INVALID_ARGUMENT, "there is nothing to write to");
    ey_aten_write(graph, call->arguments[0], ey_aten_read(graph, results.items[0]));
    results.items[0] = call->arguments[0];
    return results;
  }
  for (int i = 0; i < results.count; i++)
    if (shares_memory(call, results.items[i])) make_view(call, results.items[i], i);
  while (results.count < call->declared.count) {
    const char *text =
        ey_arena_format(graph->arena, "result %d of %s", results.count, call->callee->name);
    EY_PUSH(graph->arena, results,
            ey_aten_new(graph, (ey_aten_value_t){EY_ATEN_UNAVAILABLE, .text = text}));
  }
  return results;
}
