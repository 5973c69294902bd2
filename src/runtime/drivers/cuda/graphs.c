// Replays command buffers as CUDA graphs. A graph has buffer addresses built in, so each binding
// table needs its own. Capturing one costs as much as many launches, so that is done only when the
// same table is seen for the second time.

#include "runtime/drivers/cuda/device.h"

#define TABLES_KEPT 8
#define LEAST_COMMANDS 3

typedef struct {
  uint64_t *addresses;
  size_t count;
  uint64_t last_use;
  ey_cuda_handle_t graph;
} table_t;

typedef struct {
  uint64_t uses;
  table_t tables[TABLES_KEPT];
} recording_t;

static bool suits_graph(const ey_command_t *command) {
  return !ey_cuda_needs_host(command) && command->kind != EY_COMMAND_UPDATE;
}

ey_status_t ey_cuda_prepare(void *state, const ey_command_t *commands, size_t count,
                            void **native) {
  const ey_cuda_device_t *device = state;
  *native = NULL;
  if (!device->uses_graphs || count < LEAST_COMMANDS) return NULL;
  for (size_t i = 0; i < count; i++)
    if (!suits_graph(&commands[i])) return NULL;
  *native = ey_allocate(device->heap, 1, sizeof(recording_t));
  return *native ? NULL : ey_out_of_memory("a recording");
}

static void free_table(const ey_cuda_device_t *device, table_t *table) {
  if (table->graph) device->api->GraphExecDestroy(table->graph);
  ey_free(device->heap, table->addresses);
  *table = (table_t){0};
}

void ey_cuda_discard(void *state, void *native) {
  const ey_cuda_device_t *device = state;
  recording_t *recording = native;
  if (!recording) return;
  ey_cuda_enter(device);
  for (int i = 0; i < TABLES_KEPT; i++) free_table(device, &recording->tables[i]);
  ey_cuda_leave(device);
  ey_free(device->heap, recording);
}

// Only the table's addresses can vary. A buffer that a command names directly keeps its address for
// life.
static uint64_t address_in_slot(const ey_operation_t *operation, size_t slot) {
  return ey_range_address(operation, (ey_range_t){.slot = (uint32_t)slot});
}

static bool matches(const table_t *table, const ey_operation_t *operation) {
  if (!table->addresses || table->count != operation->table_count) return false;
  for (size_t i = 0; i < table->count; i++)
    if (table->addresses[i] != address_in_slot(operation, i)) return false;
  return true;
}

// NULL if the table is new. It is then remembered, if there is memory for that.
static table_t *find_table(const ey_cuda_device_t *device, recording_t *recording,
                           const ey_operation_t *operation) {
  table_t *oldest = recording->tables;
  for (table_t *table = recording->tables; table < recording->tables + TABLES_KEPT; table++) {
    if (matches(table, operation)) {
      table->last_use = ++recording->uses;
      return table;
    }
    if (table->last_use < oldest->last_use) oldest = table;
  }
  free_table(device, oldest);
  *oldest = (table_t){ey_allocate(device->heap, operation->table_count + 1, sizeof(uint64_t)),
                      operation->table_count, ++recording->uses};
  for (size_t i = 0; oldest->addresses && i < oldest->count; i++)
    oldest->addresses[i] = address_in_slot(operation, i);
  return NULL;
}

static ey_status_t capture(ey_cuda_device_t *device, const ey_operation_t *operation,
                           table_t *table) {
  ey_cuda_handle_t graph = NULL;
  EY_TRY(EY_CUDA(device, StreamBeginCapture, device->capture_stream, EY_CUDA_RELAXED_CAPTURE));
  ey_status_t status = ey_cuda_launch_commands(device, device->capture_stream, operation);
  status =
      ey_status_join(status, EY_CUDA(device, StreamEndCapture, device->capture_stream, &graph));
  if (!status) status = EY_CUDA(device, GraphInstantiateWithFlags, &table->graph, graph, 0);
  if (graph) device->api->GraphDestroy(graph);
  return status;
}

ey_status_t ey_cuda_launch_operation(ey_cuda_device_t *device, const ey_operation_t *operation) {
  recording_t *recording =
      operation->command_buffer ? ey_command_buffer_native(operation->command_buffer) : NULL;
  table_t *table = recording ? find_table(device, recording, operation) : NULL;
  if (!table) return ey_cuda_launch_commands(device, device->stream, operation);
  if (!table->graph) EY_TRY(capture(device, operation, table));
  return EY_CUDA(device, GraphLaunch, table->graph, device->stream);
}
