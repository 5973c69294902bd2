// --cut=VALUE=DEVICE: every reader of the value gets it through a placement on that device.
#include "base/text.h"
#include "compiler/options/devices.h"
#include "compiler/passes/passes.h"

typedef struct {
  const char *value;
  int device;
  bool was_used;
} cut_t;

static cut_t parse_cut(ey_graph_t *graph, const ey_options_t *options, const char *text) {
  const char *equals = strrchr(text, '=');
  if (!equals || equals == text)
    ey_fail(graph, EY_INVALID_ARGUMENT, "--cut is written --cut=VALUE=DEVICE, but got '%s'", text);
  cut_t cut = {ey_arena_string(graph->arena, text, (size_t)(equals - text)),
               ey_find_device(options, equals + 1)};
  if (cut.device < 0)
    ey_fail(graph, EY_INVALID_ARGUMENT, "--cut=%s: %s", text,
            ey_device_advice(options, equals + 1));
  return cut;
}

// The values that a cut can name: the inputs, and results outside loops and branches.
static ey_source_values_t named_values(ey_graph_t *graph) {
  ey_source_values_t values = {0};
  EY_PUSH_ALL(graph->arena, values, graph->source_values);
  for (int i = 0; i < graph->functions.count; i++) {
    ey_nodes_t inputs = graph->functions.items[i].body->arguments;
    for (int j = 0; j < inputs.count; j++)
      EY_PUSH(graph->arena, values, {inputs.items[j], .name = inputs.items[j]->name});
  }
  return values;
}

static void mark_nodes(ey_graph_t *graph, ey_source_values_t values, cut_t *cut, ey_map_t *cuts) {
  ey_strings_t names = {0};
  bool is_found = false;
  for (int i = 0; i < values.count; i++) {
    EY_PUSH(graph->arena, names, values.items[i].name);
    if (strcmp(values.items[i].name, cut->value) != 0) continue;
    const cut_t *other = ey_map_get(cuts, values.items[i].node);
    if (other && other != cut)
      ey_fail(graph, EY_INVALID_ARGUMENT, "--cut names one value twice, as '%s' and '%s'",
              other->value, cut->value);
    ey_map_put(cuts, values.items[i].node, cut);
    is_found = true;
  }
  if (!is_found)
    ey_fail(graph, EY_NOT_FOUND,
            "--cut names '%s', which is no value outside the model's loops and branches; the "
            "nearest is '%s'",
            cut->value, names.count ? ey_nearest_name(names, cut->value) : "");
}

static void insert_placements(ey_graph_t *graph, const ey_map_t *cuts) {
  ey_order_t order = ey_order_graph(graph);
  ey_map_t replacements = {graph->arena};
  ey_rewriter_t loads = ey_load_redirector(graph, &replacements);
  for (int i = 0; i < order.nodes.count; i++) {
    ey_node_t *node = order.nodes.items[i], *rebuilt = node;
    if (node->kind == EY_NODE_COMPUTE)
      rebuilt = ey_recompute(&loads, node);
    else
      ey_retarget_node(&loads, &replacements, node);
    cut_t *cut = ey_map_get(cuts, node);
    if (cut) {
      ey_derive_from(graph, node);
      rebuilt = ey_place(graph, rebuilt, cut->device);
      cut->was_used = true;
    }
    ey_map_put(&replacements, node, rebuilt);
  }
  ey_retarget_results(&replacements, order);
  graph->replaced = NULL;
}

void ey_pass_cuts(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  ey_strings_t texts = context->options->cuts;
  if (!texts.count) return;
  cut_t *cuts = EY_NEW_ARRAY(graph->arena, cut_t, texts.count);
  ey_source_values_t values = named_values(graph);
  ey_map_t by_node = {graph->arena};
  for (int i = 0; i < texts.count; i++) {
    cuts[i] = parse_cut(graph, context->options, texts.items[i]);
    mark_nodes(graph, values, &cuts[i], &by_node);
  }
  insert_placements(graph, &by_node);
  for (int i = 0; i < texts.count; i++)
    if (!cuts[i].was_used)
      ey_fail(graph, EY_INVALID_ARGUMENT,
              "--cut names '%s', which no later node reads as a tensor; cut at another value",
              cuts[i].value);
}
