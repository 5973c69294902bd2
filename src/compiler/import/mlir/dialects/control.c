// Calls, branches and loops, and the tuples and tokens that pass through them.
#include "compiler/import/mlir/dialects/dialects.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/loops.h"

enum { MAX_TUPLE_TENSORS = 1 << 16 };

static void import_call(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  ey_mlir_symbol_t *function = ey_mlir_named_symbol(call, "callee decomposition");
  if (function->operation->regions.count)
    call->results = ey_mlir_inline(call->importer, function, call->operands);
  else
    ey_mlir_call_host(call, function->name);
}

static void import_region(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  call->results = ey_mlir_run_region(call, 0, call->operands);
}

// Its operands only say how IREE would divide the work.
static void import_dispatch_region(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  call->results = ey_mlir_run_region(call, 0, (ey_mlir_values_t){0});
}

static void import_identity(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  ey_mlir_give_value(call, ey_mlir_operand(call, 0));
}

static int count_members(ey_mlir_values_t values) {
  int count = values.count;
  for (int i = 0; i < values.count && count <= MAX_TUPLE_TENSORS; i++)
    count += count_members(values.items[i]->elements);
  return count;
}

static void import_tuple(ey_graph_t *graph, ey_mlir_call_t *call) {
  struct ey_mlir_value tuple = {0};
  if (call->rule->variant) tuple.elements = call->operands;
  if (count_members(tuple.elements) > MAX_TUPLE_TENSORS)
    ey_fail(graph, EY_UNIMPLEMENTED, "a tuple can have at most %d members", MAX_TUPLE_TENSORS);
  ey_mlir_give_value(call, ey_mlir_new_value(graph, tuple));
}

static void import_tuple_element(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_mlir_values_t elements = ey_mlir_operand(call, 0)->elements;
  ey_ints_t index = ey_mlir_ints_of(call, ey_mlir_positional(call, "index", EY_MLIR_GROUP, 0));
  if (index.count != 1 || index.at[0] < 0 || index.at[0] >= elements.count)
    ey_fail(graph, EY_INVALID_ARGUMENT, "the tuple has %d elements", elements.count);
  ey_mlir_give_value(call, elements.items[index.at[0]]);
}

static ey_mlir_values_t results_like(ey_graph_t *graph, ey_node_t *node, int first,
                                     ey_mlir_values_t models) {
  ey_nodes_t results = {0};
  for (int i = first; i < node->result_types.count; i++)
    EY_PUSH(graph->arena, results, ey_result(graph, node, i));
  return ey_mlir_unflatten(graph, models, &results.items);
}

// Runs region `first` if its condition holds, and otherwise goes on to the next. The last has none.
static ey_mlir_values_t branch(ey_mlir_call_t *call, const ey_expr_t *conditions, int first,
                               int last) {
  ey_graph_t *graph = call->graph;
  if (first == last || ey_is_bits(conditions[first], true))
    return first < call->operation->regions.count
               ? ey_mlir_run_region(call, first,
                                    ey_mlir_operand_range(call, 1, call->operands.count - 1))
               : (ey_mlir_values_t){0};
  if (ey_is_bits(conditions[first], false)) return branch(call, conditions, first + 1, last);
  ey_mlir_values_t values[2];
  ey_mlir_body_t *body = call->importer->body;
  if (body) {  // an element has no control flow, so both arms are computed
    ey_expr_t is_reached = body->is_reached;
    for (int i = 0; i < 2; i++) {
      body->is_reached =
          ey_and(graph, is_reached, i ? ey_not(graph, conditions[first]) : conditions[first]);
      values[i] = branch(call, conditions, first + i, i ? last : first);
    }
    body->is_reached = is_reached;
    ey_require_count(graph, values[1].count, values[0].count, "a branch's results");
    for (int i = 0; i < values[0].count; i++)
      values[0].items[i] = ey_mlir_of_number(
          graph, ey_number_select(graph, conditions[first], ey_mlir_only(graph, values[0].items[i]),
                                  ey_mlir_only(graph, values[1].items[i])));
    return values[0];
  }
  ey_region_t *regions[2];
  for (int i = 0; i < 2; i++) {
    ey_nodes_t nodes = {0};
    regions[i] = ey_region_begin(graph);
    values[i] = branch(call, conditions, first + i, i ? last : first);
    ey_mlir_flatten(graph, values[i], &nodes);
    ey_region_end(graph, nodes.items, nodes.count);
  }
  return results_like(graph,
                      ey_if(graph, ey_scalar(graph, conditions[first]), regions[0], regions[1]), 0,
                      values[0]);
}

static void import_if(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  call->results = branch(call, (ey_expr_t[]){ey_mlir_scalar(call, 0)}, 0, 1);
}

static void import_case(ey_graph_t *graph, ey_mlir_call_t *call) {
  enum { MAX_BRANCHES = 1000 };
  int count = call->operation->regions.count;
  if (count < 1 || count > MAX_BRANCHES)
    ey_fail(graph, EY_UNIMPLEMENTED, "a case has from 1 to %d branches", MAX_BRANCHES);
  ey_expr_t index = ey_mlir_scalar(call, 0),
            *conditions = EY_NEW_ARRAY(graph->arena, ey_expr_t, count);
  for (int i = 0; i < count; i++) conditions[i] = ey_eq(graph, index, ey_number(graph, index, i));
  call->results = branch(call, conditions, 0, count - 1);
}

// A step of a loop takes the carried values, and gives whether to go on and then their next values.
typedef ey_mlir_values_t (*step_t)(ey_mlir_call_t *call, ey_mlir_values_t carried);

// `start` is as a step gives it. A value that `is_fixed`, which may be NULL, is not carried at all.
static ey_mlir_values_t loop(ey_mlir_call_t *call, ey_mlir_values_t start, const bool *is_fixed,
                             step_t step) {
  ey_graph_t *graph = call->graph;
  if (call->importer->body)
    ey_fail(graph, EY_UNIMPLEMENTED, "a loop cannot be part of a scalar body");
  ey_nodes_t initial = {0}, arguments = {0}, next = {0};
  ey_mlir_values_t carried = {0};
  for (int i = 0; i < start.count; i++)
    if (!i || !is_fixed || !is_fixed[i - 1]) EY_PUSH(graph->arena, carried, start.items[i]);
  ey_mlir_flatten(graph, carried, &initial);
  ey_region_t *body = ey_loop_body_begin(graph);
  for (int i = 0; i < initial.count; i++)
    EY_PUSH(graph->arena, arguments, ey_argument(graph, ey_type_of(initial.items[i]), NULL));
  ey_mlir_value_t *inner = ey_mlir_unflatten(graph, carried, &arguments.items).items + 1;
  ey_mlir_values_t values = {0};
  for (int i = 1; i < start.count; i++)
    EY_PUSH(graph->arena, values, is_fixed && is_fixed[i - 1] ? start.items[i] : *inner++);
  ey_mlir_values_t stepped = step(call, values);
  ey_require_count(graph, stepped.count - 1, values.count, "values that the body gives");
  for (int i = 0; i < stepped.count; i++)
    if (!i || !is_fixed || !is_fixed[i - 1])
      ey_mlir_flatten(graph, (ey_mlir_values_t){&stepped.items[i], 1}, &next);
  ey_region_end(graph, next.items, next.count);
  inner = results_like(graph, ey_while(graph, initial.items, body), 0, carried).items + 1;
  for (int i = 0; i < values.count; i++)
    if (!is_fixed || !is_fixed[i]) values.items[i] = *inner++;
  return values;
}

static ey_mlir_values_t prepend(ey_graph_t *graph, ey_mlir_value_t first, ey_mlir_values_t rest) {
  ey_mlir_values_t all = {0};
  EY_PUSH(graph->arena, all, first);
  EY_PUSH_ALL(graph->arena, all, rest);
  return all;
}

static ey_mlir_values_t run_condition(ey_mlir_call_t *call, ey_mlir_values_t values) {
  ey_mlir_values_t results = ey_mlir_run_region(call, 0, values);
  if (!results.count)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "the loop's condition gives nothing");
  results.items[0] = ey_mlir_of_number(call->graph, ey_mlir_only(call->graph, results.items[0]));
  return call->rule->variant ? results : prepend(call->graph, results.items[0], values);
}

static ey_mlir_values_t while_step(ey_mlir_call_t *call, ey_mlir_values_t carried) {
  return run_condition(call, ey_mlir_run_region(call, 1, carried));
}

// Exporters pass weights and sizes round a loop unchanged. Outside it they stay constants and
// symbols, and are never copied.
static const bool *find_fixed(ey_mlir_call_t *call) {
  bool *is_fixed = EY_NEW_ARRAY(call->graph->arena, bool, call->operands.count + 1);
  const ey_mlir_region_t *body =
      call->operation->regions.count == 2 ? call->operation->regions.items[1] : NULL;
  if (!body || body->next || !body->operations.count) return is_fixed;
  const ey_mlir_definitions_t *given =
      &body->operations.items[body->operations.count - 1]->operands;
  for (int i = 0; i < EY_MIN(EY_MIN(given->count, body->arguments.count), call->operands.count);
       i++)
    is_fixed[i] = given->items[i] == body->arguments.items[i];
  return is_fixed;
}

// The variant is set for scf, whose condition also chooses what the body receives.
static void import_while(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  call->results = loop(call, run_condition(call, call->operands),
                       call->rule->variant ? NULL : find_fixed(call), while_step);
}

static ey_mlir_values_t with_counter(ey_mlir_call_t *call, ey_expr_t counter,
                                     ey_mlir_values_t values) {
  ey_graph_t *graph = call->graph;
  bool is_signed = !ey_mlir_has_word(call, "unsigned unsignedCmp");
  ey_expr_t goes_on = ey_lt(graph, ey_mlir_with_sign(graph, counter, is_signed),
                            ey_mlir_with_sign(graph, ey_mlir_scalar(call, 1), is_signed));
  return prepend(graph, ey_mlir_of_number(graph, ey_real(goes_on)),
                 prepend(graph, ey_mlir_of_number(graph, ey_real(counter)), values));
}

static ey_mlir_values_t for_step(ey_mlir_call_t *call, ey_mlir_values_t carried) {
  ey_expr_t counter = ey_mlir_only(call->graph, carried.items[0]).real;
  return with_counter(call, ey_add(call->graph, counter, ey_mlir_scalar(call, 2)),
                      ey_mlir_run_region(call, 0, carried));
}

static void import_for(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  ey_mlir_values_t initial = ey_mlir_operand_range(call, 3, call->operands.count - 3);
  ey_mlir_values_t values =
      loop(call, with_counter(call, ey_mlir_scalar(call, 0), initial), NULL, for_step);
  for (int i = 1; i < values.count; i++) ey_mlir_give_value(call, values.items[i]);
}

// Operands are the inputs and then the carries. Results are the outputs and then the carries.
static void import_scan(ey_graph_t *graph, ey_mlir_call_t *call) {
  const ey_mlir_item_t *inits = ey_mlir_find(call, "inits");
  int input_count = inits ? inits->first ? (int)inits->first->integer : call->operands.count
                          : (int)ey_mlir_ints_for(call, "operandSegmentSizes", 2, -1, 0).at[0];
  int carry_count =
      ey_mlir_operand_range(call, input_count, call->operands.count - input_count).count;
  int output_count = EY_MAX(call->operation->result_types.count - carry_count, 0);
  ey_indices_t shape = ey_mlir_tensor(call, 0)->shape;
  int axis = ey_mlir_axis(call, "dimension", shape.count);
  ey_nodes_t values = {0};
  for (int i = 0; i < output_count; i++) {
    const ey_mlir_type_t *type = ey_mlir_result_type(call, i);
    EY_PUSH(graph->arena, values,
            ey_zeros(graph, ey_mlir_dtype(graph, type), ey_mlir_static_shape(graph, type)));
  }
  for (int i = 0; i < carry_count; i++)
    EY_PUSH(graph->arena, values, ey_mlir_tensor(call, input_count + i));
  ey_loop_t iterations = ey_loop_begin(graph, shape.at[axis], values.items, values.count);
  ey_index_t at =
      ey_mlir_int(call, "is_reverse", 0)
          ? ey_index_sub(graph, ey_index_offset(graph, iterations.count, -1), iterations.step)
          : iterations.step;
  ey_mlir_values_t arguments = {0};
  for (int i = 0; i < input_count; i++) {
    ey_node_t *input = ey_mlir_tensor(call, i);
    ey_require_rank(graph, input, axis + 1, EY_MAX_RANK, "an input");
    ey_require_equal(graph, input->shape.at[axis], iterations.count, "the inputs differ in length");
    EY_PUSH(graph->arena, arguments,
            ey_mlir_of_parts(graph, ey_take(graph, input, axis, at), NULL));
  }
  for (int i = output_count; i < values.count; i++)
    EY_PUSH(graph->arena, arguments, ey_mlir_of_parts(graph, values.items[i], NULL));
  ey_nodes_t given = {0};
  ey_mlir_flatten(graph, ey_mlir_run_region(call, 0, arguments), &given);
  ey_require_count(graph, given.count, values.count, "values that the body gives");
  for (int i = 0; i < output_count; i++) {
    ey_node_t *whole = values.items[i];
    ey_require_rank(graph, given.items[i], axis, EY_MAX_RANK - 1, "an output");
    ey_require_shape(graph, whole,
                     ey_indices_insert(graph, given.items[i]->shape, axis, iterations.count),
                     "an output");
    given.items[i] =
        ey_overwrite(graph, whole, ey_unsqueeze(graph, given.items[i], ey_axis_bit(axis)),
                     ey_indices_with(ey_indices_repeat(graph, 0, ey_rank_of(whole)), axis, at));
  }
  ey_loop_end(graph, &iterations, given.items);
  for (int i = 0; i < given.count; i++) ey_mlir_give(call, given.items[i]);
}

static void import_assert(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  const ey_mlir_item_t *message = ey_mlir_positional(call, "msg", EY_MLIR_STRING, 0);
  ey_mlir_assert(call, message->kind == EY_MLIR_STRING ? message->text : "");
}

static void import_nothing(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  (void)call;
}

#define PASSES EY_MLIR_KEEPS_QUANTISED

const ey_mlir_rule_t ey_mlir_control_rules[] = {
    {"call func.call util.call stablehlo.composite", import_call, PASSES},
    {"scf.execute_region sdy.named_computation", import_region, PASSES},
    {"sdy.sharding_constraint sdy.reshard sdy.propagation_barrier sdy.data_flow_edge tensor.cast "
     "tosa.identity iree_encoding.set_encoding iree_encoding.unset_encoding "
     "flow.tensor.tie_shape flow.tensor.clone",
     import_identity, PASSES},
    {"flow.dispatch.region", import_dispatch_region, PASSES},
    {"sdy.sharding_group", import_nothing, PASSES},
    {"stablehlo.tuple", import_tuple, PASSES, true},
    {"stablehlo.create_token stablehlo.after_all", import_tuple, PASSES, false},
    {"stablehlo.get_tuple_element", import_tuple_element, PASSES},
    {"stablehlo.if scf.if tosa.cond_if torch.prim.If", import_if, PASSES},
    {"stablehlo.case", import_case, PASSES},
    {"stablehlo.while tosa.while_loop", import_while, PASSES, false},
    {"scf.while", import_while, PASSES, true},
    {"scf.for", import_for, PASSES},
    {"chlo.scan", import_scan},
    {"cf.assert", import_assert},
    {0},
};
