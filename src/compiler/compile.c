// The compiler's pipeline, from a model's bytes to a module file:
//
//   import the model as a graph, and run the common passes
//   for each target:
//     copy the graph, and run the target's passes
//     schedule its kernels, write its host program, and build its executable
//   write the module, working out each constant as it goes by
#include <string.h>

#include "base/os/file.h"
#include "compiler/analysis/verify.h"
#include "compiler/graph/print.h"
#include "compiler/import/import.h"
#include "compiler/import/llm/llm.h"
#include "compiler/module/module.h"
#include "compiler/options/dump.h"
#include "compiler/probes.h"
#include "compiler/targets/cpu/static_library.h"

typedef struct {
  ey_arena_t arena;
  const char *source_path, *output_path;
  ey_compile_options_t hooks;
  ey_mapped_file_t file;
  ey_probe_t *probe;  // NULL unless the module is one for --verify
} job_t;

typedef enum { PHASE_IMPORTED, PHASE_OPTIMISED, PHASE_KERNELS, PHASE_END } phase_t;

// Where --compile-to stops, by the nearest of IREE's phases.
static phase_t last_phase(const ey_options_t *options) {
  const char *name = options->compile_to;
  if (!name || !strcmp(name, "end")) return PHASE_END;
  if (strstr("start input abi preprocessing", name)) return PHASE_IMPORTED;
  return strstr("global-optimization dispatch-creation flow stream", name) ? PHASE_OPTIMISED
                                                                           : PHASE_KERNELS;
}

static ey_source_t open_source(job_t *job) {
  if (job->hooks.source_data)
    return (ey_source_t){job->source_path, job->hooks.source_data, job->hooks.source_size};
  // A language model's folder is read through its settings.
  ey_file_info_t info;
  const char *path = job->source_path;
  if (ey_file_stat(path, &info) && info.is_folder)
    path = ey_arena_format(&job->arena, "%s/" EY_LLM_CONFIG, path);
  ey_arena_check(&job->arena, ey_file_map(path, &job->file));
  return (ey_source_t){path, job->file.data, job->file.size};
}

// These change the module's functions, which all variants share.
static const ey_pass_t common_passes[] = {
    {"cuts", ey_pass_cuts, .is_required = true},  // while the source's names still hold
    {"state", ey_pass_state, .is_required = true},
    {"entry-benchmarks", ey_pass_entry_benchmarks, .is_required = true},
    {"devices", ey_pass_devices, .is_required = true},
    {"parameters", ey_pass_parameters, .is_required = true},
    {0},
};

static void add_pass_name(ey_text_t *names, const char *name) {
  if (!strstr(names->data, ey_arena_format(names->arena, " %s ", name)))
    ey_text_printf(names, "%s ", name);
}

static void check_dumped_passes(const ey_options_t *options, ey_targets_t targets) {
  ey_text_t names = {options->arena};
  ey_text_printf(&names, " all import ");
  for (const ey_pass_t *pass = common_passes; pass->name; pass++) add_pass_name(&names, pass->name);
  for (const ey_target_t *target = targets.items; target < targets.items + targets.count;
       target++) {
    for (const ey_pass_t *pass = target->passes; pass->name; pass++)
      add_pass_name(&names, pass->name);
    add_pass_name(&names, "schedule");
    for (const ey_kernel_pass_t *pass = target->kernel_passes; pass && pass->name; pass++)
      add_pass_name(&names, pass->name);
  }
  for (int i = 0; i < options->dumps_after.count; i++) {
    const char *name = options->dumps_after.items[i];
    if (strchr(name, ' ') || !strstr(names.data, ey_arena_format(options->arena, " %s ", name)))
      ey_arena_fail(options->arena, EY_INVALID_ARGUMENT,
                    "--dump-after cannot be '%s'; the choices are:%.*s", name,
                    (int)names.length - 1, names.data);
  }
}

static ey_graph_t *import_model(job_t *job, const ey_options_t *options) {
  ey_graph_t *graph = ey_graph_create(&job->arena);
  ey_progress(options, "reading the model", 0, 0);
  ey_import(graph, open_source(job), options);
  graph->location = job->source_path;
  if (job->probe) ey_probe_add_outputs(job->probe, graph);
  if (ey_dumps_after(options, "import"))
    ey_dump_after(options, "import", NULL, ey_graph_text(graph));
  if (options->checks_passes) ey_verify_graph(graph, "import");
  return graph;
}

// The target's own copy of the graph, after its passes. NULL if it needs no variant.
static ey_graph_t *optimise_for(const ey_target_t *target, ey_pass_context_t common) {
  ey_pass_context_t context = common;
  context.graph = ey_graph_copy(common.graph);
  context.target_name = target->name;
  context.cpu = target->cpu;
  context.gpu = target->gpu;
  ey_run_passes(&context, target->passes);
  return !target->is_useful || target->is_useful(target, context.graph) ? context.graph : NULL;
}

static void add_variants(ey_module_builder_t *module, ey_targets_t targets,
                         ey_pass_context_t common, phase_t phase) {
  const ey_options_t *options = common.options;
  ey_text_t graphs = {options->arena};
  for (int i = 0; i < targets.count; i++) {
    ey_graph_t *graph = optimise_for(&targets.items[i], common);
    if (graph && (phase == PHASE_OPTIMISED || options->dump_configurations))
      ey_text_printf(&graphs, "// for %s\n%s", targets.items[i].name, ey_graph_text(graph));
    if (graph && phase >= PHASE_KERNELS) ey_add_variant(module, &targets.items[i], graph);
  }
  ey_dump(options, phase == PHASE_OPTIMISED ? "-" : options->dump_configurations, "graph.txt",
          graphs);
}

static bool has_work(const ey_graph_t *graph, int device) {
  for (int i = 0; i < graph->functions.count; i++)
    if (graph->functions.items[i].device == device) return true;
  return false;
}

static bool uses_several_devices(const ey_graph_t *graph) {
  for (int i = 0; i < graph->functions.count; i++)
    if (graph->functions.items[i].device) return true;
  return false;
}

// The graph with every other device's functions left empty.
static ey_graph_t *work_of(const ey_graph_t *whole, int device) {
  ey_graph_t *graph = EY_COPY(whole->arena, whole);
  graph->functions.items = EY_COPY_ARRAY(whole->arena, ey_graph_function_t, whole->functions.items,
                                         whole->functions.capacity);
  for (int i = 0; i < graph->functions.count; i++)
    if (graph->functions.items[i].device != device)
      graph->functions.items[i].body = EY_NEW(whole->arena, ey_region_t);
  return graph;
}

// Selecting all the targets has already given any warnings.
static ey_targets_t targets_of(const ey_options_t *all, const ey_named_device_t *device) {
  ey_options_t *options = EY_COPY(all->arena, all);
  options->targets = device->targets;
  options->hooks.warning = NULL;
  ey_targets_t targets = ey_select_targets(options);
  options->hooks = all->hooks;
  for (int i = 0; i < targets.count; i++)
    targets.items[i].name = ey_arena_format(all->arena, "%s-%d", targets.items[i].name,
                                            (int)(device - all->devices.items));
  return targets;
}

static void add_devices(ey_module_builder_t *module, ey_pass_context_t common, phase_t phase) {
  const ey_options_t *options = common.options;
  const ey_graph_t *whole = common.graph;
  if (options->is_static_library)
    ey_arena_fail(options->arena, EY_INVALID_ARGUMENT, "a static library runs on one device");
  for (int i = 0; i < options->devices.count; i++) {
    const ey_named_device_t *device = &options->devices.items[i];
    uint32_t first = (uint32_t)module->variants.count;
    common.graph = work_of(whole, i);
    if (has_work(whole, i)) add_variants(module, targets_of(options, device), common, phase);
    EY_PUSH(options->arena, module->devices,
            {ey_module_string(module, device->name), device->ordinal, first,
             (uint32_t)module->variants.count - first});
  }
}

static void compile(void *context) {
  job_t *job = context;
  ey_options_t *options = ey_options_parse(&job->arena, &job->hooks);
  if (job->probe) ey_probe_adjust_options(job->probe, options);
  ey_targets_t targets = ey_select_targets(options);
  check_dumped_passes(options, targets);
  if (options->is_static_library) ey_check_static_library(options, targets, job->output_path);
  phase_t phase = last_phase(options);
  if (phase == PHASE_KERNELS) options->dump_sources = "-";

  ey_graph_t *graph = import_model(job, options);
  ey_module_builder_t *module = ey_module_builder_create(graph, options);
  ey_pass_context_t common = {graph, options, .pool = &module->pool,
                              .quantised_weights = &(ey_map_t){graph->arena}};
  ey_run_passes(&common, common_passes);
  if (phase == PHASE_IMPORTED) {
    ey_report(options, ey_graph_text(graph));
    return;
  }
  for (int i = 0; i < graph->functions.count; i++)
    ey_module_add_function(module, &graph->functions.items[i]);
  if (uses_several_devices(graph))
    add_devices(module, common, phase);
  else
    add_variants(module, targets, common, phase);
  if (phase >= PHASE_KERNELS) ey_report_module_statistics(module);
  if (phase != PHASE_END) return;
  if (options->is_static_library)
    ey_write_static_library(module, job->output_path);
  else
    ey_module_write_with_archives(module, job->output_path);
}

ey_status_t ey_compile_with_probe(const char *source_path, const char *output_path,
                                  const ey_compile_options_t *options, ey_probe_t *probe) {
  if (!source_path || !output_path)
    return ey_status_make(EY_INVALID_ARGUMENT, "ey_compile needs a source path and an output path");
  job_t job = {.source_path = source_path, .output_path = output_path, .probe = probe};
  if (options) memcpy(&job.hooks, options, EY_MIN(options->size, sizeof job.hooks));
  job.arena.heap = job.hooks.heap;
  job.arena.should_cancel = job.hooks.should_cancel;
  job.arena.user = job.hooks.user;
  ey_status_t status = ey_arena_run(&job.arena, compile, &job);
  ey_arena_free(&job.arena);
  ey_file_unmap(&job.file);
  return status;
}

ey_status_t ey_compile(const char *source_path, const char *output_path,
                       const ey_compile_options_t *options) {
  return ey_compile_with_probe(source_path, output_path, options, NULL);
}
