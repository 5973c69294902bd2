// What a target triple says: the architecture and the operating system.
#pragma once

#include <string.h>

#include "compiler/options/options.h"

// Kernels are ELF objects with Linux's calling convention everywhere, since Eyrie's own loader runs
// them. A system adds only its rules for the stack and the registers.
typedef struct {
  const char *format_suffix;  // as in EY_HOST_ELF_FORMAT
  const char *flags;          // for the C compiler, by spaces
} ey_cpu_system_t;

// With no triple, these are this machine's. A system that cannot run kernels is refused.
const char *ey_select_cpu_architecture(const ey_options_t *options);
const ey_cpu_system_t *ey_select_cpu_system(const ey_options_t *options);

// WebAssembly is the exception: its kernels are a module of their own kind, on any system.
static inline bool ey_is_wasm(const char *architecture) { return !strcmp(architecture, "wasm32"); }
