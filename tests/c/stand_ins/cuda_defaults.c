// Every CUDA function that cuda.c does not define does nothing, and succeeds.
#include "runtime/drivers/cuda/library.h"

#define DEFINE(name, suffix, parameters)               \
  int default_##name(void) __asm__("cu" #name suffix); \
  __attribute__((weak)) int default_##name(void) { return 0; }
EY_CUDA_FUNCTIONS(DEFINE)
