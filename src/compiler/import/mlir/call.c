// The operands, attributes and results of the operation being imported.
#include <inttypes.h>

#include "compiler/import/mlir/importer.h"

ey_mlir_values_t ey_mlir_operand_range(ey_mlir_call_t *call, int first, int count) {
  if (first < 0 || count < 0 || first + count > call->operands.count)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "%s needs more than %d operand%s",
            call->operation->name, call->operands.count, call->operands.count == 1 ? "" : "s");
  return (ey_mlir_values_t){count ? call->operands.items + first : NULL, count, count};
}

ey_mlir_value_t ey_mlir_operand(ey_mlir_call_t *call, int position) {
  return ey_mlir_operand_range(call, position, 1).items[0];
}

ey_indices_t ey_mlir_operand_shape(ey_mlir_call_t *call, int position) {
  return ey_mlir_shape(call->graph, ey_mlir_operand(call, position));
}

static ey_mlir_value_t real_operand(ey_mlir_call_t *call, int position) {
  ey_mlir_value_t value = ey_mlir_operand(call, position);
  if (value->parts[1] || value->scalar.imaginary)
    ey_fail(call->graph, EY_UNIMPLEMENTED, "%s does not take complex numbers here",
            call->operation->name);
  return value;
}

ey_node_t *ey_mlir_tensor(ey_mlir_call_t *call, int position) {
  return ey_mlir_as_tensor(call->graph, real_operand(call, position))->parts[0];
}

ey_expr_t ey_mlir_scalar(ey_mlir_call_t *call, int position) {
  return ey_mlir_only(call->graph, real_operand(call, position)).real;
}

ey_index_t ey_mlir_size(ey_mlir_call_t *call, int position, int64_t offset) {
  ey_graph_t *graph = call->graph;
  ey_mlir_value_t value = ey_mlir_unhidden(graph, real_operand(call, position));
  ey_node_t *node = ey_mlir_as_tensor(graph, value)->parts[0];
  ey_require_at_most(graph, ey_int(graph, offset + 1), ey_product(graph, node->shape),
                     "an operand holds too few sizes");
  ey_index_t size = ey_try_size_at(graph, node, offset);
  if (size && !ey_is_static(size)) return size;
  return ey_size_at(graph, node, offset, -EY_MAX_SIZE, EY_MAX_SIZE);
}

ey_indices_t ey_mlir_sizes(ey_mlir_call_t *call, int position) {
  ey_graph_t *graph = call->graph;
  int64_t count = ey_static_size(graph, ey_product(graph, ey_mlir_tensor(call, position)->shape),
                                 "the length of a list of sizes");
  ey_indices_t sizes = {0};
  for (int64_t i = 0; i < count; i++) ey_append(graph, &sizes, ey_mlir_size(call, position, i));
  return sizes;
}

void ey_mlir_give_value(ey_mlir_call_t *call, ey_mlir_value_t value) {
  EY_PUSH(call->graph->arena, call->results, value);
}

void ey_mlir_give(ey_mlir_call_t *call, ey_node_t *tensor) {
  ey_mlir_give_value(call, ey_mlir_of_parts(call->graph, tensor, NULL));
}

void ey_mlir_give_converted(ey_mlir_call_t *call, ey_node_t *tensor) {
  ey_mlir_give(call, ey_convert(call->graph, tensor, ey_mlir_result_dtype(call, 0)));
}

void ey_mlir_give_computed(ey_mlir_call_t *call, ey_indices_t shape, ey_expr_t element) {
  ey_mlir_give(call, ey_compute(call->graph, shape, element));
}

void ey_mlir_give_numbers(ey_mlir_call_t *call, ey_indices_t shape, ey_number_t element) {
  ey_mlir_give_value(call, ey_mlir_compute(call->graph, shape, element));
}

void ey_mlir_give_scalar(ey_mlir_call_t *call, ey_expr_t scalar) {
  ey_mlir_give_value(call, ey_mlir_of_number(call->graph, ey_real(scalar)));
}

const ey_mlir_type_t *ey_mlir_result_type(ey_mlir_call_t *call, int position) {
  if (position >= call->operation->result_types.count)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "%s lacks its result's type", call->operation->name);
  return call->operation->result_types.items[position];
}

ey_dtype_t ey_mlir_result_dtype(ey_mlir_call_t *call, int position) {
  const ey_mlir_type_t *type = ey_mlir_result_type(call, position);
  return type->quantisation ? type->quantisation->expressed : ey_mlir_dtype(call->graph, type);
}

const ey_mlir_item_t *ey_mlir_find(ey_mlir_call_t *call, const char *keys) {
  const ey_mlir_item_t *item = ey_mlir_find_in(&call->operation->items, keys);
  if (item) EY_PUSH(call->graph->arena, call->reads->items, item);
  return item;
}

const ey_mlir_item_t *ey_mlir_require(ey_mlir_call_t *call, const char *keys) {
  const ey_mlir_item_t *item = ey_mlir_find(call, keys);
  if (!item)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "%s lacks its attribute '%.*s'",
            call->operation->name, (int)strcspn(keys, " "), keys);
  return item;
}

const ey_mlir_item_t *ey_mlir_positional(ey_mlir_call_t *call, const char *keys,
                                         ey_mlir_item_kind_t kind, int skipped) {
  const ey_mlir_item_t *item = ey_mlir_find(call, keys);
  if (!item) item = ey_mlir_nth(&call->operation->items, kind, skipped);
  return item ? item : ey_mlir_require(call, keys);
}

static void append_int(ey_graph_t *graph, ey_ints_t *ints, int64_t value) {
  if (value < -EY_MAX_SIZE || value > EY_MAX_SIZE)
    ey_fail(graph, EY_INVALID_ARGUMENT, "%" PRId64 " is too large for a size or an axis", value);
  ey_ints_append(graph, ints, value);
}

static void append_ints(ey_mlir_call_t *call, const ey_mlir_item_t *item, ey_ints_t *ints,
                        int depth) {
  ey_graph_t *graph = call->graph;
  if (item->kind == EY_MLIR_INTEGER) {
    append_int(graph, ints, item->integer);
  } else if (item->kind == EY_MLIR_GROUP && depth < 4) {
    for (item = item->first; item; item = item->next) append_ints(call, item, ints, depth + 1);
  } else if (item->kind == EY_MLIR_DENSE) {
    ey_node_t *parts[2];
    ey_mlir_decode(graph, &call->importer->file, item, item->type, parts);
    ey_node_t *wide = ey_convert(graph, parts[0], EY_I64);
    for (int64_t i = 0; i < ey_product(graph, wide->shape)->constant; i++)
      append_int(graph, ints, (int64_t)ey_element(graph, wide, i)->bits);
  } else if (item->kind != EY_MLIR_TYPE) {
    ey_fail(graph, EY_INVALID_ARGUMENT, "an attribute of %s must hold integers",
            call->operation->name);
  }
}

ey_ints_t ey_mlir_ints_of(ey_mlir_call_t *call, const ey_mlir_item_t *item) {
  ey_ints_t ints = {0};
  if (item) append_ints(call, item, &ints, 0);
  return ints;
}

ey_ints_t ey_mlir_ints(ey_mlir_call_t *call, const char *keys) {
  return ey_mlir_ints_of(call, ey_mlir_find(call, keys));
}

ey_ints_t ey_mlir_ints_for(ey_mlir_call_t *call, const char *keys, int count, int64_t fallback,
                           int64_t least) {
  ey_ints_t ints = ey_mlir_ints(call, keys);
  for (bool is_absent = !ints.count; is_absent && ints.count < count;)
    ey_ints_append(call->graph, &ints, fallback);
  bool is_valid = ints.count == count;
  for (int i = 0; i < ints.count; i++) is_valid &= ints.at[i] >= least;
  if (!is_valid)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "'%.*s' must hold %d integers of at least %" PRId64,
            (int)strcspn(keys, " "), keys, count, least);
  return ints;
}

int64_t ey_mlir_int(ey_mlir_call_t *call, const char *keys, int64_t fallback) {
  return ey_mlir_ints_for(call, keys, 1, fallback, -EY_MAX_SIZE).at[0];
}

double ey_mlir_float(ey_mlir_call_t *call, const char *keys, double fallback) {
  const ey_mlir_item_t *item = ey_mlir_find(call, keys);
  if (!item) return fallback;
  const char *key = item->key;
  if (item->kind == EY_MLIR_GROUP && key == item->text && item->first) item = item->first;
  if (item->kind != EY_MLIR_INTEGER && item->kind != EY_MLIR_FLOAT)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "'%s' must be a number", key);
  const ey_mlir_type_t *type = item->next ? item->next->type : NULL;
  if (!item->is_hexadecimal || !type) return item->real;
  return ey_constant_as_double(ey_bits(call->graph, type->written, (uint64_t)item->integer));
}

int ey_mlir_axis(ey_mlir_call_t *call, const char *keys, int rank) {
  ey_mlir_require(call, keys);
  return ey_wrap_axis(call->graph, ey_mlir_int(call, keys, 0), rank);
}

bool ey_mlir_has_word(ey_mlir_call_t *call, const char *words) {
  bool is_mentioned = ey_mlir_mentions(&call->operation->items, words);
  if (is_mentioned) EY_PUSH(call->graph->arena, call->reads->words, words);
  return is_mentioned;
}

int ey_mlir_choice(ey_mlir_call_t *call, const char *const *words) {
  ey_text_t all = {call->graph->arena};
  for (int i = 0; words[i]; i++)
    if (ey_mlir_has_word(call, words[i])) return i;
  for (int i = 0; words[i]; i++) ey_text_printf(&all, " %s", words[i]);
  ey_fail(call->graph, EY_INVALID_ARGUMENT, "%s needs one of:%s", call->operation->name, all.data);
}
