// The first two kernels of kernels.c, for Vulkan. KERNEL chooses one.
#version 460
#extension GL_GOOGLE_include_directive : require
#define EY_SHARED_CHUNKS 0
#define EY_STATE_BYTES 0
#define EY_ROWS 0
#define EY_HAS_F16 0
#include "vulkan.glsl"

layout(local_size_x = 1) in;

void main() {
  uvec3 at = gl_WorkGroupID, counts = gl_NumWorkGroups;
  u64 offset = 4ul * (first_workgroup + at.x + counts.x * (at.y + counts.y * at.z));
  int value = int(ey_get32(arguments.words[2] + offset));
#if KERNEL == 0
  ey_put32(arguments.words[3] + offset, uint(value + int(arguments.words[4])));
#else
  if (value < 0) ey_fault(0u);
#endif
}
