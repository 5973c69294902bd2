// Fits a dispatch's bindings to WebGPU's rules, as format/webgpu_shader.h describes. A binding that
// spans several GPU buffers gets a window in each. One that cannot be bound where it lies is
// staged: copied to a buffer of the driver's, and back again if the kernel writes it. That is the
// case if
//
//   - it is host memory, or starts at an offset that is not aligned;
//   - it overlaps a writable window, or shares a buffer with a window of the other kind;
//   - there are more windows than the device allows, and it is among the smallest.
#include <inttypes.h>

#include "runtime/drivers/webgpu/device.h"

#define CHUNK 16

static ey_range_t range_of(const ey_webgpu_binding_t *binding, uint32_t number) {
  return ey_operation_resolve(binding->operation, binding->command->ranges[number]);
}

// A shader sees whole chunks, and at least one. Every buffer has the padding for that.
static uint64_t bound_length(ey_range_t range) {
  return EY_MAX(ey_align_up(range.length, CHUNK), CHUNK);
}

static bool is_written(const ey_webgpu_binding_t *binding, uint32_t number) {
  return ey_webgpu_accesses(binding->kernel)[number] & EY_WEBGPU_PUTS;
}

static uint32_t *word_of(const ey_webgpu_binding_t *binding, uint32_t number) {
  return &binding->arguments[EY_WEBGPU_FIRST_CONSTANT + binding->kernel->constant_count + number];
}

// ---- Choosing the windows ----

static uint8_t count_windows(const ey_webgpu_device_t *device, ey_range_t range) {
  if (!range.buffer || ey_buffer_memory(range.buffer)->host || range.offset % EY_WEBGPU_ALIGNMENT)
    return EY_WEBGPU_STAGED;
  uint64_t last = (range.offset + bound_length(range) - 1) / device->segment_bytes;
  return (uint8_t)EY_MIN(last - range.offset / device->segment_bytes + 1, UINT8_MAX);
}

static bool clash(const ey_webgpu_binding_t *binding, uint32_t first, uint32_t second) {
  if (!binding->window_counts[first] || !binding->window_counts[second]) return false;
  ey_range_t x = range_of(binding, first), y = range_of(binding, second);
  if (x.buffer != y.buffer) return false;
  const uint8_t *accesses = ey_webgpu_accesses(binding->kernel);
  if (ey_webgpu_is_read_only(accesses[first]) || ey_webgpu_is_read_only(accesses[second]))
    return ey_webgpu_is_read_only(accesses[first]) != ey_webgpu_is_read_only(accesses[second]);
  return x.offset < y.offset + bound_length(y) && y.offset < x.offset + bound_length(x);
}

static uint64_t total_windows(const ey_webgpu_binding_t *binding) {
  uint64_t total = ey_webgpu_has_status(binding->kernel, binding->is_resumable);
  bool has_staged = false;
  for (uint32_t i = 0; i < binding->kernel->binding_count; i++) {
    total += binding->window_counts[i];
    has_staged |= binding->window_counts[i] == EY_WEBGPU_STAGED;
  }
  return total + has_staged;
}

static void stage_smallest(ey_webgpu_binding_t *binding) {
  uint32_t smallest = 0;
  uint64_t least = UINT64_MAX;
  for (uint32_t i = 0; i < binding->kernel->binding_count; i++)
    if (binding->window_counts[i] && binding->command->ranges[i].length < least)
      least = binding->command->ranges[smallest = i].length;
  binding->window_counts[smallest] = EY_WEBGPU_STAGED;
}

static void choose_windows(const ey_webgpu_device_t *device, ey_webgpu_binding_t *binding) {
  for (uint32_t i = 0; i < binding->kernel->binding_count; i++) {
    binding->window_counts[i] = count_windows(device, range_of(binding, i));
    for (uint32_t j = 0; j < i; j++)
      if (clash(binding, i, j))
        binding->window_counts[is_written(binding, i) ? j : i] = EY_WEBGPU_STAGED;
  }
  while (total_windows(binding) > device->traits.most_windows) stage_smallest(binding);
}

static ey_status_t fill_words(const ey_webgpu_device_t *device, ey_webgpu_binding_t *binding) {
  binding->is_regular = true;
  for (uint32_t i = 0; i < binding->kernel->binding_count; i++) {
    ey_range_t range = range_of(binding, i);
    bool is_staged = binding->window_counts[i] == EY_WEBGPU_STAGED;
    uint64_t bytes = is_staged ? binding->staged_bytes
                               : device->segment_bytes - range.offset % device->segment_bytes;
    *word_of(binding, i) = (uint32_t)(bytes / 4);
    binding->is_regular &= binding->window_counts[i] == 1;
    if (is_staged) binding->staged_bytes += bound_length(range);
    if (binding->staged_bytes > device->segment_bytes || range.length / 4 > UINT32_MAX)
      return ey_status_make(EY_RESOURCE_EXHAUSTED,
                            "a kernel's tensors do not fit in the WebGPU device's %u storage "
                            "buffers of %" PRIu64 " bytes, in: %s",
                            device->traits.most_windows, device->segment_bytes,
                            binding->command->dispatch.origin);
  }
  return NULL;
}

// ---- Staging ----

static ey_status_t copy_staged(ey_webgpu_device_t *device, const ey_webgpu_binding_t *binding,
                               bool is_after) {
  for (uint32_t i = 0; i < binding->kernel->binding_count; i++) {
    ey_range_t range = range_of(binding, i);
    if (binding->window_counts[i] != EY_WEBGPU_STAGED || !range.length) continue;
    ey_webgpu_place_t own = ey_webgpu_place_of(range);
    ey_webgpu_place_t staged = {&binding->staged, (uint64_t)*word_of(binding, i) * 4};
    if (!is_after)
      EY_TRY(ey_webgpu_copy(device, own, staged, ey_align_up(range.length, 4)));
    else if (is_written(binding, i))
      EY_TRY(ey_webgpu_copy(device, staged, own, range.length));
  }
  return NULL;
}

ey_status_t ey_webgpu_bind(ey_webgpu_device_t *device, const ey_operation_t *operation,
                           const ey_command_t *dispatch, bool is_resumable,
                           ey_webgpu_binding_t *out) {
  const ey_webgpu_kernel_t *kernel = ey_webgpu_kernel_of(dispatch);
  size_t argument_bytes = (size_t)ey_webgpu_argument_bytes(kernel);
  *out = (ey_webgpu_binding_t){operation, dispatch, kernel, is_resumable};
  out->arguments = ey_allocate(device->heap, 1, argument_bytes + kernel->binding_count);
  if (!out->arguments) return ey_out_of_memory("a dispatch");
  out->window_counts = (uint8_t *)out->arguments + argument_bytes;
  choose_windows(device, out);
  EY_TRY(fill_words(device, out));
  EY_TRY(ey_webgpu_pipeline(device, dispatch, out->window_counts, is_resumable, &out->pipeline));
  if (!out->staged_bytes) return NULL;
  EY_TRY(ey_webgpu_take_memory(device, out->staged_bytes, &out->staged));
  return copy_staged(device, out, false);
}

ey_status_t ey_webgpu_unbind(ey_webgpu_device_t *device, ey_webgpu_binding_t *binding,
                             ey_status_t outcome) {
  if (!outcome && binding->staged_bytes) outcome = copy_staged(device, binding, true);
  ey_webgpu_return_memory(device, &binding->staged);
  ey_free(device->heap, binding->arguments);
  return outcome;
}

ey_wgpu_group_t *ey_webgpu_create_group(ey_webgpu_device_t *device,
                                        const ey_webgpu_binding_t *binding,
                                        ey_webgpu_place_t arguments, ey_wgpu_window_t status) {
  ey_wgpu_window_t windows[EY_WGPU_MOST_BOUND];
  uint32_t count = 0;
  windows[count++] = ey_webgpu_window(device, arguments, ey_webgpu_argument_bytes(binding->kernel));
  for (uint32_t i = 0; i < binding->kernel->binding_count; i++) {
    ey_range_t range = range_of(binding, i);
    uint64_t end = range.offset + bound_length(range);
    for (int j = 0; j < binding->window_counts[i]; j++, range.offset += windows[count++].size)
      windows[count] = ey_webgpu_window(device, ey_webgpu_place_of(range), end - range.offset);
  }
  if (binding->staged_bytes)
    windows[count++] =
        ey_webgpu_window(device, (ey_webgpu_place_t){&binding->staged}, binding->staged_bytes);
  if (ey_webgpu_has_status(binding->kernel, binding->is_resumable)) windows[count++] = status;
  return ey_wgpu_create_group(device->gpu, binding->pipeline, windows, count);
}
