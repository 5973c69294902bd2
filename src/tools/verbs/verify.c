// Runs the module and an unoptimised, interpreted build on the same inputs. If they differ, it
// bisects the graph: it compiles both again with the values live at one node as extra outputs.
#include "tools/verbs/verify.h"

#include <stdio.h>
#include <string.h>

#include "base/os/file.h"
#include "base/status.h"
#include "compiler/probes.h"
#include "tools/values/results.h"
#include "tools/verbs/harness.h"

#define DEFAULT_TOLERANCE 1e-4

struct ey_verifier {
  ey_cli_t *cli;
  const char *source, *output, *function, *folder;
  ey_strings_t inputs;
  bool is_wanted;
  double tolerance;
  int first_flag;  // the row of --verify, which the verifier's other flags follow
  ey_cli_devices_t *devices, host;
};

ey_verifier_t *ey_verifier_declare(ey_cli_t *cli) {
  ey_verifier_t *verifier =
      EY_MAKE(cli->arena, ey_verifier_t, cli, .function = "", .tolerance = DEFAULT_TOLERANCE,
              .first_flag = cli->flags.rows.count);
  EY_ADD_FLAGS(
      &cli->flags, "Verifying",
      {"verify",
       "Runs the module and the interpreter, and names the first node that differs.\n"
       "      It takes the flags of devices and parameters, as `eyrie run` does.",
       .boolean = &verifier->is_wanted},
      {"verify-tolerance", "How far a float may be off, as a fraction of its tensor's largest.",
       .number = &verifier->tolerance},
      {"function", "The function to verify.", .text = &verifier->function},
      {"input", "An argument, as for `eyrie run`.", .list = &verifier->inputs});
  int hidden = cli->flags.rows.count;  // `eyrie run --help` describes the flags of devices
  verifier->devices = ey_cli_devices_declare(cli);
  for (; hidden < cli->flags.rows.count; hidden++) cli->flags.rows.items[hidden].help = NULL;
  return verifier;
}

// The first argument that gives a flag from row `first` up to row `end`, or NULL.
static const char *find_argument(const ey_cli_t *cli, int first, int end) {
  for (int i = 0; i < cli->arguments.count; i++) {
    const char *argument = cli->arguments.items[i];
    int row = ey_starts_with(argument, "--") ? ey_flags_find(&cli->flags, argument + 2) : -1;
    if (row >= first && row < end) return argument;
  }
  return NULL;
}

static void check_request(const ey_verifier_t *verifier, const ey_options_t *options) {
  ey_cli_t *cli = verifier->cli;
  if (!strcmp(verifier->source, "-") || !verifier->output || !strcmp(verifier->output, "-"))
    ey_cli_refuse(cli, "--verify reads the model and the module again, so both must be files");
  if (options->is_static_library || options->compile_to || options->export_benchmarks)
    ey_cli_refuse(cli,
                  "--verify needs a module with the model's own functions, which --static-library, "
                  "--compile-to and --iree-flow-export-benchmark-funcs do not give");
  if (!(verifier->tolerance >= 0)) ey_cli_refuse(cli, "--verify-tolerance cannot be negative");
}

static ey_compile_options_t quiet_options(const ey_verifier_t *verifier) {
  return (ey_compile_options_t){sizeof(ey_compile_options_t), verifier->cli->compiler_flags.items,
                                (size_t)verifier->cli->compiler_flags.count};
}

bool ey_verifier_prepare(ey_verifier_t *verifier, const char *source, const char *output) {
  ey_cli_t *cli = verifier->cli;
  const char *first = find_argument(cli, verifier->first_flag, cli->first_compiler_flag);
  if (first && !find_argument(cli, verifier->first_flag, verifier->first_flag + 1))
    ey_cli_refuse(cli, "%s has no effect without --verify", first);
  if (!verifier->is_wanted) return false;
  verifier->source = source;
  verifier->output = output;
  ey_compile_options_t hooks = quiet_options(verifier);
  const ey_options_t *options = ey_options_parse(cli->arena, &hooks);
  check_request(verifier, options);
  const char *target = options->targets.items[0];
  if (!strcmp(target, "cuda") || !strcmp(target, "hip") || !strcmp(target, "vulkan") ||
      !strcmp(target, "webgpu"))
    verifier->devices->default_uri = target;
  return true;
}

// One comparison. It has an arena of its own, since a search would otherwise keep every module.
typedef struct {
  ey_verifier_t *verifier;
  ey_arena_t arena;
  ey_cli_t cli;
  ey_probe_t probe;
  const char *difference;  // NULL if there is none
  size_t position;         // of the output or probe that differs
} comparison_t;

static const char *build_with_probe(comparison_t *comparison, bool is_reference) {
  const ey_verifier_t *verifier = comparison->verifier;
  const char *path = ey_arena_format(&comparison->arena, "%s/%s.eyr", verifier->folder,
                                     is_reference ? "reference" : "optimised");
  ey_compile_options_t options = quiet_options(verifier);
  comparison->probe.is_reference = is_reference;
  ey_cli_check(&comparison->cli,
               ey_compile_with_probe(verifier->source, path, &options, &comparison->probe));
  return path;
}

static ey_callable_t *call(comparison_t *comparison, const char *path, bool is_reference) {
  ey_verifier_t *verifier = comparison->verifier;
  ey_cli_t *cli = &comparison->cli;
  ey_cli_devices_t *devices = is_reference ? &verifier->host : verifier->devices;
  ey_harness_t *harness = ey_harness_open(cli, path, devices);
  ey_callable_t *callable = ey_harness_find(cli, harness, verifier->function);
  ey_harness_set_inputs(cli, harness, callable, verifier->inputs);
  const ey_function_t *function = callable->function;
  ey_status_t status =
      ey_session_call(harness->session, function, callable->inputs, function->input_count,
                      callable->outputs, function->output_count);
  ey_cli_check(cli, ey_status_annotate(status, "running %s for --verify",
                                       is_reference ? "the interpreter" : "the module"));
  return callable;
}

// With no step, this tests the very file that the user keeps.
static void compare(void *context) {
  comparison_t *comparison = context;
  const ey_verifier_t *verifier = comparison->verifier;
  bool is_whole = comparison->probe.step < 0;
  const ey_callable_t *actual =
      call(comparison, is_whole ? verifier->output : build_with_probe(comparison, false), false);
  comparison->probe.function = actual->function->name;
  const ey_callable_t *expected = call(comparison, build_with_probe(comparison, true), true);
  size_t count = expected->function->output_count;
  size_t first = is_whole ? 0 : count - (size_t)comparison->probe.output_count;
  for (size_t i = first; i < count && !comparison->difference; i++) {
    comparison->position = i - first;
    comparison->difference = ey_describe_difference(&comparison->cli, actual->outputs[i],
                                                    expected->outputs[i], verifier->tolerance);
  }
}

static void free_arena(void *arena) { ey_arena_free(arena); }

static const comparison_t *compare_at(ey_verifier_t *verifier, const char *function, int step) {
  ey_arena_t *arena = verifier->cli->arena;
  comparison_t *comparison = EY_NEW(arena, comparison_t);
  *comparison = (comparison_t){
      verifier, {arena->heap}, {&comparison->arena}, .probe = {.function = function, .step = step}};
  ey_arena_defer(arena, free_arena, &comparison->arena);
  ey_arena_check(arena, ey_arena_run(&comparison->arena, compare, comparison));
  comparison->probe.function = ey_arena_format(arena, "%s", comparison->probe.function);
  if (comparison->difference)
    comparison->difference = ey_arena_format(arena, "%s", comparison->difference);
  ey_arena_free(&comparison->arena);
  return comparison;
}

// Bisects for a step before which all live values agree, and after which they do not.
static const comparison_t *find_first_difference(ey_verifier_t *verifier, const ey_probe_t *whole) {
  const comparison_t *first = NULL;
  for (int low = 0, high = whole->step_count; low < high;) {
    int middle = low + (high - low) / 2;
    const comparison_t *comparison = compare_at(verifier, whole->function, middle);
    if (comparison->difference)
      first = comparison, high = middle;
    else
      low = middle + 1;
  }
  return first;
}

static void release_device(void *device) { ey_device_release(*(ey_device_t **)device); }

static void open_devices(ey_verifier_t *verifier) {
  ey_cli_t *cli = verifier->cli;
  ey_cli_devices_open(cli, verifier->devices);
  ey_cli_devices_t *host = &verifier->host;
  *host = (ey_cli_devices_t){&host->lead, 1, NULL, verifier->devices->session_options};
  ey_arena_defer(cli->arena, release_device, &host->lead);
  ey_cli_check(cli, ey_device_create("local-task", cli->arena->heap, &host->lead));
}

void ey_verifier_run(ey_verifier_t *verifier) {
  verifier->folder = ey_temporary_folder(verifier->cli->arena);
  open_devices(verifier);
  const comparison_t *whole = compare_at(verifier, NULL, -1);
  if (!whole->difference) {
    printf("[SUCCESS] the results of '%s' match the interpreter's.\n", whole->probe.function);
    return;
  }
  verifier->cli->exit_code = 1;
  printf("[FAILED] result[%zu] of '%s': %s\n", whole->position, whole->probe.function,
         whole->difference);
  fflush(stdout);
  const comparison_t *first = find_first_difference(verifier, &whole->probe);
  if (first)
    printf("The first node that differs is %s\n  %s%s\n", first->probe.place,
           first->position ? "in another value that is live there, " : "", first->difference);
  else
    puts("No node differs once it is made an output, so the fault depends on how they are fused.");
}
