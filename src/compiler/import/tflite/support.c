// The table of operators, and the one error that names all those of a model that it lacks.
#include <string.h>

#include "compiler/import/refusals.h"
#include "compiler/import/tflite/operators/operators.h"

static const ey_tflite_row_t *const families[] = {
    ey_tflite_activation_rows, ey_tflite_arithmetic_rows, ey_tflite_control_rows,
    ey_tflite_conversion_rows, ey_tflite_detection_rows,  ey_tflite_indexing_rows,
    ey_tflite_lstm_rows,       ey_tflite_matrix_rows,     ey_tflite_mediapipe_rows,
    ey_tflite_recurrent_rows,  ey_tflite_reduction_rows,  ey_tflite_resize_rows,
    ey_tflite_shape_rows,      ey_tflite_signal_rows,     ey_tflite_slicing_rows,
    ey_tflite_softmax_rows,    ey_tflite_stablehlo_rows,  ey_tflite_variable_rows,
    ey_tflite_window_rows,
};

const ey_tflite_row_t *ey_tflite_find_row(const ey_tflite_importer_t *importer,
                                          const ey_tflite_operator_t *operation) {
  return ey_map_get_string(operation->is_custom ? &importer->custom_rows : &importer->builtin_rows,
                           operation->type);
}

static const char *advice_for_custom(const char *name) {
  if (!strncmp(name, "Flex", strlen("Flex")))
    return "; it is TensorFlow's own, so converting without SELECT_TF_OPS may avoid it";
  if (!strcmp(name, "edgetpu-custom-op") || !strcmp(name, "DISPATCH_OP"))
    return "; it holds code for an accelerator, so compile the file that this was made from";
  return "";
}

static void refuse_missing(const ey_tflite_importer_t *importer) {
  ey_graph_t *graph = importer->graph;
  ey_missing_t missing = {0}, host_calls = {0};
  for (int i = 0; i < importer->model.subgraphs.count; i++) {
    const ey_tflite_subgraph_t *subgraph = &importer->model.subgraphs.items[i];
    for (int j = 0; j < subgraph->operators.count; j++) {
      const ey_tflite_operator_t *operation = &subgraph->operators.items[j];
      if (ey_tflite_find_row(importer, operation)) continue;
      const char *name = operation->type;
      const char *place =
          ey_arena_format(graph->arena, "node \"%s\"", ey_tflite_node_name(operation));
      if (!operation->is_custom)
        ey_note_missing(graph, &missing, name, place, NULL);
      else if (ey_note_missing(graph, &host_calls, name, place, NULL))
        ey_warn_of_host_call(importer->options, importer->source.path, name,
                             advice_for_custom(name));
    }
  }
  ey_refuse_missing(graph, &missing, "");
}

void ey_tflite_check_support(ey_tflite_importer_t *importer) {
  for (size_t i = 0; i < EY_COUNT_OF(families); i++)
    for (const ey_tflite_row_t *row = families[i]; row->name; row++)
      ey_map_put_string(
          row->flags & EY_TFLITE_CUSTOM ? &importer->custom_rows : &importer->builtin_rows,
          row->name, row);
  refuse_missing(importer);
}
