// The profiler observes devices (see hal/observer.h), and writes a record for each event of the
// chosen families. Executables and commands are described once, when they are first seen.
#include "runtime/profile/profiler.h"

#include "base/os/clock.h"
#include "base/os/counters.h"
#include "base/os/patterns.h"
#include "base/os/thread.h"
#include "format/interpreted.h"
#include "runtime/hal/command_buffer.h"
#include "runtime/hal/executable.h"
#include "runtime/hal/pending.h"
#include "runtime/loaders/cpu_code.h"
#include "runtime/profile/metrics.h"
#include "runtime/records/records.h"

#define HAS(profiler, family) (((profiler)->options.families >> EY_PROFILE_##family & 1) != 0)
#define WRITE_WITH_TEXTS(profiler, name, first, second, ...)                                      \
  ey_records_write(&(profiler)->writer, EY_PROFILE_##name, &(ey_profile_##name##_t){__VA_ARGS__}, \
                   sizeof(ey_profile_##name##_t), (ey_record_extras_t){{first, second}})
#define WRITE(profiler, name, ...) WRITE_WITH_TEXTS(profiler, name, NULL, NULL, __VA_ARGS__)

const char *const ey_profile_family_names[EY_PROFILE_FAMILY_COUNT] = {
    "queue-events",   "host-execution",        "device-queue-events", "dispatch-events",
    "memory-events",  "command-region-events", "device-metrics",      "counters",
    "counter-ranges", "executable-metadata",   "executable-traces",
};

// The objects that the file already describes. They may be older than the profiler, so each is
// described when it is first used.
typedef struct {
  uint8_t *bits;
  size_t size;
} id_set_t;

struct ey_profiler {
  ey_observer_t observer;
  ey_profiler_options_t options;
  ey_allocator_t heap;
  ey_metric_sampler_t sampler;
  id_set_t executables;
  id_set_t traced_executables;
  id_set_t command_buffers;
  ey_counter_t counters[EY_MAX_COUNTERS];
  uint64_t counts_at_command[EY_MAX_COUNTERS];
  uint64_t counts_at_flush[EY_MAX_COUNTERS];
  uint64_t flushed_ns;
  ey_thread_t flusher;
  ey_condition_t ending;
  bool is_ending;
  ey_records_writer_t writer;  // its lock guards all of the above
};

// Returns whether the id is new.
static bool add_id(ey_profiler_t *profiler, id_set_t *set, uint64_t id) {
  if (id / 8 >= set->size) {
    size_t size = id / 4 + 64;
    uint8_t *grown = ey_reallocate(profiler->heap, set->bits, size);
    if (!grown) return true;  // describing it twice does no harm
    memset(grown + set->size, 0, size - set->size);
    *set = (id_set_t){grown, size};
  }
  bool is_new = !(set->bits[id / 8] >> id % 8 & 1);
  set->bits[id / 8] |= (uint8_t)(1 << id % 8);
  return is_new;
}

static uint64_t device_position(const ey_profiler_t *profiler, const ey_device_t *device) {
  size_t position = 0;
  while (profiler->options.devices[position] != device) position++;
  return position;
}

static uint64_t command_buffer_id(const ey_operation_t *operation) {
  return operation->command_buffer ? operation->command_buffer->id : 0;
}

static const char *command_name(const ey_command_t *command) {
  static const char *const names[] = {"fill", "update", "copy", NULL, "collective"};
  if (command->kind != EY_COMMAND_DISPATCH) return names[command->kind];
  return command->dispatch.executable->kernels[command->dispatch.kernel].name;
}

static void describe_executable(ey_profiler_t *profiler, const ey_executable_t *executable) {
  if (!HAS(profiler, EXECUTABLE_METADATA) ||
      !add_id(profiler, &profiler->executables, executable->id))
    return;
  const ey_executable_info_t *info = &executable->info;
  WRITE_WITH_TEXTS(profiler, executable, info->format, info->features, executable->id,
                   device_position(profiler, executable->device), info->data_size,
                   info->kernel_count);
  for (size_t i = 0; i < info->kernel_count; i++)
    WRITE_WITH_TEXTS(profiler, kernel, info->kernels[i].name, NULL, executable->id, i,
                     info->kernels[i].binding_count, info->kernels[i].constant_count);
}

static void describe_command(ey_profiler_t *profiler, const ey_operation_t *operation,
                             size_t index) {
  const ey_command_t *command = &operation->commands[index];
  ey_profile_command_t record = {
      .command_buffer = command_buffer_id(operation),
      .operation = operation->command_buffer ? 0 : ey_operation_id(operation),
      .index = index,
      .device = device_position(profiler, operation->device),
      .kind = command->kind,
  };
  ey_record_extras_t extras = {{command_name(command)}};
  for (size_t i = 0; i < command->range_count; i++) record.bytes += command->ranges[i].length;
  if (command->kind == EY_COMMAND_DISPATCH) {
    const uint32_t *workgroups = command->dispatch.workgroups;
    describe_executable(profiler, command->dispatch.executable);
    record.executable = command->dispatch.executable->id;
    record.kernel = command->dispatch.kernel;
    record.workgroups = (uint64_t)workgroups[0] * workgroups[1] * workgroups[2];
    record.operations = command->dispatch.operations;
    extras.texts[1] = command->dispatch.origin;
  }
  ey_records_write(&profiler->writer, EY_PROFILE_command, &record, sizeof record, extras);
}

static void on_submitted(ey_profiler_t *profiler, const ey_operation_t *operation) {
  uint64_t now = ey_clock_ns(), command_buffer = command_buffer_id(operation);
  if (!command_buffer || add_id(profiler, &profiler->command_buffers, command_buffer))
    for (size_t i = 0; i < operation->command_count; i++) describe_command(profiler, operation, i);
  if (HAS(profiler, QUEUE_EVENTS))
    WRITE(profiler, queue_event, ey_operation_id(operation),
          device_position(profiler, operation->device), operation->order.queue, operation->kind,
          command_buffer, operation->command_count, operation->order.waits.count,
          operation->order.signals.count, operation->range.length, now);
}

static ey_operation_times_t *times_of(const ey_operation_t *operation) {
  return &((ey_pending_t *)operation)->times;
}

static void on_finished(ey_profiler_t *profiler, const ey_operation_t *operation,
                        ey_status_t status) {
  const ey_operation_times_t *times = times_of(operation);
  uint64_t now = ey_clock_ns(), device = device_position(profiler, operation->device);
  uint64_t started = times->started_ns ? times->started_ns : now;
  if (HAS(profiler, HOST_EXECUTION))
    WRITE(profiler, host_execution, ey_operation_id(operation), device, operation->order.queue,
          command_buffer_id(operation), started, now, ey_status_code(status));
  if (HAS(profiler, DEVICE_QUEUE_EVENTS))
    WRITE(profiler, device_queue_event, ey_operation_id(operation), device, operation->order.queue,
          command_buffer_id(operation), times->first_command_ns ? times->first_command_ns : started,
          times->first_command_ns ? times->last_command_ns : now, ey_status_code(status));
}

static bool allows(int64_t wanted, uint64_t value) {
  return wanted < 0 || (uint64_t)wanted == value;
}

static bool passes_filter(const ey_profiler_t *profiler, const ey_event_t *event) {
  const ey_profile_filter_t *filter = &profiler->options.filter;
  const ey_operation_t *operation = event->operation;
  return allows(filter->command_buffer, command_buffer_id(operation)) &&
         allows(filter->command_index, event->command) &&
         allows(filter->device, device_position(profiler, event->device)) &&
         allows(filter->queue, operation->order.queue) &&
         (!filter->function ||
          ey_glob_matches(filter->function, command_name(&operation->commands[event->command])));
}

static void read_counters(const ey_profiler_t *profiler, uint64_t *counts) {
  for (size_t i = 0; i < profiler->options.counter_count; i++)
    counts[i] = ey_counter_read(&profiler->counters[i]);
}

static void on_timed(ey_profiler_t *profiler, const ey_event_t *event) {
  const ey_operation_t *operation = event->operation;
  ey_operation_times_t *times = times_of(operation);
  if (!times->first_command_ns) times->first_command_ns = event->start_ns;
  times->last_command_ns = event->end_ns;
  if (!passes_filter(profiler, event)) return;
  uint64_t id = ey_operation_id(operation), command_buffer = command_buffer_id(operation);
  if (HAS(profiler, COMMAND_REGION_EVENTS) && command_buffer)
    WRITE(profiler, command_region, id, command_buffer, event->command, event->start_ns,
          event->end_ns);
  if (operation->commands[event->command].kind != EY_COMMAND_DISPATCH) return;
  // On a CPU, a kernel's run is a span of host execution too.
  if (HAS(profiler, DISPATCH_EVENTS) || HAS(profiler, HOST_EXECUTION))
    WRITE(profiler, dispatch_event, id, command_buffer, event->command, event->start_ns,
          event->end_ns);
  if (!HAS(profiler, COUNTERS)) return;
  for (size_t i = 0; i < profiler->options.counter_count; i++)
    WRITE(profiler, counter_sample, id, command_buffer, event->command, i,
          ey_counter_read(&profiler->counters[i]) - profiler->counts_at_command[i]);
}

static bool traces(const ey_observer_t *observer, const ey_event_t *event) {
  return passes_filter((const ey_profiler_t *)observer, event);
}

#define WRITE_WITH_DATA(profiler, name, data, size, ...)                                           \
  (ey_records_write(&(profiler)->writer, EY_PROFILE_##name, &(ey_profile_##name##_t){__VA_ARGS__}, \
                    sizeof(ey_profile_##name##_t), (ey_record_extras_t){.data_size = (size)}),     \
   ey_records_data(&(profiler)->writer, data, size))

static void describe_code(ey_profiler_t *profiler, const ey_executable_t *executable) {
  if (!add_id(profiler, &profiler->traced_executables, executable->id)) return;
  const ey_cpu_code_t *code = executable->native;
  for (size_t i = 0; i < executable->info.kernel_count; i++) {
    const ey_interpreted_kernel_t *kernel = &code->kernels[i].interpreted;
    WRITE_WITH_DATA(profiler, kernel_code, kernel->instructions,
                    kernel->instruction_count * sizeof(ey_instruction_t), executable->id, i,
                    kernel->lane_count);
  }
}

static ey_status_t refuse_to_trace(const ey_device_t *device) {
  return ey_status_make(EY_UNIMPLEMENTED,
                        "device '%s' cannot profile executable-traces of native code; compile with "
                        "--target=vmvx",
                        device->uri);
}

static void on_traced(ey_profiler_t *profiler, const ey_event_t *event) {
  const ey_command_t *command = &event->operation->commands[event->command];
  const ey_executable_t *executable = command->dispatch.executable;
  if (!event->data) {
    ey_records_fail(&profiler->writer, refuse_to_trace(event->device));
    return;
  }
  describe_code(profiler, executable);
  const ey_cpu_code_t *code = executable->native;
  size_t count = code->kernels[command->dispatch.kernel].interpreted.instruction_count;
  WRITE_WITH_DATA(profiler, instruction_trace, event->data, count * sizeof(uint64_t),
                  ey_operation_id(event->operation), command_buffer_id(event->operation),
                  event->command);
}

static void notify(ey_observer_t *observer, const ey_event_t *event) {
  ey_profiler_t *profiler = (ey_profiler_t *)observer;
  ey_mutex_lock(&profiler->writer.lock);
  switch (event->kind) {
    case EY_EVENT_OPERATION_SUBMITTED: on_submitted(profiler, event->operation); break;
    case EY_EVENT_OPERATION_STARTED: times_of(event->operation)->started_ns = ey_clock_ns(); break;
    case EY_EVENT_OPERATION_FINISHED: on_finished(profiler, event->operation, event->status); break;
    case EY_EVENT_COMMAND_TIMED: on_timed(profiler, event); break;
    case EY_EVENT_COMMAND_TRACED: on_traced(profiler, event); break;
    case EY_EVENT_EXECUTABLE_LOADED: describe_executable(profiler, event->executable); break;
    case EY_EVENT_COMMAND_STARTING:
      if (HAS(profiler, COUNTERS) && passes_filter(profiler, event))
        read_counters(profiler, profiler->counts_at_command);
      break;
    case EY_EVENT_MEMORY_ALLOCATED:
    case EY_EVENT_MEMORY_FREED:
      if (HAS(profiler, MEMORY_EVENTS))
        WRITE(profiler, memory_event, device_position(profiler, event->device), event->memory_kind,
              event->offset, event->size, event->kind == EY_EVENT_MEMORY_FREED, ey_clock_ns());
      break;
    default: break;
  }
  ey_mutex_unlock(&profiler->writer.lock);
}

static void flush_locked(ey_profiler_t *profiler) {
  uint64_t now = ey_clock_ns();
  for (size_t i = 0; HAS(profiler, COUNTER_RANGES) && i < profiler->options.counter_count; i++) {
    uint64_t count = ey_counter_read(&profiler->counters[i]);
    WRITE(profiler, counter_range, i, profiler->flushed_ns, now,
          count - profiler->counts_at_flush[i]);
    profiler->counts_at_flush[i] = count;
  }
  profiler->flushed_ns = now;
  ey_records_flush(&profiler->writer);
}

void ey_profiler_flush(ey_profiler_t *profiler) {
  ey_mutex_lock(&profiler->writer.lock);
  flush_locked(profiler);
  ey_mutex_unlock(&profiler->writer.lock);
}

static void *flush_regularly(void *argument) {
  ey_profiler_t *profiler = argument;
  uint64_t interval_ns = (uint64_t)EY_MIN(profiler->options.flush_interval_ms, INT32_MAX) * 1000000;
  ey_mutex_lock(&profiler->writer.lock);
  while (!profiler->is_ending) {
    uint64_t due = ey_clock_ns() + interval_ns;
    if (!ey_condition_wait(&profiler->ending, &profiler->writer.lock, due)) flush_locked(profiler);
  }
  ey_mutex_unlock(&profiler->writer.lock);
  return NULL;
}

static ey_status_t start_flusher(ey_profiler_t *profiler) {
  ey_condition_initialize(&profiler->ending);
  if (!profiler->options.flush_interval_ms) return NULL;
  return ey_thread_start(flush_regularly, profiler, 0, &profiler->flusher);
}

static void stop_flusher(ey_profiler_t *profiler) {
  ey_mutex_lock(&profiler->writer.lock);
  profiler->is_ending = true;
  ey_condition_signal(&profiler->ending);
  ey_mutex_unlock(&profiler->writer.lock);
  ey_thread_join(&profiler->flusher);
  ey_condition_destroy(&profiler->ending);
}

static ey_status_t check_families(uint32_t families, const ey_device_t *device) {
  uint32_t missing = 0;
  if (!ey_has_metrics(device)) missing |= 1u << EY_PROFILE_DEVICE_METRICS;
  if (!(device->driver.flags & EY_DRIVER_HOST_MEMORY))
    missing |= 1u << EY_PROFILE_HOST_EXECUTION | 1u << EY_PROFILE_COUNTERS |
               1u << EY_PROFILE_COUNTER_RANGES | 1u << EY_PROFILE_EXECUTABLE_TRACES;
  if (!(families & missing)) return NULL;
  return ey_status_make(EY_UNIMPLEMENTED, "device '%s' cannot profile %s", device->uri,
                        ey_profile_family_names[__builtin_ctz(families & missing)]);
}

static ey_status_t open_sources(ey_profiler_t *profiler) {
  const ey_profiler_options_t *options = &profiler->options;
  for (size_t i = 0; i < options->device_count; i++) {
    EY_TRY(check_families(options->families, options->devices[i]));
    if (HAS(profiler, EXECUTABLE_TRACES) && atomic_load(&options->devices[i]->has_native_code))
      return refuse_to_trace(options->devices[i]);
    if (HAS(profiler, DEVICE_METRICS)) EY_TRY(ey_check_metrics(options->devices[i]));
  }
  if (options->counter_count > EY_MAX_COUNTERS)
    return ey_status_make(EY_OUT_OF_RANGE, "a profile has at most %d counters", EY_MAX_COUNTERS);
  for (size_t i = 0; i < options->counter_count; i++)
    EY_TRY(ey_counter_open(options->counters[i], profiler->heap, &profiler->counters[i]));
  return ey_records_open(&profiler->writer, options->path, EY_PROFILE_MAGIC, EY_PROFILE_VERSION);
}

static void destroy(ey_profiler_t *profiler) {
  for (size_t i = 0; i < EY_MAX_COUNTERS; i++) ey_counter_close(&profiler->counters[i]);
  ey_free(profiler->heap, profiler->executables.bits);
  ey_free(profiler->heap, profiler->traced_executables.bits);
  ey_free(profiler->heap, profiler->command_buffers.bits);
  ey_free(profiler->heap, profiler);
}

ey_status_t ey_profiler_begin(const ey_profiler_options_t *options, ey_allocator_t heap,
                              ey_profiler_t **out) {
  *out = NULL;
  ey_profiler_t *profiler = ey_allocate(heap, 1, sizeof *profiler);
  if (!profiler) return ey_out_of_memory("a profiler");
  profiler->options = *options;
  profiler->heap = heap;
  ey_status_t status = open_sources(profiler);
  if (status) {
    destroy(profiler);
    return status;
  }
  profiler->observer =
      (ey_observer_t){notify,
                      HAS(profiler, HOST_EXECUTION) || HAS(profiler, DEVICE_QUEUE_EVENTS) ||
                          HAS(profiler, DISPATCH_EVENTS) || HAS(profiler, COMMAND_REGION_EVENTS) ||
                          HAS(profiler, COUNTERS) || HAS(profiler, EXECUTABLE_TRACES),
                      HAS(profiler, EXECUTABLE_TRACES) ? traces : NULL};
  profiler->flushed_ns = ey_clock_ns();
  read_counters(profiler, profiler->counts_at_flush);
  WRITE_WITH_TEXTS(profiler, session, "eyrie " EY_VERSION, NULL, profiler->flushed_ns,
                   options->families);
  for (size_t i = 0; i < options->counter_count; i++)
    WRITE_WITH_TEXTS(profiler, counter, options->counters[i], NULL, i);
  for (size_t i = 0; i < options->device_count; i++) {
    WRITE_WITH_TEXTS(profiler, device, options->devices[i]->uri, NULL, i);
    ey_device_observe(options->devices[i], EY_OBSERVER_PROFILER, &profiler->observer);
  }
  profiler->sampler =
      (ey_metric_sampler_t){options->devices, options->device_count, &profiler->writer};
  status = start_flusher(profiler);
  if (!status && HAS(profiler, DEVICE_METRICS))
    status = ey_metric_sampler_start(&profiler->sampler);
  if (status) return ey_status_join(status, ey_profiler_end(profiler));
  *out = profiler;
  return NULL;
}

ey_status_t ey_profiler_end(ey_profiler_t *profiler) {
  for (size_t i = 0; i < profiler->options.device_count; i++)
    ey_device_observe(profiler->options.devices[i], EY_OBSERVER_PROFILER, NULL);
  ey_metric_sampler_stop(&profiler->sampler);
  stop_flusher(profiler);
  flush_locked(profiler);
  WRITE(profiler, end, ey_clock_ns());
  ey_status_t status = ey_records_close(&profiler->writer);
  destroy(profiler);
  return status;
}
