// The top level of an MLIR file: its modules, their symbols, and which functions are exported.
#include "compiler/import/mlir/mlir.h"

#include <stdio.h>

#include "base/status.h"
#include "compiler/import/mlir/bytecode/bytecode.h"
#include "compiler/import/mlir/dialects/dialects.h"

// How much of a long line an error shows on each side of the caret.
enum { EXCERPT_MARGIN = 70 };

static const char function_names[] = "func.func util.func";

static const char *symbol_name(const ey_mlir_operation_t *operation) {
  const ey_mlir_item_t *item = ey_mlir_nth(&operation->items, EY_MLIR_SYMBOL, 0);
  if (!item) item = ey_mlir_find_in(&operation->items, "sym_name");
  return item && (item->kind == EY_MLIR_SYMBOL || item->kind == EY_MLIR_STRING) ? item->text : NULL;
}

static ey_mlir_scope_t *new_scope(ey_arena_t *arena, const ey_mlir_operation_t *module) {
  return EY_MAKE(arena, ey_mlir_scope_t, module ? symbol_name(module) : NULL, {arena}, module);
}

static void declare(ey_mlir_importer_t *importer, ey_mlir_scope_t *scope,
                    const ey_mlir_operation_t *operation) {
  ey_graph_t *graph = importer->graph;
  ey_mlir_symbol_t *symbol = EY_MAKE(graph->arena, ey_mlir_symbol_t, symbol_name(operation),
                                     operation, scope, .global = -1);
  EY_PUSH(graph->arena, importer->symbols, symbol);
  if (!strcmp(operation->name, "util.initializer")) {
    symbol->name = "an initializer";
    return;
  }
  if (!ey_mlir_is_one_of(operation->name, function_names) &&
      !ey_mlir_is_one_of(operation->name, "util.global ml_program.global sdy.mesh"))
    ey_fail(graph, EY_UNIMPLEMENTED, "%s is not supported outside a function", operation->name);
  if (!symbol->name) ey_fail(graph, EY_INVALID_ARGUMENT, "%s lacks a name", operation->name);
  if (ey_map_get_string(&scope->symbols, symbol->name))
    ey_fail(graph, EY_INVALID_ARGUMENT, "@%s is defined twice", symbol->name);
  ey_map_put_string(&scope->symbols, symbol->name, symbol);
  ey_map_put_string(&importer->any_symbols, symbol->name, symbol);
  scope->has_main |= !strcmp(symbol->name, "main");
}

static void declare_all(ey_mlir_importer_t *importer, const ey_mlir_region_t *region,
                        const ey_mlir_operation_t *module) {
  ey_mlir_scope_t *scope = NULL;
  for (int i = 0; i < region->operations.count; i++) {
    const ey_mlir_operation_t *operation = region->operations.items[i];
    ey_mlir_blame(importer, operation);
    if (!scope || (!module && operation->piece != region->operations.items[i - 1]->piece))
      scope = new_scope(importer->graph->arena, module);
    if (!ey_mlir_is_one_of(operation->name, "module builtin.module"))
      declare(importer, scope, operation);
    else if (operation->regions.count)
      declare_all(importer, operation->regions.items[0], operation);
  }
}

static bool is_exported(const ey_mlir_importer_t *importer, const ey_mlir_symbol_t *symbol) {
  const ey_mlir_operation_t *operation = symbol->operation;
  if (!ey_mlir_is_one_of(operation->name, function_names) || !operation->regions.count ||
      ey_mlir_mentions(&operation->items, "private nested"))
    return false;
  // JAX and StableHLO's tests both leave some helpers of `main` public.
  const ey_mlir_operation_t *module = symbol->scope->module;
  bool is_from_jax = module && ey_mlir_find_in(&module->items, "mhlo.num_replicas");
  bool is_test =
      importer->file.has_checks && ey_map_get_string(&importer->file.names, "stablehlo.constant");
  return !(is_from_jax || is_test) || !symbol->scope->has_main || !strcmp(symbol->name, "main");
}

// The pieces of a split file may use one name many times.
static const char *unique_name(ey_arena_t *arena, ey_map_t *taken, const ey_mlir_symbol_t *symbol) {
  const char *name = symbol->name;
  for (int count = 2; ey_map_get_string(taken, name); count++)
    name = ey_arena_format(arena, "%s_%d", symbol->name, count);
  ey_map_put_string(taken, name, symbol);
  return name;
}

static void import_file(void *context) {
  ey_mlir_importer_t *importer = context;
  ey_graph_t *graph = importer->graph;
  importer->file.resources.arena = graph->arena;
  if (importer->is_bytecode)
    importer->source = ey_mlir_bytecode_as_text(graph, importer->source, &importer->file.resources);
  ey_mlir_parse(graph, importer->source, importer->options, &importer->file);
  ey_mlir_load_rules(importer);
  graph->location = importer->source.path;
  importer->file.blamed = NULL;
  ey_mlir_check_torch_support(importer);
  declare_all(importer, &importer->file.top, NULL);
  ey_mlir_import_globals(importer);
  ey_map_t taken = {graph->arena};
  for (int i = 0; i < importer->symbols.count; i++) {
    ey_mlir_symbol_t *symbol = importer->symbols.items[i];
    if (!is_exported(importer, symbol)) continue;
    if (!taken.count && symbol->scope->name) graph->name = symbol->scope->name;
    ey_mlir_blame(importer, symbol->operation);
    ey_mlir_export(importer, symbol, unique_name(graph->arena, &taken, symbol));
  }
  importer->file.blamed = graph->origin = NULL;
  graph->location = importer->source.path;
  if (!taken.count) ey_fail(graph, EY_INVALID_ARGUMENT, "the file has no public function");
}

static ey_status_t with_excerpt(ey_status_t failure, ey_source_t source, const char *at) {
  const char *begin = (const char *)source.data, *limit = begin + source.size;
  const char *start = at, *end = at;
  while (start > begin && start[-1] != '\n' && at - start < EXCERPT_MARGIN) start--;
  while (end < limit && *end != '\n' && *end != '\r' && end - at < EXCERPT_MARGIN) end++;
  char line[2 * EXCERPT_MARGIN + 1] = {0};
  for (int i = 0; i < end - start; i++) line[i] = (char)((uint8_t)start[i] < ' ' ? ' ' : start[i]);
  char excerpt[2 * sizeof line + 8];
  snprintf(excerpt, sizeof excerpt, "\n  %s\n  %*s^", line, (int)(at - start), "");
  return ey_status_append(failure, excerpt);
}

static void import(ey_graph_t *graph, ey_source_t source, const ey_options_t *options,
                   bool is_bytecode) {
  ey_arena_t *arena = graph->arena;
  ey_mlir_importer_t *importer =
      EY_MAKE(arena, ey_mlir_importer_t, graph, options, source, is_bytecode);
  importer->rules.arena = importer->constants.arena = importer->any_symbols.arena = arena;
  importer->aten_numbers.arena = arena;
  ey_status_t failure = ey_arena_run(arena, import_file, importer);
  if (failure && importer->file.blamed)
    failure = with_excerpt(failure, importer->source, importer->file.blamed);
  ey_arena_check(arena, failure);
}

void ey_import_mlir(ey_graph_t *graph, ey_source_t source, const ey_options_t *options) {
  import(graph, source, options, false);
}

void ey_import_mlir_bytecode(ey_graph_t *graph, ey_source_t source, const ey_options_t *options) {
  import(graph, source, options, true);
}
