// What the processor that we are running on can do.
#pragma once

#include <stdbool.h>

// The architecture that this build is for, and the format of its native executables.
#if defined(__x86_64__)
#define EY_HOST_ARCHITECTURE "x86_64"
#elif defined(__aarch64__)
#define EY_HOST_ARCHITECTURE "aarch64"
#elif defined(__riscv) && __riscv_xlen == 64
#define EY_HOST_ARCHITECTURE "riscv64"
#else
#define EY_HOST_ARCHITECTURE "unknown"
#endif
#if defined(_WIN32)
#define EY_HOST_SYSTEM "-windows"
#elif defined(__APPLE__)
#define EY_HOST_SYSTEM "-macos"
#else
#define EY_HOST_SYSTEM ""
#endif
#define EY_HOST_ELF_FORMAT "elf-" EY_HOST_ARCHITECTURE EY_HOST_SYSTEM

// Whether both the processor and the operating system support a feature. Names are LLVM's, with no
// plus sign: "avx2", "avx512vnni", "dotprod", "v". An unknown name gives false. Asking about an AMX
// feature also requests the kernel's permission to use it. Thread-safe.
bool ey_cpu_has_feature(const char *name);
