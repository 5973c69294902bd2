// How the runtime calls a native CPU kernel.
//
// The executable is a shared object that needs no other library and has no imports, constructors
// or thread-local data. It exports kernel N of its variant as `ey_kernel_N`.
#pragma once

#include <stdint.h>

// WebAssembly has no ELF. There it is a shared library in the tool conventions' sense, with a
// `dylink.0` section, and N has leading zeros.
#define EY_WASM_FORMAT "wasm32"

// The libm functions that kernels may call, in table order. New ones go at the end of a list.
// clang-format off
#define EY_UNARY_MATH(X)                                                                        \
  X(exp) X(expm1) X(log) X(log1p) X(tanh) X(erf) X(sin) X(cos) X(tan) X(asin) X(acos) X(atan)   \
  X(sinh) X(cosh) X(asinh) X(acosh) X(atanh) X(cbrt) X(erfc) X(tgamma)
// clang-format on
#define EY_BINARY_MATH(X) X(pow) X(atan2) X(fmod)

// Kernels have Linux's calling convention on every system, and so has whatever they call.
#if defined(_WIN32) && defined(__x86_64__)
#define EY_KERNEL_ABI __attribute__((sysv_abi))
#else
#define EY_KERNEL_ABI
#endif

// What all the workgroups of one dispatch share.
typedef struct ey_kernel_call {
  void *const *bindings;    // each aligned to its element size at least
  const uint64_t *lengths;  // of the bindings, in bytes
  const int64_t *sizes;     // in the HAL, each is two 32-bit constants, low word first
  double(EY_KERNEL_ABI *const *unary_math)(double);
  double(EY_KERNEL_ABI *const *binary_math)(double, double);
  // If not NULL, a kernel that may run for long asks this now and then, and reports a fault at once
  // if the answer is nonzero.
  int(EY_KERNEL_ABI *is_cancelled)(void *context);
  void *context;
} ey_kernel_call_t;

// Runs one workgroup, and returns nonzero to report a fault. `scratch` is the worker's own memory,
// 64-byte aligned, with undefined contents. The floating-point mode is round-to-nearest, with
// subnormals kept and exceptions masked.
typedef int(EY_KERNEL_ABI *ey_kernel_function_t)(const ey_kernel_call_t *call, uint64_t workgroup,
                                                 void *scratch);
