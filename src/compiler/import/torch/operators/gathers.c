// Reading at positions that come from data.
#include "compiler/import/torch/operators/operators.h"
#include "compiler/ops/compaction.h"
#include "compiler/ops/sequences.h"

ey_node_t *ey_aten_positions(ey_aten_call_t *call, const char *name) {
  ey_graph_t *graph = call->graph;
  ey_node_t *positions = ey_aten_real(call, name);
  if (!ey_dtype_is_integer(positions->dtype) && !ey_is_int(ey_product(graph, positions->shape), 0))
    ey_fail(graph, EY_INVALID_ARGUMENT, "\"%s\" must hold integers", name);
  ey_expr_t position = ey_cast(graph, ey_each(graph, positions), EY_I64);
  ey_expr_t beyond = ey_integer(graph, EY_I64, EY_MAX_SIZE);
  return ey_compute(graph, positions->shape,
                    ey_select(graph, ey_is_negative(graph, position), beyond, position));
}

// A tensor of positions for each axis of `x`, or NULL. A mask gives those where it is true.
static ey_nodes_t index_tensors(ey_aten_call_t *call, ey_node_t *x) {
  ey_graph_t *graph = call->graph;
  ey_aten_values_t list = ey_aten_list(call, "indices");
  ey_nodes_t tensors = {0};
  for (int i = 0; i < list.count; i++) {
    ey_node_t *index =
        list.items[i]->kind == EY_ATEN_NONE ? NULL : ey_aten_read(graph, list.items[i]).real;
    bool is_mask = index && (index->dtype == EY_BOOL || index->dtype == EY_U8);
    int first = tensors.count, end = first + (is_mask ? ey_rank_of(index) : 1);
    if (end > ey_rank_of(x) || end == first)
      ey_fail(graph, EY_INVALID_ARGUMENT, "the indices do not fit the dimensions");
    if (!is_mask) {
      EY_PUSH(graph->arena, tensors, index);
      continue;
    }
    ey_require_shape(graph, index, ey_indices_part(x->shape, first, end), "the mask");
    ey_nodes_t coordinates = ey_true_coordinates(graph, index);
    for (int axis = 0; axis < coordinates.count; axis++)
      EY_PUSH(graph->arena, tensors, coordinates.items[axis]);
  }
  while (tensors.count < ey_rank_of(x)) EY_PUSH(graph->arena, tensors, NULL);
  return tensors;
}

// The index tensors broadcast together. Their axes stand where they do if they are neighbours, and
// otherwise come first.
ey_aten_selection_t ey_aten_selection(ey_aten_call_t *call, ey_node_t *x) {
  ey_graph_t *graph = call->graph;
  ey_nodes_t tensors = index_tensors(call, x);
  ey_indices_t common = {0}, kept = {0};
  int first = -1;
  for (int i = 0; i < tensors.count; i++) {
    if (!tensors.items[i]) {
      ey_append(graph, &kept, x->shape.at[i]);
      continue;
    }
    common = ey_broadcast_shapes(graph, common, tensors.items[i]->shape);
    first = first < 0 ? i : tensors.items[i - 1] ? first : 0;
  }
  first = EY_MAX(first, 0);
  ey_aten_selection_t selection = {ey_indices_join(graph, ey_indices_part(kept, 0, first), common)};
  selection.shape =
      ey_indices_join(graph, selection.shape, ey_indices_part(kept, first, kept.count));
  selection.indexed = ey_axis_range(first, first + common.count);
  ey_indices_t axes = ey_axes(graph, selection.shape),
               others = ey_indices_pick(axes, ~selection.indexed);
  for (int i = 0, next = 0; i < tensors.count; i++) {
    ey_node_t *index = tensors.items[i];
    if (!index) {
      ey_append(graph, &selection.source, others.at[next++]);
      continue;
    }
    if (!ey_is_int(ey_product(graph, common), 0)) ey_check_indices(graph, index, x->shape.at[i]);
    ey_indices_t at = ey_broadcast_position(graph, index->shape, common,
                                            ey_indices_pick(axes, selection.indexed));
    ey_append(graph, &selection.source,
              ey_wrapped_position(graph, ey_load(graph, index, at), x->shape.at[i]));
  }
  return selection;
}

static ey_node_t *import_index(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  ey_aten_selection_t selection = ey_aten_selection(call, x);
  return ey_compute(graph, selection.shape, ey_load(graph, x, selection.source));
}

static ey_node_t *import_index_select(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self_with_axis(call);
  return ey_gather(graph, x, ey_as_vector(graph, ey_aten_positions(call, "index")),
                   ey_aten_axis(call, "dim", ey_rank_of(x)));
}

static ey_node_t *import_gather(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self_with_axis(call), *positions = ey_aten_positions(call, "index");
  if (ey_is_int(ey_product(graph, positions->shape), 0))
    return ey_zeros(graph, x->dtype, positions->shape);
  if (!ey_rank_of(positions)) positions = ey_as_vector(graph, positions);
  return ey_gather_elements(graph, x, positions, ey_aten_axis(call, "dim", ey_rank_of(x)));
}

static ey_node_t *import_take(ey_graph_t *graph, ey_aten_call_t *call) {
  return ey_gather(graph, ey_as_vector(graph, ey_aten_self(call)), ey_aten_real(call, "index"), 0);
}

static ey_node_t *rows_at_indices(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *table = ey_aten_self(call);
  ey_require_rank(graph, table, 2, 2, "the weights");
  return ey_gather(graph, table, ey_aten_positions(call, "indices"), 0);
}

// Shortens each row that is looked up, if it is longer than `max_norm`.
static ey_node_t *import_renormalise(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *table = ey_widened(graph, ey_aten_self(call)),
            *rows = ey_as_vector(graph, ey_aten_real(call, "indices"));
  ey_require_rank(graph, table, 2, 2, "the weights");
  ey_node_t *marks = ey_compute(graph, rows->shape, ey_bits(graph, EY_BOOL, true));
  ey_node_t *is_used = ey_zeros(graph, EY_BOOL, EY_INDICES(table->shape.at[0]));
  is_used = ey_scatter_elements(graph, EY_SCATTER_ASSIGN, is_used, rows, marks, 0);
  ey_node_t *norms = ey_aten_norm(graph, table, ey_axis_bit(1), ey_aten_float(call, "norm_type"));
  ey_expr_t norm = ey_each(graph, norms), most = ey_aten_scalar(call, "max_norm", norm->dtype);
  ey_expr_t shrinks =
      ey_and(graph, ey_each(graph, ey_along_axis(graph, is_used, 0, 2)), ey_lt(graph, most, norm));
  ey_expr_t scale = ey_select(graph, shrinks, ey_div(graph, most, ey_plus(graph, norm, 1e-7)),
                              ey_number(graph, norm, 1));
  return ey_apply_onto(graph, EY_OP_mul, table, ey_compute(graph, norms->shape, scale));
}

enum { SUM, MEAN, MAXIMUM };
enum { MEANS_NONE, COUNTS_FROM_END };  // what a negative padding_idx does

// Combines each row of `rows` into its bag, where the last bag takes those that count for none.
static ey_node_t *fill_bags(ey_graph_t *graph, ey_op_t op, ey_node_t *rows, ey_node_t *bag_of_row,
                            ey_index_t count) {
  ey_indices_t shape = ey_indices_with(rows->shape, 0, ey_index_offset(graph, count, 1));
  ey_node_t *bags = ey_compute(graph, shape, ey_identity(graph, op, rows->dtype));
  bags = ey_scatter_slices(graph, op, bags, ey_unsqueeze(graph, bag_of_row, ey_axis_bit(1)), rows);
  return ey_slice(graph, bags, 0, ey_int(graph, 0), count);
}

// A row's bag is one less than the number of offsets at or before it.
static ey_node_t *bags_of_rows(ey_graph_t *graph, ey_aten_call_t *call, ey_node_t *indices,
                               ey_index_t count) {
  ey_node_t *offsets = ey_aten_positions(call, "offsets");
  ey_index_t length = indices->shape.at[0];
  ey_node_t *starts = ey_zeros(graph, EY_I64, EY_INDICES(ey_index_offset(graph, length, 1)));
  starts = ey_scatter_elements(graph, EY_OP_add, starts, offsets,
                               ey_compute(graph, offsets->shape, ey_integer(graph, EY_I64, 1)), 0);
  starts = ey_slice(graph, ey_scan_along(graph, EY_OP_add, starts, 0), 0, ey_int(graph, 0), length);
  ey_expr_t padding = ey_aten_scalar_or(call, "padding_idx", EY_I64, -1);
  if (call->variant == COUNTS_FROM_END && ey_aten_has(call, "padding_idx"))
    padding =
        ey_from_index(graph, ey_wrapped_position(graph, padding, ey_aten_self(call)->shape.at[0]));
  ey_expr_t is_padding = ey_eq(graph, ey_each(graph, indices), padding);
  return ey_compute(graph, indices->shape,
                    ey_select(graph, is_padding, ey_from_index(graph, count),
                              ey_plus(graph, ey_each(graph, starts), -1)));
}

static ey_node_t *import_embedding_bag(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *indices = ey_aten_positions(call, "indices"), *offsets = ey_aten_real(call, "offsets");
  ey_require_rank(graph, indices, 1, 1, "the indices");
  ey_require_rank(graph, offsets, 1, 1, "the offsets");
  ey_node_t *rows = ey_widened(graph, rows_at_indices(graph, call)),
            *weights = ey_aten_optional(call, "per_sample_weights");
  if (weights) rows = ey_apply_onto(graph, EY_OP_mul, rows, ey_along_axis(graph, weights, 0, 2));
  ey_index_t count = ey_aten_extent(
      graph,
      ey_index_offset(graph, offsets->shape.at[0], -ey_aten_flag(call, "include_last_offset")));
  ey_node_t *bag_of_row = bags_of_rows(graph, call, indices, count);
  int64_t mode = ey_aten_int(call, "mode");
  ey_node_t *bags =
      fill_bags(graph, mode == MAXIMUM ? EY_OP_max : EY_OP_add, rows, bag_of_row, count);
  if (mode == SUM) return bags;
  ey_node_t *ones = ey_compute(graph, EY_INDICES(indices->shape.at[0], ey_int(graph, 1)),
                               ey_float(graph, rows->dtype, 1));
  ey_expr_t size =
      ey_each_in(graph, fill_bags(graph, EY_OP_add, ones, bag_of_row, count), bags->shape);
  ey_expr_t y = mode == MEAN ? ey_div(graph, ey_each(graph, bags), size) : ey_each(graph, bags),
            zero = ey_number(graph, y, 0);
  return ey_compute(graph, bags->shape, ey_select(graph, ey_eq(graph, size, zero), zero, y));
}

static ey_node_t *import_one_hot(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *classes = ey_aten_positions(call, "self");
  int rank = ey_rank_of(classes);
  ey_index_t count = ey_aten_size(call, "num_classes");
  if (ey_is_int(count, -1))
    count = ey_index_offset(
        graph,
        ey_size_from(graph,
                     ey_only_element(
                         graph, ey_reduce_along(graph, EY_OP_max, classes, ey_axis_range(0, rank))),
                     0, INT32_MAX),
        1);
  ey_check_indices(graph, classes, count);
  ey_node_t *all = ey_iota(graph, EY_I64, EY_INDICES(ey_aten_extent(graph, count)), 0);
  return ey_apply_binary(graph, EY_OP_eq, ey_unsqueeze(graph, classes, ey_axis_bit(rank)), all);
}

// The variant is whether each axis has a result of its own.
static ey_node_t *import_nonzero(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_nodes_t columns = ey_true_coordinates(graph, ey_aten_self_with_axis(call));
  for (int i = 0; i < columns.count && call->variant; i++) ey_aten_give(call, columns.items[i]);
  if (call->variant) return NULL;
  ey_index_t rank = ey_int(graph, ey_rank_of(ey_aten_self(call)));
  return ey_slice(graph, ey_stack(graph, columns.items, columns.count, 1), 1, ey_int(graph, 0),
                  rank);
}

static ey_node_t *import_masked_select(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call), *mask = ey_aten_real(call, "mask");
  ey_indices_t shape = ey_broadcast_shapes(graph, x->shape, mask->shape);
  mask = ey_as_vector(graph, ey_broadcast_to(graph, ey_convert(graph, mask, EY_BOOL), shape));
  return ey_gather(graph, ey_as_vector(graph, ey_broadcast_to(graph, x, shape)),
                   ey_true_positions(graph, mask), 0);
}

#define BAGS                                                                        \
  "weight indices offsets scale_grad_by_freq=0 mode=0 sparse=0 per_sample_weights " \
  "include_last_offset=0 "

const ey_aten_row_t ey_aten_gathers_rows[] = {
    {"index.Tensor _unsafe_index.Tensor index.Tensor_hacked_twin", "self indices", import_index,
     EY_ATEN_PARTWISE},
    {"index_select", "self dim index", import_index_select, EY_ATEN_PARTWISE},
    {"gather", "self dim index", import_gather, EY_ATEN_PARTWISE},
    {"take", "self index", import_take, EY_ATEN_PARTWISE},
    {"embedding", "weight indices padding_idx=-1 scale_grad_by_freq=0 sparse=0", rows_at_indices},
    {"embedding_renorm", "self indices max_norm norm_type", import_renormalise},
    {"embedding_bag _embedding_bag _embedding_bag_forward_only", BAGS "padding_idx=-1",
     import_embedding_bag, 0, MEANS_NONE},
    {"embedding_bag.padding_idx", BAGS "padding_idx", import_embedding_bag, 0, COUNTS_FROM_END},
    {"one_hot", "self num_classes=-1", import_one_hot},
    {"nonzero argwhere", "self", import_nonzero},
    {"nonzero_numpy where", "self", import_nonzero, 0, true},
    {"masked_select", "self mask", import_masked_select},
    {0},
};
