// What the runtime's tests share: a heap that finds leaks, a device, and ready-made kernels.
#pragma once

// clang-format off
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
// clang-format on
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/arena.h"
#include "base/status.h"
#include "eyrie/driver.h"

// Long enough that only a hang runs into it.
#define PATIENCE_NS 60000000000u

#define assert_ok(call) ey_test_check(call, EY_OK, "", __FILE__, __LINE__)
#define assert_fails(call, code, text) ey_test_check(call, code, text, __FILE__, __LINE__)
void ey_test_check(ey_status_t status, ey_status_code_t code, const char *text, const char *file,
                   int line);
// Consumes the status. Unlike the assertions, it is safe on any thread.
ey_status_code_t code_of(ey_status_t status);

// The state of every test. Its end releases what the new_ functions made, and checks for leaks.
typedef struct fixture {
  ey_arena_t arena;
  ey_allocator_t heap;
  atomic_long live_blocks;
  atomic_long allocations;
  atomic_long failing_allocation;  // counts from 1; 0 for none
  const char *uri;
  ey_device_t *device;
} fixture_t;

#define TEST(function) cmocka_unit_test_setup_teardown(function, ey_test_set_up, ey_test_tear_down)
int ey_test_set_up(void **state);
int ey_test_tear_down(void **state);
// These return an exit code. The second uses the default device of each driver that has one, or
// only the device that EYRIE_TEST_DEVICE names.
int run_on(const char *uri, const struct CMUnitTest *tests, size_t count);
int run_on_every_driver(const struct CMUnitTest *tests, size_t count);
// For tests that need CPU code.
int run_on_cpu_drivers(const struct CMUnitTest *tests, size_t count);

ey_device_t *new_device(fixture_t *fixture, const char *uri);
ey_semaphore_t *new_semaphore(fixture_t *fixture, uint64_t value);
// A fence of one timepoint, or of none if `semaphore` is NULL.
ey_fence_t *new_fence(fixture_t *fixture, ey_semaphore_t *semaphore, uint64_t value);
// Device memory holding `data`, or zeros, as a range over all of it.
ey_range_t new_buffer(fixture_t *fixture, const void *data, size_t size);
ey_command_buffer_t *new_commands(fixture_t *fixture, uint32_t slot_count);
const char *new_temporary_file(fixture_t *fixture, const void *data, size_t size);
void release_later(fixture_t *fixture, ey_buffer_t *buffer);

void assert_holds(ey_range_t range, const void *expected, size_t size);
uint64_t value_of(ey_semaphore_t *semaphore);
void pause_ms(int milliseconds);
// Returns once the flag is set, or with false after a very long time.
bool await_flag(atomic_int *flag);

#define POINTS(...)                                   \
  ((ey_timepoints_t){(ey_timepoint_t[]){__VA_ARGS__}, \
                     EY_COUNT_OF(((ey_timepoint_t[]){__VA_ARGS__}))})
#define NO_POINTS ((ey_timepoints_t){0})
#define ORDER(waits, signals) (&(ey_order_t){waits, signals})
// After `value` on a timeline, raising it by one.
#define STEP(semaphore, value) ORDER(POINTS({semaphore, value}), POINTS({semaphore, (value) + 1}))

// One workgroup handles one element.
typedef enum {
  KERNEL_ADD,             // i32 in, i32 out; size: what to add
  KERNEL_FAULT_IF_BELOW,  // i32 in; faults on a negative
  KERNEL_USE_SCRATCH,     // size: how many bytes; faults if they are shared or misaligned
  KERNEL_TWICE_SQUARE,    // f64 in place
  KERNEL_THIRD,           // f32 in place
  KERNEL_MEET,            // i32 counter; size: how many workgroups must be running at once
  KERNEL_COUNT,
} test_kernel_t;

ey_executable_info_t test_kernels(void);
// The first two, which are all that the conformance suite uses.
ey_executable_info_t cuda_test_kernels(void);
ey_executable_info_t hip_test_kernels(void);
// These put the kernels that the conformance tests use in place of the native ones.
void use_vulkan_kernels(fixture_t *fixture, ey_executable_info_t *info);
void use_webgpu_kernels(fixture_t *fixture, ey_executable_info_t *info);
ey_executable_info_t kernels_of_device(fixture_t *fixture);
ey_executable_t *new_kernels(fixture_t *fixture);
// Its pointers live as long as the fixture.
ey_dispatch_t make_dispatch(fixture_t *fixture, ey_executable_t *executable, test_kernel_t kernel,
                            uint32_t workgroups, int64_t size, ey_range_t first, ey_range_t second);
