// Each --device flag is a URI. The flags of local-task become options of that URI, so the driver
// alone checks them.
#include "tools/cli/devices.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime/drivers/drivers.h"
#include "runtime/hal/device.h"

// Each of these flags is an option of a `local-task` URI, which checks the value.
static const struct {
  const char *flag, *option, *help;
} worker_flags[] = {
    {"task_topology_group_count", "workers", "Exactly this many unpinned workers, if not 0"},
    {"task_topology_max_group_count", "max_workers", "The most workers to choose (64)"},
    {"task_topology_nodes", "nodes", "NUMA nodes to use: current, all, or a list"},
    {"task_topology_performance_level", "performance_level", "Cores to use: any, low or high"},
    {"task_topology_distribution", "distribution", "Among caches: scatter or compact"},
    {"task_topology_favor", "favor", "A preset: latency, throughput or efficiency"},
    {"task_worker_spin_us", "spin_us", "How long an idle worker spins before it sleeps (2000)"},
    {"task_worker_stack_size", "stack_size", "Bytes of stack for each worker"},
    {"task_worker_local_memory", "local_memory", "Bytes of scratch that each worker starts with"},
};

typedef struct ey_device_flags {
  ey_strings_t uris, allocators, cpu_lists, parameter_files;
  const char *worker_values[EY_COUNT_OF(worker_flags)];
  int topology_mode, parameter_mode;
  int64_t lead;
  bool prints_statistics;
} flags_t;

// ---- Listings ----

static void print_rule(const char *before, char repeated, int count, const char *after) {
  fputs(before, stdout);
  while (count-- > 0) putchar(repeated);
  puts(after);
}

static void print_heading(const char *text) {
  print_rule("# ", '=', 76, "");
  printf("# %s\n", text);
  print_rule("# ", '=', 76, "");
}

static void list_drivers(void *cli, const char *value) {
  (void)value;
  print_heading("Available HAL drivers");
  puts("# Use --list_devices={driver name} to enumerate available devices.\n");
  for (size_t i = 0; ey_driver_at(i); i++)
    printf("%16s: %s\n", ey_driver_at(i)->name, ey_driver_at(i)->description);
  ey_cli_finish(cli);
}

static void list_device(void *driver_name, const char *path, const char *name,
                        const char *details) {
  (void)name;
  (void)details;
  printf("%s://%s\n", (const char *)driver_name, path);
}

static void dump_device(void *driver_name, const char *path, const char *name,
                        const char *details) {
  print_rule("# ===", '-', 70, "===");
  printf("# --device=%s://%s\n#   %s\n", (const char *)driver_name, path, name);
  print_rule("# ===", '-', 70, "===");
  puts(details);
}

// A driver that cannot work here is an error only if it was asked for by name.
static void visit_devices(ey_cli_t *cli, const char *wanted, ey_device_visitor_t visit) {
  const ey_driver_t *driver;
  if (*wanted) ey_cli_check(cli, ey_driver_find(wanted, &driver));
  for (size_t i = 0; (driver = ey_driver_at(i)); i++) {
    if (*wanted && strcmp(wanted, driver->name) != 0) continue;
    if (visit == dump_device) {
      if (i && !*wanted) putchar('\n');
      print_heading(
          ey_arena_format(cli->arena, "Enumerated devices for driver '%s'", driver->name));
      putchar('\n');
    }
    ey_status_t status = driver->enumerate(visit, (void *)driver->name);
    if (*wanted) ey_cli_check(cli, status);
    if (status && visit == dump_device) printf("# none: %s\n", ey_status_message(status));
    ey_status_free(status);
  }
  ey_cli_finish(cli);
}

static void list_devices(void *cli, const char *name) { visit_devices(cli, name, list_device); }
static void dump_devices(void *cli, const char *name) { visit_devices(cli, name, dump_device); }

static void print_memory(ey_device_t *device, const char *label, ey_memory_kind_t kind) {
  ey_memory_statistics_t bytes = ey_device_statistics(device, kind);
  fprintf(stderr,
          "%12s: %12" PRIu64 "B peak / %12" PRIu64 "B allocated / %12" PRIu64 "B freed / %12" PRIu64
          "B live\n",
          label, bytes.peak, bytes.allocated, bytes.freed, bytes.allocated - bytes.freed);
}

static void print_statistics(ey_device_t *device) {
  fprintf(stderr, "Device: %s\n[[ iree_hal_allocator_t memory statistics ]]\n",
          device->driver.name);
  print_memory(device, "HOST_LOCAL", EY_MEMORY_HOST);
  print_memory(device, "DEVICE_LOCAL", EY_MEMORY_DEVICE);
  fputc('\n', stderr);
}

// ---- Flags ----

static void declare_worker_flags(ey_cli_t *cli, flags_t *flags) {
  EY_ADD_FLAGS(&cli->flags, "Workers of local-task",
               {"task_topology_mode", "One worker for each core", .choice = &flags->topology_mode,
                .choices = "physical_cores"},
               {"task_topology_cpu_ids", "One worker on each of these processors, such as 0,1,2",
                .list = &flags->cpu_lists});
  for (size_t i = 0; i < EY_COUNT_OF(worker_flags); i++) {
    flags->worker_values[i] = "";
    EY_ADD_FLAGS(&cli->flags, NULL,
                 {worker_flags[i].flag, worker_flags[i].help, .text = &flags->worker_values[i]});
  }
}

ey_cli_devices_t *ey_cli_devices_declare(ey_cli_t *cli) {
  ey_status_free(ey_driver_register(&ey_null_driver));
  ey_cli_devices_t *devices = EY_NEW(cli->arena, ey_cli_devices_t);
  flags_t *flags = devices->flags = EY_NEW(cli->arena, flags_t);
  devices->default_uri = "local-task";
  EY_ADD_FLAGS(
      &cli->flags, "Devices",
      {"device", "driver[://path][?key=value&...]; local-task if none", .list = &flags->uris},
      {"device_allocator", "Wraps each device's allocator: debug, caching or caching:POOLS",
       .list = &flags->allocators},
      {"device_lead_allocator", "The device that allocates the inputs", .integer = &flags->lead},
      {"print_statistics", "Prints each device's use of memory at the end",
       .boolean = &flags->prints_statistics},
      {"list_drivers", "Lists the drivers", .apply = list_drivers, .may_be_bare = true},
      {"list_devices", "Lists the devices of all drivers, or of one", .apply = list_devices,
       .may_be_bare = true},
      {"dump_devices", "Describes those devices", .apply = dump_devices, .may_be_bare = true});
  declare_worker_flags(cli, flags);
  EY_ADD_FLAGS(
      &cli->flags, "Parameters",
      {"parameters", "[scope=]file: .irpa, .safetensors, a safetensors .index.json, or .gguf",
       .list = &flags->parameter_files},
      {"parameter_mode",
       "file and preload read the files into memory; mmap shares them between processes",
       .choice = &flags->parameter_mode, .choices = "file|preload|mmap"});
  return devices;
}

// The flags go before the URI's own options, so that those win.
static const char *add_worker_options(ey_cli_t *cli, const flags_t *flags, const char *uri,
                                      int *task_device_count) {
  size_t name_length = strcspn(uri, ":?"), head_length = strcspn(uri, "?");
  if (strcmp(ey_arena_string(cli->arena, uri, name_length), "local-task") != 0) return uri;
  ey_text_t options = {cli->arena};
  for (size_t i = 0; i < EY_COUNT_OF(worker_flags); i++) {
    if (!*flags->worker_values[i]) continue;
    ey_text_printf(&options, "&%s=%s", worker_flags[i].option, flags->worker_values[i]);
  }
  if (flags->cpu_lists.count)
    ey_text_printf(&options, "&cpus=%s",
                   flags->cpu_lists.items[(*task_device_count)++ % flags->cpu_lists.count]);
  if (options.length == 0) return uri;
  if (uri[head_length]) ey_text_printf(&options, "&%s", uri + head_length + 1);
  return ey_arena_format(cli->arena, "%.*s?%s", (int)head_length, uri, options.data + 1);
}

static void close_devices(void *resource) {
  ey_cli_devices_t *devices = resource;
  for (int i = 0; i < devices->count; i++) {
    if (devices->lead && devices->flags->prints_statistics) print_statistics(devices->items[i]);
    ey_device_release(devices->items[i]);
  }
}

static void open_device(ey_cli_t *cli, ey_cli_devices_t *devices, const char *uri) {
  ey_device_t **device = &devices->items[devices->count];
  ey_cli_check(cli, ey_device_create(uri, cli->arena->heap, device));
  devices->count++;
  for (int i = 0; i < devices->flags->allocators.count; i++)
    ey_cli_check(cli, ey_device_add_allocator(*device, devices->flags->allocators.items[i]));
}

static void open_parameters(ey_cli_t *cli, ey_cli_devices_t *devices) {
  enum { MAPPED = 2 };
  const flags_t *flags = devices->flags;
  uint32_t mode = flags->parameter_mode == MAPPED ? EY_PARAMETERS_MAP : 0;
  ey_parameters_t *parameters = ey_parameters_in_arena(cli->arena);
  for (int i = 0; i < flags->parameter_files.count; i++)
    ey_cli_check(cli, ey_parameters_add_flag(parameters, flags->parameter_files.items[i], mode));
  devices->parameters = parameters;
  devices->session_options = (ey_session_options_t){sizeof(ey_session_options_t),
                                                    .parameters = ey_parameters_source(parameters)};
}

void ey_cli_devices_open(ey_cli_t *cli, ey_cli_devices_t *devices) {
  flags_t *flags = devices->flags;
  if (flags->uris.count == 0) EY_PUSH(cli->arena, flags->uris, devices->default_uri);
  if (flags->lead < 0 || flags->lead >= flags->uris.count)
    ey_cli_fail(cli, EY_OUT_OF_RANGE,
                "--device_lead_allocator is %" PRId64 ", but the last device is %d", flags->lead,
                flags->uris.count - 1);
  open_parameters(cli, devices);
  devices->items = EY_NEW_ARRAY(cli->arena, ey_device_t *, flags->uris.count);
  ey_arena_defer(cli->arena, close_devices, devices);
  for (int i = 0, task_device_count = 0; i < flags->uris.count; i++) {
    const char *uri = add_worker_options(cli, flags, flags->uris.items[i], &task_device_count);
    open_device(cli, devices, uri);
  }
  devices->lead = devices->items[flags->lead];
  devices->session_options.other_devices = devices->items + 1;
  devices->session_options.other_device_count = (size_t)devices->count - 1;
}
