// Kernels are printed as CUDA. What makes them HIP is the prelude.
#include "compiler/print/c_scalar.h"
#include "compiler/targets/hip/hip.h"
#include "format/kernel_abi.h"

EY_EMBED(ey_prelude_hip, "targets/hip/prelude/hip.cuh");

#define APPLY(name) " X(" #name ")"
// clang-format off
static const char definitions[] =
    "#define EY_INLINE static __attribute__((device, always_inline))\n"
    "#define EY_UNARY_MATH(X)" EY_UNARY_MATH(APPLY) "\n"
    "#define EY_BINARY_MATH(X)" EY_BINARY_MATH(APPLY) "\n";
// clang-format on

void ey_print_hip_prelude(ey_text_t *unit) {
  ey_text_printf(unit, "%s%s%s", definitions, ey_prelude_scalar, ey_prelude_hip);
}
