// The CUDA driver's functions that Eyrie calls, found at run time so that no toolkit is needed.
// hip.c fills a second such table from HIP, whose functions are mostly the same under other names.
#pragma once

#include "base/status.h"

typedef struct ey_cuda_object *ey_cuda_handle_t;

typedef struct {
  int kind;
  uint64_t value[8];
} ey_cuda_launch_attribute_t;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  ey_cuda_handle_t stream;
  const ey_cuda_launch_attribute_t *attributes;
  unsigned attribute_count;
} ey_cuda_launch_t;

typedef struct {
  int allocation_type, handle_types, location_type, ordinal;
  uint64_t unused[9];
} ey_cuda_pool_properties_t;

typedef struct {
  _Alignas(128) uint64_t opaque[16];
} ey_cuda_tensor_map_t;

// The values that cuda.h gives its enumerators.
enum {
  EY_CUDA_NON_BLOCKING_STREAM = 1,
  EY_CUDA_UNTIMED_EVENT = 2,
  EY_CUDA_MAPPED_PORTABLE_MEMORY = 3,
  EY_CUDA_PINNED_ALLOCATION = 1,
  EY_CUDA_DEVICE_LOCATION = 1,
  EY_CUDA_POOL_RELEASE_THRESHOLD = 4,
  EY_CUDA_RELAXED_CAPTURE = 2,
  EY_CUDA_LAUNCH_OVERLAPS = 6,
  EY_CUDA_FUNCTION_SHARED_LIMIT = 8,
  EY_CUDA_DEVICE_SM_COUNT = 16,
  EY_CUDA_DEVICE_MAJOR = 75,
  EY_CUDA_DEVICE_MINOR = 76,
  EY_CUDA_DEVICE_HAS_POOLS = 115,
};

// name, the suffix of its symbol, parameters
// clang-format off
#define EY_CUDA_FUNCTIONS(X)                                                                      \
  X(Init, "", (unsigned))                                                                         \
  X(GetErrorString, "", (int, const char **))                                                     \
  X(DeviceGetCount, "", (int *))                                                                  \
  X(DeviceGet, "", (int *, int))                                                                  \
  X(DeviceGetName, "", (char *, int, int))                                                        \
  X(DeviceGetUuid, "_v2", (uint8_t *, int))                                                       \
  X(DeviceGetAttribute, "", (int *, int, int))                                                    \
  X(DeviceTotalMem, "_v2", (size_t *, int))                                                       \
  X(DevicePrimaryCtxRetain, "", (ey_cuda_handle_t *, int))                                        \
  X(DevicePrimaryCtxRelease, "_v2", (int))                                                        \
  X(CtxPushCurrent, "_v2", (ey_cuda_handle_t))                                                    \
  X(CtxPopCurrent, "_v2", (ey_cuda_handle_t *))                                                   \
  X(StreamCreate, "", (ey_cuda_handle_t *, unsigned))                                             \
  X(StreamDestroy, "_v2", (ey_cuda_handle_t))                                                     \
  X(StreamSynchronize, "", (ey_cuda_handle_t))                                                    \
  X(StreamWaitEvent, "", (ey_cuda_handle_t, ey_cuda_handle_t, unsigned))                          \
  X(StreamWriteValue64, "_v2", (ey_cuda_handle_t, uint64_t, uint64_t, unsigned))                  \
  X(StreamBeginCapture, "_v2", (ey_cuda_handle_t, int))                                           \
  X(StreamEndCapture, "", (ey_cuda_handle_t, ey_cuda_handle_t *))                                 \
  X(GraphInstantiateWithFlags, "", (ey_cuda_handle_t *, ey_cuda_handle_t, uint64_t))              \
  X(GraphLaunch, "", (ey_cuda_handle_t, ey_cuda_handle_t))                                        \
  X(GraphDestroy, "", (ey_cuda_handle_t))                                                         \
  X(GraphExecDestroy, "", (ey_cuda_handle_t))                                                     \
  X(EventCreate, "", (ey_cuda_handle_t *, unsigned))                                              \
  X(EventDestroy, "_v2", (ey_cuda_handle_t))                                                      \
  X(EventRecord, "", (ey_cuda_handle_t, ey_cuda_handle_t))                                        \
  X(EventSynchronize, "", (ey_cuda_handle_t))                                                     \
  X(EventElapsedTime, "", (float *, ey_cuda_handle_t, ey_cuda_handle_t))                          \
  X(MemPoolCreate, "", (ey_cuda_handle_t *, const ey_cuda_pool_properties_t *))                   \
  X(MemPoolSetAttribute, "", (ey_cuda_handle_t, int, const void *))                               \
  X(MemPoolTrimTo, "", (ey_cuda_handle_t, size_t)) \
  X(MemPoolDestroy, "", (ey_cuda_handle_t))                                                       \
  X(MemAllocFromPoolAsync, "", (uint64_t *, size_t, ey_cuda_handle_t, ey_cuda_handle_t))          \
  X(MemFreeAsync, "", (uint64_t, ey_cuda_handle_t))                                               \
  X(MemAlloc, "_v2", (uint64_t *, size_t))                                                        \
  X(MemFree, "_v2", (uint64_t))                                                                   \
  X(MemHostAlloc, "", (void **, size_t, unsigned))                                                \
  X(MemFreeHost, "", (void *))                                                                    \
  X(MemcpyAsync, "", (uint64_t, uint64_t, size_t, ey_cuda_handle_t))                              \
  X(MemsetD8Async, "", (uint64_t, uint8_t, size_t, ey_cuda_handle_t))                             \
  X(MemsetD16Async, "", (uint64_t, uint16_t, size_t, ey_cuda_handle_t))                           \
  X(MemsetD32Async, "", (uint64_t, uint32_t, size_t, ey_cuda_handle_t))                           \
  X(ModuleLoadData, "", (ey_cuda_handle_t *, const void *))                                       \
  X(ModuleUnload, "", (ey_cuda_handle_t))                                                         \
  X(ModuleGetFunction, "", (ey_cuda_handle_t *, ey_cuda_handle_t, const char *))                  \
  X(FuncSetAttribute, "", (ey_cuda_handle_t, int, int))                                           \
  X(TensorMapEncodeTiled, "", (ey_cuda_tensor_map_t *, int, unsigned, uint64_t, const uint64_t *, \
      const uint64_t *, const uint32_t *, const uint32_t *, int, int, int, int))                  \
  X(LaunchKernelEx, "", (const ey_cuda_launch_t *, ey_cuda_handle_t, void **, void **))

// clang-format on

#define EY_CUDA_PROCESSOR_SIZE 32

typedef struct {
#define EY_CUDA_MEMBER(name, suffix, parameters) int(*name) parameters;  // NOLINT
  EY_CUDA_FUNCTIONS(EY_CUDA_MEMBER)
#undef EY_CUDA_MEMBER
  // The name that the compiler has for it, such as sm_86 or gfx942. HIP's capability is 0.
  int (*DeviceGetProcessor)(char name[EY_CUDA_PROCESSOR_SIZE], int *capability, int device);
  const char *title;  // "CUDA" or "HIP"
  // UNAVAILABLE, with the reason, if the machine has no working driver. The first call that
  // succeeds has filled in the functions, which never change after.
  ey_status_t (*load)(void);
} ey_cuda_api_t;

extern ey_cuda_api_t ey_cuda_api, ey_hip_api;

// What a library's loading ends with.
ey_status_t ey_cuda_start(const ey_cuda_api_t *api);
// NULL for a result of 0. HIP numbers its results as CUDA does.
ey_status_t ey_cuda_status(const ey_cuda_api_t *api, int result, const char *function);
