// Cooperative matrices are opaque: only the driver knows which lane holds which element. That is
// enough for tiled matmuls. Streaming matmuls and attention need the layouts too, so a last level
// assumes NVIDIA's, which the driver tests before it runs any such code.
#include "compiler/targets/vulkan/description.h"

#include "compiler/targets/targets.h"
#include "format/vulkan_executable.h"

// clang-format off
// A tile is all that a workgroup has on its way from memory, so small blocks take much of K at a
// time. A block of 128 by 128 is no faster than the first, even where it fits.
static const ey_tile_shape_t tiles[] = {
    {96, 128, 128, 128}, {64, 128, 256, 128}, {64, 64, 128, 128}, {32, 64, 128, 256},
    {32, 32, 256, 512}, {16, 32, 256, 512}, {16, 16, 256, 1024}, {16, 16, 128, 512}, {0}};

static const ey_matrix_unit_t units[] = {
    // prelude/vulkan_matrices.glsl divides a tile among the subgroups, once the driver gives the shape.
    {EY_UNIT_OPAQUE, EY_F16, EY_F32, .pads_lines = true, .tiles = tiles, .multiply_adds = 2000},
    {EY_UNIT_SUBGROUP, EY_F16, EY_F32, EY_MMA_LAYOUTS(2), .has_ldmatrix = true, .pads_lines = true}};
// clang-format on

ey_gpu_t ey_describe_vulkan(ey_vulkan_level_t level) {
  ey_gpu_t gpu = ey_portable_gpu;
  gpu.matrix_units = units;
  gpu.matrix_unit_count = (int)level;
  if (level < EY_VULKAN_FRAGMENTS) return gpu;
  gpu.compute_units = 128;
  gpu.max_threads = EY_VULKAN_FRAGMENT_THREADS;
  gpu.subgroup_size = EY_VULKAN_FRAGMENT_LANES;
  gpu.shared_bytes = EY_VULKAN_FRAGMENT_SHARED_BYTES;
  return gpu;
}
