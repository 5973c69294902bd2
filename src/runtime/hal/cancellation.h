// How a session's work is told to stop.
//
// A session counts its cancellations. Each of its timeline semaphores notes the count at which it
// was made, and an operation that signals one is cancelled once the count has moved on. So one
// atomic addition reaches all the work in flight, and none that comes later.
#pragma once

#include "format/kernel_abi.h"
#include "runtime/hal/semaphore.h"

// How often the application's `should_cancel` is asked.
#define EY_POLL_INTERVAL_NS 100000000u

typedef struct ey_cancellation {
  ey_references_t references;
  ey_allocator_t heap;
  atomic_uint count;
  // Only the thread that is in a call of the session uses these three.
  bool (*should_cancel)(void *user);
  void *user;
  uint64_t next_poll_ns;  // 0 until a call has first looked at the clock
} ey_cancellation_t;

void ey_cancellation_release(ey_cancellation_t *cancellation);
// Makes `timeline` subject to every later cancellation.
void ey_cancellation_attach(ey_cancellation_t *cancellation, ey_semaphore_t *timeline);
// From now on this thread polls for `cancellation`, which may be NULL. Returns the one before.
ey_cancellation_t *ey_cancellation_poll_here(ey_cancellation_t *cancellation);

static inline bool ey_timeline_is_cancelled(const ey_semaphore_t *timeline) {
  return atomic_load_explicit(&timeline->cancellation->count, memory_order_relaxed) !=
         timeline->cancellation_count;
}

// The same, after asking the application if this is the calling thread and it is time to. It takes
// an ey_semaphore_t, and has the type that ey_kernel_call_t needs.
EY_KERNEL_ABI int ey_timeline_poll(void *timeline);
// The timeline through which an operation can be cancelled, or NULL if it is no session's.
ey_semaphore_t *ey_operation_timeline(const ey_operation_t *operation);
ey_status_t ey_cancelled(void);
