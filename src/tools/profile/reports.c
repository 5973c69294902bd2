// The reports that list what a profile holds.
#include <stdlib.h>

#include "base/os/patterns.h"
#include "eyrie/driver.h"
#include "tools/profile/profile.h"

// Jansson's variadic `I` must be given exactly its own type.
#define INTEGER(value) ((json_int_t)(value))

static bool has_id(const ey_profile_query_t *query, uint64_t id) {
  return query->id < 0 || (uint64_t)query->id == id;
}

// The filter looks at a thing's name, and at the names of its nodes if it has any.
static bool matches(const ey_profile_query_t *query, const char *name, const json_t *nodes) {
  if (!query->filter || ey_glob_matches(query->filter, name)) return true;
  for (size_t i = 0; i < json_array_size(nodes); i++)
    if (ey_glob_matches(query->filter, json_string_value(json_array_get(nodes, i)))) return true;
  return false;
}

bool ey_query_selects(const ey_profile_query_t *query, const ey_profile_group_t *group) {
  return group && has_id(query, (uint64_t)group->id) && matches(query, group->name, group->nodes);
}

static json_t *ratio(double amount, uint64_t whole) {
  return ey_json_number(amount / (double)whole);
}

static json_t *average(const ey_timing_t *timing) {
  return timing->count ? json_integer(INTEGER(timing->total_ns / timing->count)) : json_null();
}

static int compare_starts(const void *first, const void *second) {
  uint64_t x = ((const ey_profile_operation_t *)first)->start_ns;
  uint64_t y = ((const ey_profile_operation_t *)second)->start_ns;
  return (x > y) - (x < y);
}

// The time during which at least one operation ran.
static uint64_t busy_time(const ey_profile_t *profile, uint64_t device, int *operation_count) {
  EY_LIST(ey_profile_operation_t) spans = {0};
  for (int i = 0; i < profile->operations.count; i++)
    if (profile->operations.items[i]->device == device)
      EY_PUSH(profile->cli->arena, spans, *profile->operations.items[i]);
  if (spans.count) qsort(spans.items, (size_t)spans.count, sizeof *spans.items, compare_starts);
  uint64_t busy = 0, covered = 0;
  for (int i = 0; i < spans.count; i++) {
    if (spans.items[i].end_ns <= covered) continue;
    busy += spans.items[i].end_ns - EY_MAX(spans.items[i].start_ns, covered);
    covered = spans.items[i].end_ns;
  }
  *operation_count = spans.count;
  return busy;
}

json_t *ey_profile_device_totals(const ey_profile_t *profile, const ey_record_t *record) {
  uint64_t device = ((const ey_profile_device_t *)record->fields)->device;
  uint64_t dispatches = 0, dispatch_ns = 0;
  for (int i = 0; i < profile->sites.count; i++) {
    const ey_profile_site_t *site = profile->sites.items[i];
    if (!site->group || site->command->device != device) continue;
    dispatches += site->timing.count;
    dispatch_ns += site->timing.total_ns;
  }
  int operation_count;
  uint64_t busy_ns = busy_time(profile, device, &operation_count);
  return json_pack("{ss sI so si sI sI sI so}", "type", "device", "id", INTEGER(device), "uri",
                   ey_json_string(record->texts[0]), "submissions", operation_count, "dispatches",
                   INTEGER(dispatches), "dispatch_ns", INTEGER(dispatch_ns), "busy_ns",
                   INTEGER(busy_ns), "busy_share",
                   ratio((double)busy_ns, profile->end_ns - profile->start_ns));
}

static void add_devices(const ey_profile_t *profile, const ey_profile_query_t *query,
                        json_t *rows) {
  EY_PROFILE_EACH(profile, device, device) {
    if (has_id(query, device->device) && matches(query, device_record->texts[0], NULL))
      json_array_append_new(rows, ey_profile_device_totals(profile, device_record));
  }
}

void ey_report_summary(const ey_profile_t *profile, const ey_profile_query_t *query, json_t *rows) {
  const ey_record_file_t *file = &profile->file;
  json_t *families = json_array();
  for (int i = 0; i < EY_PROFILE_FAMILY_COUNT; i++)
    if (profile->families >> i & 1)
      json_array_append_new(families, json_string(ey_profile_family_names[i]));
  EY_JSON_ADD(rows, "{ss si sb si sI sI sI so}", "type", "summary", "version", (int)file->version,
              "complete", profile->records[EY_PROFILE_end].count > 0, "records",
              file->records.count, "file_bytes", INTEGER(file->size), "unread_bytes",
              INTEGER(file->unread_size), "duration_ns", ey_profile_since(profile, profile->end_ns),
              "families", families);
  add_devices(profile, query, rows);
}

// Operations and bytes are those of an average dispatch.
static json_t *group_row(const ey_profile_t *profile, const ey_profile_group_t *group) {
  const ey_timing_t *timing = &group->timing;
  double count = (double)timing->count;
  return json_pack(
      "{ss si so sI so sI so sI sI sI sI so so so sO}", "type", "dispatch_group", "id", group->id,
      "key", ey_json_string(group->name), "count", INTEGER(timing->count), "share",
      ratio((double)timing->total_ns, profile->dispatch_ns), "total_ns", INTEGER(timing->total_ns),
      "avg_ns", average(timing), "min_ns", INTEGER(timing->min_ns), "max_ns",
      INTEGER(timing->max_ns), "operations", INTEGER(EY_MIN(group->operations / count, 9e18)),
      "bytes", INTEGER(EY_MIN(group->bytes / count, 9e18)), "gflops",
      ratio(group->operations, timing->total_ns), "best_gflops", ey_json_number(group->best_gflops),
      "gbps", ratio(group->bytes, timing->total_ns), "nodes", group->nodes);
}

void ey_report_dispatch(const ey_profile_t *profile, const ey_profile_query_t *query,
                        json_t *rows) {
  for (int i = 0; i < profile->groups.count; i++) {
    const ey_profile_group_t *group = profile->groups.items[i];
    if (group->timing.count && ey_query_selects(query, group))
      json_array_append_new(rows, group_row(profile, group));
  }
  for (int i = 0; query->with_dispatch_events && i < profile->spans.count; i++) {
    const ey_profile_span_t *span = &profile->spans.items[i];
    const ey_profile_site_t *site = span->site;
    if (!ey_query_selects(query, site->group)) continue;
    EY_JSON_ADD(rows, "{ss si so sI sI sI sI sI sO}", "type", "dispatch_event", "id",
                site->group->id, "key", ey_json_string(site->name), "operation",
                INTEGER(span->operation), "command_buffer", INTEGER(site->command->command_buffer),
                "index", INTEGER(site->command->index), "start_ns",
                ey_profile_since(profile, span->start_ns), "duration_ns",
                INTEGER(span->end_ns - span->start_ns), "nodes", site->nodes);
  }
}

// For each executable and kernel, a group with the count and total time of its sites.
static ey_map_t sum_by_kernel(const ey_profile_t *profile) {
  ey_map_t sums = {profile->cli->arena};
  for (int i = 0; i < profile->sites.count; i++) {
    const ey_profile_site_t *site = profile->sites.items[i];
    if (!site->group) continue;
    uint64_t key[] = {site->command->executable, site->command->kernel};
    ey_profile_group_t *sum = ey_map_get_bytes(&sums, key, sizeof key);
    if (!sum)
      ey_map_put_bytes(&sums, key, sizeof key, sum = EY_NEW(sums.arena, ey_profile_group_t));
    sum->nodes = site->group->nodes;
    sum->timing.count += site->timing.count;
    sum->timing.total_ns += site->timing.total_ns;
  }
  return sums;
}

void ey_report_executable(const ey_profile_t *profile, const ey_profile_query_t *query,
                          json_t *rows) {
  EY_PROFILE_EACH(profile, executable, executable) {
    if (has_id(query, executable->executable))
      json_array_append_new(rows, ey_record_json(&profile->file, executable_record, "type"));
  }
  ey_map_t sums = sum_by_kernel(profile);
  EY_PROFILE_EACH(profile, kernel, kernel) {
    uint64_t key[] = {kernel->executable, kernel->kernel};
    const ey_profile_group_t *group = ey_map_get_bytes(&sums, key, sizeof key);
    if (!has_id(query, kernel->executable) ||
        !matches(query, kernel_record->texts[0], group ? group->nodes : NULL))
      continue;
    ey_timing_t timing = group ? group->timing : (ey_timing_t){0};
    json_t *row = ey_record_json(&profile->file, kernel_record, "type");
    json_object_set_new(row, "count", json_integer(INTEGER(timing.count)));
    json_object_set_new(row, "total_ns", json_integer(INTEGER(timing.total_ns)));
    json_object_set_new(row, "avg_ns", average(&timing));
    json_array_append_new(rows, row);
  }
}

typedef struct {
  uint64_t id;
  uint64_t command_count;
  uint64_t runs;
  ey_timing_t timing;
} command_buffer_t;

static void add_command_buffers(const ey_profile_t *profile, const ey_profile_query_t *query,
                                json_t *rows) {
  ey_arena_t *arena = profile->cli->arena;
  ey_map_t by_id = {arena};
  EY_LIST(command_buffer_t *) buffers = {0};
  for (int i = 0; i < profile->sites.count; i++) {
    uint64_t id = profile->sites.items[i]->command->command_buffer;
    if (!id || !has_id(query, id)) continue;
    command_buffer_t *buffer = ey_map_get_bytes(&by_id, &id, sizeof id);
    if (!buffer) {
      ey_map_put_bytes(&by_id, &id, sizeof id, buffer = EY_NEW(arena, command_buffer_t));
      EY_PUSH(arena, buffers, buffer);
    }
    buffer->id = id;
    buffer->command_count++;
  }
  for (int i = 0; i < profile->operations.count; i++) {
    const ey_profile_operation_t *operation = profile->operations.items[i];
    command_buffer_t *buffer =
        ey_map_get_bytes(&by_id, &operation->command_buffer, sizeof(uint64_t));
    if (buffer) buffer->runs++;
    if (buffer && operation->end_ns)
      ey_timing_add(&buffer->timing, operation->start_ns, operation->end_ns);
  }
  for (int i = 0; i < buffers.count; i++) {
    const command_buffer_t *buffer = buffers.items[i];
    EY_JSON_ADD(rows, "{ss sI sI sI sI so}", "type", "command_buffer", "id", INTEGER(buffer->id),
                "commands", INTEGER(buffer->command_count), "runs", INTEGER(buffer->runs),
                "total_ns", INTEGER(buffer->timing.total_ns), "avg_ns", average(&buffer->timing));
  }
}

void ey_report_command(const ey_profile_t *profile, const ey_profile_query_t *query, json_t *rows) {
  add_command_buffers(profile, query, rows);
  for (int i = 0; i < profile->sites.count; i++) {
    const ey_profile_site_t *site = profile->sites.items[i];
    const ey_profile_command_t *command = site->command;
    if (!has_id(query, command->command_buffer) || !matches(query, site->name, site->nodes))
      continue;
    double count = (double)site->timing.count;
    EY_JSON_ADD(rows, "{ss sI sI so sI sI so so sI sI so so sO}", "type", "command",
                "command_buffer", INTEGER(command->command_buffer), "index",
                INTEGER(command->index), "key", ey_json_string(site->name), "workgroups",
                INTEGER(command->workgroups), "count", INTEGER(site->timing.count), "avg_ns",
                average(&site->timing), "min_ns",
                count ? json_integer(INTEGER(site->timing.min_ns)) : json_null(), "operations",
                INTEGER(command->operations), "bytes", INTEGER(command->bytes), "gflops",
                ratio((double)command->operations * count, site->timing.total_ns), "gbps",
                ratio((double)command->bytes * count, site->timing.total_ns), "nodes", site->nodes);
  }
}

const char *ey_profile_operation_name(const ey_profile_operation_t *operation) {
  static const char *const names[] = {"execute",   "read",   "write",
                                      "host_call", "alloca", "dealloca"};
  const ey_profile_queue_event_t *submission = operation->submission;
  if (!submission) return operation->command_buffer ? "execute" : "operation";
  if (submission->kind == EY_OPERATION_EXECUTE && !submission->command_count) return "barrier";
  return submission->kind < EY_COUNT_OF(names) ? names[submission->kind] : "operation";
}

static json_t *integer_if(bool is_known, uint64_t value) {
  return is_known ? json_integer(INTEGER(value)) : json_null();
}

void ey_report_queue(const ey_profile_t *profile, const ey_profile_query_t *query, json_t *rows) {
  for (int i = 0; i < profile->operations.count; i++) {
    const ey_profile_operation_t *operation = profile->operations.items[i];
    const char *name = ey_profile_operation_name(operation);
    if (!has_id(query, operation->id) || !matches(query, name, NULL)) continue;
    bool was_seen = operation->submission, was_timed = operation->end_ns;
    ey_profile_queue_event_t event =
        was_seen ? *operation->submission : (ey_profile_queue_event_t){0};
    const char *status = ey_status_code_name((ey_status_code_t)operation->status);
    EY_JSON_ADD(rows, "{ss sI sI so ss sI so so so so so so ss}", "type", "submission", "id",
                INTEGER(operation->id), "device", INTEGER(operation->device), "queue",
                integer_if(was_seen, event.queue), "kind", name, "command_buffer",
                INTEGER(operation->command_buffer), "commands",
                integer_if(was_seen, event.command_count), "waits",
                integer_if(was_seen, event.wait_count), "signals",
                integer_if(was_seen, event.signal_count), "submitted_ns",
                integer_if(was_seen, event.time_ns - profile->start_ns), "waited_ns",
                integer_if(was_seen && was_timed, operation->start_ns - event.time_ns),
                "duration_ns", integer_if(was_timed, operation->end_ns - operation->start_ns),
                "status", was_timed ? status : "");
  }
}

// The row of each of a device's heaps. Freeing what was allocated before the profile counts for
// nothing.
static void add_heap(const ey_profile_t *profile, uint64_t device, uint64_t kind, json_t *heaps,
                     json_t *lifetimes) {
  ey_map_t live = {profile->cli->arena};
  const char *memory = kind == EY_MEMORY_HOST ? "host" : "device";
  uint64_t count = 0, allocated = 0, freed = 0, peak = 0;
  EY_PROFILE_EACH(profile, memory_event, event) {
    if (event->device != device || event->kind != kind) continue;
    json_int_t time = ey_profile_since(profile, event->time_ns);
    json_t *row = ey_map_get_bytes(&live, &event->address, sizeof event->address);
    if (event->is_free && row) {
      freed += (uint64_t)ey_json_integer(row, "bytes");
      uint64_t lifetime = (uint64_t)time - (uint64_t)ey_json_integer(row, "start_ns");
      json_object_set_new(row, "lifetime_ns", json_integer(INTEGER(lifetime)));
      ey_map_put_bytes(&live, &event->address, sizeof event->address, NULL);
    } else if (!event->is_free) {
      row = json_pack("{ss si sI ss sI sI sn}", "type", "allocation", "id", event_at, "device",
                      INTEGER(device), "memory", memory, "bytes", INTEGER(event->bytes), "start_ns",
                      time, "lifetime_ns");
      if (json_array_append_new(lifetimes, row) == 0)
        ey_map_put_bytes(&live, &event->address, sizeof event->address, row);
      count++;
      allocated += event->bytes;
      peak = EY_MAX(peak, allocated - freed);
    }
  }
  if (count)
    EY_JSON_ADD(heaps, "{ss sI ss sI sI sI sI}", "type", "heap", "device", INTEGER(device),
                "memory", memory, "allocations", INTEGER(count), "allocated_bytes",
                INTEGER(allocated), "peak_bytes", INTEGER(peak), "live_bytes",
                INTEGER(allocated - freed));
}

// Returns the rows of the single allocations.
static json_t *add_heaps(const ey_profile_t *profile, json_t *rows) {
  json_t *lifetimes = ey_json_keep(profile->cli, json_array());
  EY_PROFILE_EACH(profile, device, device) {
    add_heap(profile, device->device, EY_MEMORY_DEVICE, rows, lifetimes);
    add_heap(profile, device->device, EY_MEMORY_HOST, rows, lifetimes);
  }
  return lifetimes;
}

void ey_report_memory(const ey_profile_t *profile, const ey_profile_query_t *query, json_t *rows) {
  json_t *lifetimes = add_heaps(profile, rows), *row;
  size_t index;
  json_array_foreach(lifetimes, index, row) {
    if (has_id(query, (uint64_t)ey_json_integer(row, "id")) &&
        matches(query, ey_json_text(row, "memory"), NULL))
      json_array_append(rows, row);
  }
}

void ey_report_statistics(const ey_profile_t *profile, const ey_profile_query_t *query,
                          json_t *rows) {
  add_devices(profile, &(ey_profile_query_t){.id = -1}, rows);
  add_heaps(profile, rows);
  ey_report_dispatch(profile, query, rows);
}

static json_t *counter_row(const char *counter, const char *key, const ey_timing_t *values) {
  return json_pack("{ss so so sI sI so sI sI}", "type", "counter_group", "counter",
                   ey_json_string(counter), "key", ey_json_string(key), "count",
                   INTEGER(values->count), "total", INTEGER(values->total_ns), "avg",
                   average(values), "min", INTEGER(values->min_ns), "max", INTEGER(values->max_ns));
}

static void add_counter(const ey_profile_t *profile, const ey_profile_query_t *query,
                        const ey_record_t *record, json_t *rows, json_t *samples) {
  uint64_t counter = ((const ey_profile_counter_t *)record->fields)->counter;
  ey_timing_t *by_group = EY_NEW_ARRAY(profile->cli->arena, ey_timing_t, profile->groups.count),
              ranges = {0};
  EY_PROFILE_EACH(profile, counter_sample, sample) {
    const ey_profile_site_t *site =
        ey_profile_site(profile, sample->operation, sample->command_buffer, sample->index);
    if (sample->counter != counter || !site || !ey_query_selects(query, site->group)) continue;
    ey_timing_add(&by_group[site->group->id], 0, sample->value);
    if (query->with_counter_samples)
      EY_JSON_ADD(samples, "{ss so so sI sI sI}", "type", "counter_sample", "counter",
                  ey_json_string(record->texts[0]), "key", ey_json_string(site->name), "operation",
                  INTEGER(sample->operation), "index", INTEGER(sample->index), "value",
                  INTEGER(sample->value));
  }
  for (int i = 0; i < profile->groups.count; i++) {
    const ey_profile_group_t *group = profile->groups.items[i];
    if (by_group[group->id].count)
      json_array_append_new(rows, counter_row(record->texts[0], group->name, &by_group[group->id]));
  }
  EY_PROFILE_EACH(profile, counter_range, range) {
    if (range->counter == counter) ey_timing_add(&ranges, 0, range->value);
  }
  if (ranges.count) json_array_append_new(rows, counter_row(record->texts[0], "(ranges)", &ranges));
}

void ey_report_counter(const ey_profile_t *profile, const ey_profile_query_t *query, json_t *rows) {
  json_t *samples = ey_json_keep(profile->cli, json_array());
  EY_PROFILE_EACH(profile, counter, counter) {
    add_counter(profile, query, counter_record, rows, samples);
  }
  json_array_extend(rows, samples);
}

// The samples of one of a device's clocks, its power or its temperature.
typedef struct {
  uint64_t device;
  const char *name;
  ey_timing_t values;
} series_t;

static json_t *series_row(const series_t *series) {
  const ey_timing_t *values = &series->values;
  return json_pack("{ss sI so sI sI so sI}", "type", "metric", "device", INTEGER(series->device),
                   "key", ey_json_string(series->name), "count", INTEGER(values->count), "min",
                   INTEGER(values->min_ns), "avg", ratio((double)values->total_ns, values->count),
                   "max", INTEGER(values->max_ns));
}

void ey_report_metrics(const ey_profile_t *profile, const ey_profile_query_t *query, json_t *rows) {
  ey_arena_t *arena = profile->cli->arena;
  ey_map_t by_key = {arena};
  EY_LIST(series_t *) all = {0};
  EY_PROFILE_EACH(profile, metric_sample, sample) {
    const char *name = sample_record->texts[0];
    if (!has_id(query, sample->device) || !matches(query, name, NULL)) continue;
    const char *key = ey_arena_format(arena, "%llu %s", (unsigned long long)sample->device, name);
    series_t *series = ey_map_get_string(&by_key, key);
    if (!series) {
      series = EY_MAKE(arena, series_t, sample->device, name);
      ey_map_put_string(&by_key, key, series);
      EY_PUSH(arena, all, series);
    }
    ey_timing_add(&series->values, 0, sample->value);
  }
  for (int i = 0; i < all.count; i++) json_array_append_new(rows, series_row(all.items[i]));
}
