// Imports each of a model's signatures as a function. The first is `main`.
#include "compiler/import/tflite/tflite.h"

#include <string.h>

#include "compiler/import/refusals.h"
#include "compiler/import/tflite/importer.h"

static void check_flags(ey_graph_t *graph, const ey_options_t *options) {
  if (options->externalizes_weights)
    ey_fail(graph, EY_UNIMPLEMENTED,
            "--externalize-params is for ONNX; --iree-opt-export-parameters moves this model's "
            "weights to an archive");
  ey_warn_of_type_flags(options, "TensorFlow Lite");
}

// The first signature, unless another has the name already.
static int main_signature(ey_graph_t *graph, const ey_tflite_model_t *model) {
  ey_map_t keys = {graph->arena};
  int found = 0;
  for (int i = 0; i < model->signatures.count; i++) {
    const char *key = model->signatures.items[i].key;
    if (ey_map_get_string(&keys, key))
      ey_fail(graph, EY_INVALID_ARGUMENT, "two signatures are called \"%s\"", key);
    ey_map_put_string(&keys, key, key);
    if (!strcmp(key, "main")) found = i;
  }
  return found;
}

void ey_import_tflite(ey_graph_t *graph, ey_source_t source, const ey_options_t *options) {
  ey_arena_t *arena = graph->arena;
  ey_tflite_importer_t *importer =
      EY_MAKE(arena, ey_tflite_importer_t, graph, options, source, ey_tflite_decode(graph, source),
              {arena}, {arena}, {arena}, {arena}, {arena}, {arena}, {arena});
  ey_tflite_check_support(importer);
  check_flags(graph, options);
  int main_position = main_signature(graph, &importer->model);
  for (int i = 0; i < importer->model.signatures.count; i++)
    ey_tflite_import_signature(importer, &importer->model.signatures.items[i], i == main_position);
  ey_tflite_import_initialiser(importer);
}
