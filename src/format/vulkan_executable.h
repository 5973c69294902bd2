// The executable of a "vulkan" variant: a 64-bit count of kernels, their records, and their SPIR-V.
//
// Each kernel is a module of its own with the entry `main`, and its workgroups lie along x. It
// takes ey_vulkan_push_t. The arguments are 64-bit words: the address of a u32 for faults, the code
// that a fault stores there unless another already has, an address for each binding, and then the
// sizes.
#ifndef EY_FORMAT_VULKAN_EXECUTABLE_H
#define EY_FORMAT_VULKAN_EXECUTABLE_H

#include <stdint.h>

// The variant's one possible feature is "f64".
#define EY_VULKAN_FORMAT "vulkan"
#define EY_VULKAN_FIRST_BINDING 2
// Added to the code of a fault that means that the device ended a loop early.
#define EY_VULKAN_LOOP_CUT_SHORT 0x80000000u

typedef struct {
  uint64_t offset, size;  // from the start of the executable; multiples of 4
  uint32_t threads, shared_bytes;
} ey_vulkan_kernel_t;

typedef struct {
  uint64_t arguments;        // their address
  uint32_t first_workgroup;  // a device may take only 65,535 at a time
  uint32_t reserved;
} ey_vulkan_push_t;

#endif  // EY_FORMAT_VULKAN_EXECUTABLE_H
