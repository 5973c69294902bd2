// What native_device.c and native_queue.c share. Together they provide gpu.h over `webgpu.h`.
#pragma once

#include <stdatomic.h>

#include "base/memory.h"
#include "runtime/drivers/webgpu/gpu.h"
#include "runtime/drivers/webgpu/library.h"

struct ey_wgpu {
  ey_allocator_t heap;
  ey_wgpu_handle_t device, queue;
  _Atomic(ey_status_t) failure, loss;  // callbacks set these, on any thread
  ey_wgpu_handle_t encoder, pass;      // of the work that is not yet submitted
  bool has_writes;                     // that may be waiting in the queue for a submission
  ey_wgpu_handle_t readable;           // the buffer that reads go through
  uint64_t readable_size;
  ey_wgpu_handle_t queries;  // two timestamps, or NULL if the adapter has none
  bool is_timing, has_timed;
};

// The outcome of an asynchronous call.
typedef struct {
  atomic_bool is_done;
  ey_wgpu_handle_t result;
  char complaint[256];  // empty if it succeeded
} ey_wgpu_answer_t;

void ey_wgpu_give_answer(uint32_t status, ey_wgpu_handle_t result, ey_wgpu_string_t message,
                         ey_wgpu_answer_t *answer, void *unused);
// `device` may be NULL if the call has no work of a device to wait for.
void ey_wgpu_await(ey_wgpu_answer_t *answer, ey_wgpu_handle_t device);
