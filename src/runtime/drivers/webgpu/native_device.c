// Opening a device through `webgpu.h`, and keeping its failures.
#include <stdio.h>
#include <string.h>

#include "base/os/thread.h"
#include "format/webgpu_shader.h"
#include "runtime/drivers/webgpu/native.h"

#define DEFAULT_LARGEST_WINDOW (128u << 20)
#define DEFAULT_MOST_WINDOWS 8

// A string with no length ends at a NUL.
static int length_of(ey_wgpu_string_t text) {
  return (int)(!text.data ? 0 : text.length == SIZE_MAX ? strlen(text.data) : text.length);
}

void ey_wgpu_give_answer(uint32_t status, ey_wgpu_handle_t result, ey_wgpu_string_t message,
                         ey_wgpu_answer_t *answer, void *unused) {
  (void)unused;
  answer->result = result;
  if (status != EY_WGPU_SUCCESS)
    snprintf(answer->complaint, sizeof answer->complaint, "error %u: %.*s", status,
             length_of(message), message.data ? message.data : "");
  atomic_store(&answer->is_done, true);
}

void ey_wgpu_await(ey_wgpu_answer_t *answer, ey_wgpu_handle_t device) {
  enum { SPIN_NS = 2000000, NAP_NS = 100000 };
  for (ey_spinner_t spinner = {0}; !atomic_load(&answer->is_done);) {
    if (device && ey_wgpu.DevicePoll)
      ey_wgpu.DevicePoll(device, true, NULL);
    else
      ey_wgpu.InstanceProcessEvents(ey_wgpu.instance);
    if (!atomic_load(&answer->is_done) && !ey_spin(&spinner, SPIN_NS)) ey_sleep(NAP_NS);
  }
}

static ey_wgpu_callback_t answering(ey_wgpu_answer_t *answer) {
  return (ey_wgpu_callback_t){NULL, EY_WGPU_ON_PROCESS_EVENTS, (void (*)(void))ey_wgpu_give_answer,
                              answer};
}

// ---- Failures ----

static void keep_first(_Atomic(ey_status_t) *place, ey_status_t failure) {
  ey_status_t none = NULL;
  if (!atomic_compare_exchange_strong(place, &none, failure)) ey_status_free(failure);
}

static void on_error(const ey_wgpu_handle_t *device, uint32_t type, ey_wgpu_string_t message,
                     ey_wgpu_t *gpu, void *unused) {
  (void)device, (void)unused;
  keep_first(&gpu->failure,
             ey_status_make(type == EY_WGPU_OUT_OF_MEMORY ? EY_RESOURCE_EXHAUSTED : EY_INTERNAL,
                            "WebGPU: %.*s", length_of(message), message.data ? message.data : ""));
}

static void on_loss(const ey_wgpu_handle_t *device, uint32_t reason, ey_wgpu_string_t message,
                    ey_wgpu_t *gpu, void *unused) {
  (void)device, (void)reason, (void)unused;
  keep_first(&gpu->loss, ey_status_make(EY_DATA_LOSS, "the WebGPU device is lost: %.*s",
                                        length_of(message), message.data ? message.data : ""));
}

// What was recorded since a failure may be invalid, so it is dropped before that is forgotten.
ey_status_t ey_wgpu_check(ey_wgpu_t *gpu) {
  if (gpu->failure) ey_wgpu_submit(gpu);
  ey_status_t failure = atomic_exchange(&gpu->failure, NULL);
  return gpu->loss ? ey_status_join(ey_status_clone(gpu->loss), failure) : failure;
}

// ---- Opening ----

// wgpu-native has subgroups under a number of its own, and refuses WGSL's directives for them.
static uint32_t subgroup_feature(void) {
  return ey_wgpu.DevicePoll ? EY_WGPU_NATIVE_FEATURE_SUBGROUPS : EY_WGPU_FEATURE_SUBGROUPS;
}

// wgpu-native does not say. NVIDIA, AMD and Apple never have fewer than 32 threads, and WebGPU
// allows no fewer than 4.
static uint32_t least_subgroup(const ey_wgpu_adapter_info_t *info) {
  if (info->least_subgroup) return info->least_subgroup;
  return info->vendor_id == 0x10DE || info->vendor_id == 0x1002 || info->vendor_id == 0x106B ? 32
                                                                                             : 4;
}

static void describe(ey_wgpu_handle_t adapter, ey_wgpu_traits_t *traits) {
  *traits = (ey_wgpu_traits_t){DEFAULT_LARGEST_WINDOW, DEFAULT_MOST_WINDOWS, 0,
                               ey_wgpu.DevicePoll ? "" : EY_WEBGPU_ENABLE_SUBGROUPS};
  ey_wgpu_adapter_info_t info = {0};
  if (ey_wgpu.AdapterGetInfo(adapter, &info) != EY_WGPU_SUCCESS) return;
  if (ey_wgpu.AdapterHasFeature(adapter, subgroup_feature()))
    traits->subgroup_size = least_subgroup(&info);
  if (info.device.data)
    snprintf(traits->name, sizeof traits->name, "%.*s", length_of(info.device), info.device.data);
  ey_wgpu.AdapterInfoFreeMembers(info);
}

static ey_wgpu_limits_t choose_limits(ey_wgpu_handle_t adapter, const ey_wgpu_request_t *request,
                                      ey_wgpu_traits_t *traits) {
  ey_wgpu_limits_t best = {0}, chosen;
  memset(&chosen, 0xFF, sizeof chosen);
  chosen.chain = NULL;
  if (!request->has_default_limits && ey_wgpu.AdapterGetLimits(adapter, &best) == EY_WGPU_SUCCESS) {
    traits->largest_window = EY_MIN(best.buffer_size, best.storage_binding_size);
    traits->most_windows = EY_MIN(best.storage_buffers, EY_WGPU_MOST_BOUND);
  }
  chosen.buffer_size = chosen.storage_binding_size = traits->largest_window;
  chosen.storage_buffers = traits->most_windows;
  return chosen;
}

static ey_status_t request_device(ey_wgpu_t *gpu, ey_wgpu_handle_t adapter,
                                  const ey_wgpu_limits_t *limits, bool has_subgroups) {
  uint32_t features[2];
  ey_wgpu_device_descriptor_t descriptor = {
      .features = features,
      .limits = limits,
      .on_loss = {NULL, EY_WGPU_SPONTANEOUSLY, (void (*)(void))on_loss, gpu},
      .on_error = {NULL, (void (*)(void))on_error, gpu}};
  bool has_timestamps = ey_wgpu.AdapterHasFeature(adapter, EY_WGPU_FEATURE_TIMESTAMPS);
  if (has_timestamps) features[descriptor.feature_count++] = EY_WGPU_FEATURE_TIMESTAMPS;
  if (has_subgroups) features[descriptor.feature_count++] = subgroup_feature();
  ey_wgpu_answer_t answer = {0};
  ey_wgpu.AdapterRequestDevice(adapter, &descriptor, answering(&answer));
  ey_wgpu_await(&answer, NULL);
  if (!(gpu->device = answer.result))
    return ey_status_make(EY_UNAVAILABLE, "the WebGPU device did not open (%s)", answer.complaint);
  gpu->queue = ey_wgpu.DeviceGetQueue(gpu->device);
  if (has_timestamps)
    gpu->queries = ey_wgpu.DeviceCreateQuerySet(
        gpu->device, &(ey_wgpu_queries_descriptor_t){.type = EY_WGPU_TIMESTAMP_QUERY, .count = 2});
  return ey_wgpu_check(gpu);
}

static ey_status_t open_adapter(ey_allocator_t heap, ey_wgpu_handle_t adapter,
                                const ey_wgpu_request_t *request, ey_wgpu_traits_t *traits,
                                ey_wgpu_t **out) {
  describe(adapter, traits);
  ey_wgpu_limits_t limits = choose_limits(adapter, request, traits);
  if (!out) return NULL;
  ey_wgpu_t *gpu = ey_allocate(heap, 1, sizeof *gpu);
  if (!gpu) return ey_out_of_memory("a device");
  gpu->heap = heap;
  ey_status_t status = request_device(gpu, adapter, &limits, traits->subgroup_size != 0);
  if (status)
    ey_wgpu_close(gpu);
  else
    *out = gpu;
  return status;
}

ey_status_t ey_wgpu_open(ey_allocator_t heap, const ey_wgpu_request_t *request,
                         ey_wgpu_traits_t *traits, ey_wgpu_t **out) {
  EY_TRY(ey_wgpu_load());
  ey_wgpu_adapter_options_t options = {.power_preference = request->prefers_low_power
                                                               ? EY_WGPU_LOW_POWER
                                                               : EY_WGPU_HIGH_PERFORMANCE};
  ey_wgpu_answer_t adapter = {0};
  ey_wgpu.InstanceRequestAdapter(ey_wgpu.instance, &options, answering(&adapter));
  ey_wgpu_await(&adapter, NULL);
  if (!adapter.result)
    return ey_status_make(EY_UNAVAILABLE, "there is no WebGPU adapter (%s)", adapter.complaint);
  ey_status_t status = open_adapter(heap, adapter.result, request, traits, out);
  ey_wgpu.AdapterRelease(adapter.result);
  return status;
}

void ey_wgpu_close(ey_wgpu_t *gpu) {
  ey_wgpu_submit(gpu);
  if (gpu->readable) ey_wgpu.BufferRelease(gpu->readable);
  if (gpu->queries) ey_wgpu.QuerySetRelease(gpu->queries);
  if (gpu->queue) ey_wgpu.QueueRelease(gpu->queue);
  if (gpu->device) ey_wgpu.DeviceRelease(gpu->device);
  ey_status_free(gpu->failure);
  ey_status_free(gpu->loss);
  ey_free(gpu->heap, gpu);
}
