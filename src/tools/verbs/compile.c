// `eyrie compile`: finds the source and the output, and leaves every other flag to the compiler.
#include <stdio.h>
#include <string.h>

#include "base/os/clock.h"
#include "base/os/process.h"
#include "compiler/options/options.h"
#include "eyrie/compiler.h"
#include "tools/verbs/verbs.h"
#include "tools/verbs/verify.h"

static const char usage[] =
    "usage: eyrie compile MODEL -o MODULE.eyr [FLAGS]\n\n"
    "Compiles ONNX, TensorFlow Lite, PyTorch (.pt2) or MLIR. `-` reads standard input, and with\n"
    "no -o the module goes to standard output. IREE's other compile flags are accepted too.";

enum { QUIET_START_NS = 300000000, REDRAW_NS = 50000000, BAR_WIDTH = 24 };

typedef struct {
  uint64_t next_draw_ns;
  bool is_drawn;
} progress_line_t;

static void erase_progress(progress_line_t *line) {
  if (line->is_drawn) fputs("\r\033[K", stderr);
  line->is_drawn = false;
}

static void draw_progress(void *user, const char *phase, size_t done, size_t total) {
  progress_line_t *line = user;
  uint64_t now = ey_clock_ns();
  // A phase's first report is always drawn, since the next may be long in coming.
  if (now < line->next_draw_ns && (done || !line->is_drawn)) return;
  line->next_draw_ns = now + REDRAW_NS;
  line->is_drawn = true;
  fprintf(stderr, "\r\033[K%s", phase);
  if (!total) return;
  char bar[BAR_WIDTH + 1] = {0};
  size_t filled = EY_MIN(done, total) * BAR_WIDTH / total;
  for (size_t i = 0; i < BAR_WIDTH; i++) bar[i] = i < filled ? '#' : '.';
  fprintf(stderr, " [%s] %zu%%", bar, done * 100 / total);
}

static void print_warning(void *user, const char *message) {
  erase_progress(user);
  fprintf(stderr, "warning: %s\n", message);
}

static void print_report(void *user, const char *text, size_t size) {
  erase_progress(user);
  fwrite(text, 1, size, stdout);
  fflush(stdout);
}

static void print_note(void *user, const char *text, size_t size) {
  erase_progress(user);
  fwrite(text, 1, size, stderr);
}

// As in IREE, this verb alone takes flags with one dash, and `-o FILE` as two arguments.
static void normalise_arguments(ey_cli_t *cli) {
  ey_strings_t arguments = ey_cli_expand_flag_files(cli);
  cli->arguments = (ey_strings_t){0};
  const char *source = NULL;
  bool wants_help = false;
  for (int i = 0; i < arguments.count; i++) {
    const char *argument = arguments.items[i];
    if (argument[0] == '-' && argument[1]) {
      const char *name = argument + (argument[1] == '-' ? 2 : 1);
      if (!strcmp(name, "h")) name = "help";
      wants_help |= !strcmp(name, "help");
      if (!strcmp(name, "o") && ++i == arguments.count) ey_cli_refuse(cli, "-o needs a file name");
      argument = strcmp(name, "o") ? ey_arena_format(cli->arena, "--%s", name)
                                   : ey_arena_format(cli->arena, "--o=%s", arguments.items[i]);
    } else if (source) {
      ey_cli_refuse(cli, "two models were given, '%s' and '%s'; flags are written --name=value",
                    source, argument);
    } else {
      source = argument;
    }
    EY_PUSH(cli->arena, cli->arguments, argument);
  }
  if (!source && !wants_help) ey_cli_refuse(cli, "no model was given; try `eyrie compile --help`");
}

static bool stops_at_text(ey_strings_t flags) {
  for (int i = 0; i < flags.count; i++)
    if (ey_starts_with(flags.items[i], "--compile-to=")) return true;
  return false;
}

void ey_verb_compile(ey_cli_t *cli) {
  const char *output = NULL;
  EY_ADD_FLAGS(&cli->flags, NULL, {"o", .text = &output});
  ey_verifier_t *verifier = ey_verifier_declare(cli);
  cli->first_compiler_flag = cli->flags.rows.count;
  ey_options_declare(&cli->flags);
  normalise_arguments(cli);
  ey_cli_parse(cli, usage, 1);
  const char *source = cli->positionals.items[0];
  bool verifies = ey_verifier_prepare(verifier, source, output);
  if (!output && ey_is_terminal(stdout) && !stops_at_text(cli->compiler_flags))
    ey_cli_refuse(cli, "a module is no text for a terminal; add -o MODULE.eyr");
  EY_PUSH(cli->arena, cli->read_paths, source);
  if (output) ey_cli_check_not_read(cli, output);
  progress_line_t line = {ey_clock_ns() + QUIET_START_NS};
  ey_compile_options_t options = {
      .size = sizeof options,
      .flags = cli->compiler_flags.items,
      .flag_count = (size_t)cli->compiler_flags.count,
      .progress = ey_is_terminal(stderr) ? draw_progress : NULL,
      .warning = print_warning,
      .report = print_report,
      .note = print_note,
      .user = &line,
  };
  ey_status_t status = ey_compile(source, output ? output : "-", &options);
  erase_progress(&line);
  ey_cli_check(cli, status);
  if (verifies) ey_verifier_run(verifier);
}
