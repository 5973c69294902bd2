// A whole profile for other programs: JSON lines, a Chrome trace, or a web page.
#include <string.h>

#include "base/embed.h"
#include "tools/profile/profile.h"

enum { JSONL_SCHEMA_VERSION = 1, MAX_PAGE_SPANS = 20000 };

// The page is a real HTML file, which the assembler embeds.
EY_EMBED(ey_page_template, EY_TOOLS_FOLDER "/profile/page.html");
static const char data_marker[] = "PROFILE_DATA";

static void append_line(const ey_profile_t *profile, ey_text_t *text, json_t *row) {
  json_object_set_new(row, "schema_version", json_integer(JSONL_SCHEMA_VERSION));
  ey_json_append(profile->cli, text, row, JSON_COMPACT);
  ey_text_printf(text, "\n");
}

void ey_export_jsonl(const ey_profile_t *profile, ey_text_t *text) {
  append_line(profile, text,
              json_pack("{ss ss ss}", "record_type", "schema", "format", "ireeperf-jsonl",
                        "producer", "eyrie " EY_VERSION));
  for (int i = 0; i < profile->file.records.count; i++)
    append_line(profile, text,
                ey_record_json(&profile->file, &profile->file.records.items[i], "record_type"));
}

typedef enum { QUEUE_TRACK = 1, COMMAND_TRACK = 2 } track_t;

static double microseconds(const ey_profile_t *profile, uint64_t time_ns) {
  return (double)ey_profile_since(profile, time_ns) / 1000;
}

// A device is a process in the trace, and processes count from 1.
static void append_event(const ey_profile_t *profile, ey_text_t *text, uint64_t device,
                         json_t *event) {
  json_object_set_new(event, "pid", json_integer((json_int_t)(device + 1)));
  ey_text_printf(text, "%s\n", text->data[text->length - 1] == '[' ? "" : ",");
  ey_json_append(profile->cli, text, event, JSON_COMPACT);
}

static json_t *name_event(const char *what, track_t track, const char *name) {
  return json_pack("{ss ss si s{so}}", "ph", "M", "name", what, "tid", track, "args", "name",
                   ey_json_string(name));
}

static json_t *span_event(const ey_profile_t *profile, track_t track, const char *name,
                          uint64_t start_ns, uint64_t end_ns, json_t *arguments) {
  return json_pack("{ss so si sf sf so}", "ph", "X", "name", ey_json_string(name), "tid", track,
                   "ts", microseconds(profile, start_ns), "dur", (double)(end_ns - start_ns) / 1000,
                   "args", arguments);
}

static void append_memory(const ey_profile_t *profile, ey_text_t *text, uint64_t device) {
  uint64_t live = 0;
  EY_PROFILE_EACH(profile, memory_event, event) {
    if (event->device != device) continue;
    live = event->is_free ? live - EY_MIN(live, event->bytes) : live + event->bytes;
    append_event(
        profile, text, device,
        json_pack("{ss ss sf s{sI}}", "ph", "C", "name", "memory", "ts",
                  microseconds(profile, event->time_ns), "args", "bytes", (json_int_t)live));
  }
}

static void append_metrics(const ey_profile_t *profile, ey_text_t *text) {
  EY_PROFILE_EACH(profile, metric_sample, sample) {
    append_event(
        profile, text, sample->device,
        json_pack("{ss so sf s{sI}}", "ph", "C", "name", ey_json_string(sample_record->texts[0]),
                  "ts", microseconds(profile, sample->time_ns), "args", "value",
                  (json_int_t)sample->value));
  }
}

void ey_export_trace(const ey_profile_t *profile, ey_text_t *text) {
  ey_text_printf(text, "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[");
  EY_PROFILE_EACH(profile, device, device) {
    append_event(profile, text, device->device,
                 name_event("process_name", QUEUE_TRACK, device_record->texts[0]));
    append_event(profile, text, device->device, name_event("thread_name", QUEUE_TRACK, "queue"));
    append_event(profile, text, device->device,
                 name_event("thread_name", COMMAND_TRACK, "kernels"));
    append_memory(profile, text, device->device);
  }
  append_metrics(profile, text);
  for (int i = 0; i < profile->operations.count; i++) {
    const ey_profile_operation_t *operation = profile->operations.items[i];
    if (!operation->end_ns) continue;
    append_event(
        profile, text, operation->device,
        span_event(profile, QUEUE_TRACK, ey_profile_operation_name(operation), operation->start_ns,
                   operation->end_ns, json_pack("{sI}", "id", (json_int_t)operation->id)));
  }
  for (int i = 0; i < profile->spans.count; i++) {
    const ey_profile_span_t *span = &profile->spans.items[i];
    const ey_profile_command_t *command = span->site->command;
    json_t *arguments =
        json_pack("{sO sI sI}", "nodes", span->site->nodes, "operations",
                  (json_int_t)command->operations, "bytes", (json_int_t)command->bytes);
    append_event(profile, text, command->device,
                 span_event(profile, COMMAND_TRACK, span->site->name, span->start_ns, span->end_ns,
                            arguments));
  }
  ey_text_printf(text, "\n]}\n");
}

// The latest spans, each as [site, operation, start, duration], and the sites that they name.
static json_t *describe_timeline(const ey_profile_t *profile) {
  json_t *sites = ey_json_keep(profile->cli, json_array()),
         *spans = ey_json_keep(profile->cli, json_array());
  ey_map_t positions = {profile->cli->arena};
  for (int i = EY_MAX(profile->spans.count - MAX_PAGE_SPANS, 0); i < profile->spans.count; i++) {
    const ey_profile_span_t *span = &profile->spans.items[i];
    const ey_profile_site_t *site = span->site;
    if (!ey_map_get(&positions, site)) {
      int position = (int)json_array_size(sites);
      ey_map_put(&positions, site, EY_COPY(profile->cli->arena, &position));
      EY_JSON_ADD(sites, "{so si sO}", "key", ey_json_string(site->name), "id",
                  site->group ? site->group->id : -1, "nodes", site->nodes);
    }
    EY_JSON_ADD(spans, "[i I I I]", *(int *)ey_map_get(&positions, site),
                (json_int_t)span->operation, ey_profile_since(profile, span->start_ns),
                (json_int_t)(span->end_ns - span->start_ns));
  }
  return json_pack("{sO sO si}", "sites", sites, "spans", spans, "total", profile->spans.count);
}

void ey_export_page(const ey_profile_t *profile, ey_profile_peaks_t peaks, ey_text_t *text) {
  const ey_profile_query_t everything = {.id = -1};
  json_t *kernels = ey_json_keep(profile->cli, json_array()),
         *explanation = ey_json_keep(profile->cli, json_array());
  ey_report_dispatch(profile, &everything, kernels);
  ey_report_explain(profile, &everything, explanation);
  ey_text_t data = {text->arena};
  ey_json_append(
      profile->cli, &data,
      json_pack("{so sO sO so s{so so}}", "title", ey_json_string(basename(profile->file.path)),
                "kernels", kernels, "explanation", explanation, "timeline",
                describe_timeline(profile), "peaks", "gflops", ey_json_number(peaks.gflops), "gbps",
                ey_json_number(peaks.gbps)),
      JSON_COMPACT);
  const char *marker = strstr(ey_page_template, data_marker);
  ey_text_append(text, ey_page_template, (size_t)(marker - ey_page_template));
  // With no `<` in it, no name can end the script element that holds the data.
  for (const char *character = data.data; *character; character++)
    ey_text_append(text, *character == '<' ? "\\u003c" : character, *character == '<' ? 6 : 1);
  ey_text_printf(text, "%s", marker + strlen(data_marker));
}
