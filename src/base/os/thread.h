// Threads, mutexes, condition variables and spin waits.
#pragma once

#include <pthread.h>

#include "base/os/clock.h"
#include "eyrie/base.h"

#define EY_CACHE_LINE 128  // two lines of 64 bytes, since x86 prefetches them in pairs

// A zeroed value has not been started.
typedef struct {
  pthread_t handle;
  bool is_started;
} ey_thread_t;

// Starts a thread that takes no asynchronous signals. A stack size of 0 is the system's default.
ey_status_t ey_thread_start(void *(*run)(void *), void *argument, size_t stack_size,
                            ey_thread_t *out);
// Waits for the thread to end. Does nothing if it was not started, or was already joined.
void ey_thread_join(ey_thread_t *thread);
void ey_thread_detach(ey_thread_t *thread);
bool ey_thread_is_current(const ey_thread_t *thread);
// Names the calling thread for debuggers and profilers, in at most 15 characters.
void ey_thread_set_name(const char *name);
void ey_sleep(uint64_t duration_ns);
// Calls `run` on up to `count` threads at once, of which the caller is one, and waits for them all.
// Fewer may start, so each call should take work from a shared counter until none is left.
#define EY_MAX_PARALLEL 16
void ey_run_in_parallel(size_t count, void *(*run)(void *), void *argument);

typedef pthread_mutex_t ey_mutex_t;
#define EY_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
static inline void ey_mutex_initialize(ey_mutex_t *mutex) { pthread_mutex_init(mutex, NULL); }
static inline void ey_mutex_destroy(ey_mutex_t *mutex) { pthread_mutex_destroy(mutex); }
static inline void ey_mutex_lock(ey_mutex_t *mutex) { pthread_mutex_lock(mutex); }
static inline bool ey_mutex_try_lock(ey_mutex_t *mutex) { return !pthread_mutex_trylock(mutex); }
static inline void ey_mutex_unlock(ey_mutex_t *mutex) { pthread_mutex_unlock(mutex); }

typedef pthread_cond_t ey_condition_t;
void ey_condition_initialize(ey_condition_t *condition);
void ey_condition_destroy(ey_condition_t *condition);
void ey_condition_signal(ey_condition_t *condition);
void ey_condition_broadcast(ey_condition_t *condition);
// Returns false once ey_clock_ns has passed the deadline. UINT64_MAX means none.
bool ey_condition_wait(ey_condition_t *condition, ey_mutex_t *mutex, uint64_t deadline_ns);

// A zeroed flag has not run yet.
#if defined(__APPLE__)
typedef intptr_t ey_once_t;  // a pthread_once_t does not start as zeros there
void ey_once(ey_once_t *flag, void (*run)(void));
#else
typedef pthread_once_t ey_once_t;
static inline void ey_once(ey_once_t *flag, void (*run)(void)) { pthread_once(flag, run); }
#endif

// The state of one spin wait. Begin with `{0}`.
typedef struct ey_spinner {
  uint32_t spins;
  uint64_t start;
} ey_spinner_t;

// Waits a moment. Returns false once the spinner has spun for `limit_ns`.
bool ey_spin(ey_spinner_t *spinner, uint64_t limit_ns);
