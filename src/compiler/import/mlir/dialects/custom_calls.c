// StableHLO's custom calls: those that JAX relies on, and calls to the application's functions.
#include <inttypes.h>
#include <math.h>

#include "compiler/import/json.h"
#include "compiler/import/mlir/dialects/dialects.h"

enum { MAX_JSON_DEPTH = 8 };

static void append_json(ey_graph_t *graph, ey_text_t *json, const ey_mlir_item_t *item, int depth) {
  if (item->kind == EY_MLIR_INTEGER) {
    ey_text_printf(json, "%" PRId64, item->integer);
  } else if (item->kind == EY_MLIR_FLOAT && isfinite(item->real)) {
    ey_append_json_number(json, item->real);
  } else if (item->kind == EY_MLIR_STRING || item->kind == EY_MLIR_WORD ||
             item->kind == EY_MLIR_SYMBOL) {
    ey_append_json_string(json, item->text);
  } else if (item->kind == EY_MLIR_GROUP && depth < MAX_JSON_DEPTH) {
    bool is_object =
        item->first ? item->first->key && item->first->key != item->first->text : !depth;
    ey_text_printf(json, is_object ? "{" : "[");
    size_t start = json->length;
    for (const ey_mlir_item_t *inner = item->first; inner; inner = inner->next) {
      if (inner->kind == EY_MLIR_TYPE || (is_object && !inner->key)) continue;
      if (json->length > start) ey_text_printf(json, ",");
      if (is_object) ey_append_json_string(json, inner->key);
      if (is_object) ey_text_printf(json, ":");
      append_json(graph, json, inner, depth + 1);
    }
    ey_text_printf(json, is_object ? "}" : "]");
  } else {
    ey_fail(graph, EY_UNIMPLEMENTED,
            "a host function can be given only numbers, strings, lists and dictionaries");
  }
}

// A dictionary is given as JSON, and a string as it is.
static const char *host_attributes(ey_mlir_call_t *call) {
  const ey_mlir_item_t *config = ey_mlir_find(call, "mhlo.backend_config");
  if (!config) config = ey_mlir_find(call, "backend_config");
  if (config && config->kind == EY_MLIR_STRING) return config->text;
  ey_text_t json = {call->graph->arena};
  if (config) append_json(call->graph, &json, config, 0);
  return ey_text_string(&json);
}

// A dynamic size comes from the operand that lists the result's shape, or else from the first.
static ey_type_t host_result_type(ey_mlir_call_t *call, int result,
                                  const ey_ints_t *shape_operands) {
  ey_graph_t *graph = call->graph;
  const ey_mlir_type_t *declared = ey_mlir_result_type(call, result);
  ey_type_t type = ey_mlir_open_type(call->importer, declared, NULL);
  for (int i = 0; i < declared->rank; i++) {
    if (declared->sizes[i] != EY_MLIR_DYNAMIC) continue;
    if (result < shape_operands->count) {
      type.shape.at[i] = ey_mlir_result_shape(call, result, (int)shape_operands->at[result]).at[i];
      continue;
    }
    ey_indices_t first = ey_mlir_operand_shape(call, 0);
    if (first.count != declared->rank)
      ey_fail(graph, EY_UNIMPLEMENTED, "nothing gives the dynamic sizes of result %d", result);
    type.shape.at[i] = first.at[i];
  }
  return type;
}

static bool is_token(const ey_mlir_type_t *type) {
  return ey_mlir_is_one_of(type->name, "!stablehlo.token !mhlo.token");
}

void ey_mlir_call_host(ey_mlir_call_t *call, const char *name) {
  ey_graph_t *graph = call->graph;
  ey_ints_t shape_operands = ey_mlir_ints(call, "indices_of_shape_operands");
  ey_nodes_t inputs = {0};
  for (int i = 0; i < call->operands.count; i++) {
    ey_mlir_value_t value = call->operands.items[i];
    if (ey_ints_find(&shape_operands, i) < 0 &&
        (value->parts[0] || value->scalar.real || value->elements.count))
      EY_PUSH(graph->arena, inputs, ey_mlir_interleave(graph, value));
  }
  EY_LIST(ey_type_t) types = {0};
  for (int i = 0; i < call->operation->results.count; i++)
    if (!is_token(ey_mlir_result_type(call, i)))
      EY_PUSH(graph->arena, types, host_result_type(call, i, &shape_operands));
  ey_node_t *node = ey_host_call(graph, name, host_attributes(call), inputs.items, inputs.count,
                                 types.items, types.count);
  for (int i = 0, taken = 0; i < call->operation->results.count; i++) {
    const ey_mlir_type_t *type = ey_mlir_result_type(call, i);
    ey_mlir_give_value(call, is_token(type)
                                 ? ey_mlir_of_parts(graph, NULL, NULL)
                                 : ey_mlir_separate(graph, ey_result(graph, node, taken++), type));
  }
}

void ey_mlir_assert(ey_mlir_call_t *call, const char *message) {
  ey_graph_t *graph = call->graph;
  if (call->importer->body) {
    ey_mlir_assert_over(call, EY_NO_INDICES, ey_cast(graph, ey_mlir_scalar(call, 0), EY_BOOL),
                        message);
    return;
  }
  ey_node_t *condition = ey_mlir_tensor(call, 0);
  ey_index_t known = ey_is_single(condition) ? ey_try_size_at(graph, condition, 0) : NULL;
  if (known && !ey_is_int(known, 0))
    ey_require_at_most(graph, ey_int(graph, 1), known, message);
  else
    ey_check(graph, condition->shape, ey_cast(graph, ey_each(graph, condition), EY_BOOL), message);
}

static void import_shape_assertion(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  const ey_mlir_item_t *message = ey_mlir_find(call, "error_message");
  ey_mlir_assert(
      call, message && message->kind == EY_MLIR_STRING ? message->text : "a shape is not allowed");
}

// The same call, with the body of the function that it names as its region.
static ey_mlir_call_t with_called_body(ey_mlir_call_t *call) {
  const ey_mlir_item_t *first = ey_mlir_require(call, "called_computations")->first;
  const ey_mlir_symbol_t *function =
      first && first->kind == EY_MLIR_SYMBOL ? ey_mlir_lookup(call->importer, first->text) : NULL;
  if (!function) ey_fail(call->graph, EY_NOT_FOUND, "the called computation is not defined");
  ey_mlir_operation_t *operation = EY_COPY(call->graph->arena, call->operation);
  operation->regions = function->operation->regions;
  ey_mlir_call_t inner = *call;
  inner.operation = operation;
  return inner;
}

// The inputs and initial values are followed by sizes, strides, two dilations and the padding.
static void import_dynamic_reduce_window(ey_graph_t *graph, ey_mlir_call_t *call) {
  int count = EY_MAX((call->operands.count - 5) / 2, 1), first = 2 * count;
  ey_window_t window = ey_window_of(graph, ey_mlir_sizes(call, first));
  ey_require_count(graph, window.count, ey_mlir_operand_shape(call, 0).count, "window sizes");
  ey_indices_t spacing = {0};
  for (int i = 0; i < window.count; i++) {
    int64_t steps[3];
    for (int j = 0; j < 3; j++)
      if ((steps[j] = ey_static_size(graph, ey_mlir_size(call, first + 1 + j, i),
                                     "a stride or dilation")) < 1)
        ey_fail(graph, EY_INVALID_ARGUMENT, "a stride or dilation is not positive");
    ey_append(graph, &spacing, ey_int(graph, steps[1]));
    window.at[i] =
        (ey_window_axis_t){window.at[i].size, ey_mlir_size(call, first + 4, 2 * (int64_t)i),
                           ey_mlir_size(call, first + 4, 2 * (int64_t)i + 1), steps[0], steps[2]};
  }
  ey_mlir_call_t inner = with_called_body(call);
  ey_mlir_reduce_windows(&inner, count, &window, spacing);
  call->results = inner.results;
}

static void import_dynamic_top_k(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  ey_mlir_top_k(call, ey_mlir_size(call, 1, 0));
}

// The exact answer is the best approximation.
static void import_approximate_top_k(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_mlir_values_t values = ey_mlir_operand_range(call, 0, 2);
  ey_indices_t shape = ey_mlir_shape(graph, values.items[0]);
  int axis = ey_mlir_axis(call, "reduction_dim", shape.count);
  const ey_mlir_type_t *type = ey_mlir_result_type(call, 0);
  bool is_static = axis < type->rank && type->sizes[axis] != EY_MLIR_DYNAMIC;
  ey_index_t count = is_static ? ey_int(graph, type->sizes[axis]) : ey_mlir_size(call, 4, 0);
  ey_require_at_most(graph, count, shape.at[axis], "more elements are wanted than there are");
  ey_mlir_call_t inner = with_called_body(call);
  ey_node_t *order =
      ey_slice(graph, ey_mlir_sort_order(&inner, values, axis), axis, ey_int(graph, 0), count);
  for (int i = 0; i < 2; i++)
    ey_mlir_give_value(call, ey_mlir_reorder(graph, values.items[i], order, axis));
}

static void import_annotation(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  call->results = call->operands;
}

static const ey_mlir_rule_t known_targets[] = {
    {"shape_assertion", import_shape_assertion},
    {"stablehlo.dynamic_reduce_window", import_dynamic_reduce_window},
    {"stablehlo.dynamic_top_k", import_dynamic_top_k},
    {"ApproxTopK stablehlo.dynamic_approx_top_k", import_approximate_top_k},
    {"Sharding annotate_device_placement LayoutConstraint xla.sdy.FuncResultSharding",
     import_annotation},
};

static void refuse_unportable(ey_graph_t *graph, const char *name) {
  if (ey_starts_with(name, "lapack_") || ey_starts_with(name, "blas_") ||
      ey_starts_with(name, "cusolver_"))
    ey_fail(graph, EY_UNIMPLEMENTED,
            "@%s is a routine that Eyrie lacks; it has LAPACK's potrf, trsm, getrf, geqrf, orgqr, "
            "syevd and gesdd, as JAX lowers them for a CPU. Exporting with platforms=[\"eyrie\"] "
            "avoids some others",
            name);
  if (strstr(name, "python_") && strstr(name, "_callback"))
    ey_fail(graph, EY_UNIMPLEMENTED,
            "@%s is a callback into the Python process that lowered the program; remove it, or "
            "use jax.ffi.ffi_call and register a host function of that name",
            name);
  if (ey_starts_with(name, "SPMD"))
    ey_fail(graph, EY_UNIMPLEMENTED,
            "@%s belongs to the GSPMD partitioner; lower with jax_use_shardy_partitioner", name);
}

static void import_custom_call(ey_graph_t *graph, ey_mlir_call_t *call) {
  const ey_mlir_item_t *target = ey_mlir_positional(call, "call_target_name", EY_MLIR_SYMBOL, 0);
  const char *name =
      target->kind == EY_MLIR_SYMBOL || target->kind == EY_MLIR_STRING ? target->text : "";
  // An empty list of computations asks for nothing, so it counts as read.
  const ey_mlir_item_t *called = ey_mlir_find_in(&call->operation->items, "called_computations");
  if (called && !called->first) ey_mlir_find(call, "called_computations");
  for (size_t i = 0; i < EY_COUNT_OF(known_targets); i++)
    if (ey_mlir_is_one_of(name, known_targets[i].names)) {
      known_targets[i].import(graph, call);
      return;
    }
  if (ey_mlir_import_lapack(call, name)) return;
  refuse_unportable(graph, name);
  if (ey_starts_with(name, "check."))
    ey_mlir_import_check_call(call, name);
  else
    ey_mlir_call_host(call, name);
}

const ey_mlir_rule_t ey_mlir_custom_calls_rules[] = {
    {"stablehlo.custom_call", import_custom_call},
    {0},
};
