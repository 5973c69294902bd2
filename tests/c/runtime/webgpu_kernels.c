// The first two kernels of programs/kernels.c, as a WebGPU executable.
#include "format/webgpu_executable.h"
#include "support.h"

// The numbers are those of the arguments' words.
#define SHADER(body)                                                             \
  "@compute @workgroup_size(1) fn main(@builtin(workgroup_id) group: vec3u) {\n" \
  "  ey_mention_windows();\n"                                                    \
  "  let at = group.y * ey_arguments[1][0] + group.x;\n"                         \
  "  if (at < ey_arguments[0][3]) { " body                                       \
  " }\n"                                                                         \
  "}\n"

static void add_kernel(ey_text_t *bytes, ey_webgpu_kernel_t kernel, const uint8_t *accesses,
                       const char *source) {
  kernel.source_size = (uint32_t)strlen(source);
  kernel.safe_size = INT64_MAX;
  size_t end = bytes->length + ey_webgpu_kernel_bytes(&kernel);
  ey_text_append(bytes, &kernel, sizeof kernel);
  ey_text_append(bytes, accesses, kernel.binding_count);
  ey_text_append(bytes, source, kernel.source_size);
  ey_text_append(bytes, &(uint64_t){0}, end - bytes->length);
}

void use_webgpu_kernels(fixture_t *fixture, ey_executable_info_t *info) {
  ey_text_t bytes = {&fixture->arena};
  add_kernel(&bytes, (ey_webgpu_kernel_t){.binding_count = 2, .constant_count = 2},
             (uint8_t[]){EY_WEBGPU_GET1, EY_WEBGPU_PUT1},
             SHADER("ey_put1_1(at, ey_get1_0(at) + ey_arguments[1][2]);"));
  add_kernel(
      &bytes, (ey_webgpu_kernel_t){.binding_count = 1, .flags = EY_WEBGPU_MAY_FAULT},
      (uint8_t[]){EY_WEBGPU_GET1},
      SHADER("if (i32(ey_get1_0(at)) < 0) { atomicStore(&ey_status[0], ey_arguments[0][1]); }"));
  info->format = EY_WEBGPU_FORMAT;
  info->data = bytes.data;
  info->data_size = bytes.length;
  info->kernel_count = 2;
}
