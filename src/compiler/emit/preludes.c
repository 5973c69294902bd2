#include "compiler/emit/preludes.h"

#define EMBED(name, file)                                                                          \
  __asm__(".pushsection .rodata\n.globl " #name "\n.hidden " #name "\n" #name ":\n.incbin \"" file \
          "\"\n.byte 0\n.popsection")

EMBED(ey_prelude_scalar, "scalar.h");
EMBED(ey_prelude_vulkan, "vulkan.glsl");
EMBED(ey_prelude_vulkan_scalar, "vulkan_scalar.glsl");
EMBED(ey_prelude_vulkan_resumable, "vulkan_resumable.glsl");
EMBED(ey_prelude_vulkan_matrices, "vulkan_matrices.glsl");
EMBED(ey_prelude_vulkan_f64, "vulkan_f64.glsl");
EMBED(ey_prelude_cpu, "cpu.h");
EMBED(ey_prelude_cpu_math, "cpu_math.h");
EMBED(ey_prelude_cuda, "cuda.cuh");
EMBED(ey_prelude_static_memory, "static_memory.h");
EMBED(ey_prelude_static_machine, "static_machine.h");
EMBED(ey_prelude_bytecode, "../../../format/bytecode.h");
