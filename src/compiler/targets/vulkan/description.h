// The devices that the variants of the target `vulkan` are scheduled for.
#pragma once

#include "compiler/schedule/gpu/gpu.h"

// Each but the first is named for its feature in format/vulkan_executable.h.
typedef enum { EY_VULKAN_PORTABLE, EY_VULKAN_MATRICES, EY_VULKAN_FRAGMENTS } ey_vulkan_level_t;

ey_gpu_t ey_describe_vulkan(ey_vulkan_level_t level);
