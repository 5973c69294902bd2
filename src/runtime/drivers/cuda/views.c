// Builds the tensor maps through which a Hopper kernel's TMA copies tiles of a matrix.
#include "runtime/drivers/cuda/device.h"

#define LINE_BYTES 128
#define START_BYTES 16

// The values that cuda.h gives its enumerators.
enum { SWIZZLE_128_BYTES = 3, FETCH_256_BYTES = 3 };

// A size that the dispatch lacks comes back negative.
static int64_t resolve(int64_t size, const uint64_t *sizes, size_t count) {
  return size < 0 && (uint64_t)(-1 - size) < count ? (int64_t)sizes[-1 - size] : size;
}

ey_status_t ey_cuda_map_view(const ey_cuda_device_t *device, const ey_cuda_view_t *view,
                             uint64_t address, uint64_t byte_count, const uint64_t *sizes,
                             size_t size_count, ey_cuda_tensor_map_t *map) {
  int64_t length = resolve(view->length, sizes, size_count);
  int64_t lines = resolve(view->lines, sizes, size_count);
  int64_t pitch = resolve(view->pitch, sizes, size_count);
  *map = (ey_cuda_tensor_map_t){{0}};
  if (!length || !lines || !byte_count) return NULL;  // no tile is ever copied from it
  uint64_t extents[] = {(uint64_t)length, (uint64_t)lines, (byte_count - 1) / START_BYTES + 1};
  if ((extents[0] | extents[1] | extents[2]) > INT32_MAX)
    return ey_status_make(
        EY_OUT_OF_RANGE,
        "Hopper code cannot multiply a tensor of 32 GiB or more; compile for sm_80");
  uint64_t strides[] = {(uint64_t)pitch * view->element_bytes, START_BYTES};
  uint32_t tile[] = {LINE_BYTES / view->element_bytes, view->tile_lines, 1}, steps[] = {1, 1, 1};
  int type = view->element_bytes / 2;  // u8, u16 and u32 are 0, 1 and 2
  return EY_CUDA(device, TensorMapEncodeTiled, map, type, 3, address, extents, strides, tile, steps,
                 0, SWIZZLE_128_BYTES, FETCH_256_BYTES, 0);
}
