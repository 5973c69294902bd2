// Loads hipRTC at run time, and gives it its flags.
#include "base/os/library.h"
#include "compiler/targets/hip/hip.h"
#include "compiler/targets/toolchain/process.h"

// HIP's own header would take 0.4 s to read for each unit, so the prelude stands in for it. Only
// the products that kernel IR marks are fused into sums. -mcumode keeps a workgroup on one of
// RDNA's compute units, as the description assumes. Version 5 loads in any ROCm from 6 on.
#define FIXED_FLAGS                                                                      \
  "--hiprtc-no-builtin-header -std=c++17 -O3 -w -ffp-contract=off -fno-strict-aliasing " \
  "-mcumode -mcode-object-version=5"

// Each compilation looks again, since hipRTC may have been installed or named since the last.
static const ey_rtc_t *load_hiprtc(ey_arena_t *arena) {
  static const char *const files[] = {"libhiprtc.so.7", "libhiprtc.so.6",
                                      "/opt/rocm/lib/libhiprtc.so", NULL};
  ey_rtc_t *hiprtc = EY_NEW(arena, ey_rtc_t);
  ey_library_t library = {"hipRTC", "EYRIE_HIPRTC", files,
                          "hiprtcVersion\0hiprtcCreateProgram\0hiprtcCompileProgram\0"
                          "hiprtcDestroyProgram\0hiprtcGetProgramLogSize\0hiprtcGetProgramLog\0"
                          "hiprtcGetCodeSize\0hiprtcGetCode\0",
                          hiprtc};
  ey_status_free(ey_library_load(&library));
  if (!*library.failure) return hiprtc;
  ey_arena_fail(arena, EY_NOT_FOUND, "the target 'hip' needs hipRTC, from ROCm 6.3 or later: %s",
                library.failure);
}

ey_cuda_code_t *ey_compile_hip(const ey_options_t *options, const char *processor,
                               const ey_text_t *units, int count) {
  ey_arena_t *arena = options->arena;
  ey_strings_t flags = {0};
  ey_add_words(arena, &flags, ey_arena_format(arena, FIXED_FLAGS " --offload-arch=%s", processor));
  return ey_run_rtc(options, load_hiprtc(arena), "hipRTC", flags, units, count);
}
