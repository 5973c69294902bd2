#include "tools/devices.h"

struct ey_device_flags {
  ey_strings_t uris;
  int64_t group_count;
};

ey_cli_devices_t *ey_cli_devices_declare(ey_cli_t *cli) {
  ey_cli_devices_t *devices = EY_NEW(cli->arena, ey_cli_devices_t);
  devices->flags = EY_NEW(cli->arena, struct ey_device_flags);
  ey_flag_heading(cli, "Devices");
  ey_flag_list(cli, "device", &devices->flags->uris, "A device's URI; local-task by default.");
  ey_flag_int(cli, "task_topology_group_count", &devices->flags->group_count, "Worker threads.");
  return devices;
}

static void release_devices(void *resource) {
  ey_cli_devices_t *devices = resource;
  for (int i = 0; i < devices->count; i++) ey_device_release(devices->items[i]);
}

void ey_cli_devices_open(ey_cli_t *cli, ey_cli_devices_t *devices) {
  ey_strings_t uris = devices->flags->uris;
  if (!uris.count)
    EY_PUSH(cli->arena, uris,
            ey_arena_format(cli->arena, "local-task?workers=%lld",
                            (long long)devices->flags->group_count));
  devices->items = EY_NEW_ARRAY(cli->arena, ey_device_t *, uris.count);
  devices->session_options.size = sizeof devices->session_options;
  ey_arena_defer(cli->arena, release_devices, devices);
  for (; devices->count < uris.count; devices->count++)
    ey_cli_check(cli, ey_device_create(uris.items[devices->count], EY_SYSTEM_HEAP,
                                       &devices->items[devices->count]));
}
