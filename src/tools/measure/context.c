// The description of the machine that heads a benchmark report.
#include <stdlib.h>
#include <time.h>

#include "base/os/topology.h"
#include "tools/measure/report.h"

static json_t *describe_caches(const ey_machine_t *machine) {
  json_t *caches = json_array();
  for (int i = 0; i < machine->cache_count; i++) {
    const struct ey_cache_description *cache = &machine->caches[i];
    EY_JSON_ADD(caches, "{ss si sI si}", "type", cache->type, "level", cache->level, "size",
                (json_int_t)cache->kibibytes * 1024, "num_sharing", cache->sharing_cpus);
  }
  return caches;
}

// In ISO 8601. On Windows strftime gives a zone's name for %z, so the offset is worked out here.
static const char *describe_date(ey_arena_t *arena) {
  time_t now = time(NULL);
  struct tm local = *localtime(&now), universal = *gmtime(&now);
  universal.tm_isdst = local.tm_isdst;
  int minutes = (int)(difftime(now, mktime(&universal)) / 60);
  char text[32];
  strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", &local);
  return ey_arena_format(arena, "%s%c%02d:%02d", text, minutes < 0 ? '-' : '+', abs(minutes) / 60,
                         abs(minutes) % 60);
}

static void add_pairs(ey_cli_t *cli, json_t *context, const char *extra) {
  ey_strings_t pairs = *extra ? ey_split(cli->arena, extra, ',') : (ey_strings_t){0};
  for (int i = 0; i < pairs.count; i++) {
    ey_strings_t pair = ey_split(cli->arena, pairs.items[i], '=');
    if (pair.count != 2 || json_object_get(context, pair.items[0]) ||
        json_object_set_new(context, pair.items[0], ey_json_string(pair.items[1])) != 0)
      ey_cli_refuse(cli, "--benchmark_context takes key=value with a key of its own, not '%s'",
                    pairs.items[i]);
  }
}

json_t *ey_report_context(ey_cli_t *cli, const char *extra) {
  ey_machine_t machine = ey_describe_machine();
  const double *load = machine.load_averages;
  json_t *context = ey_json_keep(
      cli,
      json_pack("{ss so so si si sb so s[fff] ss ss si}", "date", describe_date(cli->arena),
                "host_name", ey_json_string(machine.host_name), "executable",
                ey_json_string(cli->program), "num_cpus", machine.cpu_count, "mhz_per_cpu",
                machine.mhz, "cpu_scaling_enabled", machine.scales_frequency, "caches",
                describe_caches(&machine), "load_avg", load[0], load[1], load[2], "library_version",
                "eyrie " EY_VERSION, "library_build_type", "release", "json_schema_version", 1));
  add_pairs(cli, context, extra);
  return context;
}
