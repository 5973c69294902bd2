// Each allocation of a compile, a load and a call fails in turn: that gives a status and no leak.
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/status.h"
#include "eyrie/compiler.h"
#include "eyrie/runtime.h"

typedef struct {
  atomic_long until_failure, live;
} heap_t;

static void *reallocate(void *user, void *memory, size_t size) {
  heap_t *heap = user;
  if (!size) {
    heap->live -= memory != NULL;
    free(memory);
    return NULL;
  }
  if (heap->until_failure-- == 0) return NULL;
  heap->live += memory == NULL;
  return realloc(memory, size);
}

static ey_status_t compile(const char *path, ey_allocator_t heap) {
  ey_compile_options_t options = {sizeof options, (const char *[]){"--target=vmvx"}, 1,
                                  .heap = heap};
  return ey_compile(DIGITS_MODEL_PATH, path, &options);
}

static ey_status_t call(ey_device_t *device, ey_module_t *module, ey_session_t *session) {
  const ey_function_t *function = ey_module_function(module, 0);
  const ey_port_t *port = function->inputs[0];
  int64_t shape[EY_MAX_RANK];
  for (size_t i = 0; i < port->rank; i++) shape[i] = port->shape[i] < 0 ? 2 : port->shape[i];
  ey_tensor_t *input, *output;
  EY_TRY(ey_tensor_create(device, port->dtype, port->rank, shape, NULL, &input));
  ey_status_t status = ey_session_call(session, function, &input, 1, &output, 1);
  ey_tensor_release(input);
  ey_tensor_release(output);
  return status;
}

static ey_status_t load_and_call(const char *path, ey_allocator_t heap) {
  ey_device_t *device = NULL;
  ey_module_t *module = NULL;
  ey_session_t *session = NULL;
  ey_status_t status = ey_device_create("local-task://?workers=2", heap, &device);
  if (!status) status = ey_module_load(path, heap, &module);
  if (!status) status = ey_session_create(module, device, NULL, &session);
  if (!status) status = call(device, module, session);
  ey_session_release(session);
  ey_module_release(module);
  ey_device_release(device);
  return status;
}

static off_t size_of(const char *path) {
  struct stat facts;
  assert_int_equal(stat(path, &facts), 0);
  return facts.st_size;
}

static void fail_each_allocation(ey_status_t (*work)(const char *, ey_allocator_t),
                                 const char *path) {
  off_t size_before = size_of(path);
  for (long failing = 0;; failing++) {
    heap_t heap = {failing};
    ey_status_t status = work(path, (ey_allocator_t){reallocate, &heap});
    assert_int_equal(heap.live, 0);
    if (heap.until_failure >= 0) {
      assert_null(status);
      assert_true(failing > 3);
      return;
    }
    if (!status) continue;  // a cache may do without
    assert_int_equal(ey_status_code(status), EY_RESOURCE_EXHAUSTED);
    assert_int_equal(size_of(path), size_before);
    ey_status_free(status);
  }
}

static void every_failed_allocation_gives_a_status_and_leaks_nothing(void **state) {
  (void)state;
  char path[] = "out_of_memory_XXXXXX";
  close(mkstemp(path));
  fail_each_allocation(compile, path);
  fail_each_allocation(load_and_call, path);
  unlink(path);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_failed_allocation_gives_a_status_and_leaks_nothing)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
