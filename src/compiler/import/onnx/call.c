#include "compiler/import/onnx/call.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "compiler/fold/evaluate.h"
#include "compiler/graph/rewrite.h"

enum { MAX_LIST_LENGTH = 1 << 16 };

ey_onnx_value_t *ey_onnx_input_value(const ey_onnx_call_t *call, int position) {
  if (position >= call->inputs.count || !call->inputs.items[position])
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "input %d is missing", position);
  call->read_inputs[position] = true;
  return call->inputs.items[position];
}

ey_node_t *ey_onnx_input(const ey_onnx_call_t *call, int position) {
  const ey_onnx_value_t *value = ey_onnx_input_value(call, position);
  if (value->kind != EY_ONNX_TENSOR)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "input %d must be a tensor", position);
  return value->tensor;
}

ey_node_t *ey_onnx_optional(const ey_onnx_call_t *call, int position) {
  bool is_given = position < call->inputs.count && call->inputs.items[position];
  return is_given ? ey_onnx_input(call, position) : NULL;
}

ey_nodes_t ey_onnx_inputs_from(const ey_onnx_call_t *call, int first) {
  ey_nodes_t inputs = {0};
  for (int i = first; i < call->inputs.count; i++)
    EY_PUSH(call->graph->arena, inputs, ey_onnx_input(call, i));
  return inputs;
}

ey_node_t *ey_onnx_ranked_input(const ey_onnx_call_t *call, int position, int least, int most) {
  ey_node_t *input = ey_onnx_input(call, position);
  if (ey_rank_of(input) < least || ey_rank_of(input) > most)
    ey_require_rank(call->graph, input, least, most,
                    ey_arena_format(call->graph->arena, "input %d", position));
  return input;
}

ey_expr_t ey_onnx_scalar(const ey_onnx_call_t *call, int position, ey_dtype_t dtype,
                         double fallback) {
  ey_node_t *input = ey_onnx_optional(call, position);
  if (!input) return ey_float(call->graph, dtype, fallback);
  return ey_cast(call->graph, ey_only_element(call->graph, input), dtype);
}

// The tensor whose element a symbol stands for, or NULL if it is not read from one.
static ey_node_t *read_from(ey_graph_t *graph, ey_index_t symbol) {
  for (const ey_region_t *region = graph->region; region; region = region->parent)
    for (int i = 0; i < region->effects.count; i++) {
      const ey_node_t *effect = region->effects.items[i];
      if (effect->kind == EY_NODE_READ_SIZE && effect->sizes[0] == symbol)
        return effect->inputs.items[0];
    }
  return NULL;
}

// A tensor whose elements decide this size. NULL if pinning a named size may be enough to know it.
static ey_node_t *deciding_tensor(ey_graph_t *graph, ey_index_t size) {
  if (ey_is_static(size)) return NULL;
  ey_expr_t value = ey_from_index(graph, size);
  ey_atoms_t atoms = ey_expr_atoms(graph, &value, 1);
  ey_node_t *tensor = NULL;
  for (int i = 0; i < atoms.count; i++) {
    if (atoms.items[i]->kind != EY_ATOM_SYMBOL) continue;
    if (atoms.items[i]->name && *atoms.items[i]->name) return NULL;
    if (!tensor) tensor = read_from(graph, atoms.items[i]->index);
  }
  return tensor;
}

int ey_onnx_length(const ey_onnx_call_t *call, int position) {
  ey_graph_t *graph = call->graph;
  ey_index_t count = ey_product(graph, ey_onnx_input(call, position)->shape);
  ey_node_t *cause = deciding_tensor(graph, count);
  if (cause)
    ey_fail(graph, EY_UNIMPLEMENTED,
            "input %d's length depends on data, and must be known while compiling; make it a "
            "constant with%s",
            position, ey_onnx_suggest_bindings(graph, cause));
  if (!ey_is_static(count))
    ey_static_size(graph, count, ey_arena_format(graph->arena, "input %d's length", position));
  if (count->constant > MAX_LIST_LENGTH)
    ey_fail(graph, EY_INVALID_ARGUMENT, "input %d is too long for a list of sizes", position);
  return (int)count->constant;
}

ey_expr_t ey_onnx_element(const ey_onnx_call_t *call, int position, int offset) {
  if (offset >= ey_onnx_length(call, position))
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "input %d must have at least %d elements", position,
            offset + 1);
  return ey_element(call->graph, ey_onnx_input(call, position), offset);
}

static ey_node_t *integer_input(const ey_onnx_call_t *call, int position) {
  ey_node_t *input = ey_onnx_input(call, position);
  if (!ey_dtype_is_integer(input->dtype))
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "input %d must hold integers", position);
  return input;
}

ey_indices_t ey_onnx_sizes(const ey_onnx_call_t *call, int position, int64_t least) {
  ey_indices_t sizes = {0};
  ey_node_t *input = integer_input(call, position);
  for (int i = 0, length = ey_onnx_length(call, position); i < length; i++)
    ey_append(call->graph, &sizes, ey_size_at(call->graph, input, i, least, EY_MAX_SIZE));
  return sizes;
}

ey_index_t ey_onnx_size(const ey_onnx_call_t *call, int position, int64_t least) {
  ey_indices_t sizes = ey_onnx_sizes(call, position, least);
  ey_onnx_require_length(call, "a scalar input", sizes.count, 1);
  return sizes.at[0];
}

const char *ey_onnx_suggest_bindings(ey_graph_t *graph, ey_node_t *value) {
  ey_text_t flags = {graph->arena};
  ey_map_t seen = {graph->arena};
  ey_nodes_t pending = {0};
  EY_PUSH(graph->arena, pending, value);
  while (pending.count) {
    ey_node_t *node = pending.items[--pending.count];
    if (ey_map_get(&seen, node)) continue;
    ey_map_put(&seen, node, node);
    if (node->kind == EY_NODE_ARGUMENT && *node->name) {
      ey_text_printf(&flags, " --bind=%s=@FILE.npy", node->name);
      ey_add_detail(graph, "input_to_bind", node->name);
    }
    EY_PUSH_ALL(graph->arena, pending, node->inputs);
  }
  if (flags.length) return flags.data;
  ey_add_detail(graph, "size_to_pin", "?");
  return " --dim=NAME=SIZE or --bind=INPUT=@FILE.npy";
}

ey_ints_t ey_onnx_known_ints(const ey_onnx_call_t *call, int position) {
  ey_graph_t *graph = call->graph;
  ey_node_t *input = integer_input(call, position);
  ey_ints_t values = {0};
  for (int i = 0, length = ey_onnx_length(call, position); i < length; i++) {
    ey_index_t value = ey_try_size_at(graph, input, i);
    if (!value || !ey_is_static(value))
      ey_fail(graph, EY_UNIMPLEMENTED,
              "input %d decides a rank or an axis, so it must be known while compiling; make it a "
              "constant with%s",
              position, ey_onnx_suggest_bindings(graph, input));
    ey_ints_append(graph, &values, value->constant);
  }
  return values;
}

int64_t ey_onnx_known_int(const ey_onnx_call_t *call, int position) {
  ey_ints_t values = ey_onnx_known_ints(call, position);
  ey_onnx_require_length(call, "a scalar input", values.count, 1);
  return values.at[0];
}

ey_ints_t ey_onnx_ints_or_input(const ey_onnx_call_t *call, const char *name, int position) {
  return ey_onnx_optional(call, position) ? ey_onnx_known_ints(call, position)
                                          : ey_onnx_ints(call, name);
}

const ey_onnx_attribute_t *ey_onnx_attribute(const ey_onnx_call_t *call, const char *name) {
  for (int i = 0; i < call->attributes.count; i++) {
    if (strcmp(call->attributes.items[i].name, name) != 0) continue;
    call->read_attributes[i] = true;
    return &call->attributes.items[i];
  }
  return NULL;
}

static _Noreturn void fail_attribute(const ey_onnx_call_t *call, const char *name,
                                     const char *kind) {
  ey_fail(call->graph, EY_INVALID_ARGUMENT, "attribute \"%s\" must be given as %s", name, kind);
}

int64_t ey_onnx_required_int(const ey_onnx_call_t *call, const char *name) {
  const ey_onnx_attribute_t *attribute = ey_onnx_attribute(call, name);
  if (!attribute || attribute->integers.count != 1) fail_attribute(call, name, "an integer");
  return attribute->integers.items[0];
}

int64_t ey_onnx_int(const ey_onnx_call_t *call, const char *name, int64_t fallback) {
  return ey_onnx_attribute(call, name) ? ey_onnx_required_int(call, name) : fallback;
}

int64_t ey_onnx_count(const ey_onnx_call_t *call, const char *name, int64_t fallback) {
  int64_t count = ey_onnx_int(call, name, fallback);
  if (count < 1 || count > INT32_MAX) fail_attribute(call, name, "a positive integer");
  return count;
}

double ey_onnx_float(const ey_onnx_call_t *call, const char *name, double fallback) {
  const ey_onnx_attribute_t *attribute = ey_onnx_attribute(call, name);
  if (attribute && attribute->floats.count != 1) fail_attribute(call, name, "a float");
  return attribute ? attribute->floats.items[0] : fallback;
}

const char *ey_onnx_string(const ey_onnx_call_t *call, const char *name, const char *fallback) {
  const ey_onnx_attribute_t *attribute = ey_onnx_attribute(call, name);
  if (attribute ? attribute->strings.count != 1 : !fallback) fail_attribute(call, name, "a string");
  return attribute ? attribute->strings.items[0] : fallback;
}

int ey_onnx_choice(const ey_onnx_call_t *call, const char *name, const char *choices) {
  const char *given = ey_onnx_string(call, name, "");
  if (!*given) return 0;
  int position = ey_position_of(ey_split(call->graph->arena, choices, '|'), given);
  if (position >= 0) return position;
  ey_fail(call->graph, EY_INVALID_ARGUMENT, "attribute \"%s\" is \"%s\", and must be one of %s",
          name, given, choices);
}

ey_ints_t ey_onnx_ints(const ey_onnx_call_t *call, const char *name) {
  const ey_onnx_attribute_t *attribute = ey_onnx_attribute(call, name);
  if (attribute && (attribute->floats.count || attribute->strings.count || attribute->tensor))
    fail_attribute(call, name, "a list of integers");
  ey_ints_t values = {0};
  for (int i = 0; attribute && i < attribute->integers.count; i++)
    ey_ints_append(call->graph, &values, attribute->integers.items[i]);
  return values;
}

void ey_onnx_refuse_flag(const ey_onnx_call_t *call, const char *name) {
  if (ey_onnx_int(call, name, 0))
    ey_fail(call->graph, EY_UNIMPLEMENTED, "attribute \"%s\" is not supported", name);
}

ey_dtype_t ey_onnx_type(const ey_onnx_call_t *call, const char *name, ey_dtype_t fallback) {
  int64_t element_type = ey_onnx_int(call, name, 0);
  if (!element_type && !fallback) fail_attribute(call, name, "an element type");
  return element_type ? ey_onnx_dtype(call->graph, element_type) : fallback;
}

const ey_onnx_graph_t *ey_onnx_subgraph(const ey_onnx_call_t *call, const char *name) {
  const ey_onnx_attribute_t *attribute = ey_onnx_attribute(call, name);
  if (!attribute || !attribute->graph) fail_attribute(call, name, "a graph");
  return attribute->graph;
}

int ey_onnx_axis_of(const ey_onnx_call_t *call, const ey_node_t *x, int64_t fallback) {
  return ey_wrap_axis(call->graph, ey_onnx_int(call, "axis", fallback), ey_rank_of(x));
}

ey_axis_mask_t ey_onnx_axis_mask(const ey_onnx_call_t *call, ey_ints_t axes, int rank) {
  ey_axis_mask_t mask = 0;
  for (int i = 0; i < axes.count; i++)
    mask |= ey_axis_bit(ey_wrap_axis(call->graph, axes.at[i], rank));
  return mask;
}

ey_ints_t ey_onnx_axes_or_all(const ey_onnx_call_t *call, ey_ints_t axes, int rank) {
  if (!axes.count) return ey_ints_upto(rank);
  for (int i = 0; i < axes.count; i++) {
    axes.at[i] = ey_wrap_axis(call->graph, axes.at[i], rank);
    if (ey_ints_find(&axes, axes.at[i]) < i)
      ey_fail(call->graph, EY_INVALID_ARGUMENT, "axis %" PRId64 " is listed twice", axes.at[i]);
  }
  return axes;
}

void ey_onnx_require_length(const ey_onnx_call_t *call, const char *what, int length,
                            int expected) {
  if (length != expected)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "%s has %d items, and must have %d", what, length,
            expected);
}

bool ey_onnx_wants(const ey_onnx_call_t *call, int position) {
  return position < call->outputs.count && *call->node->outputs.items[position];
}

void ey_onnx_set_value(ey_onnx_call_t *call, int position, ey_onnx_value_t *value) {
  if (position < call->outputs.count) call->outputs.items[position] = value;
}

void ey_onnx_set_output(ey_onnx_call_t *call, int position, ey_node_t *tensor) {
  ey_onnx_set_value(call, position, ey_onnx_value_of(call->graph, tensor));
}
