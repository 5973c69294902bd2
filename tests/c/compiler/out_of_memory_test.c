// Each allocation of a compile, a load and a call fails in turn: that gives a status and no leak.
#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/memory.h"
#include "base/status.h"
#include "eyrie/compiler.h"
#include "eyrie/hal.h"
#include "eyrie/parameters.h"

static atomic_long until_failure = -1, live_blocks;

static bool must_fail(void) {
  if (until_failure-- != 0) return false;
  errno = ENOMEM;
  return true;
}

// Statuses, paths and mappings do not come from the heap. The linker sends those calls here.
#define WRAP(type, name, failure, parameters, arguments) \
  type real_##name parameters __asm__("__real_" #name);  \
  type wrap_##name parameters __asm__("__wrap_" #name);  \
  type wrap_##name parameters { return must_fail() ? (failure) : real_##name arguments; }

WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(char *, strdup, NULL, (const char *text), (text))
WRAP(void *, mmap, MAP_FAILED,
     (void *at, size_t size, int access, int flags, int file, off_t offset),
     (at, size, access, flags, file, offset))

static void *reallocate(void *user, void *memory, size_t size) {
  (void)user;
  if (!size) {
    live_blocks -= memory != NULL;
    free(memory);
    return NULL;
  }
  if (must_fail()) return NULL;
  live_blocks += memory == NULL;
  return realloc(memory, size);
}

static const ey_allocator_t heap = {reallocate};

// Each is a model with one input and one result.
typedef struct {
  const char *text;  // or NULL for the digits model
  const char *flags[2];
  const char *parameters;
  const char *device;
} case_t;

static ey_status_t compile(const case_t *test) {
  ey_compile_options_t options = {sizeof options,
                                  test->flags,
                                  test->flags[1] ? 2 : 1,
                                  test->text,
                                  test->text ? strlen(test->text) : 0,
                                  .heap = heap};
  return ey_compile(DIGITS_MODEL_PATH, "module", &options);
}

static ey_status_t call_asynchronously(ey_device_t *device, ey_session_t *session,
                                       const ey_function_t *function, ey_tensor_t *input) {
  ey_semaphore_t *semaphore = NULL;
  ey_fence_t *fence = NULL;
  ey_tensor_t *output = NULL;
  ey_status_t status = ey_semaphore_create(device, 0, &semaphore);
  if (!status) status = ey_fence_create(heap, &fence);
  if (!status) status = ey_fence_insert(fence, semaphore, 1);
  if (!status)
    status = ey_session_call_async(session, function, &input, 1, &output, 1, NULL, fence);
  if (!status) status = ey_fence_wait(fence, EY_FOREVER);
  ey_tensor_release(output);
  ey_fence_release(fence);
  ey_semaphore_release(semaphore);
  return status;
}

static ey_status_t call(ey_device_t *device, ey_module_t *module, ey_session_t *session) {
  const ey_function_t *function = ey_module_function(module, 0);
  const ey_port_t *port = function->inputs[0];
  int64_t shape[EY_MAX_RANK];
  for (size_t i = 0; i < port->rank; i++) shape[i] = port->shape[i] < 0 ? 2 : port->shape[i];
  ey_tensor_t *input, *output;
  EY_TRY(ey_tensor_create(device, port->dtype, port->rank, shape, NULL, &input));
  ey_status_t status = ey_session_call(session, function, &input, 1, &output, 1);
  if (!status) status = call_asynchronously(device, session, function, input);
  ey_tensor_release(input);
  ey_tensor_release(output);
  return status;
}

static ey_status_t load_and_call(const case_t *test) {
  ey_device_t *device = NULL;
  ey_module_t *module = NULL;
  ey_session_t *session = NULL;
  ey_parameters_t *parameters;
  EY_TRY(ey_parameters_create(heap, &parameters));
  ey_session_options_t options = {sizeof options, .parameters = ey_parameters_source(parameters)};
  ey_status_t status = ey_device_create(test->device, heap, &device);
  if (!status && test->parameters)
    status = ey_parameters_add_file(parameters, NULL, test->parameters, 0);
  if (!status) status = ey_module_load("module", heap, &module);
  if (!status) status = ey_session_create(module, device, &options, &session);
  if (!status) status = call(device, module, session);
  ey_session_release(session);
  ey_module_release(module);
  ey_device_release(device);
  ey_parameters_release(parameters);
  return status;
}

static int count_entries(const char *path) {
  DIR *folder = opendir(path);
  int count = 0;
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

// A worker may hold the last reference to a device for a moment after its work is signalled.
static void assert_all_is_freed(void) {
  for (int waits = 0; live_blocks && waits < 60000; waits++) usleep(1000);
  assert_int_equal(live_blocks, 0);
}

static void fail_each_allocation(ey_status_t (*work)(const case_t *), const case_t *test) {
  assert_null(work(test));
  int descriptor_count = count_entries("/proc/self/fd"), file_count = count_entries(".");
  for (long failing = 0;; failing++) {
    until_failure = failing;
    ey_status_t status = work(test);
    bool has_failed = atomic_exchange(&until_failure, -1) < 0;
    // A cache may do without, so success is allowed.
    if (status && (!has_failed || ey_status_code(status) != EY_RESOURCE_EXHAUSTED))
      fail_msg("allocation %ld: %s", failing, ey_status_message(status));
    ey_status_free(status);
    assert_all_is_freed();
    assert_int_equal(count_entries("/proc/self/fd"), descriptor_count);
    assert_int_equal(count_entries("."), file_count);
    if (has_failed) continue;
    assert_true(failing > 3);
    print_message("%ld allocations\n", failing);
    return;
  }
}

static void every_failed_allocation_gives_a_status_and_leaks_nothing(void **state) {
  fail_each_allocation(compile, *state);
  fail_each_allocation(load_and_call, *state);
}

static const char loop_with_state[] =
    "util.global private mutable @total = dense<1.0> : tensor<2xf32>\n"
    "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {\n"
    "  %zero = arith.constant 0 : index\n"
    "  %one = arith.constant 1 : index\n"
    "  %many = arith.constant 20 : index\n"
    "  %start = util.global.load @total : tensor<2xf32>\n"
    "  %y = scf.for %i = %zero to %many step %one iter_args(%sum = %start) -> tensor<2xf32> {\n"
    "    %next = arith.addf %sum, %x : tensor<2xf32>\n"
    "    scf.yield %next : tensor<2xf32> }\n"
    "  util.global.store %y, @total : tensor<2xf32>\n"
    "  return %y : tensor<2xf32> }";

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
  (void)facts, (void)kind, (void)place;
  return remove(path);
}

#define CASE(name, ...)                                                                     \
  {                                                                                         \
    name, every_failed_allocation_gives_a_status_and_leaks_nothing, NULL, NULL, &(case_t) { \
      __VA_ARGS__                                                                           \
    }                                                                                       \
  }

int main(void) {
  const struct CMUnitTest tests[] = {
      CASE("interpreted ONNX", NULL, {"--target=vmvx"}, NULL, "local-task://?workers=2"),
      CASE("native ONNX with an archive", NULL, {"--target=cpu", "--iree-parameter-export=w.irpa"},
           "w.irpa", "local-sync"),
      CASE("MLIR with a loop and state", loop_with_state, {"--target=vmvx"}, NULL, "local-task"),
  };
  char folder[] = "/tmp/eyrie-XXXXXX";
  if (!mkdtemp(folder) || chdir(folder) || setenv("XDG_CACHE_HOME", folder, 1)) return 1;
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  return nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS) || failures;
}
