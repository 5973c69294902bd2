// Where profiling and replay capture attach, once for all drivers.
//
// An observer reads the objects that an event names through the headers of this folder. Each has an
// `id`. With no observer, an event costs one untaken branch.
#pragma once

#include "eyrie/driver.h"

typedef enum {
  EY_EVENT_BUFFER_CREATED,            // buffer; its `origin` says how
  EY_EVENT_BUFFER_DESTROYED,          // buffer
  EY_EVENT_BUFFER_WRITTEN,            // buffer, offset, data, size: after ey_buffer_write
  EY_EVENT_BUFFER_READ,               // buffer, offset, data, size: after a read or a tensor's map
  EY_EVENT_BUFFER_MAPPED,             // buffer: from now on the host may write to it unseen
  EY_EVENT_MEMORY_ALLOCATED,          // memory_kind, size, offset: the address
  EY_EVENT_MEMORY_FREED,              // likewise
  EY_EVENT_EXECUTABLE_LOADED,         // executable
  EY_EVENT_EXECUTABLE_DESTROYED,      // executable
  EY_EVENT_COMMAND_BUFFER_FINISHED,   // command_buffer
  EY_EVENT_COMMAND_BUFFER_DESTROYED,  // command_buffer, if it was finished
  EY_EVENT_OPERATION_SUBMITTED,       // operation; ey_operation_id numbers it
  EY_EVENT_OPERATION_STARTED,         // operation: its waits are met; not sent if one failed
  EY_EVENT_OPERATION_FINISHED,        // operation, status: just before its signals
  EY_EVENT_COMMAND_STARTING,          // operation, command: on a CPU, if `times_commands`
  EY_EVENT_COMMAND_TIMED,             // operation, command, start_ns, end_ns: if `times_commands`
  // operation, command: a dispatch that `traces` asked for. `data` has a uint64_t for each of the
  // kernel's instructions: how often it ran. That is NULL for native code.
  EY_EVENT_COMMAND_TRACED,
  // Only the recorder gets these, with no device. They are the host's doing, not a queue's.
  EY_EVENT_SEMAPHORE_CREATED,   // timepoints: one, with the initial value
  EY_EVENT_SEMAPHORE_SIGNALED,  // timepoints: one; just before it takes effect
  EY_EVENT_SEMAPHORE_FAILED,    // timepoints: one; status
  EY_EVENT_SEMAPHORE_WAITED,    // timepoints: one, which a wait or a query found reached
} ey_event_kind_t;

// Everything in it is borrowed for the call.
typedef struct ey_event {
  ey_event_kind_t kind;
  ey_device_t *device;
  union {
    ey_buffer_t *buffer;
    ey_executable_t *executable;
    ey_command_buffer_t *command_buffer;
    const ey_operation_t *operation;
    ey_memory_kind_t memory_kind;
    ey_timepoints_t timepoints;
  };
  ey_status_t status;
  const void *data;
  uint64_t offset;
  uint64_t size;
  size_t command;
  uint64_t start_ns;
  uint64_t end_ns;
} ey_event_t;

typedef struct ey_observer {
  // Called from any thread, several at a time. It may read buffers, but not submit or wait.
  void (*notify)(struct ey_observer *observer, const ey_event_t *event);
  bool times_commands;
  // If not NULL, a CPU that times commands asks the profiler this before each dispatch.
  bool (*traces)(const struct ey_observer *observer, const ey_event_t *event);
} ey_observer_t;

typedef enum {
  // Comes and goes whenever the device has nothing in flight.
  EY_OBSERVER_PROFILER,
  // Attaches before the device is used, and outlives the device and its semaphores.
  EY_OBSERVER_RECORDER,
  EY_OBSERVER_ROLE_COUNT,
} ey_observer_role_t;

// NULL detaches. No other thread may be using the device.
void ey_device_observe(ey_device_t *device, ey_observer_role_t role, ey_observer_t *observer);
// Numbers, from 1, the operations that observers see.
uint64_t ey_operation_id(const ey_operation_t *operation);
