// Sequences and optionals. They exist only while compiling, as lists of tensors or as one stack.
#include <inttypes.h>

#include "compiler/fold/evaluate.h"
#include "compiler/import/onnx/iteration.h"
#include "compiler/import/onnx/operators/operators.h"

enum { LONGEST_LIST = 4096 };

static ey_node_t *give(ey_onnx_call_t *call, int position, ey_onnx_value_t value) {
  ey_onnx_set_value(call, position, EY_COPY(call->graph->arena, &value));
  return NULL;
}

static ey_node_t *give_list(ey_onnx_call_t *call, ey_nodes_t items) {
  return give(call, 0, (ey_onnx_value_t){EY_ONNX_LIST, .items = items});
}

static bool is_sequence(const ey_onnx_value_t *value) {
  return value->kind == EY_ONNX_LIST || value->kind == EY_ONNX_STACK;
}

static const ey_onnx_value_t *sequence_input(ey_onnx_call_t *call) {
  const ey_onnx_value_t *value = ey_onnx_input_value(call, 0);
  if (!is_sequence(value)) ey_fail(call->graph, EY_INVALID_ARGUMENT, "input 0 must be a sequence");
  return value;
}

static ey_node_t *stacked(ey_graph_t *graph, const ey_onnx_value_t *sequence) {
  ey_node_t *stack = ey_onnx_as_tensor(graph, sequence);
  if (!stack) ey_fail(graph, EY_INVALID_ARGUMENT, "the sequence is empty");
  return stack;
}

// A position up to `last` in a list of `count`, given by an input or else `last` itself.
static int list_position(ey_onnx_call_t *call, int input, int count, int last) {
  int64_t position = ey_onnx_optional(call, input) ? ey_onnx_known_int(call, input) : last;
  if (position < -count || position > last || last < 0)
    ey_fail(call->graph, EY_INVALID_ARGUMENT,
            "position %" PRId64 " is out of range for a sequence of %d", position, count);
  return (int)(position < 0 ? position + count : position);
}

// The same for a stack, whose length is a size.
static ey_index_t stack_position(ey_onnx_call_t *call, int input, ey_index_t count,
                                 ey_index_t last) {
  ey_graph_t *graph = call->graph;
  ey_index_t position =
      ey_onnx_optional(call, input) ? ey_onnx_size(call, input, -EY_MAX_SIZE) : last;
  if (position != last) position = ey_index_from_start(graph, position, count);
  ey_require_at_most(graph, ey_int(graph, 0), position, "a position is before the sequence");
  ey_require_at_most(graph, position, last, "a position is past the sequence");
  return position;
}

// Appends some items, which are stacked. No other item moves.
static ey_onnx_value_t *push(ey_graph_t *graph, const ey_onnx_value_t *stack, ey_node_t *rows) {
  ey_node_t *buffer = ey_onnx_parts_of(graph, stack).contents;
  ey_index_t count = stack->tensor->shape.at[0];
  ey_expr_t position = ey_from_index(graph, count);
  buffer = ey_onnx_make_room(graph, buffer, rows, position,
                             "the items of a sequence of unknown length differ in size");
  return ey_onnx_stack_in(graph, ey_onnx_write_rows(graph, buffer, rows, position),
                          ey_index_add(graph, count, rows->shape.at[0]));
}

// Appends `inserted` to a stack or, if that is NULL, drops the last item.
static ey_onnx_value_t *push_or_pop(ey_graph_t *graph, const ey_onnx_value_t *stack,
                                    ey_node_t *inserted) {
  ey_node_t *buffer = ey_onnx_parts_of(graph, stack).contents;
  ey_index_t fewer = ey_index_offset(graph, stack->tensor->shape.at[0], -1);
  if (!inserted) return ey_onnx_stack_in(graph, buffer, ey_index_positive_part(graph, fewer));
  int rank = ey_rank_of(buffer) - 1;
  ey_require_rank(graph, inserted, rank, rank, "an item of a sequence of unknown length");
  return push(graph, stack, ey_unsqueeze(graph, inserted, ey_axis_bit(0)));
}

static bool depends_on_data(ey_onnx_call_t *call, int input) {
  ey_node_t *position = ey_onnx_optional(call, input);
  if (!position) return false;
  ey_index_t known =
      ey_try_size_at(call->graph, ey_reshape(call->graph, position, EY_NO_INDICES), 0);
  return !known || !ey_is_static(known);
}

// A list can change at any position only if its items, and `inserted` unless it is NULL, are alike.
static const ey_onnx_value_t *as_stack_if_uniform(ey_graph_t *graph, const ey_onnx_value_t *list,
                                                  ey_node_t *inserted) {
  ey_nodes_t items = list->items;
  const ey_node_t *model = items.count ? items.items[0] : inserted;
  if (!model || (inserted && !ey_same_indices(inserted->shape, model->shape))) return list;
  for (int i = 0; i < items.count; i++)
    if (!ey_same_indices(items.items[i]->shape, model->shape)) return list;
  ey_node_t *stack = items.count
                         ? stacked(graph, list)
                         : ey_zeros(graph, model->dtype,
                                    ey_indices_insert(graph, model->shape, 0, ey_int(graph, 0)));
  return ey_onnx_stack_in(graph, stack, ey_int(graph, items.count));
}

// The sequence with `inserted` put in or, if that is NULL, with one item taken out.
static ey_node_t *splice(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *inserted, int input) {
  const ey_onnx_value_t *sequence = sequence_input(call);
  int removed = !inserted;
  if (sequence->kind == EY_ONNX_LIST && depends_on_data(call, input))
    sequence = as_stack_if_uniform(graph, sequence, inserted);
  if (sequence->kind == EY_ONNX_LIST) {
    int count = sequence->items.count,
        position = list_position(call, input, count, count - removed);
    ey_nodes_t items = {0};
    for (int i = 0; i <= count; i++) {
      if (i == position && inserted) EY_PUSH(graph->arena, items, inserted);
      if (i < count && (inserted || i != position))
        EY_PUSH(graph->arena, items, sequence->items.items[i]);
    }
    return give_list(call, items);
  }
  ey_node_t *stack = sequence->tensor, *parts[3];
  ey_index_t count = stack->shape.at[0];
  ey_index_t position = stack_position(call, input, count, ey_index_offset(graph, count, -removed));
  ey_index_t rest = ey_index_offset(graph, position, removed);
  if (rest == count && graph->region->loop_depth)
    return give(call, 0, *push_or_pop(graph, sequence, inserted));
  parts[0] = ey_slice(graph, stack, 0, ey_int(graph, 0), ey_index_positive_part(graph, position));
  parts[1] = inserted ? ey_unsqueeze(graph, inserted, ey_axis_bit(0)) : NULL;
  parts[2 - removed] = ey_slice(graph, stack, 0, rest,
                                ey_index_positive_part(graph, ey_index_sub(graph, count, rest)));
  return give(call, 0,
              (ey_onnx_value_t){EY_ONNX_STACK, ey_concatenate(graph, parts, 3 - removed, 0)});
}

// Appends each slice of `item` along an axis as an item of its own.
static ey_node_t *append_slices(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *item,
                                int axis) {
  const ey_onnx_value_t *sequence = sequence_input(call);
  ey_node_t *rows = ey_unsqueeze(graph, ey_move_axis(graph, item, axis, 0), ey_axis_bit(axis + 1));
  if (sequence->kind == EY_ONNX_LIST) return give(call, 0, (ey_onnx_value_t){EY_ONNX_STACK, rows});
  int rank = ey_rank_of(sequence->tensor) - 1;
  ey_require_rank(graph, item, rank, rank, "an item of a sequence of unknown length");
  return give(call, 0, *push(graph, sequence, rows));
}

static ey_node_t *import_insert(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *item = ey_onnx_input(call, 1);
  const ey_onnx_join_t *join = ey_map_get(&call->importer->joins, call->node);
  // An unrolled loop makes a list, which may hold anything.
  if (!join || graph->region->loop_depth == join->loop_depth) return splice(graph, call, item, 2);
  int axis = ey_wrap_axis(graph, join->axis, ey_rank_of(item));
  return ey_is_static(item->shape.at[axis]) ? splice(graph, call, item, 2)
                                            : append_slices(graph, call, item, axis);
}

static ey_node_t *import_erase(ey_graph_t *graph, ey_onnx_call_t *call) {
  return splice(graph, call, NULL, 1);
}

static ey_node_t *import_construct(ey_graph_t *graph, ey_onnx_call_t *call) {
  (void)graph;
  return give_list(call, ey_onnx_inputs_from(call, 0));
}

static ey_node_t *import_at(ey_graph_t *graph, ey_onnx_call_t *call) {
  const ey_onnx_value_t *sequence = sequence_input(call);
  ey_node_t *position = ey_reshape(graph, ey_onnx_input(call, 1), EY_NO_INDICES);
  ey_index_t known = ey_try_size_at(graph, position, 0);
  int count = sequence->items.count;
  if (sequence->kind == EY_ONNX_LIST && known && ey_is_static(known))
    return sequence->items.items[list_position(call, 1, count, count - 1)];
  return ey_gather(graph, stacked(graph, sequence), position, 0);
}

static ey_node_t *import_length(ey_graph_t *graph, ey_onnx_call_t *call) {
  const ey_onnx_value_t *sequence = sequence_input(call);
  ey_index_t length = sequence->kind == EY_ONNX_LIST ? ey_int(graph, sequence->items.count)
                                                     : sequence->tensor->shape.at[0];
  return ey_scalar(graph, ey_from_index(graph, length));
}

static ey_node_t *import_concat(ey_graph_t *graph, ey_onnx_call_t *call) {
  const ey_onnx_value_t *sequence = sequence_input(call);
  int64_t given = ey_onnx_required_int(call, "axis");
  bool is_new_axis = ey_onnx_int(call, "new_axis", 0);
  ey_nodes_t items = sequence->items;
  if (items.count) {
    int axis = ey_wrap_axis(call->graph, given, ey_rank_of(items.items[0]) + is_new_axis);
    return (is_new_axis ? ey_stack : ey_concatenate)(graph, items.items, items.count, axis);
  }
  ey_node_t *stack = stacked(graph, sequence);
  int axis = ey_wrap_axis(call->graph, given, ey_rank_of(stack) - !is_new_axis);
  stack = ey_move_axis(graph, stack, 0, axis);
  return is_new_axis ? stack : ey_merge_axes(graph, stack, axis, axis + 2);
}

static ey_node_t *split_by_sizes(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x, int axis) {
  ey_nodes_t items = {0};
  ey_index_t start = ey_int(graph, 0);
  for (int i = 0, count = ey_onnx_length(call, 1); i < count; i++) {
    ey_index_t size = ey_size_from(graph, ey_onnx_element(call, 1, i), 0, EY_MAX_SIZE);
    EY_PUSH(graph->arena, items, ey_slice(graph, x, axis, start, size));
    start = ey_index_add(graph, start, size);
  }
  ey_require_equal(graph, start, x->shape.at[axis], "the parts do not add up to the axis");
  return give_list(call, items);
}

// The one size that an unknown number of parts all have, as when ConstantOfShape gives them; or
// NULL.
static ey_index_t common_size(ey_graph_t *graph, ey_node_t *sizes) {
  if (ey_rank_of(sizes) != 1 || ey_is_static(sizes->shape.at[0])) return NULL;
  ey_expr_t size = sizes->kind == EY_NODE_COMPUTE ? ey_body(sizes) : NULL;
  return size && size->kind == EY_EXPR_CONSTANT && ey_dtype_is_integer(size->dtype) &&
                 (int64_t)size->bits > 0
             ? ey_size_from(graph, size, 1, EY_MAX_SIZE)
             : NULL;
}

static ey_node_t *import_split(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0), *split = ey_onnx_optional(call, 1);
  int axis = ey_onnx_axis_of(call, x, 0);
  ey_index_t size = x->shape.at[axis], each = split ? common_size(graph, split) : ey_int(graph, 1);
  if (split && each)
    ey_require_equal(graph, ey_index_mul(graph, each, split->shape.at[0]), size,
                     "the parts do not add up to the axis");
  if (!each && ey_rank_of(split)) return split_by_sizes(graph, call, x, axis);
  if (!each) each = ey_onnx_size(call, 1, 1);
  ey_index_t count = ey_index_ceil_div(graph, size, each);
  bool is_kept = split || ey_onnx_int(call, "keepdims", 1);
  if (!ey_is_static(count) || count->constant > LONGEST_LIST) {
    ey_exact_quotient(graph, size, each, "a dynamic number of parts must all be of one size");
    ey_indices_t shape =
        ey_indices_insert(graph, ey_indices_with(x->shape, axis, each), axis, count);
    ey_node_t *stack = ey_move_axis(graph, is_kept ? ey_reshape(graph, x, shape) : x, axis, 0);
    return give(call, 0, (ey_onnx_value_t){EY_ONNX_STACK, stack});
  }
  ey_nodes_t items = {0};
  for (int i = 0; i < count->constant; i++) {
    ey_index_t start = ey_index_scale(graph, each, i);
    ey_index_t length = ey_index_min(graph, each, ey_index_sub(graph, size, start));
    EY_PUSH(graph->arena, items,
            is_kept ? ey_slice(graph, x, axis, start, length) : ey_take(graph, x, axis, start));
  }
  return give_list(call, items);
}

// Runs the body on an item of each sequence, and on the whole of each tensor.
static ey_onnx_values_t map_items(ey_onnx_call_t *call, ey_onnx_values_t items) {
  ey_onnx_values_t inputs = {0};
  for (int i = 0, next = 0; i < call->inputs.count; i++) {
    ey_onnx_value_t *input = ey_onnx_input_value(call, i);
    EY_PUSH(call->graph->arena, inputs, is_sequence(input) ? items.items[next++] : input);
  }
  return ey_onnx_import_subgraph(call, ey_onnx_subgraph(call, "body"), inputs);
}

static void map_lists(ey_graph_t *graph, ey_onnx_call_t *call, ey_onnx_values_t lists) {
  int count = lists.items[0]->items.count;
  ey_nodes_t *results = EY_NEW_ARRAY(graph->arena, ey_nodes_t, call->outputs.count);
  for (int i = 0; i < lists.count; i++)
    ey_onnx_require_length(call, "a mapped sequence", lists.items[i]->items.count, count);
  for (int item = 0; item < count; item++) {
    ey_onnx_values_t items = {0};
    for (int i = 0; i < lists.count; i++)
      EY_PUSH(graph->arena, items, ey_onnx_value_of(graph, lists.items[i]->items.items[item]));
    ey_onnx_values_t outputs = map_items(call, items);
    ey_onnx_require_length(call, "the body's list of outputs", outputs.count, call->outputs.count);
    for (int i = 0; i < outputs.count; i++) {
      if (outputs.items[i]->kind != EY_ONNX_TENSOR)
        ey_fail(graph, EY_INVALID_ARGUMENT, "the body's outputs must be tensors");
      EY_PUSH(graph->arena, results[i], outputs.items[i]->tensor);
    }
  }
  for (int i = 0; i < call->outputs.count; i++)
    give(call, i, (ey_onnx_value_t){EY_ONNX_LIST, .items = results[i]});
}

static ey_node_t *import_map(ey_graph_t *graph, ey_onnx_call_t *call) {
  bool are_lists = sequence_input(call)->kind == EY_ONNX_LIST;
  ey_onnx_values_t sequences = {0};
  for (int i = 0; i < call->inputs.count; i++) {
    ey_onnx_value_t *input = ey_onnx_input_value(call, i);
    if (is_sequence(input)) EY_PUSH(graph->arena, sequences, input);
    are_lists &= input->kind != EY_ONNX_STACK;
  }
  if (are_lists) {
    map_lists(graph, call, sequences);
    return NULL;
  }
  ey_nodes_t stacks = {0};
  for (int i = 0; i < sequences.count; i++)
    EY_PUSH(graph->arena, stacks, stacked(graph, sequences.items[i]));
  ey_onnx_values_t results = ey_onnx_scan(call, (ey_onnx_values_t){0}, stacks, map_items);
  for (int i = 0; i < results.count; i++)
    give(call, i, (ey_onnx_value_t){EY_ONNX_STACK, results.items[i]->tensor});
  return NULL;
}

static bool has_element(const ey_onnx_call_t *call) {
  return call->inputs.count && call->inputs.items[0] &&
         call->inputs.items[0]->kind != EY_ONNX_NOTHING;
}

static ey_node_t *import_optional(ey_graph_t *graph, ey_onnx_call_t *call) {
  (void)graph;
  return give(call, 0,
              has_element(call) ? *call->inputs.items[0] : (ey_onnx_value_t){EY_ONNX_NOTHING});
}

static ey_node_t *import_has_element(ey_graph_t *graph, ey_onnx_call_t *call) {
  return ey_scalar(graph, ey_integer(graph, EY_BOOL, has_element(call)));
}

static ey_node_t *import_get_element(ey_graph_t *graph, ey_onnx_call_t *call) {
  if (!has_element(call)) ey_fail(graph, EY_INVALID_ARGUMENT, "the optional is empty");
  return import_optional(graph, call);
}

const ey_onnx_operator_t ey_onnx_sequence_operators[] = {
    {"ConcatFromSequence", import_concat},
    {"Optional", import_optional},
    {"OptionalGetElement", import_get_element},
    {"OptionalHasElement", import_has_element},
    {"SequenceAt", import_at},
    {"SequenceConstruct", import_construct},
    {"SequenceEmpty", import_construct},
    {"SequenceErase", import_erase},
    {"SequenceInsert", import_insert},
    {"SequenceLength", import_length},
    {"SequenceMap", import_map},
    {"SplitToSequence", import_split},
    {0},
};
