// Imports operations by their rules, and runs regions and functions.
#include "compiler/import/mlir/dialects/dialects.h"

// Inlining can make a small file large.
enum { MAX_DEPTH = 200, MAX_OPERATIONS = 2000000 };

static const ey_mlir_rule_t *const rule_tables[] = {
#define EY_MLIR_RULES(name) ey_mlir_##name##_rules,
#include "compiler/import/mlir/dialects/rules.def"
#undef EY_MLIR_RULES
};

static void add_rule(ey_mlir_importer_t *importer, const ey_mlir_rule_t *rule) {
  ey_strings_t names = ey_split(importer->graph->arena, rule->names, ' ');
  for (int i = 0; i < names.count; i++) {
    ey_map_put_string(&importer->rules, names.items[i], rule);
    EY_PUSH(importer->graph->arena, importer->rule_names, names.items[i]);
  }
}

void ey_mlir_load_rules(ey_mlir_importer_t *importer) {
  for (size_t i = 0; i < EY_COUNT_OF(rule_tables); i++)
    for (const ey_mlir_rule_t *rule = rule_tables[i]; rule->names; rule++) add_rule(importer, rule);
}

static const ey_mlir_rule_t *find_rule(ey_mlir_importer_t *importer, const char *name) {
  const ey_mlir_rule_t *rule = ey_map_get_string(&importer->rules, name);
  if (rule) return rule;
  if (importer->aten && ey_starts_with(name, "torch.")) return &ey_mlir_aten_rule;
  const char *nearest = ey_nearest_name(importer->rule_names, name);
  if (ey_edit_distance(name, nearest) == 1)
    ey_fail(importer->graph, EY_UNIMPLEMENTED, "%s is not supported; did you mean %s?", name,
            nearest);
  ey_fail(importer->graph, EY_UNIMPLEMENTED, "%s is not supported%s", name,
          strncmp(name, "vhlo.", 5) ? "" : "; convert it with `stablehlo-translate --deserialize`");
}

void ey_mlir_blame(ey_mlir_importer_t *importer, const ey_mlir_operation_t *operation) {
  ey_graph_t *graph = importer->graph;
  importer->file.blamed = operation->start;
  ey_locate_text(graph, importer->source.path, operation->line, operation->column);
  graph->origin = ey_arena_format(graph->arena, "%s:%d", operation->name, operation->line);
}

static bool is_complex(ey_mlir_value_t value) { return value->parts[1] || value->scalar.imaginary; }

// The results with each complex operand replaced by one of its parts.
static ey_mlir_values_t import_parts(const ey_mlir_call_t *whole, int first_part, int other_part) {
  ey_mlir_call_t call = *whole;
  call.operands = (ey_mlir_values_t){0};
  for (int i = 0; i < whole->operands.count; i++) {
    ey_mlir_value_t value = whole->operands.items[i];
    int part = i ? other_part : first_part;
    if (value->scalar.imaginary)
      value = ey_mlir_of_number(call.graph,
                                ey_real(part ? value->scalar.imaginary : value->scalar.real));
    else if (value->parts[1])
      value = ey_mlir_of_parts(call.graph, value->parts[part], NULL);
    EY_PUSH(call.graph->arena, call.operands, value);
  }
  call.rule->import(call.graph, &call);
  return call.results;
}

static void import_partwise(ey_mlir_call_t *call) {
  ey_mlir_values_t real = import_parts(call, 0, 0), imaginary = import_parts(call, 1, 1);
  for (int i = 0; i < real.count; i++) {
    struct ey_mlir_value value = *real.items[i];
    value.parts[1] = imaginary.items[i]->parts[0];
    value.scalar.imaginary = imaginary.items[i]->scalar.real;
    ey_mlir_give_value(call, ey_mlir_new_value(call->graph, value));
  }
}

static void import_bilinear(ey_mlir_call_t *call) {
  ey_graph_t *graph = call->graph;
  if (!is_complex(ey_mlir_operand(call, 0)) || !is_complex(ey_mlir_operand(call, 1)))
    ey_fail(graph, EY_INVALID_ARGUMENT, "one operand is complex, and the other is not");
  ey_node_t *products[4];
  for (int i = 0; i < 4; i++) products[i] = import_parts(call, i / 2, i % 2).items[0]->parts[0];
  ey_node_t *real = ey_apply_binary(graph, EY_OP_sub, products[0], products[3]);
  ey_node_t *imaginary = ey_apply_binary(graph, EY_OP_add, products[1], products[2]);
  ey_mlir_give_value(call, ey_mlir_of_parts(graph, real, imaginary));
}

static void apply_rule(ey_mlir_call_t *call) {
  bool has_complex = false;
  for (int i = 0; i < call->operands.count; i++) has_complex |= is_complex(call->operands.items[i]);
  if (!call->rule->import)
    ey_mlir_import_elementwise(call);
  else if (has_complex && (call->rule->flags & EY_MLIR_PARTWISE))
    import_partwise(call);
  else if (has_complex && (call->rule->flags & EY_MLIR_BILINEAR))
    import_bilinear(call);
  else
    call->rule->import(call->graph, call);
}

// TOSA computes on the stored integers, and names its zero points itself.
static bool keeps_quantised(const ey_mlir_call_t *call) {
  return (call->rule->flags & EY_MLIR_KEEPS_QUANTISED) ||
         ey_starts_with(call->operation->name, "tosa.");
}

static void define_results(const ey_mlir_call_t *call) {
  ey_graph_t *graph = call->graph;
  const ey_mlir_operation_t *operation = call->operation;
  if (!operation->results.count) return;
  ey_require_count(graph, operation->results.count, call->results.count, "named results");
  bool is_typed = !(call->rule->flags & EY_MLIR_UNTYPED) &&
                  operation->result_types.count >= call->results.count;
  for (int i = 0; i < call->results.count; i++) {
    ey_mlir_value_t value = call->results.items[i];
    const ey_mlir_type_t *type = is_typed ? operation->result_types.items[i] : NULL;
    if (type && type->quantisation && !keeps_quantised(call))
      value = ey_mlir_quantise(graph, value, type);
    ey_mlir_definition_t *result = operation->results.items[i];
    result->value = ey_mlir_conform(graph, value, type);
    for (int part = 0; part < 2 && result->value->parts[part]; part++)
      ey_name_source_value(graph, result->value->parts[part], result->name);
  }
}

static ey_mlir_values_t operand_values(ey_graph_t *graph, const ey_mlir_operation_t *operation) {
  ey_mlir_values_t values = {0};
  for (int i = 0; i < operation->operands.count; i++) {
    if (!operation->operands.items[i]->value)
      ey_fail(graph, EY_INVALID_ARGUMENT, "operand %d is defined outside the function", i);
    EY_PUSH(graph->arena, values, operation->operands.items[i]->value);
  }
  return values;
}

// An operation or a function runs where its operands are, so an affinity places those.
static ey_mlir_values_t follow_affinity(ey_mlir_importer_t *importer,
                                        const ey_mlir_operation_t *operation,
                                        ey_mlir_values_t operands) {
  if (importer->options->devices.count < 2) return operands;
  const ey_mlir_item_t *affinity = ey_mlir_find_in(&operation->items, "stream.affinity");
  ey_mlir_values_t values = {0};
  for (int i = 0; i < operands.count; i++)
    EY_PUSH(importer->graph->arena, values,
            ey_mlir_follow_affinity(importer, operands.items[i], affinity));
  return values;
}

static void import_operation(ey_mlir_importer_t *importer, const ey_mlir_operation_t *operation) {
  ey_graph_t *graph = importer->graph;
  if (++importer->operation_count > MAX_OPERATIONS)
    ey_fail(graph, EY_RESOURCE_EXHAUSTED,
            "the program has over %d operations once its functions are inlined", MAX_OPERATIONS);
  ey_mlir_reads_t reads = {0};
  ey_mlir_assertions_t assertions = {0};
  ey_mlir_call_t call = {importer,
                         graph,
                         operation,
                         find_rule(importer, operation->name),
                         follow_affinity(importer, operation, operand_values(graph, operation)),
                         .reads = &reads,
                         .assertions = &assertions};
  for (int i = 0; !keeps_quantised(&call) && i < call.operands.count; i++)
    call.operands.items[i] = ey_mlir_dequantise(graph, call.operands.items[i]);
  apply_rule(&call);
  ey_mlir_refuse_unread(&call);
  if (assertions.count)
    ey_fail(graph, EY_INTERNAL, "%s left an assertion in its body unchecked", operation->name);
  define_results(&call);
}

static bool is_terminator(const ey_mlir_operation_t *operation) {
  const char *dot = strrchr(operation->name, '.');
  return ey_mlir_is_one_of(dot ? dot + 1 : operation->name, "return yield condition") ||
         ey_mlir_is_one_of(operation->name, "cf.br cf.cond_br cf.switch");
}

ey_mlir_values_t ey_mlir_run_block(ey_mlir_importer_t *importer, const ey_mlir_region_t *region,
                                   ey_mlir_values_t arguments) {
  ey_graph_t *graph = importer->graph;
  const char *location = graph->location, *origin = graph->origin, *blamed = importer->file.blamed;
  if (++importer->depth > MAX_DEPTH)
    ey_fail(graph, EY_UNIMPLEMENTED, "calls and regions nest more than %d deep", MAX_DEPTH);
  ey_require_count(graph, region->arguments.count, arguments.count, "the region's arguments");
  for (int i = 0; i < arguments.count; i++) {
    ey_mlir_definition_t *argument = region->arguments.items[i];
    argument->value = ey_mlir_conform(graph, arguments.items[i], argument->type);
  }
  ey_mlir_values_t results = {0};
  for (int i = 0; i < region->operations.count; i++) {
    const ey_mlir_operation_t *operation = region->operations.items[i];
    ey_mlir_blame(importer, operation);
    if (i == region->operations.count - 1 && is_terminator(operation))
      results = operand_values(graph, operation);
    else
      import_operation(importer, operation);
  }
  importer->depth--;
  graph->location = location;
  graph->origin = origin;
  importer->file.blamed = blamed;
  return results;
}

static ey_mlir_values_t run(ey_mlir_importer_t *importer, const ey_mlir_region_t *region,
                            ey_mlir_values_t arguments) {
  int count = region->operations.count;
  bool branches = region->next || (count && region->operations.items[count - 1]->successors.count);
  return (branches ? ey_mlir_run_blocks : ey_mlir_run_block)(importer, region, arguments);
}

ey_mlir_values_t ey_mlir_run_region(ey_mlir_call_t *call, int region, ey_mlir_values_t arguments) {
  if (region >= call->operation->regions.count)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "%s lacks a region", call->operation->name);
  return run(call->importer, call->operation->regions.items[region], arguments);
}

// The operation in `applies stablehlo.add` or `linalg.map { arith.addf }`; NULL if there is none.
static const char *short_body(ey_mlir_call_t *call) {
  const ey_mlir_item_t *item = ey_mlir_find(call, "applies"), *first = call->operation->items.first;
  if (!item && first && first->kind == EY_MLIR_GROUP) item = first->first;
  return item && item->kind == EY_MLIR_WORD ? item->text : NULL;
}

static ey_mlir_values_t run_short_body(ey_mlir_call_t *outer, const char *name,
                                       ey_mlir_values_t arguments) {
  ey_mlir_operation_t operation = {.name = name, .result_types = outer->operation->result_types};
  ey_mlir_call_t call = {outer->importer, outer->graph,
                         &operation,      find_rule(outer->importer, name),
                         arguments,       .reads = outer->reads};
  if (call.rule->import) ey_fail(call.graph, EY_INVALID_ARGUMENT, "%s is not elementwise", name);
  call.operands.count = EY_MIN(call.operands.count, call.rule->arity);
  ey_mlir_import_elementwise(&call);
  return call.results;
}

ey_numbers_t ey_mlir_run_scalars(ey_mlir_call_t *call, int region, ey_numbers_t arguments) {
  ey_graph_t *graph = call->graph;
  ey_mlir_values_t values = {0};
  for (int i = 0; i < arguments.count; i++)
    EY_PUSH(graph->arena, values, ey_mlir_of_number(graph, arguments.items[i]));
  const char *name = call->operation->regions.count ? NULL : short_body(call);
  ey_mlir_body_t *outer = call->importer->body;
  call->importer->body =
      EY_MAKE(graph->arena, ey_mlir_body_t, call->assertions, ey_bits(graph, EY_BOOL, true));
  values = name ? run_short_body(call, name, values) : ey_mlir_run_region(call, region, values);
  call->importer->body = outer;
  ey_numbers_t results = {0};
  for (int i = 0; i < values.count; i++)
    EY_PUSH(graph->arena, results, ey_mlir_only(graph, values.items[i]));
  return results;
}

ey_expr_t ey_mlir_run_predicate(ey_mlir_call_t *call, int region, ey_numbers_t arguments) {
  ey_numbers_t results = ey_mlir_run_scalars(call, region, arguments);
  if (results.count != 1 || results.items[0].real->dtype != EY_BOOL)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "a comparator must give one i1");
  return results.items[0].real;
}

ey_mlir_values_t ey_mlir_inline(ey_mlir_importer_t *importer, ey_mlir_symbol_t *function,
                                ey_mlir_values_t arguments) {
  if (!function->operation->regions.count)
    ey_fail(importer->graph, EY_INVALID_ARGUMENT, "@%s has no body", function->name);
  if (function->is_active)
    ey_fail(importer->graph, EY_UNIMPLEMENTED, "@%s is recursive; write it as a loop",
            function->name);
  ey_mlir_scope_t *scope = importer->scope;
  importer->scope = function->scope;
  function->is_active = true;
  ey_mlir_values_t results = run(importer, function->operation->regions.items[0],
                                 follow_affinity(importer, function->operation, arguments));
  function->is_active = false;
  importer->scope = scope;
  return results;
}

ey_mlir_symbol_t *ey_mlir_lookup(ey_mlir_importer_t *importer, const char *name) {
  ey_mlir_symbol_t *symbol = ey_map_get_string(&importer->scope->symbols, name);
  return symbol ? symbol : ey_map_get_string(&importer->any_symbols, name);
}

ey_mlir_symbol_t *ey_mlir_named_symbol(ey_mlir_call_t *call, const char *keys) {
  const ey_mlir_item_t *item = ey_mlir_positional(call, keys, EY_MLIR_SYMBOL, 0);
  const char *name = item->kind == EY_MLIR_SYMBOL ? item->text : "";
  ey_mlir_symbol_t *symbol = ey_mlir_lookup(call->importer, name);
  if (!symbol) ey_fail(call->graph, EY_NOT_FOUND, "@%s is not defined", name);
  return symbol;
}
