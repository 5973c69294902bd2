// The compiler's errors. Each says where in the source it arose, in its message for people and in
// its details for programs.
#include "base/status.h"
#include "compiler/graph/graph.h"

static void locate(ey_graph_t *graph, const char *location, const char *const details[4]) {
  ey_strings_t list = {EY_COPY_ARRAY(graph->arena, const char *, details, 4), 4};
  graph->location = location;
  ey_map_put(&graph->location_details, location, EY_COPY(graph->arena, &list));
}

void ey_locate_node(ey_graph_t *graph, const char *outer, const char *node,
                    const char *operator_name) {
  locate(graph, ey_arena_format(graph->arena, "%s: node \"%s\" (%s)", outer, node, operator_name),
         (const char *[]){"node", node, "operator", operator_name});
}

void ey_locate_text(ey_graph_t *graph, const char *path, int line, int column) {
  const char *details[] = {"line", ey_arena_format(graph->arena, "%d", line), "column",
                           ey_arena_format(graph->arena, "%d", column)};
  locate(graph, ey_arena_format(graph->arena, "%s:%d:%d", path, line, column), details);
}

void ey_add_detail(ey_graph_t *graph, const char *name, const char *value) {
  EY_PUSH(graph->arena, graph->details, name);
  EY_PUSH(graph->arena, graph->details, value);
}

static void attach(ey_status_t status, const ey_strings_t *details) {
  for (int i = 0; details && i + 1 < details->count; i += 2)
    ey_status_add_detail(status, details->items[i], details->items[i + 1]);
}

void ey_fail(ey_graph_t *graph, ey_status_code_t code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = ey_arena_format_va(graph->arena, format, arguments);
  va_end(arguments);
  const char *location = graph->location;
  ey_text_t inputs = {graph->arena};
  if (graph->error_context.describe && code != EY_RESOURCE_EXHAUSTED)
    graph->error_context.describe(graph->error_context.node, &inputs);
  ey_status_t status = ey_status_make(code, "%s%serror: %s%s", location ? location : "",
                                      location ? ": " : "", message, ey_text_string(&inputs));
  attach(status, ey_map_get(&graph->location_details, location));
  attach(status, &graph->details);
  graph->details = (ey_strings_t){0};
  ey_arena_throw(graph->arena, status);
}
