// Builds generated C into a shared object with the system's compiler.
#pragma once

#include "compiler/options/options.h"

// Uses EYRIE_CC if it is set. Otherwise it uses cc, gcc or clang; or for another architecture,
// clang with lld, or that architecture's gcc.
ey_text_t ey_compile_c(const ey_options_t *options, const char *architecture,
                       const char *processor_flags, int lanes, const ey_text_t *kernels, int count);
