// Orders a session's work on one timeline semaphore. Each operation waits for the current value and
// signals the next, so operations and calls run in the order that they were submitted.
#include "runtime/hal/pending.h"
#include "runtime/vm/session.h"

const ey_order_t *ey_step_begin(ey_session_t *session, ey_step_t *step) {
  step->done = (ey_timepoint_t){session->timeline.semaphore, session->timeline.value + 1};
  step->order = (ey_order_t){{&session->timeline, 1}, {&step->done, 1}, 0, session->submit_flags};
  return &step->order;
}

ey_status_t ey_step_end(ey_session_t *session, ey_status_t submitted) {
  if (submitted) return submitted;
  session->timeline.value++;
  if (!ey_semaphore_has_failed(session->timeline.semaphore)) return NULL;
  return ey_timepoints_failure((ey_timepoints_t){&session->timeline, 1});
}

// Cancelled work is waited for too, since it may be reading the caller's memory.
static ey_status_t wait_and_poll(ey_session_t *session, ey_timepoints_t point) {
  if (!session->cancellation->should_cancel) return ey_wait_all(point, EY_FOREVER);
  for (;;) {
    ey_status_t status = ey_wait_all(point, EY_POLL_INTERVAL_NS);
    if (!status) return NULL;
    ey_status_free(status);
    EY_TRY(ey_timepoints_failure(point));
    ey_timeline_poll(session->timeline.semaphore);
  }
}

ey_status_t ey_timeline_wait(ey_session_t *session) {
  return wait_and_poll(session, (ey_timepoints_t){&session->timeline, 1});
}

void ey_timeline_await_state(ey_session_t *session) {
  ey_timepoints_t pending = ey_journal_pending(session);
  if (!pending.count) return;
  ey_status_free(wait_and_poll(session, pending));
  ey_journal_settle(session);
}

ey_status_t ey_timeline_check_cancelled(ey_session_t *session) {
  return ey_timeline_poll(session->timeline.semaphore) ? ey_cancelled() : NULL;
}

ey_status_t ey_timeline_create(ey_session_t *session, ey_semaphore_t **out) {
  EY_TRY(ey_semaphore_create(session->device, 0, out));
  ey_cancellation_attach(session->cancellation, *out);
  return NULL;
}

// Submits a barrier with `own` timepoints followed by the `given` ones, as its waits or signals.
static ey_status_t submit_barrier(ey_session_t *session, ey_order_t *order, ey_timepoints_t *list,
                                  ey_timepoints_t given) {
  ey_timepoint_t few[6];
  size_t count = list->count + given.count;
  ey_timepoint_t *points =
      count <= EY_COUNT_OF(few) ? few : ey_allocate(session->heap, count, sizeof *points);
  if (!points) return ey_out_of_memory("a fence");
  for (size_t i = 0; i < count; i++)
    points[i] = i < list->count ? list->items[i] : given.items[i - list->count];
  ey_timepoints_t own = *list;
  *list = (ey_timepoints_t){points, count};
  ey_status_t status = ey_queue_barrier(session->device, order);
  *list = own;
  if (points != few) ey_free(session->heap, points);
  return status;
}

static ey_status_t start_new_timeline(ey_session_t *session, ey_timepoints_t waits) {
  ey_timepoint_t start = {NULL, 1};
  EY_TRY(ey_timeline_create(session, &start.semaphore));
  ey_timepoints_t state = ey_journal_pending(session);
  ey_timepoint_t earlier[] = {session->timeline, state.count ? *state.items : session->timeline};
  ey_order_t order = {
      .waits = {earlier, 1 + state.count}, .signals = {&start, 1}, .flags = EY_SUBMIT_IN_SEQUENCE};
  ey_status_t status = submit_barrier(session, &order, &order.waits, waits);
  ey_semaphore_release(status ? start.semaphore : session->timeline.semaphore);
  if (!status) session->timeline = start;
  return status;
}

ey_status_t ey_timeline_begin_call(ey_session_t *session, ey_timepoints_t waits) {
  bool is_idle = ey_timepoint_is_reached(session->timeline) &&
                 !ey_timeline_is_cancelled(session->timeline.semaphore);
  ey_journal_settle(session);
  // A capture should show the caller's fence even if that is already reached.
  bool is_released = session->device->is_observed ? !waits.count : ey_timepoints_are_reached(waits);
  return is_idle && is_released ? NULL : start_new_timeline(session, waits);
}

ey_status_t ey_timeline_follow(ey_session_t *session, const ey_session_t *other) {
  if (!session->device->is_observed && ey_timepoint_is_reached(other->timeline)) return NULL;
  ey_step_t step;
  ey_step_begin(session, &step);
  return ey_step_end(session, submit_barrier(session, &step.order, &step.order.waits,
                                             (ey_timepoints_t){&other->timeline, 1}));
}

ey_status_t ey_timeline_signal(ey_session_t *session, ey_timepoints_t signals) {
  ey_step_t step;
  ey_step_begin(session, &step);
  EY_TRY(submit_barrier(session, &step.order, &step.order.signals, signals));
  session->timeline.value++;
  return NULL;
}

static ey_status_t give_failure(void *failure, const uint64_t arguments[4],
                                const ey_host_call_context_t *context) {
  (void)arguments;
  (void)context;
  return ey_status_clone(failure);
}

static void free_failure(void *failure) { ey_status_free(failure); }

// The caller may free its inputs as soon as the fence fails, and queued work may be reading them.
void ey_timeline_fail(ey_session_t *session, const ey_fence_t *signal, ey_status_t failure) {
  if (!ey_timepoint_was_passed(session->timeline)) {
    ey_order_t order = {
        {&session->timeline, 1}, ey_fence_timepoints(signal), 0, EY_SUBMIT_IN_SEQUENCE};
    ey_host_call_t call = {give_failure, failure, .cleanup = {free_failure, failure}};
    ey_status_t refusal = ey_queue_host_call(session->device, &order, &call);
    if (!refusal) return;
    ey_status_free(refusal);
  }
  ey_fence_fail(signal, failure);
}
