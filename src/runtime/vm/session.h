// A session, and the state of the call that it is running. This is the VM's inner interface.
#ifndef EY_RUNTIME_VM_SESSION_H
#define EY_RUNTIME_VM_SESSION_H

#include "format/bytecode.h"
#include "runtime/hal/semaphore.h"
#include "runtime/vm/program.h"
#include "runtime/vm/tensor.h"

// How many recordings of one block, each for other sizes, a session keeps.
#define EY_RECORDINGS_PER_BLOCK 16

typedef struct ey_recording {
  ey_command_buffer_t *commands;
  int64_t keys[];
} ey_recording_t;

typedef struct ey_block_cache {
  ey_recording_t *recordings[EY_RECORDINGS_PER_BLOCK];  // the most recently used first
} ey_block_cache_t;

typedef struct ey_global {
  ey_buffer_t *buffer;
  int64_t sizes[EY_MAX_GLOBAL_SIZES];
} ey_global_t;

struct ey_session {
  ey_allocator_t heap;
  ey_device_t *device;
  ey_program_t *program;
  const ey_module_view_t *view;
  ey_global_t *globals;
  ey_buffer_t *slab;
  ey_block_cache_t **block_caches;     // for each function, one for each block, once it is called
  ey_host_function_t *host_functions;  // those that the code calls, under the module's own names
  size_t host_function_count;
  ey_channel_t *channel;
  struct ey_rank_group *rank_groups;

  // Each operation waits for `timeline` and raises it by one. A failure stays with a semaphore, so
  // a call takes a new one unless all earlier work is known to have succeeded.
  ey_timepoint_t timeline;
  // When the globals' contents will be valid. The semaphore is NULL once they are.
  ey_timepoint_t state_ready;

  // The call at hand.
  const ey_function_t *function;
  const uint32_t *code;
  ey_block_cache_t *blocks;
  ey_tensor_t *const *inputs;
  ey_tensor_t **outputs;
  uint32_t submit_flags;
  int64_t *integers;
  ey_buffer_t **buffers;
  // Room for the operands of the longest instruction.
  int64_t *sizes;
  ey_range_t *ranges;
};

// The place in the session's timeline of one operation. It must not be moved.
typedef struct ey_step {
  ey_order_t order;
  ey_timepoint_t done;
} ey_step_t;

// ---- timeline.c ----

// Gives the order for an operation that follows all earlier work.
const ey_order_t *ey_step_begin(ey_session_t *session, ey_step_t *step);
// Takes the result of submitting it, and returns any failure that is known by now.
ey_status_t ey_step_end(ey_session_t *session, ey_status_t submitted);
ey_status_t ey_timeline_wait(ey_session_t *session);
// Orders a call after the session's earlier ones, and after `waits`.
ey_status_t ey_timeline_begin_call(ey_session_t *session, ey_timepoints_t waits);
// Raises `signals` after the call's work.
ey_status_t ey_timeline_signal(ey_session_t *session, ey_timepoints_t signals);
// Consumes `failure`, and passes it to `signal` once the work submitted so far has ended.
void ey_timeline_fail(ey_session_t *session, const ey_fence_t *signal, ey_status_t failure);
// Notes that a global now depends on the work submitted so far.
void ey_timeline_mark_state(ey_session_t *session);

// ---- machine.c ----

// Runs the function that the session has been set up for.
ey_status_t ey_vm_run(ey_session_t *session);
// Runs one instruction from INTEGER to MAX.
ey_status_t ey_vm_arithmetic(int64_t *integers, const uint32_t *instruction);
// Gives what a buffer register holds, or fails if it is empty.
ey_status_t ey_vm_buffer(const ey_session_t *session, uint32_t number, ey_buffer_t **out);
// Makes a register or a global hold `buffer`, which may be NULL, in place of what it held.
void ey_vm_assign(ey_buffer_t **holder, ey_buffer_t *buffer);
// Copies the first `size` bytes, after all earlier work.
ey_status_t ey_vm_copy(ey_session_t *session, ey_buffer_t *source, ey_buffer_t *target,
                       uint64_t size);

// ---- block.c, host_call.c and ranks.c: each takes the instruction's first word ----

ey_status_t ey_vm_block(ey_session_t *session, const uint32_t *instruction);
void ey_block_cache_clear(ey_block_cache_t *cache, ey_allocator_t heap);

// Finds each function that the code calls among those that the application gave.
ey_status_t ey_host_functions_bind(ey_session_t *session, const ey_session_options_t *options);
ey_status_t ey_vm_host_call(ey_session_t *session, const uint32_t *instruction);

ey_status_t ey_vm_collective(ey_session_t *session, const uint32_t *instruction);
void ey_rank_groups_free(ey_session_t *session);

#endif  // EY_RUNTIME_VM_SESSION_H
