// Opening devices, registering drivers, and wrapping allocators.
#include "runtime/drivers/drivers.h"
#include "support.h"

static ey_status_t try_device(fixture_t *fixture, const char *uri) {
  ey_device_t *device;
  ey_status_t status = ey_device_create(uri, fixture->heap, &device);
  ey_device_release(device);
  return status;
}

static void bad_uris_are_explained(void **state) {
  assert_ok(try_device(*state, NULL));
  assert_ok(try_device(*state, "local-task?workers=2"));
  assert_fails(try_device(*state, "tpu://0"), EY_NOT_FOUND,
               "the drivers are local-sync, local-task");
  assert_fails(try_device(*state, "local-task://1"), EY_NOT_FOUND, "takes no path");
  assert_fails(try_device(*state, "local-sync://?workers=2"), EY_INVALID_ARGUMENT, "'workers'");
  assert_fails(try_device(*state, "local-task://?workers=two"), EY_INVALID_ARGUMENT, "not 'two'");
  assert_fails(try_device(*state, "local-task://?threads=2"), EY_INVALID_ARGUMENT, "options are");
}

static void an_application_registers_its_own_driver(void **state) {
  fixture_t *fixture = *state;
  static ey_driver_t mine, partial = {sizeof partial, "partial"};
  mine = ey_null_driver;
  assert_fails(ey_driver_register(&mine), EY_ALREADY_EXISTS, "'null'");
  assert_fails(ey_driver_register(&partial), EY_INVALID_ARGUMENT, "lacks");
  mine.name = "mine";
  assert_ok(ey_driver_register(&mine));
  ey_range_t foreign = new_buffer(fixture, NULL, 2);
  fixture->device = new_device(fixture, "mine://");
  ey_range_t own = new_buffer(fixture, NULL, 2);
  ey_semaphore_t *line = new_semaphore(fixture, 0);
  assert_fails(ey_queue_copy(fixture->device, STEP(line, 0), foreign, own), EY_INVALID_ARGUMENT,
               "a buffer of another");
  assert_ok(ey_queue_fill(fixture->device, STEP(line, 0), own, "hi", 2));
  assert_ok(ey_semaphore_wait(line, 1, PATIENCE_NS));
  assert_holds(own, "hi", 2);
}

static void count_cleanup(void *count) { ++*(int *)count; }

static void imported_memory_is_used_in_place(void **state) {
  fixture_t *fixture = *state;
  char text[] = "....";
  int cleanups = 0;
  ey_range_t range = {.length = 4};
  ey_cleanup_t cleanup = {count_cleanup, &cleanups};
  assert_fails(ey_buffer_import(new_device(fixture, "null"), text, 4, cleanup, &range.buffer),
               EY_UNAVAILABLE, "in place");
  assert_ok(ey_buffer_import(fixture->device, text, 4, cleanup, &range.buffer));
  assert_ok(ey_queue_fill(fixture->device, ORDER(NO_POINTS, NO_POINTS), range, "ab", 2));
  ey_buffer_release(range.buffer);
  assert_string_equal(text, "abab");
  assert_int_equal(cleanups, 1);
}

static ey_buffer_t *allocate(ey_device_t *device, uint64_t size) {
  ey_buffer_t *buffer;
  assert_ok(ey_buffer_allocate(device, EY_MEMORY_DEVICE, size, &buffer));
  return buffer;
}

// Allocates and frees each size in turn, on a new device. Gives what the driver saw.
static ey_memory_statistics_t churn(fixture_t *fixture, const char *allocator, const int *sizes) {
  ey_device_t *device = new_device(fixture, "local-sync");
  assert_ok(ey_device_add_allocator(device, allocator));
  for (; *sizes; sizes++) ey_buffer_release(allocate(device, (uint64_t)*sizes));
  return ey_device_statistics(device, EY_MEMORY_DEVICE);
}

static void caching_reuses_exact_sizes_within_its_limits(void **state) {
  static const int sizes[] = {100, 2000, 100, 2000, 99, 0};
  assert_int_equal(churn(*state, "caching", sizes).allocated, 2199);
  assert_int_equal(churn(*state, "caching:host_local", sizes).allocated, 4299);
  assert_int_equal(churn(*state, "caching:*=1kib", sizes).allocated, 4199);
  assert_int_equal(churn(*state, "caching:DEVICE_LOCAL;Transfer|dispatch=*;;1", sizes).allocated,
                   4299);
  assert_int_equal(churn(*state, "caching:device_local=*;2050b;*", sizes).peak, 2000);
  assert_int_equal(churn(*state, "caching:*=1kb;*;1,*=1mib;*;1", sizes).allocated, 2199);
}

static void caching_gives_the_newest_uncleared_and_debug_fills_it(void **state) {
  fixture_t *fixture = *state;
  for (int has_debug = 0; has_debug < 2; has_debug++) {
    ey_device_t *device = new_device(fixture, "null");
    assert_ok(ey_device_add_allocator(device, "caching"));
    if (has_debug) assert_ok(ey_device_add_allocator(device, "debug"));
    ey_buffer_t *older = allocate(device, 3), *newer = allocate(device, 3);
    assert_ok(ey_buffer_write(older, 0, "old", 3));
    assert_ok(ey_buffer_write(newer, 0, "new", 3));
    assert_fails(ey_device_add_allocator(device, "debug"), EY_FAILED_PRECONDITION, "in use");
    ey_buffer_release(older);
    ey_buffer_release(newer);
    ey_buffer_t *reused = allocate(device, 3);
    release_later(fixture, reused);
    assert_holds((ey_range_t){reused}, has_debug ? "\xCD\xCD\xCD" : "new", 3);
  }
}

static void bad_allocators_are_explained(void **state) {
  ey_device_t *device = ((fixture_t *)*state)->device;
  assert_fails(ey_device_add_allocator(device, "pooling"), EY_INVALID_ARGUMENT,
               "debug and caching");
  assert_fails(ey_device_add_allocator(device, "caching:vram=1"), EY_INVALID_ARGUMENT, "'vram'");
  assert_fails(ey_device_add_allocator(device, "caching:*=1tb"), EY_INVALID_ARGUMENT,
               "'1tb' is not a size");
  assert_fails(ey_device_add_allocator(device, "caching:*,*,*,*,*,*,*,*,*,*,*,*,*,*,*,*,*"),
               EY_OUT_OF_RANGE, "16 pools");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(bad_uris_are_explained),
      TEST(an_application_registers_its_own_driver),
      TEST(imported_memory_is_used_in_place),
      TEST(caching_reuses_exact_sizes_within_its_limits),
      TEST(caching_gives_the_newest_uncleared_and_debug_fills_it),
      TEST(bad_allocators_are_explained),
  };
  return run_on("local-sync", tests, EY_COUNT_OF(tests));
}
