// A custom operator that Eyrie lacks becomes a call of the host function of the same name.
#include <inttypes.h>

#include "compiler/import/json.h"
#include "compiler/import/tflite/call.h"

static void append_json(ey_text_t *text, const ey_flex_t *value) {
  switch (value->kind) {
    case EY_FLEX_NULL: ey_text_printf(text, "null"); return;
    case EY_FLEX_BOOL: ey_text_printf(text, "%s", value->integer ? "true" : "false"); return;
    case EY_FLEX_INTEGER: ey_text_printf(text, "%" PRId64, value->integer); return;
    case EY_FLEX_FLOAT: ey_append_json_number(text, value->number); return;
    case EY_FLEX_STRING: ey_append_json_string(text, value->text); return;
    default: break;
  }
  bool is_map = value->kind == EY_FLEX_MAP;
  ey_text_printf(text, "%c", is_map ? '{' : '[');
  for (int i = 0; i < value->items.count; i++) {
    if (i) ey_text_printf(text, ",");
    if (is_map) ey_append_json_string(text, value->items.items[i].key);
    if (is_map) ey_text_printf(text, ":");
    append_json(text, &value->items.items[i]);
  }
  ey_text_printf(text, "%c", is_map ? '}' : ']');
}

// Options in any other format than a FlexBuffer map are passed on as hexadecimal digits.
static const char *options_as_json(ey_arena_t *arena, const ey_tflite_operator_t *operation) {
  if (!operation->custom_size) return "{}";
  ey_text_t text = {arena};
  const ey_flex_t *map = ey_flex_read_map(arena, operation->custom_options, operation->custom_size);
  if (map) {
    append_json(&text, map);
    return text.data;
  }
  ey_text_printf(&text, "{\"custom_options\":\"");
  for (uint64_t i = 0; i < operation->custom_size; i++)
    ey_text_printf(&text, "%02x", operation->custom_options[i]);
  ey_text_printf(&text, "\"}");
  return text.data;
}

// The file does not relate dynamic sizes, so one is taken from the first input that has a dynamic
// size on the same axis.
static ey_index_t dynamic_size(const ey_tflite_call_t *call, const char *name, int axis) {
  for (int i = 0; i < call->inputs.count; i++) {
    ey_node_t *input = ey_tflite_input(call, i);
    ey_flat_vector_t declared = ey_tflite_input_tensor(call, i)->signature;
    if (axis < EY_MIN(declared.count, ey_rank_of(input)) && ey_flat_integer_at(declared, axis) < 0)
      return input->shape.at[axis];
  }
  ey_fail(
      call->graph, EY_UNIMPLEMENTED,
      "this operator is not built in, and to call it as a host function, dimension %d of \"%s\" "
      "must be static, or be dynamic in an input too",
      axis, name);
}

static ey_type_t result_type(const ey_tflite_call_t *call, const ey_tflite_tensor_t *tensor) {
  ey_indices_t shape = ey_tflite_open_shape(call->graph, tensor);
  for (int axis = 0; axis < shape.count; axis++)
    if (!ey_is_static(shape.at[axis])) shape.at[axis] = dynamic_size(call, tensor->name, axis);
  return ey_interleaved_type(call->graph, ey_tflite_dtype(call->graph, tensor), shape);
}

void ey_tflite_import_host_call(ey_graph_t *graph, ey_tflite_call_t *call) {
  const ey_tflite_operator_t *operation = call->operation;
  ey_node_t **inputs = EY_NEW_ARRAY(graph->arena, ey_node_t *, call->inputs.count);
  for (int i = 0; i < call->inputs.count; i++) {
    if (ey_tflite_input_tensor(call, i)->is_variable)
      ey_fail(graph, EY_UNIMPLEMENTED, "a host function cannot update input %d, a variable", i);
    inputs[i] = ey_tflite_interleave(graph, call->inputs.items[i]);
  }
  ey_type_t *types = EY_NEW_ARRAY(graph->arena, ey_type_t, call->outputs.count);
  for (int i = 0; i < call->outputs.count; i++)
    types[i] = result_type(call, operation->outputs.items[i]);
  ey_node_t *results =
      ey_host_call(graph, operation->type, options_as_json(graph->arena, operation), inputs,
                   call->inputs.count, types, call->outputs.count);
  for (int i = 0; i < call->outputs.count; i++)
    call->outputs.items[i] =
        ey_tflite_separate(graph, ey_result(graph, results, i), operation->outputs.items[i]->dtype);
}
