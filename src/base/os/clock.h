// The clocks that every measured time comes from. Each counts nanoseconds from some fixed moment,
// and never goes back.
#pragma once

#include <stdint.h>
#include <time.h>
#if defined(_WIN32)
#include <pthread_time.h>
#endif

#ifndef CLOCK_MONOTONIC_COARSE
#define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
#endif

static inline uint64_t ey_clock_read_ns(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static inline uint64_t ey_clock_ns(void) { return ey_clock_read_ns(CLOCK_MONOTONIC); }
// Advances only every few milliseconds, but takes just a few nanoseconds to read.
static inline uint64_t ey_coarse_clock_ns(void) { return ey_clock_read_ns(CLOCK_MONOTONIC_COARSE); }
// The CPU time of all the threads of the process.
static inline uint64_t ey_cpu_clock_ns(void) { return ey_clock_read_ns(CLOCK_PROCESS_CPUTIME_ID); }
