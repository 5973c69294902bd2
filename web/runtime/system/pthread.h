// The mutexes of <pthread.h> that base/os/thread.h uses, which WASI's C library lacks.
#pragma once

#include <stdbool.h>

typedef int pthread_t, pthread_once_t;
typedef _Atomic int pthread_mutex_t;  // 1 while it is held
typedef _Atomic int pthread_cond_t;   // counts signals

#define PTHREAD_MUTEX_INITIALIZER 0

int pthread_mutex_init(pthread_mutex_t *mutex, const void *attributes);
int pthread_mutex_destroy(pthread_mutex_t *mutex);
int pthread_mutex_lock(pthread_mutex_t *mutex);
int pthread_mutex_trylock(pthread_mutex_t *mutex);
int pthread_mutex_unlock(pthread_mutex_t *mutex);
int pthread_once(pthread_once_t *flag, void (*run)(void));
