#include "compiler/import/tflite/call.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "compiler/fold/evaluate.h"

enum { MAX_OPTIONS = 32 };

const char *ey_tflite_node_name(const ey_tflite_operator_t *operation) {
  return operation->outputs.count ? operation->outputs.items[0]->name : operation->type;
}

ey_node_t *ey_tflite_optional(const ey_tflite_call_t *call, int position) {
  return position < call->inputs.count ? call->inputs.items[position].node : NULL;
}

ey_node_t *ey_tflite_input(const ey_tflite_call_t *call, int position) {
  ey_node_t *node = ey_tflite_optional(call, position);
  if (!node) ey_fail(call->graph, EY_INVALID_ARGUMENT, "input %d is missing", position);
  return node;
}

ey_node_t *ey_tflite_ranked_input(const ey_tflite_call_t *call, int position, int least, int most) {
  ey_node_t *node = ey_tflite_input(call, position);
  ey_require_rank(call->graph, node, least, most,
                  ey_arena_format(call->graph->arena, "input %d", position));
  return node;
}

ey_nodes_t ey_tflite_all_inputs(const ey_tflite_call_t *call) {
  ey_nodes_t nodes = {0};
  for (int i = 0; i < EY_MAX(call->inputs.count, 1); i++)
    EY_PUSH(call->graph->arena, nodes, ey_tflite_input(call, i));
  return nodes;
}

const ey_tflite_tensor_t *ey_tflite_input_tensor(const ey_tflite_call_t *call, int position) {
  ey_tflite_input(call, position);
  return call->operation->inputs.items[position];
}

const ey_tflite_tensor_t *ey_tflite_output_tensor(const ey_tflite_call_t *call, int position) {
  if (position >= call->outputs.count)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "output %d is missing", position);
  return call->operation->outputs.items[position];
}

ey_dtype_t ey_tflite_output_dtype(const ey_tflite_call_t *call, int position) {
  return ey_tflite_dtype(call->graph, ey_tflite_output_tensor(call, position));
}

void ey_tflite_set_output(ey_tflite_call_t *call, int position, ey_node_t *node) {
  ey_tflite_output_tensor(call, position);
  call->outputs.items[position] = (ey_tflite_value_t){node};
}

int ey_tflite_length(const ey_tflite_call_t *call, int position) {
  ey_graph_t *graph = call->graph;
  ey_node_t *list = ey_tflite_input(call, position);
  int64_t length = ey_static_size(graph, ey_product(graph, list->shape), "a list's length");
  if (length > EY_MAX_AXES || !ey_dtype_is_integer(list->dtype))
    ey_fail(graph, EY_INVALID_ARGUMENT, "input %d should be a short list of integers", position);
  return (int)length;
}

ey_indices_t ey_tflite_sizes(const ey_tflite_call_t *call, int position, int64_t least) {
  ey_node_t *list = ey_tflite_input(call, position);
  ey_indices_t sizes = {ey_tflite_length(call, position)};
  for (int i = 0; i < sizes.count; i++)
    sizes.at[i] = ey_size_at(call->graph, list, i, least, EY_MAX_SIZE);
  return sizes;
}

ey_ints_t ey_tflite_known_integers(const ey_tflite_call_t *call, int position) {
  ey_ints_t values = {ey_tflite_length(call, position)};
  for (int i = 0; i < values.count; i++) {
    ey_index_t value = ey_try_size_at(call->graph, ey_tflite_input(call, position), i);
    if (!value || !ey_is_static(value))
      ey_fail(call->graph, EY_UNIMPLEMENTED,
              "input %d must be known while compiling; --bind makes a model's input a constant",
              position);
    values.at[i] = EY_MAX(EY_MIN(value->constant, EY_MAX_SIZE), -EY_MAX_SIZE);
  }
  return values;
}

int ey_tflite_input_axis(const ey_tflite_call_t *call, int position, int rank) {
  ey_ints_t axes = ey_tflite_known_integers(call, position);
  ey_require_count(call->graph, axes.count, 1, "axes");
  return ey_wrap_axis(call->graph, axes.at[0], rank);
}

ey_axis_mask_t ey_tflite_input_axes(const ey_tflite_call_t *call, int position, int rank) {
  ey_ints_t axes = ey_tflite_known_integers(call, position);
  ey_axis_mask_t mask = 0;
  for (int i = 0; i < axes.count && rank; i++)
    mask |= ey_axis_bit(ey_wrap_axis(call->graph, axes.at[i], rank));
  return mask;
}

ey_flat_table_t ey_tflite_options(ey_tflite_call_t *call, int field) {
  if (call->operation->options_type != call->row->options_type) return (ey_flat_table_t){0};
  call->read_options |= 1u << field;
  return call->operation->options;
}

int64_t ey_tflite_int(ey_tflite_call_t *call, int field) {
  return ey_flat_integer(ey_tflite_options(call, field), field, EY_I32, 0);
}

int64_t ey_tflite_count(ey_tflite_call_t *call, int field, int64_t fallback, const char *name) {
  int64_t count = ey_flat_integer(ey_tflite_options(call, field), field, EY_I32, fallback);
  if (count < 1)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "%s is %" PRId64 ", and must be above 0", name,
            count);
  return count;
}

int ey_tflite_byte(ey_tflite_call_t *call, int field) {
  return (int)ey_flat_integer(ey_tflite_options(call, field), field, EY_U8, 0);
}

float ey_tflite_float(ey_tflite_call_t *call, int field) {
  return ey_flat_float(ey_tflite_options(call, field), field);
}

ey_ints_t ey_tflite_ints(ey_tflite_call_t *call, int field, ey_dtype_t dtype) {
  ey_flat_vector_t list = ey_flat_vector(ey_tflite_options(call, field), field, dtype);
  ey_ints_t values = {0};
  for (int64_t i = 0; i < list.count; i++) {
    int64_t value = ey_flat_integer_at(list, i);
    if (value != (int32_t)value)
      ey_fail(call->graph, EY_INVALID_ARGUMENT, "%" PRId64 " is too large for an option", value);
    ey_ints_append(call->graph, &values, value);
  }
  return values;
}

void ey_tflite_ignore(ey_tflite_call_t *call, int field) { ey_tflite_options(call, field); }

void ey_tflite_refuse_unread_options(const ey_tflite_call_t *call) {
  ey_flat_table_t options = call->operation->options;
  for (int field = 0; field < options.field_count; field++)
    if (field >= MAX_OPTIONS ||
        (!(call->read_options >> field & 1) && ey_flat_is_set(options, field)))
      ey_fail(call->graph, EY_UNIMPLEMENTED,
              "field %d of the operator's options is set, and Eyrie does not know what it does",
              field);
}

// Converters also record the outputs' types and shapes, under keys that begin with an underscore.
static bool is_known_key(const char *key, const char *const *known) {
  while (*known && strcmp(*known, key) != 0) known++;
  return *known || *key == '_';
}

const ey_flex_t *ey_tflite_custom_options(const ey_tflite_call_t *call, const char *const *known) {
  ey_graph_t *graph = call->graph;
  const ey_tflite_operator_t *operation = call->operation;
  if (!operation->custom_size) return EY_NEW(graph->arena, ey_flex_t);
  const ey_flex_t *map =
      ey_flex_read_map(graph->arena, operation->custom_options, operation->custom_size);
  if (!map) ey_fail(graph, EY_INVALID_ARGUMENT, "the operator's options are no FlexBuffer map");
  for (int i = 0; i < map->items.count; i++)
    if (!is_known_key(map->items.items[i].key, known))
      ey_fail(graph, EY_UNIMPLEMENTED, "option \"%s\" is not supported", map->items.items[i].key);
  return map;
}

double ey_tflite_custom_number(ey_graph_t *graph, const ey_flex_t *options, const char *key,
                               double least, double most, double fallback) {
  const ey_flex_t *option = ey_flex_find(options, key);
  double value = fallback;
  if (option && option->kind != EY_FLEX_NULL)
    value = option->kind <= EY_FLEX_FLOAT ? option->number : NAN;
  if (!(value >= least && value <= most))
    ey_fail(graph, EY_INVALID_ARGUMENT, "option \"%s\" must be a number from %g to %g", key, least,
            most);
  return value;
}
