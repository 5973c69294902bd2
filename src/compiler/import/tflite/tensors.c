// The types, shapes and elements that the file gives its tensors.
#include <inttypes.h>

#include "compiler/graph/print.h"
#include "compiler/import/tflite/importer.h"

ey_dtype_t ey_tflite_dtype(ey_graph_t *graph, const ey_tflite_tensor_t *tensor) {
  if (!tensor->dtype)
    ey_fail(graph, EY_UNIMPLEMENTED, "tensor \"%s\" is %s, which is not supported here",
            tensor->name, ey_tflite_type_name(tensor->type));
  return tensor->dtype;
}

static ey_indices_t read_shape(ey_graph_t *graph, const char *name, ey_flat_vector_t sizes,
                               int64_t least) {
  if (sizes.count > EY_MAX_RANK)
    ey_fail(graph, EY_UNIMPLEMENTED, "tensor \"%s\" has %" PRId64 " dimensions, and may have %d",
            name, sizes.count, EY_MAX_RANK);
  ey_indices_t shape = {0};
  for (int64_t i = 0; i < sizes.count; i++) {
    int64_t size = ey_flat_integer_at(sizes, i);
    if (size < least)
      ey_fail(graph, EY_INVALID_ARGUMENT, "tensor \"%s\" has a size of %" PRId64, name, size);
    ey_append(graph, &shape, size < 0 ? ey_symbol(graph, "", 0, INT32_MAX) : ey_int(graph, size));
  }
  return shape;
}

ey_indices_t ey_tflite_stored_shape(ey_graph_t *graph, const ey_tflite_tensor_t *tensor) {
  return read_shape(graph, tensor->name, tensor->shape, 0);
}

ey_indices_t ey_tflite_open_shape(ey_graph_t *graph, const ey_tflite_tensor_t *tensor) {
  return read_shape(graph, tensor->name, tensor->signature, -1);
}

ey_dtype_t ey_tflite_value_dtype(ey_tflite_value_t value) {
  return value.node ? ey_dtype_of_parts((ey_complex_t){value.node, value.imaginary})
                    : EY_DTYPE_NONE;
}

ey_node_t *ey_tflite_interleave(ey_graph_t *graph, ey_tflite_value_t value) {
  if (!value.node)
    ey_fail(graph, EY_UNIMPLEMENTED, "a variable's handle cannot be used as a tensor");
  return ey_interleave(graph, (ey_complex_t){value.node, value.imaginary});
}

ey_tflite_value_t ey_tflite_separate(ey_graph_t *graph, ey_node_t *node, ey_dtype_t dtype) {
  ey_complex_t parts = ey_separate(graph, node, ey_dtype_is_complex(dtype));
  return (ey_tflite_value_t){parts.real, parts.imaginary};
}

static void check_size(ey_graph_t *graph, const ey_tflite_tensor_t *tensor, ey_type_t type) {
  double bits = ey_dtype_bits(type.dtype);
  for (int i = 0; i < type.shape.count; i++) bits *= (double)type.shape.at[i]->constant;
  if (bits > 0 && !tensor->size)
    ey_fail(graph, EY_INVALID_ARGUMENT,
            "\"%s\" is no input, constant or output of an earlier operator", tensor->name);
  if (bits > 8 * (double)tensor->size)
    ey_fail(graph, EY_INVALID_ARGUMENT, "tensor \"%s\" is %s%s, but has only %" PRIu64 " bytes",
            tensor->name, ey_dtype_name(tensor->dtype), ey_shape_text(graph, type.shape),
            tensor->size);
}

static ey_node_t *read_constant(ey_tflite_importer_t *importer, const ey_tflite_tensor_t *tensor) {
  ey_graph_t *graph = importer->graph;
  if (tensor->is_external)
    ey_fail(graph, EY_UNIMPLEMENTED,
            "tensor \"%s\" is kept in another file, which is not supported", tensor->name);
  ey_type_t type = ey_interleaved_type(graph, ey_tflite_dtype(graph, tensor),
                                       ey_tflite_stored_shape(graph, tensor));
  if (tensor->sparsity.file) {
    size_t element_size = (size_t)ey_dtype_bits(tensor->dtype) / 8;
    return ey_constant(graph, type.dtype, type.shape,
                       ey_tflite_densify(importer, tensor, element_size));
  }
  check_size(graph, tensor, type);
  if (!tensor->size) return ey_zeros(graph, type.dtype, type.shape);

  return ey_constant(graph, type.dtype, type.shape, tensor->data);
}

ey_tflite_value_t ey_tflite_constant(ey_tflite_importer_t *importer,
                                     const ey_tflite_tensor_t *tensor) {
  ey_node_t *node = ey_map_get(&importer->constants, tensor);
  if (!node) node = read_constant(importer, tensor);
  if (node->kind == EY_NODE_CONSTANT) ey_map_put(&importer->constants, tensor, node);
  return ey_tflite_separate(importer->graph, node, tensor->dtype);
}
