// What every driver must do: semaphores and fences (rules 1 to 6 of docs/drivers.md).
#include "support.h"

typedef struct {
  ey_timepoints_t points;
  bool is_any;
  pthread_t thread;
  ey_status_code_t code;
} waiter_t;

static void *run_waiter(void *argument) {
  waiter_t *waiter = argument;
  waiter->code = code_of((waiter->is_any ? ey_wait_any : ey_wait_all)(waiter->points, PATIENCE_NS));
  return NULL;
}

static void start_waiter(waiter_t *waiter) {
  assert_int_equal(pthread_create(&waiter->thread, NULL, run_waiter, waiter), 0);
  pause_ms(2);
}

static ey_status_code_t join_waiter(waiter_t *waiter) {
  pthread_join(waiter->thread, NULL);
  return waiter->code;
}

static void rule_1_signals_raise_the_value_and_may_skip(void **state) {
  ey_semaphore_t *semaphore = new_semaphore(*state, 7);
  assert_int_equal(value_of(semaphore), 7);
  assert_ok(ey_semaphore_signal(semaphore, 1ull << 40));
  assert_fails(ey_semaphore_signal(semaphore, 1ull << 40), EY_INVALID_ARGUMENT, "must raise");
  assert_fails(ey_semaphore_signal(semaphore, 8), EY_INVALID_ARGUMENT, "must raise");
  assert_int_equal(value_of(semaphore), 1ull << 40);
}

static void rule_1_a_queue_signal_that_does_not_raise_is_a_failure(void **state) {
  fixture_t *fixture = *state;
  ey_semaphore_t *semaphore = new_semaphore(fixture, 7);
  assert_ok(ey_queue_barrier(fixture->device, ORDER(NO_POINTS, POINTS({semaphore, 3}))));
  assert_fails(ey_semaphore_wait(semaphore, 8, PATIENCE_NS), EY_INVALID_ARGUMENT, "must raise");
}

static void rule_2_many_threads_wait_before_any_signal(void **state) {
  fixture_t *fixture = *state;
  ey_semaphore_t *semaphore = new_semaphore(fixture, 0);
  ey_timepoint_t points[] = {{semaphore, 3}, {semaphore, 1}, {semaphore, 9}, {semaphore, 3}};
  waiter_t waiters[4] = {0};
  for (int i = 0; i < 4; i++) {
    waiters[i].points = (ey_timepoints_t){&points[i], 1};
    start_waiter(&waiters[i]);
  }
  assert_ok(ey_queue_barrier(fixture->device, ORDER(NO_POINTS, POINTS({semaphore, 5}))));
  assert_int_equal(join_waiter(&waiters[0]), EY_OK);
  assert_int_equal(join_waiter(&waiters[1]), EY_OK);
  assert_int_equal(join_waiter(&waiters[3]), EY_OK);
  assert_ok(ey_semaphore_signal(semaphore, 9));
  assert_int_equal(join_waiter(&waiters[2]), EY_OK);
  for (int i = 0; i < 3; i++) assert_ok(ey_semaphore_wait(semaphore, 4, 0));
}

static void rule_3_an_unmet_wait_times_out_and_changes_nothing(void **state) {
  ey_semaphore_t *semaphore = new_semaphore(*state, 1);
  assert_fails(ey_semaphore_wait(semaphore, 2, 0), EY_DEADLINE_EXCEEDED, "");
  assert_fails(ey_semaphore_wait(semaphore, 2, 3000000), EY_DEADLINE_EXCEEDED, "");
  assert_int_equal(value_of(semaphore), 1);
  assert_ok(ey_semaphore_signal(semaphore, 2));
  assert_ok(ey_semaphore_wait(semaphore, 2, EY_FOREVER));
}

static void rule_4_failure_is_permanent_and_wakes_all(void **state) {
  ey_semaphore_t *semaphore = new_semaphore(*state, 1);
  waiter_t waiters[] = {{POINTS({semaphore, 2})}, {POINTS({semaphore, UINT64_MAX})}};
  start_waiter(&waiters[0]);
  start_waiter(&waiters[1]);
  ey_semaphore_fail(semaphore, ey_status_make(EY_DATA_LOSS, "first"));
  ey_semaphore_fail(semaphore, ey_status_make(EY_ABORTED, "second"));
  assert_int_equal(join_waiter(&waiters[0]), EY_DATA_LOSS);
  assert_int_equal(join_waiter(&waiters[1]), EY_DATA_LOSS);
  uint64_t value;
  assert_fails(ey_semaphore_query(semaphore, &value), EY_DATA_LOSS, "first");
  assert_fails(ey_semaphore_signal(semaphore, 5), EY_DATA_LOSS, "first");
  assert_fails(ey_semaphore_wait(semaphore, 1, 0), EY_DATA_LOSS, "first");
}

static void rule_5_waits_for_all_or_for_any(void **state) {
  ey_timepoint_t members[6];
  for (int i = 0; i < 6; i++) members[i] = (ey_timepoint_t){new_semaphore(*state, 0), 1};
  ey_timepoints_t points = {members, 6};
  assert_ok(ey_wait_all(NO_POINTS, 0));
  assert_ok(ey_wait_any(NO_POINTS, 0));
  assert_fails(ey_wait_any(points, 0), EY_DEADLINE_EXCEEDED, "");

  waiter_t any = {points, true}, all = {points};
  start_waiter(&any);
  start_waiter(&all);
  assert_ok(ey_semaphore_signal(members[5].semaphore, 1));
  assert_int_equal(join_waiter(&any), EY_OK);
  assert_fails(ey_wait_all(points, 1000000), EY_DEADLINE_EXCEEDED, "");
  for (int i = 0; i < 5; i++) assert_ok(ey_semaphore_signal(members[i].semaphore, 1));
  assert_int_equal(join_waiter(&all), EY_OK);
}

static void rule_5_one_failure_ends_a_wait_for_all(void **state) {
  ey_semaphore_t *never = new_semaphore(*state, 0), *failing = new_semaphore(*state, 0);
  waiter_t all = {POINTS({never, 1}, {failing, 1})};
  start_waiter(&all);
  ey_semaphore_fail(failing, ey_status_from_code(EY_CANCELLED));
  assert_int_equal(join_waiter(&all), EY_CANCELLED);
}

static void rule_6_a_fence_keeps_the_larger_value(void **state) {
  ey_semaphore_t *first = new_semaphore(*state, 0), *second = new_semaphore(*state, 0);
  ey_fence_t *fence = new_fence(*state, first, 5), *other = new_fence(*state, second, 2);
  assert_ok(ey_fence_insert(fence, first, 3));
  assert_int_equal(ey_fence_timepoints(fence).items[0].value, 5);
  assert_ok(ey_fence_insert(other, first, 8));
  assert_ok(ey_fence_join(fence, other));
  assert_ok(ey_fence_join(fence, NULL));
  assert_int_equal(ey_fence_timepoints(fence).count, 2);

  assert_fails(ey_fence_query(fence), EY_DEFERRED, "");
  assert_ok(ey_fence_signal(fence));
  assert_int_equal(value_of(first), 8);
  assert_int_equal(value_of(second), 2);
  assert_ok(ey_fence_query(fence));
  assert_ok(ey_fence_wait(fence, 0));
}

static void rule_6_failing_a_fence_reaches_every_member(void **state) {
  ey_semaphore_t *first = new_semaphore(*state, 0), *second = new_semaphore(*state, 0);
  ey_fence_t *fence = new_fence(*state, first, 1);
  assert_ok(ey_fence_insert(fence, second, 1));
  ey_fence_fail(fence, ey_status_make(EY_ABORTED, "gave up"));
  assert_fails(ey_fence_query(fence), EY_ABORTED, "gave up");
  assert_fails(ey_semaphore_wait(first, 1, 0), EY_ABORTED, "gave up");
  assert_fails(ey_semaphore_wait(second, 1, 0), EY_ABORTED, "gave up");
}

static void rule_6_a_null_or_empty_fence_is_reached(void **state) {
  const ey_fence_t *fences[] = {NULL, new_fence(*state, NULL, 0)};
  for (int i = 0; i < 2; i++) {
    assert_ok(ey_fence_query(fences[i]));
    assert_ok(ey_fence_wait(fences[i], 0));
    assert_ok(ey_fence_signal(fences[i]));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(rule_1_signals_raise_the_value_and_may_skip),
      TEST(rule_1_a_queue_signal_that_does_not_raise_is_a_failure),
      TEST(rule_2_many_threads_wait_before_any_signal),
      TEST(rule_3_an_unmet_wait_times_out_and_changes_nothing),
      TEST(rule_4_failure_is_permanent_and_wakes_all),
      TEST(rule_5_waits_for_all_or_for_any),
      TEST(rule_5_one_failure_ends_a_wait_for_all),
      TEST(rule_6_a_fence_keeps_the_larger_value),
      TEST(rule_6_failing_a_fence_reaches_every_member),
      TEST(rule_6_a_null_or_empty_fence_is_reached),
  };
  return run_on_every_driver(tests, EY_COUNT_OF(tests));
}
