// Imports a model as the function `main`.
#include "compiler/import/onnx/onnx.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/import/onnx/importer.h"
#include "compiler/import/refusals.h"

// Operators first broadcast as NumPy does in opset 7.
enum { OLDEST_OPSET = 7, NEWEST_OPSET = 29 };

static void check_opset(const ey_onnx_importer_t *importer, int64_t opset) {
  if (opset && opset < OLDEST_OPSET)
    ey_warn(importer->options,
            "%s: opset %" PRId64
            " is older than %d; if an operator is refused, upgrade the file with "
            "onnx.version_converter",
            importer->source.path, opset, OLDEST_OPSET);
  if (opset > NEWEST_OPSET)
    ey_warn(importer->options, "%s: opset %" PRId64 " is read as %d, the newest that Eyrie knows",
            importer->source.path, opset, NEWEST_OPSET);
}

void ey_import_onnx(ey_graph_t *graph, ey_source_t source, const ey_options_t *options) {
  ey_arena_t *arena = graph->arena;
  ey_onnx_model_t model = ey_onnx_decode(graph, source);
  ey_onnx_importer_t *importer = EY_MAKE(arena, ey_onnx_importer_t, graph, options, source, {arena},
                                         {arena}, {arena}, {arena}, {arena});
  ey_onnx_check_support(importer, &model);
  check_opset(importer, model.opset);
  ey_warn_of_type_flags(options, "ONNX");

  graph->has_wide_halves = true;
  ey_ports_t inputs = {0}, outputs = {0};
  ey_region_t *body = ey_region_begin(graph);
  ey_onnx_scope_t scope = {.source = model.graph,
                           .opset = model.opset ? model.opset : NEWEST_OPSET,
                           .location = source.path};
  ey_onnx_values_t values =
      ey_onnx_import_graph(importer, &scope, ey_onnx_import_inputs(importer, model.graph, &inputs));
  ey_nodes_t results = ey_onnx_collect_outputs(importer, model.graph, values, &outputs);
  ey_region_end(graph, results.items, results.count);

  const char *name = model.graph->name;
  EY_PUSH(arena, graph->functions,
          {.name = "main",
           .alias = *name && strcmp(name, "main") != 0 ? name : NULL,
           .flags = EY_FUNCTION_HAS_ASYNCHRONOUS_TWIN,
           .body = body,
           .inputs = inputs.items,
           .outputs = outputs.items});
}
