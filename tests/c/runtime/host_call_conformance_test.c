// What every driver must do: host calls (rules 15 to 18 of docs/drivers.md). The `null` driver has
// none of its own, so there these test the emulation.
#include "support.h"

typedef struct {
  ey_status_code_t result;
  bool blocks;  // until `may_return`
  atomic_int may_return, has_begun, runs, cleanups;
  uint64_t arguments[4];
  ey_device_t *device;
  uint32_t queue;
  ey_timepoint_t signals[2];
  size_t signal_count;
} probe_t;

static ey_status_t run_probe(void *user, const uint64_t arguments[4],
                             const ey_host_call_context_t *context) {
  probe_t *probe = user;
  memcpy(probe->arguments, arguments, sizeof probe->arguments);
  probe->device = context->device;
  probe->queue = context->queue;
  probe->signal_count = context->signals.count;
  for (size_t i = 0; i < context->signals.count; i++) {
    probe->signals[i] = context->signals.items[i];
    if (probe->result == EY_DEFERRED) ey_semaphore_retain(probe->signals[i].semaphore);
  }
  probe->runs++;
  probe->has_begun = true;
  if (probe->blocks) await_flag(&probe->may_return);
  return ey_status_make(probe->result, "from the probe");
}

static void clean_up_probe(void *user) { ((probe_t *)user)->cleanups++; }

static void submit_probe(fixture_t *fixture, const ey_order_t *order, probe_t *probe,
                         uint32_t flags) {
  ey_host_call_t call = {run_probe, probe, {1, UINT64_MAX, 0, 4}, flags, {clean_up_probe, probe}};
  assert_ok(ey_queue_host_call(fixture->device, order, &call));
}

// An inline device runs a call on the thread that releases it, so that has to be a spare one.
static void *open_gate(void *gate) {
  ey_status_free(ey_semaphore_signal(gate, 1));
  return NULL;
}

static void rule_15_a_call_runs_once_after_its_waits(void **state) {
  fixture_t *fixture = *state;
  ey_semaphore_t *first = new_semaphore(fixture, 0), *second = new_semaphore(fixture, 0);
  probe_t probe = {0};
  ey_order_t order = {POINTS({first, 1}, {second, 1}), POINTS({first, 2}), 3};
  submit_probe(fixture, &order, &probe, 0);
  assert_ok(ey_semaphore_signal(first, 1));
  pause_ms(2);
  assert_int_equal(probe.runs, 0);
  assert_ok(ey_semaphore_signal(second, 1));
  assert_ok(ey_semaphore_wait(first, 2, PATIENCE_NS));
  assert_int_equal(probe.runs, 1);
  assert_int_equal(probe.cleanups, 1);
  assert_memory_equal(probe.arguments, ((uint64_t[]){1, UINT64_MAX, 0, 4}), 32);
  assert_ptr_equal(probe.device, fixture->device);
  assert_int_equal(probe.queue, 3);
  assert_int_equal(probe.signal_count, 1);
  assert_int_equal(probe.signals[0].value, 2);
}

static void rule_15_a_failed_wait_skips_the_call_but_not_its_cleanup(void **state) {
  fixture_t *fixture = *state;
  ey_semaphore_t *gate = new_semaphore(fixture, 0), *done = new_semaphore(fixture, 0);
  probe_t probe = {0};
  submit_probe(fixture, ORDER(POINTS({gate, 1}), POINTS({done, 1})), &probe,
               EY_HOST_CALL_NON_BLOCKING);
  ey_semaphore_fail(gate, ey_status_from_code(EY_DEFERRED));
  assert_fails(ey_semaphore_wait(done, 1, PATIENCE_NS), EY_DEFERRED, "");
  assert_int_equal(probe.runs, 0);
  assert_int_equal(probe.cleanups, 1);
}

static void rule_15_independent_work_proceeds_during_a_call(void **state) {
  fixture_t *fixture = *state;
  ey_semaphore_t *slow_line = new_semaphore(fixture, 0), *line = new_semaphore(fixture, 0);
  ey_range_t target = new_buffer(fixture, NULL, 2);
  probe_t slow = {.blocks = true}, prompt = {0};
  submit_probe(fixture, STEP(slow_line, 1), &slow, 0);
  pthread_t opener;
  pthread_create(&opener, NULL, open_gate, slow_line);
  assert_true(await_flag(&slow.has_begun));

  submit_probe(fixture, ORDER(NO_POINTS, POINTS({line, 1})), &prompt, 0);
  assert_ok(ey_queue_fill(fixture->device, STEP(line, 1), target, "ok", 2));
  assert_ok(ey_semaphore_wait(line, 2, PATIENCE_NS));
  assert_holds(target, "ok", 2);
  assert_int_equal(value_of(slow_line), 1);
  slow.may_return = true;
  assert_ok(ey_semaphore_wait(slow_line, 2, PATIENCE_NS));
  pthread_join(opener, NULL);
}

static ey_status_t signal_query_and_allocate(void *user, const uint64_t arguments[4],
                                             const ey_host_call_context_t *context) {
  uint64_t value;
  ey_buffer_t *buffer;
  EY_TRY(ey_semaphore_query(user, &value));
  EY_TRY(ey_semaphore_signal(user, value + arguments[0]));
  EY_TRY(ey_buffer_allocate(context->device, EY_MEMORY_HOST, 16, &buffer));
  ey_buffer_release(buffer);
  return NULL;
}

static void rule_15_a_call_may_signal_query_and_allocate(void **state) {
  fixture_t *fixture = *state;
  ey_semaphore_t *side = new_semaphore(fixture, 5), *line = new_semaphore(fixture, 0);
  assert_ok(ey_queue_fill(fixture->device, STEP(side, 7), new_buffer(fixture, NULL, 1), "", 1));
  ey_host_call_t call = {signal_query_and_allocate, side, {2}};
  assert_ok(ey_queue_host_call(fixture->device, STEP(line, 0), &call));
  assert_ok(ey_wait_all(POINTS({line, 1}, {side, 8}), PATIENCE_NS));
}

static void rule_16_an_error_fails_every_signal(void **state) {
  fixture_t *fixture = *state;
  ey_semaphore_t *first = new_semaphore(fixture, 0), *second = new_semaphore(fixture, 0);
  probe_t probe = {EY_PERMISSION_DENIED};
  submit_probe(fixture, ORDER(NO_POINTS, POINTS({first, 1}, {second, 1})), &probe, 0);
  assert_fails(ey_semaphore_wait(first, 1, PATIENCE_NS), EY_PERMISSION_DENIED, "from the probe");
  assert_fails(ey_semaphore_wait(second, 1, PATIENCE_NS), EY_PERMISSION_DENIED, "from the probe");
}

static void *resolve_deferred(void *argument) {
  probe_t *probe = argument;
  ey_status_free(ey_semaphore_signal(probe->signals[0].semaphore, probe->signals[0].value));
  ey_semaphore_fail(probe->signals[1].semaphore, ey_status_from_code(EY_ABORTED));
  for (int i = 0; i < 2; i++) ey_semaphore_release(probe->signals[i].semaphore);
  return NULL;
}

static void rule_17_a_deferred_call_resolves_its_signals_later(void **state) {
  fixture_t *fixture = *state;
  ey_semaphore_t *first = new_semaphore(fixture, 0), *second = new_semaphore(fixture, 0);
  ey_range_t target = new_buffer(fixture, NULL, 2);
  probe_t probe = {EY_DEFERRED};
  submit_probe(fixture, ORDER(NO_POINTS, POINTS({first, 4}, {second, 1})), &probe, 0);
  assert_ok(ey_queue_fill(fixture->device, STEP(first, 4), target, "ok", 2));
  assert_true(await_flag(&probe.cleanups));
  assert_fails(ey_wait_any(POINTS({first, 4}, {second, 1}), 2000000), EY_DEADLINE_EXCEEDED, "");

  pthread_t resolver;
  pthread_create(&resolver, NULL, resolve_deferred, &probe);
  assert_ok(ey_semaphore_wait(first, 5, PATIENCE_NS));
  assert_fails(ey_semaphore_wait(second, 1, PATIENCE_NS), EY_ABORTED, "");
  pthread_join(resolver, NULL);
  assert_holds(target, "ok", 2);
}

static void rule_18_a_non_blocking_call_signals_before_it_returns(void **state) {
  fixture_t *fixture = *state;
  ey_semaphore_t *line = new_semaphore(fixture, 0);
  probe_t probe = {EY_INTERNAL, .blocks = true};
  submit_probe(fixture, STEP(line, 1), &probe, EY_HOST_CALL_NON_BLOCKING);
  assert_ok(ey_queue_fill(fixture->device, STEP(line, 2), new_buffer(fixture, NULL, 1), "", 1));
  assert_int_equal(value_of(line), 0);
  pthread_t opener;
  pthread_create(&opener, NULL, open_gate, line);
  assert_ok(ey_semaphore_wait(line, 3, PATIENCE_NS));
  assert_int_equal(probe.cleanups, 0);
  probe.may_return = true;
  assert_true(await_flag(&probe.cleanups));
  pthread_join(opener, NULL);
  assert_int_equal(probe.runs, 1);
  assert_int_equal(probe.signal_count, 0);
  assert_int_equal(value_of(line), 3);
}

static void rule_18_hints_change_nothing(void **state) {
  fixture_t *fixture = *state;
  ey_semaphore_t *line = new_semaphore(fixture, 0);
  probe_t probe = {0};
  submit_probe(fixture, STEP(line, 1), &probe, EY_HOST_CALL_WAIT_ACTIVE | EY_HOST_CALL_RELAXED);
  assert_int_equal(probe.runs, 0);
  assert_ok(ey_semaphore_signal(line, 1));
  assert_ok(ey_semaphore_wait(line, 2, PATIENCE_NS));
  assert_int_equal(probe.runs, 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(rule_15_a_call_runs_once_after_its_waits),
      TEST(rule_15_a_failed_wait_skips_the_call_but_not_its_cleanup),
      TEST(rule_15_independent_work_proceeds_during_a_call),
      TEST(rule_15_a_call_may_signal_query_and_allocate),
      TEST(rule_16_an_error_fails_every_signal),
      TEST(rule_17_a_deferred_call_resolves_its_signals_later),
      TEST(rule_18_a_non_blocking_call_signals_before_it_returns),
      TEST(rule_18_hints_change_nothing),
  };
  return run_on_every_driver(tests, EY_COUNT_OF(tests));
}
