// Operations on their way through the stream. The submitter launches one, and a thread of the
// driver waits for it. That thread also launches those that would block, and any behind them.
#include "base/clock.h"
#include "runtime/drivers/cuda/device.h"

struct ey_cuda_flight {
  ey_cuda_flight_t *next;
  ey_cuda_handle_t done;
  uint32_t *fault;  // pinned memory: one more than the position of a command that faulted
  bool is_launched;
  ey_status_t status;
  ey_cuda_handle_t *marks;  // if it is timed: an event before each command, and one after the last
};

static void free_flight(const ey_cuda_device_t *device, ey_cuda_flight_t *flight) {
  if (flight->done) ey_cuda.EventDestroy(flight->done);
  if (flight->fault) ey_cuda.MemFreeHost(flight->fault);
  ey_free(device->heap, flight);
}

void ey_cuda_free_flights(ey_cuda_device_t *device) {
  for (ey_cuda_flight_t *flight; (flight = device->spare_flights);) {
    device->spare_flights = flight->next;
    free_flight(device, flight);
  }
}

static ey_status_t take_flight(ey_cuda_device_t *device, ey_cuda_flight_t **out) {
  ey_cuda_flight_t *flight = *out = device->spare_flights;
  if (flight) {
    device->spare_flights = flight->next;
    *flight = (ey_cuda_flight_t){NULL, flight->done, flight->fault};
    return NULL;
  }
  if (!(flight = *out = ey_allocate(device->heap, 1, sizeof *flight))) {
    return ey_out_of_memory("an operation");
  }
  ey_status_t status = EY_CUDA(EventCreate, &flight->done, EY_CUDA_UNTIMED_EVENT);
  if (status) free_flight(device, flight);
  return status;
}

static void spare_flight(ey_cuda_device_t *device, ey_cuda_flight_t *flight) {
  flight->next = device->spare_flights;
  device->spare_flights = flight;
}

static bool may_fault(const ey_command_t *command) {
  return command->kind == EY_COMMAND_DISPATCH &&
         (ey_cuda_function_of(command)->record.flags & EY_CUDA_MAY_FAULT);
}

static bool drains_stream(const ey_command_t *command) {
  return ey_cuda_needs_host(command) && !ey_cuda_is_for_nccl(command);
}

static bool has_command(const ey_operation_t *operation, bool (*is_wanted)(const ey_command_t *)) {
  for (size_t i = 0; i < operation->command_count; i++) {
    if (is_wanted(&operation->commands[i])) return true;
  }
  return false;
}

// Graphs hold the slot's address, and the slot says which operation is running.
static ey_status_t direct_faults(const ey_cuda_device_t *device, ey_cuda_flight_t *flight) {
  if (!flight->fault) {
    EY_TRY(EY_CUDA(MemHostAlloc, (void **)&flight->fault, sizeof *flight->fault,
                   EY_CUDA_MAPPED_PORTABLE_MEMORY));
    *flight->fault = 0;
  }
  return EY_CUDA(StreamWriteValue64, device->stream, device->fault_slot, (uintptr_t)flight->fault,
                 0);
}

static ey_status_t launch_one(ey_cuda_device_t *device, const ey_operation_t *operation,
                              size_t position) {
  const ey_command_t *command = &operation->commands[position];
  return ey_cuda_is_for_nccl(command)
             ? ey_cuda_launch_collective(device->stream, operation, command)
             : ey_cuda_launch_command(device, device->stream, operation, position);
}

// Ranks would have to capture graphs in step, so collectives stay out of them.
static ey_status_t launch_untimed(ey_cuda_device_t *device, const ey_operation_t *operation) {
  if (!has_command(operation, ey_cuda_is_for_nccl))
    return ey_cuda_launch_operation(device, operation);
  for (size_t i = 0; i < operation->command_count; i++) EY_TRY(launch_one(device, operation, i));
  return NULL;
}

static ey_status_t launch_timed(ey_cuda_device_t *device, ey_cuda_flight_t *flight,
                                const ey_operation_t *operation) {
  size_t count = operation->command_count;
  flight->marks = ey_allocate(device->heap, count + 1, sizeof(ey_cuda_handle_t));
  if (!flight->marks) return ey_out_of_memory("timing commands");
  for (size_t i = 0; i <= count; i++) EY_TRY(EY_CUDA(EventCreate, &flight->marks[i], 0));
  for (size_t i = 0; i <= count; i++) {
    EY_TRY(EY_CUDA(EventRecord, flight->marks[i], device->stream));
    if (i < count) EY_TRY(launch_one(device, operation, i));
  }
  return NULL;
}

// Even after a failure, what was launched has to end before its buffers are released.
static void launch(ey_cuda_device_t *device, ey_cuda_flight_t *flight,
                   const ey_operation_t *operation) {
  ey_status_t status = has_command(operation, may_fault) ? direct_faults(device, flight) : NULL;
  if (!status) {
    status = operation->is_timed ? launch_timed(device, flight, operation)
                                 : launch_untimed(device, operation);
  }
  flight->status = ey_status_join(status, EY_CUDA(EventRecord, flight->done, device->stream));
  flight->is_launched = true;
}

// Events give only intervals, so the last is taken to be now.
static void report_times(const ey_cuda_flight_t *flight, const ey_operation_t *operation) {
  uint64_t now = ey_clock_ns(), start = 0;
  for (size_t i = 0; i <= operation->command_count; i++) {
    float milliseconds = 0;
    ey_cuda.EventElapsedTime(&milliseconds, flight->marks[i],
                             flight->marks[operation->command_count]);
    uint64_t end = now - (uint64_t)(milliseconds * 1e6);
    if (i) ey_operation_report_time(operation, i - 1, start, end);
    start = end;
  }
}

static ey_status_t land(ey_cuda_device_t *device, ey_cuda_flight_t *flight,
                        const ey_operation_t *operation) {
  ey_status_t status = ey_status_join(flight->status, EY_CUDA(EventSynchronize, flight->done));
  if (flight->marks && !status) report_times(flight, operation);
  for (size_t i = 0; flight->marks && i <= operation->command_count && flight->marks[i]; i++) {
    ey_cuda.EventDestroy(flight->marks[i]);
  }
  ey_free(device->heap, flight->marks);
  if (flight->fault && *flight->fault) {
    size_t position = EY_MIN(*flight->fault, operation->command_count) - 1;
    status = ey_status_join(status, ey_command_fault(&operation->commands[position]));
    *flight->fault = 0;
  }
  pthread_mutex_lock(&device->lock);
  spare_flight(device, flight);
  pthread_mutex_unlock(&device->lock);
  return status;
}

static ey_status_t perform_execute(ey_cuda_device_t *device, const ey_operation_t *operation) {
  ey_cuda_flight_t *flight;
  pthread_mutex_lock(&device->lock);
  ey_status_t status = take_flight(device, &flight);
  pthread_mutex_unlock(&device->lock);
  if (status) return status;
  pthread_mutex_lock(&device->launch_lock);
  launch(device, flight, operation);
  pthread_mutex_unlock(&device->launch_lock);
  return land(device, flight, operation);
}

ey_status_t ey_cuda_perform(void *state, const ey_operation_t *operation) {
  if (operation->kind != EY_OPERATION_EXECUTE) return ey_operation_perform_on_host(operation);
  ey_cuda_enter(state);
  ey_status_t status = perform_execute(state, operation);
  ey_cuda_leave();
  return status;
}

// The completer takes the lock before it looks for the flight, and so finds it in the list.
static ey_status_t enqueue(ey_cuda_device_t *device, ey_operation_t *operation) {
  ey_cuda_flight_t *flight;
  EY_TRY(take_flight(device, &flight));
  ey_status_t status = ey_runners_submit(&device->completer, operation);
  if (status) {
    spare_flight(device, flight);
    return status;
  }
  *(device->first_flight ? &device->last_flight->next : &device->first_flight) = flight;
  device->last_flight = flight;
  if (device->unlaunched_flights || has_command(operation, drains_stream) ||
      pthread_mutex_trylock(&device->launch_lock) != 0) {
    device->unlaunched_flights++;
    return NULL;
  }
  launch(device, flight, operation);
  pthread_mutex_unlock(&device->launch_lock);
  return NULL;
}

ey_status_t ey_cuda_submit(void *state, ey_operation_t *operation) {
  ey_cuda_device_t *device = state;
  if (operation->kind != EY_OPERATION_EXECUTE)
    return ey_host_emulation_submit(device->host, operation);
  ey_cuda_enter(device);
  pthread_mutex_lock(&device->lock);
  ey_status_t status = enqueue(device, operation);
  pthread_mutex_unlock(&device->lock);
  ey_cuda_leave();
  return status;
}

static void launch_late(ey_cuda_device_t *device, ey_cuda_flight_t *flight,
                        const ey_operation_t *operation) {
  pthread_mutex_lock(&device->launch_lock);
  launch(device, flight, operation);
  pthread_mutex_unlock(&device->launch_lock);
  pthread_mutex_lock(&device->lock);
  device->unlaunched_flights--;
  pthread_mutex_unlock(&device->lock);
}

ey_status_t ey_cuda_await_submission(void *state, const ey_operation_t *operation) {
  ey_cuda_device_t *device = state;
  pthread_mutex_lock(&device->lock);
  ey_cuda_flight_t *flight = device->first_flight;
  device->first_flight = flight->next;
  pthread_mutex_unlock(&device->lock);
  ey_cuda_enter(device);
  if (!flight->is_launched) launch_late(device, flight, operation);
  ey_status_t status = land(device, flight, operation);
  ey_cuda_leave();
  return status;
}
