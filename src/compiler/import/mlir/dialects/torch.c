// The torch dialect, as torch-mlir and iree-turbine write it. Its ATen operators are the rows of
// import/torch. A list is a tuple here, and None is a value with nothing in it.
#include "compiler/import/mlir/dialects/dialects.h"
#include "compiler/import/torch/call.h"
#include "compiler/ops/loops.h"

// "torch.aten.add.Tensor" is "aten.add.Tensor". In the generic form it may be an attribute.
static const char *operator_name(const ey_mlir_operation_t *operation) {
  const char *name = operation->name;
  if (!strcmp(name, "torch.operator")) {
    const ey_mlir_item_t *item = ey_mlir_find_in(&operation->items, "name");
    if (item && item->kind == EY_MLIR_STRING) name = item->text;
  }
  return ey_starts_with(name, "torch.") ? name + strlen("torch.") : name;
}

// Values in this dialect never change, so it has no use for the forms that work in place.
static const ey_aten_operator_t *find_operator(ey_mlir_importer_t *importer,
                                               const ey_mlir_operation_t *operation) {
  if (!importer->aten) importer->aten = ey_aten_table(importer->graph, importer->options);
  const ey_aten_operator_t *callee = ey_aten_find(importer->aten, operator_name(operation));
  return callee && (!callee->writes || callee->copies) ? callee : NULL;
}

static void find_missing(ey_mlir_importer_t *importer, const ey_mlir_region_t *region,
                         ey_missing_t *missing) {
  for (; region; region = region->next)
    for (int i = 0; i < region->operations.count; i++) {
      const ey_mlir_operation_t *operation = region->operations.items[i];
      bool is_known =
          !ey_starts_with(operation->name, "torch.") ||
          ey_map_get_string(&importer->rules, operation->name) ||
          ey_mlir_is_one_of(operation->name, "torch.prim.If.yield torch.prim.Loop.condition") ||
          find_operator(importer, operation);
      if (!is_known)
        ey_note_missing(importer->graph, missing, operator_name(operation),
                        ey_arena_format(importer->graph->arena, "line %d", operation->line), NULL);
      for (int j = 0; j < operation->regions.count; j++)
        find_missing(importer, operation->regions.items[j], missing);
    }
}

void ey_mlir_check_torch_support(ey_mlir_importer_t *importer) {
  ey_missing_t missing = {0};
  find_missing(importer, &importer->file.top, &missing);
  ey_refuse_missing(importer->graph, &missing, EY_ATEN_ADVICE);
}

static ey_aten_value_t *to_aten(ey_mlir_importer_t *importer, ey_mlir_value_t value) {
  ey_graph_t *graph = importer->graph;
  ey_aten_value_t *known = ey_map_get(&importer->aten_numbers, value);
  if (known) return known;
  ey_aten_value_t *result = ey_aten_new(graph, (ey_aten_value_t){value->is_list ? EY_ATEN_LIST
                                                                 : value->text  ? EY_ATEN_TEXT
                                                                                : EY_ATEN_NONE,
                                                                 .text = value->text});
  for (int i = 0; i < value->elements.count; i++) {
    if (value->elements.items[i]->elements.count)
      ey_fail(graph, EY_UNIMPLEMENTED, "a list of lists is not supported");
    EY_PUSH(graph->arena, result->items, to_aten(importer, value->elements.items[i]));
  }
  if (!value->parts[0] && !value->scalar.real) return result;
  ey_mlir_value_t tensor = ey_mlir_as_tensor(graph, value);
  *result = (ey_aten_value_t){value->scalar.real ? EY_ATEN_NUMBER : EY_ATEN_TENSOR,
                              {tensor->parts[0], tensor->parts[1]}};
  // A number that comes from data is then read back once, and is the same size at each use.
  if (value->scalar.real && !graph->region->parent)
    ey_map_put(&importer->aten_numbers, value, result);
  return result;
}

static ey_mlir_value_t from_aten(ey_graph_t *graph, ey_aten_value_t *value) {
  if (value->kind == EY_ATEN_UNAVAILABLE)
    return ey_mlir_new_value(graph, (struct ey_mlir_value){.text = value->text});
  ey_mlir_value_t tensor = ey_mlir_of_parts(graph, value->tensor.real, value->tensor.imaginary);
  return value->kind == EY_ATEN_NUMBER ? ey_mlir_of_number(graph, ey_mlir_only(graph, tensor))
                                       : tensor;
}

static ey_aten_type_t declared_type(ey_mlir_call_t *call, const ey_mlir_type_t *type) {
  ey_graph_t *graph = call->graph;
  if (!strcmp(type->name, "!torch.number")) {
    bool has_float = false;
    for (int i = 0; i < call->operands.count; i++) {
      ey_mlir_value_t operand = call->operands.items[i];
      has_float |= ey_dtype_is_float(ey_mlir_as_tensor(graph, operand)->parts[0]->dtype);
    }
    return (ey_aten_type_t){has_float ? EY_F64 : EY_I64, true, true};
  }
  if (type->kind == EY_MLIR_OTHER_TYPE) return (ey_aten_type_t){0};
  ey_dtype_t dtype = ey_mlir_dtype(graph, type);
  if (type->is_complex) dtype = dtype == EY_F64 ? EY_C128 : EY_C64;
  ey_aten_type_t declared = {dtype, type->kind == EY_MLIR_SCALAR_TYPE, type->rank >= 0};
  for (int i = 0; i < type->rank; i++)
    ey_append(graph, &declared.shape,
              type->sizes[i] == EY_MLIR_DYNAMIC ? NULL : ey_int(graph, type->sizes[i]));
  return declared;
}

static void give_list(ey_mlir_call_t *call, ey_mlir_values_t items) {
  ey_mlir_give_value(call, ey_mlir_new_value(call->graph, (struct ey_mlir_value){.elements = items,
                                                                                 .is_list = true}));
}

static void import_aten(ey_graph_t *graph, ey_mlir_call_t *call) {
  const ey_mlir_operation_t *operation = call->operation;
  ey_mlir_find(call, "name");
  const ey_aten_operator_t *callee = find_operator(call->importer, operation);
  if (!callee) ey_fail(graph, EY_INVALID_ARGUMENT, "%s cannot stand here", operation->name);
  ey_aten_call_t *inner = ey_aten_begin(call->importer->aten, callee);
  for (int i = 0; i < call->operands.count; i++)
    ey_aten_pass(inner, i, NULL, to_aten(call->importer, call->operands.items[i]));
  bool gives_list =
      operation->results.count == 1 && !strcmp(ey_mlir_result_type(call, 0)->name, "!torch.list");
  for (int i = 0; i < operation->results.count && !gives_list; i++)
    EY_PUSH(graph->arena, inner->declared, declared_type(call, ey_mlir_result_type(call, i)));
  ey_aten_values_t results = ey_aten_apply(inner);
  for (int i = 0; i < call->operands.count && i < inner->callee->parameters.count; i++)
    if (inner->arguments[i]->version)
      ey_fail(graph, EY_UNIMPLEMENTED, "it writes to operand %d; export a functional program", i);
  ey_mlir_values_t values = {0};
  for (int i = 0; i < (gives_list ? results.count : operation->results.count); i++)
    EY_PUSH(graph->arena, values, from_aten(graph, results.items[i]));
  if (gives_list)
    give_list(call, values);
  else
    call->results = values;
}

const ey_mlir_rule_t ey_mlir_aten_rule = {"", import_aten, EY_MLIR_UNTYPED};

static const ey_mlir_item_t *literal(ey_mlir_call_t *call) {
  const ey_mlir_item_t *item = ey_mlir_find(call, "value");
  if (!item) item = call->operation->items.first;
  if (item && item->kind == EY_MLIR_GROUP) item = item->first;
  return item ? item : ey_mlir_require(call, "value");
}

static void import_tensor(ey_graph_t *graph, ey_mlir_call_t *call) {
  const ey_mlir_item_t *item = literal(call);
  if (!item->type) ey_fail(graph, EY_INVALID_ARGUMENT, "a literal needs a type");
  ey_mlir_give_value(call, ey_mlir_constant(call->importer, item, item->type));
}

// The variant is the type. A torch.constant.number has that of its literal.
static void import_number(ey_graph_t *graph, ey_mlir_call_t *call) {
  const ey_mlir_item_t *item = literal(call);
  ey_dtype_t dtype = call->rule->variant           ? (ey_dtype_t)call->rule->variant
                     : item->kind == EY_MLIR_FLOAT ? EY_F64
                                                   : EY_I64;
  ey_mlir_type_t type = {EY_MLIR_SCALAR_TYPE, ey_dtype_name(dtype), dtype, dtype};
  ey_mlir_give_scalar(call,
                      ey_mlir_only(graph, ey_mlir_constant(call->importer, item, &type)).real);
}

static void import_text(ey_graph_t *graph, ey_mlir_call_t *call) {
  const ey_mlir_item_t *item = literal(call);
  if (item->kind != EY_MLIR_STRING) ey_fail(graph, EY_INVALID_ARGUMENT, "expected a string");
  ey_mlir_give_value(call, ey_mlir_new_value(graph, (struct ey_mlir_value){.text = item->text}));
}

// Sizes are worked out from the inputs, so what these say of them is not needed.
static void import_none(ey_graph_t *graph, ey_mlir_call_t *call) {
  if (call->operation->results.count) ey_mlir_give_value(call, ey_mlir_of_parts(graph, NULL, NULL));
}

static void import_list(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  give_list(call, call->operands);
}

static void import_unpack(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  call->results = ey_mlir_operand(call, 0)->elements;
}

static void import_item(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_mlir_values_t items = ey_mlir_operand(call, 0)->elements;
  int64_t position = ey_static_size(graph, ey_mlir_size(call, 1, 0), "the position in a list");
  if (position < -items.count || position >= items.count)
    ey_fail(graph, EY_INVALID_ARGUMENT, "the list has %d items", items.count);
  ey_mlir_give_value(call, items.items[position < 0 ? position + items.count : position]);
}

static void import_same(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  ey_mlir_give_value(call, ey_mlir_operand(call, 0));
}

// Builtin tensors have integers with no sign.
static void import_builtin(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_mlir_value_t value = ey_mlir_operand(call, 0);
  ey_dtype_t dtype = ey_mlir_result_dtype(call, 0);
  if (value->parts[0] && ey_dtype_is_integer(dtype) &&
      ey_dtype_is_interchangeable(value->parts[0]->dtype, dtype))
    value = ey_mlir_of_parts(graph, ey_convert(graph, value->parts[0], dtype), NULL);
  ey_mlir_give_value(call, value);
}

// ports.c gives the last value of such an argument as one more result.
static void import_overwrite(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_mlir_operand(call, 1);
  ey_mlir_definition_t *target = call->operation->operands.items[1];
  if (!target->type || call->importer->depth != 1 || graph->region->parent)
    ey_fail(graph, EY_UNIMPLEMENTED,
            "only an exported function's own body can overwrite its arguments");
  target->value = ey_mlir_conform(graph, ey_mlir_operand(call, 0), target->type);
  target->is_overwritten = true;
}

// The operands are the most iterations, whether to start, and the carried values.
static void import_loop(ey_graph_t *graph, ey_mlir_call_t *call) {
  ey_expr_t most = ey_mlir_scalar(call, 0);
  most = ey_select(graph, ey_mlir_scalar(call, 1), ey_clamp_between(graph, most, 0, EY_MAX_SIZE),
                   ey_number(graph, most, 0));
  ey_mlir_values_t carried = ey_mlir_operand_range(call, 2, call->operands.count - 2),
                   arguments = {0};
  ey_nodes_t nodes = {0}, next = {0};
  ey_mlir_flatten(graph, carried, &nodes);
  ey_loop_t loop =
      ey_loop_begin(graph, ey_size_from(graph, most, 0, EY_MAX_SIZE), nodes.items, nodes.count);
  ey_mlir_values_t current = ey_mlir_unflatten(graph, carried, &(ey_node_t **){nodes.items});
  EY_PUSH(graph->arena, arguments,
          ey_mlir_of_number(graph, ey_real(ey_from_index(graph, loop.step))));
  EY_PUSH_ALL(graph->arena, arguments, current);
  ey_mlir_values_t results = ey_mlir_run_region(call, 0, arguments);
  ey_require_count(graph, results.count, arguments.count, "values that the loop's body gives");
  loop.goes_on = ey_mlir_only(graph, results.items[0]).real;
  ey_mlir_flatten(graph, (ey_mlir_values_t){results.items + 1, carried.count}, &next);
  ey_require_count(graph, next.count, nodes.count, "carried tensors");
  ey_loop_end(graph, &loop, next.items);
  call->results = ey_mlir_unflatten(graph, carried, &(ey_node_t **){next.items});
}

const ey_mlir_rule_t ey_mlir_torch_rules[] = {
    {"torch.vtensor.literal", import_tensor, EY_MLIR_UNTYPED},
    {"torch.constant.int", import_number, EY_MLIR_UNTYPED, EY_I64},
    {"torch.constant.float", import_number, EY_MLIR_UNTYPED, EY_F64},
    {"torch.constant.bool", import_number, EY_MLIR_UNTYPED, EY_BOOL},
    {"torch.constant.number", import_number, EY_MLIR_UNTYPED},
    {"torch.constant.str torch.constant.device", import_text, EY_MLIR_UNTYPED},
    {"torch.constant.none torch.symbolic_int torch.bind_symbolic_shape", import_none,
     EY_MLIR_UNTYPED},
    {"torch.prim.ListConstruct torch.prim.TupleConstruct", import_list, EY_MLIR_UNTYPED},
    {"torch.prim.ListUnpack torch.prim.TupleUnpack", import_unpack},
    {"torch.aten.__getitem__.t torch.prim.TupleIndex", import_item},
    {"torch.copy.to_vtensor torch.tensor_static_info_cast torch.derefine torch.prim.unchecked_cast "
     "torch_c.from_i64 torch_c.to_i64 torch_c.from_f64 torch_c.to_f64 torch_c.from_i1 "
     "torch_c.to_i1",
     import_same},
    {"torch_c.from_builtin_tensor torch_c.to_builtin_tensor", import_builtin},
    {"torch.overwrite.tensor.contents", import_overwrite},
    {"torch.prim.Loop", import_loop},
    {0},
};
