// A session, and the state of the call that it is running. This is the VM's inner interface.
#pragma once

#include "format/bytecode.h"
#include "runtime/hal/cancellation.h"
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
  uint64_t saved_by_call;  // the latest call whose journal has an entry for it, counting from 1
} ey_global_t;

// What a global held before a call changed it.
typedef struct ey_journal_entry {
  ey_global_t *global;
  ey_global_t value;
  ey_timepoint_t call_end;  // the semaphore is NULL until all of the call's work is submitted
} ey_journal_entry_t;

// The entries of the calls that may yet fail, the oldest first.
typedef struct ey_journal {
  ey_journal_entry_t *entries;
  size_t first, end, capacity;
  uint64_t ended_calls;
} ey_journal_t;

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
  // With several devices, a session for each that has work, beginning with this one. The others
  // have no such list, and run only parts.
  struct ey_session **members;

  // Each operation waits for `timeline` and raises it by one. A failure stays with a semaphore, so
  // a call takes a new one unless all earlier work is known to have succeeded.
  ey_timepoint_t timeline;
  ey_cancellation_t *cancellation;
  ey_journal_t journal;
  uint32_t generation;  // of the process that last used the session
  atomic_bool is_in_call;

  // The call at hand.
  const ey_function_t *function;
  const uint32_t *code;
  ey_block_cache_t *blocks;
  ey_tensor_t *const *inputs;
  ey_tensor_t **outputs;
  uint32_t submit_flags;
  struct ey_session *caller;  // while a part runs, with the instruction that called it
  const uint32_t *request;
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
// Fails if the call at hand has been cancelled. It may ask the application first.
ey_status_t ey_timeline_check_cancelled(ey_session_t *session);
// Makes a semaphore for the session's timeline, at 0.
ey_status_t ey_timeline_create(ey_session_t *session, ey_semaphore_t **out);
// Waits until it is known what the globals hold: for the calls that write them to end, or fail.
void ey_timeline_await_state(ey_session_t *session);
// Orders a call after the session's earlier ones, and after `waits`.
ey_status_t ey_timeline_begin_call(ey_session_t *session, ey_timepoints_t waits);
// Makes the session's later work wait for what `other` has submitted so far.
ey_status_t ey_timeline_follow(ey_session_t *session, const ey_session_t *other);
// Raises `signals` after the call's work.
ey_status_t ey_timeline_signal(ey_session_t *session, ey_timepoints_t signals);
// Consumes `failure`, and passes it to `signal` once the work submitted so far has ended.
void ey_timeline_fail(ey_session_t *session, const ey_fence_t *signal, ey_status_t failure);

// ---- journal.c ----

// Comes before each store to a global.
ey_status_t ey_journal_save(ey_session_t *session, ey_global_t *global);
// Every call ends with one of these two. After the first, it is undone only if its queued work
// fails.
void ey_journal_end_call(ey_session_t *session);
void ey_journal_undo_call(ey_session_t *session);
// Forgets the calls that have succeeded, and undoes those that have failed.
void ey_journal_settle(ey_session_t *session);
// When the globals' contents will be valid: one timepoint, or none if they are.
ey_timepoints_t ey_journal_pending(const ey_session_t *session);
void ey_journal_free(ey_session_t *session);

// ---- session.c ----

// Submits all of a function's work.
ey_status_t ey_session_run(ey_session_t *session, const ey_function_t *function);

// ---- lifetime.c ----

// In a forked child, makes the session usable, or explains why it cannot be. Elsewhere, does
// nothing.
ey_status_t ey_session_adopt(ey_session_t *session);

// ---- machine.c ----

// Runs the function that the session has been set up for.
ey_status_t ey_vm_run(ey_session_t *session);
// Runs one instruction from INTEGER to MAX.
ey_status_t ey_vm_arithmetic(int64_t *integers, const uint32_t *instruction);
// Gives what a buffer register holds, or fails if it is empty.
ey_status_t ey_vm_buffer(const ey_session_t *session, uint32_t number, ey_buffer_t **out);
// Makes a register or a global hold `buffer`, which may be NULL, in place of what it held.
void ey_vm_assign(ey_buffer_t **holder, ey_buffer_t *buffer);
// Makes `holder` hold a new buffer on the session's device.
ey_status_t ey_vm_allocate(ey_session_t *session, int64_t size, ey_buffer_t **holder);
// Readies a register's buffer for another device: it is copied if its memory might be reused or
// freed meanwhile, and is no longer written in place.
ey_status_t ey_vm_share(ey_session_t *session, uint32_t number, ey_buffer_t **out);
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

static inline bool ey_buffer_is_on_host(const ey_buffer_t *buffer) {
  return buffer->kind == EY_MEMORY_HOST || (buffer->device->driver.flags & EY_DRIVER_HOST_MEMORY);
}

// ---- members.c and transfer.c: a module that runs on several devices ----

// Gives each of the module's devices one of the application's, or NULL if it has no work.
ey_status_t ey_members_choose(const ey_module_view_t *view, ey_device_t *first,
                              const ey_session_options_t *options, ey_device_t **out);
// These come before and after each call's function. The call then ends only when all devices have.
ey_status_t ey_members_begin_call(ey_session_t *session);
ey_status_t ey_members_end_call(ey_session_t *session);
// Runs one instruction from TRANSFER to LEAVE_PART.
ey_status_t ey_vm_between_devices(ey_session_t *session, const uint32_t *instruction);
ey_status_t ey_vm_transfer(ey_session_t *session, const uint32_t *instruction);
