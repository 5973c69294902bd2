// Numbers and names the kernels of a variant, and has each distinct one finished and encoded.
#include <string.h>

#include "compiler/analysis/contraction.h"
#include "compiler/host/program.h"
#include "compiler/options/dump.h"
#include "compiler/print/printer.h"

static const char *kind_of(ey_graph_t *graph, const ey_step_t *step, ey_indices_t *sizes) {
  const ey_node_t *node = step->node;
  if (node->kind == EY_NODE_UPDATE) return *sizes = ey_extents(node->shape), "update";
  *sizes = node->shape;
  if (node->kind == EY_NODE_CHECK) return "check";
  if (node->kind == EY_NODE_WHILE) return "loop";
  ey_contraction_t contraction;
  bool contracts = ey_find_contraction(graph, ey_body(node), &contraction);
  if (step->group.stages.count > 1 && !step->group.row_rank) return "attention";
  if (step->group.stages.count > 1) return contracts ? "rows_contraction" : "rows";
  if (!contracts) return ey_body(node)->has_loop ? "reduction" : "elementwise";
  if (sizes->count < EY_MAX_AXES)
    ey_append(graph, sizes, ey_product(graph, ey_extents(ey_expr_indices(contraction.sum))));
  return ey_reuses_data(&contraction) ? "contraction" : "filter";
}

// Such as contraction_128x768x3072, with D for a dynamic size and without sizes of 1.
static const char *name_of(ey_graph_t *graph, const ey_step_t *step) {
  ey_indices_t sizes;
  ey_text_t name = {graph->arena};
  ey_text_printf(&name, "%s", kind_of(graph, step, &sizes));
  char separator = '_';
  for (int i = 0; i < sizes.count; i++) {
    if (ey_is_int(sizes.at[i], 1)) continue;
    if (ey_is_static(sizes.at[i]))
      ey_text_printf(&name, "%c%lld", separator, (long long)sizes.at[i]->constant);
    else
      ey_text_printf(&name, "%cD", separator);
    separator = 'x';
  }
  return name.data;
}

static void inspect(const ey_options_t *options, ey_kernel_t *kernel, const char *pass) {
  if (ey_dumps_after(options, pass))
    ey_dump_after(options, pass, kernel->name, ey_kernel_text(kernel));
  if (options->checks_passes) ey_verify_kernel(kernel, pass);
}

static ey_text_t finish(ey_target_t *target, ey_kernel_t *kernel) {
  inspect(target->options, kernel, "schedule");
  for (const ey_kernel_pass_t *pass = target->kernel_passes; pass && pass->name; pass++) {
    pass->run(kernel);
    inspect(target->options, kernel, pass->name);
  }
  return target->encode(target, kernel);
}

static const uint32_t *add_kernel(ey_program_t *program, const ey_kernel_t *kernel,
                                  ey_text_t encoded) {
  ey_kernel_table_t *table = program->kernels;
  ey_module_builder_t *module = program->assembler->module;
  uint32_t *number = EY_MAKE(encoded.arena, uint32_t, (uint32_t)table->encoded.count);
  ey_map_put_bytes(&table->numbers, encoded.data, encoded.length, number);
  EY_PUSH(encoded.arena, table->encoded, encoded);
  EY_PUSH(encoded.arena, module->kernels,
          {ey_module_string(module, kernel->name), (uint32_t)kernel->bindings.count,
           (uint32_t)kernel->sizes.count});
  return number;
}

uint32_t ey_kernel_number(ey_program_t *program, const ey_step_t *step) {
  ey_kernel_table_t *table = program->kernels;
  ey_kernel_t *kernel = step->kernel;
  const uint32_t *number = ey_map_get(&table->by_code, kernel->root);
  if (number) return *number;
  kernel->name = name_of(kernel->graph, step);
  ey_text_t encoded = finish(table->target, kernel);
  number = ey_map_get_bytes(&table->numbers, encoded.data, encoded.length);
  if (!number) number = add_kernel(program, kernel, encoded);
  ey_map_put(&table->by_code, kernel->root, number);
  return *number;
}

const char *ey_step_origin(ey_graph_t *graph, const ey_step_t *step) {
  ey_text_t names = {graph->arena};
  ey_map_t seen = {graph->arena};
  for (int i = 0; i < step->group.stages.count; i++)
    for (const char *at = step->group.stages.items[i]->origin; *at; at += *at == '\n') {
      size_t length = strcspn(at, "\n");
      if (!ey_map_get_bytes(&seen, at, length))
        ey_text_printf(&names, "%s%.*s", names.length ? "\n" : "", (int)length, at);
      ey_map_put_bytes(&seen, at, length, at);
      at += length;
    }
  return ey_text_string(&names);
}

ey_index_t ey_step_operations(ey_graph_t *graph, const ey_step_t *step) {
  ey_index_t total = ey_int(graph, 0);
  for (int i = 0; i < step->group.stages.count; i++)
    total = ey_index_add(graph, total, ey_operation_count(graph, step->group.stages.items[i]));
  return total;
}
