// Queues a chain of calls before their input exists, and waits once, at the end.
//
//   pipelining MODULE [DEVICE], for any module that takes one f32[4] and gives another
#include <stdio.h>
#include <stdlib.h>

#include "eyrie/hal.h"

enum { CALLS = 10, LENGTH = 4 };

static const ey_allocator_t heap;

static void check(ey_status_t status) {
  if (!status) return;
  fprintf(stderr, "%s\n", ey_status_message(status));
  exit(1);
}

static ey_fence_t *fence_at(ey_semaphore_t *timeline, uint64_t value) {
  ey_fence_t *fence;
  check(ey_fence_create(heap, &fence));
  check(ey_fence_insert(fence, timeline, value));
  return fence;
}

// Consumes `input`, which is valid at `step` of the timeline. The result is valid one step later.
static ey_tensor_t *queue_call(ey_session_t *session, const ey_function_t *function,
                               ey_tensor_t *input, ey_semaphore_t *timeline, uint64_t step) {
  ey_fence_t *wait = fence_at(timeline, step), *signal = fence_at(timeline, step + 1);
  ey_tensor_t *output;
  check(ey_session_call_async(session, function, &input, 1, &output, 1, wait, signal));
  // Queued work keeps what it needs.
  ey_fence_release(wait);
  ey_fence_release(signal);
  ey_tensor_release(input);
  return output;
}

int main(int argument_count, char **arguments) {
  if (argument_count != 2 && argument_count != 3) {
    fprintf(stderr, "usage: pipelining MODULE [DEVICE]\n");
    return 1;
  }
  ey_device_t *device;
  ey_module_t *module;
  ey_session_t *session;
  const ey_function_t *function;
  ey_semaphore_t *timeline;
  check(ey_device_create(arguments[2], heap, &device));
  check(ey_module_load(arguments[1], heap, &module));
  check(ey_module_find_function(module, NULL, &function));
  check(ey_session_create(module, device, NULL, &session));
  check(ey_semaphore_create(device, 0, &timeline));

  ey_range_t input = {.length = LENGTH * sizeof(float)};
  ey_tensor_t *value;
  check(ey_buffer_allocate(device, EY_MEMORY_DEVICE, input.length, &input.buffer));
  check(ey_tensor_from_buffer(input.buffer, EY_F32, 1, (int64_t[]){LENGTH}, &value));
  for (uint64_t step = 1; step <= CALLS; step++) {
    value = queue_call(session, function, value, timeline, step);
  }

  // Only now does the input arrive. Its signal sets the whole chain going.
  ey_order_t order = {.signals = {&(ey_timepoint_t){timeline, 1}, 1}};
  check(ey_queue_update(device, &order, (float[LENGTH]){1, 2, 3, 4}, input));
  check(ey_semaphore_wait(timeline, CALLS + 1, EY_FOREVER));
  const void *result;
  check(ey_tensor_map(value, &result));
  for (int i = 0; i < LENGTH; i++) printf("%g\n", ((const float *)result)[i]);

  ey_tensor_release(value);
  ey_buffer_release(input.buffer);
  ey_semaphore_release(timeline);
  ey_session_release(session);
  ey_module_release(module);
  ey_device_release(device);
  return 0;
}
