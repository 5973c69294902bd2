#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/os/cpu_features.h"
#include "base/os/file.h"
#include "runtime/drivers/drivers.h"

static const char *current_uri;

void ey_test_check(ey_status_t status, ey_status_code_t code, const char *text, const char *file,
                   int line) {
  bool is_expected = ey_status_code(status) == code && strstr(ey_status_message(status), text);
  if (!is_expected) {
    print_error("expected %s '%s', got %s '%s'\n", ey_status_code_name(code), text,
                ey_status_code_name(ey_status_code(status)), ey_status_message(status));
  }
  ey_status_free(status);
  if (!is_expected) _fail(file, line);
}

ey_status_code_t code_of(ey_status_t status) {
  ey_status_code_t code = ey_status_code(status);
  ey_status_free(status);
  return code;
}

void pause_ms(int milliseconds) { usleep((useconds_t)milliseconds * 1000); }

bool await_flag(atomic_int *flag) {
  for (uint64_t i = 0; i < PATIENCE_NS / 1000000 && !*flag; i++) pause_ms(1);
  return *flag;
}

static void *reallocate(void *user, void *memory, size_t size) {
  fixture_t *fixture = user;
  if (size == 0) {
    free(memory);
    fixture->live_blocks--;
    return NULL;
  }
  if (++fixture->allocations == fixture->failing_allocation || size > 1u << 30) return NULL;
  if (!memory) fixture->live_blocks++;
  return realloc(memory, size);
}

int ey_test_set_up(void **state) {
  fixture_t *fixture = *state = calloc(1, sizeof *fixture);
  fixture->heap = (ey_allocator_t){reallocate, fixture};
  fixture->uri = current_uri;
  fixture->device = new_device(fixture, current_uri);
  return 0;
}

int ey_test_tear_down(void **state) {
  fixture_t *fixture = *state;
  ey_arena_free(&fixture->arena);
  // A device that is released with work in flight closes a little later.
  for (int i = 0; i < 10000 && fixture->live_blocks; i++) pause_ms(1);
  assert_int_equal(fixture->live_blocks, 0);
  free(fixture);
  return 0;
}

int run_on(const char *uri, const struct CMUnitTest *tests, size_t count) {
  ey_status_free(ey_driver_register(&ey_null_driver));
  current_uri = uri;
  printf("Device: %s\n", uri);
  return _cmocka_run_group_tests(uri, tests, count, NULL, NULL) != 0;
}

static void count_device(void *count, const char *path, const char *name, const char *details) {
  (void)path, (void)name, (void)details;
  ++*(int *)count;
}

int run_on_cpu_drivers(const struct CMUnitTest *tests, size_t count) {
  return run_on("local-sync", tests, count) | run_on("local-task", tests, count) |
         run_on("null", tests, count);
}

int run_on_every_driver(const struct CMUnitTest *tests, size_t count) {
  const char *chosen = getenv("EYRIE_TEST_DEVICE");
  if (chosen) return run_on(chosen, tests, count);
  ey_status_free(ey_driver_register(&ey_null_driver));
  int failed = 0;
  const ey_driver_t *driver;
  for (size_t i = 0; (driver = ey_driver_at(i)); i++) {
    int device_count = 0;
    ey_status_t status = driver->enumerate(count_device, &device_count);
    if (device_count) {
      failed |= run_on(driver->name, tests, count);
    } else {
      printf("Skipped %s, which has no device: %s\n", driver->name, ey_status_message(status));
    }
    ey_status_free(status);
  }
  return failed;
}

#define RELEASER(kind) \
  static void release_##kind(void *object) { ey_##kind##_release(object); }
RELEASER(device)
RELEASER(semaphore)
RELEASER(fence)
RELEASER(buffer)
RELEASER(command_buffer)
RELEASER(executable)

ey_device_t *new_device(fixture_t *fixture, const char *uri) {
  ey_device_t *device;
  assert_ok(ey_device_create(uri, fixture->heap, &device));
  ey_arena_defer(&fixture->arena, release_device, device);
  return device;
}

ey_semaphore_t *new_semaphore(fixture_t *fixture, uint64_t value) {
  ey_semaphore_t *semaphore;
  assert_ok(ey_semaphore_create(fixture->device, value, &semaphore));
  ey_arena_defer(&fixture->arena, release_semaphore, semaphore);
  return semaphore;
}

ey_fence_t *new_fence(fixture_t *fixture, ey_semaphore_t *semaphore, uint64_t value) {
  ey_fence_t *fence;
  assert_ok(ey_fence_create(fixture->heap, &fence));
  ey_arena_defer(&fixture->arena, release_fence, fence);
  if (semaphore) assert_ok(ey_fence_insert(fence, semaphore, value));
  return fence;
}

void release_later(fixture_t *fixture, ey_buffer_t *buffer) {
  ey_arena_defer(&fixture->arena, release_buffer, buffer);
}

ey_range_t new_buffer(fixture_t *fixture, const void *data, size_t size) {
  ey_buffer_t *buffer;
  assert_ok(ey_buffer_allocate(fixture->device, EY_MEMORY_DEVICE, size, &buffer));
  release_later(fixture, buffer);
  if (!data) data = ey_arena_allocate(&fixture->arena, size, 1);
  assert_ok(ey_buffer_write(buffer, 0, data, size));
  return (ey_range_t){buffer, 0, size};
}

ey_command_buffer_t *new_commands(fixture_t *fixture, uint32_t slot_count) {
  ey_command_buffer_t *commands;
  assert_ok(ey_command_buffer_create(fixture->device, slot_count, &commands));
  ey_arena_defer(&fixture->arena, release_command_buffer, commands);
  return commands;
}

const char *new_temporary_file(fixture_t *fixture, const void *data, size_t size) {
  char *path = ey_arena_format(&fixture->arena, "%s/file", ey_temporary_folder(&fixture->arena));
  assert_ok(ey_file_replace(path, data, size));
  return path;
}

void assert_holds(ey_range_t range, const void *expected, size_t size) {
  void *actual = test_malloc(size);
  assert_ok(ey_buffer_read(range.buffer, range.offset, actual, size));
  assert_memory_equal(actual, expected, size);
  test_free(actual);
}

uint64_t value_of(ey_semaphore_t *semaphore) {
  uint64_t value;
  assert_ok(ey_semaphore_query(semaphore, &value));
  return value;
}

ey_executable_info_t test_kernels(void) {
  static const ey_kernel_info_t kernels[KERNEL_COUNT] = {
      {"add", 2, 2},          {"fault_if_below", 1, 0}, {"use_scratch", 0, 2},
      {"twice_square", 1, 0}, {"third", 1, 0},          {"meet", 1, 2}};
  static ey_mapped_file_t file;
  if (!file.data) assert_ok(ey_file_map(TEST_KERNELS_PATH, &file));
  return (ey_executable_info_t){sizeof(ey_executable_info_t),
                                EY_HOST_ELF_FORMAT,
                                "",
                                file.data,
                                file.size,
                                kernels,
                                KERNEL_COUNT};
}

ey_executable_info_t kernels_of_device(fixture_t *fixture) {
  if (strstr(fixture->uri, "cuda") == fixture->uri) return cuda_test_kernels();
  if (strstr(fixture->uri, "hip") == fixture->uri) return hip_test_kernels();
  ey_executable_info_t info = test_kernels();
  if (strstr(fixture->uri, "vulkan") == fixture->uri) use_vulkan_kernels(fixture, &info);
  if (strstr(fixture->uri, "webgpu") == fixture->uri) use_webgpu_kernels(fixture, &info);
  return info;
}

ey_executable_t *new_kernels(fixture_t *fixture) {
  ey_executable_info_t info = kernels_of_device(fixture);
  ey_executable_t *executable;
  assert_ok(ey_executable_load(fixture->device, &info, &executable));
  ey_arena_defer(&fixture->arena, release_executable, executable);
  return executable;
}

ey_dispatch_t make_dispatch(fixture_t *fixture, ey_executable_t *executable, test_kernel_t kernel,
                            uint32_t workgroups, int64_t size, ey_range_t first,
                            ey_range_t second) {
  ey_range_t bindings[] = {first, second};
  const ey_kernel_info_t *info = &test_kernels().kernels[kernel];
  return (ey_dispatch_t){.size = sizeof(ey_dispatch_t),
                         .executable = executable,
                         .kernel = kernel,
                         .workgroups = {workgroups, 1, 1},
                         .constants = EY_COPY_ARRAY(&fixture->arena, uint32_t, &size, 2),
                         .constant_count = info->constant_count,
                         .bindings = EY_COPY_ARRAY(&fixture->arena, ey_range_t, bindings, 2),
                         .binding_count = info->binding_count};
}
