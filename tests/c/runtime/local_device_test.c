// The CPU drivers: their workers, their loader and their memory.
#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#if !defined(_WIN32)
#include <sys/wait.h>
#endif

#include "base/os/file.h"
#include "support.h"

#define NONE ((ey_range_t){0})

static ey_status_t run(fixture_t *fixture, ey_dispatch_t dispatch) {
  ey_semaphore_t *done = new_semaphore(fixture, 0);
  ey_order_t order = {NO_POINTS, POINTS({done, 1}), 0, EY_SUBMIT_INLINE};
  EY_TRY(ey_queue_dispatch(fixture->device, &order, &dispatch));
  return ey_semaphore_wait(done, 1, PATIENCE_NS);
}

static void every_workgroup_runs_once_at_any_count(void **state) {
  enum { LONGEST = 300 };
  static const char *const uris[] = {"local-task://?workers=1", "local-task://?workers=2",
                                     "local-task://?workers=3&spin_us=0",
                                     "local-task://?workers=12"};
  fixture_t *fixture = *state;
  for (size_t i = 0; i < EY_COUNT_OF(uris); i++) {
    fixture->device = new_device(fixture, uris[i]);
    ey_executable_t *kernels = new_kernels(fixture);
    int32_t expected[LONGEST] = {0};
    ey_range_t values = new_buffer(fixture, NULL, sizeof expected);
    for (uint32_t count = 0; count <= LONGEST; count++) {
      assert_ok(
          run(fixture, make_dispatch(fixture, kernels, KERNEL_ADD, count, 1, values, values)));
      for (uint32_t j = 0; j < count; j++) expected[j]++;
    }
    assert_holds(values, expected, sizeof expected);
  }
}

// KERNEL_MEET returns only if all of its workgroups run at the same time.
static ey_status_t meet(fixture_t *fixture, uint32_t workers) {
  ey_range_t counter = new_buffer(fixture, NULL, 4);
  return run(fixture, make_dispatch(fixture, new_kernels(fixture), KERNEL_MEET, workers, workers,
                                    counter, NONE));
}

static void sleeping_workers_wake_and_all_take_part(void **state) {
  fixture_t *fixture = *state;
  fixture->device = new_device(fixture, "local-task://?workers=3&spin_us=10&stack_size=1");
  for (int i = 0; i < 10; i++) {
    assert_ok(meet(fixture, 3));
    pause_ms(i % 3);
  }
}

#if !defined(_WIN32)
static void a_forked_child_gets_workers_of_its_own(void **state) {
#if defined(__SANITIZE_THREAD__) || defined(UNDER_QEMU)
  skip();  // neither can start threads after a fork
#endif
  fixture_t *fixture = *state;
  assert_ok(meet(fixture, 2));
  pid_t child = fork();
  if (child == 0) _exit(code_of(meet(fixture, 2)));
  int result;
  assert_int_equal(waitpid(child, &result, 0), child);
  assert_int_equal(result, 0);
}
#endif

static void each_worker_has_its_own_scratch(void **state) {
  fixture_t *fixture = *state;
  ey_executable_t *kernels = new_kernels(fixture);
  for (int64_t size = 1; size < 1 << 20; size *= 13) {
    ey_dispatch_t dispatch =
        make_dispatch(fixture, kernels, KERNEL_USE_SCRATCH, 40, size, NONE, NONE);
    dispatch.scratch_size = (uint64_t)size;
    assert_ok(run(fixture, dispatch));
  }
}

static void kernels_are_relocated_and_reach_libm(void **state) {
  fixture_t *fixture = *state;
  ey_range_t values = new_buffer(fixture, (double[]){3, -0.5}, 16);
  assert_ok(run(fixture, make_dispatch(fixture, new_kernels(fixture), KERNEL_TWICE_SQUARE, 2, 0,
                                       values, NONE)));
  assert_holds(values, (double[]){18, 0.5}, 16);
}

static void kernels_round_to_nearest_whatever_the_caller_does(void **state) {
  fixture_t *fixture = *state;
  ey_range_t values = new_buffer(fixture, (float[]){1, 1, 1, 1}, 16);
  ey_dispatch_t dispatch =
      make_dispatch(fixture, new_kernels(fixture), KERNEL_THIRD, 4, 0, values, NONE);
  static const float third = 1.0f / 3;
  static volatile float one = 1, rounded_down;
  fesetround(FE_DOWNWARD);
  ey_status_t status = run(fixture, dispatch);
  rounded_down = one / 3;
  fesetround(FE_TONEAREST);
  assert_ok(status);
  assert_true(rounded_down < third);
  assert_holds(values, (float[]){third, third, third, third}, 16);
}

static void the_loader_names_what_it_cannot_load(void **state) {
  fixture_t *fixture = *state;
  ey_executable_t *executable;
  ey_executable_info_t info = test_kernels();
  ey_kernel_info_t too_many[KERNEL_COUNT + 1] = {0};
  info.kernels = too_many;
  info.kernel_count++;
  assert_fails(ey_executable_load(fixture->device, &info, &executable), EY_NOT_FOUND,
               "ey_kernel_6");
  info.data_size = 1000;
  assert_fails(ey_executable_load(fixture->device, &info, &executable), EY_INVALID_ARGUMENT,
               "out of bounds");
  info.data_size = 10;
  assert_fails(ey_executable_load(fixture->device, &info, &executable), EY_INVALID_ARGUMENT,
               "header");
}

#if defined(__linux__)
static void perf_is_told_the_names_of_kernels_on_request(void **state) {
  fixture_t *fixture = *state;
  const char *path = ey_arena_format(&fixture->arena, "/tmp/perf-%ld.map", (long)getpid());
  setenv("EYRIE_PERF_MAP", "1", 1);
  new_kernels(fixture);
  unsetenv("EYRIE_PERF_MAP");
  ey_mapped_file_t map;
  assert_ok(ey_file_map(path, &map));
  unlink(path);
  assert_non_null(memmem(map.data, map.size, " twice_square\n", strlen(" twice_square\n")));
  ey_file_unmap(&map);
}
#endif

#if defined(_WIN32)
enum { LARGE_ALIGNMENT = 64 << 10 };  // it gives no huge pages
#else
enum { LARGE_ALIGNMENT = 2 << 20 };
#endif

static void buffers_are_aligned_padded_and_large_ones_reused(void **state) {
  (void)state;
  ey_device_t *device;
  assert_ok(ey_device_create("local-sync", EY_SYSTEM_HEAP, &device));
  for (uint64_t size = 1; size <= 8 << 20; size *= 2) {
    void *addresses[2];
    for (int i = 0; i < 2; i++) {
      ey_buffer_t *buffer;
      assert_ok(ey_buffer_allocate(device, EY_MEMORY_DEVICE, size, &buffer));
      assert_ok(ey_buffer_map(buffer, &addresses[i]));
      assert_int_equal((uintptr_t)addresses[i] % (size >= 1 << 20 ? LARGE_ALIGNMENT : 64), 0);
      memset(addresses[i], 1, size + EY_MEMORY_PADDING);
      ey_buffer_release(buffer);
    }
    if (size >= 1 << 20) assert_ptr_equal(addresses[0], addresses[1]);
  }
  ey_buffer_t *buffer;
  assert_fails(ey_buffer_allocate(device, EY_MEMORY_DEVICE, 1ull << 60, &buffer),
               EY_RESOURCE_EXHAUSTED, "bytes");
  ey_device_release(device);
}

int main(void) {
  const struct CMUnitTest tests[] = {
    TEST(every_workgroup_runs_once_at_any_count),
    TEST(sleeping_workers_wake_and_all_take_part),
#if !defined(_WIN32)
    TEST(a_forked_child_gets_workers_of_its_own),
#endif
    TEST(each_worker_has_its_own_scratch),
    TEST(kernels_are_relocated_and_reach_libm),
    TEST(kernels_round_to_nearest_whatever_the_caller_does),
    TEST(the_loader_names_what_it_cannot_load),
#if defined(__linux__)
    TEST(perf_is_told_the_names_of_kernels_on_request),
#endif
    TEST(buffers_are_aligned_padded_and_large_ones_reused),
  };
  return run_on("local-task://?workers=2", tests, EY_COUNT_OF(tests));
}
