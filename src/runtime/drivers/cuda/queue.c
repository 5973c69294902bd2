// Tracks operations from their launch on the stream to their completion.
//
// The thread that submits an operation launches it and records an event. The driver's completer
// thread waits for each event in order. An operation whose launch would block is left for the
// completer to launch, and so is every operation behind it, to keep their order.
#include "base/os/clock.h"
#include "runtime/drivers/cuda/device.h"

struct ey_cuda_submission {
  ey_cuda_submission_t *next;
  ey_cuda_handle_t done;
  uint32_t *fault;  // pinned memory: one more than the position of a command that faulted
  bool is_launched;
  ey_status_t status;
  ey_cuda_handle_t
      *timing_events;  // if it is timed: an event before each command, and one after the last
};

static void free_submission(const ey_cuda_device_t *device, ey_cuda_submission_t *submission) {
  if (submission->done) device->api->EventDestroy(submission->done);
  if (submission->fault) device->api->MemFreeHost(submission->fault);
  ey_free(device->heap, submission);
}

void ey_cuda_free_submissions(ey_cuda_device_t *device) {
  for (ey_cuda_submission_t *submission; (submission = device->spare_submissions);) {
    device->spare_submissions = submission->next;
    free_submission(device, submission);
  }
}

static ey_status_t take_submission(ey_cuda_device_t *device, ey_cuda_submission_t **out) {
  ey_cuda_submission_t *submission = *out = device->spare_submissions;
  if (submission) {
    device->spare_submissions = submission->next;
    *submission = (ey_cuda_submission_t){NULL, submission->done, submission->fault};
    return NULL;
  }
  if (!(submission = *out = ey_allocate(device->heap, 1, sizeof *submission)))
    return ey_out_of_memory("an operation");
  ey_status_t status = EY_CUDA(device, EventCreate, &submission->done, EY_CUDA_UNTIMED_EVENT);
  if (status) free_submission(device, submission);
  return status;
}

static void recycle_submission(ey_cuda_device_t *device, ey_cuda_submission_t *submission) {
  submission->next = device->spare_submissions;
  device->spare_submissions = submission;
}

static bool may_fault(const ey_command_t *command) {
  return command->kind == EY_COMMAND_DISPATCH &&
         (ey_cuda_function_of(command)->record.flags & EY_CUDA_MAY_FAULT);
}

static bool blocks_on_launch(const ey_command_t *command) {
  return ey_cuda_needs_host(command) && !ey_cuda_is_for_nccl(command);
}

static bool has_command(const ey_operation_t *operation, bool (*is_wanted)(const ey_command_t *)) {
  for (size_t i = 0; i < operation->command_count; i++)
    if (is_wanted(&operation->commands[i])) return true;
  return false;
}

// A kernel finds where to report a fault by reading the device's fault slot. Pointing that at this
// submission's word lets one graph serve every submission.
static ey_status_t set_fault_address(const ey_cuda_device_t *device,
                                     ey_cuda_submission_t *submission) {
  if (!submission->fault) {
    EY_TRY(EY_CUDA(device, MemHostAlloc, (void **)&submission->fault, sizeof *submission->fault,
                   EY_CUDA_MAPPED_PORTABLE_MEMORY));
    *submission->fault = 0;
  }
  return EY_CUDA(device, StreamWriteValue64, device->stream, device->fault_slot,
                 (uintptr_t)submission->fault, 0);
}

static ey_status_t launch_one(ey_cuda_device_t *device, const ey_operation_t *operation,
                              size_t position) {
  const ey_command_t *command = &operation->commands[position];
  return ey_cuda_is_for_nccl(command)
             ? ey_cuda_launch_collective(device, operation, command)
             : ey_cuda_launch_command(device, device->stream, operation, position, 0);
}

// Collectives stay out of graphs, since all the ranks would have to capture theirs together.
static ey_status_t launch_untimed(ey_cuda_device_t *device, const ey_operation_t *operation) {
  if (!has_command(operation, ey_cuda_is_for_nccl))
    return ey_cuda_launch_operation(device, operation);
  for (size_t i = 0; i < operation->command_count; i++) EY_TRY(launch_one(device, operation, i));
  return NULL;
}

static ey_status_t launch_timed(ey_cuda_device_t *device, ey_cuda_submission_t *submission,
                                const ey_operation_t *operation) {
  size_t count = operation->command_count;
  submission->timing_events = ey_allocate(device->heap, count + 1, sizeof(ey_cuda_handle_t));
  if (!submission->timing_events) return ey_out_of_memory("timing commands");
  for (size_t i = 0; i <= count; i++)
    EY_TRY(EY_CUDA(device, EventCreate, &submission->timing_events[i], 0));
  for (size_t i = 0; i <= count; i++) {
    EY_TRY(EY_CUDA(device, EventRecord, submission->timing_events[i], device->stream));
    if (i < count) EY_TRY(launch_one(device, operation, i));
  }
  return NULL;
}

// Even after a failure, what was launched has to end before its buffers are released.
static void launch(ey_cuda_device_t *device, ey_cuda_submission_t *submission,
                   const ey_operation_t *operation) {
  ey_status_t status =
      has_command(operation, may_fault) ? set_fault_address(device, submission) : NULL;
  if (!status)
    status = operation->is_timed ? launch_timed(device, submission, operation)
                                 : launch_untimed(device, operation);
  submission->status =
      ey_status_join(status, EY_CUDA(device, EventRecord, submission->done, device->stream));
  submission->is_launched = true;
}

// CUDA gives only the time between two events, so the last event is taken to have just happened.
static void report_times(const ey_cuda_device_t *device, const ey_cuda_submission_t *submission,
                         const ey_operation_t *operation) {
  uint64_t now = ey_clock_ns(), start = 0;
  for (size_t i = 0; i <= operation->command_count; i++) {
    float milliseconds = 0;
    device->api->EventElapsedTime(&milliseconds, submission->timing_events[i],
                                  submission->timing_events[operation->command_count]);
    uint64_t end = now - (uint64_t)(milliseconds * 1e6);
    if (i) ey_operation_report_time(operation, i - 1, start, end);
    start = end;
  }
}

static ey_status_t complete(ey_cuda_device_t *device, ey_cuda_submission_t *submission,
                            const ey_operation_t *operation) {
  ey_status_t status =
      ey_status_join(submission->status, EY_CUDA(device, EventSynchronize, submission->done));
  if (submission->timing_events && !status) report_times(device, submission, operation);
  for (size_t i = 0;
       submission->timing_events && i <= operation->command_count && submission->timing_events[i];
       i++)
    device->api->EventDestroy(submission->timing_events[i]);
  ey_free(device->heap, submission->timing_events);
  if (submission->fault && *submission->fault) {
    size_t position = EY_MIN(*submission->fault, operation->command_count) - 1;
    status = ey_status_join(status, ey_command_fault(&operation->commands[position]));
    *submission->fault = 0;
  }
  ey_mutex_lock(&device->lock);
  recycle_submission(device, submission);
  ey_mutex_unlock(&device->lock);
  return status;
}

static bool has_outcome(const ey_command_t *command) {
  return may_fault(command) || ey_cuda_needs_host(command);
}

static ey_status_t launch_and_return(ey_cuda_device_t *device, const ey_operation_t *operation) {
  ey_mutex_lock(&device->launch_lock);
  ey_status_t status = ey_cuda_launch_operation(device, operation);
  ey_mutex_unlock(&device->launch_lock);
  return status;
}

static ey_status_t perform_execute(ey_cuda_device_t *device, const ey_operation_t *operation) {
  if (ey_cuda_may_return_early(device) && !operation->is_timed &&
      !has_command(operation, has_outcome))
    return launch_and_return(device, operation);
  ey_cuda_submission_t *submission;
  ey_mutex_lock(&device->lock);
  ey_status_t status = take_submission(device, &submission);
  ey_mutex_unlock(&device->lock);
  if (status) return status;
  ey_mutex_lock(&device->launch_lock);
  launch(device, submission, operation);
  ey_mutex_unlock(&device->launch_lock);
  return complete(device, submission, operation);
}

ey_status_t ey_cuda_perform(void *state, const ey_operation_t *operation) {
  if (operation->kind != EY_OPERATION_EXECUTE) return ey_operation_perform_on_host(operation);
  ey_cuda_enter(state);
  ey_status_t status = perform_execute(state, operation);
  ey_cuda_leave(state);
  return status;
}

// The device's lock is held, so the completer cannot look for the submission before it is listed.
static ey_status_t enqueue(ey_cuda_device_t *device, ey_operation_t *operation) {
  ey_cuda_submission_t *submission;
  EY_TRY(take_submission(device, &submission));
  ey_status_t status = ey_work_queue_submit(&device->completer, operation);
  if (status) {
    recycle_submission(device, submission);
    return status;
  }
  *(device->first_submission ? &device->last_submission->next : &device->first_submission) =
      submission;
  device->last_submission = submission;
  if (device->unlaunched_submissions || has_command(operation, blocks_on_launch) ||
      !ey_mutex_try_lock(&device->launch_lock)) {
    device->unlaunched_submissions++;
    return NULL;
  }
  launch(device, submission, operation);
  ey_mutex_unlock(&device->launch_lock);
  return NULL;
}

ey_status_t ey_cuda_submit(void *state, ey_operation_t *operation) {
  ey_cuda_device_t *device = state;
  if (operation->kind != EY_OPERATION_EXECUTE)
    return ey_host_emulation_submit(device->host, operation);
  ey_cuda_enter(device);
  ey_mutex_lock(&device->lock);
  ey_status_t status = enqueue(device, operation);
  ey_mutex_unlock(&device->lock);
  ey_cuda_leave(device);
  return status;
}

static void launch_late(ey_cuda_device_t *device, ey_cuda_submission_t *submission,
                        const ey_operation_t *operation) {
  ey_mutex_lock(&device->launch_lock);
  launch(device, submission, operation);
  ey_mutex_unlock(&device->launch_lock);
  ey_mutex_lock(&device->lock);
  device->unlaunched_submissions--;
  ey_mutex_unlock(&device->lock);
}

ey_status_t ey_cuda_await_submission(void *state, const ey_operation_t *operation) {
  ey_cuda_device_t *device = state;
  ey_mutex_lock(&device->lock);
  ey_cuda_submission_t *submission = device->first_submission;
  device->first_submission = submission->next;
  ey_mutex_unlock(&device->lock);
  ey_cuda_enter(device);
  if (!submission->is_launched) launch_late(device, submission, operation);
  ey_status_t status = complete(device, submission, operation);
  ey_cuda_leave(device);
  return status;
}
