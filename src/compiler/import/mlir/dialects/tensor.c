// The tensor dialect, flow's operations on tensors, and affine arithmetic on indices.
#include "compiler/import/mlir/dialects/dialects.h"

static ey_expr_t index_operand(ey_mlir_call_t *call, int position) {
  return ey_cast(call->graph, ey_mlir_scalar(call, position), EY_I64);
}

ey_exprs_t ey_mlir_mixed_list(ey_mlir_call_t *call, const ey_mlir_item_t *list) {
  ey_graph_t *graph = call->graph;
  ey_exprs_t values = {0};
  for (const ey_mlir_item_t *item = list->first; item; item = item->next)
    if (item->kind != EY_MLIR_TYPE)
      EY_PUSH(graph->arena, values,
              item->kind == EY_MLIR_VALUE ? index_operand(call, (int)item->integer)
                                          : ey_integer(graph, EY_I64, item->integer));
  return values;
}

// The generic form marks each dynamic entry, whose value is the operand at `*next`, by INT64_MIN.
static ey_exprs_t read_list(ey_mlir_call_t *call, const char *keys, int position, int *next,
                            int count) {
  ey_exprs_t values =
      ey_mlir_mixed_list(call, ey_mlir_positional(call, keys, EY_MLIR_GROUP, position));
  for (int i = 0; i < values.count; i++)
    if (ey_is_bits(values.items[i], (uint64_t)INT64_MIN))
      values.items[i] = index_operand(call, (*next)++);
  ey_require_count(call->graph, values.count, count, "entries in a list");
  return values;
}

static ey_indices_t as_sizes(ey_graph_t *graph, ey_exprs_t values, int64_t least) {
  ey_indices_t sizes = {0};
  for (int i = 0; i < values.count; i++)
    ey_append(graph, &sizes, ey_size_from(graph, values.items[i], least, EY_MAX_SIZE));
  return sizes;
}

// The result's shape, with its dynamic sizes in the operands from `next` on.
static ey_indices_t shape_from_operands(ey_mlir_call_t *call, int next) {
  const ey_mlir_type_t *type = ey_mlir_result_type(call, 0);
  ey_exprs_t sizes = {0};
  for (int i = 0; i < type->rank; i++)
    EY_PUSH(call->graph->arena, sizes,
            type->sizes[i] == EY_MLIR_DYNAMIC ? index_operand(call, next++)
                                              : ey_integer(call->graph, EY_I64, type->sizes[i]));
  return as_sizes(call->graph, sizes, 0);
}

// The same, where they are the last operands.
static ey_indices_t shape_from_last_operands(ey_mlir_call_t *call) {
  const ey_mlir_type_t *type = ey_mlir_result_type(call, 0);
  int first = call->operands.count;
  for (int i = 0; i < type->rank; i++) first -= type->sizes[i] == EY_MLIR_DYNAMIC;
  return shape_from_operands(call, first);
}

static void import_empty(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *zeros = ey_zeros(graph, ey_mlir_result_dtype(call, 0), shape_from_operands(call, 0));
  ey_mlir_give_value(
      call,
      ey_mlir_of_parts(graph, zeros, ey_mlir_result_type(call, 0)->is_complex ? zeros : NULL));
}

static void import_splat(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  ey_mlir_give_computed(call, shape_from_operands(call, 1), ey_mlir_scalar(call, 0));
}

static void import_from_elements(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_exprs_t elements = {0};
  for (int i = 0; i < call->operands.count; i++)
    EY_PUSH(graph->arena, elements, ey_mlir_scalar(call, i));
  ey_dtype_t dtype = ey_mlir_result_dtype(call, 0);
  ey_mlir_give(call, ey_reshape(graph, ey_vector_of(graph, dtype, elements.items, elements.count),
                                ey_mlir_static_shape(graph, ey_mlir_result_type(call, 0))));
}

// The body's element, in a tensor of this shape. It runs where `guard`, which may be NULL, holds.
static ey_number_t generate(ey_mlir_call_t *call, ey_indices_t shape, ey_expr_t guard) {
  ey_graph_t *graph = call->graph;
  ey_numbers_t position = {0};
  for (int i = 0; i < shape.count; i++)
    EY_PUSH(graph->arena, position, ey_real(ey_from_index(graph, ey_axes(graph, shape).at[i])));
  ey_numbers_t results = ey_mlir_run_scalars(call, 0, position);
  ey_require_count(graph, results.count, 1, "results of the body");
  ey_mlir_guard_assertions(call, guard);
  ey_mlir_check_body(call, ey_axes(graph, shape));
  return results.items[0];
}

static void import_generate(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  ey_indices_t shape = shape_from_operands(call, 0);
  ey_mlir_give_numbers(call, shape, generate(call, shape, NULL));
}

static void import_dim(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_indices_t shape = ey_mlir_operand_shape(call, 0);
  int64_t axis = ey_static_size(graph, ey_mlir_size(call, 1, 0), "the dimension");
  ey_axis_mask(graph, EY_INTS(axis), shape.count);
  ey_mlir_give_scalar(call, ey_from_index(graph, shape.at[axis]));
}

static void import_rank(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_mlir_give_scalar(call, ey_integer(graph, EY_I64, ey_mlir_operand_shape(call, 0).count));
}

// A position from 0 to `last`. Any other fails the call, and is clamped for the kernels that still
// run.
static ey_index_t checked_position(ey_mlir_call_t *call, ey_expr_t position, ey_index_t last) {
  ey_mlir_assert_position(call, EY_NO_INDICES, NULL, position,
                          ey_index_offset(call->graph, last, 1));
  return ey_clamped_position(call->graph, position, last);
}

static ey_indices_t position_in(ey_mlir_call_t *call, ey_indices_t shape, int first) {
  ey_require_count(call->graph, call->operands.count - first, shape.count, "indices");
  for (int i = 0; i < shape.count; i++)
    shape.at[i] = checked_position(call, index_operand(call, first + i),
                                   ey_index_offset(call->graph, shape.at[i], -1));
  return shape;
}

static ey_expr_t has_elements(ey_graph_t *graph, ey_indices_t shape) {
  return ey_in_bounds(graph, ey_indices_repeat(graph, 0, shape.count), shape);
}

static void import_extract(ey_graph_t *graph, ey_mlir_call_t *call) {
  if (call->operands.count == 1 && ey_mlir_operand(call, 0)->scalar.real) {
    ey_mlir_give_value(call, ey_mlir_operand(call, 0));  // such as an argument of a StableHLO body
    return;
  }
  ey_node_t *x = ey_mlir_tensor(call, 0);
  ey_mlir_give_scalar(
      call, ey_load_if(graph, x, position_in(call, x->shape, 1), has_elements(graph, x->shape)));
}

static void import_insert(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_indices_t shape = ey_mlir_operand_shape(call, 1);
  ey_number_t element = ey_mlir_only(graph, ey_mlir_operand(call, 0));
  call->results = ey_mlir_update(graph, ey_mlir_states(graph, ey_mlir_operand_range(call, 1, 1)),
                                 EY_NO_INDICES, EY_NO_INDICES, position_in(call, shape, 2),
                                 (ey_numbers_t){&element, 1}, has_elements(graph, shape));
}

// The position in `shape` of the slice's element at `*axes`, which `make_axes` gives for its sizes.
static ey_indices_t read_slice(ey_mlir_call_t *call, ey_indices_t shape, int next,
                               ey_indices_t *axes,
                               ey_indices_t (*make_axes)(ey_graph_t *, ey_indices_t)) {
  ey_graph_t *graph = call->graph;
  ey_exprs_t offsets = read_list(call, "static_offsets", 0, &next, shape.count);
  ey_indices_t sizes = as_sizes(graph, read_list(call, "static_sizes", 1, &next, shape.count), 0);
  ey_indices_t strides =
      as_sizes(graph, read_list(call, "static_strides", 2, &next, shape.count), 1);
  ey_indices_t position = *axes = make_axes(graph, sizes);
  for (int i = 0; i < shape.count; i++) {
    ey_index_t span = ey_index_offset(
        graph, ey_index_mul(graph, ey_index_offset(graph, sizes.at[i], -1), strides.at[i]), 1);
    ey_index_t last = ey_index_sub(graph, shape.at[i], span);
    ey_index_t start = offsets.items[i]->kind == EY_EXPR_CONSTANT
                           ? ey_size_from(graph, offsets.items[i], 0, EY_MAX_SIZE)
                           : NULL;
    ey_require_at_most(graph, start ? ey_index_add(graph, start, span) : span, shape.at[i],
                       "a slice ends beyond the tensor");
    position.at[i] =
        ey_index_add(graph, start ? start : checked_position(call, offsets.items[i], last),
                     ey_index_mul(graph, axes->at[i], strides.at[i]));
  }
  return position;
}

// Gives `x`, without whichever axes of size 1 the result's type drops.
static void give_rank_reduced(ey_mlir_call_t *call, ey_node_t *x) {
  const ey_mlir_type_t *type = ey_mlir_result_type(call, 0);
  ey_axis_mask_t dropped = 0;
  for (int axis = 0, kept = 0; axis < ey_rank_of(x); axis++) {
    bool has_spare = ey_rank_of(x) - axis > type->rank - kept;
    if (has_spare && ey_is_int(x->shape.at[axis], 1) &&
        (kept >= type->rank || type->sizes[kept] != 1))
      dropped |= ey_axis_bit(axis);
    else
      kept++;
  }
  ey_mlir_give(call, ey_squeeze(call->graph, x, dropped));
}

static void import_extract_slice(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *x = ey_mlir_tensor(call, 0);
  ey_indices_t axes, position = read_slice(call, x->shape, 1, &axes, ey_axes);
  give_rank_reduced(call, ey_compute(graph, ey_extents(axes), ey_load(graph, x, position)));
}

static void import_insert_slice(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_indices_t axes,
      position = read_slice(call, ey_mlir_tensor(call, 1)->shape, 2, &axes, ey_new_axes);
  ey_number_t element = {
      ey_load(graph, ey_reshape(graph, ey_mlir_tensor(call, 0), ey_extents(axes)), axes)};
  call->results = ey_mlir_update(graph, ey_mlir_states(graph, ey_mlir_operand_range(call, 1, 1)),
                                 axes, EY_NO_INDICES, position, (ey_numbers_t){&element, 1}, NULL);
}

// It has no result, but changes what its destination stands for. See scf.forall.
static void import_parallel_insert_slice(ey_graph_t *graph, ey_mlir_call_t *call) {
  import_insert_slice(graph, call);
  call->operation->operands.items[1]->value = call->results.items[0];
}

// For a gather or a scatter: where the element `at` of the slices lies in `whole`. The slices have
// the batch axes of the indices, and then the axes of `whole` that are not indexed.
static ey_indices_t locate(ey_mlir_call_t *call, ey_node_t *indices, ey_ints_t indexed,
                           ey_indices_t whole, ey_indices_t at) {
  ey_graph_t *graph = call->graph;
  ey_indices_t batch = ey_indices_part(at, 0, ey_rank_of(indices) - 1), position = {0};
  for (int axis = 0, next = batch.count; axis < whole.count; axis++) {
    int found = ey_ints_find(&indexed, axis);
    if (found < 0) {
      ey_append(graph, &position, at.at[next++]);
      continue;
    }
    ey_expr_t index =
        ey_load(graph, indices, ey_indices_join(graph, batch, EY_INDICES(ey_int(graph, found))));
    ey_mlir_assert_position(call, batch, NULL, index, whole.at[axis]);
    ey_append(graph, &position, ey_mlir_position(graph, index, whole.at[axis]));
  }
  return position;
}

static ey_indices_t slices_shape(ey_graph_t *graph, const ey_node_t *indices, ey_ints_t indexed,
                                 ey_indices_t whole) {
  ey_require_rank(graph, indices, 1, EY_MAX_RANK, "the indices");
  int last = ey_rank_of(indices) - 1;
  ey_require_equal(graph, indices->shape.at[last], ey_int(graph, indexed.count),
                   "an index has another length");
  ey_indices_t rest = ey_indices_pick(whole, ~ey_axis_mask(graph, indexed, whole.count));
  return ey_indices_join(graph, ey_indices_part(indices->shape, 0, last), rest);
}

// The result may keep each indexed axis, with a size of 1.
static void import_gather(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *x = ey_mlir_tensor(call, 0), *indices = ey_mlir_tensor(call, 1);
  ey_ints_t indexed = ey_mlir_ints(call, "gather_dims");
  ey_indices_t shape = slices_shape(graph, indices, indexed, x->shape);
  ey_indices_t position = locate(call, indices, indexed, x->shape, ey_axes(graph, shape));
  ey_node_t *slices =
      ey_compute(graph, shape, ey_load_if(graph, x, position, has_elements(graph, x->shape)));
  ey_axis_mask_t kept = ey_axis_mask(graph, indexed, ey_rank_of(x)) << (ey_rank_of(indices) - 1);
  ey_mlir_give(call, ey_mlir_result_type(call, 0)->rank == shape.count
                         ? slices
                         : ey_unsqueeze(graph, slices, kept));
}

static void import_scatter(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *indices = ey_mlir_tensor(call, 2);
  ey_ints_t indexed = ey_mlir_ints(call, "scatter_dims");
  ey_indices_t whole = ey_mlir_tensor(call, 1)->shape,
               shape = slices_shape(graph, indices, indexed, whole);
  ey_indices_t axes = ey_new_axes(graph, shape);
  int batch_rank = ey_rank_of(indices) - 1;
  ey_number_t element = {ey_load(graph, ey_reshape(graph, ey_mlir_tensor(call, 0), shape), axes)};
  call->results = ey_mlir_update(graph, ey_mlir_states(graph, ey_mlir_operand_range(call, 1, 1)),
                                 ey_indices_part(axes, batch_rank, axes.count),
                                 ey_indices_part(axes, 0, batch_rank),
                                 locate(call, indices, indexed, whole, axes),
                                 (ey_numbers_t){&element, 1}, has_elements(graph, whole));
}

static void import_pad(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *x = ey_mlir_tensor(call, 0);
  int next = 1;
  ey_indices_t before =
      as_sizes(graph, read_list(call, "low static_low", 0, &next, ey_rank_of(x)), 0);
  ey_indices_t after =
      as_sizes(graph, read_list(call, "high static_high", 1, &next, ey_rank_of(x)), 0);
  ey_node_t *padded = ey_pad(graph, x, before, after, NULL);
  ey_indices_t position = ey_axes(graph, padded->shape);
  for (int i = 0; i < position.count; i++)
    position.at[i] = ey_index_sub(graph, position.at[i], before.at[i]);
  ey_expr_t is_inside = ey_in_bounds(graph, position, x->shape);
  ey_expr_t fill = generate(call, padded->shape, ey_not(graph, is_inside)).real;
  ey_mlir_give(call, !fill->axes.count
                         ? ey_pad(graph, x, before, after, fill)
                         : ey_compute(graph, padded->shape,
                                      ey_select(graph, is_inside, ey_each(graph, padded), fill)));
}

static void import_collapse_shape(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *x = ey_mlir_tensor(call, 0);
  ey_indices_t shape = {0};
  for (const ey_mlir_item_t *group =
           ey_mlir_positional(call, "reassociation", EY_MLIR_GROUP, 0)->first;
       group; group = group->next) {
    ey_axis_mask_t merged = ey_axis_mask(graph, ey_mlir_ints_of(call, group), ey_rank_of(x));
    ey_append(graph, &shape, ey_product(graph, ey_indices_pick(x->shape, merged)));
  }
  ey_mlir_give(call, ey_reshape(graph, x, shape));
}

static void import_reshape(ey_graph_t *graph, ey_mlir_call_t *call) {
  const ey_mlir_item_t *sizes = ey_mlir_find(call, "output_shape");
  ey_node_t *x = ey_mlir_tensor(call, 0);
  if (call->rule->variant) x = ey_reinterpret(graph, x, ey_mlir_result_dtype(call, 0));
  ey_mlir_give(call, ey_reshape(graph, x,
                                sizes ? as_sizes(graph, ey_mlir_mixed_list(call, sizes), 0)
                                      : shape_from_last_operands(call)));
}

// How linalg.pack and linalg.unpack cut a plain tensor of this rank into tiles.
typedef struct {
  ey_ints_t outer, inner;  // the plain axis behind each axis of the packed tensor
  ey_indices_t tiles;
} packing_t;

static packing_t read_packing(ey_mlir_call_t *call, int rank, ey_indices_t packed) {
  ey_graph_t *graph = call->graph;
  packing_t packing = {ey_mlir_ints(call, "outer_dims_perm"), ey_mlir_ints(call, "inner_dims_pos")};
  if (!packing.outer.count) packing.outer = ey_ints_upto(rank);
  ey_axis_mask(graph, packing.outer, rank);
  ey_axis_mask(graph, packing.inner, rank);
  ey_require_count(graph, packing.outer.count, rank, "outer dimensions");
  ey_require_count(graph, packed.count, rank + packing.inner.count, "packed dimensions");
  packing.tiles = ey_indices_repeat(graph, 1, rank);
  for (int i = 0; i < packing.inner.count; i++)
    packing.tiles.at[packing.inner.at[i]] = packed.at[rank + i];
  return packing;
}

static void import_pack(ey_graph_t *graph, ey_mlir_call_t *call) {
  const ey_mlir_item_t *padding = ey_mlir_find(call, "padding_value");
  ey_node_t *x = ey_mlir_tensor(call, 0);
  ey_indices_t shape =
      ey_mlir_tensor(call, ey_mlir_find(call, "static_inner_tiles") ? 1 : call->operands.count - 1)
          ->shape;
  int rank = ey_rank_of(x);
  packing_t packing = read_packing(call, rank, shape);
  ey_indices_t axes = ey_axes(graph, shape), position = {rank};
  for (int i = 0; i < rank; i++)
    position.at[packing.outer.at[i]] =
        ey_index_mul(graph, axes.at[i], packing.tiles.at[packing.outer.at[i]]);
  for (int i = 0; i < packing.inner.count; i++)
    position.at[packing.inner.at[i]] =
        ey_index_add(graph, position.at[packing.inner.at[i]], axes.at[rank + i]);
  ey_expr_t is_inside = ey_in_bounds(graph, position, x->shape),
            element = ey_load_if(graph, x, position, is_inside);
  const ey_mlir_item_t *segments = ey_mlir_find(call, "operandSegmentSizes");
  if (padding || (segments && ey_mlir_ints_of(call, segments).at[2]))
    element = ey_select(graph, is_inside, element, ey_mlir_scalar(call, padding ? 1 : 2));
  ey_mlir_give_computed(call, shape, element);
}

static void import_unpack(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_node_t *x = ey_mlir_tensor(call, 0);
  ey_indices_t shape =
      ey_mlir_tensor(call, ey_mlir_find(call, "static_inner_tiles") ? 1 : call->operands.count - 1)
          ->shape;
  packing_t packing = read_packing(call, shape.count, x->shape);
  ey_indices_t axes = ey_axes(graph, shape), position = {0};
  for (int i = 0; i < ey_rank_of(x); i++) {
    int64_t axis = i < shape.count ? packing.outer.at[i] : packing.inner.at[i - shape.count];
    ey_append(graph, &position,
              (i < shape.count ? ey_index_div : ey_index_mod)(graph, axes.at[axis],
                                                              packing.tiles.at[axis]));
  }
  ey_mlir_give_computed(call, shape,
                        ey_load_if(graph, x, position, ey_in_bounds(graph, position, x->shape)));
}

ey_index_t ey_mlir_affine(ey_graph_t *graph, const ey_mlir_item_t *expression,
                          ey_indices_t inputs) {
  if (expression->kind == EY_MLIR_INTEGER) return ey_int(graph, expression->integer);
  if (expression->kind == EY_MLIR_DIMENSION) return inputs.at[expression->integer];
  ey_index_t x = ey_mlir_affine(graph, expression->first, inputs),
             y = ey_mlir_affine(graph, expression->first->next, inputs);
  if (expression->integer == '+') return ey_index_add(graph, x, y);
  if (expression->integer == '-') return ey_index_sub(graph, x, y);
  if (expression->integer == '*') return ey_index_mul(graph, x, y);
  if (y->high < 1 || y->axes.count)
    ey_fail(graph, EY_INVALID_ARGUMENT,
            "an affine map's divisor must be a positive constant or symbol");
  return (expression->integer == '/'   ? ey_index_div
          : expression->integer == '%' ? ey_index_mod
                                       : ey_index_ceil_div)(graph, x, y);
}

static ey_index_t as_index(ey_graph_t *graph, ey_expr_t value) {
  return ey_index_value(graph, value, ey_int(graph, -EY_MAX_SIZE), ey_int(graph, EY_MAX_SIZE));
}

static void import_affine(ey_graph_t *graph, ey_mlir_call_t *call) {
  const ey_mlir_item_t *map = ey_mlir_positional(call, "map", EY_MLIR_MAP, 0);
  if (map->kind != EY_MLIR_MAP || !map->first)
    ey_fail(graph, EY_INVALID_ARGUMENT, "expected an affine map with a result");
  ey_indices_t inputs = {0};
  for (int i = 0; i < map->integer; i++)
    ey_append(graph, &inputs, as_index(graph, index_operand(call, i)));
  ey_index_t result = ey_mlir_affine(graph, map->first, inputs);
  for (const ey_mlir_item_t *item = map->first->next; item; item = item->next)
    result = (call->rule->variant == EY_OP_min ? ey_index_min : ey_index_max)(
        graph, result, ey_mlir_affine(graph, item, inputs));
  ey_mlir_give_scalar(call, ey_from_index(graph, result));
}

// The sizes of all but the outermost of `count` fields, whose own size may be left out.
static const ey_expr_t *inner_basis(ey_mlir_call_t *call, const ey_mlir_item_t *list, int count) {
  ey_exprs_t basis = ey_mlir_mixed_list(call, list);
  if (basis.count != count)
    ey_require_count(call->graph, basis.count, count - 1, "sizes in the basis");
  return basis.count == count && count ? basis.items + 1 : basis.items;
}

static void import_linearize(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_exprs_t fields =
      ey_mlir_mixed_list(call, ey_mlir_positional(call, "disjoint", EY_MLIR_GROUP, 0));
  const ey_expr_t *basis = inner_basis(call, ey_mlir_require(call, "by"), fields.count);
  ey_expr_t total = index_operand(call, 0);
  for (int i = 1; i < fields.count; i++)
    total = ey_add(graph, ey_mul(graph, total, basis[i - 1]), fields.items[i]);
  ey_mlir_give_scalar(call, total);
}

static void import_delinearize(ey_graph_t *graph, ey_mlir_call_t *call) {
  int count = call->operation->results.count;
  const ey_expr_t *basis =
      inner_basis(call, ey_mlir_positional(call, "static_basis", EY_MLIR_GROUP, 0), count);
  ey_expr_t rest = index_operand(call, 0), *fields = EY_NEW_ARRAY(graph->arena, ey_expr_t, count);
  for (int i = count - 1; i > 0; i--) {
    fields[i] = ey_floor_remainder(graph, rest, basis[i - 1]);
    rest = ey_div(graph, ey_sub(graph, rest, fields[i]), basis[i - 1]);
  }
  for (int i = 0; i < count; i++) ey_mlir_give_scalar(call, i ? fields[i] : rest);
}

const ey_mlir_rule_t ey_mlir_tensor_rules[] = {
    {"tensor.empty flow.tensor.empty", import_empty},
    {"tensor.splat flow.tensor.splat", import_splat, EY_MLIR_PARTWISE},
    {"tensor.from_elements", import_from_elements, EY_MLIR_PARTWISE},
    {"tensor.generate", import_generate},
    {"tensor.dim", import_dim, EY_MLIR_UNTYPED},
    {"tensor.rank", import_rank, EY_MLIR_UNTYPED},
    {"tensor.extract flow.tensor.load", import_extract, EY_MLIR_UNTYPED | EY_MLIR_PARTWISE},
    {"tensor.insert", import_insert},
    {"tensor.extract_slice", import_extract_slice, EY_MLIR_PARTWISE},
    {"tensor.insert_slice", import_insert_slice, EY_MLIR_PARTWISE},
    {"tensor.parallel_insert_slice", import_parallel_insert_slice},
    {"tensor.gather", import_gather, EY_MLIR_PARTWISE},
    {"tensor.scatter", import_scatter, EY_MLIR_PARTWISE},
    {"tensor.pad", import_pad},
    {"tensor.collapse_shape", import_collapse_shape, EY_MLIR_PARTWISE},
    {"tensor.expand_shape flow.tensor.reshape", import_reshape, EY_MLIR_PARTWISE, false},
    {"flow.tensor.bitcast", import_reshape, 0, true},
    {"linalg.pack tensor.pack", import_pack, EY_MLIR_PARTWISE},
    {"linalg.unpack tensor.unpack", import_unpack, EY_MLIR_PARTWISE},
    {"affine.apply affine.min", import_affine, 0, EY_OP_min},
    {"affine.max", import_affine, 0, EY_OP_max},
    {"affine.linearize_index", import_linearize},
    {"affine.delinearize_index", import_delinearize},
    {0},
};
