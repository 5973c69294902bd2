// POSIX threads. Condition variables time their waits by the monotonic clock.
#include "base/os/thread.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>

#include "base/memory.h"
#include "base/status.h"

#if defined(__APPLE__)
#include <dispatch/dispatch.h>

static void call(void *run) { ((void (*)(void))run)(); }
void ey_once(ey_once_t *flag, void (*run)(void)) { dispatch_once_f(flag, (void *)run, call); }
#else
_Static_assert(PTHREAD_ONCE_INIT == 0, "a zeroed ey_once_t has not run");
#endif

// These cannot time a wait by the monotonic clock, but can wait for a duration.
#if defined(__APPLE__) || defined(_WIN32)
#define WAITS_FOR_DURATIONS
#endif

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

bool ey_spin(ey_spinner_t *spinner, uint64_t limit_ns) {
  enum { SPINS_PER_CLOCK_READ = 64, YIELD_AFTER_NS = 10000 };
  relax();
  if (++spinner->spins % SPINS_PER_CLOCK_READ != 0) return limit_ns != 0;
  uint64_t now = ey_clock_ns();
  if (!spinner->start) spinner->start = now;
  // The thread that we are waiting for may need this very core.
  if (now - spinner->start > YIELD_AFTER_NS) sched_yield();
  return now - spinner->start < limit_ns;
}

static int create_without_signals(pthread_t *handle, const pthread_attr_t *attributes,
                                  void *(*run)(void *), void *argument) {
#if defined(_WIN32)
  return pthread_create(handle, attributes, run, argument);
#else
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF};
  sigset_t blocked, previous;
  sigfillset(&blocked);
  for (size_t i = 0; i < EY_COUNT_OF(faults); i++) sigdelset(&blocked, faults[i]);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  int error = pthread_create(handle, attributes, run, argument);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return error;
#endif
}

ey_status_t ey_thread_start(void *(*run)(void *), void *argument, size_t stack_size,
                            ey_thread_t *out) {
  enum { SMALLEST_STACK = 128 << 10, LARGEST_PAGE = 64 << 10 };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (stack_size)
    pthread_attr_setstacksize(&attributes,
                              ey_align_up(EY_MAX(stack_size, SMALLEST_STACK), LARGEST_PAGE));
  int error = create_without_signals(&out->handle, &attributes, run, argument);
  out->is_started = !error;
  pthread_attr_destroy(&attributes);
  return error ? ey_status_from_errno(error, "cannot start a thread") : NULL;
}

void ey_thread_join(ey_thread_t *thread) {
  if (thread->is_started) pthread_join(thread->handle, NULL);
  thread->is_started = false;
}

void ey_thread_detach(ey_thread_t *thread) {
  if (thread->is_started) pthread_detach(thread->handle);
}

bool ey_thread_is_current(const ey_thread_t *thread) {
  return thread->is_started && pthread_equal(thread->handle, pthread_self());
}

void ey_thread_set_name(const char *name) {
#if defined(__APPLE__)
  pthread_setname_np(name);
#else
  pthread_setname_np(pthread_self(), name);
#endif
}

static struct timespec as_timespec(uint64_t time_ns) {
  return (struct timespec){(time_t)(time_ns / 1000000000u), (long)(time_ns % 1000000000u)};
}

void ey_sleep(uint64_t duration_ns) {
  struct timespec duration = as_timespec(duration_ns);
  nanosleep(&duration, NULL);
}

void ey_run_in_parallel(size_t count, void *(*run)(void *), void *argument) {
  enum { MAX_HELPERS = EY_MAX_PARALLEL - 1 };
  ey_thread_t helpers[MAX_HELPERS] = {0};
  for (size_t i = 0; i + 1 < count && i < MAX_HELPERS; i++)
    ey_status_free(ey_thread_start(run, argument, 0, &helpers[i]));
  run(argument);
  for (size_t i = 0; i < MAX_HELPERS; i++) ey_thread_join(&helpers[i]);
}

void ey_condition_initialize(ey_condition_t *condition) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
#ifndef WAITS_FOR_DURATIONS
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
#endif
  pthread_cond_init(condition, &attributes);
  pthread_condattr_destroy(&attributes);
}

void ey_condition_destroy(ey_condition_t *condition) { pthread_cond_destroy(condition); }
void ey_condition_signal(ey_condition_t *condition) { pthread_cond_signal(condition); }
void ey_condition_broadcast(ey_condition_t *condition) { pthread_cond_broadcast(condition); }

bool ey_condition_wait(ey_condition_t *condition, ey_mutex_t *mutex, uint64_t deadline_ns) {
  if (deadline_ns == UINT64_MAX) return pthread_cond_wait(condition, mutex) == 0;
#ifdef WAITS_FOR_DURATIONS
  enum { LONGEST_NS = 1000000000 };  // a longer duration might overflow
  uint64_t now = ey_clock_ns();
  if (now >= deadline_ns) return false;
  struct timespec duration = as_timespec(EY_MIN(deadline_ns - now, LONGEST_NS));
  pthread_cond_timedwait_relative_np(condition, mutex, &duration);
  return ey_clock_ns() < deadline_ns;
#else
  struct timespec deadline = as_timespec(deadline_ns);
  return pthread_cond_timedwait(condition, mutex, &deadline) != ETIMEDOUT;
#endif
}
