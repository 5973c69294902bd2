// What the files of the `webgpu` driver share. The driver's own functions are as in eyrie/driver.h,
// and take the lock. The others need it.
#pragma once

#include "base/memory.h"
#include "format/webgpu_shader.h"
#include "runtime/drivers/webgpu/gpu.h"
#include "runtime/hal/work_queue.h"

typedef struct ey_webgpu_allocation ey_webgpu_allocation_t;

typedef struct {
  ey_allocator_t heap;
  ey_wgpu_t *gpu;
  ey_wgpu_traits_t traits;
  uint64_t segment_bytes;  // larger memory is several buffers of this size, and one for the rest
  uint32_t slice;          // the option of that name, or 0
  enum { EY_LOOPS_UNKNOWN, EY_LOOPS_WHOLE, EY_LOOPS_CUT_SHORT } loops;
  ey_work_queue_t stream;
  ey_host_emulation_t *host;

  ey_mutex_t lock;
  ey_memory_t status;             // where kernels report faults
  ey_webgpu_allocation_t *spare;  // freed, and kept for reuse; the latest first
  uint64_t next_address;
} ey_webgpu_device_t;

// A position in memory of either kind.
typedef struct {
  const ey_memory_t *memory;
  uint64_t offset;
} ey_webgpu_place_t;

static inline ey_webgpu_place_t ey_webgpu_place_of(ey_range_t range) {
  return (ey_webgpu_place_t){ey_buffer_memory(range.buffer), range.offset};
}

// ---- memory.c ----

ey_status_t ey_webgpu_allocate(void *state, ey_memory_kind_t kind, uint64_t size, ey_memory_t *out);
void ey_webgpu_free(void *state, ey_memory_kind_t kind, uint64_t size, const ey_memory_t *memory);
void ey_webgpu_trim(void *state);
// Device memory. Its address stands for its GPU buffers: no others ever have the same.
ey_status_t ey_webgpu_take_memory(ey_webgpu_device_t *device, uint64_t size, ey_memory_t *out);
// The memory may be all zero, and earlier work may still be using it.
void ey_webgpu_return_memory(ey_webgpu_device_t *device, const ey_memory_t *memory);
// What device memory was taken for, without its padding.
uint64_t ey_webgpu_size_of(const ey_memory_t *memory);
// As much of `size` bytes of device memory as lies in one GPU buffer.
ey_wgpu_window_t ey_webgpu_window(const ey_webgpu_device_t *device, ey_webgpu_place_t place,
                                  uint64_t size);

// ---- transfers.c ----

ey_status_t ey_webgpu_read(void *state, const ey_memory_t *memory, uint64_t offset, void *data,
                           size_t size);
ey_status_t ey_webgpu_write(void *state, const ey_memory_t *memory, uint64_t offset,
                            const void *data, size_t size);
// These take any bytes of either kind of memory, after all earlier work.
ey_status_t ey_webgpu_download(ey_webgpu_device_t *device, ey_webgpu_place_t source, void *data,
                               uint64_t size);
ey_status_t ey_webgpu_upload(ey_webgpu_device_t *device, const void *data, ey_webgpu_place_t target,
                             uint64_t size);
ey_status_t ey_webgpu_copy(ey_webgpu_device_t *device, ey_webgpu_place_t source,
                           ey_webgpu_place_t target, uint64_t size);
ey_status_t ey_webgpu_fill(ey_webgpu_device_t *device, const void *pattern, size_t pattern_size,
                           ey_webgpu_place_t target, uint64_t size);

// ---- executable.c ----

ey_status_t ey_webgpu_check_format(void *state, const char *format, const char *features);
ey_status_t ey_webgpu_load_executable(void *state, const ey_executable_info_t *info, void **native);
void ey_webgpu_unload_executable(void *state, void *native);
const ey_webgpu_kernel_t *ey_webgpu_kernel_of(const ey_command_t *dispatch);
// The pipeline for bindings of so many windows each, which is made when it is first needed.
ey_status_t ey_webgpu_pipeline(ey_webgpu_device_t *device, const ey_command_t *dispatch,
                               const uint8_t *window_counts, bool is_resumable,
                               ey_wgpu_pipeline_t **out);

// ---- bindings.c ----

// A dispatch whose bindings have been fitted to WebGPU's rules.
typedef struct {
  const ey_operation_t *operation;
  const ey_command_t *command;
  const ey_webgpu_kernel_t *kernel;
  bool is_resumable;
  bool is_regular;         // each binding is one window, so the arguments' last words are unused
  uint32_t *arguments;     // with the bindings' words filled in
  uint8_t *window_counts;  // as in ey_webgpu_shader_t
  ey_memory_t staged;
  uint64_t staged_bytes;
  ey_wgpu_pipeline_t *pipeline;
} ey_webgpu_binding_t;

// Copies in what has to be staged. Whether or not it succeeds, ey_webgpu_unbind must follow.
ey_status_t ey_webgpu_bind(ey_webgpu_device_t *device, const ey_operation_t *operation,
                           const ey_command_t *dispatch, bool is_resumable,
                           ey_webgpu_binding_t *out);
ey_wgpu_group_t *ey_webgpu_create_group(ey_webgpu_device_t *device,
                                        const ey_webgpu_binding_t *binding,
                                        ey_webgpu_place_t arguments, ey_wgpu_window_t status);
// Consumes and returns the dispatch's `outcome`. If that is a success, it copies out what was
// staged.
ey_status_t ey_webgpu_unbind(ey_webgpu_device_t *device, ey_webgpu_binding_t *binding,
                             ey_status_t outcome);

// ---- dispatch.c ----

#define EY_WEBGPU_STATUS_BYTES 16

static inline ey_wgpu_window_t ey_webgpu_status_window(const ey_webgpu_device_t *device) {
  return ey_webgpu_window(device, (ey_webgpu_place_t){&device->status}, EY_WEBGPU_STATUS_BYTES);
}

// Fills in all of the arguments but the bindings' words, to run the workgroups from `first` on.
void ey_webgpu_fill_arguments(const ey_operation_t *operation, const ey_command_t *dispatch,
                              uint32_t first, uint32_t count, uint32_t *arguments);
ey_status_t ey_webgpu_count_workgroups(const uint32_t counts[3], uint32_t *out);
void ey_webgpu_launch(ey_webgpu_device_t *device, ey_wgpu_pipeline_t *pipeline,
                      ey_wgpu_group_t *group, uint32_t workgroups);
// `arguments` is device memory with room for them.
ey_status_t ey_webgpu_run_whole(ey_webgpu_device_t *device, const ey_webgpu_binding_t *binding,
                                ey_webgpu_place_t arguments, uint32_t workgroups);
// Runs any dispatch, and keeps nothing for next time.
ey_status_t ey_webgpu_dispatch_once(ey_webgpu_device_t *device, const ey_operation_t *operation,
                                    const ey_command_t *dispatch);
// Waits for the work so far, and gives what its kernels reported.
ey_status_t ey_webgpu_finish(ey_webgpu_device_t *device, const ey_operation_t *operation);

// ---- slices.c ----

ey_status_t ey_webgpu_cuts_loops_short(ey_webgpu_device_t *device, bool *out);
// Whether the dispatch must run as many short ones.
ey_status_t ey_webgpu_needs_slices(ey_webgpu_device_t *device, const ey_command_t *dispatch,
                                   bool *out);
// As ey_webgpu_run_whole, with the resumable shader.
ey_status_t ey_webgpu_run_in_slices(ey_webgpu_device_t *device, const ey_webgpu_binding_t *binding,
                                    ey_webgpu_place_t arguments, uint32_t workgroups);

// ---- execute.c ----

ey_status_t ey_webgpu_prepare(void *state, const ey_command_t *commands, size_t count,
                              void **native);
void ey_webgpu_discard(void *state, void *native);
ey_status_t ey_webgpu_perform(void *state, const ey_operation_t *operation);
