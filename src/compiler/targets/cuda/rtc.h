// Builds kernels with a run-time compiler: NVRTC, or hipRTC, which has the same interface.
#pragma once

#include "compiler/options/options.h"

typedef struct ey_rtc_program *ey_rtc_program_t;

typedef struct {
  int (*get_size)(ey_rtc_program_t program, size_t *size);
  int (*get)(ey_rtc_program_t program, char *bytes);
} ey_rtc_output_t;

typedef struct {
  int (*version)(int *major, int *minor);
  int (*create)(ey_rtc_program_t *program, const char *source, const char *name, int header_count,
                const char *const *headers, const char *const *header_names);
  int (*compile)(ey_rtc_program_t program, int flag_count, const char *const *flags);
  int (*destroy)(ey_rtc_program_t *program);
  ey_rtc_output_t log, cubin;
  ey_rtc_output_t ptx;  // zeros for hipRTC
} ey_rtc_t;

// For HIP, the cubin is an AMD code object, and the PTX is empty.
typedef struct {
  ey_text_t cubin, ptx;
} ey_cuda_code_t;

// Compiles each unit on a thread of its own. Results are cached under a hash of the source, the
// flags and the compiler's version. `title` names the compiler in errors.
ey_cuda_code_t *ey_run_rtc(const ey_options_t *options, const ey_rtc_t *rtc, const char *title,
                           ey_strings_t flags, const ey_text_t *units, int count);
