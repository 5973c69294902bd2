// The `eyrie` command: picks a verb, runs it in an arena, and reports how it ended.
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/status.h"
#include "tools/verbs/verbs.h"

static const struct {
  const char *name;
  const char *summary;
  void (*run)(ey_cli_t *cli);
} verbs[] = {
#define EY_VERB(name, summary) {#name, summary, ey_verb_##name},
#include "tools/verbs/verbs.def"
};

// A link to this program under the name of one of IREE's tools acts as that tool.
static const struct {
  const char *program;
  const char *words;
} aliases[] = {
    {"iree-compile", "compile"},
    {"iree-run-module", "run"},
    {"iree-benchmark-module", "benchmark"},
    {"iree-check-module", "check"},
    {"iree-dump-module", "dump"},
    {"iree-profile", "profile"},
    {"iree-run-replay", "replay run"},
    {"iree-benchmark-replay", "replay benchmark"},
    {"iree-dump-replay", "replay dump"},
    {"iree-create-parameters", "params create"},
    {"iree-convert-parameters", "params convert"},
    {"iree-dump-parameters", "params dump"},
};

static void expand_alias(ey_cli_t *cli) {
  for (size_t i = 0; i < EY_COUNT_OF(aliases); i++) {
    if (strcmp(basename(cli->program), aliases[i].program) != 0) continue;
    ey_strings_t arguments = ey_split(cli->arena, aliases[i].words, ' ');
    EY_PUSH_ALL(cli->arena, arguments, cli->arguments);
    cli->arguments = arguments;
  }
}

static void run_verb(void *context) {
  ey_cli_t *cli = context;
  if (cli->arguments.count == 1 && strcmp(cli->arguments.items[0], "--version") == 0) {
    printf("eyrie %s\n", EY_VERSION);
    return;
  }
  expand_alias(cli);
  ey_text_t names = {cli->arena}, usage = {cli->arena};
  ey_text_printf(&usage, "usage: eyrie COMMAND [FLAGS]\n\n");
  for (size_t i = 0; i < EY_COUNT_OF(verbs); i++) {
    ey_text_printf(&names, "%s%s", i ? "|" : "", verbs[i].name);
    ey_text_printf(&usage, "  %-10s %s\n", verbs[i].name, verbs[i].summary);
  }
  ey_text_printf(&usage, "\n`eyrie COMMAND --help` lists a command's flags.");
  verbs[ey_cli_subcommand(cli, names.data, usage.data)].run(cli);
}

int main(int argument_count, char **arguments) {
  ey_arena_t arena = {0};
  int count = EY_MAX(argument_count - 1, 0);
  ey_cli_t cli;
  ey_cli_initialize(&cli, &arena);
  cli.program = arguments[0];
  cli.arguments = (ey_strings_t){(const char **)arguments + 1, count, count};
  ey_status_t status = ey_arena_run(&arena, run_verb, &cli);
  ey_arena_free(&arena);
  if ((fflush(stdout) != 0 || ferror(stdout)) && !status)
    status = ey_status_from_errno(errno, "cannot write to standard output");
  if (!status) return cli.exit_code;
  fprintf(stderr, "%s; %s\n", ey_status_code_name(ey_status_code(status)),
          ey_status_message(status));
  ey_status_free(status);
  return 1;
}
