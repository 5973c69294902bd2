// Profiles and replays of HAL calls that no compiled module makes.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/profile/profiler.h"
#include "runtime/replay/recorder.h"
#include "tools/profile/profile.h"
#include "tools/replay/player.h"

enum { THREAD_COUNT = 4, FILLS_PER_THREAD = 300 };

typedef struct {
  ey_arena_t arena;
  ey_cli_t cli;
  char path[32];
  char other_path[32];
  ey_device_t *device;
  ey_recorder_t *recorder;
  ey_semaphore_t *semaphore;
  ey_timepoint_t points[2];
  ey_order_t order;
} fixture_t;

static void ok(ey_status_t status) {
  if (status) fail_msg("%s", ey_status_message(status));
}

static int set_up(void **state) {
  fixture_t *fixture = *state = calloc(1, sizeof *fixture);
  *fixture = (fixture_t){.cli = {&fixture->arena}, "/tmp/eyrie-XXXXXX", "/tmp/eyrie-XXXXXX"};
  close(mkstemp(fixture->path));
  close(mkstemp(fixture->other_path));
  ok(ey_device_create("local-task", EY_SYSTEM_HEAP, &fixture->device));
  return 0;
}

static int set_up_capture(void **state) {
  set_up(state);
  fixture_t *fixture = *state;
  ey_recorder_options_t options = {fixture->path, .devices = &fixture->device, .device_count = 1};
  ok(ey_recorder_begin(&options, EY_SYSTEM_HEAP, &fixture->recorder));
  ok(ey_semaphore_create(fixture->device, 0, &fixture->semaphore));
  return 0;
}

static int tear_down(void **state) {
  fixture_t *fixture = *state;
  ey_semaphore_release(fixture->semaphore);
  ey_device_release(fixture->device);
  if (fixture->recorder) ey_recorder_free(fixture->recorder);
  ey_arena_free(&fixture->arena);
  unlink(fixture->path);
  unlink(fixture->other_path);
  free(fixture);
  return 0;
}

// The order of the operation that takes the semaphore to `value`.
static const ey_order_t *step(fixture_t *fixture, uint64_t value) {
  fixture->points[0] = (ey_timepoint_t){fixture->semaphore, value - 1};
  fixture->points[1] = (ey_timepoint_t){fixture->semaphore, value};
  fixture->order = (ey_order_t){{&fixture->points[0], 1}, {&fixture->points[1], 1}};
  return &fixture->order;
}

// Leaves what the replay read in the other file.
static void play(void *context) {
  fixture_t *fixture = context;
  ey_capture_t *capture = ey_capture_read(&fixture->cli, fixture->path);
  ey_capture_prepare(&fixture->cli, capture, (ey_strings_t){0}, (ey_strings_t){0});
  ey_output_file_t reads;
  ok(ey_output_open(fixture->other_path, &reads));
  ok(ey_playback_run(&(ey_playback_t){capture, &fixture->device, true, &reads}));
  ok(ey_output_commit(&reads));
}

static void every_kind_of_transfer_is_replayed_in_semaphore_order(void **state) {
  fixture_t *fixture = *state;
  ey_device_t *device = fixture->device;
  ey_buffer_t *result, *transient;
  ey_command_buffer_t *commands;
  ey_file_t *file;
  ok(ey_file_replace(fixture->other_path, "..file", 6));
  ok(ey_file_open(fixture->other_path, false, EY_SYSTEM_HEAP, &file));
  ok(ey_buffer_allocate(device, EY_MEMORY_HOST, 12, &result));
  ok(ey_command_buffer_create(device, 1, &commands));
  ok(ey_command_buffer_update(commands, "new", (ey_range_t){NULL, 1, 3}));
  ok(ey_command_buffer_copy(commands, (ey_range_t){NULL, 0, 8}, (ey_range_t){result, 0, 8}));
  ok(ey_command_buffer_finish(commands));
  // Submitted backwards, and all before the host's signal lets any start.
  ok(ey_queue_alloca(device, step(fixture, 2), NULL, 8, &transient));
  ok(ey_queue_dealloca(device, step(fixture, 6), transient));
  ok(ey_queue_read(device, step(fixture, 5), file, 2, (ey_range_t){result, 8, 4}));
  ok(ey_queue_execute(device, step(fixture, 4), commands, &(ey_range_t){transient, 0, 8}, 1));
  ok(ey_queue_fill(device, step(fixture, 3), (ey_range_t){transient, 0, 8}, "ab", 2));
  ok(ey_semaphore_signal(fixture->semaphore, 1));
  ok(ey_semaphore_wait(fixture->semaphore, 6, EY_FOREVER));
  char captured[12];
  ok(ey_buffer_read(result, 0, captured, sizeof captured));
  assert_memory_equal(captured, "anewababfile", sizeof captured);
  ey_command_buffer_release(commands);
  ey_buffer_release(transient);
  ey_buffer_release(result);
  ey_file_release(file);
  ok(ey_recorder_end(fixture->recorder));

  ok(ey_arena_run(&fixture->arena, play, fixture));
  size_t size;
  const uint8_t *replayed = ey_cli_read_file(&fixture->cli, fixture->other_path, &size);
  assert_int_equal(size, sizeof captured);
  assert_memory_equal(replayed, captured, size);
}

static void expect_refusal(fixture_t *fixture, const char *what) {
  ok(ey_recorder_end(fixture->recorder));
  ey_status_t status = ey_arena_run(&fixture->arena, play, fixture);
  assert_int_equal(ey_status_code(status), EY_UNIMPLEMENTED);
  assert_non_null(strstr(ey_status_message(status), what));
  ey_status_free(status);
}

static ey_status_t do_nothing(void *user, const uint64_t arguments[4],
                              const ey_host_call_context_t *context) {
  (void)user, (void)arguments, (void)context;
  return NULL;
}

static void a_host_call_is_refused(void **state) {
  fixture_t *fixture = *state;
  ok(ey_queue_host_call(fixture->device, step(fixture, 1), &(ey_host_call_t){do_nothing}));
  ok(ey_semaphore_wait(fixture->semaphore, 1, EY_FOREVER));
  expect_refusal(fixture, "a host call");
}

static void an_imported_buffer_is_refused(void **state) {
  fixture_t *fixture = *state;
  ey_buffer_t *buffer;
  ok(ey_buffer_import(fixture->device, (char[8]){0}, 8, (ey_cleanup_t){0}, &buffer));
  ey_buffer_release(buffer);
  expect_refusal(fixture, "an imported buffer");
}

static void a_collective_is_refused(void **state) {
  fixture_t *fixture = *state;
  ey_collective_t sum = {.op = EY_ALL_REDUCE, .dtype = EY_I32, .count = 1, .send = {.length = 4}};
  ok(ey_channel_create(fixture->device, -1, -1, &sum.channel));
  ok(ey_buffer_allocate(fixture->device, EY_MEMORY_HOST, 4, &sum.send.buffer));
  sum.receive = sum.send;
  ok(ey_queue_collective(fixture->device, step(fixture, 1), &sum));
  ok(ey_semaphore_wait(fixture->semaphore, 1, EY_FOREVER));
  ey_buffer_release(sum.send.buffer);
  ey_channel_release(sum.channel);
  expect_refusal(fixture, "a collective");
}

static void *submit_fills(void *device) {
  ey_buffer_t *buffer;
  ey_semaphore_t *semaphore;
  ok(ey_buffer_allocate(device, EY_MEMORY_DEVICE, 64, &buffer));
  ok(ey_semaphore_create(device, 0, &semaphore));
  for (uint64_t i = 0; i < FILLS_PER_THREAD; i++) {
    ey_order_t order = {{&(ey_timepoint_t){semaphore, i}, 1},
                        {&(ey_timepoint_t){semaphore, i + 1}, 1}};
    ok(ey_queue_fill(device, &order, (ey_range_t){buffer, 0, 64}, "x", 1));
  }
  ok(ey_semaphore_wait(semaphore, FILLS_PER_THREAD, EY_FOREVER));
  ey_semaphore_release(semaphore);
  ey_buffer_release(buffer);
  return NULL;
}

static void a_profile_loses_nothing_between_threads_and_background_flushes(void **state) {
  fixture_t *fixture = *state;
  ey_profiler_options_t options = {
      .path = fixture->path,
      .families = 1u << EY_PROFILE_QUEUE_EVENTS | 1u << EY_PROFILE_HOST_EXECUTION |
                  1u << EY_PROFILE_MEMORY_EVENTS,
      .filter = {NULL, -1, -1, -1, -1},
      .flush_interval_ms = 1,
      .devices = &fixture->device,
      .device_count = 1,
  };
  ey_profiler_t *profiler;
  pthread_t threads[THREAD_COUNT];
  ok(ey_profiler_begin(&options, EY_SYSTEM_HEAP, &profiler));
  for (int i = 0; i < THREAD_COUNT; i++)
    pthread_create(&threads[i], NULL, submit_fills, fixture->device);
  for (int i = 0; i < THREAD_COUNT; i++) pthread_join(threads[i], NULL);
  ok(ey_profiler_end(profiler));

  const ey_profile_t *profile = ey_profile_read(&fixture->cli, fixture->path);
  assert_int_equal(profile->file.unread_size, 0);
  assert_int_equal(profile->records[EY_PROFILE_memory_event].count, 2 * THREAD_COUNT);
  assert_int_equal(profile->operations.count, THREAD_COUNT * FILLS_PER_THREAD);
  for (int i = 0; i < profile->operations.count; i++) {
    const ey_profile_operation_t *operation = profile->operations.items[i];
    assert_in_range(operation->start_ns, operation->submission->time_ns, operation->end_ns);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(every_kind_of_transfer_is_replayed_in_semaphore_order,
                                      set_up_capture, tear_down),
      cmocka_unit_test_setup_teardown(a_host_call_is_refused, set_up_capture, tear_down),
      cmocka_unit_test_setup_teardown(an_imported_buffer_is_refused, set_up_capture, tear_down),
      cmocka_unit_test_setup_teardown(a_collective_is_refused, set_up_capture, tear_down),
      cmocka_unit_test_setup_teardown(
          a_profile_loses_nothing_between_threads_and_background_flushes, set_up, tear_down),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
