// A module's state: globals, and the initialisers that run when a session is created.
#include "compiler/import/mlir/dialects/dialects.h"

static bool is_global(const ey_mlir_symbol_t *symbol) {
  return ey_mlir_is_one_of(symbol->operation->name, "util.global ml_program.global");
}

// The value of `@name = VALUE : type`, of `@name(VALUE) : type` or of the generic form; or NULL.
static const ey_mlir_item_t *initial_value(const ey_mlir_operation_t *operation) {
  const ey_mlir_item_t *item = ey_mlir_find_in(&operation->items, "initial_value value");
  if (item) return item;
  const ey_mlir_item_t *name = ey_mlir_nth(&operation->items, EY_MLIR_SYMBOL, 0);
  for (item = name ? name->next : NULL; item; item = item->next)
    if (item->separator == '=') return item;
  item = name ? name->next : NULL;
  return item && item->first && item->first->kind == EY_MLIR_DENSE ? item->first : NULL;
}

static const ey_mlir_type_t *global_type(ey_graph_t *graph, const ey_mlir_symbol_t *symbol) {
  const ey_mlir_item_t *items = &symbol->operation->items, *typed = ey_mlir_find_in(items, "type");
  if (!typed) typed = ey_mlir_nth(items, EY_MLIR_TYPE, 0);
  if (!typed) typed = initial_value(symbol->operation);
  if (!is_global(symbol) || !typed || !typed->type)
    ey_fail(graph, EY_INVALID_ARGUMENT, "@%s is not a global with a type", symbol->name);
  return typed->type;
}

// Zeros, with no elements along any dynamic axis.
static ey_node_t *default_value(ey_mlir_importer_t *importer, const ey_mlir_type_t *declared) {
  ey_type_t type = ey_mlir_open_type(importer, declared, NULL);
  for (int i = 0; i < type.shape.count; i++)
    if (!ey_is_static(type.shape.at[i])) type.shape.at[i] = ey_int(importer->graph, 0);
  return ey_zeros(importer->graph, type.dtype, type.shape);
}

static void import_global(ey_mlir_importer_t *importer, ey_mlir_symbol_t *symbol) {
  ey_graph_t *graph = importer->graph;
  const ey_mlir_type_t *type = global_type(graph, symbol);
  if (!strcmp(type->name, "!hal.device")) return;  // the flags say what each device is
  const ey_mlir_item_t *item = initial_value(symbol->operation);
  graph->origin = symbol->name;
  ey_mlir_value_t value =
      item ? ey_mlir_conform(graph, ey_mlir_constant(importer, item, type), type) : NULL;
  if (value && !ey_mlir_mentions(&symbol->operation->items, "mutable is_mutable")) {
    symbol->constant = value;
    return;
  }
  symbol->global = graph->global_count++;
  ey_global_store(graph, symbol->global,
                  value ? ey_mlir_interleave(graph, value) : default_value(importer, type));
}

void ey_mlir_import_globals(ey_mlir_importer_t *importer) {
  ey_graph_t *graph = importer->graph;
  ey_region_t *body = ey_region_begin(graph);
  for (int round = 0; round < 2; round++)
    for (int i = 0; i < importer->symbols.count; i++) {
      ey_mlir_symbol_t *symbol = importer->symbols.items[i];
      ey_mlir_blame(importer, symbol->operation);
      if (round == 0 && is_global(symbol)) import_global(importer, symbol);
      if (round == 1 && !strcmp(symbol->operation->name, "util.initializer"))
        ey_mlir_inline(importer, symbol, (ey_mlir_values_t){0});
    }
  ey_region_end(graph, NULL, 0);
  if (body->effects.count)
    EY_PUSH(graph->arena, graph->functions,
            {.name = "__initialize", .kind = EY_FUNCTION_INITIALIZER, .body = body});
}

// The variant is the position of the pointer, or -1 if the global is named.
static const ey_mlir_symbol_t *accessed_global(ey_mlir_call_t *call) {
  if (call->rule->variant < 0) return ey_mlir_named_symbol(call, "global");
  const ey_mlir_symbol_t *symbol = ey_mlir_operand(call, call->rule->variant)->address;
  if (!symbol) ey_fail(call->graph, EY_INVALID_ARGUMENT, "expected the address of a global");
  return symbol;
}

static void import_address(ey_graph_t *graph, ey_mlir_call_t *call) {
  struct ey_mlir_value pointer = {.address = accessed_global(call)};
  ey_mlir_give_value(call, ey_mlir_new_value(graph, pointer));
}

static void import_load(ey_graph_t *graph, ey_mlir_call_t *call) {
  const ey_mlir_symbol_t *symbol = accessed_global(call);
  const ey_mlir_type_t *type = global_type(graph, symbol);
  if (symbol->constant) {
    ey_mlir_give_value(call, symbol->constant);
    return;
  }
  ey_node_t *node =
      ey_global_load(graph, symbol->global, ey_mlir_open_type(call->importer, type, NULL));
  ey_mlir_give_value(call, ey_mlir_separate(graph, node, type));
}

static void import_store(ey_graph_t *graph, ey_mlir_call_t *call) {
  const ey_mlir_symbol_t *symbol = accessed_global(call);
  const ey_mlir_type_t *type = global_type(graph, symbol);
  if (symbol->constant) ey_fail(graph, EY_INVALID_ARGUMENT, "@%s is not mutable", symbol->name);
  ey_mlir_value_t value = ey_mlir_conform(graph, ey_mlir_operand(call, 0), type);
  ey_global_store(graph, symbol->global, ey_mlir_interleave(graph, value));
}

const ey_mlir_rule_t ey_mlir_globals_rules[] = {
    {"util.global.address", import_address, 0, -1},
    {"util.global.load ml_program.global_load ml_program.global_load_const", import_load,
     EY_MLIR_KEEPS_QUANTISED, -1},
    {"util.global.load.indirect", import_load, EY_MLIR_KEEPS_QUANTISED, 0},
    {"util.global.store ml_program.global_store", import_store, EY_MLIR_KEEPS_QUANTISED, -1},
    {"util.global.store.indirect", import_store, EY_MLIR_KEEPS_QUANTISED, 1},
    {0},
};
