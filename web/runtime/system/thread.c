// base/os/thread.h over WebAssembly's atomics. A thread is a web worker with its own instance of
// the runtime, in the same memory. Only the worker pool starts any, and they last as long as the
// model.
#include "base/os/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/memory.h"
#include "web.h"

#define STACK_BYTES (1 << 20)

static void wait_while(_Atomic int *word, int value, int64_t timeout_ns) {
  __builtin_wasm_memory_atomic_wait32((int *)word, value, timeout_ns);
}

static void wake(_Atomic int *word, unsigned count) {
  __builtin_wasm_memory_atomic_notify((int *)word, count);
}

int pthread_mutex_init(pthread_mutex_t *mutex, const void *attributes) {
  (void)attributes;
  return *mutex = 0;
}

int pthread_mutex_destroy(pthread_mutex_t *mutex) { return *mutex; }
int pthread_mutex_trylock(pthread_mutex_t *mutex) { return atomic_exchange(mutex, 1); }

// No lock is held for long by one thread while another wants it, so this spins.
int pthread_mutex_lock(pthread_mutex_t *mutex) {
  while (pthread_mutex_trylock(mutex)) continue;
  return 0;
}

int pthread_mutex_unlock(pthread_mutex_t *mutex) { return *mutex = 0; }

int pthread_once(pthread_once_t *flag, void (*run)(void)) {
  if (!*flag) run();
  *flag = 1;
  return 0;
}

void ey_condition_initialize(ey_condition_t *condition) { *condition = 0; }
void ey_condition_destroy(ey_condition_t *condition) { (void)condition; }
void ey_condition_signal(ey_condition_t *condition) { ey_condition_broadcast(condition); }

void ey_condition_broadcast(ey_condition_t *condition) {
  ++*condition;
  wake(condition, UINT32_MAX);
}

bool ey_condition_wait(ey_condition_t *condition, ey_mutex_t *mutex, uint64_t deadline_ns) {
  int seen = *condition;
  uint64_t now = ey_clock_ns();
  if (now >= deadline_ns) return false;
  ey_mutex_unlock(mutex);
  wait_while(condition, seen, (int64_t)EY_MIN(deadline_ns - now, INT64_MAX));
  ey_mutex_lock(mutex);
  return ey_clock_ns() < deadline_ns;
}

// Reading the clock is a call to JavaScript.
bool ey_spin(ey_spinner_t *spinner, uint64_t limit_ns) {
  enum { SPINS_PER_CLOCK_READ = 1024 };
  if (++spinner->spins % SPINS_PER_CLOCK_READ != 0) return limit_ns != 0;
  uint64_t now = ey_clock_ns();
  if (!spinner->start) spinner->start = now;
  return now - spinner->start < limit_ns;
}

ey_status_t ey_thread_start(void *(*run)(void *), void *argument, size_t stack_size,
                            ey_thread_t *out) {
  (void)stack_size;
  char *stack = ey_web_allocate(STACK_BYTES + __builtin_wasm_tls_size());
  if (!stack) return ey_out_of_memory("a thread");
  ey_web_start_thread(run, argument, stack + STACK_BYTES);
  out->is_started = true;
  return NULL;
}

void ey_web_run_thread(void *(*run)(void *), void *argument) { run(argument); }

// A worker cannot start while its parent waits for it. Its pool has told it to stop.
void ey_thread_join(ey_thread_t *thread) { thread->is_started = false; }
void ey_thread_detach(ey_thread_t *thread) { (void)thread; }
void ey_thread_set_name(const char *name) { (void)name; }
