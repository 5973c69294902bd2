// The --device_profiling_* and --device_capture_* flags, and the profiler or capture tool that they
// start. See recording.h.
#include <string.h>

#include "base/os/process.h"
#include "base/status.h"
#include "runtime/drivers/instruments.h"
#include "runtime/profile/profiler.h"
#include "tools/cli/rows.h"
#include "tools/profile/profile.h"
#include "tools/verbs/recording.h"

#define FAMILY(name) (1u << EY_PROFILE_##name)

struct ey_profiling {
  const char *mode;
  const char *output;
  bool prints_statistics;
  ey_strings_t counters;
  const char *capture_tool;
  const char *capture_file;
  const char *capture_label;
  const ey_capture_tool_t *capturer;  // while it is capturing
  ey_profiler_options_t options;
  ey_profiler_t *profiler;
};

static void declare_filters(ey_cli_t *cli, ey_profile_filter_t *filter) {
  *filter = (ey_profile_filter_t){NULL, -1, -1, -1, -1};
  EY_ADD_FLAGS(
      &cli->flags, NULL,
      {"device_profiling_filter_function", "Time only the kernels whose names match this glob.",
       .text = &filter->function},
      {"device_profiling_filter_command_buffer", "Time only this command buffer's.",
       .integer = &filter->command_buffer},
      {"device_profiling_filter_command_index", "Time only the commands in this position.",
       .integer = &filter->command_index},
      {"device_profiling_filter_physical_device",
       "Time only the device of this --device flag, from 0.", .integer = &filter->device},
      {"device_profiling_filter_queue", "Time only this queue.", .integer = &filter->queue});
}

ey_profiling_t *ey_profiling_declare(ey_cli_t *cli) {
  ey_profiling_t *profiling = EY_MAKE(cli->arena, ey_profiling_t, "", "", .capture_tool = "",
                                      .capture_file = "", .capture_label = "");
  EY_ADD_FLAGS(
      &cli->flags, "Profiling",
      {"print_device_statistics", "Print each kernel's time on stderr at the end.",
       .boolean = &profiling->prints_statistics},
      {"device_profiling_mode",
       "What to record, by commas: dispatch-events, queue-events, device-queue-events,\n"
       "      host-execution, memory-events, command-region-events, executable-metadata,\n"
       "      executable-traces, counters, counter-ranges, device-metrics.",
       .text = &profiling->mode},
      {"device_profiling_output", "The profile to write, for `eyrie profile`.",
       .text = &profiling->output},
      {"device_profiling_counter",
       "A counter to sample, such as cycles, instructions or task-clock.",
       .list = &profiling->counters},
      {"device_profiling_flush_interval_ms", "How often to flush the profile in the background.",
       .integer = &profiling->options.flush_interval_ms});
  declare_filters(cli, &profiling->options.filter);
  EY_ADD_FLAGS(
      &cli->flags, NULL,
      {"device_capture_tool", "An outside tool to capture the run: renderdoc, on Vulkan.",
       .text = &profiling->capture_tool},
      {"device_capture_file", "Where that tool writes.", .text = &profiling->capture_file},
      {"device_capture_label", "What it calls the capture.", .text = &profiling->capture_label});
  return profiling;
}

static uint32_t parse_family(ey_cli_t *cli, const char *name) {
  if (strcmp(name, "pmc-ranges") == 0) return FAMILY(COUNTER_RANGES);
  ey_text_t known = {cli->arena};
  for (int i = 0; i < EY_PROFILE_FAMILY_COUNT; i++) {
    if (strcmp(name, ey_profile_family_names[i]) == 0) return 1u << i;
    ey_text_printf(&known, "%s%s", i ? ", " : "", ey_profile_family_names[i]);
  }
  ey_cli_refuse(cli, "--device_profiling_mode has the %s item '%s'; the families are %s",
                *name ? "unknown" : "empty", name, known.data);
}

static void require(ey_cli_t *cli, bool condition, const char *rule) {
  if (!condition) ey_cli_refuse(cli, "%s", rule);
}

static void check_filter(ey_cli_t *cli, ey_profile_filter_t *filter, bool is_profiling) {
  if (filter->function && !*filter->function) filter->function = NULL;
  int64_t largest = EY_MAX(filter->command_index, EY_MAX(filter->device, filter->queue));
  require(cli, is_profiling || (!filter->function && filter->command_buffer < 0 && largest < 0),
          "a --device_profiling_filter_ flag needs --device_profiling_mode or "
          "--print_device_statistics");
  require(cli, filter->command_buffer != 0,
          "--device_profiling_filter_command_buffer cannot be 0: ids start at 1");
  require(
      cli, largest <= UINT32_MAX,
      "--device_profiling_filter_command_index, _physical_device and _queue must fit in 32 bits");
}

static void check_capture_tool(ey_cli_t *cli, const ey_profiling_t *profiling) {
  const char *tool = profiling->capture_tool;
  require(cli, *tool || (!*profiling->capture_file && !*profiling->capture_label),
          "--device_capture_file and --device_capture_label need --device_capture_tool");
  if (!*tool) return;
  const ey_capture_tool_t *found = ey_find_capture_tool(tool);
  if (!found)
    ey_cli_fail(cli, EY_UNIMPLEMENTED, "no driver of this build has the capture tool '%s'", tool);
  ey_environment_set_default(found->variable, "1");
}

static void abandon_capture(void *resource) {
  ey_profiling_t *profiling = resource;
  if (profiling->capturer) ey_status_free(profiling->capturer->end(profiling->capture_file));
}

// A run that fails is the one most worth looking at, so its capture is written too.
static void begin_capture(ey_cli_t *cli, ey_profiling_t *profiling,
                          const ey_cli_devices_t *devices) {
  const ey_capture_tool_t *tool = ey_find_capture_tool(profiling->capture_tool);
  bool has_device = false;
  for (int i = 0; i < devices->count; i++)
    has_device |= ey_instruments_of(devices->items[i])->capture_tool == tool;
  if (!has_device)
    ey_cli_fail(cli, EY_UNIMPLEMENTED, "no device of this run has the capture tool '%s'",
                tool->name);
  if (!*profiling->capture_file) profiling->capture_file = tool->default_path;
  ey_cli_check_not_read(cli, profiling->capture_file);
  ey_arena_defer(cli->arena, abandon_capture, profiling);
  ey_cli_check(cli, tool->begin(profiling->capture_file, profiling->capture_label));
  profiling->capturer = tool;
}

static void end_capture(ey_cli_t *cli, ey_profiling_t *profiling) {
  const ey_capture_tool_t *tool = profiling->capturer;
  profiling->capturer = NULL;
  if (tool) ey_cli_check(cli, tool->end(profiling->capture_file));
}

void ey_profiling_check(ey_cli_t *cli, ey_profiling_t *profiling) {
  ey_profiler_options_t *options = &profiling->options;
  bool has_mode = *profiling->mode, has_output = *profiling->output,
       prints = profiling->prints_statistics;
  ey_strings_t names = has_mode ? ey_split(cli->arena, profiling->mode, ',') : (ey_strings_t){0};
  for (int i = 0; i < names.count; i++) options->families |= parse_family(cli, names.items[i]);
  if (prints && !has_mode)
    options->families = FAMILY(DISPATCH_EVENTS) | FAMILY(DEVICE_QUEUE_EVENTS);
  bool counts = options->families & (FAMILY(COUNTERS) | FAMILY(COUNTER_RANGES));
  require(cli, !has_output || !prints,
          "--device_profiling_output and --print_device_statistics exclude each other");
  require(cli, !has_output || has_mode,
          "--device_profiling_output needs --device_profiling_mode, such as dispatch-events");
  require(cli, !has_mode || has_output || prints,
          "--device_profiling_mode needs --device_profiling_output or --print_device_statistics");
  require(cli, counts || !profiling->counters.count,
          "--device_profiling_counter needs the mode counters or counter-ranges");
  require(cli, !counts || profiling->counters.count,
          "the modes counters and counter-ranges need a --device_profiling_counter");
  require(cli, options->flush_interval_ms >= 0,
          "--device_profiling_flush_interval_ms cannot be negative");
  require(cli, !options->flush_interval_ms || options->families,
          "--device_profiling_flush_interval_ms needs --device_profiling_mode or "
          "--print_device_statistics");
  check_filter(cli, &options->filter, options->families != 0);
  check_capture_tool(cli, profiling);
}

bool ey_profiling_is_on(const ey_profiling_t *profiling) {
  return profiling->options.families != 0;
}

static void abandon(void *resource) {
  ey_profiling_t *profiling = resource;
  if (profiling->profiler) ey_status_free(ey_profiler_end(profiling->profiler));
}

void ey_profiling_begin(ey_cli_t *cli, ey_profiling_t *profiling, const ey_cli_devices_t *devices) {
  if (*profiling->capture_tool) begin_capture(cli, profiling, devices);
  if (!ey_profiling_is_on(profiling)) return;
  ey_profiler_options_t *options = &profiling->options;
  options->path = profiling->prints_statistics ? ey_temporary_file(cli->arena) : profiling->output;
  ey_arena_defer(cli->arena, abandon, profiling);
  options->counters = profiling->counters.items;
  options->counter_count = (size_t)profiling->counters.count;
  options->devices = devices->items;
  options->device_count = (size_t)devices->count;
  ey_cli_check_not_read(cli, options->path);
  ey_cli_check(cli, ey_profiler_begin(options, EY_SYSTEM_HEAP, &profiling->profiler));
}

void ey_profiling_flush(ey_profiling_t *profiling) {
  if (profiling->profiler) ey_profiler_flush(profiling->profiler);
}

void ey_profiling_end(ey_cli_t *cli, ey_profiling_t *profiling) {
  end_capture(cli, profiling);
  ey_profiler_t *profiler = profiling->profiler;
  if (!profiler) return;
  profiling->profiler = NULL;
  ey_cli_check(cli, ey_status_annotate(ey_profiler_end(profiler), "ending the profile"));
  if (!profiling->prints_statistics) return;
  const ey_profile_t *profile = ey_profile_read(cli, profiling->options.path);
  json_t *rows = ey_json_keep(cli, json_array());
  ey_report_statistics(profile, &(ey_profile_query_t){.id = -1}, rows);
  ey_report_counter(profile, &(ey_profile_query_t){.id = -1}, rows);
  ey_report_metrics(profile, &(ey_profile_query_t){.id = -1}, rows);
  ey_report_trace(profile, &(ey_profile_query_t){.id = -1}, rows);
  fflush(stdout);
  fputs("IREE HAL device statistics:\n", stderr);
  ey_rows_print(cli, stderr, EY_ROWS_TEXT, rows);
}
