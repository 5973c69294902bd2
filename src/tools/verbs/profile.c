// `eyrie profile`: reports on a profile, and exports it.
#include "tools/profile/profile.h"
#include "base/os/file.h"
#include "tools/cli/rows.h"
#include "tools/verbs/verbs.h"

static const char usage[] =
    "usage: eyrie profile COMMAND FILE [FLAGS]\n\n"
    "  summary     The file's health, and totals for each device\n"
    "  statistics  What --print_device_statistics prints\n"
    "  explain     Where the time went, and what to try\n"
    "  dispatch    Time, GFLOP/s, GB/s and model nodes for each kernel\n"
    "  executable  The catalogue of kernels, with their times\n"
    "  command     Command buffers, with each command's time in order\n"
    "  queue       Submissions\n"
    "  memory      High-water marks and lifetimes\n"
    "  counter     Counters for each kernel\n"
    "  metrics     The devices' clocks, power, temperature and utilisation\n"
    "  trace       Each interpreted kernel's instructions, and how often they ran\n"
    "  export      Everything, as JSON lines, a Perfetto trace or a web page\n"
    "  cat         The raw records\n\n"
    "`run`, `benchmark` and `replay` record a profile when given\n"
    "--device_profiling_mode=dispatch-events --device_profiling_output=FILE.";

static const char commands[] =
    "summary|statistics|explain|dispatch|executable|command|queue|memory|counter|metrics|trace|"
    "export|"
    "cat";

static const struct {
  ey_profile_report_t *run;
  const char *family;  // what a profile needs for the report to have rows
} reports[] = {
    {ey_report_summary, "queue-events"},
    {ey_report_statistics, "dispatch-events"},
    {ey_report_explain, "dispatch-events"},
    {ey_report_dispatch, "dispatch-events"},
    {ey_report_executable, "executable-metadata"},
    {ey_report_command, "dispatch-events"},
    {ey_report_queue, "queue-events"},
    {ey_report_memory, "memory-events"},
    {ey_report_counter, "counters"},
    {ey_report_metrics, "device-metrics"},
    {ey_report_trace, "executable-traces"},
};

static ey_profile_t *parse_and_read(ey_cli_t *cli) {
  ey_cli_parse(cli, usage, 1);
  ey_profile_t *profile = ey_profile_read(cli, cli->positionals.items[0]);
  if (!profile->records[EY_PROFILE_end].count)
    fprintf(stderr, "warning: '%s' was cut short; reading its %d whole records\n",
            profile->file.path, profile->file.records.count);
  return profile;
}

static void report(ey_cli_t *cli, int command) {
  int format = EY_ROWS_TEXT;
  ey_profile_query_t query = {.id = -1};
  EY_ADD_FLAGS(&cli->flags, NULL,
               {"format", "The form of the report.", .choice = &format, .choices = EY_ROW_FORMATS},
               {"filter", "Keep the rows whose name, or a model node's, matches this glob.",
                .text = &query.filter},
               {"id", "Keep the rows of this id.", .integer = &query.id},
               {"dispatch_events", "Add each single dispatch. Needs jsonl.",
                .boolean = &query.with_dispatch_events},
               {"counter_samples", "Add each counter sample. Needs jsonl.",
                .boolean = &query.with_counter_samples});
  const ey_profile_t *profile = parse_and_read(cli);
  if ((query.with_dispatch_events || query.with_counter_samples) && format != EY_ROWS_JSONL)
    ey_cli_refuse(cli, "--%s needs --format=jsonl",
                  query.with_dispatch_events ? "dispatch_events" : "counter_samples");
  json_t *rows = ey_json_keep(cli, json_array());
  reports[command].run(profile, &query, rows);
  ey_rows_print(cli, stdout, format, rows);
  if (!json_array_size(rows))
    fprintf(stderr, "Nothing matches. This report needs --device_profiling_mode=%s.\n",
            reports[command].family);
}

static void export(ey_cli_t *cli) {
  enum { JSONL, PERFETTO, CHROME, HTML };
  int format = JSONL;
  const char *output = "-";
  ey_profile_peaks_t peaks = {0};
  EY_ADD_FLAGS(&cli->flags, NULL,
               {"format", "Perfetto and Chrome read the same trace.", .choice = &format,
                .choices = "ireeperf-jsonl|perfetto|chrome|html"},
               {"output", "The file to write.", .text = &output},
               {"peak_gflops", "The page's compute roof; 0 takes the best kernel's.",
                .number = &peaks.gflops},
               {"peak_gbps", "The page's memory roof, likewise.", .number = &peaks.gbps});
  const ey_profile_t *profile = parse_and_read(cli);
  if (!(peaks.gflops >= 0 && peaks.gbps >= 0))
    ey_cli_refuse(cli, "--peak_gflops and --peak_gbps cannot be negative");
  ey_cli_check_not_read(cli, output);
  ey_text_t text = {cli->arena};
  if (format == JSONL) ey_export_jsonl(profile, &text);
  if (format == PERFETTO || format == CHROME) ey_export_trace(profile, &text);
  if (format == HTML) ey_export_page(profile, peaks, &text);
  ey_cli_check(cli, ey_file_replace(output, text.data, text.length));
}

static void list_records(ey_cli_t *cli) {
  int format = EY_ROWS_TEXT;
  EY_ADD_FLAGS(&cli->flags, NULL,
               {"format", "The form of each record.", .choice = &format, .choices = "text|jsonl"});
  const ey_profile_t *profile = parse_and_read(cli);
  ey_record_file_print(cli, &profile->file, format == EY_ROWS_JSONL);
}

void ey_verb_profile(ey_cli_t *cli) {
  int command = ey_cli_subcommand(cli, commands, usage), report_count = (int)EY_COUNT_OF(reports);
  if (command < report_count) report(cli, command);
  if (command == report_count) export(cli);
  if (command > report_count) list_records(cli);
}
