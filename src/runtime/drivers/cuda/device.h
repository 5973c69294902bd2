// The state of a device, and what the driver's files share. The drivers `cuda` and `hip` are both
// this code, over two tables of functions: see library.h.
#pragma once

#include "base/memory.h"
#include "format/cuda_executable.h"
#include "runtime/drivers/cuda/library.h"
#include "runtime/hal/buffer.h"
#include "runtime/hal/work_queue.h"

#define EY_CUDA_UUID_TEXT_SIZE sizeof "GPU-01234567-0123-0123-0123-0123456789ab"

typedef struct ey_cuda_submission ey_cuda_submission_t;

typedef struct {
  const ey_cuda_api_t *api;
  ey_allocator_t heap;
  int ordinal, capability, sm_count;
  char uuid[EY_CUDA_UUID_TEXT_SIZE], processor[EY_CUDA_PROCESSOR_SIZE];
  bool uses_graphs, overlaps_kernels, uses_nccl;
  ey_cuda_handle_t context, pool;  // some virtual GPUs have no pool
  // All work runs on `stream`, which is `own_stream` unless a caller has lent one (streams.h).
  // Until then the others never wait for it. From then on, frees and transfers are ordered with it.
  ey_cuda_handle_t stream, own_stream, capture_stream, memory_stream, transfer_stream;
  ey_cuda_handle_t joining_event;
  atomic_bool has_met_other_streams;
  uint64_t fault_slot;  // device memory, with the address where the running operation's faults go
  ey_host_emulation_t *host;
  ey_work_queue_t completer;

  ey_mutex_t launch_lock;     // guards the stream and the recordings' graphs
  ey_mutex_t stream_lock;     // taken after that, or alone; `stream` changes only under both
  uint64_t spare_blocks[32];  // small ones, guarded by `stream_lock`
  size_t spare_block_count;
  ey_mutex_t lock;  // guards what follows
  ey_cuda_submission_t *first_submission, *last_submission, *spare_submissions;
  size_t unlaunched_submissions;
} ey_cuda_device_t;

#define EY_CUDA(device, name, ...) \
  ey_cuda_status((device)->api, (device)->api->name(__VA_ARGS__), #name)

// Every call of CUDA lies between these, which leave the thread's own context as it was.
static inline void ey_cuda_enter(const ey_cuda_device_t *device) {
  device->api->CtxPushCurrent(device->context);
}
static inline void ey_cuda_leave(const ey_cuda_device_t *device) {
  device->api->CtxPopCurrent(&(ey_cuda_handle_t){0});
}

// ---- memory.c ----

ey_status_t ey_cuda_allocate(void *state, ey_memory_kind_t kind, uint64_t size, ey_memory_t *out);
void ey_cuda_free(void *state, ey_memory_kind_t kind, uint64_t size, const ey_memory_t *memory);
void ey_cuda_free_spare_blocks(ey_cuda_device_t *device);
void ey_cuda_trim(void *state);
ey_status_t ey_cuda_transfer(ey_cuda_device_t *device, uint64_t target, uint64_t source,
                             size_t size);
ey_status_t ey_cuda_read(void *state, const ey_memory_t *memory, uint64_t offset, void *data,
                         size_t size);
ey_status_t ey_cuda_write(void *state, const ey_memory_t *memory, uint64_t offset, const void *data,
                          size_t size);

// ---- executable.c ----

typedef struct {
  ey_cuda_handle_t function;
  ey_cuda_kernel_t record;
} ey_cuda_function_t;

ey_status_t ey_cuda_check_format(void *state, const char *format, const char *features);
ey_status_t ey_hip_check_format(void *state, const char *format, const char *features);
ey_status_t ey_cuda_load_executable(void *state, const ey_executable_info_t *info, void **native);
void ey_cuda_unload_executable(void *state, void *native);
const ey_cuda_function_t *ey_cuda_function_of(const ey_command_t *dispatch);

// ---- views.c ----

// `address` and `byte_count` are those of the view's binding, and `sizes` those of the dispatch.
ey_status_t ey_cuda_map_view(const ey_cuda_device_t *device, const ey_cuda_view_t *view,
                             uint64_t address, uint64_t byte_count, const uint64_t *sizes,
                             size_t size_count, ey_cuda_tensor_map_t *map);

// ---- commands.c ----

// Whether launching the command blocks until the stream has drained.
bool ey_cuda_needs_host(const ey_command_t *command);
ey_status_t ey_cuda_launch_command(ey_cuda_device_t *device, ey_cuda_handle_t stream,
                                   const ey_operation_t *operation, size_t position,
                                   uint32_t order);
ey_status_t ey_cuda_launch_commands(ey_cuda_device_t *device, ey_cuda_handle_t stream,
                                    const ey_operation_t *operation);

// ---- order.c ----

// For ey_hazards_t. There are none unless the kernel obeys its order (format/cuda_executable.h).
uint32_t ey_cuda_written_bindings(const ey_command_t *dispatch);
// Whether a kernel is better started after the one before it. An early start would pack its small
// workgroups onto the few SMs that are idle, and it has too few waves to even that out.
bool ey_cuda_would_crowd(const ey_cuda_device_t *device, const ey_cuda_kernel_t *kernel,
                         unsigned workgroups);

// ---- streams.c ----

// Has the work that comes later on one stream wait for that so far on another. Needs `stream_lock`.
ey_status_t ey_cuda_join_streams(const ey_cuda_device_t *device, ey_cuda_handle_t later,
                                 ey_cuda_handle_t earlier);
// Whether this thread is in a call that need not wait for the device.
bool ey_cuda_may_return_early(const ey_cuda_device_t *device);

// ---- graphs.c ----

ey_status_t ey_cuda_prepare(void *state, const ey_command_t *commands, size_t count, void **native);
void ey_cuda_discard(void *state, void *native);
// Puts an operation's commands on the stream, as a graph if it has one.
ey_status_t ey_cuda_launch_operation(ey_cuda_device_t *device, const ey_operation_t *operation);

// ---- channels.c ----

ey_status_t ey_cuda_join(void *state, ey_channel_t *channel, void **native);
void ey_cuda_leave_channel(void *state, void *native);
// Whether it is a collective that NCCL does. Any other goes through host memory.
bool ey_cuda_is_for_nccl(const ey_command_t *command);
ey_status_t ey_cuda_launch_collective(const ey_cuda_device_t *device,
                                      const ey_operation_t *operation, const ey_command_t *command);

// ---- queue.c ----

ey_status_t ey_cuda_submit(void *state, ey_operation_t *operation);
ey_status_t ey_cuda_perform(void *state, const ey_operation_t *operation);
// The completer's work: ends the oldest submission.
ey_status_t ey_cuda_await_submission(void *state, const ey_operation_t *operation);
void ey_cuda_free_submissions(ey_cuda_device_t *device);
