#include "compiler/import/torch/values.h"

#include "compiler/fold/evaluate.h"
#include "compiler/graph/rewrite.h"
#include "compiler/import/torch/call.h"

ey_aten_value_t *ey_aten_new(ey_graph_t *graph, ey_aten_value_t value) {
  return EY_COPY(graph->arena, &value);
}

ey_aten_value_t *ey_aten_of_tensor(ey_graph_t *graph, ey_complex_t tensor) {
  return ey_aten_new(graph, (ey_aten_value_t){EY_ATEN_TENSOR, tensor});
}

ey_aten_value_t *ey_aten_of_number(ey_graph_t *graph, ey_expr_t number) {
  return ey_aten_new(graph, (ey_aten_value_t){EY_ATEN_NUMBER, {ey_scalar(graph, number)}});
}

ey_aten_value_t *ey_aten_owner(ey_aten_value_t *value) {
  while (value->base) value = value->base;
  return value;
}

// What a view would hold if its memory held `whole`.
static ey_complex_t view_of(const ey_aten_value_t *value, ey_complex_t whole) {
  if (!value->base) return whole;
  return ey_aten_repeat(value->maker, view_of(value->base, whole), value->position);
}

ey_complex_t ey_aten_read(ey_graph_t *graph, ey_aten_value_t *value) {
  if (value->kind == EY_ATEN_UNAVAILABLE)
    ey_fail(graph, EY_UNIMPLEMENTED, "%s is not supported", value->text);
  if (!value->tensor.real) ey_fail(graph, EY_INVALID_ARGUMENT, "expected a tensor or a number");
  const ey_aten_value_t *owner = ey_aten_owner(value);
  if (value->version != owner->version) {
    value->tensor = view_of(value, owner->tensor);
    value->version = owner->version;
  }
  return value->tensor;
}

// A chain of views comes down to one load, whose position says where each new element goes.
ey_node_t *ey_aten_replace_view(ey_graph_t *graph, ey_node_t *x, ey_node_t *stand_in,
                                ey_node_t *view, ey_node_t *update) {
  if (ey_is_int(ey_product(graph, view->shape), 0)) return x;
  ey_indices_t axes = ey_new_axes(graph, view->shape);
  ey_expr_t load = ey_load(graph, view, axes);
  while (load->kind == EY_EXPR_LOAD && load->node->kind == EY_NODE_COMPUTE)
    load = ey_inline_load(graph, load);
  if (load->kind != EY_EXPR_LOAD || load->node != stand_in || load->is_flat || ey_guard_of(load))
    ey_fail(graph, EY_UNIMPLEMENTED,
            "a view that changes the element type or adds elements cannot be written to");
  ey_indices_t target = ey_expr_indices(load);
  update = ey_convert(graph, ey_broadcast_to(graph, update, view->shape), x->dtype);
  bool is_reshape = ey_product(graph, view->shape) == ey_product(graph, x->shape) &&
                    ey_reshape(graph, stand_in, view->shape) == ey_compute_over(graph, axes, load);
  if (is_reshape) return ey_reshape(graph, update, x->shape);
  ey_node_t *state = ey_state(graph, x);
  ey_expr_t store = ey_store(graph, state, target, ey_load(graph, update, axes), NULL);
  return ey_updated(graph, ey_update(graph, axes, EY_NO_INDICES, &store, 1), state);
}

static ey_complex_t write_through(ey_graph_t *graph, const ey_aten_value_t *view,
                                  ey_complex_t whole, ey_complex_t update) {
  if (!whole.imaginary != !update.imaginary)
    ey_fail(graph, EY_UNIMPLEMENTED, "a view between real and complex cannot be written to");
  ey_node_t *stand_in = ey_barrier(graph, whole.real);
  ey_node_t *place = view_of(view, (ey_complex_t){stand_in, whole.imaginary}).real;
  ey_complex_t written = {ey_aten_replace_view(graph, whole.real, stand_in, place, update.real)};
  if (whole.imaginary)
    written.imaginary =
        ey_aten_replace_view(graph, whole.imaginary, stand_in, place, update.imaginary);
  return written;
}

void ey_aten_write(ey_graph_t *graph, ey_aten_value_t *value, ey_complex_t tensor) {
  ey_complex_t old = ey_aten_read(graph, value);
  if (value->kind != EY_ATEN_TENSOR || ey_dtype_of_parts(old) != ey_dtype_of_parts(tensor))
    ey_fail(graph, EY_INVALID_ARGUMENT, "a write would change the type of its target");
  ey_require_shape(graph, tensor.real, old.real->shape, "what is written");
  tensor.real = ey_broadcast_to(graph, tensor.real, old.real->shape);
  if (tensor.imaginary)
    tensor.imaginary = ey_broadcast_to(graph, tensor.imaginary, old.real->shape);
  ey_aten_value_t *owner = ey_aten_owner(value);
  if (owner->sharer)
    ey_fail(graph, EY_UNIMPLEMENTED,
            "it writes to memory that %s shares; call run_decompositions() on the program first",
            owner->sharer);
  if (value != owner) owner->tensor = write_through(graph, value, owner->tensor, tensor);
  value->tensor = tensor;
  value->version = ++owner->version;
}

static bool is_within(const ey_region_t *region, const ey_region_t *outer) {
  while (region && region != outer) region = region->parent;
  return region;
}

ey_index_t ey_aten_size_of(ey_graph_t *graph, ey_aten_value_t *value) {
  if (value->size && is_within(graph->region, value->region)) return value->size;
  ey_node_t *holder = ey_aten_read(graph, value).real;
  if (ey_dtype_is_float(holder->dtype))
    ey_fail(graph, EY_INVALID_ARGUMENT, "a float stands where an integer must");
  ey_expr_t number = ey_only_element(graph, holder);
  if (number->kind == EY_EXPR_CONSTANT)
    return ey_int(graph, EY_MAX(-EY_MAX_SIZE, EY_MIN((int64_t)number->bits, EY_MAX_SIZE)));
  ey_index_t size = ey_try_size_at(graph, holder, 0);
  if (!size) size = ey_size_at(graph, holder, 0, -EY_MAX_SIZE, EY_MAX_SIZE);
  if (value->kind == EY_ATEN_NUMBER) {
    value->size = size;
    value->region = graph->region;
  }
  return size;
}

ey_node_t *ey_aten_strided(ey_graph_t *graph, ey_node_t *memory, ey_indices_t shape,
                           ey_indices_t strides, ey_index_t offset) {
  ey_require_count(graph, strides.count, shape.count, "strides");
  ey_index_t count = ey_product(graph, shape), zero = ey_int(graph, 0), last = offset;
  if (count == zero) return ey_zeros(graph, memory->dtype, shape);
  ey_require_at_most(graph, zero, offset, "an offset is negative");
  ey_indices_t axes = ey_axes(graph, shape);
  for (int i = 0; i < shape.count; i++) {
    ey_require_at_most(graph, zero, strides.at[i], "a stride is negative");
    offset = ey_index_add(graph, offset, ey_index_mul(graph, axes.at[i], strides.at[i]));
    ey_index_t steps = ey_index_offset(graph, shape.at[i], -1);
    last = ey_index_add(graph, last, ey_index_mul(graph, steps, strides.at[i]));
  }
  ey_require_at_most(graph, ey_index_offset(graph, last, 1), memory->shape.at[0],
                     "the strides reach past the end of the tensor's memory");
  return ey_compute(graph, shape, ey_load(graph, memory, EY_INDICES(offset)));
}

bool ey_aten_is_contiguous(const ey_aten_layout_t *layout) {
  if (ey_ints_find(&layout->sizes, 0) >= 0) return true;
  uint64_t expected = 1;
  for (int i = layout->sizes.count - 1; i >= 0; i--) {
    if (layout->sizes.at[i] != 1 && (uint64_t)layout->strides.at[i] != expected) return false;
    expected *= (uint64_t)layout->sizes.at[i];
  }
  return true;
}
