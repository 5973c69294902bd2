// A synchronous function is simply called. Asynchronous calls are chained by fences, which are made
// before the clock starts and freed after it stops.
#include "tools/verbs/batch.h"

#include "base/status.h"
#include "eyrie/hal.h"

struct ey_batch {
  ey_harness_t *harness;
  ey_callable_t *callable;
  int64_t call_count;  // 0 for a synchronous function
  int64_t timeline_count;
  ey_semaphore_t **timelines;
  ey_fence_t **fences;            // call N waits for fence N, and signals fence N + timeline_count
  ey_tensor_t **earlier_outputs;  // of all the calls but the last
};

static void release_calls(void *resource) {
  ey_batch_t *batch = resource;
  if (!batch->call_count) return;
  for (int64_t i = 0; i < batch->call_count + batch->timeline_count; i++) {
    ey_fence_release(batch->fences[i]);
    batch->fences[i] = NULL;
  }
  for (int64_t i = 0; i < batch->timeline_count; i++) {
    ey_semaphore_release(batch->timelines[i]);
    batch->timelines[i] = NULL;
  }
  ey_tensors_release(batch->earlier_outputs,
                     (size_t)(batch->call_count - 1) * batch->callable->function->output_count);
}

ey_batch_t *ey_batch_create(ey_cli_t *cli, ey_harness_t *harness, ey_callable_t *callable,
                            int64_t call_count, int64_t timeline_count) {
  ey_batch_t *batch = EY_MAKE(cli->arena, ey_batch_t, harness, callable);
  if (!callable->is_asynchronous) return batch;
  batch->call_count = call_count;
  batch->timeline_count = timeline_count;
  batch->timelines = EY_NEW_ARRAY(cli->arena, ey_semaphore_t *, timeline_count);
  batch->fences = EY_NEW_ARRAY(cli->arena, ey_fence_t *, call_count + timeline_count);
  batch->earlier_outputs = EY_NEW_ARRAY(
      cli->arena, ey_tensor_t *, (size_t)(call_count - 1) * callable->function->output_count);
  ey_arena_defer(cli->arena, release_calls, batch);
  return batch;
}

bool ey_batch_has_untimed_work(const ey_batch_t *batch) {
  return batch->call_count || ey_profiling_is_on(batch->harness->profiling) ||
         ey_capturing_is_on(batch->harness->capturing);
}

void ey_batch_prepare(ey_cli_t *cli, void *user) {
  ey_batch_t *batch = user;
  ey_tensors_release(batch->callable->outputs, batch->callable->function->output_count);
  ey_capturing_scope(batch->harness->capturing, "execute");
  for (int64_t i = 0; i < batch->timeline_count; i++)
    ey_cli_check(cli,
                 ey_semaphore_create(batch->harness->devices->items[0], 0, &batch->timelines[i]));
  for (int64_t i = 0; i < batch->call_count + batch->timeline_count; i++) {
    ey_cli_check(cli, ey_fence_create(EY_SYSTEM_HEAP, &batch->fences[i]));
    ey_cli_check(cli, ey_fence_insert(batch->fences[i], batch->timelines[i % batch->timeline_count],
                                      (uint64_t)(i / batch->timeline_count)));
  }
}

static ey_status_t call_asynchronously(const ey_batch_t *batch) {
  const ey_callable_t *callable = batch->callable;
  const ey_function_t *function = callable->function;
  ey_status_t status = NULL;
  int64_t made = 0;
  for (; made < batch->call_count && !status; made++) {
    ey_tensor_t **outputs = made + 1 == batch->call_count
                                ? callable->outputs
                                : batch->earlier_outputs + (size_t)made * function->output_count;
    status = ey_session_call_async(
        batch->harness->session, function, callable->inputs, function->input_count, outputs,
        function->output_count, batch->fences[made], batch->fences[made + batch->timeline_count]);
  }
  // Even after a failure, nothing may be left in flight.
  for (int64_t i = 0; i < batch->timeline_count; i++)
    status = ey_status_join(status, ey_fence_wait(batch->fences[made + i], EY_FOREVER));
  return status;
}

void ey_batch_execute(ey_cli_t *cli, void *user) {
  const ey_batch_t *batch = user;
  const ey_callable_t *callable = batch->callable;
  const ey_function_t *function = callable->function;
  ey_tensors_release(callable->outputs, function->output_count);
  ey_cli_check(cli, batch->call_count ? call_asynchronously(batch)
                                      : ey_session_call(batch->harness->session, function,
                                                        callable->inputs, function->input_count,
                                                        callable->outputs, function->output_count));
}

void ey_batch_finish(ey_cli_t *cli, void *user) {
  (void)cli;
  ey_batch_t *batch = user;
  ey_capturing_scope(batch->harness->capturing, NULL);
  release_calls(batch);
  ey_profiling_flush(batch->harness->profiling);
}
