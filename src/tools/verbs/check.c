// `eyrie check`: runs every test of a module, or of an MLIR file that it compiles first.
#include <stdio.h>

#include "base/os/clock.h"
#include "base/os/patterns.h"
#include "compiler/options/options.h"
#include "runtime/vm/module.h"
#include "tools/cli/devices.h"
#include "tools/values/results.h"
#include "tools/verbs/harness.h"
#include "tools/verbs/verbs.h"

static const char usage[] =
    "usage: eyrie check FILE.mlir [COMPILER FLAGS] [FLAGS]\n"
    "       eyrie check --module=MODULE.eyr [FLAGS]\n\n"
    "Calls each exported function as a test, and fails unless all their checks hold.\n"
    "A source file takes the flags of `eyrie compile` too, except -o and those of --verify.";

typedef struct {
  ey_cli_t *cli;
  ey_strings_t module_paths;
  const char *source, *filter;
  bool expects_failure, only_lists;
  ey_cli_devices_t *devices;
  ey_module_t *module;
  int failed_checks;
} suite_t;

// The source is the one argument that is no flag, if there is one.
static void parse_arguments(suite_t *suite) {
  ey_cli_t *cli = suite->cli;
  cli->first_compiler_flag = cli->flags.rows.count;
  ey_options_declare(&cli->flags);
  cli->arguments = ey_cli_expand_flag_files(cli);
  bool has_source = false;
  for (int i = 0; i < cli->arguments.count; i++)
    has_source |= cli->arguments.items[i][0] != '-' || !cli->arguments.items[i][1];
  ey_cli_parse(cli, usage, has_source);
  if (has_source) suite->source = cli->positionals.items[0];
}

static void release(void *resource) {
  suite_t *suite = resource;
  ey_module_release(suite->module);
}

static void print_warning(void *user, const char *message) {
  (void)user;
  fprintf(stderr, "warning: %s\n", message);
}

static const char *compile_source(suite_t *suite) {
  ey_cli_t *cli = suite->cli;
  const char *path = ey_arena_format(cli->arena, "%s/module.eyr", ey_temporary_folder(cli->arena));
  ey_compile_options_t options = {sizeof options, cli->compiler_flags.items,
                                  (size_t)cli->compiler_flags.count, .warning = print_warning};
  ey_cli_check(cli, ey_compile(suite->source, path, &options));
  return path;
}

static void load(suite_t *suite) {
  ey_cli_t *cli = suite->cli;
  if (!suite->source == !suite->module_paths.count)
    ey_cli_refuse(cli, "give either FILE.mlir or --module=MODULE.eyr");
  if (!suite->source && cli->compiler_flags.count)
    ey_cli_refuse(cli, "%s is for compiling, and the module is already compiled",
                  cli->compiler_flags.items[0]);
  ey_arena_defer(cli->arena, release, suite);
  const char *path = suite->source ? compile_source(suite)
                                   : suite->module_paths.items[suite->module_paths.count - 1];
  ey_cli_check(cli, ey_module_load(path, EY_SYSTEM_HEAP, &suite->module));
}

static bool matches_any(ey_cli_t *cli, const char *patterns, const char *name) {
  ey_strings_t list = ey_split(cli->arena, patterns, ':');
  for (int i = 0; i < list.count; i++)
    if (ey_glob_matches(list.items[i], name)) return true;
  return false;
}

// GoogleTest's filter is WANTED[-UNWANTED].
static bool is_selected(const suite_t *suite, const char *name) {
  ey_strings_t sides = ey_split(suite->cli->arena, suite->filter, '-');
  return (!*sides.items[0] || matches_any(suite->cli, sides.items[0], name)) &&
         (sides.count < 2 || !matches_any(suite->cli, sides.items[1], name));
}

// Each test has a session of its own, and so fresh globals.
static bool run_test(suite_t *suite, const ey_function_t *function, const char *name) {
  ey_tensor_t **outputs = EY_NEW_ARRAY(suite->cli->arena, ey_tensor_t *, function->output_count);
  ey_host_function_t judge = ey_expectation_judge(&suite->failed_checks);
  ey_session_options_t options = suite->devices->session_options;
  options.host_functions = &judge;
  options.host_function_count = 1;
  suite->failed_checks = 0;
  printf("[ RUN      ] %s\n", name);
  fflush(stdout);
  int64_t start = (int64_t)ey_clock_ns();
  ey_session_t *session = NULL;
  ey_status_t status =
      ey_session_create(suite->module, suite->devices->items[0], &options, &session);
  if (!status)
    status = ey_session_call(session, function, NULL, 0, outputs, function->output_count);
  ey_tensors_release(outputs, function->output_count);
  ey_session_release(session);
  if (status)
    printf("Failure\n%s; %s\n", ey_status_code_name(ey_status_code(status)),
           ey_status_message(status));
  bool passed = !status && !suite->failed_checks;
  ey_status_free(status);
  printf("[%s] %s (%d ms)\n", passed ? "       OK " : "  FAILED  ", name,
         (int)(((int64_t)ey_clock_ns() - start) / 1000000));
  return passed;
}

static const char *plural(int count) { return count == 1 ? "" : "s"; }

static bool run_tests(suite_t *suite) {
  ey_cli_t *cli = suite->cli;
  const char *module_name =
      ey_module_string(&suite->module->view, suite->module->view.summary->name);
  ey_strings_t failed = {0};
  int count = 0;
  if (suite->only_lists) printf("%s.\n", module_name);
  for (size_t i = 0; i < ey_module_function_count(suite->module); i++) {
    const ey_function_t *function = ey_module_function(suite->module, i);
    const char *name = ey_arena_format(cli->arena, "%s.%s", module_name, function->name);
    if (!ey_function_is_visible(function) || !is_selected(suite, name)) continue;
    if (function->input_count)
      ey_cli_refuse(cli, "'%s' takes arguments, so it cannot be a test; make it private",
                    function->name);
    count++;
    if (suite->only_lists)
      printf("  %s\n", function->name);
    else if (!run_test(suite, function, name))
      EY_PUSH(cli->arena, failed, name);
  }
  if (suite->only_lists) return true;
  printf("[==========] %d test%s ran.\n[  PASSED  ] %d test%s.\n", count, plural(count),
         count - failed.count, plural(count - failed.count));
  if (failed.count)
    printf("[  FAILED  ] %d test%s, listed below:\n", failed.count, plural(failed.count));
  for (int i = 0; i < failed.count; i++) printf("[  FAILED  ] %s\n", failed.items[i]);
  return !failed.count;
}

void ey_verb_check(ey_cli_t *cli) {
  suite_t *suite = EY_MAKE(cli->arena, suite_t, cli, .filter = "*");
  EY_ADD_FLAGS(
      &cli->flags, "The tests",
      {"module", "A compiled module. Of several, the last is tested.",
       .list = &suite->module_paths},
      {"expect_failure", "Succeed only if a test fails.", .boolean = &suite->expects_failure},
      {"gtest_filter", "Patterns for MODULE.FUNCTION, as WANTED:WANTED-UNWANTED.",
       .text = &suite->filter},
      {"gtest_list_tests", "List the tests, and run none.", .boolean = &suite->only_lists});
  suite->devices = ey_cli_devices_declare(cli);
  parse_arguments(suite);
  load(suite);
  ey_cli_devices_open(cli, suite->devices);
  bool passed = run_tests(suite);
  if (suite->expects_failure)
    puts(passed ? "Test passed but expected failure" : "Test failed as expected");
  else if (!passed)
    puts("Test failed");
  cli->exit_code = passed == suite->expects_failure;
}
