// Runs an operation's commands in order on the calling thread. A dispatch of several workgroups is
// spread over the worker pool, unless another thread is using that.

#include "base/os/thread.h"
#include "runtime/drivers/local/cpu_device.h"
#include "runtime/hal/buffer.h"
#include "runtime/hal/cancellation.h"
#include "runtime/hal/channel.h"
#include "runtime/hal/executable.h"

enum { FEW_BINDINGS = 32 };

typedef struct {
  ey_cpu_device_t *device;
  const ey_operation_t *operation;
  ey_semaphore_t *timeline;  // NULL unless the operation can be cancelled
  bool is_leading;
  ey_scratch_t scratch;
  uint64_t *counts;  // of each instruction, while an interpreted dispatch is traced
} execution_t;

static char *address_of(const ey_operation_t *operation, const ey_range_t *given) {
  return (char *)(uintptr_t)ey_range_address(operation, *given);
}

static void fill(char *target, size_t length, const char *pattern, size_t pattern_size) {
  if (memcmp(pattern, pattern + 1, pattern_size - 1) == 0) {
    memset(target, pattern[0], length);
    return;
  }
  char block[64];
  for (size_t i = 0; i < sizeof block; i++) block[i] = pattern[i & (pattern_size - 1)];
  for (; length >= sizeof block; target += sizeof block, length -= sizeof block)
    memcpy(target, block, sizeof block);
  memcpy(target, block, length);
}

static ey_status_t reserve_scratch(execution_t *execution, uint64_t size) {
  if (size <= execution->scratch.size) return NULL;
  ey_cpu_device_t *device = execution->device;
  if (execution->scratch.size == 0) {
    ey_mutex_lock(&device->lock);
    if (device->spare_scratch_count)
      execution->scratch = device->spare_scratch[--device->spare_scratch_count];
    ey_mutex_unlock(&device->lock);
  }
  return ey_scratch_reserve(&execution->scratch, &device->memory, size);
}

static void return_scratch(execution_t *execution) {
  ey_cpu_device_t *device = execution->device;
  ey_mutex_lock(&device->lock);
  bool has_room = device->spare_scratch_count < EY_COUNT_OF(device->spare_scratch);
  if (has_room) device->spare_scratch[device->spare_scratch_count++] = execution->scratch;
  ey_mutex_unlock(&device->lock);
  if (!has_room) ey_scratch_free(&execution->scratch, &device->memory);
}

static ey_status_t count_workgroups(const ey_operation_t *operation, const ey_command_t *command,
                                    uint32_t *out) {
  uint32_t counts[3];
  const void *source = command->dispatch.workgroups;
  if (command->dispatch.is_indirect)
    source = address_of(operation, &command->ranges[command->range_count - 1]);
  memcpy(counts, source, sizeof counts);
  if (!__builtin_mul_overflow((uint64_t)counts[0] * counts[1], counts[2], out)) return NULL;
  return ey_status_make(EY_OUT_OF_RANGE, "%ux%ux%u workgroups are too many for one dispatch",
                        counts[0], counts[1], counts[2]);
}

// If another thread leads the pool, this one works alone rather than wait for it.
static bool has_pool(execution_t *execution) {
  ey_worker_pool_t *pool = execution->device->pool;
  if (pool && !execution->is_leading) execution->is_leading = ey_worker_pool_try_lead(pool);
  return execution->is_leading;
}

// An interpreted kernel is not trusted to leave constants and the application's memory alone.
static ey_status_t check_stores(const ey_operation_t *operation, const ey_command_t *command,
                                const ey_interpreted_kernel_t *kernel) {
  for (size_t i = 0; i < kernel->binding_count; i++) {
    ey_range_t range = ey_operation_resolve(operation, command->ranges[i]);
    if (range.buffer && range.buffer->origin != EY_BUFFER_ALLOCATED &&
        ey_interpreter_stores_to(kernel, i))
      EY_TRY(ey_range_check(operation->device, &range, true));
  }
  return NULL;
}

static const ey_cpu_kernel_t *kernel_of(const ey_command_t *command) {
  const ey_cpu_code_t *code = command->dispatch.executable->native;
  return &code->kernels[command->dispatch.kernel];
}

static ey_status_t run_kernel(execution_t *execution, const ey_command_t *command,
                              const ey_kernel_call_t *call) {
  const ey_executable_t *executable = command->dispatch.executable;
  const ey_cpu_kernel_t *kernel = kernel_of(command);
  uint32_t workgroups;
  EY_TRY(count_workgroups(execution->operation, command, &workgroups));
  if (workgroups == 0) return NULL;
  if (!kernel->function) EY_TRY(check_stores(execution->operation, command, &kernel->interpreted));
  uint64_t scratch_size = EY_MAX(command->dispatch.scratch_size, kernel->interpreted.scratch_size);
  EY_TRY(reserve_scratch(execution, scratch_size));
  void *scratch = execution->scratch.block.host;

  ey_interpreter_result_t result;
  if (execution->counts) {
    ey_cpu_kernel_t counted = *kernel;
    counted.interpreted.counts = execution->counts;
    result = ey_cpu_kernel_run(&counted, call, 0, workgroups, scratch);
  } else if (workgroups > 1 && has_pool(execution)) {
    EY_TRY(ey_worker_pool_prepare(execution->device->pool, scratch_size));
    result = ey_worker_pool_dispatch(execution->device->pool, kernel, call, workgroups, scratch);
  } else {
    result = ey_cpu_kernel_run(kernel, call, 0, workgroups, scratch);
  }
  if (result == EY_INTERPRETER_DONE) return NULL;
  EY_TRY(ey_operation_check_cancelled(execution->operation));
  if (result == EY_INTERPRETER_FAULT) return ey_command_fault(command);
  return ey_status_make(EY_OUT_OF_RANGE, "kernel '%s' reached outside a binding",
                        executable->kernels[command->dispatch.kernel].name);
}

static ey_status_t dispatch_with(execution_t *execution, const ey_command_t *command,
                                 void **bindings, uint64_t *lengths) {
  for (size_t i = 0; i < command->range_count; i++) {
    bindings[i] = address_of(execution->operation, &command->ranges[i]);
    lengths[i] = command->ranges[i].length;
  }
  ey_kernel_call_t call = ey_cpu_call_make(bindings, lengths, command->data);
  if ((call.context = execution->timeline)) call.is_cancelled = ey_timeline_poll;
  return run_kernel(execution, command, &call);
}

static ey_status_t dispatch(execution_t *execution, const ey_command_t *command) {
  if (command->range_count <= FEW_BINDINGS) {
    // Other workers read these, so they stay off the lines that this thread keeps writing.
    _Alignas(EY_CACHE_LINE) void *bindings[FEW_BINDINGS];
    _Alignas(EY_CACHE_LINE) uint64_t lengths[FEW_BINDINGS];
    return dispatch_with(execution, command, bindings, lengths);
  }
  ey_allocator_t heap = execution->device->memory.heap;
  uint64_t *lengths = ey_allocate(heap, command->range_count, sizeof *lengths + sizeof(void *));
  if (!lengths) return ey_out_of_memory("a kernel's bindings");
  ey_status_t status =
      dispatch_with(execution, command, (void **)(lengths + command->range_count), lengths);
  ey_free(heap, lengths);
  return status;
}

static ey_status_t run_command(execution_t *execution, const ey_command_t *command) {
  if (command->kind == EY_COMMAND_DISPATCH) return dispatch(execution, command);
  if (execution->timeline && ey_timeline_poll(execution->timeline)) return ey_cancelled();
  const ey_range_t *last = &command->ranges[command->range_count - 1];
  const char *source = address_of(execution->operation, &command->ranges[0]);
  char *target = address_of(execution->operation, last);
  if (command->kind == EY_COMMAND_COLLECTIVE) return ey_collective_run(command, source, target);
  if (last->length == 0) return NULL;
  if (command->kind == EY_COMMAND_FILL)
    fill(target, last->length, command->data, command->data_size);
  else
    memcpy(target, command->kind == EY_COMMAND_COPY ? source : command->data, last->length);
  return NULL;
}

static bool is_traced(const ey_operation_t *operation, size_t index) {
  const ey_observer_t *profiler = operation->device->observers[EY_OBSERVER_PROFILER];
  return operation->commands[index].kind == EY_COMMAND_DISPATCH && profiler && profiler->traces &&
         profiler->traces(
             profiler,
             &(ey_event_t){.device = operation->device, .operation = operation, .command = index});
}

static ey_status_t trace_dispatch(execution_t *execution, size_t index) {
  const ey_operation_t *operation = execution->operation;
  const ey_command_t *command = &operation->commands[index];
  ey_allocator_t heap = execution->device->memory.heap;
  size_t count = kernel_of(command)->interpreted.instruction_count;
  if (!kernel_of(command)->function &&
      !(execution->counts = ey_allocate(heap, count, sizeof *execution->counts)))
    return ey_out_of_memory("a trace");
  ey_status_t status = dispatch(execution, command);
  EY_NOTIFY(operation->device, EY_EVENT_COMMAND_TRACED, .operation = operation, .command = index,
            .data = execution->counts);
  ey_free(heap, execution->counts);
  execution->counts = NULL;
  return status;
}

static ey_status_t time_command(execution_t *execution, size_t index) {
  const ey_operation_t *operation = execution->operation;
  EY_NOTIFY(operation->device, EY_EVENT_COMMAND_STARTING, .operation = operation, .command = index);
  uint64_t start = ey_clock_ns();
  ey_status_t status = is_traced(operation, index)
                           ? trace_dispatch(execution, index)
                           : run_command(execution, &operation->commands[index]);
  ey_operation_report_time(operation, index, start, ey_clock_ns());
  return status;
}

ey_status_t ey_cpu_device_perform(void *state, const ey_operation_t *operation) {
  if (operation->kind != EY_OPERATION_EXECUTE) return ey_operation_perform_on_host(operation);
  execution_t execution = {state, operation, ey_operation_timeline(operation)};
  uint64_t float_mode = ey_float_mode_enter();
  ey_status_t status = NULL;
  for (size_t i = 0; i < operation->command_count && !status; i++)
    status = operation->is_timed ? time_command(&execution, i)
                                 : run_command(&execution, &operation->commands[i]);
  ey_float_mode_leave(float_mode);
  if (execution.is_leading) ey_worker_pool_stop_leading(execution.device->pool);
  if (execution.scratch.size) return_scratch(&execution);
  return status;
}
