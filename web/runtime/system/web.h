// What the runtime and src/runtime.js provide each other, besides Eyrie's public interface.
#pragma once

#include "eyrie/driver.h"
#include "format/kernel_abi.h"

// ---- In C ----

// Memory aligned as a module must be, for `free`; or NULL.
void *ey_web_allocate(size_t size);
ey_status_t ey_web_failure(ey_status_code_t code, const char *message);
// WebGPU, or if `threads` is not 0, that many threads of WebAssembly.
ey_status_t ey_web_open_device(uint32_t threads, ey_device_t **out);
void ey_web_run_thread(void *(*run)(void *), void *argument);

// ---- In JavaScript ----

// Links a module of kernels into the runtime's memory and table. Its first kernel is then at
// `first`, and the rest follow.
ey_status_t ey_web_link_kernels(const void *module, size_t size, size_t count, uintptr_t *first);
// Milliseconds, on the calling thread's own clock.
double ey_web_clock_ms(void);
// The thread's own variables begin at `stack_top`.
void ey_web_start_thread(void *(*run)(void *), void *argument, void *stack_top);
