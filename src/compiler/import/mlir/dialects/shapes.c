// StableHLO's operations that only move, repeat or count elements.
#include "compiler/import/mlir/dialects/dialects.h"
#include "compiler/ops/indexing.h"

ey_indices_t ey_mlir_result_shape(ey_mlir_call_t *call, int result, int operand) {
  ey_graph_t *graph = call->graph;
  const ey_mlir_type_t *type = ey_mlir_result_type(call, result);
  if (operand >= call->operands.count) return ey_mlir_static_shape(graph, type);
  if (type->rank < 0) return ey_mlir_sizes(call, operand);
  ey_indices_t shape = {0};
  for (int i = 0; i < type->rank; i++) {
    ey_index_t size = type->sizes[i] == EY_MLIR_DYNAMIC ? ey_mlir_size(call, operand, i)
                                                        : ey_int(graph, type->sizes[i]);
    ey_require_at_most(graph, ey_int(graph, 0), size, "a size is negative");
    ey_append(graph, &shape, ey_index_positive_part(graph, size));
  }
  return shape;
}

// Inside a scalar body, changing the shape of a scalar to itself needs no tensor.
static bool passes_scalar(ey_mlir_call_t *call) {
  ey_mlir_value_t value = ey_mlir_operand(call, 0);
  if (!value->scalar.real || ey_mlir_result_type(call, 0)->rank != 0) return false;
  ey_mlir_give_value(call, value);
  return true;
}

static void import_reshape(ey_graph_t *graph, ey_mlir_call_t *call) {
  if (passes_scalar(call)) return;
  ey_mlir_give(call, ey_reshape(graph, ey_mlir_tensor(call, 0), ey_mlir_result_shape(call, 0, 1)));
}

static void import_broadcast_in_dim(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_ints_t targets = ey_mlir_ints(call, "broadcast_dimensions dims");
  if (passes_scalar(call)) return;
  ey_node_t *x = ey_mlir_tensor(call, 0);
  ey_indices_t shape = ey_mlir_result_shape(call, 0, 1), axes = ey_axes(graph, shape);
  ey_require_count(graph, targets.count, ey_rank_of(x), "broadcast dimensions");
  ey_axis_mask(graph, targets, shape.count);
  ey_indices_t sizes = {0}, position = {0};
  for (int i = 0; i < targets.count; i++) {
    ey_append(graph, &sizes, shape.at[targets.at[i]]);
    ey_append(graph, &position, axes.at[targets.at[i]]);
  }
  position = ey_broadcast_position(graph, x->shape, sizes, position);
  ey_mlir_give_computed(call, shape, ey_load(graph, x, position));
}

static void import_broadcast(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *x = ey_mlir_tensor(call, 0);
  ey_ints_t added = ey_mlir_ints(call, "broadcast_sizes sizes");
  ey_indices_t shape =
      ey_indices_join(graph, ey_static_shape(graph, added.at, added.count), x->shape);
  ey_mlir_give(call, ey_broadcast_to(graph, x, shape));
}

static void import_iota(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_indices_t shape = ey_mlir_result_shape(call, 0, 0);
  ey_index_t position =
      ey_axes(graph, shape).at[ey_mlir_axis(call, "iota_dimension dim", shape.count)];
  ey_number_t number =
      ey_number_as(graph, ey_real(ey_from_index(graph, position)), ey_mlir_result_dtype(call, 0),
                   ey_mlir_result_type(call, 0)->is_complex);
  ey_mlir_give_numbers(call, shape, number);
}

static void import_transpose(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_ints_t order = ey_mlir_ints(call, "permutation dims perms");
  ey_mlir_give(call, ey_permute(graph, ey_mlir_tensor(call, 0), order));
}

static void import_reverse(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *x = ey_mlir_tensor(call, 0);
  ey_ints_t axes = ey_mlir_ints(call, "dimensions dims axis");
  ey_mlir_give(call, ey_reverse(graph, x, ey_axis_mask(graph, axes, ey_rank_of(x))));
}

static void import_concatenate(ey_graph_t *graph, ey_mlir_call_t *call) {
  int axis = ey_mlir_axis(call, "dimension dim axis", ey_rank_of(ey_mlir_tensor(call, 0)));
  ey_nodes_t parts = {0};
  for (int i = 0; i < call->operands.count; i++)
    EY_PUSH(graph->arena, parts, ey_mlir_tensor(call, i));
  ey_mlir_give(call, ey_concatenate(graph, parts.items, parts.count, axis));
}

static ey_node_t *slice_axis(ey_graph_t *graph, ey_node_t *x, int axis, const ey_index_t range[3]) {
  ey_index_t start = range[0], limit = range[1], step = range[2];
  ey_require_at_most(graph, ey_int(graph, 0), start, "a slice starts before the tensor");
  ey_require_at_most(graph, start, limit, "a slice ends before it starts");
  ey_require_at_most(graph, limit, x->shape.at[axis], "a slice ends beyond the tensor");
  ey_require_at_most(graph, ey_int(graph, 1), step, "a slice's stride is not positive");
  ey_index_t length = ey_index_positive_part(graph, ey_index_sub(graph, limit, start));
  return ey_strided_slice(graph, x, axis, start, ey_index_ceil_div(graph, length, step), step);
}

// [start:limit:stride, ...], where a stride may be left out.
static void read_ranges(ey_mlir_call_t *call, ey_ints_t lists[3]) {
  ey_graph_t *graph = call->graph;
  const ey_mlir_item_t *group = ey_mlir_positional(call, "start_indices", EY_MLIR_GROUP, 0);
  ey_ints_t numbers = ey_mlir_ints_of(call, group);
  int field = 0, count = 0;
  for (const ey_mlir_item_t *item = group->first; item && count < numbers.count;
       item = item->next) {
    field = item->separator == ':' && count ? field + 1 : 0;
    if (field > 2) ey_fail(graph, EY_INVALID_ARGUMENT, "a range is start:limit:stride");
    for (int i = 0; !field && i < 3; i++) ey_ints_append(graph, &lists[i], 1);
    lists[field].at[lists[field].count - 1] = numbers.at[count++];
  }
}

static void import_slice(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *x = ey_mlir_tensor(call, 0);
  ey_ints_t lists[] = {ey_mlir_ints(call, "start_indices"), ey_mlir_ints(call, "limit_indices"),
                       ey_mlir_ints(call, "strides")};
  if (!ey_mlir_find(call, "start_indices")) read_ranges(call, lists);
  for (int i = 0; i < 3; i++) ey_require_count(graph, lists[i].count, ey_rank_of(x), "ranges");
  for (int axis = 0; axis < ey_rank_of(x); axis++) {
    ey_index_t range[3];
    for (int i = 0; i < 3; i++) range[i] = ey_int(graph, lists[i].at[axis]);
    x = slice_axis(graph, x, axis, range);
  }
  ey_mlir_give(call, x);
}

// JAX writes a slice of known size at a position from data as start:start + size.
static ey_index_t known_length(ey_mlir_call_t *call, int axis) {
  ey_graph_t *graph = call->graph;
  ey_node_t *starts = ey_mlir_tensor(call, 1), *limits = ey_mlir_tensor(call, 2);
  if (ey_rank_of(starts) != 1 || !ey_same_indices(starts->shape, limits->shape) ||
      starts->shape.at[0]->low <= axis || ey_try_size_at(graph, starts, axis))
    return NULL;
  ey_expr_t start = ey_element(graph, starts, axis), limit = ey_element(graph, limits, axis);
  for (int i = 0; ey_is_op(limit, EY_OP_add) && i < 2; i++)
    if (limit->operands[i] == start && ey_is_int(ey_mlir_size(call, 3, axis), 1))
      return ey_try_size_at(graph, ey_scalar(graph, limit->operands[!i]), 0);
  return NULL;
}

static void import_real_dynamic_slice(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *x = ey_mlir_tensor(call, 0);
  for (int axis = 0; axis < ey_rank_of(x); axis++) {
    ey_index_t length = known_length(call, axis), range[3];
    if (length) {
      ey_require_at_most(graph, length, x->shape.at[axis], "a slice is larger than the tensor");
      ey_expr_t start = ey_element(graph, ey_mlir_tensor(call, 1), axis);
      x = ey_slice(
          graph, x, axis,
          ey_clamped_position(graph, start, ey_index_sub(graph, x->shape.at[axis], length)),
          length);
      continue;
    }
    for (int i = 0; i < 3; i++) range[i] = ey_mlir_size(call, 1 + i, axis);
    x = slice_axis(graph, x, axis, range);
  }
  ey_mlir_give(call, x);
}

// The operands from `first` on, clamped so that a block of these sizes lies within `shape`.
static ey_indices_t clamped_starts(ey_mlir_call_t *call, int first, ey_indices_t shape,
                                   ey_indices_t sizes) {
  ey_graph_t *graph = call->graph;
  ey_require_count(graph, sizes.count, shape.count, "the slice's dimensions");
  ey_require_count(graph, call->operands.count - first, shape.count, "start indices");
  ey_indices_t starts = {0};
  for (int i = 0; i < shape.count; i++) {
    ey_require_at_most(graph, sizes.at[i], shape.at[i], "a slice is larger than the tensor");
    ey_append(graph, &starts,
              ey_clamped_position(graph, ey_mlir_scalar(call, first + i),
                                  ey_index_sub(graph, shape.at[i], sizes.at[i])));
  }
  return starts;
}

static void import_dynamic_slice(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *x = ey_mlir_tensor(call, 0);
  ey_ints_t counts = ey_mlir_ints_for(call, "slice_sizes sizes", ey_rank_of(x), -1, 0);
  ey_indices_t sizes = ey_static_shape(graph, counts.at, counts.count),
               axes = ey_axes(graph, sizes);
  ey_indices_t position = clamped_starts(call, 1, x->shape, sizes);
  for (int i = 0; i < sizes.count; i++)
    position.at[i] = ey_index_add(graph, position.at[i], axes.at[i]);
  ey_mlir_give_computed(call, sizes, ey_load(graph, x, position));
}

static void import_dynamic_update_slice(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *x = ey_mlir_tensor(call, 0), *update = ey_mlir_tensor(call, 1);
  ey_indices_t starts = clamped_starts(call, 2, x->shape, update->shape);
  ey_mlir_give(call, ey_overwrite(graph, x, update, starts));
}

static void import_pad(ey_graph_t *graph, ey_mlir_call_t *call) {
  static const char *const keys[] = {"edge_padding_low low", "edge_padding_high high",
                                     "interior_padding interior"};
  ey_node_t *x = ey_mlir_tensor(call, 0);
  ey_expr_t fill = ey_mlir_scalar(call, 1);
  ey_indices_t amounts[3];
  for (int i = 0; i < 3; i++) {
    ey_ints_t written = ey_mlir_ints(call, keys[i]);
    amounts[i] = call->rule->variant ? ey_mlir_sizes(call, 2 + i)
                                     : ey_static_shape(graph, written.at, written.count);
    ey_require_count(graph, amounts[i].count, ey_rank_of(x), "paddings");
  }
  for (int axis = 0; axis < ey_rank_of(x); axis++) {
    ey_require_at_most(graph, ey_int(graph, 0), amounts[2].at[axis],
                       "interior padding is negative");
    x = ey_dilate(graph, x, axis, ey_index_offset(graph, amounts[2].at[axis], 1), fill);
  }
  ey_mlir_give(call, ey_pad(graph, x, amounts[0], amounts[1], fill));
}

static void import_dimension_size(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_indices_t shape = ey_mlir_operand_shape(call, 0);
  ey_index_t size = shape.at[ey_mlir_axis(call, "dimension dim", shape.count)];
  ey_require_at_most(graph, size, ey_int(graph, INT32_MAX), "a size does not fit an i32");
  ey_mlir_give(call, ey_scalar(graph, ey_index_as(graph, size, EY_I32)));
}

static void import_bitcast(ey_graph_t *graph, ey_mlir_call_t *call) {
  const ey_mlir_type_t *type = ey_mlir_result_type(call, 0);
  const ey_options_t *options = call->importer->options;
  if (options->demote_f64 || options->demote_f32 || options->demote_i64 || options->promote_f16 ||
      options->promote_bf16)
    ey_fail(graph, EY_UNIMPLEMENTED, "a bitcast cannot be compiled with flags that change types");
  ey_dtype_t dtype = ey_mlir_dtype(graph, type);
  ey_mlir_value_t value = ey_mlir_operand(call, 0);
  ey_indices_t shape = ey_mlir_shape(graph, value);
  ey_number_t element = ey_mlir_load(graph, value, ey_axes(graph, shape));
  if (ey_value_bits(element.real->dtype) == ey_value_bits(dtype) && !element.imaginary &&
      !type->is_complex) {
    element.real = ey_bitcast(graph, element.real, dtype);
    ey_mlir_give_value(call, value->scalar.real ? ey_mlir_of_number(graph, element)
                                                : ey_mlir_compute(graph, shape, element));
    return;
  }
  if (type->rank > shape.count)
    ey_append(graph, &shape, ey_int(graph, type->sizes[type->rank - 1]));
  if (type->rank >= 0 && type->rank < shape.count) shape.count--;
  if (type->is_complex) ey_append(graph, &shape, ey_int(graph, 2));
  ey_node_t *flat = ey_reinterpret(graph, ey_mlir_interleave(graph, value), dtype);
  ey_mlir_give_value(call, ey_mlir_separate(graph, ey_reshape(graph, flat, shape), type));
}

const ey_mlir_rule_t ey_mlir_shapes_rules[] = {
    {"stablehlo.reshape stablehlo.dynamic_reshape tensor.reshape", import_reshape,
     EY_MLIR_PARTWISE},
    {"stablehlo.broadcast_in_dim stablehlo.dynamic_broadcast_in_dim", import_broadcast_in_dim,
     EY_MLIR_PARTWISE},
    {"stablehlo.broadcast", import_broadcast, EY_MLIR_PARTWISE},
    {"stablehlo.iota stablehlo.dynamic_iota", import_iota},
    {"stablehlo.transpose tosa.transpose", import_transpose, EY_MLIR_PARTWISE},
    {"stablehlo.reverse tosa.reverse", import_reverse, EY_MLIR_PARTWISE},
    {"stablehlo.concatenate tensor.concat tosa.concat", import_concatenate, EY_MLIR_PARTWISE},
    {"stablehlo.slice", import_slice, EY_MLIR_PARTWISE},
    {"stablehlo.real_dynamic_slice", import_real_dynamic_slice, EY_MLIR_PARTWISE},
    {"stablehlo.dynamic_slice", import_dynamic_slice, EY_MLIR_PARTWISE},
    {"stablehlo.dynamic_update_slice", import_dynamic_update_slice, EY_MLIR_PARTWISE},
    {"stablehlo.pad", import_pad, EY_MLIR_PARTWISE, false},
    {"stablehlo.dynamic_pad", import_pad, EY_MLIR_PARTWISE, true},
    {"stablehlo.get_dimension_size", import_dimension_size},
    {"stablehlo.bitcast_convert", import_bitcast, EY_MLIR_KEEPS_QUANTISED},
    {0},
};
