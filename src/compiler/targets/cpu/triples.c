#include "compiler/targets/cpu/triples.h"

#include <string.h>

#include "base/os/cpu_features.h"
#include "base/text.h"

static const ey_cpu_system_t linux_or_bare_metal = {"", ""};
// Windows may write below the stack pointer, and grows a stack only one touched page at a time.
static const ey_cpu_system_t windows = {"-windows", "-mno-red-zone -fstack-clash-protection"};
// Apple wants a frame record in x29 at all times. It also reserves x18, as every Arm level does.
static const ey_cpu_system_t macos = {"-macos",
                                      "-fno-omit-frame-pointer -mno-omit-leaf-frame-pointer"};

const char *ey_select_cpu_architecture(const ey_options_t *options) {
  const char *triple = options->triple;
  if (!triple) return EY_HOST_ARCHITECTURE;
  if (ey_starts_with(triple, "arm64-")) return "aarch64";
  return ey_arena_string(options->arena, triple, strcspn(triple, "-"));
}

static bool names_no_system(ey_arena_t *arena, const char *triple) {
  ey_strings_t parts = ey_split(arena, triple, '-');
  for (int i = 1; i < parts.count; i++)
    if (*parts.items[i] &&
        !strstr(" unknown none pc elf eabi ", ey_arena_format(arena, " %s ", parts.items[i])))
      return false;
  return true;
}

static const ey_cpu_system_t *find_system(const ey_options_t *options) {
  const char *triple = options->triple ? options->triple : EY_HOST_ARCHITECTURE EY_HOST_SYSTEM;
  const char *architecture = ey_select_cpu_architecture(options);
  if (strstr(triple, "x32") || strstr(triple, "ilp32")) return NULL;  // pointers of 32 bits
  if (strstr(triple, "-windows") || strstr(triple, "-mingw32"))
    return strcmp(architecture, "x86_64") ? NULL : &windows;
  if (strstr(triple, "-macos") || strstr(triple, "-darwin"))
    return strcmp(architecture, "aarch64") ? NULL : &macos;
  bool is_plain = strstr(triple, "-linux") || names_no_system(options->arena, triple) ||
                  ey_is_wasm(architecture);
  return is_plain ? &linux_or_bare_metal : NULL;
}

const ey_cpu_system_t *ey_select_cpu_system(const ey_options_t *options) {
  const ey_cpu_system_t *system = find_system(options);
  if (system) return system;
  ey_arena_fail(options->arena, EY_UNIMPLEMENTED,
                "there is no native code for '%s': Eyrie builds for 64-bit Linux, Android and bare "
                "metal, for Windows on x86-64, for macOS on arm64, and for wasm32",
                options->triple ? options->triple : EY_HOST_ARCHITECTURE EY_HOST_SYSTEM);
}
