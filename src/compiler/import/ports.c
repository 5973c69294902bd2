#include "compiler/import/ports.h"

#include <string.h>

#include "base/os/file.h"
#include "base/text.h"
#include "compiler/graph/print.h"
#include "io/npy.h"

void ey_add_port(ey_graph_t *graph, ey_ports_t *ports, const char *name, ey_dtype_t dtype) {
  EY_PUSH(graph->arena, *ports,
          {name && *name ? name : NULL, .complex_dtype = ey_dtype_is_complex(dtype) ? dtype : 0});
}

void ey_locate_port(ey_graph_t *graph, const char *path, const char *role, const char *name) {
  graph->origin = name;
  graph->location = ey_arena_format(graph->arena, "%s: %s \"%s\"", path, role, name);
}

static ey_node_t *read_constant(ey_graph_t *graph, const char *path) {
  ey_mapped_file_t *file = ey_file_map_in(graph->arena, path);
  size_t position = 0;
  ey_array_t array = ey_npy_read(graph->arena, path, file->data, file->size, &position);
  if (array.is_opaque)
    ey_fail(graph, EY_INVALID_ARGUMENT, "%s does not say which type its elements have", path);
  return ey_constant(graph, array.dtype, ey_static_shape(graph, array.shape, (int)array.rank),
                     array.data);
}

ey_node_t *ey_bound_input(ey_graph_t *graph, const ey_options_t *options, const char *name) {
  const char *path = NULL;
  for (int i = 0; i < options->bound_inputs.count; i++) {
    ey_bound_input_t *binding = &options->bound_inputs.items[i];
    if (strcmp(binding->name, name) != 0) continue;
    binding->was_used = true;
    path = binding->path;
  }
  return path ? read_constant(graph, path) : NULL;
}

void ey_require_bound_type(ey_graph_t *graph, const ey_node_t *value, ey_dtype_t dtype) {
  if (value->dtype != dtype || ey_dtype_is_complex(dtype))
    ey_fail(graph, EY_INVALID_ARGUMENT, "--bind gives %s, and the model takes %s",
            ey_type_text(graph, value), ey_dtype_name(dtype));
}

void ey_check_bindings_used(ey_graph_t *graph, const ey_options_t *options) {
  for (int i = 0; i < options->bound_inputs.count; i++)
    if (!options->bound_inputs.items[i].was_used)
      ey_fail(graph, EY_INVALID_ARGUMENT, "--bind names \"%s\", and the model has no such input",
              options->bound_inputs.items[i].name);
}

int64_t ey_pinned_size(const ey_options_t *options, const char *name) {
  int64_t size = -1;
  for (int i = 0; i < options->pinned_sizes.count; i++) {
    ey_pinned_size_t *pin = &options->pinned_sizes.items[i];
    if (strcmp(pin->name, name) != 0) continue;
    pin->was_used = true;
    size = pin->size;
  }
  return size;
}

ey_index_t ey_named_size(ey_graph_t *graph, const ey_options_t *options, ey_map_t *sizes,
                         const char *name, int64_t most) {
  ey_index_t size = sizes ? ey_map_get_string(sizes, name) : NULL;
  if (size) return size;
  int64_t pinned = ey_pinned_size(options, name);
  size = pinned >= 0 ? ey_int(graph, pinned) : ey_symbol(graph, name, 0, most);
  if (sizes) ey_map_put_string(sizes, name, size);
  return size;
}

const char *ey_given_shape(const ey_options_t *options, const char *name) {
  const char *text = NULL;
  for (int i = 0; i < options->given_shapes.count; i++) {
    ey_given_shape_t *shape = &options->given_shapes.items[i];
    if (strcmp(shape->name, name) != 0) continue;
    shape->was_used = true;
    text = shape->text;
  }
  return text;
}

ey_strings_t ey_read_shape(ey_graph_t *graph, const char **text, bool is_last) {
  const char *start = *text, *end = start + 1 + (*start ? strcspn(start + 1, "[]") : 0);
  bool is_valid = *start == '[' && *end == ']' && !(is_last && end[1]);
  ey_strings_t words = {0};
  if (is_valid && end > start + 1)
    words = ey_split(graph->arena,
                     ey_arena_string(graph->arena, start + 1, (size_t)(end - start - 1)), ',');
  if (!is_valid || ey_position_of(words, "") >= 0)
    ey_fail(graph, EY_INVALID_ARGUMENT,
            "--shape takes a shape such as [batch,3,?], one for each item of a sequence, or none; "
            "it cannot read '%s'",
            start);
  *text = end + 1;
  return words;
}

void ey_check_shapes_used(ey_graph_t *graph, const ey_options_t *options) {
  for (int i = 0; i < options->given_shapes.count; i++)
    if (!options->given_shapes.items[i].was_used)
      ey_fail(graph, EY_INVALID_ARGUMENT,
              "--shape names \"%s\", and there is no such ONNX or TensorFlow Lite input",
              options->given_shapes.items[i].name);
}
