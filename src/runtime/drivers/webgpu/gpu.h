// The little of WebGPU that the driver needs. native.c provides it over `webgpu.h`, and in a
// browser web/src/webgpu.js provides it over `navigator.gpu`.
//
// Work happens in the order of the calls, of which only one runs at a time. As in WebGPU itself, a
// call that goes wrong says nothing: the first such failure is kept for ey_wgpu_check.
#pragma once

#include "base/status.h"

typedef struct ey_wgpu ey_wgpu_t;
typedef struct ey_wgpu_buffer ey_wgpu_buffer_t;
typedef struct ey_wgpu_pipeline ey_wgpu_pipeline_t;
typedef struct ey_wgpu_group ey_wgpu_group_t;

typedef struct {
  bool prefers_low_power;
  bool has_default_limits;  // instead of the adapter's best
} ey_wgpu_request_t;

typedef struct {
  uint64_t largest_window;  // the lesser of the limits on a buffer and on a storage binding
  uint32_t most_windows;    // storage buffers in one shader
  uint32_t subgroup_size;   // the least, or 0 if there are no subgroups
  const char *subgroup_directives;
  char name[128];
} ey_wgpu_traits_t;

typedef struct {
  uint64_t offset, size;
  ey_wgpu_buffer_t *buffer;
} ey_wgpu_window_t;

// Fills in `traits`. With no `out` it only looks at the adapter.
ey_status_t ey_wgpu_open(ey_allocator_t heap, const ey_wgpu_request_t *request,
                         ey_wgpu_traits_t *traits, ey_wgpu_t **out);
void ey_wgpu_close(ey_wgpu_t *gpu);
// Gives the failure that was kept, and forgets it. A lost device fails every time.
ey_status_t ey_wgpu_check(ey_wgpu_t *gpu);

// A buffer serves as storage, as a uniform and in copies. Offsets and sizes are multiples of 4.
ey_wgpu_buffer_t *ey_wgpu_create_buffer(ey_wgpu_t *gpu, uint64_t size);
// Earlier work that uses the buffer still runs.
void ey_wgpu_destroy_buffer(ey_wgpu_t *gpu, ey_wgpu_buffer_t *buffer);
void ey_wgpu_write(ey_wgpu_t *gpu, const ey_wgpu_window_t *target, const void *data);
// The two buffers differ.
void ey_wgpu_copy(ey_wgpu_t *gpu, const ey_wgpu_window_t *source, const ey_wgpu_window_t *target);
// Waits for all earlier work, and ends with ey_wgpu_check. The size is at most this:
#define EY_WGPU_LARGEST_READ (16u << 20)
ey_status_t ey_wgpu_read(ey_wgpu_t *gpu, const ey_wgpu_window_t *source, void *data);

// The layout is the shader's own, and its entry is `main`.
ey_wgpu_pipeline_t *ey_wgpu_create_pipeline(ey_wgpu_t *gpu, const char *source, size_t length);
void ey_wgpu_release_pipeline(ey_wgpu_pipeline_t *pipeline);
// Binds the windows, of which there may be this many, to group 0 in order.
#define EY_WGPU_MOST_BOUND 64
ey_wgpu_group_t *ey_wgpu_create_group(ey_wgpu_t *gpu, ey_wgpu_pipeline_t *pipeline,
                                      const ey_wgpu_window_t *windows, uint32_t count);
void ey_wgpu_release_group(ey_wgpu_group_t *group);
void ey_wgpu_dispatch(ey_wgpu_t *gpu, ey_wgpu_pipeline_t *pipeline, ey_wgpu_group_t *group,
                      uint32_t width, uint32_t height);
// Lets the device start on the work so far.
void ey_wgpu_submit(ey_wgpu_t *gpu);

// Times the dispatches between these two calls, if the adapter has timestamps. If nothing was
// timed, the second leaves `nanoseconds` alone.
void ey_wgpu_start_timer(ey_wgpu_t *gpu);
ey_status_t ey_wgpu_stop_timer(ey_wgpu_t *gpu, uint64_t *nanoseconds);
