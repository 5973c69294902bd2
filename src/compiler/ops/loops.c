#include "compiler/ops/loops.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/views.h"

// The carried values begin with these.
enum { CONDITION, COUNTER, FIRST_VALUE };

static void push_control(ey_graph_t *graph, ey_nodes_t *values, ey_expr_t counter,
                         ey_index_t count) {
  EY_PUSH(graph->arena, *values,
          ey_scalar(graph, ey_lt(graph, counter, ey_from_index(graph, count))));
  EY_PUSH(graph->arena, *values, ey_scalar(graph, counter));
}

ey_loop_t ey_loop_begin(ey_graph_t *graph, ey_index_t count, ey_node_t **values, int value_count) {
  ey_loop_t loop = {.count = count};
  push_control(graph, &loop.initial, ey_integer(graph, EY_I64, 0), count);
  for (int i = 0; i < value_count; i++) EY_PUSH(graph->arena, loop.initial, values[i]);
  loop.body = ey_loop_body_begin(graph);
  for (int i = 0; i < loop.initial.count; i++) {
    ey_node_t *argument = ey_argument(graph, ey_type_of(loop.initial.items[i]), NULL);
    if (i >= FIRST_VALUE) values[i - FIRST_VALUE] = argument;
  }
  loop.step = ey_index_value(graph, ey_each(graph, loop.body->arguments.items[COUNTER]),
                             ey_int(graph, 0), ey_index_offset(graph, count, -1));
  return loop;
}

void ey_loop_end(ey_graph_t *graph, const ey_loop_t *loop, ey_node_t **values) {
  int value_count = loop->initial.count - FIRST_VALUE;
  ey_nodes_t next = {0};
  ey_expr_t counter = ey_each(graph, loop->body->arguments.items[COUNTER]);
  push_control(graph, &next, ey_plus(graph, counter, 1), loop->count);
  if (loop->goes_on)
    next.items[CONDITION] =
        ey_scalar(graph, ey_and(graph, ey_each(graph, next.items[CONDITION]), loop->goes_on));
  for (int i = 0; i < value_count; i++) EY_PUSH(graph->arena, next, values[i]);
  ey_region_end(graph, next.items, next.count);
  ey_node_t *node = ey_while(graph, loop->initial.items, loop->body);
  node->is_counted = true;
  for (int i = 0; i < value_count; i++) values[i] = ey_result(graph, node, FIRST_VALUE + i);
}

ey_node_t *ey_recur(ey_graph_t *graph, ey_recurrence_t *recurrence, ey_node_t *inputs) {
  ey_index_t length = inputs->shape.at[0], zero = ey_int(graph, 0);
  ey_node_t **states = recurrence->states;
  if (ey_is_int(length, 1)) {
    recurrence->advance(graph, recurrence->context, ey_take(graph, inputs, 0, zero), states);
    return ey_unsqueeze(graph, states[0], ey_axis_bit(0));
  }
  ey_indices_t shape = ey_indices_insert(graph, states[0]->shape, 0, length);
  ey_node_t *values[] = {ey_zeros(graph, states[0]->dtype, shape), states[0], states[1]};
  ey_loop_t loop = ey_loop_begin(graph, length, values, 1 + recurrence->state_count);
  ey_index_t time = recurrence->runs_backward
                        ? ey_index_sub(graph, ey_index_offset(graph, length, -1), loop.step)
                        : loop.step;
  recurrence->advance(graph, recurrence->context, ey_take(graph, inputs, 0, time), values + 1);
  values[0] = ey_overwrite(graph, values[0], ey_unsqueeze(graph, values[1], ey_axis_bit(0)),
                           EY_INDICES(time, zero, zero));
  ey_loop_end(graph, &loop, values);
  for (int i = 0; i < recurrence->state_count; i++) states[i] = values[1 + i];
  return values[0];
}
