// Finds the sequences that a loop only appends to, and that are then only concatenated.
#include <string.h>

#include "compiler/import/onnx/stacks.h"

static int count_outputs(const ey_onnx_graph_t *graph, const char *name) {
  int count = 0;
  for (int i = 0; i < graph->outputs.count; i++)
    count += !strcmp(graph->outputs.items[i].name, name);
  return count;
}

// How many times the graph's nodes read a value. `reader` receives the last that does.
static int count_reads(ey_arena_t *arena, const ey_onnx_graph_t *graph, const char *name,
                       const ey_onnx_node_t **reader) {
  int count = 0;
  for (int i = 0; i < graph->nodes.count; i++) {
    ey_strings_t reads = {0};
    ey_onnx_collect_reads(arena, graph->nodes.items[i], &reads);
    for (int j = 0; j < reads.count; j++)
      if (!strcmp(reads.items[j], name)) count++, *reader = graph->nodes.items[i];
  }
  return count;
}

// The one use of a value, if that is as the first input of a standard operator; or NULL.
static const ey_onnx_node_t *only_reader(ey_arena_t *arena, const ey_onnx_graph_t *graph,
                                         const char *name, const char *type) {
  const ey_onnx_node_t *reader = NULL;
  if (count_reads(arena, graph, name, &reader) != 1 || count_outputs(graph, name)) return NULL;
  return !*reader->domain && !strcmp(reader->type, type) && !strcmp(reader->inputs.items[0], name)
             ? reader
             : NULL;
}

// NULL unless the concatenation is along a given axis that the items already have.
static const ey_onnx_attribute_t *joined_axis(const ey_onnx_node_t *concatenation) {
  const ey_onnx_attribute_t *axis = NULL;
  for (int i = 0; i < concatenation->attributes.count; i++) {
    const ey_onnx_attribute_t *attribute = &concatenation->attributes.items[i];
    if (attribute->reference || attribute->integers.count != 1) return NULL;
    if (!strcmp(attribute->name, "axis"))
      axis = attribute;
    else if (attribute->integers.items[0])
      return NULL;
  }
  return axis;
}

// The node that appends to a carried sequence, if that is all that the body does with it.
static const ey_onnx_node_t *only_append(ey_arena_t *arena, const ey_onnx_graph_t *body,
                                         int position) {
  const char *next = body->outputs.items[1 + position].name;
  const ey_onnx_node_t *append =
      only_reader(arena, body, body->inputs.items[2 + position].name, "SequenceInsert");
  if (!append || append->inputs.count != 2 || append->outputs.count != 1) return NULL;
  const ey_onnx_node_t *reader;
  return !strcmp(append->outputs.items[0], next) && count_outputs(body, next) == 1 &&
                 !count_reads(arena, body, next, &reader)
             ? append
             : NULL;
}

void ey_onnx_find_joins(ey_onnx_call_t *loop, const ey_onnx_graph_t *body) {
  ey_arena_t *arena = loop->graph->arena;
  int count = EY_MIN(EY_MIN(loop->inputs.count, body->inputs.count) - 2,
                     EY_MIN(loop->node->outputs.count, body->outputs.count - 1));
  for (int i = 0; i < count; i++) {
    const ey_onnx_value_t *initial = loop->inputs.items[2 + i];
    const ey_onnx_node_t *append =
        initial && (initial->kind == EY_ONNX_LIST || initial->kind == EY_ONNX_STACK)
            ? only_append(arena, body, i)
            : NULL;
    if (!append) continue;
    const ey_onnx_node_t *concatenation =
        only_reader(arena, loop->scope->source, loop->node->outputs.items[i], "ConcatFromSequence");
    bool starts_empty = initial->kind == EY_ONNX_LIST && !initial->items.count;
    const ey_onnx_attribute_t *axis =
        concatenation && starts_empty ? joined_axis(concatenation) : NULL;
    ey_map_put(&loop->importer->joins, append,
               axis ? EY_MAKE(arena, ey_onnx_join_t, axis->integers.items[0],
                              loop->graph->region->loop_depth)
                    : NULL);
  }
}
