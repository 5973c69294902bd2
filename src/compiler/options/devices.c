#include "compiler/options/devices.h"

#include <stdlib.h>

#include "base/text.h"
#include "format/module_reader.h"

static void add_once(ey_arena_t *arena, ey_strings_t *targets, const char *name) {
  static const char *const synonyms[][2] = {
      {"llvm-cpu", "cpu"}, {"vmvx-inline", "vmvx"},    {"rocm", "hip"},
      {"amdgpu", "hip"},   {"vulkan-spirv", "vulkan"}, {"webgpu-spirv", "webgpu"}};
  for (size_t i = 0; i < EY_COUNT_OF(synonyms); i++)
    if (!strcmp(name, synonyms[i][0])) name = synonyms[i][1];
  if (ey_position_of(*targets, name) < 0) EY_PUSH(arena, *targets, name);
}

static int parse_ordinal(ey_options_t *options, const char *bracket) {
  char *end;
  long ordinal = strtol(bracket + 1, &end, 10);
  if (end != bracket + 1 && !strcmp(end, "]") && ordinal >= 0 && ordinal < INT16_MAX)
    return (int)ordinal;
  ey_arena_fail(options->arena, EY_INVALID_ARGUMENT,
                "a device's ordinal is written as in cuda[1], but got '%s'", bracket);
}

static ey_named_device_t parse(ey_options_t *options, const char *value, const char *default_name) {
  ey_arena_t *arena = options->arena;
  const char *equals = strchr(value, '=');
  ey_named_device_t device = {
      equals ? ey_arena_string(arena, value, (size_t)(equals - value)) : default_name, {0}, -1};
  options->names_devices |= equals != NULL;
  ey_strings_t kinds = ey_split(arena, equals ? equals + 1 : value, ',');
  for (int i = 0; i < kinds.count; i++) {
    const char *bracket = strchr(kinds.items[i], '[');
    const char *kind = ey_arena_string(arena, kinds.items[i], strcspn(kinds.items[i], "["));
    if (bracket) device.ordinal = parse_ordinal(options, bracket);
    add_once(arena, &device.targets, kind);
    add_once(arena, &options->targets, kind);
  }
  return device;
}

void ey_apply_target(void *context, const char *value) {
  ey_options_t *options = context;
  EY_PUSH(options->arena, options->devices, parse(options, value, value));
}

void ey_apply_target_device(void *context, const char *value) {
  ey_options_t *options = context;
  const char *name = ey_arena_format(options->arena, "__device_%d", options->devices.count);
  EY_PUSH(options->arena, options->devices, parse(options, value, name));
}

void ey_apply_local_targets(void *context, const char *value) {
  ey_options_t *options = context;
  ey_strings_t targets = parse(options, value, NULL).targets;
  for (int i = 0; i < targets.count; i++)
    add_once(options->arena, &options->local_targets, targets.items[i]);
}

static ey_strings_t replace_local(ey_arena_t *arena, ey_strings_t named, ey_strings_t local) {
  ey_strings_t targets = {0};
  for (int i = 0; i < named.count; i++) {
    bool is_local = !strcmp(named.items[i], "local");
    if (!is_local) add_once(arena, &targets, named.items[i]);
    for (int j = 0; is_local && j < local.count; j++) add_once(arena, &targets, local.items[j]);
  }
  return targets;
}

static void put_default_first(ey_options_t *options) {
  int position = ey_find_device(options, options->default_device);
  if (position < 0)
    ey_arena_fail(options->arena, EY_INVALID_ARGUMENT, "--iree-hal-default-device: %s",
                  ey_device_advice(options, options->default_device));
  ey_named_device_t *devices = options->devices.items, chosen = devices[position];
  memmove(devices + 1, devices, (size_t)position * sizeof *devices);
  devices[0] = chosen;
}

// IREE's `local` device runs whichever CPU back ends are named, and native code if none is.
void ey_resolve_devices(ey_options_t *options) {
  ey_arena_t *arena = options->arena;
  ey_strings_t native = {0}, named = options->targets;
  EY_PUSH(arena, native, "cpu");
  bool has_local_code = ey_position_of(named, "cpu") >= 0 || ey_position_of(named, "vmvx") >= 0;
  options->targets = named.count
                         ? replace_local(arena, named, has_local_code ? (ey_strings_t){0} : native)
                         : native;
  for (int i = 0; i < options->devices.count; i++)
    options->devices.items[i].targets =
        replace_local(arena, options->devices.items[i].targets,
                      options->local_targets.count ? options->local_targets : native);
  if (options->devices.count > EY_MAX_DEVICES)
    ey_arena_fail(arena, EY_OUT_OF_RANGE, "a module has at most %d devices", EY_MAX_DEVICES);
  if (options->default_device) put_default_first(options);
}

int ey_find_device(const ey_options_t *options, const char *name) {
  for (int i = 0; i < options->devices.count; i++)
    if (!strcmp(options->devices.items[i].name, name)) return i;
  return -1;
}

const char *ey_device_advice(const ey_options_t *options, const char *missing) {
  ey_text_t text = {options->arena};
  ey_text_printf(&text, "there is no device '%s'", missing);
  for (int i = 0; i < options->devices.count; i++)
    ey_text_printf(&text, "%s'%s'", i ? ", " : ", only ", options->devices.items[i].name);
  ey_text_printf(&text, "; name one with a flag such as --target=%s=cpu", missing);
  return text.data;
}
