// The guards form a list that pthread_atfork handlers walk: they take every lock before a fork,
// release them after it, and run each repair in the child.
#include "base/os/fork.h"

static ey_mutex_t list_lock = EY_MUTEX_INITIALIZER;
static ey_fork_guard_t *newest;
static uint32_t generation = 1;

static void take_locks(void) {
  ey_mutex_lock(&list_lock);
  for (ey_fork_guard_t *guard = newest; guard; guard = guard->older)
    if (guard->lock) ey_mutex_lock(guard->lock);
}

static void release_locks(void) {
  for (ey_fork_guard_t *guard = newest; guard; guard = guard->older)
    if (guard->lock) ey_mutex_unlock(guard->lock);
  ey_mutex_unlock(&list_lock);
}

static void start_child(void) {
  generation++;
  release_locks();
  for (ey_fork_guard_t *guard = newest; guard; guard = guard->older)
    if (guard->repair) guard->repair(guard->object);
}

#if defined(_WIN32)
static void watch_forks(void) { (void)take_locks, (void)start_child; }  // there are none
#else
static void watch_forks(void) { pthread_atfork(take_locks, release_locks, start_child); }
#endif

uint32_t ey_process_generation(void) {
  static ey_once_t once;
  ey_once(&once, watch_forks);
  return generation;
}

void ey_fork_guard_add(ey_fork_guard_t *guard, ey_mutex_t *lock, void (*repair)(void *object),
                       void *object) {
  ey_process_generation();  // installs the handlers
  ey_mutex_lock(&list_lock);
  *guard = (ey_fork_guard_t){lock, repair, object, newest, &newest};
  if (newest) newest->link = &guard->older;
  newest = guard;
  ey_mutex_unlock(&list_lock);
}

static void reset_lock(void *lock) { ey_mutex_initialize(lock); }

void ey_fork_guard_unlock_in_child(ey_fork_guard_t *guard, ey_mutex_t *lock) {
  ey_fork_guard_add(guard, NULL, reset_lock, lock);
}

void ey_fork_guard_remove(ey_fork_guard_t *guard) {
  ey_mutex_lock(&list_lock);
  if (guard->link) *guard->link = guard->older;
  if (guard->older) guard->older->link = guard->link;
  ey_mutex_unlock(&list_lock);
}
