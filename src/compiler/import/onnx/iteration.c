#include "compiler/import/onnx/iteration.h"

#include "compiler/fold/evaluate.h"
#include "compiler/graph/rewrite.h"

enum { ALWAYS_UNROLLED_TRIPS = 8, MOST_UNROLLED_ITERATIONS = 1024 };

typedef struct {
  ey_expr_t condition;
  ey_onnx_values_t carried;
  ey_nodes_t scanned;
} iteration_t;

static iteration_t make_iteration(const ey_onnx_loop_t *loop, ey_node_t *counter,
                                  ey_onnx_values_t values) {
  ey_graph_t *graph = loop->call->graph;
  ey_onnx_values_t outputs = loop->iteration(loop, counter, values);
  if (outputs.count <= values.count)
    ey_fail(graph, EY_INVALID_ARGUMENT, "the body gives fewer values than the loop carries");
  iteration_t iteration = {.carried = {outputs.items + 1, values.count, values.count}};
  for (int i = 0; i < outputs.count; i++) {
    if (i > 0 && i <= values.count) continue;
    if (outputs.items[i]->kind != EY_ONNX_TENSOR)
      ey_fail(graph, EY_INVALID_ARGUMENT, "a loop's condition and scan outputs must be tensors");
    if (i) EY_PUSH(graph->arena, iteration.scanned, outputs.items[i]->tensor);
  }
  iteration.condition = ey_only_element(graph, outputs.items[0]->tensor);
  return iteration;
}

static ey_node_t *goes_on(const ey_onnx_loop_t *loop, ey_expr_t condition, ey_expr_t counter) {
  ey_graph_t *graph = loop->call->graph;
  if (loop->limit) condition = ey_and(graph, condition, ey_lt(graph, counter, loop->limit));
  return ey_scalar(graph, condition);
}

// Constants fold away, and a list's length can only change while compiling.
static bool is_worth_unrolling(const ey_onnx_loop_t *loop, const iteration_t *iteration) {
  bool has_limit = loop->limit && loop->limit->kind == EY_EXPR_CONSTANT;
  int64_t limit = has_limit ? (int64_t)loop->limit->bits : INT64_MAX;
  bool is_constant = true, has_list = false;
  for (int i = 0; i < iteration->carried.count; i++) {
    const ey_onnx_value_t *value = iteration->carried.items[i];
    has_list |= value->kind == EY_ONNX_LIST;
    is_constant &= !value->tensor || value->tensor->is_constant;
    if (value->items.count) is_constant &= value->items.items[value->items.count - 1]->is_constant;
  }
  for (int i = 0; i < iteration->scanned.count; i++)
    is_constant &= iteration->scanned.items[i]->is_constant;
  return limit <= ALWAYS_UNROLLED_TRIPS || (has_list && limit <= MOST_UNROLLED_ITERATIONS) ||
         (is_constant && (!has_limit || limit <= MOST_UNROLLED_ITERATIONS));
}

static ey_onnx_values_t join_iterations(ey_graph_t *graph, const iteration_t *iterations,
                                        int count) {
  ey_onnx_values_t results = iterations[count - 1].carried;
  ey_node_t **rows = EY_NEW_ARRAY(graph->arena, ey_node_t *, count);
  for (int i = 0; i < iterations[0].scanned.count; i++) {
    for (int j = 0; j < count; j++) rows[j] = iterations[j].scanned.items[i];
    EY_PUSH(graph->arena, results, ey_onnx_value_of(graph, ey_stack(graph, rows, count, 0)));
  }
  return results;
}

// False if the loop is better left rolled. With no iterations, only a body gives the outputs'
// types.
static bool unroll(const ey_onnx_loop_t *loop, bool is_forced, ey_onnx_values_t *results) {
  ey_graph_t *graph = loop->call->graph;
  EY_LIST(iteration_t) iterations = {0};
  iteration_t latest = {loop->condition, loop->initial};
  while (iterations.count <= MOST_UNROLLED_ITERATIONS &&
         (is_forced || is_worth_unrolling(loop, &latest))) {
    ey_expr_t counter = ey_integer(graph, EY_I64, iterations.count);
    ey_index_t is_going = ey_try_size_at(graph, goes_on(loop, latest.condition, counter), 0);
    if (!is_going || !ey_is_static(is_going)) return false;
    if (!is_going->constant) {
      *results = iterations.count ? join_iterations(graph, iterations.items, iterations.count)
                                  : loop->initial;
      return results->count >= loop->call->outputs.count;
    }
    latest = make_iteration(loop, ey_scalar(graph, counter), latest.carried);
    EY_PUSH(graph->arena, iterations, latest);
  }
  return false;
}

// One tensor that a `while` carries.
typedef struct {
  ey_node_t *initial;  // NULL until the body shows the type
  ey_axis_mask_t varying;
} slot_t;

// The slots are the condition, the counter, the two parts of each carried value, and a buffer for
// each scan output. One that has no initial value is left out of the `while`.
enum { CONDITION, COUNTER, FIRST_CARRIED };

static int slot_of_carried(int position) { return FIRST_CARRIED + 2 * position; }

typedef struct {
  const ey_onnx_loop_t *loop;
  ey_graph_t *graph;
  int first_inner_id;
  EY_LIST(slot_t) slots;
  ey_index_t iteration_count;  // if the body never ends the loop early
  bool has_learned;            // the last import of the body changed a slot
  bool changes_rank;           // of a carried value, so it cannot stay rolled
} rolled_t;

static bool is_known_outside(const rolled_t *rolled, ey_index_t size) {
  ey_expr_t value = ey_from_index(rolled->graph, size);
  ey_atoms_t atoms = ey_expr_atoms(rolled->graph, &value, 1);
  for (int i = 0; i < atoms.count; i++)
    if (atoms.items[i]->kind == EY_ATOM_SYMBOL && atoms.items[i]->id >= rolled->first_inner_id)
      return false;
  return true;
}

// Starts a slot that will hold rows like those of `model`, with room for `rows` of them.
static void start_rows(rolled_t *rolled, slot_t *slot, ey_type_t model, ey_index_t rows) {
  ey_graph_t *graph = rolled->graph;
  for (int axis = 1; axis < model.shape.count; axis++) {
    if (is_known_outside(rolled, model.shape.at[axis])) continue;
    model.shape.at[axis] = ey_int(graph, 0);
    slot->varying |= ey_axis_bit(axis);
  }
  if (slot->varying || !rows) slot->varying |= ey_axis_bit(0);
  model.shape.at[0] = slot->varying ? ey_int(graph, 0) : rows;
  slot->initial = ey_zeros(graph, model.dtype, model.shape);
  rolled->has_learned = true;
}

static ey_node_t *make_argument(ey_graph_t *graph, const slot_t *slot) {
  if (!slot->initial) return NULL;
  ey_type_t type = ey_type_of(slot->initial);
  for (int axis = 0; axis < type.shape.count; axis++)
    if (ey_mask_has(slot->varying, axis))
      type.shape.at[axis] = ey_symbol(graph, "", 0, EY_MAX_SIZE);
  return ey_argument(graph, type, NULL);
}

static void carry(rolled_t *rolled, slot_t *slot, ey_node_t *next, ey_nodes_t *results) {
  if (!next) return;
  if (!slot->initial) start_rows(rolled, slot, ey_type_of(next), NULL);
  rolled->changes_rank |= ey_rank_of(next) != ey_rank_of(slot->initial);
  for (int axis = 0; axis < EY_MIN(ey_rank_of(next), ey_rank_of(slot->initial)); axis++) {
    if (ey_mask_has(slot->varying, axis) || next->shape.at[axis] == slot->initial->shape.at[axis])
      continue;
    slot->varying |= ey_axis_bit(axis);
    rolled->has_learned = true;
  }
  EY_PUSH(rolled->graph->arena, *results, next);
}

static void carry_value(rolled_t *rolled, int position, const ey_onnx_value_t *value,
                        ey_nodes_t *results) {
  ey_graph_t *graph = rolled->graph;
  const ey_onnx_value_t *initial = rolled->loop->initial.items[position];
  slot_t *slots = &rolled->slots.items[slot_of_carried(position)];
  ey_onnx_parts_t next = ey_onnx_parts_of(graph, value);
  bool is_empty = !slots[0].initial && !next.contents;
  if (!next.length != !slots[1].initial ||
      (!is_empty && (!next.contents || initial->kind == EY_ONNX_NOTHING)))
    ey_fail(graph, EY_UNIMPLEMENTED, "a loop turns %s into %s", ey_onnx_value_text(graph, initial),
            ey_onnx_value_text(graph, value));
  carry(rolled, &slots[0], next.contents, results);
  carry(rolled, &slots[1], next.length, results);
}

// A carried value, from a tensor or NULL for each slot. One with no contents is still as it began.
static ey_onnx_value_t *carried_value(const rolled_t *rolled, int position, ey_nodes_t tensors) {
  ey_node_t *const *parts = &tensors.items[slot_of_carried(position)];
  return parts[0] ? ey_onnx_from_parts(rolled->graph, (ey_onnx_parts_t){parts[0], parts[1]})
                  : rolled->loop->initial.items[position];
}

static ey_node_t *record(rolled_t *rolled, int position, ey_node_t *buffer, ey_node_t *output,
                         ey_expr_t counter) {
  ey_graph_t *graph = rolled->graph;
  ey_node_t *row = ey_unsqueeze(graph, output, ey_axis_bit(0));
  if (position == rolled->slots.count) EY_PUSH(graph->arena, rolled->slots, {0});
  slot_t *slot = &rolled->slots.items[position];
  if (rolled->has_learned || !buffer) {
    *slot = (slot_t){0};
    start_rows(rolled, slot, ey_type_of(row), rolled->iteration_count);
    return NULL;
  }
  if (slot->varying)
    buffer = ey_onnx_make_room(graph, buffer, row, counter,
                               "a scan output changes size between iterations");
  return ey_onnx_write_rows(graph, buffer, row, counter);
}

// Imports the body with what is known of the slots so far.
static ey_region_t *import_body(rolled_t *rolled, ey_index_t limit) {
  ey_graph_t *graph = rolled->graph;
  const ey_onnx_loop_t *loop = rolled->loop;
  int first_buffer = slot_of_carried(loop->initial.count);
  ey_region_t *body = ey_loop_body_begin(graph);
  ey_nodes_t values = {0}, results = {0};
  ey_onnx_values_t carried = {0};
  for (int i = 0; i < rolled->slots.count; i++)
    EY_PUSH(graph->arena, values, make_argument(graph, &rolled->slots.items[i]));
  for (int i = 0; i < loop->initial.count; i++)
    EY_PUSH(graph->arena, carried, carried_value(rolled, i, values));
  iteration_t iteration = make_iteration(loop, values.items[COUNTER], carried);
  ey_expr_t counter = ey_each(graph, values.items[COUNTER]), next = ey_plus(graph, counter, 1);
  bool is_counted = ey_is_bits(loop->condition, true) && ey_is_bits(iteration.condition, true);
  rolled->has_learned = rolled->iteration_count && !is_counted;
  rolled->iteration_count = is_counted ? limit : NULL;
  EY_PUSH(graph->arena, results, goes_on(loop, iteration.condition, next));
  EY_PUSH(graph->arena, results, ey_scalar(graph, next));
  for (int i = 0; i < iteration.carried.count; i++)
    carry_value(rolled, i, iteration.carried.items[i], &results);
  for (int i = first_buffer; i < first_buffer + iteration.scanned.count; i++) {
    ey_node_t *buffer = i < values.count ? values.items[i] : NULL;
    EY_PUSH(graph->arena, results,
            record(rolled, i, buffer, iteration.scanned.items[i - first_buffer], counter));
  }
  ey_region_end(graph, results.items, rolled->has_learned ? 0 : results.count);
  return body;
}

static ey_onnx_values_t collect_results(const rolled_t *rolled, ey_node_t *node) {
  ey_graph_t *graph = rolled->graph;
  ey_nodes_t tensors = {0};
  for (int i = 0, position = 0; i < rolled->slots.count; i++)
    EY_PUSH(graph->arena, tensors,
            rolled->slots.items[i].initial ? ey_result(graph, node, position++) : NULL);
  ey_onnx_values_t results = {0};
  int carried_count = rolled->loop->initial.count;
  for (int i = 0; i < carried_count; i++)
    EY_PUSH(graph->arena, results, carried_value(rolled, i, tensors));
  for (int i = slot_of_carried(carried_count); i < tensors.count; i++) {
    ey_index_t iterations = rolled->iteration_count
                                ? rolled->iteration_count
                                : ey_size_at(graph, tensors.items[COUNTER], 0, 0, EY_MAX_SIZE);
    EY_PUSH(graph->arena, results,
            ey_onnx_value_of(graph,
                             ey_slice(graph, tensors.items[i], 0, ey_int(graph, 0), iterations)));
  }
  return results;
}

// Bodies declare no types that can be trusted, so the body is imported until it teaches nothing
// new. False if it changes a rank.
static bool roll(const ey_onnx_loop_t *loop, ey_onnx_values_t *results) {
  ey_graph_t *graph = loop->call->graph;
  ey_expr_t zero = ey_integer(graph, EY_I64, 0);
  ey_index_t limit = loop->limit ? ey_try_size_at(graph, ey_scalar(graph, loop->limit), 0) : NULL;
  if (limit) limit = limit->low > EY_MAX_SIZE ? NULL : ey_index_positive_part(graph, limit);
  rolled_t rolled = {loop, graph};
  EY_PUSH(graph->arena, rolled.slots, {goes_on(loop, loop->condition, zero)});
  EY_PUSH(graph->arena, rolled.slots, {ey_scalar(graph, zero)});
  for (int i = 0; i < loop->initial.count; i++) {
    ey_onnx_parts_t parts = ey_onnx_parts_of(graph, loop->initial.items[i]);
    EY_PUSH(graph->arena, rolled.slots, {parts.contents});
    EY_PUSH(graph->arena, rolled.slots, {parts.length});
  }
  rolled.first_inner_id = graph->next_id;
  ey_region_t *body;
  do body = import_body(&rolled, limit);
  while (rolled.has_learned && !rolled.changes_rank);
  if (rolled.changes_rank) return false;
  ey_nodes_t initial = {0};
  for (int i = 0; i < rolled.slots.count; i++)
    if (rolled.slots.items[i].initial)
      EY_PUSH(graph->arena, initial, rolled.slots.items[i].initial);
  *results = collect_results(&rolled, ey_while(graph, initial.items, body));
  return true;
}

static _Noreturn void refuse_change_of_rank(const ey_onnx_loop_t *loop) {
  ey_graph_t *graph = loop->call->graph;
  bool is_open = loop->limit && loop->limit->kind != EY_EXPR_CONSTANT;
  ey_fail(
      graph, EY_UNIMPLEMENTED,
      "a carried value changes rank, so the number of iterations must be known while compiling, "
      "and be at most %d%s%s",
      MOST_UNROLLED_ITERATIONS, is_open ? "; make it a constant with" : "",
      is_open ? ey_onnx_suggest_bindings(graph, ey_scalar(graph, loop->limit)) : "");
}

ey_onnx_values_t ey_onnx_iterate(const ey_onnx_loop_t *loop) {
  ey_region_t *region = loop->call->graph->region;
  int effect_count = region->effects.count;
  ey_onnx_values_t results;
  if (unroll(loop, false, &results)) return results;
  region->effects.count = effect_count;
  if (roll(loop, &results)) return results;
  region->effects.count = effect_count;
  if (!unroll(loop, true, &results)) refuse_change_of_rank(loop);
  return results;
}
