// Builds an ey_profile_t from a file's records.
#include <stdlib.h>

#include "eyrie/driver.h"
#include "tools/profile/profile.h"

static const ey_record_schema_t schemas[EY_PROFILE_RECORD_LIMIT] = {
#define EY_RECORD(number, name, texts, ...) \
  [number] = {#name, texts, #__VA_ARGS__, sizeof(ey_profile_##name##_t)},
#include "runtime/profile/records.def"
#undef EY_RECORD
};

static const ey_record_format_t format = {"profile", EY_PROFILE_MAGIC, EY_PROFILE_VERSION, schemas,
                                          EY_COUNT_OF(schemas)};

void ey_timing_add(ey_timing_t *timing, uint64_t start_ns, uint64_t end_ns) {
  uint64_t duration = end_ns > start_ns ? end_ns - start_ns : 0;
  timing->min_ns = timing->count++ ? EY_MIN(timing->min_ns, duration) : duration;
  timing->max_ns = EY_MAX(timing->max_ns, duration);
  timing->total_ns += duration;
}

ey_profile_site_t *ey_profile_site(const ey_profile_t *profile, uint64_t operation,
                                   uint64_t command_buffer, uint64_t index) {
  uint64_t key[] = {command_buffer, command_buffer ? 0 : operation, index};
  return ey_map_get_bytes(&profile->sites_by_key, key, sizeof key);
}

// The key leaves the executable out, since a replay that is timed loads it anew each time.
static ey_profile_group_t *group_for(ey_profile_t *profile, const ey_profile_site_t *site) {
  ey_arena_t *arena = profile->cli->arena;
  const char *key =
      ey_arena_format(arena, "%llu %llu %s", (unsigned long long)site->command->device,
                      (unsigned long long)site->command->kernel, site->name);
  ey_profile_group_t *group = ey_map_get_string(&profile->groups_by_key, key);
  if (group) return group;
  group = EY_MAKE(arena, ey_profile_group_t, profile->groups.count, site->name,
                  .nodes = ey_json_keep(profile->cli, json_array()), .node_set = {arena});
  ey_map_put_string(&profile->groups_by_key, key, group);
  EY_PUSH(arena, profile->groups, group);
  return group;
}

static void add_nodes(ey_profile_t *profile, ey_profile_site_t *site, const char *lines) {
  ey_strings_t names = ey_split(profile->cli->arena, lines, '\n');
  for (int i = 0; i < names.count; i++) {
    if (!*names.items[i]) continue;
    json_array_append_new(site->nodes, ey_json_string(names.items[i]));
    if (ey_map_get_string(&site->group->node_set, names.items[i])) continue;
    ey_map_put_string(&site->group->node_set, names.items[i], site);
    json_array_append_new(site->group->nodes, ey_json_string(names.items[i]));
  }
}

static void add_site(ey_profile_t *profile, const ey_record_t *record) {
  const ey_profile_command_t *command = record->fields;
  if (ey_profile_site(profile, command->operation, command->command_buffer, command->index)) return;
  ey_profile_site_t *site = EY_MAKE(profile->cli->arena, ey_profile_site_t, command,
                                    record->texts[0], ey_json_keep(profile->cli, json_array()));
  if (command->kind == EY_COMMAND_DISPATCH) {
    site->group = group_for(profile, site);
    add_nodes(profile, site, record->texts[1]);
  }
  uint64_t key[] = {command->command_buffer, command->operation, command->index};
  ey_map_put_bytes(&profile->sites_by_key, key, sizeof key, site);
  EY_PUSH(profile->cli->arena, profile->sites, site);
}

static ey_profile_operation_t *operation_for(ey_profile_t *profile, uint64_t id, uint64_t device,
                                             uint64_t command_buffer) {
  ey_profile_operation_t *operation = ey_map_get_bytes(&profile->operations_by_id, &id, sizeof id);
  if (operation) return operation;
  operation = EY_MAKE(profile->cli->arena, ey_profile_operation_t, id, device, command_buffer);
  ey_map_put_bytes(&profile->operations_by_id, &id, sizeof id, operation);
  EY_PUSH(profile->cli->arena, profile->operations, operation);
  return operation;
}

static void extend_operation(ey_profile_t *profile, ey_profile_operation_t *operation,
                             uint64_t start_ns, uint64_t end_ns) {
  operation->start_ns = operation->start_ns ? EY_MIN(operation->start_ns, start_ns) : start_ns;
  operation->end_ns = EY_MAX(operation->end_ns, end_ns);
  profile->end_ns = EY_MAX(profile->end_ns, end_ns);
}

// Spans of the host and of the device have the same fields.
static void add_operation_span(ey_profile_t *profile, const ey_profile_host_execution_t *span) {
  ey_profile_operation_t *operation =
      operation_for(profile, span->operation, span->device, span->command_buffer);
  extend_operation(profile, operation, span->start_ns, span->end_ns);
  operation->status = span->status;
}

// Dispatch events and command regions also have the same fields. A region that holds a dispatch
// counts only if no event times that dispatch.
static void add_command_span(ey_profile_t *profile, const ey_record_t *record) {
  const ey_profile_dispatch_event_t *span = record->fields;
  ey_profile_site_t *site =
      ey_profile_site(profile, span->operation, span->command_buffer, span->index);
  bool has_events =
      profile->families & (1u << EY_PROFILE_DISPATCH_EVENTS | 1u << EY_PROFILE_HOST_EXECUTION);
  if (!site || (record->kind == EY_PROFILE_command_region && site->group && has_events)) return;
  EY_PUSH(profile->cli->arena, profile->spans,
          (ey_profile_span_t){site, span->operation, span->start_ns, span->end_ns});
  extend_operation(
      profile, operation_for(profile, span->operation, site->command->device, span->command_buffer),
      span->start_ns, span->end_ns);
  ey_timing_add(&site->timing, span->start_ns, span->end_ns);
  if (!site->group) return;
  ey_timing_add(&site->group->timing, span->start_ns, span->end_ns);
  site->group->operations += (double)site->command->operations;
  double gflops =
      (double)site->command->operations / (double)EY_MAX(span->end_ns - span->start_ns, 1);
  site->group->best_gflops = EY_MAX(site->group->best_gflops, gflops);
  site->group->bytes += (double)site->command->bytes;
}

static void add_record(ey_profile_t *profile, const ey_record_t *record) {
  const ey_profile_session_t *session = record->fields;
  const ey_profile_queue_event_t *submission = record->fields;
  switch (record->kind) {
    case EY_PROFILE_session:
      profile->start_ns = profile->end_ns = session->start_ns;
      profile->families = session->families;
      break;
    case EY_PROFILE_end:
      profile->end_ns = ((const ey_profile_end_t *)record->fields)->end_ns;
      break;
    case EY_PROFILE_command: add_site(profile, record); break;
    case EY_PROFILE_queue_event:
      operation_for(profile, submission->operation, submission->device, submission->command_buffer)
          ->submission = submission;
      profile->end_ns = EY_MAX(profile->end_ns, submission->time_ns);
      break;
    case EY_PROFILE_host_execution:
    case EY_PROFILE_device_queue_event: add_operation_span(profile, record->fields); break;
    case EY_PROFILE_dispatch_event:
    case EY_PROFILE_command_region: add_command_span(profile, record); break;
    default: break;
  }
}

static int compare_groups(const void *first, const void *second) {
  const ey_profile_group_t *x = *(ey_profile_group_t *const *)first,
                           *y = *(ey_profile_group_t *const *)second;
  if (x->timing.total_ns == y->timing.total_ns) return x->id - y->id;
  return x->timing.total_ns < y->timing.total_ns ? 1 : -1;
}

ey_profile_t *ey_profile_read(ey_cli_t *cli, const char *path) {
  ey_profile_t *profile =
      EY_MAKE(cli->arena, ey_profile_t, cli, ey_record_file_read(cli, &format, path),
              .groups_by_key = {cli->arena}, .sites_by_key = {cli->arena},
              .operations_by_id = {cli->arena});
  for (int i = 0; i < profile->file.records.count; i++) {
    const ey_record_t *record = &profile->file.records.items[i];
    if (!record->schema) continue;
    EY_PUSH(cli->arena, profile->records[record->kind], record);
    add_record(profile, record);
  }
  for (int i = 0; i < profile->groups.count; i++)
    profile->dispatch_ns += profile->groups.items[i]->timing.total_ns;
  if (profile->groups.count)
    qsort(profile->groups.items, (size_t)profile->groups.count, sizeof(ey_profile_group_t *),
          compare_groups);
  return profile;
}
