// The conformance suite's kernels for CUDA, as PTX so that building them needs no toolkit.
#include <stdlib.h>

#include "format/cuda_executable.h"
#include "support.h"

#define ELEMENT_ADDRESS(parameter) \
  "ld.param.u64 at, [" parameter "]; mad.wide.u32 at, workgroup, 4, at;\n"
#define BEGIN \
  "{ .reg .b64 at; .reg .b32 workgroup, x, y; .reg .pred p; mov.u32 workgroup, %ctaid.x;\n"

// clang-format off
#define SOURCE                                                                              \
  ".version 7.0\n.target sm_50\n.address_size 64\n"                                         \
  ".entry ey_kernel_0(.param .u64 input, .param .u64 output, .param .u64 size)" BEGIN       \
  ELEMENT_ADDRESS("input") "ld.u32 x, [at]; ld.param.u32 y, [size]; add.s32 x, x, y;\n"     \
  ELEMENT_ADDRESS("output") "st.u32 [at], x; ret; }\n"                                      \
  ".entry ey_kernel_1(.param .u64 input, .param .u64 slot, .param .u32 code)" BEGIN         \
  ELEMENT_ADDRESS("input") "ld.u32 x, [at]; setp.ge.s32 p, x, 0; @p ret;\n"                 \
  "ld.param.u64 at, [slot]; ld.u64 at, [at]; ld.param.u32 x, [code]; st.u32 [at], x; ret; }\n"
// clang-format on

typedef struct {
  ey_cuda_header_t header;
  ey_cuda_kernel_t kernels[2];
  ey_cuda_unit_t unit;
  char ptx[sizeof SOURCE];
} executable_t;

ey_executable_info_t cuda_test_kernels(void) {
  static const executable_t executable = {{2, 1},
                                          {{0, 1}, {0, 1, 0, EY_CUDA_MAY_FAULT}},
                                          {0, 0, offsetof(executable_t, ptx), sizeof SOURCE},
                                          SOURCE};
  ey_executable_info_t info = test_kernels();
  info.format = EY_CUDA_FORMAT;
  info.data = &executable;
  info.data_size = sizeof executable;
  info.kernel_count = executable.header.kernel_count;
  return info;
}

// The stand-in for HIP knows these kernels by their text. A real AMD GPU cannot run them.
ey_executable_info_t hip_test_kernels(void) {
  if (!getenv("STAND_IN_PROCESSOR")) skip();
  ey_executable_info_t info = cuda_test_kernels();
  info.format = EY_HIP_FORMAT;
  return info;
}
