// Polling for cancellation. Any thread can see the count change, but only the thread that made the
// call asks the application's callback, and at most once in each interval.
#include "runtime/hal/cancellation.h"

#include "base/os/clock.h"

static _Thread_local ey_cancellation_t *polled_here;

void ey_cancellation_release(ey_cancellation_t *cancellation) {
  if (cancellation && ey_drop(&cancellation->references)) ey_free(cancellation->heap, cancellation);
}

void ey_cancellation_attach(ey_cancellation_t *cancellation, ey_semaphore_t *timeline) {
  ey_retain(&cancellation->references);
  timeline->cancellation = cancellation;
  timeline->cancellation_count = atomic_load(&cancellation->count);
}

ey_cancellation_t *ey_cancellation_poll_here(ey_cancellation_t *cancellation) {
  ey_cancellation_t *previous = polled_here;
  polled_here = cancellation;
  return previous;
}

// This runs for every workgroup, so it reads the cheap, coarse clock.
static bool is_time_to_poll(ey_cancellation_t *cancellation) {
  uint64_t now = ey_coarse_clock_ns(), due = cancellation->next_poll_ns;
  if (now < due) return false;
  cancellation->next_poll_ns = now + EY_POLL_INTERVAL_NS;
  return due != 0;
}

EY_KERNEL_ABI int ey_timeline_poll(void *argument) {
  const ey_semaphore_t *timeline = argument;
  if (ey_timeline_is_cancelled(timeline)) return true;
  ey_cancellation_t *cancellation = timeline->cancellation;
  if (!cancellation->should_cancel || polled_here != cancellation) return false;
  if (!is_time_to_poll(cancellation) || !cancellation->should_cancel(cancellation->user))
    return false;
  atomic_fetch_add(&cancellation->count, 1);
  return true;
}

ey_semaphore_t *ey_operation_timeline(const ey_operation_t *operation) {
  ey_timepoints_t signals = operation->order.signals;
  return signals.count && signals.items[0].semaphore->cancellation ? signals.items[0].semaphore
                                                                   : NULL;
}

ey_status_t ey_cancelled(void) { return ey_status_make(EY_CANCELLED, "the call was cancelled"); }

ey_status_t ey_operation_check_cancelled(const ey_operation_t *operation) {
  ey_semaphore_t *timeline = ey_operation_timeline(operation);
  return timeline && ey_timeline_is_cancelled(timeline) ? ey_cancelled() : NULL;
}
