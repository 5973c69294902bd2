// Orders a CUDA device's work with the streams of another library, such as PyTorch, on the device
// and not on the host. Streams are CUDA's own handles. Each function fails for any other device.
#pragma once

#include "eyrie/hal.h"

#define EY_CUDA_LEGACY_STREAM 1

// Between these two, the device's work runs on `stream`. With `returns_early`, this thread's calls
// return once their work is queued there, unless it may fault. Call the second whatever happens.
ey_status_t ey_cuda_borrow_stream(ey_device_t *device, uint64_t stream, bool returns_early);
ey_status_t ey_cuda_return_stream(ey_device_t *device, uint64_t stream);
// Has the later work of `stream` wait for the device's so far, or else the reverse.
ey_status_t ey_cuda_order_stream(ey_device_t *device, uint64_t stream, bool stream_waits);
// Copies between any two addresses, of the host or the device, and waits for that.
ey_status_t ey_cuda_copy(ey_device_t *device, uint64_t target, uint64_t source, size_t size);
