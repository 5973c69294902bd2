// Loads ROCm's HIP runtime, and presents it as the table of library.h. The constants there are
// HIP's too, but for the attributes of a device.
#include <stdio.h>
#include <string.h>

#include "base/os/library.h"
#include "runtime/drivers/cuda/library.h"

// Functions that differ from CUDA's in their names alone: X(CUDA's, HIP's).
#define SAME_FUNCTIONS(X)                                 \
  X(Init, Init)                                           \
  X(GetErrorString, DrvGetErrorString)                    \
  X(DeviceGetCount, GetDeviceCount)                       \
  X(DeviceGet, DeviceGet)                                 \
  X(DeviceGetName, DeviceGetName)                         \
  X(DeviceGetUuid, DeviceGetUuid)                         \
  X(DeviceTotalMem, DeviceTotalMem)                       \
  X(StreamCreate, StreamCreateWithFlags)                  \
  X(StreamDestroy, StreamDestroy)                         \
  X(StreamSynchronize, StreamSynchronize)                 \
  X(StreamWaitEvent, StreamWaitEvent)                     \
  X(StreamWriteValue64, StreamWriteValue64)               \
  X(StreamBeginCapture, StreamBeginCapture)               \
  X(StreamEndCapture, StreamEndCapture)                   \
  X(GraphInstantiateWithFlags, GraphInstantiateWithFlags) \
  X(GraphLaunch, GraphLaunch)                             \
  X(GraphDestroy, GraphDestroy)                           \
  X(GraphExecDestroy, GraphExecDestroy)                   \
  X(EventCreate, EventCreateWithFlags)                    \
  X(EventDestroy, EventDestroy)                           \
  X(EventRecord, EventRecord)                             \
  X(EventSynchronize, EventSynchronize)                   \
  X(EventElapsedTime, EventElapsedTime)                   \
  X(MemPoolCreate, MemPoolCreate)                         \
  X(MemPoolSetAttribute, MemPoolSetAttribute)             \
  X(MemPoolTrimTo, MemPoolTrimTo)                         \
  X(MemPoolDestroy, MemPoolDestroy)                       \
  X(MemAllocFromPoolAsync, MallocFromPoolAsync)           \
  X(MemFreeAsync, FreeAsync)                              \
  X(MemAlloc, Malloc)                                     \
  X(MemFree, Free)                                        \
  X(MemHostAlloc, HostMalloc)                             \
  X(MemFreeHost, HostFree)                                \
  X(MemsetD8Async, MemsetD8Async)                         \
  X(MemsetD16Async, MemsetD16Async)                       \
  X(MemsetD32Async, MemsetD32Async)                       \
  X(ModuleLoadData, ModuleLoadData)                       \
  X(ModuleUnload, ModuleUnload)                           \
  X(ModuleGetFunction, ModuleGetFunction)

// The values that hip_runtime_api.h gives its enumerators.
enum { MULTIPROCESSOR_COUNT = 63, HAS_POOLS = 88, COPY_BY_ADDRESSES = 4, NOT_SUPPORTED = 801 };

// hipDeviceProp_tR0600.
typedef struct {
  _Alignas(8) char before[1160];
  char processor[256];  // such as gfx942:sramecc+:xnack-
  char after[56];
} properties_t;

static struct {
  int (*GetDevice)(int *device);
  int (*SetDevice)(int device);
  int (*DeviceGetAttribute)(int *value, int kind, int device);
  int (*GetDeviceProperties)(properties_t *properties, int device);
  int (*MemcpyAsync)(uint64_t target, uint64_t source, size_t size, int kind,
                     ey_cuda_handle_t stream);
  int (*ModuleLaunchKernel)(ey_cuda_handle_t function, unsigned grid_x, unsigned grid_y,
                            unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                            unsigned shared_bytes, ey_cuda_handle_t stream, void **parameters,
                            void **extra);
#define MEMBER(name, own_name) __typeof__(ey_hip_api.name) name;  // NOLINT
  SAME_FUNCTIONS(MEMBER)
} hip;

#define SYMBOL(name, own_name) "hip" #own_name "\0"
#define SYMBOLS                                                                      \
  "hipGetDevice\0hipSetDevice\0hipDeviceGetAttribute\0hipGetDevicePropertiesR0600\0" \
  "hipMemcpyAsync\0hipModuleLaunchKernel\0" SAME_FUNCTIONS(SYMBOL)

// ---- Contexts ----

// HIP has deprecated its contexts for a current device in each thread. So here a context is one
// more than a device's number, and each thread remembers the devices that it will go back to. The
// driver enters a device at most a few times over.
#define MAX_DEPTH 16
static _Thread_local int earlier_devices[MAX_DEPTH], depth;

static int retain_context(ey_cuda_handle_t *context, int device) {
  *context = (ey_cuda_handle_t)((uintptr_t)device + 1);
  return 0;
}

static int release_context(int device) {
  (void)device;
  return 0;
}

static int push_context(ey_cuda_handle_t context) {
  hip.GetDevice(&earlier_devices[depth++ % MAX_DEPTH]);
  return hip.SetDevice((int)((uintptr_t)context - 1));
}

static int pop_context(ey_cuda_handle_t *context) {
  (void)context;
  return hip.SetDevice(earlier_devices[--depth % MAX_DEPTH]);
}

// ---- Other functions that differ ----

static int get_attribute(int *value, int kind, int device) {
  if (kind != EY_CUDA_DEVICE_SM_COUNT && kind != EY_CUDA_DEVICE_HAS_POOLS) return NOT_SUPPORTED;
  return hip.DeviceGetAttribute(
      value, kind == EY_CUDA_DEVICE_SM_COUNT ? MULTIPROCESSOR_COUNT : HAS_POOLS, device);
}

static int get_processor(char name[EY_CUDA_PROCESSOR_SIZE], int *capability, int device) {
  properties_t properties = {0};
  int result = hip.GetDeviceProperties(&properties, device);
  snprintf(name, EY_CUDA_PROCESSOR_SIZE, "%.*s", (int)strcspn(properties.processor, ":"),
           properties.processor);
  *capability = 0;
  return result;
}

static int copy(uint64_t target, uint64_t source, size_t size, ey_cuda_handle_t stream) {
  return hip.MemcpyAsync(target, source, size, COPY_BY_ADDRESSES, stream);
}

// A kernel may use all the shared memory without asking first.
static int set_function_attribute(ey_cuda_handle_t function, int kind, int value) {
  (void)function, (void)kind, (void)value;
  return 0;
}

static int launch_kernel(const ey_cuda_launch_t *launch, ey_cuda_handle_t function,
                         void **parameters, void **extra) {
  return hip.ModuleLaunchKernel(function, launch->grid[0], launch->grid[1], launch->grid[2],
                                launch->block[0], launch->block[1], launch->block[2],
                                launch->shared_bytes, launch->stream, parameters, extra);
}

// ---- Loading ----

static ey_status_t start(void) {
#define TAKE(name, own_name) ey_hip_api.name = hip.name;
  SAME_FUNCTIONS(TAKE)
  return ey_cuda_start(&ey_hip_api);
}

static ey_status_t load(void) {
  static const char *const files[] = {"libamdhip64.so.7", "libamdhip64.so.6",
                                      "/opt/rocm/lib/libamdhip64.so", NULL};
  static ey_library_t library = {
      "the HIP runtime of ROCm 6 or later", "EYRIE_HIP", files, SYMBOLS, &hip, start};
  return ey_library_load(&library);
}

// It has no TensorMapEncodeTiled.
ey_cuda_api_t ey_hip_api = {
    .DeviceGetAttribute = get_attribute,
    .DevicePrimaryCtxRetain = retain_context,
    .DevicePrimaryCtxRelease = release_context,
    .CtxPushCurrent = push_context,
    .CtxPopCurrent = pop_context,
    .MemcpyAsync = copy,
    .FuncSetAttribute = set_function_attribute,
    .LaunchKernelEx = launch_kernel,
    .DeviceGetProcessor = get_processor,
    .title = "HIP",
    .load = load,
};
