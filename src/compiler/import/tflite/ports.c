// A signature's inputs and outputs. A dynamic size is called INPUT.AXIS.
#include <string.h>

#include "compiler/import/ports.h"
#include "compiler/import/tflite/importer.h"

static ey_index_t given_size(ey_tflite_importer_t *importer, ey_map_t *sizes, const char *word) {
  ey_graph_t *graph = importer->graph;
  if (!strchr("-0123456789", *word))
    return ey_named_size(graph, importer->options, sizes, word, INT32_MAX);
  ey_index_t size = ey_int(graph, ey_parse_count(graph->arena, "shape", word));
  ey_require_at_most(graph, size, ey_int(graph, INT32_MAX), "--shape gives too large a size");
  return size;
}

// `--shape` may change any size, as LiteRT's resize_tensor_input may.
static ey_indices_t input_shape(ey_tflite_importer_t *importer, ey_map_t *sizes,
                                const ey_tflite_tensor_t *tensor, const char *name) {
  ey_graph_t *graph = importer->graph;
  const char *text = ey_given_shape(importer->options, name);
  ey_strings_t words = text ? ey_read_shape(graph, &text, true) : (ey_strings_t){0};
  ey_indices_t declared = ey_tflite_open_shape(graph, tensor), shape = {0};
  for (int axis = 0; axis < (text ? words.count : declared.count); axis++) {
    const char *word = text ? words.items[axis] : "?";
    bool is_fixed = !text && ey_is_static(declared.at[axis]);
    if (!strcmp(word, "?")) word = ey_arena_format(graph->arena, "%s.%d", name, axis);
    ey_append(graph, &shape, is_fixed ? declared.at[axis] : given_size(importer, sizes, word));
  }
  return shape;
}

static void check_bound_input(ey_graph_t *graph, const ey_tflite_tensor_t *tensor,
                              const ey_node_t *value) {
  ey_indices_t shape = ey_tflite_open_shape(graph, tensor);
  ey_require_bound_type(graph, value, ey_tflite_dtype(graph, tensor));
  for (int axis = 0; axis < EY_MIN(shape.count, ey_rank_of(value)); axis++)
    if (!ey_is_static(shape.at[axis])) shape.at[axis] = value->shape.at[axis];
  ey_require_shape(graph, value, shape, "the bound value");
}

static ey_tflite_value_t import_input(ey_tflite_importer_t *importer, ey_map_t *sizes,
                                      const ey_tflite_tensor_t *tensor, const char *name,
                                      ey_ports_t *ports) {
  ey_graph_t *graph = importer->graph;
  ey_node_t *bound = ey_bound_input(graph, importer->options, name);
  if (bound) {
    check_bound_input(graph, tensor, bound);
    return (ey_tflite_value_t){bound};
  }
  ey_dtype_t dtype = ey_tflite_dtype(graph, tensor);

  ey_indices_t shape = input_shape(importer, sizes, tensor, name);
  ey_node_t *argument = ey_argument(graph, ey_interleaved_type(graph, dtype, shape), name);
  ey_require_rank(graph, argument, 0, EY_MAX_RANK, "an input");
  ey_add_port(graph, ports, name, dtype);
  return ey_tflite_separate(graph, argument, dtype);
}

void ey_tflite_import_signature(ey_tflite_importer_t *importer,
                                const ey_tflite_signature_t *signature, bool is_main) {
  ey_graph_t *graph = importer->graph;
  const ey_tflite_subgraph_t *subgraph = signature->subgraph;
  ey_ports_t inputs = {0}, outputs = {0};
  ey_map_t sizes = {graph->arena};
  ey_region_t *body = ey_region_begin(graph);
  ey_tflite_values_t values = {0};
  for (int i = 0; i < subgraph->inputs.count; i++) {
    const char *name = signature->input_names.items[i];
    ey_locate_port(graph, importer->source.path, "input", name);
    EY_PUSH(graph->arena, values,
            import_input(importer, &sizes, subgraph->inputs.items[i], name, &inputs));
  }
  graph->location = importer->source.path;
  values = ey_tflite_import_subgraph(importer, subgraph, values);
  ey_nodes_t results = {0};
  for (int i = 0; i < values.count; i++) {
    ey_locate_port(graph, importer->source.path, "output", signature->output_names.items[i]);
    EY_PUSH(graph->arena, results, ey_tflite_interleave(graph, values.items[i]));
    ey_add_port(graph, &outputs, graph->origin, ey_tflite_value_dtype(values.items[i]));
  }
  ey_region_end(graph, results.items, results.count);
  const char *key = signature->key;
  EY_PUSH(graph->arena, graph->functions,
          {.name = is_main ? "main" : key,
           .alias = is_main && *key && strcmp(key, "main") != 0 ? key : NULL,
           .flags = EY_FUNCTION_HAS_ASYNCHRONOUS_TWIN,
           .body = body,
           .inputs = inputs.items,
           .outputs = outputs.items});
}
