#include "compiler/probes.h"

#include <stdio.h>
#include <string.h>

#include "compiler/graph/order.h"

void ey_probe_adjust_options(const ey_probe_t *probe, ey_options_t *options) {
  options->dump_sources = options->dump_configurations = options->dump_benchmarks = NULL;
  options->dump_intermediates = options->dump_binaries = NULL;
  options->parameter_export = options->parameter_splat = NULL;
  options->dumps_after.count = 0;
  options->times_passes = false;
  options->statistics_format = options->statistics_file = NULL;
  if (!probe->is_reference) return;
  options->skips_passes = options->keeps_to_one_device = true;
  options->targets = (ey_strings_t){0};
  EY_PUSH(options->arena, options->targets, "vmvx");
}

static ey_graph_function_t *find_function(ey_graph_t *graph, const char *name) {
  for (int i = 0; i < graph->functions.count; i++)
    if (!strcmp(graph->functions.items[i].name, name)) return &graph->functions.items[i];
  ey_fail(graph, EY_NOT_FOUND, "'%s' is no function of the source, so it cannot be verified", name);
}

// A node counts once, under the first name that it got.
static ey_source_values_t find_steps(ey_graph_t *graph, ey_order_t order) {
  ey_map_t unnamed = {graph->arena};
  for (int i = 0; i < order.nodes.count; i++) {
    const ey_node_t *node = order.nodes.items[i];
    if (!node->is_constant && node->kind != EY_NODE_ARGUMENT) ey_map_put(&unnamed, node, node);
  }
  ey_source_values_t steps = {0};
  for (int i = 0; i < graph->source_values.count; i++) {
    ey_source_value_t value = graph->source_values.items[i];
    if (!ey_map_get(&unnamed, value.node)) continue;
    ey_map_put(&unnamed, value.node, NULL);
    EY_PUSH(graph->arena, steps, value);
  }
  return steps;
}

static void add_all(ey_map_t *set, ey_nodes_t nodes) {
  for (int i = 0; i < nodes.count; i++) ey_map_put(set, nodes.items[i], nodes.items[i]);
}

// Only these become outputs, so that what comes before them is fused as it was.
static ey_map_t find_live(ey_graph_t *graph, ey_order_t order, int next_id) {
  ey_map_t live = {graph->arena};
  for (int i = 0; i < order.regions.count; i++) add_all(&live, order.regions.items[i]->results);
  for (int i = 0; i < order.nodes.count; i++)
    if (order.nodes.items[i]->id >= next_id) add_all(&live, order.nodes.items[i]->inputs);
  return live;
}

void ey_probe_add_outputs(ey_probe_t *probe, ey_graph_t *graph) {
  ey_graph_function_t *function = find_function(graph, probe->function);
  ey_nodes_t *results = &function->body->results;
  ey_order_t order = ey_order_region(graph, function->body);
  ey_source_values_t steps = find_steps(graph, order);
  probe->step_count = steps.count;
  probe->output_count = 0;
  if (probe->step < 0 || probe->step >= steps.count) return;

  const ey_source_value_t *last = &steps.items[probe->step];
  snprintf(probe->place, sizeof probe->place, "%s: value \"%s\"", last->location, last->name);
  EY_LIST(ey_port_info_t) ports = {0};
  for (int i = 0; i < results->count; i++) EY_PUSH(graph->arena, ports, function->outputs[i]);
  ey_map_t live = find_live(graph, order, last->next_id);
  for (int i = probe->step; i >= 0; i--) {
    if (i < probe->step && !ey_map_get(&live, steps.items[i].node)) continue;
    // The barrier tells it from a result that --state ties, and so removes.
    EY_PUSH(graph->arena, *results, ey_barrier(graph, steps.items[i].node));
    EY_PUSH(graph->arena, ports, {0});
    probe->output_count++;
  }
  function->outputs = ports.items;
}
