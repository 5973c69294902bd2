// A profile as the reports see it: its records by kind, and each dispatch tied to its kernel.
#pragma once

#include "base/map.h"
#include "runtime/profile/format.h"
#include "tools/profile/record_file.h"

typedef struct {
  uint64_t count;
  uint64_t total_ns;
  uint64_t min_ns;
  uint64_t max_ns;
} ey_timing_t;

// A kernel, with the sums over all its dispatches.
typedef struct {
  int id;
  const char *name;
  ey_timing_t timing;
  double operations;
  double bytes;
  double best_gflops;  // of any one dispatch
  json_t *nodes;       // the model's node names, each once
  ey_map_t node_set;
} ey_profile_group_t;

// A command: one place where a kernel is dispatched, or a transfer.
typedef struct {
  const ey_profile_command_t *command;
  const char *name;
  json_t *nodes;
  ey_profile_group_t *group;  // NULL unless it is a dispatch
  ey_timing_t timing;
} ey_profile_site_t;

// One run of a command.
typedef struct {
  ey_profile_site_t *site;
  uint64_t operation;
  uint64_t start_ns;
  uint64_t end_ns;
} ey_profile_span_t;

// A queue operation. Fields that no record of the profile gave are 0.
typedef struct {
  uint64_t id;
  uint64_t device;
  uint64_t command_buffer;
  const ey_profile_queue_event_t *submission;  // may be NULL
  uint64_t start_ns;
  uint64_t end_ns;
  uint64_t status;
} ey_profile_operation_t;

typedef struct {
  ey_cli_t *cli;
  ey_record_file_t file;
  EY_LIST(const ey_record_t *) records[EY_PROFILE_RECORD_LIMIT];
  uint64_t start_ns;
  uint64_t end_ns;
  uint64_t families;
  EY_LIST(ey_profile_group_t *) groups;  // the costliest first
  EY_LIST(ey_profile_site_t *) sites;
  EY_LIST(ey_profile_span_t) spans;
  EY_LIST(ey_profile_operation_t *) operations;
  uint64_t dispatch_ns;
  ey_map_t groups_by_key;
  ey_map_t sites_by_key;
  ey_map_t operations_by_id;
} ey_profile_t;

// Runs the statement that follows with `variable` as the fields of each record of a kind, and
// `variable_record` as the record.
#define EY_PROFILE_EACH(profile, name, variable)                                           \
  for (int variable##_at = 0; variable##_at < (profile)->records[EY_PROFILE_##name].count; \
       variable##_at++)                                                                    \
    for (const ey_record_t *variable##_record =                                            \
             (profile)->records[EY_PROFILE_##name].items[variable##_at];                   \
         variable##_record; variable##_record = NULL)                                      \
      for (const ey_profile_##name##_t *variable = variable##_record->fields; variable;    \
           variable = NULL)

ey_profile_t *ey_profile_read(ey_cli_t *cli, const char *path);
// NULL if the profile does not describe the command.
ey_profile_site_t *ey_profile_site(const ey_profile_t *profile, uint64_t operation,
                                   uint64_t command_buffer, uint64_t index);

void ey_timing_add(ey_timing_t *timing, uint64_t start_ns, uint64_t end_ns);
// The time since the profile began.
static inline json_int_t ey_profile_since(const ey_profile_t *profile, uint64_t time_ns) {
  return (json_int_t)(time_ns - profile->start_ns);
}

// What a report is asked for.
typedef struct {
  const char *filter;  // a glob, or NULL
  int64_t id;          // negative for all
  bool with_dispatch_events;
  bool with_counter_samples;
} ey_profile_query_t;

// Each appends its rows (see tools/cli/rows.h).
typedef void ey_profile_report_t(const ey_profile_t *profile, const ey_profile_query_t *query,
                                 json_t *rows);
ey_profile_report_t ey_report_summary, ey_report_statistics, ey_report_dispatch,
    ey_report_executable, ey_report_command, ey_report_queue, ey_report_memory, ey_report_counter,
    ey_report_metrics, ey_report_trace, ey_report_explain;
// Whether a query's id and filter select this kernel, which may be NULL.
bool ey_query_selects(const ey_profile_query_t *query, const ey_profile_group_t *group);

// The row of the summary for one device.
json_t *ey_profile_device_totals(const ey_profile_t *profile, const ey_record_t *device);
const char *ey_profile_operation_name(const ey_profile_operation_t *operation);

// The ceilings of the roofline plot; 0 means the best that any kernel of the profile reached.
typedef struct {
  double gflops;
  double gbps;
} ey_profile_peaks_t;

void ey_export_jsonl(const ey_profile_t *profile, ey_text_t *text);
void ey_export_trace(const ey_profile_t *profile, ey_text_t *text);
void ey_export_page(const ey_profile_t *profile, ey_profile_peaks_t peaks, ey_text_t *text);
