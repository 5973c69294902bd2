// The operators of a .pt2 file that take graphs: branches, loops, and blocks under a `with`.
#include "compiler/import/torch/program.h"
#include "compiler/ops/indexing.h"

enum { MOST_DEPTH = 64 };

typedef struct {
  ey_pt2_scope_t *scope;
  ey_graph_t *graph;
  const json_t *inputs;
  ey_aten_types_t declared;
} node_t;

static const json_t *input_at(const node_t *node, size_t position) {
  return ey_pt2_field(node->scope->reader, json_array_get(node->inputs, position), "arg");
}

// The items of a list, or else the one value.
static void append_input(const node_t *node, size_t position, ey_aten_values_t *values) {
  ey_aten_value_t *value = ey_pt2_argument(node->scope, input_at(node, position));
  if (value->kind != EY_ATEN_LIST) EY_PUSH(node->graph->arena, *values, value);
  EY_PUSH_ALL(node->graph->arena, *values, value->items);
}

static ey_aten_values_t inputs_from(const node_t *node, size_t first, size_t end) {
  ey_aten_values_t values = {0};
  for (size_t i = first; i < EY_MIN(end, json_array_size(node->inputs)); i++)
    append_input(node, i, &values);
  return values;
}

static ey_aten_values_t run_graph(const node_t *node, size_t position, ey_aten_values_t arguments) {
  ey_pt2_t *reader = node->scope->reader;
  const json_t *json =
      ey_pt2_field(reader, ey_pt2_field(reader, input_at(node, position), "as_graph"), "graph");
  ey_pt2_scope_t scope = {reader, json, {node->graph->arena}, node->scope->depth + 1};
  if (scope.depth > MOST_DEPTH)
    ey_fail(node->graph, EY_RESOURCE_EXHAUSTED, "graphs nest more than %d deep", MOST_DEPTH);
  const json_t *inputs = ey_pt2_field(reader, json, "inputs");
  ey_require_count(node->graph, arguments.count, (int64_t)json_array_size(inputs),
                   "the inner graph's arguments");
  for (int i = 0; i < arguments.count; i++) {
    const char *name = ey_pt2_name(reader, json_array_get(inputs, (size_t)i));
    if (name) ey_map_put_string(&scope.values, name, arguments.items[i]);
  }
  return ey_pt2_run(&scope);
}

// For a graph that may not run. It works on copies, and what it learns of sizes stays inside it.
static ey_aten_values_t run_apart(const node_t *node, size_t position, ey_aten_values_t arguments) {
  ey_graph_t *graph = node->graph;
  ey_pt2_t *reader = node->scope->reader;
  ey_map_t sizes = reader->sizes;
  reader->sizes = ey_map_copy(&sizes);
  ey_aten_values_t copies = {0};
  for (int i = 0; i < arguments.count; i++) {
    const ey_aten_value_t *value = arguments.items[i];
    EY_PUSH(graph->arena, copies,
            ey_aten_new(graph, (ey_aten_value_t){value->kind, value->tensor, value->text,
                                                 .layout = value->layout, .size = value->size,
                                                 .region = value->region}));
  }
  ey_aten_values_t results = run_graph(node, position, copies);
  for (int i = 0; i < copies.count; i++)
    if (copies.items[i]->version)
      ey_fail(graph, EY_UNIMPLEMENTED, "a branch or a loop writes to one of its operands");
  reader->sizes = sizes;
  return results;
}

// Reading them now also keeps a view from being brought up to date inside a region.
static ey_nodes_t flatten(ey_graph_t *graph, ey_aten_values_t values) {
  ey_nodes_t nodes = {0};
  for (int i = 0; i < values.count; i++)
    if (values.items[i]->kind != EY_ATEN_NONE)
      EY_PUSH(graph->arena, nodes, ey_interleave(graph, ey_aten_read(graph, values.items[i])));
  return nodes;
}

// Values of the same kinds as `models`.
static ey_aten_values_t unflatten(ey_graph_t *graph, ey_aten_values_t models,
                                  ey_node_t *const *nodes) {
  ey_aten_values_t values = {0};
  for (int i = 0; i < models.count; i++) {
    ey_aten_value_t value = {models.items[i]->kind, .layout = models.items[i]->layout};
    if (value.kind != EY_ATEN_NONE)
      value.tensor = ey_separate(graph, *nodes++, models.items[i]->tensor.imaginary);
    EY_PUSH(graph->arena, values, ey_aten_new(graph, value));
  }
  return values;
}

static ey_aten_values_t results_of(ey_graph_t *graph, ey_node_t *node, int first,
                                   ey_aten_values_t models) {
  ey_nodes_t nodes = {0};
  for (int i = first; i < node->result_types.count; i++)
    EY_PUSH(graph->arena, nodes, ey_result(graph, node, i));
  return unflatten(graph, models, nodes.items);
}

static ey_aten_values_t joined(ey_graph_t *graph, ey_aten_values_t first, ey_aten_values_t second) {
  ey_aten_values_t values = {0};
  for (int i = 0; i < first.count + second.count; i++)
    EY_PUSH(graph->arena, values, i < first.count ? first.items[i] : second.items[i - first.count]);
  return values;
}

static ey_node_t *condition_of(ey_graph_t *graph, ey_aten_values_t values) {
  ey_require_count(graph, values.count, 1, "conditions");
  return ey_scalar(
      graph,
      ey_cast(graph, ey_only_element(graph, ey_aten_read(graph, values.items[0]).real), EY_BOOL));
}

// cond(predicate, true graph, false graph, operands)
static ey_aten_values_t import_branch(const node_t *node) {
  ey_graph_t *graph = node->graph;
  ey_node_t *condition = condition_of(graph, inputs_from(node, 0, 1));
  ey_aten_values_t operands = inputs_from(node, 3, SIZE_MAX), results;
  flatten(graph, operands);
  ey_region_t *regions[2];
  for (size_t i = 0; i < 2; i++) {
    regions[i] = ey_region_begin(graph);
    results = run_apart(node, 1 + i, operands);
    ey_nodes_t nodes = flatten(graph, results);
    ey_region_end(graph, nodes.items, nodes.count);
  }
  return results_of(graph, ey_if(graph, condition, regions[0], regions[1]), 0, results);
}

// The loop's condition, and then the carried tensors.
static ey_nodes_t loop_values(const node_t *node, ey_aten_values_t carried,
                              ey_aten_values_t others) {
  ey_graph_t *graph = node->graph;
  ey_nodes_t nodes = flatten(graph, carried), values = {0};
  EY_PUSH(graph->arena, values,
          condition_of(graph, run_apart(node, 0, joined(graph, carried, others))));
  EY_PUSH_ALL(graph->arena, values, nodes);
  return values;
}

// while_loop(condition graph, body graph, carried, others)
static ey_aten_values_t import_while(const node_t *node) {
  ey_graph_t *graph = node->graph;
  ey_aten_values_t carried = inputs_from(node, 2, 3), others = inputs_from(node, 3, SIZE_MAX);
  flatten(graph, others);
  ey_nodes_t initial = loop_values(node, carried, others);
  ey_region_t *body = ey_loop_body_begin(graph);
  for (int i = 0; i < initial.count; i++) ey_argument(graph, ey_type_of(initial.items[i]), NULL);
  ey_aten_values_t current = unflatten(graph, carried, body->arguments.items + 1);
  ey_nodes_t next = loop_values(node, run_apart(node, 1, joined(graph, current, others)), others);
  ey_region_end(graph, next.items, next.count);
  return results_of(graph, ey_while(graph, initial.items, body), 1, carried);
}

static ey_aten_values_t slices_at(ey_graph_t *graph, ey_aten_values_t sequences, ey_index_t step) {
  ey_nodes_t nodes = flatten(graph, sequences);
  for (int i = 0; i < nodes.count; i++) nodes.items[i] = ey_take(graph, nodes.items[i], 0, step);
  ey_aten_values_t slices = unflatten(graph, sequences, nodes.items);
  for (int i = 0; i < slices.count; i++) slices.items[i]->layout = NULL;
  return slices;
}

// scan(graph, carried, sequences, others) and map(graph, sequences, others). Each step gives the
// carried values, and then one slice of each other result.
static ey_aten_values_t iterate(const node_t *node, ey_aten_values_t carried, size_t position) {
  ey_graph_t *graph = node->graph;
  ey_aten_values_t sequences = inputs_from(node, position, position + 1),
                   others = inputs_from(node, position + 1, SIZE_MAX);
  ey_nodes_t values = flatten(graph, carried), stepped = flatten(graph, sequences);
  flatten(graph, others);
  if (!stepped.count) ey_fail(graph, EY_INVALID_ARGUMENT, "there is no sequence to step through");
  for (int i = 0; i < stepped.count; i++) {
    ey_require_rank(graph, stepped.items[i], 1, EY_MAX_AXES, "a sequence");
    ey_require_equal(graph, stepped.items[i]->shape.at[0], stepped.items[0]->shape.at[0],
                     "the sequences differ in length");
  }
  int carried_count = values.count;
  for (int i = carried_count; i < node->declared.count; i++) {
    const ey_aten_type_t *type = &node->declared.items[i];
    if (!type->shape.count || ey_find(&type->shape, NULL) >= 0)
      ey_fail(graph, EY_UNIMPLEMENTED, "a step's results must have known sizes");
    ey_type_t stored = ey_interleaved_type(
        graph, type->dtype, ey_indices_with(type->shape, 0, stepped.items[0]->shape.at[0]));
    EY_PUSH(graph->arena, values, ey_zeros(graph, stored.dtype, stored.shape));
  }
  ey_loop_t loop = ey_loop_begin(graph, stepped.items[0]->shape.at[0], values.items, values.count);
  ey_aten_values_t own = joined(graph, unflatten(graph, carried, values.items),
                                slices_at(graph, sequences, loop.step));
  ey_aten_values_t results = run_apart(node, 0, joined(graph, own, others));
  ey_nodes_t next = flatten(graph, results);
  ey_require_count(graph, next.count, values.count, "a step's results");
  for (int i = carried_count; i < next.count; i++) {
    ey_indices_t shape = ey_indices_with(values.items[i]->shape, 0, ey_int(graph, 1));
    ey_indices_t start = ey_indices_with(ey_indices_repeat(graph, 0, shape.count), 0, loop.step);
    next.items[i] =
        ey_overwrite(graph, values.items[i], ey_reshape(graph, next.items[i], shape), start);
  }
  ey_loop_end(graph, &loop, next.items);
  results = unflatten(graph, results, next.items);
  for (int i = 0; i < results.count; i++) results.items[i]->layout = NULL;
  return results;
}

static ey_aten_values_t import_scan(const node_t *node) {
  return iterate(node, inputs_from(node, 1, 2), 2);
}
static ey_aten_values_t import_map(const node_t *node) {
  return iterate(node, (ey_aten_values_t){0}, 1);
}

// The settings of the `with` come first. They have already had
// their effect on the types in it.
static ey_aten_values_t import_block(const node_t *node) {
  size_t position = 0;
  while (!json_object_get(input_at(node, position), "as_graph")) position++;
  return run_graph(node, position, inputs_from(node, position + 1, SIZE_MAX));
}

static const struct {
  const char *target;
  ey_aten_values_t (*import)(const node_t *node);
} rows[] = {
    {"higher_order.cond", import_branch},
    {"higher_order.while_loop", import_while},
    {"higher_order.scan", import_scan},
    {"higher_order.map_impl", import_map},
    {"higher_order.wrap_with_set_grad_enabled", import_block},
    {"higher_order.wrap_with_autocast", import_block},
};

static int row_of(const char *target) {
  for (int i = 0; i < (int)EY_COUNT_OF(rows); i++)
    if (!strcmp(rows[i].target, target)) return i;
  return -1;
}

bool ey_pt2_is_control(const char *target) { return row_of(target) >= 0; }

ey_aten_values_t ey_pt2_import_control(ey_pt2_scope_t *scope, const char *target,
                                       const json_t *inputs, ey_aten_types_t declared) {
  return rows[row_of(target)].import(&(node_t){scope, scope->reader->graph, inputs, declared});
}
