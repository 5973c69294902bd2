// Buffers, pipelines and the queue, through `webgpu.h`. Work gathers in one command encoder until
// something has to come after it.
//
// wgpu-native ends the process if it is given an invalid command buffer, or asked for the layout of
// an invalid pipeline. So nothing is done between a failure and the ey_wgpu_check that reports it.
#include <string.h>

#include "runtime/drivers/webgpu/native.h"

#define HANDLE(object) ((ey_wgpu_handle_t)(object))

static bool has_failed(const ey_wgpu_t *gpu) { return gpu->failure || gpu->loss; }

// Ends any compute pass, so that other commands can follow.
static ey_wgpu_handle_t encoder_of(ey_wgpu_t *gpu) {
  if (gpu->pass) {
    ey_wgpu.ComputePassEncoderEnd(gpu->pass);
    ey_wgpu.ComputePassEncoderRelease(gpu->pass);
    gpu->pass = NULL;
  }
  if (!gpu->encoder) gpu->encoder = ey_wgpu.DeviceCreateCommandEncoder(gpu->device, NULL);
  return gpu->encoder;
}

void ey_wgpu_submit(ey_wgpu_t *gpu) {
  if (!gpu->encoder) return;
  ey_wgpu_handle_t commands = ey_wgpu.CommandEncoderFinish(encoder_of(gpu), NULL);
  if (!has_failed(gpu)) ey_wgpu.QueueSubmit(gpu->queue, 1, &commands);
  ey_wgpu.CommandBufferRelease(commands);
  ey_wgpu.CommandEncoderRelease(gpu->encoder);
  gpu->encoder = NULL;
}

// ---- Buffers ----

static ey_wgpu_handle_t create_buffer(ey_wgpu_t *gpu, uint64_t usage, uint64_t size) {
  return ey_wgpu.DeviceCreateBuffer(gpu->device,
                                    &(ey_wgpu_buffer_descriptor_t){.usage = usage, .size = size});
}

ey_wgpu_buffer_t *ey_wgpu_create_buffer(ey_wgpu_t *gpu, uint64_t size) {
  return (ey_wgpu_buffer_t *)create_buffer(
      gpu, EY_WGPU_STORAGE | EY_WGPU_UNIFORM | EY_WGPU_COPY_SOURCE | EY_WGPU_COPY_TARGET, size);
}

// Releasing alone would keep the memory for as long as some bind group names it.
void ey_wgpu_destroy_buffer(ey_wgpu_t *gpu, ey_wgpu_buffer_t *buffer) {
  ey_wgpu_submit(gpu);
  if (gpu->has_writes && !has_failed(gpu)) ey_wgpu.QueueSubmit(gpu->queue, 0, NULL);
  gpu->has_writes = false;
  ey_wgpu.BufferDestroy(HANDLE(buffer));
  ey_wgpu.BufferRelease(HANDLE(buffer));
}

void ey_wgpu_write(ey_wgpu_t *gpu, const ey_wgpu_window_t *target, const void *data) {
  ey_wgpu_submit(gpu);
  if (has_failed(gpu)) return;
  ey_wgpu.QueueWriteBuffer(gpu->queue, HANDLE(target->buffer), target->offset, data, target->size);
  gpu->has_writes = true;
}

void ey_wgpu_copy(ey_wgpu_t *gpu, const ey_wgpu_window_t *source, const ey_wgpu_window_t *target) {
  if (has_failed(gpu)) return;
  ey_wgpu.CommandEncoderCopyBufferToBuffer(encoder_of(gpu), HANDLE(source->buffer), source->offset,
                                           HANDLE(target->buffer), target->offset, target->size);
}

static ey_status_t make_readable(ey_wgpu_t *gpu, uint64_t size) {
  if (size <= gpu->readable_size) return NULL;
  if (gpu->readable) ey_wgpu.BufferRelease(gpu->readable);
  size = EY_MIN(2 * size, EY_WGPU_LARGEST_READ);
  gpu->readable = create_buffer(gpu, EY_WGPU_MAP_READ | EY_WGPU_COPY_TARGET, size);
  gpu->readable_size = has_failed(gpu) ? 0 : size;
  return ey_wgpu_check(gpu);
}

static void on_mapped(uint32_t status, ey_wgpu_string_t message, ey_wgpu_answer_t *answer,
                      void *unused) {
  ey_wgpu_give_answer(status, NULL, message, answer, unused);
}

ey_status_t ey_wgpu_read(ey_wgpu_t *gpu, const ey_wgpu_window_t *source, void *data) {
  EY_TRY(make_readable(gpu, source->size));
  ey_wgpu_copy(gpu, source, &(ey_wgpu_window_t){0, source->size, (void *)gpu->readable});
  ey_wgpu_submit(gpu);
  EY_TRY(ey_wgpu_check(gpu));
  ey_wgpu_answer_t answer = {0};
  ey_wgpu.BufferMapAsync(
      gpu->readable, EY_WGPU_MAP_READ, 0, source->size,
      (ey_wgpu_callback_t){NULL, EY_WGPU_ON_PROCESS_EVENTS, (void (*)(void))on_mapped, &answer});
  ey_wgpu_await(&answer, gpu->device);
  if (*answer.complaint)
    return ey_status_join(
        ey_wgpu_check(gpu),
        ey_status_make(EY_DATA_LOSS, "WebGPU could not read a buffer (%s)", answer.complaint));
  memcpy(data, ey_wgpu.BufferGetConstMappedRange(gpu->readable, 0, source->size), source->size);
  ey_wgpu.BufferUnmap(gpu->readable);
  return ey_wgpu_check(gpu);
}

// ---- Kernels ----

// Outside a browser a module's code is trusted, as on every other GPU. So wgpu-native is spared
// clamping each index and counting each loop's iterations.
static ey_wgpu_handle_t create_module(ey_wgpu_t *gpu, const char *source, size_t length) {
  ey_wgpu_source_t code = {{NULL, EY_WGPU_WGSL_SOURCE}, {source, length}};
  ey_wgpu_heading_t descriptor = {&code};
  return ey_wgpu.DeviceCreateShaderModuleTrusted
             ? ey_wgpu.DeviceCreateShaderModuleTrusted(gpu->device, &descriptor, 0)
             : ey_wgpu.DeviceCreateShaderModule(gpu->device, &descriptor);
}

ey_wgpu_pipeline_t *ey_wgpu_create_pipeline(ey_wgpu_t *gpu, const char *source, size_t length) {
  ey_wgpu_pipeline_descriptor_t descriptor = {.module = create_module(gpu, source, length),
                                              .entry = {"main", strlen("main")}};
  ey_wgpu_handle_t pipeline =
      has_failed(gpu) ? NULL : ey_wgpu.DeviceCreateComputePipeline(gpu->device, &descriptor);
  ey_wgpu.ShaderModuleRelease(descriptor.module);
  return (ey_wgpu_pipeline_t *)pipeline;
}

void ey_wgpu_release_pipeline(ey_wgpu_pipeline_t *pipeline) {
  if (pipeline) ey_wgpu.ComputePipelineRelease(HANDLE(pipeline));
}

ey_wgpu_group_t *ey_wgpu_create_group(ey_wgpu_t *gpu, ey_wgpu_pipeline_t *pipeline,
                                      const ey_wgpu_window_t *windows, uint32_t count) {
  if (has_failed(gpu)) return NULL;
  ey_wgpu_entry_t entries[EY_WGPU_MOST_BOUND];
  for (uint32_t i = 0; i < count; i++)
    entries[i] =
        (ey_wgpu_entry_t){NULL, i, HANDLE(windows[i].buffer), windows[i].offset, windows[i].size};
  ey_wgpu_group_descriptor_t descriptor = {
      .layout = ey_wgpu.ComputePipelineGetBindGroupLayout(HANDLE(pipeline), 0), count, entries};
  ey_wgpu_handle_t group = ey_wgpu.DeviceCreateBindGroup(gpu->device, &descriptor);
  ey_wgpu.BindGroupLayoutRelease(descriptor.layout);
  if (!has_failed(gpu)) return (ey_wgpu_group_t *)group;
  ey_wgpu.BindGroupRelease(group);
  return NULL;
}

void ey_wgpu_release_group(ey_wgpu_group_t *group) {
  if (group) ey_wgpu.BindGroupRelease(HANDLE(group));
}

// While timing, the first pass stamps its start, and each one stamps its end.
static void begin_pass(ey_wgpu_t *gpu) {
  ey_wgpu_timestamps_t timestamps = {NULL, gpu->queries, gpu->has_timed ? UINT32_MAX : 0, 1};
  ey_wgpu_pass_descriptor_t descriptor = {.timestamps = gpu->is_timing ? &timestamps : NULL};
  gpu->has_timed = gpu->is_timing;
  gpu->pass = ey_wgpu.CommandEncoderBeginComputePass(encoder_of(gpu), &descriptor);
}

void ey_wgpu_dispatch(ey_wgpu_t *gpu, ey_wgpu_pipeline_t *pipeline, ey_wgpu_group_t *group,
                      uint32_t width, uint32_t height) {
  if (has_failed(gpu)) return;
  if (!gpu->pass) begin_pass(gpu);
  ey_wgpu.ComputePassEncoderSetPipeline(gpu->pass, HANDLE(pipeline));
  ey_wgpu.ComputePassEncoderSetBindGroup(gpu->pass, 0, HANDLE(group), 0, NULL);
  ey_wgpu.ComputePassEncoderDispatchWorkgroups(gpu->pass, width, height, 1);
}

// ---- Timing ----

void ey_wgpu_start_timer(ey_wgpu_t *gpu) {
  ey_wgpu_submit(gpu);
  gpu->is_timing = gpu->queries != NULL;
}

ey_status_t ey_wgpu_stop_timer(ey_wgpu_t *gpu, uint64_t *nanoseconds) {
  bool has_timed = gpu->has_timed;
  gpu->is_timing = gpu->has_timed = false;
  if (!has_timed) return NULL;
  uint64_t ticks[2] = {0};
  ey_wgpu_handle_t results =
      create_buffer(gpu, EY_WGPU_QUERY_RESOLVE | EY_WGPU_COPY_SOURCE, sizeof ticks);
  if (!has_failed(gpu))
    ey_wgpu.CommandEncoderResolveQuerySet(encoder_of(gpu), gpu->queries, 0, 2, results, 0);
  ey_status_t status =
      ey_wgpu_read(gpu, &(ey_wgpu_window_t){0, sizeof ticks, (void *)results}, ticks);
  ey_wgpu.BufferRelease(results);
  double period = ey_wgpu.QueueGetTimestampPeriod ? ey_wgpu.QueueGetTimestampPeriod(gpu->queue) : 1;
  if (!status && ticks[1] > ticks[0])
    *nanoseconds = (uint64_t)((double)(ticks[1] - ticks[0]) * period);
  return status;
}
