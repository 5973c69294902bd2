// Turns each export into a function with no inputs or outputs that does the same work.
#include "compiler/graph/print.h"
#include "compiler/ops/elementwise.h"
#include "compiler/passes/passes.h"

static void require_static(ey_graph_t *graph, const ey_graph_function_t *function,
                           const ey_node_t *argument) {
  for (int axis = 0; axis < argument->shape.count; axis++)
    if (!ey_is_static(argument->shape.at[axis]))
      ey_fail(graph, EY_INVALID_ARGUMENT,
              "a benchmark of \"%s\" cannot make up its input \"%s\" of type %s; pin its sizes "
              "with --dim=NAME=SIZE",
              function->name, argument->name, ey_type_text(graph, argument));
}

// Inputs come from globals and results go to globals, where no pass can fold or drop them.
static void convert(ey_graph_t *graph, ey_graph_function_t *function, ey_region_t *initializer) {
  ey_region_t *body = function->body;
  ey_nodes_t effects = {0};
  graph->region = initializer;
  for (int i = 0; i < body->arguments.count; i++) {
    ey_node_t *argument = body->arguments.items[i];
    require_static(graph, function, argument);
    argument->kind = EY_NODE_GLOBAL_LOAD;
    argument->number = graph->global_count++;
    EY_PUSH(graph->arena, effects, argument);
    ey_global_store(graph, argument->number, ey_zeros(graph, argument->dtype, argument->shape));
  }
  EY_PUSH_ALL(graph->arena, effects, body->effects);
  body->effects = effects;
  graph->region = body;
  for (int i = 0; i < body->results.count; i++)
    ey_global_store(graph, graph->global_count++, body->results.items[i]);
  body->arguments = body->results = (ey_nodes_t){0};
  function->name = ey_arena_format(graph->arena, "%s_benchmark", function->name);
  function->alias = NULL;
  function->kind = EY_FUNCTION_ENTRY_BENCHMARK;
}

void ey_pass_entry_benchmarks(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  if (!context->options->export_benchmarks) return;
  ey_region_t *initializer = ey_region_begin(graph);
  for (int i = 0; i < graph->functions.count; i++)
    if (graph->functions.items[i].kind == EY_FUNCTION_PLAIN)
      convert(graph, &graph->functions.items[i], initializer);
  graph->region = initializer;
  ey_region_end(graph, NULL, 0);
  EY_PUSH(graph->arena, graph->functions,
          (ey_graph_function_t){"__zero_benchmark_inputs", .kind = EY_FUNCTION_INITIALIZER,
                                .body = initializer});
}
