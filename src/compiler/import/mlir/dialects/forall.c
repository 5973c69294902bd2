// scf.forall, as a loop that takes its points one after another. Each point's kernels are parallel.
#include "compiler/import/mlir/dialects/dialects.h"
#include "compiler/ops/loops.h"

enum { LOWER, UPPER, STEP, LIST_COUNT };

// The custom form is `in (upper)`, or `= (lower) to (upper) step (steps)`. The generic one marks
// each entry that is an operand by INT64_MIN.
static void read_bounds(ey_mlir_call_t *call, ey_exprs_t lists[LIST_COUNT]) {
  static const char *const keys[] = {"staticLowerBound", "staticUpperBound in", "staticStep step"};
  ey_graph_t *graph = call->graph;
  bool is_normalised = ey_mlir_find(call, "in");
  for (int i = 0, next = 0; i < LIST_COUNT; i++) {
    if (is_normalised && i != UPPER) continue;
    lists[i] = ey_mlir_mixed_list(call, ey_mlir_positional(call, keys[i], EY_MLIR_GROUP, i));
    for (int j = 0; j < lists[i].count; j++)
      if (ey_is_bits(lists[i].items[j], (uint64_t)INT64_MIN))
        lists[i].items[j] = ey_cast(graph, ey_mlir_scalar(call, next++), EY_I64);
  }
  for (int i = 0; is_normalised && i < lists[UPPER].count; i++) {
    EY_PUSH(graph->arena, lists[LOWER], ey_integer(graph, EY_I64, 0));
    EY_PUSH(graph->arena, lists[STEP], ey_integer(graph, EY_I64, 1));
  }
  for (int i = 0; i < LIST_COUNT; i++)
    ey_require_count(graph, lists[i].count, lists[UPPER].count, "bounds");
}

static ey_indices_t count_points(ey_graph_t *graph, const ey_exprs_t lists[LIST_COUNT]) {
  ey_indices_t counts = {0};
  for (int i = 0; i < lists[UPPER].count; i++) {
    ey_expr_t distance = ey_sub(graph, lists[UPPER].items[i], lists[LOWER].items[i]);
    ey_index_t length =
        ey_index_positive_part(graph, ey_size_from(graph, distance, -EY_MAX_SIZE, EY_MAX_SIZE));
    ey_append(graph, &counts,
              ey_index_ceil_div(graph, length,
                                ey_size_from(graph, lists[STEP].items[i], 1, EY_MAX_SIZE)));
  }
  return counts;
}

// The body's last arguments are the shared tensors, which its terminator writes to.
static void import_forall(ey_graph_t *graph, ey_mlir_call_t *call) {
  if (call->importer->body)
    ey_fail(graph, EY_UNIMPLEMENTED, "a loop cannot be part of a scalar body");
  ey_exprs_t lists[LIST_COUNT] = {0};
  read_bounds(call, lists);
  ey_indices_t counts = count_points(graph, lists);
  int shared_count = call->operation->results.count;
  ey_mlir_values_t shared = call->results =
      ey_mlir_operand_range(call, call->operands.count - shared_count, shared_count);
  ey_index_t total = ey_product(graph, counts);
  if (ey_is_int(total, 0)) return;
  ey_nodes_t nodes = {0};
  ey_mlir_flatten(graph, shared, &nodes);
  ey_loop_t loop = ey_loop_begin(graph, total, nodes.items, nodes.count);
  ey_indices_t point = ey_unravel(graph, loop.step, counts);
  ey_mlir_values_t arguments = {0};
  for (int i = 0; i < counts.count; i++) {
    ey_expr_t offset = ey_mul(graph, ey_from_index(graph, point.at[i]), lists[STEP].items[i]);
    EY_PUSH(graph->arena, arguments,
            ey_mlir_of_number(graph, ey_real(ey_add(graph, lists[LOWER].items[i], offset))));
  }
  ey_mlir_values_t carried = ey_mlir_unflatten(graph, shared, &nodes.items);
  EY_PUSH_ALL(graph->arena, arguments, carried);
  ey_mlir_run_region(call, 0, arguments);
  ey_nodes_t written = {0};
  const ey_mlir_definitions_t *declared = &call->operation->regions.items[0]->arguments;
  for (int i = counts.count; i < declared->count; i++)
    ey_mlir_flatten(graph, (ey_mlir_values_t){&declared->items[i]->value, 1}, &written);
  ey_require_count(graph, written.count, nodes.count, "shared tensors");
  ey_loop_end(graph, &loop, written.items);
  call->results = ey_mlir_unflatten(graph, shared, &written.items);
}

static void import_writes(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  if (call->operation->regions.count) ey_mlir_run_region(call, 0, (ey_mlir_values_t){0});
}

const ey_mlir_rule_t ey_mlir_forall_rules[] = {
    {"scf.forall", import_forall},
    {"scf.forall.in_parallel", import_writes},
    {0},
};
