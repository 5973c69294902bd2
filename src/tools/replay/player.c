// Plays the records in order on one thread, with a table from captured ids to live objects.
//
// A damaged replay could wait for a value that nothing will signal. So the player tracks the value
// that each semaphore is promised by the calls so far, and refuses to wait for more.
#include "tools/replay/player.h"

#include "base/hash.h"
#include "base/map.h"
#include "base/os/clock.h"
#include "runtime/hal/object.h"

typedef enum { BUFFER, EXECUTABLE, COMMAND_BUFFER, SEMAPHORE } object_kind_t;

typedef struct {
  object_kind_t kind;
  union {
    void *handle;  // NULL once released
    ey_buffer_t *buffer;
    ey_executable_t *executable;
    ey_command_buffer_t *command_buffer;
    ey_semaphore_t *semaphore;
  };
  uint64_t promised;  // of a semaphore: the value that the calls so far are sure to bring it to
  bool was_failed;    // by the host
} object_t;

typedef struct {
  ey_arena_t arena;
  ey_playback_t *playback;
  const ey_record_t *record;
  ey_map_t objects_by_id;
  EY_LIST(object_t *) objects;
  EY_LIST(ey_kernel_info_t) kernels;        // for the next executable
  EY_LIST(const ey_record_t *) commands;    // for the next command buffer or operation
  EY_LIST(const ey_record_t *) unpromised;  // operations whose waits nothing is yet sure to meet
  int scope_depth;
  uint64_t scope_start_ns;
} player_t;

static void check(player_t *player, ey_status_t status) { ey_arena_check(&player->arena, status); }

static _Noreturn void damaged(player_t *player, const char *problem) {
  ey_arena_fail(&player->arena, EY_DATA_LOSS, "the replay is damaged: %s", problem);
}

static object_t *add_object(player_t *player, object_kind_t kind, uint64_t id) {
  uint64_t key[] = {kind, id};
  if (ey_map_get_bytes(&player->objects_by_id, key, sizeof key))
    damaged(player, "it creates an object twice");
  object_t *object = EY_MAKE(&player->arena, object_t, kind);
  ey_map_put_bytes(&player->objects_by_id, key, sizeof key, object);
  EY_PUSH(&player->arena, player->objects, object);
  return object;
}

static object_t *find_object(player_t *player, object_kind_t kind, uint64_t id) {
  uint64_t key[] = {kind, id};
  object_t *object = ey_map_get_bytes(&player->objects_by_id, key, sizeof key);
  if (!object || !object->handle) damaged(player, "it uses an object that does not exist");
  return object;
}

static void release_object(object_t *object) {
  switch (object->kind) {
    case BUFFER: ey_buffer_release(object->buffer); break;
    case EXECUTABLE: ey_executable_release(object->executable); break;
    case COMMAND_BUFFER: ey_command_buffer_release(object->command_buffer); break;
    case SEMAPHORE: ey_semaphore_release(object->semaphore); break;
  }
  object->handle = NULL;
}

static ey_device_t *find_device(player_t *player, uint64_t position) {
  if (position >= player->playback->capture->device_count)
    damaged(player, "it uses a device that does not exist");
  return player->playback->devices[position];
}

static const void *find_contents(player_t *player, uint64_t file, uint64_t offset, uint64_t size,
                                 const void *data) {
  const ey_capture_t *capture = player->playback->capture;
  if (!file) return data;
  if (file > (uint64_t)capture->files.count ||
      !ey_span_fits(offset, size, capture->files.items[file - 1].size))
    damaged(player, "it reads outside a file");
  return capture->files.items[file - 1].data + offset;
}

static ey_buffer_t *add_buffer(player_t *player, uint64_t id, uint64_t device, uint64_t kind,
                               uint64_t size) {
  object_t *object = add_object(player, BUFFER, id);
  check(player, ey_buffer_allocate(find_device(player, device), (ey_memory_kind_t)kind, size,
                                   &object->buffer));
  return object->buffer;
}

static void play_buffer(player_t *player, const ey_replay_buffer_t *record) {
  add_buffer(player, record->buffer, record->device, record->kind, record->size);
}

// A copy has the alignment and the padding that kernels count on.
static void play_constant(player_t *player, const ey_replay_constant_t *record) {
  const void *data =
      find_contents(player, record->file, record->file_offset, record->size, player->record->data);
  ey_buffer_t *buffer =
      add_buffer(player, record->buffer, record->device, EY_MEMORY_DEVICE, record->size);
  check(player, ey_buffer_write(buffer, 0, data, record->size));
}

static void play_write(player_t *player, const ey_replay_buffer_write_t *record) {
  const void *data =
      find_contents(player, record->file, record->file_offset, record->size, player->record->data);
  check(player, ey_buffer_write(find_object(player, BUFFER, record->buffer)->buffer, record->offset,
                                data, record->size));
}

static void play_read(player_t *player, const ey_replay_buffer_read_t *record) {
  ey_playback_t *playback = player->playback;
  ey_buffer_t *buffer = find_object(player, BUFFER, record->buffer)->buffer;
  if (record->size > ey_buffer_size(buffer)) damaged(player, "it reads outside a buffer");
  void *data = ey_arena_allocate(&player->arena, record->size, 1);
  check(player, ey_buffer_read(buffer, record->offset, data, record->size));
  playback->read_count++;
  if (playback->reads) check(player, ey_output_write(playback->reads, data, record->size));
  if (playback->verifies && ey_hash_bytes(0, data, record->size) != record->digest)
    check(player,
          ey_status_make(
              EY_DATA_LOSS,
              "the bytes that the host reads from buffer %llu differ from the captured ones",
              (unsigned long long)record->buffer));
}

static void play_kernel(player_t *player, const ey_replay_kernel_t *record) {
  EY_PUSH(&player->arena, player->kernels,
          (ey_kernel_info_t){player->record->texts[0], (uint32_t)record->binding_count,
                             (uint32_t)record->constant_count});
}

static void play_executable(player_t *player, const ey_replay_executable_t *fields) {
  const ey_capture_t *capture = player->playback->capture;
  const ey_record_t *record = player->record;
  const ey_substitute_t *substitute = capture->substitutes[record - capture->file.records.items];
  ey_substitute_t used =
      substitute ? *substitute
                 : (ey_substitute_t){
                       record->texts[0], record->texts[1], {record->data, record->data_size}};
  ey_executable_info_t info = {sizeof info,
                               used.format,
                               used.features,
                               used.code.data,
                               used.code.size,
                               player->kernels.items,
                               (size_t)player->kernels.count};
  player->kernels.count = 0;
  object_t *object = add_object(player, EXECUTABLE, fields->executable);
  check(player,
        ey_executable_load(find_device(player, fields->device), &info, &object->executable));
}

static ey_range_t *read_ranges(player_t *player, const ey_replay_range_t *stored, uint64_t count) {
  ey_range_t *ranges = EY_NEW_ARRAY(&player->arena, ey_range_t, count);
  for (uint64_t i = 0; i < count; i++) {
    ey_buffer_t *buffer =
        stored[i].buffer ? find_object(player, BUFFER, stored[i].buffer)->buffer : NULL;
    ranges[i] = (ey_range_t){buffer, stored[i].offset, stored[i].length, (uint32_t)stored[i].slot};
  }
  return ranges;
}

// A command goes into `commands` or, if that is NULL, straight onto the queue.
typedef struct {
  ey_command_buffer_t *commands;
  ey_device_t *device;
  const ey_order_t *order;
} destination_t;

#define ISSUE(to, verb, ...)                                            \
  ((to).commands ? ey_command_buffer_##verb((to).commands, __VA_ARGS__) \
                 : ey_queue_##verb((to).device, (to).order, __VA_ARGS__))

static ey_status_t issue_command(player_t *player, const ey_record_t *record, destination_t to) {
  const ey_replay_command_t *command = record->fields;
  const ey_range_t *ranges =
      read_ranges(player, (const ey_replay_range_t *)record->data, command->range_count);
  const uint8_t *data = record->data + command->range_count * sizeof(ey_replay_range_t);
  size_t data_size = (size_t)(record->data + record->data_size - data);
  if (command->kind == EY_COMMAND_FILL) return ISSUE(to, fill, ranges[0], data, data_size);
  if (command->kind == EY_COMMAND_UPDATE) return ISSUE(to, update, data, ranges[0]);
  if (command->kind == EY_COMMAND_COPY) return ISSUE(to, copy, ranges[0], ranges[1]);
  size_t binding_count = command->range_count - (command->is_indirect != 0);
  ey_dispatch_t dispatch = {
      .size = sizeof dispatch,
      .executable = find_object(player, EXECUTABLE, command->executable)->executable,
      .kernel = (uint32_t)command->kernel,
      .workgroups = {(uint32_t)command->workgroups_x, (uint32_t)command->workgroups_y,
                     (uint32_t)command->workgroups_z},
      .indirect = command->is_indirect ? &ranges[binding_count] : NULL,
      .constants = (const uint32_t *)data,
      .constant_count = data_size / sizeof(uint32_t),
      .bindings = ranges,
      .binding_count = binding_count,
      .scratch_size = command->scratch_size,
      .fault = record->texts[0],
      .origin = record->texts[1],
      .operations = command->operations,
  };
  return ISSUE(to, dispatch, &dispatch);
}

static void play_command_buffer(player_t *player, const ey_replay_command_buffer_t *record) {
  object_t *object = add_object(player, COMMAND_BUFFER, record->command_buffer);
  check(player, ey_command_buffer_create(find_device(player, record->device),
                                         (uint32_t)record->slot_count, &object->command_buffer));
  for (int i = 0; i < player->commands.count; i++)
    check(player, issue_command(player, player->commands.items[i],
                                (destination_t){object->command_buffer}));
  player->commands.count = 0;
  check(player, ey_command_buffer_finish(object->command_buffer));
}

// If its waits are sure to be met, so are its signals.
static bool try_to_promise(player_t *player, const ey_record_t *record) {
  const ey_replay_operation_t *operation = record->fields;
  const ey_replay_timepoint_t *point = (const ey_replay_timepoint_t *)record->data;
  for (uint64_t i = 0; i < operation->wait_count; i++, point++)
    if (find_object(player, SEMAPHORE, point->semaphore)->promised < point->value) return false;
  for (uint64_t i = 0; i < operation->signal_count; i++, point++) {
    object_t *semaphore = find_object(player, SEMAPHORE, point->semaphore);
    semaphore->promised = EY_MAX(semaphore->promised, point->value);
  }
  return true;
}

// One thread makes all the calls, so waiting for what is not promised would be waiting for ever.
static void settle_promises(player_t *player) {
  for (int before = -1; before != player->unpromised.count;) {
    before = player->unpromised.count;
    player->unpromised.count = 0;
    for (int i = 0; i < before; i++)
      if (!try_to_promise(player, player->unpromised.items[i]))
        player->unpromised.items[player->unpromised.count++] = player->unpromised.items[i];
  }
}

static ey_timepoints_t read_timepoints(player_t *player, const ey_replay_timepoint_t *stored,
                                       uint64_t count) {
  ey_timepoint_t *points = EY_NEW_ARRAY(&player->arena, ey_timepoint_t, count);
  for (uint64_t i = 0; i < count; i++)
    points[i] = (ey_timepoint_t){find_object(player, SEMAPHORE, stored[i].semaphore)->semaphore,
                                 stored[i].value};
  return (ey_timepoints_t){points, count};
}

static ey_status_t submit(player_t *player, const ey_replay_operation_t *record,
                          const ey_order_t *order, const ey_replay_range_t *table) {
  ey_device_t *device = find_device(player, record->device);
  if (record->kind == EY_OPERATION_ALLOCA)
    return ey_queue_alloca(device, order, NULL, record->size,
                           &add_object(player, BUFFER, record->buffer)->buffer);
  if (record->kind == EY_OPERATION_DEALLOCA)
    return ey_queue_dealloca(device, order, find_object(player, BUFFER, record->buffer)->buffer);
  if (record->kind == EY_OPERATION_READ) {
    const void *data = find_contents(player, record->file, record->file_offset, record->size,
                                     table + record->table_count);
    ey_range_t target = {find_object(player, BUFFER, record->buffer)->buffer, record->offset,
                         record->size};
    return ey_queue_update(device, order, data, target);
  }
  if (record->kind != EY_OPERATION_EXECUTE) damaged(player, "it has an operation of no known kind");
  if (player->commands.count)
    return issue_command(player, player->commands.items[0], (destination_t){NULL, device, order});
  if (!record->command_buffer) return ey_queue_barrier(device, order);
  return ey_queue_execute(
      device, order, find_object(player, COMMAND_BUFFER, record->command_buffer)->command_buffer,
      read_ranges(player, table, record->table_count), record->table_count);
}

static void play_operation(player_t *player, const ey_replay_operation_t *record) {
  const ey_replay_timepoint_t *waits = (const ey_replay_timepoint_t *)player->record->data;
  const ey_replay_timepoint_t *signals = waits + record->wait_count;
  // The other flags are the VM's own, and only matter after a failure.
  ey_order_t order = {read_timepoints(player, waits, record->wait_count),
                      read_timepoints(player, signals, record->signal_count),
                      (uint32_t)record->queue, record->flags & EY_SUBMIT_INLINE};
  check(player, submit(player, record, &order,
                       (const ey_replay_range_t *)(signals + record->signal_count)));
  player->commands.count = 0;
  if (!try_to_promise(player, player->record))
    EY_PUSH(&player->arena, player->unpromised, player->record);
}

// The four records of semaphores have the same layout.
static void play_semaphore(player_t *player, const ey_replay_semaphore_t *record) {
  uint16_t kind = player->record->kind;
  object_t *object = (kind == EY_REPLAY_semaphore ? add_object : find_object)(player, SEMAPHORE,
                                                                              record->semaphore);
  if (kind == EY_REPLAY_semaphore_wait) {
    settle_promises(player);
    if (record->value > object->promised)
      damaged(player, "it waits for a value that nothing signals");
    if (!object->was_failed)
      check(player, ey_semaphore_wait(object->semaphore, record->value, EY_FOREVER));
  } else if (kind == EY_REPLAY_semaphore_fail) {
    ey_semaphore_fail(object->semaphore, ey_status_make((ey_status_code_t)record->value, "%s",
                                                        player->record->texts[0]));
    object->was_failed = true;
    object->promised = UINT64_MAX;
  } else {
    check(player,
          kind == EY_REPLAY_semaphore
              ? ey_semaphore_create(find_device(player, 0), record->value, &object->semaphore)
              : ey_semaphore_signal(object->semaphore, record->value));
    object->promised = EY_MAX(object->promised, record->value);
  }
}

static void play_scope(player_t *player, bool begins) {
  ey_playback_t *playback = player->playback;
  if (!playback->scope || strcmp(playback->scope, player->record->texts[0]) != 0) return;
  if (begins && player->scope_depth++ == 0) player->scope_start_ns = ey_clock_ns();
  if (!begins && --player->scope_depth == 0)
    playback->scope_ns += ey_clock_ns() - player->scope_start_ns;
}

static void play_record(player_t *player, const ey_record_t *record) {
  const uint64_t *id = record->fields;
  switch (record->kind) {
    case EY_REPLAY_scope_begin:
    case EY_REPLAY_scope_end: play_scope(player, record->kind == EY_REPLAY_scope_begin); break;
    case EY_REPLAY_buffer: play_buffer(player, record->fields); break;
    case EY_REPLAY_constant: play_constant(player, record->fields); break;
    case EY_REPLAY_buffer_write: play_write(player, record->fields); break;
    case EY_REPLAY_buffer_read: play_read(player, record->fields); break;
    case EY_REPLAY_buffer_release: release_object(find_object(player, BUFFER, *id)); break;
    case EY_REPLAY_kernel: play_kernel(player, record->fields); break;
    case EY_REPLAY_executable: play_executable(player, record->fields); break;
    case EY_REPLAY_executable_release: release_object(find_object(player, EXECUTABLE, *id)); break;
    case EY_REPLAY_command: EY_PUSH(&player->arena, player->commands, record); break;
    case EY_REPLAY_command_buffer: play_command_buffer(player, record->fields); break;
    case EY_REPLAY_command_buffer_release:
      release_object(find_object(player, COMMAND_BUFFER, *id));
      break;
    case EY_REPLAY_operation: play_operation(player, record->fields); break;
    case EY_REPLAY_semaphore:
    case EY_REPLAY_semaphore_signal:
    case EY_REPLAY_semaphore_wait:
    case EY_REPLAY_semaphore_fail: play_semaphore(player, record->fields); break;
    default: break;
  }
}

static void play_all(void *context) {
  player_t *player = context;
  const ey_records_t *records = &player->playback->capture->file.records;
  for (int i = 0; i < records->count; i++) play_record(player, player->record = &records->items[i]);
  player->record = NULL;
}

// Waits for all the work that can end, and cancels the rest. Returns the first failure of the work.
static ey_status_t finish_playback(player_t *player) {
  ey_status_t status = NULL;
  settle_promises(player);
  for (int i = 0; i < player->objects.count; i++) {
    const object_t *object = player->objects.items[i];
    if (object->kind == SEMAPHORE && object->handle && !object->was_failed)
      status = ey_status_join(status,
                              ey_semaphore_wait(object->semaphore, object->promised, EY_FOREVER));
  }
  for (int i = 0; i < player->objects.count; i++) {
    object_t *object = player->objects.items[i];
    if (object->kind == SEMAPHORE && object->handle && player->unpromised.count)
      ey_semaphore_fail(object->semaphore, ey_status_from_code(EY_CANCELLED));
    release_object(object);
  }
  return status;
}

ey_status_t ey_playback_run(ey_playback_t *playback) {
  player_t player = {.playback = playback};
  player.objects_by_id.arena = &player.arena;
  ey_status_t status = ey_arena_run(&player.arena, play_all, &player);
  if (status && player.record)
    status =
        ey_status_annotate(status, "replaying the %s record at byte %llu",
                           player.record->schema->name, (unsigned long long)player.record->offset);
  status = ey_status_join(status, finish_playback(&player));
  ey_arena_free(&player.arena);
  return status;
}
