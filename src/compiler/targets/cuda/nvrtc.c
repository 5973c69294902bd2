// Loads NVRTC at run time, and gives it its flags.
#include <stdlib.h>
#include <string.h>

#include "base/os/library.h"
#include "compiler/targets/cuda/cuda.h"
#include "compiler/targets/toolchain/process.h"
#include "compiler/targets/toolchain/wheels.h"

typedef struct {
  ey_rtc_t rtc;
  int (*count_architectures)(int *count);
  int (*list_architectures)(int *ascending);
} nvrtc_t;

// As on a CPU, only the products that kernel IR marks are fused into sums.
#define FIXED_FLAGS "--std=c++17 --fmad=false -w"

// Each compilation looks again, since NVRTC may have been installed or named since the last.
static const nvrtc_t *load_nvrtc(const ey_options_t *options) {
  ey_arena_t *arena = options->arena;
  // A wheel's comes first, since it was installed for this environment.
  const char *const known[] = {ey_find_in_wheels(options, "nvidia/*/lib/libnvrtc.so.1[2-9]"),
                               "libnvrtc.so.13",
                               "libnvrtc.so.12",
                               "libnvrtc.so",
                               "/usr/local/cuda/lib64/libnvrtc.so",
                               NULL};
  const char *const *files = known[0] ? known : known + 1;
  nvrtc_t *nvrtc = EY_NEW(arena, nvrtc_t);
  ey_library_t library = {"NVRTC", "EYRIE_NVRTC", files,
                          "nvrtcVersion\0nvrtcCreateProgram\0nvrtcCompileProgram\0"
                          "nvrtcDestroyProgram\0nvrtcGetProgramLogSize\0nvrtcGetProgramLog\0"
                          "nvrtcGetCUBINSize\0nvrtcGetCUBIN\0nvrtcGetPTXSize\0nvrtcGetPTX\0"
                          "nvrtcGetNumSupportedArchs\0nvrtcGetSupportedArchs\0",
                          nvrtc};
  ey_status_free(ey_library_load(&library));
  if (!*library.failure) return nvrtc;
  ey_arena_fail(
      arena, EY_NOT_FOUND,
      "the target 'cuda' needs NVRTC 12 or later, which `pip install 'eyrie-ml[cuda]'` brings: %s",
      library.failure);
}

static void require_architecture(ey_arena_t *arena, const nvrtc_t *nvrtc, const char *name) {
  int count = 0, major = 0, minor = 0;
  nvrtc->count_architectures(&count);
  int *known = EY_NEW_ARRAY(arena, int, count + 1);
  nvrtc->list_architectures(known);
  for (int i = 0; i < count; i++)
    if (known[i] == strtol(name + strlen("sm_"), NULL, 10)) return;
  nvrtc->rtc.version(&major, &minor);
  ey_text_t list = {arena};
  for (int i = 0; i < count; i++) ey_text_printf(&list, "%ssm_%d", i ? ", " : "", known[i]);
  ey_arena_fail(arena, EY_UNIMPLEMENTED, "NVRTC %d.%d cannot compile for %s; it knows %s", major,
                minor, name, ey_text_string(&list));
}

static ey_strings_t flags_for(ey_arena_t *arena, const nvrtc_t *nvrtc, const char *architecture) {
  ey_strings_t flags = {0};
  ey_add_words(arena, &flags, FIXED_FLAGS);
  EY_PUSH(arena, flags, ey_arena_format(arena, "--gpu-architecture=%s", architecture));
  // From 12.9 on, NVRTC would start the CUDA driver, only to keep a second cache there.
  int major = 0, minor = 0;
  nvrtc->rtc.version(&major, &minor);
  if (major * 100 + minor >= 1209) EY_PUSH(arena, flags, "--no-cache");
  return flags;
}

ey_cuda_code_t *ey_compile_cuda(const ey_options_t *options, const char *architecture,
                                const ey_text_t *units, int count) {
  ey_arena_t *arena = options->arena;
  const nvrtc_t *nvrtc = load_nvrtc(options);
  require_architecture(arena, nvrtc, architecture);
  return ey_run_rtc(options, &nvrtc->rtc, "NVRTC", flags_for(arena, nvrtc, architecture), units,
                    count);
}
