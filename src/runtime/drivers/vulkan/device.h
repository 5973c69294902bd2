// What the files of the `vulkan` driver share. The driver's own functions are as in eyrie/driver.h.
#pragma once

#include "base/memory.h"
#include "format/vulkan_executable.h"
#include "runtime/drivers/vulkan/library.h"
#include "runtime/hal/work_queue.h"

typedef struct ey_vulkan_block ey_vulkan_block_t;

typedef struct {
  ey_allocator_t heap;
  VkPhysicalDevice physical;
  VkPhysicalDeviceLimits limits;
  VkPhysicalDeviceMemoryProperties memories;
  uint64_t largest_allocation;
  uint32_t family, timestamp_bits;
  bool has_f64, has_fragments, is_software, cuts_loops_short;
  ey_vulkan_matrix_shape_t matrices;  // all zero if there are none
  uint32_t slice;                     // the option of that name, or 0
  VkDevice handle;
  VkPipelineLayout layout;
  ey_work_queue_t stream;
  ey_host_emulation_t *host;

  ey_mutex_t memory_lock;
  ey_vulkan_block_t *blocks;

  // One submission runs at a time. The lock is held while it is recorded and until it has ended.
  ey_mutex_t lock;
  VkQueue queue;
  VkCommandPool pool;
  VkCommandBuffer one_time;
  VkSemaphore timeline;
  uint64_t submitted;
} ey_vulkan_device_t;

// ---- features.c ----

// The options of these names, or -1 where they are not given.
typedef struct {
  int matrices, fragments;
} ey_vulkan_wishes_t;

// The first thing that kernels need and the device lacks, or NULL.
const char *ey_vulkan_lacking(VkPhysicalDevice physical);
// Creates the handle of `device->physical`, and fills in what it can do.
ey_status_t ey_vulkan_create_device(ey_vulkan_device_t *device, ey_vulkan_wishes_t wishes);

// ---- memory.c ----

// A position in memory, as transfers name it.
typedef struct {
  VkBuffer buffer;
  uint64_t offset;
} ey_vulkan_place_t;

ey_status_t ey_vulkan_allocate(void *state, ey_memory_kind_t kind, uint64_t size, ey_memory_t *out);
// The memory may be all zero.
void ey_vulkan_free(void *state, ey_memory_kind_t kind, uint64_t size, const ey_memory_t *memory);
void ey_vulkan_free_unused_blocks(ey_vulkan_device_t *device);
ey_vulkan_place_t ey_vulkan_place(const ey_memory_t *memory, uint64_t offset);

// ---- queue.c ----

ey_status_t ey_vulkan_create_queue(ey_vulkan_device_t *device);
ey_status_t ey_vulkan_read(void *state, const ey_memory_t *memory, uint64_t offset, void *data,
                           size_t size);
ey_status_t ey_vulkan_write(void *state, const ey_memory_t *memory, uint64_t offset,
                            const void *data, size_t size);
// The rest need the lock. A recording comes after all earlier work, and the host sees its writes.
ey_status_t ey_vulkan_begin(VkCommandBuffer commands);
// Orders what is recorded next after what has been.
void ey_vulkan_barrier(VkCommandBuffer commands, bool is_between_kernels);
void ey_vulkan_copy(VkCommandBuffer commands, ey_vulkan_place_t source, ey_vulkan_place_t target,
                    uint64_t size);
ey_status_t ey_vulkan_end(VkCommandBuffer commands);
// Makes `device->one_time` a whole recording of one dispatch.
ey_status_t ey_vulkan_record_alone(const ey_vulkan_device_t *device, VkPipeline pipeline,
                                   ey_vulkan_push_t push, uint32_t workgroups);
ey_status_t ey_vulkan_run(ey_vulkan_device_t *device, VkCommandBuffer commands);

// ---- executable.c ----

typedef struct {
  ey_vulkan_kernel_t record;
  VkPipeline pipeline, resumable;  // the second is made when it is first needed
} ey_vulkan_function_t;

ey_status_t ey_vulkan_check_format(void *state, const char *format, const char *features);
ey_status_t ey_vulkan_load_executable(void *state, const ey_executable_info_t *info, void **native);
void ey_vulkan_unload_executable(void *state, void *native);
const ey_vulkan_function_t *ey_vulkan_function_of(const ey_command_t *dispatch);
// Needs the lock.
ey_status_t ey_vulkan_resumable_pipeline(ey_vulkan_device_t *device, const ey_command_t *dispatch,
                                         VkPipeline *out);

// ---- commands.c ----

// Consecutive commands of an operation, and their argument buffer. That holds a word for faults,
// and then each command's arguments or data.
typedef struct {
  const ey_operation_t *operation;
  size_t first, count;
  ey_memory_t host_arguments;    // where the host writes it
  ey_memory_t device_arguments;  // a copy, since every workgroup reads its arguments
  bool *is_independent;          // for each command; NULL if they all run in turn
} ey_vulkan_batch_t;

// The offset of the first command's part.
#define EY_VULKAN_FAULT_BYTES 16

uint64_t ey_vulkan_argument_bytes(const ey_command_t *commands, size_t count);
void ey_vulkan_write_arguments(const ey_vulkan_batch_t *batch);
// Says of each command whether it needs no barrier, with these buffers. True if that has changed.
bool ey_vulkan_find_independent(const ey_vulkan_batch_t *batch);
// `times`, unless null, gets a timestamp before each command and after the last. Needs the lock.
ey_status_t ey_vulkan_record(const ey_vulkan_device_t *device, const ey_vulkan_batch_t *batch,
                             VkCommandBuffer commands, VkQueryPool times);
// What the batch's kernels reported when they ran.
ey_status_t ey_vulkan_fault_of(const ey_vulkan_batch_t *batch);

// ---- slices.c ----

// Whether the command is a dispatch that must run as many short ones.
bool ey_vulkan_needs_slices(const ey_vulkan_device_t *device, const ey_command_t *command);
// Does a batch of one such command. Needs the lock.
ey_status_t ey_vulkan_run_in_slices(ey_vulkan_device_t *device, const ey_vulkan_batch_t *batch);

// ---- capture.c ----

bool ey_vulkan_has_renderdoc(void);

// ---- execute.c ----

ey_status_t ey_vulkan_prepare(void *state, const ey_command_t *commands, size_t count,
                              void **native);
void ey_vulkan_discard(void *state, void *native);
ey_status_t ey_vulkan_perform(void *state, const ey_operation_t *operation);
